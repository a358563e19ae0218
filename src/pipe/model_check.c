/* Whether a model may be batched: `plumb check batch`, at sizes that its range allows. */
#include "pipe/model.h"
#include "verify/findings.h"

static plumb_error *check_at(const range_check *check, int64_t size, plumb_findings **out)
{
    plumb_input_options inputs;
    TRY(range_input_options(check->pool, check->range, size, true, &inputs));
    plumb_runner_options running = {sizeof running, .stop = check->stop};
    plumb_check_options options = {sizeof options, .runner_options = &running,
                                   .input_options = &inputs};
    options.load_inputs = (plumb_names){&check->inputs, check->inputs != NULL};
    return batch_check_with(check->registry, check->model, &options, out);
}

plumb_error *range_check_batch(const range_check *check, bool *ran)
{
    plumb_findings *findings = NULL;
    const plumb_finding *found;
    plumb_error *err = check_at(check, CHECKED_SIZE, &findings);
    if (err) {
        plumb_error_free(err);
        err = check_at(check, INT32_MAX, &findings);
    }
    *ran = !err;
    TRY(err);
    for (size_t i = 0; !err && (found = plumb_findings_at(findings, i)); i++) {
        if (found->level != PLUMB_FINDING_FAULT)
            continue;
        err = error_invalid("%s; mend the model, or %s", found->message, check->remedy);
        if (found->node && span_starts(span_of(found->node), "polygraphy_unnamed"))
            err = plumb_error_wrap(err, "a %s node that has no name", found->op);
        else if (found->node)
            err = plumb_error_wrap(err, "its node '%s' (%s)", found->node, found->op);
    }
    plumb_findings_free(findings);
    return plumb_error_wrap(err, "%s cannot be batched", check->model->path);
}

static plumb_error *check_ranges(const pipe_model *s)
{
    model_range all;
    bool ran = true;
    TRY(ranges_join(s, &all));
    if (all.max == 1)
        return NULL;
    const range_check check = {s->pool,
                               s->registry,
                               s->model,
                               &all,
                               s->stop,
                               .inputs = pipe_model_option(s, "load_inputs"),
                               .remedy = "set max to 1"};
    plumb_error *err = range_check_batch(&check, &ran);
    return ran ? err
               : plumb_error_wrap(err,
                                  "with max above 1 the model must pass `plumb check batch`, whose "
                                  "--load-inputs is the key load_inputs here");
}

static bool only_tries(const pipe_model *s)
{
    const char *asked = pipe_model_option(s, "check_batch");
    return asked && names_match(asked, "try");
}

plumb_error *ranges_check_batch(const pipe_model *s)
{
    return only_tries(s) || setting_is_off(pipe_model_option(s, "check_batch")) ? NULL
                                                                                : check_ranges(s);
}

void ranges_try_batch(pipe_model *s)
{
    plumb_error *err = only_tries(s) ? check_ranges(s) : NULL;
    if (err)
        observe_log(s->setup->observer, PLUMB_LOG_WARNING,
                    "Each request to node '%s' runs alone: %s", s->setup->node,
                    plumb_error_message(err));
    for (size_t i = 0; err && i < s->ranges.count; i++) {
        model_range *range = &s->ranges.items[i];
        for (size_t k = 0; range->min > 1 && k < range->count; k++)
            range->inputs[k].min[0] = 1;
        range->min = range->max = 1;
    }
    plumb_error_free(err);
}
