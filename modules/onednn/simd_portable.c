#define LANES 4
#define VECTORS 2

#include "simd_convert.h"
#include "simd_product.h"

const simd simd_portable = {"portable", LANES, PANEL,   product, square_in, square_out, unary,
                            binary,     where, softmax, norm,    load,      store};
