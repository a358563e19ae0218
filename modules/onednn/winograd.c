/* 3x3 convolutions by Winograd's method, which oneDNN lacks on x86-64. An output tile of 4x4 takes
 * a quarter of the multiplications, and one of 2x2 four ninths. With a stride of 2, the even pixels
 * meet two taps and the odd ones one, and a tile of 2x2 takes 25 in place of 36. */

#include "cpu.h"

/* A tactic's number is its place here. */
static const struct {
    int tile, stride;
    size_t squares; /* At most, in a block. */
} variants[] = {{4, 1, 24}, {4, 1, 66}, {2, 1, 24}, {2, 1, 66}, {2, 2, 24}, {2, 2, 66}};

typedef struct {
    int tile, edge; /* Of what comes out, and of what goes in. */
    int stride;
    size_t points, in, out; /* The last two are channels. */
    size_t across, down;    /* Squares in an image. */
    size_t in_stride, out_stride, room;
    division tasks;
    const float *packed, *bias;
} winograd;

static void winograd_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    const plumb_window *w = &layer->window;
    int64_t lanes = (int64_t)device->simd->lanes;
    bool suits = layer->kind == PLUMB_LAYER_CONVOLUTION && layer->output.rank == 4 &&
                 w->groups == 1 && layer->inputs[PLUMB_WEIGHTS].constant &&
                 layer->inputs->dims[1] % lanes == 0 && layer->output.dims[1] % lanes == 0;
    for (int axis = 0; axis < 2; axis++)
        suits &=
            w->sizes[axis] == 3 && w->strides[axis] == w->strides[0] && w->dilations[axis] == 1;
    for (size_t i = 0; suits && i < COUNT_OF(variants); i++)
        if (variants[i].stride == w->strides[0])
            offer(out, (int64_t)i, PLUMB_CHANNELS_LAST, PLUMB_CHANNELS_LAST,
                  "winograd:%s %dx%d by %zu", device->simd->name, variants[i].tile,
                  variants[i].tile, variants[i].squares);
}

/* What each of the three taps adds to each point. */
static void tap_shares(int tile, int edge, double shares[6][3])
{
    static const double strided[][3] = {{1, 0, 0}, {1, 0, 1}, {0, 0, 1}, {0, 1, 0}, {0, 1, 0}};
    if (edge == COUNT_OF(strided)) {
        memcpy(shares, strided, sizeof strided);
        return;
    }
    const double a = tile == 4 ? WINOGRAD_A : 1, b = WINOGRAD_B, points[] = {0, a, -a, b, -b};
    for (int i = 0; i <= tile; i++) {
        double x = points[i], divisor = i ? 2 : 1;
        if (tile == 4)
            divisor = i ? 2 * x * x * (2 * x * x - a * a - b * b) : a * a * b * b;
        shares[i][0] = 1 / divisor;
        shares[i][1] = x / divisor;
        shares[i][2] = x * x / divisor;
    }
    shares[tile + 1][0] = shares[tile + 1][1] = 0;
    shares[tile + 1][2] = 1;
}

/* One input channel of a panel. `taps` has a row of the panel for each of the nine. */
static void transform_taps(const winograd *w, double shares[6][3], size_t panel,
                           float taps[9][WIDEST_PANEL], float *out)
{
    double half[3][WIDEST_PANEL];
    for (int y = 0; y < w->edge; y++) {
        for (int x = 0; x < 3; x++)
            for (size_t i = 0; i < panel; i++)
                half[x][i] = shares[y][0] * taps[x][i] + shares[y][1] * taps[3 + x][i] +
                             shares[y][2] * taps[6 + x][i];
        for (int x = 0; x < w->edge; x++, out += w->in * panel)
            for (size_t i = 0; i < panel; i++)
                out[i] = (float)(shares[x][0] * half[0][i] + shares[x][1] * half[1][i] +
                                 shares[x][2] * half[2][i]);
    }
}

/* By panel, then point, then input channel: the order in which they are read. */
static plumb_error *pack_weights(kernel *k, const void *context, void *bytes)
{
    const winograd *w = context;
    size_t panel = k->device->simd->panel;
    double shares[6][3];
    float *weights;
    TRY(weights_as_floats(k, true, &weights));
    tap_shares(w->tile, w->edge, shares);
#pragma omp parallel for schedule(static)
    for (size_t first = 0; first < w->out; first += panel) {
        float taps[9][WIDEST_PANEL] = {{0}};
        for (size_t channel = 0; channel < w->in; channel++) {
            for (size_t i = 0; i < MIN(panel, w->out - first); i++)
                for (size_t tap = 0; tap < 9; tap++)
                    taps[tap][i] = weights[((first + i) * w->in + channel) * 9 + tap];
            transform_taps(w, shares, panel, taps,
                           (float *)bytes + first * w->points * w->in + channel * panel);
        }
    }
    pages_free(weights, w->in * w->out * 9 * sizeof *weights);
    return NULL;
}

static plumb_error *winograd_prepare(kernel *k)
{
    const plumb_operand *output = &k->layer.output;
    size_t panel = k->device->simd->panel, most = variants[k->tactic.tactic].squares;
    if (variants[k->tactic.tactic].stride != k->layer.window.strides[0])
        return unsuited();
    TRY(kernel_state(k, sizeof(winograd)));
    winograd *w = k->state;
    w->tile = variants[k->tactic.tactic].tile;
    w->stride = variants[k->tactic.tactic].stride;
    w->edge = (w->tile - 1) * w->stride + 3;
    w->points = (size_t)w->edge * (size_t)w->edge;
    w->in = (size_t)k->inputs->dims[1];
    w->out = (size_t)output->dims[1];
    w->down = parts_of((size_t)output->dims[2], (size_t)w->tile);
    w->across = parts_of((size_t)output->dims[3], (size_t)w->tile);
    w->tasks =
        divide((size_t)output->dims[0] * w->down * w->across, most, parts_of(w->out, panel), 1,
               threads_for(k->device, 4.0 * (double)operand_count(output) * (double)w->in));
    most = parts_of(parts_of(w->tasks.rows, TILE_ROWS), w->tasks.blocks) * TILE_ROWS;
    /* An odd number of cache lines spreads the points over the cache's sets. */
    w->in_stride = round_up(most * w->in, 32) + 16;
    w->out_stride = round_up(most * panel, 32) + 16;
    w->room = w->points * (w->in_stride + w->out_stride);
    k->scratch_size = w->room * sizeof(float) * (size_t)k->device->threads;
    TRY(store_floats(k, PLUMB_BIAS, &w->bias));
    packing wanted = {&k->inputs[PLUMB_WEIGHTS],
                      k->inputs[PLUMB_SCALE].constant,
                      "winograd",
                      8,
                      w->tasks.panels * panel * w->points * w->in * sizeof(float),
                      pack_weights,
                      w};
    return store_packed(k, &wanted, (const void **)&w->packed);
}

/* Cuts a square of that edge to the image, and gives the offset of its first pixel inside. */
static ptrdiff_t place_square(const winograd *w, const plumb_operand *image, const int64_t *padding,
                              int edge, size_t index, square *s)
{
    int step = edge == w->tile ? w->tile : w->tile * w->stride;
    int64_t x = (int64_t)(index % w->across) * step - padding[1];
    int64_t y = (int64_t)(index / w->across % w->down) * step - padding[0];
    s->edge = w->edge;
    s->column = image->dims[1];
    s->row = s->column * image->dims[3];
    s->top = (int)MIN(MAX(-y, 0), edge);
    s->left = (int)MIN(MAX(-x, 0), edge);
    s->bottom = (int)MAX(MIN(image->dims[2] - y, edge), 0);
    s->right = (int)MAX(MIN(image->dims[3] - x, edge), 0);
    if (s->top >= s->bottom || s->left >= s->right)
        return 0;
    return ((int64_t)(index / w->across / w->down) * image->dims[2] + y + s->top) * s->row +
           (x + s->left) * s->column;
}

static void run_panel(const kernel *k, const plumb_launch *where, share part, float *room)
{
    const winograd *w = k->state;
    const simd *s = k->device->simd;
    const float *source = where->inputs[PLUMB_SOURCE], *residual = where->inputs[PLUMB_RESIDUAL];
    float *sums = room + w->points * w->in_stride;
    square in = {.channels = w->in, (ptrdiff_t)w->in_stride};
    for (size_t i = 0; part.panel == part.first_panel && i < part.rows; i++) {
        ptrdiff_t at =
            place_square(w, k->inputs, k->layer.window.padding, w->edge, part.row + i, &in);
        s->square_in(&in, source + at, room + i * w->in);
    }
    size_t panel = part.panel, column = panel * s->panel;
    square out = {.channels = MIN(s->panel, w->out - column), (ptrdiff_t)w->out_stride};
    for (size_t point = 0; point < w->points; point++) {
        const float *b = w->packed + (panel * w->points + point) * w->in * s->panel;
        bool last = panel + 1 == part.end_panel && point + 1 == w->points;
        s->product(&(panel_product){room + point * w->in_stride, b, sums + point * w->out_stride,
                                    (ptrdiff_t)w->in, (ptrdiff_t)s->panel, part.rows, w->in,
                                    s->panel, .next = last ? b : b + w->in * s->panel});
    }
    for (size_t i = 0; i < part.rows; i++) {
        ptrdiff_t at = (ptrdiff_t)column + place_square(w, &k->layer.output, (int64_t[2]){0},
                                                        w->tile, part.row + i, &out);
        epilogue end = {w->bias ? w->bias + column : NULL, residual ? residual + at : NULL,
                        &k->layer.activation};
        s->square_out(&out, sums + i * s->panel, &end, (float *)where->output + at);
    }
}

static void work(const kernel *k, const plumb_launch *where, dealer *table, int thread, float *room)
{
    for (share part; deal_next(table, thread, &part);)
        run_panel(k, where, part, room);
}

static plumb_error *winograd_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const winograd *w = k->state;
    (void)stream;
    deal(k, where, &w->tasks, w->room, work);
    return NULL;
}

const solver winograd_solver = {3, false, winograd_offer, winograd_prepare, winograd_run};
