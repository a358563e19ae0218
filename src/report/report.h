/* The renderings of a result. */
#ifndef REPORT_REPORT_H
#define REPORT_REPORT_H

#include "format/report_version.h"
#include "report/files.h"
#include "report/html.h"
#include "report/page.h"
#include "verify/result.h"

typedef struct {
    int verbosity;             /* 1 lists every tensor, and 2 the positions of mismatches. */
    bool histograms, heatmaps; /* For every tensor. */
} terminal_options;

/* Past verbosity 0, and for histograms, the result needs result_add_details. */
plumb_error *report_terminal(const plumb_result *result, const terminal_options *options,
                             page *out);
void report_json(const plumb_result *result, buffer *out);
plumb_error *report_html(const plumb_result *result, buffer *out);

/* A picture for each tensor, in `folder`. Histograms need result_add_details. */
typedef enum { PICTURE_HISTOGRAM, PICTURE_HEATMAP } picture_kind;
plumb_error *report_save_pictures(const plumb_result *result, picture_kind kind,
                                  const char *folder);

#endif
