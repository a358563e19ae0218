/* The ABI for devices, on which the builder makes engines. A device is a shared object
 * devices/NAME.so that exports plumb_device_entry, and is then `--runner NAME`.
 *
 * The builder fuses nodes into layers, asks the device for each layer's tactics, times them, and
 * plans the memory. It never reads through a pointer to the device's memory, and only adds offsets
 * to one. docs/modules.md is the guide. */
#ifndef PLUMB_DEVICE_H
#define PLUMB_DEVICE_H

#include "plumb/module.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PLUMB_DEVICE_ABI 1

enum {
    PLUMB_OPERAND_RANK = 8,
    PLUMB_WINDOW_RANK = 3,
    PLUMB_PROGRAM_INPUTS = 8,
    PLUMB_PROGRAM_SIZE = 32,
    PLUMB_MOST_TACTICS = 64,
    PLUMB_DEVICE_ALIGNMENT = 256, /* Of every offset that the builder adds, but for views. */
};

/* Axis 1 holds the channels. */
typedef enum {
    PLUMB_LINEAR,
    PLUMB_CHANNELS_LAST,
    PLUMB_BLOCKED_8, /* Groups of channels are innermost. For whole groups only. */
    PLUMB_BLOCKED_16,
    PLUMB_HEADS_INSIDE, /* Axes 1 and 2 change places. */
    /* The rest are for inputs. */
    PLUMB_ROWS,    /* Any strides, if the last is 1. */
    PLUMB_STRIDED, /* Any strides, zero and negative ones too. */
} plumb_layout;

/* No size is 0. An input that is left out has PLUMB_UNDEFINED. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is that of a reader. */
typedef struct {
    plumb_dtype dtype;
    int rank;
    int64_t dims[PLUMB_OPERAND_RANK];
    int64_t strides[PLUMB_OPERAND_RANK]; /* In elements. With a block, axis 1's is a group's. */
    int block;                           /* 1, or the channels in a group. */
    /* A weight in the host's memory, at any alignment and whatever the tactic's layout. It stays
     * until the device is closed, so its address can be the key to a packed copy. Else NULL. */
    const void *constant;
    int skew; /* How many bytes a view's address lies past a multiple of the alignment. */
} plumb_operand;

/* These have ONNX's meaning, with `alpha` and `beta` for its attributes. */
typedef enum {
    PLUMB_OP_NONE,
    PLUMB_OP_CAST,
    PLUMB_OP_WHERE,
    PLUMB_OP_ADD,
    PLUMB_OP_SUB,
    PLUMB_OP_MUL,
    PLUMB_OP_DIV,
    PLUMB_OP_POW,
    PLUMB_OP_MIN,
    PLUMB_OP_MAX,
    PLUMB_OP_PRELU,
    PLUMB_OP_EQUAL,
    PLUMB_OP_LESS,
    PLUMB_OP_LESS_OR_EQUAL,
    PLUMB_OP_AND,
    PLUMB_OP_OR,
    PLUMB_OP_XOR,
    /* From here on they take one value. */
    PLUMB_OP_NOT,
    PLUMB_OP_NEG,
    PLUMB_OP_ABS,
    PLUMB_OP_AFFINE, /* alpha * x + beta. */
    PLUMB_OP_EXP,
    PLUMB_OP_LOG,
    PLUMB_OP_SQRT,
    PLUMB_OP_RECIPROCAL,
    PLUMB_OP_SIN,
    PLUMB_OP_COS,
    PLUMB_OP_ERF,
    PLUMB_OP_FLOOR,
    PLUMB_OP_CEIL,
    PLUMB_OP_ROUND,
    PLUMB_OP_IS_NAN,
    PLUMB_OP_ELU,
    PLUMB_OP_SOFTPLUS,
    /* And from here on they may be the activation of a product. */
    PLUMB_OP_RELU,
    PLUMB_OP_LEAKY_RELU,
    PLUMB_OP_CLIP, /* From alpha to beta. */
    PLUMB_OP_SIGMOID,
    PLUMB_OP_TANH,
    PLUMB_OP_GELU,
    PLUMB_OP_GELU_TANH,
    PLUMB_OP_SWISH,
    PLUMB_OP_HARD_SIGMOID,
    PLUMB_OP_HARD_SWISH,
} plumb_op;

/* A program's values are numbered: the layer's inputs from 0, and the instructions' results from
 * PLUMB_PROGRAM_INPUTS. Each result is rounded to its type, and the last is the program's. */
typedef struct {
    plumb_op op;
    plumb_dtype dtype;
    int reads[3];
    float alpha, beta;
} plumb_instruction;

typedef enum {
    /* The next three give activation(scale * product + bias + residual). */
    PLUMB_LAYER_CONVOLUTION,
    PLUMB_LAYER_DECONVOLUTION,
    PLUMB_LAYER_MATMUL, /* Of rank 2 or more. The leading axes broadcast. */
    /* softmax(program(Q K^T)) V, from Q, K and V of one rank, with equal leading axes. The
     * program's value 0 is the scores, and the inputs after V broadcast to those. */
    PLUMB_LAYER_ATTENTION,
    PLUMB_LAYER_ELEMENTWISE, /* The program, on inputs that broadcast. */
    PLUMB_LAYER_NORM,    /* Over the last `axes`. Then a factor and a shift, each of their size. */
    PLUMB_LAYER_SOFTMAX, /* Over `axes`. */
    PLUMB_LAYER_REDUCE,  /* Over `axes`, which the output may keep or drop. */
    PLUMB_LAYER_POOL,
    PLUMB_LAYER_GATHER, /* Along `axis`. An index that is out of range is an error of the launch. */
    PLUMB_LAYER_CONCAT, /* Along `axis`. An input that would be empty is left out. */
    PLUMB_LAYER_COPY,   /* From any strides and block to any layout. Every device has it. */
} plumb_layer_kind;

/* The inputs of a product. The bias and the scale are constants, with an element for each channel
 * or column. */
enum { PLUMB_SOURCE, PLUMB_WEIGHTS, PLUMB_BIAS, PLUMB_SCALE, PLUMB_RESIDUAL, PLUMB_PRODUCT_INPUTS };

typedef enum {
    PLUMB_REDUCE_SUM,
    PLUMB_REDUCE_MEAN,
    PLUMB_REDUCE_MAX,
    PLUMB_REDUCE_MIN,
    PLUMB_REDUCE_PADDED_MEAN, /* A pool whose padding counts. */
} plumb_reduction;

/* The padding at the end is whatever the output's size takes. */
typedef struct {
    int64_t sizes[PLUMB_WINDOW_RANK], strides[PLUMB_WINDOW_RANK], dilations[PLUMB_WINDOW_RANK];
    int64_t padding[PLUMB_WINDOW_RANK];
    int64_t groups;
} plumb_window;

/* Borrowed for the time of a call. What its kind does not use is zero. */
typedef struct {
    size_t size;
    plumb_layer_kind kind;
    const plumb_operand *inputs;
    size_t input_count;
    plumb_operand output;
    const plumb_instruction *program;
    size_t program_size;
    plumb_instruction activation;
    plumb_window window;
    plumb_reduction reduction;
    int axis;
    unsigned axes;  /* A bit for each. */
    int zero_point; /* Of a product's source, if that is int8 or uint8. Its weights are then int8.
                     */
    float epsilon;
    bool centred;   /* A norm subtracts the mean. */
    bool logarithm; /* Of a softmax. */
} plumb_layer;

/* One way to compute a layer. The two numbers are what a replay file keeps, so they mean the same
 * in every process and for every shape. */
typedef struct {
    int64_t implementation, tactic;
    char name[64];
    plumb_layout inputs[PLUMB_PROGRAM_INPUTS]; /* The last holds for any further ones. */
    plumb_layout output;
} plumb_tactic;

typedef struct {
    size_t size;
    int threads;                 /* Of the host. */
    const plumb_option *options; /* Refuse any that mean nothing here. */
    size_t option_count;
    const char
        *memory; /* Else NULL. It is opened only for that memory, such as "cuda" or "cuda:1". */
} plumb_device_request;

/* Filled by `open`. The strings must last until `close`. */
typedef struct {
    size_t size;
    const char *hardware; /* Where this or the next differs, timings do not carry over. */
    const char *version;
    /* Such as "cuda:0". Devices that give one name can use each other's addresses. NULL if the
     * memory is the host's. */
    const char *memory;
    const plumb_option *kept; /* What an engine file keeps of the options, for when it is loaded. */
    size_t kept_count;
    bool float8;     /* It has products of float8, and casts to float8 that saturate. */
    bool tf32;       /* It was asked to round the factors of float32 products to 11 bits. */
    bool card_bound; /* An engine that was built on other hardware is refused. */
} plumb_device_info;

/* Addresses in the device's memory. That of a constant or of an absent input is NULL. */
typedef struct {
    void *const *inputs;
    void *output, *scratch;
} plumb_launch;

/* Two dense tensors in the device's memory. docs/comparison.md defines their errors. */
typedef struct {
    size_t size;
    const void *a, *b;
    plumb_dtype a_dtype, b_dtype;
    size_t count;
    double atol, rtol;
    bool infinities_equal, nans_equal;
} plumb_comparison;

/* Of `abs` = |a - b| and `rel` = abs / |b|. The maxima leave NaN out; the sums do not. */
typedef struct {
    size_t mismatches, non_finite;
    double max_abs, max_rel, sum_abs, sum_rel;
    double sum_aa, sum_bb, sum_ab, sum_squared_abs;
    double mismatch_abs, mismatch_rel; /* The largest among the mismatches. */
} plumb_sums;

/* Elements in the device's memory, which become a part of a batch. */
typedef struct {
    const void *data;
    plumb_dtype dtype;
    size_t count;
    bool turned; /* It holds images with the channels last, and the batch has them first. */
} plumb_piece;

/* A piece that is turned, or has another type than the batch, is uint8 or float32. The batch then
 * has that type, float32 or float16. */
typedef struct {
    size_t size;
    const plumb_piece *pieces;
    size_t count;
    void *batch;
    plumb_dtype dtype;
    size_t channels, pixels; /* Of an image in a turned piece. */
} plumb_joining;

/* Dense, in the device's memory: uint8 or float32, with up to 4 channels and 2^28 pixels. */
typedef struct {
    void *data;
    plumb_dtype dtype;
    size_t height, width, channels;
    bool planar; /* The channels come first. */
} plumb_picture;

enum { PLUMB_WEIGHT_BITS = 22 };

typedef struct {
    int32_t source; /* A row or a column. */
    union {
        float share;    /* For a float32 result. Each product and sum is rounded, in order. */
        int32_t weight; /* For uint8, with those bits after the point. The sum is rounded. */
    };
} plumb_tap;

/* What each of the first `count` rows or columns is a sum of. With no taps it is its own. */
typedef struct {
    size_t count, taps_each;
    const plumb_tap *taps; /* In the device's memory. */
} plumb_sampling;

/* One picture from another of as many channels. float32 never becomes uint8. */
typedef struct {
    size_t size;
    plumb_picture from, to;
    plumb_sampling across, down; /* The sums are taken in this order. */
    uint8_t padding;             /* For the pixels beyond either count. */
    bool swaps;                  /* Channels 0 and 2 change places. */
} plumb_redrawing;

/* Several threads may use a device, each with streams and kernels of its own. */
typedef struct {
    size_t size;
    uint32_t abi; /* PLUMB_DEVICE_ABI. */
    const char *title;

    plumb_error *(*open)(const plumb_host *host, const plumb_device_request *request,
                         plumb_device_info *info, void **device);
    void (*close)(void *device);

    /* Lists up to PLUMB_MOST_TACTICS, in one order each time, and none for a layer that is to be
     * left to the reference. The strides of what is not constant mean nothing yet. */
    plumb_error *(*tactics)(void *device, const plumb_layer *layer, plumb_tactic *out,
                            size_t *count);
    /* For operands in the tactic's layouts. PLUMB_UNSUPPORTED if it does not suit these shapes.
     * Kernels that pack one weight in one way share the copy. */
    plumb_error *(*kernel_new)(void *device, const plumb_layer *layer, const plumb_tactic *tactic,
                               void **kernel, size_t *scratch_size);
    void (*kernel_free)(void *kernel);

    plumb_error *(*memory_new)(void *device, size_t size, void **memory);
    void (*memory_free)(void *device, void *memory, size_t size);

    /* A stream does its work in order. Without `wait`, each call has done it when it returns. */
    plumb_error *(*stream_new)(void *device, void **stream);
    void (*stream_free)(void *stream);
    plumb_error *(*upload)(void *stream, void *to, const void *from, size_t size);
    plumb_error *(*download)(void *stream, void *to, const void *from, size_t size);
    plumb_error *(*launch)(void *stream, void *kernel, const plumb_launch *where);
    /* One launch, waited for. The model has `weight_bytes` in all, which tells whether a run would
     * find this layer's in a cache. */
    plumb_error *(*time)(void *stream, void *kernel, const plumb_launch *where, size_t weight_bytes,
                         double *seconds);

    /* The rest is for a device that has its own memory and works beside the host. It has all of it
     * or none.
     *
     * Its copies overlap its launches. An upload has read the host's bytes when it returns, and may
     * write before earlier launches are done. A download may read after later ones, and its bytes
     * are there after `wait`. If a launch has found a fault in its inputs, *culprit is its kernel.
     */
    plumb_error *(*wait)(void *stream, void **culprit);
    plumb_error *(*copy)(void *stream, void *to, const void *from, size_t size);
    /* Refuses what is not this device's memory. */
    plumb_error *(*check_memory)(void *device, const void *memory, size_t size);
    /* The launches between these two are noted and not run. Each has run on the stream before. */
    plumb_error *(*record_begin)(void *stream);
    plumb_error *(*record_end)(void *stream, void **recording);
    plumb_error *(*replay)(void *stream, void *recording);
    void (*recording_free)(void *recording);
    /* Waited for. PLUMB_UNSUPPORTED leaves these types to the host. */
    plumb_error *(*compare)(void *stream, const plumb_comparison *what, plumb_sums *out);
    /* For the work of other libraries in this process, on the stream that they use by default. */
    plumb_error *(*wait_for_others)(void *device);

    /* Such a device may have these too, for pipes, which else do the work on the host. They are in
     * a stream's order as launches are. */
    plumb_error *(*join)(void *stream, const plumb_joining *what);
    plumb_error *(*redraw)(void *stream, const plumb_redrawing *what);
    /* Both or neither. The first names the decoder, and comes before any use of the second. That is
     * given a sound baseline file, which stays until `wait`, and room for its three channels. After
     * an error of either the host decodes. */
    plumb_error *(*jpeg_open)(void *device, const char **title);
    plumb_error *(*jpeg_decode)(void *stream, const void *file, size_t size, bool bgr,
                                const plumb_picture *to);
} plumb_device;

PLUMB_API const plumb_device *plumb_device_entry(void);

#ifdef __cplusplus
}
#endif

#endif
