/* One trial: the suspect runs a group on true values, and each result is held against what rounding
 * could have made of it. */
#include <math.h>

#include "debug/blame.h"

enum {
    MARGIN = 4,        /* Over the noise, which is one draw. */
    FEW = 64,          /* Elements. */
    BLIND_MARGIN = 32, /* Over plain rounding, where the reference cannot measure the noise. */
};

static const double BLIND_QUANTIZING = 0.25, ALL_NOISE = 0.125;

/* One draw of noise says little of a few elements, and may miss a tie. Those get the further ones.
 */
static const struct {
    double boost;
    bool for_ties, rounds, one_sided;
} draws[] = {
    {1}, {1}, {1}, {2, true}, {4, true}, {4, true}, {1, true, true}, {1, .one_sided = true}};

verdict verdict_at(const trial *t, size_t index)
{
    verdict v;
    memcpy(&v, (const char *)t->result.figures.items + index * sizeof v, sizeof v);
    return v;
}

op_slot *verdict_slot(const hunt *h, verdict v)
{
    const slot_list *slots = &suspect_of(h)->program->slots;
    op_slot *slot =
        v.slot >= 0 && v.slot < (double)slots->count ? slots->items[(size_t)v.slot] : NULL;
    return slot && slot->producer ? slot : NULL;
}

void note_errors(const hunt *h, const trial *t)
{
    for (size_t i = 0; h->errors && i < verdict_count(t); i++)
        if (verdict_slot(h, verdict_at(t, i)))
            h->errors[verdict_slot(h, verdict_at(t, i))->index] = verdict_at(t, i).error;
}

bool trial_shows_fault(const hunt *h, const trial *t)
{
    return outcome_of(t) != TRIAL_GOOD &&
           (outcome_of(t) != TRIAL_REFUSED || h->failure == TRIAL_REFUSED);
}

/* Adds the nodes between the units. Marks in *read what the part's own nodes use the values of. */
static plumb_error *close_steps(arena *pool, const group *g, part *p, bool **read)
{
    const op_program *program = suspect_of(g->h)->program;
    bool *taken;
    TRY(ARENA_NEW(pool, taken, program->steps.count));
    TRY(ARENA_NEW(pool, *read, program->slots.count));
    for (size_t i = 0; i < g->units.count; i++) {
        taken[g->units.items[i]->index] = true;
        TRY(LIST_ADD(pool, &p->steps, g->units.items[i]));
    }
    for (size_t i = 0; i < p->steps.count; i++) {
        const op_step *step = p->steps.items[i];
        for (size_t k = 0; k < step_read_count(step); k++) {
            const op_slot *slot = step_read(step, k);
            if (!slot || !slot->producer || slot_is_constant(slot))
                continue;
            (*read)[slot->index] |= !(step->flags & OP_SHAPE_ONLY);
            if (g->h->cut[slot->index] || taken[slot->producer->index])
                continue;
            taken[slot->producer->index] = true;
            TRY(LIST_ADD(pool, &p->steps, slot->producer));
        }
    }
    source_sort(suspect_of(g->h), &p->steps);
    return NULL;
}

/* A runtime may depend on the order of the model's outputs, so those keep theirs. */
static plumb_error *order_outputs(arena *pool, const op_program *program, slot_list *outputs)
{
    const slot_list *lists[] = {&program->main->outputs, outputs};
    slot_list ordered = {0};
    bool *waiting;
    TRY(ARENA_NEW(pool, waiting, program->slots.count));
    for (size_t i = 0; i < outputs->count; i++)
        waiting[outputs->items[i]->index] = true;
    for (size_t l = 0; l < COUNT_OF(lists); l++) {
        for (size_t i = 0; i < lists[l]->count; i++) {
            if (waiting[lists[l]->items[i]->index])
                TRY(LIST_ADD(pool, &ordered, lists[l]->items[i]));
            waiting[lists[l]->items[i]->index] = false;
        }
    }
    *outputs = ordered;
    return NULL;
}

/* A tensor that becomes an output can no longer be fused away, so only those do that nothing reads.
 */
static plumb_error *choose_part(arena *pool, const group *g, part *p)
{
    bool *read;
    *p = (part){.cut = g->apart ? g->h->cut : NULL, g->h->frozen, g->probed};
    TRY(close_steps(pool, g, p, &read));
    for (size_t i = 0; i < g->units.count; i++) {
        for (size_t k = 0; k < g->units.items[i]->out.count; k++) {
            op_slot *slot = g->units.items[i]->out.items[k];
            if (slot && g->h->true_names[slot->index] &&
                (g->apart || slot->is_output || !read[slot->index]))
                TRY(LIST_ADD(pool, &p->outputs, slot));
        }
    }
    return g->apart ? NULL : order_outputs(pool, suspect_of(g->h)->program, &p->outputs);
}

static plumb_error *feed(arena *pool, const hunt *h, const plumb_tensors *inputs,
                         const plumb_tensors *truth, const fed_part *f, plumb_tensors **out)
{
    TRY(tensors_new_in(pool, out));
    for (size_t i = 0; i < f->built.inputs.count; i++) {
        const op_slot *slot = f->built.inputs.items[i];
        const plumb_tensor *tensor;
        bool fits;
        if (!slot->producer) {
            TRY(tensors_pick(inputs, slot->name, false, *out, NULL));
            continue;
        }
        TRY(tensor_narrow(pool, plumb_tensors_find(truth, h->true_names[slot->index]),
                          inferred_value(suspect_of(h)->found, slot)->dtype, &tensor, &fits));
        f->unfit[slot->index] |= !fits;
        TRY(plumb_tensors_set(*out, slot->name, tensor));
    }
    return NULL;
}

static plumb_error *build_and_feed(arena *pool, const hunt *h, fed_part *f)
{
    TRY(part_build(pool, suspect_of(h), &f->p, &f->built));
    TRY(ARENA_NEW(pool, f->unfit, suspect_of(h)->program->slots.count));
    f->earlier = NULL;
    if (h->earlier_truth)
        TRY(feed(pool, h, h->earlier_inputs, h->earlier_truth, f, &f->earlier));
    return feed(pool, h, h->inputs, h->truth, f, &f->inputs);
}

plumb_error *group_build(arena *pool, const group *g, fed_part *out)
{
    TRY(choose_part(pool, g, &out->p));
    return build_and_feed(pool, g->h, out);
}

/* What lies behind a tensor, back to where the part is fed. */
typedef struct {
    plumb_dtype coarsest;
    size_t depth;
    bool blind; /* Chance, or a value that could not be fed. */
    bool quantizes;
    bool jumps; /* A small change in a value can make a large one. */
    bool mixes; /* An element's error may come from others that are larger. */
} cone;

static plumb_dtype coarser(const hunt *h, plumb_dtype a, plumb_dtype b)
{
    b = coarser_type(b, h->rounding);
    return unit_roundoff(b) > unit_roundoff(a) && dtype_of(b)->bits > 8 ? b : a;
}

static bool narrows(const hunt *h)
{
    return has_two_models(h) || h->rounding;
}

/* A sum is rounded like a product only if it is given the true terms. */
static bool errs_in_proportion(const hunt *h, const op_step *step, size_t depth)
{
    bool sums = step_is(step, "Add") || step_is(step, "Sub");
    return step->flags & (OP_MOVES | OP_VIEW) || step_is(step, "Mul") || step_is(step, "Div") ||
           step_is(step, "Cast") || (sums && !depth && !narrows(h));
}

static plumb_error *find_cones(arena *pool, const hunt *h, const fed_part *f, cone **out)
{
    const part_source *source = suspect_of(h);
    TRY(ARENA_NEW(pool, *out, source->program->slots.count));
    for (size_t i = 0; i < f->p.steps.count; i++) {
        const op_step *step = f->p.steps.items[i];
        cone own = {
            .blind = step->flags & OP_RANDOM, .quantizes = step_quantizes(step), step_jumps(step)};
        for (size_t k = 0; k < step_read_count(step); k++) {
            const op_slot *slot = step_read(step, k);
            if (!slot)
                continue;
            cone before = f->p.cut && f->p.cut[slot->index] ? (cone){0} : (*out)[slot->index];
            own.coarsest = coarser(h, coarser(h, own.coarsest, before.coarsest),
                                   inferred_value(source->found, slot)->dtype);
            own.depth = MAX(own.depth, before.depth);
            own.jumps |= before.jumps;
            own.blind |= before.blind || f->unfit[slot->index];
            own.quantizes |= before.quantizes || (slot_is_constant(slot) && slot->producer &&
                                                  step_quantizes(slot->producer));
            own.mixes |= before.mixes ||
                         (slot_is_constant(slot) && slot->producer && slot->producer->in.count);
        }
        own.mixes |= !errs_in_proportion(h, step, own.depth++);
        for (size_t k = 0; k < step->out.count; k++) {
            if (!step->out.items[k])
                continue;
            own.coarsest =
                coarser(h, own.coarsest, inferred_value(source->found, step->out.items[k])->dtype);
            (*out)[step->out.items[k]->index] = own;
        }
    }
    return NULL;
}

typedef struct {
    trial *t;
    trial_lane *lane;
    const hunt *h;
    bool hasty;
    fed_part f;
    plumb_tensors *found;
    cone *cones;
    deviation *errors, *allowed; /* For each output. */
} judging;

/* The worst over a tensor, or over the parts of a sequence. `b` is NULL for the truth itself. */
static plumb_error *deviation_in(const judging *j, const op_slot *slot, const char *name,
                                 const plumb_tensors *a, const plumb_tensors *b, deviation *out)
{
    const cone *behind = &j->cones[slot->index];
    measuring how = {!behind->mixes, narrows(j->h) && behind->coarsest == PLUMB_FLOAT16};
    arena *pool = &j->lane->scratch;
    const char *true_name = j->h->true_names[slot->index];
    plumb_tensors *truths;
    *out = (deviation){0};
    TRY(tensors_new_in(pool, &truths));
    TRY(tensors_pick(j->h->truth, true_name, true, truths, NULL));
    for (size_t i = 0; i < truths->names.count; i++) {
        const char *whole =
            arena_printf(pool, "%s%s", name, truths->names.items[i] + strlen(true_name));
        const plumb_tensor *truth = truths->values.items[i];
        deviation one = {INFINITY, INFINITY, NAN, 1};
        if (!whole)
            return error_no_memory();
        if (plumb_tensors_find(a, whole) && (!b || plumb_tensors_find(b, whole)))
            TRY(deviation_of(plumb_tensors_find(a, whole), b ? plumb_tensors_find(b, whole) : truth,
                             truth, how, &one));
        /* A fault that makes the values larger would make their noise so too. But where the true
         * ones cancel, the noise is all that there is. */
        deviation own = one;
        if (b && j->h->quantized && isfinite(one.mean))
            TRY(deviation_of(plumb_tensors_find(a, whole), plumb_tensors_find(b, whole),
                             plumb_tensors_find(b, whole), how, &own));
        one.mean = own.mean < ALL_NOISE ? fmin(one.mean, own.mean) : one.mean;
        *out = !i || one.worst > out->worst ? one : *out;
    }
    return NULL;
}

/* The part that gives just these outputs. */
static plumb_error *narrow_to(const judging *j, const slot_list *outputs, fed_part *out)
{
    arena *pool = &j->lane->scratch;
    const part *whole = &j->f.p;
    bool *needed;
    *out = (fed_part){{.outputs = *outputs, whole->cut, whole->frozen}};
    TRY(ARENA_NEW(pool, needed, suspect_of(j->h)->program->steps.count));
    for (size_t i = 0; i < outputs->count; i++)
        needed[outputs->items[i]->producer->index] = true;
    for (size_t i = whole->steps.count; i-- > 0;) {
        op_step *step = whole->steps.items[i];
        if (!needed[step->index])
            continue;
        TRY(LIST_ADD(pool, &out->p.steps, step));
        for (size_t k = 0; k < step_read_count(step); k++) {
            const op_slot *slot = step_read(step, k);
            if (slot && slot->producer && !(whole->cut && whole->cut[slot->index]))
                needed[slot->producer->index] = true;
        }
    }
    return build_and_feed(pool, j->h, out);
}

static bool is_past(deviation error, deviation allowed)
{
    return error.worst > allowed.worst || error.mean > allowed.mean;
}

static bool needs_draw(const judging *j, size_t output, unsigned draw)
{
    const plumb_tensor *found = plumb_tensors_find(j->found, j->f.built.outputs.items[output]);
    /* A divisor that is rounded to zero is a tie too. */
    return !draw || draws[draw].one_sided || j->cones[j->f.p.outputs.items[output]->index].jumps ||
           (draws[draw].rounds && (narrows(j->h) || isinf(j->errors[output].largest))) ||
           (!draws[draw].for_ties && found && found->count < FEW);
}

/* *ran is false where the reference fails on the part. */
static plumb_error *try_noise(const judging *j, const fed_part *f, noise_options options,
                              plumb_tensors *shaken[2], bool *ran)
{
    plumb_error *err =
        rounding_noise(&j->lane->scratch, f->built.model, f->inputs, &options, shaken);
    *ran = !err;
    if (err && (error_is_out_of_memory(err) || plumb_error_code(err) == PLUMB_STOPPED))
        return err;
    plumb_error_free(err);
    return NULL;
}

/* Raises what is allowed, for the outputs that are past it, to what noise does to them. *again is
 * whether another draw could tell more. */
static plumb_error *allow_for_noise(judging *j, unsigned draw, bool *again)
{
    const hunt *h = j->h;
    const slot_list *outputs = &j->f.p.outputs;
    noise_options options = {
        h->rounding,       narrows(h),         h->quantized,         h->s->running,        draw,
        draws[draw].boost, draws[draw].rounds, draws[draw].for_ties, draws[draw].one_sided};
    options.running.observer = NULL;
    slot_list doubtful = {0};
    plumb_tensors *shaken[2];
    fed_part f;
    bool measured, breaks = false;
    *again = false;
    for (size_t i = 0; i < outputs->count; i++)
        if (is_past(j->errors[i], j->allowed[i]) && needs_draw(j, i, draw))
            TRY(LIST_ADD(&j->lane->scratch, &doubtful, outputs->items[i]));
    for (size_t i = 0; j->hasty && i < outputs->count; i++)
        if (j->errors[i].worst > BLIND_MARGIN * j->allowed[i].worst)
            return NULL;
    *again = true;
    if (!doubtful.count)
        return NULL;
    TRY(narrow_to(j, &doubtful, &f));
    TRY(try_noise(j, &f, options, shaken, &measured));
    /* If it runs unshaken, the noise has changed a size, which a later node then did not take. */
    options.boost = 0;
    TRY(!measured && narrows(h) ? try_noise(j, &f, options, shaken, &breaks) : NULL);
    *again = measured;
    for (size_t i = 0, k = 0; i < outputs->count && k < doubtful.count; i++) {
        deviation *allowed = &j->allowed[i], before = *allowed, noise = {NAN, NAN, NAN};
        if (outputs->items[i] != doubtful.items[k])
            continue;
        if (measured)
            TRY(deviation_in(j, outputs->items[i], f.built.outputs.items[k], shaken[0], shaken[1],
                             &noise));
        k++;
        if (breaks && j->cones[outputs->items[i]->index].jumps && !isinf(j->errors[i].largest))
            allowed->worst = allowed->mean = INFINITY;
        /* Noise that changes a shape explains another shape, and nothing else. But in a narrow type
         * so many ties flip that one can make up for another. */
        bool reshapes = isnan(noise.largest);
        bool usable =
            measured && (reshapes == isnan(j->errors[i].largest) || (reshapes && narrows(h)));
        if (draw && !usable)
            continue;
        allowed->worst =
            usable ? MAX(allowed->worst, MARGIN * noise.worst) : BLIND_MARGIN * allowed->worst;
        allowed->mean =
            usable ? MAX(allowed->mean, MARGIN * noise.mean) : BLIND_MARGIN * allowed->mean;
        if (!h->quantized || !j->cones[outputs->items[i]->index].quantizes ||
            !isfinite(j->errors[i].worst))
            continue;
        /* That noise is not played up, and is steady over many elements and few nodes. Calibration
         * clips the worst ones. */
        const plumb_tensor *found = plumb_tensors_find(j->found, j->f.built.outputs.items[i]);
        bool steady = found && found->count >= FEW && j->cones[outputs->items[i]->index].depth <= 8;
        allowed->worst = INFINITY;
        allowed->mean = usable ? allowed->mean * (steady ? 0.4 : 0.8) : BLIND_QUANTIZING;
        allowed->mean = MAX(allowed->mean, draw ? before.mean : 0);
    }
    return NULL;
}

void describe_other_shape(buffer *text, const plumb_tensor *found, const plumb_tensor *truth)
{
    buffer_puts(text, "comes out as ");
    tensor_describe(text, found);
    buffer_puts(text, ", and should be ");
    tensor_describe(text, truth);
}

static plumb_error *describe(const judging *j, size_t output, verdict v, buffer *text)
{
    const op_slot *slot = j->f.p.outputs.items[output];
    const plumb_tensor *found = plumb_tensors_find(j->found, j->f.built.outputs.items[output]);
    const plumb_tensor *truth = plumb_tensors_find(j->h->truth, j->h->true_names[slot->index]);
    const cone *behind = &j->cones[slot->index];
    long double lowest, highest = 0;
    double least, most = 0;
    if (found && truth && unit_roundoff(found->dtype) > 0) {
        dtype_limits(found->dtype, &lowest, &highest);
        TRY(tensor_magnitudes(truth, &least, &most));
    }
    buffer_printf(text, "'%s' ", slot->name);
    if (isnan(v.largest) && found && truth) {
        describe_other_shape(text, found, truth);
    } else if (isnan(v.largest)) {
        buffer_puts(text, "does not come out with the parts that it should have");
    } else if (found && most > highest && isinf(v.largest)) {
        buffer_printf(text, "overflows: it reaches %.3g, and %s ends at %.5Lg", most,
                      plumb_dtype_name(found->dtype), highest);
    } else if (isinf(v.largest)) {
        buffer_puts(text, "is NaN or infinite in other places than it should be");
    } else if (v.allowed > 0 && v.error > 1e9 * v.allowed) {
        buffer_printf(text, "is off by up to %.3g", v.largest);
    } else if (v.allowed > 0) {
        buffer_printf(text, "is off by up to %.3g, which is %.*f times what %s explains", v.largest,
                      v.error < 10 * v.allowed, v.error / v.allowed,
                      behind->quantizes && j->h->quantized ? "quantizing" : "rounding");
    } else {
        buffer_printf(text, "is off by up to %.3g, and should be exact", v.largest);
    }
    return NULL;
}

static plumb_error *add_verdict(judging *j, size_t output)
{
    arena *pool = &j->lane->scratch;
    replay_entry *result = &j->t->result;
    const op_slot *slot = j->f.p.outputs.items[output];
    deviation error = j->errors[output], allowed = j->allowed[output];
    bool by_mean =
        error.worst <= allowed.worst && (error.mean > allowed.mean || isinf(allowed.worst));
    verdict v = {(double)slot->index, by_mean ? error.mean : error.worst,
                 by_mean ? allowed.mean : allowed.worst, error.largest, error.scale};
    const double figures[] = {v.slot, v.error, v.allowed, v.largest, v.scale};
    buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        TRY(LIST_ADD(pool, &result->figures, figures[i]));
    if (result->outcome || !is_past(error, allowed))
        return NULL;
    plumb_error *err = describe(j, output, v, &text);
    result->outcome = TRIAL_BAD;
    result->note = buffer_finish(&text, pool);
    return err || result->note ? err : error_no_memory();
}

static plumb_error *judge_outputs(judging *j)
{
    arena *pool = &j->lane->scratch;
    const slot_list *outputs = &j->f.p.outputs;
    TRY(find_cones(pool, j->h, &j->f, &j->cones));
    TRY(ARENA_NEW(pool, j->errors, outputs->count));
    TRY(ARENA_NEW(pool, j->allowed, outputs->count));
    for (size_t i = 0; i < outputs->count; i++) {
        const op_slot *slot = outputs->items[i];
        const cone *behind = &j->cones[slot->index];
        double plain = value_is_float(inferred_value(suspect_of(j->h)->found, slot))
                           ? plain_rounding(behind->coarsest, behind->depth)
                           : 0;
        j->allowed[i] = (deviation){plain, plain};
        j->errors[i] = (deviation){NAN, NAN, NAN, NAN};
        if (!behind->blind)
            TRY(deviation_in(j, slot, j->f.built.outputs.items[i], j->found, NULL, &j->errors[i]));
    }
    bool again = true;
    for (unsigned draw = 0; again && draw < COUNT_OF(draws); draw++)
        TRY(allow_for_noise(j, draw, &again));
    for (size_t i = 0; i < outputs->count; i++)
        TRY(add_verdict(j, i));
    return NULL;
}

static plumb_error *run_suspect(judging *j, const group *g)
{
    arena *pool = &j->lane->scratch;
    const char *spec = g->spec ? g->spec : g->h->specs[SUSPECT];
    plumb_data *both, *results;
    j->lane->options.timeout_s = g->h->timeout_s;
    TRY(group_build(pool, g, &j->f));
    if (!j->f.earlier)
        return lane_run_once(j->lane, spec, j->f.built.model, j->f.inputs, &j->found);
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, &both));
    TRY(plumb_data_add_iteration(both, j->f.earlier));
    TRY(plumb_data_add_iteration(both, j->f.inputs));
    TRY(data_new_in(pool, PLUMB_DATA_RESULTS, &results));
    TRY(lane_collect(j->lane, spec, j->f.built.model, both, spec, results));
    j->found = (plumb_tensors *)plumb_data_iteration(results, 0, 1);
    return NULL;
}

static plumb_error *run_group(trial *t, trial_lane *lane)
{
    const group *g = t->subject;
    judging j = {t, lane, g->h, g->hasty};
    plumb_error *err = run_suspect(&j, g);
    return err ? trial_failed(t, lane, err) : judge_outputs(&j);
}

trial group_trial(arena *pool, const group *g)
{
    digest hash = g->h->sample_identity;
    digest_add_text(&hash, g->spec ? g->spec : "");
    digest_add_number(&hash, g->h->mended);
    digest_add_number(&hash, 4U * g->hasty + 2U * g->probed + (g->apart && g->units.count > 1));
    for (size_t i = 0; i < g->units.count; i++)
        digest_add_number(&hash, g->units.items[i]->index);
    return (trial){digest_text(pool, &hash), run_group, g, .result = {.nodes = g->units.count}};
}
