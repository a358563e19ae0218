/* Between messages and the trees of their text forms. */
#include <errno.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "format/protobuf_text.h"

typedef struct {
    arena *pool;
    bool from_text;
} reader;

static size_t label_count(const pb_field *field)
{
    size_t count = 0;
    while (field->labels && field->labels[count])
        count++;
    return count;
}

static plumb_error *read_text(const reader *r, const json *tree, const char **out)
{
    if (tree->type != JSON_STRING)
        return error_invalid("it must be a string");
    TRY(json_copy_text(r->pool, tree, out));
    return strlen(*out) == tree->text.size ? NULL : error_invalid("it holds a zero byte");
}

static plumb_error *read_word(const pb_field *field, const char *word, int64_t *out)
{
    char *end;
    for (*out = 0; (size_t)*out < label_count(field); ++*out)
        if (ascii_strcasecmp(word, field->labels[*out]) == 0 ||
            (field->labels == pb_booleans && *word == *pb_booleans[*out] && !word[1]))
            return NULL;
    errno = 0;
    *out = strtoll(word, &end, 0);
    if (end != word && !*end && !errno)
        return NULL;
    return field->labels
               ? error_unknown_name("value", word, (plumb_names){field->labels, label_count(field)})
               : error_invalid("'%.80s' is not a whole number of 63 bits", word);
}

static plumb_error *read_integer(const reader *r, const pb_field *field, const json *tree,
                                 int64_t *out)
{
    const char *word;
    *out = tree->type == JSON_BOOL && tree->number != 0;
    if (tree->type == JSON_STRING) {
        TRY(read_text(r, tree, &word));
        TRY(read_word(field, word, out));
    } else if (tree->type == JSON_BOOL ? field->labels != pb_booleans
                                       : !json_to_integer(tree, out)) {
        return error_invalid(field->labels ? "it has the wrong type" : "it must be a whole number");
    }
    return field->labels && (uint64_t)*out >= label_count(field)
               ? error_invalid("it cannot be %lld", (long long)*out)
               : NULL;
}

static plumb_error *read_message(const reader *r, const pb_schema *schema, const json *tree,
                                 void **out);

static plumb_error *read_value(const reader *r, const pb_field *field, const json *tree,
                               void *message)
{
    pb_value value = {.bytes = tree->text};
    if (field->schema)
        TRY(read_message(r, field->schema, tree, &value.message));
    else if (field->type == PB_INT)
        TRY(read_integer(r, field, tree, &value.integer));
    else if (field->type == PB_STRING)
        TRY(read_text(r, tree, &value.text));
    else if (tree->type != JSON_STRING && !tree->text.size)
        return error_invalid("it has the wrong type");
    return pb_store(r->pool, field, message, value);
}

static plumb_error *read_entry(const reader *r, const pb_field *field, const json *member,
                               void *message)
{
    const pb_field *parts = field->schema->fields;
    pb_value entry = {.message = pb_new(r->pool, field->schema)};
    if (!entry.message)
        return error_no_memory();
    TRY(read_value(r, &parts[0], &(json){JSON_STRING, .text = span_of(member->key)},
                   entry.message));
    TRY(read_value(r, &parts[1], member, entry.message));
    return pb_store(r->pool, field, message, entry);
}

static plumb_error *read_field(const reader *r, const pb_field *field, const json *tree,
                               void *message)
{
    size_t index = pb_count(field, message);
    bool is_map = field->schema && field->schema->kind == PB_ENTRY && !r->from_text;
    if (!field->repeated && pb_has(message, field->number))
        return error_invalid("%s is given twice", field->name);
    if (!field->repeated)
        return plumb_error_wrap(read_value(r, field, tree, message), "%s", field->name);
    if (r->from_text && tree->type != JSON_ARRAY)
        return plumb_error_wrap(read_value(r, field, tree, message), "%s[%zu]", field->name, index);
    if (tree->type != (is_map ? JSON_OBJECT : JSON_ARRAY))
        return error_invalid("%s must be an %s", field->name, is_map ? "object" : "array");
    ((pb_head *)message)->present |= (uint64_t)1 << field->number;
    for (const json *item = tree->first; item; item = item->next, index++)
        TRY(is_map ? plumb_error_wrap(read_entry(r, field, item, message), "%s[%.80s]", field->name,
                                      item->key)
                   : plumb_error_wrap(read_value(r, field, item, message), "%s[%zu]", field->name,
                                      index));
    return NULL;
}

plumb_error *pb_find_field(arena *pool, const pb_schema *schema, const char *key,
                           const pb_field **out)
{
    const pb_field *field = schema->fields;
    name_list known = {0};
    while (field->number && !(field->name && *field->name == (*key | ' ') &&
                              (strcmp(field->name, key) == 0 || names_match(field->name, key))))
        field++;
    *out = field->number ? field : NULL;
    if (*out || schema->kind == PB_OPEN)
        return NULL;
    for (field = schema->fields; field->number; field++)
        if (field->name)
            TRY(LIST_ADD(pool, &known, field->name));
    return error_unknown_name("field", key, names_of(&known));
}

static plumb_error *read_message(const reader *r, const pb_schema *schema, const json *tree,
                                 void **out)
{
    if (!(*out = pb_new(r->pool, schema)))
        return error_no_memory();
    if (schema->kind == PB_CHOICE) {
        int choice = tree->type == JSON_BOOL                ? 0
                     : json_to_integer(tree, &(int64_t){0}) ? 1
                     : tree->type == JSON_STRING            ? 2
                                                            : -1;
        return choice < 0 ? NULL : read_value(r, &schema->fields[choice], tree, *out);
    }
    if (tree->type != JSON_OBJECT)
        return error_invalid("it must be in braces");
    for (const json *member = tree->first; member; member = member->next) {
        const pb_field *field;
        TRY(pb_find_field(r->pool, schema, member->key, &field));
        if (field && member->type != JSON_NULL)
            TRY(read_field(r, field, member, *out));
    }
    return NULL;
}

plumb_error *pb_from_tree(arena *pool, const pb_schema *schema, const json *tree, bool from_text,
                          void **out)
{
    return read_message(&(reader){pool, from_text}, schema, tree, out);
}

static void add_value(buffer *out, const pb_field *field, pb_value value)
{
    if (field->schema)
        pb_add_json(out, field->schema, value.message);
    else if (field->type == PB_STRING)
        json_add_string(out, value.text ? value.text : "");
    else if (field->type == PB_BYTES)
        json_add_bytes(out, value.bytes);
    else if (field->labels == pb_booleans)
        buffer_puts(out, pb_booleans[value.integer != 0]);
    else if ((uint64_t)value.integer < label_count(field))
        json_add_string(out, field->labels[value.integer]);
    else
        buffer_signed(out, value.integer);
}

static void add_entry(buffer *out, const pb_schema *schema, const void *entry)
{
    const char *quote = schema->fields->type == PB_INT ? "\"" : "";
    buffer_puts(out, quote);
    pb_add_json_field(out, &schema->fields[0], entry);
    buffer_puts(out, quote);
    buffer_puts(out, ":");
    pb_add_json_field(out, &schema->fields[1], entry);
}

void pb_add_json_field(buffer *out, const pb_field *field, const void *message)
{
    bool is_map = field->schema && field->schema->kind == PB_ENTRY;
    buffer_puts(out, is_map ? "{" : field->repeated ? "[" : "");
    for (size_t i = 0; i < pb_count(field, message); i++) {
        buffer_puts(out, i ? "," : "");
        if (is_map)
            add_entry(out, field->schema, pb_load(field, message, i).message);
        else
            add_value(out, field, pb_load(field, message, i));
    }
    buffer_puts(out, is_map ? "}" : field->repeated ? "]" : "");
}

void pb_add_json(buffer *out, const pb_schema *schema, const void *message)
{
    const char *separator = "";
    for (const pb_field *field = schema->fields; schema->kind == PB_CHOICE; field++) {
        if (!field[1].number || pb_has(message, field->number)) {
            pb_add_json_field(out, field, message);
            return;
        }
    }
    buffer_puts(out, "{");
    for (const pb_field *field = schema->fields; message && field->number; field++) {
        if (!field->name ||
            (field->type == PB_MESSAGE && !field->repeated && !pb_load(field, message, 0).message))
            continue;
        buffer_puts(out, separator);
        json_add_string(out, field->name);
        buffer_puts(out, ":");
        pb_add_json_field(out, field, message);
        separator = ",";
    }
    buffer_puts(out, "}");
}
