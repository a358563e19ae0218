#include "protocol/values.h"

#include <math.h>

#include "base/text.h"
#include "format/json.h"

typedef struct {
    plumb_dtype dtype;
    int rank;
    const int64_t *dims;
    size_t count, size;
} layout;

static plumb_error *measure(const wire_tensor *tensor, layout *out)
{
    *out = (layout){datatype_of_name(tensor->datatype), (int)MIN(tensor->shape.count, INT16_MAX),
                    tensor->shape.items};
    if (!out->dtype)
        return error_invalid("its datatype is '%.40s', and must be BOOL, BYTES, or one such as "
                             "FP32, INT64 or UINT8",
                             tensor->datatype);
    TRY(shape_measure(out->dtype, out->rank, out->dims, &out->count, &out->size));
    return out->dtype == PLUMB_STRING && out->count > MOST_STRINGS
               ? plumb_error_new(PLUMB_TOO_LARGE, "a tensor can have up to %d strings",
                                 MOST_STRINGS)
               : NULL;
}

static plumb_error *wrong_count(const layout *shape, bool more)
{
    return error_invalid("its shape has %zu element%s, and its data has %s", shape->count,
                         text_plural(shape->count), more ? "more" : "fewer");
}

static plumb_error *keep(arena *pool, plumb_tensor *made, wire_tensor *tensor)
{
    tensor->value = made;
    return tensor_keep(pool, made);
}

static plumb_error *allocate(arena *pool, const layout *shape, wire_tensor *tensor, uint8_t **out)
{
    plumb_tensor *made;
    TRY(tensor_alloc(shape->dtype, shape->rank, shape->dims, &made, out));
    return keep(pool, made, tensor);
}

static plumb_error *copy_strings(arena *pool, const layout *shape, const span_list *strings,
                                 wire_tensor *tensor)
{
    _Static_assert(sizeof(span) == sizeof(plumb_string), "one is read as the other");
    plumb_string *items;
    plumb_tensor *made;
    if (strings->count != shape->count)
        return wrong_count(shape, strings->count > shape->count);
    TRY(ARENA_NEW(pool, items, strings->count));
    if (strings->count)
        memcpy(items, strings->items, strings->count * sizeof *items);
    TRY(plumb_tensor_new(PLUMB_STRING, shape->rank, shape->dims, items, &made));
    return keep(pool, made, tensor);
}

static plumb_error *strings_from_raw(arena *pool, const layout *shape, span rest,
                                     wire_tensor *tensor)
{
    span_list strings = {0};
    while (rest.size && strings.count <= shape->count) {
        if (rest.size < 4 || load_le(rest.data, 4) > rest.size - 4)
            return error_invalid("string %zu is cut short; each is its size in 4 bytes, and then "
                                 "that many",
                                 strings.count);
        span one = {rest.data + 4, load_le(rest.data, 4)};
        TRY(LIST_ADD(pool, &strings, one));
        rest = span_from(rest, 4 + one.size);
    }
    return copy_strings(pool, shape, &strings, tensor);
}

plumb_error *values_from_raw(arena *pool, blob *owner, span bytes, wire_tensor *tensor)
{
    layout shape;
    plumb_tensor *made;
    TRY(measure(tensor, &shape));
    if (shape.dtype == PLUMB_STRING)
        return strings_from_raw(pool, &shape, bytes, tensor);
    if (bytes.size != shape.size)
        return error_invalid("its shape and datatype need %zu bytes, and it has %zu", shape.size,
                             bytes.size);
    for (size_t i = 0; shape.dtype == PLUMB_BOOL && i < bytes.size; i++)
        if (bytes.data[i] > 1)
            return error_invalid("element %zu is %d, and a BOOL is 0 or 1", i, bytes.data[i]);
    TRY(tensor_view(shape.dtype, shape.rank, shape.dims, &(tensor_source){owner, bytes}, &made));
    return keep(pool, made, tensor);
}

static plumb_error *check_not_half(plumb_dtype dtype)
{
    return dtype == PLUMB_FLOAT16 || dtype == PLUMB_BFLOAT16
               ? error_invalid(
                     "%s travels only as binary data; over HTTP set binary_data_size on an "
                     "input, and binary_data on an output",
                     datatype_name(dtype))
               : NULL;
}

static plumb_error *set_integer(const layout *shape, uint8_t *bytes, size_t index,
                                long double value)
{
    long double lowest, highest;
    dtype_limits(shape->dtype, &lowest, &highest);
    if (!(value >= lowest && value <= highest) || value != truncl(value))
        return error_invalid("element %zu is %.20Lg, which %s cannot hold", index, value,
                             datatype_name(shape->dtype));
    element_set(shape->dtype, bytes, index, value);
    return NULL;
}

static const span_list *field_for(const typed_contents *contents, plumb_dtype dtype)
{
    const dtype_info *type = dtype_of(dtype);
    bool wide = type->bits == 64;
    return type->kind == KIND_BOOL       ? &contents->booleans
           : type->kind == KIND_SIGNED   ? (wide ? &contents->int64s : &contents->int32s)
           : type->kind == KIND_UNSIGNED ? (wide ? &contents->uint64s : &contents->uint32s)
           : type->kind == KIND_FLOAT    ? (wide ? &contents->doubles : &contents->floats)
                                         : &contents->strings;
}

plumb_error *values_from_contents(arena *pool, wire_tensor *tensor)
{
    static const typed_contents none = {0};
    size_t size = 0, count = 0;
    uint8_t *bytes = NULL;
    layout shape;
    TRY(measure(tensor, &shape));
    TRY(check_not_half(shape.dtype));
    const span_list *runs = field_for(tensor->contents ? tensor->contents : &none, shape.dtype);
    dtype_kind kind = dtype_of(shape.dtype)->kind;
    if (kind == KIND_STRING)
        return copy_strings(pool, &shape, runs, tensor);
    for (size_t i = 0; i < runs->count; i++)
        size += runs->items[i].size;
    if (kind == KIND_FLOAT ? size != shape.size : size < shape.count)
        return wrong_count(&shape, size > shape.size);
    TRY(allocate(pool, &shape, tensor, &bytes));
    for (size_t i = 0; kind == KIND_FLOAT && i < runs->count; i++)
        cursor_take((void *)&bytes, runs->items[i]);
    for (size_t i = 0; kind != KIND_FLOAT && i < runs->count; i++) {
        for (span rest = runs->items[i]; rest.size; count++) {
            uint64_t number;
            if (count == shape.count || !pb_varint(&rest, &number))
                return wrong_count(&shape, count == shape.count);
            TRY(set_integer(&shape, bytes, count,
                            kind == KIND_SIGNED ? (long double)(int64_t)number : number));
        }
    }
    return kind == KIND_FLOAT || count == shape.count ? NULL : wrong_count(&shape, false);
}

static plumb_error *gather_strings(arena *pool, const json *array, span_list *out)
{
    for (const json *item = array->first; item; item = item->next) {
        if (item->type != JSON_ARRAY && item->type != JSON_STRING)
            return error_invalid("element %zu is no string", out->count);
        TRY(item->type == JSON_ARRAY ? gather_strings(pool, item, out)
                                     : LIST_ADD(pool, out, item->text));
    }
    return NULL;
}

/* A long double holds each of these exactly, as it does any integer of 19 digits. */
enum { EXACT_POWERS = 28 };

static const long double powers[EXACT_POWERS] = {1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,
                                                 1e7L,  1e8L,  1e9L,  1e10L, 1e11L, 1e12L, 1e13L,
                                                 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L, 1e20L,
                                                 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};

/* Plain decimals, ten times faster than strtod. The result is rounded once, to 64 bits, so only a
 * float64 could tell that it is rounded again. */
static bool read_decimal(span word, bool whole_only, long double *out)
{
    bool negative = *word.data == '-';
    uint64_t digits = 0;
    size_t point = 0, at = negative;
    for (; at < word.size && digits < 1000000000000000000U; at++) {
        unsigned digit = word.data[at] - (unsigned)'0';
        if (digit < 10)
            digits = 10 * digits + digit;
        else if (word.data[at] == '.' && !point && at > negative && !whole_only)
            point = at + 1;
        else
            return false;
    }
    size_t places = point ? at - point : 0;
    if (at < word.size || at == negative || point == at || places >= EXACT_POWERS)
        return false;
    *out = (negative ? -(long double)digits : digits) / powers[places];
    return true;
}

static plumb_error *read_element(const layout *shape, span word, uint8_t *bytes, size_t index)
{
    char text[400] = "";
    long double value = 0;
    if (!read_decimal(word, shape->dtype == PLUMB_FLOAT64, &value)) {
        memcpy(text, word.data, MIN(word.size, sizeof text - 1));
        bool truth = strcmp(text, "true") == 0;
        if (shape->dtype == PLUMB_BOOL && (truth || strcmp(text, "false") == 0))
            value = truth;
        else if (strlen(text) != word.size || strpbrk(text, "xX") || !text_to_number(text, &value))
            return error_invalid("element %zu is not a number", index);
        if (isinf((double)value) && !strpbrk(text, "iI"))
            return error_invalid("element %zu is too large for any type", index);
    }
    if (shape->dtype == PLUMB_FLOAT64)
        ((double *)bytes)[index] = (double)value;
    else if (shape->dtype != PLUMB_FLOAT32)
        return set_integer(shape, bytes, index, value);
    else if (isfinite(value) && !(fabsl(value) < 0x1.ffffffp127L))
        return error_invalid("element %zu is %Lg, which FP32 cannot hold", index, value);
    else
        ((float *)bytes)[index] = (float)value;
    return NULL;
}

static bool ends_word(uint8_t c)
{
    return c == ',' || c == ']' || c == '[' || json_is_space(c);
}

/* The brackets are known to balance. */
static plumb_error *read_elements(const layout *shape, span text, uint8_t *bytes)
{
    size_t count = 0;
    uint8_t last = ',';
    for (size_t at = 0; at < text.size;) {
        span word = {text.data + at++, 1};
        uint8_t c = *word.data;
        bool starts_value = c != ',' && c != ']', wants_value = last == ',' || last == '[';
        if (json_is_space(c))
            continue;
        if (starts_value != wants_value && !(last == '[' && c == ']'))
            return error_invalid("its data is not valid JSON after %zu elements", count);
        last = c;
        if (ends_word(c))
            continue;
        for (; at < text.size && !ends_word(text.data[at]); at++)
            word.size++;
        if (count == shape->count)
            return wrong_count(shape, true);
        TRY(read_element(shape, word, bytes, count++));
    }
    return count == shape->count ? NULL : wrong_count(shape, false);
}

plumb_error *values_from_json(arena *pool, wire_tensor *tensor)
{
    span_list strings = {0};
    uint8_t *bytes = NULL;
    layout shape;
    json *array;
    TRY(measure(tensor, &shape));
    TRY(check_not_half(shape.dtype));
    if (!span_starts(tensor->data, "["))
        return error_invalid("it needs `data`, an array, or the parameter binary_data_size");
    if (shape.count > tensor->data.size / 2)
        return wrong_count(&shape, false);
    if (shape.dtype != PLUMB_STRING) {
        TRY(allocate(pool, &shape, tensor, &bytes));
        return read_elements(&shape, tensor->data, bytes);
    }
    size_t most = (shape.count + 1) * ((size_t)shape.rank + 1) + 1024;
    TRY(json_parse(pool, tensor->data,
                   &(json_options){.most_values = MIN(most, 2 * (size_t)MOST_STRINGS)}, &array));
    TRY(gather_strings(pool, array, &strings));
    return copy_strings(pool, &shape, &strings, tensor);
}

plumb_error *values_to_raw(arena *pool, const plumb_tensor *tensor, span *out)
{
    const plumb_string *strings;
    uint8_t *next;
    TRY(plumb_tensor_data(tensor, (const void **)&strings));
    *out = (span){(const uint8_t *)strings, tensor->size};
    if (tensor->dtype != PLUMB_STRING)
        return NULL;
    out->size = 4 * tensor->count;
    for (size_t i = 0; i < tensor->count; i++)
        out->size += strings[i].size;
    TRY(ARENA_NEW(pool, next, out->size));
    out->data = next;
    for (size_t i = 0; i < tensor->count; i++) {
        cursor_take((void *)&next, (span){(const void *)&(uint32_t){(uint32_t)strings[i].size}, 4});
        cursor_take((void *)&next, (span){(const void *)strings[i].data, strings[i].size});
    }
    return NULL;
}

/* Nine digits tell any two float32 apart, with room for the rounding here. Finding the fewest that
 * do would take ten times as long. False for what needs an exponent. */
static bool add_float(buffer *out, float value)
{
    enum { DIGITS = 9 };
    char text[40], *end = text + sizeof text, *first = end;
    double size = fabs((double)value);
    size_t places = 1;
    if (!(size < 1e9) || (size < 1e-9 && size != 0))
        return false;
    while (size != 0 && size * (double)powers[places] < (double)powers[DIGITS - 1])
        places++;
    uint64_t digits = (uint64_t)llrint(size * (double)powers[places]);
    for (; places > 1 && digits % 10 == 0; digits /= 10)
        places--;
    for (size_t i = 0; digits || i <= places; i++, digits /= 10) {
        if (i == places)
            *--first = '.';
        *--first = (char)('0' + digits % 10);
    }
    if (signbit(value))
        *--first = '-';
    buffer_add(out, first, (size_t)(end - first));
    return true;
}

/* JSON has no words for what is not finite. These are Triton's and Python's. */
static void add_real(buffer *out, double value, bool single)
{
    if (!isfinite(value))
        buffer_puts(out, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
    else if (value == 0)
        buffer_puts(out, signbit(value) ? "-0.0" : "0.0");
    else if (!single || !add_float(out, (float)value))
        text_number(out, value);
}

plumb_error *values_to_json(buffer *out, const plumb_tensor *tensor)
{
    const void *elements;
    TRY(check_not_half(tensor->dtype));
    TRY(plumb_tensor_data(tensor, &elements));
    const plumb_string *strings = elements;
    buffer_puts(out, "[");
    for (size_t i = 0; i < tensor->count; i++) {
        buffer_add(out, ",", i > 0);
        if (tensor->dtype == PLUMB_STRING) {
            json_add_bytes(out, (span){(const uint8_t *)strings[i].data, strings[i].size});
        } else if (tensor->dtype == PLUMB_FLOAT32) {
            add_real(out, ((const float *)elements)[i], true);
        } else if (tensor->dtype == PLUMB_FLOAT64) {
            add_real(out, ((const double *)elements)[i], false);
        } else if (tensor->dtype == PLUMB_BOOL) {
            buffer_puts(out, pb_booleans[((const uint8_t *)elements)[i] != 0]);
        } else {
            long double value = element_get(tensor->dtype, elements, i);
            buffer_integer(out, (uint64_t)fabsl(value), value < 0);
        }
    }
    buffer_puts(out, "]");
    return NULL;
}
