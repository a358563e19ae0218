/* TensorFlow, through whichever libtensorflow the user has. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "flow.h"

plumb_error *flow_error(const flow_runtime *runtime, const TF_Status *status)
{
    return runtime->GetCode(status)
               ? runtime->host->error(PLUMB_RUNTIME, "%s", runtime->Message(status))
               : NULL;
}

static bool start(flow_runtime *runtime, const char *library)
{
    /* It reads these only from the environment, where the user's own values stand. Without the
     * second, the first session's count of threads would hold for all later ones. */
    setenv("TF_CPP_MIN_LOG_LEVEL", "3", false);
    setenv("TF_OVERRIDE_GLOBAL_THREADPOOL", "1", false);
    void *handle = runtime_library_open(library);
#define FIND(result, name, ...) &&(*(void **)&runtime->name = dlsym(handle, "TF_" #name))
    return handle FUNCTIONS(FIND);
}

static plumb_error *open_runtime(const plumb_host *host, const char *library,
                                 plumb_runtime_info *info, void **out)
{
    flow_runtime *runtime = calloc(1, sizeof *runtime);
    if (!runtime)
        return host_no_memory(host);
    runtime->host = host;
    if (!start(runtime, library)) {
        free(runtime);
        return host->error(PLUMB_NOT_INSTALLED, "cannot load TensorFlow 2.5 or later: %s",
                           dlerror());
    }
    info->version = runtime->Version();
    info->devices = "CPU";
    *out = runtime;
    return NULL;
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "TensorFlow",
        .capabilities = PLUMB_CAN_RUN_GRAPHS | PLUMB_CAN_ISOLATE,
        .library_variable = "PLUMB_TENSORFLOW",
        .library_name = "libtensorflow.so",
        .wheel_dir = "tensorflow",
        .wheel = "tensorflow-cpu",
        .open = open_runtime,
        .close = free,
        .load = flow_load,
        .unload = flow_unload,
        .run = flow_run,
        .wheel_library_name = "libtensorflow_cc.so",
        .takes_graphdef = true,
    };
    return &module;
}
