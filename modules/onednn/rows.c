/* The layers that go along lines of a tensor: norm, softmax and reductions. */
#include <math.h>

#include "cpu.h"

enum { ELEMENTS_A_THREAD = 8 << 10, LINES_AT_ONCE = 64 };

/* The source as it lies in memory. */
typedef struct {
    size_t outer, length, inner;
    const float *factor, *shift;
} lines;

/* False unless the axes stand together. */
static bool axis_range(unsigned axes, int *from, int *to)
{
    *from = axes ? __builtin_ctz(axes) : 0;
    *to = *from + __builtin_popcount(axes);
    return axes == (1U << *to) - (1U << *from);
}

static void rows_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    plumb_layout layouts[3];
    int from, to;
    if (!axis_range(layer->axes, &from, &to))
        return;
    bool last = to == layer->inputs->rank;
    if (layer->kind == PLUMB_LAYER_NORM)
        offer(out, 0, PLUMB_LINEAR, PLUMB_LINEAR, "norm");
    if (layer->kind == PLUMB_LAYER_SOFTMAX && last)
        offer(out, 0, PLUMB_LINEAR, PLUMB_LINEAR, "softmax");
    size_t count = image_layouts(device, layer->inputs, layouts);
    for (size_t i = 0; layer->kind == PLUMB_LAYER_REDUCE && i < (last && from == 2 ? count : 1);
         i++)
        offer(out, layouts[i], layouts[i], PLUMB_LINEAR, "reduce");
}

static plumb_error *rows_prepare(kernel *k)
{
    const plumb_operand *source = k->inputs;
    int from, to;
    TRY(kernel_state(k, sizeof(lines)));
    lines *l = k->state;
    axis_range(k->layer.axes, &from, &to);
    l->length = dims_product(source, from, to);
    l->inner = dims_product(source, to, source->rank);
    if (k->tactic.inputs[0] != PLUMB_LINEAR)
        l->inner = source->block > 1 ? (size_t)source->block : (size_t)source->dims[1];
    l->outer = operand_count(source) / l->length / l->inner;
    TRY(store_floats(k, 1, &l->factor));
    return store_floats(k, 2, &l->shift);
}

static void reduce(plumb_reduction how, const lines *l, const float *x, size_t count, float *y)
{
    bool sums = how == PLUMB_REDUCE_SUM || how == PLUMB_REDUCE_MEAN;
    double totals[LINES_AT_ONCE], sign = how == PLUMB_REDUCE_MIN ? -1 : 1;
    size_t done = 0;
    for (size_t i = 0; i < LINES_AT_ONCE; i++)
        totals[i] = sums ? 0 : -INFINITY;
    /* One long line is summed as several, which vectorises. */
    if (sums && l->inner == 1 && l->length >= LINES_AT_ONCE) {
        for (; done + LINES_AT_ONCE <= l->length; done += LINES_AT_ONCE)
            for (size_t i = 0; i < LINES_AT_ONCE; i++)
                totals[i] += x[done + i];
        for (size_t i = 1; i < LINES_AT_ONCE; i++)
            totals[0] += totals[i];
    }
    for (; done < l->length; done++) {
        const float *step = x + done * l->inner;
        for (size_t i = 0; sums && i < count; i++)
            totals[i] += step[i];
        for (size_t i = 0; !sums && i < count; i++)
            totals[i] = sign * step[i] > totals[i] || isnan(step[i]) ? sign * step[i] : totals[i];
    }
    for (size_t i = 0; i < count; i++)
        y[i] = (float)(how == PLUMB_REDUCE_MEAN ? totals[i] / (double)l->length : sign * totals[i]);
}

static plumb_error *rows_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const lines *l = k->state;
    const simd *s = k->device->simd;
    const float *x = where->inputs[0], *factor = l->factor, *shift = l->shift;
    float *y = where->output;
    size_t parts = parts_of(l->inner, LINES_AT_ONCE), length = l->length;
    (void)stream;
    if (k->layer.kind == PLUMB_LAYER_NORM) {
        factor = factor ? factor : where->inputs[1];
        shift = shift ? shift : where->inputs[2];
    }
#pragma omp parallel for schedule(static) if (operand_count(k->inputs) > ELEMENTS_A_THREAD)
    for (size_t task = 0; task < l->outer * parts; task++) {
        size_t line = task / parts, first = task % parts * LINES_AT_ONCE;
        if (k->layer.kind == PLUMB_LAYER_NORM)
            s->norm(&k->layer, x + line * length, factor, shift, y + line * length, length);
        else if (k->layer.kind == PLUMB_LAYER_SOFTMAX)
            s->softmax(x + line * length, y + line * length, length, k->layer.logarithm);
        else
            reduce(k->layer.reduction, l, x + line * length * l->inner + first,
                   MIN(LINES_AT_ONCE, l->inner - first), y + line * l->inner + first);
    }
    return NULL;
}

const solver rows_solver = {6, false, rows_offer, rows_prepare, rows_run};
