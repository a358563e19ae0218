/* Two files cannot change in one step, and an old model beside new weights would load and be wrong.
 * So where both are replaced, the weights go to a folder of their own, and an interim model that
 * points there takes the old one's place. Only then do they get their real names. */
#include <stdio.h>
#include <unistd.h>

#include "base/path.h"
#include "base/writer.h"
#include "graph/weight_plan.h"

#define INTERIM_FOLDER "%s.plumb-saving-%d"

typedef struct {
    arena pool;
    plumb_save_options options;
    char folder[PATH_MAX];
    weight_plan plan;
    writer *data;
    const char *data_name;
    name_list data_names;
    const char *interim_folder; /* Beside the model. NULL if none is needed. */
    weight_plan interim;
    bool interim_stands;
    bool replacing; /* The model goes to the file that it came from. */
} saver;

static plumb_error *commit_data(saver *s)
{
    plumb_error *err = s->data ? writer_commit(s->data) : NULL;
    writer_free(s->data);
    s->data = NULL;
    return plumb_error_wrap(err, "%s", s->data_name);
}

static plumb_error *open_data(saver *s)
{
    TRY(commit_data(s));
    s->data_name = s->options.external_data;
    if (s->options.file_per_weight)
        s->data_name = arena_printf(&s->pool, "%s.%zu", s->data_name, s->data_names.count);
    const char *path =
        s->data_name ? arena_printf(&s->pool, "%s/%s", s->folder, s->data_name) : NULL;
    if (path && !s->replacing && model_uses_file(s->plan.model, path))
        return error_invalid("%s is part of %s, which would be left with the wrong weights; choose "
                             "another name for the external data",
                             path, s->plan.model->path);
    if (path && s->interim_folder)
        path = arena_printf(&s->pool, "%s/%s", s->interim_folder, s->data_name);
    TRY(path ? LIST_ADD(&s->pool, &s->data_names, s->data_name) : error_no_memory());
    return plumb_error_wrap(writer_open(path, &s->data), "%s", path);
}

static plumb_error *point_outside(saver *s, const onnx_tensor *tensor, uint64_t size)
{
    uint64_t offset = writer_offset(s->data);
    TRY(weight_plan_outside(&s->plan, tensor, s->data_name, offset, size));
    if (!s->interim_folder)
        return NULL;
    return weight_plan_outside(
        &s->interim, tensor,
        arena_printf(&s->pool, "%s/%s", path_name(s->interim_folder), s->data_name), offset, size);
}

static plumb_error *move_out(saver *s, const onnx_tensor *tensor)
{
    plumb_tensor *value;
    if (!s->data || s->options.file_per_weight)
        TRY(open_data(s));
    TRY(onnx_tensor_value(tensor, &value));
    /* On a page of its own, a large weight can be mapped and used in place. */
    writer_align(s->data, value->size >= 1 << 20 ? 4096 : 64);
    plumb_error *err = point_outside(s, tensor, value->size);
    if (!err)
        err = tensor_stream(value, writer_take, s->data);
    plumb_tensor_free(value);
    return err;
}

/* The number of the first that is not there. The old model may point into one that is. */
static int find_interim_folder(const char *path, char out[PATH_MAX + 32])
{
    int number = 0;
    do
        snprintf(out, PATH_MAX + 32, INTERIM_FOLDER, path, ++number);
    while (access(out, F_OK) == 0);
    return number;
}

static plumb_error *start_interim(saver *s, const char *path)
{
    const char *data = arena_printf(&s->pool, "%s/%s", s->folder, s->options.external_data);
    char folder[PATH_MAX + 32];
    struct stat old;
    if (!data)
        return error_no_memory();
    if (stat(path, &old) != 0 || !S_ISREG(old.st_mode) ||
        (!s->options.file_per_weight && access(data, F_OK) != 0))
        return NULL;
    find_interim_folder(path, folder);
    TRY(weight_plan_new(&s->pool, s->plan.model, &s->interim));
    s->interim_folder = arena_string(&s->pool, folder);
    return s->interim_folder ? path_make_folders(folder) : error_no_memory();
}

static plumb_error *write_model(const weight_plan *plan, writer *file)
{
    writer_expect(file, weight_plan_encode(plan, NULL, NULL));
    weight_plan_encode(plan, writer_take, file);
    return writer_flush(file);
}

static plumb_error *commit_interim(saver *s, const char *path)
{
    writer *file;
    TRY(writer_open(path, &file));
    plumb_error *err = write_model(&s->interim, file);
    s->interim_stands = !err && !(err = writer_commit(file));
    writer_free(file);
    for (size_t i = 0; i < s->data_names.count && !err; i++) {
        const char *name = s->data_names.items[i],
                   *from = arena_printf(&s->pool, "%s/%s", s->interim_folder, name),
                   *to = arena_printf(&s->pool, "%s/%s", s->folder, name);
        err = from && to ? file_link(from, to) : error_no_memory();
    }
    return err;
}

/* With those of saves that were killed, to which nothing points any more. */
static void remove_interim_folders(const char *path)
{
    char folder[PATH_MAX + 32];
    for (int number = find_interim_folder(path, folder); --number;) {
        snprintf(folder, sizeof folder, INTERIM_FOLDER, path, number);
        path_remove_folder(folder);
    }
}

static plumb_error *plan_weights(saver *s, const plumb_model *model, const char *path)
{
    plumb_save_options *options = &s->options;
    weight_list weights;
    TRY(weight_plan_new(&s->pool, model, &s->plan));
    if (!options->external_data && weight_plan_encode(&s->plan, NULL, NULL) <= PROTOBUF_LIMIT)
        return NULL;
    if ((!options->external_data || !*options->external_data) &&
        !(options->external_data = arena_printf(&s->pool, "%s.data", path_name(path))))
        return error_no_memory();
    if (strchr(options->external_data, '/') || strcmp(options->external_data, path_name(path)) == 0)
        return error_invalid("external data needs a file name of its own, with no folder, not '%s'",
                             options->external_data);
    path_folder(path, s->folder);
    TRY(start_interim(s, path));
    TRY(model_movable_weights(&s->pool, model, &weights));
    size_t smallest = options->external_min_bytes ? options->external_min_bytes : 1024;
    for (size_t i = 0; i < weights.count; i++)
        if (weights.items[i]->file && onnx_tensor_size(weights.items[i]) >= smallest)
            TRY(plumb_error_wrap(move_out(s, weights.items[i]), "weight '%s'",
                                 weights.items[i]->name));
    if (weight_plan_encode(&s->plan, NULL, NULL) > PROTOBUF_LIMIT)
        return error_invalid(
            "the model passes protobuf's 2 GB; lower the size from which weights are external");
    return NULL;
}

plumb_error *check_model_name(const char *path)
{
    if (!path_has_extension(path, ".plumb"))
        return NULL;
    return error_invalid("%s would hold an ONNX model, and no engine; end its name in .onnx, and "
                         "build from that with `plumb convert`, or in Python with "
                         "plumb.build(model).save(path)",
                         path);
}

plumb_error *plumb_model_save(const plumb_model *model, const char *path,
                              const plumb_save_options *options)
{
    saver s = {.replacing = path_same_file(path, model->path)};
    writer *file = NULL;
    plumb_error *err;
    TRY(check_model_name(path));
    if (s.replacing && model->engine)
        return error_invalid("%s is an engine, and would lose its tactics; save to another file",
                             path);
    if (!s.replacing && model_uses_file(model, path))
        return error_invalid("%s holds the weights of %s; save to another file", path, model->path);
    TRY(options_copy(&s.options, sizeof s.options, options));
    if ((err = writer_open(path, &file)) || (err = plan_weights(&s, model, path)))
        goto done;
    /* Both files are written out before either takes the place of an old one. */
    if ((err = write_model(&s.plan, file)) || (err = commit_data(&s)) ||
        (s.interim_folder && (err = commit_interim(&s, path))) || (err = writer_commit(file)))
        goto done;
    remove_interim_folders(path);
done:
    writer_free(file);
    writer_free(s.data);
    if (err && s.interim_stands)
        err = plumb_error_wrap(err, "the new model is whole, but its weights are still in %s",
                               s.interim_folder);
    else if (err && s.interim_folder)
        path_remove_folder(s.interim_folder);
    arena_free(&s.pool);
    return plumb_error_wrap(err, "saving %s", path);
}

static plumb_error *encode_whole(arena *pool, const plumb_model *model, uint8_t *data,
                                 size_t capacity, size_t *size)
{
    weight_plan plan;
    TRY(weight_plan_new(pool, model, &plan));
    *size = weight_plan_encode(&plan, NULL, NULL);
    if (*size > PROTOBUF_LIMIT)
        return plumb_error_new(PLUMB_TOO_LARGE, "it passes protobuf's 2 GB; save it to a file, "
                                                "where its weights become external data");
    if (data && capacity < *size)
        return error_invalid("it takes %zu bytes, and there is room for %zu", *size, capacity);
    if (data)
        weight_plan_encode(&plan, cursor_take, (void *)&data);
    return NULL;
}

plumb_error *plumb_model_save_bytes(const plumb_model *model, void *data, size_t capacity,
                                    size_t *size)
{
    arena pool = {0};
    *size = 0;
    plumb_error *err = encode_whole(&pool, model, data, capacity, size);
    arena_free(&pool);
    return plumb_error_wrap(err, "saving %s as bytes", model->path);
}
