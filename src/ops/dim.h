/* Sizes that may be symbolic, such as `batch` or `4*seq`.
 *
 * A size is an int64_t either way. Numbers stand for themselves, and a band of numbers that no
 * tensor can have as a size stands for the expressions in a table. Equal expressions get equal
 * numbers, so one rule serves for inference and for running. */
#ifndef OPS_DIM_H
#define OPS_DIM_H

#include "base/buffer.h"
#include "base/map.h"

#define DIM_BAND_END (-((int64_t)1 << 62))
/* Nothing is known of it, not even that it equals itself. Arithmetic passes it on. */
#define DIM_UNKNOWN (DIM_BAND_END - ((int64_t)1 << 32))

/* Starts as {pool}. Failures stick, so that a run of arithmetic is checked once. */
typedef struct {
    arena *pool;
    LIST(struct dim_entry *) entries;
    name_map places;
    bool overflowed, out_of_memory;
} dim_table;

static inline bool dim_known(int64_t size)
{
    return size >= DIM_BAND_END || size < DIM_UNKNOWN;
}

/* Whether they are certainly equal, or certainly not. Both may be false. */
static inline bool dim_same(int64_t a, int64_t b)
{
    return a == b && a != DIM_UNKNOWN;
}

static inline bool dim_differ(int64_t a, int64_t b)
{
    return dim_known(a) && dim_known(b) && a != b;
}

/* Symbols stand for sizes, so none is negative. A fresh one has no name. */
int64_t dim_symbol(dim_table *table, const char *name);
int64_t dim_fresh(dim_table *table);

int64_t dim_add(dim_table *table, int64_t a, int64_t b);
int64_t dim_sub(dim_table *table, int64_t a, int64_t b);
int64_t dim_mul(dim_table *table, int64_t a, int64_t b);
/* These round down and up. A divisor of 0 counts as an overflow. */
int64_t dim_div(dim_table *table, int64_t a, int64_t b);
int64_t dim_div_up(dim_table *table, int64_t a, int64_t b);
int64_t dim_min(dim_table *table, int64_t a, int64_t b);
int64_t dim_max(dim_table *table, int64_t a, int64_t b);
int64_t dim_product(dim_table *table, const int64_t *sizes, int count);
/* The size that two broadcast to, given that they do. */
int64_t dim_broadcast(dim_table *table, int64_t a, int64_t b);
/* Whether a >= b whatever the symbols stand for. */
bool dim_at_least(const dim_table *table, int64_t a, int64_t b);

/* NULL for a number, and for whatever holds a symbol without a name. */
const char *dim_name(const dim_table *table, int64_t size);
/* As a tuple, with "?" for what has no name. */
void dims_text(buffer *out, const dim_table *table, int rank, const int64_t *dims);

#endif
