#include "graph/build.h"

static plumb_error *copy_name(plumb_model *model, const char *name, const char **out)
{
    return (*out = arena_string(&model->pool, name)) ? NULL : error_no_memory();
}

plumb_error *node_new(plumb_model *model, const char *op, const char *name, onnx_node **out)
{
    if (!(*out = pb_new(&model->pool, &onnx_node_schema)))
        return error_no_memory();
    TRY(copy_name(model, op, &(*out)->op));
    return copy_name(model, name, &(*out)->name);
}

void node_unset(onnx_node *node, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < node->attributes.count; i++)
        if (strcmp(node->attributes.items[i]->name, name) != 0)
            node->attributes.items[kept++] = node->attributes.items[i];
    node->attributes.count = kept;
}

plumb_error *node_set(plumb_model *model, onnx_node *node, const char *name, attribute_type type,
                      onnx_attribute **out)
{
    if (!(*out = pb_new(&model->pool, &onnx_attribute_schema)))
        return error_no_memory();
    (*out)->type = type;
    /* A single value is written even if it is zero. Its field's number follows the type's. */
    (*out)->head.present = type <= ATTRIBUTE_STRING ? (uint64_t)2 << type : 0;
    TRY(copy_name(model, name, &(*out)->name));
    node_unset(node, name);
    return LIST_ADD(&model->pool, &node->attributes, *out);
}

plumb_error *node_set_int(plumb_model *model, onnx_node *node, const char *name, int64_t value)
{
    onnx_attribute *attribute;
    TRY(node_set(model, node, name, ATTRIBUTE_INT, &attribute));
    attribute->integer = value;
    return NULL;
}

plumb_error *node_set_text(plumb_model *model, onnx_node *node, const char *name, const char *text)
{
    onnx_attribute *attribute;
    TRY(node_set(model, node, name, ATTRIBUTE_STRING, &attribute));
    TRY(copy_name(model, text, &text));
    attribute->text = span_of(text);
    return NULL;
}

static plumb_error *fill_weight(plumb_model *model, onnx_tensor *weight, const plumb_tensor *value)
{
    weight_file *file;
    const void *data;
    TRY(tensor_keep(&model->pool, plumb_tensor_retain(value)));
    TRY(ARENA_NEW(&model->pool, file, 1));
    weight->file = file;
    weight->dtype = value->dtype;
    weight->dims = (int_list){0};
    for (int axis = 0; axis < value->rank; axis++)
        TRY(LIST_ADD(&model->pool, &weight->dims, value->dims[axis]));
    if (value->source.codec || value->dtype == PLUMB_STRING) {
        TRY(plumb_tensor_data(value, &data));
        file->bytes = value->copy ? value->copy : value->source.owner;
    } else {
        data = value->source.stored.data + value->source.skip;
        file->bytes = value->source.owner;
    }
    /* A view of a file that the model came from can be handed to a runtime as such. */
    for (const plumb_model *from = model; from; from = from->origin)
        weight->file = from->file.bytes == file->bytes ? &from->file : weight->file;
    for (size_t i = 0; value->dtype == PLUMB_STRING && i < value->count; i++) {
        const plumb_string *text = (const plumb_string *)data + i;
        TRY(LIST_ADD(&model->pool, &weight->strings,
                     (span){(const uint8_t *)text->data, text->size}));
    }
    /* OpenVINO takes a weight without any data for an input, even if it has no elements. */
    if (value->dtype != PLUMB_STRING)
        weight->head.present |= 1 << ONNX_TENSOR_RAW;
    if (value->dtype != PLUMB_STRING && value->size)
        weight->raw = weight->bytes = (span){data, value->size};
    return NULL;
}

plumb_error *weight_set(plumb_model *model, onnx_tensor *weight, const plumb_tensor *value)
{
    *weight = (onnx_tensor){weight->head,        weight->name,       weight->dims,
                            weight->dtype,       .doc = weight->doc, .index = weight->index,
                            .file = &model->file};
    weight->head.present &= ~(uint64_t)(1 << ONNX_TENSOR_RAW | 1 << ONNX_TENSOR_LOCATION);
    return value ? fill_weight(model, weight, value) : NULL;
}

plumb_error *weight_alias(plumb_model *model, const char *name, const onnx_tensor *weight,
                          onnx_tensor **out)
{
    TRY(ARENA_NEW(&model->pool, *out, 1));
    **out = *weight;
    (*out)->index = model->tensors.count;
    TRY(copy_name(model, name, &(*out)->name));
    return LIST_ADD(&model->pool, &model->tensors, *out);
}

plumb_error *weight_new(plumb_model *model, const char *name, const plumb_tensor *value,
                        onnx_tensor **out)
{
    TRY(weight_alias(model, name, &(onnx_tensor){0}, out));
    return fill_weight(model, *out, value);
}

plumb_error *declaration_new(plumb_model *model, const char *name, onnx_value **out)
{
    if (!(*out = pb_new(&model->pool, &onnx_value_schema)))
        return error_no_memory();
    return copy_name(model, name, &(*out)->name);
}

plumb_error *tensor_type_new(plumb_model *model, plumb_dtype dtype, int rank, const int64_t *dims,
                             const char *const *symbols, onnx_type **out)
{
    arena *pool = &model->pool;
    onnx_tensor_type *type;
    TRY(ARENA_NEW(pool, type, 1));
    type->dtype = dtype;
    if (rank >= 0)
        TRY(ARENA_NEW(pool, type->shape, 1));
    for (int axis = 0; axis < rank; axis++) {
        onnx_dim *dim;
        TRY(ARENA_NEW(pool, dim, 1));
        dim->symbol = "";
        if (dims[axis] >= 0) {
            dim->value = dims[axis];
            dim->head.present = 1 << ONNX_DIM_VALUE;
        } else if (symbols && symbols[axis]) {
            TRY(copy_name(model, symbols[axis], &dim->symbol));
        }
        TRY(LIST_ADD(pool, &type->shape->dims, dim));
    }
    TRY(ARENA_NEW(pool, *out, 1));
    (*out)->tensor = type;
    return NULL;
}

plumb_error *model_set_opset(plumb_model *model, const char *domain, int version)
{
    opset_list *opsets = &model->proto->opsets;
    onnx_opset *opset = NULL;
    for (size_t i = 0; i < opsets->count; i++)
        if (strcmp(onnx_domain(opsets->items[i]->domain), onnx_domain(domain)) == 0)
            (opset = opsets->items[i])->version = version;
    if (opset)
        return NULL;
    TRY(ARENA_NEW(&model->pool, opset, 1));
    opset->version = version;
    TRY(copy_name(model, domain, &opset->domain));
    return LIST_ADD(&model->pool, opsets, opset);
}
