/* Polygraphy's JSON files, in every form since it left pickles behind. */
#include "base/text.h"
#include "format/base64.h"
#include "format/data_file.h"
#include "format/json.h"
#include "format/npy.h"
#include "format/zip.h"

static size_t measure_array(span rest)
{
    return (npy_measure(&(tensor_source){.stored = rest, .codec = &base64_codec}) + 2) / 3 * 4;
}

/* Before release 0.30: an .npz of one array, with a character for each byte. */
static plumb_error *read_zipped_array(arena *pool, span text, plumb_tensor **out)
{
    blob *bytes;
    zip_archive archive;
    size_t size = 0;
    TRY(blob_new(text.size, &bytes));
    TRY(blob_keep(pool, bytes));
    while (text.size)
        bytes->data[size++] = (uint8_t)utf8_next(&text);
    TRY(zip_read(pool, bytes, (span){bytes->data, size}, &archive));
    if (archive.members.count != 1)
        return error_damaged_tensor();
    return npy_read(&archive.members.items[0].source, out);
}

static plumb_error *read_array(arena *pool, const json *array, plumb_tensor **out)
{
    tensor_source source = {array->owner, array->text, .codec = &base64_codec};
    if (zip_is_likely(array->text))
        return read_zipped_array(pool, array->text, out);
    if (!source.owner) {
        TRY(blob_new(array->text.size, &source.owner));
        TRY(blob_keep(pool, source.owner));
        source.stored.data = memcpy(source.owner->data, array->text.data, array->text.size);
    }
    return npy_read(&source, out);
}

static plumb_error *read_tensor(arena *pool, const json *value, plumb_tensor **out)
{
    const json *dtype = json_get(value, "plumb_dtype", JSON_STRING);
    const json *inner = json_get(value, "values", JSON_OBJECT);
    const json *array = json_get(inner ? inner : value, "array", JSON_STRING);
    if (json_get(inner ? inner : value, "tensor", JSON_STRING))
        return plumb_error_new(
            PLUMB_UNSUPPORTED,
            "it is a pickled PyTorch tensor, which Plumb does not run; save it as a NumPy array");
    if (!array)
        return error_invalid(
            "it is not an array as Polygraphy saves them; for your own arrays, use numpy.savez");
    TRY(read_array(pool, array, out));
    return dtype ? npy_restore_dtype(dtype->text, out) : NULL;
}

static plumb_error *read_iteration(arena *pool, const json *object, const json *seconds,
                                   plumb_data *data)
{
    plumb_tensors *tensors;
    if (!object || object->type != JSON_OBJECT)
        return error_invalid(
            "an iteration is not an object of named arrays; for your own arrays, use numpy.savez");
    TRY(data_next_iteration(data, &tensors));
    if (seconds)
        tensors->seconds = (double)seconds->number;
    for (const json *member = object->first; member; member = member->next) {
        plumb_tensor *tensor = NULL;
        TRY(plumb_error_wrap(read_tensor(pool, member, &tensor), "tensor '%s'", member->key));
        TRY(tensors_take(tensors, member->key, tensor));
    }
    return NULL;
}

static plumb_error *read_runner(arena *pool, const json *pair, plumb_data *data)
{
    if (pair->type != JSON_ARRAY || pair->count != 2 || pair->first->type != JSON_STRING ||
        pair->first->next->type != JSON_ARRAY)
        return error_invalid("an entry of \"lst\" is not a runner's name and its iterations");
    const char *name = arena_text(pool, pair->first->text.data, pair->first->text.size);
    TRY(name ? plumb_data_add_series(data, name) : error_no_memory());
    for (const json *item = pair->first->next->first; item; item = item->next)
        TRY(read_iteration(pool, json_get(item, "outputs", JSON_OBJECT),
                           json_get(item, "runtime", JSON_NUMBER), data));
    return NULL;
}

plumb_error *polygraphy_read(arena *pool, blob *file, plumb_data *data)
{
    json *root;
    TRY(json_parse(pool, blob_span(file), &(json_options){file, measure_array, "array"}, &root));
    const json *runners = json_get(root, "lst", JSON_ARRAY);
    const json *other = json_get(root, "polygraphy_class", JSON_STRING);
    if (runners) {
        data->kind = PLUMB_DATA_RESULTS;
        for (const json *pair = runners->first; pair; pair = pair->next)
            TRY(read_runner(pool, pair, data));
        return NULL;
    }
    if (other)
        return error_invalid("it holds a %.*s, and neither inputs nor results",
                             (int)MIN(other->text.size, 64), other->text.data);
    if (root->type != JSON_ARRAY)
        return error_invalid("it is JSON, but neither inputs nor results; those come from "
                             "--save-inputs, --save-outputs or numpy.savez");
    data->kind = PLUMB_DATA_INPUTS;
    TRY(plumb_data_add_series(data, NULL));
    for (const json *item = root->first; item; item = item->next)
        TRY(read_iteration(pool, item, NULL, data));
    return NULL;
}
