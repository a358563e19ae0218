/* `plumb surgeon`: the commands that change a graph. */
#include "cli/rewrite.h"
#include "cli/values.h"

/* Folding takes one pass and infers as it goes, so these have nothing to choose. */
static const flag_group older_inference_flags = {
    NULL,
    (const flag[]){
        {"--force-fallback-shape-inference", TAKES_NONE},
        {"--num-passes|--num-const-fold-passes", TAKES_ONE, "N"},
        {"--partitioning", TAKES_ONE, "basic|recursive"},
        {"--no-per-pass-shape-inference", TAKES_NONE},
        {0},
    },
};

static const flag_group sanitize_flags = {
    "What to do, in this order",
    (const flag[]){
        {"--outputs", TAKES_SOME, "NAME", "The new outputs, or `mark all`."},
        {"--exclude-outputs", TAKES_SOME, "NAME", "Tensors to leave out of those."},
        {"--override-input-shapes|--override-inputs", TAKES_SOME, "NAME:[SHAPE][:TYPE]",
         "A size may be a name, as in x:[batch,3]. A new type gets a Cast."},
        {"--set-unbounded-dds-upper-bound", TAKES_SOME, "[NAME:]N",
         "Cap the lengths of Range and TopK that the data decides."},
        {"--cleanup", TAKES_NONE, NULL, "Remove the nodes and weights that no output needs."},
        {"--toposort", TAKES_NONE, NULL, "Sort the nodes. That is always done."},
        {"--fold-constants", TAKES_NONE, NULL, "Compute now what no input changes, and clean up."},
        {"--fold-size-threshold", TAKES_ONE, "BYTES",
         "Fold tensors up to this size. Default: those that do not bloat the file."},
        {"--no-fold-shapes", TAKES_NONE, NULL, "Leave Shape and Size nodes as they are."},
        {"--no-shape-inference", TAKES_NONE, NULL, "Do not declare the shapes of inner tensors."},
        {0},
    },
};

static plumb_error *read_specs(arguments *args, const char *name, bool with_shapes,
                               const plumb_tensor_spec **out, size_t *count)
{
    plumb_names words = args_values(args, name);
    plumb_tensor_spec *specs;
    TRY(ARENA_NEW(&args->pool, specs, words.count));
    for (size_t i = 0; i < words.count; i++)
        TRY(plumb_error_wrap(parse_spec(&args->pool, words.items[i], with_shapes, &specs[i]), "%s",
                             name));
    *out = specs;
    *count = words.count;
    return NULL;
}

static plumb_error *read_bounds(arguments *args, plumb_sanitize_options *options)
{
    plumb_names words = args_values(args, "--set-unbounded-dds-upper-bound");
    plumb_size_bound *bounds;
    TRY(ARENA_NEW(&args->pool, bounds, words.count));
    for (size_t i = 0; i < words.count; i++) {
        named_value named;
        long double most;
        TRY(parse_named(&args->pool, words.items[i], &named));
        TRY(plumb_error_wrap(parse_number(named.value, &most), "--set-unbounded-dds-upper-bound"));
        if (!(most >= 0 && most <= INT32_MAX))
            return error_invalid("--set-unbounded-dds-upper-bound takes 0 to 2^31-1, not %s",
                                 named.value);
        bounds[i] = (plumb_size_bound){named.name, (int64_t)most};
    }
    options->bounds = bounds;
    options->bound_count = words.count;
    return NULL;
}

static plumb_error *read_folding(const arguments *args, plumb_sanitize_options *options)
{
    const char *threshold = args_text(args, "--fold-size-threshold");
    size_t unused = 0;
    options->fold_constants = args_has(args, "--fold-constants");
    options->keep_shape_nodes = args_has(args, "--no-fold-shapes");
    if ((threshold || options->keep_shape_nodes) && !options->fold_constants)
        return error_invalid("--fold-size-threshold and --no-fold-shapes apply only with "
                             "--fold-constants; add that");
    if (threshold)
        TRY(plumb_error_wrap(parse_bytes(threshold, &options->fold_max_bytes),
                             "--fold-size-threshold"));
    options->fold_max_bytes += threshold && !options->fold_max_bytes;
    TRY(flag_count(args, "--num-passes", 1, INT32_MAX, &unused));
    return flag_choice(args, "--partitioning", CHOICES("basic", "recursive"), &unused);
}

static plumb_error *sanitize(arguments *args, int *exit_code)
{
    plumb_marks marks =
        marks_from(args_values(args, "--outputs"), args_values(args, "--exclude-outputs"));
    plumb_sanitize_options options = {
        sizeof options,
        .marks = marks.all || marks.names.count || marks.exclude.count ? &marks : NULL,
        .cleanup = args_has(args, "--cleanup"),
        .skip_inference = args_has(args, "--no-shape-inference"), &console_observer};
    plumb_rewritten *made;
    rewrite job;
    TRY(read_specs(args, "--override-input-shapes", true, &options.inputs, &options.input_count));
    for (size_t i = 0; i < options.input_count; i++)
        if (!options.inputs[i].has_shape && !options.inputs[i].dtype)
            return error_invalid("--override-input-shapes: '%s' gives no shape; write "
                                 "NAME:[1,3,224,224], with no spaces",
                                 options.inputs[i].name);
    TRY(read_bounds(args, &options));
    TRY(read_folding(args, &options));
    TRY(rewrite_begin(args, NULL, &job));
    job.checking.runs_for_shapes = args_has(args, "--force-fallback-shape-inference");
    TRY(plumb_sanitize(job.original, &options, &job.checking, &made));
    return rewrite_end_checked(&job, made, exit_code);
}

const command sanitize_command = {
    .name = "surgeon sanitize",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Simplify a model: fix its input shapes, fold its constants, clean it up. The "
               "result is checked against the original before it is saved.",
    .groups = (const flag_group *const[]){&sanitize_flags, &older_inference_flags, WRITING_GROUPS,
                                          VERIFYING_GROUPS, NULL},
    .examples =
        "  plumb surgeon sanitize model.onnx --fold-constants -o folded.onnx\n"
        "  plumb surgeon sanitize model.onnx --override-input-shapes 'input_ids:[1,128]' \\\n"
        "      --fold-constants -o fixed.onnx\n",
    .run = sanitize,
};

static const flag_group extract_flags = {
    "Where to cut; `auto` is found from the model, from inference, or from a run",
    (const flag[]){
        {"--inputs", TAKES_SOME, "NAME:SHAPE:TYPE",
         "Default: the model's. Any other that the part needs is kept."},
        {"--outputs", TAKES_SOME, "NAME:TYPE", "Default: the model's."},
        {0},
    },
};

static plumb_error *extract(arguments *args, int *exit_code)
{
    plumb_extract_options options = {sizeof options, .observer = &console_observer};
    plumb_rewritten *made;
    rewrite job;
    TRY(read_specs(args, "--inputs", true, &options.inputs, &options.input_count));
    TRY(read_specs(args, "--outputs", false, &options.outputs, &options.output_count));
    TRY(rewrite_begin(args, NULL, &job));
    job.checking.runs_for_shapes = args_has(args, "--force-fallback-shape-inference");
    TRY(plumb_extract(job.original, &options, &job.checking, &made));
    return rewrite_end_checked(&job, made, exit_code);
}

const command extract_command = {
    .name = "surgeon extract",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Cut a part out of a model. The part is checked on the original's own values before "
               "it is saved.",
    .groups = (const flag_group *const[]){&extract_flags, &older_inference_flags, WRITING_GROUPS,
                                          VERIFYING_GROUPS, NULL},
    .examples =
        "  plumb surgeon extract model.onnx --inputs hidden:auto:auto --outputs scores:auto -o "
        "part.onnx\n"
        "  plumb surgeon extract model.onnx --inputs 'hidden:[1,128,768]:float32' -o tail.onnx\n",
    .run = extract,
};

static const flag_group insert_flags = {
    "The new node",
    (const flag[]){
        {"--op", TAKES_ONE, "OP", "Its operator."},
        {"--inputs", TAKES_SOME, "NAME", "The tensors that it reads."},
        {"--outputs", TAKES_SOME, "NAME",
         "Those that it now gives. A name in both lists puts it into that edge."},
        {"--attrs", TAKES_SOME, "NAME=VALUE", "1, 2.0, [1,2], or text."},
        {"--name", TAKES_ONE, "NAME", "Its name."},
        {"--domain", TAKES_ONE, "DOMAIN", "Its operator's. Default: ONNX's own."},
        {0},
    },
};

static plumb_error *insert(arguments *args, int *exit_code)
{
    plumb_insert_options options = {sizeof options,
                                    args_text(args, "--op"),
                                    args_text(args, "--domain"),
                                    args_text(args, "--name"),
                                    args_values(args, "--inputs"),
                                    args_values(args, "--outputs"),
                                    args_values(args, "--attrs")};
    rewrite job;
    (void)exit_code;
    if (!options.op || !options.outputs.count)
        return error_invalid("describe the node with --op, --inputs and --outputs");
    TRY(rewrite_begin(args, NULL, &job));
    return rewrite_end(&job, plumb_model_insert(job.original, &options, &job.rewritten));
}

const command insert_command = {
    .name = "surgeon insert",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Put a node into a model, in the place of those that gave its outputs.",
    .groups = (const flag_group *const[]){&insert_flags, WRITING_GROUPS, NULL},
    .examples = "  plumb surgeon insert model.onnx --op LeakyRelu --attrs alpha=0.1 --inputs a "
                "--outputs b -o new.onnx\n",
    .run = insert,
};
