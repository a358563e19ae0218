/* Drawing recipes and what they apply to, until the graph has its size. */
#include <math.h>

#include "base/ascii.h"
#include "debug/fuzz/draft.h"
#include "graph/build.h"
#include "ops/draw.h"
#include "passes/declare.h"

/* Narrow options leave few recipes, and those must still be found. */
enum { ATTEMPTS_FOR_ONE = 20000, ATTEMPTS_FOR_MORE = 2000, ATTEMPTS_AN_OPSET = 100 };
/* One graph in many has large tensors. An input leaves room to grow. */
enum { USUAL_ELEMENTS = 16384, LARGE_ELEMENTS = 131072, ROOM = 8 };

/* What a graph's inputs have in common. */
typedef struct {
    draft d;
    plumb_dtype real;
    bool open, empty; /* Some have a size that is. */
    int64_t open_sizes[SAMPLES];
    LIST(const recipe *) favoured; /* Empty until the usual odds have long given no node. */
} drawing;

static const plumb_dtype types[] = {PLUMB_FLOAT32, PLUMB_FLOAT64, PLUMB_FLOAT16, PLUMB_INT64,
                                    PLUMB_INT32,   PLUMB_INT8,    PLUMB_UINT8,   PLUMB_BOOL};

uint64_t generated_types(void)
{
    uint64_t all = 0;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        all |= (uint64_t)1 << types[i];
    return all;
}

static bool mentions(const recipe *r, const char *op)
{
    size_t size = strlen(op);
    for (const char *at = r->text; (at = strstr(at, op)); at += size)
        if (at[size] == '(' && (at == r->text || !ascii_isalpha(at[-1])))
            return true;
    return false;
}

static bool is_mentioned(const char *op)
{
    for (const recipe *r = recipes; r->name; r++)
        if (mentions(r, op))
            return true;
    return strcmp(op, "Constant") == 0;
}

plumb_error *generated_ops(arena *pool, name_list *out)
{
    name_list all = {0};
    TRY(op_names(pool, &all));
    for (size_t i = 0; i < all.count; i++)
        if (is_mentioned(all.items[i]))
            TRY(LIST_ADD(pool, out, all.items[i]));
    return NULL;
}

/* Sizes lie below, at and above the widths of vectors and blocks. */
static void draw_shapes(drawing *g, const recipe *r, op_value shapes[SAMPLES])
{
    static const int64_t sizes[] = {1, 1, 1, 2, 2,  3,  3,  4,  4,  4,  5, 6,
                                    7, 8, 8, 9, 12, 16, 16, 17, 32, 33, 64};
    static const int64_t larger[] = {14, 15, 24, 28, 31, 48, 64, 65, 100, 128, 257, 600};
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5};
    draft *d = &g->d;
    int rank;
    do
        rank = ranks[draft_draw(d, COUNT_OF(ranks))];
    while (rank < r->least_rank || (r->most_rank && rank > r->most_rank));
    *shapes = (op_value){.rank = rank};
    for (int64_t count = INT64_MAX; count > d->most_elements / ROOM;) {
        count = 1;
        for (int axis = 0; axis < rank; axis++) {
            bool large = d->most_elements == LARGE_ELEMENTS && draft_draw(d, 3);
            count *= shapes->dims[axis] = large ? larger[draft_draw(d, COUNT_OF(larger))]
                                                : sizes[draft_draw(d, COUNT_OF(sizes))];
        }
    }
    if (rank && g->empty && draft_draw(d, 2))
        shapes->dims[draft_draw(d, (size_t)rank)] = 0;
    shapes[1] = shapes[0];
    size_t open = draft_draw(d, 2) ? 0 : draft_draw(d, (size_t)rank);
    for (int s = 0; rank && g->open && s < SAMPLES; s++)
        shapes[s].dims[open] = g->open_sizes[s];
}

/* A new input, or now and then a weight, so that there is something to fold. */
static plumb_error *draw_fresh(drawing *g, const recipe *r, term **out)
{
    draft *d = &g->d;
    op_value shapes[SAMPLES];
    plumb_dtype dtype = g->real;
    if (!recipe_takes_type(d, r, dtype) || !(d->options->types >> dtype & 1) || !draft_draw(d, 5))
        dtype = types[draft_draw(d, COUNT_OF(types))];
    draw_shapes(g, r, shapes);
    bool fed = !d->main.inputs.count || draft_draw(d, 3);
    return term_draw(d, fed ? TERM_INPUT : TERM_WEIGHT, dtype, shapes, NAN, NAN, out);
}

/* Mostly one of the last values, which makes chains. */
static plumb_error *draw_subject(drawing *g, const recipe *r, term **out)
{
    draft *d = &g->d;
    const term_list *values = &d->main.values;
    for (size_t reach = 1; values->count && reach <= 27; reach *= 3) {
        *out = values->items[values->count - 1 - draft_draw(d, MIN(reach, values->count))];
        if (recipe_takes(d, r, *out) && draft_draw(d, 3))
            return NULL;
    }
    return values->count && draft_draw(d, 3) ? error_misfit() : draw_fresh(g, r, out);
}

/* Those that name one of the chosen operators. */
static plumb_error *favour_recipes(drawing *g)
{
    name_list ops = {0};
    TRY(op_names(g->d.pool, &ops));
    for (size_t i = 0; i < ops.count; i++)
        for (const recipe *r = recipes; r->name && map_has(&g->d.options->ops, ops.items[i]); r++)
            if (r->odds && mentions(r, ops.items[i]))
                TRY(LIST_ADD(g->d.pool, &g->favoured, r));
    return NULL;
}

static plumb_error *attempt(drawing *g)
{
    draft *d = &g->d;
    const recipe *r = g->favoured.count && draft_draw(d, 2)
                          ? g->favoured.items[draft_draw(d, g->favoured.count)]
                          : recipe_draw(d);
    draft before = *d;
    onnx_graph graph = *d->main.graph;
    size_t tensors = d->model->tensors.count;
    term *x;
    plumb_error *err = draw_subject(g, r, &x);
    if (!err)
        err = recipe_follow(d, r, x);
    if (!err || error_is_out_of_memory(err))
        return err;
    plumb_error_free(err);
    before.stream = d->stream;
    *d = before;
    *d->main.graph = graph;
    d->model->tensors.count = tensors;
    return NULL;
}

static void mark_read(const scope *s)
{
    for (const draft_node *n = s->nodes.items; n && n < s->nodes.items + s->nodes.count; n++) {
        for (size_t i = 0; i < n->in.count; i++)
            if (n->in.items[i])
                n->in.items[i]->is_read = true;
        for (size_t i = 0; i < n->bodies.count; i++)
            mark_read(n->bodies.items[i].value->body);
    }
}

/* What nothing reads is an output, or now and then dead. Some others are outputs too, and rarely an
 * input. */
static plumb_error *add_outputs(draft *d)
{
    const term_list *values = &d->main.values;
    value_list *outputs = &d->main.graph->outputs;
    mark_read(&d->main);
    for (size_t i = values->count; i-- > 0;) {
        const term *t = values->items[i];
        bool unusual = outputs->count && !draft_draw(d, 16);
        onnx_value *output;
        bool passed_on = unusual && t->kind == TERM_INPUT && !draft_draw(d, 8);
        if (!passed_on && (t->kind != TERM_RESULT || (outputs->count && t->is_read != unusual)))
            continue;
        TRY(declaration_new(d->model, t->name, &output));
        TRY(LIST_ADD(&d->model->pool, outputs, output));
    }
    return NULL;
}

static plumb_error *gather_values(draft *d, plumb_data **out)
{
    TRY(data_new_in(d->pool, PLUMB_DATA_INPUTS, out));
    for (int s = 0; s < SAMPLES; s++) {
        plumb_tensors *tensors;
        TRY(data_next_iteration(*out, &tensors));
        for (size_t i = 0; i < d->main.values.count; i++) {
            const term *t = d->main.values.items[i];
            plumb_tensor *tensor;
            TRY(value_to_tensor(&t->at[s], t->at->dtype, &tensor));
            TRY(tensors_take(tensors, t->name, tensor));
        }
    }
    return NULL;
}

static plumb_error *begin(drawing *g, uint64_t seed)
{
    static const int opsets[] = {11, 12, 13, 13, 14, 15, 16, 17, 17, 18, 18, 19, 20, 21, 22, 23};
    static const uint8_t with_empty_graph[] = {1 << 3, 7, 7 << 3 | 2, 0};
    draft *d = &g->d;
    TRY(plumb_model_load_bytes(with_empty_graph, sizeof with_empty_graph, NULL, &d->model));
    TRY(model_keep(d->pool, d->model));
    d->current = &d->main;
    d->main.graph = d->model->proto->graph;
    d->model->path = d->main.graph->name =
        arena_printf(&d->model->pool, "the graph of seed %llu", (unsigned long long)seed);
    d->opset = opsets[draft_draw(d, COUNT_OF(opsets))];
    d->model->proto->ir_version =
        7 + (d->opset > 14) + (d->opset > 18) + (d->opset > 20) + (d->opset > 22);
    size_t width = draft_draw(d, 24);
    g->real = width > 2 ? PLUMB_FLOAT32 : width ? PLUMB_FLOAT16 : PLUMB_FLOAT64;
    d->most_elements = draft_draw(d, 24) ? USUAL_ELEMENTS : LARGE_ELEMENTS;
    g->open = !draft_draw(d, 3);
    g->empty = !draft_draw(d, 25);
    for (int s = 0; s < SAMPLES; s++)
        g->open_sizes[s] = 1 + (g->open_sizes[0] + (int64_t)draft_draw(d, 4)) % 5;
    g->open_sizes[1] = g->empty && draft_draw(d, 2) ? 0 : g->open_sizes[1];
    return d->model->path ? model_set_opset(d->model, "", d->opset) : error_no_memory();
}

plumb_error *graph_generate(arena *pool, uint64_t seed, const graph_options *options,
                            random_graph *out)
{
    drawing g = {{pool, options, .stream = draw_bits(&(uint64_t){seed})}};
    draft *d = &g.d;
    const scope *main = &d->main;
    TRY(begin(&g, seed));
    size_t wanted = options->nodes - draft_draw(d, options->nodes / 2 + 1);
    for (size_t idle = 0; main->nodes.count < wanted; idle++) {
        size_t before = main->nodes.count;
        if (before && idle > ATTEMPTS_FOR_MORE)
            break;
        if (idle > ATTEMPTS_FOR_ONE)
            return error_invalid("no graph can be made of those operators and types");
        if (!before && idle == ATTEMPTS_FOR_MORE)
            TRY(favour_recipes(&g));
        /* The operators may be newer than the opset. */
        if (!before && idle >= ATTEMPTS_FOR_MORE - 1 && (idle + 1) % ATTEMPTS_AN_OPSET == 0)
            TRY(begin(&g, seed));
        TRY(attempt(&g));
        idle = main->nodes.count > before ? 0 : idle;
    }
    out->sized_by_data = false;
    for (size_t i = 0; i < main->nodes.count; i++)
        out->sized_by_data |= (main->nodes.items[i].def->flags & (OP_ALLOCATES | OP_WHOLE)) != 0;
    TRY(add_outputs(d));
    TRY(model_index(d->model));
    TRY(gather_values(d, &out->values));
    TRY(model_declare(d->model, DECLARE_OUTPUTS));
    out->model = d->model;
    return model_declare_seen(d->model, plumb_data_iteration(out->values, 0, 0));
}
