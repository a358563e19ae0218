/* What an engine file and tactic replays hold. */
#include <math.h>

#include "base/text.h"
#include "report/inspect.h"

enum { FEW_NODES = 12 };

static void show_bounds(const input_bounds *b, page *out)
{
    buffer_printf(&out->line, "    %s '%s'", b->values ? "Shape tensor" : "Input", b->name);
    for (int bound = 0; b->count >= 0 && bound < BOUND_COUNT; bound++) {
        buffer_printf(&out->line, " | %s ", bound_names[bound]);
        shape_text(&out->line, b->count, b->sizes[bound]);
    }
    page_end_line(out, TONE_PLAIN);
}

static void show_layer(const plumb_engine_layer *l, size_t index, size_t most_nodes, page *out)
{
    bool on_reference = strcmp(l->kind, "reference") == 0;
    buffer_printf(&out->line, "    %5zu | %-14s | %-8s | %-13s | ", index, l->kind,
                  plumb_dtype_name(l->dtype), l->layout);
    if (isfinite(l->seconds))
        buffer_printf(&out->line, "%7.3f ms", l->seconds * 1e3);
    else
        buffer_puts(&out->line, " not timed");
    page_printf(out, TONE_PLAIN, " | %s",
                l->tactic_name ? l->tactic_name
                : on_reference ? "none"
                               : "chosen when its shapes are known");
    buffer_puts(&out->line, "            ");
    for (size_t i = 0; i < MIN(l->nodes.count, most_nodes); i++)
        buffer_printf(&out->line, "%s%s", i ? " + " : "", l->nodes.items[i]);
    if (l->nodes.count > most_nodes)
        buffer_printf(&out->line, " and %zu more", l->nodes.count - most_nodes);
    page_end_line(out, TONE_PLAIN);
}

static void show_profile(const profile_record *profile, size_t index, int verbosity, page *out)
{
    size_t nodes = 0, slow = 0, timed = 0, count = profile->layers.count;
    double seconds = 0;
    page_printf(out, TONE_INFO, "Profile %zu", index);
    for (size_t i = 0; i < profile->inputs.count; i++)
        show_bounds(&profile->inputs.items[i], out);
    page_printf(out, TONE_PLAIN, "    Layer | %-14s | %-8s | %-13s | %10s | Tactic, and the nodes",
                "Kind", "Type", "Layout", "Time");
    for (size_t i = 0; i < count; i++) {
        const plumb_engine_layer *l = &profile->layers.items[i];
        show_layer(l, i, verbosity > 0 ? SIZE_MAX : FEW_NODES, out);
        nodes += l->nodes.count;
        slow += strcmp(l->kind, "reference") == 0 ? l->nodes.count : 0;
        timed += isfinite(l->seconds) != 0;
        seconds += isfinite(l->seconds) ? l->seconds : 0;
    }
    buffer_printf(&out->line,
                  "%zu layer%s for %zu node%s | %zu on the reference | %zu reorder%s | ", count,
                  text_plural(count), nodes, text_plural(nodes), slow, profile->reorders,
                  text_plural(profile->reorders));
    buffer_puts(&out->line, "an arena of ");
    text_bytes(&out->line, profile->arena_bytes);
    if (timed)
        buffer_printf(&out->line, " | %.3f ms in the timed layers", seconds * 1e3);
    page_end_line(out, TONE_INFO);
}

void inspect_engine(const engine_record *record, int verbosity, page *out)
{
    page_printf(out, TONE_INFO, "Engine for the device '%s', built by Plumb %s", record->device,
                record->plumb);
    page_printf(out, TONE_PLAIN, "    Tuned on   %s, with %zu thread%s", record->hardware,
                record->threads, text_plural(record->threads));
    page_printf(out, TONE_PLAIN, "    Library    %s", record->version);
    page_printf(out, TONE_PLAIN, "    Verified   %s", record->verified ? record->verified : "no");
    for (size_t i = 0; i < record->profiles.count; i++)
        show_profile(&record->profiles.items[i], i, verbosity, out);
}

void inspect_tactics(const tactic_replay *replay, page *out)
{
    for (size_t i = 0; i < replay->entries.count; i++) {
        page_printf(out, i ? TONE_PLAIN : TONE_INFO, "%sLayer: %s", i ? "    " : "",
                    replay->entries.items[i].layer);
        buffer_puts(&out->line, "        Algorithm: ");
        tactic_describe(&out->line, &replay->entries.items[i]);
        page_end_line(out, TONE_PLAIN);
    }
    if (!replay->entries.count)
        page_printf(out, TONE_INFO, "The replay has no layer");
}

/* A layer's name and its algorithm as one key. The algorithm starts at *algorithm. */
static const char *pair_key(arena *pool, const tactic_entry *entry, size_t *algorithm)
{
    buffer text = {0};
    buffer_printf(&text, "%s\n", entry->layer);
    *algorithm = text.size;
    tactic_describe(&text, entry);
    return buffer_finish(&text, pool);
}

plumb_error *inspect_tactic_differences(arena *pool, const replay_list sides[2], page *out,
                                        tactic_replay *found)
{
    name_map seen = {0}, places = {0};
    name_list layers = {0};
    LIST(name_list) suspects = {0};
    for (size_t r = 0; r < sides[0].count + sides[1].count; r++) {
        bool bad = r >= sides[0].count;
        const tactic_replay *replay = &sides[bad].items[bad ? r - sides[0].count : r];
        for (size_t i = 0; i < replay->entries.count; i++) {
            const tactic_entry *entry = &replay->entries.items[i];
            size_t algorithm;
            const char *key = pair_key(pool, entry, &algorithm);
            bool suspect = key && bad && !map_has(&seen, key);
            TRY(key ? map_set(pool, &seen, key, 0) : error_no_memory());
            if (suspect && !map_has(&places, entry->layer)) {
                TRY(map_set(pool, &places, entry->layer, layers.count));
                TRY(LIST_ADD(pool, &layers, entry->layer));
                TRY(LIST_ADD(pool, &suspects, (name_list){0}));
            }
            if (!suspect)
                continue;
            TRY(LIST_ADD(pool, &suspects.items[map_get(&places, entry->layer)], key + algorithm));
            TRY(LIST_ADD(pool, &found->entries, *entry));
        }
    }
    page_printf(out, TONE_INFO, "%s",
                layers.count ? "Found potentially bad tactics:"
                             : "Could not determine potentially bad tactics: each one of the bad "
                               "replays is in a good one too. Make more builds");
    for (size_t i = 0; i < layers.count; i++) {
        page_printf(out, TONE_INFO, "Layer: %s", layers.items[i]);
        for (size_t k = 0; k < suspects.items[i].count; k++)
            page_printf(out, TONE_PLAIN, "        Algorithm: %s", suspects.items[i].items[k]);
    }
    return NULL;
}
