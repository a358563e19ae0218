/* Attention, a head and a few queries at a time, so that the scores never leave the cache. */

#include "cpu.h"

enum { QUERIES = 24, QUERY = 0, KEY = 1, VALUE = 2 };

typedef struct {
    size_t heads, keys, depth, columns; /* Heads count over all leading axes. */
    size_t width;                       /* Of a row of scores, with its padding. */
    size_t packed_keys, packed_values, room;
    division tasks;
    /* The usual program, which needs no chain: the scores times or over one input, plus another. */
    bool usual, divides;
    size_t scale, bias; /* 0 for none. */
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

/* The input that a step combines the scores so far with, if that is float32. Else 0. */
static size_t other_input(const kernel *k, size_t index)
{
    const plumb_instruction *step = &k->program[index];
    int so_far = index ? PLUMB_PROGRAM_INPUTS + (int)index - 1 : 0;
    int other = step->reads[step->reads[0] == so_far];
    bool reads = step->reads[0] == so_far || (step->reads[1] == so_far && step->op != PLUMB_OP_DIV);
    return reads && step->dtype == PLUMB_FLOAT32 && other > VALUE && other < PLUMB_PROGRAM_INPUTS &&
                   k->inputs[other].dtype == PLUMB_FLOAT32
               ? (size_t)other
               : 0;
}

static void read_program(const kernel *k, attention *a)
{
    size_t size = k->layer.program_size, done = 0, input = size ? other_input(k, 0) : 0;
    a->divides = k->program->op == PLUMB_OP_DIV;
    if (input && (a->divides || k->program->op == PLUMB_OP_MUL) &&
        operand_count(&k->inputs[input]) == 1) {
        a->scale = input;
        done++;
    }
    input = done < size && k->program[done].op == PLUMB_OP_ADD ? other_input(k, done) : 0;
    if (input && stride_from_end(&k->inputs[input], 1) == 1 &&
        (uintptr_t)k->inputs[input].constant % sizeof(float) == 0) {
        a->bias = input;
        done++;
    }
    a->usual = done == size;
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
    read_program(k, a);
    a->width = round_up(a->keys, panel);
    a->packed_keys = a->width * a->depth;
    a->packed_values = round_up(a->columns, panel) * a->keys;
    a->room = round_up(a->packed_keys + a->packed_values + QUERIES * (a->width + a->depth), 64);
    size_t rows = (size_t)output->dims[last - 1];
    /* A head's queries are its panels: whoever takes some packs its keys and values. */
    a->tasks =
        divide(1, 1, parts_of(rows, QUERIES), a->heads,
               threads_for(k->device, 2.0 * (double)operand_count(output) * (double)a->keys));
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
                          size_t rows, float *weights)
{
    const attention *a = k->state;
    size_t count = k->layer.input_count,
           each = a->width < PATCH_SIZE ? PATCH_SIZE / MAX(a->width, 1) : 1;
    chain c = {k->device->simd, k->program, k->layer.program_size, count};
    patch patches[PLUMB_PROGRAM_INPUTS + 1] = {{0}};
    for (size_t row = 0; c.size && row < rows; row += each) {
        for (size_t column = 0; column < a->keys; column += PATCH_SIZE) {
            patches[0] = patches[count] = (patch){(char *)(weights + row * a->width + column),
                                                  PLUMB_FLOAT32, (ptrdiff_t)a->width, 1};
            for (size_t i = VALUE + 1; i < count; i++)
                patches[i] =
                    (patch){element_of(k, where, i, head, first + row, column), k->inputs[i].dtype,
                            stride_from_end(&k->inputs[i], 2), stride_from_end(&k->inputs[i], 1)};
            chain_patch(&c, patches, MIN(each, rows - row), MIN(PATCH_SIZE, a->keys - column));
        }
    }
}

static void weigh_scores(const kernel *k, const plumb_launch *where, size_t head, size_t row,
                         scores s, float *inverses)
{
    const attention *a = k->state;
    if (!a->usual)
        adjust_scores(k, where, head, row, s.rows, s.first);
    if (a->usual && a->scale) {
        memcpy(&s.scale, input_of(k, where, a->scale), sizeof s.scale);
        s.scale = a->divides ? 1 / s.scale : s.scale;
    }
    if (a->usual && a->bias) {
        s.bias = (const float *)element_of(k, where, a->bias, head, row, 0);
        s.bias_stride = stride_from_end(&k->inputs[a->bias], 2);
    }
    k->device->simd->weigh(&s, inverses);
}

static void run_queries(const kernel *k, const plumb_launch *where, const share *part, float *keys)
{
    const attention *a = k->state;
    const simd *s = k->device->simd;
    const plumb_operand *in = k->inputs, *output = &k->layer.output;
    float *values = keys + a->packed_keys, *weights = values + a->packed_values;
    ptrdiff_t down = stride_from_end(output, 2), width = (ptrdiff_t)a->width;
    size_t head = part->matrix, row = part->panel * QUERIES;
    size_t rows = MIN(QUERIES, (size_t)output->dims[output->rank - 2] - row);
    const float *queries = (const float *)element_of(k, where, QUERY, head, row, 0);
    float *out =
        (float *)where->output + matrix_offset(output, output, head) + (ptrdiff_t)row * down;
    if (part->panel == part->first_panel) {
        s->pack(in[KEY].dtype, element_of(k, where, KEY, head, 0, 0), stride_from_end(&in[KEY], 1),
                stride_from_end(&in[KEY], 2), a->depth, a->keys, keys);
        s->pack(in[VALUE].dtype, element_of(k, where, VALUE, head, 0, 0),
                stride_from_end(&in[VALUE], 2), stride_from_end(&in[VALUE], 1), a->keys, a->columns,
                values);
    }
    float *copied = weights + QUERIES * a->width;
    for (size_t r = 0; r < rows; r++)
        memcpy(copied + r * a->depth, queries + (ptrdiff_t)r * stride_from_end(in, 2),
               a->depth * sizeof *queries);
    for (size_t column = 0; column < a->keys; column += s->panel)
        s->product(&(panel_product){copied, keys + column * a->depth, weights + column,
                                    (ptrdiff_t)a->depth, width, rows, a->depth, s->panel,
                                    .next = keys + column * a->depth});
    float inverses[QUERIES];
    epilogue end = {.activation = &k->layer.activation, inverses};
    weigh_scores(k, where, head, row, (scores){weights, rows, a->keys, a->width, 1}, inverses);
    for (size_t column = 0; column < a->columns; column += s->panel)
        s->product(&(panel_product){weights, values + column * a->keys, out + column, width, down,
                                    rows, a->keys, MIN(s->panel, a->columns - column), .end = &end,
                                    values + column * a->keys});
}

static void work(const kernel *k, const plumb_launch *where, dealer *table, int thread, float *room)
{
    for (share part; deal_next(table, thread, &part);)
        run_queries(k, where, &part, room);
}

static plumb_error *attention_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const attention *a = k->state;
    (void)stream;
    deal(k, where, &a->tasks, a->room, work);
    return NULL;
}

const solver attention_solver = {4, false, attention_offer, attention_prepare, attention_run};
