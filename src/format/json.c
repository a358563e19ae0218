#include "format/json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "base/text_file.h"

enum { MAX_DEPTH = 64 };

/* Python's "surrogateescape" carries a byte that is not UTF-8 as this plus the byte. */
enum { ESCAPED_BYTE = 0xdc00 };

typedef struct {
    arena *pool;
    json_options options;
    span whole, rest;
    size_t values;
} parser;

static plumb_error *expected(const parser *p, const char *what)
{
    if (!p->rest.size)
        return error_invalid("the JSON ends where %s should be: it is cut short", what);
    size_t line = 1;
    for (const uint8_t *c = p->whole.data; (c = memchr(c, '\n', (size_t)(p->rest.data - c))); c++)
        line++;
    return error_invalid("line %zu is not valid JSON: %s should come next", line, what);
}

static void skip_space(span *rest)
{
    while (rest->size && json_is_space(*rest->data))
        *rest = span_from(*rest, 1);
}

static bool take_sign(parser *p, char sign)
{
    skip_space(&p->rest);
    bool found = p->rest.size && *p->rest.data == (uint8_t)sign;
    p->rest = span_from(p->rest, found);
    return found;
}

static bool take(parser *p, const char *word)
{
    skip_space(&p->rest);
    bool found = span_starts(p->rest, word);
    if (found)
        p->rest = span_from(p->rest, strlen(word));
    return found;
}

static bool read_unit(span text, uint32_t *out)
{
    char digits[5] = {0};
    if (text.size < 6 || !span_starts(text, "\\u"))
        return false;
    memcpy(digits, text.data + 2, 4);
    *out = (uint32_t)strtoul(digits, NULL, 16);
    return strspn(digits, "0123456789abcdefABCDEF") == 4;
}

static bool is_surrogate_pair(uint32_t high, uint32_t low)
{
    return high >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10;
}

static uint32_t join_surrogates(uint32_t high, uint32_t low)
{
    return 0x10000 + ((high & 1023) << 10 | (low & 1023));
}

/* Returns how many characters the escape took, or 0 if it is none. */
static size_t unescape_one(span text, buffer *out)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = text.size > 1 && text.data[1] ? strchr(letters, text.data[1]) : NULL;
    uint32_t unit, low;
    if (letter) {
        buffer_add(out, &meanings[letter - letters], 1);
        return 2;
    }
    if (!read_unit(text, &unit))
        return 0;
    if (read_unit(span_from(text, 6), &low) && is_surrogate_pair(unit, low)) {
        utf8_add(out, join_surrogates(unit, low));
        return 12;
    }
    if (unit >= ESCAPED_BYTE + 0x80 && unit <= ESCAPED_BYTE + 0xff)
        buffer_add(out, &(uint8_t){(uint8_t)unit}, 1);
    else
        utf8_add(out, unit);
    return 6;
}

static plumb_error *parse_escaped(parser *p, json *out)
{
    buffer text = {0};
    for (size_t step = 1; step && p->rest.size && *p->rest.data != '"';) {
        for (step = 0; step < p->rest.size; step++)
            if (p->rest.data[step] == '"' || p->rest.data[step] == '\\')
                break;
        buffer_add(&text, p->rest.data, step);
        if (!step)
            step = unescape_one(p->rest, &text);
        p->rest = span_from(p->rest, step);
    }
    out->text.size = text.size;
    if (!(out->text.data = (const uint8_t *)buffer_finish(&text, p->pool)))
        return error_no_memory();
    return take_sign(p, '"') ? NULL : expected(p, "the end of a string");
}

/* Where a string of a few plain characters ends, as most do, or else 0. */
static size_t short_string(span rest)
{
    enum { FEW = 32 };
    for (size_t i = 0; i < MIN(rest.size, FEW) && rest.data[i] != '\\' && rest.data[i]; i++)
        if (rest.data[i] == '"')
            return i;
    return 0;
}

static plumb_error *parse_string(parser *p, json *out)
{
    size_t size = 0;
    out->type = JSON_STRING;
    if (p->options.measure && out->key && strcmp(out->key, p->options.measured_key) == 0)
        size = p->options.measure(p->rest);
    if (!size)
        size = short_string(p->rest);
    if (!size || size >= p->rest.size || p->rest.data[size] != '"') {
        const uint8_t *quote = memchr(p->rest.data, '"', p->rest.size);
        size = quote ? (size_t)(quote - p->rest.data) : p->rest.size;
        if (!quote) {
            p->rest = span_from(p->rest, size);
            return expected(p, "the end of a string");
        }
        if (memchr(p->rest.data, '\\', size))
            return parse_escaped(p, out);
    }
    out->text = (span){p->rest.data, size};
    out->owner = p->options.owner;
    p->rest = span_from(p->rest, size + 1);
    if (out->owner)
        blob_evict(out->owner, out->text);
    return NULL;
}

static plumb_error *parse_number(parser *p, json *out)
{
    enum { EXACT_DIGITS = 19 };
    char word[400];
    size_t size = 0;
    uint64_t whole = 0;
    for (; size < MIN(p->rest.size, sizeof word - 1); size++) {
        word[size] = (char)p->rest.data[size];
        if (!ascii_isalnum(p->rest.data[size]) && (!word[size] || !strchr("+-.", word[size])))
            break;
    }
    word[size] = 0;
    const char *digit = word;
    while (digit < word + size && *digit >= '0' && *digit <= '9' && size <= EXACT_DIGITS)
        whole = 10 * whole + (uint64_t)(*digit++ - '0');
    out->number = whole;
    if ((!size || digit < word + size) && !text_to_number(word, &out->number))
        return expected(p, "a value");
    out->type = JSON_NUMBER;
    p->rest = span_from(p->rest, size);
    return NULL;
}

static plumb_error *parse_key(parser *p, const char **out)
{
    if (!take_sign(p, '"'))
        return expected(p, "a name in quotes");
    span name = {p->rest.data, short_string(p->rest)};
    bool is_short = name.size;
    if (is_short) {
        p->rest = span_from(p->rest, name.size + 1);
    } else {
        json key = {0};
        TRY(parse_string(p, &key));
        name = key.text;
    }
    if (!(*out = arena_text(p->pool, name.data, name.size)))
        return error_no_memory();
    if (!is_short && strlen(*out) != name.size)
        return error_invalid("the name that starts '%s' holds a zero byte", *out);
    return take_sign(p, ':') ? NULL : expected(p, "a colon");
}

static plumb_error *parse_value(parser *p, int depth, json *out);

static plumb_error *parse_members(parser *p, int depth, json_type type, json *out)
{
    char end = type == JSON_ARRAY ? ']' : '}';
    json **link = &out->first;
    out->type = type;
    if (depth >= MAX_DEPTH)
        return error_invalid("the JSON is nested more than %d deep", MAX_DEPTH);
    if (take_sign(p, end))
        return NULL;
    do {
        TRY(ARENA_NEW(p->pool, *link, 1));
        if (type == JSON_OBJECT)
            TRY(parse_key(p, &(*link)->key));
        TRY(parse_value(p, depth + 1, *link));
        link = &(*link)->next;
        out->count++;
    } while (take_sign(p, ','));
    return take_sign(p, end) ? NULL : expected(p, "a comma or a closing bracket");
}

/* From behind its opening bracket. */
static plumb_error *pass_array(parser *p, json *out)
{
    size_t depth = 1, at = 0;
    for (bool quoted = false; depth && at < p->rest.size; at++) {
        uint8_t c = p->rest.data[at];
        if (c == '"')
            quoted = !quoted;
        else if (quoted)
            at += c == '\\';
        else
            depth += (c == '[') - (size_t)(c == ']');
    }
    at = MIN(at, p->rest.size);
    out->type = JSON_ARRAY;
    out->text = (span){p->rest.data - 1, at + 1};
    p->rest = span_from(p->rest, at);
    return depth ? expected(p, "a closing bracket") : NULL;
}

static plumb_error *parse_value(parser *p, int depth, json *out)
{
    const char *unread = p->options.unread_key;
    if (++p->values > p->options.most_values && p->options.most_values)
        return plumb_error_new(PLUMB_TOO_LARGE, "the JSON has more than %zu values",
                               p->options.most_values);
    skip_space(&p->rest);
    int first = p->rest.size ? *p->rest.data : 0;
    p->rest = span_from(p->rest, first == '"' || first == '{' || first == '[');
    if (first == '"')
        return parse_string(p, out);
    if (first == '[' && unread && out->key && strcmp(out->key, unread) == 0)
        return pass_array(p, out);
    if (first == '{' || first == '[')
        return parse_members(p, depth, first == '{' ? JSON_OBJECT : JSON_ARRAY, out);
    if (isdigit(first))
        return parse_number(p, out);
    if (take(p, "null"))
        return NULL;
    out->number = take(p, "true");
    if (out->number == 0 && !take(p, "false"))
        return parse_number(p, out);
    out->type = JSON_BOOL;
    return NULL;
}

plumb_error *json_parse(arena *pool, span text, const json_options *options, json **out)
{
    parser p = {pool, options ? *options : (json_options){0}, text};
    if (text_is_utf16(text))
        p.options.owner = NULL;
    TRY(text_decode(pool, &p.whole));
    p.rest = p.whole;
    TRY(ARENA_NEW(pool, *out, 1));
    TRY(parse_value(&p, 0, *out));
    skip_space(&p.rest);
    return p.rest.size ? expected(&p, "the end of the text") : NULL;
}

bool json_is_likely(span text)
{
    span rest = text_without_mark(text);
    skip_space(&rest);
    return text_is_utf16(text) || span_starts(rest, "[") || span_starts(rest, "{");
}

const json *json_get(const json *object, const char *key, json_type type)
{
    if (!object || object->type != JSON_OBJECT)
        return NULL;
    for (const json *member = object->first; member; member = member->next)
        if (member->type == type && strcmp(member->key, key) == 0)
            return member;
    return NULL;
}

bool json_is_text(const json *value, const char *text)
{
    return value && value->type == JSON_STRING && value->text.size == strlen(text) &&
           span_starts(value->text, text);
}

bool json_to_size(const json *value, size_t *out)
{
    if (!value || value->type != JSON_NUMBER || !(value->number >= 0 && value->number <= 0x1p62))
        return false;
    *out = (size_t)value->number;
    return *out == value->number;
}

bool json_to_integer(const json *value, int64_t *out)
{
    if (!value || value->type != JSON_NUMBER ||
        !(value->number >= -0x1p63L && value->number < 0x1p63L) ||
        value->number != (int64_t)value->number)
        return false;
    *out = (int64_t)value->number;
    return true;
}

plumb_error *json_copy_text(arena *pool, const json *value, const char **out)
{
    *out = NULL;
    if (!value || value->type != JSON_STRING)
        return NULL;
    return (*out = arena_text(pool, value->text.data, value->text.size)) ? NULL : error_no_memory();
}

void json_add_string(buffer *out, const char *text)
{
    if (text)
        json_add_bytes(out, span_of(text));
    else
        buffer_puts(out, "null");
}

static bool is_plain(uint8_t c)
{
    return c >= ' ' && c <= '~' && c != '<' && c != '"' && c != '\\';
}

void json_add_bytes(buffer *out, span text)
{
    buffer_puts(out, "\"");
    for (span rest = text; rest.size;) {
        size_t plain = 0;
        while (plain < rest.size && is_plain(rest.data[plain]))
            plain++;
        buffer_add(out, rest.data, plain);
        if (!(rest = span_from(rest, plain)).size)
            break;
        uint8_t first = *rest.data;
        uint32_t c = utf8_next(&rest);
        if (c == UTF8_INVALID)
            c = ESCAPED_BYTE + first;
        if (c == '"' || c == '\\')
            buffer_printf(out, "\\%c", first);
        else if (c > 0xffff)
            buffer_printf(out, "\\u%04x\\u%04x", 0xd800 + ((c - 0x10000) >> 10),
                          0xdc00 + (c & 1023));
        else
            buffer_printf(out, "\\u%04x", c);
    }
    buffer_puts(out, "\"");
}

void json_add_number(buffer *out, double value)
{
    if (isfinite(value))
        text_number(out, value);
    else
        buffer_puts(out, "null");
}

void json_add_member(buffer *out, const char *before, const char *key, const char *text)
{
    buffer_printf(out, "%s\"%s\": ", before, key);
    json_add_string(out, text);
}

void json_add_strings(buffer *out, plumb_names texts)
{
    buffer_puts(out, "[");
    for (size_t i = 0; i < texts.count; i++) {
        buffer_puts(out, i ? ", " : "");
        json_add_string(out, texts.items[i]);
    }
    buffer_puts(out, "]");
}
