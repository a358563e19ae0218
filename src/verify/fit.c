/* Fitting given inputs to a model. */
#include "base/text.h"
#include "graph/graphdef.h"
#include "graph/model.h"
#include "plumb/inputs.h"
#include "tensor/transform.h"
#include "verify/names.h"

typedef struct {
    arena pool;
    const plumb_model *model;
    const plumb_observer *observer;
} fitter;

static bool shape_fits(const onnx_shape *declared, int rank, const int64_t *dims)
{
    bool fits = !declared || declared->dims.count == (size_t)rank;
    for (int i = 0; declared && fits && i < rank; i++)
        fits = onnx_dim_size(declared->dims.items[i]) < 0 ||
               onnx_dim_size(declared->dims.items[i]) == dims[i];
    return fits;
}

/* Fixed sizes take the first free axis of that size, and open ones the rest in order. */
static bool permuted_shape(const onnx_shape *declared, const plumb_tensor *tensor, int64_t *dims)
{
    bool used[PLUMB_MAX_RANK] = {0};
    int placed = 0;
    if (declared->dims.count != (size_t)tensor->rank)
        return false;
    for (int open = 0; open < 2; open++) {
        for (int i = 0; i < tensor->rank; i++) {
            int64_t size = onnx_dim_size(declared->dims.items[i]);
            for (int axis = 0; (size < 0) == open && axis < tensor->rank; axis++) {
                if (used[axis] || (!open && tensor->dims[axis] != size))
                    continue;
                used[axis] = true;
                dims[i] = tensor->dims[axis];
                placed++;
                break;
            }
        }
    }
    return placed == tensor->rank;
}

/* The tensor with axes of 1 in front, or else the one shape that has its count. */
static bool reshaped_shape(const onnx_shape *declared, const plumb_tensor *tensor, int64_t *dims)
{
    int rank = (int)declared->dims.count, added = rank - tensor->rank, open = 0, last_open = 0;
    double product = 1;
    for (int i = 0; added > 0 && i < rank; i++)
        dims[i] = i < added ? 1 : tensor->dims[i - added];
    if (added > 0 && shape_fits(declared, rank, dims))
        return true;
    for (int i = 0; i < rank; i++) {
        dims[i] = onnx_dim_size(declared->dims.items[i]);
        product *= dims[i] < 0 ? 1 : (double)dims[i];
        last_open = dims[i] < 0 ? i : last_open;
        open += dims[i] < 0;
    }
    /* With an open size, other fixed sizes at the same rank mean other data, not another layout. */
    if (open == 1 && added != 0 && product > 0)
        product *= (double)(dims[last_open] = (int64_t)((double)tensor->count / product));
    else if (open)
        return false;
    return product == (double)tensor->count;
}

static plumb_error *fit_shape(fitter *f, const char *name, const onnx_shape *declared,
                              const plumb_tensor *tensor, plumb_tensor **out)
{
    int64_t dims[PLUMB_MAX_RANK];
    bool transposed = false;
    buffer from = {0}, to = {0};
    plumb_error *err;
    shape_text(&from, tensor->rank, tensor->dims);
    if (declared->dims.count <= PLUMB_MAX_RANK &&
        (permuted_shape(declared, tensor, dims) || reshaped_shape(declared, tensor, dims))) {
        err = tensor_fit_shape(tensor, (int)declared->dims.count, dims, &transposed, out);
        shape_text(&to, (int)declared->dims.count, dims);
        observe_log(f->observer, PLUMB_LOG_WARNING, "Input '%s' was %s from %s to %s", name,
                    transposed ? "transposed" : "reshaped", buffer_text(&from), buffer_text(&to));
    } else {
        onnx_shape_text(&to, declared);
        err = error_invalid(
            "the data has the shape %s, and the model takes %s; give data of that shape",
            buffer_text(&from), buffer_text(&to));
    }
    buffer_free(&from);
    buffer_free(&to);
    return err;
}

/* NumPy takes any byte but 0 for true, and Pillow's masks hold 255. Runtimes count on 1. */
static plumb_error *fit_booleans(const plumb_tensor *given, plumb_tensor **out)
{
    const void *data;
    uint8_t *plain;
    TRY(plumb_tensor_data(given, &data));
    TRY(tensor_alloc(PLUMB_BOOL, given->rank, given->dims, out, &plain));
    for (size_t i = 0; i < given->count; i++)
        plain[i] = ((const uint8_t *)data)[i] != 0;
    return NULL;
}

static plumb_error *fit_tensor(fitter *f, const char *name, const onnx_tensor_type *type,
                               const plumb_tensor *given, plumb_tensors *into)
{
    plumb_dtype dtype = type && type->dtype > 0 && type->dtype < DTYPE_COUNT
                            ? (plumb_dtype)type->dtype
                            : given->dtype;
    plumb_tensor *cast, *shaped = NULL;
    if (dtype == PLUMB_BOOL && given->dtype == PLUMB_BOOL)
        TRY(fit_booleans(given, &cast));
    else
        TRY(plumb_error_wrap(tensor_cast(given, dtype, &cast),
                             "the data is %s, and the model takes %s",
                             plumb_dtype_name(given->dtype), plumb_dtype_name(dtype)));
    if (dtype != given->dtype)
        observe_log(f->observer, PLUMB_LOG_WARNING, "Input '%s' was cast from %s to %s", name,
                    plumb_dtype_name(given->dtype), plumb_dtype_name(dtype));
    if (!type || shape_fits(type->shape, cast->rank, cast->dims))
        return tensors_take(into, name, cast);
    plumb_error *err = fit_shape(f, name, type->shape, cast, &shaped);
    plumb_tensor_free(cast);
    return err ? err : tensors_take(into, name, shaped);
}

typedef struct {
    name_list names;
    value_list values;
} wanted_inputs;

static plumb_error *want(fitter *f, wanted_inputs *wanted, const char *name, onnx_value *value)
{
    TRY(LIST_ADD(&f->pool, &wanted->names, name));
    return LIST_ADD(&f->pool, &wanted->values, value);
}

static plumb_error *list_wanted(fitter *f, const plumb_tensors *given, wanted_inputs *out)
{
    const onnx_graph *graph = f->model->proto->graph;
    size_t fed = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        onnx_value *input = graph->inputs.items[i];
        /* The others have an initializer, which data of their name overrides. */
        bool needed = fed < f->model->inputs.count && f->model->inputs.items[fed] == input,
             in_sequence;
        size_t before = out->names.count;
        fed += needed;
        onnx_element_type(input->type, &in_sequence);
        for (size_t k = 0; in_sequence; k++) {
            const char *element = arena_printf(&f->pool, "%s[%zu]", input->name, k);
            if (!element)
                return error_no_memory();
            if (!plumb_tensors_find(given, element))
                break;
            TRY(want(f, out, element, input));
        }
        const char *length = arena_printf(&f->pool, "%s.length", input->name);
        if (!length)
            return error_no_memory();
        needed &= !(input->type && input->type->optional) &&
                  !(in_sequence && plumb_tensors_find(given, length));
        if (in_sequence && needed && out->names.count == before)
            return error_invalid("the input '%s' is a sequence; name its elements '%s[0]' and so "
                                 "on, or for an empty one give '%s'",
                                 input->name, input->name, length);
        /* ONNX's test data stores an optional as it does a sequence of one. */
        const char *only = arena_printf(&f->pool, "%s[0]", input->name);
        if (!only)
            return error_no_memory();
        if (!in_sequence &&
            (needed || plumb_tensors_find(given, input->name) || plumb_tensors_find(given, only)))
            TRY(want(f, out, input->name, input));
    }
    return NULL;
}

static plumb_error *fit_iteration(fitter *f, const plumb_tensors *given, plumb_tensors *into)
{
    plumb_names names = names_of(&given->names);
    wanted_inputs wanted = {0};
    name_list unused = {0};
    buffer text = {0};
    size_t *partners;
    TRY(list_wanted(f, given, &wanted));
    TRY(names_pair(&f->pool, names_of(&wanted.names), names, NULL, &partners));
    for (size_t i = 0; i < wanted.names.count; i++) {
        const char *name = wanted.names.items[i];
        bool in_sequence;
        if (partners[i] == NOT_FOUND) {
            buffer_printf(&text, "there is no data for the input '%s'; the data holds ", name);
            text_list(&text, names, 8);
            buffer_puts(&text, names.count ? "" : "nothing");
            return buffer_to_error(&text, PLUMB_INVALID);
        }
        if (!names_equal_but_port(name, names.items[partners[i]]))
            observe_log(f->observer, PLUMB_LOG_WARNING, "Input '%s' is fed the data named '%s'",
                        name, names.items[partners[i]]);
        const onnx_tensor_type *type =
            onnx_element_type(wanted.values.items[i]->type, &in_sequence);
        TRY(plumb_error_wrap(fit_tensor(f, name, type, given->values.items[partners[i]], into),
                             "input '%s'", name));
    }
    TRY(names_left_over(&f->pool, names, partners, wanted.names.count, &unused));
    text_list(&text, names_of(&unused), 3);
    if (unused.count)
        observe_log(f->observer, PLUMB_LOG_WARNING, "The model has no input for %s",
                    buffer_text(&text));
    buffer_free(&text);
    return NULL;
}

plumb_error *plumb_inputs_fit(const plumb_model *model, const plumb_data *given,
                              const plumb_observer *observer, plumb_data **out)
{
    size_t count = plumb_data_iteration_count(given, 0);
    plumb_error *err = plumb_data_new(PLUMB_DATA_INPUTS, out);
    for (size_t i = 0; i < count && !err; i++) {
        fitter f = {.model = model, .observer = observer};
        plumb_tensors *tensors;
        if (!(err = data_next_iteration(*out, &tensors)))
            err = fit_iteration(&f, plumb_data_iteration(given, 0, i), tensors);
        if (count > 1)
            err = plumb_error_wrap(err, "iteration %zu", i);
        arena_free(&f.pool);
    }
    if (err) {
        plumb_data_free(*out);
        *out = NULL;
    }
    return err;
}
