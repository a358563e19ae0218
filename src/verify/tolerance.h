/* How close a rewritten model, or an engine, must come to the original. */
#ifndef VERIFY_TOLERANCE_H
#define VERIFY_TOLERANCE_H

#include "graph/model.h"
#include "plumb/compare.h"
#include "runner/spec.h"

/* What reading the graphs tells about comparing them. */
typedef struct {
    name_map random; /* Outputs that differ from run to run. */
    name_map snr;    /* Outputs that are judged by that alone, and the dB that they need. */
    double share;    /* For the others: of a tensor's largest value, what rounding explains. */
} output_tolerances;

/* `lowered_to` may be PLUMB_UNDEFINED. `engine` runs the second, and is NULL if both run on one
 * runner. */
plumb_error *tolerances_infer(arena *pool, const plumb_model *original,
                              const plumb_model *rewritten, plumb_dtype lowered_to,
                              const plumb_runner *engine, output_tolerances *out);
/* From the last series, which is the original's. Adds to `said` what they ask for. */
plumb_error *tolerances_to_criteria(arena *pool, const output_tolerances *tolerances,
                                    const plumb_data *results, const plumb_criteria **out,
                                    buffer *said);
/* PLUMB_UNSUPPORTED if all of the last series is empty or NaN, so that anything would pass. */
plumb_error *check_something_counts(const plumb_data *results);

/* The size of a tensor's values that an error is held against. */
plumb_error *tensor_scale(const plumb_tensor *tensor, double *out);
/* The same, and whether it also holds a mask's finite stand-ins for infinity. */
plumb_error *tensor_measure(const plumb_tensor *tensor, double *out, bool *has_stand_ins);
/* Sets an absolute tolerance of `share` times that, if it has floats, and a relative one of
 * `share`.
 */
plumb_error *criteria_by_scale(plumb_criteria *criteria, const char *name,
                               const plumb_tensor *tensor, double share);
/* Asks for that ratio. A mask's stand-ins for infinity would drown any noise, so beside those each
 * element gets a limit too. */
plumb_error *criteria_by_snr(plumb_criteria *criteria, const char *name, const plumb_tensor *tensor,
                             double snr_db);
/* Whether a runner computes float16 in float32, and so can hide an overflow. */
bool spec_widens_float16(const runner_spec *spec);
#define HIDDEN_OVERFLOW "overflow, which ONNX Runtime's CPU provider can hide and --ref does not"
/* In dB: what a model in that precision is asked for, unless the user says otherwise. */
double usual_snr(plumb_dtype dtype);

#endif
