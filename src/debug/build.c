/* `debug build`: one engine with other tactics each time, and then the tactic that makes it bad.
 *
 * The first build is the builder's own choice. In the next, every layer takes its first tactic,
 * then its second, and so on, so a few builds try them all, and a wrong one is absent from most. */
#include <math.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "debug/checker.h"
#include "engine/runner.h"
#include "verify/calibrate.h"
#include "verify/rewrite.h"

enum { MOST_ITERATIONS = 100000, MOST_FAULTS = 16 };

/* A tactic for each place, where a place is a layer in a profile that has a choice. */
typedef const plumb_tactic **selection;

typedef struct {
    const layer *l;
    layer_choice *choice;
} place;

typedef struct {
    search *s;
    plumb_build_search_options options;
    engine_request request;
    plumb_engine *e;
    LIST(place) places;
    size_t rounds; /* That it takes to try every tactic. */
    size_t fixed;  /* Layers whose tactic is chosen only in a run. */
    checker check;
    engine_tour tour;
    plumb_data *expected;
    plumb_judge_options judging;
    selection good;
    LIST(selection) bad;
    LIST(const plumb_tactic *) wrong;
    const char *label; /* Of the build at hand. NULL for one that is not sorted. */
} rebuilding;

static plumb_error *compare(rebuilding *b, trial *t, trial_lane *lane)
{
    plumb_runner runner = tour_runner(&b->tour);
    plumb_result *result;
    plumb_data *found;
    TRY(data_new_in(&lane->scratch, PLUMB_DATA_RESULTS, &found));
    plumb_error *err = plumb_runner_collect(&runner, b->tour.inputs, 0, "engine", found);
    /* Inputs that no engine takes are the user's to mend. */
    if (err)
        return plumb_error_code(err) == PLUMB_INVALID ? err : trial_failed(t, lane, err);
    TRY(search_judge(&lane->scratch, &b->judging, found, b->expected, &result));
    t->result.outcome = result->passed ? TRIAL_GOOD : TRIAL_BAD;
    search_leave_unchecked(b->s, result);
    return NULL;
}

static plumb_error *ask_check(rebuilding *b, trial *t, trial_lane *lane)
{
    checker *c = &b->check;
    plumb_names artifacts = c->options.artifacts;
    TRY(plumb_engine_save(b->e, c->options.candidate));
    if (b->request.save_tactics)
        TRY(plumb_engine_save_tactics(b->e, b->request.save_tactics));
    c->options.artifacts.count = b->label ? artifacts.count : 0;
    plumb_error *err = checker_judge(c, t, &lane->scratch, &(check_subject){0}, b->label);
    c->options.artifacts = artifacts;
    if (!c->options.keep_candidate)
        unlink(c->options.candidate);
    return err;
}

static plumb_error *run_build(trial *t, trial_lane *lane)
{
    rebuilding *b = (rebuilding *)t->subject;
    const plumb_debug_check *o = &b->check.options;
    const char *name = b->request.save_tactics, *path;
    bool sorted = false;
    TRY(engine_settle(b->e));
    TRY(b->s->options.check ? ask_check(b, t, lane) : compare(b, t, lane));
    for (size_t i = 0; name && i < o->artifacts.count; i++)
        sorted |= path_same_file(name, o->artifacts.items[i]);
    if (name && sorted)
        unlink(name);
    if (!b->label || sorted)
        return NULL;
    TRY(artifact_path(&lane->scratch, o->artifacts_dir, outcome_of(t) == TRIAL_GOOD,
                      name ? name : "replay.json", b->check.stamp, b->label, &path));
    return plumb_engine_save_tactics(b->e, path);
}

static plumb_error *try_selection(rebuilding *b, selection chosen, bool sorts, bool *good)
{
    plumb_diagnosis *d = b->s->d;
    size_t number = d->log.count;
    trial t = {arena_printf(&d->pool, "_N%zu", number), run_build, b, true,
               .result = {.iteration = number}};
    b->label = sorts ? t.key : NULL;
    for (size_t i = 0; i < b->places.count; i++)
        b->places.items[i].choice->chosen = chosen[i];
    TRY(trials_run(&b->s->loop, &t, 1));
    *good = outcome_of(&t) == TRIAL_GOOD;
    observe_log(b->s->observer, sorts ? PLUMB_LOG_INFO : PLUMB_LOG_DETAIL, "Build %zu | %s%s%s",
                number, trial_outcome_name(outcome_of(&t)), t.result.note ? ": " : "",
                t.result.note ? t.result.note : "");
    return LIST_ADD(&d->pool, &d->log, (trial_row){t.key, b->places.count, outcome_of(&t), NAN});
}

/* Once all have been tried, each layer moves on at a pace of its own, for new combinations. */
static const plumb_tactic *tactic_in_round(const rebuilding *b, size_t index, size_t round)
{
    const layer_choice *choice = b->places.items[index].choice;
    size_t turn = round - 1;
    if (!round)
        return choice->chosen;
    if (turn >= b->rounds)
        turn = (size_t)(((turn + 1) * (index + 1) * 0x9e3779b97f4a7c15) >> 40);
    while (isinf(choice->seconds[turn % choice->count]))
        turn++;
    return &choice->offered[turn % choice->count];
}

static plumb_error *vary(rebuilding *b)
{
    const plumb_build_search_options *o = &b->options;
    size_t most = o->iterations ? o->iterations : b->rounds + 1;
    bool good = false;
    for (size_t round = 0; round < most; round++) {
        selection chosen;
        TRY(ARENA_NEW(&b->s->pool, chosen, b->places.count));
        for (size_t i = 0; i < b->places.count; i++)
            chosen[i] = tactic_in_round(b, i, round);
        TRY(try_selection(b, chosen, true, &good));
        b->good = good && !b->good ? chosen : b->good;
        if (!good)
            TRY(LIST_ADD(&b->s->pool, &b->bad, chosen));
        if (good ? o->until_good : o->until_bad)
            break;
    }
    return NULL;
}

/* The good build, with the bad one's tactics in the places from `first` up to `end`. */
static plumb_error *try_mixed(rebuilding *b, selection bad, size_t first, size_t end, bool *good)
{
    selection mixed;
    bool differs = false;
    TRY(ARENA_NEW(&b->s->pool, mixed, b->places.count));
    for (size_t i = 0; i < b->places.count; i++) {
        mixed[i] = i >= first && i < end ? bad[i] : b->good[i];
        differs |= mixed[i] != b->good[i];
    }
    *good = true;
    return differs ? try_selection(b, mixed, false, good) : NULL;
}

static plumb_error *accuse(rebuilding *b, selection bad, size_t index)
{
    plumb_diagnosis *d = b->s->d;
    const layer *l = b->places.items[index].l;
    plumb_named_node named = {.op = layer_kind_name(l), d->nodes.count, "tactic"};
    buffer text = {0};
    bool good;
    TRY(try_mixed(b, bad, index, index + 1, &good));
    TRY(LIST_ADD(&b->s->pool, &b->wrong, bad[index]));
    TRY(diagnosis_say(d, &named.node, "%s", l->name));
    tactic_phrase(&text, bad[index]);
    buffer_puts(&text, good
                           ? ". It tips the build over only together with earlier layers' tactics, "
                             "as rounding would"
                           : ". It alone makes a good build bad");
    named.detail = buffer_finish(&text, &d->pool);
    return named.detail ? LIST_ADD(&d->pool, &d->nodes, named) : error_no_memory();
}

/* Takes the tactics that have been named out of a bad build. Returns whether it had any. */
static bool mend(const rebuilding *b, selection bad)
{
    bool mended = false;
    for (size_t i = 0; i < b->places.count; i++) {
        for (size_t k = 0; k < b->wrong.count && bad[i] != b->good[i]; k++) {
            if (!same_tactic(bad[i], b->wrong.items[k]->implementation, b->wrong.items[k]->tactic))
                continue;
            bad[i] = b->good[i];
            mended = true;
        }
    }
    return mended;
}

static plumb_error *narrow(rebuilding *b, selection bad)
{
    while (b->wrong.count < MOST_FAULTS) {
        size_t low = 0, high = b->places.count;
        bool good;
        bool mended = mend(b, bad);
        TRY(try_mixed(b, bad, 0, high, &good));
        if (good && !mended && !b->wrong.count)
            return error_invalid("one set of tactics gave a bad build and then a good one, so no "
                                 "tactic can be blamed. Make the check repeatable, as with fixed "
                                 "inputs");
        if (good)
            return NULL;
        while (high - low > 1) {
            TRY(try_mixed(b, bad, 0, (low + high) / 2, &good));
            *(good ? &low : &high) = (low + high) / 2;
        }
        TRY(accuse(b, bad, low));
    }
    return NULL;
}

static plumb_error *conclude(const rebuilding *b, size_t builds)
{
    plumb_diagnosis *d = b->s->d;
    const char *finding =
        b->good ? "A tactic is at fault" : "No build is good, so no tactic is named";
    d->passed = !b->bad.count;
    d->verdict = b->good ? "fault" : "unexplained";
    if (!b->bad.count) {
        d->verdict = "sound";
        finding = builds > b->rounds && !b->fixed ? "Every tactic was tried"
                                                  : "Not every tactic was tried";
    }
    if (!b->bad.count && builds <= b->rounds)
        TRY(diagnosis_hint(d, "--until %zu tries them all", b->rounds + 1));
    if (b->fixed)
        TRY(diagnosis_hint(d,
                           "%zu layer%s sizes that the data decides, or none, so no build can vary "
                           "the tactics there; --verify-tactics checks those",
                           b->fixed, b->fixed == 1 ? " has" : "s have"));
    if (!b->good && builds <= b->rounds)
        TRY(diagnosis_hint(d, "Without --until, further builds may find a good one"));
    else if (!b->good && b->s->options.check)
        TRY(diagnosis_hint(d, "See that the check can run at all, and passes on a sound engine"));
    if (!b->good)
        TRY(diagnosis_hint(d, "--verify-tactics checks each tactic by itself, and `plumb debug "
                              "blame` tells a fault from a tolerance that is too tight"));
    TRY(diagnosis_hint(d, "The replays are in %s/good and bad; --load-tactics builds one again",
                       b->check.options.artifacts_dir));
    return diagnosis_say(d, &d->summary, "%zu build%s: %zu good, %zu bad. %s", builds,
                         text_plural(builds), builds - b->bad.count, b->bad.count, finding);
}

static plumb_error *set_up_check(rebuilding *b)
{
    const char *saved = b->request.save_tactics, *loaded = b->request.options.load_tactics;
    TRY(checker_open(b->s, false, &b->check));
    if (!b->s->options.check->candidate)
        b->check.options.candidate = "polygraphy_debug.engine";
    if (b->s->options.runners.count > 1)
        return error_invalid(
            "a check judges the builds, so %s would not be used; give it to the check",
            b->s->options.runners.items[0]);
    if (saved && loaded && path_same_file(saved, loaded))
        return error_invalid("each build would replace %s, which is loaded too; name another file",
                             loaded);
    return checker_claim(b->s, b->check.options.candidate, "--iter-artifact");
}

static plumb_error *set_up_comparison(rebuilding *b, const plumb_model *model,
                                      const plumb_data *given)
{
    search *s = b->s;
    plumb_names runners = s->options.runners;
    buffer said = {0};
    output_tolerances tolerances;
    TRY(tour_plan(&s->pool, b->e, s->options.input_options, given, &b->tour));
    TRY(search_collect(s, 0, runners.count > 1 ? runners.items[0] : "ref", model, b->tour.inputs,
                       &b->expected));
    TRY(check_something_counts(b->expected));
    TRY(options_copy(&b->judging, sizeof b->judging, s->options.judge_options));
    if (b->judging.criteria || b->judging.compare)
        return NULL;
    const plumb_runner engine = tour_runner(&b->tour);
    TRY(tolerances_infer(&s->pool, model, model, PLUMB_UNDEFINED, &engine, &tolerances));
    plumb_error *err =
        tolerances_to_criteria(&s->pool, &tolerances, b->expected, &b->judging.criteria, &said);
    observe_log(s->observer, PLUMB_LOG_INFO, "A build is good with %s", buffer_text(&said));
    buffer_free(&said);
    return err;
}

static plumb_error *build_first(rebuilding *b, const plumb_model *model)
{
    search *s = b->s;
    plumb_names runners = s->options.runners;
    const char *text = runners.count ? runners.items[runners.count - 1] : "cpu";
    plumb_data *inputs;
    runner_spec spec;
    if (runners.count > 2)
        return error_invalid("it takes an engine and one runner to trust, and %zu are named",
                             runners.count);
    TRY(search_inputs(s, model, true, &inputs));
    TRY(spec_parse(&s->pool, text, &spec));
    TRY(runner_lower_model(&s->pool, s->registry, &spec, inputs, &s->running, &model));
    TRY(engine_request_read(&s->pool, &spec, model, &b->request));
    b->check =
        (checker){s, {.artifacts_dir = "polygraphy_artifacts"}, .stamp = artifact_stamp(&s->pool)};
    TRY(s->options.check ? set_up_check(b) : b->check.stamp ? NULL : error_no_memory());
    if (b->options.artifacts_dir)
        b->check.options.artifacts_dir = b->options.artifacts_dir;
    b->request.options.observer = s->observer;
    b->request.options.stop = s->options.stop;
    b->request.hints.samples = inputs;
    b->request.hints.any_shape = !model->engine;
    TRY(engine_build(model, &b->request.options, &b->request.hints, &b->e));
    TRY(engine_keep(&s->pool, b->e));
    bool given = b->e->any_shape || s->options.inputs || s->options.load_inputs.count;
    if (!s->options.check)
        TRY(set_up_comparison(b, model, given ? inputs : NULL));
    s->sides[1] =
        (compared_side){spec.name, engine_nodes_on_reference(b->e), b->e->helper.handed_over.count};
    TRY(diagnosis_say(s->d, &s->d->specs[1], "%s", text));
    if (!(s->d->runtimes[1] = engine_title(&s->d->pool, b->e)))
        return error_no_memory();
    for (size_t i = 0; i < b->e->layers.count * b->e->record.profiles.count; i++) {
        const layer *l = b->e->layers.items[i % b->e->layers.count];
        layer_choice *choice = &l->choices[i / b->e->layers.count];
        if (choice->chosen)
            TRY(LIST_ADD(&s->pool, &b->places, (place){l, choice}));
        b->fixed += l->role == ROLE_DEVICE && !choice->chosen && !choice->declined;
        b->rounds = MAX(b->rounds, choice->count > 1 ? choice->count : 0);
    }
    return NULL;
}

static plumb_error *rebuild(search *s, const plumb_model *model, const void *options)
{
    rebuilding b = {s, *(const plumb_build_search_options *)options};
    if (b.options.iterations > MOST_ITERATIONS)
        return error_invalid("%zu iterations are past the limit of %d", b.options.iterations,
                             MOST_ITERATIONS);
    if (s->loop.elsewhere)
        return error_invalid("the builds are of one engine on this machine, so they take no "
                             "executor; run the search on the machine that has the fault");
    TRY(build_first(&b, model));
    TRY(vary(&b));
    size_t builds = s->d->log.count;
    for (size_t i = 0; b.good && i < MIN(b.bad.count, b.rounds + 1); i++)
        TRY(narrow(&b, b.bad.items[i]));
    return conclude(&b, builds);
}

plumb_error *rebuild_with(const runner_registry *registry, const plumb_model *model,
                          const plumb_build_search_options *options, plumb_diagnosis **out)
{
    plumb_build_search_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return search_run(registry, "build", ours.search, rebuild, model, &ours, out);
}
