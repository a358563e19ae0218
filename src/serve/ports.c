/* A model's inputs and outputs, as its configuration and its graph declare them. */
#include "base/text.h"
#include "base/text_file.h"
#include "serve/model.h"
#include "tensor/transform.h"

enum { USUAL_BATCH = 8 };

void port_describe(buffer *out, plumb_dtype dtype, size_t rank, const int64_t *dims)
{
    buffer_printf(out, "%s [", datatype_name(dtype));
    for (size_t i = 0; i < rank; i++) {
        buffer_puts(out, i ? "," : "");
        buffer_signed(out, dims[i]);
    }
    buffer_puts(out, "]");
}

bool port_takes(const port *p, int rank, const int64_t *dims)
{
    bool fits = (size_t)rank == p->dims.count;
    for (int i = 0; fits && i < rank; i++)
        fits = p->dims.items[i] < 0 || dims[i] < 0 || p->dims.items[i] == dims[i];
    return fits || p->any_rank;
}

port port_inside(const port *p)
{
    port own = *p;
    own.dims = p->reshaped ? p->inner : p->dims;
    own.reshaped = false;
    return own;
}

plumb_error *port_reshape(const port *p, bool inward, const plumb_tensor *tensor,
                          plumb_tensor **out)
{
    const int_list *from = inward ? &p->dims : &p->inner, *to = inward ? &p->inner : &p->dims;
    int64_t dims[PLUMB_MAX_RANK];
    size_t open = 0;
    for (size_t i = 0; i < to->count; i++) {
        while (to->items[i] < 0 && from->items[open] >= 0)
            open++;
        dims[i] = to->items[i] < 0 ? tensor->dims[open++] : to->items[i];
    }
    return tensor_reshape(tensor, (int)to->count, dims, out);
}

plumb_error *port_find(const served_version *s, bool input, const char *name, size_t *out)
{
    const port_set *ports = input ? &s->inputs : &s->outputs;
    const char *names[8];
    buffer text = {0};
    if ((*out = map_get(&ports->places, name)) != NOT_FOUND)
        return NULL;
    for (size_t i = 0; i < MIN(ports->count, COUNT_OF(names)); i++)
        names[i] = ports->items[i].name;
    buffer_printf(&text, "unexpected inference %s '%.200s' for model '%s', which has ",
                  input ? "input" : "output", name, s->name);
    text_list(&text, (plumb_names){names, ports->count}, COUNT_OF(names));
    return buffer_to_error(&text, PLUMB_INVALID);
}

static const onnx_tensor_type *type_of(const onnx_value *value)
{
    return value->type ? value->type->tensor : NULL;
}

/* Without the first `skip` axes. */
static plumb_error *copy_dims(arena *pool, const onnx_tensor_type *type, size_t skip,
                              config_port *p)
{
    p->any_rank = !type || !type->shape;
    for (size_t i = skip; !p->any_rank && i < type->shape->dims.count; i++)
        TRY(LIST_ADD(pool, &p->dims, MAX(onnx_dim_size(type->shape->dims.items[i]), -1)));
    return p->any_rank ? LIST_ADD(pool, &p->dims, -1) : NULL;
}

static plumb_error *declare(arena *pool, port_list *list, const onnx_value *value, size_t skip)
{
    const onnx_tensor_type *type = type_of(value);
    config_port *p;
    if ((value->type && !type) ||
        (type && type->dtype && !datatype_number(onnx_dtype(type->dtype))))
        return error_invalid("'%s' is %s, for which the protocol has no type", value->name,
                             type ? plumb_dtype_name(onnx_dtype(type->dtype)) : "no tensor");
    TRY(ARENA_NEW(pool, p, 1));
    *p =
        (config_port){.name = value->name, "", type ? datatype_number(onnx_dtype(type->dtype)) : 0};
    TRY(copy_dims(pool, type, skip, p));
    return LIST_ADD(pool, list, p);
}

plumb_error *port_declare(arena *pool, port_list *list, const onnx_value *value)
{
    return declare(pool, list, value, 0);
}

/* NULL if it is fixed, or there is none. */
static const onnx_dim *open_first_axis(const onnx_value *value)
{
    const onnx_tensor_type *type = type_of(value);
    const onnx_dim *first =
        type && type->shape && type->shape->dims.count ? type->shape->dims.items[0] : NULL;
    return first && onnx_dim_size(first) < 0 ? first : NULL;
}

/* What the first axis of every input may be in an engine file, or 0 if not from 1 up. */
static int64_t engine_batch(const engine_record *engine)
{
    int64_t most = engine->profiles.count ? PLUMB_MAX_BATCH : USUAL_BATCH;
    for (size_t i = 0; engine->profiles.count && i < engine->profiles.items[0].inputs.count; i++) {
        const input_bounds *bounds = &engine->profiles.items[0].inputs.items[i];
        bool from_one = !bounds->values && bounds->count > 0 && bounds->sizes[BOUND_MIN][0] <= 1;
        most = from_one ? MIN(most, bounds->sizes[BOUND_MAX][0]) : 0;
    }
    return most;
}

int64_t usual_batch(const plumb_model *graph)
{
    const value_list *outputs = &graph->proto->graph->outputs;
    const char *symbol = "";
    bool open = graph->inputs.count;
    for (size_t i = 0; open && i < graph->inputs.count; i++) {
        const onnx_dim *first = open_first_axis(graph->inputs.items[i]);
        open = first && (!*symbol || !*first->symbol || strcmp(symbol, first->symbol) == 0);
        symbol = first && *first->symbol ? first->symbol : symbol;
    }
    for (size_t i = 0; i < outputs->count; i++)
        open &= open_first_axis(outputs->items[i]) != NULL;
    return !open ? 0 : graph->engine ? engine_batch(graph->engine) : USUAL_BATCH;
}

static plumb_error *disagree(const served_version *s, const config_port *p, const int_list *dims,
                             const onnx_tensor_type *type)
{
    buffer text = {0};
    bool batched = s->config->max_batch_size;
    buffer_puts(&text, "the configuration has ");
    port_describe(&text, datatype_of_number(p->data_type), dims->count, dims->items);
    buffer_puts(&text, batched ? " behind the batch's axis, and the model " : ", and the model ");
    buffer_printf(&text, "%s ", datatype_name(onnx_dtype(type->dtype)));
    onnx_shape_text(&text, type->shape);
    buffer_puts(&text,
                batched ? "; with a max_batch_size, its first axis is open and is left out of dims"
                        : "; without a max_batch_size, dims is the whole shape");
    return buffer_to_error(&text, PLUMB_INVALID);
}

/* A size that the configuration leaves open must be open in the model, or it could not be had. */
static plumb_error *check_against_model(served_version *s, config_port *p, const onnx_value *value,
                                        bool input)
{
    const onnx_tensor_type *type = type_of(value);
    size_t skip = s->config->max_batch_size > 0;
    int64_t declared = type ? datatype_number(onnx_dtype(type->dtype)) : 0;
    if (value->type && !type)
        return error_invalid("it is no tensor in the model");
    p->data_type = p->data_type ? p->data_type : declared;
    if (!p->dims.count && !p->reshape)
        TRY(copy_dims(&s->pool, type, skip, p));
    const int_list *dims = p->reshape ? &p->reshape->values : &p->dims;
    bool agrees = !type || !type->dtype || p->data_type == declared;
    if (type && type->shape)
        agrees &=
            type->shape->dims.count == dims->count + skip && (!skip || open_first_axis(value));
    for (size_t i = 0; agrees && type && type->shape && i < dims->count; i++) {
        int64_t size = onnx_dim_size(type->shape->dims.items[i + skip]);
        agrees = size < 0 || size == dims->items[i] || (!input && dims->items[i] < 0);
    }
    return agrees ? NULL : disagree(s, p, dims, type);
}

static plumb_error *complete(served_version *s, bool input)
{
    const onnx_graph *graph = s->graph->proto->graph;
    const value_list *all = input ? &graph->inputs : &graph->outputs;
    const value_list *needed = input ? &s->graph->inputs : all;
    port_list *ports = input ? &s->config->input : &s->config->output;
    const char *what = input ? "input" : "output";
    name_map listed = {0}, declared = {0};
    name_list names = {0};
    for (size_t i = 0; i < all->count; i++) {
        TRY(map_set(&s->pool, &declared, all->items[i]->name, i));
        TRY(LIST_ADD(&s->pool, &names, all->items[i]->name));
    }
    for (size_t i = 0; i < ports->count; i++)
        TRY(map_set(&s->pool, &listed, ports->items[i]->name, i));
    for (size_t i = 0, given = ports->count; i < needed->count && (input || !given); i++) {
        if (map_has(&listed, needed->items[i]->name))
            continue;
        TRY(declare(&s->pool, ports, needed->items[i], s->config->max_batch_size > 0));
        TRY(map_set(&s->pool, &listed, needed->items[i]->name, 0));
    }
    for (size_t i = 0; i < ports->count; i++) {
        config_port *p = ports->items[i];
        size_t place = map_get(&declared, p->name);
        if (place == NOT_FOUND)
            return plumb_error_wrap(error_unknown_name(what, p->name, names_of(&names)),
                                    "in the model");
        TRY(plumb_error_wrap(check_against_model(s, p, all->items[place], input), "%s '%s'", what,
                             p->name));
    }
    return NULL;
}

static bool leaves_batch_out(const served_version *s)
{
    const port_list *ports = s->config->input.count ? &s->config->input : &s->config->output;
    const config_port *p = ports->items[0];
    const onnx_value *value = model_declaration(s->graph, p->name);
    const onnx_tensor_type *type = value ? type_of(value) : NULL;
    return type && type->shape && (p->dims.count || p->reshape) &&
           type->shape->dims.count == (p->reshape ? p->reshape->values.count : p->dims.count) + 1;
}

plumb_error *ports_from_graph(served_version *s)
{
    model_config *c = s->config;
    bool unsaid = !pb_has(&c->head, CONFIG_MAX_BATCH_SIZE);
    s->derived = !c->input.count && !c->output.count && unsaid;
    if ((s->derived || (unsaid && leaves_batch_out(s))) &&
        (c->max_batch_size = usual_batch(s->graph)) > 1 && !c->dynamic_batching)
        TRY(ARENA_NEW(&s->pool, c->dynamic_batching, 1));
    TRY(complete(s, true));
    return complete(s, false);
}

static plumb_error *read_dims(arena *pool, bool batched, const int_list *given, int_list *out,
                              size_t *open, double *product)
{
    *open = 0;
    *product = 1;
    if (batched)
        TRY(LIST_ADD(pool, out, -1));
    for (size_t i = 0; i < given->count; i++) {
        if (given->items[i] < -1 || out->count == PLUMB_MAX_RANK)
            return error_invalid("a shape has up to %d sizes, and -1 for one that varies",
                                 PLUMB_MAX_RANK);
        *open += given->items[i] < 0;
        *product *= given->items[i] < 0 ? 1 : (double)given->items[i];
        TRY(LIST_ADD(pool, out, given->items[i]));
    }
    return NULL;
}

/* An empty line is a class without a label. */
static plumb_error *read_labels(arena *pool, const char *folder, const char *name, name_list *out)
{
    const char *path = arena_printf(pool, "%s/%s", folder, name);
    return path ? plumb_error_wrap(text_read_lines(pool, path, out), "%s", path)
                : error_no_memory();
}

static plumb_error *make_port(served_version *s, const config_port *given, const char *folder,
                              port *out)
{
    bool batched = s->config->max_batch_size > 0;
    size_t open[2];
    double product[2];
    *out = (port){given->name, datatype_of_number(given->data_type), .any_rank = given->any_rank,
                  given->optional, given->reshape != NULL};
    if (!out->dtype && !out->any_rank && s->kind != SERVES_GRAPH)
        return error_invalid("it needs a data_type");
    TRY(read_dims(&s->pool, batched, &given->dims, &out->dims, &open[0], &product[0]));
    if (given->reshape) {
        TRY(read_dims(&s->pool, batched, &given->reshape->values, &out->inner, &open[1],
                      &product[1]));
        if (open[0] != open[1] || product[0] != product[1])
            return error_invalid(
                "its reshape must have as many elements as its dims, and as many -1");
    }
    return given->label_filename && *given->label_filename
               ? read_labels(&s->pool, folder, given->label_filename, &out->labels)
               : NULL;
}

static plumb_error *make_set(served_version *s, const port_list *given, const char *what,
                             const char *folder, port_set *out)
{
    TRY(ARENA_NEW(&s->pool, out->items, given->count));
    for (; out->count < given->count; out->count++) {
        const config_port *p = given->items[out->count];
        if (!*p->name || map_has(&out->places, p->name))
            return error_invalid("each %s needs a name of its own, and one has '%s'", what,
                                 p->name);
        TRY(map_set(&s->pool, &out->places, p->name, out->count));
        TRY(plumb_error_wrap(make_port(s, p, folder, &out->items[out->count]), "%s '%s'", what,
                             p->name));
    }
    return NULL;
}

plumb_error *ports_make(served_version *s, const char *folder)
{
    if (!s->config->output.count)
        return error_invalid("it has no output");
    TRY(make_set(s, &s->config->input, "input", folder, &s->inputs));
    return make_set(s, &s->config->output, "output", folder, &s->outputs);
}
