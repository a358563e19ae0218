/* What flows along an edge of a graph: its type, its shape and, where they are known, its elements.
 *
 * Every element takes one 8-byte cell: a double for each floating-point type, an int64_t for each
 * integer type and bool (uint64 by its bits), and a pointer for a string. Weights stay in their own
 * type, as `stored`, until a kernel needs them as cells. */
#ifndef OPS_VALUE_H
#define OPS_VALUE_H

#include "graph/onnx.h"
#include "ops/dim.h"
#include "tensor/tensor.h"

enum { OP_MAX_RANK = 16 };
/* Constants up to this many elements always have cells, so that shape rules can read them. */
enum { OP_SMALL = 1024 };

typedef enum {
    VALUE_ABSENT, /* An optional input that is left out. */
    VALUE_UNKNOWN,
    VALUE_TENSOR,
    VALUE_SEQUENCE,
    VALUE_EMPTY,  /* An optional that holds nothing. */
    VALUE_OPAQUE, /* What another runtime gave, such as a map. It can only be an output. */
} value_kind;

typedef union {
    double real;
    int64_t integer;
    const plumb_string *text; /* NULL is the empty string. */
} op_cell;

/* Starts as {0}. A copy borrows; value_retain makes one that must be released. */
typedef struct {
    value_kind kind;
    bool optional;
    bool symbolic; /* Some of the integer cells are expressions of a dim_table. */
    /* For a sequence these three describe what its elements have in common. */
    plumb_dtype dtype; /* PLUMB_UNDEFINED if it is not known. */
    int rank;          /* -1 if it is not known. */
    int64_t dims[OP_MAX_RANK];
    size_t count; /* Once there are elements. */
    union {
        op_cell *cells;
        double *f64;
        int64_t *i64;
    };
    blob *owner;
    plumb_tensor *stored; /* Its own shape does not count. */
    struct value_items *list;
} op_value;

/* The elements of a sequence, or the parts of what is opaque. */
typedef struct value_items {
    atomic_size_t references;
    const char **suffixes; /* Of the parts' names. */
    size_t count;
    op_value *items;
    /* A list that another grew out of has room to spare, and holds the elements of both. So a
     * loop that appends copies none. */
    struct value_items *holder; /* NULL if they are its own. */
    atomic_size_t used;
    size_t room;
    op_value own[];
} value_items;

op_value value_retain(const op_value *value);
/* Leaves the type and shape. */
void value_release(op_value *value);
void values_release(op_value *values, size_t count);
/* An array of values that the arena releases. */
plumb_error *values_new(arena *pool, size_t count, op_value **out);
/* Type and shape alone. */
op_value value_type(const op_value *value);
op_value value_unknown(void);
/* What holds for both, which has no elements. */
op_value value_union(const op_value *a, const op_value *b);

bool value_has_shape(const op_value *value);
/* Whether all its elements are known. */
bool value_is_constant(const op_value *value);
bool value_is_float(const op_value *value);

/* Cleared cells for a known shape. */
plumb_error *value_allocate(op_value *value);
plumb_error *value_new_scalar(plumb_dtype dtype, int64_t integer, op_value *out);
/* Room for the elements of a sequence, which the caller fills with values that it has retained. */
plumb_error *value_new_sequence(plumb_dtype dtype, size_t count, op_value *out);
/* A sequence with one more element at its end. */
plumb_error *value_append(const op_value *sequence, const op_value *element, op_value *out);
/* Gives cells to a value that is only stored. */
plumb_error *value_widen(op_value *value);
/* Gives up the cells for a tensor of the value's own type. */
plumb_error *value_narrow(op_value *value);
/* Copies elements, whichever way they are held. */
void value_read(const op_value *value, size_t start, size_t count, op_cell *out);
/* A number from the cells, of any numeric type. An integer is cut off and saturates. */
double value_real(const op_value *value, size_t index);
int64_t value_integer(const op_value *value, size_t index);
plumb_string cell_text(op_cell cell);
/* Rounds floating-point cells to the value's type, and makes integers wrap around as in theirs. */
void value_round(op_value *value);

/* Strings stay in the tensor, so it must outlive whatever is computed from them. */
plumb_error *value_from_tensor(const plumb_tensor *tensor, op_value *out);
/* `dtype` is the value's own, or float64 for an unrounded one. The caller owns *out. */
plumb_error *value_to_tensor(const op_value *value, plumb_dtype dtype, plumb_tensor **out);
/* `type` may be NULL. Each open size becomes a symbol, or with `table` NULL is unknown. */
op_value value_from_type(dim_table *table, const onnx_type *type);
/* "float32 (batch, 3)". */
void value_describe(buffer *out, const dim_table *table, const op_value *value);

#endif
