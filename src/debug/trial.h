/* The loop that every search runs its trials in: on all cores, each once, and kept in a file. */
#ifndef DEBUG_TRIAL_H
#define DEBUG_TRIAL_H

#include <pthread.h>

#include "debug/cluster/dispatch.h"
#include "format/replay.h"

typedef enum { TRIAL_GOOD, TRIAL_BAD, TRIAL_REFUSED, TRIAL_CRASHED, TRIAL_HUNG } trial_outcome;

/* TRIAL_GOOD for an error that says nothing of the runner, such as a lack of memory. */
trial_outcome outcome_of_code(plumb_code code);

/* "good" and so on. */
const char *trial_outcome_name(trial_outcome outcome);

/* One thread's means. Its runtime stays open from trial to trial. */
typedef struct {
    arena scratch; /* Lasts for one trial. */
    kept_runtime kept;
    runner_registry registry;
    plumb_runner_options options;
    int threads;           /* That a runtime may use. 0 leaves that to it. */
    dispatcher *elsewhere; /* NULL if trials run here. */
} trial_lane;

typedef struct trial trial;
struct trial {
    const char *key; /* Equal keys are equal trials. */
    /* Fills the result, with memory from the lane. Several may be called at once. */
    plumb_error *(*run)(trial *t, trial_lane *lane);
    const void *subject;
    bool fleeting; /* It is neither looked up nor kept. */
    bool recalled; /* It was not run this time. */
    replay_entry result;
    bool early; /* It may never be asked for, so it is only sent off, and has no result. */
};

static inline trial_outcome outcome_of(const trial *t)
{
    return (trial_outcome)t->result.outcome;
}

typedef struct {
    arena pool;
    const char *task; /* For the progress line. */
    trial_lane *lanes;
    size_t lane_count, count; /* The second is of the different trials asked for. */
    const plumb_observer *observer;
    plumb_observer progress; /* The same, but deaf to messages. */
    const volatile int *stop;
    replay known;
    name_map asked;
    const char *path; /* Of the state. May be NULL. */
    double saved_at;
    pthread_mutex_t lock;
    dispatcher *elsewhere;
} trial_loop;

/* `options` are the runners'. Free the loop's pool when done, on failure too. */
plumb_error *trials_open(trial_loop *loop, const runner_registry *registry,
                         const plumb_runner_options *options, int jobs,
                         const plumb_executor *executor);
/* Results stay until the loop is freed. PLUMB_STOPPED if the search is to end. */
plumb_error *trials_run(trial_loop *loop, trial *trials, size_t count);
/* How many checks are worth sending off at once. 0 if they run here, or one at a time. */
size_t trials_foresight(const trial_loop *loop);
/* Sends off checks that a search is likely to ask for, which then costs no more waiting. Nothing
 * else comes of it, so the search takes the steps that it would have taken. */
plumb_error *trials_foresee(trial_loop *loop, trial *trials, size_t count);
/* Saves the state, if there is a path for it. */
plumb_error *trials_save(trial_loop *loop);

/* These two run a model, here or elsewhere. The lane owns the outputs of the first. */
plumb_error *lane_run_once(trial_lane *lane, const char *spec, const plumb_model *model,
                           const plumb_tensors *inputs, plumb_tensors **out);
plumb_error *lane_collect(trial_lane *lane, const char *spec, const plumb_model *model,
                          const plumb_data *inputs, const char *name, plumb_data *results);
/* Takes an error. A runtime's refusal, crash or hang becomes the trial's outcome, and any other
 * error is returned. */
plumb_error *trial_failed(trial *t, trial_lane *lane, plumb_error *err);

#endif
