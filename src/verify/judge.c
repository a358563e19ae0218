#include "verify/judge.h"

#include <math.h>
#include <stdlib.h>

#include "base/port.h"
#include "base/text.h"
#include "tensor/transform.h"
#include "verify/vacuous.h"

size_t judge_rank(const judge *j, const char *name)
{
    const value_origin *origin = graph_order_find(&j->order, name);
    return origin ? origin->rank : j->order.origins.count;
}

plumb_error *judge_row(judge *j, const char *name, tensor_row **out)
{
    plumb_result *result = j->result;
    size_t place = map_get(&j->rows, name);
    if (place != NOT_FOUND) {
        *out = result->tensors.items[place];
        return NULL;
    }
    const value_origin *origin = graph_order_find(&j->order, name);
    TRY(ARENA_NEW(&result->pool, *out, 1));
    tensor_row *row = *out;
    row->summary =
        (plumb_tensor_result){arena_string(&result->pool, name), NULL, NULL, true, NAN, NAN};
    row->order = judge_rank(j, name) << 32 | result->tensors.count;
    if (origin) {
        row->summary.node = arena_string(&result->pool, origin->node->name);
        row->summary.op = arena_string(&result->pool, origin->node->op);
        row->node_index = origin->node_index;
        row->depth = origin->depth;
    }
    if (!row->summary.name || (origin && (!row->summary.node || !row->summary.op)))
        return error_no_memory();
    TRY(LIST_ADD(&result->pool, &result->tensors, row));
    return map_set(&j->pool, &j->rows, row->summary.name, result->tensors.count - 1);
}

static plumb_error *describe_series(judge *j)
{
    for (size_t s = 0; s < j->results->series.count; s++) {
        const data_series *series = &j->results->series.items[s];
        series_row row = {arena_string(&j->result->pool, series->name), NULL,
                          series->iterations.count};
        if (!row.name)
            return error_no_memory();
        if (!row.iterations)
            return error_invalid("%s holds no iteration, so nothing can be compared or checked",
                                 row.name);
        for (size_t i = 0; i < row.iterations; i++)
            row.seconds += series->iterations.items[i]->seconds / (double)row.iterations;
        row.outputs = series->iterations.items[0]->names.count;
        TRY(LIST_ADD(&j->result->pool, &j->result->series, row));
    }
    return NULL;
}

static plumb_error *list_pairs(judge *j)
{
    size_t series = j->results->series.count;
    size_t count = j->options.pairs ? j->options.pair_count : MAX(series, 1) - 1;
    if (j->options.pairs && !count && !j->options.check_nan && !j->options.check_inf)
        return error_invalid("`pair_count` is 0, so there is nothing to compare");
    for (size_t i = 0; i < count; i++) {
        plumb_pair pair = j->options.pairs ? j->options.pairs[i] : (plumb_pair){i, i + 1};
        if (pair.a >= series || pair.b >= series || pair.a == pair.b)
            return error_invalid("the pair (%zu, %zu) must name two different results of the %zu",
                                 pair.a, pair.b, series);
        TRY(LIST_ADD(&j->result->pool, &j->result->pairs,
                     (pair_row){pair.a, pair.b, .passed = true}));
    }
    return NULL;
}

/* An inner tensor may well be zero but for rounding, as the mean of what is normalised is. */
static void note_outputs_below_tolerance(const judge *j)
{
    for (size_t i = 0; i < j->result->tensors.count; i++) {
        const tensor_row *row = j->result->tensors.items[i];
        const char *name = row->summary.name;
        if (map_get(&j->tested, name) == 0 && (!row->summary.op || map_has(&j->declared, name)))
            result_leave_unchecked(
                j->result, "'%s', which is smaller than the absolute tolerance" ON_THESE_INPUTS,
                name);
    }
}

static plumb_error *judge_pair(judge *j, size_t index)
{
    pair_row *pair = &j->result->pairs.items[index];
    const series_row *a = &j->result->series.items[pair->a], *b = &j->result->series.items[pair->b];
    size_t count = MIN(a->iterations, b->iterations);
    if (a->iterations != b->iterations) {
        const series_row *longer = a->iterations > count ? a : b;
        result_leave_unchecked(j->result, "%zu of the %zu iterations of %s",
                               longer->iterations - count, longer->iterations, longer->name);
        observe_log(&j->result->observer, PLUMB_LOG_WARNING,
                    "Only the first %zu iteration%s compared: %s has %zu, and %s has %zu", count,
                    count == 1 ? " is" : "s are", a->name, a->iterations, b->name, b->iterations);
    }
    for (size_t i = 0; i < count && !j->result->stopped_early; i++) {
        arena scratch = {0};
        plumb_error *err = judge_iteration(j, &scratch, index, i);
        arena_free(&scratch);
        TRY(err);
        j->result->stopped_early = j->options.fail_fast && pair->passed_iterations <= i;
    }
    pair->passed = pair_passes(pair, j->options.min_pass_rate);
    note_outputs_below_tolerance(j);
    j->tested = (name_map){0};
    return NULL;
}

static plumb_error *validate_tensor(judge *j, size_t series, size_t iteration, size_t index)
{
    const plumb_tensors *tensors = plumb_data_iteration(j->results, series, iteration);
    invalid_place *kept, place = {series, iteration};
    plumb_tensor *real;
    tensor_row *row;
    TRY(error_if_stopped(j->options.stop));
    TRY(judge_row(j, tensors->names.items[index], &row));
    if (row->invalid)
        return NULL;
    TRY(tensor_count_non_finite(tensors->values.items[index], &place.counts));
    place.counts.nans *= j->options.check_nan;
    place.counts.infinities *= j->options.check_inf;
    if (!place.counts.nans && !place.counts.infinities)
        return NULL;
    TRY(tensor_as_real(tensors->values.items[index], &real));
    TRY(tensor_keep(&j->result->pool, real));
    TRY(ARENA_NEW(&j->result->pool, kept, 1));
    place.tensor = real;
    *kept = place;
    row->invalid = kept;
    row->summary.passed = j->result->passed = false;
    return NULL;
}

static plumb_error *validate(judge *j)
{
    const plumb_tensors *tensors;
    for (size_t s = 0; s < j->results->series.count; s++) {
        for (size_t i = 0; (tensors = plumb_data_iteration(j->results, s, i)); i++) {
            for (size_t t = 0; t < tensors->names.count; t++) {
                observe_progress(&j->result->observer, "Checking for NaN and Inf", t,
                                 tensors->names.count);
                TRY(plumb_error_wrap(validate_tensor(j, s, i, t), "checking '%s'",
                                     tensors->names.items[t]));
            }
        }
    }
    return NULL;
}

/* Polygraphy's tolerances may name anything, as one command line often serves several models. */
static plumb_error *check_criteria_names(judge *j)
{
    plumb_names named = criteria_outputs(j->options.criteria);
    match_rules general = criteria_rules(j->options.criteria, NULL);
    name_list known = {0};
    for (size_t i = 0; named.count && i < j->result->tensors.count; i++)
        TRY(LIST_ADD(&j->pool, &known, j->result->tensors.items[i]->summary.name));
    for (size_t i = 0; i < named.count && !j->result->stopped_early; i++) {
        const char *name = named.items[i], *element = arena_printf(&j->pool, "%s[0]", name);
        match_rules rules = criteria_rules(j->options.criteria, name);
        bool own_measure = false;
        buffer hint = {0};
        if (!element)
            return error_no_memory();
        if (map_get_any_port(&j->rows, name) != NOT_FOUND || map_has(&j->rows, element))
            continue;
        for (int k = PLUMB_MIN_COSINE; k <= PLUMB_MAX_ULPS; k++)
            own_measure |= rules_have(&rules, k) != rules_have(&general, k) ||
                           rules.value[k] != general.value[k];
        if (own_measure)
            return error_unknown_name("compared output", name, names_of(&known));
        text_hint(&hint, name, names_of(&known));
        result_leave_unchecked(j->result, "the settings for '%s', which is no compared output",
                               name);
        observe_log(&j->result->observer, PLUMB_LOG_WARNING,
                    "No compared output is named '%s', so its settings are unused; %s", name,
                    buffer_text(&hint));
        buffer_free(&hint);
    }
    return NULL;
}

/* Checksums are read only now: damage can make a mismatch, but hardly a match. */
static plumb_error *look_closer(plumb_result *result)
{
    const tensor_row *mismatch = result_first_mismatch(result),
                     *invalid = result_first_invalid(result);
    if (invalid)
        TRY(plumb_error_wrap(tensor_verify(invalid->invalid->tensor), "tensor '%s'",
                             invalid->summary.name));
    if (!mismatch || !mismatch->diff)
        return NULL;
    plumb_error *err = tensor_verify(mismatch->diff->pair.a);
    if (!err && !(err = tensor_verify(mismatch->diff->pair.b)))
        err = diff_add_detail(&result->pool, mismatch->diff);
    return plumb_error_wrap(err, "tensor '%s'", mismatch->summary.name);
}

static plumb_error *judge_all(judge *j, const plumb_model *model, bool lone_run)
{
    plumb_result *result = j->result;
    bool validating = j->options.check_nan || j->options.check_inf;
    if (!(j->options.min_pass_rate >= 0 && j->options.min_pass_rate <= 1))
        return error_invalid("a pass rate must be from 0 to 1");
    if (j->options.fail_fast && j->options.min_pass_rate > 0)
        return error_invalid("--min-pass-rate needs every iteration; drop --fail-fast");
    if (model && !(result->model = arena_string(&result->pool, model->path)))
        return error_no_memory();
    if (model)
        TRY(graph_order_build(&j->pool, model, &j->order));
    for (size_t i = 0; model && i < model->declared_outputs.count; i++)
        TRY(map_set(&j->pool, &j->declared, model->declared_outputs.items[i], i));
    TRY(describe_series(j));
    TRY(list_pairs(j));
    if (!result->series.count || (!result->pairs.count && !validating && !lone_run))
        return error_invalid("there is nothing to compare with; add a runner such as --onnxrt, or "
                             "more results with --load-outputs");
    if (!result->pairs.count && !result->series.items[0].outputs)
        return error_invalid("%s has no outputs, so there is nothing to check",
                             result->series.items[0].name);
    for (size_t i = 0; i < result->pairs.count && !result->stopped_early; i++) {
        TRY(judge_pair(j, i));
        result->passed &= result->pairs.items[i].passed;
        result->pairs.count = result->stopped_early ? i + 1 : result->pairs.count;
    }
    result->checked_nan = j->options.check_nan && !result->stopped_early;
    result->checked_inf = j->options.check_inf && !result->stopped_early;
    if (validating && !result->stopped_early)
        TRY(validate(j));
    if (result->passed && j->ranked_one_value && !j->compared_values)
        return error_no_choice();
    if (result->pairs.count && result->passed && !j->compared_values) {
        result_leave_unchecked(result, "any value, as every output is empty" ON_THESE_INPUTS);
        observe_log(&result->observer, PLUMB_LOG_WARNING,
                    "Every output is empty, so only shapes were compared; choose other inputs with "
                    "--input-shapes or --val-range");
    }
    if (result->pairs.count)
        TRY(check_criteria_names(j));
    /* Under a ranking or a wide tolerance, one side may be flat and the other not. */
    for (size_t s = 0; s < (result->passed ? result->series.count : 1); s++)
        TRY(warn_of_flat_outputs(&j->results->series.items[s], model, j->compared_values, result));
    result_sort_tensors(result);
    return look_closer(result);
}

plumb_error *judge_into(plumb_result *result, const plumb_data *results, const plumb_model *model,
                        const plumb_judge_options *options, bool lone_run)
{
    judge j = {.result = result, .results = results};
    TRY(options_copy(&j.options, sizeof j.options, options));
    result->passed = true;
    result->min_pass_rate = j.options.min_pass_rate;
    result->strict = j.options.strict;
    plumb_error *err = judge_all(&j, model, lone_run);
    arena_free(&j.pool);
    return err;
}

plumb_error *plumb_judge(const plumb_data *results, const plumb_model *model,
                         const plumb_judge_options *options, plumb_result **out)
{
    plumb_judge_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    TRY(result_new(ours.observer, out));
    return result_finish(judge_into(*out, results, model, &ours, false), out);
}
