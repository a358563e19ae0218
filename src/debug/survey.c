/* A node is urgent by its own error times what the rest of the graph makes of such an error. The
 * second comes from each node's gain, which is how much of a small error in an input it hands on.
 */
#include "debug/survey.h"

#include <math.h>

#include "debug/part.h"
#include "debug/rounding.h"
#include "debug/watch.h"
#include "verify/stopped.h"

/* A mask's stand-in for infinity, which lowering turns into the type's largest number. */
static const double STAND_IN = 1e30;
static const double URGENT = 1e6;
enum { AMPLIFIED = 8, MOST_GAIN = 10000 }; /* The first is times the type's own error. */

typedef struct {
    layer_set *layers;
    plumb_dtype dtype;
    double highest, smallest_normal;
    double **gains;  /* For each step and input. NaN until it has been measured. */
    double *weights; /* For each slot: the square of the gain from it to the outputs. */
    const layer *
        *magnifiers; /* For each slot: a layer after it that needs all its digits, or NULL. */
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

static plumb_error *rounded_copy(const op_value *value, plumb_dtype dtype, op_value *out)
{
    long double lowest, highest;
    double most = 0;
    value_release(out);
    *out = value_type(value);
    TRY(value_allocate(out));
    value_read(value, 0, value->count, out->cells);
    dtype_limits(dtype == PLUMB_INT8 ? PLUMB_FLOAT32 : dtype, &lowest, &highest);
    for (double *x = out->f64, largest = (double)highest; x < out->f64 + out->count; x++) {
        most = fabs(*x) < STAND_IN ? MAX(most, fabs(*x)) : most;
        *x = fabs(*x) >= STAND_IN && isfinite(*x) ? copysign(MIN(largest, fabs(*x)), *x) : *x;
    }
    if (dtype != PLUMB_INT8)
        doubles_round(dtype, out->f64, out->count);
    for (size_t i = 0; dtype == PLUMB_INT8 && most > 0 && i < out->count; i++)
        out->f64[i] = rint(out->f64[i] * 127 / most) * most / 127;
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

static bool only_moves(const op_step *step)
{
    return step->flags & (OP_MOVES | OP_VIEW) || step_is(step, "Identity");
}

static bool can_round(const op_call *c, size_t input)
{
    return is_float32(&c->in[input]) && (!input || !step_is(c->step, "Resize"));
}

/* What the node cannot compute from other inputs has no figure. */
static plumb_error *run_again(op_call *c, bool *ran)
{
    plumb_error *err = op_run(c);
    *ran = !err;
    if (error_is_out_of_memory(err))
        return err;
    plumb_error_free(err);
    return NULL;
}

/* Computes the node again from rounded inputs. One that only moves values would round them once. */
static plumb_error *lowered_error(const surveyor *v, op_frame *frame, const op_call *done,
                                  double *out)
{
    bool moves = only_moves(done->step), ran = true;
    op_value *rounded;
    op_call c;
    TRY(frame_call(frame, done->step, done->scratch, &c));
    for (size_t i = 0; !moves && i < (v->dtype == PLUMB_INT8 ? 2 : c.inputs); i++)
        if (can_round(done, i))
            TRY(rounded_copy(&done->in[i], v->dtype, &c.in[i]));
    if (!moves)
        TRY(run_again(&c, &ran));
    if (ran && is_float32(done->out) && v->dtype != PLUMB_INT8) {
        TRY(values_new(done->scratch, 1, &rounded));
        TRY(rounded_copy(moves ? done->out : c.out, v->dtype, rounded));
        c.out = rounded;
    }
    if (ran && done->out->kind == VALUE_TENSOR && dtype_is_real(done->out->dtype))
        *out = fmax(*out, relative_error(c.out, done->out));
    return NULL;
}

/* Bfloat16 gives the small error, since it has float32's range. */
static plumb_error *measure_gain(op_frame *frame, const op_call *done, size_t input, double *out)
{
    bool ran;
    op_call c;
    TRY(frame_call(frame, done->step, done->scratch, &c));
    TRY(rounded_copy(&done->in[input], PLUMB_BFLOAT16, &c.in[input]));
    double given = relative_error(&c.in[input], &done->in[input]);
    TRY(run_again(&c, &ran));
    if (ran && given > 0 && isfinite(given))
        *out = fmax(*out, MIN(relative_error(c.out, done->out) / given, MOST_GAIN));
    return NULL;
}

static layer *layer_of(const surveyor *v, const op_step *step)
{
    size_t place = step && step->out.count && step->out.items[0]
                       ? map_get(&v->layers->places, step->out.items[0]->name)
                       : NOT_FOUND;
    return place == NOT_FOUND ? NULL : &v->layers->list.items[place];
}

static void note_ranges(const op_call *c, layer *l)
{
    for (size_t i = 0; i < c->inputs + c->outputs; i++) {
        bool read = i < c->inputs;
        const op_value *value = read ? &c->in[i] : &c->out[i - c->inputs];
        double least = NAN, most = NAN;
        if (!is_float32(value) ||
            (read && !c->step->in.items[i]->depends && value->count > OP_SMALL))
            continue;
        magnitudes(value, &least, &most);
        l->faintest = fmin(l->faintest, most);
        l->least = read ? l->least : fmin(l->least, least);
        l->most = read ? l->most : fmax(l->most, most);
        l->most_read = read ? fmax(l->most_read, most) : l->most_read;
    }
}

static plumb_error *watch(void *context, op_frame *frame, op_call *c, bool after)
{
    const surveyor *v = context;
    const op_step *step = c->step;
    layer *l = layer_of(v, step);
    if (!after || !step->def || step->bodies.count)
        return NULL;
    if (l)
        note_ranges(c, l);
    if (step->flags & OP_RANDOM)
        return NULL;
    for (size_t i = 0; !only_moves(step) && is_float32(c->out) && i < c->inputs; i++)
        if (can_round(c, i) && step->in.items[i]->depends & ON_DATA &&
            step->in.items[i]->producer && isnan(v->gains[step->index][i]))
            TRY(measure_gain(frame, c, i, &v->gains[step->index][i]));
    return l ? lowered_error(v, frame, c, &l->error) : NULL;
}

static plumb_error *explain(plumb_diagnosis *d, const surveyor *v, layer *l)
{
    const char *type = plumb_dtype_name(v->dtype);
    double unit = unit_roundoff(v->dtype);

    l->reason = "rounding";
    if (v->dtype != PLUMB_INT8 && (l->most > v->highest || l->most_read > v->highest)) {
        l->reason = "overflow";
        l->urgency = URGENT + log(fmax(l->most, l->most_read));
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

static plumb_error *weigh_layer(plumb_diagnosis *d, layer *l, double weight, const layer *magnifier)
{
    if (l->urgency < URGENT)
        l->urgency = isnan(l->error) ? 0 : fmin(l->error * sqrt(weight), URGENT / 2);
    if (!magnifier || strcmp(l->reason, "rounding") != 0)
        return NULL;
    /* Keeping a node does no good if what it is given has been rounded already. */
    l->reason = magnifier->reason;
    return diagnosis_say(
        d, &l->detail, "its result goes into '%s', which needs all the digits of what it is given",
        magnifier->node);
}

static plumb_error *weigh_block(plumb_diagnosis *d, const surveyor *v, const op_block *block,
                                double weight)
{
    for (size_t i = 0; i < block->outputs.count; i++)
        v->weights[block->outputs.items[i]->index] += weight;
    for (size_t i = block->steps.count; i-- > 0;) {
        const op_step *step = block->steps.items[i];
        const layer *magnifier = NULL;
        layer *l = layer_of(v, step);
        double own = 0;
        for (size_t k = 0; k < step->out.count; k++) {
            own += step->out.items[k] ? v->weights[step->out.items[k]->index] : 0;
            magnifier = magnifier || !step->out.items[k] ? magnifier
                                                         : v->magnifiers[step->out.items[k]->index];
        }
        own = step->flags & OP_SHAPE_ONLY ? 0 : fmin(own, 1e30);
        for (size_t b = 0; b < step->bodies.count; b++)
            TRY(weigh_block(d, v, step->bodies.items[b], own));
        bool magnifies = l && l->urgency < URGENT && strcmp(l->reason, "rounding") != 0;
        if (l)
            TRY(weigh_layer(d, l, own, magnifier));
        for (size_t k = 0; k < step->in.count; k++) {
            double gain = isnan(v->gains[step->index][k]) ? 1 : v->gains[step->index][k];
            if (!step->in.items[k])
                continue;
            v->weights[step->in.items[k]->index] += own * gain * gain;
            if (magnifies || (magnifier && gain > 0.5))
                v->magnifiers[step->in.items[k]->index] = magnifies ? l : magnifier;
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
    TRY(ARENA_NEW(&s->pool, v.gains, source.program->steps.count));
    TRY(ARENA_NEW(&s->pool, v.weights, source.program->slots.count));
    TRY(ARENA_NEW(&s->pool, v.magnifiers, source.program->slots.count));
    for (size_t i = 0; i < source.program->steps.count; i++) {
        const op_step *step = source.program->steps.items[i];
        layer *l = layer_of(&v, step);
        TRY(ARENA_NEW(&s->pool, v.gains[i], step->in.count));
        for (size_t k = 0; k < step->in.count; k++)
            v.gains[i][k] = NAN;
        if (l)
            *l = (layer){l->id, l->node, l->op, source.depths[step->out.items[0]->index], NAN, NAN,
                         NAN,   NAN,     NAN};
    }
    for (size_t i = 0; !err && (given = plumb_data_iteration(inputs, 0, i)); i++)
        err = run_watched(source.program, given, &s->running, watch, &v, NULL);
    if (error_ends_check(err))
        return err;
    if (err)
        observe_log(
            s->observer, PLUMB_LOG_WARNING,
            "The reference cannot run all of the model, so the search has less to go by: %s",
            plumb_error_message(err));
    plumb_error_free(err);
    for (size_t i = 0; i < layers->list.count; i++)
        TRY(explain(s->d, &v, &layers->list.items[i]));
    return weigh_block(s->d, &v, source.program->main, 1);
}
