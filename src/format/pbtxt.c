/* The grammar of protobuf's text format. */
#include <ctype.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "base/text_file.h"
#include "format/protobuf_text.h"

enum { MAX_DEPTH = 64 };

typedef struct {
    arena *pool;
    span rest;
    size_t line;
} parser;

static plumb_error *expected(const parser *p, const char *what)
{
    return error_invalid(p->rest.size ? "line %zu: %s should come next"
                                      : "line %zu: the text ends where %s should be",
                         p->line, what);
}

/* The next character that is no space and no comment, or 0 at the end. */
static int peek(parser *p)
{
    for (bool comment = false; p->rest.size; p->rest = span_from(p->rest, 1)) {
        uint8_t c = *p->rest.data;
        p->line += c == '\n' || (c == '\r' && !span_starts(p->rest, "\r\n"));
        comment = c == '#' || (comment && c != '\n' && c != '\r');
        if (!comment && !isspace(c))
            return c;
    }
    return 0;
}

static bool take(parser *p, int c)
{
    bool found = peek(p) == c;
    p->rest = span_from(p->rest, found);
    return found;
}

static span take_word(parser *p)
{
    peek(p);
    span word = {p->rest.data};
    for (; word.size < p->rest.size; word.size++) {
        uint8_t c = word.data[word.size];
        if (!ascii_isalnum(c) && (!c || !strchr("_+-.", c)))
            break;
    }
    p->rest = span_from(p->rest, word.size);
    return word;
}

/* Up to `most` digits. False if there is none. */
static bool take_digits(parser *p, int base, size_t most, uint32_t *out)
{
    char digits[9] = {0};
    memcpy(digits, p->rest.data, MIN(most, p->rest.size));
    size_t size = strspn(digits, base == 8 ? "01234567" : "0123456789abcdefABCDEF");
    digits[size] = 0;
    *out = (uint32_t)strtoul(digits, NULL, base);
    p->rest = span_from(p->rest, size);
    return size;
}

/* From behind its backslash. */
static bool unescape(parser *p, buffer *out)
{
    static const char letters[] = "abfnrtv?\\'\"", meanings[] = "\a\b\f\n\r\t\v?\\'\"";
    uint8_t c = p->rest.size ? *p->rest.data : 0;
    const char *letter = c ? strchr(letters, c) : NULL;
    bool wide = c == 'u' || c == 'U', hex = wide || c == 'x';
    uint32_t value = letter ? (uint8_t)meanings[letter - letters] : 0;
    p->rest = span_from(p->rest, letter || hex);
    if (!letter && !take_digits(p, hex ? 16 : 8, c == 'U' ? 8 : wide ? 4 : hex ? 2 : 3, &value))
        return false;
    if (wide && value <= 0x10ffff)
        utf8_add(out, value);
    else
        buffer_add(out, &(uint8_t){(uint8_t)value}, 1);
    return value <= (wide ? 0x10ffff : 0xff);
}

/* Strings that stand side by side are one. */
static plumb_error *parse_strings(parser *p, json *out)
{
    buffer text = {0};
    bool sound = true;
    for (int quote; sound && ((quote = peek(p)) == '"' || quote == '\'');) {
        for (p->rest = span_from(p->rest, 1); (sound = sound && p->rest.size);) {
            uint8_t c = *p->rest.data;
            if (!(sound = c != '\n'))
                break;
            p->rest = span_from(p->rest, 1);
            if (c == quote)
                break;
            if (c == '\\')
                sound = unescape(p, &text);
            else
                buffer_add(&text, &c, 1);
        }
    }
    out->type = JSON_STRING;
    out->text.size = text.size;
    if (!(out->text.data = (const uint8_t *)buffer_finish(&text, p->pool)))
        return error_no_memory();
    return sound ? NULL : expected(p, "a closing quote, or an escape such as \\\\,");
}

static plumb_error *parse_fields(parser *p, int depth, int end, json *out);

static plumb_error *parse_value(parser *p, int depth, json *out)
{
    if (take(p, '{'))
        return parse_fields(p, depth + 1, '}', out);
    if (take(p, '<'))
        return parse_fields(p, depth + 1, '>', out);
    if (peek(p) == '"' || peek(p) == '\'')
        return parse_strings(p, out);
    out->type = JSON_STRING;
    out->bare = true;
    out->text = take_word(p);
    return out->text.size ? NULL : expected(p, "a value");
}

static plumb_error *parse_list(parser *p, int depth, json *out)
{
    out->type = JSON_ARRAY;
    for (json **link = &out->first; !take(p, ']'); link = &(*link)->next) {
        TRY(ARENA_NEW(p->pool, *link, 1));
        TRY(parse_value(p, depth, *link));
        out->count++;
        if (!take(p, ',') && peek(p) != ']')
            return expected(p, "a comma or ]");
    }
    return NULL;
}

static plumb_error *parse_fields(parser *p, int depth, int end, json *out)
{
    out->type = JSON_OBJECT;
    if (depth > MAX_DEPTH)
        return error_invalid("line %zu is nested more than %d deep", p->line, MAX_DEPTH);
    for (json **link = &out->first; end ? !take(p, end) : peek(p) || p->rest.size;
         link = &(*link)->next) {
        span name = take_word(p);
        if (!name.size)
            return expected(p, !end         ? "the name of a field"
                               : end == '}' ? "the name of a field, or },"
                                            : "the name of a field, or >,");
        TRY(ARENA_NEW(p->pool, *link, 1));
        if (!((*link)->key = arena_text(p->pool, name.data, name.size)))
            return error_no_memory();
        if (!take(p, ':') && peek(p) != '{' && peek(p) != '<' && peek(p) != '[')
            return expected(p, "a colon");
        TRY(take(p, '[') ? parse_list(p, depth, *link) : parse_value(p, depth, *link));
        out->count++;
        if (!take(p, ','))
            take(p, ';');
    }
    return NULL;
}

plumb_error *pbtxt_parse(arena *pool, span text, json **out)
{
    TRY(text_decode(pool, &text));
    TRY(ARENA_NEW(pool, *out, 1));
    return parse_fields(&(parser){pool, text, 1}, 0, 0, *out);
}
