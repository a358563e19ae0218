/* Matrix products, and convolutions as products of their patches. The weights are packed into
 * panels, and each thread copies a block of rows that stays in its second cache. */
#include <omp.h>

#include "cpu.h"

/* The most rows and depth of a block. A tactic's number is its place here. */
static const struct {
    size_t rows, depth;
} blockings[] = {{144, 384}, {48, 1024}, {264, 256}, {96, 768}};

typedef struct {
    size_t matrices, depth, columns, each_depth;
    size_t room;  /* Floats of scratch for a thread. */
    bool patches; /* A row is a window of an image. */
    bool copies;  /* The rows, before they are used. */
    division tasks;
    const float *packed, *bias, *scale;
} product;

division divide(size_t rows, size_t most_rows, size_t panels, size_t repeats, int threads)
{
    size_t team = (size_t)threads;
    division d = {rows, panels, parts_of(rows, most_rows), 1};
    /* With many blocks, one more keeps the threads even. With few, they share each. */
    if (d.blocks >= 2 * team && round_up(d.blocks, team) <= parts_of(rows, TILE_ROWS))
        d.blocks = round_up(d.blocks, team);
    while (d.blocks * repeats < 8 * team && d.blocks * repeats * d.parts % team && d.parts < panels)
        d.parts++;
    return d;
}

share share_of(const division *d, size_t task)
{
    size_t block = task % d->blocks, part = task / d->blocks, tiles = parts_of(d->rows, TILE_ROWS);
    size_t first = tiles * block / d->blocks * TILE_ROWS;
    size_t end = MIN(tiles * (block + 1) / d->blocks * TILE_ROWS, d->rows);
    return (share){first, end - first, d->panels * part / d->parts,
                   d->panels * (part + 1) / d->parts};
}

void pack_panels(const simd *s, plumb_dtype dtype, const void *b, ptrdiff_t down, ptrdiff_t across,
                 size_t depth, size_t columns, float *out)
{
    ptrdiff_t size = (ptrdiff_t)dtype_size(dtype);
    for (size_t first = 0; first < columns; first += s->panel) {
        size_t count = MIN(s->panel, columns - first);
        for (ptrdiff_t k = 0; k < (ptrdiff_t)depth; k++, out += s->panel) {
            s->load(dtype, (const char *)b + (k * down + (ptrdiff_t)first * across) * size, across,
                    out, count);
            if (count < s->panel)
                memset(out + count, 0, (s->panel - count) * sizeof *out);
        }
    }
}

static void product_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    bool convolves = layer->kind == PLUMB_LAYER_CONVOLUTION;
    plumb_layout layout = convolves ? PLUMB_CHANNELS_LAST : PLUMB_LINEAR;
    if (convolves ? layer->window.groups != 1 || layer->output.rank > 4 ||
                        !layer->inputs[PLUMB_WEIGHTS].constant
                  : layer->kind != PLUMB_LAYER_MATMUL)
        return;
    for (size_t i = 0; i < COUNT_OF(blockings); i++)
        offer(out, (int64_t)i, layout, layout, "panels:%s %zux%zu", device->simd->name,
              blockings[i].rows, blockings[i].depth)
            ->inputs[PLUMB_WEIGHTS] = PLUMB_STRIDED;
}

/* A convolution's depth runs over the window, and within each tap over the channels. */
static plumb_error *pack_weights(kernel *k, const void *context, void *bytes)
{
    const product *p = context;
    const plumb_operand *weights = &k->inputs[PLUMB_WEIGHTS];
    const simd *s = k->device->simd;
    bool convolves = k->layer.kind == PLUMB_LAYER_CONVOLUTION;
    size_t taps = convolves ? dims_product(weights, 2, weights->rank) : 1, run = p->depth / taps;
    ptrdiff_t down = weights->strides[convolves], across = weights->strides[!convolves];
    ptrdiff_t size = (ptrdiff_t)dtype_size(weights->dtype);
    size_t width = (size_t)weights->dims[weights->rank - 1];
#pragma omp parallel for schedule(static)
    for (size_t first = 0; first < p->columns; first += s->panel) {
        float *panel = (float *)bytes + first * p->depth;
        for (size_t tap = 0; tap < taps; tap++) {
            ptrdiff_t at = (ptrdiff_t)first * across +
                           (ptrdiff_t)(tap % width) * stride_from_end(weights, 1) +
                           (ptrdiff_t)(tap / width) * stride_from_end(weights, 2);
            pack_panels(s, weights->dtype, (const char *)weights->constant + at * size, down,
                        across, run, MIN(s->panel, p->columns - first),
                        panel + tap * run * s->panel);
        }
        for (size_t row = 0; p->scale && row < p->depth; row++)
            s->binary(PLUMB_OP_MUL, panel + row * s->panel, p->scale + first,
                      panel + row * s->panel, s->panel);
    }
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
    p->depth = convolves ? dims_product(weights, 1, weights->rank)
                         : (size_t)source->dims[source->rank - 1];
    p->matrices = convolves || weights->rank == 2 ? 1 : dims_product(output, 0, output->rank - 2);
    for (int axis = 2; convolves && axis < output->rank; axis++)
        p->patches |= weights->dims[axis] > 1 || output->dims[axis] != source->dims[axis] ||
                      k->layer.window.strides[axis - 2] > 1;
    size_t rows = operand_count(output) / p->columns / p->matrices;
    size_t most_depth = blockings[k->tactic.tactic].depth;
    p->each_depth = round_up(parts_of(p->depth, parts_of(p->depth, most_depth)), 16);
    p->tasks = divide(rows, blockings[k->tactic.tactic].rows, parts_of(p->columns, s->panel),
                      p->matrices, k->device->threads);
    /* Rows that are far apart fall on few of a cache's sets. */
    p->copies = p->patches || p->depth > p->each_depth || p->depth % 512 == 0;
    p->room = (blockings[k->tactic.tactic].rows + TILE_ROWS) * (p->each_depth + 16) * p->copies +
              (packs ? 0 : p->each_depth * s->panel);
    k->scratch_size = p->room * sizeof(float) * (size_t)k->device->threads;
    TRY(store_floats(k, PLUMB_BIAS, &p->bias));
    TRY(store_floats(k, PLUMB_SCALE, &p->scale));
    packing wanted = {weights,
                      k->inputs[PLUMB_SCALE].constant,
                      "panels",
                      6,
                      p->tasks.panels * s->panel * p->depth * sizeof(float),
                      pack_weights,
                      p};
    return packs ? store_get(k, &wanted, (const void **)&p->packed) : NULL;
}

/* The part of one output pixel's window from `start` on, with zeros for the padding. */
static void copy_patch(const kernel *k, const float *images, size_t pixel, size_t start,
                       size_t count, float *out)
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
    images += line / down * height * width * channels;
    for (int64_t rest = (int64_t)count; rest > 0; skipped = 0) {
        int64_t y = top + tap_y * w->dilations[0], x = left + tap_x * w->dilations[last];
        bool inside = y >= 0 && y < height && x >= 0 && x < width;
        int64_t taps =
            inside && w->dilations[last] == 1 ? MIN(w->sizes[last] - tap_x, width - x) : 1;
        int64_t run = MIN(taps * channels - skipped, rest);
        if (inside)
            memcpy(out, images + (y * width + x) * channels + skipped, (size_t)run * sizeof *out);
        else
            memset(out, 0, (size_t)run * sizeof *out);
        out += run;
        rest -= run;
        tap_x += taps;
        tap_y += tap_x == w->sizes[last];
        tap_x = tap_x == w->sizes[last] ? 0 : tap_x;
    }
}

/* Points the step at its rows. */
static void fetch_rows(const kernel *k, const float *source, size_t row, size_t start, float *room,
                       panel_product *step)
{
    const product *p = k->state;
    step->a = p->copies ? room : source + row * p->depth;
    step->a_stride = (ptrdiff_t)(p->copies ? p->each_depth + 16 : p->depth);
    for (size_t r = 0; p->copies && r < step->rows; r++, room += step->a_stride) {
        if (p->patches)
            copy_patch(k, source, row + r, start, step->depth, room);
        else
            memcpy(room, source + (row + r) * p->depth + start, step->depth * sizeof *room);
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
    pack_panels(s, b->dtype,
                (char *)input_of(k, where, PLUMB_WEIGHTS) + at * (ptrdiff_t)dtype_size(b->dtype),
                down, across, step->depth, step->columns, room);
    for (size_t row = 0; p->scale && row < step->depth; row++)
        s->binary(PLUMB_OP_MUL, room + row * s->panel, p->scale + column, room + row * s->panel,
                  s->panel);
    return room;
}

static void run_task(const kernel *k, const plumb_launch *where, size_t matrix, share part,
                     float *room)
{
    const product *p = k->state;
    const simd *s = k->device->simd;
    const float *source = where->inputs[PLUMB_SOURCE], *residual = where->inputs[PLUMB_RESIDUAL];
    size_t first = (matrix * p->tasks.rows + part.row) * p->columns;
    panel_product step = {.c_stride = (ptrdiff_t)p->columns, .rows = part.rows};
    if (p->matrices > 1)
        source += matrix_offset(k->inputs, &k->layer.output, matrix);
    for (size_t start = 0; start < p->depth; start += p->each_depth) {
        step.depth = MIN(p->each_depth, p->depth - start);
        step.adds = start > 0;
        bool ends = start + step.depth == p->depth;
        fetch_rows(k, source, part.row, start, room + (p->packed ? 0 : p->each_depth * s->panel),
                   &step);
        for (size_t panel = part.panel; panel < part.end_panel; panel++) {
            size_t column = panel * s->panel;
            epilogue end = {p->bias ? p->bias + column : NULL,
                            residual ? residual + first + column : NULL, &k->layer.activation};
            step.columns = MIN(s->panel, p->columns - column);
            step.c = (float *)where->output + first + column;
            step.end = ends ? &end : NULL;
            step.next = step.b = p->packed ? p->packed + column * p->depth + start * s->panel
                                           : pack_now(k, where, matrix, start, column, &step, room);
            if (p->packed && panel + 1 < part.end_panel)
                step.next = step.b + s->panel * p->depth;
            else if (p->packed)
                step.next = p->packed +
                            (part.panel * p->depth + (ends ? 0 : start + step.depth)) * s->panel;
            s->product(&step);
        }
    }
}

static plumb_error *product_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const product *p = k->state;
    size_t each = p->tasks.blocks * p->tasks.parts;
    (void)stream;
#pragma omp parallel for schedule(dynamic) if (p->matrices * each > 1)
    for (size_t task = 0; task < p->matrices * each; task++)
        run_task(k, where, task / each, share_of(&p->tasks, task % each),
                 (float *)where->scratch + (size_t)omp_get_thread_num() * p->room);
    return NULL;
}

const solver product_solver = {2, false, product_offer, product_prepare, product_run};
