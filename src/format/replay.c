#include "format/replay.h"

#include <math.h>

#include "base/text.h"
#include "base/writer.h"
#include "format/json.h"

plumb_error *replay_copy(arena *pool, replay_entry *entry)
{
    const double *figures = entry->figures.items;
    TRY(ARENA_NEW(pool, entry->figures.items, entry->figures.capacity = entry->figures.count));
    for (size_t i = 0; i < entry->figures.count; i++)
        entry->figures.items[i] = figures[i];
    if (entry->note && !(entry->note = arena_string(pool, entry->note)))
        return error_no_memory();
    return (entry->key = arena_string(pool, entry->key)) ? NULL : error_no_memory();
}

plumb_error *replay_set(arena *pool, replay *all, const replay_entry *entry)
{
    size_t place = map_get(&all->places, entry->key);
    if (place < all->entries.count) {
        all->entries.items[place] = *entry;
        return NULL;
    }
    TRY(LIST_ADD(pool, &all->entries, *entry));
    return map_set(pool, &all->places, entry->key, all->entries.count - 1);
}

const replay_entry *replay_find(const replay *all, const char *key)
{
    size_t place = map_get(&all->places, key);
    return place < all->entries.count ? &all->entries.items[place] : NULL;
}

static plumb_error *read_entry(arena *pool, const json *item, replay_entry *out)
{
    const json *state = json_get(item, "state", JSON_OBJECT),
               *success = json_get(item, "success", JSON_BOOL);
    const json *figures = json_get(state, "figures", JSON_ARRAY),
               *note = json_get(state, "note", JSON_STRING);
    size_t version = 0, outcome = 1;
    if (!state || !success)
        return error_invalid("it is no debug replay: '%s' lacks a state or a verdict", item->key);
    json_to_size(json_get(state, "plumb", JSON_NUMBER), &version);
    if (version > REPLAY_VERSION)
        return plumb_error_new(PLUMB_UNSUPPORTED, "it has version %zu of the format; upgrade Plumb",
                               version);
    json_to_size(json_get(state, "outcome", JSON_NUMBER), &outcome);
    *out = (replay_entry){item->key, !version,
                          success->number != 0 ? 0 : (int)MAX(MIN(outcome, 4), 1)};
    json_to_size(json_get(state, "num_nodes", JSON_NUMBER), &out->nodes);
    json_to_size(json_get(json_get(item, "iteration_info", JSON_OBJECT), "iteration", JSON_NUMBER),
                 &out->iteration);
    for (const json *figure = figures ? figures->first : NULL; figure; figure = figure->next)
        TRY(LIST_ADD(pool, &out->figures,
                     figure->type == JSON_NUMBER ? (double)figure->number : NAN));
    if (note && !(out->note = arena_text(pool, note->text.data, note->text.size)))
        return error_no_memory();
    return NULL;
}

static plumb_error *read_replay(arena *pool, const char *path, replay *out)
{
    blob *bytes;
    json *root;
    TRY(blob_open(path, &bytes));
    TRY(blob_keep(pool, bytes));
    TRY(json_parse(pool, blob_span(bytes), NULL, &root));
    if (root->type != JSON_OBJECT)
        return error_invalid("it is no debug replay; name one that a search has saved");
    for (const json *item = root->first; item; item = item->next) {
        replay_entry entry;
        TRY(read_entry(pool, item, &entry));
        TRY(replay_set(pool, out, &entry));
    }
    return NULL;
}

plumb_error *replay_load(arena *pool, const char *path, replay *out)
{
    return plumb_error_wrap(read_replay(pool, path, out), "reading %s", path);
}

static void add_own_state(buffer *out, const replay_entry *entry)
{
    buffer_printf(out,
                  "{\"plumb\": %d, \"outcome\": %d, \"num_nodes\": %zu, \"note\": ", REPLAY_VERSION,
                  entry->outcome, entry->nodes);
    json_add_string(out, entry->note);
    buffer_puts(out, ", \"figures\": [");
    for (size_t i = 0; i < entry->figures.count; i++) {
        buffer_puts(out, i ? ", " : "");
        /* As Python writes it. */
        if (entry->figures.items[i] == INFINITY)
            buffer_puts(out, "Infinity");
        else
            json_add_number(out, entry->figures.items[i]);
    }
    buffer_puts(out, "]}");
}

static void add_entry(buffer *out, const replay_entry *entry)
{
    buffer_puts(out, out->size > 1 ? ",\n    " : "\n    ");
    json_add_string(out, entry->key);
    buffer_puts(out, ": {\n        \"state\": ");
    if (!entry->plain)
        add_own_state(out, entry);
    else if (entry->nodes)
        buffer_printf(out, "{\n            \"num_nodes\": %zu\n        }", entry->nodes);
    else
        buffer_puts(out, "{}");
    buffer_printf(
        out,
        ",\n        \"iteration_info\": {\n            \"iteration\": %zu\n        },\n"
        "        \"success\": %s,\n        \"polygraphy_class\": \"IterationContext\"\n    }",
        entry->iteration, entry->outcome ? "false" : "true");
}

plumb_error *replay_save(const replay *all, const replay_entry *extra, const char *path)
{
    buffer text = {0};
    buffer_puts(&text, "{");
    for (size_t i = 0; i < all->entries.count; i++)
        if (!extra || strcmp(all->entries.items[i].key, extra->key) != 0)
            add_entry(&text, &all->entries.items[i]);
    if (extra)
        add_entry(&text, extra);
    buffer_puts(&text, text.size > 1 ? "\n}" : "}");
    return buffer_save(&text, path);
}
