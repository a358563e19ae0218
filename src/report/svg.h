/* Charts, as SVG that stands alone or inside a page. */
#ifndef REPORT_SVG_H
#define REPORT_SVG_H

#include "verify/result.h"

/* Adds a user's text so that HTML and SVG show it as it is, in an attribute too. */
void markup_text(buffer *out, const char *text);

/* Each tensor's largest absolute error against its depth, or without a model its position. */
void svg_error_by_depth(buffer *out, const plumb_result *result);
void svg_histogram(buffer *out, const char *name, const diff_detail *detail);
void svg_heatmap(buffer *out, const char *name, const diff_heatmap *map);

#endif
