/* One figure of a study's points against another, with their intervals. */
#include <math.h>
#include <stdlib.h>

#include "measure/goal.h"
#include "report/axis.h"
#include "report/html.h"
#include "report/study_phrases.h"
#include "report/study_report.h"

enum { WIDTH = 1168, HEIGHT = 480, LEFT = 76, RIGHT = WIDTH - 24, TOP = 16, BOTTOM = HEIGHT - 48 };
enum { MOST_LIMITS = 8, CROWD = 60 };

#define HALO "paint-order='stroke' stroke='#fff' stroke-width='4' stroke-linejoin='round'"

typedef struct {
    const plumb_point *point;
    size_t index, series;
    plumb_estimate x, y;
    bool x_rises; /* Whether more of it is better. */
} mark;

typedef struct {
    const plumb_point *top; /* Its best point. */
    size_t found;           /* Its place in the order of measuring. */
    bool wins, is_default;
} series;

typedef struct {
    double value;
    bool on_x, is_max;
} limit;

typedef struct {
    arena pool;
    const plumb_study *study;
    const plot_params *plot;
    LIST(mark) marks;
    LIST(series) series;
    LIST(limit) limits;
    axis x, y;
    size_t left_out;
    bool any_bars, any_unbounded, any_hollow, has_front;
} scatter;

static const char *series_name(const plumb_point *point)
{
    return point->config ? point->config->name : point->model;
}

/* Of all its models together, and with an interval left open where it is. */
static plumb_estimate whole_figure(const plumb_point *point, const plumb_record_type *type)
{
    plumb_point whole = *point;
    whole.part_count = 0;
    whole.max_ms = NAN;
    return point_figure(&whole, 0, type);
}

/* Gives the number of series if it starts a new one. */
static size_t find_series(const scatter *s, const plumb_point *point)
{
    size_t i = 0;
    while (i < s->series.count &&
           strcmp(series_name(s->series.items[i].top), series_name(point)) != 0)
        i++;
    return i;
}

static plumb_error *take_point(scatter *s, size_t index)
{
    const plumb_point *point = s->study->points.items[index];
    const search_outcome *search = search_of(s->study, point);
    mark m = {point,
              index,
              find_series(s, point),
              whole_figure(point, s->plot->x),
              whole_figure(point, s->plot->y),
              s->plot->x->higher_is_better};
    if (point->failure || !isfinite(m.x.value) || !isfinite(m.y.value)) {
        s->left_out++;
        return NULL;
    }
    if (m.series == s->series.count)
        TRY(LIST_ADD(&s->pool, &s->series, (series){point, m.series}));
    series *own = &s->series.items[m.series];
    own->wins |= search && (point == search->best || point == search->nearest);
    own->is_default |= search && point == search->baseline;
    if (plumb_standing_compare(&point->standing, &own->top->standing) > 0)
        own->top = point;
    return LIST_ADD(&s->pool, &s->marks, m);
}

static int by_rank(const void *first, const void *second)
{
    const series *a = first, *b = second;
    int order = a->wins != b->wins ? b->wins - a->wins : b->is_default - a->is_default;
    order = order ? order : plumb_standing_compare(&b->top->standing, &a->top->standing);
    return order ? order : (a->found > b->found) - (a->found < b->found);
}

static int compare(double a, double b)
{
    return (a > b) - (a < b);
}

/* The best series come last, so that they are drawn on top. */
static int by_load(const void *first, const void *second)
{
    const mark *a = first, *b = second;
    const double keys[][2] = {{(double)b->series, (double)a->series},
                              {(double)a->point->batch_size, (double)b->point->batch_size},
                              {(double)a->point->concurrency, (double)b->point->concurrency},
                              {a->point->request_rate, b->point->request_rate}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (compare(keys[i][0], keys[i][1]))
            return compare(keys[i][0], keys[i][1]);
    return compare((double)a->index, (double)b->index);
}

static int by_best_x(const void *first, const void *second)
{
    const mark *a = first, *b = second;
    return a->x_rises ? compare(b->x.value, a->x.value) : compare(a->x.value, b->x.value);
}

/* Leaves of each series the points that are above all those to their left. */
static plumb_error *keep_monotonic(scatter *s)
{
    size_t kept = 0;
    bool *dips;
    TRY(ARENA_NEW(&s->pool, dips, s->marks.count));
    for (size_t i = 0; i < s->marks.count; i++) {
        const mark *m = &s->marks.items[i];
        for (const mark *o = s->marks.items; o < s->marks.items + s->marks.count; o++)
            dips[i] |= o->series == m->series && o->x.value < m->x.value && o->y.value > m->y.value;
    }
    for (size_t i = 0; i < s->marks.count; i++)
        if (!dips[i] || point_role(s->study, s->marks.items[i].point))
            s->marks.items[kept++] = s->marks.items[i];
    s->marks.count = kept;
    return NULL;
}

static plumb_error *take_limit(scatter *s, limit new)
{
    for (size_t i = 0; i < s->limits.count; i++)
        if (s->limits.items[i].value == new.value && s->limits.items[i].on_x == new.on_x)
            return NULL;
    if (!(new.value > 0) || isinf(new.value) || s->limits.count == MOST_LIMITS)
        return NULL;
    axis_take(new.on_x ? &s->x : &s->y, new.value);
    return LIST_ADD(&s->pool, &s->limits, new);
}

static plumb_error *take_limits(scatter *s, const search_outcome *search)
{
    for (size_t i = 0; i < search->goals.count; i++) {
        for (size_t k = 0; k < search->goals.items[i].constraint_count; k++) {
            const plumb_constraint *c = &search->goals.items[i].constraints[k];
            const plumb_record_type *type;
            TRY(plumb_record_type_find(c->tag, &type));
            if (type != s->plot->x && type != s->plot->y)
                continue;
            TRY(take_limit(s, (limit){c->max, type == s->plot->x, true}));
            TRY(take_limit(s, (limit){c->min, type == s->plot->x, false}));
        }
    }
    return NULL;
}

static void take_estimate(axis *a, plumb_estimate figure)
{
    axis_take(a, figure.value);
    /* A wild interval is cut at the edge, and does not squeeze the points together. */
    if (isfinite(figure.low) && isfinite(figure.high)) {
        axis_take(a, fmax(figure.low, figure.value / 2));
        axis_take(a, fmin(figure.high, figure.value * 4));
    }
}

static plumb_error *gather(scatter *s, const search_outcome *only)
{
    const plumb_study *study = s->study;
    for (size_t i = 0; i < study->points.count; i++) {
        const plumb_point *point = study->points.items[i];
        if ((!only || search_of(study, point) == only) &&
            (!s->plot->config || strcmp(series_name(point), s->plot->config) == 0))
            TRY(take_point(s, i));
    }
    if (!s->marks.count)
        return NULL;
    qsort(s->series.items, s->series.count, sizeof(series), by_rank);
    if (s->plot->monotonic)
        TRY(keep_monotonic(s));
    for (mark *m = s->marks.items; m < s->marks.items + s->marks.count; m++) {
        m->series = find_series(s, m->point);
        take_estimate(&s->x, m->x);
        take_estimate(&s->y, m->y);
    }
    for (size_t i = 0; i < study->searches.count; i++)
        if (!only || study->searches.items[i] == only)
            TRY(take_limits(s, study->searches.items[i]));
    axis_settle(&s->x);
    axis_settle(&s->y);
    return NULL;
}

static void add_colour(buffer *out, const scatter *s, size_t index)
{
    static const char *const first[] = {"#1f6fb5", "#e07b00", "#2b9348", "#a23bb0", "#0f9fae",
                                        "#d6457f", "#8c6239", "#6a5acd", "#9a9a12"};
    if (s->series.items[index].is_default && !s->series.items[index].wins)
        buffer_puts(out, "#333b45");
    else if (index < COUNT_OF(first))
        buffer_puts(out, first[index]);
    else /* Steps of the golden angle keep neighbours apart. */
        buffer_printf(out, "hsl(%zu,38%%,%zu%%)", index * 137 % 360, 62 + index % 3 * 5);
}

static void draw_axes(buffer *out, const scatter *s)
{
    for (size_t i = 0; i < s->x.tick_count; i++) {
        double x = axis_at(&s->x, s->x.ticks[i]);
        buffer_printf(out,
                      "<path d='M%.1f %dV%d' stroke='#e8ebef'/><text x='%.1f' y='%d' "
                      "text-anchor='middle'>",
                      x, TOP, BOTTOM, x, BOTTOM + 18);
        axis_label(out, &s->x, s->x.ticks[i]);
        buffer_puts(out, "</text>\n");
    }
    for (size_t i = 0; i < s->y.tick_count; i++) {
        double y = axis_at(&s->y, s->y.ticks[i]);
        buffer_printf(out,
                      "<path d='M%d %.1fH%d' stroke='#e8ebef'/><text x='%d' y='%.1f' "
                      "text-anchor='end'>",
                      LEFT, y, RIGHT, LEFT - 8, y + 4);
        axis_label(out, &s->y, s->y.ticks[i]);
        buffer_puts(out, "</text>\n");
    }
    const char *x = s->plot->x->header, *y = s->plot->y->header;
    int unit = (int)strlen(" (ms)");
    buffer_printf(
        out,
        "<path d='M%d %dV%dH%d' fill='none' stroke='#9aa3ae'/><g text-anchor='middle' "
        "font-weight='600'><text x='%d' y='%d'>%.*s%s</text><text transform='rotate(-90)' "
        "x='%d' y='14'>%.*s%s</text></g>\n",
        LEFT, TOP, BOTTOM, RIGHT, (LEFT + RIGHT) / 2, HEIGHT - 6,
        (int)strlen(x) - s->x.is_ms * unit, x, s->x.is_log ? ", log scale" : "",
        -(TOP + BOTTOM) / 2, (int)strlen(y) - s->y.is_ms * unit, y,
        s->y.is_log ? ", log scale" : "");
}

/* The side that it forbids is shaded. */
static void draw_limit(buffer *out, const scatter *s, size_t index)
{
    const limit *l = &s->limits.items[index];
    const axis *a = l->on_x ? &s->x : &s->y;
    double at = axis_at(a, l->value), end = l->is_max ? a->to : a->from;
    bool leftwards = l->on_x && at > RIGHT - 140;
    buffer_puts(out, "<g class='limit' fill='#b9241f'><path fill-opacity='.045' d='");
    if (l->on_x)
        buffer_printf(out, "M%.1f %dV%dH%.1fV%dz'/><path d='M%.1f %dV%d'", at, TOP, BOTTOM, end,
                      TOP, at, TOP, BOTTOM);
    else
        buffer_printf(out, "M%d %.1fH%dV%.1fH%dz'/><path d='M%d %.1fH%d'", LEFT, at, RIGHT, end,
                      LEFT, LEFT, at, RIGHT);
    buffer_printf(out,
                  " stroke='#b9241f' stroke-width='1.5' stroke-dasharray='6 4'/><text x='%.1f' "
                  "y='%.1f' text-anchor='%s' font-weight='600'>%s %.6g%s</text></g>\n",
                  l->on_x ? at + (leftwards ? -6 : 6) : LEFT + 6,
                  l->on_x ? BOTTOM - 8 - 15 * (double)index : at - 6, leftwards ? "end" : "start",
                  !l->is_max ? "at least"
                  : a->is_ms ? "budget"
                             : "at most",
                  l->value, a->is_ms ? " ms" : "");
}

static void draw_front(buffer *out, scatter *s)
{
    double sign = s->plot->y->higher_is_better ? 1 : -1, best = -INFINITY;
    size_t count = 0;
    qsort(s->marks.items, s->marks.count, sizeof(mark), by_best_x);
    buffer_puts(out, "<polyline class='front' fill='none' stroke='#f5c842' stroke-opacity='.5' "
                     "stroke-width='9' stroke-linejoin='round' stroke-linecap='round' points='");
    for (const mark *m = s->marks.items; m < s->marks.items + s->marks.count; m++) {
        if (!point_is_sound(m->point) || sign * m->y.value <= best)
            continue;
        best = sign * m->y.value;
        buffer_printf(out, "%s%.1f,%.1f", count++ ? " " : "", axis_at(&s->x, m->x.value),
                      axis_at(&s->y, m->y.value));
    }
    buffer_puts(out, "'/>\n");
    s->has_front = count > 1;
}

/* An end that is unknown, or off the chart, is an arrow in the place of a cap. */
static void draw_bar(buffer *out, scatter *s, const mark *m, bool across)
{
    enum { ARROW = 34 };
    const axis *a = across ? &s->x : &s->y;
    plumb_estimate figure = across ? m->x : m->y;
    double other = across ? axis_at(&s->y, m->y.value) : axis_at(&s->x, m->x.value);
    double low = axis_at(a, figure.low), high = axis_at(a, figure.high), way = across ? 1 : -1;
    if (isnan(figure.low) || isnan(figure.high))
        return;
    if (isinf(figure.high))
        high = axis_at(a, figure.value) + way * ARROW;
    s->any_bars = true;
    s->any_unbounded |= figure.high > a->high;
    if (across)
        buffer_printf(out, "<path class='bar' d='M%.1f %.1fv6m0 -3H%.1f", low, other - 3, high);
    else
        buffer_printf(out, "<path class='bar' d='M%.1f %.1fh6m-3 0V%.1f", other - 3, low, high);
    if (figure.high > a->high)
        buffer_puts(out, across ? "m-6 -4l6 4l-6 4' data-open='x'/>"
                                : "m-4 6l4 -6l4 6' data-open='y'/>");
    else
        buffer_puts(out, across ? "m0 -3v6'/>" : "m-3 0h6'/>");
}

static void add_tooltip(buffer *out, const scatter *s, const mark *m)
{
    const char *verdict = point_verdict(s->study, m->point);
    buffer text = {0};
    buffer_printf(&text, "#%zu %s%s", m->index + 1, series_name(m->point), *verdict ? ": " : "");
    buffer_puts(&text, verdict);
    html_phrase(out, "<title>", &text, "\n");
    phrase_config(&text, m->point->config);
    html_phrase(out, "", &text, text.size ? "\n" : "");
    phrase_load(&text, m->point);
    html_phrase(out, "", &text, "\n");
    buffer_printf(out, "%s: ", s->plot->y->header);
    phrase_estimate(out, m->y, "");
    buffer_printf(out, "\n%s: ", s->plot->x->header);
    phrase_estimate(out, m->x, "");
    buffer_puts(out, "\n");
    phrase_doubts(out, m->point);
    buffer_puts(out, "</title>");
}

static void draw_series(buffer *out, scatter *s, const mark *first, const mark *end)
{
    bool crowded = s->marks.count > CROWD;
    buffer_printf(out, "<g data-series='%zu' fill='none' stroke='currentColor' color='",
                  first->series);
    add_colour(out, s, first->series);
    buffer_puts(out, "'><path stroke-opacity='.4' d='");
    for (const mark *m = first; m < end; m++)
        buffer_printf(out, "%c%.1f %.1f",
                      m > first && m[-1].point->batch_size == m->point->batch_size ? 'L' : 'M',
                      axis_at(&s->x, m->x.value), axis_at(&s->y, m->y.value));
    buffer_printf(out, "'/><g stroke-opacity='%s'>", crowded ? ".45" : ".85");
    for (const mark *m = first; m < end; m++) {
        draw_bar(out, s, m, true);
        draw_bar(out, s, m, false);
    }
    buffer_puts(out, "</g>\n");
    for (const mark *m = first; m < end; m++) {
        bool hollow = !point_is_sound(m->point) ||
                      (search_of(s->study, m->point) && !m->point->standing.passed);
        s->any_hollow |= hollow;
        buffer_printf(out,
                      "<circle class='point' cx='%.1f' cy='%.1f' r='%s' stroke-width='1.5' "
                      "fill='%s'>",
                      axis_at(&s->x, m->x.value), axis_at(&s->y, m->y.value),
                      crowded ? "2.6" : "3.6", hollow ? "#fff" : "currentColor");
        add_tooltip(out, s, m);
        buffer_puts(out, "</circle>\n");
    }
    buffer_puts(out, "</g>\n");
}

/* The default's label is below it and the winner's above, since they may be neighbours. */
static void draw_role(buffer *out, const scatter *s, const mark *m)
{
    const char *role = point_role(s->study, m->point);
    double x = axis_at(&s->x, m->x.value), y = axis_at(&s->y, m->y.value);
    if (role)
        buffer_printf(
            out,
            "<g class='%s' pointer-events='none' fill='#1c2127'><circle cx='%.1f' "
            "cy='%.1f' r='9' fill='none' stroke='#1c2127' stroke-width='1.5'/><text "
            "x='%.1f' y='%.1f' text-anchor='middle' font-weight='700' font-size='13' " HALO
            ">%s</text></g>\n",
            role, x, y, x, strcmp(role, "default") == 0 ? y + 23 : y - 14, role);
}

static void draw(buffer *out, scatter *s)
{
    buffer_printf(out,
                  "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' width='%d' "
                  "role='img' font-size='12' fill='#333' aria-label='%s against %s'>\n",
                  WIDTH, HEIGHT, WIDTH, s->plot->y->header, s->plot->x->header);
    draw_axes(out, s);
    for (size_t i = 0; i < s->limits.count; i++)
        draw_limit(out, s, i);
    draw_front(out, s);
    qsort(s->marks.items, s->marks.count, sizeof(mark), by_load);
    const mark *last = s->marks.items + s->marks.count;
    for (const mark *first = s->marks.items, *end = first; first < last; first = end) {
        while (end < last && end->series == first->series)
            end++;
        draw_series(out, s, first, end);
    }
    for (const mark *m = s->marks.items; m < last; m++)
        draw_role(out, s, m);
    buffer_puts(out, "</svg>\n");
}

static void add_legend(buffer *out, const scatter *s)
{
    buffer_puts(out, "<p class='note'>");
    buffer_puts(out, s->any_bars ? "Bars are 95% intervals. " : "These points have no intervals. ");
    buffer_puts(out, s->any_unbounded ? "One that ends in an arrow goes on, or has no end. " : "");
    buffer_puts(out, s->any_hollow ? "A hollow point does not pass. " : "");
    buffer_puts(out, s->has_front ? "The yellow band is the Pareto front. " : "");
    if (s->left_out)
        buffer_printf(out, "%zu without figures %s only in the table.", s->left_out,
                      s->left_out == 1 ? "is" : "are");
    buffer_puts(out, "</p><div class='legend'>");
    for (size_t i = 0; i < s->series.count && s->series.items[0].top->config; i++) {
        const plumb_point *top = s->series.items[i].top;
        buffer text = {0};
        phrase_config(&text, top->config);
        buffer_printf(out, "<div data-series='%zu' tabindex='0'", i);
        html_element(out, " title='", series_name(top), "\n");
        html_element(out, "", buffer_text(&text), "'><i style='background:");
        add_colour(out, s, i);
        html_element(out, "'></i>", series_name(top), " ");
        html_phrase(out, "<small>", &text, "</small></div>\n");
    }
    buffer_puts(out, "</div>");
}

static bool is_in_ms(const plumb_record_type *type)
{
    return strstr(type->header, " (ms)");
}

plumb_error *study_chart(const plumb_study *study, const search_outcome *only,
                         const plot_params *plot, buffer *out)
{
    scatter s = {.study = study,
                 .plot = plot,
                 .x = {LEFT, RIGHT, is_in_ms(plot->x)},
                 .y = {BOTTOM, TOP, is_in_ms(plot->y)}};
    plumb_error *err = gather(&s, only);
    if (!err && s.marks.count) {
        buffer_puts(out, "<figure>");
        draw(out, &s);
        add_legend(out, &s);
        buffer_puts(out, "</figure>\n");
    } else {
        buffer_printf(out, "<p class='note'>No point has both %s and %s.</p>\n", plot->y->header,
                      plot->x->header);
    }
    arena_free(&s.pool);
    return err;
}
