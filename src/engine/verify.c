/* An engine against its model, at the corners of its profiles. */
#include "base/text.h"
#include "engine/plan.h"
#include "engine/runner.h"
#include "verify/feed.h"
#include "verify/result.h"
#include "verify/rewrite.h"

static bool same_bounds(const profile_record *profile, int a, int b)
{
    bool same = true;
    for (size_t i = 0; i < profile->inputs.count; i++) {
        const input_bounds *bounds = &profile->inputs.items[i];
        same &= bounds->count <= 0 || memcmp(bounds->sizes[a], bounds->sizes[b],
                                             (size_t)bounds->count * sizeof(int64_t)) == 0;
    }
    return same;
}

typedef struct {
    arena pool;
    plumb_engine *e;
    plumb_verify_options options;
    plumb_data *inputs;
    LIST(size_t) profiles; /* For each iteration, one more than the one to use, or 0 for any. */
    plumb_execution *execution;
    size_t next;
} verifying;

static plumb_error *add_inputs(verifying *v, const plumb_data *more, size_t profile)
{
    for (size_t i = 0; i < plumb_data_iteration_count(more, 0); i++)
        TRY(LIST_ADD(&v->pool, &v->profiles, profile));
    return data_extend(v->inputs, more->series.items);
}

static plumb_error *gather_inputs(verifying *v, const plumb_model *original)
{
    const engine_record *record = &v->e->record;
    plumb_data *more;
    TRY(data_new_in(&v->pool, PLUMB_DATA_INPUTS, &v->inputs));
    for (size_t p = 0; p < record->profiles.count; p++) {
        for (int bound = 0; bound < BOUND_COUNT; bound++) {
            if (bound && same_bounds(&record->profiles.items[p], bound - 1, bound))
                continue;
            TRY(profile_inputs(v->e, &v->pool, p, bound, v->options.input_options, &more));
            TRY(add_inputs(v, more, p + 1));
        }
    }
    if (!v->options.inputs)
        return NULL;
    TRY(inputs_fit_in(&v->pool, original, v->options.inputs, v->options.observer, &more));
    return add_inputs(v, more, 0);
}

/* Where profiles overlap, each must still run its own corners. */
static plumb_error *run_next(void *state, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    verifying *v = state;
    execution_use_profile(v->execution, v->profiles.items[v->next++]);
    return execution_run(v->execution, inputs, outputs);
}

static plumb_error *verify(verifying *v, const runner_registry *registry,
                           const plumb_model *original, plumb_result **out)
{
    static const runner_methods methods = {.run = run_next};
    plumb_engine *e = v->e;
    plumb_runner runner = {.methods = &methods, v, engine_title(&v->pool, e)};
    TRY(runner.runtime ? gather_inputs(v, original) : error_no_memory());
    TRY(plumb_execution_new(e, &v->execution));
    v->options.inputs = v->inputs;
    TRY(verify_runner(registry, original, e->source, &runner, &v->options, out));
    e->record.verified =
        (*out)->passed
            ? arena_printf(&e->pool, "on %zu set%s of inputs, against %s", v->profiles.count,
                           text_plural(v->profiles.count), (*out)->series.items[1].runtime)
            : NULL;
    return NULL;
}

plumb_error *engine_verify_with(const runner_registry *registry, plumb_engine *e,
                                const plumb_model *original, const plumb_verify_options *options,
                                plumb_result **out)
{
    verifying v = {.e = e};
    *out = NULL;
    TRY(options_copy(&v.options, sizeof v.options, options));
    plumb_error *err = verify(&v, registry, original, out);
    plumb_execution_free(v.execution);
    arena_free(&v.pool);
    return err;
}
