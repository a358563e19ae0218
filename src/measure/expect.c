/* What the replies to a load should be, and whether one is that. */
#include <math.h>

#include "compare/diff.h"
#include "measure/workload.h"
#include "tensor/transform.h"
#include "verify/feed.h"
#include "verify/tolerance.h"

/* Two runtimes, or two sizes of batch, sum in different orders. */
#define ROUNDING_SHARE 1e-4

static plumb_error *data_of(arena *pool, plumb_data_kind kind, const tensors_list *all,
                            plumb_data **out)
{
    TRY(data_new_in(pool, kind, out));
    if (!(*out)->series.count)
        TRY(plumb_data_add_series(*out, "expected"));
    for (size_t i = 0; i < all->count; i++)
        TRY(plumb_data_add_iteration(*out, all->items[i]));
    return NULL;
}

static plumb_error *run_all(arena *pool, plumb_runner *runner, const plumb_data *inputs,
                            tensors_list *out)
{
    plumb_context *context;
    TRY(plumb_context_new(runner, &context));
    plumb_error *err = NULL;
    for (size_t i = 0; !err && i < plumb_data_iteration_count(inputs, 0); i++) {
        plumb_tensors *outputs;
        err = plumb_context_run(context, plumb_data_iteration(inputs, 0, i), &outputs);
        err = err ? err : tensors_keep(pool, outputs);
        err = err ? err : LIST_ADD(pool, out, outputs);
    }
    plumb_context_free(context);
    return err;
}

plumb_error *expect_of_runner(arena *pool, const runner_registry *registry, const char *spec,
                              const plumb_model *graph, const plumb_runner_options *options,
                              sample_set *samples)
{
    arena running = {0};
    plumb_runner *runner;
    plumb_data *inputs;
    samples->outputs = (tensors_list){0};
    TRY(data_of(pool, PLUMB_DATA_INPUTS, &samples->inputs, &inputs));
    TRY(inputs_fit_in(pool, graph, inputs, NULL, &inputs));
    plumb_error *err = runner_open_in(&running, registry, spec, graph, options, &runner);
    err = err ? err : run_all(pool, runner, inputs, &samples->outputs);
    arena_free(&running);
    return err;
}

plumb_error *expect_of_server(arena *pool, const target *to, sample_set *samples)
{
    samples->outputs = (tensors_list){0};
    for (size_t i = 0; i < samples->inputs.count; i++) {
        plumb_tensors *outputs;
        TRY(target_infer(to, pool, samples->inputs.items[i], &outputs));
        TRY(LIST_ADD(pool, &samples->outputs, outputs));
    }
    return NULL;
}

plumb_error *expect_criteria(arena *pool, const tensors_list *outputs, const plumb_model *graph,
                             plumb_dtype lowered_to, const plumb_criteria **out)
{
    const plumb_tensors *first = outputs->items[0];
    output_tolerances tolerances = {.share = ROUNDING_SHARE};
    plumb_data *results;
    buffer said = {0};
    if (graph)
        TRY(tolerances_infer(pool, graph, graph, PLUMB_UNDEFINED, &(plumb_runner){0}, &tolerances));
    for (size_t i = 0; i < first->names.count; i++) {
        const char *name = first->names.items[i];
        plumb_dtype dtype = first->values.items[i]->dtype;
        if (map_has(&tolerances.random, name))
            return plumb_error_new(PLUMB_UNSUPPORTED, "the output '%s' is random", name);
        if (dtype_of(dtype)->kind == KIND_FLOAT && (lowered_to || dtype_of(dtype)->bits < 32))
            TRY(map_set(pool, &tolerances.snr, name,
                        (size_t)usual_snr(lowered_to ? lowered_to : dtype)));
    }
    TRY(data_of(pool, PLUMB_DATA_RESULTS, outputs, &results));
    TRY(check_something_counts(results));
    plumb_error *err = tolerances_to_criteria(pool, &tolerances, results, out, &said);
    buffer_free(&said);
    return err;
}

static void describe(buffer *out, const char *name, const plumb_tensor *given,
                     const plumb_tensor *expected, const plumb_diff *diff)
{
    buffer_printf(out, "the output '%s' ", name);
    if (!tensor_same_shape(given, expected) || given->dtype != expected->dtype) {
        buffer_puts(out, "is ");
        tensor_describe(out, given);
        buffer_puts(out, ", and should be ");
        tensor_describe(out, expected);
    } else if (!dtype_is_real(given->dtype)) {
        buffer_puts(out, "differs");
    } else if (diff->non_finite) {
        buffer_printf(out, "or the expected one has NaN or an infinity in %zu places",
                      diff->non_finite);
    } else {
        buffer_printf(out, "is off by up to %.3g", diff->max_abs_diff);
        if (isfinite(diff->snr_db))
            buffer_printf(out, ", with a signal-to-noise ratio of %.0f dB", diff->snr_db);
    }
}

/* A configuration's `reshape` adds and drops axes of 1. */
static bool differ_only_in_ones(const plumb_tensor *a, const plumb_tensor *b)
{
    for (int i = 0, k = 0;; i++, k++) {
        while (i < a->rank && a->dims[i] == 1)
            i++;
        while (k < b->rank && b->dims[k] == 1)
            k++;
        if (i == a->rank || k == b->rank || a->dims[i] != b->dims[k])
            return a->rank != b->rank && i == a->rank && k == b->rank;
    }
}

plumb_error *expect_compare(const plumb_tensors *given, const plumb_tensors *expected,
                            const plumb_criteria *criteria, bool is_flat, buffer *fault)
{
    for (size_t i = 0; i < expected->names.count; i++) {
        const char *name = expected->names.items[i];
        const plumb_tensor *wanted = expected->values.items[i],
                           *found = plumb_tensors_find(given, name);
        plumb_diff diff = {sizeof diff};
        plumb_tensor *fitted = NULL;
        if (!found) {
            buffer_printf(fault, "the output '%s' is missing", name);
            return NULL;
        }
        if (is_flat ? found->count == wanted->count : differ_only_in_ones(found, wanted))
            TRY(tensor_reshape(wanted, found->rank, found->dims, &fitted));
        plumb_error *err =
            tensor_compare_strictly(found, fitted ? fitted : wanted, criteria, name, &diff);
        if (!err && !diff.passed)
            describe(fault, name, found, fitted ? fitted : wanted, &diff);
        plumb_tensor_free(fitted);
        if (err || !diff.passed)
            return err;
    }
    return NULL;
}
