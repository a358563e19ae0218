#include "graph/light.h"

#include <stdio.h>
#include <unistd.h>

#include "base/path.h"
#include "base/writer.h"
#include "graph/weight_plan.h"

/* Shape inference reads small constants, and cannot where they are external. */
enum { SMALLEST_OUTSIDE = 1024 };

/* The model may since have been saved over the file that it is still mapped from. */
static bool is_unchanged(const weight_file *file)
{
    struct stat now;
    const struct stat *then = &file->status;
    return file->path && stat(file->path, &now) == 0 && now.st_dev == then->st_dev &&
           now.st_ino == then->st_ino && now.st_size == then->st_size;
}

/* The tensor's elements as they lie in its file, if they do. */
static span stored_bytes(const onnx_tensor *tensor)
{
    bool typed = !tensor->bytes.size && tensor->dtype == PLUMB_FLOAT32 && tensor->floats.count == 1;
    return typed ? tensor->floats.items[0] : tensor->bytes;
}

static plumb_error *weights_outside(const weight_plan *plan, weight_list *out)
{
    size_t kept = 0;
    TRY(model_movable_weights(plan->pool, plan->model, out));
    for (size_t i = 0; i < out->count; i++) {
        const onnx_tensor *tensor = out->items[i];
        size_t size = stored_bytes(tensor).size;
        if (size >= SMALLEST_OUTSIDE && size == onnx_tensor_size(tensor) &&
            tensor->file->bytes->kind == BLOB_FILE && is_unchanged(tensor->file))
            out->items[kept++] = tensor;
    }
    out->count = kept;
    return NULL;
}

static plumb_error *common_folder(arena *pool, const weight_list *weights, const char **out)
{
    char folder[PATH_MAX] = "";
    for (size_t i = 0; i < weights->count; i++) {
        const char *path = weights->items[i]->file->path;
        if (!*folder)
            path_folder(path, folder);
        while (!path_is_inside(path, folder)) {
            char *slash = strrchr(folder, '/');
            slash[slash == folder] = 0;
        }
    }
    return (*out = arena_string(pool, *folder ? folder : "/")) ? NULL : error_no_memory();
}

typedef struct {
    arena *pool;
    const char *folder;
    name_map places; /* The number of each file, by the path of the original. */
} staging;

/* Runtimes refuse a symbolic link that leaves the folder, and a hard link cannot cross devices. */
static plumb_error *stage_file(staging *staged, const weight_file *file, const char **name)
{
    bool known = map_has(&staged->places, file->path);
    size_t number = known ? map_get(&staged->places, file->path) : staged->places.count;
    const char *path = arena_printf(staged->pool, "%s/data%zu", staged->folder, number);
    if (!path)
        return error_no_memory();
    *name = path_name(path);
    if (known)
        return NULL;
    if (link(file->path, path) != 0)
        TRY(plumb_error_wrap(file_save(path, file->bytes->data, file->bytes->size),
                             "copying the weights for the runtime (TMPDIR says where)"));
    blob_evict(file->bytes, blob_span(file->bytes));
    return map_set(staged->pool, &staged->places, file->path, number);
}

/* Has the large weights point into their files, or with `staged` into links to those. */
static plumb_error *point_back(weight_plan *plan, bool staged, const char **folder)
{
    weight_list weights;
    TRY(weights_outside(plan, &weights));
    TRY(staged ? scratch_new(plan->pool, folder) : common_folder(plan->pool, &weights, folder));
    staging files = {plan->pool, *folder};
    for (size_t i = 0; i < weights.count; i++) {
        const weight_file *file = weights.items[i]->file;
        span bytes = stored_bytes(weights.items[i]);
        const char *location;
        if (staged)
            TRY(stage_file(&files, file, &location));
        else
            location = file->path + strlen(*folder) + ((*folder)[1] != 0);
        TRY(weight_plan_outside(plan, weights.items[i], location,
                                (uint64_t)(bytes.data - file->bytes->data), bytes.size));
    }
    return NULL;
}

plumb_error *model_light_graph(arena *pool, const plumb_model *model, bool staged, light_graph *out)
{
    weight_plan plan;
    blob *bytes;
    *out = (light_graph){0};
    for (size_t i = 0; i < model->tensors.count; i++)
        if (!model->tensors.items[i]->file)
            return error_invalid("the external data of '%s' was left unopened, so the model cannot "
                                 "run; drop --ignore-external-data",
                                 model->tensors.items[i]->name);
    TRY(weight_plan_new(pool, model, &plan));
    TRY(point_back(&plan, staged, &out->data_dir));
    uint64_t size = weight_plan_encode(&plan, NULL, NULL);
    if (size > PROTOBUF_LIMIT)
        return plumb_error_new(PLUMB_UNSUPPORTED, "the graph passes protobuf's 2 GB even without "
                                                  "its raw weights; save it with external data");
    TRY(blob_new(size, &bytes));
    TRY(blob_keep(pool, bytes));
    uint8_t *next = bytes->data;
    weight_plan_encode(&plan, cursor_take, (void *)&next);
    blob_evict(model->file.bytes, blob_span(model->file.bytes));
    out->graph = blob_span(bytes);
    if (staged && !(out->path = arena_printf(pool, "%s/model.onnx", out->data_dir)))
        return error_no_memory();
    return staged ? file_save(out->path, bytes->data, size) : NULL;
}
