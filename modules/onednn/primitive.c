/* oneDNN's primitives as tactics: each of its implementations, in each layout that it takes. */
#include "primitive.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <stdlib.h>

/* What changes from launch to launch stands first. */
enum { ARG_SOURCE, ARG_OUTPUT, ARG_SCRATCH, ARG_RESIDUAL };
enum { MOST_ARGS = 8 };

typedef struct {
    problem p;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t args[MOST_ARGS];
    int count;
    int32_t zero_point;
} primitive;

static plumb_error *check(dnnl_status_t status)
{
    if (status == dnnl_success)
        return NULL;
    if (status == dnnl_unimplemented)
        return unsuited();
    return host.error(status == dnnl_out_of_memory ? PLUMB_NO_MEMORY : PLUMB_RUNTIME,
                      "oneDNN failed: %s", dnnl_status2str(status));
}

static const char *name_of(const problem *p)
{
    const char *name = "";
    dnnl_primitive_desc_query(p->description, dnnl_query_impl_info_str, 0, (void *)&name);
    return name;
}

/* The digits are a hash of the implementation's name, and then the two layouts. */
static int64_t number_of(const problem *p, plumb_layout in, plumb_layout out)
{
    uint32_t hash = 2166136261;
    for (const char *c = name_of(p); *c; c++)
        hash = (hash ^ (uint8_t)*c) * 16777619;
    return (int64_t)(hash % 10000000) * 100 + (int64_t)in * 10 + out;
}

/* Its plain loops take hundreds of times as long as the others, so timing them would be most of a
 * build. They also hide inside wrappers, as in jit_uni_ncsp:conv+ref:any. */
static bool is_slow(const char *name)
{
    return strncmp(name, "ref", 3) == 0 || strstr(name, "+ref");
}

/* Its other int8 kernels saturate at 16 bits or halve the weights, on any CPU. */
static bool sums_bytes_exactly(const char *name)
{
    return strstr(name, "vnni") || strstr(name, "amx") || strstr(name, "avx10");
}

/* On a CPU with AVX-512, its int8 kernels for AVX2 can lose the channels past the last full vector
 * if they add a residual. That depends on what ran before, so checking the tactic does not show it.
 */
static bool loses_last_channels(const plumb_layer *layer, const char *name)
{
    const plumb_operand *output = &layer->output;
    int64_t channels = layer->kind == PLUMB_LAYER_MATMUL ? output->dims[output->rank - 1]
                                                         : output->dims[1] / layer->window.groups;
    return strstr(name, "avx2") && layer->inputs[PLUMB_RESIDUAL].dtype && channels % 8;
}

static void offer_layouts(const cpu *device, const plumb_layer *layer, plumb_layout in,
                          plumb_layout layout, bool slow, offers *out)
{
    problem p;
    for (bool more = problem_new(device, layer, in, layout, &p); more;
         more = dnnl_primitive_desc_next_impl(p.description) == dnnl_success) {
        if (!is_offered(out, number_of(&p, in, layout)) && (slow || !is_slow(name_of(&p))) &&
            (!is_quantized(layer) ||
             (sums_bytes_exactly(name_of(&p)) && !loses_last_channels(layer, name_of(&p)))))
            offer(out, number_of(&p, in, layout), layout, layout, "oneDNN %s", name_of(&p))
                ->inputs[PLUMB_SOURCE] = in;
    }
    problem_free(&p);
}

static void primitive_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    plumb_layout layouts[3];
    size_t first = out->count, outputs = image_layouts(device, &layer->output, layouts);
    size_t inputs = image_layouts(device, layer->inputs, layouts);
    bool slides = layer->kind <= PLUMB_LAYER_DECONVOLUTION || layer->kind == PLUMB_LAYER_POOL;
    for (size_t i = 0; i < (slides ? outputs : 1); i++)
        offer_layouts(device, layer, i < inputs ? layouts[i] : PLUMB_LINEAR, layouts[i], false,
                      out);
    if (out->count == first && layer->inputs->dtype == PLUMB_FLOAT32 &&
        (slides || layer->kind == PLUMB_LAYER_SOFTMAX))
        offer_layouts(device, layer, PLUMB_LINEAR, PLUMB_LINEAR, true, out);
}

static plumb_error *reorder(const kernel *k, const_dnnl_memory_desc_t from, void *source,
                            const_dnnl_memory_desc_t to, void *target)
{
    dnnl_engine_t engine = k->device->engine;
    dnnl_exec_arg_t args[] = {{DNNL_ARG_FROM}, {DNNL_ARG_TO}};
    dnnl_primitive_desc_t description = NULL;
    dnnl_primitive_t copy = NULL;
    dnnl_stream_t stream = NULL;
    dnnl_status_t status;
    if (!(status = dnnl_memory_create(&args[0].memory, from, engine, source)) &&
        !(status = dnnl_memory_create(&args[1].memory, to, engine, target)) &&
        !(status = dnnl_stream_create(&stream, engine, dnnl_stream_default_flags)) &&
        !(status =
              dnnl_reorder_primitive_desc_create(&description, from, engine, to, engine, NULL)) &&
        !(status = dnnl_primitive_create(&copy, description)))
        status = dnnl_primitive_execute(copy, stream, 2, args);
    dnnl_primitive_destroy(copy);
    dnnl_primitive_desc_destroy(description);
    dnnl_stream_destroy(stream);
    dnnl_memory_destroy(args[0].memory);
    dnnl_memory_destroy(args[1].memory);
    return check(status);
}

static plumb_error *pack_weights(kernel *k, const void *wanted, void *bytes)
{
    const primitive *state = k->state;
    float *given;
    TRY(weights_as_floats(k, !is_quantized(&k->layer), &given));
    plumb_error *err = reorder(k, state->p.descriptors[MD_GIVEN], given, wanted, bytes);
    pages_free(given, operand_count(&k->inputs[PLUMB_WEIGHTS]) * sizeof *given);
    return err;
}

static plumb_error *add_arg(kernel *k, int arg, const_dnnl_memory_desc_t layout, const void *data)
{
    primitive *state = k->state;
    state->args[state->count].arg = arg;
    return check(dnnl_memory_create(&state->args[state->count++].memory, layout, k->device->engine,
                                    (void *)data));
}

static plumb_error *add_vector(kernel *k, int arg, int64_t size, dnnl_data_type_t type,
                               const void *data)
{
    dnnl_memory_desc_t layout;
    TRY(check(dnnl_memory_desc_create_with_tag(&layout, 1, (dnnl_dims_t){size}, type, dnnl_a)));
    plumb_error *err = add_arg(k, arg, layout, data);
    dnnl_memory_desc_destroy(layout);
    return err;
}

static plumb_error *add_floats(kernel *k, int arg, size_t input)
{
    const float *floats;
    TRY(store_floats(k, input, &floats));
    return floats ? add_arg(k, arg, ((primitive *)k->state)->p.descriptors[MD_BIAS], floats) : NULL;
}

static plumb_error *add_weights(kernel *k)
{
    primitive *state = k->state;
    const_dnnl_memory_desc_t layout =
        dnnl_primitive_desc_query_md(state->p.description, dnnl_query_weights_md, 0);
    packing wanted = {&k->inputs[PLUMB_WEIGHTS], k->inputs[PLUMB_SCALE].constant,
                      .size = dnnl_memory_desc_get_size(layout), pack_weights, layout};
    const void *packed = NULL;
    TRY(check(dnnl_memory_desc_get_blob(NULL, &wanted.form_size, layout)));
    uint8_t *form = calloc(1, wanted.form_size);
    wanted.form = form;
    plumb_error *err =
        form ? check(dnnl_memory_desc_get_blob(form, &wanted.form_size, layout)) : no_memory();
    if (!err)
        err = store_packed(k, &wanted, &packed);
    free(form);
    return err ? err : add_arg(k, DNNL_ARG_WEIGHTS, layout, packed);
}

static plumb_error *add_product_args(kernel *k)
{
    primitive *state = k->state;
    const float *scale;
    if (k->inputs[PLUMB_RESIDUAL].dtype)
        TRY(add_arg(k, DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1,
                    state->p.descriptors[MD_OUTPUT], NULL));
    TRY(add_weights(k));
    TRY(add_floats(k, DNNL_ARG_BIAS, PLUMB_BIAS));
    if (!is_quantized(&k->layer))
        return NULL;
    TRY(store_floats(k, PLUMB_SCALE, &scale));
    TRY(add_vector(k, DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS,
                   operand_count(&k->inputs[PLUMB_SCALE]), dnnl_f32, scale));
    state->zero_point = k->layer.zero_point;
    return state->zero_point ? add_vector(k, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, 1, dnnl_s32,
                                          &state->zero_point)
                             : NULL;
}

static plumb_error *primitive_prepare(kernel *k)
{
    plumb_layout in = k->tactic.inputs[PLUMB_SOURCE], out = k->tactic.output;
    TRY(kernel_state(k, sizeof(primitive)));
    primitive *state = k->state;
    problem *p = &state->p;
    if (!problem_new(k->device, &k->layer, in, out, p))
        return unsuited();
    while (number_of(p, in, out) != k->tactic.tactic)
        if (dnnl_primitive_desc_next_impl(p->description) != dnnl_success)
            return unsuited();
    TRY(check(dnnl_primitive_create(&state->primitive, p->description)));
    const_dnnl_memory_desc_t scratch =
        dnnl_primitive_desc_query_md(p->description, dnnl_query_scratchpad_md, 0);
    k->scratch_size = dnnl_memory_desc_get_size(scratch);
    TRY(add_arg(k, DNNL_ARG_SRC, p->descriptors[MD_SOURCE], NULL));
    TRY(add_arg(k, DNNL_ARG_DST, p->descriptors[MD_OUTPUT], NULL));
    TRY(add_arg(k, DNNL_ARG_SCRATCHPAD, scratch, NULL));
    if (k->layer.kind == PLUMB_LAYER_NORM) {
        TRY(add_floats(k, DNNL_ARG_SCALE, 1));
        TRY(add_floats(k, DNNL_ARG_SHIFT, 2));
    }
    return k->layer.kind <= PLUMB_LAYER_MATMUL ? add_product_args(k) : NULL;
}

static plumb_error *primitive_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const primitive *state = k->state;
    void *residual = k->layer.kind <= PLUMB_LAYER_MATMUL ? where->inputs[PLUMB_RESIDUAL] : NULL;
    void *moving[] = {where->inputs[PLUMB_SOURCE], where->output, where->scratch, residual};
    for (int i = 0; i < (residual ? ARG_RESIDUAL + 1 : ARG_RESIDUAL); i++)
        TRY(check(dnnl_memory_set_data_handle(state->args[i].memory, moving[i])));
    return check(dnnl_primitive_execute(state->primitive, stream, state->count, state->args));
}

static void primitive_release(kernel *k)
{
    primitive *state = k->state;
    for (int i = 0; i < state->count; i++)
        dnnl_memory_destroy(state->args[i].memory);
    dnnl_primitive_destroy(state->primitive);
    problem_free(&state->p);
}

const solver onednn_solver = {
    1, true, primitive_offer, primitive_prepare, primitive_run, primitive_release};
