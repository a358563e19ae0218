#include "report/svg.h"

#include <math.h>

#include "report/html.h"
#include "report/phrases.h"

#define GRID_COLOUR "#dde1e6"

static void begin(buffer *out, int width, int height, const char *title, const char *name)
{
    buffer_printf(out,
                  "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' width='%d' "
                  "role='img' font-family='system-ui,sans-serif' font-size='12' fill='#333'>"
                  "<rect width='100%%' height='100%%' fill='#fff'/>"
                  "<text x='8' y='18' font-weight='600'>%s%s",
                  width, height, width, title, *name ? ": " : "");
    markup_text(out, name);
    buffer_puts(out, "</text>\n");
}

enum { WIDTH = 1000, HEIGHT = 360, LEFT = 80, RIGHT = WIDTH - 20, TOP = 46, BOTTOM = HEIGHT - 46 };
enum { GAP = 22 }; /* Between the log scale and the lines for zero and for what is not finite. */

typedef struct {
    int low, high; /* Decades. */
    size_t deepest;
    bool any_odd;
} scales;

static void take_in(scales *s, double value)
{
    if (value > 0 && isfinite(value)) {
        s->low = MIN(s->low, (int)floor(log10(value)));
        s->high = MAX(s->high, (int)floor(log10(value)) + 1);
    }
}

static scales measure(const chart *c)
{
    scales s = {.low = INT16_MAX, .high = INT16_MIN, .deepest = MAX(c->marker_x, 1)};
    for (size_t i = 0; i < c->count; i++) {
        chart_point point = c->point(c->context, i);
        s.deepest = MAX(s.deepest, point.x);
        s.any_odd |= point.series >= 0 && !isfinite(point.y);
        take_in(&s, point.series >= 0 ? point.y : 0);
    }
    if (s.low > s.high) {
        s.low = -7;
        s.high = -3;
    }
    for (size_t i = 0; i < COUNT_OF(c->limits); i++)
        take_in(&s, c->limits[i].y);
    return s;
}

static double x_at(const scales *s, size_t value)
{
    return LEFT + 8 + (RIGHT - LEFT - 16) * (double)value / (double)s->deepest;
}

static double y_at(const scales *s, double value)
{
    int top = s->any_odd ? TOP + GAP : TOP;
    if (value == 0 || !isfinite(value))
        return value == 0 ? BOTTOM : TOP;
    return fmin(BOTTOM - GAP - (BOTTOM - GAP - top) * (log10(value) - s->low) / (s->high - s->low),
                BOTTOM - GAP / 2.0);
}

/* Leaves the label's element open. */
static void grid_line(buffer *out, double y)
{
    buffer_printf(out,
                  "<path d='M%d %.1fH%d' stroke='" GRID_COLOUR "'/><text x='%d' y='%.1f' "
                  "text-anchor='end'>",
                  LEFT, y, RIGHT, LEFT - 6, y + 4);
}

static void draw_axes(buffer *out, const chart *c, const scales *s)
{
    size_t step = 1;
    for (int decade = s->low; decade <= s->high; decade += (s->high - s->low) / 12 + 1) {
        grid_line(out, y_at(s, pow(10, decade)));
        buffer_printf(out, "1e%d</text>\n", decade);
    }
    grid_line(out, BOTTOM);
    buffer_puts(out, "0</text>\n");
    if (s->any_odd) {
        grid_line(out, TOP);
        buffer_printf(out, "%s</text>\n", c->odd);
    }
    for (int i = 0; s->deepest / step > 12; i++)
        step = i % 3 == 1 ? step * 5 / 2 : step * 2;
    for (size_t value = 0; value <= s->deepest; value += step)
        buffer_printf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%zu</text>", x_at(s, value),
                      BOTTOM + 20, value);
    buffer_printf(out,
                  "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n<text x='%d' y='18' "
                  "text-anchor='end'>",
                  (LEFT + RIGHT) / 2, HEIGHT - 8, c->x_title, RIGHT);
    for (const chart_series *series = c->series; series < c->series + COUNT_OF(c->series); series++)
        if (series->label)
            buffer_printf(out, "<tspan dx='12' fill='%s'>&#%d; %s</tspan>", series->colour,
                          series->filled ? 9679 : 9675, series->label);
    buffer_puts(out, "</text>\n");
}

static void draw_point(buffer *out, const scales *s, chart_point point, const chart_series *series)
{
    double x = x_at(s, point.x), y = y_at(s, point.y);
    if (point.low > 0)
        buffer_printf(out, "<path d='M%.1f %.1fV%.1f' stroke='%s' opacity='%s'/>", x, y,
                      y_at(s, point.low), series->colour, series->filled ? ".7" : ".25");
    buffer_printf(out, "<circle cx='%.1f' cy='%.1f' r='3.5' %s='%s'><title>", x, y,
                  series->filled ? "fill-opacity='.8' fill" : "fill='transparent' stroke",
                  series->colour);
    markup_text(out, point.name);
    buffer_printf(out, ": %.3g</title></circle>\n", point.y);
}

void svg_chart(buffer *out, const chart *c)
{
    scales s = measure(c);
    double x = x_at(&s, c->marker_x);
    begin(out, WIDTH, HEIGHT, c->title, "");
    draw_axes(out, c, &s);
    if (c->marker)
        buffer_printf(out,
                      "<path d='M%.1f %dV%d' stroke='" FAIL_COLOUR "' stroke-dasharray='3 3'/>"
                      "<text x='%.1f' y='%d' text-anchor='%s' fill='" FAIL_COLOUR "'>%s</text>",
                      x, TOP - 6, BOTTOM, x, TOP - 10, 2 * x > WIDTH ? "end" : "start", c->marker);
    for (size_t i = 0; i < c->count; i++) {
        chart_point point = c->point(c->context, i);
        if (point.series >= 0)
            draw_point(out, &s, point, &c->series[point.series]);
    }
    for (const chart_limit *limit = c->limits;
         limit < c->limits + COUNT_OF(c->limits) && limit->label; limit++)
        buffer_printf(
            out,
            "<path d='M%d %.1fH%d' stroke='#333' stroke-dasharray='6 3'/><text x='%d' y='%.1f' "
            "paint-order='stroke' stroke='#fff' stroke-width='3'>%s, %.5g</text>\n",
            LEFT, y_at(&s, limit->y), RIGHT, LEFT + 4, y_at(&s, limit->y) - 4, limit->label,
            limit->y);
    buffer_puts(out, "</svg>\n");
}

typedef struct {
    const plumb_result *result;
    bool by_depth;
} result_chart;

static chart_point result_point(const void *context, size_t index)
{
    const result_chart *r = context;
    const tensor_row *row = r->result->tensors.items[index];
    return (chart_point){row->comparisons ? !row->summary.passed : -1,
                         r->by_depth ? row->depth : index, row->summary.max_abs_diff, NAN,
                         row->summary.name};
}

void svg_error_by_depth(buffer *out, const plumb_result *result)
{
    const tensor_row *first = result_first_mismatch(result);
    result_chart r = {result};
    size_t marker = 0;
    for (size_t i = 0; i < result->tensors.count; i++) {
        r.by_depth |= result->tensors.items[i]->summary.op != NULL;
        marker = result->tensors.items[i] == first ? i : marker;
    }
    svg_chart(out, &(chart){"Largest absolute error of each tensor",
                            r.by_depth ? DEPTH_TITLE : "Position among the outputs",
                            {{"passed", PASS_COLOUR, false}, {"failed", FAIL_COLOUR, true}},
                            result_point,
                            &r,
                            result->tensors.count,
                            "no figure",
                            first ? "first failure" : NULL,
                            first ? result_point(&r, marker).x : 0});
}

void svg_histogram(buffer *out, const char *name, const diff_detail *detail)
{
    enum { ROW = 20, LABELS = 110, BARS = 380 };
    size_t largest = 1;
    int rows = 0, y = 28;
    for (size_t bin = 0; bin < ERROR_BINS; bin++) {
        largest = MAX(largest, detail->bins[bin]);
        rows += detail->bins[bin] > 0;
    }
    begin(out, LABELS + BARS + 90, y + rows * ROW + 6, "Elements by absolute error", name);
    for (size_t bin = 0; bin < ERROR_BINS; bin++) {
        double length = fmax(1, BARS * (double)detail->bins[bin] / (double)largest);
        if (!detail->bins[bin])
            continue;
        buffer_printf(out, "<text x='%d' y='%d' text-anchor='end'>", LABELS - 6, y + 13);
        phrase_bin(out, bin);
        buffer_printf(out,
                      "</text><rect x='%d' y='%d' width='%.1f' height='%d' fill='#66758a'/>"
                      "<text x='%.1f' y='%d'>%zu</text>\n",
                      LABELS, y + 2, length, ROW - 4, LABELS + length + 6, y + 13,
                      detail->bins[bin]);
        y += ROW;
    }
    buffer_puts(out, "</svg>\n");
}

void svg_heatmap(buffer *out, const char *name, const diff_heatmap *map)
{
    enum { SIDE = 576, EDGE = 8, HEADER = 46 };
    double largest = 0, width = (double)SIDE / (double)map->columns;
    double height = fmin(48, (double)SIDE / (double)map->rows);
    for (size_t i = 0; i < map->rows * map->columns; i++) {
        float cell = map->cells[i / map->columns][i % map->columns];
        largest = isfinite(cell) ? fmax(largest, cell) : largest;
    }
    begin(out, SIDE + 2 * EDGE, HEADER + (int)(height * (double)map->rows) + EDGE, "Absolute error",
          name);
    buffer_printf(out,
                  "<text x='%d' y='36'>%zu rows by %zu columns. White is 0, full red is %.3g, and "
                  "black is NaN or Inf.</text><g shape-rendering='crispEdges'>\n",
                  EDGE, map->tensor_rows, map->tensor_columns, largest);
    for (size_t row = 0; row < map->rows; row++) {
        for (size_t column = 0; column < map->columns; column++) {
            float cell = map->cells[row][column];
            if (cell > 0)
                buffer_printf(out,
                              "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='%s' "
                              "opacity='%.2f'/>\n",
                              EDGE + width * (double)column, HEADER + height * (double)row, width,
                              height, isfinite(cell) ? FAIL_COLOUR : "#000",
                              fmin(cell / largest, 1));
        }
    }
    buffer_printf(out,
                  "</g><rect x='%d' y='%d' width='%d' height='%.1f' fill='none' stroke='#999'/>"
                  "</svg>\n",
                  EDGE, HEADER, SIDE, height * (double)map->rows);
}
