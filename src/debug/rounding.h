/* How far a tensor is from the truth, and how far rounding alone could have taken it. */
#ifndef DEBUG_ROUNDING_H
#define DEBUG_ROUNDING_H

#include "ops/program.h"
#include "plumb/runner.h"
#include "tensor/data.h"

/* An element's error is its distance from the true one, over that one's size plus `scale`. For what
 * is not floating-point, `mean` is the share of elements that differ. */
typedef struct {
    double worst, mean; /* The second is the root of the mean square. */
    double largest; /* Distance. Infinite for NaN against a number, and NaN for another shape. */
    double scale;   /* The usual size of a true element. */
} deviation;

typedef struct {
    bool relative; /* Each element is computed apart from the others, so their size excuses less. */
    bool clamped;  /* A mask's stand-in for infinity may have become a narrower type's. */
} measuring;

/* Of `a` from `b`, in the sizes of `truth` if that has their shape. It may be `b`. */
plumb_error *deviation_of(const plumb_tensor *a, const plumb_tensor *b, const plumb_tensor *truth,
                          measuring how, deviation *out);
/* The least and the largest magnitude that is finite and not 0, or NaN. */
plumb_error *tensor_magnitudes(const plumb_tensor *tensor, double *least, double *most);
/* Makes a true value the type that the suspect takes. *fits is false if that overflows. */
plumb_error *tensor_narrow(arena *pool, const plumb_tensor *tensor, plumb_dtype dtype,
                           const plumb_tensor **out, bool *fits);

/* Half the distance between a floating-point type's numbers at 1. 0 for any other type. */
double unit_roundoff(plumb_dtype dtype);
/* An error that needs no closer look, after that many nodes in a type. */
double plain_rounding(plumb_dtype dtype, size_t depth);

/* `dtype`, or `assumed` if that is a coarser floating-point type. */
plumb_dtype coarser_type(plumb_dtype dtype, plumb_dtype assumed);
/* Also knows those of other domains that the table lacks. */
bool step_quantizes(const op_step *step);
/* Whether its result can jump at a tie, as Floor's does. */
bool step_jumps(const op_step *step);

typedef struct {
    plumb_dtype assumed; /* What wider types are really computed in, or PLUMB_UNDEFINED. */
    bool narrowed;       /* The truth was computed in wider types. */
    bool quantized;      /* And without quantizing. */
    plumb_runner_options running;
    unsigned draw; /* Each number shakes in another way. From 1 on, always by the most. */
    double boost;  /* How many times as far as usual. */
    bool rounds;   /* The first run really rounds instead, which makes values equal as no shaking
                      does. */
    bool flushes;  /* The first run also makes 0 of what is subnormal, as many kernels do. */
    bool
        one_sided; /* The second is not shaken. A square or a maximum moves the same way in both. */
} noise_options;

/* Runs a model twice on the reference, with each node's rounding errors played up at random, and in
 * the second run reversed. The two differ by more than rounding can do to the model on these
 * inputs, through any cancellation or tie. The arena owns the outputs. */
plumb_error *rounding_noise(arena *pool, const plumb_model *model, const plumb_tensors *inputs,
                            const noise_options *options, plumb_tensors *out[2]);

#endif
