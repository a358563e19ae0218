#include "format/protobuf.h"

#include "base/text.h"

enum {
    WIRE_VARINT = 0,
    WIRE_64 = 1,
    WIRE_SIZED = 2,
    WIRE_GROUP = 3,
    WIRE_GROUP_END = 4,
    WIRE_32 = 5
};
enum { MAX_DEPTH = 100 }; /* Protobuf's own limit. */

typedef LIST(char) any_list;

static const struct {
    size_t size;
    unsigned wire; /* Of one value. */
} types[] = {
    [PB_INT] = {sizeof(int64_t), WIRE_VARINT},   [PB_FLOAT] = {sizeof(float), WIRE_32},
    [PB_STRING] = {sizeof(char *), WIRE_SIZED},  [PB_BYTES] = {sizeof(span), WIRE_SIZED},
    [PB_MESSAGE] = {sizeof(void *), WIRE_SIZED}, [PB_PACKED_VARINT] = {sizeof(span), WIRE_VARINT},
    [PB_PACKED_32] = {sizeof(span), WIRE_32},    [PB_PACKED_64] = {sizeof(span), WIRE_64},
};

const char *const pb_booleans[] = {"false", "true", NULL};

bool pb_varint(span *rest, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < MIN(rest->size, 10); i++) {
        *out |= (uint64_t)(rest->data[i] & 127) << (7 * i);
        if (rest->data[i] < 128) {
            *rest = span_from(*rest, i + 1);
            return true;
        }
    }
    return false;
}

void *pb_new(arena *pool, const pb_schema *schema)
{
    char *message = arena_array(pool, 1, schema->size);
    for (const pb_field *field = schema->fields; message && field->number; field++)
        if (field->type == PB_STRING && !field->repeated)
            memcpy(message + field->offset, &(pb_value){.text = ""}, types[PB_STRING].size);
    return message;
}

static plumb_error *take_payload(span *rest, unsigned wire, span *out)
{
    const uint8_t *start = rest->data;
    uint64_t size = wire == WIRE_64 ? 8 : 4;
    if (wire != WIRE_VARINT && wire != WIRE_64 && wire != WIRE_SIZED && wire != WIRE_32)
        return error_invalid("its bytes are not protobuf");
    if ((wire == WIRE_VARINT || wire == WIRE_SIZED) && !pb_varint(rest, &size))
        return error_invalid("it ends in the middle of a number");
    if (wire == WIRE_VARINT) {
        *out = (span){start, (size_t)(rest->data - start)};
        return NULL;
    }
    if (size > rest->size)
        return error_invalid("a field needs %llu bytes, and %zu are left", (unsigned long long)size,
                             rest->size);
    *out = (span){rest->data, size};
    *rest = span_from(*rest, size);
    return NULL;
}

/* No table has a group, so one is only ever kept whole. */
static plumb_error *pass_group(span *rest, uint64_t number)
{
    uint64_t tag = 0;
    for (size_t open = 1; open;) {
        if (!pb_varint(rest, &tag) || tag >> 3 == 0)
            return error_invalid("its bytes are not protobuf");
        if ((tag & 7) == WIRE_GROUP)
            open++;
        else if ((tag & 7) == WIRE_GROUP_END)
            open--;
        else
            TRY(take_payload(rest, tag & 7, &(span){0}));
    }
    return tag >> 3 == number ? NULL : error_invalid("its bytes are not protobuf");
}

/* With its size known, the usual case needs no call. */
static void copy_value(void *to, const void *from, size_t size)
{
    if (size == sizeof(int64_t))
        memcpy(to, from, sizeof(int64_t));
    else
        memcpy(to, from, size);
}

plumb_error *pb_store(arena *pool, const pb_field *field, void *message, pb_value value)
{
    char *slot = (char *)message + field->offset;
    size_t size = types[field->type].size;
    ((pb_head *)message)->present |= (uint64_t)1 << field->number;
    if (field->repeated) {
        any_list list;
        if (!list_reserve(pool, slot, size))
            return error_no_memory();
        memcpy(&list, slot, sizeof list);
        char *item = list.items + list.count++ * size;
        memcpy(slot, &list, sizeof list);
        slot = item;
    }
    copy_value(slot, &value, size);
    return NULL;
}

size_t pb_count(const pb_field *field, const void *message)
{
    any_list list = {.count = 1};
    if (field->repeated)
        memcpy(&list, (const char *)message + field->offset, sizeof list);
    return list.count;
}

pb_value pb_load(const pb_field *field, const void *message, size_t index)
{
    any_list list = {(char *)message + field->offset};
    pb_value value = {.bytes = {0}};
    if (field->repeated)
        memcpy(&list, (const char *)message + field->offset, sizeof list);
    copy_value(&value, list.items + index * types[field->type].size, types[field->type].size);
    return value;
}

/* A list that grows takes up to four times the room of its items, and whoever reads a message
 * makes more of it. */
static plumb_error *spend(const pb_decoder *decoder, const pb_schema *schema)
{
    size_t bytes = 4 * sizeof(span) + (schema ? 16 * schema->size : 0);
    if (!decoder->allowance)
        return NULL;
    if (*decoder->allowance < bytes)
        return plumb_error_new(PLUMB_TOO_LARGE, "it has too many fields");
    *decoder->allowance -= bytes;
    return NULL;
}

static plumb_error *decode(const pb_decoder *decoder, const pb_schema *schema, span bytes,
                           int depth, pb_head *head);

static plumb_error *decode_value(const pb_decoder *decoder, const pb_field *field, span payload,
                                 int depth, pb_head *head)
{
    pb_value value = {.bytes = payload};
    uint64_t number;
    TRY(spend(decoder, field->schema));
    if (field->type == PB_INT && pb_varint(&payload, &number)) {
        value.integer = (int64_t)number;
    } else if (field->type == PB_FLOAT) {
        memcpy(&value.real, payload.data, sizeof value.real);
    } else if (field->type == PB_STRING) {
        if (!(value.text = arena_text(decoder->pool, payload.data, payload.size)))
            return error_no_memory();
        if (strlen(value.text) != payload.size)
            return error_invalid("a name holds a zero byte");
    } else if (field->type == PB_MESSAGE) {
        value.message = field->repeated ? NULL : pb_load(field, head, 0).message;
        if (!value.message) {
            if (!(value.message = pb_new(decoder->pool, field->schema)))
                return error_no_memory();
            if (decoder->created)
                TRY(decoder->created(decoder->context, field->schema, value.message));
        }
        TRY(decode(decoder, field->schema, payload, depth + 1, value.message));
    }
    return pb_store(decoder->pool, field, head, value);
}

static plumb_error *decode_field(const pb_decoder *decoder, const pb_field *field, unsigned wire,
                                 span payload, int depth, pb_head *head)
{
    head->present |= (uint64_t)1 << field->number;
    if (wire == types[field->type].wire || field->type >= PB_PACKED_VARINT)
        return decode_value(decoder, field, payload, depth, head);
    while (payload.size) {
        span one;
        TRY(take_payload(&payload, types[field->type].wire, &one));
        TRY(decode_value(decoder, field, one, depth, head));
    }
    return NULL;
}

/* Of the members of a oneof, the last to come is the only one. */
static void drop_rivals(const pb_schema *schema, const pb_field *chosen, pb_head *head)
{
    for (const pb_field *field = schema->fields; field->number; field++) {
        if (field == chosen || !pb_has(head, field->number))
            continue;
        pb_value none = {.bytes = {0}};
        none.text = field->type == PB_STRING ? "" : NULL;
        copy_value((char *)head + field->offset, &none, types[field->type].size);
        head->present &= ~((uint64_t)1 << field->number);
    }
}

/* A field whose wire type is wrong counts as unknown, as it does in protobuf itself. */
static const pb_field *find_field(const pb_schema *schema, uint64_t number, unsigned wire)
{
    for (const pb_field *field = schema->fields; field->number; field++)
        if (field->number == number &&
            (wire == types[field->type].wire || (field->repeated && wire == WIRE_SIZED)))
            return field;
    return NULL;
}

static plumb_error *decode(const pb_decoder *decoder, const pb_schema *schema, span bytes,
                           int depth, pb_head *head)
{
    if (depth > MAX_DEPTH)
        return plumb_error_new(PLUMB_UNSUPPORTED, "it is nested more than %d deep", MAX_DEPTH);
    while (bytes.size) {
        const uint8_t *start = bytes.data;
        uint64_t tag;
        span payload = {0};
        if (!pb_varint(&bytes, &tag) || tag >> 3 == 0)
            return error_invalid("its bytes are not protobuf");
        TRY((tag & 7) == WIRE_GROUP ? pass_group(&bytes, tag >> 3)
                                    : take_payload(&bytes, tag & 7, &payload));
        span whole = {start, (size_t)(bytes.data - start)};
        const pb_field *field = find_field(schema, tag >> 3, tag & 7);
        if (field && schema->kind == PB_CHOICE && head->present)
            drop_rivals(schema, field, head);
        TRY(field ? decode_field(decoder, field, tag & 7, payload, depth, head)
                  : spend(decoder, NULL));
        if (!field)
            TRY(LIST_ADD(decoder->pool, &head->unknown, whole));
        if (!field || field->type != PB_MESSAGE)
            blob_evict(decoder->source, whole);
    }
    return NULL;
}

plumb_error *pb_decode(const pb_decoder *decoder, const pb_schema *schema, span bytes,
                       void *message)
{
    return decode(decoder, schema, bytes, 0, message);
}

static plumb_error *clone_field(const pb_decoder *cloner, const pb_field *field, char *slot)
{
    size_t size = types[field->type].size;
    any_list list = {slot, 1};
    if (field->repeated) {
        memcpy(&list, slot, sizeof list);
        const char *items = list.items;
        list.capacity = list.count;
        list.items = list.count ? arena_array(cloner->pool, list.count, size) : NULL;
        if (list.count && !list.items)
            return error_no_memory();
        if (list.count)
            memcpy(list.items, items, list.count * size);
        memcpy(slot, &list, sizeof list);
    }
    for (size_t i = 0; field->type == PB_MESSAGE && i < list.count; i++) {
        void *message;
        memcpy(&message, list.items + i * size, size);
        if (message)
            TRY(pb_clone(cloner, field->schema, message, &message));
        memcpy(list.items + i * size, &message, size);
    }
    return NULL;
}

plumb_error *pb_clone(const pb_decoder *cloner, const pb_schema *schema, const void *message,
                      void **out)
{
    char *copy = arena_array(cloner->pool, 1, schema->size);
    if (!copy)
        return error_no_memory();
    *out = memcpy(copy, message, schema->size);
    for (const pb_field *field = schema->fields; field->number; field++)
        TRY(clone_field(cloner, field, copy + field->offset));
    return cloner->created ? cloner->created(cloner->context, schema, copy) : NULL;
}

static uint64_t put(const pb_encoder *encoder, const void *bytes, size_t size)
{
    if (encoder->take && size)
        encoder->take(encoder->sink, (span){bytes, size});
    return size;
}

static uint64_t put_varint(const pb_encoder *encoder, uint64_t value)
{
    uint8_t bytes[10];
    size_t size = 0;
    for (; value > 127; value >>= 7)
        bytes[size++] = (uint8_t)(value | 128);
    bytes[size++] = (uint8_t)value;
    return put(encoder, bytes, size);
}

static uint64_t put_nested(const pb_encoder *encoder, const pb_schema *schema, const void *message)
{
    pb_encoder counter = *encoder;
    counter.take = NULL;
    if (encoder->replace)
        message = encoder->replace(encoder->context, schema, message);
    uint64_t size = pb_encode(&counter, schema, message), prefix = put_varint(encoder, size);
    if (encoder->take)
        pb_encode(encoder, schema, message);
    return prefix + size;
}

static uint64_t put_utf8(const pb_encoder *encoder, span text)
{
    if (!encoder->take || utf8_is_valid(text))
        return put(encoder, text.data, text.size);
    for (span rest = text; rest.size;) {
        const uint8_t *start = rest.data;
        bool valid = utf8_next(&rest) != UTF8_INVALID;
        put(encoder, valid ? start : (const uint8_t *)"?", (size_t)(rest.data - start));
    }
    return text.size;
}

static uint64_t put_value(const pb_encoder *encoder, const pb_field *field, pb_value value)
{
    uint64_t size = put_varint(encoder, field->number << 3 | types[field->type].wire);
    if (field->type == PB_INT)
        return size + put_varint(encoder, (uint64_t)value.integer);
    if (field->type == PB_FLOAT)
        return size + put(encoder, &value.real, sizeof value.real);
    if (field->type == PB_MESSAGE)
        return size + put_nested(encoder, field->schema, value.message);
    span bytes = field->type == PB_STRING ? span_of(value.text ? value.text : "") : value.bytes;
    size += put_varint(encoder, bytes.size);
    if (field->type == PB_STRING && encoder->proto3)
        return size + put_utf8(encoder, bytes);
    return size + put(encoder, bytes.data, bytes.size);
}

static uint64_t put_spans(const pb_encoder *encoder, const span_list *spans)
{
    uint64_t size = 0;
    for (size_t i = 0; i < spans->count; i++)
        size += put(encoder, spans->items[i].data, spans->items[i].size);
    return size;
}

static bool is_set(const pb_head *head, const pb_field *field, pb_value value)
{
    if (field->type == PB_MESSAGE)
        return value.message != NULL;
    if (pb_has(head, field->number))
        return true;
    if (field->type == PB_STRING)
        return value.text && *value.text;
    return field->type == PB_BYTES ? value.bytes.size != 0 : value.integer != 0;
}

static uint64_t put_field(const pb_encoder *encoder, const pb_head *head, const pb_field *field)
{
    size_t count = pb_count(field, head);
    uint64_t size = 0;
    if (field->type >= PB_PACKED_VARINT && count) {
        const span_list *spans = (const void *)((const char *)head + field->offset);
        size = put_varint(encoder, field->number << 3 | WIRE_SIZED);
        size += put_varint(encoder, put_spans(&(pb_encoder){0}, spans));
        return size + put_spans(encoder, spans);
    }
    for (size_t i = 0; i < count; i++) {
        pb_value value = pb_load(field, head, i);
        if (field->repeated || is_set(head, field, value))
            size += put_value(encoder, field, value);
    }
    return size;
}

uint64_t pb_encode(const pb_encoder *encoder, const pb_schema *schema, const void *message)
{
    const pb_head *head = message;
    uint64_t size = 0;
    for (const pb_field *field = schema->fields; field->number; field++)
        size += put_field(encoder, head, field);
    return size + put_spans(encoder, &head->unknown);
}
