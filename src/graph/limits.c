#include "graph/limits.h"

/* Messages quote names, and attributes and opsets are looked up one by one. Without these, a file
 * could cost the square of its size. */
enum { LONGEST_NAME = 32768, MOST_ATTRIBUTES = 1024, MOST_OPSETS = 1024 };

static plumb_error *check_message(const pb_schema *schema, const void *message);

static plumb_error *check_field(const pb_field *field, const void *message)
{
    size_t count = pb_count(field, message);
    if (field->schema == &onnx_attribute_schema && count > MOST_ATTRIBUTES)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "a node or a function has %zu attributes, past the limit of %d",
                               count, MOST_ATTRIBUTES);
    for (size_t i = 0; i < count; i++) {
        pb_value value = pb_load(field, message, i);
        if (field->type == PB_STRING && value.text && strlen(value.text) > LONGEST_NAME)
            return plumb_error_new(
                PLUMB_UNSUPPORTED,
                "the name that starts '%.40s' has %zu bytes, past the limit of %d; shorten it",
                value.text, strlen(value.text), LONGEST_NAME);
        if (field->type == PB_MESSAGE && value.message)
            TRY(check_message(field->schema, value.message));
    }
    return NULL;
}

/* An entry of metadata is no name, and may hold a whole vocabulary. */
static plumb_error *check_message(const pb_schema *schema, const void *message)
{
    for (const pb_field *field = schema->fields; field->number; field++)
        if (field->type == PB_STRING ||
            (field->type == PB_MESSAGE && field->schema != &onnx_entry_schema))
            TRY(check_field(field, message));
    return NULL;
}

plumb_error *onnx_check_limits(const onnx_model *model)
{
    size_t opsets = model->opsets.count;
    for (size_t i = 0; i < model->functions.count; i++)
        opsets = MAX(opsets, model->functions.items[i]->opsets.count);
    if (opsets > MOST_OPSETS)
        return plumb_error_new(PLUMB_UNSUPPORTED, "it imports %zu opsets, past the limit of %d",
                               opsets, MOST_OPSETS);
    return check_message(&onnx_model_schema, model);
}
