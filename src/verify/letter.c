#include "verify/letter.h"

#include "format/data_file.h"
#include "graph/model.h"

static bool fine(letter *l, plumb_error *err)
{
    l->err = error_first(l->err, err);
    return !l->err;
}

static const char *full_key(letter *l, const char *key)
{
    const char *full = arena_printf(l->pool, "%s%s", l->section ? l->section : "", key);
    return fine(l, full ? NULL : error_no_memory()) ? full : NULL;
}

plumb_error *letter_end(letter *l)
{
    plumb_error *err = l->err;
    l->err = NULL;
    return err;
}

plumb_error *letter_new(arena *pool, letter *out)
{
    *out = (letter){pool};
    TRY(data_new_in(pool, PLUMB_DATA_RESULTS, &out->data));
    TRY(plumb_data_add_series(out->data, "Plumb " PLUMB_VERSION));
    return data_next_iteration(out->data, &out->fields);
}

plumb_error *letter_load(arena *pool, const char *path, letter *out)
{
    *out = (letter){pool};
    TRY(data_load_in(pool, path, PLUMB_DATA_ANY, &out->data));
    out->fields = (plumb_tensors *)plumb_data_iteration(out->data, 0, 0);
    if (!out->fields || strcmp(out->data->series.items[0].name, "Plumb " PLUMB_VERSION) != 0)
        return error_invalid("%s is no message from Plumb " PLUMB_VERSION
                             "; install the same release on every machine",
                             path);
    return NULL;
}

plumb_error *letter_save(letter *l, const char *path)
{
    TRY(letter_end(l));
    writer *file;
    TRY(writer_open(path, &file));
    plumb_error *err = npz_write(l->data, file);
    err = err ? err : writer_commit(file);
    writer_free(file);
    return plumb_error_wrap(err, "saving %s", path);
}

void letter_enter(letter *l, const char *list, size_t index)
{
    l->section = arena_printf(l->pool, "%s.%zu.", list, index);
    fine(l, l->section ? NULL : error_no_memory());
}

void letter_put_tensor(letter *l, const char *key, const plumb_tensor *tensor)
{
    if (tensor && (key = full_key(l, key)))
        fine(l, plumb_tensors_set(l->fields, key, tensor));
}

void letter_put(letter *l, const char *key, const void *bytes, size_t size)
{
    plumb_tensor *tensor = NULL;
    if (fine(l, plumb_tensor_new(PLUMB_UINT8, 1, &(int64_t){(int64_t)size}, size ? bytes : "",
                                 &tensor)))
        letter_put_tensor(l, key, tensor);
    plumb_tensor_free(tensor);
}

void letter_put_text(letter *l, const char *key, const char *text)
{
    if (text)
        letter_put(l, key, text, strlen(text));
}

void letter_put_file(letter *l, const char *key, const char *path)
{
    blob *bytes = NULL;
    if (fine(l, plumb_error_wrap(blob_open(path, &bytes), "%s", path)))
        letter_put(l, key, bytes->data, bytes->size);
    blob_free(bytes);
}

void letter_put_names(letter *l, const char *key, plumb_names names)
{
    buffer joined = {0};
    for (size_t i = 0; i < names.count; i++)
        buffer_add(&joined, names.items[i], strlen(names.items[i]) + 1);
    if (fine(l, buffer_error(&joined)))
        letter_put(l, key, joined.data, joined.size);
    buffer_free(&joined);
}

const plumb_tensor *letter_tensor(letter *l, const char *key)
{
    const plumb_tensor *tensor =
        (key = full_key(l, key)) ? plumb_tensors_find(l->fields, key) : NULL;
    return tensor && fine(l, tensor_verify(tensor)) ? tensor : NULL;
}

span letter_bytes(letter *l, const char *key)
{
    const plumb_tensor *tensor = letter_tensor(l, key);
    const void *data = "";
    if (!tensor || (tensor->size && !fine(l, plumb_tensor_data(tensor, &data))))
        return (span){0};
    return (span){data, tensor->size};
}

const char *letter_text(letter *l, const char *key, arena *into)
{
    span bytes = letter_bytes(l, key);
    const char *text = bytes.data ? arena_text(into, bytes.data, bytes.size) : NULL;
    fine(l, bytes.data && !text ? error_no_memory() : NULL);
    return text;
}

name_list letter_names(letter *l, const char *key, arena *into)
{
    size_t size = letter_bytes(l, key).size;
    const char *joined = letter_text(l, key, into);
    name_list names = {0};
    for (size_t at = 0; joined && at < size && !l->err; at += strlen(joined + at) + 1)
        fine(l, LIST_ADD(into, &names, joined + at));
    return names;
}

bool letter_get(letter *l, const char *key, void *bytes, size_t size)
{
    span found = letter_bytes(l, key);
    if (found.data && found.size != size)
        return fine(l, error_invalid("a message is from another build of Plumb; install the same "
                                     "one on every machine"));
    if (found.data)
        memcpy(bytes, found.data, size);
    return found.data != NULL;
}
