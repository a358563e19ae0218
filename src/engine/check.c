/* Checking each tactic against the reference, on the values that its layer really gets. */
#include <math.h>

#include "engine/plan.h"
#include "engine/tune.h"
#include "runner/exchange.h"

enum { BLOCK = 1024 };

typedef struct {
    arena pool;
    tuning *t;
    interpreter truth;
} checking;

/* Of a tensor's size, how far rounding can take an element: a long sum in float32, or a few
 * roundings in a narrower type. A quantized value can fall on either side of a tie. */
static double share_of(const layer *l, const op_frame *frame)
{
    double share = 1e-4;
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

/* A mask's stand-in for minus infinity would excuse any error beside it. */
static double size_of(const op_value *value)
{
    op_cell cells[BLOCK];
    double size = 0;
    for (size_t done = 0; done < value->count; done += BLOCK) {
        value_read(value, done, MIN(BLOCK, value->count - done), cells);
        for (size_t i = 0; i < MIN(BLOCK, value->count - done); i++)
            if (fabs(number_of(value, cells[i])) < 1e4)
                size = fmax(size, fabs(number_of(value, cells[i])));
    }
    return size;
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

static plumb_error *check_layer(checking *c, layer *l)
{
    layer_choice *choice = &l->choices[c->t->profile];
    const op_frame *frame = &c->truth.frame;
    const op_value *expected = &frame->values[layer_output(l)->index];
    double share = value_is_float(expected) ? share_of(l, frame) : 0, size = 0;
    /* What cancels in a sum, or an activation cuts off, leaves its rounding behind. */
    for (size_t i = 0; share && i < l->steps.count; i++) {
        const op_value *value = &frame->values[l->steps.items[i]->out.items[0]->index];
        if (l->steps.items[i] == l->root ||
            (l->form.kind <= PLUMB_LAYER_MATMUL && l->steps.items[i] == l->head))
            size = fmax(size, size_of(value));
    }
    double floor = share ? share * size + 1e-30 : step_is(l->root, "QuantizeLinear");
    for (size_t i = 0; i < choice->count; i++) {
        op_value found = {0};
        stage *s;
        plumb_error *err = stage_of_layer(c->t->e, l, &choice->offered[i], frame, &s);
        if (!err)
            err = stage_run_alone(s, layer_output(l), &found);
        double error = err ? 0 : excess_error(&found, expected, share, floor);
        stage_free(s);
        value_release(&found);
        if (err && plumb_error_code(err) != PLUMB_UNSUPPORTED)
            return err;
        plumb_error_free(err);
        if (error > 0)
            TRY(report(c, l, &choice->offered[i], error, floor));
        if (err || error > 0)
            choice->seconds[i] = INFINITY;
    }
    return NULL;
}

static plumb_error *run_layer(checking *c, layer *l)
{
    const plumb_engine *e = c->t->e;
    op_value *values = c->truth.frame.values;
    for (size_t i = 0; i < l->steps.count; i++)
        TRY(step_error(interpreter_run_step(&c->truth, l->steps.items[i]), l->steps.items[i]));
    if (l->choices[c->t->profile].count)
        TRY(step_error(check_layer(c, l), l->head));
    for (size_t i = 0; i < l->steps.count; i++) {
        for (size_t k = 0; k < step_read_count(l->steps.items[i]); k++) {
            const op_slot *slot = step_read(l->steps.items[i], k);
            if (slot && e->last_use[slot->index] == e->places[l->root->index] + 1)
                value_release(&values[slot->index]);
        }
    }
    return NULL;
}

/* Every value starts with its type, since a shape may be asked of one inside a later layer. */
static plumb_error *check_all(checking *c)
{
    plumb_engine *e = c->t->e;
    const plumb_tensors *inputs = e->any_shape ? e->hints.first_inputs : NULL;
    plumb_data *drawn;
    if (!inputs) {
        TRY(profile_inputs(e, &c->pool, c->t->profile, BOUND_OPT, NULL, &drawn));
        inputs = plumb_data_iteration(drawn, 0, 0);
    }
    TRY(engine_open_interpreter(e, &c->pool, &c->truth));
    for (size_t i = 0; i < e->program->main->slots.count; i++) {
        const op_slot *slot = e->program->main->slots.items[i];
        const op_value *planned = inferred_value(c->t->found, slot);
        c->truth.frame.values[slot->index] =
            e->varies[slot->index] ? value_type(planned) : value_retain(planned);
    }
    for (size_t i = 0; i < e->inputs.count; i++)
        TRY(value_from_input(&c->pool, inputs, e->inputs.items[i].slot,
                             &c->truth.frame.values[e->inputs.items[i].slot->index]));
    for (size_t i = 0; i < e->layers.count; i++) {
        observe_progress(e->options.observer, "Verifying tactics", i, e->layers.count);
        TRY(run_layer(c, e->layers.items[i]));
    }
    return NULL;
}

plumb_error *check_tactics(tuning *t)
{
    checking c = {.t = t};
    plumb_error *err = check_all(&c);
    arena_free(&c.pool);
    return plumb_error_wrap(err, "verifying tactics");
}
