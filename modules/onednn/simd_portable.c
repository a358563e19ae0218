#define LANES 4
#define VECTORS 2

#include "simd_product.h"

const simd simd_portable = {"portable", LANES,       PANEL,  product, pack,    square_in,
                            square_out, unary,       binary, where,   softmax, weigh,
                            norm,       widen_bytes, load,   store};
