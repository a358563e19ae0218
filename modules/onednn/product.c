/* Matrix products, and convolutions as products of their patches. The weights are packed into
 * panels, and each thread copies a block of rows that stays in its second cache. */

#include "cpu.h"

/* The most rows and depth of a block. A tactic's number is its place here. */
static const struct {
    size_t rows, depth;
    bool in_place; /* Rows are read where they are, however far apart. */
} blockings[] = {{144, 384}, {48, 1024}, {264, 256}, {96, 768}, {144, 384, true}, {48, 1024, true}};

typedef struct {
    size_t matrices, columns;
    size_t terms, each_cell;  /* Of a sum. A cell is a float, or two of int16. */
    size_t depth, each_depth; /* In cells. */
    size_t room;              /* Floats of scratch for a thread. */
    bool patches;             /* A row is a window of an image. */
    bool copies;              /* The rows, before they are used. */
    division tasks;
    const float *packed, *bias, *scale;
} product;

static bool reads_patches(const plumb_layer *layer)
{
    bool patches = false;
    for (int axis = 2; layer->kind == PLUMB_LAYER_CONVOLUTION && axis < layer->output.rank; axis++)
        patches |= layer->inputs[PLUMB_WEIGHTS].dims[axis] > 1 ||
                   layer->output.dims[axis] != layer->inputs->dims[axis] ||
                   layer->window.strides[axis - 2] > 1;
    return patches;
}

static void product_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    bool convolves = layer->kind == PLUMB_LAYER_CONVOLUTION;
    plumb_layout layout = convolves ? PLUMB_CHANNELS_LAST : PLUMB_LINEAR;
    if (convolves ? layer->window.groups != 1 || layer->output.rank > 4 ||
                        !layer->inputs[PLUMB_WEIGHTS].constant
                  : layer->kind != PLUMB_LAYER_MATMUL)
        return;
    if (is_quantized(layer)
            ? device->simd->lanes == 4 || layer->output.dtype != PLUMB_FLOAT32
            : layer->inputs->dtype != PLUMB_FLOAT32 || layer->output.dtype != PLUMB_FLOAT32)
        return;
    bool must_copy = is_quantized(layer) || reads_patches(layer);
    for (size_t i = 0; i < COUNT_OF(blockings) && !(blockings[i].in_place && must_copy); i++)
        offer(out, (int64_t)i, layout, layout, "panels:%s%s %zux%zu%s", device->simd->name,
              is_quantized(layer) ? " int8" : "", blockings[i].rows, blockings[i].depth,
              blockings[i].in_place ? " in place" : "")
            ->inputs[PLUMB_WEIGHTS] = PLUMB_STRIDED;
}

/* A convolution's terms run over the window, and within each tap over the channels. */
static void pack_panel(const kernel *k, size_t first, float *panel)
{
    const product *p = k->state;
    const plumb_operand *weights = &k->inputs[PLUMB_WEIGHTS];
    const simd *s = k->device->simd;
    bool convolves = k->layer.kind == PLUMB_LAYER_CONVOLUTION;
    size_t taps = convolves ? dims_product(weights, 2, weights->rank) : 1, run = p->terms / taps;
    ptrdiff_t down = weights->strides[convolves], across = weights->strides[!convolves];
    size_t width = (size_t)weights->dims[weights->rank - 1];
    for (size_t tap = 0; tap < taps; tap++) {
        ptrdiff_t at = (ptrdiff_t)first * across +
                       (ptrdiff_t)(tap % width) * stride_from_end(weights, 1) +
                       (ptrdiff_t)(tap / width) * stride_from_end(weights, 2);
        s->pack(weights->dtype,
                (const char *)weights->constant + at * (ptrdiff_t)dtype_size(weights->dtype), down,
                across, run, MIN(s->panel, p->columns - first), panel + tap * run * s->panel);
    }
}

static plumb_error *pack_floats(kernel *k, const void *context, void *bytes)
{
    const product *p = context;
    const simd *s = k->device->simd;
#pragma omp parallel for schedule(static) if (p->columns > s->panel)
    for (size_t first = 0; first < p->columns; first += s->panel) {
        float *panel = (float *)bytes + first * p->depth;
        pack_panel(k, first, panel);
        for (size_t row = 0; p->scale && row < p->depth; row++)
            s->binary(PLUMB_OP_MUL, panel + row * s->panel, p->scale + first,
                      panel + row * s->panel, s->panel);
    }
    return NULL;
}

static plumb_error *pack_pairs(kernel *k, const void *context, void *bytes)
{
    const product *p = context;
    size_t panel = k->device->simd->panel, size = 2 * p->depth * panel * sizeof(float);
    float *floats = pages_new(size);
    int16_t *next = bytes;
    if (!floats)
        return no_memory();
    for (size_t first = 0; first < p->columns; first += panel) {
        pack_panel(k, first, floats);
        for (const float *row = floats; row < floats + 2 * p->depth * panel; row += 2 * panel) {
            for (size_t i = 0; i < panel; i++) {
                *next++ = (int16_t)row[i];
                *next++ = (int16_t)row[panel + i];
            }
        }
    }
    pages_free(floats, size);
    return NULL;
}

static plumb_error *product_prepare(kernel *k)
{
    const plumb_operand *source = &k->inputs[PLUMB_SOURCE], *weights = &k->inputs[PLUMB_WEIGHTS];
    const plumb_operand *output = &k->layer.output;
    const simd *s = k->device->simd;
    bool convolves = k->layer.kind == PLUMB_LAYER_CONVOLUTION;
    bool packs = weights->constant && (convolves || weights->rank == 2);
    TRY(kernel_state(k, sizeof(product)));
    product *p = k->state;
    p->columns = (size_t)output->dims[convolves ? 1 : output->rank - 1];
    p->terms = convolves ? (size_t)dims_product(weights, 1, weights->rank)
                         : (size_t)source->dims[source->rank - 1];
    p->each_cell = is_quantized(&k->layer) ? 2 : 1;
    p->depth = parts_of(p->terms, p->each_cell);
    p->matrices = convolves || weights->rank == 2 ? 1 : dims_product(output, 0, output->rank - 2);
    p->patches = reads_patches(&k->layer);
    size_t rows = operand_count(output) / p->columns / p->matrices;
    size_t most_depth = blockings[k->tactic.tactic].depth;
    p->each_depth = round_up(parts_of(p->depth, parts_of(p->depth, most_depth)), 16);
    p->tasks =
        divide(rows, blockings[k->tactic.tactic].rows, parts_of(p->columns, s->panel), p->matrices,
               threads_for(k->device, (double)operand_count(output) * (double)p->depth));
    p->tasks.phases = parts_of(p->depth, p->each_depth);
    /* Rows that are far apart fall on few of a cache's sets. */
    bool far_apart = p->depth > p->each_depth || p->depth % 512 == 0;
    p->copies =
        p->patches || p->each_cell > 1 || (far_apart && !blockings[k->tactic.tactic].in_place);
    p->room = (blockings[k->tactic.tactic].rows + TILE_ROWS) * (p->each_depth + 16) * p->copies +
              (packs ? 0 : p->each_depth * s->panel);
    k->scratch_size = p->room * sizeof(float) * (size_t)k->device->threads;
    TRY(store_floats(k, PLUMB_BIAS, &p->bias));
    TRY(store_floats(k, PLUMB_SCALE, &p->scale));
    packing wanted = {weights,
                      k->inputs[PLUMB_SCALE].constant,
                      p->each_cell > 1 ? "paired" : "panels",
                      6,
                      p->tasks.panels * s->panel * p->depth * sizeof(float),
                      p->each_cell > 1 ? pack_pairs : pack_floats,
                      p};
    return packs ? store_packed(k, &wanted, (const void **)&p->packed) : NULL;
}

/* From the source's element `at`, or zeros if that is negative. Returns the end of the copy. */
static char *copy_terms(const kernel *k, const void *source, ptrdiff_t at, size_t count, char *out)
{
    size_t size = count * (is_quantized(&k->layer) ? sizeof(int16_t) : sizeof(float));
    if (at < 0)
        memset(out, 0, size);
    else if (is_quantized(&k->layer))
        k->device->simd->widen_bytes(k->inputs->dtype, (const char *)source + at,
                                     k->layer.zero_point, (int16_t *)out, count);
    else
        memcpy(out, (const float *)source + at, size);
    return out + size;
}

/* The part of one output pixel's window from `start` on, with zeros for the padding. */
static void copy_patch(const kernel *k, const void *images, size_t pixel, size_t start,
                       size_t count, char *out)
{
    const plumb_operand *source = k->inputs, *output = &k->layer.output;
    const plumb_window *w = &k->layer.window;
    int last = source->rank - 3;
    int64_t channels = source->dims[1], width = source->dims[last + 2];
    int64_t height = last ? source->dims[2] : 1, across = output->dims[last + 2];
    int64_t down = last ? output->dims[2] : 1, line = (int64_t)pixel / across;
    int64_t left = (int64_t)pixel % across * w->strides[last] - w->padding[last];
    int64_t top = last ? line % down * w->strides[0] - w->padding[0] : 0;
    int64_t tap = (int64_t)start / channels, skipped = (int64_t)start % channels;
    int64_t tap_y = tap / w->sizes[last], tap_x = tap % w->sizes[last];
    int64_t image = line / down * height * width * channels;
    for (int64_t rest = (int64_t)count; rest > 0; skipped = 0) {
        int64_t y = top + tap_y * w->dilations[0], x = left + tap_x * w->dilations[last];
        bool inside = y >= 0 && y < height && x >= 0 && x < width;
        int64_t taps =
            inside && w->dilations[last] == 1 ? MIN(w->sizes[last] - tap_x, width - x) : 1;
        int64_t run = MIN(taps * channels - skipped, rest);
        out = copy_terms(k, images, inside ? image + (y * width + x) * channels + skipped : -1,
                         (size_t)run, out);
        rest -= run;
        tap_x += taps;
        tap_y += tap_x == w->sizes[last];
        tap_x = tap_x == w->sizes[last] ? 0 : tap_x;
    }
}

/* Points the step at its rows. */
static void fetch_rows(const kernel *k, const plumb_launch *where, const share *part, float *room,
                       panel_product *step)
{
    const product *p = k->state;
    const float *source = where->inputs[PLUMB_SOURCE];
    size_t row = part->row, start = part->phase * p->each_depth * p->each_cell;
    size_t count = MIN(step->depth * p->each_cell, p->terms - start);
    if (p->matrices > 1)
        source += matrix_offset(k->inputs, &k->layer.output, part->matrix);
    step->a = p->copies ? room : source + row * p->depth + start;
    step->a_stride = (ptrdiff_t)(p->copies ? p->each_depth + 16 : p->depth);
    for (size_t r = 0; p->copies && r < step->rows; r++, room += step->a_stride) {
        if (p->patches)
            copy_patch(k, source, row + r, start, count, (char *)room);
        else
            copy_terms(k, source, (ptrdiff_t)((row + r) * p->terms + start), count, (char *)room);
    }
}

/* For weights that change from run to run. */
static const float *pack_now(const kernel *k, const plumb_launch *where, size_t matrix,
                             size_t start, size_t column, const panel_product *step, float *room)
{
    const product *p = k->state;
    const plumb_operand *b = &k->inputs[PLUMB_WEIGHTS];
    const simd *s = k->device->simd;
    ptrdiff_t down = stride_from_end(b, 2), across = stride_from_end(b, 1);
    ptrdiff_t at = matrix_offset(b, &k->layer.output, matrix) + (ptrdiff_t)start * down +
                   (ptrdiff_t)column * across;
    s->pack(b->dtype,
            (char *)input_of(k, where, PLUMB_WEIGHTS) + at * (ptrdiff_t)dtype_size(b->dtype), down,
            across, step->depth, step->columns, room);
    for (size_t row = 0; p->scale && row < step->depth; row++)
        s->binary(PLUMB_OP_MUL, room + row * s->panel, p->scale + column, room + row * s->panel,
                  s->panel);
    return room;
}

static const float *packed_at(const product *p, const simd *s, size_t phase, size_t panel)
{
    return p->packed + (panel * p->depth + phase * p->each_depth) * s->panel;
}

static void work(const kernel *k, const plumb_launch *where, dealer *table, int thread, float *room)
{
    const product *p = k->state;
    const simd *s = k->device->simd;
    const float *residual = where->inputs[PLUMB_RESIDUAL];
    panel_product step = {.c_stride = (ptrdiff_t)p->columns};
    for (share part; deal_next(table, thread, &part);) {
        size_t start = part.phase * p->each_depth, column = part.panel * s->panel;
        size_t first = (part.matrix * p->tasks.rows + part.row) * p->columns + column;
        epilogue end = {p->bias ? p->bias + column : NULL, residual ? residual + first : NULL,
                        &k->layer.activation};
        step.rows = part.rows;
        step.depth = MIN(p->each_depth, p->depth - start);
        step.columns = MIN(s->panel, p->columns - column);
        step.adds = start > 0;
        step.pair_scale = p->each_cell > 1 ? p->scale + column : NULL;
        step.end = part.phase + 1 == p->tasks.phases ? &end : NULL;
        step.c = (float *)where->output + first;
        if (part.panel == part.first_panel)
            fetch_rows(k, where, &part, room + (p->packed ? 0 : p->each_depth * s->panel), &step);
        step.next = step.b = p->packed
                                 ? packed_at(p, s, part.phase, part.panel)
                                 : pack_now(k, where, part.matrix, start, column, &step, room);
        if (p->packed && part.panel + 1 < part.end_panel)
            step.next = packed_at(p, s, part.phase, part.panel + 1);
        else if (p->packed)
            step.next = packed_at(p, s, step.end ? 0 : part.phase + 1, part.first_panel);
        s->product(&step);
    }
}

static plumb_error *product_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const product *p = k->state;
    (void)stream;
    deal(k, where, &p->tasks, p->room, work);
    return NULL;
}

const solver product_solver = {2, true, product_offer, product_prepare, product_run};
