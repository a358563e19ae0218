/* From a file to a model, or to an error that says what else the file is. */
#include <stdlib.h>

#include "base/memory.h"
#include "base/path.h"
#include "format/data_file.h"
#include "format/json.h"
#include "format/npy.h"
#include "format/zip.h"
#include "graph/graphdef.h"
#include "graph/limits.h"
#include "graph/model.h"

/* A model has text in its second field, where a TensorProto has its type. */
static bool tensor_is_likely(arena *pool, span bytes)
{
    onnx_tensor *tensor = pb_new(pool, &onnx_tensor_schema);
    plumb_error *err =
        tensor ? pb_decode(&(pb_decoder){pool}, &onnx_tensor_schema, bytes, tensor) : NULL;
    bool likely = tensor && !err && dtype_of(onnx_dtype(tensor->dtype))->kind;
    plumb_error_free(err);
    return likely;
}

static plumb_error *refuse_file(plumb_model *model, span bytes, const char *cause)
{
    TRY(tensorflow_refuse_file(model->path, bytes));
    TRY(file_check_packing(bytes));
    if (json_is_likely(bytes) || span_starts(bytes, NPY_MAGIC) || safetensors_is_likely(bytes) ||
        tensor_is_likely(&model->pool, bytes))
        return error_invalid("it holds data, not an ONNX model; data goes to --load-inputs, "
                             "--load-outputs or `inspect data`");
    /* Writers put the IR version first, so a file that starts with it was a model once. */
    if (bytes.data[0] == 1 << 3 && model->proto->ir_version > 0)
        return error_invalid("the model is cut short or damaged (%s); export or download it again",
                             cause);
    if (zip_is_likely(bytes))
        return error_invalid("it is a ZIP archive, such as an .npz or a PyTorch checkpoint, and "
                             "not an ONNX model; export the model to ONNX");
    if (path_has_extension(model->path, ".pb") || path_has_extension(model->path, ".graphdef"))
        return error_invalid("it is not an ONNX model or a TensorFlow graph, or is damaged (%s); "
                             "freeze or download it again",
                             cause);
    return error_invalid("it is not an ONNX model (%s); export the model to ONNX", cause);
}

static plumb_error *decode_model(plumb_model *model)
{
    span bytes = blob_span(model->file.bytes);
    TRY(file_check_content(bytes));
    if (graphdef_is_likely(bytes))
        return graphdef_read(model);
    if (engine_file_is_likely(bytes, model->path))
        TRY(engine_file_read(&model->pool, model->file.bytes, (engine_record **)&model->engine,
                             &bytes));
    if (!(model->proto = pb_new(&model->pool, &onnx_model_schema)))
        return error_no_memory();
    pb_decoder decoder = {&model->pool, model->file.bytes, model_note_tensor, model};
    plumb_error *err = pb_decode(&decoder, &onnx_model_schema, bytes, model->proto);
    if (err ? plumb_error_code(err) != PLUMB_INVALID : model->proto->graph != NULL)
        return err;
    plumb_error *refusal =
        refuse_file(model, bytes, err ? plumb_error_message(err) : "it has no graph");
    plumb_error_free(err);
    return refusal;
}

static plumb_error *copy_content(plumb_model *model, span content)
{
    TRY(blob_new(content.size, &model->file.bytes));
    if (content.size)
        memcpy(model->file.bytes->data, content.data, content.size);
    return blob_keep(&model->pool, model->file.bytes);
}

static plumb_error *load(plumb_model *model, const char *path, const span *content,
                         const plumb_model_options *options)
{
    model->references = 1;
    if (!(model->path = arena_string(&model->pool, path)))
        return error_no_memory();
    if (!content)
        TRY(tensorflow_refuse_folder(path));
    TRY(content ? copy_content(model, *content)
                : weight_file_open(&model->pool, path, &model->file));
    TRY(decode_model(model));
    TRY(onnx_check_limits(model->proto));
    for (size_t i = 0; i < model->tensors.count; i++) {
        onnx_tensor *tensor = model->tensors.items[i];
        tensor->file = tensor->is_external ? NULL : &model->file;
        tensor->bytes = tensor->is_external ? (span){0} : tensor->raw;
        if (tensor->is_external && content && !options->data_dir && !options->skip_weights)
            return error_invalid("weight '%s' is external data, and bytes do not say in which "
                                 "folder; load the model by its path, or name that folder",
                                 tensor->name);
    }
    if (!options->skip_weights && (!content || options->data_dir))
        TRY(model_open_external_data(model, options->data_dir));
    return model_index(model);
}

/* With `content`, the path is only a name. */
static plumb_error *model_new(const char *path, const span *content,
                              const plumb_model_options *options, plumb_model **out)
{
    plumb_model_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    *out = memory_zeroed(1, sizeof **out);
    plumb_error *err = *out ? load(*out, path, content, &ours) : error_no_memory();
    if (err) {
        plumb_model_free(*out);
        *out = NULL;
    }
    return plumb_error_wrap(err, "loading %s", path);
}

plumb_error *plumb_model_load(const char *path, const plumb_model_options *options,
                              plumb_model **out)
{
    return model_new(path, NULL, options, out);
}

plumb_error *plumb_model_load_bytes(const void *data, size_t size,
                                    const plumb_model_options *options, plumb_model **out)
{
    return model_new("<model in memory>", &(span){data, size}, options, out);
}

plumb_error *model_load_in(arena *pool, const char *path, const plumb_model_options *options,
                           plumb_model **out)
{
    TRY(plumb_model_load(path, options, out));
    return model_keep(pool, *out);
}
