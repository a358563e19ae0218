/* plumb_data_load stands here because ONNX's test data is made of ONNX's messages. */
#include <fnmatch.h>

#include "base/path.h"
#include "format/data_file.h"
#include "graph/graphdef.h"
#include "graph/model.h"

static plumb_error *add_tensor(const char *name, onnx_tensor *proto, const weight_file *file,
                               plumb_tensors *into)
{
    plumb_tensor *tensor;
    if (!name)
        return error_no_memory();
    proto->file = proto->is_external ? NULL : file;
    proto->bytes = proto->raw;
    TRY(onnx_tensor_value(proto, &tensor));
    return tensors_take(into, name, tensor);
}

static plumb_error *add_sequence(arena *pool, const weight_file *file, plumb_tensors *into)
{
    onnx_sequence *outer = pb_new(pool, &onnx_sequence_schema);
    if (!outer)
        return error_no_memory();
    TRY(pb_decode(&(pb_decoder){pool}, &onnx_sequence_schema, blob_span(file->bytes), outer));
    const onnx_sequence *sequence = outer->inner ? outer->inner : outer;
    for (size_t i = 0; i < sequence->tensors.count; i++)
        TRY(add_tensor(arena_printf(pool, "%s[%zu]", outer->name, i), sequence->tensors.items[i],
                       file, into));
    if (sequence->tensors.count)
        return NULL;
    const char *name = arena_printf(pool, "%s.length", outer->name);
    plumb_tensor *none;
    TRY(name ? plumb_tensor_new(PLUMB_INT64, 0, NULL, &(int64_t){0}, &none) : error_no_memory());
    return tensors_take(into, name, none);
}

/* Nothing in a file says which message it is. A sequence or an optional starts with its name, where
 * a tensor has small numbers, and lacks the fields that hold a tensor's name and most data. */
static bool is_sequence(span bytes, const onnx_tensor *read)
{
    return bytes.size > 2 && bytes.data[0] == '\n' && bytes.data[2] >= ' ' && !*read->name &&
           !read->raw.size && !read->floats.count && read->dtype <= PLUMB_INT8;
}

static plumb_error *read_proto(arena *pool, const char *path, plumb_tensors *into)
{
    weight_file file;
    onnx_tensor *tensor = pb_new(pool, &onnx_tensor_schema);
    if (!tensor)
        return error_no_memory();
    TRY(weight_file_open(pool, path, &file));
    span bytes = blob_span(file.bytes);
    TRY(file_check_content(bytes));
    if (graphdef_is_likely(bytes))
        return error_invalid("it is a TensorFlow graph, not data; `plumb inspect model` shows it");
    TRY(pb_decode(&(pb_decoder){pool}, &onnx_tensor_schema, bytes, tensor));
    if (is_sequence(bytes, tensor))
        return add_sequence(pool, &file, into);
    /* ONNX's numbered files keep their whole names, which no tensor of a model has. */
    const char *name = path_name(path);
    if (fnmatch(TEST_DATA_FILE, name, 0) != 0)
        name = arena_text(pool, name, strlen(name) - strlen(".pb"));
    return add_tensor(*tensor->name ? tensor->name : name, tensor, &file, into);
}

static plumb_error *read_file(arena *pool, const char *path, plumb_data *data)
{
    plumb_tensors *tensors;
    blob *file;
    if (path_has_extension(path, ".pb")) {
        TRY(data_next_iteration(data, &tensors));
        return plumb_error_wrap(read_proto(pool, path, tensors), "as an ONNX tensor");
    }
    TRY(blob_open(path, &file));
    TRY(blob_keep(pool, file));
    return data_file_read(pool, file, path, data);
}

static plumb_error *check_kind(const plumb_data *data, plumb_data_kind wanted)
{
    if (data->kind == PLUMB_DATA_RESULTS && wanted == PLUMB_DATA_INPUTS)
        return error_invalid("it holds results, not inputs; to feed results to a model, convert "
                             "them with `plumb data to-input FILE -o inputs.npz`");
    if (data->kind == PLUMB_DATA_INPUTS && wanted == PLUMB_DATA_RESULTS)
        return error_invalid("it holds inputs, not results; give it to --load-inputs, and save "
                             "results with --save-outputs");
    return NULL;
}

/* Adds the iterations of these files one after another, or `merged` as a single one. */
static plumb_error *read_files(arena *pool, const name_list *paths, bool merged,
                               plumb_data_kind wanted, plumb_data *data)
{
    plumb_tensors *tensors = NULL;
    if (merged)
        TRY(data_next_iteration(data, &tensors));
    for (size_t i = 0; i < paths->count; i++) {
        plumb_data *part;
        TRY(data_new_in(pool, PLUMB_DATA_ANY, &part));
        plumb_error *err = read_file(pool, paths->items[i], part);
        TRY(plumb_error_wrap(err ? err : check_kind(part, wanted), "%s", paths->items[i]));
        if (part->series.count != 1)
            return error_invalid("%s holds several runners' results; name it by itself",
                                 paths->items[i]);
        const plumb_tensors *first = plumb_data_iteration(part, 0, 0);
        if (!merged)
            TRY(data_extend(data, &part->series.items[0]));
        else if (first)
            TRY(tensors_merge(tensors, first));
    }
    return NULL;
}

static plumb_error *list_test_data(arena *pool, const char *folder, plumb_data_kind wanted,
                                   name_list *out)
{
    if (wanted != PLUMB_DATA_RESULTS)
        TRY(path_glob(pool, folder, "input_*.[pP][bB]", out));
    return wanted != PLUMB_DATA_INPUTS ? path_glob(pool, folder, "output_*.[pP][bB]", out) : NULL;
}

static plumb_error *read_folder(arena *pool, const char *folder, plumb_data_kind wanted,
                                plumb_data *data)
{
    name_list sets = {0}, files = {0};
    TRY(path_glob(pool, folder, "test_data_set_*", &sets));
    for (size_t i = 0; i < sets.count; i++) {
        files.count = 0;
        TRY(list_test_data(pool, sets.items[i], wanted, &files));
        TRY(read_files(pool, &files, true, wanted, data));
    }
    if (sets.count)
        return NULL;
    TRY(list_test_data(pool, folder, wanted, &files));
    if (!files.count)
        TRY(path_glob(pool, folder, "*.[nN][pP][yY]", &files));
    if (files.count)
        return read_files(pool, &files, true, wanted, data);
    TRY(path_glob(pool, folder, "*.[nN][pP][zZ]", &files));
    if (!files.count)
        return error_invalid("the folder has no test_data_set_N folders and no .pb, .npy or .npz "
                             "files; name a file instead");
    return read_files(pool, &files, false, wanted, data);
}

static plumb_error *load(arena *pool, const char *path, plumb_data_kind wanted, plumb_data *data)
{
    TRY(path_is_folder(path) ? read_folder(pool, path, wanted, data) : read_file(pool, path, data));
    TRY(check_kind(data, wanted));
    if (wanted != PLUMB_DATA_ANY)
        data->kind = wanted;
    for (size_t i = 0; i < data->series.count; i++) {
        const char **name = &data->series.items[i].name;
        if (!**name && !(*name = arena_string(&data->pool, path)))
            return error_no_memory();
    }
    return NULL;
}

plumb_error *plumb_data_load(const char *path, plumb_data_kind wanted, plumb_data **out)
{
    arena pool = {0};
    plumb_error *err = plumb_data_new(PLUMB_DATA_ANY, out);
    if (!err)
        err = load(&pool, path, wanted, *out);
    arena_free(&pool);
    if (err) {
        plumb_data_free(*out);
        *out = NULL;
    }
    return plumb_error_wrap(err, "loading %s", path);
}

plumb_error *data_load_in(arena *pool, const char *path, plumb_data_kind wanted, plumb_data **out)
{
    TRY(plumb_data_load(path, wanted, out));
    return data_keep(pool, *out);
}
