/* The JSON report. docs/reports.md lists its keys. */
#include <math.h>

#include "format/json.h"
#include "report/phrases.h"
#include "report/report.h"

static void key(buffer *out, const char *name)
{
    bool first = out->size && out->data[out->size - 1] == '{';
    buffer_printf(out, "%s\"%s\": ", first ? "" : ", ", name);
}

static void text_member(buffer *out, const char *name, const char *value)
{
    key(out, name);
    json_add_string(out, value);
}

static void number_member(buffer *out, const char *name, double value)
{
    key(out, name);
    json_add_number(out, value);
}

static void count_member(buffer *out, const char *name, size_t value)
{
    key(out, name);
    buffer_printf(out, "%zu", value);
}

static void truth_member(buffer *out, const char *name, bool value)
{
    key(out, name);
    buffer_puts(out, value ? "true" : "false");
}

static void tuple_member(buffer *out, const char *name, int rank, const int64_t *values)
{
    key(out, name);
    buffer_puts(out, "[");
    for (int i = 0; i < rank; i++)
        buffer_printf(out, "%s%lld", i ? ", " : "", (long long)values[i]);
    buffer_puts(out, "]");
}

static void add_figures(buffer *out, const tensor_diff *diff)
{
    const plumb_diff *figures = &diff->figures;
    const plumb_tensor *a = diff->pair.a;
    count_member(out, "non_finite", figures->non_finite);
    number_member(out, "atol", diff->pair.atol);
    number_member(out, "rtol", diff->pair.rtol);
    text_member(out, "statistic", stat_names().items[(size_t)diff->rules.value[PLUMB_STAT]]);
    number_member(out, "statistic_abs_diff", diff->stat_abs);
    number_member(out, "statistic_rel_diff", diff->stat_rel);
    number_member(out, "mean_abs_diff", figures->mean_abs_diff);
    number_member(out, "mean_rel_diff", figures->mean_rel_diff);
    number_member(out, "cosine", figures->cosine);
    number_member(out, "snr_db", figures->snr_db);
    number_member(out, "passing_atol", figures->passing_atol);
    number_member(out, "passing_rtol", figures->passing_rtol);
    if (diff->detail && figures->count) {
        int64_t indices[PLUMB_MAX_RANK];
        position_indices(a->rank, a->dims, diff->detail->worst, indices);
        tuple_member(out, "worst_index", a->rank, indices);
        number_member(out, "max_ulps", diff->detail->max_ulps);
    }
}

static void add_comparison(buffer *out, const tensor_row *row)
{
    buffer verdict = {0};
    phrase_verdict(&verdict, row);
    text_member(out, "verdict", buffer_text(&verdict));
    out->failed |= verdict.failed;
    buffer_free(&verdict);
    count_member(out, "pair", row->pair);
    count_member(out, "iteration", row->iteration);
    if (!row->diff)
        return;
    text_member(out, "compared_with", row->partner);
    text_member(out, "dtype", plumb_dtype_name(row->diff->pair.a->dtype));
    tuple_member(out, "shape", row->diff->pair.a->rank, row->diff->pair.a->dims);
    count_member(out, "mismatches", row->diff->figures.mismatches);
    if (row->diff->kind == DIFF_VALUES)
        add_figures(out, row->diff);
}

static void add_tensor(buffer *out, const plumb_result *result, size_t index)
{
    const tensor_row *row = result->tensors.items[index];
    buffer_puts(out, "{");
    text_member(out, "name", row->summary.name);
    truth_member(out, "passed", row->summary.passed);
    number_member(out, "max_abs_diff", row->summary.max_abs_diff);
    number_member(out, "max_rel_diff", row->summary.max_rel_diff);
    text_member(out, "node", row->summary.node);
    text_member(out, "op", row->summary.op);
    number_member(out, "depth", row->summary.op ? (double)row->depth : NAN);
    count_member(out, "comparisons", row->comparisons);
    count_member(out, "failures", row->failures);
    if (row->comparisons)
        add_comparison(out, row);
    if (row->distances) {
        size_t closest = row_closest(result, row);
        text_member(out, "closest",
                    closest == SIZE_MAX ? NULL : result->series.items[closest].name);
        key(out, "mean_errors");
        for (size_t i = 0; i < result->series.count; i++) {
            buffer_puts(out, i ? ", " : "[");
            json_add_number(out, row->distances[i]);
        }
        buffer_puts(out, "]");
    }
    if (row->invalid) {
        count_member(out, "nans", row->invalid->counts.nans);
        count_member(out, "infinities", row->invalid->counts.infinities);
    }
    buffer_puts(out, "}");
}

static void add_runner(buffer *out, const plumb_result *result, size_t index)
{
    const series_row *series = &result->series.items[index];
    buffer_puts(out, "{");
    text_member(out, "name", series->name);
    text_member(out, "runtime", series->runtime);
    count_member(out, "iterations", series->iterations);
    number_member(out, "inference_ms", series->seconds * 1e3);
    key(out, "fallbacks");
    json_add_strings(out, names_of(&series->handed_over));
    buffer_puts(out, "}");
}

static void add_pair(buffer *out, const plumb_result *result, size_t index)
{
    const pair_row *pair = &result->pairs.items[index];
    buffer_puts(out, "{");
    count_member(out, "a", pair->a);
    count_member(out, "b", pair->b);
    truth_member(out, "passed", pair->passed);
    count_member(out, "iterations", pair->iterations);
    count_member(out, "passed_iterations", pair->passed_iterations);
    count_member(out, "samples", pair->samples);
    count_member(out, "passed_samples", pair->passed_samples);
    number_member(out, "pass_rate", (double)pair->passed_samples / (double)pair->samples);
    buffer_puts(out, "}");
}

static void add_warning(buffer *out, const plumb_result *result, size_t index)
{
    json_add_string(out, result->warnings.items[index]);
}

static void add_unchecked(buffer *out, const plumb_result *result, size_t index)
{
    json_add_string(out, result->unchecked.items[index]);
}

/* An item to a line, so that reports can be read and diffed. */
static void add_list(buffer *out, const char *name, const plumb_result *result, size_t count,
                     void (*add)(buffer *, const plumb_result *, size_t))
{
    buffer_printf(out, ",\n \"%s\": [", name);
    for (size_t i = 0; i < count; i++) {
        buffer_puts(out, i ? ",\n  " : "\n  ");
        add(out, result, i);
    }
    buffer_puts(out, "]");
}

void report_json(const plumb_result *result, buffer *out)
{
    const tensor_row *first = NULL;
    for (size_t i = result->tensors.count; i-- > 0;)
        first = result->tensors.items[i]->summary.passed ? first : result->tensors.items[i];
    buffer_puts(out, "{");
    count_member(out, "version", REPORT_VERSION);
    text_member(out, "plumb", PLUMB_VERSION);
    truth_member(out, "passed", result->passed);
    text_member(out, "model", result->model);
    text_member(out, "first_failure", first ? first->summary.name : NULL);
    add_list(out, "runners", result, result->series.count, add_runner);
    add_list(out, "pairs", result, result->pairs.count, add_pair);
    add_list(out, "warnings", result, result->warnings.count, add_warning);
    add_list(out, "unchecked", result, result->unchecked.count, add_unchecked);
    add_list(out, "tensors", result, result->tensors.count, add_tensor);
    buffer_puts(out, "}\n");
}
