/* What every search starts from and ends with. */
#ifndef DEBUG_SEARCH_H
#define DEBUG_SEARCH_H

#include "base/digest.h"
#include "debug/diagnosis.h"
#include "verify/result.h"

typedef struct {
    arena pool;
    const runner_registry *registry; /* The caller's, with a memory of tactics. */
    plumb_search_options options;
    plumb_runner_options running;
    plumb_result *notes;    /* Collects the warnings, and what a pass leaves unchecked. */
    compared_side sides[2]; /* Without a name, until that runner has run. */
    const plumb_observer *observer;
    trial_loop loop;
    plumb_diagnosis *d;
} search;

typedef plumb_error *search_body(search *s, const plumb_model *model, const void *options);

/* Opens a search, and closes it after the body. If that is stopped, the diagnosis is what the body
 * has put into it by then. `model` may be NULL. */
plumb_error *search_run(const runner_registry *registry, const char *command,
                        const plumb_search_options *options, search_body *body,
                        const plumb_model *model, const void *body_options, plumb_diagnosis **out);

/* Takes how a search has ended. Calls `conclude` if it ran to its end, or was stopped with a
 * result. */
plumb_error *search_conclude(plumb_error *err, const bool *has_result,
                             plumb_error *(*conclude)(void *context), void *context);

/* The options' inputs, fitted to the model. With `infer`, generated ones follow the graph. */
plumb_error *search_inputs(search *s, const plumb_model *model, bool infer, plumb_data **out);
/* Notes in the diagnosis a runner that has run: the trusted one, or on side 1 the other. */
plumb_error *search_note_runner(search *s, int side, const char *spec, const plumb_runner *runner);
/* Runs every iteration into results that the search owns, and notes the runner. Side 1 runs where
 * the trials do. */
plumb_error *search_collect(search *s, int side, const char *spec, const plumb_model *model,
                            const plumb_data *inputs, plumb_data **out);
/* Judges `found` against `expected`, each the first series of its data. The arena owns the result.
 */
plumb_error *search_judge(arena *pool, const plumb_judge_options *options, const plumb_data *found,
                          const plumb_data *expected, plumb_result **out);
/* What that judgement leaves unchecked, the search does too. */
void search_leave_unchecked(search *s, const plumb_result *judged);

/* These tell one search's trials from another's. Large weights count by their files' sizes and
 * times. */
void digest_add_model(digest *hash, const plumb_model *model);
plumb_error *digest_add_tensors(digest *hash, const plumb_tensors *tensors);

/* The suspect runs a model that was made from the trusted runner's, or that one itself. */
plumb_error *blame_between(const runner_registry *registry, const plumb_model *trusted,
                           const plumb_model *suspect, const plumb_blame_options *options,
                           plumb_diagnosis **out);
plumb_error *fuzz_with(const runner_registry *registry, const plumb_fuzz_options *options,
                       plumb_diagnosis **out);
plumb_error *precision_with(const runner_registry *registry, const plumb_model *model,
                            const plumb_precision_search_options *options, plumb_diagnosis **out);
plumb_error *reduce_with(const runner_registry *registry, const plumb_model *model,
                         const plumb_reduce_options *options, plumb_diagnosis **out);
plumb_error *rebuild_with(const runner_registry *registry, const plumb_model *model,
                          const plumb_build_search_options *options, plumb_diagnosis **out);
plumb_error *repeat_with(const runner_registry *registry, const plumb_repeat_options *options,
                         plumb_diagnosis **out);

#endif
