/* A random graph in the making. Each node is computed by its row as it is added, and so is valid.
 *
 * Whatever does not fit gives PLUMB_INVALID, and the caller takes back what was tried. */
#ifndef DEBUG_FUZZ_DRAFT_H
#define DEBUG_FUZZ_DRAFT_H

#include "debug/fuzz/generate.h"
#include "ops/op.h"

enum { SAMPLES = 2 };

typedef enum {
    TERM_LITERAL, /* Numbers, which take the type that their place calls for. */
    TERM_WEIGHT,
    TERM_INPUT,
    TERM_RESULT,
    TERM_TEXT,
    TERM_BODY,
} term_kind;

/* What a part of a recipe stands for. NULL is something left out. */
typedef struct {
    term_kind kind;
    const char *name; /* NULL until the graph has it. For a text, that. */
    op_value *at;     /* For each sample. */
    struct scope *body;
    bool is_read;
} term;

typedef LIST(term *) term_list;

typedef struct {
    const char *name; /* NULL for an input. */
    term *value;
} argument;

typedef LIST(argument) argument_list;

typedef struct {
    onnx_node *node;
    const op_def *def;
    term_list in, out;
    argument_list bodies;
} draft_node;

/* The main graph, or a body. */
typedef struct scope {
    struct scope *outer;
    onnx_graph *graph;
    LIST(draft_node) nodes;
    term_list inputs, outputs;
    term_list values; /* The inputs and results that a further node may read. */
} scope;

typedef struct {
    arena *pool;
    const graph_options *options;
    plumb_model *model;
    int opset;
    int64_t most_elements; /* In a tensor. */
    uint64_t stream;
    size_t names;
    scope main, *current;
} draft;

/* draft.c */

/* From 0 to below `count`. */
size_t draft_draw(draft *d, size_t count);
double draft_draw_real(draft *d, double low, double high);
__attribute__((returns_nonnull)) plumb_error *error_misfit(void);

plumb_error *term_new(draft *d, term_kind kind, term **out);
/* Cleared elements. `shapes` has the sizes for each sample. */
plumb_error *term_allocate(draft *d, term_kind kind, plumb_dtype dtype, const op_value *shapes,
                           term **out);
/* Random elements, from `low` to `high` or if those are NaN in a usual range. */
plumb_error *term_draw(draft *d, term_kind kind, plumb_dtype dtype, const op_value *shapes,
                       double low, double high, term **out);
/* A weight with the numbers of a constant. */
plumb_error *term_cast(draft *d, const term *from, plumb_dtype dtype, term **out);

/* Real literals become of the type `real`, unless the row asks for float32. An attribute that the
 * row lacks becomes the next input, as `axes` did. *out is the first output. */
plumb_error *draft_add_node(draft *d, const char *op, const argument_list *arguments,
                            plumb_dtype real, term **out);
/* Nodes go into the body until it is left. */
plumb_error *draft_enter_body(draft *d, term **out);
/* An input of that body, which starts out as `example`. */
plumb_error *draft_add_body_input(draft *d, const term *example, term **out);
plumb_error *draft_leave_body(draft *d, const term_list *outputs);

/* follow.c */

/* Some nodes to put after a value `x`. recipes.c describes their language. */
typedef struct {
    const char *name;
    int odds;          /* Of being drawn, against the others. 0 for one that only others call. */
    const char *types; /* That `x` may have, or NULL for any. */
    int least_rank, most_rank;
    const char *text;
} recipe;

extern const recipe recipes[]; /* Ends with {0}. */

const recipe *recipe_draw(draft *d);
bool recipe_takes_type(const draft *d, const recipe *r, plumb_dtype dtype);
bool recipe_takes(const draft *d, const recipe *r, const term *x);
plumb_error *recipe_follow(draft *d, const recipe *r, term *x);

/* words.c */

/* Calls a word of the language that is no recipe. */
plumb_error *word_call(draft *d, const char *word, term *x, const term_list *arguments, term **out);
/* Makes a literal of one integer for each sample. */
plumb_error *term_of_integers(draft *d, const int64_t numbers[SAMPLES], term **out);
/* Joins literals that are numbers or lists. */
plumb_error *term_of_list(draft *d, const term_list *items, term **out);
/* The integer that a literal is in every sample. */
plumb_error *term_integer(const term *t, int64_t *out);

#endif
