/* A diagnosis as one page. */
#include <float.h>
#include <math.h>

#include "base/text.h"
#include "report/diagnosis.h"
#include "report/report.h"
#include "report/svg.h"

enum {
    BOX_WIDTH = 230,
    BOX_HEIGHT = 38,
    COLUMN = BOX_WIDTH + 20,
    ROW = BOX_HEIGHT + 26,
    LETTERS = 34,
    MOST_DRAWN = 8
};

static size_t in_row(const sketch *nodes, size_t row, size_t before)
{
    size_t count = 0;
    for (size_t i = 0; i < before; i++)
        count += nodes->items[i].row == row;
    return count;
}

/* The middle of a node's box. Each row is centred. */
static double middle_of(const sketch *nodes, size_t index, size_t width)
{
    size_t row = nodes->items[index].row;
    return (double)width / 2 + COLUMN * ((double)in_row(nodes, row, index) -
                                         ((double)in_row(nodes, row, nodes->count) - 1) / 2);
}

static void draw_edge(buffer *out, const sketch *nodes, size_t from, size_t to, size_t width)
{
    double x0 = middle_of(nodes, from, width), x1 = middle_of(nodes, to, width);
    size_t y0 = 10 + nodes->items[from].row * ROW + BOX_HEIGHT,
           y1 = 10 + nodes->items[to].row * ROW;
    /* One that skips rows goes around them. */
    double bend = nodes->items[to].row > nodes->items[from].row + 1
                      ? (x0 + x1 < (double)width ? -0.85 : 0.85) * BOX_WIDTH
                      : 0;
    buffer_printf(out,
                  "<path d='M%.0f %zuC%.0f %zu %.0f %zu %.0f %zu' fill='none' stroke='#7b8694' "
                  "marker-end='url(#tip)'/>\n",
                  x0 + bend / 3, y0, x0 + bend, y0 + 14, x1 + bend, y1 - 14, x1 + bend / 3, y1 - 1);
}

static void draw_box(buffer *out, const sketch_node *node, double x)
{
    size_t y = 10 + node->row * ROW, size = strlen(node->node);
    /* The end of a long name says the most. */
    const char *shown = size > LETTERS ? node->node + size - LETTERS + 1 : node->node;
    while ((*shown & 0xc0) == 0x80)
        shown++;
    buffer_printf(out, "<g class='%s'><title>", node->guilty ? "culprit" : "neighbour");
    markup_text(out, node->node);
    buffer_printf(out,
                  "</title><rect x='%.0f' y='%zu' width='%d' height='%d' rx='5' %s/><text x='%.0f' "
                  "y='%zu' font-weight='600'>",
                  x - BOX_WIDTH / 2.0, y, BOX_WIDTH, BOX_HEIGHT,
                  node->guilty ? "fill='#fde8e7' stroke='" FAIL_COLOUR "' stroke-width='2'"
                               : "fill='#f1f3f5' stroke='#aab2bd'",
                  x, y + 16);
    markup_text(out, node->op);
    buffer_printf(out, "</text><text x='%.0f' y='%zu' font-size='11'>%s", x, y + 31,
                  shown > node->node ? "&#8230;" : "");
    markup_text(out, shown);
    buffer_puts(out, "</text></g>\n");
}

static void draw_sketch(buffer *out, const sketch *nodes)
{
    size_t rows = 0, columns = 1;
    for (size_t i = 0; i < nodes->count; i++) {
        rows = MAX(rows, nodes->items[i].row + 1);
        columns = MAX(columns, in_row(nodes, nodes->items[i].row, nodes->count));
    }
    size_t width = columns * COLUMN + BOX_WIDTH / 2;
    buffer_printf(
        out,
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %zu %zu' width='%zu' role='img' "
        "aria-label='The culprit among its neighbours' font-family='system-ui,sans-serif' "
        "font-size='12' text-anchor='middle'>"
        "<marker id='tip' viewBox='0 0 8 8' refX='7' refY='4' markerWidth='7' markerHeight='7' "
        "orient='auto'><path d='M0 0L8 4L0 8z' fill='#7b8694'/></marker>\n",
        width, rows * ROW, width);
    for (size_t i = 0; i < nodes->count; i++)
        for (size_t k = 0; k < nodes->items[i].sources.count; k++)
            draw_edge(out, nodes, nodes->items[i].sources.items[k], i, width);
    for (size_t i = 0; i < nodes->count; i++)
        draw_box(out, &nodes->items[i], middle_of(nodes, i, width));
    buffer_puts(out, "</svg>\n");
}

static void add_fault(buffer *out, const plumb_diagnosis *d, size_t index)
{
    const fault *f = &d->faults.items[index];
    buffer text = {0};
    buffer_printf(&text, "%s %zu: ", fault_title(f), index + 1);
    phrase_culprits(&text, d, index);
    html_phrase(out, "<h2>", &text, "</h2>\n");
    html_element(out, "<p>On the trusted runner's values: ", f->finding, ".</p>\n");
    phrase_optimizer(&text, f);
    if (text.size)
        html_phrase(out, "<p>", &text, ".</p>\n");
    phrase_origin(&text, f);
    if (text.size)
        html_phrase(out, "<p>", &text, "</p>\n");
    if (index < MOST_DRAWN && f->around.count)
        draw_sketch(out, &f->around);
}

/* Three for each tensor, so that those of the named nodes are drawn last. */
static chart_point error_point(const void *context, size_t index)
{
    const plumb_diagnosis *d = context;
    const tensor_point *p = &d->points.items[index % d->points.count];
    int series = (int)(index / d->points.count);
    double error = series ? p->alone : p->whole;
    return (chart_point){!isnan(error) && (!series || p->marked == (series == 2)) ? series : -1,
                         p->depth, error, NAN, p->name};
}

static chart_point range_point(const void *context, size_t index)
{
    const plumb_diagnosis *d = context;
    const tensor_point *p = &d->points.items[index % d->points.count];
    int series = (int)(index / d->points.count);
    return (chart_point){!isnan(p->most) && p->marked == series ? series : -1, p->depth, p->most,
                         p->least, p->name};
}

static void add_charts(buffer *out, const plumb_diagnosis *d)
{
    bool blame = strcmp(d->command, "blame") == 0, real = d->limits != PLUMB_INT8;
    const dtype_info *type = dtype_of(d->limits);
    const char *marked = blame ? "culprit" : "kept";
    long double lowest, highest;
    dtype_limits(d->limits, &lowest, &highest);
    buffer_printf(out, "<h2>Error against depth</h2><p>%s</p>\n",
                  blame ? "Each tensor's largest error, as a share of its values. A node's own "
                          "error is what it makes of the trusted runner's values."
                        : "The error of each node's result, as a share of it, if that node alone "
                          "were lowered.");
    svg_chart(out, &(chart){"Relative error",
                            DEPTH_TITLE,
                            {{blame ? "with all before it" : NULL, "#9aa4b1", false},
                             {"its node's own", PASS_COLOUR, false},
                             {marked, FAIL_COLOUR, true}},
                            error_point,
                            d,
                            3 * d->points.count,
                            .odd = "infinite"});
    buffer_printf(out,
                  "<h2>Ranges%s%s</h2><p>Each line goes from a tensor's least magnitude, leaving "
                  "out zero, up to its largest.</p>\n",
                  real ? " against the limits of " : "", real ? type->name : "");
    chart ranges = {
        "Magnitudes", DEPTH_TITLE, {{"tensor", PASS_COLOUR, false}, {marked, FAIL_COLOUR, true}},
        range_point,  d,           2 * d->points.count};
    if (real) {
        ranges.limits[0] = (chart_limit){(double)highest, "largest"};
        ranges.limits[1] = (chart_limit){ldexp(1, 1 - type->bias), "smallest with all its digits"};
        ranges.limits[2] =
            (chart_limit){ldexp(1, 1 - type->bias - type->mantissa_bits), "smallest"};
    }
    svg_chart(out, &ranges);
}

static void add_nodes(buffer *out, const plumb_diagnosis *d)
{
    bool kept = d->nodes.items[0].reason != NULL;
    buffer_printf(out, "<h2>%s</h2><table><tr><th>Node<th>Operator%s</tr>\n",
                  kept ? "Kept nodes" : "Nodes that are left", kept ? "<th>Reason<th>Detail" : "");
    for (const plumb_named_node *node = d->nodes.items; node < d->nodes.items + d->nodes.count;
         node++) {
        html_element(out, "<tr><td class='name'>", node->node, "");
        html_element(out, "<td>", node->op, "");
        if (kept) {
            html_element(out, "<td>", node->reason, "");
            html_element(out, "<td class='name'>", node->detail, "");
        }
        buffer_puts(out, "</tr>\n");
    }
    buffer_puts(out, "</table>\n");
}

static void add_log(buffer *out, const plumb_diagnosis *d)
{
    bool precision = strcmp(d->command, "precision") == 0,
         sized = strcmp(d->command, "repeat") != 0;
    buffer_printf(
        out,
        "<h2>Trials</h2><table style='width:auto'><tr><th class='n'>Trial%s%s<th>Outcome%s</tr>\n",
        sized ? "<th class='n'>Nodes" : "", precision ? " kept" : "",
        precision ? "<th class='n'>Passes with --atol" : "");
    for (size_t i = 0; i < d->log.count; i++) {
        const trial_row *row = &d->log.items[i];
        buffer_printf(out, "<tr><td class='n'>%zu", i);
        if (sized)
            buffer_printf(out, "<td class='n'>%zu", row->nodes);
        buffer_printf(out, "<td class='%s'>%s%s", row->outcome ? "failed" : "passed",
                      trial_outcome_name(row->outcome), precision ? "<td class='n'>" : "");
        if (isfinite(row->atol))
            text_rounded_up(out, row->atol);
        buffer_puts(out, "</tr>\n");
    }
    buffer_puts(out, "</table>\n");
}

void diagnosis_html(const plumb_diagnosis *d, buffer *out)
{
    static const char *const sides[] = {"<dt>Trusted</dt><dd>", "<dt>Suspect</dt><dd>",
                                        "<dt>Candidates</dt><dd>"};
    buffer text = {0};
    html_begin(out, d->passed,
               *d->model          ? d->model
               : d->tallies.count ? "random graphs"
                                  : "a check");
    html_element(out, "<p>", d->summary, ".</p>\n");
    phrase_remedy(&text, d);
    if (text.size)
        html_phrase(out, "<p>", &text, ".</p>\n");
    buffer_printf(out, "<dl><dt>Search</dt><dd>%s, %zu trial%s</dd>\n", d->command, d->trials,
                  text_plural(d->trials));
    if (*d->model)
        html_element(out, "<dt>Model</dt><dd>", d->model, "</dd>\n");
    for (int side = 0; side < 2; side++) {
        if (!d->runtimes[side])
            continue;
        html_element(out, sides[side + (side && !diagnosis_is_of(d, "blame"))], d->specs[side],
                     ": ");
        html_element(out, "", d->runtimes[side], "</dd>\n");
    }
    buffer_puts(out, "</dl>");
    html_unchecked(out, names_of(&d->unchecked));
    html_warnings(out, names_of(&d->warnings));
    for (size_t i = 0; i < d->hints.count; i++)
        html_element(out, "<p>", d->hints.items[i], "</p>\n");
    for (size_t i = 0; i < d->faults.count; i++)
        add_fault(out, d, i);
    if (d->nodes.count && !d->faults.count)
        add_nodes(out, d);
    if (d->points.count)
        add_charts(out, d);
    if (d->log.count)
        add_log(out, d);
    html_end(out);
}
