/* Constants on the card, in the forms that kernels read. */
#include "gpu.h"

typedef struct {
    gpu *device;
    const packing *what;
} pack_request;

static void release_memory(void *memory)
{
    nv.cuMemFree((CUdeviceptr)memory);
}

static bool lies_ready(const packing *what)
{
    bool same = what->from.dtype == what->to.dtype && !what->factor.dtype && !what->add_steps;
    for (int axis = 0; same && axis < what->to.rank; axis++)
        same = what->to.dims[axis] == 1 || what->from.strides[axis] == what->to.strides[axis];
    return same;
}

/* The constants go into the scratch memory of a kernel whose output is the packed form. */
static plumb_error *pack(kernel *k, const packing *what, plumb_launch *where)
{
    const plumb_instruction product = {PLUMB_OP_MUL, what->to.dtype, {PLUMB_PROGRAM_INPUTS, 1}};
    const plumb_instruction program[] = {{PLUMB_OP_CAST, PLUMB_FLOAT32}, product};
    stream *on = k->device->packing;
    size_t count = what->factor.dtype ? 2 : 1;
    view from[] = {{what->from}, {what->factor}}, to = {what->to, {AT_OUTPUT}};
    if (lies_ready(what))
        return stream_upload(on, where->output, what->from.constant, operand_bytes(&what->from));
    for (size_t i = 0; i < count; i++)
        from[i].at = scratch_place(k, operand_bytes(&from[i].shape));
    TRY(what->add_steps ? what->add_steps(k, what, *from, to)
                        : add_map(k, from, count, program, count > 1 ? 2 : 0, to));
    TRY(card_allocate(k->scratch_size, &where->scratch));
    for (size_t i = 0; i < count; i++)
        TRY(stream_upload(on, (char *)where->scratch + from[i].at.offset, from[i].shape.constant,
                          operand_bytes(&from[i].shape)));
    return kernel_run(k, on, where);
}

static plumb_error *make_packed(void *context, void **out)
{
    const packing *what = ((pack_request *)context)->what;
    gpu *device = ((pack_request *)context)->device;
    plumb_launch where = {0};
    kernel k = {device};
    if (!device->packing)
        TRY(stream_new(device, &device->packing));
    TRY(card_allocate(operand_bytes(&what->to), &where.output));
    plumb_error *err = pack(&k, what, &where);
    err = error_first(err, stream_wait(device->packing, NULL));
    release_memory(where.scratch);
    kernel_clear(&k);
    *out = where.output;
    if (err)
        release_memory(where.output);
    return err;
}

plumb_error *store_packed(kernel *k, const packing *what, view *out)
{
    const plumb_operand *operands[] = {&what->from, &what->to, &what->factor};
    struct {
        int64_t numbers[4], function, operands[3][OPERAND_KEY_SIZE];
    } key = {.function = (intptr_t)what->add_steps};
    void *packed = NULL;
    memcpy(key.numbers, what->numbers, sizeof key.numbers);
    for (size_t i = 0; i < COUNT_OF(operands); i++)
        operand_key(operands[i], key.operands[i]);
    shared_value wanted = {&key, sizeof key, make_packed, release_memory,
                           &(pack_request){k->device, what}};
    TRY(store_get(&k->device->store, &k->held, &wanted, &packed));
    *out = (view){what->to, {AT_FIXED, .offset = (intptr_t)packed}};
    return NULL;
}
