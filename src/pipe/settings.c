/* Reading the value of one key: as a list, a switch, a number or a time. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "pipe/config.h"

enum { MOST_MILLISECONDS = 86400000 };

/* Whether `text` is a path that exists, up to the end of the name that holds `sign`. */
static bool is_in_a_name(const char *text, const char *sign)
{
    char path[PATH_MAX];
    for (const char *end = sign; *end && *end != '/';) {
        end += 1 + strcspn(end + 1, "/&|");
        if (end - text >= PATH_MAX || end - sign > NAME_MAX)
            return false;
        size_t size = (size_t)(end - text);
        while (text[size - 1] == ' ' && *end != '/')
            size--;
        snprintf(path, sizeof path, "%.*s", (int)size, text);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

static const char *part_end(const char *text, char separator)
{
    const char *end = strchrnul(text, separator);
    while (*end && strchr("&|", *end) && is_in_a_name(text + strspn(text, " "), end))
        end = strchrnul(end + 1, separator);
    return end;
}

plumb_error *setting_split(arena *pool, const char *text, char separator, name_list *out)
{
    *out = (name_list){0};
    for (const char *end = text; end; text = end + 1) {
        const char *last = end = part_end(text, separator);
        while (text < last && isspace((unsigned char)*text))
            text++;
        while (text < last && isspace((unsigned char)last[-1]))
            last--;
        const char *part = arena_text(pool, text, (size_t)(last - text));
        TRY(part ? LIST_ADD(pool, out, part) : error_no_memory());
        if (!*end)
            break;
    }
    return NULL;
}

plumb_error *setting_part(arena *pool, const char *text, char separator, size_t index,
                          const char **out)
{
    name_list parts;
    TRY(setting_split(pool, text, separator, &parts));
    *out = parts.count ? parts.items[MIN(index, parts.count - 1)] : text;
    return NULL;
}

bool setting_is_off(const char *text)
{
    long double number;
    return text && (names_match(text, "false") || names_match(text, "no") ||
                    names_match(text, "off") || (text_to_number(text, &number) && number == 0));
}

plumb_error *setting_to_integer(const char *key, const char *text, int64_t least, int64_t most,
                                int64_t *out)
{
    long double number;
    if (!text)
        return NULL;
    if (!text_to_number(text, &number) || !(number >= least && number <= most) ||
        number != truncl(number))
        return error_refused("%s is '%s', and must be a whole number from %" PRId64 " to %" PRId64,
                             key, text, least, most);
    *out = (int64_t)number;
    return NULL;
}

plumb_error *setting_to_milliseconds(const char *key, const char *text, double *seconds)
{
    long double number;
    if (!text)
        return NULL;
    if (!text_to_number(text, &number) || !(number >= 0 && number <= MOST_MILLISECONDS))
        return error_refused("%s is '%s', and must be from 0 to %d milliseconds", key, text,
                             MOST_MILLISECONDS);
    *seconds = (double)number / 1000;
    return NULL;
}
