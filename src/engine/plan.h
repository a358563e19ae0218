/* The layers at one set of shapes, as a list of actions on one block of the device's memory.
 *
 * Where the data decides a shape, the list ends, and the rest is planned once it has run. Each such
 * stretch is a stage. */
#ifndef ENGINE_PLAN_H
#define ENGINE_PLAN_H

#include "engine/engine.h"

/* A stretch of a stage's memory, and the actions from the first to the last that use it. */
typedef struct {
    size_t size, first, last, offset;
    char *const *base; /* Where the stage's memory is. */
    size_t bytes;      /* Its size without the padding. */
    char *bound;       /* Other memory that stands in for it, or NULL. */
    bool uploaded;
} region;

typedef struct {
    region *region; /* NULL for no address. */
    int64_t offset; /* In bytes. */
} address;

static inline int skew_of(address at)
{
    return (int)((uint64_t)at.offset % PLUMB_DEVICE_ALIGNMENT);
}

/* Where a value lies on the device. It may lie there in several layouts. */
typedef struct placement {
    address at;
    plumb_operand view;
    struct placement *next;
} placement;

typedef struct {
    enum { DO_UPLOAD, DO_DOWNLOAD, DO_LAUNCH, DO_REFERENCE, DO_OUTPUT } kind;
    const layer *l;
    const op_slot *slot; /* What is moved. An output that has no address is on the host. */
    address at, scratch;
    size_t size;
    void *kernel;
    address *inputs;
    void **pointers; /* Room for those, once the memory is known. */
    size_t input_count;
    struct recordings *recordings; /* Of the launches that start with it. */
    bool once;                     /* An upload of what the plan knows, to memory of its own. */
    /* For the run at hand. */
    bool silent, to_device;
    void *target; /* Of an output that has an address. */
} action;

typedef struct {
    placement *placed;
    bool on_host; /* In the frame of the run. */
} whereabouts;

typedef struct stage {
    arena pool;
    plumb_engine *e;
    size_t profile;
    inference *found; /* Every shape, and the elements of all that follows from them. */
    whereabouts *slots;
    LIST(action) actions;
    LIST(region *) regions, bindable;
    size_t end;  /* The place of the step where the next stage starts, or SIZE_MAX. */
    size_t size; /* Of its memory. */
    size_t reorders;
    bool uses_reference, has_run;
    bool is_kept; /* For further runs. */
    char *memory; /* Set by whoever runs it. */
} stage;

/* plan.c */

/* `inputs` has a value for each of the engine's. The caller owns *out, on failure too. */
plumb_error *stage_first(plumb_engine *e, size_t profile, const op_value *inputs, stage **out);
/* `run` has what the reference has computed so far. */
plumb_error *stage_next(const stage *before, const op_frame *run, stage **out);
/* One layer by one tactic, on the values in `known`. Its output ends up in the frame of the run. */
plumb_error *stage_of_layer(plumb_engine *e, const layer *l, const plumb_tactic *tactic,
                            const op_frame *known, stage **out);
void stage_free(stage *s);

/* place.c */

plumb_error *stage_add(stage *s, action what);
/* A new dense tensor, which the next action is the first to use. */
plumb_error *stage_allocate(stage *s, size_t size, address *out);
/* Says that the next action uses it. */
void stage_touch(stage *s, address at);
plumb_error *stage_place(stage *s, const op_slot *slot, address at, const plumb_operand *view);
/* Gets a value into a layout on the device, with whatever upload and copy that takes. */
plumb_error *stage_fetch(stage *s, const op_slot *slot, operand_form form, plumb_layout layout,
                         placement *out);
/* Has the next action give it to the caller. */
plumb_error *stage_give(stage *s, const op_slot *slot, address at);
/* Gets it into the frame of the run. */
plumb_error *stage_bring_to_host(stage *s, const op_slot *slot);
/* Makes the kernel, and adds its launch. `inputs` stay. */
plumb_error *stage_launch(stage *s, const layer *l, const plumb_layer *described,
                          const plumb_tactic *tactic, address *inputs, address *output);
/* Gives each region its offset. */
plumb_error *stage_lay_out(stage *s);

/* view.c */

/* Places the outputs of a view. */
plumb_error *stage_view(stage *s, const layer *l);

/* actions.c */

/* Runs a stage of one layer. The caller releases *out. */
plumb_error *stage_run_alone(stage *s, const op_slot *output, op_value *out);

/* execution.c */

/* Makes the plans for every profile's usual shapes, and notes their sizes in the record. */
plumb_error *execution_prepare(plumb_execution *x);
/* `only` is one more than the profile to use from now on, or 0 for the first that fits. */
void execution_use_profile(plumb_execution *x, size_t only);
/* That of its last run. */
size_t execution_profile(const plumb_execution *x);
/* As plumb_execution_run, into tensors that are empty. */
plumb_error *execution_run(plumb_execution *x, const plumb_tensors *inputs, plumb_tensors *outputs);

#endif
