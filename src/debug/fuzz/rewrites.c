/* The passes that a random graph goes through. */
#include "debug/fuzz/fuzz.h"
#include "debug/rounding.h"
#include "ops/draw.h"
#include "passes/passes.h"

typedef struct {
    arena *pool;
    const random_graph *graph;
    uint64_t stream;
} passing;

plumb_error *values_named(arena *pool, const random_graph *graph, plumb_names names, size_t samples,
                          plumb_data **out)
{
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, out));
    for (size_t s = 0; s < samples; s++) {
        plumb_tensors *some;
        TRY(data_next_iteration(*out, &some));
        for (size_t i = 0; i < names.count; i++) {
            const plumb_tensor *value =
                plumb_tensors_find(plumb_data_iteration(graph->values, 0, s), names.items[i]);
            TRY(value ? plumb_tensors_set(some, names.items[i], value)
                      : error_invalid("the graph had no '%s'", names.items[i]));
        }
    }
    return NULL;
}

static plumb_error *sanitize(const passing *p, plumb_sanitize_options options, rewritten *out)
{
    options.size = sizeof options;
    TRY(plumb_model_sanitize(p->graph->model, &options, &out->model));
    return model_keep(p->pool, out->model);
}

static plumb_error *clean_up(passing *p, rewritten *out)
{
    return sanitize(p, (plumb_sanitize_options){.cleanup = true}, out);
}

static plumb_error *fold(passing *p, rewritten *out)
{
    return sanitize(p, (plumb_sanitize_options){.fold_constants = true}, out);
}

static plumb_error *fix_shapes(passing *p, rewritten *out)
{
    plumb_names names = plumb_model_inputs(p->graph->model);
    plumb_tensor_spec *specs;
    bool open = false;
    TRY(ARENA_NEW(p->pool, specs, names.count));
    for (size_t i = 0; i < names.count; i++) {
        const plumb_tensor *fed[2];
        for (size_t s = 0; s < 2; s++)
            fed[s] =
                plumb_tensors_find(plumb_data_iteration(p->graph->values, 0, s), names.items[i]);
        specs[i] =
            (plumb_tensor_spec){names.items[i], .has_shape = true, fed[0]->rank, fed[0]->dims};
        open |= !tensor_same_shape(fed[0], fed[1]);
    }
    out->samples = 1;
    return open ? sanitize(p,
                           (plumb_sanitize_options){
                               .inputs = specs, names.count, .fold_constants = true},
                           out)
                : NULL;
}

/* From an output back to a tensor that lies a few nodes before it. */
static plumb_error *extract(passing *p, rewritten *out)
{
    const plumb_tensors *seen = plumb_data_iteration(p->graph->values, 0, 0);
    op_program *program;
    out->samples = 1; /* Sizes that inference cannot tell are fixed as they were seen. */
    TRY(program_build(p->pool, p->graph->model, &program));
    const slot_list *outputs = &program->main->outputs;
    const op_slot *last = outputs->items[draw_bits(&p->stream) % outputs->count], *first = last;
    for (size_t hops = 1 + draw_bits(&p->stream) % 4; first->producer && hops--;) {
        const op_step *step = first->producer;
        for (size_t i = step_read_count(step); i-- > 0;) {
            const op_slot *slot = step_read(step, i);
            first = slot && slot->producer && plumb_tensors_find(seen, slot->name) ? slot : first;
        }
    }
    plumb_extract_options options = {sizeof options,
                                     &(plumb_tensor_spec){first->name},
                                     &(plumb_tensor_spec){last->name},
                                     first != last,
                                     1,
                                     seen};
    TRY(plumb_model_extract(p->graph->model, &options, &out->model));
    return model_keep(p->pool, out->model);
}

static bool has_float32(const passing *p, bool in_product)
{
    static const char *const products[] = {"Conv", "ConvTranspose", "Gemm", "MatMul"};
    const node_list *nodes = &p->graph->model->proto->graph->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        const plumb_tensor *result = plumb_tensors_find(
            plumb_data_iteration(p->graph->values, 0, 0), nodes->items[i]->outputs.items[0]);
        bool fits = !in_product;
        for (size_t k = 0; k < COUNT_OF(products); k++)
            fits |= strcmp(nodes->items[i]->op, products[k]) == 0;
        if (fits && result && result->dtype == PLUMB_FLOAT32)
            return true;
    }
    return false;
}

static plumb_error *to_half(const passing *p, plumb_dtype dtype, rewritten *out)
{
    plumb_precision_options options = {sizeof options, out->lowered_to = dtype};
    if (!has_float32(p, false))
        return NULL;
    TRY(model_to_half(p->graph->model, &options, NULL, &out->model));
    return model_keep(p->pool, out->model);
}

static plumb_error *to_float16(passing *p, rewritten *out)
{
    return to_half(p, PLUMB_FLOAT16, out);
}

static plumb_error *to_bfloat16(passing *p, rewritten *out)
{
    return to_half(p, PLUMB_BFLOAT16, out);
}

/* Every value is at hand, so no runtime has a part in what the graph becomes. */
static plumb_error *calibrate(void *context, const plumb_model *model, plumb_names tensors,
                              float *scales)
{
    const plumb_tensors *values =
        plumb_data_iteration(((const passing *)context)->graph->values, 0, 0);
    (void)model;
    for (size_t i = 0; i < tensors.count; i++) {
        const plumb_tensor *value = plumb_tensors_find(values, tensors.items[i]);
        double least, most;
        if (!value)
            return error_invalid("the graph had no '%s'", tensors.items[i]);
        TRY(tensor_magnitudes(value, &least, &most));
        scales[i] = most / INT8_MAX > 0x1p-126 ? (float)(most / INT8_MAX) : 1;
    }
    return NULL;
}

static plumb_error *to_int8(passing *p, rewritten *out)
{
    plumb_precision_options options = {sizeof options, out->lowered_to = PLUMB_INT8};
    const node_list *nodes = &p->graph->model->proto->graph->nodes;
    for (size_t i = 0; i < nodes->count; i++)
        if (strcmp(nodes->items[i]->op, "DequantizeLinear") == 0)
            return NULL;
    out->samples = 1; /* A scale for both may be far too large for one. */
    if (!has_float32(p, true))
        return NULL;
    TRY(model_to_int8(p->graph->model, &(quantizing){&options, calibrate, p}, &out->model));
    return model_keep(p->pool, out->model);
}

static const struct {
    const char *name;
    plumb_error *(*apply)(passing *p, rewritten *out);
} passes[PASS_COUNT] = {
    {"cleanup", clean_up}, {"fold", fold},        {"shapes", fix_shapes}, {"extract", extract},
    {"fp16", to_float16},  {"bf16", to_bfloat16}, {"int8", to_int8},
};

const char *pass_name(size_t pass)
{
    return passes[pass].name;
}

plumb_error *pass_apply(arena *pool, size_t pass, const random_graph *graph, uint64_t seed,
                        rewritten *out)
{
    *out = (rewritten){.samples = plumb_data_iteration_count(graph->values, 0)};
    return passes[pass].apply(&(passing){pool, graph, seed}, out);
}

typedef struct {
    arena *pool;
    name_map sizes; /* Of the symbols, in one iteration. */
} binding;

static plumb_error *check_declaration(binding *b, const onnx_value *declared,
                                      const plumb_tensor *value)
{
    const onnx_tensor_type *type = declared->type ? declared->type->tensor : NULL;
    if (!type || !value || !type->shape)
        return NULL;
    bool holds = type->dtype == value->dtype && type->shape->dims.count == (size_t)value->rank;
    for (int axis = 0; holds && axis < value->rank; axis++) {
        const onnx_dim *dim = type->shape->dims.items[axis];
        const char *symbol = onnx_dim_symbol(dim);
        if (symbol && !map_has(&b->sizes, symbol))
            TRY(map_set(b->pool, &b->sizes, symbol, (size_t)value->dims[axis]));
        int64_t size = symbol ? (int64_t)map_get(&b->sizes, symbol) : onnx_dim_size(dim);
        holds = size < 0 || size == value->dims[axis];
    }
    if (holds)
        return NULL;
    buffer text = {0};
    buffer_printf(&text, "'%s' is declared as %s ", declared->name,
                  plumb_dtype_name(onnx_dtype(type->dtype)));
    onnx_shape_text(&text, type->shape);
    buffer_puts(&text, ", and is ");
    tensor_describe(&text, value);
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *check_declarations(arena *pool, const random_graph *graph, const rewritten *after)
{
    const onnx_graph *main = after->model->proto->graph;
    const value_list *lists[] = {&main->inputs, &main->values, &main->outputs};
    for (size_t s = 0; !after->lowered_to && s < after->samples; s++) {
        const plumb_tensors *values = plumb_data_iteration(graph->values, 0, s);
        binding b = {pool};
        for (size_t l = 0; l < COUNT_OF(lists); l++)
            for (size_t i = 0; i < lists[l]->count; i++)
                TRY(check_declaration(&b, lists[l]->items[i],
                                      plumb_tensors_find(values, lists[l]->items[i]->name)));
    }
    return NULL;
}
