#include "debug/survey.h"

#include <math.h>

#include "debug/part.h"
#include "debug/rounding.h"
#include "debug/watch.h"

/* A mask's stand-in for infinity, which lowering turns into the type's largest number. */
static const double STAND_IN = 1e30;
static const double URGENT = 1e6;
enum { AMPLIFIED = 8 }; /* Times the type's own error. */

typedef struct {
    layer_set *layers;
    plumb_dtype dtype;
    double highest, smallest_normal;
} surveyor;

static bool is_float32(const op_value *value)
{
    return value->kind == VALUE_TENSOR && value->dtype == PLUMB_FLOAT32 && value_is_constant(value);
}

static void magnitudes(const op_value *value, double *least, double *most)
{
    op_cell cells[TENSOR_BLOCK];
    double low = INFINITY, high = 0;
    for (size_t done = 0; done < value->count; done += TENSOR_BLOCK) {
        size_t count = MIN(value->count - done, TENSOR_BLOCK);
        value_read(value, done, count, cells);
        for (size_t i = 0; i < count; i++) {
            double size = fabs(cells[i].real);
            low = size > 0 && size < low ? size : low;
            high = size < STAND_IN && size > high ? size : high;
        }
    }
    *least = high > 0 ? fmin(*least, low) : *least;
    *most = high > 0 ? fmax(*most, high) : *most;
}

static void round_cells(const surveyor *v, op_value *value)
{
    double most = 0;
    for (double *x = value->f64; x < value->f64 + value->count; x++) {
        most = fabs(*x) < STAND_IN ? MAX(most, fabs(*x)) : most;
        *x = fabs(*x) >= STAND_IN && isfinite(*x) ? copysign(MIN(v->highest, fabs(*x)), *x) : *x;
    }
    if (v->dtype != PLUMB_INT8)
        doubles_round(v->dtype, value->f64, value->count);
    for (size_t i = 0; v->dtype == PLUMB_INT8 && most > 0 && i < value->count; i++)
        value->f64[i] = rint(value->f64[i] * 127 / most) * most / 127;
}

static plumb_error *rounded_copy(const surveyor *v, const op_value *value, op_value *out)
{
    value_release(out);
    *out = value_type(value);
    TRY(value_allocate(out));
    value_read(value, 0, value->count, out->cells);
    round_cells(v, out);
    return NULL;
}

static double relative_error(const op_value *found, const op_value *truth)
{
    op_cell cells[TENSOR_BLOCK];
    double wrong = 0, right = 0;
    if (!found->cells || found->count != truth->count)
        return INFINITY;
    for (size_t done = 0; done < truth->count; done += TENSOR_BLOCK) {
        size_t count = MIN(truth->count - done, TENSOR_BLOCK);
        value_read(truth, done, count, cells);
        for (size_t i = 0; i < count; i++) {
            double a = value_real(found, done + i),
                   b = value_is_float(truth) ? cells[i].real : (double)cells[i].integer;
            wrong += fabs(b) < STAND_IN ? (a - b) * (a - b) : 0;
            right += fabs(b) < STAND_IN ? b * b : 0;
        }
    }
    if (isnan(wrong))
        return INFINITY;
    return wrong > 0 ? sqrt(wrong / (right > 0 ? right : wrong)) : 0;
}

/* Computes the node again from rounded inputs. One that only moves values would round them once. */
static plumb_error *lowered_error(const surveyor *v, op_frame *frame, const op_call *done,
                                  double *out)
{
    bool moves = done->step->flags & (OP_MOVES | OP_VIEW);
    op_call c;
    TRY(frame_call(frame, done->step, done->scratch, &c));
    for (size_t i = 0; !moves && i < (v->dtype == PLUMB_INT8 ? 2 : c.inputs); i++)
        if (is_float32(&done->in[i]) && (!i || !step_is(c.step, "Resize")))
            TRY(rounded_copy(v, &done->in[i], &c.in[i]));
    plumb_error *err = moves ? NULL : op_run(&c);
    if (err && !error_is_out_of_memory(err)) {
        plumb_error_free(err);
        return NULL;
    }
    TRY(err);
    if (is_float32(done->out) && v->dtype != PLUMB_INT8) {
        op_value *rounded;
        TRY(values_new(done->scratch, 1, &rounded));
        TRY(rounded_copy(v, moves ? done->out : c.out, rounded));
        c.out = rounded;
    }
    if (done->out->kind == VALUE_TENSOR && dtype_is_real(done->out->dtype))
        *out = fmax(*out, relative_error(c.out, done->out));
    return NULL;
}

static plumb_error *watch(void *context, op_frame *frame, op_call *c, bool after)
{
    const surveyor *v = context;
    const op_step *step = c->step;
    size_t place = after && step->out.count && step->out.items[0]
                       ? map_get(&v->layers->places, step->out.items[0]->name)
                       : NOT_FOUND;
    if (place == NOT_FOUND || !step->def || step->bodies.count)
        return NULL;
    layer *l = &v->layers->list.items[place];
    for (size_t i = 0; i < c->inputs + c->outputs; i++) {
        const op_value *value = i < c->inputs ? &c->in[i] : &c->out[i - c->inputs];
        double least = NAN, most = NAN;
        if (!is_float32(value) ||
            (i < c->inputs && !step->in.items[i]->depends && value->count > OP_SMALL))
            continue;
        magnitudes(value, &least, &most);
        l->faintest = fmin(l->faintest, most);
        l->least = i < c->inputs ? l->least : fmin(l->least, least);
        *(i < c->inputs ? &l->most_read : &l->most) =
            fmax(i < c->inputs ? l->most_read : l->most, most);
    }
    return step->flags & OP_RANDOM ? NULL : lowered_error(v, frame, c, &l->error);
}

static plumb_error *explain(plumb_diagnosis *d, const surveyor *v, layer *l)
{
    const char *type = plumb_dtype_name(v->dtype);
    double unit = unit_roundoff(v->dtype);
    l->urgency = isnan(l->error) ? 0 : MIN(l->error, URGENT / 2);
    l->reason = "rounding";
    if (v->dtype != PLUMB_INT8 && (l->most > v->highest || l->most_read > v->highest)) {
        l->reason = "overflow";
        l->urgency = URGENT;
        return diagnosis_say(d, &l->detail, "%s %.3g, and %s ends at %.5g",
                             l->most > v->highest ? "its result reaches" : "it is given up to",
                             l->most > v->highest ? l->most : l->most_read, type, v->highest);
    }
    if (isnan(l->error))
        return diagnosis_say(d, &l->detail, "its own error was not measured");
    if (v->dtype == PLUMB_INT8)
        return diagnosis_say(d, &l->detail, "quantizing its inputs puts its result off by %.2g%%",
                             100 * l->error);
    if (l->error <= AMPLIFIED * unit)
        return diagnosis_say(
            d, &l->detail,
            "its error of %.2g is no more than usual for %s, and counts at this tolerance",
            l->error, type);
    l->reason = l->faintest < v->smallest_normal || l->error > 1e3 ? "underflow" : "cancellation";
    if (l->faintest < v->smallest_normal)
        return diagnosis_say(d, &l->detail,
                             "one of its tensors stays below %.3g, and %s loses digits below %.3g",
                             l->faintest, type, v->smallest_normal);
    if (l->error > 1e3)
        return diagnosis_say(
            d, &l->detail, "small values that it is given become 0 in %s, and its result infinite",
            type);
    return diagnosis_say(d, &l->detail,
                         "it turns the rounding of its inputs into an error of %.2g, %.0f times "
                         "what is usual for %s",
                         l->error, l->error / unit, type);
}

static layer *layer_of(const surveyor *v, const op_step *step)
{
    size_t place = step && step->out.count && step->out.items[0]
                       ? map_get(&v->layers->places, step->out.items[0]->name)
                       : NOT_FOUND;
    return place == NOT_FOUND ? NULL : &v->layers->list.items[place];
}

/* Keeping a node does no good if what it is given has been rounded already, so the nodes before one
 * that magnifies errors come next in line. */
static plumb_error *pass_back(plumb_diagnosis *d, const surveyor *v, const op_block *block)
{
    for (size_t i = block->steps.count; i-- > 0;) {
        const op_step *step = block->steps.items[i];
        const layer *l = layer_of(v, step);
        for (size_t b = 0; b < step->bodies.count; b++)
            TRY(pass_back(d, v, step->bodies.items[b]));
        if (!l || l->urgency >= URGENT || strcmp(l->reason, "rounding") == 0)
            continue;
        double share = step->flags & (OP_MOVES | OP_VIEW) || l->urgency == l->error ? 0.99 : 0.5;
        for (size_t k = 0; k < step->in.count; k++) {
            layer *before = step->in.items[k] ? layer_of(v, step->in.items[k]->producer) : NULL;
            if (!before || before->urgency >= share * l->urgency)
                continue;
            before->urgency = share * l->urgency;
            if (strcmp(before->reason, "rounding") != 0)
                continue;
            before->reason = l->reason;
            TRY(diagnosis_say(d, &before->detail,
                              "it feeds '%s', which needs all the digits of what it is given",
                              l->node));
        }
    }
    return NULL;
}

plumb_error *survey_layers(search *s, const plumb_model *model, const plumb_data *inputs,
                           plumb_dtype dtype, layer_set *layers)
{
    surveyor v = {layers, dtype, INFINITY, ldexp(1, 1 - dtype_of(dtype)->bias)};
    const plumb_tensors *given;
    long double lowest, highest;
    part_source source;
    plumb_error *err = NULL;
    dtype_limits(dtype, &lowest, &highest);
    v.highest = dtype == PLUMB_INT8 ? INFINITY : (double)highest;
    TRY(source_open(&s->pool, model, &source));
    for (size_t i = 0; i < source.program->steps.count; i++) {
        const op_step *step = source.program->steps.items[i];
        layer *l = layer_of(&v, step);
        if (l)
            *l = (layer){l->id, l->node, l->op, source.depths[step->out.items[0]->index], NAN, NAN,
                         NAN,   NAN,     NAN};
    }
    for (size_t i = 0; !err && (given = plumb_data_iteration(inputs, 0, i)); i++)
        err = run_watched(source.program, given, &s->running, watch, &v);
    if (err && (error_is_out_of_memory(err) || plumb_error_code(err) == PLUMB_STOPPED))
        return err;
    if (err)
        observe_log(
            s->observer, PLUMB_LOG_WARNING,
            "The reference cannot run all of the model, so the search has less to go by: %s",
            plumb_error_message(err));
    plumb_error_free(err);
    for (size_t i = 0; i < layers->list.count; i++)
        TRY(explain(s->d, &v, &layers->list.items[i]));
    return pass_back(s->d, &v, source.program->main);
}
