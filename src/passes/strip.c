/* Models without their weights, marked in the way that TensorRT reads. */
#include "base/text.h"
#include "ops/draw.h"
#include "passes/sparsity.h"
#include "passes/weight_pass.h"

#define DENSE_MARK STRIPPED_MARK "/"
#define SPARSE_MARK STRIPPED_MARK "/SPARSE_2_4"

enum { SMALLEST_TABLE = 1024 };

/* The weight that an input of a step stands for, if its values decide no shape. Or NULL. */
static const op_slot *strippable(const op_step *step, size_t input)
{
    const op_slot *slot = step->in.items[input];
    const op_step *source = slot ? slot->producer : NULL;
    if (source && step_is_product(step) && step_is(source, "Transpose"))
        source = (slot = source->in.items[0])->producer;
    if (source && step_is_product(step) && step_is(source, "DequantizeLinear")) {
        source = source->in.items[0]->producer;
        slot = source && step_is(source, "QuantizeLinear") ? source->in.items[0] : NULL;
    }
    if (!slot || !slot->weight || slot->weight->dtype == PLUMB_UINT8 ||
        !onnx_tensor_size(slot->weight))
        return NULL;
    size_t count = onnx_tensor_size(slot->weight) * 8 /
                   (size_t)dtype_of(onnx_dtype(slot->weight->dtype))->bits;
    bool table =
        (step_is(step, "Gather") || (step_is(step, "Slice") && !input)) && count >= SMALLEST_TABLE;
    bool foreign =
        !step->function && (*onnx_domain(step->node->domain) || !op_rows("", step->node->op));
    return step_is_product(step) || table || foreign ? slot : NULL;
}

static bool is_stripped(const onnx_tensor *weight)
{
    return span_starts(weight->doc, STRIPPED_MARK);
}

static bool ends_with(span text, const char *end)
{
    return text.size >= strlen(end) && span_starts(span_from(text, text.size - strlen(end)), end);
}

static plumb_error *mark_model(plumb_model *model)
{
    span *doc = &model->proto->doc;
    buffer text = {0};
    if (ends_with(*doc, STRIPPED_MARK))
        return NULL;
    if (doc->size)
        buffer_add(&text, doc->data, doc->size);
    buffer_puts(&text, doc->size ? "-" STRIPPED_MARK : STRIPPED_MARK);
    doc->size = text.size;
    doc->data = (const uint8_t *)buffer_finish(&text, &model->pool);
    return doc->data ? NULL : error_no_memory();
}

static plumb_error *strip(const weight_pass *pass)
{
    editor *e = pass->e;
    size_t stripped = 0;
    for (size_t i = 0; i < e->program->steps.count; i++) {
        const op_step *step = e->program->steps.items[i];
        for (size_t k = 0; k < step->in.count; k++) {
            const op_slot *slot = strippable(step, k);
            bool sparse = false;
            if (!slot || pass->excluded[slot->index] || is_stripped(slot->weight))
                continue;
            TRY(error_if_stopped(pass->options.stop));
            if (pass->axes[slot->index] >= 0 && slot->weight->file)
                TRY(weight_is_sparse(slot->weight, pass->axes[slot->index], &sparse));
            TRY(weight_set(e->model, slot->weight, NULL));
            slot->weight->head.present |= 1 << ONNX_TENSOR_RAW;
            slot->weight->doc = span_of(sparse ? SPARSE_MARK : DENSE_MARK);
            stripped++;
        }
    }
    observe_log(pass->options.observer, stripped ? PLUMB_LOG_INFO : PLUMB_LOG_WARNING,
                "Stripped %zu weight%s", stripped, text_plural(stripped));
    return stripped ? mark_model(e->model) : NULL;
}

plumb_error *plumb_model_strip(const plumb_model *model, const plumb_weight_options *options,
                               plumb_model **out)
{
    return weight_pass_run(model, strip, options, out);
}

/* Wide integers are likely to be indices, and stay 0. */
static plumb_error *draw_weight(editor *e, const onnx_tensor *weight, uint64_t stream,
                                plumb_tensor **out)
{
    plumb_dtype dtype = onnx_dtype(weight->dtype);
    bool real = dtype_of(dtype)->kind == KIND_FLOAT;
    uint8_t *data;
    if (!dtype_is_real(dtype))
        return error_invalid("it holds %s, which cannot be drawn", plumb_dtype_name(dtype));
    TRY(tensor_alloc(dtype, (int)MIN(weight->dims.count, INT32_MAX), weight->dims.items, out,
                     &data));
    for (size_t i = 0; (real || dtype_of(dtype)->bits <= 8) && i < (*out)->count; i++)
        element_set(dtype, data, i, real ? draw_normal(&stream) : round(draw_normal(&stream)));
    return tensor_keep(&e->pool, *out);
}

static plumb_error *refill(editor *e, onnx_tensor *weight, int axis)
{
    plumb_tensor *tensor = NULL;
    TRY(draw_weight(e, weight, (uint64_t)weight->index << 40, &tensor));
    if (span_starts(weight->doc, SPARSE_MARK) && axis >= 0 && tensor->dims[axis] % 4 == 0) {
        TRY(tensor_prune(tensor, axis, &tensor));
        TRY(tensor_keep(&e->pool, tensor));
    }
    weight->doc = (span){0};
    weight->head.present &= ~(uint64_t)(1 << ONNX_TENSOR_DOC);
    return weight_set(e->model, weight, tensor);
}

static plumb_error *reconstruct(const weight_pass *pass)
{
    editor *e = pass->e;
    span *doc = &e->model->proto->doc;
    size_t filled = 0, left = 0;
    for (size_t i = 0; i < e->program->slots.count; i++) {
        onnx_tensor *weight = e->program->slots.items[i]->weight;
        if (!weight || !is_stripped(weight))
            continue;
        TRY(error_if_stopped(pass->options.stop));
        left += pass->excluded[i];
        filled += !pass->excluded[i];
        if (!pass->excluded[i])
            TRY(plumb_error_wrap(refill(e, weight, pass->axes[i]), "weight '%s'", weight->name));
    }
    if (!left && ends_with(*doc, STRIPPED_MARK))
        doc->size -= strlen(STRIPPED_MARK) + ends_with(*doc, "-" STRIPPED_MARK);
    observe_log(pass->options.observer, filled ? PLUMB_LOG_INFO : PLUMB_LOG_WARNING,
                "Filled %zu stripped weight%s with random numbers", filled, text_plural(filled));
    return NULL;
}

plumb_error *plumb_model_reconstruct(const plumb_model *model, const plumb_weight_options *options,
                                     plumb_model **out)
{
    return weight_pass_run(model, reconstruct, options, out);
}
