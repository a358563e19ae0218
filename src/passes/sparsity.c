#include "passes/sparsity.h"

/* Counted from the back if it is negative. 0 with *has false is none. */
static int summed_axis(const op_step *step, size_t input, bool *has)
{
    bool product = step_is(step, "MatMul") || step_is(step, "Gemm");
    *has = input < 2 && (product || (step_is(step, "Conv") && input == 1));
    if (!product)
        return 1;
    return (input == 0) != (node_int(step->node, input ? "transB" : "transA", 0) != 0) ? -1 : -2;
}

/* The weight that reaches a slot unchanged but for its type and the order of its axes. */
static const op_slot *source_weight(const op_slot *slot, int *axis)
{
    const op_step *step = slot->producer;
    const op_slot *weight = slot;
    while (weight->producer &&
           (step_is(weight->producer, "Cast") || step_is(weight->producer, "Transpose") ||
            step_is(weight->producer, "QuantizeLinear") ||
            step_is(weight->producer, "DequantizeLinear")))
        weight = weight->producer->in.items[0];
    if (!weight->weight || weight->weight->dims.count < 2 ||
        weight->weight->dims.count > OP_MAX_RANK)
        return NULL;
    int rank = (int)weight->weight->dims.count;
    for (*axis += *axis < 0 ? rank : 0; step; step = step->in.items[0]->producer) {
        const onnx_attribute *perm = onnx_find_attribute(step->node, "perm");
        if (perm && (perm->integers.count != (size_t)rank ||
                     (uint64_t)perm->integers.items[*axis] >= (uint64_t)rank))
            return NULL;
        if (step_is(step, "Transpose"))
            *axis = perm ? (int)perm->integers.items[*axis] : rank - 1 - *axis;
    }
    return weight;
}

plumb_error *sparsity_axes(arena *pool, const op_program *program, int **out)
{
    TRY(ARENA_NEW(pool, *out, program->slots.count));
    memset(*out, -1, program->slots.count * sizeof **out);
    for (size_t i = 0; i < program->steps.count; i++) {
        const op_step *step = program->steps.items[i];
        for (size_t k = 0; k < MIN(step->in.count, 2); k++) {
            bool has;
            int axis = summed_axis(step, k, &has);
            const op_slot *slot = has ? source_weight(step->in.items[k], &axis) : NULL;
            int64_t dtype = slot ? slot->weight->dtype : 0;
            if (slot &&
                (dtype == PLUMB_FLOAT32 || dtype == PLUMB_FLOAT16 || dtype == PLUMB_BFLOAT16) &&
                (*out)[slot->index] < 0)
                (*out)[slot->index] = axis;
        }
    }
    return NULL;
}

/* The groups of four in a tensor's bytes. Without its sign, a number's bits order it by size. */
typedef struct {
    uint8_t *bytes;
    size_t width, inner, count;
} groups;

static groups groups_of(const plumb_tensor *tensor, int axis, const void *bytes)
{
    groups all = {(uint8_t *)bytes, (size_t)dtype_of(tensor->dtype)->bits / 8, 1,
                  tensor->count / 4};
    for (int i = axis + 1; i < tensor->rank; i++)
        all.inner *= (size_t)tensor->dims[i];
    return all;
}

static uint8_t *member(const groups *all, size_t group, size_t index)
{
    return all->bytes +
           ((group / all->inner * 4 + index) * all->inner + group % all->inner) * all->width;
}

static uint32_t magnitude(const groups *all, const uint8_t *at)
{
    return (uint32_t)(all->width == 2 ? load_le(at, 2) & 0x7fff : load_le(at, 4) & 0x7fffffff);
}

plumb_error *weight_is_sparse(const onnx_tensor *weight, int axis, bool *out)
{
    plumb_tensor *tensor;
    TRY(plumb_error_wrap(onnx_tensor_value(weight, &tensor), "weight '%s'", weight->name));
    groups all = groups_of(tensor, axis, tensor_plain_bytes(tensor));
    *out = tensor->dims[axis] % 4 == 0;
    for (size_t group = 0; *out && group < all.count; group++) {
        int zeros = 0;
        for (size_t i = 0; i < 4; i++)
            zeros += !magnitude(&all, member(&all, group, i));
        *out = zeros >= 2;
    }
    plumb_tensor_free(tensor);
    return NULL;
}

plumb_error *tensor_prune(const plumb_tensor *tensor, int axis, plumb_tensor **out)
{
    uint8_t *data;
    TRY(tensor_alloc(tensor->dtype, tensor->rank, tensor->dims, out, &data));
    groups all = groups_of(tensor, axis, data);
    plumb_error *err = tensor_stream(tensor, cursor_take, (void *)&data);
    for (size_t group = 0; !err && group < all.count; group++) {
        uint8_t *first = member(&all, group, 0);
        size_t stride = all.inner * all.width;
        uint32_t sizes[4];
        for (size_t i = 0; i < 4; i++)
            sizes[i] = magnitude(&all, first + i * stride);
        for (size_t i = 0; i < 4; i++) {
            int before = 0;
            for (size_t k = 0; k < 4; k++)
                before += sizes[k] < sizes[i] || (sizes[k] == sizes[i] && k < i);
            if (before < 2)
                memset(first + i * stride, 0, all.width);
        }
    }
    if (err)
        plumb_tensor_free(*out);
    return err;
}
