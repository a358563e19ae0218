#include "debug/trial.h"

#include "base/parallel.h"
#include "base/process.h"

enum { SECONDS_BETWEEN_SAVES = 2, MOST_JOBS = 256 };

const char *trial_outcome_name(trial_outcome outcome)
{
    static const char *const names[] = {"good", "bad", "refused", "crashed", "hung"};
    return names[MIN(outcome, TRIAL_HUNG)];
}

static void release_lanes(void *object)
{
    trial_loop *loop = object;
    for (size_t i = 0; i < loop->lane_count; i++)
        kept_runtime_close(&loop->lanes[i].kept);
    pthread_mutex_destroy(&loop->lock);
}

plumb_error *trials_open(trial_loop *loop, const runner_registry *registry,
                         const plumb_runner_options *options, int jobs,
                         const plumb_executor *executor)
{
    int most = executor ? MOST_JOBS : parallel_threads();
    size_t count = (size_t)(jobs > 0 ? MIN(jobs, most) : parallel_threads());
    *loop = (trial_loop){.task = "Trials",
                         .observer = options->observer,
                         .stop = options->stop,
                         .saved_at = clock_seconds(),
                         .lock = PTHREAD_MUTEX_INITIALIZER};
    if (options->observer)
        loop->progress =
            (plumb_observer){NULL, options->observer->progress, options->observer->context};
    if (executor)
        TRY(dispatcher_new(&loop->pool, executor, &loop->elsewhere));
    TRY(ARENA_NEW(&loop->pool, loop->lanes, count));
    loop->lane_count = count;
    for (trial_lane *lane = loop->lanes; lane < loop->lanes + count; lane++) {
        lane->registry = *registry;
        /* A search inside a search borrows the runtime that is open. */
        if (lane > loop->lanes || !registry->kept)
            lane->registry.kept = &lane->kept;
        lane->options = *options;
        lane->elsewhere = loop->elsewhere;
    }
    return arena_own(&loop->pool, release_lanes, loop);
}

plumb_error *trials_save(trial_loop *loop)
{
    loop->saved_at = clock_seconds();
    return loop->path ? replay_save(&loop->known, NULL, loop->path) : NULL;
}

static plumb_error *record(trial_loop *loop, trial *t)
{
    t->result.key = t->key;
    TRY(replay_copy(&loop->pool, &t->result));
    if (t->fleeting)
        return NULL;
    TRY(replay_set(&loop->pool, &loop->known, &t->result));
    /* A check may be what brings the machine down. */
    bool due = t->result.plain || clock_seconds() - loop->saved_at > SECONDS_BETWEEN_SAVES;
    return due ? trials_save(loop) : NULL;
}

typedef struct {
    trial_loop *loop;
    LIST(trial *) waiting;
    size_t lanes, next, done;
    pthread_t caller;
    plumb_error *err;
} batch;

static trial *next_trial(batch *b)
{
    pthread_mutex_lock(&b->loop->lock);
    trial *t = !b->err && b->next < b->waiting.count ? b->waiting.items[b->next++] : NULL;
    size_t done = b->done;
    pthread_mutex_unlock(&b->loop->lock);
    if (t && pthread_equal(b->caller, pthread_self()))
        observe_progress(&b->loop->progress, b->loop->task, done, b->waiting.count);
    return t;
}

static void work_in_lane(void *context, size_t index, int thread)
{
    batch *b = context;
    trial_lane *lane = &b->loop->lanes[index];
    (void)thread;
    lane->threads = b->lanes > 1 ? MAX(parallel_cores() / (int)b->lanes, 1) : 0;
    lane->options.observer = b->lanes > 1 ? NULL : &b->loop->progress;
    for (trial *t; (t = next_trial(b));) {
        plumb_error *err = t->run(t, lane);
        /* What Ctrl-C did to a trial is no outcome of it. */
        err = err ? err : error_if_stopped(b->loop->stop);
        pthread_mutex_lock(&b->loop->lock);
        err = err || t->early ? err : record(b->loop, t);
        b->done++;
        if (b->err)
            plumb_error_free(err);
        else
            b->err = err;
        pthread_mutex_unlock(&b->loop->lock);
        arena_free(&lane->scratch);
    }
}

typedef struct {
    batch *b;
    size_t lane;
    pthread_t thread;
} courier;

static void *work_in_thread(void *context)
{
    const courier *own = context;
    work_in_lane(own->b, own->lane, 0);
    return NULL;
}

/* Lanes that wait for other machines are no load on this one, so they are not the pool's. */
static plumb_error *run_batch(batch *b)
{
    courier couriers[MOST_JOBS];
    size_t started = 1;
    b->lanes = MIN(b->loop->lane_count, b->waiting.count);
    if (!b->loop->elsewhere) {
        parallel_for(b->lanes, work_in_lane, b);
        return b->err;
    }
    for (courier *own = couriers + 1; started < b->lanes; started++, own++) {
        *own = (courier){b, started};
        if (!thread_start("plumb-errands", work_in_thread, own, &own->thread))
            break;
    }
    work_in_lane(b, 0, 0);
    while (--started)
        pthread_join(couriers[started].thread, NULL);
    return b->err;
}

size_t trials_foresight(const trial_loop *loop)
{
    return loop->elsewhere && loop->lane_count > 1 ? loop->lane_count : 0;
}

plumb_error *trials_foresee(trial_loop *loop, trial *trials, size_t count)
{
    batch b = {loop, .caller = pthread_self()};
    for (trial *t = trials; t < trials + count; t++) {
        t->early = true;
        if (t->key && (t->fleeting || !replay_find(&loop->known, t->key)))
            TRY(LIST_ADD(&loop->pool, &b.waiting, t));
    }
    return run_batch(&b);
}

static plumb_error *look_up(trial_loop *loop, trial *t)
{
    const replay_entry *known = t->fleeting ? NULL : replay_find(&loop->known, t->key);
    /* Polygraphy's keys only count the steps, so the size must tell whether it is the same model.
     */
    t->recalled = known && (!t->result.plain || known->nodes == t->result.nodes);
    if (t->recalled)
        t->result = *known;
    if (!t->fleeting && map_has(&loop->asked, t->key))
        return NULL;
    const char *key = arena_string(&loop->pool, t->key);
    loop->count++;
    return key ? map_set(&loop->pool, &loop->asked, key, 0) : error_no_memory();
}

plumb_error *trials_run(trial_loop *loop, trial *trials, size_t count)
{
    batch b = {loop, .caller = pthread_self()};
    TRY(error_if_stopped(loop->stop));
    for (trial *t = trials; t < trials + count; t++) {
        TRY(t->key ? look_up(loop, t) : error_no_memory());
        if (!t->recalled)
            TRY(LIST_ADD(&loop->pool, &b.waiting, t));
    }
    double began = clock_seconds();
    plumb_error *err = run_batch(&b);
    if (b.done)
        observe_log(loop->observer, PLUMB_LOG_DETAIL, "%s: %zu in %.3f s", loop->task, b.done,
                    clock_seconds() - began);
    return err;
}

static plumb_error *lane_open(trial_lane *lane, const char *spec, const plumb_model *model,
                              plumb_runner **out)
{
    runner_spec parsed;
    const char *threads = arena_printf(&lane->scratch, "%d", lane->threads);
    TRY(threads ? spec_parse(&lane->scratch, spec, &parsed) : error_no_memory());
    /* The reference shares the pool that the lanes run on. */
    if (lane->threads && strcmp(parsed.name, "ref") != 0)
        TRY(spec_add_default(&lane->scratch, &parsed, "threads", threads));
    if (!(spec = spec_text(&lane->scratch, &parsed)))
        return error_no_memory();
    return runner_open_in(&lane->scratch, &lane->registry, spec, model, &lane->options, out);
}

plumb_error *lane_run_once(trial_lane *lane, const char *spec, const plumb_model *model,
                           const plumb_tensors *inputs, plumb_tensors **out)
{
    plumb_runner *runner;
    if (lane->elsewhere)
        return dispatch_once(lane->elsewhere, &lane->scratch,
                             &(remote_run){spec, model, lane->options.timeout_s}, inputs, out);
    TRY(lane_open(lane, spec, model, &runner));
    return runner_run_once(&lane->scratch, runner, inputs, out);
}

plumb_error *lane_collect(trial_lane *lane, const char *spec, const plumb_model *model,
                          const plumb_data *inputs, const char *name, plumb_data *results)
{
    plumb_runner *runner;
    if (lane->elsewhere)
        return dispatch_collect(lane->elsewhere, &lane->scratch,
                                &(remote_run){spec, model, lane->options.timeout_s}, inputs, name,
                                results);
    TRY(lane_open(lane, spec, model, &runner));
    return plumb_runner_collect(runner, inputs, 0, name, results);
}

trial_outcome outcome_of_code(plumb_code code)
{
    if (code == PLUMB_CRASHED || code == PLUMB_TIMED_OUT)
        return code == PLUMB_CRASHED ? TRIAL_CRASHED : TRIAL_HUNG;
    bool refuses = code == PLUMB_RUNTIME || code == PLUMB_UNSUPPORTED || code == PLUMB_INVALID;
    return refuses ? TRIAL_REFUSED : TRIAL_GOOD;
}

plumb_error *trial_failed(trial *t, trial_lane *lane, plumb_error *err)
{
    trial_outcome outcome = err ? outcome_of_code(plumb_error_code(err)) : TRIAL_GOOD;
    if (!outcome)
        return err;
    t->result.outcome = outcome;
    t->result.note = arena_string(&lane->scratch, plumb_error_message(err));
    plumb_error_free(err);
    return t->result.note ? NULL : error_no_memory();
}
