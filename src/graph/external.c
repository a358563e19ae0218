/* Finding a model's external data, without letting a model name any other file. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/path.h"
#include "format/data_file.h"
#include "graph/model.h"

plumb_error *weight_file_open(arena *pool, const char *path, weight_file *out)
{
    char real[PATH_MAX];
    *out = (weight_file){0};
    /* The status is taken first: if the file is swapped in between, it then counts as changed. */
    if (realpath(path, real) && stat(real, &out->status) == 0 && S_ISREG(out->status.st_mode) &&
        !(out->path = arena_string(pool, real)))
        return error_no_memory();
    TRY(blob_open(path, &out->bytes));
    return blob_keep(pool, out->bytes);
}

static bool climbs_out(const char *location)
{
    long depth = 0;
    if (*location == '/')
        return true;
    for (const char *part = location; *part && depth >= 0; part += strspn(part, "/")) {
        size_t size = strcspn(part, "/");
        if (size == 2 && strncmp(part, "..", 2) == 0)
            depth--;
        else if (size != 1 || *part != '.')
            depth++;
        part += size;
    }
    return depth < 0;
}

/* Hugging Face's cache keeps REPO/snapshots/REVISION/NAME as a link to REPO/blobs/HASH. */
static bool is_in_hub_cache(const char *file, const char *folder)
{
    char blobs[PATH_MAX + 8];
    for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
        snprintf(blobs, sizeof blobs, "%.*s/blobs", (int)(at - folder), folder);
        if (path_is_inside(file, blobs))
            return true;
    }
    return false;
}

/* `folder` is where the user's path leads, and `other` where the model really lies. */
static plumb_error *resolve(const char *folder, const char *other, const char *location,
                            char out[PATH_MAX])
{
    char joined[2 * PATH_MAX];
    struct stat status;
    if (!*location || strlen(location) >= PATH_MAX)
        return error_invalid("its external data has no valid location; export the model again");
    if (climbs_out(location))
        return error_invalid("its external data '%s' lies outside the model's folder, which is not "
                             "allowed; save the model again with its data beside it",
                             location);
    snprintf(joined, sizeof joined, "%s/%s", other, location);
    bool found = realpath(joined, out) != NULL;
    snprintf(joined, sizeof joined, "%s/%s", folder, location);
    if ((!found || stat(joined, &status) == 0) && !realpath(joined, out))
        return plumb_error_new(
            PLUMB_IO,
            "its external data %s %s; put it there, or name its folder with --external-data-dir",
            joined, errno == ENOENT ? "is missing" : "cannot be opened");
    if (!path_is_inside(out, folder) && !path_is_inside(out, other) &&
        !is_in_hub_cache(out, folder))
        return error_invalid("its external data '%s' is a link to %s, outside the model's folder; "
                             "if you trust that, name its folder with --external-data-dir",
                             location, out);
    if (stat(out, &status) != 0 || !S_ISREG(status.st_mode))
        return error_invalid("its external data %s is not a plain file", joined);
    return NULL;
}

static const char *entry_of(const onnx_tensor *tensor, const char *key)
{
    const char *value = "";
    for (size_t i = 0; i < tensor->external.count; i++)
        if (strcmp(tensor->external.items[i]->key, key) == 0)
            value = tensor->external.items[i]->value;
    return value;
}

static plumb_error *number_of(const onnx_tensor *tensor, const char *key, size_t *out)
{
    const char *text = entry_of(tensor, key);
    if (text[strspn(text, "0123456789")] || strlen(text) > 18)
        return error_invalid("the %s of its external data is '%s', which is no size", key, text);
    *out = strtoull(text, NULL, 10);
    return NULL;
}

typedef struct {
    arena *pool;
    char folder[PATH_MAX], other[PATH_MAX];
    LIST(weight_file *) files;
    name_map places;
} data_files;

static plumb_error *attach(data_files *known, onnx_tensor *tensor)
{
    const char *location = entry_of(tensor, "location");
    size_t offset = 0, length = 0;
    if (!map_has(&known->places, location)) {
        char path[PATH_MAX];
        weight_file *file;
        TRY(resolve(known->folder, known->other, location, path));
        TRY(ARENA_NEW(known->pool, file, 1));
        TRY(plumb_error_wrap(weight_file_open(known->pool, path, file), "%s", path));
        TRY(LIST_ADD(known->pool, &known->files, file));
        TRY(map_set(known->pool, &known->places, location, known->files.count - 1));
    }
    const weight_file *file = known->files.items[map_get(&known->places, location)];
    span whole = blob_span(file->bytes);
    TRY(number_of(tensor, "offset", &offset));
    TRY(number_of(tensor, "length", &length));
    length = length ? length : onnx_tensor_size(tensor);
    if (length && whole.size < 512)
        TRY(plumb_error_wrap(file_check_content(whole), "its external data '%s'", location));
    if (offset > whole.size || length > whole.size - offset)
        return error_invalid("it needs %zu bytes of '%s', which has %zu: that file is cut short; "
                             "export or download it again",
                             offset + length, location, whole.size);
    tensor->file = file;
    tensor->bytes = (span){whole.data + offset, length};
    return NULL;
}

plumb_error *model_open_external_data(plumb_model *model, const char *folder)
{
    data_files known = {&model->pool};
    char given[PATH_MAX];
    path_folder(model->path, given);
    if (!realpath(folder ? folder : given, known.folder))
        return error_errno("cannot open the folder %s", folder ? folder : given);
    if (folder || !model->file.path)
        memcpy(known.other, known.folder, sizeof known.other);
    else
        path_folder(model->file.path, known.other);
    for (size_t i = 0; i < model->tensors.count; i++) {
        onnx_tensor *tensor = model->tensors.items[i];
        if (tensor->is_external)
            TRY(plumb_error_wrap(attach(&known, tensor), "weight '%s'", tensor->name));
    }
    return NULL;
}

plumb_error *model_data_files(arena *pool, const plumb_model *model, option_list *out)
{
    name_map done = {0};
    *out = (option_list){0};
    for (size_t i = 0; i < model->tensors.count; i++) {
        const onnx_tensor *tensor = model->tensors.items[i];
        const char *location = entry_of(tensor, "location");
        if (!tensor->is_external || map_has(&done, location))
            continue;
        TRY(map_set(pool, &done, location, 0));
        TRY(LIST_ADD(pool, out, (plumb_option){location, tensor->file->path}));
    }
    return NULL;
}

bool model_uses_file(const plumb_model *model, const char *path)
{
    const weight_file *last = &model->file;
    bool uses = path_same_file(path, model->path);
    for (size_t i = 0; i < model->tensors.count && !uses; i++) {
        const weight_file *file = model->tensors.items[i]->file;
        uses = file && file != last && file->path && path_same_file(path, file->path);
        last = file;
    }
    return uses || (model->origin && model_uses_file(model->origin, path));
}
