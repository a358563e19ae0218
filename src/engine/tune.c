/* Giving each layer its tactic: what the device offers, what a replay says, and what is fastest. */
#include "engine/tune.h"

#include <math.h>
#include <unistd.h>

typedef struct {
    name_map places; /* By a layer's digest. */
    LIST(layer_choice) choices;
} known_offers;

/* A layer that is empty at the usual shapes, or whose sizes the data decides, gets none. */
static plumb_error *list_offers(tuning *t, layer *l, arena *scratch, known_offers *known)
{
    layer_choice *choice = &l->choices[t->profile];
    plumb_layer described;
    digest hash = {0};
    bool fits;
    TRY(layer_describe(l, &t->found->frame, scratch, &described, &fits));
    if (!fits)
        return NULL;
    digest_add_layer(&hash, &described);
    const char *key = digest_text(&t->pool, &hash);
    if (!key)
        return error_no_memory();
    if (map_has(&known->places, key)) {
        *choice = known->choices.items[map_get(&known->places, key)];
    } else {
        TRY(device_tactics(t->e, &t->e->pool, &described, &choice->offered, &choice->count));
        TRY(LIST_ADD(&t->pool, &known->choices, *choice));
        TRY(map_set(&t->pool, &known->places, key, known->choices.count - 1));
    }
    choice->declined = !choice->count;
    TRY(ARENA_NEW(&t->e->pool, choice->seconds, choice->count));
    for (size_t i = 0; i < choice->count; i++)
        choice->seconds[i] = NAN;
    return NULL;
}

/* The one that is drawn, or if the device cannot make that the next. */
static plumb_error *draw_tactic(tuning *t, layer *l, arena *scratch)
{
    layer_choice *choice = &l->choices[t->profile];
    digest hash = {0};
    digest_add_number(&hash, (uint64_t)t->e->hints.tactic_seed);
    digest_add_text(&hash, l->name);
    for (size_t i = 0; i < choice->count && !choice->chosen; i++) {
        size_t place = ((hash.halves[1] >> 32) + i) % choice->count, room;
        plumb_layer described;
        void *kernel;
        bool fits;
        if (isinf(choice->seconds[place]))
            continue;
        TRY(layer_describe(l, &t->found->frame, scratch, &described, &fits));
        layer_lay_out(&described, &choice->offered[place]);
        plumb_error *err =
            device_kernel(t->e, scratch, &described, &choice->offered[place], &kernel, &room);
        if (err && plumb_error_code(err) != PLUMB_UNSUPPORTED)
            return plumb_error_wrap(err, "layer '%s'", l->name);
        choice->chosen = err ? NULL : &choice->offered[place];
        plumb_error_free(err);
    }
    return NULL;
}

static plumb_error *time_layer(tuning *t, layer *l, arena *scratch)
{
    const layer_choice *choice = &l->choices[t->profile];
    plumb_layer described;
    bool fits;
    if (choice->chosen || !choice->count)
        return NULL;
    if (t->e->hints.tactic_seed)
        return draw_tactic(t, l, scratch);
    TRY(layer_describe(l, &t->found->frame, scratch, &described, &fits));
    return plumb_error_wrap(
        time_tactics(t, &described, choice->offered, choice->count, choice->seconds), "layer '%s'",
        l->name);
}

static plumb_error *for_layers(tuning *t, known_offers *known)
{
    plumb_engine *e = t->e;
    for (size_t i = 0; i < e->layers.count; i++) {
        layer *l = e->layers.items[i];
        arena scratch = {0};
        TRY(error_if_stopped(e->options.stop));
        if (!known)
            observe_progress(e->options.observer, "Timing tactics", i, e->layers.count);
        plumb_error *err = known ? list_offers(t, l, &scratch, known) : time_layer(t, l, &scratch);
        arena_free(&scratch);
        TRY(err);
    }
    return NULL;
}

/* Returns how many layers are left to be chosen for. With `first`, those get their first tactic. */
static size_t count_open(const tuning *t, bool first)
{
    size_t open = 0;
    for (size_t i = 0; i < t->e->layers.count; i++) {
        layer_choice *choice = &t->e->layers.items[i]->choices[t->profile];
        size_t usable = 0;
        while (usable < choice->count && isinf(choice->seconds[usable]))
            usable++;
        if (choice->chosen && isinf(choice->seconds[choice->chosen - choice->offered]))
            choice->chosen = NULL;
        if (first && !choice->chosen && usable < choice->count)
            choice->chosen = &choice->offered[usable];
        choice->declined |= choice->count && usable == choice->count;
        open += !choice->chosen && usable < choice->count;
    }
    return open;
}

static plumb_error *tune_profile(tuning *t, const tactic_replay *replay, bool strict,
                                 size_t *chosen_anew)
{
    plumb_engine *e = t->e;
    known_offers known = {0};
    TRY(engine_infer(e, &t->pool, t->profile, BOUND_OPT, &t->found));
    TRY(for_layers(t, &known));
    if (replay)
        TRY(replay_apply(e, replay, t->profile, strict));
    if (e->options.verify_tactics)
        TRY(check_tactics(t));
    size_t open = count_open(t, e->hints.loose && replay);
    *chosen_anew += open;
    if (!open)
        return NULL;
    TRY(for_layers(t, NULL));
    return e->hints.tactic_seed ? NULL : choose_tactics(t);
}

static void say_what_changed(const plumb_engine *e, const engine_record *saved, size_t anew)
{
    const engine_record *now = &e->record;
    bool moved = strcmp(saved->device, now->device) != 0 ||
                 strcmp(saved->hardware, now->hardware) != 0 ||
                 strcmp(saved->version, now->version) != 0;
    if (moved)
        observe_log(e->options.observer, PLUMB_LOG_WARNING,
                    "The engine was built for '%s' on %s with %s, and this is '%s' on %s with %s. "
                    "Its kernels are "
                    "rebuilt: %zu layer%s a new tactic, and the others keep theirs. It is neither "
                    "tuned nor verified for this machine; `plumb convert` on the file does both",
                    saved->device, saved->hardware, saved->version, now->device, now->hardware,
                    now->version, anew, anew == 1 ? " gets" : "s get");
    else if (anew && !e->wrong_tactics.count)
        observe_log(e->options.observer, PLUMB_LOG_WARNING,
                    "The engine file has no tactic for %zu of the layers, as when its outputs are "
                    "marked anew, so those are rebuilt",
                    anew);
}

/* What was measured when the file was built still says where the time goes. */
static void keep_saved_times(const plumb_engine *e, const engine_record *saved)
{
    for (size_t p = 0; p < MIN(saved->profiles.count, e->record.profiles.count); p++) {
        const profile_record *profile = &saved->profiles.items[p];
        size_t next = 0;
        for (size_t i = 0; i < e->layers.count && next < profile->layers.count; i++) {
            const layer_choice *choice = &e->layers.items[i]->choices[p];
            const plumb_engine_layer *was = &profile->layers.items[next];
            if (strcmp(was->name, e->layers.items[i]->name) != 0)
                continue;
            next++;
            if (choice->chosen && same_tactic(choice->chosen, was->implementation, was->tactic))
                choice->seconds[choice->chosen - choice->offered] = was->seconds;
        }
    }
}

static plumb_error *tune(tuning *t)
{
    plumb_engine *e = t->e;
    const plumb_engine_options *o = &e->options;
    const tactic_replay *replay = e->hints.replay;
    const engine_record *saved =
        replay || o->load_tactics || e->hints.afresh ? NULL : e->source->engine;
    tactic_replay loaded;
    size_t anew = 0;
    if (!replay && o->load_tactics)
        TRY(tactics_load(&t->pool, o->load_tactics, (tactic_replay *)(replay = &loaded)));
    if (saved)
        TRY(replay_of_record(&t->pool, saved, (tactic_replay *)(replay = &loaded)));
    if (o->load_timing_cache && !o->save_timing_cache && access(o->load_timing_cache, F_OK) != 0)
        observe_log(o->observer, PLUMB_LOG_WARNING, "There is no timing cache %s",
                    o->load_timing_cache);
    if (o->load_timing_cache)
        TRY(timing_cache_load(&t->pool, &t->cache, o->load_timing_cache));
    TRY(device_stream(e, &t->pool, &t->stream));
    for (t->profile = 0; t->profile < e->record.profiles.count; t->profile++)
        TRY(tune_profile(t, replay, !saved && !e->hints.replay, &anew));
    if (saved) {
        say_what_changed(e, saved, anew);
        keep_saved_times(e, saved);
    }
    return o->save_timing_cache ? timing_cache_save(&t->pool, &t->cache, o->save_timing_cache)
                                : NULL;
}

plumb_error *engine_tune(plumb_engine *e)
{
    tuning t = {.e = e};
    plumb_error *err = tune(&t);
    arena_free(&t.pool);
    return err;
}
