#include "protocol/codec.h"

#include "format/protobuf_text.h"
#include "protocol/values.h"

/* Apart from its tensors' elements, a message is small. These keep a false one from swelling. */
enum { MOST_JSON_VALUES = 1 << 16, MOST_DECODED_BYTES = 96 << 20, MOST_KNOWN_BYTES = 1024 };

static bool infers(message_kind kind)
{
    return kind.call == RPC_INFER || kind.call == RPC_STREAM;
}

static const pb_schema *schema_of(message_kind kind)
{
    return kind.reply ? rpcs[kind.call].reply : rpcs[kind.call].request;
}

/* NULL for a stream's reply that has only an error. */
static infer_message *infer_part(message_kind kind, void *message)
{
    return kind.call == RPC_STREAM && kind.reply ? ((stream_reply *)message)->infer_response
                                                 : message;
}

static bool is_in_region(const wire_tensor *tensor)
{
    return parameter_get(&tensor->parameters, "shared_memory_region");
}

/* `tail` is what is left of the binary data, and `raw` counts the entries that are used. */
static plumb_error *unpack(arena *pool, message_kind kind, blob *body, const infer_message *message,
                           span *tail, size_t *raw, wire_tensor *tensor)
{
    size_t size = SIZE_MAX;
    bool inside =
        kind.grpc ? tensor->contents && tensor->contents->head.present : tensor->data.size;
    TRY(parameter_to_size(&tensor->parameters, "binary_data_size", &size));
    if (is_in_region(tensor)) {
        *raw += kind.reply;
        return inside || size != SIZE_MAX
                   ? error_invalid("it is in shared memory, and so cannot have data too")
                   : NULL;
    }
    if (inside && (kind.grpc ? message->raw.count : size != SIZE_MAX))
        return error_invalid("it has both binary data and its own; send one of them");
    if (kind.grpc && message->raw.count)
        return *raw < message->raw.count
                   ? values_from_raw(pool, body, message->raw.items[(*raw)++], tensor)
                   : error_invalid("the raw contents have no entry for it");
    if (kind.grpc)
        return values_from_contents(pool, tensor);
    if (!pb_has(&tensor->head, TENSOR_SHAPE))
        return error_invalid("it has no shape");
    if (size == SIZE_MAX)
        return values_from_json(pool, tensor);
    if (size > tail->size)
        return error_invalid("its binary_data_size is %zu, and %zu bytes are left after the JSON, "
                             "whose own size is in " JSON_SIZE_HEADER,
                             size, tail->size);
    span bytes = {tail->data, size};
    *tail = span_from(*tail, size);
    return values_from_raw(pool, body, bytes, tensor);
}

static plumb_error *unpack_all(arena *pool, message_kind kind, blob *body, span tail,
                               infer_message *message)
{
    const wire_list *tensors = kind.reply ? &message->outputs : &message->inputs;
    size_t raw = 0;
    for (size_t i = 0; i < tensors->count; i++)
        TRY(plumb_error_wrap(unpack(pool, kind, body, message, &tail, &raw, tensors->items[i]),
                             "%s '%.200s'", kind.reply ? "output" : "input",
                             tensors->items[i]->name));
    if (tail.size || raw < message->raw.count)
        return error_invalid("there is more binary data than the tensors take");
    return NULL;
}

static plumb_error *read_json(arena *pool, message_kind kind, span text, void **out)
{
    const json_options options = {.unread_key = "data", .most_values = MOST_JSON_VALUES};
    json *tree, outer = {JSON_OBJECT};
    if (!text.size && !infers(kind))
        text = span_of("{}");
    TRY(json_parse(pool, text, &options, &tree));
    if (kind.reply && rpcs[kind.call].form == REPLY_FIELD) {
        tree->key = schema_of(kind)->fields->name;
        outer.first = tree;
    }
    return pb_from_tree(pool, schema_of(kind), outer.first ? &outer : tree, false, out);
}

static plumb_error *read_without_json(arena *pool, span bytes, infer_message *message)
{
    TRY(wire_tensor_add(pool, &message->inputs, NULL, NULL));
    message->inputs.items[0]->data = bytes;
    return parameter_add(pool, &message->parameters, "binary_data_output", (parameter){.truth = 1});
}

static plumb_error *recall_json(known_request *known, message_kind kind, span text, void **out)
{
    if (known->text.size != text.size || memcmp(known->text.data, text.data, text.size) != 0) {
        arena_reset(&known->pool);
        known->text = (span){0};
        if (!(text.data = (const uint8_t *)arena_text(&known->pool, text.data, text.size)))
            return error_no_memory();
        TRY(read_json(&known->pool, kind, text, &known->message));
        known->text = text;
    }
    infer_message *message = *out = known->message;
    for (size_t i = 0; i < message->inputs.count; i++)
        message->inputs.items[i]->value = NULL;
    return NULL;
}

plumb_error *message_read_again(arena *pool, message_kind kind, known_request *known, blob *body,
                                size_t json_size, void **out)
{
    span bytes = blob_span(body), tail = span_from(bytes, bytes.size);
    bool divided = !kind.grpc && infers(kind) && json_size != ALL_JSON;
    if (divided && json_size > bytes.size)
        return error_invalid(JSON_SIZE_HEADER " is %zu, and the whole body has %zu bytes",
                             json_size, bytes.size);
    if (divided) {
        tail = span_from(bytes, json_size);
        bytes.size = json_size;
    }
    if ((kind.grpc || (divided && !json_size)) && !(*out = pb_new(pool, schema_of(kind))))
        return error_no_memory();
    if (divided && !json_size)
        return read_without_json(pool, tail, *out);
    pb_decoder decoder = {pool, .allowance = &(size_t){MOST_DECODED_BYTES}};
    bool recalls = known && divided && kind.call == RPC_INFER && json_size <= MOST_KNOWN_BYTES;
    TRY(plumb_error_wrap(kind.grpc ? pb_decode(&decoder, schema_of(kind), bytes, *out)
                         : recalls ? recall_json(known, kind, bytes, out)
                                   : read_json(pool, kind, bytes, out),
                         "reading the %s", kind.reply ? "reply" : "request"));
    infer_message *message = infers(kind) ? infer_part(kind, *out) : NULL;
    return message ? unpack_all(pool, kind, body, tail, message) : NULL;
}

plumb_error *message_read(arena *pool, message_kind kind, blob *body, size_t json_size, void **out)
{
    return message_read_again(pool, kind, NULL, body, json_size, out);
}

plumb_error *wire_tensor_add(arena *pool, wire_list *list, const char *name,
                             const plumb_tensor *value)
{
    wire_tensor *tensor;
    TRY(ARENA_NEW(pool, tensor, 1));
    *tensor = (wire_tensor){.name = name, .value = value};
    if (value && !datatype_number(value->dtype))
        return plumb_error_new(PLUMB_UNSUPPORTED, "'%s' is %s, for which the protocol has no type",
                               name, plumb_dtype_name(value->dtype));
    if (value) {
        tensor->datatype = datatype_name(value->dtype);
        tensor->shape = (int_list){(int64_t *)value->dims, (size_t)value->rank};
    }
    return LIST_ADD(pool, list, tensor);
}

static plumb_error *pack(arena *pool, message_kind kind, infer_message *message)
{
    const wire_list *tensors = kind.reply ? &message->outputs : &message->inputs;
    message->raw = (span_list){0};
    for (size_t i = 0; i < tensors->count; i++) {
        wire_tensor *tensor = tensors->items[i];
        bool binary = tensor->value && (kind.grpc || !tensor->as_json);
        span bytes = {0};
        if (binary)
            TRY(values_to_raw(pool, tensor->value, &bytes));
        /* Triton's C++ client takes one entry for each output on trust. */
        if (binary || (kind.grpc && kind.reply))
            TRY(LIST_ADD(pool, &message->raw, bytes));
        if (binary && !kind.grpc && !parameter_get(&tensor->parameters, "binary_data_size"))
            TRY(parameter_add(pool, &tensor->parameters, "binary_data_size",
                              (parameter){.number = (int64_t)bytes.size}));
    }
    return NULL;
}

/* Triton's clients stumble over an empty object there. */
static void write_parameters(buffer *out, const entry_list *parameters)
{
    for (size_t i = 0; i < parameters->count; i++) {
        const parameter *value = parameters->items[i]->message;
        buffer_puts(out, i ? "," : ",\"parameters\":{");
        json_add_string(out, parameters->items[i]->key);
        buffer_puts(out, ":");
        if (value->truth)
            buffer_puts(out, "true");
        else if (value->text)
            json_add_string(out, value->text);
        else
            buffer_signed(out, value->number);
    }
    if (parameters->count)
        buffer_puts(out, "}");
}

static plumb_error *write_tensor(buffer *out, const wire_tensor *tensor)
{
    buffer_puts(out, "{\"name\":");
    json_add_string(out, tensor->name);
    if (tensor->datatype) {
        buffer_puts(out, ",\"datatype\":\"");
        buffer_puts(out, tensor->datatype);
        buffer_puts(out, "\",\"shape\":[");
        for (size_t i = 0; i < tensor->shape.count; i++) {
            buffer_add(out, ",", i > 0);
            buffer_signed(out, tensor->shape.items[i]);
        }
        buffer_puts(out, "]");
    }
    write_parameters(out, &tensor->parameters);
    if (tensor->value && tensor->as_json) {
        buffer_puts(out, ",\"data\":");
        TRY(plumb_error_wrap(values_to_json(out, tensor->value), "'%s'", tensor->name));
    }
    buffer_puts(out, "}");
    return NULL;
}

static plumb_error *write_tensors(buffer *out, const wire_list *tensors)
{
    buffer_puts(out, "[");
    for (size_t i = 0; i < tensors->count; i++) {
        buffer_add(out, ",", i > 0);
        TRY(write_tensor(out, tensors->items[i]));
    }
    buffer_puts(out, "]");
    return NULL;
}

static plumb_error *write_infer_json(message_kind kind, const infer_message *message, buffer *out,
                                     size_t *json_size)
{
    size_t start = out->size;
    if (kind.reply) {
        buffer_puts(out, "{\"model_name\":");
        json_add_string(out, message->model_name);
        buffer_puts(out, ",\"model_version\":");
        json_add_string(out, message->model_version);
    } else {
        buffer_puts(out, "{\"inputs\":");
        TRY(write_tensors(out, &message->inputs));
    }
    if (message->id && *message->id) {
        buffer_puts(out, ",\"id\":");
        json_add_string(out, message->id);
    }
    write_parameters(out, &message->parameters);
    if (message->outputs.count) {
        buffer_puts(out, ",\"outputs\":");
        TRY(write_tensors(out, &message->outputs));
    }
    buffer_puts(out, "}");
    *json_size = message->raw.count ? out->size - start : ALL_JSON;
    for (size_t i = 0; i < message->raw.count; i++)
        buffer_take(out, message->raw.items[i]);
    return NULL;
}

static void write_json(message_kind kind, const void *message, buffer *out)
{
    const pb_field *first = schema_of(kind)->fields;
    unsigned form = kind.reply ? rpcs[kind.call].form : REPLY_WHOLE;
    if (form == REPLY_WHOLE)
        pb_add_json(out, schema_of(kind), message);
    if (form == REPLY_FIELD)
        pb_add_json_field(out, first, message);
    if (form != REPLY_VALUES)
        return;
    buffer_puts(out, "[");
    for (size_t i = 0; i < pb_count(first, message); i++) {
        buffer_puts(out, i ? "," : "");
        pb_add_json_field(out, &first->schema->fields[1], pb_load(first, message, i).message);
    }
    buffer_puts(out, "]");
}

static plumb_error *write_grpc(message_kind kind, const void *message, buffer *out)
{
    size_t start = out->size;
    buffer_repeat(out, 0, GRPC_PREFIX);
    uint64_t size =
        pb_encode(&(pb_encoder){buffer_take, out, .proto3 = true}, schema_of(kind), message);
    TRY(buffer_error(out));
    if (size > INT32_MAX)
        return plumb_error_new(PLUMB_TOO_LARGE, "a gRPC message can have up to 2 GB");
    memcpy(out->data + start + 1, &(uint32_t){__builtin_bswap32((uint32_t)size)}, 4);
    return NULL;
}

plumb_error *message_write(arena *pool, message_kind kind, void *message, buffer *out,
                           size_t *json_size)
{
    infer_message *infer = infers(kind) ? infer_part(kind, message) : NULL;
    *json_size = ALL_JSON;
    if (infer)
        TRY(pack(pool, kind, infer));
    if (kind.grpc)
        return write_grpc(kind, message, out);
    if (infer)
        TRY(write_infer_json(kind, infer, out, json_size));
    else
        write_json(kind, message, out);
    return buffer_error(out);
}
