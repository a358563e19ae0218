/* What the files of a search share.
 *
 * A *choice* is one stage's settings, and a *setting* a choice for each stage. *Levels* are the
 * load on each endpoint, which is a model that requests are sent to. A *trial* is a setting
 * measured at some levels, and a *probe* the cost of batches on a runner, without a server. What is
 * called *usual* is the default, as the files stand. */
#ifndef TUNE_SEARCH_H
#define TUNE_SEARCH_H

#include "measure/bench.h"
#include "tune/order.h"
#include "tune/simulate.h"
#include "tune/store.h"
#include "tune/tune.h"

enum { USUAL_TRIALS = 15 }; /* Of the default search, in all. */

enum { USUAL_MOST_ROWS = 128 }; /* In a batch that is tried. */
enum { ENOUGH_FOR_P99 = 400 };  /* With fewer requests it has no upper bound. */

/* A stage, as the search knows it. */
typedef struct {
    const stage *stage;
    LIST(stage_choice *) choices;    /* The first is the usual one. */
    LIST(const cost_curve *) curves; /* Of the runners that have passed the comparison. */
    size_t offered; /* So many curves may win. The rest only predict the default. */
    double lone_s;  /* What a lone request takes in it, as it stands. */
    double extra_s; /* The part of that which is not its model's. */
    bool fails_batch_check;
    bool is_unverifiable; /* Its answers cannot be compared, so its runner stays. */
} stage_plan;

/* An endpoint, likewise: its requests, and the loads that may be put on it. */
typedef struct {
    const endpoint *endpoint;
    bench_settings settings;
    sample_set samples; /* With the default's answers, unless those cannot be compared. */
    load_kind kind;
    level_list levels, batch_sizes; /* Rising. */
    bool lists_levels;              /* The user has listed them. */
    double overhead_s;              /* Of a lone request, outside the stages. */
    const plumb_tensors *envelope;  /* As large on each axis as any sample. */
    double bytes;                   /* Of one sample and its answer. */
} endpoint_plan;

typedef struct {
    const stage_choice **choices;
    size_t batch_index;   /* Among each endpoint's batch_sizes, or else its last. */
    double handicap;      /* What the default search takes off its score when it chooses. */
    plumb_config *config; /* NULL until it is tried. */
    bool has_failed;
    bool is_checked_full; /* Its answers were right in a burst that filled its batches. */

    LIST(struct prediction *) forecasts;
} setting;

typedef struct {
    setting *setting;
    const double *levels;
    plumb_point *point;
    bool is_undecided; /* It has missed only by the upper end of an interval. */
    bool is_refuted;   /* By a second measurement. */
} trial;

/* A setting's server. Starts as {0}. */
typedef struct {
    arena pool;
    const setting *setting;
    bool is_final; /* It serves the files that would be handed over. */
    trial_server server;
} running_setting;

/* A measurement for another machine. */
typedef struct remote_task remote_task;

typedef struct {
    arena pool;
    const runner_registry *registry;
    const plumb_tune_options *options;
    const tune_params *params;
    const model_set *set;
    plumb_study *study;
    search_outcome *outcome;
    store *store;
    store_key key;         /* All but the settings. */
    digest request_digest; /* What every key of a trial starts from. */
    const char *scratch, *timing_cache;
    double began;

    stage_plan *stages;
    endpoint_plan *endpoints;
    size_t stage_count, endpoint_count;
    LIST(setting *) settings; /* The first is the default. */
    LIST(trial *) trials;
    bool is_cut;  /* For want of time, something that may be better was not tried. */
    size_t named; /* How many configs have a number. */
    running_setting current, usual;

    const plumb_tune_workers *workers; /* NULL if this machine measures. */
    LIST(remote_task *) tasks;         /* Prefetched, and not yet asked for. */
    const char *samples_file;
} search;

/* tune.c */
/* Notes what is left out. Takes the error, but returns one that ends the search. */
plumb_error *search_reject(search *s, const char *what, plumb_error *why);
plumb_error *search_warn(search *s, const char *format, ...) PLUMB_PRINTF(2);
double search_time_left(const search *s);
/* Puts the study so far into the store. */
plumb_error *search_keep_report(const search *s);

/* endpoints.c */
plumb_error *endpoints_plan(search *s);
/* Serves the default, to learn the samples, their answers and what a lone request costs. */
plumb_error *endpoints_open(search *s);
/* How many callers keep every instance on its way busy with full batches. */
double endpoint_fill(const endpoint_plan *ep, const setting *at);
size_t endpoint_rows(const endpoint_plan *ep, const setting *at);
/* The strictest limit on latency that any endpoint has, in seconds, or INFINITY. */
double endpoints_budget_s(const search *s);
/* Whether there are so few callers that an instance can finish before its next batch has come. */
bool endpoints_can_idle(const search *s, const setting *at, const double *levels);

/* store_keys.c */
plumb_error *keys_of_machine(search *s);
plumb_error *keys_of_requests(search *s);
plumb_error *digest_tensors(digest *hash, const tensors_list *all);
void digest_criteria(digest *hash, const plumb_criteria *criteria);
plumb_error *digest_runner(arena *pool, digest *hash, const char *spec);
plumb_error *key_of_trial(search *s, const setting *at, const double *levels,
                          const plumb_point_options *options, store_key *out);

/* probe.c: fills in the curves. Without `for_costs` it only finds which runners pass. */
plumb_error *probe_stages(search *s, bool for_costs);
/* The nearest to a choice, or NULL. */
const cost_curve *curve_of(const stage_plan *plan, const plumb_stage_config *config);
/* Sets *lowest to the type that a runner's keys ask for, if that is coarser. These two accept a
 * NULL runner. */
plumb_error *note_lowering(arena *pool, const char *runner, plumb_dtype *lowest);
/* Whether it builds an engine from the model. */
bool runner_builds(const char *spec);

/* choices.c */
plumb_error *choices_list(search *s);
/* The one setting with these choices, which are copied. */
plumb_error *setting_find(search *s, const stage_choice *const *choices, size_t batch_index,
                          setting **out);
/* The same with one choice of another setting replaced. */
plumb_error *setting_vary(search *s, const setting *from, size_t index, const stage_choice *choice,
                          setting **out);
/* Whether they differ at most in the size of their requests. Accepts NULL. */
bool settings_serve_alike(const search *s, const setting *a, const setting *b);
size_t batch_index_count(const search *s);
bool setting_is_legal(const search *s, const setting *at);

/* serving.c */
plumb_error *serving_start(search *s, setting *at, bool is_final, running_setting **out);
void serving_stop(running_setting *r);
/* Before another process gets the machine. */
void serving_rest(search *s);
plumb_error *deployment_of(search *s, const setting *at, bool is_trial, deployment *out);
/* The endpoints and their samples, with no load yet. */
plumb_error *serving_plan(search *s, load_plan *out);

/* remote_task.c */
/* A trial, or for a plan with no load what lone requests take. */
plumb_error *remote_task_of_server(search *s, const setting *at, bool is_final,
                                   const load_plan *plan, remote_task **out);
plumb_error *remote_task_of_probe(search *s, const plumb_model *graph, const child_request *request,
                                  remote_task **out);
/* Whether a worker would be idle during the next measurement. */
bool workers_have_room(const search *s);
/* Has it made beside the next, if that has yet to be made. */
plumb_error *remote_task_prefetch(search *s, remote_task *task);
/* *fault is what speaks against the setting. An error is the workers' own, and ends the search. */
plumb_error *remote_task_finish(search *s, remote_task *task, const work_reply **out,
                                plumb_error **fault);
plumb_error *reply_save_answers(arena *pool, const work_reply *made, const char *path);

/* trial.c */
/* A setting that cannot be served, or gives wrong answers, is no error: its point has a failure.
 * Unless it confirms, one that has been made is not made again. The levels are copied. */
plumb_error *trial_make(search *s, setting *at, const double *levels, bool confirms, trial **out);
/* Says that this is likely to be asked for soon, so that an idle worker can make it now. */
plumb_error *trial_prefetch(search *s, const setting *at, const double *levels, bool confirms);
const trial *trial_lookup(const search *s, const setting *at, const double *levels);
/* Its score, less its setting's handicap. */
double trial_merit(const trial *t);
/* Above 0 if `a` is the more promising. Either may be NULL. */
int trial_compare_hope(const trial *a, const trial *b);
/* The most promising of one setting, or with NULL of all. NULL if there is none. */
trial *trial_best(const search *s, const setting *of);
/* Of the other settings whose instances could idle under their heaviest load, the trial nearest to
 * the best, if more callers could put it ahead. Or NULL. */
const trial *trial_underloaded(const search *s);

/* predict.c */
plumb_error *search_by_prediction(search *s);
/* What the simulation said, in rows per second, or NaN. */
double predicted_throughput(const search *s, const setting *at, const double *levels);

/* sweep.c */
plumb_error *search_by_brute_force(search *s);
plumb_error *search_by_climbing(search *s);
/* From a trial to its better neighbours, for up to so many trials. */
plumb_error *climb(search *s, const trial *from, size_t most);

/* finish.c: measures the winner again beside the default, and writes it. */
plumb_error *search_finish(search *s);

/* outputs.c */
/* Refuses now what could not be written then. */
plumb_error *outputs_check(const tune_params *params, const char *config_file,
                           const model_set_list *sets);
plumb_error *outputs_write(search *s, const setting *at);

#endif
