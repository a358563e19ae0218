#include "base/port.h"

#include <stdio.h>
#include <string.h>

static size_t length_but_port(const char *name)
{
    size_t length = strlen(name);
    return length > 2 && strcmp(name + length - 2, ":0") == 0 ? length - 2 : length;
}

bool names_equal_but_port(const char *a, const char *b)
{
    size_t length = length_but_port(a);
    return length == length_but_port(b) && memcmp(a, b, length) == 0;
}

size_t map_get_any_port(const name_map *map, const char *name)
{
    size_t place = map_get(map, name), length = length_but_port(name);
    char other[1024];
    if (place != NOT_FOUND || length + sizeof ":0" > sizeof other)
        return place;
    snprintf(other, sizeof other, "%.*s%s", (int)length, name, name[length] ? "" : ":0");
    return map_get(map, other);
}
