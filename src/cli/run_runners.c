/* From flags to the runners' specs. */
#include "cli/builder_flags.h"
#include "cli/commands.h"
#include "cli/run.h"
#include "cli/values.h"
#include "format/engine_file.h"
#include "runner/spec.h"

const flag_group runner_flags = {
    "Runners, which run in this order; each is compared with the next",
    (const flag[]){
        {"--onnxrt", TAKES_NONE, NULL, "ONNX Runtime."},
        {"--openvino", TAKES_NONE, NULL, "OpenVINO."},
        {"--tf", TAKES_NONE, NULL, "TensorFlow, for a frozen graph."},
        {"--ref", TAKES_NONE, NULL,
         "Plumb's reference, which computes in float64 and rounds each node's result to its type."},
        {"--cpu", TAKES_NONE, NULL, "Plumb's own engine, fused and tuned for this CPU."},
        {"--cuda", TAKES_NONE, NULL, "The same for an NVIDIA GPU."},
        {"--trt", TAKES_NONE, NULL, "TensorRT, through ONNX Runtime's provider."},
        {"--remote", TAKES_ONE_EACH, "URL",
         "A KServe v2 server, such as localhost:8000 or grpc://host:8001/v2/models/NAME."},
        {"--runner", TAKES_ONE_EACH, "NAME[:KEY=VALUE,...]",
         "Any runner, with keys such as model=FILE, library=PATH, threads=N or opt=none."},
        {"--providers|--execution-providers", TAKES_SOME, "NAME",
         "ONNX Runtime's execution providers, such as cuda."},
        {"--custom-ops", TAKES_SOME, "LIBRARY", "Libraries of custom operators for ONNX Runtime."},
        {"--tf32", TAKES_NONE, NULL,
         "Let --cuda, --trt and ONNX Runtime's CUDA provider use TF32."},
        {"--xla", TAKES_NONE, NULL, "Have --tf compile the graph with XLA."},
        {"--tactic-sources", TAKES_ANY, "NAME",
         "Whose kernels --cuda may use beside its own: cudnn and cublas_lt. Default: both."},

        {"--timeout", TAKES_ONE, "SECONDS",
         "For each load and each inference; 0 for none. Default: 600."},
        {"--in-process", TAKES_NONE, NULL,
         "Use no worker process, as under a debugger. A crash then ends Plumb."},
        {"--use-subprocess", TAKES_NONE},
        {0},
    },
};

typedef struct {
    name_list specs;
    bool onnxrt, trt, ref, cuda, tf;
    size_t engines;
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
    bool engine;
    TRY(runner_is_engine(&args->pool, own.name, &engine));
    runners->engines += engine;
    /* An engine file's device refuses the keys that it lacks. */
    bool cuda = strcmp(own.name, "cuda") == 0 || strcmp(own.name, "engine") == 0;
    runners->cuda |= cuda;
    buffer_puts(&spec, own.name);
    if (onnxrt)
        spec_text_add_joined(&spec, "providers", args_values(args, "--providers"), "+");
    for (size_t i = 0; (onnxrt || trt || ref) && i < libraries.count; i++)
        spec_text_add(&spec, "custom_ops", libraries.items[i]);
    if ((onnxrt || trt || cuda) && args_has(args, "--tf32"))
        spec_text_add(&spec, "tf32", "1");
    bool tf = strcmp(own.name, "tf") == 0;
    runners->tf |= tf;
    if (tf && args_has(args, "--xla"))
        spec_text_add(&spec, "xla", "1");
    if (cuda && args_has(args, "--tactic-sources")) {
        plumb_names sources = args_values(args, "--tactic-sources");
        spec_text_add_joined(&spec, "tactic_sources", sources.count ? sources : CHOICES("none"),
                             "+");
    }
    plumb_error *err =
        trt && args_offers(args, &tensorrt_flags) ? add_tensorrt_keys(args, &spec) : NULL;
    if (engine && args_offers(args, &builder_flags))
        err = add_engine_keys(args, &spec);
    for (size_t i = 0; i < own.options.count; i++)
        spec_text_add(&spec, own.options.items[i].key, own.options.items[i].value);
    const char *text = buffer_finish(&spec, &args->pool);
    TRY(err);
    return text ? LIST_ADD(&args->pool, &runners->specs, text) : error_no_memory();
}

static plumb_error *add_remote(arguments *args, const char *url, runner_list *runners)
{
    runner_spec spec = {"remote"};
    TRY(spec_add_default(&args->pool, &spec, "url", url));
    const char *text = spec_text(&args->pool, &spec);
    return text ? add_runner(args, text, runners) : error_no_memory();
}

static plumb_error *read_runner_options(arguments *args, bool device_outputs,
                                        plumb_run_options *out)
{
    plumb_runner_options *options;
    long double seconds = 600;
    TRY(flag_number(args, "--timeout", &seconds));
    if (seconds < 0)
        return error_invalid("--timeout cannot be negative; 0 means no limit");
    if (args_has(args, "--in-process") &&
        (args_has(args, "--timeout") || args_has(args, "--use-subprocess")))
        return error_invalid(
            "--timeout and --use-subprocess need a worker process; drop --in-process");
    TRY(ARENA_NEW(&args->pool, options, 1));
    *options = (plumb_runner_options){sizeof *options, !args_has(args, "--in-process"),
                                      (double)seconds, .device_outputs = device_outputs};
    out->runner_options = options;
    return NULL;
}

/* An engine file is there to be run, and some commands are for building. `run` divides by the later
 * runner, and a search suspects it. */
static plumb_error *add_implied_engine(arguments *args, runner_list *runners)
{
    bool converts = args->groups == convert_command.groups,
         builds = args->groups == build_command.groups;
    bool runs = args->groups == run_command.groups;
    bool from_file = args->operands.count && path_is_engine(args->operands.items[0]);
    if (runners->engines || !args_offers(args, &builder_flags) ||
        !(converts ? converts_to_engine(args) : from_file || builds))
        return NULL;
    if (!runners->specs.count && !converts && !builds && !runs)
        TRY(add_runner(args, "ref", runners));
    TRY(add_runner(args, "engine", runners));
    const char **specs = runners->specs.items, *added = specs[runners->specs.count - 1];
    if (runs) {
        memmove(specs + 1, specs, (runners->specs.count - 1) * sizeof *specs);
        specs[0] = added;
    }
    return NULL;
}

bool runner_has_flag(const char *spec)
{
    return names_contain(CHOICES("onnxrt", "openvino", "ref", "cpu", "cuda", "trt", "tf"), spec);
}

plumb_error *read_runners(arguments *args, const char *usual, plumb_run_options *out)
{
    runner_list runners = {0};
    for (size_t i = 0; i < args->uses.count; i++) {
        const flag_use *use = &args->uses.items[i];
        if (flag_is(use->flag, "--runner"))
            TRY(add_runner(args, use->values.items[0], &runners));
        else if (flag_is(use->flag, "--remote"))
            TRY(add_remote(args, use->values.items[0], &runners));
        else if (flag_is_in(use->flag, &runner_flags) &&
                 runner_has_flag(use->flag->names + strlen("--")))
            TRY(add_runner(args, use->flag->names + strlen("--"), &runners));
    }
    if (usual && !runners.specs.count &&
        (args_has(args, "--providers") || args_has(args, "--custom-ops") ||
         args_has(args, "--tf32")))
        TRY(add_runner(args, usual, &runners));
    TRY(add_implied_engine(args, &runners));
    if (args_offers(args, &builder_flags))
        TRY(check_builder_flags(args, runners.engines, runners.trt));
    if (args_has(args, "--providers") && !runners.onnxrt)
        return error_invalid("--providers applies only to ONNX Runtime; add --onnxrt");
    if (args_has(args, "--custom-ops") && !runners.ref && !runners.onnxrt && !runners.trt)
        return error_invalid("--custom-ops applies only to --onnxrt, --ref and --trt; add one");
    if (args_has(args, "--tf32") && !runners.cuda && !runners.onnxrt && !runners.trt)
        return error_invalid("--tf32 applies only to --cuda, --onnxrt and --trt; add one");
    if (args_has(args, "--xla") && !runners.tf)
        return error_invalid("--xla applies only to TensorFlow; add --tf");
    if (args_has(args, "--tactic-sources") && !runners.cuda)
        return error_invalid(
            "--tactic-sources applies only to --cuda; TensorRT's provider takes its "
            "options as --runner trt:provider.OPTION=VALUE");
    out->runners = names_of(&runners.specs);
    /* What two engines give is compared where it is. */
    bool stays = args->groups == run_command.groups && runners.engines > 1 &&
                 runners.engines == runners.specs.count;
    return read_runner_options(args, stays, out);
}

plumb_error *the_one_runner(const plumb_run_options *options, const char **out)
{
    *out = options->runners.count ? options->runners.items[0] : NULL;
    return options->runners.count > 1
               ? error_invalid("this command takes one runner, and %zu are named",
                               options->runners.count)
               : NULL;
}
