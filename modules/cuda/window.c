/* Pools, and the convolutions that nothing faster takes, by kernels/window.cuh. */
#include "gpu.h"

static plumb_error *window_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    bool pools = layer->kind == PLUMB_LAYER_POOL;
    (void)device;
    if (pools ? !is_real(layer->output.dtype) && !is_int8(layer->output.dtype)
              : layer->kind >= PLUMB_LAYER_MATMUL)
        return NULL;
    /* A dense one is so slow that one layout will do, for the shapes that others refuse. */
    bool hopeless = !pools && out->count && layer->inputs->dims[1] / layer->window.groups > 4;
    for (plumb_layout layout = hopeless; layout <= PLUMB_CHANNELS_LAST; layout++)
        offer(out, layout, layout, layout, pools ? "pool" : "direct");
    return NULL;
}

static void define_convolution(text *source, const plumb_layer *layer)
{
    text_define_type(source, "WEIGHT", layer->inputs[PLUMB_WEIGHTS].dtype);
    text_define_type(source, "V", is_int8(layer->inputs->dtype) ? PLUMB_INT32 : PLUMB_FLOAT32);
    text_define_activation(source, &layer->activation, false);
}

static bool fill_window(const plumb_layer *layer, window_arguments *p)
{
    const plumb_window *w = &layer->window;
    int absent = IMAGE_AXES - layer->output.rank;
    bool fits = true;
    p->groups = (int)w->groups;
    for (int axis = 0; axis < WINDOW_AXES; axis++) {
        int at = axis - absent;
        p->strides[axis] = at < 0 ? 1 : (int)w->strides[at];
        p->dilations[axis] = at < 0 ? 1 : (int)w->dilations[at];
        p->padding[axis] = at < 0 ? 0 : (int)w->padding[at];
        fits &= at < 0 || (w->strides[at] | w->sizes[at] * w->dilations[at] |
                           MAX(w->padding[at], -w->padding[at])) < 1 << 24;
    }
    return fits && image_of(layer->inputs, &p->input) && image_of(&layer->output, &p->output);
}

static plumb_error *window_prepare(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic)
{
    bool pools = layer->kind == PLUMB_LAYER_POOL, last = tactic->output == PLUMB_CHANNELS_LAST;
    int lanes = pools && last ? lanes_for(layer->inputs, layer->output.dims[1]) : 1;
    window_arguments filled = {.count = operand_count(&layer->output) / lanes};
    view input, weights = {0};
    text source = {0};
    step *s;
    TRY(input_view(k, layer, 0, &input));
    if (!pools)
        TRY(input_view(k, layer, PLUMB_WEIGHTS, &weights));
    if (filled.count > INT32_MAX || !fill_window(layer, &filled) ||
        !image_of(&weights.shape, &filled.weights))
        return unsuited();
    text_add(&source, "#define WINDOW");
    for (int at = layer->output.rank - IMAGE_AXES; at < layer->output.rank - 2; at++)
        text_add(&source, " %d,", at < 0 ? 1 : (int)layer->window.sizes[at]);
    text_add(&source, "\n");
    text_define_type(&source, "T", input.shape.dtype);
    text_define_type(&source, "OUTPUT", layer->output.dtype);
    text_define(&source, "LANES", lanes);
    text_define(&source, "CHANNELS_LAST", last);
    text_define(&source, "TRANSPOSED", layer->kind == PLUMB_LAYER_DECONVOLUTION);
    if (pools)
        text_define(&source, "REDUCTION", layer->reduction);
    else
        define_convolution(&source, layer);
    TRY(launch_new(k, "window", &source, sizeof filled, filled.count, &s));
    window_arguments *p = memcpy(s->state, &filled, sizeof filled);
    launch_bind(s, &p->input.data, input.at);
    launch_bind(s, &p->weights.data, weights.at);
    launch_bind(s, &p->output.data, (place){AT_OUTPUT});
    return pools ? NULL : bind_finishing(k, layer, s, &p->finish);
}

const solver window_solver = {109, window_offer, window_prepare};
