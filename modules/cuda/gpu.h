/* What the files of the CUDA device share.
 *
 * A solver offers tactics for the layers that it knows. It makes a kernel as a list of steps, each
 * one launch of ours or one call of a vendor's, and may use the steps of other solvers. */
#ifndef CUDA_GPU_H
#define CUDA_GPU_H

#include <pthread.h>
#include <string.h>

#include "../common/operand.h"
#include "../common/store.h"
#include "kernels/arguments.h"
#include "libraries.h"

/* Calls the driver, and leaves the function with an error if that fails. */
#define CUDA(call, ...) TRY(driver_error(nv.call(__VA_ARGS__), #call))

enum { BLOCK_THREADS = 256, VECTOR_BYTES = 16 };

/* What a process knows of one GPU. It stays, since a search opens hundreds of devices. */
typedef struct {
    int ordinal, capability, processors; /* The second is 90 for Hopper. */
    int most_shared_bytes;               /* For a block. */
    CUcontext context;
    cublasLtHandle_t cublas;
    cudnnHandle_t cudnn;         /* For planning. */
    pthread_mutex_t vendor_lock; /* Of those two, and of the plans that are made with them. */
    struct compiled *compiled;
    struct nvjpegHandle *nvjpeg;
    char hardware[160], memory[16];
} card;

typedef struct {
    card *card;
    bool tf32, cublas, cudnn;
    store store;
    struct stream *packing; /* Used under the store's lock. */
    char version[160];
    plumb_option kept[2];
} gpu;

typedef struct stream {
    gpu *device;
    CUstream work;
    bad_index *fault;
    cudnnHandle_t cudnn;          /* Made when it is first needed. */
    void *sums;                   /* And so is this room for a comparison's. */
    struct nvjpegJpegState *jpeg; /* And this. */
    struct transfers *transfers;
} stream;

/* An address, as a kernel knows it before a launch. */
typedef struct {
    enum { NOWHERE, AT_INPUT, AT_OUTPUT, AT_SCRATCH, AT_FIXED, AT_FAULT } base;
    size_t input;
    intptr_t offset;
} place;

typedef struct {
    plumb_operand shape;
    place at;
} view;

enum { MOST_PLACES = PLUMB_PROGRAM_INPUTS + 2 };

typedef struct step {
    struct step *next;
    /* `addresses` are those of the places. */
    plumb_error *(*run)(const struct step *s, stream *on, void *const *addresses);
    place places[MOST_PLACES];
    /* For a launch of ours. */
    CUfunction function;
    unsigned blocks, threads, shared_bytes, cluster;
    size_t fields[MOST_PLACES], place_count; /* Where each address goes in the arguments. */
    size_t state_size;
    _Alignas(64) char state[]; /* The arguments, or what a vendor's call needs. */
} step;

typedef struct {
    gpu *device;
    step *steps;
    size_t scratch_size;
    holding *held;
    void *timed; /* A recording of several launches. */
    int timed_count;
} kernel;

typedef struct {
    int64_t implementation; /* Replay files hold it. */
    plumb_error *(*offer)(gpu *device, const plumb_layer *layer, offers *out);
    plumb_error *(*prepare)(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic);
} solver;

extern const solver cublas_solver, cudnn_convolution_solver, cudnn_attention_solver, tiles_solver,
    product_solver, attention_solver, map_solver, lines_solver, window_solver, gather_solver;

/* module.c */

/* Takes both. Either may be NULL. */
plumb_error *error_first(plumb_error *first, plumb_error *later);
/* NULL for success. */
plumb_error *driver_error(CUresult result, const char *call);

/* JSON's readers keep 53 bits. */
static inline int64_t tactic_number(uint64_t hash)
{
    return (int64_t)(hash >> 16);
}

/* options.c */

/* Sets the device's own options, and *ordinal if they name a GPU. */
plumb_error *options_read(gpu *device, const plumb_device_request *request, int *ordinal);

/* card.c */

/* Loads the libraries that the device is to use, and finds its card. */
plumb_error *card_open(gpu *device, int ordinal);
/* The caller's own context is back after `card_leave`, which returns what it is given. */
plumb_error *card_enter(const card *c);
plumb_error *card_leave(plumb_error *err);
plumb_error *card_allocate(size_t size, void **out);
plumb_error *card_check_memory(const card *c, const void *memory, size_t size);

/* text.c */

/* Starts as {0}. A failure to grow sticks. */
typedef struct {
    char *data;
    size_t size;
    bool failed;
} text;

void text_add(text *t, const char *format, ...) PLUMB_PRINTF(2);
void text_define(text *t, const char *name, int64_t value);
/* Defines a name as a type of values.cuh. */
void text_define_type(text *t, const char *name, plumb_dtype dtype);
/* Empty for a type that the kernels lack. */
const char *type_name(plumb_dtype dtype);

/* program.c */

/* Whether the kernels can compute with all of a layer's types, and run its program. */
bool layer_is_computable(const gpu *device, const plumb_layer *layer);
/* Defines PROGRAM, which reads v0 and so on and gives `result`. With `quick`, the functions of a
 * type of 16 bits may be off in float32's last places. */
void text_define_program(text *t, const plumb_instruction *program, size_t size, bool quick);
/* Defines ACTIVATION(x). */
void text_define_activation(text *t, const plumb_instruction *activation, bool quick);

/* cache.c */

typedef struct {
    char *data;
    size_t size;
} binary;

/* `out` has room for PATH_MAX. False if there is to be no cache. */
bool cache_path(uint64_t hash, char *out);
/* False for a file that is missing, damaged or for another source. The caller frees out->data. */
bool cache_read(const char *path, const text *source, binary *out);
/* A cache that cannot be written only costs time. */
void cache_write(char *path, const text *source, binary code);

/* compile.c */

/* The kernel in kernels/NAME.cuh, after some definitions. Takes those. */
plumb_error *compile(card *c, const char *name, text *definitions, CUfunction *out);

/* kernel.c */

/* Its state is cleared. */
plumb_error *step_new(kernel *k, size_t state_size, step **out);
/* A launch of so many threads in blocks of BLOCK_THREADS, unless the caller changes that. Takes the
 * definitions. */
plumb_error *launch_new(kernel *k, const char *name, text *definitions, size_t arguments_size,
                        int64_t threads, step **out);
/* Has each launch put an address into a field of the step's arguments. */
void launch_bind(step *s, const void *field, place at);
plumb_error *launch_with(const step *s, stream *on, void *arguments);
/* A launch that belongs to no layer. Takes the definitions. */
plumb_error *launch_once(stream *on, const char *name, text *definitions, void *arguments,
                         int64_t threads);
view scratch_view(kernel *k, plumb_dtype dtype, const plumb_operand *like, plumb_layout layout);
place scratch_place(kernel *k, size_t size);
/* A constant is put on the card as it is, and densely. */
plumb_error *input_view(kernel *k, const plumb_layer *layer, size_t input, view *out);
view output_view(const plumb_layer *layer);
plumb_error *kernel_run(const kernel *k, stream *on, const plumb_launch *where);
/* Of all that it holds. */
void kernel_clear(kernel *k);

/* operand.c */

/* Dense, as PLUMB_LINEAR or PLUMB_CHANNELS_LAST. */
plumb_operand operand_as(const plumb_operand *like, plumb_dtype dtype, plumb_layout layout);
/* With the last two axes changing places. */
plumb_operand operand_swapped(const plumb_operand *operand);
/* Whether its address and all its strides but that of `axis` are multiples of so many elements. */
bool is_aligned(const plumb_operand *operand, int axis, int64_t elements);
/* The most elements, up to a vector's, that divide `count` and that its address is aligned for. */
int lanes_for(const plumb_operand *operand, int64_t count);
/* With three axes after the channels. False if a size is past an int. */
bool image_of(const plumb_operand *operand, image *out);
/* As its matrices broadcast to those of `whole`. */
matrices matrices_of(const plumb_operand *operand, const plumb_operand *whole);
/* Of the axes ahead of its matrices, the innermost first. Returns their number. */
int batch_dims_of(const plumb_operand *whole, int *out);
/* What the output's size takes at the end of an axis. Negative if input is left over. */
int64_t padding_after(const plumb_layer *layer, int axis);

static inline int64_t parts_of(int64_t count, int64_t each)
{
    return (count + each - 1) / each;
}

/* pack.c */

/* A constant in another form, which steps on the card make from it. */
typedef struct packing {
    plumb_operand from, to;
    plumb_operand factor; /* Another constant that it is multiplied by, unless of no type. */
    /* NULL converts each element. */
    plumb_error *(*add_steps)(kernel *k, const struct packing *what, view from, view to);
    int64_t numbers[4]; /* For that function. */
} packing;

plumb_error *store_packed(kernel *k, const packing *what, view *out);

/* stream.c */

plumb_error *stream_new(gpu *device, stream **out);
void stream_free(stream *s);
plumb_error *stream_upload(stream *s, void *to, const void *from, size_t size);
plumb_error *stream_download(stream *s, void *to, const void *from, size_t size);
plumb_error *stream_wait(stream *s, void **culprit);

/* recording.c */

plumb_error *record_begin(stream *s);
plumb_error *record_end(stream *s, void **out);
plumb_error *recording_replay(stream *s, void *recording);
void recording_free(void *recording);
plumb_error *kernel_time(kernel *k, stream *s, const plumb_launch *where, double *seconds);

/* map.c */

/* The program, on inputs that broadcast. Without one it copies, and converts if the types differ.
 */
plumb_error *add_map(kernel *k, const view *inputs, size_t count, const plumb_instruction *program,
                     size_t program_size, view output);

/* finish.c */

/* A product's scale or bias, lined up with the output's channels. */
plumb_operand channel_terms(const plumb_layer *layer, size_t input);
/* Binds what follows the sums in a kernel of ours. */
plumb_error *bind_finishing(kernel *k, const plumb_layer *layer, step *s, finishing *out);

/* What a vendor's call has left undone. */
enum { LEFT_SCALE = 1, LEFT_BIAS = 2, LEFT_RESIDUAL = 4, LEFT_ACTIVATION = 8 };

/* All that the layer has. */
unsigned finishing_of(const plumb_layer *layer);
/* From `sums` to the layer's output, which they may be. `excess` is subtracted first, if it has a
 * type. */
plumb_error *add_finishing(kernel *k, const plumb_layer *layer, unsigned left, view sums,
                           view excess);

/* lines.c */

/* Both of dense tensors, along the middle of [outer, length, inner]. */
plumb_error *add_softmax(kernel *k, view input, const int64_t sizes[3], bool logarithm,
                         view output);
plumb_error *add_reduction(kernel *k, view input, const int64_t sizes[3], plumb_reduction how,
                           view output);

/* product.c */

/* With `layer` NULL, nothing follows the sums. */
plumb_error *add_product(kernel *k, const plumb_layer *layer, view a, view b, view output);

/* compare.c */

plumb_error *compare_on_card(stream *s, const plumb_comparison *what, plumb_sums *out);

/* join.c, redraw.c and jpeg.c */

plumb_error *join_on_card(stream *s, const plumb_joining *what);
plumb_error *redraw_on_card(stream *s, const plumb_redrawing *what);
plumb_error *jpeg_open(card *c, const char **title);
plumb_error *jpeg_decode(stream *s, const void *file, size_t size, bool bgr,
                         const plumb_picture *to);

#endif
