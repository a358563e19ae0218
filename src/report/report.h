/* The renderings of a result. */
#ifndef REPORT_REPORT_H
#define REPORT_REPORT_H

#include "report/page.h"
#include "verify/result.h"

/* The version of the JSON report. Keys are only ever added within one. */
enum { REPORT_VERSION = 1 };

typedef struct {
    int verbosity;             /* 1 lists every tensor, and 2 the positions of mismatches. */
    bool histograms, heatmaps; /* For every tensor. */
} terminal_options;

/* Past verbosity 0, and for histograms, the result needs result_add_details. */
plumb_error *report_terminal(const plumb_result *result, const terminal_options *options,
                             page *out);
void report_json(const plumb_result *result, buffer *out);
plumb_error *report_html(const plumb_result *result, buffer *out);
/* What every page starts and ends with. */
void html_begin(buffer *out, bool passed, const char *subject);
void html_end(buffer *out);
/* Puts a user's text, which may be NULL, between two pieces of markup. The second also frees it. */
void html_element(buffer *out, const char *open, const char *text, const char *close);
void html_phrase(buffer *out, const char *open, buffer *text, const char *close);
void html_warnings(buffer *out, plumb_names warnings);
/* Refuses a name that says neither .json nor .html. */
plumb_error *report_check_path(const char *path);

/* A picture for each tensor, in `folder`. Histograms need result_add_details. */
typedef enum { PICTURE_HISTOGRAM, PICTURE_HEATMAP } picture_kind;
plumb_error *report_save_pictures(const plumb_result *result, picture_kind kind,
                                  const char *folder);

#endif
