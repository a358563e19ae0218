/* From flags to the options of ONNX Runtime's TensorRT provider. */
#include <inttypes.h>

#include "base/ascii.h"
#include "cli/builder_flags.h"
#include "cli/values.h"
#include "runner/spec.h"
#include "runner/tensorrt.h"

const flag_group tensorrt_flags = {
    "With --trt only",
    (const flag[]){
        {"--sparse-weights", TAKES_NONE, NULL, "Use 2:4 sparsity."},
        {"--pool-limit|--memory-pool-limit", TAKES_SOME, "workspace:BYTES",
         "The builder's memory."},
        {"--workspace", TAKES_ONE, "BYTES", NULL},
        {"--builder-optimization-level", TAKES_ONE, "N", "From 0 to 5."},
        {"--max-aux-streams", TAKES_ONE, "N", "Further streams for one inference."},
        {"--plugins", TAKES_SOME, "LIBRARY", "Libraries of TensorRT plug-ins."},
        {0},
    },
};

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
    static const char *const flags[] = {"--min-shapes", "--opt-shapes", "--max-shapes"};
    static const char *const keys[] = {TENSORRT_PROFILE_KEYS};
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
            return error_invalid("%s names an input that --min-shapes does not; add it there",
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
        if (ascii_strncasecmp(pools.items[i], "workspace:", strlen("workspace:")) != 0)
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

plumb_error *add_tensorrt_keys(arguments *args, buffer *spec)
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
    spec_text_add_joined(spec, "provider.trt_extra_plugin_lib_paths",
                         args_values(args, "--plugins"), ";");
    TRY(add_workspace(args, spec));
    return add_profile(args, spec);
}
