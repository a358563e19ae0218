/* The one pass over two blocks that a verdict needs. */
#ifndef COMPARE_KERNEL_H
#define COMPARE_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cpu.h"
#include "plumb/device.h"

/* What a floating-point reference of zero is replaced by, as in Polygraphy. */
#define ZERO_STAND_IN 0x1p-52

enum { KERNEL_STEP = 16, KERNEL_MOST = 2048 };

/* Each takes a multiple of KERNEL_STEP elements, up to KERNEL_MOST, at any alignment. `out` holds
 * only if sum_aa and sum_bb are finite. */
typedef struct {
    void (*of_floats)(const uint8_t *a, const uint8_t *b, size_t count, float atol, float rtol,
                      plumb_sums *out);
    /* `stand_in` is what a reference of zero is replaced by. */
    void (*of_doubles)(const uint8_t *a, const uint8_t *b, size_t count, double atol, double rtol,
                       double stand_in, plumb_sums *out);
    /* True only if all are finite and `of_floats` would find no mismatch. False says nothing. */
    bool (*floats_agree)(const uint8_t *a, const uint8_t *b, size_t count, float atol, float rtol);
} diff_kernel;

extern const diff_kernel diff_kernel_portable, diff_kernel_avx2, diff_kernel_avx512;

const diff_kernel *diff_kernel_for(cpu_level level);

#endif
