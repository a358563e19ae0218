/* A set of plug-ins as Polygraphy's config.yaml, and as JSON. */
#include <math.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/writer.h"
#include "format/yaml.h"
#include "passes/plugin.h"

plumb_error *plugins_new(plumb_error *(*fill)(arena *pool, const void *source, plugin_list *out),
                         const void *source, plumb_plugins **out)
{
    plumb_plugins *plugins = memory_zeroed(1, sizeof *plugins);
    plumb_error *err = plugins ? fill(&plugins->pool, source, &plugins->list) : error_no_memory();
    if (err)
        plumb_plugins_free(plugins);
    *out = err ? NULL : plugins;
    return err;
}

void plumb_plugins_free(plumb_plugins *plugins)
{
    if (plugins)
        arena_free(&plugins->pool);
    memory_free(plugins);
}

size_t plugins_instance_count(const plumb_plugins *plugins)
{
    size_t count = 0;
    for (size_t i = 0; i < plugins->list.count; i++)
        count += plugins->list.items[i].instances.count;
    return count;
}

static void write_member(buffer *out, const char *key, const char *text)
{
    buffer_puts(out, key);
    yaml_add_string(out, text);
    buffer_puts(out, "\n");
}

static void write_names(buffer *out, const char *key, const name_list *names)
{
    buffer_printf(out, "%s%s\n", key, names->count ? "" : " []");
    for (size_t i = 0; i < names->count; i++)
        write_member(out, "  - ", names->items[i]);
}

static void write_attribute(buffer *out, const plugin_attribute *attribute)
{
    buffer_puts(out, "    ");
    yaml_add_string(out, attribute->name);
    buffer_puts(out, attribute->is_list ? ": [" : ": ");
    for (size_t i = 0; i < attribute->words.count; i++) {
        buffer_puts(out, i ? ", " : "");
        (attribute->as_text ? yaml_add_string : buffer_puts)(out, attribute->words.items[i]);
    }
    buffer_puts(out, attribute->is_list ? "]\n" : "\n");
}

static void write_yaml(const plugin_list *plugins, buffer *out)
{
    for (size_t p = 0; p < plugins->count; p++) {
        const plugin *each = &plugins->items[p];
        if (!each->instances.count)
            continue;
        write_member(out, out->size ? "---\nname: " : "name: ", each->name);
        write_member(out, "op: ", each->op);
        if (*each->domain)
            write_member(out, "domain: ", each->domain);
        buffer_puts(out, "instances:\n");
        for (size_t i = 0; i < each->instances.count; i++) {
            const plugin_instance *instance = &each->instances.items[i];
            write_names(out, "- inputs:", &instance->inputs);
            write_names(out, "  outputs:", &instance->outputs);
            buffer_puts(out, instance->attributes.count ? "  attributes:\n" : "");
            for (size_t a = 0; a < instance->attributes.count; a++)
                write_attribute(out, &instance->attributes.items[a]);
        }
    }
}

plumb_error *plumb_plugins_save(const plumb_plugins *plugins, const char *path)
{
    buffer text = {0};
    write_yaml(&plugins->list, &text);
    if (utf8_is_valid(buffer_span(&text)) || text.failed)
        return buffer_save(&text, path);
    buffer_free(&text);
    return error_invalid("a name in a match is not UTF-8, so YAML cannot hold it; rename it");
}

/* A real number keeps an exponent, since its type shows only in how it is written. */
static void json_add_word(buffer *out, const char *word, bool as_text)
{
    long double number;
    if (as_text || !text_to_number(word, &number) || !isfinite(number)) {
        json_add_string(out, word);
        return;
    }
    buffer_printf(out, word[strspn(word, "+-0123456789")] ? "%.17Le" : "%.0Lf", number);
}

static void json_add_instance(buffer *out, const plugin_instance *instance)
{
    buffer_puts(out, "{\"inputs\": ");
    json_add_strings(out, names_of(&instance->inputs));
    buffer_puts(out, ", \"outputs\": ");
    json_add_strings(out, names_of(&instance->outputs));
    buffer_puts(out, ", \"attributes\": {");
    for (size_t a = 0; a < instance->attributes.count; a++) {
        const plugin_attribute *attribute = &instance->attributes.items[a];
        buffer_puts(out, a ? ", " : "");
        json_add_string(out, attribute->name);
        buffer_puts(out, attribute->is_list ? ": [" : ": ");
        for (size_t i = 0; i < attribute->words.count; i++) {
            buffer_puts(out, i ? ", " : "");
            json_add_word(out, attribute->words.items[i], attribute->as_text);
        }
        buffer_puts(out, attribute->is_list ? "]" : "");
    }
    buffer_puts(out, "}}");
}

plumb_error *plumb_plugins_to_json(const plumb_plugins *plugins, char **out)
{
    buffer text = {0};
    buffer_puts(&text, "[");
    for (size_t p = 0; p < plugins->list.count; p++) {
        const plugin *each = &plugins->list.items[p];
        buffer_puts(&text, p ? ", {\"name\": " : "{\"name\": ");
        json_add_string(&text, each->name);
        buffer_puts(&text, ", \"op\": ");
        json_add_string(&text, each->op);
        buffer_puts(&text, ", \"domain\": ");
        json_add_string(&text, each->domain);
        buffer_puts(&text, ", \"instances\": [");
        for (size_t i = 0; i < each->instances.count; i++) {
            buffer_puts(&text, i ? ", " : "");
            json_add_instance(&text, &each->instances.items[i]);
        }
        buffer_puts(&text, "]}");
    }
    buffer_puts(&text, "]");
    plumb_error *err = buffer_error(&text);
    if (err)
        buffer_free(&text);
    *out = err ? NULL : text.data;
    return err;
}

static bool is_scalar(const json *value)
{
    return value->type != JSON_ARRAY && value->type != JSON_OBJECT && value->type != JSON_NULL;
}

static const char *text_member(const json *object, const char *key, const char *otherwise)
{
    for (const json *member = object->type == JSON_OBJECT ? object->first : NULL; member;
         member = member->next)
        if (strcmp(member->key, key) == 0 && is_scalar(member))
            return (const char *)member->text.data;
    return otherwise;
}

static plumb_error *read_names(arena *pool, const json *object, const char *key, name_list *out)
{
    const json *list = json_get(object, key, JSON_ARRAY);
    if (!list)
        return error_invalid("an instance has no list of %s", key);
    for (const json *item = list->first; item; item = item->next) {
        if (!is_scalar(item))
            return error_invalid("an instance's %s must be names", key);
        TRY(LIST_ADD(pool, out, (const char *)item->text.data));
    }
    return NULL;
}

static plumb_error *read_attribute(arena *pool, const json *given, plugin_instance *instance)
{
    plugin_attribute attribute = {given->key, .is_list = given->type == JSON_ARRAY};
    for (const json *item = attribute.is_list ? given->first : given; item;
         item = attribute.is_list ? item->next : NULL) {
        const char *truth = item->number != 0 ? "1" : "0";
        if (!is_scalar(item))
            return error_invalid("the attribute '%s' must be a number, a text or a list of them",
                                 given->key);
        attribute.as_text |= item->type == JSON_STRING;
        TRY(LIST_ADD(pool, &attribute.words,
                     item->type == JSON_BOOL ? truth : (const char *)item->text.data));
    }
    return LIST_ADD(pool, &instance->attributes, attribute);
}

/* Under a misspelt key, a domain or attributes would be lost without a word. */
static plumb_error *check_keys(const json *object, plumb_names known)
{
    for (const json *member = object->type == JSON_OBJECT ? object->first : NULL; member;
         member = member->next) {
        if (!names_contain(known, member->key))
            return error_unknown_name("key", member->key, known);
        if (strcmp(member->key, "attributes") == 0 && member->type != JSON_OBJECT &&
            member->type != JSON_NULL)
            return error_invalid("attributes must be a mapping, such as {alpha: 0.5}");
    }
    return NULL;
}

static plumb_error *read_plugin(arena *pool, const json *document, plugin_list *out)
{
    static const char *const own_keys[] = {"name", "op", "domain", "instances"};
    static const char *const instance_keys[] = {"inputs", "outputs", "attributes"};
    plugin read = {text_member(document, "name", ""), text_member(document, "op", NULL),
                   text_member(document, "domain", "")};
    const json *instances = json_get(document, "instances", JSON_ARRAY);
    TRY(check_keys(document, (plumb_names){own_keys, COUNT_OF(own_keys)}));
    if (!read.op || !instances)
        return error_invalid(
            "a plug-in needs an 'op' and a list of 'instances', as `plugin match` writes them");
    for (const json *given = instances->first; given; given = given->next) {
        const json *attributes = json_get(given, "attributes", JSON_OBJECT);
        plugin_instance instance = {0};
        TRY(check_keys(given, (plumb_names){instance_keys, COUNT_OF(instance_keys)}));
        TRY(read_names(pool, given, "inputs", &instance.inputs));
        TRY(read_names(pool, given, "outputs", &instance.outputs));
        for (const json *member = attributes ? attributes->first : NULL; member;
             member = member->next)
            TRY(read_attribute(pool, member, &instance));
        TRY(LIST_ADD(pool, &read.instances, instance));
    }
    return LIST_ADD(pool, out, read);
}

static plumb_error *read_file(arena *pool, const void *path, plugin_list *out)
{
    json *documents;
    blob *file;
    TRY(blob_open(path, &file));
    TRY(blob_keep(pool, file));
    TRY(yaml_parse(pool, blob_span(file), &documents));
    for (const json *document = documents->first; document; document = document->next)
        if (document->type != JSON_NULL)
            TRY(read_plugin(pool, document, out));
    return NULL;
}

plumb_error *plumb_plugins_load(const char *path, plumb_plugins **out)
{
    return plumb_error_wrap(plugins_new(read_file, path, out), "reading %s", path);
}

/* JSON is YAML too, whose reader keeps the text of a number. */
static plumb_error *read_json(arena *pool, const void *text, plugin_list *out)
{
    json *documents;
    TRY(yaml_parse(pool, span_of(text), &documents));
    if (!documents->first || documents->first->type != JSON_ARRAY)
        return error_invalid("the text is no list of plug-ins");
    for (const json *each = documents->first->first; each; each = each->next)
        TRY(read_plugin(pool, each, out));
    return NULL;
}

plumb_error *plumb_plugins_from_json(const char *text, plumb_plugins **out)
{
    return plugins_new(read_json, text, out);
}
