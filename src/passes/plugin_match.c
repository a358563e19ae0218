/* From a folder of patterns to instances. docs/surgeon.md describes a pattern's metadata. */
#include <inttypes.h>
#include <math.h>

#include "base/ascii.h"
#include "base/path.h"
#include "base/text.h"
#include "ops/rule.h"
#include "passes/formula.h"
#include "passes/pattern.h"
#include "passes/plugin.h"

#define ATTRIBUTE_KEY "attribute."

typedef struct {
    arena *pool;
    plugin *found;
    const inference *pattern, *model;
    const pattern_match *match;
    bool lacking; /* The match has no such attribute or constant, and so is none. */
} matcher;

/* NODE.ATTRIBUTE, where the node goes by its name or an output's. *step is NULL if it is not that.
 */
static const onnx_attribute *attribute_named(const matcher *m, const char *name,
                                             const op_step **step)
{
    const step_list *steps = &m->pattern->frame.program->main->steps;
    const char *dot = strrchr(name, '.');
    *step = NULL;
    for (size_t i = 0; dot && i < steps->count; i++) {
        const onnx_node *node = steps->items[i]->node;
        for (size_t k = 0; k <= node->outputs.count; k++) {
            const char *own = k ? node->outputs.items[k - 1] : node->name;
            if (strlen(own) == (size_t)(dot - name) && strncmp(own, name, strlen(own)) == 0)
                *step = m->match->steps[steps->items[i]->index];
        }
    }
    return *step ? onnx_find_attribute((*step)->node, dot + 1) : NULL;
}

static plumb_error *look_up(void *context, const char *name, formula_value *out)
{
    matcher *m = context;
    const op_slot *own = program_find(m->pattern->frame.program, name),
                  *slot = own ? m->match->slots[own->index] : NULL;
    const op_value *value = slot ? inferred_value(m->model, slot) : NULL;
    const op_step *step;
    const onnx_attribute *attribute = attribute_named(m, name, &step);
    if (!step && !value)
        return error_invalid("'%s' is neither NODE.ATTRIBUTE nor an input of the pattern", name);
    if (attribute && attribute->type <= ATTRIBUTE_INT)
        *out = (formula_value){attribute->type == ATTRIBUTE_INT ? (double)attribute->integer
                                                                : attribute->real,
                               attribute->type == ATTRIBUTE_INT};
    else if (value && value->cells && value_is_constant(value) && value->count == 1 &&
             value->dtype != PLUMB_STRING)
        *out = (formula_value){value_real(value, 0), !value_is_float(value)};
    else
        m->lacking = true;
    return NULL;
}

static plumb_error *add_word(arena *pool, plugin_attribute *into, const char *word)
{
    return word ? LIST_ADD(pool, &into->words, word) : error_no_memory();
}

/* YAML takes a number for a float only if it has a point. */
static plumb_error *add_number(arena *pool, plugin_attribute *into, formula_value number)
{
    buffer text = {0};
    if (!isfinite(number.value))
        return error_invalid("the attribute '%s' would not be finite", into->name);
    if (number.is_integer)
        return add_word(pool, into, arena_printf(pool, "%.0f", number.value));
    text_float(&text, (float)number.value);
    const char *digits = buffer_finish(&text, pool);
    if (!digits || strchr(digits, '.'))
        return add_word(pool, into, digits);
    int whole = (int)strcspn(digits, "e");
    return add_word(pool, into, arena_printf(pool, "%.*s.0%s", whole, digits, digits + whole));
}

static plumb_error *copy_attribute(arena *pool, const onnx_attribute *from, plugin_attribute *into)
{
    into->is_list = from->type != ATTRIBUTE_STRING;
    into->as_text = from->type == ATTRIBUTE_STRING || from->type == ATTRIBUTE_STRINGS;
    if (!into->is_list)
        return add_word(pool, into, arena_text(pool, from->text.data, from->text.size));
    for (size_t i = 0; i < from->integers.count; i++)
        TRY(add_word(pool, into, arena_printf(pool, "%" PRId64, from->integers.items[i])));
    for (size_t i = 0; i < from->reals.count; i++)
        TRY(add_number(pool, into, (formula_value){from->reals.items[i]}));
    for (size_t i = 0; i < from->texts.count; i++)
        TRY(add_word(pool, into,
                     arena_text(pool, from->texts.items[i].data, from->texts.items[i].size)));
    return NULL;
}

static plumb_error *add_attribute(matcher *m, const onnx_entry *entry, plugin_instance *instance)
{
    plugin_attribute attribute = {entry->key + strlen(ATTRIBUTE_KEY)};
    size_t size = strlen(entry->value);
    const op_step *step;
    const onnx_attribute *whole = attribute_named(m, entry->value, &step);
    formula_value number;
    if (size >= 2 && *entry->value == '\'' && entry->value[size - 1] == '\'') {
        attribute.as_text = true;
        TRY(add_word(m->pool, &attribute, arena_text(m->pool, entry->value + 1, size - 2)));
    } else if (whole && (whole->type == ATTRIBUTE_STRING ||
                         (whole->type >= ATTRIBUTE_FLOATS && whole->type <= ATTRIBUTE_STRINGS))) {
        TRY(copy_attribute(m->pool, whole, &attribute));
    } else {
        TRY(formula_evaluate(entry->value, look_up, m, &number));
        if (!m->lacking)
            TRY(add_number(m->pool, &attribute, number));
    }
    return LIST_ADD(m->pool, &instance->attributes, attribute);
}

/* A tensor that stands for several of the pattern's is listed once, as Polygraphy does. */
static plumb_error *list_matched(const matcher *m, const slot_list *slots, name_list *out)
{
    for (size_t i = 0; i < slots->count; i++) {
        const op_slot *slot = m->match->slots[slots->items[i]->index];
        bool listed = !slot;
        for (size_t k = 0; !listed && k < out->count; k++)
            listed = out->items[k] == slot->name;
        if (!listed)
            TRY(LIST_ADD(m->pool, out, slot->name));
    }
    return NULL;
}

static plumb_error *take_match(void *context, const pattern_match *match, bool *taken)
{
    matcher *m = context;
    const op_program *pattern = m->pattern->frame.program;
    const onnx_model *proto = pattern->model->proto;
    plugin_instance instance = {0};
    formula_value holds = {1};
    m->match = match;
    m->lacking = false;
    for (size_t i = 0; i < proto->metadata.count; i++)
        if (ascii_strcasecmp(proto->metadata.items[i]->key, "where") == 0)
            TRY(formula_evaluate(proto->metadata.items[i]->value, look_up, m, &holds));
    for (size_t i = 0; holds.value != 0 && i < proto->metadata.count; i++)
        if (ascii_strncasecmp(proto->metadata.items[i]->key, ATTRIBUTE_KEY,
                              strlen(ATTRIBUTE_KEY)) == 0)
            TRY(add_attribute(m, proto->metadata.items[i], &instance));
    if (!(*taken = holds.value != 0 && !m->lacking))
        return NULL;
    TRY(list_matched(m, &pattern->main->inputs, &instance.inputs));
    TRY(list_matched(m, &pattern->main->outputs, &instance.outputs));
    return LIST_ADD(m->pool, &m->found->instances, instance);
}

static plumb_error *match_plugin(arena *pool, const char *path, const inference *model, bool *used,
                                 plugin *out)
{
    plumb_model *pattern;
    op_program *program;
    inference *found;
    TRY(model_load_in(pool, path, NULL, &pattern));
    TRY(program_build(pool, pattern, &program));
    TRY(infer_program(pool, program, &(infer_options){.use_defaults = true}, &found));
    out->op = *pattern->proto->graph->name ? pattern->proto->graph->name : out->name;
    out->domain = "";
    for (size_t i = 0; i < pattern->proto->metadata.count; i++) {
        const onnx_entry *entry = pattern->proto->metadata.items[i];
        out->op = ascii_strcasecmp(entry->key, "op") == 0 ? entry->value : out->op;
        out->domain = ascii_strcasecmp(entry->key, "domain") == 0 ? entry->value : out->domain;
    }
    return pattern_find(pool, found, model, used, take_match, &(matcher){pool, out, found, model});
}

static plumb_error *list_plugins(arena *pool, const char *folder, name_list *out)
{
    name_list patterns = {0};
    if (!path_is_folder(folder))
        return error_invalid(
            "%s is not a folder; name the one that holds NAME/pattern.onnx for each plug-in",
            folder);
    TRY(path_glob(pool, folder, "*/pattern.onnx", &patterns));
    TRY(path_glob(pool, folder, "*/pattern.py", &patterns));
    for (size_t i = 0; i < patterns.count; i++) {
        char parent[PATH_MAX];
        path_folder(patterns.items[i], parent);
        const char *name = arena_string(pool, path_name(parent));
        if (!name)
            return error_no_memory();
        if (!names_contain(names_of(out), name))
            TRY(LIST_ADD(pool, out, name));
    }
    return out->count ? NULL
                      : error_invalid("%s holds no NAME/pattern.onnx, so there is nothing to match",
                                      folder);
}

typedef struct {
    const plumb_model *model;
    plumb_plugin_options options;
} plugin_search;

static plumb_error *match_all(arena *pool, const void *context, plugin_list *out)
{
    const plugin_search *search = context;
    plumb_names include = search->options.include, exclude = search->options.exclude;
    const char *folder = search->options.folder;
    plumb_model *model;
    name_list names = {0};
    op_program *program;
    inference *found;
    struct stat status;
    bool *used;
    TRY(list_plugins(pool, folder, &names));
    for (size_t i = 0; i < include.count + exclude.count; i++) {
        const char *name = i < include.count ? include.items[i] : exclude.items[i - include.count];
        if (!names_contain(names_of(&names), name))
            return error_unknown_name("plug-in", name, names_of(&names));
    }
    TRY(model_copy_in(pool, search->model, &model)); /* The instances borrow its names. */
    TRY(program_build(pool, model, &program));
    TRY(infer_program(pool, program, NULL, &found));
    TRY(ARENA_NEW(pool, used, program->steps.count));
    for (size_t i = 0; i < names.count; i++) {
        const char *path = arena_printf(pool, "%s/%s/pattern.onnx", folder, names.items[i]);
        plugin matched = {names.items[i]};
        if (!path)
            return error_no_memory();
        if (include.count ? !names_contain(include, matched.name)
                          : names_contain(exclude, matched.name))
            continue;
        if (stat(path, &status) != 0)
            return plumb_error_new(PLUMB_UNSUPPORTED,
                                   "the plug-in '%s' has only a pattern.py, and Plumb runs no "
                                   "Python; save the pattern's graph as %s",
                                   matched.name, path);
        TRY(plumb_error_wrap(match_plugin(pool, path, found, used, &matched), "the plug-in '%s'",
                             matched.name));
        TRY(LIST_ADD(pool, out, matched));
    }
    return NULL;
}

plumb_error *plumb_plugins_match(const plumb_model *model, const plumb_plugin_options *options,
                                 plumb_plugins **out)
{
    plugin_search search = {model};
    *out = NULL;
    TRY(options_copy(&search.options, sizeof search.options, options));
    if (!search.options.folder)
        return error_invalid("say where the patterns are, with --plugin-dir DIR");
    if (search.options.include.count && search.options.exclude.count)
        return error_invalid("give either --include or --exclude, not both");
    return plugins_new(match_all, &search, out);
}
