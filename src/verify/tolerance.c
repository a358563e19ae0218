#include "verify/tolerance.h"

#include <math.h>

#include "base/ascii.h"
#include "compare/criteria.h"
#include "compare/summary.h"
#include "graph/order.h"
#include "ops/infer.h"
#include "runner/runner.h"

/* The coarsest rounding that a value has been through. */
typedef enum { FINE, HALF, COARSE } rounding;

double usual_snr(plumb_dtype dtype)
{
    if (dtype == PLUMB_FLOAT16)
        return 35;
    return dtype == PLUMB_BFLOAT16 ? 20 : 10;
}

static rounding rounding_of_type(plumb_dtype dtype)
{
    return dtype == PLUMB_FLOAT16 ? HALF : dtype == PLUMB_BFLOAT16 ? COARSE : FINE;
}

/* Returns the coarsest in the block. `halves` gets the coarsest that is owed to a type alone. */
static rounding follow_roundings(const inference *found, const op_block *block, rounding *roundings,
                                 rounding *halves)
{
    rounding coarsest = FINE;
    for (size_t i = 0; i < block->steps.count; i++) {
        const op_step *step = block->steps.items[i];
        rounding worst = FINE;
        for (size_t k = 0; k < step_read_count(step); k++)
            worst = step_read(step, k) ? MAX(worst, roundings[step_read(step, k)->index]) : worst;
        for (size_t b = 0; b < step->bodies.count; b++) {
            rounding inner = follow_roundings(found, step->bodies.items[b], roundings, halves);
            worst = MAX(worst, inner);
        }
        for (size_t k = 0; k < step->out.count; k++) {
            const op_slot *slot = step->out.items[k];
            if (!slot || !slot->live)
                continue;
            rounding own = rounding_of_type(inferred_value(found, slot)->dtype);
            *halves = MAX(*halves, own);
            own = slot->depends && step->flags & OP_QUANTIZES ? COARSE : own;
            roundings[slot->index] = MAX(worst, own);
            coarsest = MAX(coarsest, roundings[slot->index]);
        }
    }
    return coarsest;
}

plumb_error *tolerances_infer(arena *pool, const plumb_model *original,
                              const plumb_model *rewritten, plumb_dtype lowered_to,
                              const plumb_runner *engine, output_tolerances *out)
{
    static const double shares[] = {1e-5, 5e-3, 4e-2};
    rounding halves = FINE, *roundings = NULL;
    op_program *program;
    inference *found;
    for (int side = 0; side < 2; side++) {
        TRY(program_read(pool, side ? rewritten : original, &program));
        TRY(infer_program(pool, program, NULL, &found));
        TRY(ARENA_NEW(pool, roundings, program->slots.count));
        program_mark_live(program);
        follow_roundings(found, program->main, roundings, &halves);
    }
    /* An engine sums in another order. Where that ends a last bit apart and is then rounded to a
     * whole step apart, the difference spreads, so such outputs are judged as a whole. */
    *out = (output_tolerances){.share = engine ? 1e-4 : shares[halves]};
    for (size_t i = 0; i < program->main->outputs.count; i++) {
        const op_slot *slot = program->main->outputs.items[i];
        bool by_tf32 =
            engine && engine->tf32 && inferred_value(found, slot)->dtype == PLUMB_FLOAT32;
        rounding own = MAX(roundings[slot->index], by_tf32 ? HALF : FINE);
        plumb_dtype like = lowered_to ? lowered_to : own == HALF ? PLUMB_FLOAT16 : PLUMB_BFLOAT16;
        if (slot->depends & ON_CHANCE)
            TRY(map_set(pool, &out->random, slot->name, i));
        if (engine ? own != FINE : lowered_to != PLUMB_UNDEFINED)
            TRY(map_set(pool, &out->snr, slot->name, (size_t)usual_snr(like)));
    }
    return NULL;
}

/* A mask's stand-in for an infinity would excuse any error beside it. So values from 1e4 up count
 * only if they differ from each other, as the results of a computation do. Those below -9e3, such
 * as a score less 1e4, never do. */
plumb_error *tensor_measure(const plumb_tensor *tensor, double *out, bool *has_stand_ins)
{
    double values[TENSOR_BLOCK], least = INFINITY, most = 0, largest = 0;
    *out = 0;
    for (size_t done = 0; done < tensor->count; done += TENSOR_BLOCK) {
        size_t count = MIN(tensor->count - done, TENSOR_BLOCK);
        if (!tensor_block_doubles(tensor, done, count, values))
            return error_damaged_tensor();
        for (size_t i = 0; i < count; i++) {
            largest = isfinite(values[i]) ? MAX(largest, fabs(values[i])) : largest;
            if (values[i] > -9e3 && values[i] < 1e4) {
                *out = MAX(*out, fabs(values[i]));
            } else if (values[i] > 0 && values[i] < 1e30) {
                least = MIN(least, values[i]);
                most = MAX(most, values[i]);
            }
        }
    }
    *out = most > 1.01 * least ? most : *out;
    *has_stand_ins = largest > *out;
    return NULL;
}

plumb_error *tensor_scale(const plumb_tensor *tensor, double *out)
{
    return tensor_measure(tensor, out, &(bool){false});
}

plumb_error *criteria_by_scale(plumb_criteria *criteria, const char *name,
                               const plumb_tensor *tensor, double share)
{
    double scale = 0;
    share = dtype_of(tensor->dtype)->kind == KIND_FLOAT ? share : 0;
    if (share > 0)
        TRY(tensor_scale(tensor, &scale));
    match_rules rules = criteria_rules(criteria, name);
    TRY(plumb_criteria_set(
        criteria, name, PLUMB_ATOL,
        fmax(share * scale, rules_have(&rules, PLUMB_ATOL) ? rules.value[PLUMB_ATOL] : 0)));
    return plumb_criteria_set(criteria, name, PLUMB_RTOL, share);
}

plumb_error *criteria_by_snr(plumb_criteria *criteria, const char *name, const plumb_tensor *tensor,
                             double snr_db)
{
    bool has_stand_ins = false;
    if (dtype_of(tensor->dtype)->kind == KIND_FLOAT)
        TRY(tensor_measure(tensor, &(double){0}, &has_stand_ins));
    /* Noise and signal peak alike, so twice their ratio leaves room for chance. */
    if (has_stand_ins)
        TRY(criteria_by_scale(criteria, name, tensor, 2 * pow(10, -snr_db / 20)));
    return plumb_criteria_set(criteria, name, PLUMB_MIN_SNR_DB, snr_db);
}

bool spec_widens_float16(const runner_spec *spec)
{
    /* The first provider gets every node that it can run. */
    const char *providers = spec_get(spec, "providers");
    return strcmp(spec->name, "onnxrt") == 0 &&
           (!providers || ascii_strncasecmp(providers, "cpu", strlen("cpu")) == 0);
}

plumb_error *tolerances_to_criteria(arena *pool, const output_tolerances *tolerances,
                                    const plumb_data *results, const plumb_criteria **out,
                                    buffer *said)
{
    const plumb_tensors *tensors;
    plumb_criteria *criteria;
    size_t least = NOT_FOUND;
    bool scaled = false;
    TRY(criteria_new_in(pool, &criteria));
    TRY(criteria_accept_non_finite(criteria));
    *out = criteria;
    for (size_t i = 0; (tensors = plumb_data_iteration(results, results->series.count - 1, i));
         i++) {
        for (size_t k = 0; k < tensors->names.count; k++) {
            const char *name = tensors->names.items[k];
            size_t snr = map_get_whole(&tolerances->snr, name);
            least = MIN(least, snr);
            scaled |= snr == NOT_FOUND;
            TRY(snr == NOT_FOUND
                    ? criteria_by_scale(criteria, name, tensors->values.items[k], tolerances->share)
                    : criteria_by_snr(criteria, name, tensors->values.items[k], (double)snr));
        }
    }
    if (least != NOT_FOUND)
        buffer_printf(said, "a signal-to-noise ratio of at least %zu dB%s", least,
                      scaled ? " after narrow types, and else " : "");
    if (scaled || least == NOT_FOUND)
        buffer_printf(said, "a tolerance of %g of each output's largest value", tolerances->share);
    return NULL;
}

plumb_error *check_something_counts(const plumb_data *results)
{
    const plumb_tensors *tensors;
    for (size_t i = 0; (tensors = plumb_data_iteration(results, results->series.count - 1, i));
         i++) {
        for (size_t k = 0; k < tensors->names.count; k++) {
            non_finite_count counts;
            TRY(tensor_count_non_finite(tensors->values.items[k], &counts));
            if (counts.nans < tensors->values.items[k]->count)
                return NULL;
        }
    }
    return plumb_error_new(PLUMB_UNSUPPORTED, "on these inputs every output of the original is "
                                              "empty or NaN; give real ones with --load-inputs");
}
