/* Norms, softmax and reductions, by kernels/rows.cuh and columns.cuh. */
#include "gpu.h"

enum { MOST_KEPT = 4, WARP = 32, ROW_THREADS = 128 };

static const int teams[] = {WARP, 128, 256, 1024};

static line_arguments *bind_line(step *s, view input, const int64_t sizes[3], view output)
{
    line_arguments *p = (line_arguments *)s->state;
    *p = (line_arguments){.outer = sizes[0], sizes[1], sizes[2]};
    launch_bind(s, &p->input, input.at);
    launch_bind(s, &p->output, output.at);
    return p;
}

static void define_types(text *source, const view *input, const view *output, bool softmax,
                         bool logarithm)
{
    text_define_type(source, "T", input->shape.dtype);
    text_define_type(source, "OUTPUT", output->shape.dtype);
    text_define(source, "SOFTMAX", softmax);
    text_define(source, "LOGARITHM", logarithm);
}

/* The smallest that keeps a row in registers. */
static size_t least_team(const plumb_operand *input, int64_t length)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(teams) &&
           length / lanes_for(input, length) > (int64_t)teams[i] * MOST_KEPT)
        i++;
    return i;
}

static plumb_error *launch_rows(kernel *k, text *source, const int64_t sizes[3], int lanes,
                                int team, step **out)
{
    int64_t each = parts_of(sizes[1] / lanes, team), threads = MAX(team, ROW_THREADS);
    text_define(source, "LANES", lanes);
    text_define(source, "TEAM", team);
    text_define(source, "THREADS", threads);
    text_define(source, "KEPT", MIN(each, MOST_KEPT));
    text_define(source, "LONG", each > MOST_KEPT);
    TRY(launch_new(k, "rows", source, sizeof(line_arguments),
                   parts_of(sizes[0] * team, threads) * BLOCK_THREADS, out));
    (*out)->threads = (unsigned)threads;
    (*out)->shared_bytes = WARP * sizeof(float);
    return NULL;
}

static plumb_error *add_columns(kernel *k, text *source, view input, const int64_t sizes[3],
                                view output)
{
    plumb_dtype dtype = input.shape.dtype;
    int lanes = lanes_for(&input.shape, sizes[2]), width = BLOCK_THREADS;
    int64_t pieces = sizes[0] * sizes[2] / lanes;
    step *s;
    /* Threads share a column while that reads whole sectors, and is needed to fill the card. */
    while (width > MIN(sizes[2] / lanes, 4) && 2L * BLOCK_THREADS / width < sizes[1] &&
           (sizes[2] == 1 || pieces / width < 4L * k->device->card->processors))
        width /= 2;
    text_define_type(source, "V",
                     is_real(dtype)          ? PLUMB_FLOAT32
                     : dtype == PLUMB_UINT64 ? dtype
                                             : PLUMB_INT64);
    text_define(source, "LANES", lanes);
    text_define(source, "WIDTH", width);
    TRY(launch_new(k, "columns", source, sizeof(line_arguments),
                   parts_of(pieces, width) * BLOCK_THREADS, &s));
    s->shared_bytes = (unsigned)lanes * BLOCK_THREADS * (is_real(dtype) ? 4 : 8);
    bind_line(s, input, sizes, output);
    return NULL;
}

/* With `team` 0 it chooses one. */
static plumb_error *add_softmax_by(kernel *k, view input, const int64_t sizes[3], bool logarithm,
                                   int team, view output)
{
    text source = {0};
    step *s;
    define_types(&source, &input, &output, true, logarithm);
    if (sizes[2] > 1)
        return add_columns(k, &source, input, sizes, output);
    text_define(&source, "TERMS_ARE_CONSTANT", true);
    TRY(launch_rows(k, &source, sizes, lanes_for(&input.shape, sizes[1]),
                    team ? team : teams[least_team(&input.shape, sizes[1])], &s));
    bind_line(s, input, sizes, output);
    return NULL;
}

plumb_error *add_softmax(kernel *k, view input, const int64_t sizes[3], bool logarithm, view output)
{
    return add_softmax_by(k, input, sizes, logarithm, 0, output);
}

plumb_error *add_reduction(kernel *k, view input, const int64_t sizes[3], plumb_reduction how,
                           view output)
{
    text source = {0};
    define_types(&source, &input, &output, false, false);
    text_define(&source, "REDUCTION", how);
    return add_columns(k, &source, input, sizes, output);
}

static plumb_error *add_norm(kernel *k, const plumb_layer *layer, view input,
                             const int64_t sizes[3], int team)
{
    view terms[2], output = output_view(layer);
    int lanes = lanes_for(&input.shape, sizes[1]);
    bool constant = true;
    text source = {0};
    step *s;
    for (size_t i = 0; i < 2; i++)
        TRY(input_view(k, layer, i + 1, &terms[i]));
    for (size_t i = 0; i < 2; i++) {
        constant &= terms[i].at.base != AT_INPUT;
        lanes = terms[i].shape.skew % VECTOR_BYTES ? 1 : lanes;
        text_define(&source, i ? "SHIFTED" : "SCALED", terms[i].shape.dtype != PLUMB_UNDEFINED);
        if (terms[i].shape.dtype)
            text_define_type(&source, i ? "SHIFT" : "FACTOR", terms[i].shape.dtype);
    }
    define_types(&source, &input, &output, false, false);
    text_define(&source, "TERMS_ARE_CONSTANT", constant);
    text_define(&source, "CENTRED", layer->centred);
    TRY(launch_rows(k, &source, sizes, lanes, team, &s));
    line_arguments *p = bind_line(s, input, sizes, output);
    p->epsilon = layer->epsilon;
    launch_bind(s, &p->factor, terms[0].at);
    launch_bind(s, &p->shift, terms[1].at);
    return NULL;
}

/* False unless the axes are neighbours. Channels last is for the axes after the channels. */
static bool split_axes(const plumb_layer *layer, plumb_layout layout, int64_t sizes[3])
{
    const plumb_operand *input = layer->inputs;
    int first = __builtin_ctz(layer->axes), end = 32 - __builtin_clz(layer->axes);
    bool last = layout == PLUMB_CHANNELS_LAST, neighbours = true;
    sizes[0] = dims_product(input, 0, last ? 1 : first);
    sizes[1] = dims_product(input, first, end);
    sizes[2] = last ? input->dims[1] : dims_product(input, end, input->rank);
    for (int axis = first; axis < end; axis++)
        neighbours &= layer->axes >> axis & 1 || input->dims[axis] == 1;
    return neighbours && (!last || (first == 2 && end == input->rank && input->rank >= 4));
}

static plumb_error *lines_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    plumb_dtype dtype = layer->inputs->dtype;
    const char *name = layer->kind == PLUMB_LAYER_NORM ? "norm" : "softmax";
    int64_t sizes[3];
    (void)device;
    if (layer->kind < PLUMB_LAYER_NORM || layer->kind > PLUMB_LAYER_REDUCE ||
        !split_axes(layer, PLUMB_LINEAR, sizes) || is_float8(dtype) ||
        (!is_real(dtype) &&
         (layer->kind != PLUMB_LAYER_REDUCE || layer->reduction == PLUMB_REDUCE_MEAN)))
        return NULL;
    if (layer->kind == PLUMB_LAYER_REDUCE || sizes[2] > 1) {
        offer(out, 0, PLUMB_LINEAR, PLUMB_LINEAR, "%s",
              layer->kind == PLUMB_LAYER_REDUCE ? "reduce" : name);
        if (layer->kind == PLUMB_LAYER_REDUCE && split_axes(layer, PLUMB_CHANNELS_LAST, sizes))
            offer(out, 1, PLUMB_CHANNELS_LAST, PLUMB_LINEAR, "reduce, from channels last");
        return NULL;
    }
    size_t least = least_team(layer->inputs, sizes[1]);
    for (size_t i = least; i < MIN(least + 2, COUNT_OF(teams)); i++)
        if (i == least || sizes[1] / lanes_for(layer->inputs, sizes[1]) > teams[i - 1])
            offer(out, teams[i], PLUMB_LINEAR, PLUMB_LINEAR, "%s, %d threads a row", name,
                  teams[i]);
    return NULL;
}

static plumb_error *lines_prepare(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic)
{
    int64_t sizes[3];
    view input;
    if (!split_axes(layer, tactic->inputs[0], sizes))
        return unsuited();
    TRY(input_view(k, layer, 0, &input));
    if (layer->kind == PLUMB_LAYER_NORM)
        return add_norm(k, layer, input, sizes, (int)tactic->tactic);
    if (layer->kind == PLUMB_LAYER_REDUCE)
        return add_reduction(k, input, sizes, layer->reduction, output_view(layer));
    return add_softmax_by(k, input, sizes, layer->logarithm, (int)tactic->tactic,
                          output_view(layer));
}

const solver lines_solver = {108, lines_offer, lines_prepare};
