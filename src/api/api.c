/* The public calls that need every built-in runner. */
#include "api/api.h"

#include "debug/cluster/site.h"
#include "debug/search.h"
#include "engine/runner.h"
#include "measure/bench.h"
#include "pipe/pipe.h"
#include "protocol/remote.h"
#include "report/study.h"
#include "serve/server.h"
#include "tune/tune.h"
#include "verify/calibrate.h"
#include "verify/findings.h"
#include "verify/rewrite.h"
#include "verify/run.h"

static const runner_kind built_in[] = {
    {"cpu", engine_runner_open},    {"cuda", engine_runner_open},   {"engine", engine_runner_open},
    {"ref", reference_runner_open}, {"remote", remote_runner_open}, {"saved", saved_runner_open},
    {"trt", tensorrt_runner_open},
};

const runner_registry built_in_runners = {built_in, COUNT_OF(built_in), engine_runner_open};

const char *plumb_version(void)
{
    return PLUMB_VERSION;
}

plumb_error *plumb_runner_open(const char *spec, const plumb_model *model,
                               const plumb_runner_options *options, plumb_runner **out)
{
    arena pool = {0};
    runner_spec parsed;
    *out = NULL;
    plumb_error *err = spec_parse(&pool, spec, &parsed);
    if (!err)
        err = plumb_error_wrap(runner_open(&built_in_runners, &parsed, model, options, out), "%s",
                               parsed.name);
    arena_free(&pool);
    return err;
}

plumb_error *plumb_run(const plumb_run_options *options, plumb_result **out)
{
    return run_with(&built_in_runners, options, out);
}

plumb_error *plumb_model_lower(const plumb_model *model, const plumb_precision_options *options,
                               plumb_model **out)
{
    return lower_with(&built_in_runners, model, options, out);
}

plumb_error *plumb_model_verify(const plumb_model *original, const plumb_model *rewritten,
                                const plumb_verify_options *options, plumb_result **out)
{
    return verify_runner(&built_in_runners, original, rewritten, NULL, options, out);
}

plumb_error *plumb_engine_verify(plumb_engine *engine, const plumb_model *original,
                                 const plumb_verify_options *options, plumb_result **out)
{
    return engine_verify_with(&built_in_runners, engine, original, options, out);
}

plumb_error *plumb_check_lint(const char *path, const plumb_check_options *options,
                              plumb_findings **out)
{
    return lint_with(&built_in_runners, path, NULL, options, out);
}

plumb_error *plumb_check_lint_model(const plumb_model *model, const plumb_check_options *options,
                                    plumb_findings **out)
{
    return lint_with(&built_in_runners, model->path, model, options, out);
}

plumb_error *plumb_check_batch(const plumb_model *model, const plumb_check_options *options,
                               plumb_findings **out)
{
    return batch_check_with(&built_in_runners, model, options, out);
}

plumb_error *plumb_debug_blame(const plumb_model *model, const plumb_blame_options *options,
                               plumb_diagnosis **out)
{
    return blame_between(&built_in_runners, model, model, options, out);
}

plumb_error *plumb_debug_precision(const plumb_model *model,
                                   const plumb_precision_search_options *options,
                                   plumb_diagnosis **out)
{
    return precision_with(&built_in_runners, model, options, out);
}

plumb_error *plumb_debug_reduce(const plumb_model *model, const plumb_reduce_options *options,
                                plumb_diagnosis **out)
{
    return reduce_with(&built_in_runners, model, options, out);
}

plumb_error *plumb_debug_build(const plumb_model *model, const plumb_build_search_options *options,
                               plumb_diagnosis **out)
{
    return rebuild_with(&built_in_runners, model, options, out);
}

plumb_error *plumb_debug_repeat(const plumb_repeat_options *options, plumb_diagnosis **out)
{
    return repeat_with(&built_in_runners, options, out);
}

plumb_error *plumb_debug_fuzz(const plumb_fuzz_options *options, plumb_diagnosis **out)
{
    return fuzz_with(&built_in_runners, options, out);
}

plumb_error *plumb_site_run(plumb_site *site, const plumb_site_options *options)
{
    return site_run_with(&built_in_runners, site, options);
}

plumb_error *plumb_pipe_open(const plumb_pipe_options *options, plumb_pipe **out)
{
    return pipe_open_with(&built_in_runners, options, out);
}

plumb_error *plumb_server_start(const plumb_server_options *options, plumb_server **out)
{
    return server_start_with(&built_in_runners, options, out);
}

plumb_error *plumb_bench(const plumb_bench_options *options, plumb_study **out)
{
    return bench_with(&built_in_runners, options, out);
}

static plumb_error *tune(arena *pool, const plumb_tune_options *given, plumb_study **out)
{
    plumb_tune_options options;
    option_list settings = {0};
    tune_params params;
    TRY(options_copy(&options, sizeof options, given));
    if (options.lowered_to && options.lowered_to != PLUMB_FLOAT16 &&
        options.lowered_to != PLUMB_BFLOAT16)
        return error_invalid("a search can try float16 or bfloat16, and not %s",
                             plumb_dtype_name(options.lowered_to));
    for (size_t i = 0; i < options.setting_count; i++)
        TRY(LIST_ADD(pool, &settings, options.settings[i]));
    if (options.path)
        TRY(LIST_ADD(pool, &settings, (plumb_option){"path", options.path}));
    TRY(params_read(pool, options.config_file, settings.items, settings.count, &params));
    TRY(tune_with(&built_in_runners, &params, &options, out));
    return analyzer_export(*out, &params);
}

plumb_error *plumb_tune(const plumb_tune_options *options, plumb_study **out)
{
    arena pool = {0};
    *out = NULL;
    plumb_error *err = tune(&pool, options, out);
    arena_free(&pool);
    return err;
}
