/* A client's bytes on the gRPC port: frames, headers and messages. */
#include "served.h"

#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

enum { FRAME_HEAD = 9, DATA = 0, HEADERS = 1, SETTINGS = 4, END_STREAM = 1, END_HEADERS = 4 };
enum { PIECE = 61, LONGEST_TEXT = 126, LONGEST_MESSAGE = 16000 };

static void add_frame(buffer *out, uint8_t type, uint8_t flags, uint8_t stream, span payload)
{
    const uint8_t head[FRAME_HEAD] = {0,     payload.size >> 8, payload.size, type,
                                      flags, [8] = stream};
    buffer_add(out, head, sizeof head);
    buffer_take(out, payload);
}

/* HPACK's plainest form. */
static void add_header(buffer *out, const char *name, span value)
{
    value.size = MIN(value.size, LONGEST_TEXT);
    buffer_printf(out, "%c%c%s%c", 0, (int)strlen(name), name, (int)value.size);
    buffer_take(out, value);
}

/* What comes back must be whole frames. */
static plumb_error *talk(arena *pool, span frames, size_t piece)
{
    buffer sent = {0};
    bool is_answered = false;
    buffer_puts(&sent, PREFACE);
    add_frame(&sent, SETTINGS, 0, 0, (span){0});
    buffer_take(&sent, frames);
    for (span heard = server_talk(pool, PLUMB_GRPC, fuzz_finish(pool, &sent), piece); heard.size;) {
        EXPECT(heard.size >= FRAME_HEAD);
        size_t size = __builtin_bswap32((uint32_t)load_le(heard.data, 3)) >> 8;
        EXPECT(size <= heard.size - FRAME_HEAD);
        is_answered |= heard.data[3] == DATA;
        heard = span_from(heard, FRAME_HEAD + size);
    }
    return is_answered ? NULL : error_invalid("no message came back");
}

static plumb_error *read_frames(arena *pool, span input)
{
    return talk(pool, input, input.size % 2 ? PIECE : SIZE_MAX);
}

/* A path on one line, and then messages with a line between, which get the right frames. */
static plumb_error *read_call(arena *pool, span input)
{
    buffer headers = {0}, frames = {0};
    add_header(&headers, ":method", span_of("POST"));
    add_header(&headers, ":scheme", span_of("http"));
    add_header(&headers, ":authority", span_of("fuzz"));
    add_header(&headers, ":path", fuzz_take(&input, "\n"));
    add_header(&headers, "content-type", span_of("application/grpc"));
    add_frame(&frames, HEADERS, END_HEADERS, 1, fuzz_finish(pool, &headers));
    do {
        span message = fuzz_take(&input, "\n--\n");
        message.size = MIN(message.size, LONGEST_MESSAGE);
        const uint8_t prefix[GRPC_PREFIX] = {[3] = message.size >> 8, message.size};
        add_frame(&frames, DATA, 0, 1, (span){prefix, sizeof prefix});
        add_frame(&frames, DATA, input.size ? 0 : END_STREAM, 1, message);
    } while (input.size);
    return talk(pool, fuzz_finish(pool, &frames), SIZE_MAX);
}

const fuzz_form grpc_forms[] = {{"frames", read_frames}, {"call", read_call}, {0}};
