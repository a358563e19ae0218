/* From flags to the runners' specs. */
#include <inttypes.h>

#include "cli/run.h"
#include "cli/values.h"
#include "runner/spec.h"

const flag_group runner_flags = {
    "Runners, which run in this order; each is compared with the next",
    (const flag[]){
        {"--onnxrt", TAKES_NONE, NULL, "ONNX Runtime."},
        {"--openvino", TAKES_NONE, NULL, "OpenVINO."},
        {"--ref", TAKES_NONE, NULL,
         "Plumb's reference, which computes in float64 and rounds each node's result to its type."},
        {"--trt", TAKES_NONE, NULL, "TensorRT, through ONNX Runtime's provider."},
        {"--runner", TAKES_ONE_EACH, "NAME[:KEY=VALUE,...]",
         "Any runner, with keys such as model=FILE, library=PATH, threads=N or opt=none."},
        {"--providers|--execution-providers", TAKES_SOME, "NAME",
         "ONNX Runtime's execution providers, such as cuda."},
        {"--custom-ops", TAKES_SOME, "LIBRARY", "Libraries of custom operators for ONNX Runtime."},
        {"--tf32", TAKES_NONE, NULL, "Let CUDA and TensorRT use TF32."},

        {"--timeout", TAKES_ONE, "SECONDS",
         "For each load and each inference; 0 for none. Default: 600."},
        {"--in-process", TAKES_NONE, NULL,
         "Use no worker process, as under a debugger. A crash then ends Plumb."},
        {"--use-subprocess", TAKES_NONE},
        {0},
    },
};

const flag_group tensorrt_flags = {
    "With --trt",
    (const flag[]){
        {"--fp16", TAKES_NONE, NULL, "Allow float16."},
        {"--bf16", TAKES_NONE, NULL, "Allow bfloat16."},
        {"--int8", TAKES_NONE, NULL, "Allow int8, for a model that is quantized."},
        {"--sparse-weights", TAKES_NONE, NULL, "Use 2:4 sparsity."},
        {"--trt-min-shapes|--min-shape", TAKES_SOME, "NAME:[SHAPE]", "One optimization profile,"},
        {"--trt-opt-shapes|--opt-shape", TAKES_SOME, "NAME:[SHAPE]",
         "in which a shape that is left out"},
        {"--trt-max-shapes|--max-shape", TAKES_SOME, "NAME:[SHAPE]", "is the one before it."},
        {"--pool-limit|--memory-pool-limit", TAKES_SOME, "workspace:BYTES",
         "The builder's memory."},
        {"--workspace", TAKES_ONE, "BYTES", NULL},
        {"--builder-optimization-level", TAKES_ONE, "N", "From 0 to 5."},
        {"--max-aux-streams", TAKES_ONE, "N", "Further streams for one inference."},
        {"--plugins", TAKES_SOME, "LIBRARY", "Libraries of TensorRT plug-ins."},
        {0},
    },
};

static void add_joined(buffer *spec, const char *key, plumb_names values, const char *separator)
{
    buffer joined = {0};
    for (size_t i = 0; i < values.count; i++)
        buffer_printf(&joined, "%s%s", i ? separator : "", values.items[i]);
    if (values.count)
        spec_text_add(spec, key, buffer_text(&joined));
    spec->failed |= joined.failed;
    buffer_free(&joined);
}

typedef LIST(plumb_input_shape) shape_list;

static plumb_error *overlay_shapes(arguments *args, const char *name, shape_list *shapes)
{
    plumb_names words = args_values(args, name);
    for (size_t i = 0; i < words.count; i++) {
        plumb_input_shape shape;
        size_t place = 0;
        TRY(plumb_error_wrap(parse_shape(&args->pool, words.items[i], &shape), "%s", name));
        if (!shape.name || strpbrk(shape.name, "*?"))
            return error_invalid("%s: in a profile for --trt, name each input in full", name);
        while (place < shapes->count && strcmp(shapes->items[place].name, shape.name) != 0)
            place++;
        if (place == shapes->count)
            TRY(LIST_ADD(&args->pool, shapes, shape));
        shapes->items[place] = shape;
    }
    return NULL;
}

static plumb_error *add_profile(arguments *args, buffer *spec)
{
    static const char *const flags[] = {"--trt-min-shapes", "--trt-opt-shapes", "--trt-max-shapes"};
    static const char *const keys[] = {"provider.trt_profile_min_shapes",
                                       "provider.trt_profile_opt_shapes",
                                       "provider.trt_profile_max_shapes"};
    shape_list shapes = {0};
    if (!args_has(args, flags[0]) && !args_has(args, flags[1]) && !args_has(args, flags[2]))
        return NULL;
    TRY(overlay_shapes(args, "--input-shapes", &shapes));
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        size_t before = shapes.count;
        buffer text = {0};
        if (args_count(args, flags[i]) > 1)
            return plumb_error_new(PLUMB_UNSUPPORTED, "--trt takes one profile; give %s once",
                                   flags[i]);
        TRY(overlay_shapes(args, flags[i], &shapes));
        if (i && shapes.count != before)
            return error_invalid("%s names an input that --trt-min-shapes does not; add it there",
                                 flags[i]);
        for (size_t k = 0; k < shapes.count; k++) {
            buffer_printf(&text, "%s%s:", k ? "," : "", shapes.items[k].name);
            for (int axis = 0; axis < shapes.items[k].rank; axis++)
                buffer_printf(&text, "%s%" PRId64, axis ? "x" : "",
                              shapes.items[k].dims[axis] < 0 ? 1 : shapes.items[k].dims[axis]);
        }
        spec_text_add(spec, keys[i], buffer_text(&text));
        spec->failed |= text.failed;
        buffer_free(&text);
    }
    return NULL;
}

static plumb_error *add_workspace(arguments *args, buffer *spec)
{
    plumb_names pools = args_values(args, "--pool-limit");
    const char *size = args_text(args, "--workspace");
    size_t bytes = 0;
    for (size_t i = 0; i < pools.count; i++) {
        if (strncasecmp(pools.items[i], "workspace:", strlen("workspace:")) != 0)
            return error_invalid("--pool-limit takes only workspace:BYTES, not '%s'",
                                 pools.items[i]);
        size = pools.items[i] + strlen("workspace:");
    }
    if (!size)
        return NULL;
    TRY(parse_bytes(size, &bytes));
    spec_text_add(spec, "provider.trt_max_workspace_size", "");
    buffer_printf(spec, "%zu", bytes);
    return NULL;
}

static plumb_error *add_tensorrt_keys(arguments *args, buffer *spec)
{
    static const char *const keys[][2] = {
        {"--fp16", "provider.trt_fp16_enable"},
        {"--bf16", "provider.trt_bf16_enable"},
        {"--int8", "provider.trt_int8_enable"},
        {"--sparse-weights", "provider.trt_sparsity_enable"},
        {"--builder-optimization-level", "provider.trt_builder_optimization_level"},
        {"--max-aux-streams", "provider.trt_auxiliary_streams"},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (args_has(args, keys[i][0]))
            spec_text_add(spec, keys[i][1],
                          args_text(args, keys[i][0]) ? args_text(args, keys[i][0]) : "1");
    add_joined(spec, "provider.trt_extra_plugin_lib_paths", args_values(args, "--plugins"), ";");
    TRY(add_workspace(args, spec));
    return add_profile(args, spec);
}

typedef struct {
    name_list specs;
    bool onnxrt, trt, ref;
} runner_list;

/* The flags' keys go first, so that a runner's own win. */
static plumb_error *add_runner(arguments *args, const char *given, runner_list *runners)
{
    plumb_names libraries = args_values(args, "--custom-ops");
    runner_spec own;
    buffer spec = {0};
    TRY(spec_parse(&args->pool, given, &own));
    bool onnxrt = strcmp(own.name, "onnxrt") == 0, trt = strcmp(own.name, "trt") == 0;
    runners->onnxrt |= onnxrt;
    runners->trt |= trt;
    bool ref = strcmp(own.name, "ref") == 0;
    runners->ref |= ref;
    buffer_puts(&spec, own.name);
    if (onnxrt)
        add_joined(&spec, "providers", args_values(args, "--providers"), "+");
    for (size_t i = 0; (onnxrt || trt || ref) && i < libraries.count; i++)
        spec_text_add(&spec, "custom_ops", libraries.items[i]);
    if ((onnxrt || trt) && args_has(args, "--tf32"))
        spec_text_add(&spec, "tf32", "1");
    plumb_error *err =
        trt && args_offers(args, &tensorrt_flags) ? add_tensorrt_keys(args, &spec) : NULL;
    for (size_t i = 0; i < own.options.count; i++)
        spec_text_add(&spec, own.options.items[i].key, own.options.items[i].value);
    const char *text = buffer_finish(&spec, &args->pool);
    TRY(err);
    return text ? LIST_ADD(&args->pool, &runners->specs, text) : error_no_memory();
}

static plumb_error *read_isolation(arguments *args, plumb_run_options *out)
{
    plumb_runner_options *options;
    long double seconds = 600;
    if (args_has(args, "--timeout"))
        TRY(plumb_error_wrap(parse_number(args_text(args, "--timeout"), &seconds), "--timeout"));
    if (seconds < 0)
        return error_invalid("--timeout cannot be negative; 0 means no limit");
    if (args_has(args, "--in-process") &&
        (args_has(args, "--timeout") || args_has(args, "--use-subprocess")))
        return error_invalid(
            "--timeout and --use-subprocess need a worker process; drop --in-process");
    TRY(ARENA_NEW(&args->pool, options, 1));
    *options =
        (plumb_runner_options){sizeof *options, !args_has(args, "--in-process"), (double)seconds};
    out->runner_options = options;
    return NULL;
}

plumb_error *read_runners(arguments *args, const char *usual, plumb_run_options *out)
{
    const char *for_tensorrt = args_any_of(args, &tensorrt_flags);
    runner_list runners = {0};
    for (size_t i = 0; i < args->uses.count; i++) {
        const flag_use *use = &args->uses.items[i];
        if (flag_is(use->flag, "--runner"))
            TRY(add_runner(args, use->values.items[0], &runners));
        else if (flag_is(use->flag, "--onnxrt") || flag_is(use->flag, "--openvino") ||
                 flag_is(use->flag, "--ref") || flag_is(use->flag, "--trt"))
            TRY(add_runner(args, use->flag->names + strlen("--"), &runners));
    }
    if (usual && !runners.specs.count &&
        (args_has(args, "--providers") || args_has(args, "--custom-ops") ||
         args_has(args, "--tf32")))
        TRY(add_runner(args, usual, &runners));
    /* Left unused, --fp16 would compare float32 with float32, and pass. */
    if (for_tensorrt && !runners.trt)
        return error_invalid("%s applies only to a runner that builds an engine; add --trt, or "
                             "give another its own key, as in --runner ref:precision=fp16",
                             for_tensorrt);
    if (args_has(args, "--providers") && !runners.onnxrt)
        return error_invalid("--providers applies only to ONNX Runtime; add --onnxrt");
    if (((args_has(args, "--custom-ops") && !runners.ref) || args_has(args, "--tf32")) &&
        !runners.onnxrt && !runners.trt)
        return error_invalid("--custom-ops and --tf32 apply only to --onnxrt and --trt; add one");
    out->runners = names_of(&runners.specs);

    return read_isolation(args, out);
}

plumb_error *the_one_runner(const plumb_run_options *options, const char **out)
{
    *out = options->runners.count ? options->runners.items[0] : NULL;
    return options->runners.count > 1
               ? error_invalid("this command takes one runner, and %zu are named",
                               options->runners.count)
               : NULL;
}
