#include "debug/cluster/shared_weights.h"

#include "base/digest.h"
#include "base/path.h"
#include "base/writer.h"
#include "graph/weight_plan.h"

/* The first is that of a runtime's light graph. The second keeps a file easy to hold and to move.
 */
enum { SMALLEST_SHARED = 1024, FULL_FILE = 64 << 20 };

/* A weight that lies in a file is known by its place there, and need not be read. */
static plumb_error *weight_key(arena *pool, const onnx_tensor *tensor, const char **out)
{
    const weight_file *file = tensor->file;
    uintptr_t offset = (uintptr_t)tensor->bytes.data - (uintptr_t)file->bytes->data;
    digest hash = {0};
    digest_add_number(&hash, onnx_tensor_size(tensor));
    if (file->path && file->bytes->kind == BLOB_FILE && offset < file->bytes->size) {
        const uint64_t place[] = {file->status.st_dev, file->status.st_ino,
                                  (uint64_t)file->status.st_mtim.tv_sec,
                                  (uint64_t)file->status.st_mtim.tv_nsec, offset};
        digest_take(&hash, (span){(const uint8_t *)place, sizeof place});
    } else {
        plumb_tensor *value;
        TRY(onnx_tensor_value(tensor, &value));
        plumb_error *err = tensor_stream(value, digest_take, &hash);
        plumb_tensor_free(value);
        TRY(err);
    }
    return (*out = digest_text(pool, &hash)) ? NULL : error_no_memory();
}

typedef struct {
    shared_weights *all;
    writer *file;
    const char *path;
} packing;

static plumb_error *close_file(packing *p)
{
    plumb_error *err = p->file ? writer_commit(p->file) : NULL;
    writer_free(p->file);
    p->file = NULL;
    return err;
}

static plumb_error *store(packing *p, const onnx_tensor *tensor, const char *key)
{
    shared_weights *all = p->all;
    plumb_tensor *value;
    if (p->file && writer_offset(p->file) >= FULL_FILE)
        TRY(close_file(p));
    if (!p->file) {
        p->path = arena_printf(&all->pool, "%s/weights-%zu", all->folder, all->files++);
        TRY(p->path ? writer_open(p->path, &p->file) : error_no_memory());
    }
    writer_align(p->file, 64);
    shared_weight weight = {p->path, writer_offset(p->file), onnx_tensor_size(tensor)};
    TRY(onnx_tensor_value(tensor, &value));
    plumb_error *err = tensor_stream(value, writer_take, p->file);
    plumb_tensor_free(value);
    TRY(err);
    TRY(LIST_ADD(&all->pool, &all->weights, weight));
    key = arena_string(&all->pool, key);
    return key ? map_set(&all->pool, &all->places, key, all->weights.count - 1) : error_no_memory();
}

static plumb_error *point_at_files(packing *p, const weight_list *weights, const char **keys,
                                   weight_plan *plan, name_list *shared)
{
    const shared_weights *all = p->all;
    name_map listed = {0};
    for (size_t i = 0; i < weights->count; i++) {
        if (!keys[i])
            continue;
        if (!map_has(&all->places, keys[i]))
            TRY(store(p, weights->items[i], keys[i]));
        shared_weight weight = all->weights.items[map_get(&all->places, keys[i])];
        TRY(weight_plan_outside(plan, weights->items[i], path_name(weight.file), weight.offset,
                                weight.size));
        if (!map_has(&listed, weight.file))
            TRY(LIST_ADD(plan->pool, shared, weight.file));
        TRY(map_set(plan->pool, &listed, weight.file, 0));
    }
    return close_file(p);
}

plumb_error *order_put_model(shared_weights *all, const plumb_model *model, cluster_file *file,
                             name_list *shared)
{
    packing p = {all};
    weight_list weights;
    weight_plan plan;
    plumb_tensor *graph;
    const char **keys;
    uint8_t *next;
    TRY(weight_plan_new(file->pool, model, &plan));
    TRY(model_movable_weights(file->pool, model, &weights));
    TRY(ARENA_NEW(file->pool, keys, weights.count));
    for (size_t i = 0; i < weights.count; i++)
        if (weights.items[i]->file && onnx_tensor_size(weights.items[i]) >= SMALLEST_SHARED)
            TRY(weight_key(file->pool, weights.items[i], &keys[i]));
    pthread_mutex_lock(&all->lock);
    plumb_error *err = point_at_files(&p, &weights, keys, &plan, shared);
    pthread_mutex_unlock(&all->lock);
    writer_free(p.file);
    TRY(plumb_error_wrap(err, "putting the weights aside (TMPDIR says where)"));
    int64_t size = (int64_t)weight_plan_encode(&plan, NULL, NULL);
    TRY(tensor_alloc(PLUMB_UINT8, 1, &size, &graph, &next));
    weight_plan_encode(&plan, cursor_take, (void *)&next);
    cluster_file_put_tensor(file, "graph", graph);
    plumb_tensor_free(graph);
    cluster_file_put_text(file, "model", model->path);
    cluster_file_put_names(file, "inner marks", names_of(&model->inner_marks));
    return cluster_file_end(file);
}

plumb_error *order_get_model(cluster_file *file, const char *shared_dir, plumb_model **out)
{
    span graph = cluster_file_bytes(file, "graph");
    *out = NULL;
    TRY(cluster_file_end(file));
    if (!graph.data)
        return NULL;
    TRY(plumb_model_load_bytes(graph.data, graph.size,
                               &(plumb_model_options){sizeof(plumb_model_options), shared_dir},
                               out));
    TRY(model_keep(file->pool, *out));
    const char *name = cluster_file_text(file, "model", &(*out)->pool);
    (*out)->path = name ? name : (*out)->path;
    (*out)->inner_marks = cluster_file_names(file, "inner marks", &(*out)->pool);
    return cluster_file_end(file);
}
