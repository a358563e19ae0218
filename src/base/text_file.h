/* Text as people save it. Every reader of a text format starts here, so all take the same files. */
#ifndef BASE_TEXT_FILE_H
#define BASE_TEXT_FILE_H

#include "base/blob.h"

/* By its byte order mark, which PowerShell's `>` and Notepad's "Unicode" write. */
static inline bool text_is_utf16(span bytes)
{
    return span_starts(bytes, "\xff\xfe") || span_starts(bytes, "\xfe\xff");
}

static inline span text_without_mark(span bytes)
{
    return span_starts(bytes, "\xef\xbb\xbf") ? span_from(bytes, 3) : bytes;
}

/* Makes it UTF-8 with no byte order mark. Only UTF-16 is copied, into the arena. */
plumb_error *text_decode(arena *pool, span *text);
/* Decodes it, and adds a copy of each line without its end, which may be LF, CRLF or CR. What
 * follows the last end is a line too, so the last one is empty if the text is whole. */
plumb_error *text_split_lines(arena *pool, span text, name_list *out);
/* A small file's lines as they are, with or without an end after the last. */
plumb_error *text_read_lines(arena *pool, const char *path, name_list *out);
/* Those that are not blank, without the spaces that they end in. */
plumb_error *text_read_entries(arena *pool, const char *path, name_list *out);

#endif
