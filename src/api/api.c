/* The public calls that need every built-in runner. */
#include "verify/run.h"

static const runner_kind built_in[] = {
    {"ref", reference_runner_open},
    {"saved", saved_runner_open},
    {"trt", tensorrt_runner_open},
};

static const runner_registry registry = {built_in, COUNT_OF(built_in)};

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
        err = plumb_error_wrap(runner_open(&registry, &parsed, model, options, out), "%s",
                               parsed.name);
    arena_free(&pool);
    return err;
}

plumb_error *plumb_run(const plumb_run_options *options, plumb_result **out)
{
    return run_with(&registry, options, out);
}
