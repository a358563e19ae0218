/* The bearer token that a server asks for and a client sends. */
#include <stdlib.h>

#include "base/text_file.h"
#include "plumb/serve.h"
#include "protocol/client.h"

plumb_error *token_read(arena *pool, const char *path, const char **out)
{
    name_list lines = {0};
    *out = getenv("PLUMB_TOKEN");
    if (path) {
        TRY(plumb_error_wrap(text_read_entries(pool, path, &lines), "the token"));
        *out = lines.count == 1 ? lines.items[0] : "";
    }
    bool sound = !*out || **out;
    for (const char *c = *out; c && *c; c++)
        sound &= *c > ' ' && *c <= '~';
    return sound ? NULL
                 : error_invalid("%s must hold a token, which is one word of ASCII",
                                 path ? path : "PLUMB_TOKEN");
}

plumb_error *plumb_token_read(const char *path, char **out)
{
    arena pool = {0};
    buffer copy = {0};
    const char *token;
    plumb_error *err = token_read(&pool, path, &token);
    if (!err && token)
        buffer_puts(&copy, token);
    arena_free(&pool);
    *out = copy.data;
    return err ? err : buffer_error(&copy);
}
