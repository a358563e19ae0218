/* The one argument of each kernel. The host's C and the kernels both read this file. */
#ifndef CUDA_KERNELS_ARGUMENTS_H
#define CUDA_KERNELS_ARGUMENTS_H

/* Sizes and strides count elements. Of a window's three axes, those that it lacks have size 1. */
enum { MOST_AXES = 8, MOST_INPUTS = 8, WINDOW_AXES = 3, IMAGE_AXES = 2 + WINDOW_AXES };

/* How the elements lie that one thread takes together. */
enum { ADJACENT, REPEATED, SCATTERED };

typedef struct {
    char *data;
    long long strides[MOST_AXES];
    long long lane; /* From one of a thread's elements to the next. */
} walked;

/* Axis 0 changes from one thread to the next. */
typedef struct {
    long long count, dims[MOST_AXES];
    walked output, inputs[MOST_INPUTS];
} map_arguments;

/* For a tensor seen as [outer, length, inner]. */
typedef struct {
    char *input, *output, *factor, *shift;
    long long outer, length, inner;
    float epsilon;
} line_arguments;

/* An index that is out of range, in the host's memory. */
typedef struct {
    void *culprit;
    long long index, length;
} bad_index;

typedef struct {
    char *input, *indices, *output;
    bad_index *fault;
    void *culprit;
    long long count, length, inner, index_count;
} gather_arguments;

typedef struct {
    char *data;
    int dims[IMAGE_AXES];
    long long strides[IMAGE_AXES];
} image;

/* What follows a product's sums. The first two may be null. */
typedef struct {
    float *scale, *bias;
    char *residual; /* It lies as the output does. */
    int zero_point;
} finishing;

typedef struct {
    image input, weights, output;
    int strides[WINDOW_AXES], dilations[WINDOW_AXES], padding[WINDOW_AXES];
    int groups;
    long long count;
    finishing finish;
} window_arguments;

/* Strides are for the batch's axes, the innermost first, and then for a row and a column. */
typedef struct {
    char *data;
    long long batch[MOST_AXES], row, column;
} matrices;

typedef struct {
    matrices a, b, output;
    int batch_dims[MOST_AXES];
    int rows, columns, depth;
    finishing finish;
} product_arguments;

typedef struct {
    matrices query, key, value, output, others[MOST_INPUTS];
    int batch_dims[MOST_AXES];
    int queries, keys;
} attention_arguments;

typedef struct {
    __attribute__((aligned(64))) unsigned long long opaque[16];
} tensor_map;

/* A matrix product is a window of one tap over one long row of pixels. */
typedef struct {
    tensor_map source, weights, residual, output;
    finishing finish;
    char *result;
    int rows, columns;
    int steps, steps_a_tap; /* Each is 64 channels deep. */
    int stages, split, windowed;
    int output_width, output_height, window_width;
    int strides[2], dilations[2], padding[2]; /* Across, then down. */
} tile_arguments;

/* Blocks of pixels become the channels of one. The output is channels-last. */
typedef struct {
    image input;
    char *output;
    int count, height, width;
    int padding[2]; /* Down, then across. */
} fold_arguments;

enum { SUM_COUNT = 12, COMPARE_BLOCKS = 512 };

typedef struct {
    char *a, *b;
    double *sums; /* SUM_COUNT for each block, in the order of plumb_sums. */
    long long count;
    double atol, rtol;
    int infinities_equal, nans_equal;
} compare_arguments;

enum { JOINED_PIECES = 64 };

/* Piece i fills the output from starts[i] to starts[i + 1]. A plain copy counts bytes. */
typedef struct {
    const char *pieces[JOINED_PIECES];
    long long starts[JOINED_PIECES + 1];
    char *output;
    long long pixels;
    int channels; /* 1 unless they are to be moved first. */
    int blocks_each;
} join_arguments;

typedef struct {
    int source;
    union {
        float share;
        int weight;
    };
} tap;

typedef struct {
    const tap *taps;
    unsigned count, taps_each;
} sampling;

typedef struct {
    char *input, *output;
    unsigned channel_stride, row_stride, column_stride; /* The input's. */
    unsigned height, width, channels;
    int planar, swaps, padding;
    sampling across, down;
} redraw_arguments;

#endif
