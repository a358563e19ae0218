#include "pipe/expression.h"

#include <ctype.h>

enum { MOST_DEPTH = 16, MOST_TERMS = 1024 };

typedef struct {
    arena *pool;
    const option_list *options;
    name_map *used;
    size_t terms;
} parser;

static plumb_error *parse_text(parser *p, const char *text, int depth, term *into);

static plumb_error *expected(const char *what, const char *rest)
{
    return *rest ? error_invalid("%s is expected at '%.40s'", what, rest)
                 : error_invalid("%s is missing at its end", what);
}

/* What stands between round brackets, or NULL if none opens here. */
static plumb_error *take_round(parser *p, const char **at, const char **out)
{
    *out = NULL;
    if (**at != '(')
        return NULL;
    size_t size = strcspn(++*at, "()");
    if ((*at)[size] != ')')
        return expected("a ')'", *at + size);
    *out = arena_text(p->pool, *at, size);
    *at += size + 1;
    return *out ? NULL : error_no_memory();
}

/* A comma starts another key only if an equals sign follows it before the next comma. */
static plumb_error *parse_options(parser *p, const char *text, option_list *out)
{
    while (text && *text) {
        size_t key = strcspn(text, "=,");
        if (!key || text[key] != '=')
            return expected("KEY=VALUE", text);
        const char *value = text + key + 1, *end = strchrnul(value, ',');
        while (*end && end[1 + strcspn(end + 1, "=,")] != '=')
            end = strchrnul(end + 1, ',');
        TRY(options_set(p->pool, out, arena_text(p->pool, text, key),
                        arena_text(p->pool, value, (size_t)(end - value))));
        text = end + (*end == ',');
    }
    return NULL;
}

static plumb_error *parse_list(parser *p, const char **at, int depth, term *into);

static plumb_error *parse_term(parser *p, const char **at, int depth, term *out)
{
    const char *options;
    TRY(take_round(p, at, &out->filter));
    size_t size = strcspn(*at, "[](),");
    if (!size)
        return expected("a backend's name", *at);
    const char *key = arena_printf(p->pool, "%.*s::backend", (int)size, *at);
    if (!key || !(out->name = arena_text(p->pool, *at, size)))
        return error_no_memory();
    *at += size;
    TRY(take_round(p, at, &options));
    TRY(parse_options(p, options, &out->options));
    if (**at == '[') {
        ++*at;
        TRY(parse_list(p, at, depth + 1, out));
        if (**at != ']')
            return expected("a ']'", *at);
        ++*at;
        return NULL;
    }
    if (!options_get(p->options, key))
        return NULL;
    TRY(map_set(p->pool, p->used, key, 0));
    return parse_text(p, options_get(p->options, key), depth + 1, out);
}

static plumb_error *parse_list(parser *p, const char **at, int depth, term *into)
{
    for (;; ++*at) {
        term *part;
        if (depth > MOST_DEPTH || ++p->terms > MOST_TERMS)
            return error_invalid("it can have up to %d stages, %d deep", MOST_TERMS, MOST_DEPTH);
        TRY(ARENA_NEW(p->pool, part, 1));
        TRY(LIST_ADD(p->pool, &into->parts, part));
        TRY(parse_term(p, at, depth, part));
        if (**at != ',')
            return NULL;
    }
}

static plumb_error *parse_text(parser *p, const char *text, int depth, term *into)
{
    char *packed = arena_string(p->pool, text), *end = packed;
    if (!packed)
        return error_no_memory();
    for (; *text; text++)
        if (!isspace((unsigned char)*text))
            *end++ = *text;
    *end = '\0';
    const char *at = packed;
    TRY(parse_list(p, &at, depth, into));
    return *at ? error_invalid("nothing opens the '%c' at '%.40s'", *at, at) : NULL;
}

plumb_error *expression_parse(arena *pool, const char *text, const option_list *options,
                              name_map *used, term **out)
{
    term whole = {0};
    plumb_error *err = parse_text(&(parser){pool, options, used}, text, 0, &whole);
    if (!err && whole.parts.count != 1)
        err = error_invalid("it lists several stages; put them in Sequential[...]");
    *out = err ? NULL : whole.parts.items[0];
    return plumb_error_wrap(err, "the backend '%.200s'", text);
}
