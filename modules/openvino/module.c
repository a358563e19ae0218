/* OpenVINO, through whichever libopenvino_c the user has. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vino.h"

enum { FIRST_SUPPORTED_YEAR = 2026 };

plumb_error *vino_error(const vino_runtime *runtime, ov_status_e status)
{
    if (status == OK)
        return NULL;
    /* A bad argument leaves no message, and the last one would be of an earlier failure. */
    const char *last = status == INVALID_C_PARAM ? NULL : runtime->get_last_err_msg();
    const char *message = last ? last : runtime->get_error_info(status);
    /* Each layer that passed the exception on put a line with its source file in front. */
    while (starts_with(message, "Exception from ") && strchr(message, '\n'))
        message = strchr(message, '\n') + 1;
    plumb_error *err = runtime->host->error(PLUMB_RUNTIME, "%.*s", message_size(message), message);
    runtime->free(last);
    return err;
}

static void close_runtime(void *object)
{
    vino_runtime *runtime = object;
    if (runtime->core)
        runtime->core_free(runtime->core);
    free(runtime);
}

/* Versions have numbered the types differently, and the wrong one would misread every tensor. */
static plumb_error *check_type_numbers(const vino_runtime *runtime)
{
    ov_tensor_t *probe = NULL;
    size_t size = 0;
    TRY(OV(runtime, tensor_create, F64, (ov_shape_t){1, &(int64_t){1}}, &probe));
    runtime->tensor_get_byte_size(probe, &size);
    runtime->tensor_free(probe);
    if (size != sizeof(double))
        return runtime->host->error(
            PLUMB_UNSUPPORTED,
            "OpenVINO %s has another C interface than Plumb was built for; install %d",
            runtime->version, FIRST_SUPPORTED_YEAR);
    return NULL;
}

static plumb_error *start(vino_runtime *runtime, const char *library)
{
    ov_version_t version = {0};
    ov_available_devices_t devices = {0};
    void *handle = runtime_library_open(library);
#define FIND(name) &&(*(void **)&runtime->name = dlsym(handle, "ov_" #name))
    if (!(handle FUNCTIONS(FIND)))
        return runtime->host->error(PLUMB_NOT_INSTALLED, "cannot load OpenVINO: %s", dlerror());
    *(void **)&runtime->core_add_extension = dlsym(handle, "ov_core_add_extension");
    TRY(OV(runtime, get_openvino_version, &version));
    snprintf(runtime->version, sizeof runtime->version, "%.*s",
             (int)strcspn(version.buildNumber, "-"), version.buildNumber);
    runtime->version_free(&version);
    TRY(check_type_numbers(runtime));
    TRY(OV(runtime, core_create, &runtime->core));
    TRY(OV(runtime, core_get_available_devices, runtime->core, &devices));
    for (size_t i = 0; i < devices.size; i++)
        list_add(runtime->devices, sizeof runtime->devices, devices.devices[i],
                 strlen(devices.devices[i]));
    runtime->available_devices_free(&devices);
    return NULL;
}

static plumb_error *open_runtime(const plumb_host *host, const char *library,
                                 plumb_runtime_info *info, void **out)
{
    vino_runtime *runtime = calloc(1, sizeof *runtime);
    if (!runtime)
        return host_no_memory(host);
    runtime->host = host;
    plumb_error *err = start(runtime, library);
    if (err) {
        close_runtime(runtime);
        return err;
    }
    info->version = runtime->version;
    info->devices = runtime->devices;
    info->needs_file = true;
    if (strtol(runtime->version, NULL, 10) < FIRST_SUPPORTED_YEAR)
        info->warning = "Plumb is tested with 2026 and later; upgrade it";
    *out = runtime;
    return NULL;
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "OpenVINO",
        .capabilities = PLUMB_CAN_RUN_GRAPHS | PLUMB_CAN_ISOLATE,
        .library_variable = "PLUMB_OPENVINO",
        .library_name = "libopenvino_c.so",
        .wheel_dir = "openvino/libs",
        .wheel = "openvino>=2026.0",
        .open = open_runtime,
        .close = close_runtime,
        .load = vino_load,
        .unload = vino_unload,
        .context_new = vino_context_new,
        .context_free = vino_context_free,
        .run = vino_run,
    };
    return &module;
}
