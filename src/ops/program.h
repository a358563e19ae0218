/* A model with every name resolved, its nodes in an order that can run, and each bound to its row.
 *
 * A value is a slot, a node is a step, and a graph is a block. Slots and steps are numbered across
 * all blocks. A call of a function gets a block of its own. */
#ifndef OPS_PROGRAM_H
#define OPS_PROGRAM_H

#include "graph/model.h"
#include "ops/op.h"

typedef struct op_block op_block;
typedef struct op_step op_step;

/* What a value can change with. */
enum { ON_DATA = 1, ON_SHAPES = 2, ON_CHANCE = 4 };

typedef struct op_slot {
    const char *name;
    size_t index;
    op_block *block;
    /* Where it comes from. An input with a weight has that as its default. */
    op_step *producer;
    onnx_tensor *weight;
    onnx_sparse *sparse;
    bool is_input, is_dangling;
    bool is_output; /* Of its own block. */
    bool live;
    unsigned depends;
    onnx_value *declared; /* May be NULL. */
    size_t readers;
    op_step *last_reader;    /* In its own block. */
    struct op_slot *same_as; /* An edit has put that one in its place. */
} op_slot;

typedef LIST(op_slot *) slot_list;
typedef LIST(op_step *) step_list;

struct op_step {
    onnx_node *node; /* In a function, with the caller's attributes filled in. */
    size_t index;
    size_t place;      /* Among its graph's nodes in the file. */
    op_block *block;   /* NULL once an edit has dropped it. */
    const op_def *def; /* NULL if the table lacks it, or the node does not fit it. */
    int opset;
    const char *fault;  /* What is wrong with the node, whatever it is given. Or NULL. */
    unsigned flags;     /* The row's, with OP_RANDOM and OP_QUANTIZES also from its bodies. */
    slot_list in, out;  /* NULL where one is left out. */
    slot_list captured; /* What its bodies read from outside it. */
    LIST(op_block *) bodies;
    const onnx_function *function;
    bool is_copy;   /* The node is the program's own, and not the model's. */
    bool misplaced; /* The file has it before a node that it reads from. */
    bool live;
};

struct op_block {
    onnx_graph *graph; /* NULL for a function. */
    op_step *owner;
    const char *attribute; /* The owner's that holds it. "" for a function. */
    const opset_list *opsets;
    const op_step *call; /* Of the function that it is, or is in. */
    int depth;
    step_list steps;
    slot_list inputs, outputs, slots;
    name_map names;
};

/* Something that makes the graph as a whole invalid. */
typedef struct {
    enum { FLAW_DUPLICATE, FLAW_DANGLING, FLAW_CYCLE } kind;
    const op_step *step; /* May be NULL. */
    const char *message;
} graph_flaw;

typedef struct {
    arena *pool;
    const plumb_model *model;
    op_block *main;
    slot_list slots;
    step_list steps;
    LIST(graph_flaw) flaws;
} op_program;

/* Fails only on a limit. The result borrows from the model. */
plumb_error *program_read(arena *pool, const plumb_model *model, op_program **out);
/* The first flaw as an error. */
plumb_error *program_check(const op_program *program, bool allow_dangling);
/* Both of those. */
plumb_error *program_build(arena *pool, const plumb_model *model, op_program **out);

/* Orders each block's steps, and works out readers and what each value depends on. */
plumb_error *program_analyse(op_program *program);
/* Marks all that the outputs need, and what the slots that are marked already do. */
void program_mark_live(op_program *program);
/* The same where a node is given all that its bodies read, even what only their unused nodes do. */
void program_mark_given(op_program *program);

plumb_error *program_add_slot(op_program *program, op_block *block, const char *name,
                              op_slot **out);
/* In the main graph. NULL if there is none. */
op_slot *program_find(const op_program *program, const char *name);
/* Whether a caller can replace the weight by feeding it. */
bool slot_is_overridable(const op_program *program, const op_slot *slot);

/* The inputs, which may be NULL, and then the captured values. */
static inline size_t step_read_count(const op_step *step)
{
    return step->in.count + step->captured.count;
}

static inline op_slot *step_read(const op_step *step, size_t index)
{
    return index < step->in.count ? step->in.items[index]
                                  : step->captured.items[index - step->in.count];
}

static inline bool step_is(const op_step *step, const char *row)
{
    return step->def && strcmp(step->def->name, row) == 0;
}

/* NULL if it has no body in that attribute. */
op_block *step_body(const op_step *step, const char *attribute);
/* "node 'conv3' (Conv)", or for one without a name "node 17 (Conv, giving 'y')". */
void step_describe(buffer *out, const op_step *step);
/* Takes err, and puts that in front. */
plumb_error *step_error(plumb_error *err, const op_step *step);

/* The value of an outer graph that has the same name as this one of a body, or NULL. *holder is the
 * step of that graph that holds the body. */
const op_slot *slot_hidden_by(const op_slot *slot, const op_step **holder);

/* The node's name, or if it has none that of its first output. */
const char *step_label(const op_step *step);

#endif
