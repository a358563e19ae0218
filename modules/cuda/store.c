/* Packed weights and vendors' plans, each made once and shared by the kernels of every shape and
 * execution. */
#include <stdlib.h>

#include "gpu.h"

typedef struct stored {
    struct stored *next, **bucket;
    size_t references, key_size;
    void *value;
    void (*release)(void *value);
    char key[];
} stored;

typedef struct holding {
    struct holding *next;
    stored *entry;
} holding;

static plumb_error *find_or_make(gpu *device, const shared_value *wanted, stored **out)
{
    stored **bucket = &device->store[hash_bytes(0, wanted->key, wanted->key_size) % STORE_BUCKETS];
    void *value;
    for (*out = *bucket; *out; *out = (*out)->next)
        if ((*out)->key_size == wanted->key_size &&
            memcmp((*out)->key, wanted->key, wanted->key_size) == 0)
            return NULL;
    TRY(wanted->make(device, wanted->context, &value));
    if (!(*out = malloc(sizeof **out + wanted->key_size))) {
        wanted->release(value);
        return no_memory();
    }
    **out = (stored){*bucket, bucket, 0, wanted->key_size, value, wanted->release};
    memcpy((*out)->key, wanted->key, wanted->key_size);
    *bucket = *out;
    return NULL;
}

plumb_error *store_get(kernel *k, const shared_value *wanted, void **out)
{
    holding *held = malloc(sizeof *held);
    stored *entry;
    if (!held)
        return no_memory();
    pthread_mutex_lock(&k->device->lock);
    plumb_error *err = find_or_make(k->device, wanted, &entry);
    if (entry) {
        entry->references++;
        *held = (holding){k->held, entry};
        k->held = held;
        *out = entry->value;
    } else {
        free(held);
    }
    pthread_mutex_unlock(&k->device->lock);
    return err;
}

void store_release(kernel *k)
{
    for (holding *held; (held = k->held); free(held)) {
        stored *entry = held->entry, **link = entry->bucket;
        k->held = held->next;
        pthread_mutex_lock(&k->device->lock);
        bool last = !--entry->references;
        while (last && *link != entry)
            link = &(*link)->next;
        if (last)
            *link = entry->next;
        pthread_mutex_unlock(&k->device->lock);
        if (last) {
            entry->release(entry->value);
            free(entry);
        }
    }
}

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

static plumb_error *make_packed(gpu *device, const void *context, void **out)
{
    const packing *what = context;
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
        int64_t numbers[4], function, operands[3][3 + 2 * PLUMB_OPERAND_RANK];
    } key = {.function = (intptr_t)what->add_steps};
    void *packed = NULL;
    memcpy(key.numbers, what->numbers, sizeof key.numbers);
    for (size_t i = 0; i < COUNT_OF(operands); i++) {
        int64_t *next = key.operands[i];
        *next++ = (intptr_t)operands[i]->constant;
        *next++ = operands[i]->dtype;
        *next++ = operands[i]->rank;
        for (int axis = 0; axis < operands[i]->rank; axis++) {
            *next++ = operands[i]->dims[axis];
            *next++ = stride_from_end(operands[i], operands[i]->rank - axis);
        }
    }
    TRY(store_get(k, &(shared_value){&key, sizeof key, make_packed, release_memory, what},
                  &packed));
    *out = (view){what->to, {AT_FIXED, .offset = (intptr_t)packed}};
    return NULL;
}
