/* The line with which a failed `run` points to `debug blame`. */
#include "base/text.h"
#include "cli/debug.h"
#include "engine/naming.h"
#include "runner/spec.h"
#include "verify/result.h"

/* Higher for a runner that does less to the model. */
static plumb_error *trust_in(arena *pool, const char *text, int *out)
{
    runner_spec spec;
    bool built;
    TRY(spec_parse(pool, text, &spec));
    TRY(runner_is_engine(pool, spec.name, &built));
    bool changed = spec_get(&spec, "model") || spec_get(&spec, "precision") ||
                   spec_get(&spec, "layer_precision");
    bool reference = strcmp(spec.name, "ref") == 0,
         onnxrt = strcmp(spec.name, "onnxrt") == 0 && !spec_get(&spec, "providers");
    *out = 8 * !changed + 4 * reference + 2 * onnxrt - built + spec_says(&spec, "opt", "none");
    return NULL;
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
    int trust[2];
    TRY(trust_in(&args->pool, first, &trust[0]));
    TRY(trust_in(&args->pool, second, &trust[1]));
    bool swapped = trust[1] >= trust[0];
    buffer_puts(&text, "To name the faulty node: plumb debug blame ");
    text_shell_path(&text, options->model);
    add_runner(&text, swapped ? second : first);
    add_runner(&text, swapped ? first : second);
    add_shared_flags(&text, args);
    const char *hint = buffer_finish(&text, &result->pool);
    return hint ? LIST_ADD(&result->pool, &result->hints, hint) : error_no_memory();
}
