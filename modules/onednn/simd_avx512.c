#include <immintrin.h>

#define LANES 16
#define VECTORS 4
#define LARGER _mm512_max_ps
#define SMALLER _mm512_min_ps

#include "simd_product.h"

const simd simd_avx512 = {"avx512", LANES, PANEL,   product, pack, square_in,   square_out, unary,
                          binary,   where, softmax, weigh,   norm, widen_bytes, load,       store};
