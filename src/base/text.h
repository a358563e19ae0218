/* Text for people: suggestions, lists, quoting, numbers and UTF-8. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/blob.h"
#include "base/buffer.h"

/* Letter case and underscores do not count. */
bool names_match(const char *a, const char *b);
/* The candidate that `word` is most likely a slip for, or NULL. */
const char *text_closest(const char *word, plumb_names candidates);
/* "did you mean 'x'?", or else the first few candidates. */
void text_hint(buffer *out, const char *word, plumb_names candidates);
/* "there is no WHAT named 'WORD'", and the hint. */
__attribute__((returns_nonnull)) plumb_error *error_unknown_name(const char *what, const char *word,
                                                                 plumb_names candidates);
/* "'a', 'b' and 3 more". */
void text_list(buffer *out, plumb_names names, size_t most);
const char *text_plural(size_t count);
/* Such as "1.5 MB". */
void text_bytes(buffer *out, uint64_t bytes);

/* Adds a user's text with what is not printable, and broken UTF-8, shown as \xNN or \uNNNN. */
void text_printable(buffer *out, const char *text, size_t size);
/* Adds one word so that a POSIX shell reads it back as it is. The result is printable. */
void text_shell_word(buffer *out, const char *word);
/* The same for a path, which no command will take for a flag. */
void text_shell_path(buffer *out, const char *path);

/* The shortest form that reads back exactly, with a full stop whatever the locale. */
void text_number(buffer *out, double value);
void text_float(buffer *out, float value);
/* A few digits that are no less than the value, as a tolerance must be. */
void text_rounded_up(buffer *out, double value);
/* Reads a whole string as a number, whatever the locale. */
bool text_to_number(const char *text, long double *out);
/* vsnprintf with a full stop whatever the locale. Buffers, arenas, errors and logs all use it. */
int text_format(char *out, size_t size, const char *format, va_list args);
/* Between these two calls, the C library on this thread reads and writes numbers so too. */
void *text_locale_enter(void);
void text_locale_leave(void *previous);

#define UTF8_INVALID UINT32_MAX
/* Takes one character off a span that is not empty, or one byte of a broken sequence. */
uint32_t utf8_next(span *text);
void utf8_add(buffer *out, uint32_t code_point);
bool utf8_is_valid(span text);
/* Not a control character, nor one that ends a line, turns text around or cannot be seen. */
bool utf8_is_printable(uint32_t code_point);

#endif
