/* From a backend expression to a chain that is not open yet, and checking its keys. */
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
        TRY(setting_split(pool, option.value, '|', &parts));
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
    TRY(options_update(pool, &(*out)->options, options));
    TRY(options_update(pool, &(*out)->options, &expression->options));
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
        if (inner)
            TRY(options_update(pool, &(*out)->options, &inner->options));
        TRY(keys_add(pool, keys, (*out)->stage->keys));
    }
    TRY(add_chain_keys(pool, *out, &its));
    return plumb_error_wrap(keys_check(&its, &expression->options), "stage '%s'", name);
}
