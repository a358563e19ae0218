/* A client's bytes on the HTTP port: heads, chunks, codings and bodies. */
#include "serve/http_head.h"
#include "served.h"

enum { PIECE = 7, LONGEST_SPLIT = 600 };

/* The statuses of the replies, each of which must be whole. A reply to HEAD has no body. */
static span statuses_of(arena *pool, span heard, bool may_lack_body)
{
    buffer statuses = {0};
    while (heard.size) {
        size_t size = http_head_size(heard);
        http_head head = {0};
        EXPECT(size);
        MUST(http_reply_parse((span){heard.data, size}, &head));
        buffer_printf(&statuses, "%zu ", head.status);
        heard = span_from(heard, size);
        if (head.status == 100 || (may_lack_body && (!heard.size || span_starts(heard, "HTTP/"))))
            continue;
        EXPECT(head.body_size <= heard.size);
        if (head.status > 400)
            expect_json(pool, (span){heard.data, head.body_size});
        heard = span_from(heard, head.body_size);
    }
    return fuzz_finish(pool, &statuses);
}

static span ask(arena *pool, span bytes, size_t piece)
{
    return statuses_of(pool, server_talk(pool, PLUMB_HTTP, bytes, piece),
                       strcasestr(fuzz_text(pool, bytes), "HEAD") ||
                           memchr(bytes.data, 0, bytes.size));
}

static plumb_error *judge(span statuses)
{
    return memmem(statuses.data, statuses.size, "200", 3)
               ? NULL
               : error_invalid("the statuses are '%.*s'", (int)statuses.size, statuses.data);
}

/* The answers do not depend on where the bytes are divided. */
static plumb_error *read_stream(arena *pool, span input)
{
    span whole = ask(pool, input, SIZE_MAX);
    EXPECT(input.size > LONGEST_SPLIT || spans_equal(whole, ask(pool, input, PIECE)));
    return judge(whole);
}

/* A path on one line, and then JSON and perhaps binary data, which get the right sizes. */
static plumb_error *read_body(arena *pool, span input)
{
    span path = fuzz_take(&input, "\n"), text = fuzz_take(&input, "\n--\n");
    buffer request = {0};
    buffer_printf(&request, "POST %s HTTP/1.1\r\nHost: fuzz\r\nContent-Length: %zu\r\n",
                  fuzz_text(pool, path), text.size + input.size);
    if (input.size)
        buffer_printf(&request, JSON_SIZE_HEADER ": %zu\r\n", text.size);
    buffer_puts(&request, "\r\n");
    buffer_take(&request, text);
    buffer_take(&request, input);
    return judge(ask(pool, fuzz_finish(pool, &request), SIZE_MAX));
}

const fuzz_form http_forms[] = {{"stream", read_stream}, {"body", read_body}, {0}};
