#include "base/ascii.h"

#include <stdint.h>
#include <string.h>

#include "base/text.h"

int ascii_strncasecmp(const char *a, const char *b, size_t most)
{
    for (size_t i = 0; i < most; i++) {
        int order = ascii_tolower((unsigned char)a[i]) - ascii_tolower((unsigned char)b[i]);
        if (order || !a[i])
            return order;
    }
    return 0;
}

int ascii_strcasecmp(const char *a, const char *b)
{
    return ascii_strncasecmp(a, b, SIZE_MAX);
}

/* The C library's search takes linear time, whatever a file's names are. */
const char *ascii_strcasestr(const char *text, const char *part)
{
    void *locale = text_locale_enter();
    const char *found = strcasestr(text, part);
    text_locale_leave(locale);
    return found;
}
