/* The parts that all pages share. */
#ifndef REPORT_HTML_H
#define REPORT_HTML_H

#include "base/buffer.h"

/* Adds a user's text so that HTML, SVG and XML show it as it is, in an attribute too. */
void markup_text(buffer *out, const char *text);

/* What every page starts and ends with. */
void html_begin(buffer *out, bool passed, const char *subject);
/* The same for a page that has no verdict. */
void html_begin_titled(buffer *out, const char *title, const char *subject);
void html_end(buffer *out);
/* Puts a user's text, which may be NULL, between two pieces of markup. The second also frees it. */
void html_element(buffer *out, const char *open, const char *text, const char *close);
void html_phrase(buffer *out, const char *open, buffer *text, const char *close);
void html_unchecked(buffer *out, plumb_names phrases);
void html_warnings(buffer *out, plumb_names warnings);

typedef struct {
    const char *title;
    bool number;
} html_column;

/* The page's one table that sorts and filters, in the order of its first column. A cell sorts by
 * its data-value if it has one, and a row is a failure if it holds the class `failed`. */
void html_table_begin(buffer *out, const char *title, const html_column *columns, size_t count);
void html_table_end(buffer *out);
/* Opens a cell that holds a figure. What has none sorts as `missing`. */
void html_number_cell(buffer *out, double value, double missing);

#endif
