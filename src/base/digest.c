#include "base/digest.h"

#include <inttypes.h>

void digest_take(void *context, span bytes)
{
    uint64_t *halves = ((digest *)context)->halves;
    for (size_t i = 0; i < bytes.size; i++) {
        halves[0] = (halves[0] ^ (bytes.data[i] + 0x100U)) * 0x100000001b3;
        halves[1] = (halves[1] + bytes.data[i] + 1 + (halves[1] >> 29)) * 0x9e3779b97f4a7c15;
    }
}

void digest_add_text(digest *hash, const char *text)
{
    /* No UTF-8 text starts with this byte. */
    text = text ? text : "\xff";
    digest_take(hash, (span){(const uint8_t *)text, strlen(text) + 1});
}

void digest_add_number(digest *hash, uint64_t number)
{
    digest_take(hash, (span){(const uint8_t *)&number, sizeof number});
}

const char *digest_text(arena *pool, const digest *hash)
{
    return arena_printf(pool, "%016" PRIx64 "%016" PRIx64, hash->halves[0], hash->halves[1]);
}
