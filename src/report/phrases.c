#include "report/phrases.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

static void phrase_metric(buffer *out, const char *name, double value, const char *unit,
                          bool failed, bool at_least, double limit)
{
    const char *relation = at_least ? "at least" : "at most";
    if (failed)
        relation = at_least ? "below" : "above";
    buffer_printf(out, "%s %.9g%s is %s ", name, value, unit, relation);
    text_number(out, limit);
    buffer_puts(out, "; ");
}

static void phrase_values(buffer *out, const tensor_diff *diff)
{
    const match_rules *rules = &diff->rules;
    plumb_stat stat = (plumb_stat)rules->value[PLUMB_STAT];
    if (rules_check_tolerance(rules)) {
        buffer_printf(out, "Difference %s tolerance (rel=",
                      diff->failed & FAILED_TOLERANCE ? "exceeds" : "is within");
        text_number(out, diff->pair.rtol);
        buffer_puts(out, ", abs=");
        text_number(out, diff->pair.atol);
        buffer_puts(out, ")");
        if (stat != PLUMB_STAT_ELEMWISE)
            buffer_printf(out, " by its %s (rel=%.3g, abs=%.3g)", stat_names().items[stat],
                          diff->stat_rel, diff->stat_abs);
        buffer_puts(out, "; ");
    }
    if (rules_have(rules, PLUMB_MIN_COSINE))
        phrase_metric(out, "Cosine", diff->figures.cosine, "", diff->failed & FAILED_COSINE, true,
                      rules->value[PLUMB_MIN_COSINE]);
    if (rules_have(rules, PLUMB_MIN_SNR_DB))
        phrase_metric(out, "SNR", round(diff->figures.snr_db * 1e3) / 1e3, " dB",
                      diff->failed & FAILED_SNR, true, rules->value[PLUMB_MIN_SNR_DB]);
    if (rules_have(rules, PLUMB_MAX_ULPS))
        phrase_metric(out, "Distance", diff->detail->max_ulps, " ULPs", diff->failed & FAILED_ULPS,
                      false, rules->value[PLUMB_MAX_ULPS]);
    if (!out->failed)
        out->data[out->size -= strlen("; ")] = 0;
}

static void phrase_both(buffer *out, const tensor_pair *pair)
{
    tensor_describe(out, pair->a);
    if (pair->a->dtype != pair->b->dtype || !tensor_same_shape(pair->a, pair->b)) {
        buffer_puts(out, " against ");
        tensor_describe(out, pair->b);
    }
}

void phrase_verdict(buffer *out, const tensor_row *row)
{
    const tensor_diff *diff = row->diff;
    if (!diff) {
        buffer_printf(out, "The compare function %s it", row->failures ? "rejects" : "accepts");
    } else if (diff->kind == DIFF_VALUES) {
        phrase_values(out, diff);
    } else if (diff->kind == DIFF_SHAPES || diff->kind == DIFF_TYPES) {
        buffer_printf(out, "%s differ: ", diff->kind == DIFF_SHAPES ? "Shapes" : "Types");
        phrase_both(out, &diff->pair);
    } else {
        buffer_printf(out, "%s %s", diff->kind == DIFF_STRINGS ? "Strings" : "Indices",
                      diff->figures.passed ? "match" : "differ");
    }
}

void phrase_invalid(buffer *out, const plumb_result *result, const tensor_row *row)
{
    const invalid_place *place = row->invalid;
    const non_finite_count *counts = &place->counts;
    const series_row *series = &result->series.items[place->series];
    if (counts->nans)
        buffer_printf(out, "%zu NaN%s", counts->nans, counts->infinities ? " and " : "");
    if (counts->infinities)
        buffer_printf(out, "%zu Inf", counts->infinities);
    buffer_printf(out, " among %zu value%s, the first at ", place->tensor->count,
                  text_plural(place->tensor->count));
    position_text(out, place->tensor->rank, place->tensor->dims,
                  MIN(counts->nans ? counts->first_nan : SIZE_MAX,
                      counts->infinities ? counts->first_infinity : SIZE_MAX));
    buffer_printf(out, ", in %s", series->name);
    if (series->iterations > 1)
        buffer_printf(out, ", iteration %zu", place->iteration);
}

const char *phrase_forbidden(const plumb_result *result)
{
    if (result->checked_nan && result->checked_inf)
        return "NaN or Inf";
    return result->checked_nan ? "NaN" : "Inf";
}

const tensor_row *result_largest_difference(const plumb_result *result)
{
    const tensor_row *worst = NULL;
    for (size_t i = 0; i < result->tensors.count; i++) {
        const tensor_row *row = result->tensors.items[i];
        if (row->summary.max_abs_diff > (worst ? worst->summary.max_abs_diff : 0))
            worst = row;
    }
    return worst;
}

void phrase_node(buffer *out, const tensor_row *row)
{
    if (*row->summary.node)
        buffer_printf(out, "'%s' (%s, node %zu)", row->summary.node, row->summary.op,
                      row->node_index);
    else
        buffer_printf(out, "%s, node %zu", row->summary.op, row->node_index);
}

plumb_error *phrase_element(buffer *out, const tensor_diff *diff, size_t position)
{
    buffer_puts(out, "at ");
    position_text(out, diff->pair.a->rank, diff->pair.a->dims, position);
    buffer_puts(out, ": ");
    TRY(tensor_element_text(out, diff->pair.a, position));
    buffer_puts(out, " against ");
    return tensor_element_text(out, diff->pair.b, position);
}

void phrase_tolerances(buffer *out, double atol, double rtol)
{
    /* A relative tolerance of 1 passes anything that is too small, which is no advice. */
    bool relative = rtol < 1;
    if (isfinite(atol)) {
        buffer_puts(out, "--atol ");
        text_rounded_up(out, atol);
    }
    if (relative) {
        buffer_puts(out, isfinite(atol) ? " or --rtol " : "--rtol ");
        text_rounded_up(out, rtol);
    }
}

void phrase_passing_all(buffer *out, const plumb_result *result)
{
    size_t failures = 0;
    for (size_t i = 0; i < result->tensors.count; i++)
        failures += result->tensors.items[i]->failures;
    if (failures < 2 || !(isfinite(result->passing_atol) || result->passing_rtol < 1))
        return;
    buffer_puts(out, "Every comparison would pass with ");
    phrase_tolerances(out, result->passing_atol, result->passing_rtol);
}

void phrase_bin(buffer *out, size_t bin)
{
    int end = (int)bin + LOWEST_DECADE;
    if (bin == 0 || bin == ERROR_BINS - 1)
        buffer_puts(out, bin ? "NaN or Inf" : "0");
    else if (bin == 1)
        buffer_printf(out, "below 1e%+03d", end);
    else if (bin == ERROR_BINS - 2)
        buffer_printf(out, "from 1e%+03d", end - 1);
    else
        buffer_printf(out, "1e%+03d to 1e%+03d", end - 1, end);
}

typedef struct {
    fact_sink *take;
    void *context;
    buffer text;
    bool failed;
} fact_writer;

static void end_fact(fact_writer *facts, const char *label)
{
    facts->failed |= facts->text.failed;
    if (facts->text.size)
        facts->take(facts->context, label, buffer_text(&facts->text));
    buffer_clear(&facts->text);
}

static plumb_error *value_facts(fact_writer *facts, const tensor_diff *diff)
{
    const plumb_diff *figures = &diff->figures;
    buffer *text = &facts->text;
    if (diff->detail && figures->count) {
        TRY(phrase_element(text, diff, diff->detail->worst));
        buffer_printf(text, " (abs %.3g, rel %.3g)", diff->detail->worst_abs,
                      diff->detail->worst_rel);
        end_fact(facts, diff->detail->worst_mismatches ? "Worst one" : "Worst");
    }
    buffer_printf(text, "max abs %.3g, mean abs %.3g, cosine %.9g, SNR %.1f dB",
                  figures->max_abs_diff, figures->mean_abs_diff, figures->cosine, figures->snr_db);
    if (diff->detail)
        buffer_printf(text, ", max %.3g ULPs", diff->detail->max_ulps);
    end_fact(facts, "All errors");
    if ((diff->failed & FAILED_TOLERANCE) && !diff->rules.fixed) {
        phrase_tolerances(text, figures->passing_atol, figures->passing_rtol);
        bool helps = text->size > 0;
        if (!helps)
            buffer_puts(text, "none would pass, for the difference is NaN or infinite. Equal "
                              "infinities match with --infinities-compare-equal");
        end_fact(facts, helps ? "Passes with" : "Tolerance");
    }
    return NULL;
}

static plumb_error *diff_facts(fact_writer *facts, const tensor_diff *diff)
{
    const plumb_diff *figures = &diff->figures;
    if (diff->kind == DIFF_SHAPES && diff->pair.a->count == diff->pair.b->count) {
        buffer_puts(&facts->text, "--no-shape-check, if only the layout differs");
        end_fact(facts, "Try");
    }
    if (diff->kind == DIFF_SHAPES || diff->kind == DIFF_TYPES)
        return NULL;
    buffer_printf(&facts->text, "%zu of %zu in ", figures->mismatches, figures->count);
    phrase_both(&facts->text, &diff->pair);
    if (figures->non_finite)
        buffer_printf(&facts->text, "; NaN or Inf in %zu", figures->non_finite);
    if (diff->kind != DIFF_VALUES || rules_check_tolerance(&diff->rules) || figures->non_finite)
        end_fact(facts, "Mismatches");
    buffer_clear(&facts->text);
    if (diff->kind == DIFF_VALUES)
        return value_facts(facts, diff);
    if (figures->mismatches)
        TRY(phrase_element(&facts->text, diff, diff->ranking.first_mismatch));
    end_fact(facts, "First");
    return NULL;
}

plumb_error *mismatch_facts(const plumb_result *result, const tensor_row *row, fact_sink *take,
                            void *context)
{
    const pair_row *pair = &result->pairs.items[row->pair];
    fact_writer facts = {take, context};
    if (row->summary.op)
        phrase_node(&facts.text, row);
    end_fact(&facts, "Node");
    buffer_printf(&facts.text, "%s against %s", result->series.items[pair->a].name,
                  result->series.items[pair->b].name);
    if (row->partner && strcmp(row->partner, row->summary.name) != 0)
        buffer_printf(&facts.text, ", its output '%s'", row->partner);
    if (pair->iterations > 1)
        buffer_printf(&facts.text, ", iteration %zu", row->iteration);
    end_fact(&facts, "Compared");
    plumb_error *err = row->diff ? diff_facts(&facts, row->diff) : NULL;
    buffer_free(&facts.text);
    return err || !facts.failed ? err : error_no_memory();
}

void phrase_closeness(buffer *out, const plumb_result *result, const tensor_row *row)
{
    size_t closest = row_closest(result, row);
    const char *before = ". Mean errors: ";
    buffer_printf(out, "%s is closer to the unrounded result",
                  closest == SIZE_MAX ? "Neither" : result->series.items[closest].name);
    for (size_t i = 0; i < result->series.count; i++) {
        if (isnan(row->distances[i]))
            continue;
        buffer_printf(out, "%s%s %.3g", before, result->series.items[i].name, row->distances[i]);
        before = ", ";
    }
}
