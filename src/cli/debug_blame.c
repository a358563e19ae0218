/* `plumb debug blame`. */
#include "cli/debug.h"
#include "cli/values.h"
#include "debug/diagnosis.h"
#include "report/files.h"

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
