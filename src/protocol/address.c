/* A server's URL, and the paths of its calls. */
#include "protocol/client.h"
#include "protocol/codec.h"

static plumb_error *split_path(arena *pool, const char *path, server_address *out)
{
    const char *name = path + strlen("/v2/models/"), *rest = strchrnul(name, '/');
    const char *version =
        span_starts(span_of(rest), "/versions/") ? rest + strlen("/versions/") : "";
    out->model = percent_decode(pool, (span){(const uint8_t *)name, (size_t)(rest - name)});
    out->version = arena_text(pool, version, strcspn(version, "/"));
    return out->model && out->version ? NULL : error_no_memory();
}

plumb_error *address_parse(arena *pool, const char *url, server_address *out)
{
    /* To libcurl, the last two are the first two. */
    static const char *const schemes[] = {"http", "https", "grpc", "grpcs"};
    const char *colon = strstr(url, "://"), *host = colon ? colon + 3 : url;
    size_t scheme = 0, host_size = strcspn(host, "/");
    while (colon && scheme < COUNT_OF(schemes) &&
           !span_is_word((span){(const uint8_t *)url, (size_t)(colon - url)}, schemes[scheme]))
        scheme++;
    if (memchr(host, '@', host_size))
        return error_invalid("a URL cannot hold a user or a password; put a token in PLUMB_TOKEN");
    if (scheme == COUNT_OF(schemes) || !host_size || strpbrk(host, " ?#"))
        return error_invalid("'%s' is no server's URL; write one such as http://localhost:8000 or "
                             "grpc://localhost:8001",
                             url);
    const char *path = strstr(host, "/v2/models/");
    size_t size = path ? (size_t)(path - host) : strlen(host);
    while (host[size - 1] == '/')
        size--;
    if (!path && size >= host_size + 3 && strncmp(host + size - 3, "/v2", 3) == 0)
        size -= 3;
    *out = (server_address){arena_printf(pool, "%s://%.*s", schemes[scheme % 2], (int)size, host),
                            arena_text(pool, host, host_size), scheme >= 2, "", ""};
    if (!out->base || !out->host)
        return error_no_memory();
    return path ? split_path(pool, path, out) : NULL;
}

void route_add(buffer *url, const char *route, const char *name, const char *version)
{
    for (const char *c = route; *c; c++) {
        const char *end = *c == '[' ? strchr(c, ']') : NULL;
        if (end && !*(end[-1] == 'N' ? name : version))
            c = end;
        else if (*c == 'N' || *c == 'V')
            percent_encode(url, *c == 'N' ? name : version, "");
        else if (*c != '[' && *c != ']')
            buffer_add(url, c, 1);
    }
}
