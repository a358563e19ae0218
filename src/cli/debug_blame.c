/* `plumb debug blame`, and the line with which `run` points to it. */
#include "base/text.h"
#include "cli/debug.h"
#include "cli/values.h"
#include "debug/diagnosis.h"
#include "report/files.h"
#include "verify/result.h"

static const flag_group blame_flags = {
    "Blaming; the first runner named is the trusted one, and `plumb run`'s flags for runners, "
    "inputs and comparing apply",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "DIR",
         "Write a bug report that stands alone: the small model, its data and a script."},
        {"--rounding", TAKES_ONE, "fp16|bf16|tf32|fp32",
         "What the suspect computes in where the graph says a wider type."},
        {"--input-shapes|--inputs|--input-shape", TAKES_SOME, "NAME:[SHAPE]",
         "Sizes for open dimensions, which are otherwise 1."},
        {"--onnx-outputs", TAKES_SOME, "NAME",
         "Compare these tensors, in the place of the outputs."},
        {"--onnx-exclude-outputs", TAKES_SOME, "NAME", NULL},
        {0},
    },
};

static plumb_error *read_rounding(const arguments *args, plumb_dtype *out)
{
    size_t chosen = 0;
    /* TF32 has float16's digits. */
    *out = args_has(args, "--fp16") || args_has(args, "--tf32") ? PLUMB_FLOAT16 : PLUMB_UNDEFINED;
    *out = args_has(args, "--bf16") ? PLUMB_BFLOAT16 : *out;
    if (!args_has(args, "--rounding"))
        return NULL;
    TRY(flag_choice(args, "--rounding", CHOICES("bf16", "fp16", "tf32", "fp32"), &chosen));
    *out =
        (const plumb_dtype[]){PLUMB_BFLOAT16, PLUMB_FLOAT16, PLUMB_FLOAT16, PLUMB_FLOAT32}[chosen];
    return NULL;
}

static plumb_error *blame(arguments *args, int *exit_code)
{
    const char *folder = args_text(args, "--output");
    plumb_marks marks = marks_from(args_values(args, "--onnx-outputs"),
                                   args_values(args, "--onnx-exclude-outputs"));
    debugging job;
    plumb_blame_options options = {
        sizeof options, &job.search,
        .marks = marks.all || marks.names.count || marks.exclude.count ? &marks : NULL};
    if (folder)
        TRY(debug_check_folder(args, folder));
    TRY(read_rounding(args, &options.rounding));
    TRY(debug_begin(args, false, &job));
    for (size_t i = 0; i < job.reports.count; i++)
        options.charts |= report_format(job.reports.items[i]) == PLUMB_FORMAT_HTML;
    TRY(debug_show(&job, plumb_debug_blame(job.model, &options, &job.found)));
    TRY(debug_save_faults(&job, folder));
    return debug_end(&job, exit_code);
}

const command blame_command = {
    .name = "debug blame",
    .operands = "MODEL TRUSTED SUSPECT",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Name the nodes on which one runner is wrong. It hides no fusion, and tells a fault "
               "from rounding that has only added up.",
    .groups = (const flag_group *const[]){&blame_flags, &search_flags, &log_flags, &unlisted_groups,
                                          &runner_flags, &input_flags, &compare_flags, &model_flags,
                                          &profile_flags, &built_precision_flags, &builder_flags,
                                          &tensorrt_flags, &refused_run_flags, NULL},
    .examples =
        "  plumb debug blame model.onnx --ref --onnxrt --load-inputs inputs.npz -o bug\n"
        "  plumb debug blame model.onnx --onnxrt --openvino --save-report blame.html\n"
        "  plumb debug blame model.onnx --onnxrt --runner onnxrt:model=int8.onnx --atol 0.1\n",
    .run = blame,
};

/* Higher for a runner that does less to the model. */
static int trust_in(const char *spec)
{
    bool changed = strstr(spec, "model=") || strstr(spec, "precision=");
    bool reference = strncmp(spec, "ref", 3) == 0,
         onnxrt = strncmp(spec, "onnxrt", 6) == 0 && !strstr(spec, "providers=");
    bool built = strncmp(spec, "cpu", 3) == 0 || strncmp(spec, "cuda", 4) == 0 ||
                 strncmp(spec, "engine", 6) == 0;
    return 8 * !changed + 4 * reference + 2 * onnxrt - built + (strstr(spec, "opt=none") != NULL);
}

static void add_runner(buffer *text, const char *spec)
{
    buffer_puts(text, runner_has_flag(spec) ? " --" : " --runner ");
    text_shell_word(text, spec);
}

static void add_shared_flags(buffer *text, const arguments *args)
{
    static const char *const others[] = {"--input-shapes", "--onnx-outputs",
                                         "--onnx-exclude-outputs", "--timeout"};
    for (const flag_use *use = args->uses.items; use < args->uses.items + args->uses.count; use++) {
        bool shared = flag_is_in(use->flag, &input_flags) ||
                      flag_is_in(use->flag, &compare_flags) || flag_is_in(use->flag, &model_flags);
        for (size_t i = 0; i < COUNT_OF(others); i++)
            shared |= flag_is(use->flag, others[i]);
        if (shared)
            flag_use_text(text, use);
    }
    if (args_has(args, "--bf16") || args_has(args, "--fp16") || args_has(args, "--tf32"))
        buffer_printf(text, " --rounding %s", args_has(args, "--bf16") ? "bf16" : "fp16");
}

plumb_error *suggest_blame(arguments *args, const plumb_run_options *options, plumb_result *result)
{
    const tensor_row *row = result_first_mismatch(result);
    plumb_names runners = options->runners;
    buffer text = {0};
    if (result->passed || !row || !options->model || !runners.count || args_has(args, "--carry"))
        return NULL;
    const pair_row *pair = &result->pairs.items[row->pair];
    if (pair->a >= runners.count)
        return NULL;
    /* Saved results cannot be asked about a part, so the reference stands in for them. */
    const char *first = runners.items[pair->a],
               *second = pair->b < runners.count ? runners.items[pair->b] : "ref";
    if (pair->b >= runners.count && strcmp(first, second) == 0)
        return NULL;
    bool swapped = trust_in(second) >= trust_in(first);
    buffer_puts(&text, "To name the faulty node: plumb debug blame ");
    text_shell_path(&text, options->model);
    add_runner(&text, swapped ? second : first);
    add_runner(&text, swapped ? first : second);
    add_shared_flags(&text, args);
    const char *hint = buffer_finish(&text, &result->pool);
    return hint ? LIST_ADD(&result->pool, &result->hints, hint) : error_no_memory();
}
