/* Attention, a head and a few queries at a time, so that the scores never leave the cache. */
#include <omp.h>

#include "cpu.h"

enum { QUERIES = 24, QUERY = 0, KEY = 1, VALUE = 2 };

typedef struct {
    size_t heads, keys, depth, columns; /* Heads count over all leading axes. */
    size_t width;                       /* Of a row of scores, with its padding. */
    size_t packed_keys, packed_values, room;
    division tasks;
} attention;

static void attention_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    if (layer->kind != PLUMB_LAYER_ATTENTION || !chain_fits(layer))
        return;
    /* Heads are nearly always moved inside next, which then costs nothing. */
    offer(out, 0, PLUMB_STRIDED, layer->output.rank == 4 ? PLUMB_HEADS_INSIDE : PLUMB_LINEAR,
          "attention:%s", device->simd->name)
        ->inputs[QUERY] = PLUMB_ROWS;
}

static plumb_error *attention_prepare(kernel *k)
{
    const plumb_operand *output = &k->layer.output;
    size_t panel = k->device->simd->panel, threads = (size_t)k->device->threads;
    int last = output->rank - 1;
    TRY(kernel_state(k, sizeof(attention)));
    attention *a = k->state;
    a->heads = dims_product(output, 0, last - 1);
    a->keys = (size_t)k->inputs[KEY].dims[last - 1];
    a->depth = (size_t)k->inputs[KEY].dims[last];
    a->columns = (size_t)output->dims[last];
    a->width = round_up(a->keys, panel);
    a->packed_keys = a->width * a->depth;
    a->packed_values = round_up(a->columns, panel) * a->keys;
    a->room = round_up(a->packed_keys + a->packed_values + QUERIES * (a->width + a->depth), 64);
    size_t rows = (size_t)output->dims[last - 1];
    size_t blocks = a->heads % threads && a->heads < 4 * threads ? threads : 1;
    a->tasks = (division){rows, 1, MIN(blocks, parts_of(rows, QUERIES)), 1};
    k->scratch_size = a->room * sizeof(float) * threads;
    return NULL;
}

static char *element_of(const kernel *k, const plumb_launch *where, size_t input, size_t head,
                        size_t row, size_t column)
{
    const plumb_operand *operand = &k->inputs[input];
    ptrdiff_t at = matrix_offset(operand, &k->layer.output, head) +
                   (ptrdiff_t)row * stride_from_end(operand, 2) +
                   (ptrdiff_t)column * stride_from_end(operand, 1);
    return (char *)input_of(k, where, input) + at * (ptrdiff_t)dtype_size(operand->dtype);
}

static void adjust_scores(const kernel *k, const plumb_launch *where, size_t head, size_t first,
                          size_t rows, float *scores)
{
    const attention *a = k->state;
    size_t count = k->layer.input_count, each = MAX(PATCH_SIZE / a->keys, 1);
    chain c = {k->device->simd, k->program, k->layer.program_size, count};
    patch patches[PLUMB_PROGRAM_INPUTS + 1] = {{0}};
    for (size_t row = 0; c.size && row < rows; row += each) {
        for (size_t column = 0; column < a->keys; column += PATCH_SIZE) {
            patches[0] = patches[count] = (patch){(char *)(scores + row * a->width + column),
                                                  PLUMB_FLOAT32, (ptrdiff_t)a->width, 1};
            for (size_t i = VALUE + 1; i < count; i++)
                patches[i] =
                    (patch){element_of(k, where, i, head, first + row, column), k->inputs[i].dtype,
                            stride_from_end(&k->inputs[i], 2), stride_from_end(&k->inputs[i], 1)};
            chain_patch(&c, patches, MIN(each, rows - row), MIN(PATCH_SIZE, a->keys - column));
        }
    }
}

static void run_task(const kernel *k, const plumb_launch *where, size_t head, share part,
                     float *keys)
{
    const attention *a = k->state;
    const simd *s = k->device->simd;
    const plumb_operand *in = k->inputs, *output = &k->layer.output;
    float *values = keys + a->packed_keys, *scores = values + a->packed_values;
    float *queries = scores + QUERIES * a->width;
    ptrdiff_t down = stride_from_end(output, 2), width = (ptrdiff_t)a->width;
    pack_panels(s, in[KEY].dtype, element_of(k, where, KEY, head, 0, 0),
                stride_from_end(&in[KEY], 1), stride_from_end(&in[KEY], 2), a->depth, a->keys,
                keys);
    pack_panels(s, in[VALUE].dtype, element_of(k, where, VALUE, head, 0, 0),
                stride_from_end(&in[VALUE], 2), stride_from_end(&in[VALUE], 1), a->keys, a->columns,
                values);
    for (size_t row = part.row; row < part.row + part.rows; row += QUERIES) {
        size_t rows = MIN(QUERIES, part.row + part.rows - row);
        float *out =
            (float *)where->output + matrix_offset(output, output, head) + (ptrdiff_t)row * down;
        const float *query = (const float *)element_of(k, where, QUERY, head, row, 0);
        for (size_t r = 0; r < rows; r++)
            memcpy(queries + r * a->depth, query + (ptrdiff_t)r * stride_from_end(in, 2),
                   a->depth * sizeof *query);
        for (size_t column = 0; column < a->keys; column += s->panel)
            s->product(&(panel_product){queries, keys + column * a->depth, scores + column,
                                        (ptrdiff_t)a->depth, width, rows, a->depth, s->panel,
                                        .next = keys + column * a->depth});
        adjust_scores(k, where, head, row, rows, scores);
        for (size_t r = 0; r < rows; r++)
            s->softmax(scores + r * a->width, scores + r * a->width, a->keys, false);
        for (size_t column = 0; column < a->columns; column += s->panel)
            s->product(&(panel_product){scores, values + column * a->keys, out + column, width,
                                        down, rows, a->keys, MIN(s->panel, a->columns - column),
                                        .next = values + column * a->keys});
    }
}

static plumb_error *attention_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const attention *a = k->state;
    size_t blocks = a->tasks.blocks;
    (void)stream;
#pragma omp parallel for schedule(dynamic) if (a->heads * blocks > 1)
    for (size_t task = 0; task < a->heads * blocks; task++)
        run_task(k, where, task / blocks, share_of(&a->tasks, task % blocks),
                 (float *)where->scratch + (size_t)omp_get_thread_num() * a->room);
    return NULL;
}

const solver attention_solver = {4, false, attention_offer, attention_prepare, attention_run};
