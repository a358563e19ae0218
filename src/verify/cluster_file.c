#include "verify/cluster_file.h"

#include "format/data_file.h"
#include "graph/model.h"

static bool fine(cluster_file *file, plumb_error *err)
{
    file->err = error_first(file->err, err);
    return !file->err;
}

static const char *full_key(cluster_file *file, const char *key)
{
    const char *full = arena_printf(file->pool, "%s%s", file->section ? file->section : "", key);
    return fine(file, full ? NULL : error_no_memory()) ? full : NULL;
}

plumb_error *cluster_file_end(cluster_file *file)
{
    plumb_error *err = file->err;
    file->err = NULL;
    return err;
}

plumb_error *cluster_file_new(arena *pool, cluster_file *out)
{
    *out = (cluster_file){pool};
    TRY(data_new_in(pool, PLUMB_DATA_RESULTS, &out->data));
    TRY(plumb_data_add_series(out->data, "Plumb " PLUMB_VERSION));
    return data_next_iteration(out->data, &out->fields);
}

plumb_error *cluster_file_load(arena *pool, const char *path, cluster_file *out)
{
    *out = (cluster_file){pool};
    TRY(data_load_in(pool, path, PLUMB_DATA_ANY, &out->data));
    out->fields = (plumb_tensors *)plumb_data_iteration(out->data, 0, 0);
    if (!out->fields || strcmp(out->data->series.items[0].name, "Plumb " PLUMB_VERSION) != 0)
        return error_invalid("%s is no message from Plumb " PLUMB_VERSION
                             "; install the same release on every machine",
                             path);
    return NULL;
}

plumb_error *cluster_file_save(cluster_file *file, const char *path)
{
    TRY(cluster_file_end(file));
    writer *output;
    TRY(writer_open(path, &output));
    plumb_error *err = npz_write(file->data, output);
    err = err ? err : writer_commit(output);
    writer_free(output);
    return plumb_error_wrap(err, "saving %s", path);
}

void cluster_file_enter(cluster_file *file, const char *list, size_t index)
{
    file->section = arena_printf(file->pool, "%s.%zu.", list, index);
    fine(file, file->section ? NULL : error_no_memory());
}

void cluster_file_put_tensor(cluster_file *file, const char *key, const plumb_tensor *tensor)
{
    if (tensor && (key = full_key(file, key)))
        fine(file, plumb_tensors_set(file->fields, key, tensor));
}

void cluster_file_put(cluster_file *file, const char *key, const void *bytes, size_t size)
{
    plumb_tensor *tensor = NULL;
    if (fine(file, plumb_tensor_new(PLUMB_UINT8, 1, &(int64_t){(int64_t)size}, size ? bytes : "",
                                    &tensor)))
        cluster_file_put_tensor(file, key, tensor);
    plumb_tensor_free(tensor);
}

void cluster_file_put_text(cluster_file *file, const char *key, const char *text)
{
    if (text)
        cluster_file_put(file, key, text, strlen(text));
}

void cluster_file_put_file(cluster_file *file, const char *key, const char *path)
{
    blob *bytes = NULL;
    if (fine(file, plumb_error_wrap(blob_open(path, &bytes), "%s", path)))
        cluster_file_put(file, key, bytes->data, bytes->size);
    blob_free(bytes);
}

void cluster_file_put_names(cluster_file *file, const char *key, plumb_names names)
{
    buffer joined = {0};
    for (size_t i = 0; i < names.count; i++)
        buffer_add(&joined, names.items[i], strlen(names.items[i]) + 1);
    if (fine(file, buffer_error(&joined)))
        cluster_file_put(file, key, joined.data, joined.size);
    buffer_free(&joined);
}

const plumb_tensor *cluster_file_tensor(cluster_file *file, const char *key)
{
    const plumb_tensor *tensor =
        (key = full_key(file, key)) ? plumb_tensors_find(file->fields, key) : NULL;
    return tensor && fine(file, tensor_verify(tensor)) ? tensor : NULL;
}

span cluster_file_bytes(cluster_file *file, const char *key)
{
    const plumb_tensor *tensor = cluster_file_tensor(file, key);
    const void *data = "";
    if (!tensor || (tensor->size && !fine(file, plumb_tensor_data(tensor, &data))))
        return (span){0};
    return (span){data, tensor->size};
}

const char *cluster_file_text(cluster_file *file, const char *key, arena *into)
{
    span bytes = cluster_file_bytes(file, key);
    const char *text = bytes.data ? arena_text(into, bytes.data, bytes.size) : NULL;
    fine(file, bytes.data && !text ? error_no_memory() : NULL);
    return text;
}

name_list cluster_file_names(cluster_file *file, const char *key, arena *into)
{
    size_t size = cluster_file_bytes(file, key).size;
    const char *joined = cluster_file_text(file, key, into);
    name_list names = {0};
    for (size_t at = 0; joined && at < size && !file->err; at += strlen(joined + at) + 1)
        fine(file, LIST_ADD(into, &names, joined + at));
    return names;
}

bool cluster_file_get(cluster_file *file, const char *key, void *bytes, size_t size)
{
    span found = cluster_file_bytes(file, key);
    if (found.data && found.size != size)
        return fine(file,
                    error_invalid("a message is from another build of Plumb; install the same "
                                  "one on every machine"));
    if (found.data)
        memcpy(bytes, found.data, size);
    return found.data != NULL;
}
