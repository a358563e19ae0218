/* What the files share that run plans. */
#ifndef ENGINE_RUN_H
#define ENGINE_RUN_H

#include "engine/device_buffer.h"
#include "engine/plan.h"

enum { MOST_PLANS = 32 };

typedef struct {
    const void *data;
    const plumb_device_buffer *on_device; /* If `data` is in that. */
    int64_t shape_values[PLUMB_MAX_RANK];
} fed_input;

/* It keeps the plans for the shapes that it has met last, and one arena. */
struct plumb_execution {
    arena pool;
    plumb_engine *e;
    void *stream;
    const volatile int *stop;
    size_t only_profile;      /* One more than it, or 0. */
    stage *plans[MOST_PLANS]; /* The one that was used last comes first. */
    arena memory_pool;
    char *memory;
    size_t memory_size;
    arena later; /* The last run's further stages, whose kernels keep their packed weights. */
    /* For the run at hand, with an item for each of the engine's inputs. */
    op_value *fed;
    fed_input *sources;
    size_t *input_places; /* For each slot. */
};

/* Until the stream has been waited for, a tensor's elements may be on their way. */
typedef struct {
    plumb_tensor *tensor;
    op_value value; /* For one that was not on the device. */
} run_result;

typedef struct {
    arena pool;
    plumb_execution *x; /* NULL for a stage of one layer. */
    plumb_engine *e;
    void *stream;
    interpreter machine;          /* Opened when the host first needs it. */
    const plumb_tensors *tensors; /* Either these and `results`, */
    run_result *results;
    plumb_buffer *buffers; /* or these. */
    size_t buffer_count;
} engine_run;

static inline void *pointer_of(address at)
{
    if (!at.region)
        return NULL;
    return (at.region->bound ? at.region->bound : *at.region->base + at.region->offset) + at.offset;
}

/* actions.c */

/* A value that the plan knows, an input, or what an action has put there. */
plumb_error *host_value(engine_run *r, const stage *s, const op_slot *slot, op_value **out);
/* The launches from `first` up to `end`. */
plumb_error *launch_all(const engine_run *r, const stage *s, size_t first, size_t end);
/* It has ended on the device too when this returns, after a failure as well. */
plumb_error *run_stage(engine_run *r, stage *s);

/* deliver.c */

/* Finds where each of the stage's outputs goes, and has its kernels use the caller's device memory
 * where they can. */
plumb_error *stage_bind(engine_run *r, stage *s);
plumb_error *give_output(engine_run *r, const stage *s, const action *a);

/* recording.c */

/* Launches those actions, from a recording if they have run on these addresses before. */
plumb_error *launch_recorded(const engine_run *r, stage *s, size_t first, size_t end);

#endif
