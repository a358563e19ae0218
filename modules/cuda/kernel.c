/* A kernel's steps, and launching those that are ours. */
#include <stdlib.h>

#include "gpu.h"

enum { MOST_ARGUMENT_BYTES = 1280 };

_Static_assert(sizeof(attention_arguments) <= MOST_ARGUMENT_BYTES, "the largest must fit");

plumb_error *step_new(kernel *k, size_t state_size, step **out)
{
    size_t size = (size_t)parts_of((int64_t)(sizeof **out + state_size), 64) * 64;
    step **end = &k->steps;
    while (*end)
        end = &(*end)->next;
    if (!(*out = *end = aligned_alloc(64, size)))
        return no_memory();
    memset(*out, 0, size);
    (*out)->state_size = state_size;
    return NULL;
}

plumb_error *launch_with(const step *s, stream *on, void *arguments)
{
    /* The first lets it start before the last kernel has ended: see hardware.cuh. */
    CUlaunchAttribute attributes[] = {
        {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
         .value.programmaticStreamSerializationAllowed = 1},
        {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {s->cluster, 1, 1}}};
    unsigned count = on->device->card->capability < 90 ? 0 : s->cluster ? 2 : 1;
    CUlaunchConfig config = {s->blocks,       1,        1,          s->threads, 1, 1,
                             s->shared_bytes, on->work, attributes, count};
    CUDA(cuLaunchKernelEx, &config, s->function, &arguments, NULL);
    return NULL;
}

static plumb_error *run_launch(const step *s, stream *on, void *const *addresses)
{
    _Alignas(64) char arguments[MOST_ARGUMENT_BYTES];
    memcpy(arguments, s->state, s->state_size);
    for (size_t i = 0; i < s->place_count; i++)
        memcpy(arguments + s->fields[i], &addresses[i], sizeof *addresses);
    return launch_with(s, on, arguments);
}

plumb_error *launch_new(kernel *k, const char *name, text *definitions, size_t arguments_size,
                        int64_t threads, step **out)
{
    CUfunction function;
    text_add(definitions, "#ifndef THREADS\n#define THREADS %d\n#endif\n", BLOCK_THREADS);
    TRY(compile(k->device->card, name, definitions, &function));
    if (parts_of(threads, BLOCK_THREADS) > INT32_MAX)
        return unsuited();
    TRY(step_new(k, arguments_size, out));
    (*out)->run = run_launch;
    (*out)->function = function;
    (*out)->threads = BLOCK_THREADS;
    (*out)->blocks = (unsigned)parts_of(threads, BLOCK_THREADS);
    return NULL;
}

plumb_error *launch_once(stream *on, const char *name, text *definitions, void *arguments,
                         int64_t threads)
{
    kernel k = {on->device};
    step *s;
    plumb_error *err = launch_new(&k, name, definitions, 0, threads, &s);
    err = err ? err : launch_with(k.steps, on, arguments);
    kernel_clear(&k);
    return err;
}

void launch_bind(step *s, const void *field, place at)
{
    s->fields[s->place_count] = (size_t)((const char *)field - s->state);
    s->places[s->place_count++] = at;
}

place scratch_place(kernel *k, size_t size)
{
    place at = {AT_SCRATCH, .offset = (intptr_t)k->scratch_size};
    k->scratch_size +=
        (size_t)parts_of((int64_t)size, PLUMB_DEVICE_ALIGNMENT) * PLUMB_DEVICE_ALIGNMENT;
    return at;
}

view scratch_view(kernel *k, plumb_dtype dtype, const plumb_operand *like, plumb_layout layout)
{
    plumb_operand shape = operand_as(like, dtype, layout);
    return (view){shape, scratch_place(k, operand_bytes(&shape))};
}

plumb_error *input_view(kernel *k, const plumb_layer *layer, size_t input, view *out)
{
    const plumb_operand *operand = &layer->inputs[input];
    *out = (view){*operand, {operand->dtype ? AT_INPUT : NOWHERE, input}};
    if (!operand->constant)
        return NULL;
    return store_packed(k, &(packing){*operand, operand_as(operand, operand->dtype, PLUMB_LINEAR)},
                        out);
}

view output_view(const plumb_layer *layer)
{
    return (view){layer->output, {AT_OUTPUT}};
}

static void *address_of(place at, const stream *on, const plumb_launch *where)
{
    void *const bases[] = {[AT_INPUT] = at.base == AT_INPUT ? where->inputs[at.input] : NULL,
                           [AT_OUTPUT] = where->output,
                           [AT_SCRATCH] = where->scratch,
                           [AT_FAULT] = on->fault};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the host never reads through it. */
    return (void *)((intptr_t)bases[at.base] + at.offset);
}

plumb_error *kernel_run(const kernel *k, stream *on, const plumb_launch *where)
{
    for (const step *s = k->steps; s; s = s->next) {
        void *addresses[MOST_PLACES];
        for (size_t i = 0; i < MOST_PLACES; i++)
            addresses[i] = address_of(s->places[i], on, where);
        TRY(s->run(s, on, addresses));
    }
    return NULL;
}

void kernel_clear(kernel *k)
{
    recording_free(k->timed);
    for (step *s; (s = k->steps); free(s))
        k->steps = s->next;
    store_release(&k->device->store, &k->held);
}
