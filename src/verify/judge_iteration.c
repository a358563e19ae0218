/* Comparing the outputs of an iteration, and adding what is found to the result. */
#include "verify/judge_iteration.h"

#include <math.h>

#include "base/text.h"
#include "verify/tolerance.h"

static plumb_error *keep_diff(arena *pool, const match *found, tensor_row *row)
{
    const tensor_diff *diff = &found->diff;
    if (!row->diff)
        TRY(ARENA_NEW(pool, row->diff, 1));
    TRY(tensor_keep(pool, plumb_tensor_retain(diff->pair.a)));
    TRY(tensor_keep(pool, plumb_tensor_retain(diff->pair.b)));
    *row->diff = *diff;
    row->diff->name = row->summary.name;
    row->diff->ranking.row_failed = NULL;
    if (diff->detail) {
        TRY(ARENA_NEW(pool, row->diff->detail, 1));
        *row->diff->detail = *diff->detail;
    }
    return (row->partner = arena_string(pool, found->partner)) ? NULL : error_no_memory();
}

static void warn_about(const judged_iteration *it, const match *found)
{
    const plumb_observer *observer = &it->judge->result->observer;
    const tensor_diff *diff = &found->diff;
    if (diff->fit != FIT_NONE)
        observe_log(observer, PLUMB_LOG_WARNING, "Output '%s' of %s was %s to fit", found->partner,
                    series_name(it, it->totals->b),
                    diff->fit == FIT_TRANSPOSED ? "transposed" : "reshaped");
    plumb_dtype dtype = plumb_tensors_find(it->a, found->name)->dtype;
    if (rules_have(&diff->rules, PLUMB_TOP_K) && (dtype == PLUMB_INT64 || dtype == PLUMB_INT32))
        observe_log(observer, PLUMB_LOG_WARNING,
                    "Top-K ranks the integers of '%s' by size; if they are labels, give top-K only "
                    "to the scores, as NAME:top-K",
                    found->name);
    if (diff->ranked_nans)
        observe_log(observer, PLUMB_LOG_WARNING,
                    "Output '%s' holds NaN, which top-K ranks last; a row of nothing else gets the "
                    "index -1 and fails, and --validate fails on any",
                    found->name);
    if (diff->candidates[0] != diff->candidates[1])
        observe_log(observer, PLUMB_LOG_WARNING,
                    "Top-K on '%s' chooses among %zu values on one side and %zu on the other",
                    found->name, (size_t)diff->candidates[0], (size_t)diff->candidates[1]);
    if (diff->kind == DIFF_RANKINGS && !rules_check_tolerance(&diff->rules))
        observe_log(observer, PLUMB_LOG_WARNING,
                    "Output '%s' is judged by its indices alone, and not by cosine, SNR or ULPs",
                    found->name);
    if (diff_has_no_choice(diff))
        observe_log(observer, PLUMB_LOG_WARNING,
                    "Top-K on '%s' has one value to choose from, so it cannot fail; name another "
                    "axis, as top-K,axis=A",
                    found->name);
    if (diff->figures.passed && isinf(diff->figures.max_abs_diff))
        observe_log(observer, PLUMB_LOG_WARNING,
                    "Output '%s' passes, though its values are not finite in %zu place%s; "
                    "--validate fails on that",
                    found->name, diff->figures.non_finite, text_plural(diff->figures.non_finite));
}

/* Cosine and SNR weigh each element by its square, so a mask's stand-ins for infinity decide them.
 */
static plumb_error *note_errors_outweighed(plumb_result *result, const tensor_diff *diff)
{
    const match_rules *rules = &diff->rules;
    bool has_stand_ins = false;
    double scale = 0;
    if (diff->kind == DIFF_VALUES && diff->figures.passed && diff->mean_square > 100 &&
        dtype_of(diff->pair.b->dtype)->kind == KIND_FLOAT && !rules_check_tolerance(rules) &&
        !rules_have(rules, PLUMB_MAX_ULPS))
        TRY(tensor_measure(diff->pair.b, &scale, &has_stand_ins));
    if (has_stand_ins && scale > 0 && diff->figures.max_abs_diff > 0.01 * scale)
        result_leave_unchecked(result, "the small values of '%s', whose errors its mask outweighs",
                               diff->name);
    return NULL;
}

static void note_unchecked(plumb_result *result, const tensor_diff *diff)
{
    const char *name = diff->name;
    double largest = diff->figures.max_abs_diff;
    if (diff->kind == DIFF_RANKINGS && rules_have_measure(&diff->rules))
        result_leave_unchecked(
            result, "the cosine, SNR or ULPs of '%s', which is judged by its indices", name);
    if (diff_has_no_choice(diff))
        result_leave_unchecked(result, "'%s', in which top-K has one value to choose from", name);
    if (!diff->figures.passed || diff->kind != DIFF_VALUES)
        return;
    if (isinf(largest))
        result_leave_unchecked(result, "the infinities of '%s', which differ and are outvoted",
                               name);
    if (largest > diff->pair.atol && tensors_hold_ids(diff->pair.a, diff->pair.b)) {
        result_leave_unchecked(result, "that the integers of '%s' are equal, which they are not",
                               name);
        observe_log(&result->observer, PLUMB_LOG_WARNING,
                    "The integers of '%s' differ, and pass only for being near; if they are ids or "
                    "labels, --strict fails that",
                    name);
    }
}

/* Whether it passes only since its values are no larger than the absolute tolerance. */
static bool is_below_tolerance(const tensor_diff *diff)
{
    enum { CLOSE_DB = 20 };
    return diff->kind == DIFF_VALUES && diff->figures.passed && !rules_have_measure(&diff->rules) &&
           sqrt(diff->mean_square) <= diff->pair.atol && diff->figures.snr_db < CLOSE_DB;
}

static plumb_error *record(judged_iteration *it, const match *found)
{
    plumb_result *result = it->judge->result;
    const tensor_diff *diff = &found->diff;
    const plumb_diff *figures = &diff->figures;
    tensor_row *row;
    TRY(judge_row(it->judge, found->name, &row));
    plumb_tensor_result *summary = &row->summary;
    if (!row->diff ||
        (!row->failures && (!figures->passed || figures->max_abs_diff > summary->max_abs_diff))) {
        TRY(keep_diff(&result->pool, found, row));
        row->pair = it->pair;
        row->iteration = it->index;
    }
    summary->max_abs_diff =
        worse(row->comparisons ? summary->max_abs_diff : 0, figures->max_abs_diff);
    summary->max_rel_diff =
        worse(row->comparisons ? summary->max_rel_diff : 0, figures->max_rel_diff);
    summary->passed &= figures->passed;
    row->comparisons++;
    row->failures += !figures->passed;
    it->judge->compared_values |= figures->count > 0 && !diff_has_no_choice(diff);
    it->judge->ranked_one_value |= diff_has_no_choice(diff);
    if (!figures->passed) {
        bool by_tolerance = diff->failed == FAILED_TOLERANCE && !diff->rules.fixed;
        result->passing_atol =
            worse(result->passing_atol, by_tolerance ? figures->passing_atol : NAN);
        result->passing_rtol =
            worse(result->passing_rtol, by_tolerance ? figures->passing_rtol : NAN);
    }
    /* No pass rate excuses these. */
    it->totals->inexcusable |= !figures->passed && (diff->kind == DIFF_SHAPES ||
                                                    diff->kind == DIFF_TYPES || diff->rules.fixed);
    if (map_get(&it->judge->tested, summary->name) != 1)
        TRY(map_set(&it->judge->pool, &it->judge->tested, summary->name,
                    !is_below_tolerance(diff)));
    warn_about(it, found);
    note_unchecked(result, diff);
    return note_errors_outweighed(result, diff);
}

/* The rows that every ranking has, or 0. */
static size_t common_rows(const judged_iteration *it)
{
    size_t rows = 0;
    for (size_t i = 0; i < it->matches.count; i++) {
        size_t own = it->matches.items[i]->diff.ranking.rows;
        if (own && rows && own != rows) {
            if (it->judge->options.min_pass_rate > 0)
                observe_log(&it->judge->result->observer, PLUMB_LOG_WARNING,
                            "The rankings have different numbers of rows, so the pass rate counts "
                            "whole iterations");
            return 0;
        }
        rows = MAX(rows, own);
    }
    return rows;
}

/* Each row of the rankings is a sample. Any other output that fails takes all of them with it. */
static void count_samples(const judged_iteration *it, bool passed)
{
    size_t rows = common_rows(it);
    it->totals->iterations++;
    it->totals->passed_iterations += passed;
    it->totals->samples += MAX(rows, 1);
    it->totals->passed_samples += !rows && passed;
    for (size_t row = 0; row < rows; row++) {
        bool failed = false;
        for (size_t i = 0; i < it->matches.count; i++) {
            const tensor_diff *diff = &it->matches.items[i]->diff;
            failed |= diff->ranking.rows ? diff->ranking.row_failed[row] : !diff->figures.passed;
        }
        it->totals->passed_samples += !failed;
    }
    for (size_t i = 0; rows && it->judge->options.min_pass_rate > 0 && i < it->matches.count; i++) {
        const match *m = it->matches.items[i];
        if (!m->diff.ranking.rows && !m->diff.figures.passed)
            observe_log(&it->judge->result->observer, PLUMB_LOG_WARNING,
                        "Output '%s' is no ranking, so where it fails every row does; to rate the "
                        "rows alone, leave it out with --onnx-exclude-outputs",
                        m->name);
    }
}

static plumb_error *compare_matches(judged_iteration *it)
{
    const plumb_judge_options *options = &it->judge->options;
    tensor_diff **diffs;
    bool passed = true;
    TRY(iteration_match_outputs(it));
    TRY(ARENA_NEW(it->scratch, diffs, it->matches.count));
    for (size_t i = 0; i < it->matches.count; i++) {
        match *m = it->matches.items[i];
        bool length_a = tensor_is_length(it->a, m->name),
             length_b = tensor_is_length(it->b, m->partner);
        match_rules rules =
            length_a || length_b ? rules_exact() : criteria_rules(options->criteria, m->name);
        const plumb_tensor *a = plumb_tensors_find(it->a, m->name),
                           *b = plumb_tensors_find(it->b, m->partner);
        if (options->strict)
            rules_pin_ids(&rules, a, b);
        TRY(error_if_stopped(options->stop));
        TRY(diff_prepare(it->scratch, m->name, a, b, &rules, diffs[i] = &m->diff));
        if (length_a != length_b)
            m->diff.kind = DIFF_TYPES;
    }
    TRY(diffs_run(it->scratch, diffs, it->matches.count, &it->judge->result->observer,
                  options->stop));
    for (size_t i = 0; i < it->matches.count && (passed || !options->fail_fast); i++) {
        TRY(record(it, it->matches.items[i]));
        passed &= diffs[i]->figures.passed;
    }
    count_samples(it, passed);
    return NULL;
}

struct plumb_verdicts {
    judged_iteration *iteration;
    size_t count;
    bool passed;
    name_map judged;
};

plumb_error *plumb_verdicts_add(plumb_verdicts *verdicts, const char *name, bool passed)
{
    judged_iteration *it = verdicts->iteration;
    tensor_row *row;
    verdicts->count++;
    verdicts->passed &= passed;
    TRY(judge_row(it->judge, name, &row));
    if (!row->failures) {
        row->pair = it->pair;
        row->iteration = it->index;
    }
    row->comparisons++;
    row->failures += !passed;
    row->summary.passed &= passed;
    return map_set(it->scratch, &verdicts->judged, row->summary.name, 0);
}

/* Verdicts under names of the function's own may cover any output. */
static plumb_error *note_unjudged(judged_iteration *it, const name_map *judged)
{
    name_list left = {0};
    buffer text = {0};
    for (size_t i = 0; i < it->a->names.count; i++)
        if (!map_has(judged, it->a->names.items[i]))
            TRY(LIST_ADD(it->scratch, &left, it->a->names.items[i]));
    text_list(&text, names_of(&left), 3);
    if (left.count && left.count + judged->count == it->a->names.count)
        result_leave_unchecked(it->judge->result,
                               "%s, on which the compare function gives no verdict",
                               buffer_text(&text));
    buffer_free(&text);
    return NULL;
}

static plumb_error *compare_by_callback(judged_iteration *it)
{
    judge *j = it->judge;
    plumb_verdicts verdicts = {it, 0, true};
    TRY(j->options.compare(j->options.context, it->a, it->b, &verdicts));
    if (!verdicts.count)
        return error_invalid("the compare function judged no output, so nothing was compared");
    j->compared_values = true;
    j->result->passing_atol = j->result->passing_rtol = NAN;
    count_samples(it, verdicts.passed);
    return note_unjudged(it, &verdicts.judged);
}

plumb_error *judge_iteration(judge *j, arena *scratch, size_t pair, size_t iteration)
{
    pair_row *totals = &j->result->pairs.items[pair];
    judged_iteration it = {j,
                           scratch,
                           pair,
                           iteration,
                           totals,
                           plumb_data_iteration(j->results, totals->a, iteration),
                           plumb_data_iteration(j->results, totals->b, iteration)};
    TRY(error_if_stopped(j->options.stop));
    return j->options.compare ? compare_by_callback(&it) : compare_matches(&it);
}
