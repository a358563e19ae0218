/* The graph of a pipe, from the keys `next`, `map` and `filter`. */
#include "base/text.h"
#include "pipe/pipe.h"

static plumb_error *find_position(plumb_pipe *pipe, const char *key, const char *name,
                                  position **out)
{
    name_list known = {0};
    buffer text = {0};
    if (map_has(&pipe->places, name)) {
        *out = pipe->positions.items[map_get(&pipe->places, name)];
        return NULL;
    }
    for (size_t i = 0; i < pipe->positions.count; i++)
        TRY(LIST_ADD(&pipe->pool, &known, pipe->positions.items[i]->name));
    buffer_printf(&text, "%s names '%s', which is no node; ", key, name);
    text_hint(&text, name, names_of(&known));
    return buffer_to_error(&text, PLUMB_UNSUPPORTED);
}

/* `rec.2` is a second position for the node `rec`, if there is one of that name. */
static plumb_error *assign_node(plumb_pipe *pipe, position *at)
{
    const char *dot = strchr(at->name, '.');
    const char *base = arena_text(&pipe->pool, at->name, dot ? (size_t)(dot - at->name) : 0);
    if (!base)
        return error_no_memory();
    position *home =
        map_has(&pipe->places, base) ? pipe->positions.items[map_get(&pipe->places, base)] : at;
    if (!home->node) {
        TRY(ARENA_NEW(&pipe->pool, home->node, 1));
        *home->node = (pipe_node){pipe, home};
        TRY(LIST_ADD(&pipe->pool, &pipe->nodes, home->node));
    }
    at->node = home->node;
    return NULL;
}

static plumb_error *link_next(plumb_pipe *pipe, position *at)
{
    const char *text = options_get(&at->config->all, "next");
    name_list names = {0};
    if (text && *text)
        TRY(setting_split(&pipe->pool, text, ',', &names));
    for (size_t i = 0; i < names.count; i++) {
        position *next;
        TRY(find_position(pipe, "next", names.items[i], &next));
        if (next->previous.count && next->previous.items[next->previous.count - 1] == at)
            return error_refused("next names '%s' twice", next->name);
        TRY(LIST_ADD(&pipe->pool, &at->next, next));
        TRY(LIST_ADD(&pipe->pool, &next->previous, at));
    }
    return NULL;
}

/* Every position that sorting has left has one before it that is left too. */
static plumb_error *name_cycle(const position *at, const size_t *pending, size_t count)
{
    buffer text = {0};
    const position *start = at;
    for (size_t step = 0; step <= count || at != start; step++) {
        if (step == count)
            start = at;
        if (step >= count)
            buffer_printf(&text, "%s'%s' comes after ",
                          step == count ? "the graph has a cycle: " : "", at->name);
        size_t i = 0;
        while (!pending[at->previous.items[i]->index])
            i++;
        at = at->previous.items[i];
    }
    buffer_printf(&text, "'%s'; remove one of them from a `next`", start->name);
    return buffer_to_error(&text, PLUMB_UNSUPPORTED);
}

static plumb_error *sort(plumb_pipe *pipe)
{
    position_list sorted = {0}, *all = &pipe->positions;
    size_t *pending;
    TRY(ARENA_NEW(&pipe->pool, pending, all->count));
    for (size_t i = 0; i < all->count; i++) {
        if (!(pending[i] = all->items[i]->previous.count)) {
            TRY(LIST_ADD(&pipe->pool, &sorted, all->items[i]));
            TRY(LIST_ADD(&pipe->pool, &pipe->roots, all->items[i]));
        }
    }
    for (size_t i = 0; i < sorted.count; i++) {
        const position_list *next = &sorted.items[i]->next;
        for (size_t k = 0; k < next->count; k++)
            if (--pending[next->items[k]->index] == 0)
                TRY(LIST_ADD(&pipe->pool, &sorted, next->items[k]));
    }
    for (size_t i = 0; i < all->count; i++)
        if (pending[i])
            return name_cycle(all->items[i], pending, all->count);
    *all = sorted;
    for (size_t i = 0; i < all->count; i++) {
        all->items[i]->index = i;
        TRY(map_set(&pipe->pool, &pipe->places, all->items[i]->name, i));
    }
    return NULL;
}

static plumb_error *find_route(plumb_pipe *pipe, position *from)
{
    TRY(ARENA_NEW(&pipe->pool, from->reaches, pipe->positions.count));
    from->reaches[from->index] = true;
    for (size_t i = from->index; i < pipe->positions.count; i++) {
        position *at = pipe->positions.items[i];
        if (!from->reaches[i])
            continue;
        TRY(LIST_ADD(&pipe->pool, &from->route, at));
        from->repeats += at != from && at->node == from->node;
        for (size_t k = 0; k < at->next.count; k++)
            from->reaches[at->next.items[k]->index] = true;
        if (from->previous.count)
            continue;
        if (at->root)
            return error_refused("the roots '%s' and '%s' both lead to '%s'; give one of them a "
                                 "second position for it, [%s.2]",
                                 at->root->name, from->name, at->name, at->name);
        at->root = from;
    }
    return NULL;
}

static plumb_error *bad_map(const char *text)
{
    return error_invalid("map is '%s', and must read like a[result:data],b[result:box,color:color]",
                         text);
}

static plumb_error *add_pairs(plumb_pipe *pipe, position *at, const char *name, const char *pairs)
{
    position *source = at->previous.items[0];
    name_list list, keys;
    if (*name)
        TRY(find_position(pipe, "map", name, &source));
    else if (at->previous.count > 1)
        return error_invalid("map must name a node before '[%s]', as several come before this one",
                             pairs);
    if (source == at || !source->reaches[at->index])
        return error_refused("map reads from '%s', which does not come before it", name);
    TRY(setting_split(&pipe->pool, pairs, ',', &list));
    for (size_t i = 0; i < list.count; i++) {
        TRY(setting_split(&pipe->pool, list.items[i], ':', &keys));
        if (keys.count != 2 || !*keys.items[0] || !*keys.items[1] || strchr(list.items[i], '['))
            return bad_map(options_get(&at->config->all, "map"));
        TRY(LIST_ADD(&pipe->pool, &at->map, (map_pair){source, keys.items[0], keys.items[1]}));
    }
    return NULL;
}

static plumb_error *read_map(plumb_pipe *pipe, position *at, const char *text)
{
    name_list entries, halves;
    TRY(setting_split(&pipe->pool, text, ']', &entries));
    if (entries.count < 2 || *entries.items[entries.count - 1])
        return bad_map(text);
    for (size_t i = 0; i + 1 < entries.count; i++) {
        if (i && *entries.items[i] != ',')
            return bad_map(text);
        TRY(setting_split(&pipe->pool, entries.items[i] + (i > 0), '[', &halves));
        TRY(halves.count == 2 ? add_pairs(pipe, at, halves.items[0], halves.items[1])
                              : bad_map(text));
    }
    return NULL;
}

static plumb_error *read_inflow(plumb_pipe *pipe, position *at)
{
    const char *map = options_get(&at->config->all, "map");
    const char *filter = options_get(&at->config->all, "filter");
    if (!at->previous.count) {
        bool has = options_get(&at->config->own, "map") || options_get(&at->config->own, "filter");
        return has ? error_refused("no node comes before it, so it can have no map or filter")
                   : NULL;
    }
    if (!map && at->previous.count > 1)
        return error_refused("several nodes come before it, so it needs a map, such as "
                             "\"%s[result:data],%s[result:other]\"",
                             at->previous.items[0]->name, at->previous.items[1]->name);
    if (map)
        TRY(read_map(pipe, at, map));
    return catalog_filter(&pipe->pool, &pipe->own,
                          filter ? filter
                          : map  ? "run"
                                 : "swap",
                          &at->filter);
}

static plumb_error *for_each(plumb_pipe *pipe, plumb_error *(*step)(plumb_pipe *, position *))
{
    for (size_t i = 0; i < pipe->positions.count; i++) {
        position *at = pipe->positions.items[i];
        TRY(plumb_error_wrap(step(pipe, at), "node '%s'", at->name));
    }
    return NULL;
}

plumb_error *pipe_graph_build(plumb_pipe *pipe)
{
    for (size_t i = 0; i < pipe->config.nodes.count; i++) {
        const node_config *config = &pipe->config.nodes.items[i];
        position *at;
        TRY(ARENA_NEW(&pipe->pool, at, 1));
        *at = (position){config->name, config, i};
        TRY(LIST_ADD(&pipe->pool, &pipe->positions, at));
        TRY(map_set(&pipe->pool, &pipe->places, at->name, i));
    }
    TRY(for_each(pipe, assign_node));
    TRY(for_each(pipe, link_next));
    TRY(sort(pipe));
    TRY(for_each(pipe, find_route));
    return for_each(pipe, read_inflow);
}

/* Whether a request for the root can come to the node, by way of jumps too. */
static bool leads_to(const position *root, const pipe_node *node, bool *seen)
{
    bool leads = false;
    if (seen[root->index])
        return false;
    seen[root->index] = true;
    for (size_t i = 0; i < root->route.count; i++) {
        const pipe_node *passed = root->route.items[i]->node;
        leads |= passed == node;
        for (size_t k = 0; k < passed->jumps.count; k++)
            leads |= leads_to(passed->jumps.items[k], node, seen);
    }
    return leads;
}

plumb_error *graph_add_jump(plumb_pipe *pipe, const char *node, const char *root)
{
    bool seen[MOST_NODES] = {0};
    position *from, *to;
    TRY(find_position(pipe, "node", node, &from));
    TRY(find_position(pipe, "jump", root, &to));
    if (to->previous.count)
        return error_refused("jump names '%s', which is no root; name '%s'", root, to->root->name);
    if (leads_to(to, from->node, seen))
        return error_refused("jump names '%s', which leads back here in a cycle", root);
    return LIST_ADD(&pipe->pool, &from->node->jumps, to);
}
