/* Convolutions by cuDNN: in one graph with what follows them, or bare and then finished by us. One
 * that is quantized is computed in float32. */
#include "op_graph.h"

/* The bits of a variant. */
enum { LINEAR = 1, BARE = 2 };

static plumb_dtype computed_in(const plumb_layer *layer)
{
    return is_real(layer->inputs->dtype) ? layer->inputs->dtype : PLUMB_FLOAT32;
}

static plumb_layout layout_of(int variant)
{
    return variant & LINEAR ? PLUMB_LINEAR : PLUMB_CHANNELS_LAST;
}

/* In 16 bits, scaled weights could overflow or vanish. */
static bool scales_weights(const plumb_layer *layer)
{
    return layer->inputs[PLUMB_SCALE].dtype && computed_in(layer) == PLUMB_FLOAT32;
}

static unsigned left_after_sums(const plumb_layer *layer)
{
    return finishing_of(layer) & ~(scales_weights(layer) ? LEFT_SCALE : 0U);
}

/* Other graphs need an engine that compiles for a second. */
static bool can_fuse(const plumb_layer *layer)
{
    return layer->kind == PLUMB_LAYER_CONVOLUTION && computed_in(layer) == layer->output.dtype &&
           (left_after_sums(layer) & (LEFT_SCALE | LEFT_BIAS)) == LEFT_BIAS &&
           (!layer->activation.op || layer->activation.op == PLUMB_OP_RELU);
}

/* A line becomes an image of one row. */
static plumb_operand as_image(const plumb_operand *operand, plumb_dtype dtype, int variant)
{
    plumb_operand shape = *operand;
    if (shape.rank == 3) {
        shape.dims[shape.rank++] = shape.dims[2];
        shape.dims[2] = 1;
    }
    shape = operand_as(&shape, dtype, layout_of(variant));
    shape.skew = operand->dtype == dtype ? operand->skew : 0;
    return shape;
}

static descriptor describe_window(op_graph *g, const plumb_layer *layer)
{
    const plumb_window *w = &layer->window;
    int64_t rank = MAX(layer->output.rank - 2, 2), absent = rank - (layer->output.rank - 2);
    int64_t before[3] = {0}, after[3] = {0}, strides[3] = {1}, dilations[3] = {1};
    descriptor d = op_graph_start(g, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    for (int axis = 0; axis < rank - absent; axis++) {
        /* Up to a stride more gives the same size, and most engines need both ends alike. */
        int64_t least = padding_after(layer, axis), most = least + w->strides[axis] - 1;
        before[axis + absent] = w->padding[axis];
        after[axis + absent] = MIN(MAX(w->padding[axis], least), most);
        strides[axis + absent] = w->strides[axis];
        dilations[axis + absent] = w->dilations[axis];
        g->failed |= w->padding[axis] < 0 || most < 0;
    }
    op_graph_set(g, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                 &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    op_graph_set(g, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
                 &(int){CUDNN_CROSS_CORRELATION});
    op_graph_set(g, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &rank);
    op_graph_set(g, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, before);
    op_graph_set(g, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, after);
    op_graph_set(g, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, dilations);
    op_graph_set(g, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, strides);
    return op_graph_finish(g, d);
}

static void describe_sums(op_graph *g, const plumb_layer *layer, descriptor x, descriptor w,
                          descriptor y)
{
    static const cudnnBackendAttributeName_t names[][6] = {
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA}};
    bool undoes = layer->kind == PLUMB_LAYER_DECONVOLUTION;
    const descriptor parts[] = {x, w, y, describe_window(g, layer)};
    descriptor d =
        op_graph_start(g, undoes ? CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                                 : CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        op_graph_link(g, d, names[undoes][i], parts[i]);
    op_graph_set(g, d, names[undoes][4], CUDNN_TYPE_FLOAT, 1, &(float){1});
    op_graph_set(g, d, names[undoes][5], CUDNN_TYPE_FLOAT, 1, &(float){0});
    op_graph_add_operation(g, d);
}

/* Its tensors are the source, the weights, the output, the bias and the residual. */
static void describe(gpu *device, const plumb_layer *layer, int variant, op_graph *g)
{
    plumb_dtype dtype = computed_in(layer);
    plumb_operand shapes[] = {as_image(layer->inputs, dtype, variant),
                              as_image(&layer->inputs[PLUMB_WEIGHTS], dtype, variant),
                              as_image(&layer->output, dtype, variant)};
    const plumb_operand *whole = &shapes[2];
    *g = (op_graph){device, dtype != PLUMB_FLOAT32 || device->tf32};
    descriptor x = op_graph_tensor(g, &shapes[0]), w = op_graph_tensor(g, &shapes[1]),
               y = op_graph_tensor(g, whole);
    descriptor so_far = variant & BARE ? y : op_graph_virtual(g, whole, PLUMB_FLOAT32);
    describe_sums(g, layer, x, w, so_far);
    if (variant & BARE)
        return;
    plumb_operand terms = {dtype, whole->rank, {1, whole->dims[1], 1, 1, 1}};
    terms = operand_as(&terms, dtype, layout_of(variant));
    descriptor bias = op_graph_tensor(g, &terms);
    if (layer->inputs[PLUMB_RESIDUAL].dtype) {
        terms = as_image(&layer->inputs[PLUMB_RESIDUAL], dtype, variant);
        so_far = op_graph_pointwise(g, CUDNN_POINTWISE_ADD, so_far, op_graph_tensor(g, &terms),
                                    op_graph_virtual(g, whole, PLUMB_FLOAT32));
    }
    so_far =
        op_graph_pointwise(g, CUDNN_POINTWISE_ADD, so_far, bias,
                           layer->activation.op ? op_graph_virtual(g, whole, PLUMB_FLOAT32) : y);
    if (layer->activation.op)
        op_graph_pointwise(g, CUDNN_POINTWISE_RELU_FWD, so_far, NULL, y);
}

static plumb_error *offer_variant(gpu *device, const plumb_layer *layer, int variant, offers *out)
{
    plumb_tactic like = {.output = layout_of(variant)};
    op_graph g;
    for (size_t i = 0; i < PLUMB_PROGRAM_INPUTS; i++)
        like.inputs[i] = like.output;
    if (variant & BARE && left_after_sums(layer))
        strcpy(like.name, ", then a chain");
    describe(device, layer, variant, &g);
    return op_graph_offer(&g, variant, 6, &like, out);
}

static plumb_error *convolution_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    if (!device->cudnn || layer->kind > PLUMB_LAYER_DECONVOLUTION)
        return NULL;
    /* Without tensor cores, the linear layout is often the faster, and so is a bare convolution. */
    bool is_wide = computed_in(layer) == PLUMB_FLOAT32;
    for (int variant = 0; variant <= is_wide; variant++) {
        size_t before = out->count;
        if (can_fuse(layer))
            TRY(offer_variant(device, layer, variant, out));
        if (is_wide || out->count < before + 3)
            TRY(offer_variant(device, layer, variant | BARE, out));
    }
    return NULL;
}

static plumb_error *pack_operands(kernel *k, const plumb_layer *layer, int variant, view *weights,
                                  view *bias)
{
    const plumb_operand *given = &layer->inputs[PLUMB_WEIGHTS], *terms = &layer->inputs[PLUMB_BIAS];
    packing how = {*given, operand_as(given, computed_in(layer), layout_of(variant))};
    if (!(variant & BARE))
        TRY(store_packed(k, &(packing){*terms, operand_as(terms, computed_in(layer), PLUMB_LINEAR)},
                         bias));
    if (scales_weights(layer)) {
        how.factor = channel_terms(layer, PLUMB_SCALE);
        how.factor.dims[how.factor.rank++] = 1;
    }
    return given->constant ? store_packed(k, &how, weights)
                           : input_view(k, layer, PLUMB_WEIGHTS, weights);
}

static plumb_error *convolution_prepare(kernel *k, const plumb_layer *layer,
                                        const plumb_tactic *tactic)
{
    const plumb_instruction centring[] = {
        {PLUMB_OP_CAST, PLUMB_FLOAT32},
        {PLUMB_OP_AFFINE, PLUMB_FLOAT32, {PLUMB_PROGRAM_INPUTS}, 1, (float)-layer->zero_point}};
    int variant = (int)(tactic->tactic % OP_GRAPH_VARIANTS);
    view given, source, weights, residual, bias = {0}, sums = output_view(layer);
    op_graph g;
    TRY(input_view(k, layer, PLUMB_SOURCE, &given));
    TRY(input_view(k, layer, PLUMB_RESIDUAL, &residual));
    TRY(pack_operands(k, layer, variant, &weights, &bias));
    source = given;
    if (given.shape.dtype != computed_in(layer)) {
        source = scratch_view(k, PLUMB_FLOAT32, &given.shape, tactic->output);
        TRY(add_map(k, &given, 1, centring, COUNT_OF(centring), source));
    }
    if (sums.shape.dtype != computed_in(layer))
        sums = scratch_view(k, PLUMB_FLOAT32, &layer->output, tactic->output);
    describe(k->device, layer, variant, &g);
    TRY(op_graph_add_step(&g, k, tactic->tactic,
                          (place[]){source.at, weights.at, sums.at, bias.at, residual.at}));
    return add_finishing(k, layer, variant & BARE ? left_after_sums(layer) : 0, sums, (view){0});
}

const solver cudnn_convolution_solver = {102, convolution_offer, convolution_prepare};
