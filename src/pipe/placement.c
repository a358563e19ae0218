#include "pipe/placement.h"

#include "engine/naming.h"

plumb_error *place_on_threads(arena *pool, runner_spec *spec, int64_t threads)
{
    static const char *const without[] = {"ref", "saved", "remote"};
    for (size_t i = 0; i < COUNT_OF(without); i++)
        if (strcmp(spec->name, without[i]) == 0)
            return NULL;
    return spec_add_number(pool, spec, "threads", threads);
}

plumb_error *place_on_gpu(arena *pool, runner_spec *spec, int64_t gpu)
{
    bool is_engine;
    if (gpu == NO_GPU)
        return NULL;
    TRY(runner_is_engine(pool, spec->name, &is_engine));
    TRY(spec_add_number(pool, spec, is_engine ? "gpu" : "provider.device_id", gpu));
    return strcmp(spec->name, "onnxrt") == 0 ? spec_add_default(pool, spec, "providers", "cuda")
                                             : NULL;
}
