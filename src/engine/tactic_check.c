/* Checking each tactic against the reference, on the values that its layer really gets. */
#include <math.h>

#include "base/text.h"
#include "compare/summary.h"
#include "engine/plan.h"
#include "engine/tune.h"
#include "runner/exchange.h"
#include "verify/tolerance.h"

enum { BLOCK = 1024 };

typedef struct {
    arena pool;
    tuning *t;
    interpreter truth;
    size_t tactics, layers; /* That were checked. */
    name_list unchecked;
} checking;

/* Of a tensor's size, how far rounding can take an element: a long sum in float32, or a few
 * roundings in a narrower type. A quantized value can fall on either side of a tie. */
static double share_of(const plumb_engine *e, const layer *l, const op_frame *frame)
{
    /* Tensor cores keep some 14 bits of a sum of float8 products. */
    bool coarse = l->form.kind <= PLUMB_LAYER_ATTENTION &&
                  (dtype_is_float8(l->dtype) || (e->info.tf32 && l->dtype == PLUMB_FLOAT32));
    double share = coarse ? 5e-3 : 1e-4;
    for (size_t i = 0; i < l->steps.count; i++) {
        plumb_dtype dtype = frame->values[l->steps.items[i]->out.items[0]->index].dtype;
        share = fmax(share, dtype == PLUMB_FLOAT16 ? 5e-3 : dtype == PLUMB_BFLOAT16 ? 4e-2 : 0);
    }
    return share;
}

static double number_of(const op_value *value, op_cell cell)
{
    return value_is_float(value) ? cell.real : (double)cell.integer;
}

/* Raises *size to the value's, and sets *counts if it has a number at all. */
static plumb_error *measure(const op_value *value, double *size, bool *counts)
{
    non_finite_count invalid = {0};
    plumb_tensor *tensor;
    double scale = 0;
    TRY(value_to_tensor(value, value->dtype, &tensor));
    plumb_error *err = tensor_scale(tensor, &scale);
    if (!err)
        err = tensor_count_non_finite(tensor, &invalid);
    *counts = invalid.nans < tensor->count;
    *size = fmax(*size, scale);
    plumb_tensor_free(tensor);
    return err;
}

/* The error of the element that is furthest past what is allowed, or 0. */
static double excess_error(const op_value *found, const op_value *expected, double share,
                           double floor)
{
    op_cell a[BLOCK], b[BLOCK];
    double worst = 0;
    for (size_t done = 0; done < expected->count; done += BLOCK) {
        size_t count = MIN(BLOCK, expected->count - done);
        value_read(found, done, count, a);
        value_read(expected, done, count, b);
        for (size_t i = 0; i < count; i++) {
            double x = number_of(found, a[i]), y = number_of(expected, b[i]), error = fabs(x - y);
            if (a[i].integer == b[i].integer || (isnan(x) && isnan(y)) ||
                (isfinite(y) && error <= floor + share * fabs(y) && (floor || share)))
                continue;
            worst = fmax(worst, isnan(error) ? INFINITY : fmax(error, 0x1p-1000));
        }
    }
    return worst;
}

static plumb_error *report(checking *c, const layer *l, const plumb_tactic *tactic, double error,
                           double allowed)
{
    plumb_engine *e = c->t->e;
    buffer text = {0};
    buffer_puts(&text, "The tactic ");
    tactic_phrase(&text, tactic);
    buffer_printf(&text,
                  " is wrong for the layer '%s', and is dropped: it is off by %.3g, where rounding "
                  "explains %.3g",
                  l->name, error, allowed);
    const char *said = buffer_finish(&text, &e->pool);
    TRY(said ? LIST_ADD(&e->pool, &e->wrong_tactics, said) : error_no_memory());
    observe_log(e->options.observer, PLUMB_LOG_WARNING, "%s", said);
    return NULL;
}

static plumb_error *check_tactic(checking *c, layer *l, const plumb_tactic *tactic, double share,
                                 double floor)
{
    layer_choice *choice = &l->choices[c->t->profile];
    op_value found = {0};
    stage *s;
    plumb_error *err = stage_of_layer(c->t->e, l, tactic, &c->truth.frame, &s);
    if (!err)
        err = stage_run_alone(s, layer_output(l), &found);
    double error =
        err ? 0
            : excess_error(&found, &c->truth.frame.values[layer_output(l)->index], share, floor);
    stage_free(s);
    value_release(&found);
    if (err && plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return err;
    c->tactics += !err;
    plumb_error_free(err);
    if (error == 0)
        return NULL;
    for (size_t i = 0; i < choice->count; i++)
        if (same_tactic(&choice->offered[i], tactic->implementation, tactic->tactic))
            choice->seconds[i] = INFINITY;
    TRY(LIST_ADD(&c->t->e->pool, &choice->wrong, *tactic));
    return report(c, l, tactic, error, floor);
}

/* The device is asked anew, since only now are the shapes known that the data decides. */
static plumb_error *check_layer(checking *c, layer *l, arena *scratch)
{
    op_frame *frame = &c->truth.frame;
    const op_value *expected = &frame->values[layer_output(l)->index];
    const plumb_tactic *tactics;
    plumb_layer described;
    double size = 0;
    bool counts;
    size_t count;
    TRY(layer_describe(l, frame, scratch, &described, &counts));
    /* What cancels in a sum, or an activation cuts off, leaves its rounding behind. */
    if (counts && l->form.kind <= PLUMB_LAYER_MATMUL)
        TRY(measure(&frame->values[l->head->out.items[0]->index], &size, &counts));
    if (counts)
        TRY(measure(expected, &size, &counts));
    if (!counts)
        return LIST_ADD(&c->pool, &c->unchecked, l->name);
    bool quantizes = step_is(l->root, "QuantizeLinear");
    double share = dtype_is_float8(expected->dtype) ? 0.25
                   : value_is_float(expected)       ? share_of(c->t->e, l, frame)
                                                    : 0;
    double floor = quantizes ? (share > 0 ? 0x1p-9 : 1) : share > 0 ? share * size + 1e-30 : 0;
    TRY(device_tactics(c->t->e, scratch, &described, &tactics, &count));
    c->layers += count > 0;
    for (size_t i = 0; i < count; i++)
        TRY(check_tactic(c, l, &tactics[i], share, floor));
    return NULL;
}

static plumb_error *run_step(checking *c, const op_step *step)
{
    const plumb_engine *e = c->t->e;
    layer *l = e->owners[step->index];
    arena scratch = {0};
    /* A quantized weight that the layer takes as it is has not been computed. */
    for (size_t i = 0; step == l->head && i < l->steps.count; i++)
        if (!step_varies(e, l->steps.items[i]))
            TRY(interpreter_run_step(&c->truth, l->steps.items[i]));
    TRY(interpreter_run_step(&c->truth, step));
    plumb_error *err =
        step == l->root && l->role == ROLE_DEVICE ? check_layer(c, l, &scratch) : NULL;
    arena_free(&scratch);
    for (size_t i = 0; step == l->root && i < l->steps.count; i++) {
        for (size_t k = 0; k < step_read_count(l->steps.items[i]); k++) {
            const op_slot *slot = step_read(l->steps.items[i], k);
            if (slot && e->last_use[slot->index] == e->places[step->index] + 1)
                value_release(&c->truth.frame.values[slot->index]);
        }
    }
    return err;
}

static plumb_error *feed(checking *c, const plumb_tensors *inputs, op_value *values)
{
    const plumb_engine *e = c->t->e;
    values_release(values, e->inputs.count);
    for (size_t i = 0; i < e->inputs.count; i++)
        TRY(value_from_input(&c->pool, inputs, e->inputs.items[i].slot, &values[i]));
    return NULL;
}

/* The user's first if it has the usual shapes, at which the tactics are offered, and else drawn. */
static plumb_error *choose_inputs(checking *c, op_value **out)
{
    plumb_engine *e = c->t->e;
    const plumb_data *samples = e->hints.samples;
    plumb_data *drawn;
    TRY(values_new(&c->pool, e->inputs.count, out));
    for (size_t i = 0; samples && i < plumb_data_iteration_count(samples, 0); i++) {
        bool usual = true;
        TRY(feed(c, plumb_data_iteration(samples, 0, i), *out));
        for (size_t k = 0; k < e->inputs.count; k++) {
            const op_value *a = &(*out)[k],
                           *b = inferred_value(c->t->found, e->inputs.items[k].slot);
            usual &= !input_is_tensor(&e->inputs.items[k]) ||
                     (a->rank == b->rank &&
                      memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0);
        }
        if (usual)
            return NULL;
    }
    TRY(profile_inputs(e, &c->pool, c->t->profile, BOUND_OPT, e->hints.drawing, &drawn));
    return feed(c, plumb_data_iteration(drawn, 0, 0), *out);
}

static void conclude(const checking *c)
{
    const plumb_observer *observer = c->t->e->options.observer;
    size_t count = c->unchecked.count;
    buffer text = {0};
    observe_log(observer, PLUMB_LOG_INFO,
                "Checked %zu tactic%s of %zu layer%s against the reference", c->tactics,
                text_plural(c->tactics), c->layers, text_plural(c->layers));
    text_list(&text, names_of(&c->unchecked), 3);
    if (count)
        observe_log(
            observer, PLUMB_LOG_WARNING,
            "The tactics of %s are not checked, since the values there are empty or NaN; give "
            "real inputs of the opt shapes with --load-inputs",
            buffer_text(&text));
    buffer_free(&text);
}

static plumb_error *check_all(checking *c)
{
    plumb_engine *e = c->t->e;
    const step_list *steps = engine_steps(e);
    op_value *inputs;
    TRY(choose_inputs(c, &inputs));
    TRY(engine_open_interpreter(e, &c->pool, &c->truth));
    for (size_t i = 0; i < e->program->slots.count; i++)
        c->truth.frame.values[i] = value_retain(&e->constants.frame.values[i]);
    for (size_t i = 0; i < e->inputs.count; i++)
        frame_put(&c->truth.frame, e->inputs.items[i].slot, &inputs[i]);
    for (size_t i = 0; i < steps->count; i++) {
        TRY(error_if_stopped(e->options.stop));
        observe_progress(e->options.observer, "Verifying tactics", i, steps->count);
        if (step_varies(e, steps->items[i]))
            TRY(step_error(run_step(c, steps->items[i]), steps->items[i]));
    }
    conclude(c);
    return NULL;
}

plumb_error *check_tactics(tuning *t)
{
    checking c = {.t = t};
    plumb_error *err = check_all(&c);
    arena_free(&c.pool);
    return plumb_error_wrap(err, "verifying tactics");
}
