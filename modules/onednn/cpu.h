/* What the files of the CPU device share. A solver offers tactics for the layers that it knows, and
 * makes and runs their kernels. */
#ifndef ONEDNN_CPU_H
#define ONEDNN_CPU_H

#include <oneapi/dnnl/dnnl.h>
#include <pthread.h>
#include <string.h>

#include "../common/operand.h"
#include "../common/store.h"
#include "simd.h"

enum { CACHE_LINE = 64 };

/* What is left of a large mapping. Starts as {0}. */
typedef struct {
    char *next;
    size_t size;
} slab;

typedef struct {
    int threads;
    const simd *simd;
    dnnl_engine_t engine;
    store store;
    slab weights; /* Used under the store's lock. */
    char hardware[128], version[64];
} cpu;

typedef struct kernel kernel;

typedef struct {
    int64_t implementation; /* Replay files hold it. */
    bool any_type;          /* Else it is given float32 activations only. */
    void (*offer)(const cpu *device, const plumb_layer *layer, offers *out);
    plumb_error *(*prepare)(kernel *k);
    plumb_error *(*run)(kernel *k, dnnl_stream_t stream, const plumb_launch *where);
    void (*release)(kernel *k); /* Of what `state` holds. May be NULL. */
} solver;

extern const solver onednn_solver, product_solver, winograd_solver, attention_solver, chain_solver,
    rows_solver, move_solver, widening_solver;

struct kernel {
    cpu *device;
    const solver *solver;
    plumb_layer layer; /* Its own copy. */
    plumb_tactic tactic;
    plumb_instruction program[PLUMB_PROGRAM_SIZE];
    void *state; /* Freed with the kernel. */
    size_t scratch_size;
    holding *held;
    kernel *inner; /* What it wraps, and frees. May be NULL. */
    plumb_operand inputs[];
};

static inline size_t parts_of(size_t count, size_t each)
{
    return (count + each - 1) / each;
}

static inline size_t round_up(size_t count, size_t each)
{
    return parts_of(count, each) * each;
}

static inline void *input_of(const kernel *k, const plumb_launch *where, size_t input)
{
    return k->inputs[input].constant ? (void *)k->inputs[input].constant : where->inputs[input];
}

static inline bool is_quantized(const plumb_layer *layer)
{
    return is_int8(layer->inputs->dtype);
}

/* module.c */

/* With `widening`, a kernel that converts its operands around the tactic's own. */
plumb_error *kernel_new(cpu *device, const plumb_layer *layer, const plumb_tactic *tactic,
                        bool widening, kernel **out);
void kernel_free(kernel *k);
/* Cleared. */
plumb_error *kernel_state(kernel *k, size_t size);
/* The layouts that a tensor could have between convolutions. Returns their number, up to 3. */
size_t image_layouts(const cpu *device, const plumb_operand *image, plumb_layout *out);

/* team.c */

typedef struct {
    int threads;
    bool dynamic;
} team_settings;

/* How many of so many threads OpenMP will give. */
int team_size(int threads);
/* Between these two a parallel region has exactly the device's threads. The second returns the
 * error that it is given. */
plumb_error *team_enter(const cpu *device, team_settings *callers);
plumb_error *team_leave(team_settings callers, plumb_error *err);

/* pages.c */

/* Cleared, and aligned for any vector. */
void *pages_new(size_t size);
void pages_free(void *pages, size_t size);
/* As pages_new. They outlive the slab. */
void *slab_take(slab *s, size_t size);
void slab_free(slab *s);
/* Out of the CPU's caches. */
void pages_flush(char *pages, size_t size);

/* pack.c */

/* A form of a constant. Kernels that ask for equal ones share the bytes. */
typedef struct {
    const plumb_operand *constant;
    const void *scale; /* The constant that it is multiplied by, or NULL. */
    const void *form;  /* Tells one way of packing from another. */
    size_t form_size, size;
    plumb_error *(*fill)(kernel *k, const void *context, void *bytes);
    const void *context;
} packing;

plumb_error *store_packed(kernel *k, const packing *what, const void **out);
/* Takes what the kernel has packed out of the CPU's caches. */
void kernel_flush(const kernel *k);
/* An input as dense float32, padded with zeros to a whole panel. NULL if it is no constant. */
plumb_error *store_floats(kernel *k, size_t input, const float **out);
/* The weights of a product as dense float32, in the operand's order. With `scaled` they are
 * multiplied by its scale. The caller passes *out to pages_free. */
plumb_error *weights_as_floats(const kernel *k, bool scaled, float **out);

/* walk.c */

void operand_make_linear(plumb_operand *operand);
/* Where the matrix lies that is broadcast to the `index`th matrix of `whole`. */
ptrdiff_t matrix_offset(const plumb_operand *operand, const plumb_operand *whole, size_t index);

enum { PATCH_SIZE = 512 }; /* Elements. */

/* Some rows and columns of an operand. */
typedef struct {
    char *first;
    plumb_dtype dtype;
    ptrdiff_t row, column; /* Strides in elements. */
} patch;

/* Operands that broadcast to the last one, with their axes in its order and merged. */
typedef struct {
    int rank;
    size_t count, rows, columns, patches; /* The middle two are a whole patch's. */
    size_t dims[PLUMB_OPERAND_RANK + 3];
    ptrdiff_t strides[PLUMB_PROGRAM_INPUTS + 1][PLUMB_OPERAND_RANK + 3];
    plumb_dtype dtypes[PLUMB_PROGRAM_INPUTS + 1];
} walk;

typedef void patch_body(const void *context, const patch *patches, size_t rows, size_t columns);

/* False if two of them have different blocks. */
bool walk_plan(const plumb_operand *inputs, size_t count, const plumb_operand *output, walk *out);
void walk_run(const walk *w, int threads, void *const *bases, patch_body *body,
              const void *context);
/* From one patch to another of its type. */
patch_body patch_copy;

/* chain.c */

/* Whether it can run the layer's program. */
bool chain_fits(const plumb_layer *layer);
typedef struct {
    const simd *simd;
    const plumb_instruction *program;
    size_t size, input_count;
} chain;

/* Takes a chain, and a patch for each input and then for the output. One that the program does not
 * read may be at NULL. */
patch_body chain_patch;

/* widen.c */

/* Whether every operand that a solver computes with is float32. */
bool layer_is_float32(const plumb_layer *layer);
/* The same layer on float32, if it is on narrower types. `inputs` is room for its operands. */
bool layer_widen(const plumb_layer *layer, plumb_operand *inputs, plumb_layer *out);

/* deal.c */

/* Each task is a block of a matrix's rows and a part of the panels. It goes over those once in each
 * phase. */
typedef struct {
    size_t matrices, rows, panels, blocks, parts, phases;
    int threads;
} division;

/* One panel of a task. */
typedef struct {
    size_t matrix, row, rows;
    size_t phase, panel;
    size_t first_panel, end_panel; /* Of the task. At the first, the rows are new to the thread. */
} share;

typedef struct dealer dealer;
typedef void worker(const kernel *k, const plumb_launch *where, dealer *table, int thread,
                    float *room);

/* How many threads so many multiplications are worth waking. */
int threads_for(const cpu *device, double products);
/* In one phase. */
division divide(size_t rows, size_t most_rows, size_t panels, size_t matrices, int threads);
/* Calls `work` on each thread, with `room` floats of the scratch memory for each. */
void deal(const kernel *k, const plumb_launch *where, const division *d, size_t room, worker *work);
/* False once all is dealt. */
bool deal_next(dealer *table, int thread, share *out);

#endif
