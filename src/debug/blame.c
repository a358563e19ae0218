/* `debug blame`: the comparison that `run` makes, and if that fails a hunt in each iteration. */
#include "debug/blame.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "engine/tactic_memory.h"
#include "graph/build.h"
#include "verify/calibrate.h"
#include "verify/feed.h"

typedef struct {
    size_t iteration;
    deviation error; /* The worst of its outputs. */
} ranked_sample;

typedef struct {
    hunt h;
    plumb_blame_options options;
    const plumb_model *models[2];
    plumb_data *inputs[2], *outputs[2];
    const char *failure; /* Why the suspect gave no outputs, or NULL. */
    bool
        from_marked; /* The trusted runner's outputs are those of a run with every tensor marked. */
    hunt_rest rest;
    const char *unexplained;
} blaming;

static plumb_error *choose_sides(blaming *b, const plumb_model *model)
{
    search *s = b->h.s;
    plumb_data *inputs;
    if (s->options.runners.count != 2)
        return error_invalid(
            "blame takes two runners, the trusted one first, such as --ref --onnxrt");
    if (b->models[SUSPECT] == model &&
        strcmp(s->options.runners.items[TRUSTED], s->options.runners.items[SUSPECT]) == 0)
        result_note_self_comparison(s->notes, s->options.runners.items[SUSPECT], true);
    if (b->options.rounding && unit_roundoff(b->options.rounding) == 0)
        return error_invalid("the rounding must be that of a floating-point type");
    TRY(search_inputs(s, model, false, &inputs));
    const plumb_model *other = b->models[SUSPECT] == model ? NULL : b->models[SUSPECT];
    if (b->options.marks) {
        TRY(model_copy_in(&s->pool, model, (plumb_model **)&model));
        TRY(plumb_model_mark_outputs((plumb_model *)model, b->options.marks));
    }
    for (int side = 0; side < 2; side++) {
        runner_spec spec;
        b->models[side] = side == SUSPECT && other ? other : model;
        b->inputs[side] = inputs;
        TRY(spec_parse(&s->pool, s->options.runners.items[side], &spec));
        TRY(runner_lower_model(&s->pool, s->registry, &spec, inputs, &s->running,
                               &b->models[side]));
        if (!(b->h.specs[side] = spec_text(&s->pool, &spec)))
            return error_no_memory();
        if (b->models[side] == model)
            continue;
        if (b->options.marks)
            TRY(plumb_model_mark_outputs((plumb_model *)b->models[side], b->options.marks));
        TRY(inputs_fit_in(&s->pool, b->models[side], inputs, s->observer, &b->inputs[side]));
    }
    return NULL;
}

/* A runtime that cannot run even one Neg, in the model's versions, would have every node blamed. */
static plumb_error *check_suspect_runs(blaming *b)
{
    search *s = b->h.s;
    onnx_model proto = {.ir_version = b->models[SUSPECT]->proto->ir_version,
                        .opsets = b->models[SUSPECT]->proto->opsets,
                        .graph = &(onnx_graph){.name = "control"}};
    plumb_model *model;
    plumb_data *inputs, *outputs;
    onnx_node *node;
    TRY(model_copy(b->models[SUSPECT], &proto, &model));
    TRY(model_keep(&s->pool, model));
    onnx_graph *graph = model->proto->graph;
    if (!onnx_opset_version(&proto.opsets, ""))
        TRY(model_set_opset(model, "", 13));
    TRY(node_new(model, "Neg", "", &node));
    TRY(LIST_ADD(&model->pool, &graph->nodes, node));
    for (int end = 0; end < 2; end++) {
        onnx_value *value;
        TRY(declaration_new(model, end ? "y" : "x", &value));
        TRY(tensor_type_new(model, PLUMB_FLOAT32, 1, &(int64_t){1}, NULL, &value->type));
        TRY(LIST_ADD(&model->pool, end ? &graph->outputs : &graph->inputs, value));
        TRY(LIST_ADD(&model->pool, end ? &node->outputs : &node->inputs, value->name));
    }
    TRY(model_index(model));
    TRY(inputs_generate_in(&s->pool, model, NULL, false, &inputs));
    return plumb_error_wrap(
        search_collect(s, SUSPECT, b->h.specs[SUSPECT], model, inputs, &outputs),
        "the suspect cannot run even a model of one node");
}

static plumb_error *run_suspect(blaming *b)
{
    search *s = b->h.s;
    plumb_error *err = search_collect(s, SUSPECT, b->h.specs[SUSPECT], b->models[SUSPECT],
                                      b->inputs[SUSPECT], &b->outputs[SUSPECT]);
    plumb_code code = err ? plumb_error_code(err) : PLUMB_INVALID;
    if (code != PLUMB_RUNTIME && code != PLUMB_CRASHED && code != PLUMB_TIMED_OUT)
        return plumb_error_wrap(err, "%s", s->options.runners.items[SUSPECT]);
    b->failure = arena_string(&s->pool, plumb_error_message(err));
    plumb_error_free(err);
    b->h.failure = outcome_of_code(code);
    return b->failure ? check_suspect_runs(b) : error_no_memory();
}

/* Gives the verdict that `run` would. */
static plumb_error *judge_sides(blaming *b)
{
    search *s = b->h.s;
    plumb_judge_options judging;
    plumb_result *result;
    if (b->failure)
        return NULL;
    TRY(options_copy(&judging, sizeof judging, s->options.judge_options));
    judging.observer = s->observer;
    TRY(search_judge(&s->pool, &judging, b->outputs[TRUSTED], b->outputs[SUSPECT], &result));
    s->d->passing_atol = result->passed ? NAN : result->passing_atol;
    s->d->passing_rtol = result->passed ? NAN : result->passing_rtol;
    s->d->passed = result->passed;
    search_leave_unchecked(s, result);
    return NULL;
}

static plumb_error *run_trusted(blaming *b)
{
    search *s = b->h.s;
    b->from_marked = false;
    TRY(plumb_error_wrap(search_collect(s, TRUSTED, b->h.specs[TRUSTED], b->models[TRUSTED],
                                        b->inputs[TRUSTED], &b->outputs[TRUSTED]),
                         "the trusted runner, %s, cannot run the model",
                         s->options.runners.items[TRUSTED]));
    return judge_sides(b);
}

static plumb_error *take_sample(blaming *b, size_t iteration)
{
    if (b->h.units.count && b->h.iteration == iteration)
        return NULL;
    return hunt_take_sample(&b->h, iteration,
                            plumb_data_iteration(b->inputs[TRUSTED], 0, iteration),
                            plumb_data_iteration(b->inputs[SUSPECT], 0, iteration));
}

/* With one iteration, the run that gives every tensor gives the outputs too. That will do for as
 * long as they differ and a fault is found to explain it. */
static plumb_error *compare(blaming *b)
{
    search *s = b->h.s;
    plumb_names names = plumb_model_outputs(b->models[TRUSTED]);
    plumb_tensors *outputs;
    if (plumb_data_iteration_count(b->inputs[TRUSTED], 0) > 1)
        return run_trusted(b);
    plumb_error *err = take_sample(b, 0);
    if (err && (error_is_out_of_memory(err) || plumb_error_code(err) == PLUMB_STOPPED))
        return err;
    if (err) {
        plumb_error_free(err);
        return run_trusted(b);
    }
    TRY(data_new_in(&s->pool, PLUMB_DATA_RESULTS, &b->outputs[TRUSTED]));
    TRY(plumb_data_add_series(b->outputs[TRUSTED], b->h.specs[TRUSTED]));
    TRY(data_next_iteration(b->outputs[TRUSTED], &outputs));
    for (size_t i = 0; i < names.count; i++)
        TRY(tensors_pick(b->h.truth, names.items[i], true, outputs, NULL));
    b->from_marked = true;
    TRY(judge_sides(b));
    return s->d->passed ? run_trusted(b) : NULL;
}

static plumb_error *worst_error(const plumb_tensors *found, const plumb_tensors *expected,
                                deviation *out)
{
    *out = (deviation){0};
    for (size_t i = 0; i < expected->names.count; i++) {
        const plumb_tensor *a = plumb_tensors_find(found, expected->names.items[i]),
                           *b = expected->values.items[i];
        deviation d = {0};
        a = !a && found->names.count == expected->names.count ? found->values.items[i] : a;
        if (a)
            TRY(deviation_of(a, b, b, (measuring){0}, &d));
        *out = (deviation){MAX(out->worst, d.worst),
                           .largest = isnan(d.largest) ? INFINITY : MAX(out->largest, d.largest)};
    }
    return NULL;
}

static int worse_first(const void *a, const void *b)
{
    const ranked_sample *left = a, *right = b;
    if (left->error.worst != right->error.worst)
        return left->error.worst < right->error.worst ? 1 : -1;
    return (left->iteration > right->iteration) - (left->iteration < right->iteration);
}

/* Runs the suspect with every tensor marked. What it makes of that is no part of the verdict. */
static plumb_error *run_marked(blaming *b, plumb_tensors **out)
{
    hunt *h = &b->h;
    const slot_list *slots = &suspect_of(h)->program->main->slots;
    name_list names = {0};
    plumb_model *marked;
    plumb_runner *runner;
    for (size_t i = 0; i < slots->count; i++)
        if (h->cut[slots->items[i]->index])
            TRY(LIST_ADD(&h->sample, &names, slots->items[i]->name));
    TRY(model_copy_in(&h->sample, b->models[SUSPECT], &marked));
    TRY(plumb_model_mark_outputs(marked,
                                 &(plumb_marks){sizeof(plumb_marks), .names = names_of(&names)}));
    if (h->s->loop.elsewhere)
        return dispatch_once(h->s->loop.elsewhere, &h->sample,
                             &(remote_run){h->specs[SUSPECT], marked, h->s->running.timeout_s},
                             h->inputs, out);
    TRY(runner_open_in(&h->sample, &h->s->loop.lanes->registry, h->specs[SUSPECT], marked,
                       &h->s->running, &runner));
    return runner_run_once(&h->sample, runner, h->inputs, out);
}

static plumb_error *add_points(blaming *b)
{
    hunt *h = &b->h;
    plumb_diagnosis *d = h->s->d;
    const part_source *source = suspect_of(h);
    plumb_tensors *found = NULL;
    plumb_error *err = b->failure ? NULL : run_marked(b, &found);
    if (error_is_out_of_memory(err))
        return err;
    found = err ? NULL : found;
    plumb_error_free(err);
    d->limits = h->rounding ? h->rounding : PLUMB_FLOAT32;
    for (size_t i = 0; i < source->program->main->slots.count; i++) {
        const op_slot *slot = source->program->main->slots.items[i];
        const plumb_tensor *truth =
            h->cut[slot->index] ? plumb_tensors_find(h->truth, h->true_names[slot->index]) : NULL;
        plumb_dtype dtype = inferred_value(source->found, slot)->dtype;
        deviation whole = {NAN};
        if (!truth || (unit_roundoff(dtype) == 0 && !h->cleared[slot->producer->index]))
            continue;
        if (found && plumb_tensors_find(found, slot->name))
            TRY(deviation_of(plumb_tensors_find(found, slot->name), truth, truth,
                             (measuring){.clamped = has_two_models(h)}, &whole));
        tensor_point point = {NULL, source->depths[slot->index], h->cleared[slot->producer->index],
                              h->errors[slot->index], whole.worst};
        d->limits = unit_roundoff(dtype) > unit_roundoff(d->limits) && dtype_of(dtype)->bits > 8
                        ? dtype
                        : d->limits;
        TRY(tensor_magnitudes(truth, &point.least, &point.most));
        TRY(diagnosis_say(d, &point.name, "%s", slot->name));
        TRY(LIST_ADD(&d->pool, &d->points, point));
    }
    return NULL;
}

static plumb_error *first_non_finite(const hunt *h, const op_slot **out)
{
    *out = NULL;
    for (size_t i = 0; !*out && i < h->units.count; i++) {
        for (size_t k = 0; k < h->units.items[i]->out.count; k++) {
            const op_slot *slot = h->units.items[i]->out.items[k];
            const plumb_tensor *truth =
                slot && h->cut[slot->index]
                    ? plumb_tensors_find(h->truth, h->true_names[slot->index])
                    : NULL;
            non_finite_count counts = {0};
            if (truth)
                TRY(tensor_count_non_finite(truth, &counts));
            *out = counts.nans || (counts.infinities && slot->is_output) ? slot : *out;
        }
    }
    return NULL;
}

/* Whether an error at the outputs is more than the search saw there, and than rounding explains. */
static bool is_past(deviation error, hunt_rest rest)
{
    return error.worst > rest.allowed && error.largest > 4 * rest.largest;
}

/* "Only rounding" is a claim too, so all that speaks against it is looked for. */
static plumb_error *look_for_other_causes(blaming *b, ranked_sample sample, hunt_rest rest)
{
    hunt *h = &b->h;
    plumb_diagnosis *d = h->s->d;
    const slot_list *outputs = &suspect_of(h)->program->main->outputs;
    const op_slot *invalid;
    deviation unsteady;
    if (b->from_marked)
        TRY(run_trusted(b));
    for (size_t i = 0; i < outputs->count; i++)
        if (outputs->items[i]->depends & ON_CHANCE)
            return diagnosis_say(d, &b->unexplained,
                                 "the output '%s' is random, so no two runs agree on it",
                                 outputs->items[i]->name);
    if (rest.changed)
        return diagnosis_say(d, &b->unexplained,
                             "the output '%s' is a weight or an input, and differs only beside the "
                             "nodes, one of which may write over it",
                             rest.changed->name);
    if (b->failure && !rest.partial)
        return diagnosis_say(
            d, &b->unexplained,
            "the suspect runs every part of the model, and fails on the file itself: %s",
            b->failure);
    TRY(worst_error(h->truth, plumb_data_iteration(b->outputs[TRUSTED], 0, sample.iteration),
                    &unsteady));
    if (is_past(unsteady, rest) && !rest.partial)
        return diagnosis_say(
            d, &b->unexplained,
            "the trusted runner changes its own answers when its tensors are marked, as a faulty "
            "fusion does; name the runners in the other order");
    if (rest.partial || (is_past(sample.error, rest) && !h->excused))
        return diagnosis_say(
            d, &b->unexplained,
            rest.partial
                ? "the suspect does not run the model once it is cut, so it could "
                  "not all be searched"
                : "the difference is past rounding, and did not come again; see "
                  "whether the suspect gives one answer twice, with `plumb run`. If it reads "
                  "memory that it has not written, the key poison=1 makes that repeat");
    TRY(first_non_finite(h, &invalid));
    if (invalid && !isfinite(d->passing_atol))
        return diagnosis_say(d, &b->unexplained,
                             "both runners give NaN or infinities, first in '%s' from '%s' (%s), "
                             "and those never match. If they are meant to be there, add "
                             "--infinities-compare-equal or --nans-compare-equal",
                             invalid->name, step_label(invalid->producer),
                             invalid->producer->node->op);
    return NULL;
}

/* A runtime may keep something from one run to the next, as by writing over a weight. */
static plumb_error *hunt_after_earlier(blaming *b, ranked_sample sample, hunt_rest *rest)
{
    if (!sample.iteration || b->h.s->d->faults.count || !is_past(sample.error, *rest))
        return NULL;
    TRY(hunt_take_earlier(&b->h, plumb_data_iteration(b->inputs[TRUSTED], 0, sample.iteration - 1),
                          plumb_data_iteration(b->inputs[SUSPECT], 0, sample.iteration - 1)));
    return hunt_faults(&b->h, false, rest);
}

static plumb_error *hunt_sample(blaming *b, ranked_sample sample, bool first)
{
    hunt *h = &b->h;
    size_t slots = suspect_of(h)->program->slots.count;
    hunt_rest rest;
    TRY(take_sample(b, sample.iteration));
    if (first && b->options.charts)
        TRY(ARENA_NEW(&h->sample, h->errors, slots));
    for (size_t i = 0; h->errors && i < slots; i++)
        h->errors[i] = NAN;
    TRY(hunt_faults(h, first, &rest));
    TRY(hunt_after_earlier(b, sample, &rest));
    if (!b->failure)
        TRY(hunt_given_outputs(h, plumb_data_iteration(b->outputs[SUSPECT], 0, sample.iteration),
                               &rest));
    b->rest = (hunt_rest){fmax(b->rest.largest, rest.largest),
                          .partial = b->rest.partial || rest.partial || rest.changed};
    if (!h->s->d->faults.count && !b->unexplained)
        TRY(look_for_other_causes(b, sample, rest));
    return h->errors ? add_points(b) : NULL;
}

static plumb_error *hunt_samples(blaming *b)
{
    search *s = b->h.s;
    size_t count = plumb_data_iteration_count(b->inputs[TRUSTED], 0);
    ranked_sample *samples;
    TRY(ARENA_NEW(&s->pool, samples, count));
    for (size_t i = 0; i < count; i++) {
        samples[i] = (ranked_sample){i, {INFINITY, INFINITY, INFINITY}};
        if (!b->failure)
            TRY(worst_error(plumb_data_iteration(b->outputs[SUSPECT], 0, i),
                            plumb_data_iteration(b->outputs[TRUSTED], 0, i), &samples[i].error));
    }
    qsort(samples, count, sizeof *samples, worse_first);

    for (size_t i = 0;
         i < count && (!i || samples[i].error.worst > plain_rounding(PLUMB_FLOAT32, 1)); i++)
        TRY(hunt_sample(b, samples[i], i == 0));
    return NULL;
}

static plumb_error *conclude(const blaming *b)
{
    plumb_diagnosis *d = b->h.s->d;
    size_t count = d->faults.count;
    d->passed &= !count;
    for (size_t i = 0; i < d->nodes.count; i++) {
        const char *where;
        TRY(tactic_memory_about(b->h.s->registry->tactics, b->h.specs[SUSPECT],
                                d->nodes.items[i].node, &where));
        if (b->h.s->loop.elsewhere)
            where = dispatch_layer_of(b->h.s->loop.elsewhere, d->nodes.items[i].node);
        if (where)
            TRY(diagnosis_hint(d, "In the engine, '%s' is in %s", d->nodes.items[i].node, where));
    }
    if (d->passed) {
        d->verdict = "sound";
        return diagnosis_say(
            d, &d->summary,
            "The two runners agree on these inputs, so there is nothing to search for");
    }
    if (count && b->rest.partial)
        return diagnosis_say(
            d, &d->summary,
            "%zu fault%s. Not all of the rest could be judged, so search again once that is mended",
            count, text_plural(count));
    if (count)
        return diagnosis_say(d, &d->summary,
                             "%zu fault%s. With the trusted values in %s place, the outputs differ "
                             "only by rounding (up to %.3g)",
                             count, text_plural(count), count == 1 ? "its" : "their",
                             b->rest.largest);
    d->verdict = b->unexplained ? "unexplained" : "rounding";
    if (b->unexplained)
        return diagnosis_say(d, &d->summary, "No node is named: %s", b->unexplained);
    if (has_two_models(&b->h))
        TRY(diagnosis_hint(d, "If the precision was lowered, `plumb debug precision` finds the "
                              "nodes to keep in float32"));
    return diagnosis_say(d, &d->summary,
                         "No node is at fault: the difference is %s that has added up",
                         b->h.quantized ? "quantizing error" : "rounding");
}

static plumb_error *blame(blaming *b, const plumb_model *model)
{
    search *s = b->h.s;
    TRY(choose_sides(b, model));
    TRY(run_suspect(b));
    TRY(hunt_open(&b->h, b->models[TRUSTED], b->models[SUSPECT]));
    TRY(compare(b));
    if (!s->d->passed) {
        observe_log(s->observer, PLUMB_LOG_INFO, "%s %s %s; searching",
                    s->options.runners.items[SUSPECT],
                    b->failure ? "fails on a model that runs on" : "does not agree with",
                    s->options.runners.items[TRUSTED]);
        TRY(hunt_samples(b));
    }
    return conclude(b);
}

/* The results at which the nodes end that no output needs. */
static plumb_error *list_unused(const hunt *h, name_list *out)
{
    const step_list *steps = &suspect_of(h)->program->main->steps;
    for (size_t i = 0; i < steps->count; i++) {
        const op_step *step = steps->items[i];
        if (step->live || step_is(step, "Constant") || !step->out.count || !step->out.items[0])
            continue;
        const op_slot *slot = step->out.items[0];
        if (!slot->last_reader)
            TRY(LIST_ADD(&h->s->pool, out, slot->name));
    }
    return NULL;
}

/* A runtime can fail on nodes that no output needs. Without a fault there, the verdict stands. */
static plumb_error *blame_unused(blaming *b, const plumb_model *model, const name_list *unused)
{
    plumb_diagnosis *d = b->h.s->d, before = *d;
    b->options.marks = &(plumb_marks){sizeof(plumb_marks), .names = names_of(unused)};
    plumb_error *err = blame(b, model);
    hunt_close(&b->h);
    if (d->faults.count || error_is_out_of_memory(err) ||
        (err && plumb_error_code(err) == PLUMB_STOPPED))
        return err;
    plumb_error_free(err);
    d->passed = false;
    d->verdict = before.verdict;
    d->summary = before.summary;
    d->passing_atol = d->passing_rtol = NAN;
    return NULL;
}

static plumb_error *blame_body(search *s, const plumb_model *model, const void *start)
{
    blaming b = *(const blaming *)start;
    name_list unused = {0};
    b.h.s = s;
    b.h.rounding = b.options.rounding;
    s->d->verdict = "unexplained";
    blaming again = b;
    plumb_error *err = blame(&b, model);
    if (!err && b.failure && !s->d->faults.count && !has_two_models(&b.h))
        err = list_unused(&b.h, &unused);
    if (!err && unused.count)
        err = blame_unused(&again, model, &unused);
    hunt_close(&b.h);
    return err;
}

plumb_error *blame_between(const runner_registry *registry, const plumb_model *trusted,
                           const plumb_model *suspect, const plumb_blame_options *options,
                           plumb_diagnosis **out)
{
    blaming start = {.models = {trusted, suspect}};
    *out = NULL;
    TRY(options_copy(&start.options, sizeof start.options, options));
    return search_run(registry, "blame", start.options.search, blame_body, trusted, &start, out);
}
