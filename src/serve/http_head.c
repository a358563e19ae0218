/* RFC 9112. Whatever a proxy in front could read in another way is refused. */
#include "serve/http_head.h"

#include <ctype.h>

size_t http_head_size(span bytes)
{
    const uint8_t *end = bytes.data + bytes.size;
    for (const uint8_t *at = bytes.data; (at = memchr(at, '\n', (size_t)(end - at)));) {
        at++;
        at += at < end && *at == '\r';
        if (at < end && *at == '\n')
            return (size_t)(at + 1 - bytes.data);
    }
    return 0;
}

bool span_to_size(span digits, unsigned base, size_t *out)
{
    *out = 0;
    for (size_t i = 0; i < digits.size; i++) {
        int c = digits.data[i];
        unsigned digit = isdigit(c)    ? (unsigned)c - '0'
                         : isxdigit(c) ? (unsigned)(c | 32) - 'a' + 10
                                       : 16;
        if (digit >= base || *out > SIZE_MAX >> 8)
            return false;
        *out = *out * base + digit;
    }
    return digits.size;
}

/* Takes all up to a separator, and that too. */
static span take_until(span *rest, char separator)
{
    const uint8_t *end = memchr(rest->data, separator, rest->size);
    span part = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = span_from(*rest, part.size + (end != NULL));
    return part;
}

static span trimmed(span text)
{
    while (text.size && (*text.data == ' ' || *text.data == '\t'))
        text = span_from(text, 1);
    while (text.size && (text.data[text.size - 1] == ' ' || text.data[text.size - 1] == '\t'))
        text.size--;
    return text;
}

/* False if some readers would see two lines. */
static bool take_line(span *rest, span *out)
{
    *out = take_until(rest, '\n');
    out->size -= out->size && out->data[out->size - 1] == '\r';
    return !memchr(out->data, '\r', out->size);
}

bool chunk_line_size(span line, size_t *out)
{
    span digits = take_until(&(span){line.data, line.size}, ';');
    bool has_extension = digits.size < line.size;
    /* Space may come before an extension, and nowhere else. */
    if (has_extension && trimmed(digits).data == digits.data)
        digits = trimmed(digits);
    return span_to_size(digits, 16, out);
}

static bool lists(span list, const char *word)
{
    bool found = false;
    while (list.size)
        found |= span_is_word(trimmed(take_until(&list, ',')), word);
    return found;
}

/* The first that is known and not refused with a weight of 0. */
static coding preferred_coding(span list)
{
    while (list.size) {
        span item = take_until(&list, ',');
        coding how = coding_named(trimmed(take_until(&item, ';')));
        bool refused = item.size;
        for (size_t i = 0; i < item.size; i++)
            refused &= item.data[i] < '1' || item.data[i] > '9';
        if (how != CODING_UNKNOWN && !refused)
            return how;
    }
    return CODING_NONE;
}

static plumb_error *read_size(const char *name, span value, size_t *out)
{
    size_t size;
    if (!span_to_size(value, 10, &size) || (*out != SIZE_MAX && *out != size))
        return error_invalid("%s must be one number of bytes", name);
    *out = size;
    return NULL;
}

static plumb_error *read_header(span name, span value, http_head *out)
{
    if (span_is_word(name, "Content-Length"))
        return read_size("Content-Length", value, &out->body_size);
    if (span_is_word(name, JSON_SIZE_HEADER))
        return read_size(JSON_SIZE_HEADER, value, &out->json_size);
    if (span_is_word(name, "Transfer-Encoding")) {
        if (out->chunked || !span_is_word(value, "chunked"))
            return plumb_error_new(PLUMB_UNSUPPORTED, "the only Transfer-Encoding is chunked");
        out->chunked = true;
    } else if (span_is_word(name, "Connection")) {
        out->says_close |= lists(value, "close");
        out->closes = out->says_close || (out->closes && !lists(value, "keep-alive"));
    } else if (span_is_word(name, "Content-Encoding")) {
        coding how = value.size ? coding_named(value) : CODING_NONE;
        if (how)
            out->body_coding = out->body_coding ? CODING_UNKNOWN : how;
    } else if (span_is_word(name, "Accept-Encoding")) {
        out->reply_coding = preferred_coding(value);
    } else if (span_is_word(name, "Authorization")) {
        out->authorization = value;
    } else if (span_is_word(name, "Expect")) {
        out->expects_continue = span_is_word(value, "100-continue") && !out->is_http_1_0;
    } else if (span_is_word(name, "Origin")) {
        out->has_origin = true;
    }
    return NULL;
}

static plumb_error *read_first_line(span line, http_head *out)
{
    out->verb = take_until(&line, ' ');
    span target = take_until(&line, ' ');
    if (span_is_word(line, "HTTP/2.0"))
        return error_invalid("this port takes HTTP/1.1; gRPC has another");
    if (!span_is_word(line, "HTTP/1.1") && !span_is_word(line, "HTTP/1.0"))
        return error_invalid("this is not an HTTP/1.1 request");
    out->closes = out->is_http_1_0 = span_is_word(line, "HTTP/1.0");
    if (span_starts(target, "http://") || span_starts(target, "https://")) {
        take_until(&target, '/');
        take_until(&target, '/');
        while (target.size && *target.data != '/')
            target = span_from(target, 1);
    }
    out->path = take_until(&target, '?');
    out->path.size -= out->path.size > 1 && out->path.data[out->path.size - 1] == '/';
    return NULL;
}

static plumb_error *read_status_line(span line, http_head *out)
{
    span version = take_until(&line, ' ');
    out->closes = out->is_http_1_0 = span_is_word(version, "HTTP/1.0");
    return span_starts(version, "HTTP/1.") && span_to_size(take_until(&line, ' '), 10, &out->status)
               ? NULL
               : error_invalid("this is not an HTTP/1.1 reply");
}

static plumb_error *read_head(span text, plumb_error *(*read_first)(span, http_head *),
                              http_head *out)
{
    span line;
    *out = (http_head){.body_size = SIZE_MAX, ALL_JSON};
    if (memchr(text.data, 0, text.size))
        return error_invalid("the headers hold a zero byte");
    if (!take_line(&text, &line))
        line.size = 0;
    TRY(read_first(line, out));
    for (bool sound; !(sound = take_line(&text, &line)) || line.size;) {
        size_t size = line.size;
        span name = take_until(&line, ':');
        if (!sound || !name.size || name.size == size || trimmed(name).size != name.size)
            return error_invalid("a header is not of the form `Name: value`");
        TRY(read_header(name, trimmed(line), out));
    }
    return NULL;
}

plumb_error *http_reply_parse(span text, http_head *out)
{
    TRY(read_head(text, read_status_line, out));
    /* These end with their head, whatever that says. */
    if (out->status == 204 || out->status == 304) {
        out->body_size = 0;
        out->chunked = false;
    }
    return NULL;
}

plumb_error *http_head_parse(span text, http_head *out)
{
    TRY(read_head(text, read_first_line, out));
    if (out->chunked && (out->body_size != SIZE_MAX || out->is_http_1_0))
        return error_invalid("a chunked request is HTTP/1.1, and has no Content-Length");
    out->body_size = out->body_size == SIZE_MAX ? 0 : out->body_size;
    return NULL;
}

static bool matches(const char *route, span path, span *name, span *version)
{
    for (; *route; route++) {
        if (*route == '[') {
            span optional[] = {*name, *version};
            if (matches(route + 1, path, name, version))
                return true;
            *name = optional[0];
            *version = optional[1];
            route = strchr(route, ']');
        } else if (*route == 'N' || *route == 'V') {
            span rest = path, part = take_until(&rest, '/');
            if (!part.size || (*route == 'V' && !span_to_size(part, 10, &(size_t){0})))
                return false;
            *(*route == 'N' ? name : version) = part;
            path = span_from(path, part.size);
        } else if (*route != ']') {
            if (!path.size || *path.data != (uint8_t)*route)
                return false;
            path = span_from(path, 1);
        }
    }
    return !path.size;
}

plumb_error *http_route(const http_head *head, rpc *call, span *name, span *version, int *status)
{
    static const char *const lacking[] = {"/v2/logging", "/v2/trace/setting",
                                          "/v2/models/N/trace/setting",
                                          "/v2/models/N[/versions/V]/generate[_stream]"};
    for (*call = 0; *call < RPC_COUNT; ++*call) {
        const rpc_info *info = &rpcs[*call];
        *name = *version = span_of("");
        if (!info->route || !matches(info->route, head->path, name, version))
            continue;
        if (span_is_word(head->verb, info->verb) ||
            (*info->verb == 'G' && span_is_word(head->verb, "HEAD")))
            return NULL;
        *status = 405;
        return error_invalid("Method Not Allowed; this route takes %s", info->verb);
    }
    for (size_t i = 0; i < COUNT_OF(lacking); i++)
        if (matches(lacking[i], head->path, name, version))
            return plumb_error_new(PLUMB_UNSUPPORTED, "Plumb has no tracing, no settings for "
                                                      "logging and no `generate`; use `infer`");
    return plumb_error_new(PLUMB_NOT_FOUND, "Not Found");
}
