/* Growing text or bytes. A failure sticks, so a run of appends is checked once, at its end. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stdarg.h>

#include "base/blob.h"

/* Starts as {0}. The data always has a zero byte after it. */
typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} buffer;

void buffer_free(buffer *text);
void buffer_clear(buffer *text);
/* Takes a buffer. */
byte_sink buffer_take;
/* Grows the text by `size` bytes, and returns where they go or NULL. */
char *buffer_extend(buffer *text, size_t size);
/* Removes that many bytes from the front. */
void buffer_drop(buffer *text, size_t size);
/* In decimal, several times faster than by a format. */
void buffer_integer(buffer *text, uint64_t magnitude, bool negative);
void buffer_repeat(buffer *text, char c, size_t count);
void buffer_printf(buffer *text, const char *format, ...) PLUMB_PRINTF(2);
void buffer_vprintf(buffer *text, const char *format, va_list args);
/* Never NULL. */
const char *buffer_text(const buffer *text);
plumb_error *buffer_error(const buffer *text);
/* Whether any buffer in this process has failed. Those of messages have nobody to check them. */
bool buffer_any_failed(void);
/* Moves the text into an arena, and frees the buffer. NULL if memory ran out, now or before. */
const char *buffer_finish(buffer *text, arena *pool);
plumb_error *names_add_vprintf(arena *pool, name_list *list, const char *format, va_list args);
/* Makes the text an error's message, and frees the buffer. */
__attribute__((returns_nonnull)) plumb_error *buffer_to_error(buffer *text, plumb_code code);

static inline void buffer_add(buffer *text, const void *bytes, size_t size)
{
    char *room;
    if (size < text->capacity - text->size) {
        room = text->data + text->size;
        text->size += size;
        room[size] = 0;
    } else {
        room = buffer_extend(text, size);
    }
    if (room && size)
        memcpy(room, bytes, size);
}

static inline void buffer_puts(buffer *text, const char *string)
{
    buffer_add(text, string, strlen(string));
}

static inline span buffer_span(const buffer *text)
{
    return (span){(const uint8_t *)buffer_text(text), text->size};
}

static inline void buffer_signed(buffer *text, int64_t number)
{
    buffer_integer(text, number < 0 ? -(uint64_t)number : (uint64_t)number, number < 0);
}

#endif
