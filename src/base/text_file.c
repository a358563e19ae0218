#include "base/text_file.h"

#include <iconv.h>

static plumb_error *not_text(void)
{
    return error_invalid("it is not UTF-8 text; save it as that");
}

static plumb_error *decode_utf16(arena *pool, span *text)
{
    size_t left = text->size, room = left / 2 * 3;
    char *from = (char *)text->data, *start, *to;
    TRY(ARENA_NEW(pool, start, room));
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)decoder == -1)
        return error_errno("it is UTF-16, which this system cannot decode; save it as UTF-8");
    to = start;
    iconv(decoder, &from, &left, &to, &room);
    iconv_close(decoder);
    if (left)
        return error_invalid("its UTF-16 is damaged at byte %zu; save it again, as UTF-8",
                             text->size - left);
    *text = (span){(const uint8_t *)start, (size_t)(to - start)};
    return NULL;
}

plumb_error *text_decode(arena *pool, span *text)
{
    if (text_is_utf16(*text))
        TRY(decode_utf16(pool, text));
    *text = text_without_mark(*text);
    /* UTF-32, and UTF-16 that lacks its mark, show at once. The rest may be gigabytes. */
    return text->size > 1 && !(text->data[0] && text->data[1]) ? not_text() : NULL;
}

plumb_error *text_split_lines(arena *pool, span text, name_list *out)
{
    TRY(text_decode(pool, &text));
    if (text.size && memchr(text.data, 0, text.size))
        return not_text();
    char *rest = arena_text(pool, text.data, text.size);
    if (!rest)
        return error_no_memory();
    for (;;) {
        TRY(LIST_ADD(pool, out, rest));
        char *end = strpbrk(rest, "\r\n");
        if (!end)
            return NULL;
        rest = end + 1 + (end[0] == '\r' && end[1] == '\n');
        *end = 0;
    }
}

plumb_error *text_read_lines(arena *pool, const char *path, name_list *out)
{
    blob *file;
    TRY(blob_open(path, &file));
    plumb_error *err = text_split_lines(pool, blob_span(file), out);
    blob_free(file);
    if (!err && !*out->items[out->count - 1])
        out->count--;
    return err;
}

plumb_error *text_read_entries(arena *pool, const char *path, name_list *out)
{
    name_list lines = {0};
    TRY(text_read_lines(pool, path, &lines));
    for (size_t i = 0; i < lines.count; i++) {
        char *line = (char *)lines.items[i];
        for (size_t size = strlen(line); size && strchr(" \t", line[size - 1]); size--)
            line[size - 1] = 0;
        if (*line)
            TRY(LIST_ADD(pool, out, line));
    }
    return NULL;
}
