#include "cli/builder_flags.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/path.h"
#include "cli/commands.h"
#include "cli/values.h"
#include "runner/locate.h"
#include "runner/spec.h"

static const char *const bound_flags[] = {"--min-shapes", "--opt-shapes", "--max-shapes"};

const flag_group profile_flags = {
    "The shapes that an engine takes; each further use of these is one more profile",
    (const flag[]){
        {"--min-shapes|--trt-min-shapes|--min-shape", TAKES_SOME_EACH, "NAME:[SHAPE]",
         "The smallest. Default: --input-shapes, or 1 for each open size."},
        {"--opt-shapes|--trt-opt-shapes|--opt-shape", TAKES_SOME_EACH, "NAME:[SHAPE]",
         "Those that it is tuned for. Default: the smallest."},
        {"--max-shapes|--trt-max-shapes|--max-shape", TAKES_SOME_EACH, "NAME:[SHAPE]",
         "The largest. Default: those that it is tuned for."},
        {0},
    },
};

const flag_group built_precision_flags = {
    "The precision of --cpu, --cuda and --trt; other runners keep the model's",
    (const flag[]){
        {"--fp16", TAKES_NONE, NULL, "float16."},
        {"--bf16", TAKES_NONE, NULL, "bfloat16."},
        {"--int8", TAKES_NONE, NULL,
         "int8. But for --trt, a float model is calibrated on the inputs."},
        {"--layer-precisions", TAKES_SOME, "NODE:TYPE",
         "Another type for these nodes or layers. NODE may hold wildcards."},
        {"--calibration-cache", TAKES_ONE, "FILE",
         "For --int8: the scales, read if it exists and else written."},
        {0},
    },
};

const flag_group builder_flags = {
    "Building for --cpu and --cuda",
    (const flag[]){
        {"--save-tactics|--save-tactic-replay", TAKES_ONE, "FILE", "Record the tactics chosen."},
        {"--load-tactics|--load-tactic-replay", TAKES_ONE, "FILE",
         "Choose those again, and time nothing."},
        {"--tactic-replay", TAKES_ONE, "FILE"},
        {"--timing-cache", TAKES_ONE, "FILE", "Use the timings in it, and add the new ones."},
        {"--load-timing-cache", TAKES_ONE, "FILE", "Only the first of those,"},
        {"--save-timing-cache", TAKES_ONE, "FILE", "or only the second."},
        {"--error-on-timing-cache-miss", TAKES_NONE, NULL, "Refuse to time anything."},
        {"--verify-tactics", TAKES_NONE, NULL,
         "Check each tactic against the reference, and drop and report those that are wrong."},
        {"--save-engine", TAKES_ONE, "FILE", "The engine, which `plumb run FILE` runs."},
        {"--optimization-profile", TAKES_ONE, "N",
         "Run with this one. Default: the first that holds the shapes."},
        {"--threads", TAKES_ONE, "N", "Default: one for each core."},
        /* The types are in the graph, so they are always obeyed. */
        {"--precision-constraints", TAKES_ONE, "obey"},
        {"--obey-precision-constraints|--strict-types|--strongly-typed", TAKES_NONE},
        {0},
    },
};

static plumb_error *add_shapes(arguments *args, const char *key, plumb_names words, buffer *spec)
{
    for (size_t i = 0; i < words.count; i++) {
        plumb_input_shape shape;
        TRY(parse_shape(&args->pool, words.items[i], &shape));
        spec_text_add(spec, key, shape.name ? shape.name : "");
        buffer_puts(spec, ":");
        for (int axis = 0; axis < shape.rank; axis++)
            buffer_printf(spec, "%s%" PRId64, axis ? "x" : "", shape.dims[axis]);
    }
    return NULL;
}

/* Only `convert` has no inputs to tune for, so elsewhere --input-shapes alone is no profile. */
static plumb_error *add_profiles(arguments *args, buffer *spec)
{
    size_t uses[COUNT_OF(bound_flags)] = {0};
    if (args_any_of(args, &profile_flags) || args->groups == convert_command.groups)
        TRY(plumb_error_wrap(add_shapes(args, "min", args_values(args, "--input-shapes"), spec),
                             "--input-shapes"));
    for (const flag_use *use = args->uses.items; use < args->uses.items + args->uses.count; use++) {
        for (size_t bound = 0; bound < COUNT_OF(bound_flags); bound++) {
            char key[32];
            if (!flag_is(use->flag, bound_flags[bound]))
                continue;
            snprintf(key, sizeof key, "%.3s%.0zu", bound_flags[bound] + 2, uses[bound]++);
            TRY(plumb_error_wrap(add_shapes(args, key, use->values, spec), "%s",
                                 bound_flags[bound]));
        }
    }
    return NULL;
}

static plumb_error *add_precision(arguments *args, buffer *spec)
{
    static const char *const types[] = {"--fp16", "--bf16", "--int8"};
    plumb_names layers = args_values(args, "--layer-precisions");
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        count += args_has(args, types[i]);
        if (args_has(args, types[i]))
            spec_text_add(spec, "precision", types[i] + 2);
    }
    if (count > 1)
        return error_invalid(
            "give one of --fp16, --bf16 and --int8, and name the nodes for another "
            "type with --layer-precisions");
    for (size_t i = 0; i < layers.count; i++)
        spec_text_add(spec, "layer_precision", layers.items[i]);
    if (args_has(args, "--calibration-cache") && !args_has(args, "--int8"))
        return error_invalid("--calibration-cache applies only with --int8; add that");
    if (args_has(args, "--calibration-cache"))
        spec_text_add(spec, "calibration_cache", args_text(args, "--calibration-cache"));
    return NULL;
}

/* A file that is saved may be the one that its twin loads, or what a check is given or leaves. */
static plumb_error *check_saved(const arguments *args, const char *name, const char *twin)
{
    const char *path = args_text(args, name);
    arguments others = *args;
    flag_use uses[args->uses.count + 1];
    others.uses.items = uses;
    others.uses.count = 0;
    for (const flag_use *use = args->uses.items; use < args->uses.items + args->uses.count; use++)
        if (!flag_is(use->flag, twin) && !flag_is(use->flag, "--artifacts") &&
            !flag_is(use->flag, "--check"))
            uses[others.uses.count++] = *use;
    return path ? args_check_target(&others, path) : NULL;
}

static plumb_error *check_files(const arguments *args)
{
    static const char *const files[][3] = {
        {"--tactic-replay", "--save-tactics", "--load-tactics"},
        {"--timing-cache", "--save-timing-cache", "--load-timing-cache"},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (args_has(args, files[i][0]) &&
            (args_has(args, files[i][1]) || args_has(args, files[i][2])))
            return error_invalid("%s stands for both %s and %s; give it or those", files[i][0],
                                 files[i][2], files[i][1]);
        TRY(check_saved(args, files[i][0], files[i][0]));
        TRY(check_saved(args, files[i][1], files[i][2]));
    }
    return check_saved(args, "--save-engine", "--save-engine");
}

plumb_error *add_engine_keys(arguments *args, buffer *spec)
{
    static const char *const keys[][2] = {
        {"--timing-cache", "load_timing_cache"},
        {"--timing-cache", "save_timing_cache"},
        {"--load-timing-cache", "load_timing_cache"},
        {"--save-timing-cache", "save_timing_cache"},
        {"--error-on-timing-cache-miss", "must_be_cached"},
        {"--save-tactics", "save_tactics"},
        {"--load-tactics", "load_tactics"},
        {"--verify-tactics", "verify_tactics"},
        {"--save-engine", "save_engine"},
        {"--optimization-profile", "profile"},
        {"--threads", "threads"},
    };
    const char *replay = args_text(args, "--tactic-replay");
    TRY(check_files(args));
    if (replay)
        spec_text_add(spec, access(replay, F_OK) == 0 ? "load_tactics" : "save_tactics", replay);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (args_has(args, keys[i][0]))
            spec_text_add(spec, keys[i][1],
                          args_text(args, keys[i][0]) ? args_text(args, keys[i][0]) : "1");
    if (args_offers(args, &built_precision_flags))
        TRY(add_precision(args, spec));
    return add_profiles(args, spec);
}

plumb_error *check_builder_flags(arguments *args, size_t engines, bool tensorrt)
{
    static const char *const ours[] = {"--layer-precisions", "--calibration-cache"};
    const char *for_any = args_any_of(args, &built_precision_flags), *for_ours = NULL;
    for_any = for_any ? for_any : args_any_of(args, &profile_flags);
    TRY(flag_choice(args, "--precision-constraints", CHOICES("obey", "prefer", "none"),
                    &(size_t){0}));
    for (const flag *f = builder_flags.flags; f->names && !for_ours; f++)
        for (size_t i = 0; i < args->uses.count; i++)
            if (args->uses.items[i].flag == f &&
                (f->help || flag_is(f, "--tactic-replay") || tensorrt))
                for_ours = f->names;
    for (size_t i = 0; args_offers(args, &built_precision_flags) && i < COUNT_OF(ours); i++)
        for_ours = args_has(args, ours[i]) ? ours[i] : for_ours;
    /* Left unused, --fp16 would compare float32 with float32, and pass. */
    if (for_any && !engines && !tensorrt)
        return error_invalid(
            "%s applies only to a runner that builds an engine; add --cpu, --cuda or --trt, "
            "or give another its own key, as in --runner ref:precision=fp16",
            for_any);
    if (for_ours && !engines)
        return error_invalid("%.*s applies only to Plumb's own engines; add --cpu or --cuda",
                             (int)strcspn(for_ours, "|"), for_ours);
    if (args_any_of(args, &tensorrt_flags) && !tensorrt)
        return error_invalid("%s applies only to TensorRT's builder; add --trt, or drop it",
                             args_any_of(args, &tensorrt_flags));
    if (engines > 1 && (args_has(args, "--save-engine") || args_has(args, "--save-tactics")))
        return error_invalid("%zu engines would be saved to one file; give each its own, as in "
                             "--runner cpu:save_tactics=FILE",
                             engines);
    return NULL;
}

plumb_error *smallest_shapes(arguments *args, plumb_names *out)
{
    size_t profile = 0;
    name_list words = {0};
    TRY(flag_count(args, "--optimization-profile", 0, INT32_MAX, &profile));
    /* Shapes carry forward, and of several for one input the last counts. */
    for (size_t step = 0; step <= MIN(profile, args->uses.count) * COUNT_OF(bound_flags); step++) {
        size_t uses = 0;
        for (const flag_use *use = args->uses.items; use < args->uses.items + args->uses.count;
             use++) {
            if (!flag_is(use->flag, bound_flags[step % COUNT_OF(bound_flags)]) ||
                uses++ != step / COUNT_OF(bound_flags))
                continue;
            for (size_t i = 0; i < use->values.count; i++)
                TRY(LIST_ADD(&args->pool, &words, use->values.items[i]));
        }
    }
    *out = names_of(&words);
    return NULL;
}
