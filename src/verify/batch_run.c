/* The batch check's runs: a batch, and each of its samples alone. */
#include <math.h>

#include "base/port.h"
#include "base/text.h"
#include "compare/diff.h"
#include "ops/rows/common.h"
#include "verify/batch.h"
#include "verify/rewrite.h"
#include "verify/stopped.h"

enum { MOST_SAMPLES = 3 };

typedef struct {
    batch_check *b;
    size_t count;
    /* Each sample, and then the batch. */
    plumb_tensors *inputs[MOST_SAMPLES + 1], *outputs[MOST_SAMPLES + 1];
} batch_run;

static plumb_error *row_of(arena *pool, const plumb_tensor *tensor, size_t row, plumb_tensor **out)
{
    op_value *values;
    TRY(values_new(pool, 2, &values));
    TRY(value_from_tensor(tensor, values));
    values[1] = value_type(values);
    TRY(take_indices(values, 0, &(int64_t){(int64_t)row}, 1, &values[1]));
    TRY(value_to_tensor(&values[1], tensor->dtype, out));
    return tensor_keep(pool, *out);
}

/* Adds a row of an iteration as a sample, if the iteration has it and it is shaped as the first. */
static plumb_error *add_sample(batch_run *r, const plumb_tensors *given, size_t row, bool *added)
{
    arena *pool = &r->b->pool;
    plumb_tensors *sample;
    *added = false;
    TRY(tensors_new_in(pool, &sample));
    for (size_t i = 0; i < given->names.count; i++) {
        const char *name = given->names.items[i];
        const plumb_tensor *first = r->count ? plumb_tensors_find(r->inputs[0], name) : NULL;
        plumb_tensor *tensor = first ? (plumb_tensor *)first : given->values.items[i];
        if (map_has(&r->b->batched, name) && (size_t)given->values.items[i]->dims[0] <= row)
            return NULL;
        if (map_has(&r->b->batched, name))
            TRY(row_of(pool, given->values.items[i], row, &tensor));
        if (first && !tensor_same_shape(first, tensor))
            return NULL;
        TRY(plumb_tensors_set(sample, name, tensor));
    }
    r->inputs[r->count++] = sample;
    *added = true;
    return NULL;
}

static plumb_error *join_samples(batch_run *r)
{
    arena *pool = &r->b->pool;
    const plumb_tensors *first = r->inputs[0];
    TRY(tensors_new_in(pool, &r->inputs[r->count]));
    TRY(tensors_merge(r->inputs[r->count], first));
    for (size_t i = 0; i < first->names.count; i++) {
        const char *name = first->names.items[i];
        plumb_tensor *joined;
        op_value *rows;
        if (!map_has(&r->b->batched, name))
            continue;
        TRY(values_new(pool, r->count + 1, &rows));
        for (size_t k = 0; k < r->count; k++)
            TRY(value_from_tensor(plumb_tensors_find(r->inputs[k], name), &rows[k]));
        TRY(join_values(rows, r->count, 0, false, &rows[r->count]));
        TRY(value_to_tensor(&rows[r->count], rows->dtype, &joined));
        TRY(tensor_keep(pool, joined));
        TRY(plumb_tensors_set(r->inputs[r->count], name, joined));
    }
    return NULL;
}

static plumb_error *make_samples(batch_run *r)
{
    batch_check *b = r->b;
    const plumb_tensors *given;
    plumb_input_options drawing;
    plumb_data *inputs;
    TRY(options_copy(&drawing, sizeof drawing, b->options.input_options));
    drawing.iterations = MOST_SAMPLES;
    TRY(check_inputs(&b->pool, b->model, &b->options, drawing, true, &inputs));
    for (size_t i = 0; (given = plumb_data_iteration(inputs, 0, i)); i++) {
        bool added = true;
        for (size_t row = 0; added && r->count < MOST_SAMPLES; row++)
            TRY(add_sample(r, given, row, &added));
    }
    if (r->count < 2)
        return error_invalid("the inputs must hold at least two samples of one shape");
    return join_samples(r);
}

/* Fails if a sample cannot run. *refusal is why the batch cannot, or NULL. */
static plumb_error *run_all(batch_run *r, const char *spec, const plumb_model *model,
                            plumb_error **refusal)
{
    batch_check *b = r->b;
    plumb_runner *runner;
    plumb_error *lone = NULL;
    TRY(runner_open_in(&b->pool, b->registry, spec, model, b->options.runner_options, &runner));
    for (size_t i = 0; i < r->count && !lone; i++)
        lone = runner_run_once(&b->pool, runner, r->inputs[i], &r->outputs[i]);
    TRY(plumb_error_wrap(lone, "a sample cannot run alone"));
    *refusal = runner_run_once(&b->pool, runner, r->inputs[r->count], &r->outputs[r->count]);
    return error_ends_check(*refusal) ? *refusal : NULL;
}

static plumb_error *explain_refusal(batch_run *r, const char *refusal)
{
    batch_check *b = r->b;
    const slot_list *slots = &b->program->main->inputs;
    inference *found;
    op_value *inputs;
    TRY(values_new(&b->pool, slots->count, &inputs));
    for (size_t i = 0; i < slots->count; i++)
        if (plumb_tensors_find(r->inputs[r->count], slots->items[i]->name))
            TRY(value_from_tensor(plumb_tensors_find(r->inputs[r->count], slots->items[i]->name),
                                  &inputs[i]));
    TRY(infer_program(&b->pool, b->program, &(infer_options){inputs, true}, &found));
    const op_step *step = inference_first_fault(found);
    return findings_add(b->findings, PLUMB_FINDING_FAULT, "run", step,
                        "each sample runs alone, and a batch of %zu does not: %s", r->count,
                        step ? found->faults[step->index] : refusal);
}

typedef enum { APART, MIXED, COLLAPSED } batch_state;

/* Whether each sample's elements are in the batch's, in runs of `inner` that take turns. */
static bool lies_in_turns(const op_value *values, size_t count, size_t inner, double tolerance)
{
    const op_value *all = &values[count];
    for (size_t k = 0; k < count; k++) {
        for (size_t i = 0; i < values[k].count; i++) {
            op_cell own = values[k].cells[i],
                    shared = all->cells[inner ? (i / inner * count + k) * inner + i % inner : i];
            if (cell_order(all->dtype, own, shared) &&
                !(value_is_float(all) && fabs(own.real - shared.real) <= tolerance))
                return false;
        }
    }
    return true;
}

/* A tensor inside the model may have the batch on any axis, or merged into one. */
static batch_state state_of(const op_value *values, size_t count)
{
    const op_value *all = &values[count];
    double largest = 0;
    for (size_t k = 0; k < count; k++)
        if (values[k].count != values[0].count)
            return COLLAPSED;
    for (size_t i = 0; value_is_float(all) && i < all->count; i++)
        largest = fabs(all->f64[i]) < 1e4 ? fmax(largest, fabs(all->f64[i])) : largest;
    if (all->count == values[0].count)
        return lies_in_turns(values, count, 0, 1e-6 * largest) ? APART : COLLAPSED;
    if (all->count != count * values[0].count)
        return COLLAPSED;
    for (int axis = 0; axis < all->rank; axis++) {
        size_t size = (size_t)all->dims[axis] / MAX(count, 1);
        for (size_t part = size; part > 0 && (size_t)all->dims[axis] == size * count; part--)
            if (size % part == 0 &&
                lies_in_turns(values, count, part * op_count(all, axis + 1, all->rank),
                              1e-6 * largest))
                return APART;
    }
    return MIXED;
}

static plumb_error *tensor_state(const batch_run *r, const char *name, batch_state *out)
{
    op_value values[MOST_SAMPLES + 1] = {0};
    plumb_error *err = NULL;
    bool all = true;
    for (size_t k = 0; k <= r->count && !err; k++) {
        const plumb_tensor *tensor = plumb_tensors_find(r->outputs[k], name);
        all &= tensor != NULL;
        if (tensor && !(err = value_from_tensor(tensor, &values[k])))
            err = value_widen(&values[k]);
    }
    *out = !err && all ? state_of(values, r->count) : COLLAPSED;
    values_release(values, COUNT_OF(values));
    return err;
}

/* Back from a tensor, through those that are not apart, to the first. With `through_integers` it
 * also goes through integers that look apart, since they can agree by chance. */
static plumb_error *trace_back(const batch_run *r, const op_slot *slot, bool through_integers,
                               const op_slot **out, batch_state *state)
{
    TRY(tensor_state(r, slot->name, state));
    *out = *state ? slot : NULL;
    for (const op_slot *next = slot; next;) {
        const op_step *step = next->producer;
        const op_slot *integers = NULL;
        next = NULL;
        for (size_t i = 0; step && !next && i < step_read_count(step); i++) {
            const op_slot *read = step_read(step, i);
            batch_state found;
            if (!read || !(read->depends & ON_DATA) || !read->producer)
                continue;
            const plumb_tensor *tensor = plumb_tensors_find(r->outputs[0], read->name);
            TRY(tensor_state(r, read->name, &found));
            bool real = tensor && dtype_of(tensor->dtype)->kind == KIND_FLOAT;
            if (*out ? found != APART : found == MIXED && real) {
                *out = next = read;
                *state = found;
            } else if (tensor && !real) {
                integers = read;
            }
        }
        next = next || *out || !through_integers ? next : integers;
    }
    return NULL;
}

typedef struct {
    bool differs, varies;
    double distance;
} output_verdict;

static plumb_error *judge_output(const batch_run *r, const char *name, output_verdict *out)
{
    const plumb_tensor *all = plumb_tensors_find(r->outputs[r->count], name);
    const plumb_criteria *criteria = r->b->options.criteria;
    plumb_criteria *usual;
    *out =
        (output_verdict){!all || !all->rank || (size_t)all->dims[0] != r->count, .distance = NAN};
    if (out->differs)
        return NULL;
    TRY(criteria_new_in(&r->b->pool, &usual));
    TRY(criteria_accept_non_finite(usual));
    TRY(plumb_criteria_set(usual, NULL, PLUMB_ATOL, 0));
    TRY(criteria_by_scale(usual, name, all, 1e-5));
    for (size_t k = 0; k < r->count; k++) {
        const plumb_tensor *alone = plumb_tensors_find(r->outputs[k], name);
        plumb_diff diff = {sizeof diff};
        plumb_tensor *row;
        TRY(row_of(&r->b->pool, all, k, &row));
        TRY(tensor_compare_strictly(row, alone, criteria ? criteria : usual, name, &diff));
        out->differs |= !diff.passed;
        out->distance = fmax(out->distance, diff.max_abs_diff);
        TRY(plumb_tensor_compare(plumb_tensors_find(r->outputs[0], name), alone, usual, name,
                                 &diff));
        out->varies |= !diff.passed;
    }
    return NULL;
}

static plumb_error *run_inside(batch_run *r)
{
    plumb_error *refusal = NULL;
    plumb_model *marked;
    TRY(model_copy_in(&r->b->pool, r->b->model, &marked));
    TRY(plumb_model_mark_outputs(marked, &(plumb_marks){sizeof(plumb_marks), true}));
    TRY(run_all(r, r->b->options.runner ? r->b->options.runner : "ref", marked, &refusal));
    return refusal;
}

static plumb_error *blame(const batch_run *inside, const op_slot *output, output_verdict verdict)
{
    const op_slot *first;
    batch_state state;
    buffer effect = {0};
    TRY(trace_back(inside, output, !verdict.differs, &first, &state));
    if (!first && !verdict.differs)
        return NULL;
    first = first ? first : output;
    if (verdict.differs && !isnan(verdict.distance))
        buffer_printf(&effect, ", and the output '%s' differs by up to %.3g", output->name,
                      verdict.distance);
    else if (verdict.differs)
        buffer_printf(&effect,
                      ", and the output '%s' is not a row for each sample as it would be alone",
                      output->name);
    plumb_error *err =
        findings_add(inside->b->findings, PLUMB_FINDING_FAULT, "run", first->producer,
                     "it %s: '%s' is not in a batch of %zu what it is for each sample alone%s",
                     state == COLLAPSED ? "collapses the batch" : "mixes the samples", first->name,
                     inside->count, buffer_text(&effect));
    buffer_free(&effect);
    return err;
}

static plumb_error *samples_differ(const batch_run *r, bool *out)
{
    const plumb_tensors *first = r->inputs[0];
    plumb_criteria *exact;
    TRY(criteria_new_in(&r->b->pool, &exact));
    TRY(criteria_accept_non_finite(exact));
    TRY(plumb_criteria_set(exact, NULL, PLUMB_ATOL, 0));
    *out = false;
    for (size_t k = 1; k < r->count; k++) {
        for (size_t i = 0; i < first->names.count && !*out; i++) {
            plumb_diff diff = {sizeof diff};
            TRY(tensor_compare_strictly(plumb_tensors_find(r->inputs[k], first->names.items[i]),
                                        first->values.items[i], exact, NULL, &diff));
            *out = !diff.passed;
        }
    }
    return NULL;
}

static plumb_error *note_unchanging_outputs(batch_check *b, const name_list *unchanging)
{
    buffer text = {0};
    if (!unchanging->count)
        return NULL;
    text_list(&text, names_of(unchanging), 3);
    buffer_puts(&text, " came out the same for every sample, so mixing would not show there; give "
                       "real inputs with --load-inputs");
    if (b->options.strict)
        return buffer_to_error(&text, PLUMB_INVALID);
    plumb_error *err =
        findings_add(b->findings, PLUMB_FINDING_WARNING, "run", NULL, "%s", buffer_text(&text));
    buffer_free(&text);
    return err;
}

static plumb_error *judge_outputs(batch_run *r)
{
    batch_check *b = r->b;
    batch_run inside = {0};
    name_list unchanging = {0};
    bool distinct;
    TRY(samples_differ(r, &distinct));
    for (size_t i = 0; i < b->program->main->outputs.count; i++) {
        const op_slot *output = b->program->main->outputs.items[i];
        const plumb_tensor *first = plumb_tensors_find(r->outputs[0], output->name);
        output_verdict verdict;
        if (output->depends & ON_CHANCE || !first)
            return plumb_error_new(PLUMB_UNSUPPORTED,
                                   "the output '%s' is %s, so a batch cannot be compared with its "
                                   "samples; cut it off with `surgeon extract`",
                                   output->name, first ? "random" : "no tensor");
        TRY(judge_output(r, output->name, &verdict));
        bool coarse = dtype_of(first->dtype)->kind != KIND_FLOAT;
        if (!verdict.varies && !verdict.differs && !(coarse && distinct))
            TRY(LIST_ADD(&b->pool, &unchanging, output->name));
        if (!inside.b && (verdict.differs || coarse)) {
            inside = *r;
            TRY(run_inside(&inside));
        }
        if (verdict.differs || coarse)
            TRY(blame(&inside, output, verdict));
    }
    for (size_t i = 0; i < b->program->main->outputs.count && plumb_findings_passed(b->findings);
         i++) {
        const op_slot *output = b->program->main->outputs.items[i],
                      *pooled = b->pooled[output->index];
        if (pooled)
            return findings_add(b->findings, PLUMB_FINDING_FAULT, "shapes", pooled->producer,
                                "it collapses the batch: all samples go into '%s', and the output "
                                "'%s' depends on that, though it came out the same on these inputs",
                                pooled->name, output->name);
    }
    if (unchanging.count == b->program->main->outputs.count && plumb_findings_passed(b->findings))
        return error_invalid("every sample gets the same answer, so mixing would not show; give "
                             "real inputs with --load-inputs");
    if (!plumb_findings_passed(b->findings))
        return NULL;
    TRY(note_unchanging_outputs(b, &unchanging));
    return findings_add(b->findings, PLUMB_FINDING_INFO, "run", NULL,
                        "a batch of %zu gives each sample the answer that it gets alone", r->count);
}

static plumb_error *check_criteria_names(batch_check *b)
{
    plumb_names named = criteria_outputs(b->options.criteria);
    name_map outputs = {0};
    for (size_t i = 0; i < b->model->output_names.count; i++)
        TRY(map_set(&b->pool, &outputs, b->model->output_names.items[i], i));
    for (size_t i = 0; i < named.count; i++)
        if (map_get_any_port(&outputs, named.items[i]) == NOT_FOUND)
            return error_unknown_name("output", named.items[i], plumb_model_outputs(b->model));
    return NULL;
}

plumb_error *batch_compare(batch_check *b)
{
    batch_run r = {b};
    plumb_error *refusal = NULL;
    TRY(check_criteria_names(b));
    TRY(make_samples(&r));
    TRY(batch_check_sizes(b, r.inputs[0]));
    if (!plumb_findings_passed(b->findings))
        return NULL;
    TRY(run_all(&r, b->options.runner ? b->options.runner : "ref", b->model, &refusal));
    if (!refusal)
        return judge_outputs(&r);
    plumb_error *err = explain_refusal(&r, plumb_error_message(refusal));
    plumb_error_free(refusal);
    return err;
}
