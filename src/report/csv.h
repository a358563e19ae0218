/* Tables as CSV. */
#ifndef REPORT_CSV_H
#define REPORT_CSV_H

#include "base/buffer.h"

/* These add a cell and a comma. A spreadsheet takes no text for a formula, and NULL is empty. */
void csv_text(buffer *out, const char *text);
/* The same, and frees the text. */
void csv_phrase(buffer *out, buffer *text);
/* At full precision. NaN is empty. */
void csv_number(buffer *out, double value);
/* Takes the place of the last comma. */
void csv_end_row(buffer *out);

#endif
