/* What to tell someone whose TensorFlow file cannot be used as it is. */
#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"
#include "format/zip.h"
#include "graph/graphdef.h"

#define TF2ONNX "`python -m tf2onnx.convert "

static void add_joined(buffer *text, const char *flag, const name_list *names)
{
    buffer joined = {0};
    for (size_t i = 0; i < names->count; i++)
        buffer_printf(&joined, "%s%s", i ? "," : "", names->items[i]);
    buffer_puts(text, flag);
    text_shell_word(text, buffer_text(&joined));
    text->failed |= joined.failed;
    buffer_free(&joined);
}

plumb_error *model_require_onnx(const plumb_model *model)
{
    buffer text = {0};
    if (!model->graphdef)
        return NULL;
    buffer_printf(&text,
                  "%s is a TensorFlow graph, and this needs an ONNX model. `plumb inspect model` "
                  "and `plumb run --tf` take it as it is; for the rest, convert it with " TF2ONNX
                  "--graphdef ",
                  model->path);
    text_shell_path(&text, model->path);
    add_joined(&text, " --inputs ", &model->input_names);
    add_joined(&text, " --outputs ", &model->declared_outputs);
    buffer_puts(&text, " --output model.onnx`. To compare the two, give `plumb run` the graph and "
                       "--tf --runner onnxrt:model=model.onnx");
    return buffer_to_error(&text, PLUMB_UNSUPPORTED);
}

static plumb_error *refuse(const char *kind, const char *flags)
{
    return plumb_error_new(
        PLUMB_UNSUPPORTED,
        "it is %s, and of TensorFlow's formats Plumb reads only frozen graphs in binary form; "
        "freeze it as docs/tensorflow.md shows, or convert it with " TF2ONNX
        "%s --output model.onnx`",
        kind, flags);
}

static plumb_error *refuse_saved_model(void)
{
    return refuse("a SavedModel", "--saved-model FOLDER");
}

static plumb_error *refuse_checkpoint(void)
{
    return refuse("a checkpoint", "--checkpoint FILE.meta --inputs NAMES --outputs NAMES");
}

/* Its version, 1, and then a MetaGraphDef that starts with its MetaInfoDef. An ONNX model of that
 * version has the name of its producer there. */
static bool saved_model_is_likely(span bytes)
{
    uint64_t size;
    if (!span_starts(bytes, "\x08\x01\x12"))
        return false;
    bytes = span_from(bytes, 3);
    return pb_varint(&bytes, &size) && span_starts(bytes, "\n");
}

plumb_error *tensorflow_refuse_file(const char *path, span bytes)
{
    const char *checkpoints = "@(*.meta|*.index|*.data-+([0-9])-of-*|checkpoint)";
    if (saved_model_is_likely(bytes))
        return refuse_saved_model();
    if (span_starts(bytes, "\x89HDF") ||
        (zip_is_likely(bytes) && path_has_extension(path, ".keras")))
        return refuse("a Keras model", "--keras FILE");
    if (fnmatch(checkpoints, path_name(path), FNM_EXTMATCH) == 0)
        return refuse_checkpoint();
    if (bytes.size > 8 && span_starts(span_from(bytes, 4), "TFL3"))
        return refuse("a TensorFlow Lite model", "--tflite FILE");
    if (span_starts(bytes, "node {"))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "it is a graph in protobuf's text form; write it again with "
                               "tf.io.write_graph(..., as_text=False)");
    return NULL;
}

plumb_error *tensorflow_refuse_folder(const char *path)
{
    arena pool = {0};
    name_list saved = {0}, indices = {0};
    if (!path_is_folder(path))
        return NULL;
    plumb_error *err = path_glob(&pool, path, "saved_model.pb*", &saved);
    if (!err)
        err = saved.count ? refuse_saved_model() : path_glob(&pool, path, "*.index", &indices);
    arena_free(&pool);
    return !err && indices.count ? refuse_checkpoint() : err;
}
