#include "cli/run.h"

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/debug.h"
#include "cli/reporting.h"
#include "cli/values.h"
#include "report/report.h"

static const flag_group feeding_flags = {
    "Feeding",
    (const flag[]){
        {"--input-shapes|--inputs|--input-shape", TAKES_SOME, "NAME:[SHAPE]",
         "Sizes for open dimensions, which are otherwise 1. NAME may hold wildcards."},
        {"--carry", TAKES_SOME, "OUTPUT:INPUT",
         "Feed that output to the next iteration, as in 'present.*:past_key_values.*'."},
        {"--save-inputs|--save-input-data", TAKES_ONE, "FILE", ".npz, or else Polygraphy's JSON."},
        {"--warm-up", TAKES_ONE, "N", "Runs before those that count."},
        {0},
    },
};

static const flag_group output_flags = {
    "Outputs",
    (const flag[]){
        {"--onnx-outputs", TAKES_SOME, "NAME",
         "The tensors that every runner gives, or `mark all`."},
        {"--onnx-exclude-outputs", TAKES_SOME, "NAME", "Tensors to leave out of those."},
        {"--load-outputs|--load-results|--read-outputs", TAKES_SOME, "FILE",
         "Saved results, compared after the runners'."},
        {"--save-outputs|--save-results|--write-outputs", TAKES_ONE, "FILE",
         ".npz, which is fast, or else Polygraphy's JSON."},
        {"--save-onnx", TAKES_ONE, "FILE", "The model, with its outputs as marked."},
        {"--trt-outputs", TAKES_SOME, "NAME", NULL},
        {"--trt-exclude-outputs", TAKES_SOME, "NAME", NULL},
        {"--layerwise", TAKES_NONE},
        {0},
    },
};

static const flag_group tensorflow_flags = {
    "With --tf",
    (const flag[]){
        {"--tf-outputs", TAKES_SOME, "NAME",
         "The tensors that the graph and its conversion give, or `mark all`."},
        {"--tf-exclude-outputs", TAKES_SOME, "NAME", "Tensors to leave out of those."},
        {"--save-pb", TAKES_ONE, "FILE", "A copy of the graph."},
        /* Only a graph that is frozen already is run. */
        {"--freeze-graph", TAKES_NONE},
        {0},
    },
};

static const flag_group report_flags = {
    "Reports; -v lists every tensor, and -vv the positions of mismatches",
    (const flag[]){
        SAVE_REPORT_FLAG(".json, .html"),
        {"--show-heatmaps", TAKES_NONE, NULL, "Show where in each tensor the errors lie."},
        {"--save-heatmaps", TAKES_ONE, "DIR", "The same, as SVG files."},
        {"--show-error-metrics-plot", TAKES_NONE, NULL,
         "Show a histogram of each tensor's errors."},
        {"--save-error-metrics-plot", TAKES_ONE, "DIR", "The same, as SVG files."},
        {0},
    },
};

/* Every runner is given one graph, so Polygraphy's two flags must say the same. */
static plumb_error *read_both(const arguments *args, const char *onnx, const char *trt,
                              plumb_names *out)
{
    plumb_names a = args_values(args, onnx), b = args_values(args, trt);
    bool same = a.count == b.count;
    for (size_t i = 0; same && i < a.count; i++)
        same = strcmp(a.items[i], b.items[i]) == 0;
    *out = a.count ? a : b;
    if (a.count && b.count && !same)
        return error_invalid("%s applies to every runner, and %s differs from it; give only one",
                             onnx, trt);
    return NULL;
}

static plumb_error *join(arguments *args, plumb_names more, plumb_names *names)
{
    name_list all = {0};
    for (size_t i = 0; i < names->count + more.count; i++)
        TRY(LIST_ADD(&args->pool, &all,
                     i < names->count ? names->items[i] : more.items[i - names->count]));
    *names = names_of(&all);
    return NULL;
}

/* A graph and its conversion each take the names that they have, whichever flag gave them. */
static plumb_error *read_marks(arguments *args, plumb_marks *out)
{
    plumb_marks tf =
        marks_from(args_values(args, "--tf-outputs"), args_values(args, "--tf-exclude-outputs"));
    plumb_names names, exclude;
    TRY(read_both(args, "--onnx-outputs", "--trt-outputs", &names));
    TRY(read_both(args, "--onnx-exclude-outputs", "--trt-exclude-outputs", &exclude));
    *out = marks_from(names, exclude);
    out->all |= tf.all || args_has(args, "--layerwise");
    TRY(join(args, tf.names, &out->names));
    return join(args, tf.exclude, &out->exclude);
}

static bool uses_tensorflow(plumb_names runners)
{
    bool uses = false;
    for (size_t i = 0; i < runners.count; i++)
        uses |=
            strcmp(runners.items[i], "tf") == 0 || span_starts(span_of(runners.items[i]), "tf:");
    return uses;
}

static plumb_error *present(const arguments *args, plumb_result *result, const name_list *reports)
{
    const char *heatmaps = args_text(args, "--save-heatmaps"),
               *plots = args_text(args, "--save-error-metrics-plot");
    terminal_options view = {console_verbosity(), args_has(args, "--show-error-metrics-plot"),
                             args_has(args, "--show-heatmaps")};
    if (view.verbosity > 0 || view.histograms || plots)
        TRY(result_add_details(result, &console_observer));
    page out = console_page();
    TRY(page_finish(&out, report_terminal(result, &view, &out)));
    TRY(save_reports(args, *reports, (report_source){.result = result}, !result->passed));
    if (heatmaps)
        TRY(report_save_pictures(result, PICTURE_HEATMAP, heatmaps));
    if (plots)
        TRY(report_save_pictures(result, PICTURE_HISTOGRAM, plots));
    console_verdict(result->passed);
    return NULL;
}

static plumb_error *run(arguments *args, int *exit_code)
{
    plumb_model_options loading;
    plumb_save_options saving;
    plumb_marks marks;
    plumb_result *result;
    name_list reports = {0};
    plumb_run_options options = {
        .size = sizeof options,
        .model = args->operands.count ? args->operands.items[0] : NULL,
        .model_options = &loading,
        .load_outputs = args_values(args, "--load-outputs"),
        .save_outputs = args_text(args, "--save-outputs"),
        .save_model = args_text(args, "--save-onnx"),
        .save_options = &saving,
        .observer = &console_observer,
        .save_inputs = args_text(args, "--save-inputs"),
        .precision = args_has(args, "--fp-to-fp16") ? PLUMB_FLOAT16 : PLUMB_UNDEFINED,
        .save_graphdef = args_text(args, "--save-pb"),
        .infer_shapes = args_has(args, "--shape-inference"),
    };
    TRY(read_model_flags(args, options.model, &loading));
    TRY(read_external_data(args, &saving));
    if (saving.external_data && !options.save_model)
        return error_invalid("external data is saved only with a model; add --save-onnx FILE");
    TRY(read_marks(args, &marks));
    options.marks = marks.all || marks.names.count || marks.exclude.count ? &marks : NULL;
    TRY(read_runners(args, NULL, &options));
    bool tensorflow = uses_tensorflow(options.runners);
    if (!tensorflow && args_any_of(args, &tensorflow_flags))
        return error_invalid("%s applies only to TensorFlow; add --tf",
                             args_any_of(args, &tensorflow_flags));
    TRY(flag_count(args, "--warm-up", 0, INT32_MAX, &options.warm_up));
    if (options.marks && !options.runners.count)
        console_printf(TONE_WARNING,
                       "There is no runner, so outputs are not marked: all that were saved count");
    TRY(read_judging(args, &options));
    const char *for_inputs = args_any_of(args, &feeding_flags) ? args_any_of(args, &feeding_flags)
                                                               : args_any_of(args, &input_flags);
    if (!options.runners.count && for_inputs)
        console_printf(TONE_WARNING, "There is no runner, so %s is not used", for_inputs);
    if (options.runners.count) {
        TRY(read_inputs(args, &options));
        ((plumb_input_options *)options.input_options)->carry = args_values(args, "--carry");
    }
    TRY(list_reports(args, &reports));
    for (size_t i = 0; i < options.runners.count; i++)
        TRY(autoinstall_runtime(&args->pool, options.runners.items[i]));
    TRY(plumb_run(&options, &result));
    *exit_code = !result->passed;
    /* Blame cuts an ONNX model, which TensorFlow cannot run. */
    plumb_error *err = tensorflow ? NULL : suggest_blame(args, &options, result);
    if (!err)
        err = present(args, result, &reports);
    plumb_result_free(result);
    return err;
}

const command run_command = {
    .name = "run",
    .operands = "[MODEL]",
    .least_operands = 0,
    .most_operands = 1,
    .summary = "Run a model on several runtimes, and say whether they agree and where they first "
               "part. Saved results can stand in for any of them.",
    .groups = (const flag_group *const[]){&runner_flags, &input_flags, &feeding_flags,
                                          &output_flags, &tensorflow_flags, &compare_flags,
                                          &report_flags, &model_flags, &external_data_flags,
                                          &profile_flags, &built_precision_flags, &builder_flags,
                                          &tensorrt_flags, &log_flags, &refused_run_flags, NULL},
    .examples =
        "  plumb run model.onnx --onnxrt --openvino --input-shapes 'images:[4,3,224,224]'\n"
        "  plumb run model.onnx --onnxrt --openvino --onnx-outputs mark all --save-report "
        "report.html\n"
        "  plumb run model.onnx --cpu --onnxrt --save-tactics replay.json\n"
        "  plumb run graph.pb --tf --runner onnxrt:model=graph.onnx\n"
        "  plumb run model.onnx --onnxrt --save-inputs in.npz --save-outputs golden.npz\n"
        "  plumb run model.onnx --openvino --load-inputs in.npz --load-outputs golden.npz --atol "
        "1e-4\n"
        "  plumb run model.onnx --runner onnxrt:model=int8.onnx --onnxrt --load-inputs set.npz \\\n"
        "      --postprocess top-1 --min-pass-rate 99%\n",
    .run = run,
};
