/* All that `plumb surgeon sanitize`, `surgeon extract` and `convert` do but for saving: a rewrite
 * of plumb/rewrite.h or a build, and the check of its work.
 *
 * The original is left as it is. The caller owns *out, which is NULL on failure. A check that fails
 * is no error, so look at `passed`. */
#ifndef PLUMB_SURGEON_H
#define PLUMB_SURGEON_H

#include "plumb/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    PLUMB_CHECK_SKIPPED,
    PLUMB_CHECK_PASSED,
    PLUMB_CHECK_IMPOSSIBLE, /* As when the original cannot run. */
    PLUMB_CHECK_DIFFERS,
    PLUMB_CHECK_BROKEN, /* The original runs, and the new model does not. */
} plumb_check_outcome;

/* The caller may take the model, the engine or the result, and leave NULL in its place. */
typedef struct {
    plumb_model *model;
    plumb_engine *engine; /* If one was asked for. It is then what was checked. */
    plumb_result *result; /* NULL if the check was skipped. */
    plumb_check_outcome outcome;
    bool passed;            /* It neither differs nor is broken. */
    const char *verdict;    /* The outcome in a sentence. */
    plumb_dtype lowered_to; /* The type whose accuracy was asked of it, if it was lowered. */
} plumb_rewritten;

PLUMB_API void plumb_rewritten_free(plumb_rewritten *rewritten);

typedef struct {
    size_t size;
    /* Its inputs also serve to learn shapes, to calibrate and to tune. */
    const plumb_verify_options *verify_options;
    bool skip_verify;
    bool runs_for_shapes;    /* Even then, run the model if an output's rank is not known. */
    plumb_names load_inputs; /* Files that stand in for those inputs. */
} plumb_checking;

/* A cap on a size changes the answers on purpose, so the check is against a model that has it. */
PLUMB_API plumb_error *plumb_sanitize(const plumb_model *model,
                                      const plumb_sanitize_options *options,
                                      const plumb_checking *checking, plumb_rewritten **out);
/* Runs the model for the types that inference cannot tell. */
PLUMB_API plumb_error *plumb_extract(const plumb_model *model, const plumb_extract_options *options,
                                     const plumb_checking *checking, plumb_rewritten **out);

typedef struct {
    size_t size;
    const plumb_marks *marks;
    /* Its type may be PLUMB_UNDEFINED, for no lowering. Without inputs of its own or a cache, int8
     * is calibrated on those of the check, and else on random ones, with a warning. */
    const plumb_precision_options *precision;
    plumb_names layer_precisions;       /* NODE:TYPE, for nodes that get another type. */
    const plumb_engine_options *engine; /* If set, one is built, with no tactic of an old one. */
    size_t only_profile;                /* One more than the profile for every run, or 0. */
    const char *save_tactics;           /* Is written before the check. May be NULL. */
} plumb_convert_options;

/* Without profiles, an engine gets one that spans the check's inputs. */
PLUMB_API plumb_error *plumb_convert(const plumb_model *model, const plumb_convert_options *options,
                                     const plumb_checking *checking, plumb_rewritten **out);

#ifdef __cplusplus
}
#endif

#endif
