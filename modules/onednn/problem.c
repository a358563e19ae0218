/* From a layer to the description of a oneDNN primitive. */
#include "primitive.h"

#define NEED(call) \
    if ((call) != dnnl_success) \
    return false

static dnnl_data_type_t type_of(plumb_dtype dtype)
{
    switch (dtype) {
    case PLUMB_FLOAT32:
        return dnnl_f32;
    case PLUMB_BFLOAT16:
        return dnnl_bf16;
    case PLUMB_INT8:
        return dnnl_s8;
    case PLUMB_UINT8:
        return dnnl_u8;
    default:
        return dnnl_data_type_undef;
    }
}

static bool describe(dnnl_memory_desc_t *out, int rank, const int64_t *dims, plumb_dtype dtype,
                     plumb_layout layout)
{
    static const dnnl_format_tag_t tags[][3] = {
        [PLUMB_CHANNELS_LAST] = {dnnl_acb, dnnl_acdb, dnnl_acdeb},
        [PLUMB_BLOCKED_8] = {dnnl_aBc8b, dnnl_aBcd8b, dnnl_aBcde8b},
        [PLUMB_BLOCKED_16] = {dnnl_aBc16b, dnnl_aBcd16b, dnnl_aBcde16b},
    };
    dnnl_dims_t sizes = {0};
    memcpy(sizes, dims, (size_t)rank * sizeof *dims);
    if (!type_of(dtype))
        return false;
    if (layout == PLUMB_LINEAR)
        return dnnl_memory_desc_create_with_strides(out, rank, sizes, type_of(dtype), NULL) ==
               dnnl_success;
    return dnnl_memory_desc_create_with_tag(out, rank, sizes, type_of(dtype),
                                            layout == PLUMB_STRIDED
                                                ? dnnl_format_tag_any
                                                : tags[layout][rank - 3]) == dnnl_success;
}

static bool add_activation(dnnl_post_ops_t ops, plumb_instruction what)
{
    static const dnnl_alg_kind_t kinds[] = {
        [PLUMB_OP_RELU] = dnnl_eltwise_relu,
        [PLUMB_OP_LEAKY_RELU] = dnnl_eltwise_relu,
        [PLUMB_OP_CLIP] = dnnl_eltwise_clip,
        [PLUMB_OP_SIGMOID] = dnnl_eltwise_logistic,
        [PLUMB_OP_TANH] = dnnl_eltwise_tanh,
        [PLUMB_OP_GELU] = dnnl_eltwise_gelu_erf,
        [PLUMB_OP_GELU_TANH] = dnnl_eltwise_gelu_tanh,
        [PLUMB_OP_SWISH] = dnnl_eltwise_swish,
        [PLUMB_OP_HARD_SIGMOID] = dnnl_eltwise_hardsigmoid,
        [PLUMB_OP_HARD_SWISH] = dnnl_eltwise_hardswish,
    };
    if (what.op == PLUMB_OP_HARD_SWISH) {
        what.alpha = 1.0F / 6;
        what.beta = 0.5F;
    }
    return !what.op ||
           dnnl_post_ops_append_eltwise(ops, kinds[what.op], what.alpha, what.beta) == dnnl_success;
}

static bool add_epilogue(const plumb_layer *layer, int scale_mask, problem *p)
{
    dnnl_post_ops_t ops;
    if (is_quantized(layer)) {

        NEED(dnnl_primitive_attr_set_scales_mask(p->attributes, DNNL_ARG_WEIGHTS, scale_mask));
        if (layer->zero_point)
            NEED(dnnl_primitive_attr_set_zero_points_mask(p->attributes, DNNL_ARG_SRC, 0));
    }
    NEED(dnnl_post_ops_create(&ops));
    bool added = (!layer->inputs[PLUMB_RESIDUAL].dtype ||
                  dnnl_post_ops_append_binary(ops, dnnl_binary_add, p->descriptors[MD_OUTPUT]) ==
                      dnnl_success) &&
                 add_activation(ops, layer->activation) &&
                 dnnl_primitive_attr_set_post_ops(p->attributes, ops) == dnnl_success;
    dnnl_post_ops_destroy(ops);
    return added;
}

typedef struct {
    dnnl_dims_t sizes, strides, gaps, before, after;
} sliding;

/* `large` is the side that is padded. */
static sliding sliding_of(const plumb_window *w, const plumb_operand *large,
                          const plumb_operand *small)
{
    sliding s = {{0}};
    for (int i = 0; i < large->rank - 2; i++) {
        int64_t reach = (small->dims[i + 2] - 1) * w->strides[i] +
                        (w->sizes[i] - 1) * w->dilations[i] + 1 - w->padding[i];
        s.sizes[i] = w->sizes[i];
        s.strides[i] = w->strides[i];
        s.gaps[i] = w->dilations[i] - 1;
        s.before[i] = w->padding[i];
        s.after[i] = MAX(reach - large->dims[i + 2], 0);
    }
    return s;
}

/* The type that the weights are computed in. Those of a widened layer are stored narrower. */
static plumb_dtype weights_type(const plumb_layer *layer)
{
    return is_quantized(layer) ? PLUMB_INT8 : layer->inputs->dtype;
}

/* ONNX has a convolution's weights as (out, in / groups, ...), and a deconvolution's the other way
 * round. oneDNN has both as ([groups,] out / groups, in / groups, ...). */
static bool describe_filters(const plumb_layer *layer, problem *p)
{
    const plumb_operand *weights = &layer->inputs[PLUMB_WEIGHTS];
    int64_t groups = layer->window.groups, taps = dims_product(weights, 2, weights->rank);
    int64_t in = layer->inputs->dims[1] / groups, out = layer->output.dims[1] / groups;
    bool turned = layer->kind == PLUMB_LAYER_DECONVOLUTION;
    int64_t dims[DNNL_MAX_NDIMS + 1] = {groups, out, in};
    int64_t strides[DNNL_MAX_NDIMS + 1] = {in * out * taps, turned ? taps : in * taps,
                                           turned ? out * taps : taps};
    int skipped = groups == 1, rank = weights->rank + 1 - skipped;
    for (int axis = 2; axis < weights->rank; axis++) {
        dims[axis + 1] = weights->dims[axis];
        strides[axis + 1] = dims_product(weights, axis + 1, weights->rank);
    }
    NEED(dnnl_memory_desc_create_with_strides(&p->descriptors[MD_GIVEN], rank, dims + skipped,
                                              dnnl_f32, strides + skipped));
    return describe(&p->descriptors[MD_WEIGHTS], rank, dims + skipped, weights_type(layer),
                    PLUMB_STRIDED);
}

static bool convolution(const cpu *device, const plumb_layer *layer, problem *p)
{
    const plumb_operand *source = layer->inputs, *output = &layer->output;
    dnnl_memory_desc_t *md = p->descriptors;
    bool turned = layer->kind == PLUMB_LAYER_DECONVOLUTION;
    sliding s = sliding_of(&layer->window, turned ? output : source, turned ? source : output);
    if (!layer->inputs[PLUMB_WEIGHTS].constant || !describe_filters(layer, p) ||
        (layer->inputs[PLUMB_BIAS].dtype &&
         !describe(&md[MD_BIAS], 1, &output->dims[1], PLUMB_FLOAT32, PLUMB_LINEAR)) ||
        !add_epilogue(layer, layer->window.groups > 1 ? 3 : 1, p))
        return false;
    return (turned ? dnnl_deconvolution_forward_primitive_desc_create
                   : dnnl_convolution_forward_primitive_desc_create)(
               &p->description, device->engine, dnnl_forward_inference,
               turned ? dnnl_deconvolution_direct : dnnl_convolution_direct, md[MD_SOURCE],
               md[MD_WEIGHTS], md[MD_BIAS], md[MD_OUTPUT], s.strides, s.gaps, s.before, s.after,
               p->attributes) == dnnl_success;
}

/* The rest see their tensors as three axes around the ones that they work on. */
static bool describe_both(const plumb_layer *layer, int rank, const int64_t *in, const int64_t *out,
                          problem *p)
{
    return describe(&p->descriptors[MD_SOURCE], rank, in, layer->inputs->dtype, PLUMB_LINEAR) &&
           describe(&p->descriptors[MD_OUTPUT], rank, out, layer->output.dtype, PLUMB_LINEAR);
}

static bool matmul(const cpu *device, const plumb_layer *layer, problem *p)
{
    const plumb_operand *weights = &layer->inputs[PLUMB_WEIGHTS];
    dnnl_memory_desc_t *md = p->descriptors;
    int64_t depth = weights->dims[0], columns = weights->dims[1];
    int64_t rows = dims_product(&layer->output, 0, layer->output.rank - 1);
    return weights->constant && weights->rank == 2 &&
           describe_both(layer, 2, (int64_t[]){rows, depth}, (int64_t[]){rows, columns}, p) &&
           describe(&md[MD_GIVEN], 2, weights->dims, PLUMB_FLOAT32, PLUMB_LINEAR) &&
           describe(&md[MD_WEIGHTS], 2, weights->dims, weights_type(layer), PLUMB_STRIDED) &&
           (!layer->inputs[PLUMB_BIAS].dtype ||
            describe(&md[MD_BIAS], 2, (int64_t[]){1, columns}, PLUMB_FLOAT32, PLUMB_LINEAR)) &&
           add_epilogue(layer, 2, p) &&
           dnnl_matmul_primitive_desc_create(&p->description, device->engine, md[MD_SOURCE],
                                             md[MD_WEIGHTS], md[MD_BIAS], md[MD_OUTPUT],
                                             p->attributes) == dnnl_success;
}

static bool pool(const cpu *device, const plumb_layer *layer, problem *p)
{
    sliding s = sliding_of(&layer->window, layer->inputs, &layer->output);
    dnnl_alg_kind_t kind = layer->reduction == PLUMB_REDUCE_MEAN ? dnnl_pooling_avg_exclude_padding
                                                                 : dnnl_pooling_avg_include_padding;
    /* It has its own idea of a window that lies wholly in the padding. */
    for (int i = 0; i < layer->output.rank - 2; i++)
        if (MAX(s.before[i], s.after[i]) >= (s.gaps[i] ? 1 : s.sizes[i]))
            return false;
    return dnnl_pooling_forward_primitive_desc_create(
               &p->description, device->engine, dnnl_forward_inference,
               layer->reduction == PLUMB_REDUCE_MAX ? dnnl_pooling_max : kind,
               p->descriptors[MD_SOURCE], p->descriptors[MD_OUTPUT], s.strides, s.sizes, s.gaps,
               s.before, s.after, p->attributes) == dnnl_success;
}

static bool along_axes(const cpu *device, const plumb_layer *layer, problem *p)
{
    const plumb_operand *in = layer->inputs;
    dnnl_memory_desc_t *md = p->descriptors;
    int from = __builtin_ctz(layer->axes), to = from + __builtin_popcount(layer->axes);
    int64_t dims[] = {dims_product(in, 0, from), dims_product(in, from, to),
                      dims_product(in, to, in->rank)};
    if (!describe_both(layer, dims[2] > 1 ? 3 : 2, dims, dims, p))
        return false;
    if (layer->kind == PLUMB_LAYER_SOFTMAX)
        return dnnl_softmax_forward_primitive_desc_create(
                   &p->description, device->engine, dnnl_forward_inference,
                   layer->logarithm ? dnnl_softmax_log : dnnl_softmax_accurate, md[MD_SOURCE],
                   md[MD_OUTPUT], 1, p->attributes) == dnnl_success;
    return layer->centred && in[1].constant && in[2].constant &&
           describe(&md[MD_BIAS], 1, &dims[1], PLUMB_FLOAT32, PLUMB_LINEAR) &&
           dnnl_layer_normalization_forward_primitive_desc_create(
               &p->description, device->engine, dnnl_forward_inference, md[MD_SOURCE],
               md[MD_OUTPUT], NULL, layer->epsilon, dnnl_use_scale | dnnl_use_shift,
               p->attributes) == dnnl_success;
}

bool problem_new(const cpu *device, const plumb_layer *layer, plumb_layout in, plumb_layout out,
                 problem *p)
{
    const plumb_operand *source = layer->inputs, *output = &layer->output;
    *p = (problem){0};
    NEED(dnnl_primitive_attr_create(&p->attributes));
    NEED(dnnl_primitive_attr_set_scratchpad_mode(p->attributes, dnnl_scratchpad_mode_user));
    /* An environment variable could otherwise make it compute float32 in bfloat16. */
    NEED(dnnl_primitive_attr_set_fpmath_mode(p->attributes, dnnl_fpmath_mode_strict));
    switch (layer->kind) {
    case PLUMB_LAYER_MATMUL:
        return matmul(device, layer, p);
    case PLUMB_LAYER_SOFTMAX:
    case PLUMB_LAYER_NORM:
        return along_axes(device, layer, p);
    case PLUMB_LAYER_CONVOLUTION:
    case PLUMB_LAYER_DECONVOLUTION:
    case PLUMB_LAYER_POOL:
        return describe(&p->descriptors[MD_SOURCE], source->rank, source->dims, source->dtype,
                        in) &&
               describe(&p->descriptors[MD_OUTPUT], output->rank, output->dims, output->dtype,
                        out) &&
               (layer->kind == PLUMB_LAYER_POOL ? pool : convolution)(device, layer, p);
    default:
        return false;
    }
}

void problem_free(problem *p)
{
    dnnl_primitive_desc_destroy(p->description);
    dnnl_primitive_attr_destroy(p->attributes);
    for (int i = 0; i < MD_COUNT; i++)
        dnnl_memory_desc_destroy(p->descriptors[i]);
}
