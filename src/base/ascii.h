/* Letter case and kinds of character, in ASCII alone. The C library's functions of these names
 * follow the locale that a host such as Python has set: in Turkish, I is no capital of i. */
#ifndef BASE_ASCII_H
#define BASE_ASCII_H

#include <stdbool.h>
#include <stddef.h>

static inline bool ascii_islower(int c)
{
    return c >= 'a' && c <= 'z';
}

static inline bool ascii_isupper(int c)
{
    return c >= 'A' && c <= 'Z';
}

static inline bool ascii_isalpha(int c)
{
    return ascii_islower(c) || ascii_isupper(c);
}

static inline bool ascii_isalnum(int c)
{
    return ascii_isalpha(c) || (c >= '0' && c <= '9');
}

static inline int ascii_tolower(int c)
{
    return ascii_isupper(c) ? c - 'A' + 'a' : c;
}

static inline int ascii_toupper(int c)
{
    return ascii_islower(c) ? c - 'a' + 'A' : c;
}

int ascii_strcasecmp(const char *a, const char *b);
int ascii_strncasecmp(const char *a, const char *b, size_t most);
const char *ascii_strcasestr(const char *text, const char *part);

#endif
