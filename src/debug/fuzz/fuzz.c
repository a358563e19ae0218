/* `debug fuzz`: its options, and the loop over the seeds. */
#include "debug/fuzz/fuzz.h"

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "runner/locate.h"

enum {
    USUAL_GRAPHS = 1000,
    USUAL_NODES = 12,
    MOST_NODES = 1000,
    GRAPHS_A_LANE = 16,
    PATIENCE = 100
};

/* Marks which of the known names are among the given ones. */
static plumb_error *find_names(const char *what, plumb_names given, const name_list *known,
                               bool mark, bool *marks)
{
    for (size_t i = 0; i < given.count; i++) {
        size_t k = 0;
        while (k < known->count && strcmp(known->items[k], given.items[i]) != 0)
            k++;
        if (k == known->count)
            return error_unknown_name(what, given.items[i], names_of(known));
        marks[k] = mark;
    }
    return NULL;
}

static plumb_error *choose(arena *pool, const char *what, const name_list *known, plumb_names only,
                           plumb_names without, bool **out)
{
    TRY(ARENA_NEW(pool, *out, known->count));
    TRY(find_names(what, only.count ? only : names_of(known), known, true, *out));
    return find_names(what, without, known, false, *out);
}

static plumb_error *choose_graphs(fuzzing *f)
{
    const plumb_fuzz_options *o = &f->options;
    arena *pool = &f->s->pool;
    name_list ops = {0}, types = {0};
    bool *chosen;
    if (o->nodes > MOST_NODES)
        return error_invalid("a graph can have up to %d nodes", MOST_NODES);
    f->drawing.nodes = o->nodes ? o->nodes : USUAL_NODES;
    TRY(generated_ops(pool, &ops));
    TRY(choose(pool, "generated operator", &ops, o->ops, o->exclude_ops, &chosen));
    for (size_t i = 0; i < ops.count; i++)
        TRY(chosen[i] ? map_set(pool, &f->drawing.ops, ops.items[i], i) : NULL);
    for (plumb_dtype dtype = 0; dtype < (plumb_dtype)DTYPE_COUNT; dtype++)
        if (generated_types() >> dtype & 1)
            TRY(LIST_ADD(pool, &types, plumb_dtype_name(dtype)));
    TRY(choose(pool, "generated type", &types, o->types, o->exclude_types, &chosen));
    for (plumb_dtype dtype = 0; dtype < (plumb_dtype)DTYPE_COUNT; dtype++)
        if (generated_types() >> dtype & 1)
            f->drawing.types |= (uint64_t)*chosen++ << dtype;
    return NULL;
}

static plumb_error *choose_passes(fuzzing *f)
{
    plumb_diagnosis *d = f->s->d;
    name_list names = {0};
    bool *chosen;
    for (size_t i = 0; i <= PASS_COUNT; i++)
        TRY(LIST_ADD(&f->s->pool, &names, i < PASS_COUNT ? pass_name(i) : "none"));
    TRY(choose(&f->s->pool, "pass", &names, f->options.passes, (plumb_names){0}, &chosen));
    for (size_t i = 0; i < PASS_COUNT; i++) {
        if (!chosen[i])
            continue;
        TRY(LIST_ADD(&f->s->pool, &f->passes, i));
        TRY(LIST_ADD(&d->pool, &d->tallies, (fuzz_tally){pass_name(i)}));
    }
    return d->tallies.count ? NULL
                            : error_invalid("there is nothing to compare; name a runner besides "
                                            "the reference, or a pass");
}

static void release_runtime(void *kept)
{
    kept_runtime_close(kept);
}

static plumb_error *list_runners(fuzzing *f)
{
    static const char *const usual[] = {"ref", "onnxrt", "openvino", "cpu"};
    search *s = f->s;
    plumb_names named = s->options.runners;
    if (named.count == 1 && strcmp(*named.items, "ref") != 0)
        TRY(LIST_ADD(&s->pool, &f->runners, "ref"));
    named = named.count ? named : (plumb_names){usual, COUNT_OF(usual)};
    for (size_t i = 0; i < named.count; i++) {
        runner_spec spec;
        TRY(spec_parse(&s->pool, named.items[i], &spec));
        if (spec_get(&spec, "model") || spec_get(&spec, "precision"))
            return error_invalid("%s: the keys model and precision do not apply to random graphs; "
                                 "for a lower precision, give --passes",
                                 named.items[i]);
        for (size_t k = 0; k < i; k++)
            if (strcmp(named.items[k], named.items[i]) == 0)
                return error_invalid("%s is named twice, and would be compared with itself",
                                     named.items[i]);
        TRY(LIST_ADD(&s->pool, &f->runners, named.items[i]));
    }
    TRY(ARENA_NEW(&s->pool, f->kept, s->loop.lane_count * f->runners.count));
    for (size_t i = 0; i < s->loop.lane_count * f->runners.count; i++)
        TRY(arena_own(&s->pool, release_runtime, &f->kept[i]));
    return NULL;
}

/* Of those that the user has not named, one that is not installed is left out. */
static plumb_error *start_runners(fuzzing *f)
{
    plumb_diagnosis *d = f->s->d;
    TRY(list_runners(f));
    for (size_t i = 0; i < f->runners.count;) {
        const char **spec = &f->runners.items[i];
        fuzz_tally tally = {0};
        const char *path;
        bool usual = !f->s->options.runners.count;
        /* A module that was not built is no runner at all. */
        plumb_error *err = usual && i && strcmp(*spec, "cpu") != 0
                               ? module_locate(&f->s->pool, *spec, &path)
                               : NULL;
        err = err ? err : examine_runner(f, i, &tally);
        if (err && usual && plumb_error_code(err) == PLUMB_NOT_INSTALLED) {
            observe_log(f->s->observer, PLUMB_LOG_WARNING, "%s is not installed, and is left out",
                        *spec);
            plumb_error_free(err);
            memmove((void *)spec, (const void *)(spec + 1),
                    (--f->runners.count - i) * sizeof *spec);
            continue;
        }
        TRY(err);
        TRY(diagnosis_say(d, &tally.name, "%s", *spec));
        if (i++) {
            TRY(LIST_ADD(&d->pool, &d->tallies, tally));
            continue;
        }
        d->specs[0] = tally.name;
        d->runtimes[0] = tally.runtime;
    }
    return NULL;
}

typedef struct {
    fuzzing *f;
    examination *all;
    trial *trials;
} batch;

/* They are gathered in the order of their seeds, so the result does not depend on the lanes. */
static plumb_error *run_batch(const batch *b, size_t count)
{
    search *s = b->f->s;
    for (size_t i = 0; i < count; i++) {
        b->all[i] = (examination){.f = b->f, b->f->options.seed + s->d->graphs + i};
        b->trials[i] = (trial){"graph", examine_graph, &b->all[i], .fleeting = true};
    }
    plumb_error *err = trials_run(&s->loop, b->trials, count), *later = NULL;
    for (size_t i = 0; i < count && b->trials[i].result.key && !later; i++)
        later = fuzz_gather(b->f, &b->all[i]);
    for (size_t i = 0; i < count; i++)
        arena_free(&b->all[i].pool);
    return error_first(later, err);
}

/* A runner has given nothing so far, so the search could not pass. */
static bool is_hopeless(const plumb_diagnosis *d)
{
    bool nothing = false;
    for (size_t i = 0; d->graphs >= PATIENCE && i < d->tallies.count; i++)
        nothing |= d->tallies.items[i].runtime && !d->tallies.items[i].compared;
    return nothing;
}

static plumb_error *run_seeds(fuzzing *f)
{
    const plumb_fuzz_options *o = &f->options;
    search *s = f->s;
    size_t wanted = o->graphs ? o->graphs : o->time_limit_s > 0 ? SIZE_MAX : USUAL_GRAPHS;
    /* Lanes wait for each other at the end of a batch, and the clock is read only there. */
    size_t size = s->loop.lane_count * (s->loop.lane_count > 1 ? GRAPHS_A_LANE : 1);
    double began = clock_seconds();
    batch b = {f};
    TRY(ARENA_NEW(&s->pool, b.all, size));
    TRY(ARENA_NEW(&s->pool, b.trials, size));
    s->loop.progress = (plumb_observer){0};
    s->loop.observer = NULL;
    while (s->d->graphs < wanted && !is_hopeless(s->d)) {
        observe_progress(s->observer, "Trying graphs", s->d->graphs,
                         wanted < SIZE_MAX ? wanted : 0);
        observe_log(s->observer, PLUMB_LOG_DETAIL, "At seed %zu", o->seed + s->d->graphs);
        TRY(run_batch(&b, MIN(size, wanted - s->d->graphs)));
        if (o->time_limit_s > 0 && clock_seconds() - began >= o->time_limit_s)
            break;
    }
    return NULL;
}

static plumb_error *conclude(void *f)
{
    return fuzz_conclude(f);
}

static plumb_error *fuzz(search *s, const plumb_model *model, const void *options)
{
    fuzzing f = {s, *(const plumb_fuzz_options *)options};
    const plumb_search_options *o = &s->options;
    (void)model;
    if (o->inputs || o->load_inputs.count || o->input_options || o->judge_options || o->check ||
        o->load_state || o->save_state || o->executor)
        return error_invalid("random graphs bring their own inputs and criteria, and take no "
                             "check, state or executor");
    if (!(f.options.time_limit_s >= 0))
        return error_invalid("the time limit cannot be negative; 0 means none");
    TRY(choose_graphs(&f));
    TRY(start_runners(&f));
    TRY(choose_passes(&f));
    if (f.options.save_graphs)
        TRY(path_make_folders(f.options.save_graphs));
    return search_conclude(run_seeds(&f), &(bool){true}, conclude, &f);
}

plumb_error *fuzz_with(const runner_registry *registry, const plumb_fuzz_options *options,
                       plumb_diagnosis **out)
{
    plumb_fuzz_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return search_run(registry, "fuzz", ours.search, fuzz, NULL, &ours, out);
}
