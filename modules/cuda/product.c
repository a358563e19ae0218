/* The matrix products that nothing faster takes, by kernels/product.cuh. */
#include "gpu.h"

enum { SIDE = 64, SHARED_BYTES = 2 * 16 * (SIDE + 4) * 4 };

plumb_error *add_product(kernel *k, const plumb_layer *layer, view a, view b, view output)
{
    const plumb_operand *whole = &output.shape;
    int64_t rows = whole->dims[whole->rank - 2], columns = whole->dims[whole->rank - 1];
    int64_t depth = a.shape.dims[a.shape.rank - 1];
    int64_t blocks =
        dims_product(whole, 0, whole->rank - 2) * parts_of(rows, SIDE) * parts_of(columns, SIDE);
    text source = {0};
    step *s;
    if ((rows | columns | depth) > INT32_MAX / 2)
        return unsuited();
    text_define_type(&source, "T", a.shape.dtype);
    text_define_type(&source, "WEIGHT", b.shape.dtype);
    text_define_type(&source, "OUTPUT", whole->dtype);
    text_define_type(&source, "V", is_int8(a.shape.dtype) ? PLUMB_INT32 : PLUMB_FLOAT32);
    text_define(&source, "AXES", whole->rank - 2);
    text_define_activation(&source, layer ? &layer->activation : &(plumb_instruction){0}, false);
    TRY(launch_new(k, "product", &source, sizeof(product_arguments), blocks * BLOCK_THREADS, &s));
    product_arguments *p = (product_arguments *)s->state;
    *p = (product_arguments){matrices_of(&a.shape, whole),
                             matrices_of(&b.shape, whole),
                             matrices_of(whole, whole),
                             .rows = (int)rows,
                             (int)columns,
                             (int)depth};
    batch_dims_of(whole, p->batch_dims);
    s->shared_bytes = SHARED_BYTES;
    launch_bind(s, &p->a.data, a.at);
    launch_bind(s, &p->b.data, b.at);
    launch_bind(s, &p->output.data, output.at);
    return layer ? bind_finishing(k, layer, s, &p->finish) : NULL;
}

static plumb_error *product_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    (void)device;
    if (layer->kind == PLUMB_LAYER_MATMUL)
        offer(out, 0, PLUMB_STRIDED, PLUMB_LINEAR, "plain product")->inputs[PLUMB_RESIDUAL] =
            PLUMB_LINEAR;
    return NULL;
}

static plumb_error *product_prepare(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic)
{
    view a, b;
    (void)tactic;
    TRY(input_view(k, layer, PLUMB_SOURCE, &a));
    TRY(input_view(k, layer, PLUMB_WEIGHTS, &b));
    return add_product(k, layer, a, b, output_view(layer));
}

const solver product_solver = {105, product_offer, product_prepare};
