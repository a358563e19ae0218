/* The values that requests hold, which are counted by reference. */
#include <stdatomic.h>

#include "base/memory.h"
#include "pipe/request.h"
#include "tensor/tensor.h"

struct plumb_value {
    atomic_size_t references;
    plumb_value_kind kind;
    union {
        plumb_string bytes;
        plumb_tensor *tensor;
        size_t count;
        int64_t integer;
        double real;
    };
    void *object;
    plumb_release *release;
    plumb_value *items[]; /* Or the copy of some bytes. */
};

static plumb_value *value_new(const plumb_value *like, size_t extra)
{
    plumb_value *value = extra < SIZE_MAX / 2 ? memory_alloc(sizeof *value + extra) : NULL;
    if (value)
        *value = *like;
    return value;
}

plumb_value *plumb_value_of_bytes(const void *data, size_t size)
{
    plumb_value *value = value_new(&(plumb_value){1, PLUMB_VALUE_BYTES}, size);
    if (value && size)
        memcpy((void *)value->items, data, size);
    if (value)
        value->bytes = (plumb_string){(const char *)value->items, size};
    return value;
}

plumb_value *plumb_value_of_text(const char *text)
{
    return plumb_value_of_bytes(text, strlen(text));
}

plumb_value *plumb_value_of_lent_bytes(const void *data, size_t size)
{
    return value_new(&(plumb_value){1, PLUMB_VALUE_BYTES, .bytes = {size ? data : "", size}}, 0);
}

plumb_value *plumb_value_of_tensor(const plumb_tensor *tensor)
{
    plumb_value *value = tensor ? value_new(&(plumb_value){1, PLUMB_VALUE_TENSOR}, 0) : NULL;
    if (value)
        value->tensor = plumb_tensor_retain(tensor);
    return value;
}

plumb_value *plumb_value_of_list(plumb_value *const *items, size_t count)
{
    bool whole = true;
    for (size_t i = 0; i < count; i++)
        whole &= items[i] != NULL;
    plumb_value *list = whole ? value_new(&(plumb_value){1, PLUMB_VALUE_LIST, .count = count},
                                          count * sizeof(plumb_value *))
                              : NULL;
    for (size_t i = 0; i < count; i++) {
        if (list)
            list->items[i] = items[i];
        else
            plumb_value_free(items[i]);
    }
    return list;
}

plumb_value *plumb_value_of_integer(int64_t number)
{
    return value_new(&(plumb_value){1, PLUMB_VALUE_INTEGER, .integer = number}, 0);
}

plumb_value *plumb_value_of_real(double number)
{
    return value_new(&(plumb_value){1, PLUMB_VALUE_REAL, .real = number}, 0);
}

plumb_value *plumb_value_of_object(void *object, plumb_release *release)
{
    return plumb_value_attach(value_new(&(plumb_value){1, PLUMB_VALUE_OBJECT}, 0), object, release);
}

plumb_value *plumb_value_attach(plumb_value *value, void *object, plumb_release *release)
{
    if (value) {
        value->object = object;
        value->release = release;
    } else if (release) {
        release(object);
    }
    return value;
}

plumb_value *plumb_value_retain(const plumb_value *value)
{
    plumb_value *shared = (plumb_value *)value;
    if (shared)
        shared->references++;
    return shared;
}

void plumb_value_free(plumb_value *value)
{
    if (!value || --value->references > 0)
        return;
    if (value->kind == PLUMB_VALUE_TENSOR)
        plumb_tensor_free(value->tensor);
    for (size_t i = 0; i < plumb_value_count(value); i++)
        plumb_value_free(value->items[i]);
    if (value->release)
        value->release(value->object);
    memory_free(value);
}

plumb_value_kind plumb_value_kind_of(const plumb_value *value)
{
    return value ? value->kind : PLUMB_VALUE_NONE;
}

plumb_string plumb_value_bytes(const plumb_value *value)
{
    return value && value->kind == PLUMB_VALUE_BYTES ? value->bytes : (plumb_string){0};
}

const plumb_tensor *plumb_value_tensor(const plumb_value *value)
{
    return value && value->kind == PLUMB_VALUE_TENSOR ? value->tensor : NULL;
}

size_t plumb_value_count(const plumb_value *list)
{
    return list && list->kind == PLUMB_VALUE_LIST ? list->count : 0;
}

const plumb_value *plumb_value_at(const plumb_value *list, size_t index)
{
    return index < plumb_value_count(list) ? list->items[index] : NULL;
}

int64_t plumb_value_integer(const plumb_value *value)
{
    return value && value->kind == PLUMB_VALUE_INTEGER ? value->integer : 0;
}

double plumb_value_real(const plumb_value *value)
{
    return value && value->kind == PLUMB_VALUE_REAL ? value->real
                                                    : (double)plumb_value_integer(value);
}

void *plumb_value_object(const plumb_value *value, plumb_release *release)
{
    return value && value->release == release ? value->object : NULL;
}

void value_describe_kind(buffer *out, const plumb_value *value)
{
    static const char *const kinds[] = {"missing",
                                        "bytes",
                                        "a tensor",
                                        "a list",
                                        "a number",
                                        "a number",
                                        "an object that is no tensor of numbers"};
    plumb_value_kind kind = plumb_value_kind_of(value);
    if (kind == PLUMB_VALUE_TENSOR)
        tensor_describe(out, value->tensor);
    else if (kind == PLUMB_VALUE_LIST)
        buffer_printf(out, "a list of %zu", value->count);
    else
        buffer_puts(out, kinds[kind]);
}

plumb_error *error_wrong_value(const char *what, const plumb_value *value, const char *wanted)
{
    buffer text = {0};
    buffer_printf(&text, "%s is ", what);
    value_describe_kind(&text, value);
    buffer_printf(&text, ", and must be %s", wanted);
    return buffer_to_error(&text, PLUMB_INVALID);
}
