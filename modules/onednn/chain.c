/* Elementwise programs, run a patch at a time so that their values stay in the first cache. */
#include <math.h>

#include "cpu.h"

/* int32 and int64 are held as int64, and every other type as float32. */
typedef union {
    _Alignas(CACHE_LINE) float reals[PATCH_SIZE];
    int64_t wholes[PATCH_SIZE];
} chain_room;

typedef struct {
    const void *data;
    plumb_dtype dtype;
} chain_value;

static bool is_wide(plumb_dtype dtype)
{
    return dtype == PLUMB_INT32 || dtype == PLUMB_INT64;
}

static bool is_held(plumb_dtype dtype)
{
    return is_wide(dtype) || is_real(dtype) || dtype == PLUMB_BOOL || is_int8(dtype) ||
           dtype == PLUMB_INT16 || dtype == PLUMB_UINT16;
}

static bool suits_type(plumb_op op, plumb_dtype dtype)
{
    bool exact = op == PLUMB_OP_CAST || op == PLUMB_OP_WHERE || op == PLUMB_OP_MIN ||
                 op == PLUMB_OP_MAX || (op >= PLUMB_OP_EQUAL && op <= PLUMB_OP_NOT);
    bool wraps = op == PLUMB_OP_ADD || op == PLUMB_OP_SUB || op == PLUMB_OP_MUL ||
                 op == PLUMB_OP_NEG || op == PLUMB_OP_ABS;
    return exact || is_real(dtype) || (wraps && is_wide(dtype));
}

bool chain_fits(const plumb_layer *layer)
{
    plumb_dtype types[PLUMB_PROGRAM_INPUTS + PLUMB_PROGRAM_SIZE] = {0};
    bool fits = true;
    for (size_t i = 0; i < layer->input_count; i++)
        fits &= is_held(types[i] = layer->inputs[i].dtype);
    for (size_t i = 0; i < layer->program_size; i++) {
        const plumb_instruction *step = &layer->program[i];
        fits &= is_held(types[PLUMB_PROGRAM_INPUTS + i] = step->dtype) &&
                suits_type(step->op, types[step->reads[0]]);
    }
    return fits;
}

static bool lies_ready(const patch *p, size_t rows, size_t columns)
{
    return p->dtype == PLUMB_FLOAT32 && (uintptr_t)p->first % sizeof(float) == 0 &&
           p->column == 1 && (rows == 1 || p->row == (ptrdiff_t)columns);
}

static const void *fetch(const simd *s, const patch *p, size_t rows, size_t columns,
                         chain_room *room)
{
    ptrdiff_t size = (ptrdiff_t)dtype_size(p->dtype);
    if (lies_ready(p, rows, columns))
        return p->first;
    if (p->row == p->column * (ptrdiff_t)columns) {
        columns *= rows;
        rows = 1;
    }
    for (size_t r = 0; r < rows; r++) {
        const char *from = p->first + (ptrdiff_t)r * p->row * size;
        if (!is_wide(p->dtype))
            s->load(p->dtype, from, p->column, room->reals + r * columns, columns);
        for (size_t i = 0; is_wide(p->dtype) && i < columns; i++, from += p->column * size) {
            int32_t narrow;
            memcpy(&narrow, from, sizeof narrow);
            room->wholes[r * columns + i] = narrow;
            if (size == sizeof(int64_t))
                memcpy(&room->wholes[r * columns + i], from, sizeof(int64_t));
        }
    }
    return room;
}

static void deliver(const simd *s, const void *values, const patch *p, size_t rows, size_t columns)
{
    ptrdiff_t size = (ptrdiff_t)dtype_size(p->dtype);
    for (size_t r = 0; r < rows; r++) {
        char *to = p->first + (ptrdiff_t)r * p->row * size;
        if (!is_wide(p->dtype))
            s->store(p->dtype, (const float *)values + r * columns, to, p->column, columns);
        for (size_t i = 0; is_wide(p->dtype) && i < columns; i++, to += p->column * size)
            memcpy(to, (const int64_t *)values + r * columns + i, (size_t)size);
    }
}

static int64_t whole_of(float x, plumb_dtype dtype)
{
    int64_t most = dtype == PLUMB_INT32 ? INT32_MAX : INT64_MAX;
    if (fabsf(x) < (float)most)
        return (int64_t)x;
    return isnan(x) ? 0 : x > 0 ? most : -most - 1;
}

static void cast(chain_value from, plumb_dtype dtype, void *to, size_t count)
{
    const int64_t *wholes = from.data;
    const float *reals = from.data;
    if (is_wide(from.dtype) == is_wide(dtype))
        memmove(to, from.data, count * (is_wide(dtype) ? sizeof *wholes : sizeof *reals));
    else if (is_wide(dtype))
        for (size_t i = 0; i < count; i++)
            ((int64_t *)to)[i] = whole_of(reals[i], dtype);
    else /* A narrow integer takes the lowest bits. */
        for (size_t i = 0; i < count; i++)
            ((float *)to)[i] =
                (float)(is_real(dtype) || dtype == PLUMB_BOOL ? wholes[i] : wholes[i] & 0xffff);
}

static void on_wholes(plumb_op op, const int64_t *a, const int64_t *b, void *to, size_t count)
{
    int64_t *whole = to;
    float *truth = to;
    for (size_t i = 0; i < count; i++) {
        uint64_t x = (uint64_t)a[i], y = (uint64_t)b[i];
        switch (op) {
        case PLUMB_OP_ADD:
        case PLUMB_OP_SUB:
            whole[i] = (int64_t)(op == PLUMB_OP_ADD ? x + y : x - y);
            break;
        case PLUMB_OP_MUL:
            whole[i] = (int64_t)(x * y);
            break;
        case PLUMB_OP_NEG:
        case PLUMB_OP_ABS:
            whole[i] = (int64_t)(op == PLUMB_OP_NEG || a[i] < 0 ? 0 - x : x);
            break;
        case PLUMB_OP_MIN:
        case PLUMB_OP_MAX:
            whole[i] = (a[i] < b[i]) == (op == PLUMB_OP_MIN) ? a[i] : b[i];
            break;
        default:
            truth[i] =
                (float)(a[i] == b[i] ? op != PLUMB_OP_LESS : a[i] < b[i] && op != PLUMB_OP_EQUAL);
        }
    }
}

static void compute(const simd *s, const plumb_instruction *step, const chain_value *values,
                    void *to, size_t count)
{
    plumb_op op = step->op;
    bool one = op == PLUMB_OP_CAST || op >= PLUMB_OP_NOT;
    chain_value a = values[step->reads[0]], b = one ? a : values[step->reads[1]];
    const void *c = op == PLUMB_OP_WHERE ? values[step->reads[2]].data : NULL;
    if (op == PLUMB_OP_CAST)
        cast(a, step->dtype, to, count);
    else if (c && is_wide(step->dtype))
        for (size_t i = 0; i < count; i++)
            ((int64_t *)to)[i] =
                ((const int64_t *)(((const float *)a.data)[i] != 0 ? b.data : c))[i];
    else if (c)
        s->where(a.data, b.data, c, to, count);
    else if (is_wide(a.dtype))
        on_wholes(op, a.data, b.data, to, count);
    else if (one)
        s->unary(step, a.data, to, count);
    else
        s->binary(op, a.data, b.data, to, count);
}

static void round_to_type(const simd *s, plumb_dtype dtype, void *values, size_t count)
{
    uint16_t narrow[PATCH_SIZE];
    if (dtype == PLUMB_INT32) {
        for (int64_t *at = values; at < (int64_t *)values + count; at++)
            *at = (int32_t)(uint32_t)*at;
    } else if (dtype != PLUMB_FLOAT32 && dtype != PLUMB_INT64) {
        s->store(dtype, values, narrow, 1, count);
        s->load(dtype, narrow, 1, values, count);
    }
}

void chain_patch(const void *context, const patch *patches, size_t rows, size_t columns)
{
    enum { VALUES = PLUMB_PROGRAM_INPUTS + PLUMB_PROGRAM_SIZE };
    const chain *c = context;
    const patch *output = &patches[c->input_count];
    chain_room rooms[VALUES];
    chain_value values[VALUES];
    size_t count = rows * columns, used = 0;
    for (size_t i = 0; i < c->input_count; i++)
        if (patches[i].first)
            values[i] = (chain_value){fetch(c->simd, &patches[i], rows, columns, &rooms[used++]),
                                      patches[i].dtype};
    for (size_t i = 0; i < c->size; i++) {
        const plumb_instruction *step = &c->program[i];
        bool last = i + 1 == c->size;
        bool direct = last && step->dtype == PLUMB_FLOAT32 && lies_ready(output, rows, columns);
        void *to = direct ? (void *)output->first : &rooms[used++];
        compute(c->simd, step, values, to, count);
        if (!last || step->dtype != output->dtype)
            round_to_type(c->simd, step->dtype, to, count);
        values[PLUMB_PROGRAM_INPUTS + i] = (chain_value){to, step->dtype};
        if (last && !direct)
            deliver(c->simd, to, output, rows, columns);
    }
}

static void chain_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    plumb_layout layouts[3];
    if (layer->kind != PLUMB_LAYER_ELEMENTWISE || !chain_fits(layer))
        return;
    for (size_t i = 0, count = image_layouts(device, &layer->output, layouts); i < count; i++) {
        plumb_tactic *tactic = offer(out, layouts[i], PLUMB_STRIDED, layouts[i], "chain");
        for (size_t k = 0; i && k < layer->input_count; k++)
            if (layer->inputs[k].rank == layer->output.rank &&
                operand_count(&layer->inputs[k]) == operand_count(&layer->output))
                tactic->inputs[k] = layouts[i];
    }
}

static plumb_error *chain_prepare(kernel *k)
{
    TRY(kernel_state(k, sizeof(walk)));
    return walk_plan(k->inputs, k->layer.input_count, &k->layer.output, k->state) ? NULL
                                                                                  : unsuited();
}

static plumb_error *chain_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    void *bases[PLUMB_PROGRAM_INPUTS + 1];
    chain c = {k->device->simd, k->program, k->layer.program_size, k->layer.input_count};
    (void)stream;
    for (size_t i = 0; i < c.input_count; i++)
        bases[i] = input_of(k, where, i);
    bases[c.input_count] = where->output;
    walk_run(k->state, k->device->threads, bases, chain_patch, &c);
    return NULL;
}

const solver chain_solver = {5, true, chain_offer, chain_prepare, chain_run};
