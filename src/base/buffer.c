#include "base/buffer.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static atomic_bool any_failed;

bool buffer_any_failed(void)
{
    return any_failed;
}

void buffer_free(buffer *text)
{
    memory_free(text->data);
    *text = (buffer){0};
}

void buffer_clear(buffer *text)
{
    text->size = 0;
    if (text->data)
        text->data[0] = 0;
}

char *buffer_extend(buffer *text, size_t size)
{
    if (text->failed)
        return NULL;
    if (size >= text->capacity - text->size) {
        size_t capacity = MAX(2 * text->capacity, text->size + size + 256);
        char *data = memory_resize(text->data, capacity);
        if (!data) {
            text->failed = true;
            any_failed = true;
            return NULL;
        }
        text->data = data;
        text->capacity = capacity;
    }
    text->size += size;
    text->data[text->size] = 0;
    return text->data + text->size - size;
}

void buffer_take(void *text, span bytes)
{
    buffer_add(text, bytes.data, bytes.size);
}

void buffer_drop(buffer *text, size_t size)
{
    if (size)
        memmove(text->data, text->data + size, (text->size -= size) + 1);
}

void buffer_integer(buffer *text, uint64_t magnitude, bool negative)
{
    char digits[21], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative)
        *--first = '-';
    buffer_add(text, first, (size_t)(digits + sizeof digits - first));
}

void buffer_repeat(buffer *text, char c, size_t count)
{
    char *room = buffer_extend(text, count);
    if (room)
        memset(room, c, count);
}

void buffer_vprintf(buffer *text, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    int size = text_format(NULL, 0, format, again);
    va_end(again);
    text->failed |= size < 0;
    char *room = buffer_extend(text, (size_t)size);
    if (room)
        text_format(room, (size_t)size + 1, format, args);
}

void buffer_printf(buffer *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buffer_vprintf(text, format, args);
    va_end(args);
}

const char *buffer_text(const buffer *text)
{
    return text->data ? text->data : "";
}

plumb_error *buffer_error(const buffer *text)
{
    return text->failed ? error_no_memory() : NULL;
}

const char *buffer_finish(buffer *text, arena *pool)
{
    const char *copy = text->failed ? NULL : arena_text(pool, buffer_text(text), text->size);
    buffer_free(text);
    return copy;
}

plumb_error *buffer_to_error(buffer *text, plumb_code code)
{
    plumb_error *err =
        text->failed ? error_no_memory() : plumb_error_new(code, "%s", buffer_text(text));
    buffer_free(text);
    return err;
}

plumb_error *names_add_vprintf(arena *pool, name_list *list, const char *format, va_list args)
{
    buffer text = {0};
    buffer_vprintf(&text, format, args);
    const char *whole = buffer_finish(&text, pool);
    return whole ? LIST_ADD(pool, list, whole) : error_no_memory();
}
