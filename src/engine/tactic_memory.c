#include "engine/tactic_memory.h"

typedef struct {
    tactic_replay replay;
    name_map nodes; /* Into `phrases`. */
    name_list phrases;
} first_build;

struct tactic_memory {
    arena pool;
    pthread_mutex_t lock;
    name_map places;
    LIST(first_build *) builds;
};

static void release_memory(void *memory)
{
    arena_free(&((tactic_memory *)memory)->pool);
}

plumb_error *tactic_memory_new(arena *pool, tactic_memory **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    **out = (tactic_memory){.lock = PTHREAD_MUTEX_INITIALIZER};
    return arena_own(pool, release_memory, *out);
}

/* A trial gets its share of the threads, and is the same runner for all that. */
static plumb_error *find(tactic_memory *m, const char *spec, const char **key, first_build **out)
{
    runner_spec parsed;
    TRY(spec_parse(&m->pool, spec, &parsed));
    spec_take(&parsed, "threads");
    if (!(*key = spec_text(&m->pool, &parsed)))
        return error_no_memory();
    *out = map_has(&m->places, *key) ? m->builds.items[map_get(&m->places, *key)] : NULL;
    return NULL;
}

static plumb_error *note_layer(arena *pool, const layer *l, size_t profile, first_build *into)
{
    buffer text = {0};
    if (!l->choices[profile].chosen)
        return NULL;
    buffer_printf(&text, "the layer '%s', with the tactic ", l->name);
    tactic_phrase(&text, l->choices[profile].chosen);
    const char *phrase = buffer_finish(&text, pool);
    TRY(phrase ? LIST_ADD(pool, &into->phrases, phrase) : error_no_memory());
    for (size_t i = 0; i < l->steps.count; i++) {
        const char *node = arena_string(pool, step_label(l->steps.items[i]));
        TRY(node ? map_set(pool, &into->nodes, node, into->phrases.count - 1) : error_no_memory());
    }
    return NULL;
}

static plumb_error *note(tactic_memory *m, const char *spec, const plumb_engine *e, size_t profile)
{
    first_build *build;
    TRY(find(m, spec, &spec, &build));
    if (build)
        return NULL;
    TRY(ARENA_NEW(&m->pool, build, 1));
    TRY(replay_add_profile(&m->pool, &e->record, profile, 0, &build->replay));
    for (size_t i = 0; i < e->layers.count; i++)
        TRY(note_layer(&m->pool, e->layers.items[i], profile, build));
    TRY(LIST_ADD(&m->pool, &m->builds, build));
    return map_set(&m->pool, &m->places, spec, m->builds.count - 1);
}

plumb_error *tactic_memory_note(tactic_memory *m, const char *spec, const plumb_engine *e,
                                size_t profile)
{
    pthread_mutex_lock(&m->lock);
    plumb_error *err = note(m, spec, e, profile);
    pthread_mutex_unlock(&m->lock);
    return err;
}

plumb_error *tactic_memory_recall(tactic_memory *m, const char *spec, const tactic_replay **out)
{
    first_build *build = NULL;
    pthread_mutex_lock(&m->lock);
    plumb_error *err = find(m, spec, &spec, &build);
    pthread_mutex_unlock(&m->lock);
    *out = build ? &build->replay : NULL;
    return err;
}

plumb_error *tactic_memory_about(tactic_memory *m, const char *spec, const char *node,
                                 const char **out)
{
    const tactic_replay *replay;
    TRY(tactic_memory_recall(m, spec, &replay));
    const first_build *build = (const first_build *)replay;
    size_t place = build ? map_get(&build->nodes, node) : NOT_FOUND;
    *out = place == NOT_FOUND ? NULL : build->phrases.items[place];
    return NULL;
}
