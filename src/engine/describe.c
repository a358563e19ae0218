/* A layer at given shapes, as a device is told of it. */
#include "engine/engine.h"
#include "ops/rule.h"
#include "ops/window.h"

static bool describe_input(const layer_input *input, const op_frame *frame, plumb_operand *out)
{
    const plumb_tensor *constant = input->constant;
    op_value value = {VALUE_TENSOR};
    *out = (plumb_operand){.block = 1};
    if (input->slot)
        value = frame->values[input->slot->index];
    else if (constant)
        value = (op_value){VALUE_TENSOR, .dtype = constant->dtype, 1, {constant->dims[0]}};
    else
        return true;
    if (!value_has_elements(&value) || (input->slot && value.rank != input->rank))
        return false;
    *out = operand_of(&value);
    out->constant = constant ? tensor_plain_bytes(constant) : NULL;
    return operand_reform(out, input->form);
}

static plumb_error *describe_window(const layer *l, op_frame *frame, arena *pool, plumb_layer *out,
                                    bool *fits)
{
    const plumb_operand *source = out->inputs;
    const int64_t *sizes = out->kind == PLUMB_LAYER_POOL ? NULL : source[PLUMB_WEIGHTS].dims + 2;
    int rank = source->rank - 2;
    op_call c;
    window w;
    if (!(*fits = rank >= 1 && rank <= PLUMB_WINDOW_RANK))
        return NULL;
    TRY(frame_call(frame, l->head, pool, &c));
    TRY((out->kind == PLUMB_LAYER_DECONVOLUTION ? window_read_transposed : window_read)(
        &c, rank, source->dims + 2, sizes, &w));
    out->window.groups = op_int(&c, "group", 1);
    for (int i = 0; i < rank; i++) {
        out->window.sizes[i] = w.kernel[i];
        out->window.strides[i] = w.strides[i];
        out->window.dilations[i] = w.dilations[i];
        out->window.padding[i] = w.before[i];
    }
    return NULL;
}

static bool same_dims(const plumb_operand *a, const plumb_operand *b, int count)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)count * sizeof *a->dims) == 0;
}

/* What fusing took for granted may not hold at other shapes, where broadcasting sets in. */
static bool still_holds(const layer *l, const op_frame *frame, const plumb_layer *d)
{
    const op_value *head = &frame->values[l->head->out.items[0]->index];
    const plumb_operand *in = d->inputs, made = operand_of(head);
    const plumb_operand whole = operand_of(&frame->values[layer_output(l)->index]);
    if (d->kind <= PLUMB_LAYER_MATMUL)
        return same_dims(&made, &whole, made.rank) &&
               (!in[PLUMB_RESIDUAL].dtype || same_dims(&in[PLUMB_RESIDUAL], &whole, whole.rank));
    if (d->kind == PLUMB_LAYER_NORM) {
        size_t length = 1;
        for (int axis = __builtin_ctz(d->axes); axis < whole.rank; axis++)
            length *= (size_t)whole.dims[axis];
        return same_dims(in, &whole, whole.rank) &&
               (!in[1].dtype || operand_count(&in[1]) == length) &&
               (!in[2].dtype || operand_count(&in[2]) == length);
    }
    bool holds = true;
    for (size_t i = 0; d->kind == PLUMB_LAYER_ATTENTION && i + 1 < l->steps.count; i++) {
        plumb_operand scores = operand_of(&frame->values[l->steps.items[i]->out.items[0]->index]);
        holds &=
            same_dims(&scores, &made, made.rank) && same_dims(&in[i % 3], &whole, whole.rank - 2);
    }
    return holds && (d->kind != PLUMB_LAYER_ATTENTION || same_dims(&in[2], &whole, whole.rank - 2));
}

/* A product of vectors lacks the axes that they were given. */
static void restore_matrix_axes(plumb_layer *d)
{
    const plumb_operand *a = &d->inputs[PLUMB_SOURCE], *b = &d->inputs[PLUMB_WEIGHTS];
    plumb_operand *output = &d->output;
    output->rank = MAX(a->rank, b->rank);
    output->dims[output->rank - 2] = a->dims[a->rank - 2];
    output->dims[output->rank - 1] = b->dims[b->rank - 1];
    operand_lay_out(output, PLUMB_LINEAR);
}

plumb_error *layer_describe(const layer *l, op_frame *frame, arena *pool, plumb_layer *out,
                            bool *fits)
{
    plumb_operand *inputs;
    *out = l->form;
    *fits = l->role == ROLE_DEVICE;
    for (size_t i = 0; *fits && i < l->steps.count; i++)
        *fits = value_has_elements(&frame->values[l->steps.items[i]->out.items[0]->index]);
    TRY(ARENA_NEW(pool, inputs, l->inputs.count));
    out->inputs = inputs;
    for (size_t i = 0; *fits && i < l->inputs.count; i++) {
        const layer_input *input = &l->inputs.items[i];

        /* An empty part, such as a cache before the first token, adds nothing. */
        if (out->kind == PLUMB_LAYER_CONCAT && input->slot &&
            frame->values[input->slot->index].dims[out->axis] == 0)
            inputs[out->input_count++] = (plumb_operand){.block = 1};
        else
            *fits = describe_input(input, frame, &inputs[out->input_count++]);
    }
    if (!*fits)
        return NULL;
    out->output = operand_of(&frame->values[layer_output(l)->index]);
    out->program = l->program.items;
    out->program_size = l->program.count;
    if (!(*fits = still_holds(l, frame, out)))
        return NULL;
    if (out->kind == PLUMB_LAYER_MATMUL)
        restore_matrix_axes(out);
    if (out->kind < PLUMB_LAYER_MATMUL || out->kind == PLUMB_LAYER_POOL)
        return describe_window(l, frame, pool, out, fits);
    return NULL;
}

plumb_layer copy_layer(const plumb_operand *from, plumb_layout to)
{
    plumb_layer copy = {sizeof copy, PLUMB_LAYER_COPY, from, 1, *from};
    operand_lay_out(&copy.output, to);
    copy.output.skew = 0;
    return copy;
}

void layer_lay_out(plumb_layer *described, const plumb_tactic *tactic)
{
    plumb_operand *inputs = (plumb_operand *)described->inputs;
    for (size_t i = 0; i < described->input_count; i++)
        if (inputs[i].dtype && !inputs[i].constant)
            operand_lay_out(&inputs[i], tactic_input(tactic, i));
    operand_lay_out(&described->output, tactic->output);
}

static void digest_add_bytes(digest *hash, const void *bytes, size_t size)
{
    digest_take(hash, (span){bytes, size});
}

void digest_add_layer(digest *hash, const plumb_layer *d)
{
    const int64_t numbers[] = {
        d->kind,      d->reduction,       d->axis,         d->axes, d->centred,
        d->logarithm, d->zero_point != 0, d->activation.op};
    digest_add_bytes(hash, numbers, sizeof numbers);
    digest_add_bytes(hash, &d->window, sizeof d->window);
    for (size_t i = 0; i < d->program_size; i++)
        digest_add_bytes(hash, &d->program[i], offsetof(plumb_instruction, alpha));
    for (size_t i = 0; i <= d->input_count; i++) {
        const plumb_operand *operand = i < d->input_count ? &d->inputs[i] : &d->output;
        const int64_t head[] = {operand->dtype, operand->rank, operand->block, !operand->constant};
        digest_add_bytes(hash, head, sizeof head);
        digest_add_bytes(hash, operand->dims, (size_t)operand->rank * sizeof(int64_t));
        digest_add_bytes(hash, operand->strides, (size_t)operand->rank * sizeof(int64_t));
    }
}

const char *layer_kind_name(const layer *l)
{
    static const char *const names[] = {
        "convolution", "deconvolution", "matrix product", "attention", "elementwise", "norm",
        "softmax",     "reduction",     "pool",           "gather",    "concat",      "copy"};
    return l->role == ROLE_DEVICE ? names[l->form.kind] : "reference";
}
