/* What each data type is, and how single elements are stored. */
#ifndef TENSOR_DTYPE_H
#define TENSOR_DTYPE_H

#include "base/error.h"
#include "plumb/tensor.h"

enum { DTYPE_COUNT = PLUMB_INT2 + 1 };

typedef enum {
    KIND_NONE,
    KIND_FLOAT,
    KIND_SIGNED,
    KIND_UNSIGNED,
    KIND_BOOL,
    KIND_COMPLEX,
    KIND_STRING,
} dtype_kind;

/* How a floating-point type spends its extreme bit patterns. */
typedef enum {
    FLOAT_IEEE,
    FLOAT_FN,     /* No infinity; all ones is NaN. */
    FLOAT_FNUZ,   /* No infinity; negative zero is NaN. */
    FLOAT_FINITE, /* Neither. */
    FLOAT_POWER,  /* An exponent alone; all ones is NaN. */
} float_style;

typedef struct {
    const char *name;
    dtype_kind kind;
    int bits;
    const char *numpy; /* Its code in a .npy header, or NULL if NumPy lacks the type. */
    const char *safetensors;
    int mantissa_bits, bias;
    float_style style;
} dtype_info;

/* A number that is no type gets the row of PLUMB_UNDEFINED. */
const dtype_info *dtype_of(plumb_dtype dtype);
/* Neither a string nor a complex number. */
bool dtype_is_real(plumb_dtype dtype);
bool dtype_is_integer(plumb_dtype dtype);
/* Whether float32 holds all of this floating-point type's values. */
bool dtype_fits_float32(plumb_dtype dtype);
/* The type itself if NumPy has it, else one of NumPy's that holds all its values. */
plumb_dtype dtype_for_numpy(plumb_dtype dtype);
/* The finite values of a real type. */
void dtype_limits(plumb_dtype dtype, long double *lowest, long double *highest);

/* These take real types at any alignment. A long double holds any element exactly. */
long double element_get(plumb_dtype dtype, const uint8_t *bytes, size_t index);
/* Floating-point types round once, to even. For an integer type the value must be in range. */
void element_set(plumb_dtype dtype, uint8_t *bytes, size_t index, long double value);
void elements_to_float(plumb_dtype dtype, const uint8_t *bytes, size_t count, float *out);
void elements_to_double(plumb_dtype dtype, const uint8_t *bytes, size_t count, double *out);
/* For a floating-point type: rounds each value once, to even, and keeps it as a double. */
void doubles_round(plumb_dtype dtype, double *values, size_t count);
void elements_from_double(plumb_dtype dtype, const double *values, size_t count, uint8_t *bytes);
/* Where a value, rounded to `dtype`, stands among the values of that floating-point type: 0 for
 * zero, 1 for the next one up, and so on. */
int64_t float_ordinal(plumb_dtype dtype, double value);

#endif
