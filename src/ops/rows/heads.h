/* The steps that every kind of attention is made of. "By heads" is the shape (batch, heads,
 * positions, size). What these functions make lasts for the call. */
#ifndef OPS_ROWS_HEADS_H
#define OPS_ROWS_HEADS_H

#include "ops/rows/common.h"

/* The shape by heads of an input that has it already, or is (batch, positions, heads * size). */
plumb_error *heads_shape(op_call *c, size_t input, int64_t heads, op_value *out);
/* Lays such a value out by heads. In a 3-D one they start at column `first`. */
plumb_error *heads_split(op_call *c, const op_value *x, int64_t first, int64_t heads, int64_t size,
                         op_value **out);
/* The reverse, into a value of either shape. */
void heads_merge(const op_value *x, op_value *out);
/* Puts the past, which may be absent, before the positions of *x. */
plumb_error *heads_extend(op_call *c, const op_value *past, op_value **x);
/* Checks that queries, keys and values by heads go together. */
plumb_error *heads_check(op_call *c, const op_value *q, const op_value *k, const op_value *v);

/* (batch, heads, queries, keys). A scale of 0 is 1 / sqrt(size). Heads may share keys. */
plumb_error *attention_scores(op_call *c, const op_value *q, const op_value *k, double scale,
                              op_value **out);
void scores_cap(op_value *scores, double cap);
void scores_softmax(op_value *scores);
/* The bias broadcasts to `x`, and may be absent. */
void add_bias(op_value *x, const op_value *bias);
/* Fills `out`, which is by heads or 3-D. */
plumb_error *attention_output(op_call *c, const op_value *weights, const op_value *v,
                              op_value *out);

/* Turns `pairs` pairs of a head's elements: neighbours, or else one from each half. The angles are
 * those of one position, from two tables of (positions, pairs). */
plumb_error *rotate_at(double *x, size_t pairs, bool interleaved, const op_value *tables,
                       int64_t position, double *room);

#endif
