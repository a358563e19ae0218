#include "format/yaml.h"

#include <libfyaml.h>

#include "base/ascii.h"
#include "base/map.h"
#include "base/text.h"
#include "base/text_file.h"

/* Aliases can make a small file stand for a vast tree. A text counts as a value for each so many
 * bytes. */
enum { MOST_DEPTH = 64, MOST_ALIASED = 1000000, VALUE_BYTES = 64 };

/* It reads events, since libfyaml's own tree takes time in the square of its keys and anchors. */
typedef struct {
    arena *pool;
    struct fy_parser *parser;
    struct fy_diag *diagnosis;
    name_map anchors; /* Places in `anchored`. */
    LIST(json) anchored;
    size_t aliased;
} converter;

/* The caller frees *out. */
static plumb_error *next_event(converter *c, struct fy_event **out)
{
    void *place = NULL;
    *out = fy_parser_parse(c->parser);
    const struct fy_diag_error *first = fy_diag_errors_iterate(c->diagnosis, &place);
    if (*out && !first)
        return NULL;
    if (*out)
        fy_parser_event_free(c->parser, *out);
    return first ? error_invalid("line %d is not valid YAML: %s", first->line, first->msg)
                 : error_invalid("it is not valid YAML");
}

static plumb_error *text_of(converter *c, struct fy_token *token, const char **out)
{
    size_t size = 0;
    const char *given = token ? fy_token_get_text(token, &size) : "";
    if (!given || !(*out = arena_text(c->pool, given, size)))
        return error_no_memory();
    return strlen(*out) == size
               ? NULL
               : error_invalid("the text that starts '%.80s' holds a zero byte", *out);
}

static bool is_unquoted(const struct fy_event *event)
{
    return event->type == FYET_SCALAR &&
           (!event->scalar.value || fy_token_scalar_style(event->scalar.value) == FYSS_PLAIN);
}

static plumb_error *convert_scalar(converter *c, const struct fy_event *event, json *out)
{
    const char *text;
    TRY(text_of(c, event->scalar.value, &text));
    out->text = span_of(text);
    out->type = JSON_STRING;
    if (!is_unquoted(event))
        return NULL;
    if (!*text || strcmp(text, "~") == 0 || ascii_strcasecmp(text, "null") == 0)
        out->type = JSON_NULL;
    else if (ascii_strcasecmp(text, "true") == 0 || ascii_strcasecmp(text, "false") == 0)
        *out = (json){JSON_BOOL, out->key, ascii_tolower(*text) == 't', out->text};
    else if (!ascii_isalpha(*text) && text_to_number(text, &out->number))
        out->type = JSON_NUMBER;
    return NULL;
}

static plumb_error *append(converter *c, json *parent, json **last, json **out)
{
    TRY(ARENA_NEW(c->pool, *out, 1));
    *(*last ? &(*last)->next : &parent->first) = *out;
    *last = *out;
    parent->count++;
    return NULL;
}

/* YAML 1.1's `<<: *anchor`, or a list of those. The mapping's own keys win, then the earlier. */
static plumb_error *merge(converter *c, const json *sources, json **last, json *out)
{
    name_map present = {0};
    json *copy;
    for (const json *member = out->first; member; member = member->next)
        TRY(map_set(c->pool, &present, member->key, 0));
    for (const json *source = sources->type == JSON_ARRAY ? sources->first : sources; source;
         source = source->next) {
        if (source->type != JSON_OBJECT && source->type != JSON_NULL)
            return error_invalid("<<: it must be a mapping, such as *anchor");
        for (const json *member = source->first; member; member = member->next) {
            if (map_has(&present, member->key))
                continue;
            TRY(map_set(c->pool, &present, member->key, 0));
            TRY(append(c, out, last, &copy));
            *copy = *member;
            copy->next = NULL;
        }
    }
    return NULL;
}

static plumb_error *too_deep(void)
{
    return plumb_error_new(PLUMB_UNSUPPORTED, "it is nested more than %d deep", MOST_DEPTH);
}

static plumb_error *copy_aliased(converter *c, const json *from, int depth, json *out)
{
    json *last = NULL, *child;
    if (depth > MOST_DEPTH)
        return too_deep();
    c->aliased += 1 + (from->text.size + (from->key ? strlen(from->key) : 0)) / VALUE_BYTES;
    if (c->aliased > MOST_ALIASED)
        return plumb_error_new(PLUMB_UNSUPPORTED, "its aliases expand past the limit of %d values",
                               MOST_ALIASED);
    *out = (json){from->type, out->key, from->number, from->text};
    for (const json *item = from->first; item; item = item->next) {
        TRY(append(c, out, &last, &child));
        child->key = item->key;
        TRY(copy_aliased(c, item, depth + 1, child));
    }
    return NULL;
}

static plumb_error *convert_alias(converter *c, const struct fy_event *event, int depth, json *out)
{
    const char *name;
    TRY(text_of(c, event->alias.anchor, &name));
    size_t place = map_get(&c->anchors, name);
    return place < c->anchored.count
               ? copy_aliased(c, &c->anchored.items[place], depth, out)
               : error_invalid("the alias *%.80s has no anchor before it", name);
}

static plumb_error *convert(converter *c, struct fy_event *event, int depth, json *out);

static plumb_error *convert_items(converter *c, int depth, json *out)
{
    struct fy_event *event;
    json *last = NULL;
    out->type = JSON_ARRAY;
    for (;;) {
        json item = {0}, *child;
        TRY(next_event(c, &event));
        if (event->type == FYET_SEQUENCE_END)
            break;
        TRY(convert(c, event, depth + 1, &item));
        TRY(append(c, out, &last, &child));
        *child = item;
    }
    fy_parser_event_free(c->parser, event);
    return NULL;
}

static plumb_error *convert_members(converter *c, int depth, json *out)
{
    struct fy_event *event;
    json *last = NULL, sources = {0};
    name_map keys = {0};
    out->type = JSON_OBJECT;
    for (;;) {
        json key = {0}, *child = &sources;
        TRY(next_event(c, &event));
        if (event->type == FYET_MAPPING_END)
            break;
        const struct fy_mark *mark = fy_event_start_mark(event);
        int line = mark ? mark->line + 1 : 1;
        bool unquoted = is_unquoted(event);
        TRY(convert(c, event, depth + 1, &key));
        const char *name = (const char *)key.text.data;
        if (!name)
            return error_invalid("line %d has a list or a mapping as a key; use a name", line);
        if (map_has(&keys, name))
            return error_invalid("line %d is not valid YAML: duplicate key '%.80s'", line, name);
        TRY(map_set(c->pool, &keys, name, 0));
        if (!unquoted || strcmp(name, "<<") != 0)
            TRY(append(c, out, &last, &child));
        child->key = name;
        TRY(next_event(c, &event));
        TRY(convert(c, event, depth + 1, child));
    }
    fy_parser_event_free(c->parser, event);
    return sources.key ? merge(c, &sources, &last, out) : NULL;
}

static plumb_error *convert_value(converter *c, struct fy_event *event, int depth, json *out)
{
    struct fy_token *anchor;
    const char *name;
    if (depth > MOST_DEPTH)
        return too_deep();
    switch (event->type) {
    case FYET_ALIAS:
        return convert_alias(c, event, depth, out);
    case FYET_SCALAR:
        anchor = event->scalar.anchor;
        TRY(convert_scalar(c, event, out));
        break;
    case FYET_SEQUENCE_START:
        anchor = event->sequence_start.anchor;
        TRY(convert_items(c, depth, out));
        break;
    case FYET_MAPPING_START:
        anchor = event->mapping_start.anchor;
        TRY(convert_members(c, depth, out));
        break;
    default:
        return error_invalid("it is not valid YAML");
    }
    if (!anchor)
        return NULL;
    TRY(text_of(c, anchor, &name));
    TRY(map_set(c->pool, &c->anchors, name, c->anchored.count));
    return LIST_ADD(c->pool, &c->anchored, *out);
}

/* The value that starts with this event, which it frees. */
static plumb_error *convert(converter *c, struct fy_event *event, int depth, json *out)
{
    plumb_error *err = convert_value(c, event, depth, out);
    fy_parser_event_free(c->parser, event);
    return err;
}

static plumb_error *read_documents(converter *c, json *all)
{
    json *last = NULL, *root;
    for (enum fy_event_type type = FYET_NONE; type != FYET_STREAM_END;) {
        struct fy_event *event;
        TRY(next_event(c, &event));
        type = event->type;
        fy_parser_event_free(c->parser, event);
        if (type != FYET_DOCUMENT_START)
            continue;
        c->anchors = (name_map){0};
        TRY(append(c, all, &last, &root));
        TRY(next_event(c, &event));
        TRY(convert(c, event, 0, root));
    }
    return NULL;
}

plumb_error *yaml_parse(arena *pool, span text, json **out)
{
    struct fy_diag_cfg quiet;
    TRY(ARENA_NEW(pool, *out, 1));
    (*out)->type = JSON_ARRAY;
    TRY(text_decode(pool, &text));
    if (!text.size)
        return NULL;
    if (memchr(text.data, 0, text.size) || !utf8_is_valid(text))
        return error_invalid("it is not UTF-8 text; save it as that");
    fy_diag_cfg_default(&quiet);
    quiet.fp = NULL;
    struct fy_diag *diagnosis = fy_diag_create(&quiet);
    if (!diagnosis)
        return error_no_memory();
    fy_diag_set_collect_errors(diagnosis, true);
    struct fy_parser *parser =
        fy_parser_create(&(struct fy_parse_cfg){.flags = FYPCF_QUIET, .diag = diagnosis});
    plumb_error *err =
        parser && fy_parser_set_string(parser, (const char *)text.data, text.size) == 0
            ? read_documents(&(converter){pool, parser, diagnosis}, *out)
            : error_no_memory();
    if (parser)
        fy_parser_destroy(parser);
    fy_diag_destroy(diagnosis);
    return err;
}

static bool is_plain(const char *text)
{
    static const char *const special[] = {"null", "true", "false", "yes", "no", "on", "off"};
    bool plain = ascii_isalpha(*text) || *text == '_' || *text == '/';
    for (const char *at = text; *at; at++)
        plain &= ascii_isalnum(*at) || strchr("_./-", *at);
    for (size_t i = 0; i < COUNT_OF(special); i++)
        plain &= ascii_strcasecmp(text, special[i]) != 0;
    return plain;
}

void yaml_add_string(buffer *out, const char *text)
{
    const char *quote = is_plain(text) ? "" : "\"";
    buffer_puts(out, quote);
    for (span rest = span_of(text); rest.size;) {
        const uint8_t *start = rest.data;
        uint32_t c = utf8_next(&rest);
        buffer_puts(out, c == '"' || c == '\\' ? "\\" : "");
        /* An escape stands for a character, so none would read back as a byte that is not UTF-8. */
        if (c == UTF8_INVALID || utf8_is_printable(c))
            buffer_add(out, start, (size_t)(rest.data - start));
        else
            buffer_printf(out, "\\u%04x", c);
    }
    buffer_puts(out, quote);
}
