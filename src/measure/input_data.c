/* perf_analyzer's --input-data: its JSON, and its folder with a file for each input. */
#include <math.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "base/text_file.h"
#include "format/base64.h"
#include "format/tree.h"
#include "measure/samples.h"
#include "protocol/values.h"

typedef LIST(const json *) element_list;

static plumb_error *open_file(arena *pool, const char *path, blob **out)
{
    TRY(path ? blob_open(path, out) : error_no_memory());
    return blob_keep(pool, *out);
}

static plumb_error *flatten(arena *pool, const json *value, element_list *out)
{
    if (value->type != JSON_ARRAY)
        return LIST_ADD(pool, out, value);
    for (const json *item = value->first; item; item = item->next)
        TRY(flatten(pool, item, out));
    return NULL;
}

/* One open size follows from the count. An output's further ones are left to its reply. */
static plumb_error *close_shape(int_list *shape, size_t count, bool is_output)
{
    double known = 1;
    int64_t *open = NULL;
    for (int64_t *size = shape->items; size < shape->items + shape->count; size++) {
        if (*size < 0 && open && !is_output)
            return error_invalid(
                "several of its sizes are open; give it a \"shape\", or use --shape");
        if (*size < 0 && open)
            *open = 1;
        open = *size < 0 ? size : open;
        known *= *size < 0 ? 1 : (double)*size;
    }
    if (open && known)
        known *= (double)(*open = (int64_t)((double)count / known));
    return known == (double)count ? NULL
                                  : error_invalid("it has %zu element%s, and its shape has %.0f",
                                                  count, text_plural(count), known);
}

static plumb_error *bytes_of(arena *pool, const json *value, span *out)
{
    const json *encoded = json_get(value, "b64", JSON_STRING);
    *out = value->text;
    if (encoded)
        return base64_decode(pool, encoded->text, out);
    return value->type == JSON_STRING ? NULL
                                      : error_invalid("an element of BYTES must be a string");
}

static plumb_error *fill_numbers(const element_list *elements, plumb_dtype dtype, uint8_t *data)
{
    long double lowest, highest;
    dtype_limits(dtype, &lowest, &highest);
    for (size_t i = 0; i < elements->count; i++) {
        const json *e = elements->items[i];
        bool holds =
            dtype_of(dtype)->kind == KIND_FLOAT ||
            (e->number >= lowest && e->number <= highest && e->number == truncl(e->number));
        if ((e->type != JSON_NUMBER && e->type != JSON_BOOL) || !holds)
            return error_invalid("element %zu is no %s", i, datatype_name(dtype));
        element_set(dtype, data, i, e->number);
    }
    return NULL;
}

static plumb_error *from_elements(arena *pool, const json *content, bool is_output,
                                  wire_tensor *out)
{
    plumb_dtype dtype = datatype_of_name(out->datatype);
    element_list elements = {0};
    plumb_tensor *made;
    span *strings;
    uint8_t *data;
    TRY(flatten(pool, content, &elements));
    TRY(close_shape(&out->shape, elements.count, is_output));
    TRY(ARENA_NEW(pool, strings, dtype == PLUMB_STRING ? elements.count : 0));
    for (size_t i = 0; dtype == PLUMB_STRING && i < elements.count; i++)
        TRY(bytes_of(pool, elements.items[i], &strings[i]));
    TRY(dtype == PLUMB_STRING
            ? plumb_tensor_new(dtype, (int)out->shape.count, out->shape.items, strings, &made)
            : tensor_alloc(dtype, (int)out->shape.count, out->shape.items, &made, &data));
    out->value = made;
    TRY(tensor_keep(pool, made));
    return dtype == PLUMB_STRING ? NULL : fill_numbers(&elements, dtype, data);
}

/* How many strings these are if each has its size in front, and else 0. */
static size_t count_sized_strings(span rest)
{
    size_t count = 0;
    for (; rest.size >= 4 && load_le(rest.data, 4) <= rest.size - 4; count++)
        rest = span_from(rest, 4 + load_le(rest.data, 4));
    return rest.size ? 0 : count;
}

static plumb_error *from_bytes(arena *pool, span bytes, bool is_output, wire_tensor *out)
{
    plumb_dtype dtype = datatype_of_name(out->datatype);
    size_t count = dtype == PLUMB_STRING ? count_sized_strings(bytes)
                                         : bytes.size * 8 / (size_t)dtype_of(dtype)->bits;
    blob *owner;
    if (dtype == PLUMB_STRING && !count)
        return from_elements(pool, &(json){JSON_STRING, .text = bytes}, is_output, out);
    TRY(close_shape(&out->shape, count, is_output));
    TRY(blob_borrow(bytes, NULL, NULL, &owner));
    TRY(blob_keep(pool, owner));
    return values_from_raw(pool, owner, bytes, out);
}

/* A tensor that has the port's type and shape, and no value yet. */
static plumb_error *begin_tensor(const sample_source *from, const wire_tensor *port,
                                 const json *shape, wire_tensor *out)
{
    int_list given = {0};
    *out = (wire_tensor){.name = port->name, port->datatype};
    if (shape && shape->type != JSON_ARRAY)
        return error_invalid("its \"shape\" must be a list, such as [1, 3]");
    for (const json *size = shape ? shape->first : NULL; size; size = size->next) {
        size_t number;
        if (!json_to_size(size, &number) || shape->count > PLUMB_MAX_RANK)
            return error_invalid("its \"shape\" must be a short list of sizes");
        TRY(LIST_ADD(from->pool, &given, (int64_t)number));
    }
    if (!datatype_of_name(port->datatype))
        return error_invalid("the server does not say of what type it is; use --load-inputs");
    return sample_shape(from, port, shape ? &given : NULL, &out->shape);
}

static plumb_error *read_tensor(const sample_source *from, const wire_tensor *port,
                                const json *value, bool is_output, plumb_tensors *into)
{
    const json *inner = tree_member(value, "content"), *content = inner ? inner : value;
    wire_tensor tensor;
    span bytes;
    TRY(begin_tensor(from, port, tree_member(value, "shape"), &tensor));
    if (content->type == JSON_OBJECT && !json_get(content, "b64", JSON_STRING))
        return error_invalid("it must be a list, or have \"content\" or \"b64\"");
    if (content->type == JSON_OBJECT)
        TRY(bytes_of(from->pool, content, &bytes));
    TRY(content->type == JSON_OBJECT ? from_bytes(from->pool, bytes, is_output, &tensor)
                                     : from_elements(from->pool, content, is_output, &tensor));
    return plumb_tensors_set(into, port->name, tensor.value);
}

static bool is_optional(const model_config *config, const char *name)
{
    for (size_t i = 0; config && i < config->input.count; i++)
        if (strcmp(config->input.items[i]->name, name) == 0)
            return config->input.items[i]->optional;
    return false;
}

static plumb_error *read_member(const sample_source *from, const json *member, bool is_output,
                                plumb_tensors *into, sample_set *out)
{
    const wire_list *ports = is_output ? &from->to->metadata->outputs : &from->to->metadata->inputs;
    name_list names = {0};
    for (size_t i = 0; i < ports->count; i++)
        if (strcmp(ports->items[i]->name, member->key) == 0)
            return plumb_error_wrap(read_tensor(from, ports->items[i], member, is_output, into),
                                    "'%s'", member->key);
    const json *time = member->type == JSON_ARRAY ? member->first : member;
    if (!is_output && strcmp(member->key, "timestamp") == 0 && time && time->type == JSON_NUMBER)
        return LIST_ADD(from->pool, &out->times, (double)time->number / 1e3);
    for (size_t i = 0; i < ports->count; i++)
        TRY(LIST_ADD(from->pool, &names, ports->items[i]->name));
    return error_unknown_name(is_output ? "output" : "input", member->key, names_of(&names));
}

static plumb_error *read_step(const sample_source *from, const json *step, bool is_output,
                              sample_set *out)
{
    const wire_list *ports = &from->to->metadata->inputs;
    plumb_tensors *sample;
    if (step->type != JSON_OBJECT || (is_output && !step->count))
        return error_invalid("it must map the names of tensors to their values");
    TRY(tensors_new_in(from->pool, &sample));
    for (const json *member = step->first; member; member = member->next)
        TRY(read_member(from, member, is_output, sample, out));
    for (size_t i = 0; !is_output && i < ports->count; i++)
        if (!plumb_tensors_find(sample, ports->items[i]->name) &&
            !is_optional(from->to->config, ports->items[i]->name))
            return error_invalid("it lacks the input '%s'", ports->items[i]->name);
    return LIST_ADD(from->pool, is_output ? &out->outputs : &out->inputs, sample);
}

/* The streams of sequences come one after another. */
static plumb_error *read_json(const sample_source *from, span text, sample_set *out)
{
    static const char *const keys[] = {"data", "validation_data"};
    json *tree;
    TRY(json_parse(from->pool, text, NULL, &tree));
    if (!tree_member(tree, "data"))
        return error_invalid(
            "it has no list \"data\"; inputs that `plumb run` saved go with --load-inputs");
    /* Under a misspelt key, the expected outputs would go unchecked. */
    for (const json *member = tree->first; member; member = member->next)
        if (!names_match(member->key, keys[0]) && !names_match(member->key, keys[1]) &&
            text_closest(member->key, (plumb_names){keys + 1, 1}))
            return error_unknown_name("key", member->key, (plumb_names){keys + 1, 1});
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        element_list steps = {0};
        for (const json *member = tree->first; member; member = member->next)
            if (names_match(member->key, keys[k]) && member->type != JSON_NULL)
                TRY(flatten(from->pool, member, &steps));
        for (size_t i = 0; i < steps.count; i++)
            TRY(plumb_error_wrap(read_step(from, steps.items[i], k, out), "step %zu of %s", i + 1,
                                 keys[k]));
    }
    return NULL;
}

static plumb_error *read_lines(arena *pool, const char *path, wire_tensor *out)
{
    name_list lines = {0};
    json list = {JSON_ARRAY}, *items;
    TRY(text_read_lines(pool, path, &lines));
    TRY(ARENA_NEW(pool, items, lines.count));
    for (size_t i = lines.count; i-- > 0; list.first = &items[i])
        items[i] = (json){JSON_STRING, .text = span_of(lines.items[i]), .next = list.first};
    return from_elements(pool, &list, false, out);
}

static plumb_error *read_named_files(const sample_source *from, const char *folder, sample_set *out)
{
    const wire_list *ports = &from->to->metadata->inputs;
    plumb_tensors *sample;
    TRY(tensors_new_in(from->pool, &sample));
    for (size_t i = 0; i < ports->count; i++) {
        const wire_tensor *port = ports->items[i];
        const char *path = arena_printf(from->pool, "%s/%s", folder, port->name);
        wire_tensor tensor;
        blob *file;
        if (path && access(path, F_OK) != 0 && is_optional(from->to->config, port->name))
            continue;
        /* The name is the server's, which must not choose a file outside the folder. */
        if (strstr(port->name, ".."))
            return error_invalid("the input '%s' cannot name a file; give the samples as JSON",
                                 port->name);
        plumb_error *err = open_file(from->pool, path, &file);
        if (err)
            return plumb_error_wrap(err, "the input '%s'", port->name);
        TRY(begin_tensor(from, port, NULL, &tensor));
        TRY(plumb_error_wrap(datatype_of_name(port->datatype) == PLUMB_STRING
                                 ? read_lines(from->pool, path, &tensor)
                                 : from_bytes(from->pool, blob_span(file), false, &tensor),
                             "'%s'", port->name));
        TRY(plumb_tensors_set(sample, port->name, tensor.value));
    }
    return LIST_ADD(from->pool, &out->inputs, sample);
}

/* The one input of a model that takes files, or NULL. */
static const wire_tensor *port_for_files(const target *to)
{
    const wire_tensor *port =
        to->metadata->inputs.count == 1 ? to->metadata->inputs.items[0] : NULL;
    plumb_dtype dtype = port ? datatype_of_name(port->datatype) : PLUMB_UNDEFINED;
    return dtype == PLUMB_STRING || (dtype == PLUMB_UINT8 && port->shape.count <= 2) ? port : NULL;
}

static plumb_error *add_file(const sample_source *from, span bytes, sample_set *out)
{
    const wire_tensor *port = port_for_files(from->to);
    plumb_tensors *sample;
    wire_tensor tensor;
    if (!port)
        return error_invalid(
            "it is not JSON, and the model takes no bytes; arrays go with --load-inputs");
    TRY(begin_tensor(from, port, NULL, &tensor));
    TRY(datatype_of_name(port->datatype) == PLUMB_STRING
            ? from_elements(from->pool, &(json){JSON_STRING, .text = bytes}, false, &tensor)
            : from_bytes(from->pool, bytes, false, &tensor));
    TRY(tensors_new_in(from->pool, &sample));
    TRY(plumb_tensors_set(sample, port->name, tensor.value));
    return LIST_ADD(from->pool, &out->inputs, sample);
}

static plumb_error *read_folder(const sample_source *from, const char *folder, sample_set *out)
{
    static const char *const pictures[] = {".jpg", ".jpeg", ".png"};
    size_t before = out->inputs.count;
    name_list files = {0};
    if (port_for_files(from->to))
        TRY(path_glob(from->pool, folder, "*", &files));
    for (size_t i = 0; i < files.count; i++) {
        bool is_picture = false;
        blob *file;
        for (size_t k = 0; k < COUNT_OF(pictures); k++)
            is_picture |= path_has_extension(files.items[i], pictures[k]);
        if (!is_picture)
            continue;
        TRY(open_file(from->pool, files.items[i], &file));
        TRY(add_file(from, blob_span(file), out));
    }
    return out->inputs.count > before ? NULL : read_named_files(from, folder, out);
}

plumb_error *input_data_read(const sample_source *from, const char *path, sample_set *out)
{
    blob *file;
    if (path_is_folder(path))
        return read_folder(from, path, out);
    TRY(open_file(from->pool, path, &file));
    span bytes = blob_span(file);
    return json_is_likely(bytes) || path_has_extension(path, ".json") ? read_json(from, bytes, out)
                                                                      : add_file(from, bytes, out);
}
