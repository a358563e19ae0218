#include "base/text.h"
#include "pipe/chain.h"

plumb_error *keys_add(arena *pool, key_set *keys, const char *const *names)
{
    keys->any |= !names;
    for (; names && *names; names++) {
        if (!map_has(&keys->known, *names))
            TRY(LIST_ADD(pool, &keys->names, *names));
        TRY(map_set(pool, &keys->known, *names, 0));
    }
    return NULL;
}

plumb_error *keys_check(const key_set *keys, const option_list *options)
{
    for (size_t i = 0; i < options->count && !keys->any; i++) {
        const char *key = options->items[i].key;
        buffer text = {0};
        if (map_has(&keys->known, key))
            continue;
        if (strcmp(key, "max_workspace_size") == 0)
            return error_invalid("'max_workspace_size' is TensorRT's, and Plumb's engines plan "
                                 "their own memory; remove it");
        const char *closest = strlen(key) > 3 ? text_closest(key, names_of(&keys->names)) : NULL;
        buffer_printf(&text, "no backend here knows the key '%s'; ", key);
        if (closest) {
            buffer_printf(&text, "did you mean '%s'?", closest);
        } else {
            buffer_puts(&text, "remove it, or use one of ");
            text_list(&text, names_of(&keys->names), 32);
        }
        return buffer_to_error(&text, PLUMB_INVALID);
    }
    return NULL;
}

/* A value with bars in it has a part for each stage of the outermost sequence of that length. */
static plumb_error *options_for_part(arena *pool, const option_list *options, const term *whole,
                                     size_t index, option_list *out)
{
    for (size_t i = 0; i < options->count; i++) {
        plumb_option option = options->items[i];
        name_list parts;
        TRY(text_split(pool, option.value, '|', &parts));
        bool splits = parts.count > 1 && whole->parts.count > 1;
        if (splits && parts.count != whole->parts.count)
            return error_invalid("%s has %zu values between bars, for %zu stages; give one, or "
                                 "one for each",
                                 option.key, parts.count, whole->parts.count);
        if (!splits || *parts.items[index])
            TRY(options_set(pool, out, option.key, splits ? parts.items[index] : option.value));
    }
    return NULL;
}

static plumb_error *plan_sequence(arena *pool, const catalog *own, const term *whole, key_set *keys,
                                  chain *out)
{
    for (size_t i = 0; i < whole->parts.count; i++) {
        const term *part = whole->parts.items[i];
        option_list options = {0};
        chain *made;
        if (!i && part->filter)
            return error_invalid("the first stage, %s, cannot have a filter", part->name);
        TRY(options_for_part(pool, &out->options, whole, i, &options));
        TRY(chain_plan(pool, own, part, &options, keys, &made));
        if (i)
            TRY(catalog_filter(pool, own, part->filter ? part->filter : "swap", &made->filter));
        TRY(LIST_ADD(pool, &out->parts, made));
    }
    return NULL;
}

static plumb_error *add_chain_keys(arena *pool, const chain *c, key_set *keys)
{
    for (size_t i = 0; i < c->parts.count; i++)
        TRY(add_chain_keys(pool, c->parts.items[i], keys));
    return c->stage ? keys_add(pool, keys, c->stage->keys) : NULL;
}

plumb_error *chain_plan(arena *pool, const catalog *own, const term *expression,
                        const option_list *options, key_set *keys, chain **out)
{
    const char *name = expression->name;
    const term *inner = expression->parts.count ? expression->parts.items[0] : NULL;
    bool sequence = names_match(name, "S") || names_match(name, "Sequential");
    bool python = names_match(name, "Python");
    key_set its = {0};
    TRY(ARENA_NEW(pool, *out, 1));
    const option_list *lists[] = {options, &expression->options};
    for (size_t l = 0; l < COUNT_OF(lists); l++)
        for (size_t i = 0; i < lists[l]->count; i++)
            TRY(options_set(pool, &(*out)->options, lists[l]->items[i].key,
                            lists[l]->items[i].value));
    if ((sequence && !inner) || (python && (expression->parts.count != 1 || inner->parts.count)))
        return error_invalid("%s needs %s in brackets", name, python ? "one name" : "its stages");
    if (inner && (sequence || names_match(name, "SyncTensor") || names_match(name, "Torch"))) {
        TRY(plan_sequence(pool, own, expression, keys, *out));
        if (names_match(name, "Torch"))
            TRY(keys_add(pool, keys, KEYS("device_id", NULL)));
    } else {
        TRY(catalog_stage(pool, own, python ? inner->name : name, python, &(*out)->stage,
                          &(*out)->built_in));
        if (inner && !python)
            return error_invalid("%s takes no stages in brackets", name);
        for (size_t i = 0; inner && i < inner->options.count; i++)
            TRY(options_set(pool, &(*out)->options, inner->options.items[i].key,
                            inner->options.items[i].value));
        TRY(keys_add(pool, keys, (*out)->stage->keys));
    }
    TRY(add_chain_keys(pool, *out, &its));
    return plumb_error_wrap(keys_check(&its, &expression->options), "stage '%s'", name);
}

static void close_stage(void *opened)
{
    chain *c = opened;
    c->stage->close(c->state);
}

static plumb_error *open_stage(arena *pool, const chain *first, plumb_pipe *pipe,
                               plumb_stage_setup setup, chain *c)
{
    const plumb_stage *stage = c->stage;
    setup.options = c->options.items;
    setup.option_count = c->options.count;
    setup.first = first ? first->state : NULL;
    setup.min = setup.max = 1;
    c->state = c->built_in ? pipe : stage->context;
    if (stage->open)
        TRY(stage->open(c->state, &setup, &c->state));
    if (stage->open && stage->close)
        TRY(arena_own(pool, close_stage, c));
    c->min = setup.min;
    c->max = MIN(setup.max, PLUMB_MAX_BATCH);
    c->joins_data = stage != plain_stages;
    if (!c->min || c->min > c->max)
        return error_refused("it asks for batches of %zu to %zu, and they can have 1 to %d",
                             setup.min, setup.max, PLUMB_MAX_BATCH);
    return NULL;
}

/* Identity takes batches only to have them counted. */
static size_t batching_stages(const chain *c)
{
    size_t count = c->stage && c->stage != plain_stages && c->max > 1;
    for (size_t i = 0; i < c->parts.count; i++)
        count += batching_stages(c->parts.items[i]);
    return count;
}

plumb_error *chain_open(arena *pool, const chain *plan, const chain *first, plumb_pipe *pipe,
                        const plumb_stage_setup *setup, chain **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    chain *c = *out;
    *c = (chain){plan->filter, plan->stage, .built_in = plan->built_in, plan->options, .min = 1, 1};
    if (c->stage)
        return plumb_error_wrap(open_stage(pool, first, pipe, *setup, c), "stage '%s'",
                                c->stage->name);
    for (size_t i = 0; i < plan->parts.count; i++) {
        chain *part;
        TRY(chain_open(pool, plan->parts.items[i], first ? first->parts.items[i] : NULL, pipe,
                       setup, &part));
        if (batching_stages(part) || (!batching_stages(c) && part->max > c->max)) {
            c->min = part->min;
            c->max = part->max;
            c->joins_data = !i && part->joins_data;
        }
        TRY(LIST_ADD(pool, &c->parts, part));
    }
    if (batching_stages(c) > 1)
        return error_refused("more than one of its stages takes batches; give each a node");
    return NULL;
}
