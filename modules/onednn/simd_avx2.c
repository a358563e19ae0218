#include <immintrin.h>

#define LANES 8
#define VECTORS 2
#define LARGER _mm256_max_ps
#define SMALLER _mm256_min_ps

#include "simd_product.h"

const simd simd_avx2 = {"avx2", LANES, PANEL,   product, pack, square_in,   square_out, unary,
                        binary, where, softmax, weigh,   norm, widen_bytes, load,       store};
