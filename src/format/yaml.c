#include "format/yaml.h"

#include <ctype.h>
#include <libfyaml.h>
#include <strings.h>

#include "base/map.h"
#include "base/text.h"
#include "base/text_file.h"

/* Aliases can make a small file stand for a vast tree. */
enum { MOST_DEPTH = 64, MOST_VALUES = 10000000 };

typedef struct {
    arena *pool;
    size_t values;
} converter;

static plumb_error *convert_scalar(converter *c, struct fy_node *node, json *out)
{
    size_t size = 0;
    const char *given = node ? fy_node_get_scalar(node, &size) : "";
    const char *text = arena_text(c->pool, given, given ? size : 0);
    if (!text)
        return error_no_memory();
    if (given && strlen(text) != size)
        return error_invalid("the text that starts '%.80s' holds a zero byte", text);
    out->text = span_of(text);
    out->type = JSON_STRING;
    if (node && fy_node_get_style(node) != FYNS_PLAIN)
        return NULL;
    if (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0)
        out->type = JSON_NULL;
    else if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        *out = (json){JSON_BOOL, out->key, tolower(*text) == 't', out->text};
    else if (!isalpha((unsigned char)*text) && text_to_number(text, &out->number))
        out->type = JSON_NUMBER;
    return NULL;
}

static plumb_error *append(converter *c, json *parent, json **last, json **out)
{
    if (++c->values > MOST_VALUES)
        return plumb_error_new(PLUMB_UNSUPPORTED, "it holds more than %d values", MOST_VALUES);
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

static plumb_error *convert(converter *c, struct fy_node *node, int depth, json *out)
{
    struct fy_node_pair *pair;
    struct fy_node *item;
    void *place = NULL;
    json *last = NULL, *child, key = {0}, sources = {0};
    if (depth > MOST_DEPTH)
        return plumb_error_new(PLUMB_UNSUPPORTED, "it is nested more than %d deep", MOST_DEPTH);
    if (node && fy_node_is_alias(node))
        return (item = fy_node_dereference(node)) ? convert(c, item, depth + 1, out)
                                                  : error_invalid("an alias has no anchor");
    if (!node || fy_node_is_scalar(node))
        return convert_scalar(c, node, out);
    out->type = fy_node_is_mapping(node) ? JSON_OBJECT : JSON_ARRAY;
    while (out->type == JSON_ARRAY && (item = fy_node_sequence_iterate(node, &place))) {
        TRY(append(c, out, &last, &child));
        TRY(convert(c, item, depth + 1, child));
    }
    while (out->type == JSON_OBJECT && (pair = fy_node_mapping_iterate(node, &place))) {
        TRY(convert_scalar(c, fy_node_pair_key(pair), &key));
        child = &sources;
        if (!json_is_text(&key, "<<") || fy_node_get_style(fy_node_pair_key(pair)) != FYNS_PLAIN)
            TRY(append(c, out, &last, &child));
        child->key = (const char *)key.text.data;
        TRY(convert(c, fy_node_pair_value(pair), depth + 1, child));
    }
    return sources.key ? merge(c, &sources, &last, out) : NULL;
}

static plumb_error *read_documents(converter *c, struct fy_parser *parser,
                                   struct fy_diag *diagnosis, json *all)
{
    struct fy_document *document;
    json *last = NULL, *root;
    void *place = NULL;
    while ((document = fy_parse_load_document(parser))) {
        plumb_error *err = append(c, all, &last, &root);
        if (!err)
            err = convert(c, fy_document_root(document), 0, root);
        fy_parse_document_destroy(parser, document);
        TRY(err);
    }
    const struct fy_diag_error *first = fy_diag_errors_iterate(diagnosis, &place);
    if (first)
        return error_invalid("line %d is not valid YAML: %s", first->line, first->msg);
    return fy_parser_get_stream_error(parser) ? error_invalid("it is not valid YAML") : NULL;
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
            ? read_documents(&(converter){pool}, parser, diagnosis, *out)
            : error_no_memory();
    if (parser)
        fy_parser_destroy(parser);
    fy_diag_destroy(diagnosis);
    return err;
}

static bool is_plain(const char *text)
{
    static const char *const special[] = {"null", "true", "false", "yes", "no", "on", "off"};
    bool plain = isalpha((unsigned char)*text) || *text == '_' || *text == '/';
    for (const char *at = text; *at; at++)
        plain &= isascii(*at) && (isalnum((unsigned char)*at) || strchr("_./-", *at));
    for (size_t i = 0; i < COUNT_OF(special); i++)
        plain &= strcasecmp(text, special[i]) != 0;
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
