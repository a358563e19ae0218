/* Percent-encoding, as in URLs and in gRPC's messages. */
#include <ctype.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "protocol/codec.h"

void percent_encode(buffer *out, const char *text, const char *also_plain)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (ascii_isalnum(*c) || strchr("-_.~", *c) || strchr(also_plain, *c))
            buffer_add(out, c, 1);
        else
            buffer_printf(out, "%%%02X", *c);
    }
}

char *percent_decode(arena *pool, span text)
{
    char *decoded = arena_text(pool, text.data, text.size), *to = decoded;
    for (const char *from = decoded; from && *from; from++) {
        long code = *from == '%' && isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2])
                        ? strtol((char[]){from[1], from[2], 0}, NULL, 16)
                        : 0;
        *to++ = (char)(code ? code : *from);
        from += code ? 2 : 0;
    }
    if (to)
        *to = 0;
    return decoded;
}
