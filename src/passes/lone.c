#include "passes/lone.h"

#include "base/digest.h"
#include "graph/build.h"
#include "passes/declare.h"

const char *lone_name(arena *pool, const op_step *step, size_t index, bool output)
{
    /* A body's own names could hide short ones. */
    if (step->bodies.count && !step->function)
        return output ? step->out.items[index]->name : step_read(step, index)->name;
    return arena_printf(pool, "%c%zu", output ? 'o' : 'i', index);
}

static plumb_error *add_read(plumb_model *model, const char *name, const op_value *value, bool open,
                             bool constants)
{
    onnx_graph *graph = model->proto->graph;
    op_value type = value_type(value);
    onnx_value *input;
    if (constants && value->kind == VALUE_TENSOR && value_is_constant(value)) {
        plumb_tensor *tensor;
        onnx_tensor *weight;
        TRY(value_to_tensor(value, value->dtype, &tensor));
        TRY(tensor_keep(&model->pool, tensor));
        TRY(weight_new(model, name, tensor, &weight));
        return LIST_ADD(&model->pool, &graph->initializers, weight);
    }
    for (int axis = 0; open && axis < type.rank; axis++)
        type.dims[axis] = DIM_UNKNOWN;
    TRY(declaration_new(model, name, &input));
    TRY(type_of_value(model, NULL, &type, &input->type));
    return LIST_ADD(&model->pool, &graph->inputs, input);
}

static plumb_error *wire(plumb_model *model, const op_step *step, const op_value *reads, bool open,
                         bool constants)
{
    onnx_graph *graph = model->proto->graph;
    onnx_node *node = graph->nodes.items[0];
    name_map added = {0};
    for (size_t i = 0; i < step_read_count(step); i++) {
        const char *name =
            step_read(step, i) && reads[i].kind ? lone_name(&model->pool, step, i, false) : "";
        if (!name)
            return error_no_memory();
        if (i < step->in.count)
            node->inputs.items[i] = name;
        if (!*name || map_has(&added, name))
            continue;
        TRY(map_set(&model->pool, &added, name, 0));
        TRY(add_read(model, name, &reads[i], open, constants));
    }
    for (size_t i = 0; i < step->out.count; i++) {
        onnx_value *output;
        if (!step->out.items[i])
            continue;
        if (!(node->outputs.items[i] = lone_name(&model->pool, step, i, true)))
            return error_no_memory();
        TRY(declaration_new(model, node->outputs.items[i], &output));
        TRY(LIST_ADD(&model->pool, &graph->outputs, output));
    }
    return NULL;
}

plumb_error *lone_model(arena *pool, const op_program *program, const op_step *step,
                        const op_value *reads, bool open, bool constants, plumb_model **out)
{
    onnx_node node = *step->node, *nodes[] = {&node};
    onnx_graph graph = {.name = "node", .nodes = {nodes, 1}};
    onnx_model proto = {.ir_version = MAX(program->model->proto->ir_version, 4),
                        .opsets = program->model->proto->opsets,
                        .graph = &graph};
    node.name = "";
    node.head.unknown = (span_list){0};
    if (step->bodies.count)
        proto.functions = program->model->proto->functions;
    TRY(model_copy(program->model, &proto, out));
    TRY(model_keep(pool, *out));
    TRY(model_set_opset(*out, node.domain, MAX(step->opset, 1)));
    TRY(wire(*out, step, reads, open, constants));
    return model_index(*out);
}

enum { LARGEST_HASHED = 1024 };

typedef struct {
    size_t first_weight; /* Among the model's tensors. Those before it are in the node itself. */
    onnx_tensor stand_in;
} hashing;

static const void *without_large_values(void *context, const pb_schema *schema, const void *message)
{
    const onnx_tensor *tensor = message;
    hashing *h = context;
    if (schema != &onnx_tensor_schema || tensor->index < h->first_weight ||
        tensor->bytes.size <= LARGEST_HASHED)
        return message;
    h->stand_in = (onnx_tensor){.name = tensor->name, tensor->dims, tensor->dtype};
    return &h->stand_in;
}

plumb_error *lone_key(arena *pool, const plumb_model *model, const char **out)
{
    hashing h = {model->tensors.count - model->proto->graph->initializers.count};
    digest hash = {0};
    pb_encode(&(pb_encoder){digest_take, &hash, without_large_values, &h}, &onnx_model_schema,
              model->proto);
    *out = digest_text(pool, &hash);
    return *out ? NULL : error_no_memory();
}
