#include "graph/weight_plan.h"

#include <inttypes.h>

#include "graph/graphdef.h"

static plumb_error *emptied_copy(weight_plan *plan, const onnx_tensor *tensor, onnx_tensor **out)
{
    TRY(ARENA_NEW(plan->pool, *out, 1));
    **out =
        (onnx_tensor){tensor->head, tensor->name, tensor->dims, tensor->dtype, .doc = tensor->doc};
    (*out)->head.present &= ~(uint64_t)(1 << ONNX_TENSOR_RAW | 1 << ONNX_TENSOR_LOCATION);
    plan->stand_ins[tensor->index] = *out;
    return NULL;
}

plumb_error *weight_plan_new(arena *pool, const plumb_model *model, weight_plan *out)
{
    TRY(model_require_onnx(model));
    *out = (weight_plan){pool, model};
    TRY(ARENA_NEW(pool, out->stand_ins, model->tensors.count));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const onnx_tensor *tensor = model->tensors.items[i];
        onnx_tensor *inside;
        if (tensor->is_external && tensor->file) {
            TRY(emptied_copy(out, tensor, &inside));
            inside->raw = tensor->bytes;
        }
    }
    return NULL;
}

static plumb_error *add_entry(arena *pool, onnx_tensor *tensor, const char *key, const char *value)
{
    onnx_entry *entry = value ? pb_new(pool, &onnx_entry_schema) : NULL;
    if (!entry)
        return error_no_memory();
    entry->key = key;
    entry->value = value;
    return LIST_ADD(pool, &tensor->external, entry);
}

plumb_error *weight_plan_outside(weight_plan *plan, const onnx_tensor *tensor, const char *location,
                                 uint64_t offset, uint64_t length)
{
    onnx_tensor *outside;
    TRY(emptied_copy(plan, tensor, &outside));
    outside->is_external = 1;
    TRY(add_entry(plan->pool, outside, "location", location));
    TRY(add_entry(plan->pool, outside, "offset", arena_printf(plan->pool, "%" PRIu64, offset)));
    return add_entry(plan->pool, outside, "length", arena_printf(plan->pool, "%" PRIu64, length));
}

typedef struct {
    const weight_plan *plan;
    byte_sink *take;
    void *sink;
    const blob *source; /* Of the tensor that is being written. */
} encoding;

static const void *stand_in_for(void *context, const pb_schema *schema, const void *message)
{
    encoding *e = context;
    const onnx_tensor *tensor = message;
    if (schema != &onnx_tensor_schema)
        return message;
    e->source = tensor->file ? tensor->file->bytes : NULL;
    return e->plan->stand_ins[tensor->index] ? e->plan->stand_ins[tensor->index] : message;
}

/* A mapped weight leaves memory as it is written. */
static void take_and_evict(void *context, span bytes)
{
    const encoding *e = context;
    bool mapped = e->source && (uintptr_t)bytes.data - (uintptr_t)e->source->data < e->source->size;
    while (bytes.size) {
        span piece = {bytes.data, MIN(bytes.size, 16 << 20)};
        e->take(e->sink, piece);
        if (mapped)
            blob_evict(e->source, piece);
        bytes = span_from(bytes, piece.size);
    }
}

uint64_t weight_plan_encode(const weight_plan *plan, byte_sink *take, void *sink)
{
    encoding e = {plan, take, sink};
    return pb_encode(&(pb_encoder){take ? take_and_evict : NULL, &e, stand_in_for, &e},
                     &onnx_model_schema, plan->model->proto);
}

static plumb_error *collect_weights(arena *pool, const onnx_graph *graph, weight_list *out)
{
    for (size_t i = 0; i < graph->initializers.count; i++)
        TRY(LIST_ADD(pool, out, graph->initializers.items[i]));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const onnx_node *node = graph->nodes.items[i];
        for (size_t a = 0; a < node->attributes.count; a++) {
            const onnx_attribute *attribute = node->attributes.items[a];
            const onnx_graph *inner;
            if (attribute->tensor && onnx_is_constant(node))
                TRY(LIST_ADD(pool, out, attribute->tensor));
            for (size_t g = 0; (inner = onnx_subgraph(attribute, g)); g++)
                TRY(collect_weights(pool, inner, out));
        }
    }
    return NULL;
}

plumb_error *model_movable_weights(arena *pool, const plumb_model *model, weight_list *out)
{
    *out = (weight_list){0};
    return collect_weights(pool, model->proto->graph, out);
}
