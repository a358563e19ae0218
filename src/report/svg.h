/* Charts, as SVG that stands alone or inside a page. */
#ifndef REPORT_SVG_H
#define REPORT_SVG_H

#include "verify/result.h"

#define PASS_COLOUR "#2a7ab9"
#define FAIL_COLOUR "#d1342f"
#define DEPTH_TITLE "Depth: nodes on the longest path from an input"

typedef struct {
    int series; /* -1 leaves it out. */
    size_t x;
    double y, low; /* A line goes down to the second, if that is above 0. */
    const char *name;
} chart_point;

typedef struct {
    const char *label, *colour;
    bool filled;
} chart_series;

typedef struct {
    double y;
    const char *label;
} chart_limit;

/* Points on a log scale, with a line below it for zero and one above for what is not finite. Only
 * the points' names are escaped. */
typedef struct {
    const char *title, *x_title;
    chart_series series[3];
    chart_point (*point)(const void *context, size_t index);
    const void *context;
    size_t count;
    const char *odd;    /* The label of that line above. */
    const char *marker; /* May be NULL. */
    size_t marker_x;
    chart_limit limits[3];
} chart;

void svg_chart(buffer *out, const chart *c);
/* Each tensor's largest absolute error against its depth, or without a model its position. */
void svg_error_by_depth(buffer *out, const plumb_result *result);
void svg_histogram(buffer *out, const char *name, const diff_detail *detail);
void svg_heatmap(buffer *out, const char *name, const diff_heatmap *map);

#endif
