/* What the files of the builder share.
 *
 * Lowering puts every node that is not constant into a layer, once for all shapes. Each profile
 * then gets a tactic for each layer. A plan is the layers at one set of shapes. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "base/digest.h"
#include "engine/operand.h"
#include "format/tactics.h"
#include "ops/infer.h"
#include "plumb/engine.h"
#include "runner/fallback.h"

typedef enum {
    ROLE_DEVICE,
    ROLE_VIEW,      /* Its outputs are its first input, with other strides. */
    ROLE_SIZES,     /* Arithmetic on shapes, which is done when a plan is made. */
    ROLE_REFERENCE, /* The device has no kernel for it. */
} layer_role;

typedef struct {
    op_slot *slot;                /* NULL if it is left out, or only a constant. */
    const plumb_tensor *constant; /* Handed to the device as a weight. May be NULL. */
    operand_form form;
    int rank; /* The slot's, when the layer was made. */
} layer_input;

typedef struct {
    const plumb_tactic *offered;
    size_t count;
    const plumb_tactic *chosen; /* NULL leaves it to the plan. */
    LIST(plumb_tactic) wrong;   /* Those that differ from the reference. */
    bool declined;              /* The device has no tactic for it, or no right one. */
    double *seconds; /* For each one offered. NaN if not timed, and infinite if dropped. */
} layer_choice;

typedef struct {
    layer_role role;
    const char *name;
    op_step *head;   /* It gives the layer its kind. */
    op_step *root;   /* It gives the output, and is the last to run. */
    step_list steps; /* In the graph's order. */
    LIST(layer_input) inputs;
    LIST(plumb_instruction) program;
    plumb_layer form;      /* But for what follows from the shapes. */
    plumb_dtype dtype;     /* That it computes from. */
    layer_choice *choices; /* For each profile. */
    atomic_bool fell_back; /* Some plan has left it to the reference. */
} layer;

static inline op_slot *layer_output(const layer *l)
{
    return l->root->out.items[0];
}

typedef struct {
    op_slot *slot;
    op_value declared;
    bool is_shape; /* Its values decide shapes. */
} engine_input;

static inline bool input_is_tensor(const engine_input *input)
{
    return input->declared.kind == VALUE_TENSOR && !input->declared.optional;
}

/* How a build is steered, besides the public options. */
typedef struct {
    const tactic_replay *replay; /* In the place of a file. */
    /* The graph may be a part of the one that the replay is for, or another precision of it. A
     * layer that it has no tactic for gets the first. */
    bool loose;
    /* The user's inputs, or NULL. Tactics are checked on them, and without profiles there is one
     * that spans them and is tuned for the first. */
    const plumb_data *samples;
    bool any_shape;                     /* With that profile, shapes outside it are taken too. */
    int rows;                           /* That profile is tuned for at least such a batch. */
    const plumb_input_options *drawing; /* For inputs that are generated. May be NULL. */
    size_t profile;                     /* One more than the only one to use, or 0. */
    bool afresh;                        /* Take no tactic from an engine file. */
    int tactic_seed; /* If it is not 0, tactics are drawn by it, and none is timed. */
    bool isolates;   /* ONNX Runtime, where that stands in for the reference. */
} build_hints;

struct plumb_engine {
    arena pool;
    plumb_engine_options options; /* The texts and lists are gone once it is built. */
    build_hints hints;
    plumb_model *source; /* What is saved. */
    op_program *program;

    plumb_device api;
    void *device;
    plumb_device_info info;

    LIST(engine_input) inputs;
    interpreter constants; /* Its frame has every constant that a layer reads. */
    bool *varies;          /* For each slot: it is no constant. */
    LIST(layer *) layers;
    layer **owners;   /* For each step. NULL for a constant one. */
    size_t *places;   /* For each step, in the order that they run in. */
    size_t *last_use; /* For each slot, one more than the place of the last step that needs it. */
    size_t *output_places; /* For each slot, one more than its place among the outputs. */
    size_t weight_bytes;

    engine_record record;
    bool any_shape;
    name_list wrong_tactics;
    size_t timed;            /* How many tactics this build has timed. */
    plumb_execution *keeper; /* Its plans keep the packed weights. */
    plumb_runner helper;     /* Owns what `other` opens. */
    fallback other;
    atomic_size_t
        nodes_fallen_back; /* Those of the layers that have, which a run's shapes can add to. */
    atomic_uint_least64_t runs; /* Random operators draw anew in each. */
};

static inline const step_list *engine_steps(const plumb_engine *e)
{
    return &e->program->main->steps;
}

/* Whether a run computes it. */
static inline bool step_varies(const plumb_engine *e, const op_step *step)
{
    bool varies = false;
    for (size_t i = 0; step->live && i < step->out.count; i++)
        varies |= step->out.items[i] && e->varies[step->out.items[i]->index];
    return varies;
}

/* build.c */

plumb_error *engine_build(const plumb_model *model, const plumb_engine_options *options,
                          const build_hints *hints, plumb_engine **out);
plumb_error *engine_keep(arena *pool, plumb_engine *e);
/* Plans anew and brings the record up to date, after tactics have been chosen. No execution of the
 * caller's may be open. */
plumb_error *engine_settle(plumb_engine *e);

/* device.c */

extern const plumb_host device_services;

plumb_error *device_load(arena *pool, const char *name, plumb_device *out);
/* The options' one. `saved` is the record of the file that the model is from, or NULL. */
plumb_error *device_open(plumb_engine *e, const engine_record *saved);
/* The arena owns the list. */
plumb_error *device_tactics(const plumb_engine *e, arena *pool, const plumb_layer *described,
                            const plumb_tactic **out, size_t *count);
/* The arena frees these. */
plumb_error *device_kernel(const plumb_engine *e, arena *pool, const plumb_layer *described,
                           const plumb_tactic *tactic, void **kernel, size_t *scratch_size);
plumb_error *device_memory(const plumb_engine *e, arena *pool, size_t size, char **out);
plumb_error *device_stream(const plumb_engine *e, arena *pool, void **out);

static inline size_t device_aligned(size_t size)
{
    return (size + PLUMB_DEVICE_ALIGNMENT - 1) / PLUMB_DEVICE_ALIGNMENT * PLUMB_DEVICE_ALIGNMENT;
}

/* constants.c */

/* Finds the inputs, what is constant, and which inputs are shape tensors. */
plumb_error *engine_read_graph(plumb_engine *e);
/* Computes one that was put off. Its `stored` has the elements if it is a tensor of numbers. */
plumb_error *engine_constant(plumb_engine *e, const op_slot *slot, const op_value **out);
/* One that hands to ONNX Runtime what it has no kernel for. */
plumb_error *engine_open_interpreter(plumb_engine *e, arena *pool, interpreter *out);
/* An inference that knows the constants, and has these values for the inputs. */
plumb_error *engine_start_inference(const plumb_engine *e, arena *pool, const op_value *inputs,
                                    const infer_options *options, inference **out);
/* Infers a step, and makes a fault of it an error. */
plumb_error *engine_infer_step(inference *found, const op_step *step);
/* Infers all of the graph at one bound of a profile. */
plumb_error *engine_infer(const plumb_engine *e, arena *pool, size_t profile, int bound,
                          inference **out);
/* Whether an input of a step decides the shape of its output by its values. */
bool is_size_input(const op_step *step, size_t input);

/* profile.c */

/* Fills the record's profiles with their inputs. */
plumb_error *profiles_resolve(plumb_engine *e);
/* A value for each of the engine's inputs, with elements for the shape tensors. */
plumb_error *profile_values(const plumb_engine *e, arena *pool, size_t profile, int bound,
                            op_value **out);
/* The first that holds these inputs. `only` is one more than the one to use, or 0. */
plumb_error *profile_choose(const plumb_engine *e, size_t only, const op_value *inputs,
                            size_t *out);
/* Generated inputs of those shapes. `drawing` may be NULL. */
plumb_error *profile_inputs(const plumb_engine *e, arena *pool, size_t profile, int bound,
                            const plumb_input_options *drawing, plumb_data **out);

/* lower.c */

plumb_error *engine_lower(plumb_engine *e);

/* describe.c */

/* A layer at the shapes in a frame, with linear strides. *fits is false if the device cannot be
 * given it there, as when a tensor is empty or a size is not known. */
plumb_error *layer_describe(const layer *l, op_frame *frame, arena *pool, plumb_layer *out,
                            bool *fits);
/* A copy from one layout to another. `from` must last as long as the layer. */
plumb_layer copy_layer(const plumb_operand *from, plumb_layout to);
/* Gives its operands the strides that a tactic asks for. */
void layer_lay_out(plumb_layer *described, const plumb_tactic *tactic);
void digest_add_layer(digest *hash, const plumb_layer *described);
const char *layer_kind_name(const layer *l);

static inline plumb_layout tactic_input(const plumb_tactic *tactic, size_t input)
{
    return tactic->inputs[MIN(input, PLUMB_PROGRAM_INPUTS - 1)];
}

static inline bool same_tactic(const plumb_tactic *tactic, int64_t implementation, int64_t number)
{
    return tactic->implementation == implementation && tactic->tactic == number;
}

static inline bool tactic_is_wrong(const layer_choice *choice, const plumb_tactic *tactic)
{
    bool wrong = false;
    for (size_t i = 0; i < choice->wrong.count; i++)
        wrong |= same_tactic(&choice->wrong.items[i], tactic->implementation, tactic->tactic);
    return wrong;
}

/* tune.c */

/* Gives every layer its tactics, by replay or by timing. */
plumb_error *engine_tune(plumb_engine *e);

/* replay.c */

/* The arena owns the result, which borrows from the engine. */
plumb_error *engine_to_replay(const plumb_engine *e, arena *pool, tactic_replay *out);
/* A layer's name in a replay. NULL if memory ran out. */
const char *replay_key(arena *pool, const char *name, size_t profile);
/* Adds copies of one profile's tactics, as those of the profile `as`. */
plumb_error *replay_add_profile(arena *pool, const engine_record *record, size_t profile, size_t as,
                                tactic_replay *into);
plumb_error *replay_of_record(arena *pool, const engine_record *record, tactic_replay *out);
/* Chooses what the replay says. With `strict`, a layer that it does not settle is an error. */
plumb_error *replay_apply(plumb_engine *e, const tactic_replay *replay, size_t profile,
                          bool strict);
/* "'NAME', LAYOUT (Implementation: I, Tactic: T)". */
void tactic_phrase(buffer *out, const plumb_tactic *tactic);

#endif
