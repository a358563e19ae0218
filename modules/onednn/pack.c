/* Constants in the forms that kernels read. */
#include <stdlib.h>

#include "cpu.h"

typedef struct {
    void *bytes;
    size_t size;
} packed;

typedef struct {
    kernel *k;
    const packing *what;
} pack_request;

static void release_packed(void *value)
{
    pages_free(((packed *)value)->bytes, ((packed *)value)->size);
    free(value);
}

static plumb_error *make_packed(void *context, void **out)
{
    const packing *what = ((pack_request *)context)->what;
    kernel *k = ((pack_request *)context)->k;
    packed *made = malloc(sizeof *made);
    if (!made)
        return no_memory();
    *made = (packed){slab_take(&k->device->weights, what->size), what->size};
    plumb_error *err = made->bytes ? what->fill(k, what->context, made->bytes) : no_memory();
    if (err)
        release_packed(made);
    else
        *out = made;
    return err;
}

plumb_error *store_packed(kernel *k, const packing *what, const void **out)
{
    struct {
        int64_t constant[OPERAND_KEY_SIZE], scale, size, transposed;
        char form[];
    } *key = malloc(sizeof *key + what->form_size);
    void *found = NULL;
    if (!key)
        return no_memory();
    operand_key(what->constant, key->constant);
    key->scale = (intptr_t)what->scale;
    key->size = (int64_t)what->size;
    /* A deconvolution reads a weight the other way round, and may want a convolution's layout. */
    key->transposed = k->layer.kind == PLUMB_LAYER_DECONVOLUTION;
    memcpy(key->form, what->form, what->form_size);
    shared_value wanted = {key, sizeof *key + what->form_size, make_packed, release_packed,
                           &(pack_request){k, what}};
    plumb_error *err = store_get(&k->device->store, &k->held, &wanted, &found);
    *out = found ? ((packed *)found)->bytes : NULL;
    free(key);
    return err;
}

void kernel_flush(const kernel *k)
{
    for (; k; k = k->inner)
        for (const holding *held = k->held; held; held = held->next)
            pages_flush(((packed *)held->value)->bytes, ((packed *)held->value)->size);
}

static void convert(const void *context, const patch *patches, size_t rows, size_t columns)
{
    const simd *s = context;
    ptrdiff_t size = (ptrdiff_t)dtype_size(patches->dtype);
    for (ptrdiff_t r = 0; r < (ptrdiff_t)rows; r++)
        s->load(patches->dtype, patches[0].first + r * patches[0].row * size, patches[0].column,
                (float *)patches[1].first + r * patches[1].row, columns);
}

static void make_floats(const kernel *k, const plumb_operand *constant, float *out)
{
    plumb_operand dense = *constant;
    walk w;
    dense.dtype = PLUMB_FLOAT32;
    operand_make_linear(&dense);
    walk_plan(constant, 1, &dense, &w);
    walk_run(&w, k->device->threads, (void *[]){(void *)constant->constant, out}, convert,
             k->device->simd);
}

static plumb_error *fill_floats(kernel *k, const void *constant, void *bytes)
{
    make_floats(k, constant, bytes);
    return NULL;
}

plumb_error *store_floats(kernel *k, size_t input, const float **out)
{
    const plumb_operand *constant = &k->inputs[input];
    *out = NULL;
    if (input >= k->layer.input_count || !constant->constant)
        return NULL;
    size_t size = round_up(operand_count(constant), WIDEST_PANEL) * sizeof **out;
    return store_packed(k, &(packing){constant, NULL, "floats", 6, size, fill_floats, constant},
                        (const void **)out);
}

plumb_error *weights_as_floats(const kernel *k, bool scaled, float **out)
{
    const plumb_operand *weights = &k->inputs[PLUMB_WEIGHTS], *scale = &k->inputs[PLUMB_SCALE];
    size_t count = operand_count(weights);
    float *floats = *out = pages_new(count * sizeof **out);
    if (!floats)
        return no_memory();
    make_floats(k, weights, floats);
    if (!scaled || !scale->dtype)
        return NULL;
    size_t channels = operand_count(scale);
    /* A deconvolution is given no scale. */
    size_t run = k->layer.kind == PLUMB_LAYER_MATMUL ? 1 : count / channels;
    float *factors = malloc(channels * sizeof *factors);
    if (!factors) {
        pages_free(floats, count * sizeof *floats);
        return no_memory();
    }
    make_floats(k, scale, factors);
    for (size_t at = 0; at < count;)
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t i = 0; i < run; i++)
                floats[at++] *= factors[channel];
    free(factors);
    return NULL;
}
