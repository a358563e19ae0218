#include <math.h>

#include "base/text.h"
#include "compare/summary.h"
#include "report/inspect.h"

void add_tensor_label(buffer *out, const char *name, plumb_dtype dtype, int rank,
                      const int64_t *dims)
{
    buffer_printf(out, "%s%s[dtype=%s, shape=", name, *name ? " " : "", plumb_dtype_name(dtype));
    shape_text(out, rank, dims);
    buffer_puts(out, "]");
}

typedef struct {
    const plumb_tensor *tensor;
    size_t indent, edge_items, line_width;
    page *out;
} value_printer;

static void break_line(const value_printer *p, int axis)
{
    page_end_line(p->out, TONE_PLAIN);
    buffer_repeat(&p->out->line, ' ', p->indent + (size_t)axis + 1);
}

static plumb_error *add_leaf(const value_printer *p, size_t position, bool first)
{
    buffer text = {0};
    plumb_error *err = NULL;
    if (position == NOT_FOUND)
        buffer_puts(&text, "...");
    else
        err = tensor_element_text(&text, p->tensor, position);
    if (!first && p->out->line.size + text.size >= p->indent + p->line_width)
        break_line(p, p->tensor->rank - 1);
    else if (!first)
        buffer_puts(&p->out->line, " ");
    buffer_puts(&p->out->line, buffer_text(&text));
    p->out->failed |= text.failed;
    buffer_free(&text);
    return err;
}

static plumb_error *add_axis(const value_printer *p, int axis, size_t outer)
{
    size_t length = (size_t)p->tensor->dims[axis];
    bool last = axis + 1 == p->tensor->rank;
    buffer_puts(&p->out->line, "[");
    for (size_t i = 0; i < length; i++) {
        bool gap = i == p->edge_items && length > 2 * p->edge_items;
        if (i && !last)
            break_line(p, axis);
        if (last || gap)
            TRY(add_leaf(p, gap ? NOT_FOUND : outer * length + i, !i || !last));
        else
            TRY(add_axis(p, axis + 1, outer * length + i));
        if (gap)
            i = length - p->edge_items - 1;
    }
    buffer_puts(&p->out->line, "]");
    return NULL;
}

plumb_error *show_values(const plumb_tensor *tensor, size_t indent, size_t edge_items,
                         size_t line_width, page *out)
{
    enum { ALWAYS_WHOLE = 1000 }; /* NumPy's threshold. */
    value_printer p = {tensor, indent, tensor->count > ALWAYS_WHOLE ? edge_items : SIZE_MAX / 4,
                       line_width, out};
    buffer_repeat(&out->line, ' ', indent);
    if (!tensor->count)
        buffer_puts(&out->line, "[]");
    else
        TRY(tensor->rank ? add_axis(&p, 0, 0) : add_leaf(&p, 0, true));
    page_end_line(out, TONE_PLAIN);
    return NULL;
}

static void add_statistics(buffer *line, const plumb_tensor *tensor, const value_summary *s)
{
    buffer_printf(line, " | Stats: mean=%.5g, std-dev=%.5g, var=%.5g, median=%.5g, min=%.5g at ",
                  s->mean, sqrt(s->variance), s->variance, s->median, s->min);
    position_text(line, tensor->rank, tensor->dims, s->min_at);
    buffer_printf(line, ", max=%.5g at ", s->max);
    position_text(line, tensor->rank, tensor->dims, s->max_at);
    buffer_printf(line, ", avg-magnitude=%.5g, p90=%.5g, p95=%.5g, p99=%.5g", s->mean_magnitude,
                  s->p90, s->p95, s->p99);
}

static void show_histogram(const value_summary *s, page *out)
{
    size_t largest = 0, bins = s->min < s->max ? VALUE_BINS : 1;
    double width = s->max / VALUE_BINS - s->min / VALUE_BINS;
    for (size_t i = 0; i < bins; i++)
        largest = MAX(largest, s->bins[i]);
    page_printf(out, TONE_PLAIN, "        ---- Histogram ----");
    for (size_t i = 0; i < bins; i++) {
        buffer_printf(&out->line, "        %10.3g to %-10.3g", s->min + width * (double)i,
                      s->min + width * (double)(i + 1));
        page_bar(out, s->bins[i], largest);
    }
}

static plumb_error *show_tensor(const char *name, const plumb_tensor *tensor, const data_view *view,
                                page *out)
{
    value_summary summary = {0};
    bool real = dtype_is_real(tensor->dtype);
    TRY(tensor_verify(tensor));
    if (real)
        TRY(tensor_summarise(tensor, &summary));
    buffer_puts(&out->line, "    ");
    add_tensor_label(&out->line, name, tensor->dtype, tensor->rank, tensor->dims);
    if (summary.finite)
        add_statistics(&out->line, tensor, &summary);
    if (real && summary.finite < tensor->count)
        buffer_printf(&out->line, " | NaN or Inf: %zu of %zu", tensor->count - summary.finite,
                      tensor->count);
    page_end_line(out, TONE_PLAIN);
    if (view->histogram && summary.finite)
        show_histogram(&summary, out);
    return view->values ? show_values(tensor, 8, view->edge_items, view->line_width, out) : NULL;
}

static plumb_error *show_series(const data_series *series, const data_view *view, page *out)
{
    size_t count = series->iterations.count, shown = view->all_iterations ? count : MIN(count, 1);
    for (size_t i = 0; i < shown; i++) {
        const plumb_tensors *tensors = series->iterations.items[i];
        if (shown > 1)
            page_printf(out, TONE_PLAIN, "    -- Iteration: %zu", i);
        for (size_t t = 0; t < tensors->names.count; t++)
            TRY(plumb_error_wrap(
                show_tensor(tensors->names.items[t], tensors->values.items[t], view, out),
                "tensor '%s'", tensors->names.items[t]));
    }
    if (shown < count)
        page_printf(out, TONE_PLAIN, "    That is iteration 0; --all shows all %zu", count);
    return NULL;
}

plumb_error *inspect_data(const plumb_data *data, const data_view *view, page *out)
{
    bool results = data->kind == PLUMB_DATA_RESULTS;
    if (results)
        page_printf(out, TONE_INFO, "==== Run Results (%zu runners) ====", data->series.count);
    for (size_t s = 0; s < data->series.count; s++) {
        const data_series *series = &data->series.items[s];
        if (results)
            page_printf(out, TONE_PLAIN, "    ---- %s (%zu iterations) ----", series->name,
                        series->iterations.count);
        else
            page_printf(out, TONE_INFO,
                        "==== Data (%zu iterations) ====", series->iterations.count);
        TRY(show_series(series, view, out));
    }
    return NULL;
}
