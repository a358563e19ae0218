/* Random values, drawn exactly as NumPy's legacy RandomState draws them for Polygraphy. */
#ifndef VERIFY_RANDOM_H
#define VERIFY_RANDOM_H

#include "tensor/tensor.h"

enum { TWISTER_WORDS = 624 };

/* MT19937. */
typedef struct {
    uint32_t words[TWISTER_WORDS];
    size_t next;
} twister;

void twister_seed(twister *random, uint32_t seed);
/* Integer bounds are both included. Strings are such integers in decimal. The caller owns *out. */
plumb_error *random_tensor(twister *random, plumb_dtype dtype, int rank, const int64_t *dims,
                           long double low, long double high, plumb_tensor **out);

#endif
