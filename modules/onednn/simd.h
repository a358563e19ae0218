/* The vector kernels: one text, compiled for each instruction set. All of them pass NaN on. */
#ifndef ONEDNN_SIMD_H
#define ONEDNN_SIMD_H

#include "plumb/device.h"

enum { WIDEST_PANEL = 64, TILE_ROWS = 6 };

/* What follows the last partial sum of a product. All but the activation may be NULL. */
typedef struct {
    const float *bias;     /* A whole panel of it. */
    const float *residual; /* Laid out as the result is. */
    const plumb_instruction *activation;
    const float *row_factors; /* Come first. Not for Winograd's method. */
} epilogue;

/* C = A B, where B is one panel: `depth` rows of `panel` numbers, aligned and padded. */
typedef struct {
    const float *a, *b;
    float *c;
    ptrdiff_t a_stride, c_stride;
    size_t rows, depth, columns;
    bool adds;           /* To what C holds. */
    const epilogue *end; /* May be NULL. */
    const float *next;   /* The panel to fetch meanwhile. */
    /* If it is not NULL, each number of A and B is two of int16 along the depth, and this has a
     * factor for each column's sum. Only with more than 4 lanes. */
    const float *pair_scale;
} panel_product;

/* One square of Winograd's method, for all channels going in, and a panel of them coming out. The
 * transformed form has a run of channels for each point, `point_stride` apart. */
typedef struct {
    int edge; /* Of what goes in: 6 for a tile of 4, 4 for one of 2, and 5 for that at a stride
                 of 2. */
    ptrdiff_t row, column;        /* Strides in the image. */
    int top, left, bottom, right; /* The part of the square that is inside the image. */
    size_t channels;
    ptrdiff_t point_stride;
} square;

/* Rows of an attention's scores, `width` apart and padded to that. They are first multiplied by the
 * scale, and the bias is added, which may be NULL. */
typedef struct {
    float *first;
    size_t rows, count, width;
    float scale;
    const float *bias;
    ptrdiff_t bias_stride;
} scores;

/* The points of F(4, 3) besides 0 and infinity. They round less than the usual 1 and 2. */
#define WINOGRAD_A 0.625F
#define WINOGRAD_B 1.5F

typedef struct {
    const char *name;
    size_t lanes, panel;
    void (*product)(const panel_product *p);
    /* B, with those strides and at any alignment, as panels of `depth` rows each. */
    void (*pack)(plumb_dtype dtype, const void *b, ptrdiff_t down, ptrdiff_t across, size_t depth,
                 size_t columns, float *out);
    /* `first` is the image's pixel at the square's top and left. */
    void (*square_in)(const square *s, const float *first, float *points);
    void (*square_out)(const square *s, const float *points, const epilogue *end, float *first);
    void (*unary)(const plumb_instruction *what, const float *x, float *y, size_t count);
    void (*binary)(plumb_op op, const float *a, const float *b, float *y, size_t count);
    void (*where)(const float *chosen, const float *a, const float *b, float *y, size_t count);
    void (*softmax)(const float *x, float *y, size_t count, bool logarithm);
    /* A softmax, but for the last step: each row is still to be multiplied by its inverse. */
    void (*weigh)(const scores *s, float *inverses);
    /* `factor` and `shift` may be NULL. */
    void (*norm)(const plumb_layer *layer, const float *x, const float *factor, const float *shift,
                 float *y, size_t count);
    /* From int8 or uint8, less the zero point. */
    void (*widen_bytes)(plumb_dtype dtype, const void *from, int zero_point, int16_t *to,
                        size_t count);
    /* For the floating-point types and the integers of up to 16 bits, which float32 holds. */
    void (*load)(plumb_dtype dtype, const void *from, ptrdiff_t stride, float *to, size_t count);
    void (*store)(plumb_dtype dtype, const float *from, void *to, ptrdiff_t stride, size_t count);
} simd;

extern const simd simd_portable, simd_avx2, simd_avx512;

#endif
