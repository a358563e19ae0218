/* What the rows share: reading attributes and small inputs, and checking shapes. */
#ifndef OPS_RULE_H
#define OPS_RULE_H

#include <inttypes.h>
#include <math.h>

#include "ops/op.h"

static inline bool op_given(const op_call *c, size_t input)
{
    return c->in[input].kind != VALUE_ABSENT;
}

bool op_wants(const op_call *c, size_t output);
bool op_has(const op_call *c, const char *name);
int64_t op_int(const op_call *c, const char *name, int64_t otherwise);
double op_real(const op_call *c, const char *name, float otherwise);
/* Empty if it is absent. */
span op_text(const op_call *c, const char *name);
/* The place of a string attribute among the row's words for it. */
int op_choice(const op_call *c, const char *name);
/* Gives the first output the type that an attribute names. `otherwise` is for an absent one. */
plumb_error *op_dtype_from(op_call *c, const char *name, plumb_dtype otherwise);

/* A list of integers from an attribute or an input. */
typedef struct {
    const int64_t *items; /* NULL if they are not known. Some may be symbolic. */
    size_t count;         /* SIZE_MAX if that is not known. */
    bool given, known;    /* An absent list is known, and empty. */
} op_ints;

op_ints op_attribute_ints(const op_call *c, const char *name);
op_ints op_input_ints(const op_call *c, size_t input);
/* For what was an attribute in older opsets, and is an input in newer ones. */
op_ints op_either_ints(const op_call *c, const char *name, size_t input);
/* DIM_UNKNOWN if the items are not known. */
int64_t op_ints_at(const op_ints *list, size_t index);
/* An input of one element, as a size: `otherwise` if it is absent, DIM_UNKNOWN if not known. */
plumb_error *op_scalar(const op_call *c, size_t input, int64_t otherwise, int64_t *out);

/* Counts an axis from the front. */
plumb_error *op_axis(int64_t axis, int rank, int *out);
/* For a kernel, whose rule has checked it. */
static inline int op_checked_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? axis + rank : axis);
}
/* The same for a list that is known, in which none may repeat. `places` may be NULL. */
plumb_error *op_axes(const op_ints *axes, int rank, int *places, unsigned *mask);
/* Counts an index from the front. */
plumb_error *op_index(int64_t index, int64_t size, int64_t *out);

/* These three accept an input that is absent. */
plumb_error *op_need_rank(const op_call *c, size_t input, int least, int most);
/* DIM_UNKNOWN matches any size. */
plumb_error *op_need_shape(const op_call *c, size_t input, int rank, const int64_t *dims);
/* That the input can be broadcast to the shape. */
plumb_error *op_need_broadcast(const op_call *c, size_t input, int rank, const int64_t *dims);
/* For two sizes that must be equal. Leaves the better known in *size. */
plumb_error *op_unify(const char *what, int64_t *size, int64_t other);
/* size / parts, which must leave nothing over. */
plumb_error *op_divide(op_call *c, const char *what, int64_t size, int64_t parts, int64_t *out);

/* The arguments `rank, dims`. */
#define DIMS(...) \
    (int)COUNT_OF(((const int64_t[]){__VA_ARGS__})), (const int64_t[]) \
    { \
        __VA_ARGS__ \
    }

void op_set_shape(op_value *value, int rank, const int64_t *dims);
/* A rank, with every size unknown. */
plumb_error *op_set_rank(op_value *value, size_t rank);
/* Broadcasts a shape into the one that `value` has. */
plumb_error *op_broadcast_into(op_call *c, op_value *value, int rank, const int64_t *dims);

/* Rules: every output is shaped as the first input; the output is the inputs broadcast. */
op_function op_shape_like_input, op_shape_broadcast;

/* A known shape as three loops around an axis. */
typedef struct {
    size_t outer, length, inner;
} op_split;

op_split op_split_at(const op_value *value, int axis);
size_t op_count(const op_value *value, int from, int to);
/* What a Slice takes of each axis. */
typedef struct {
    int64_t starts[OP_MAX_RANK], steps[OP_MAX_RANK], sizes[OP_MAX_RANK];
} op_cut;

plumb_error *slice_cut(op_call *c, op_cut *out);
/* A bit for each axis that a Reduce operator works on. */
plumb_error *reduced_axes(const op_call *c, unsigned *mask, bool *known);

/* Cleared numbers that last for the call. */
plumb_error *op_doubles(op_call *c, size_t count, double **out);
plumb_error *op_integers(op_call *c, size_t count, int64_t **out);
/* A tensor that lasts for the call. */
plumb_error *op_temporary(op_call *c, plumb_dtype dtype, int rank, const int64_t *dims,
                          op_value **out);

static inline double sigmoid(double x)
{
    return x >= 0 ? 1 / (1 + exp(-x)) : exp(x) / (1 + exp(x));
}

double gelu(double x), gelu_by_tanh(double x), softplus(double x);
/* In place. */
void softmax_line(double *x, size_t count, size_t stride);
/* Subtracts the mean unless `mean` is NULL, and divides by the deviation. Returns its inverse. */
double normalize_line(const double *x, double *y, size_t count, double epsilon, double *mean);

#endif
