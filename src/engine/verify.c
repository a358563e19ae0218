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

static plumb_error *add_inputs(arena *pool, engine_tour *tour, const plumb_data *more,
                               size_t profile)
{
    for (size_t i = 0; i < plumb_data_iteration_count(more, 0); i++)
        TRY(LIST_ADD(pool, &tour->profiles, profile));
    return data_extend(tour->inputs, more->series.items);
}

plumb_error *tour_plan(arena *pool, plumb_engine *e, const plumb_input_options *drawing,
                       const plumb_data *given, engine_tour *out)
{
    plumb_data *more;
    *out = (engine_tour){e};
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, &out->inputs));
    for (size_t p = 0; !e->any_shape && p < e->record.profiles.count; p++) {
        for (int bound = 0; bound < BOUND_COUNT; bound++) {
            if (bound && same_bounds(&e->record.profiles.items[p], bound - 1, bound))
                continue;
            TRY(profile_inputs(e, pool, p, bound, drawing, &more));
            TRY(add_inputs(pool, out, more, p + 1));
        }
    }
    return given ? add_inputs(pool, out, given, 0) : NULL;
}

static plumb_error *start_tour(void *state, void **context)
{
    engine_tour *tour = *context = state;
    tour->next = 0;
    return plumb_execution_new(tour->e, &tour->execution);
}

static void end_tour(void *tour)
{
    plumb_execution_free(((engine_tour *)tour)->execution);
}

/* Where profiles overlap, each must still run its own corners. */
static plumb_error *run_next(void *state, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    engine_tour *tour = state;
    execution_use_profile(tour->execution, tour->profiles.items[tour->next++]);
    return execution_run(tour->execution, inputs, outputs);
}

plumb_runner tour_runner(engine_tour *tour)
{
    static const runner_methods methods = {start_tour, end_tour, run_next};
    return (plumb_runner){.methods = &methods, tour, .tf32 = tour->e->info.tf32};
}

size_t engine_nodes_on_reference(const plumb_engine *e)
{
    const plumb_engine_layer *l;
    size_t count = 0;
    for (size_t i = 0; (l = plumb_engine_layer_at(e, 0, i)); i++)
        count += strcmp(l->kind, "reference") == 0 ? l->nodes.count : 0;
    return MAX(count, atomic_load(&e->nodes_fallen_back));
}

static plumb_error *note_verified(plumb_engine *e, size_t sets, plumb_result *result)
{
    const char *against = result->series.items[1].runtime;
    size_t unchecked = engine_nodes_on_reference(e), shared = e->helper.handed_over.count;
    buffer text = {0};
    for (size_t i = 0; i < e->wrong_tactics.count; i++) {
        const char *warning = arena_string(&result->pool, e->wrong_tactics.items[i]);
        TRY(warning ? LIST_ADD(&result->pool, &result->warnings, warning) : error_no_memory());
    }

    e->record.verified = NULL;
    if (!result->passed || !against)
        return against ? NULL : error_no_memory();
    buffer_printf(&text, "on %zu set%s of inputs, against %s", sets, text_plural(sets), against);
    if (strstr(against, "ONNX Runtime"))
        result_note_shared_nodes(result, shared, "ONNX Runtime");
    if (unchecked && strstr(against, "reference")) {
        result_note_shared_nodes(result, unchecked, "the reference");
        buffer_printf(&text, ", but for the %zu node%s that run%s on it", unchecked,
                      text_plural(unchecked), unchecked == 1 ? "s" : "");
    }
    return (e->record.verified = buffer_finish(&text, &e->pool)) ? NULL : error_no_memory();
}

static plumb_error *verify(arena *pool, const runner_registry *registry, plumb_engine *e,
                           const plumb_model *original, plumb_verify_options options,
                           plumb_result **out)
{
    plumb_data *given = NULL;
    engine_tour tour;
    if (options.inputs)
        TRY(inputs_fit_in(pool, original, options.inputs, options.observer, &given));
    TRY(tour_plan(pool, e, options.input_options, given, &tour));
    plumb_runner runner = tour_runner(&tour);
    if (!(runner.runtime = engine_title(pool, e)))
        return error_no_memory();
    options.inputs = tour.inputs;
    TRY(verify_runner(registry, original, e->source, &runner, &options, out));
    plumb_error *err = result_finish(note_verified(e, tour.profiles.count, *out), out);
    e->record.verified = err ? NULL : e->record.verified;
    return err;
}

plumb_error *engine_verify_with(const runner_registry *registry, plumb_engine *e,
                                const plumb_model *original, const plumb_verify_options *options,
                                plumb_result **out)
{
    plumb_verify_options ours;
    arena pool = {0};
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    plumb_error *err = verify(&pool, registry, e, original, ours, out);
    arena_free(&pool);
    return err;
}
