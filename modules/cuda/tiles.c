/* Matrix products and convolutions in 16 bits on Hopper, by kernels/tiles.cuh. It is here beside
 * the vendors' because it fuses any activation, and starts while the kernel before it still runs.
 */
#include <stdio.h>

#include "gpu.h"

enum { STEP_DEPTH = 64, MOST_SPLIT = 8, SHAPE_NUMBERS = 100, LARGEST_CORNER = 127 };

/* A tactic's number is SHAPE_NUMBERS times a row's place, and how many blocks share a tile. So rows
 * are only ever added at the end. */
typedef struct {
    int slabs, groups, teams, columns, stages;
    bool split;
} tile_shape;

static const tile_shape shapes[] = {
    {2, 1, 2, 128, 5},
    {1, 2, 1, 256, 3},
    {1, 2, 1, 192, 4},
    {2, 1, 2, 64, 8},
    {1, 1, 2, 128, 8},
    {1, 2, 1, 128, 6},
    {2, 2, 1, 128, 3},
    {1, 1, 2, 256, 3},
    /* These leave room for the next kernel's block beside theirs. */
    {1, 1, 1, 32, 8, true},
    {1, 1, 1, 64, 5, true},
    {1, 2, 1, 64, 3, true},
    {1, 1, 1, 16, 10, true},
};

/* The layer as the kernel sees it. Its source is [images, height, width, depth]. */
typedef struct {
    int64_t rows, columns, depth, taps;
    int64_t dims[4], strides[3]; /* The source's, the innermost first. */
    int64_t sizes[2], steps[2], dilations[2], padding[2], output[2]; /* Across, then down. */
    bool windowed;
    /* A convolution with few channels has blocks of its pixels folded into so many. A row of its
     * window is then one tap, and the pixels of the source overlap. */
    int folded_channels;
} problem;

typedef struct {
    tile_arguments arguments;
    problem problem;
    tile_shape shape;
    CUtensorMapDataType type;
} tile_state;

enum { OF_SOURCE, OF_WEIGHTS, OF_OUTPUT, OF_BIAS, OF_SCALE, OF_RESIDUAL };

static int rows_of(const tile_shape *shape)
{
    return 64 * shape->slabs * shape->groups;
}

static bool fold_window(const plumb_layer *layer, problem *p)
{
    int64_t across = parts_of(p->sizes[0], p->steps[0]), down = parts_of(p->sizes[1], p->steps[1]);
    int64_t channels = parts_of(p->depth * p->steps[0] * p->steps[1], 8) * 8;
    if (across * channels > STEP_DEPTH || p->dilations[0] != 1 || p->dilations[1] != 1 ||
        operand_count(layer->inputs) > INT32_MAX / 8)
        return false;
    int64_t width = p->output[0] + across - 1, height = p->output[1] + down - 1;
    *p = (problem){p->rows,
                   p->columns,
                   across * channels,
                   down,
                   {across * channels, p->output[0], height, p->dims[3]},
                   {channels, width * channels, height * width * channels},
                   {1, down},
                   {1, 1},
                   {1, 1},
                   {0, 0},
                   {p->output[0], p->output[1]},
                   true,
                   (int)channels};
    return true;
}

/* Where the last window starts, counted from the last pixel. */
static int64_t upper_corner(const problem *p, int axis)
{
    return (p->output[axis] - 1) * p->steps[axis] - p->padding[axis] - (p->dims[1 + axis] - 1);
}

static bool describe_convolution(const plumb_layer *layer, problem *p)
{
    const plumb_operand *source = layer->inputs;
    const plumb_window *w = &layer->window;
    bool fits = true;
    if (source->rank > 4 || w->groups != 1)
        return false;
    p->columns = layer->output.dims[1];
    p->depth = p->dims[0] = source->dims[1];
    p->dims[3] = source->dims[0];
    for (int axis = 0; axis < 2; axis++) {
        int at = source->rank - 3 - axis;
        p->dims[1 + axis] = at < 0 ? 1 : source->dims[2 + at];
        p->output[axis] = at < 0 ? 1 : layer->output.dims[2 + at];
        p->sizes[axis] = at < 0 ? 1 : w->sizes[at];
        p->steps[axis] = at < 0 ? 1 : w->strides[at];
        p->dilations[axis] = at < 0 ? 1 : w->dilations[at];
        p->padding[axis] = at < 0 ? 0 : w->padding[at];
        p->windowed |= p->sizes[axis] > 1 || p->steps[axis] > 1 || p->padding[axis] ||
                       p->output[axis] != p->dims[1 + axis];
        fits &= p->steps[axis] <= 8 && MAX(p->padding[axis], -p->padding[axis]) <= LARGEST_CORNER &&
                MAX(upper_corner(p, axis), -upper_corner(p, axis)) <= LARGEST_CORNER &&
                p->sizes[axis] * p->dilations[axis] <= LARGEST_CORNER;
    }
    p->rows = operand_count(&layer->output) / p->columns;
    p->taps = p->sizes[0] * p->sizes[1];
    for (int i = 0; i < 3; i++)
        p->strides[i] = p->dims[i] * (i ? p->strides[i - 1] : 1);
    return fits && (p->depth % 8 == 0 || fold_window(layer, p));
}

static bool describe(const gpu *device, const plumb_layer *layer, problem *p)
{
    const plumb_operand *weights = &layer->inputs[PLUMB_WEIGHTS];
    plumb_dtype dtype = layer->output.dtype;
    *p = (problem){0};
    if (device->card->capability != 90 || !is_16_bits(dtype) || layer->inputs->dtype != dtype ||
        (layer->kind != PLUMB_LAYER_MATMUL && layer->kind != PLUMB_LAYER_CONVOLUTION) ||
        !weights->constant)
        return false;
    if (layer->kind == PLUMB_LAYER_MATMUL && weights->rank == 2)
        *p = (problem){operand_count(&layer->output) / weights->dims[1],
                       weights->dims[1],
                       weights->dims[0],
                       1,
                       .sizes = {1, 1},
                       .output = {1, 1}};
    else if (layer->kind == PLUMB_LAYER_MATMUL || !describe_convolution(layer, p))
        return false;
    return p->depth % 8 == 0 && p->columns % 8 == 0 &&
           (p->rows | p->columns | p->depth * p->taps) < 1 << 28 && p->rows * p->columns < 1L << 40;
}

static int64_t tiles_of(const problem *p, const tile_shape *shape)
{
    return parts_of(p->rows, rows_of(shape)) * parts_of(p->columns, shape->columns);
}

static int64_t steps_of(const problem *p)
{
    return parts_of(p->depth, STEP_DEPTH) * p->taps;
}

/* Each shape takes a moment to compile, so only those that have a chance are offered. */
static bool has_a_chance(const problem *p, const tile_shape *shape, int split, int processors)
{
    int64_t blocks = tiles_of(p, shape) * split;
    int64_t padded = parts_of(p->columns, shape->columns) * shape->columns;
    if (shape->columns > (shape->split ? 32 : 64) && padded * 3 > p->columns * 4)
        return false;
    if (!shape->split)
        return blocks * 2 >= processors;
    return blocks <= (split > 1 ? 2L : 4L) * processors &&
           (split == 1 || steps_of(p) >= 2L * split) && (shape->groups == 1 || p->rows > 64);
}

static plumb_error *tiles_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    plumb_layout layout = layer->kind == PLUMB_LAYER_MATMUL ? PLUMB_LINEAR : PLUMB_CHANNELS_LAST;
    problem p;
    if (!describe(device, layer, &p))
        return NULL;
    for (const tile_shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        for (int split = 1; split <= (shape->split ? MIN(shape->columns / 8, MOST_SPLIT) : 1);
             split *= 2) {
            const char *way = shape->teams > 1 ? " in turns" : shape->split ? " on %d" : "";
            char name[32];
            snprintf(name, sizeof name, way, split);
            if (has_a_chance(&p, shape, split, device->card->processors))
                offer(out, (shape - shapes) * SHAPE_NUMBERS + split, layout, layout,
                      "tiles %dx%d%s", rows_of(shape), shape->columns, name)
                    ->inputs[PLUMB_SOURCE] = p.folded_channels ? PLUMB_STRIDED : layout;
        }
    }
    return NULL;
}

/* For a box 64 deep, of `rows` rows of one tap. */
static plumb_error *map_rows(const tile_state *t, void *address, const int64_t sizes[3], int rows,
                             tensor_map *out)
{
    const cuuint64_t dims[] = {(cuuint64_t)sizes[0], (cuuint64_t)sizes[1], (cuuint64_t)sizes[2]};
    CUDA(cuTensorMapEncodeTiled, (CUtensorMap *)out, t->type, 3, address, dims,
         (cuuint64_t[]){dims[0] * 2, dims[0] * dims[1] * 2},
         (cuuint32_t[]){STEP_DEPTH, 1, (cuuint32_t)rows}, (cuuint32_t[]){1, 1, 1},
         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return NULL;
}

static plumb_error *map_windows(const tile_state *t, void *address, tensor_map *out)
{
    const problem *p = &t->problem;
    cuuint64_t dims[4], strides[3];
    for (int i = 0; i < 4; i++)
        dims[i] = (cuuint64_t)p->dims[i];
    for (int i = 0; i < 3; i++)
        strides[i] = (cuuint64_t)p->strides[i] * 2;
    CUDA(cuTensorMapEncodeIm2col, (CUtensorMap *)out, t->type, 4, address, dims, strides,
         (int[]){(int)-p->padding[0], (int)-p->padding[1]},
         (int[]){(int)upper_corner(p, 0), (int)upper_corner(p, 1)}, STEP_DEPTH,
         (cuuint32_t)rows_of(&t->shape),
         (cuuint32_t[]){1, (cuuint32_t)p->steps[0], (cuuint32_t)p->steps[1], 1},
         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return NULL;
}

static plumb_error *run_tiles(const step *s, stream *on, void *const *addresses)
{
    const tile_state *t = (const tile_state *)s->state;
    const problem *p = &t->problem;
    const int64_t results[] = {p->columns, 1, p->rows};
    tile_arguments a = t->arguments;
    a.result = addresses[OF_OUTPUT];
    a.finish = (finishing){addresses[OF_SCALE], addresses[OF_BIAS], addresses[OF_RESIDUAL]};
    TRY(p->windowed ? map_windows(t, addresses[OF_SOURCE], &a.source)
                    : map_rows(t, addresses[OF_SOURCE], (int64_t[]){p->depth, 1, p->rows},
                               rows_of(&t->shape), &a.source));
    TRY(map_rows(t, addresses[OF_WEIGHTS], (int64_t[]){p->depth, p->taps, p->columns},
                 t->shape.columns, &a.weights));
    if (!t->shape.split)
        TRY(map_rows(t, a.result, results, 64 * t->shape.slabs, &a.output));
    if (!t->shape.split && a.finish.residual)
        TRY(map_rows(t, a.finish.residual, results, 64 * t->shape.slabs, &a.residual));
    return launch_with(s, on, &a);
}

/* The numbers are a block's size and the padding, each across and then down. */
static plumb_error *add_fold(kernel *k, const packing *what, view from, view to)
{
    int64_t pieces = operand_count(&to.shape) / 8;
    text source = {0};
    step *s;
    if (pieces > INT32_MAX)
        return unsuited();
    text_define_type(&source, "T", to.shape.dtype);
    text_define(&source, "DEPTH", from.shape.dims[1]);
    text_define(&source, "CHANNELS", to.shape.dims[3]);
    text_define(&source, "ACROSS", what->numbers[0]);
    text_define(&source, "DOWN", what->numbers[1]);
    TRY(launch_new(k, "fold", &source, sizeof(fold_arguments), pieces, &s));
    fold_arguments *p = (fold_arguments *)s->state;
    *p = (fold_arguments){.count = (int)pieces,
                          (int)to.shape.dims[1],
                          (int)to.shape.dims[2],
                          {(int)what->numbers[3], (int)what->numbers[2]}};
    image_of(&from.shape, &p->input);
    launch_bind(s, &p->input.data, from.at);
    launch_bind(s, &p->output, to.at);
    return NULL;
}

static plumb_error *fold_operands(kernel *k, const plumb_layer *layer, const problem *p,
                                  view *source, view *weights)
{
    const plumb_window *w = &layer->window;
    bool flat = layer->output.rank == 3;
    int64_t channels = p->folded_channels;
    packing how = {layer->inputs[PLUMB_WEIGHTS],
                   .add_steps = add_fold,
                   {w->strides[!flat], flat ? 1 : w->strides[0]}};
    how.to = (plumb_operand){
        layer->output.dtype, 4, {p->columns, p->taps, p->depth / channels, channels}};
    TRY(store_packed(k, &how, weights));
    how.numbers[2] = w->padding[!flat];
    how.numbers[3] = flat ? 0 : w->padding[0];
    view unfolded = *source;
    *source = scratch_view(
        k, how.to.dtype,
        &(plumb_operand){.rank = 4, {p->dims[3], p->dims[2], p->strides[1] / channels, channels}},
        PLUMB_LINEAR);
    return add_fold(k, &how, unfolded, *source);
}

static void define_tiles(text *source, const plumb_layer *layer, const tile_shape *shape)
{
    const char *type = layer->output.dtype == PLUMB_FLOAT16 ? "f16" : "bf16";
    int sums = shape->columns / 2;
    text_define_type(source, "T", layer->output.dtype);
    text_define(source, "SLABS", shape->slabs);
    text_define(source, "GROUPS", shape->groups);
    text_define(source, "TEAMS", shape->teams);
    text_define(source, "COLUMNS", shape->columns);
    text_define(source, "SPLIT", shape->split);
    text_define(source, "THREADS", 128 * shape->groups * shape->teams + 32);
    text_define(source, "RESIDUAL", layer->inputs[PLUMB_RESIDUAL].dtype != PLUMB_UNDEFINED);
    text_define_activation(source, &layer->activation, true);
    text_add(source, "#define SUM_SHAPE \"m64n%dk16.f32.%s.%s\"\n", shape->columns, type, type);
    text_add(source, "#define SUM_FACTORS \"%%%d, %%%d\"\n#define SUM_ADDS \"%%%d\"\n", sums,
             sums + 1, sums + 2);
    for (int i = 0; i < sums; i++)
        text_add(source, i ? " \",%%%d\"" : "#define SUM_REGISTERS \"%%%d\"", i);
    for (int i = 0; i < sums; i++)
        text_add(source, "%s \"+f\"(sums[%d])", i ? "," : "\n#define SUM_OPERANDS", i);
    text_add(source, "\n");
}

static void size_launch(step *s, const problem *p, const tile_shape *shape, int split,
                        int processors)
{
    enum { CONTROL_BYTES = 256 };
    int64_t steps = steps_of(p), tiles = tiles_of(p, shape);
    int rows = rows_of(shape), groups = shape->groups * shape->teams;
    int stages = shape->split ? (int)MIN(shape->stages, parts_of(steps, split)) : shape->stages;
    ((tile_state *)s->state)->arguments =
        (tile_arguments){.rows = (int)p->rows,
                         (int)p->columns,
                         (int)steps,
                         (int)(steps / p->taps),
                         stages,
                         split,
                         p->windowed,
                         (int)p->output[0],
                         (int)p->output[1],
                         (int)p->sizes[0],
                         {(int)p->steps[0], (int)p->steps[1]},
                         {(int)p->dilations[0], (int)p->dilations[1]},
                         {(int)p->padding[0], (int)p->padding[1]}};
    s->blocks = (unsigned)(shape->split ? tiles * split : MIN(tiles, processors));
    s->cluster = shape->split ? (unsigned)split : 0;
    s->threads = (unsigned)(128 * groups + 32);
    s->shared_bytes = (unsigned)(rows * shape->columns * (shape->split ? 4 : 2 * shape->teams) +
                                 stages * (rows + shape->columns) * 128 + CONTROL_BYTES +
                                 groups * shape->columns * 8);
}

static plumb_error *tiles_prepare(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic)
{
    const tile_shape *shape = &shapes[tactic->tactic / SHAPE_NUMBERS];
    int split = (int)(tactic->tactic % SHAPE_NUMBERS);
    plumb_operand constant = layer->inputs[PLUMB_WEIGHTS];
    view source, weights;
    text definitions = {0};
    problem p;
    step *s;
    if (!describe(k->device, layer, &p) || split > steps_of(&p) ||
        tiles_of(&p, shape) * split > INT32_MAX / 2 ||
        (p.folded_channels ? 0 : layer->inputs->skew) % VECTOR_BYTES ||
        layer->inputs[PLUMB_RESIDUAL].skew % VECTOR_BYTES)
        return unsuited();
    TRY(input_view(k, layer, PLUMB_SOURCE, &source));
    constant = layer->kind == PLUMB_LAYER_MATMUL ? operand_swapped(&constant) : constant;
    TRY(p.folded_channels
            ? fold_operands(k, layer, &p, &source, &weights)
            : store_packed(
                  k, &(packing){constant, operand_as(&constant, constant.dtype, tactic->output)},
                  &weights));
    define_tiles(&definitions, layer, shape);
    TRY(launch_new(k, "tiles", &definitions, sizeof(tile_state), 0, &s));
    tile_state *t = (tile_state *)s->state;
    *t = (tile_state){.problem = p,
                      *shape,
                      constant.dtype == PLUMB_FLOAT16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                                      : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16};
    size_launch(s, &p, shape, split, k->device->card->processors);
    s->run = run_tiles;
    s->places[OF_SOURCE] = source.at;
    s->places[OF_WEIGHTS] = weights.at;
    s->places[OF_OUTPUT] = (place){AT_OUTPUT};
    s->place_count = OF_BIAS;
    return bind_finishing(k, layer, s, &t->arguments.finish);
}

const solver tiles_solver = {104, tiles_offer, tiles_prepare};
