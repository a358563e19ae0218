/* Changing a pipeline's keys, which may stand in a node, in the defaults or inside a backend. */
#include "base/text.h"
#include "format/yaml.h"
#include "tune/source.h"

static plumb_error *copy_options(arena *pool, option_list *options)
{
    const option_list old = *options;
    *options = (option_list){0};
    for (size_t i = 0; i < old.count; i++)
        TRY(LIST_ADD(pool, options, old.items[i]));
    return NULL;
}

plumb_error *draft_new(arena *pool, const model_version *v, pipe_draft *out)
{
    const pipe_config *given = v ? &v->pipe->config : NULL;
    pipe_config *config = &out->config;
    *out = (pipe_draft){pool, v, {.unnamed = !given || given->unnamed}};
    config->defaults = given ? given->defaults : config->defaults;
    TRY(copy_options(pool, &config->defaults));
    for (size_t i = 0; i < (given ? given->nodes.count : 1); i++) {
        node_config node = given ? given->nodes.items[i] : (node_config){0};
        TRY(copy_options(pool, &node.own));
        TRY(LIST_ADD(pool, &config->nodes, (node_config){node.name, node.own}));
    }
    return ARENA_NEW(pool, out->notes, config->nodes.count);
}

static void options_remove(option_list *options, const char *key)
{
    size_t kept = 0;
    for (size_t i = 0; i < options->count; i++)
        if (strcmp(options->items[i].key, key) != 0)
            options->items[kept++] = options->items[i];
    options->count = kept;
}

static bool is_expression(const char *key)
{
    const char *last = strrchr(key, ':');
    return strcmp(last ? last + 1 : key, "backend") == 0;
}

/* Changes the keys that stand in round brackets. */
typedef struct {
    pipe_draft *draft;
    const char *removed; /* A key, or NULL to place the paths. */
    path_placer *place;
    void *context;
    bool changed;
} rewriting;

static plumb_error *place_options(rewriting *w, option_list *options, bool are_inside);

static plumb_error *rewrite_terms(rewriting *w, const term *whole, buffer *out)
{
    for (size_t i = 0; i < whole->parts.count; i++) {
        term *t = whole->parts.items[i];
        w->changed |= w->removed && options_get(&t->options, w->removed);
        if (w->removed)
            options_remove(&t->options, w->removed);
        else
            TRY(place_options(w, &t->options, true));
        buffer_puts(out, i ? ", " : "");
        if (t->filter)
            buffer_printf(out, "(%s) ", t->filter);
        buffer_puts(out, t->name);
        for (size_t k = 0; k < t->options.count; k++)
            buffer_printf(out, "%s%s=%s%s", k ? ", " : "(", t->options.items[k].key,
                          t->options.items[k].value, k + 1 == t->options.count ? ")" : "");
        buffer_puts(out, t->parts.count ? "[" : "");
        TRY(rewrite_terms(w, t, out));
        buffer_puts(out, t->parts.count ? "]" : "");
    }
    return NULL;
}

/* It stays as it was written unless something changes. */
static plumb_error *rewrite_expression(rewriting *w, const char **text)
{
    arena *pool = w->draft->pool;
    buffer out = {0};
    name_list groups;
    w->changed = false;
    plumb_error *err = setting_split(pool, *text, '&', &groups);
    for (size_t i = 0; !err && strchr(*text, '=') && i < groups.count; i++) {
        /* The value of NAME::backend is a list. */
        const char *listed = arena_printf(pool, "S[%s]", groups.items[i]);
        term *whole;
        buffer_puts(&out, i ? " & " : "");
        err = listed ? expression_parse(pool, listed, &(option_list){0}, NULL, &whole)
                     : error_no_memory();
        err = err ? err : rewrite_terms(w, whole, &out);
    }
    const char *rewritten = buffer_finish(&out, pool);
    *text = w->changed && rewritten ? rewritten : *text;
    return err || rewritten ? err : error_no_memory();
}

static plumb_error *remove_inside(pipe_draft *d, size_t node, const char *key)
{
    option_list *own = &d->config.nodes.items[node].own;
    const option_list *lists[] = {own, &d->config.defaults};
    for (size_t l = 0; l < COUNT_OF(lists); l++) {
        for (size_t i = 0; i < lists[l]->count; i++) {
            plumb_option option = lists[l]->items[i];
            rewriting w = {d, key};
            if (!is_expression(option.key) || (l && options_get(own, option.key)))
                continue;
            TRY(rewrite_expression(&w, &option.value));
            TRY(w.changed ? options_set(d->pool, own, option.key, option.value) : NULL);
        }
    }
    return NULL;
}

/* Every node knows the keys of batching, so each can have the default as its own. */
static plumb_error *hand_down(pipe_draft *d, const char *key)
{
    const plumb_pipe *pipe = d->version->pipe;
    const char *value = options_get(&d->config.defaults, key);
    for (size_t i = 0; i < pipe->nodes.count; i++) {
        size_t index = map_get(&pipe->config.places, pipe->nodes.items[i]->home->name);
        option_list *own = &d->config.nodes.items[index].own;
        TRY(options_get(own, key) ? NULL : options_set(d->pool, own, key, value));
    }
    options_remove(&d->config.defaults, key);
    return NULL;
}

plumb_error *draft_set(pipe_draft *d, size_t node, const char *key, const char *value)
{
    option_list *own = &d->config.nodes.items[node].own;
    TRY(remove_inside(d, node, key));
    if (!value && options_get(&d->config.defaults, key)) {
        /* To a model an empty value is none. */
        if (!strstr(key, "batching_") && strcmp(key, "preferred_batch_sizes") != 0)
            return options_set(d->pool, own, key, strcmp(key, "device_id") == 0 ? "-1" : "");
        TRY(hand_down(d, key));
    }
    if (value)
        return options_set(d->pool, own, key, value);
    options_remove(own, key);
    return NULL;
}

static plumb_error *place_path(rewriting *w, const char *key, const char *given, bool are_inside,
                               bool is_beside, buffer *out)
{
    const model_version *v = w->draft->version;
    const char *path = is_beside && v ? pipeline_find_path(w->draft->pool, v->file, given) : given;
    name_list groups, stages;
    if (!*given)
        return NULL;
    TRY(path ? w->place(w->context, key, path, is_beside, &path) : error_no_memory());
    if (!utf8_is_valid(span_of(path)))
        return error_invalid("%s would be %s, and YAML holds only UTF-8; choose another folder",
                             key, path);
    TRY(setting_split(w->draft->pool, path, '&', &groups));
    TRY(setting_split(w->draft->pool, path, '|', &stages));
    if (groups.count > 1 || stages.count > 1 || (are_inside && strpbrk(path, "&|()[]= \t")))
        return error_invalid(are_inside ? "%s would be %s, which cannot stand inside a backend; "
                                          "make it a key of its node"
                                        : "%s would be %s, which a pipeline would divide at its & "
                                          "or |; choose another folder",
                             key, path);
    buffer_puts(out, path);
    return NULL;
}

/* A value has a part for each group, and that may have one for each stage. */
static plumb_error *place_value(rewriting *w, plumb_option *option, bool are_inside)
{
    arena *pool = w->draft->pool;
    buffer out = {0};
    name_list groups, parts;
    plumb_error *err = setting_split(pool, option->value, '&', &groups);
    for (size_t i = 0; !err && i < groups.count; i++) {
        buffer_puts(&out, i ? "&" : "");
        err = setting_split(pool, groups.items[i], '|', &parts);
        for (size_t k = 0; !err && k < parts.count; k++) {
            buffer_puts(&out, k ? "|" : "");
            err = place_path(w, option->key, parts.items[k], are_inside,
                             !are_inside && parts.count == 1, &out);
        }
    }
    option->value = buffer_finish(&out, pool);
    w->changed = true;
    return err || option->value ? err : error_no_memory();
}

static plumb_error *place_options(rewriting *w, option_list *options, bool are_inside)
{
    for (size_t i = 0; i < options->count; i++) {
        plumb_option *option = &options->items[i];
        for (const char *const *key = pipeline_path_keys; *key; key++)
            TRY(strcmp(*key, option->key) == 0 ? place_value(w, option, are_inside) : NULL);
        if (!are_inside && is_expression(option->key))
            TRY(rewrite_expression(w, &option->value));
    }
    return NULL;
}

plumb_error *draft_place_paths(pipe_draft *d, path_placer *place, void *context)
{
    rewriting w = {d, NULL, place, context};
    TRY(place_options(&w, &d->config.defaults, false));
    for (size_t i = 0; i < d->config.nodes.count; i++)
        TRY(place_options(&w, &d->config.nodes.items[i].own, false));
    return NULL;
}

static void add_options(buffer *out, const char *title, const option_list *options,
                        const char *note)
{
    if (title) {
        yaml_add_string(out, title);
        buffer_puts(out, options->count ? ":\n" : ": {}\n");
    }
    for (size_t i = 0; i < options->count; i++) {
        const char *value = options->items[i].value;
        buffer_puts(out, title ? "  " : "");
        yaml_add_string(out, options->items[i].key);
        buffer_puts(out, ": ");
        /* A pipe reads a number as the text that it has. */
        if (*value && !value[strspn(value, "0123456789.")] && *value != '.')
            buffer_puts(out, value);
        else
            yaml_add_string(out, value);
        if (note && strcmp(options->items[i].key, "max") == 0)
            buffer_printf(out, " # %s", note);
        buffer_puts(out, "\n");
    }
}

void draft_to_yaml(const pipe_draft *d, buffer *out)
{
    if (d->config.defaults.count)
        add_options(out, "global", &d->config.defaults, NULL);
    for (size_t i = 0; i < d->config.nodes.count; i++) {
        const node_config *node = &d->config.nodes.items[i];
        add_options(out, d->config.unnamed ? NULL : node->name, &node->own, d->notes[i]);
    }
}
