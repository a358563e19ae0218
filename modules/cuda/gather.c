#include "gpu.h"

static plumb_error *gather_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    (void)device;
    if (layer->kind == PLUMB_LAYER_GATHER)
        offer(out, 0, PLUMB_LINEAR, PLUMB_LINEAR, "gather");
    return NULL;
}

static plumb_error *gather_prepare(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic)
{
    view data, indices;
    text source = {0};
    step *s;
    (void)tactic;
    TRY(input_view(k, layer, 0, &data));
    TRY(input_view(k, layer, 1, &indices));
    int64_t inner = dims_product(&data.shape, layer->axis + 1, data.shape.rank);
    int lanes = lanes_for(&data.shape, inner);
    int64_t count = operand_count(&layer->output) / lanes;
    text_define(&source, "BYTES", lanes * (int64_t)dtype_size(data.shape.dtype));
    text_define_type(&source, "INDEX", indices.shape.dtype);
    TRY(launch_new(k, "gather", &source, sizeof(gather_arguments), count, &s));
    gather_arguments *p = (gather_arguments *)s->state;
    *p = (gather_arguments){.culprit = k,
                            count,
                            data.shape.dims[layer->axis],
                            inner / lanes,
                            operand_count(&indices.shape)};
    launch_bind(s, &p->input, data.at);
    launch_bind(s, &p->indices, indices.at);
    launch_bind(s, &p->output, (place){AT_OUTPUT});
    launch_bind(s, &p->fault, (place){AT_FAULT});
    return NULL;
}

const solver gather_solver = {110, gather_offer, gather_prepare};
