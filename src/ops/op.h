/* One row of the table of operators, and what its two functions are given.
 *
 * The shape rule sets the rank and sizes of the outputs and refuses what is not valid. It runs on
 * symbolic sizes in inference, and again on the real ones before the kernel, which can therefore
 * take all that for granted. The kernel fills outputs that are allocated and cleared, and is not
 * called if they are all empty. Its results are rounded to their types afterwards. */
#ifndef OPS_OP_H
#define OPS_OP_H

#include "ops/value.h"

typedef struct op_call op_call;
typedef plumb_error *op_function(op_call *c);

enum {
    /* The rule is called even where the rank of an input is not known. */
    OP_ANY_RANK = 1 << 0,
    /* The outputs are elements of the inputs of type T, so symbolic ones may pass through. */
    OP_MOVES = 1 << 1,
    /* The output is the first input in another shape. There is no kernel. */
    OP_VIEW = 1 << 2,
    /* The kernel allocates the outputs whose shape the rule leaves open, and is always called. */
    OP_ALLOCATES = 1 << 3,
    /* The kernel alone makes the outputs, from inputs as they are. The rule is for inference. */
    OP_WHOLE = 1 << 4,
    /* The outputs follow from the type and shape of the input. */
    OP_SHAPE_ONLY = 1 << 5,
    OP_RANDOM = 1 << 6,
    OP_QUANTIZES = 1 << 7,
    /* The order of two inputs does not matter. */
    OP_COMMUTES = 1 << 8,
    /* It is not lowered to these types: up to opset 22 it lacks them, or it counts in floats. */
    OP_NO_BFLOAT16 = 1 << 9,
    OP_NO_FLOAT16 = 1 << 10,
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is that of a row's text. */
typedef struct {
    const char *name; /* Outside ONNX's own domain, DOMAIN:NAME. */
    int since;        /* The rows of one operator stand together, oldest first. */
    /* A letter for each input, '>', and one for each output. '?' after a letter makes it optional
     * and '*' repeats it. Equal capitals are equal types:
     *   T U V any type    F G H floating-point    N M O numbers    I J K integers
     *   S a sequence of T
     * The others stand alone:
     *   b bool   f float32   i int32   l int64   u uint8   s string   x int32 or int64
     *   _ any value; for an output, the rule says what */
    const char *types;
    /* NAME:TYPE with spaces between, and '!' after one that is required. The types are i, f, s, t
     * (tensor), g (graph), p (sparse tensor), y (type), the lists I, F and S, or the words that a
     * string may be, as in mode:linear|cubic. The first word is the default. */
    const char *attributes;
    op_function *shape, *kernel;
    unsigned flags;
    const void *data;      /* For functions that several rows share. */
    op_function *symbolic; /* A kernel for small integer tensors that hold symbolic sizes. */
    unsigned stored;       /* A bit for each input that the kernel takes without cells too. */
} op_def;

struct op_call {
    const op_def *def;
    const onnx_node *node;
    int opset;
    /* Both arrays are at least 8 long, and cover every letter of the row. An input that is left out
     * is VALUE_ABSENT. An output that is left out is computed all the same, unless the rule leaves
     * its rank open. In inference, `cells` are NULL where the elements are not known. */
    op_value *in, *out;
    size_t inputs, outputs; /* As many as the node lists. */
    dim_table *dims;
    arena *scratch; /* Lasts for the call. */
    arena *lasting; /* For strings. */
    bool unrounded;
    uint64_t draw; /* Differs from one call of a random operator to the next. */
    /* Runs or infers the graph in an attribute. The caller owns the outputs. */
    plumb_error *(*enter)(op_call *c, const char *attribute, const op_value *in, op_value *out);
    void *walker;
    const struct op_step *step;
    int depth; /* Of the graph that the node is in. */
};

enum { OP_NEWEST_OPSET = 27 };

/* The first of an operator's rows, or NULL. */
const op_def *op_rows(const char *domain, const char *name);
/* The row for an opset, or NULL. `rows` may be NULL. */
const op_def *op_row_at(const op_def *rows, int opset);
/* Appends the name of every operator. */
plumb_error *op_names(arena *pool, name_list *out);

/* Checks the numbers of inputs and outputs, and the attributes. */
plumb_error *op_check_node(const op_def *def, const onnx_node *node);
/* The row's letter for an input or an output, or 0. */
char op_input_letter(const op_def *def, size_t index);
char op_output_letter(const op_def *def, size_t index);
/* How many letters it has for its inputs or its outputs. */
size_t op_letter_count(const op_def *def, bool outputs);
/* Checks the inputs' types, and gives the outputs theirs. */
plumb_error *op_apply_types(op_call *c);

/* The same, and then the shape rule. */
plumb_error *op_shape(op_call *c);
/* All that it takes to get the outputs from constant inputs. */
plumb_error *op_run(op_call *c);
/* After op_shape: allocates the outputs, and fills them with the row's kernel or its symbolic one.
 */
plumb_error *op_fill(op_call *c, op_function *kernel);

#endif
