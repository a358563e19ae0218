/* What a run says beside its verdict: what its sides have in common, and what to try next. */
#include <stdlib.h>

#include "base/path.h"
#include "verify/run_job.h"
#include "verify/tolerance.h"

static bool is_named(const job_runner *entry, const char *name)
{
    return strcmp(entry->spec.name, name) == 0;
}

static bool are_alike(const job_runner *a, const job_runner *b)
{
    bool same_model = a->model == b->model ||
                      (a->model && b->model && path_same_file(a->model->path, b->model->path));
    bool alike = same_model && a->lowered_to == b->lowered_to && is_named(a, b->spec.name) &&
                 a->spec.options.count == b->spec.options.count;
    for (size_t i = 0; alike && i < a->spec.options.count; i++)
        alike = strcmp(a->spec.options.items[i].key, b->spec.options.items[i].key) == 0 &&
                strcmp(a->spec.options.items[i].value, b->spec.options.items[i].value) == 0;
    return alike;
}

static saved_origin origin_of(const run_job *j, size_t series)
{
    if (series >= j->runners.count) {
        size_t place = series - j->runners.count;
        return place < j->origins.count ? j->origins.items[place] : (saved_origin){0};
    }
    const job_runner *entry = &j->runners.items[series];
    const char *index = spec_get(&entry->spec, "series");
    return (saved_origin){is_named(entry, "saved") ? spec_get(&entry->spec, "file") : NULL,
                          index ? strtoul(index, NULL, 10) : 0};
}

static void note_self_comparison(const run_job *j, const pair_row *pair)
{
    const job_runner *runners = j->runners.items;
    saved_origin a = origin_of(j, pair->a), b = origin_of(j, pair->b);
    bool same_file = a.path && b.path && a.index == b.index && path_same_file(a.path, b.path);
    bool same_runner =
        MAX(pair->a, pair->b) < j->runners.count && are_alike(&runners[pair->a], &runners[pair->b]);
    if (!same_file && !same_runner)
        return;
    const char *name = same_file ? b.path : runners[pair->b].text;
    result_note_self_comparison(j->result, name, !same_file);
}

static compared_side side_of(const job_runner *entry)
{
    return (compared_side){entry->spec.name, entry->on_reference, entry->handed_over.count};
}

static void warn_of_fallback(const run_job *j, const job_runner *entry)
{
    const name_list *nodes = &entry->handed_over;
    if (nodes->count)
        observe_log(
            j->observer, PLUMB_LOG_WARNING,
            "The reference has no kernel for %s%s, so ONNX Runtime stood in%s", nodes->items[0],
            nodes->count > 1 ? " and others that the report lists" : "",
            job_find_runner(j, "onnxrt") ? ". That part is not verified against ONNX Runtime" : "");
}

static bool is_given_float16(const job_runner *entry)
{
    return entry->lowered_to == PLUMB_FLOAT16 || spec_says(&entry->spec, "precision", "fp16");
}

static void note_hidden_overflow(const run_job *j)
{
    bool hidden = false, shown = false;
    for (size_t i = 0; i < j->runners.count; i++) {
        const job_runner *entry = &j->runners.items[i];
        hidden |= is_given_float16(entry) && spec_widens_float16(&entry->spec);
        shown |=
            is_given_float16(entry) && is_named(entry, "ref") && !spec_get(&entry->spec, "round");
    }
    if (hidden && !shown)
        result_leave_unchecked(j->result, HIDDEN_OVERFLOW);
}

void job_note_unchecked(const run_job *j)
{
    const job_runner *runners = j->runners.items;
    for (size_t i = 0; i < j->result->pairs.count; i++) {
        const pair_row *pair = &j->result->pairs.items[i];
        note_self_comparison(j, pair);
        if (MAX(pair->a, pair->b) < j->runners.count)
            result_note_shared_work(j->result, side_of(&runners[pair->a]),
                                    side_of(&runners[pair->b]));
    }
    for (size_t i = 0; i < j->runners.count; i++)
        warn_of_fallback(j, &runners[i]);
    note_hidden_overflow(j);
}

static plumb_error *add_hint(run_job *j, const char *text)
{
    return LIST_ADD(&j->result->pool, &j->result->hints, text);
}

plumb_error *job_add_hints(run_job *j)
{
    const plumb_result *result = j->result;
    size_t runners = j->runners.count;
    bool marked = j->marks.all || j->marks.names.count;
    if (result->passed && result->pairs.count && runners && j->marks.all)
        TRY(add_hint(j,
                     "Marking tensors turns fusions off, so compare once without `mark all` too"));
    if (result_first_mismatch(result) && runners && j->saved->series.count && !j->given)
        TRY(add_hint(j,
                     "If the saved results came from other inputs, give those with --load-inputs"));
    if (result_first_mismatch(result) && runners > 1 && j->model && !j->graph &&
        !job_find_runner(j, "ref"))
        TRY(add_hint(j, "To learn which runner is closer to the exact result, add --ref"));
    if (!marked && j->graph && !result->passed && !j->saved->series.count)
        return add_hint(j, "To find the first tensor that goes wrong, add --tf-outputs mark all");
    if (!marked && runners && result_first_invalid(result) && j->model &&
        j->model->proto->graph->nodes.count > 1)
        TRY(add_hint(j, "To find the first tensor that goes wrong, add --onnx-outputs mark all"));
    return NULL;
}
