#include "base/path.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/values.h"
#include "graph/graphdef.h"
#include "passes/declare.h"
#include "passes/passes.h"

const flag_group model_flags = {
    "Loading the model",
    (const flag[]){
        {"--external-data-dir|--load-external-data|--ext", TAKES_ONE, "DIR",
         "Where its external weights are. Default: beside it."},
        {"--ignore-external-data", TAKES_NONE, NULL, "Leave them unopened."},
        {"--model-type", TAKES_ONE, "onnx|frozen", NULL},
        /* Plumb never uses that, so there is nothing to switch off. */
        {"--no-onnxruntime-shape-inference", TAKES_NONE},
        {"--shape-inference|--do-shape-inference", TAKES_NONE, NULL,
         "Declare the types and shapes that can be inferred."},
        {"--fp-to-fp16", TAKES_NONE, NULL, "Lower it to float16 first."},
        {0},
    },
};

static const struct {
    const char *type, *extensions[2], *advice;
} other_formats[] = {
    {"engine",
     {".engine", ".plan"},
     "run the ONNX file that it was built from with --trt, --cuda or --cpu"},
    {"keras",
     {".hdf5", ".h5"},
     "freeze it as docs/tensorflow.md shows, or export it to ONNX with tf2onnx"},
    {"ckpt", {".ckpt"}, "freeze it as docs/tensorflow.md shows, or export it to ONNX with tf2onnx"},
    {"uff", {".uff"}, "export the original to ONNX"},
    {"caffe", {".prototxt", ".caffemodel"}, "convert it to ONNX"},
    {"trt-network-script", {".py"}, "export the network to ONNX"},
};

plumb_error *read_model_flags(const arguments *args, const char *path, plumb_model_options *out)
{
    /* These two are told apart by their content. */
    enum { READ = 2 };
    const char *types[READ + COUNT_OF(other_formats)] = {"onnx", "frozen"};
    size_t chosen = 0;
    for (size_t i = 0; i < COUNT_OF(other_formats); i++) {
        types[i + READ] = other_formats[i].type;
        for (size_t k = 0; k < 2 && path && other_formats[i].extensions[k]; k++)
            chosen = path_has_extension(path, other_formats[i].extensions[k]) ? i + READ : chosen;
    }
    TRY(flag_choice(args, "--model-type", (plumb_names){types, COUNT_OF(types)}, &chosen));
    if (chosen >= READ && !(path && path_is_engine(path)))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "Plumb reads only ONNX, frozen TensorFlow graphs and its own "
                               "engines, and no model of the type '%s'; %s",
                               types[chosen], other_formats[chosen - READ].advice);
    *out = (plumb_model_options){sizeof *out, args_text(args, "--external-data-dir"),
                                 args_has(args, "--ignore-external-data")};
    return NULL;
}

plumb_error *load_model_by_flags(arguments *args, const char *path, plumb_model **out)
{
    plumb_model_options options;
    TRY(read_model_flags(args, path, &options));
    TRY(model_load_in(&args->pool, path, &options, out));
    if (args->groups != inspect_model_command.groups)
        TRY(model_require_onnx(*out));
    /* For `convert` that flag is the job, and the model is the original to check it against. */
    if (args_has(args, "--fp-to-fp16") && args->groups != convert_command.groups) {
        TRY(model_to_half(
            *out, &(plumb_precision_options){.dtype = PLUMB_FLOAT16, .observer = &console_observer},
            NULL, out));
        TRY(model_keep(&args->pool, *out));
    }
    return args_has(args, "--shape-inference") ? model_declare(*out, DECLARE_MISSING) : NULL;
}

plumb_marks marks_from(plumb_names names, plumb_names exclude)
{
    const char *const *words = names.items;
    bool all =
        (names.count == 2 && strcmp(words[0], "mark") == 0 && strcmp(words[1], "all") == 0) ||
        (names.count == 1 && strcmp(words[0], "mark all") == 0);
    return (plumb_marks){sizeof(plumb_marks), all, all ? (plumb_names){0} : names, exclude};
}
