/* A module and its runtime in this process: the caller of the module ABI. */
#ifndef RUNNER_HOST_H
#define RUNNER_HOST_H

#include <fenv.h>

#include "plumb/module.h"
#include "tensor/data.h"

/* Starts as {0}. */
typedef struct {
    plumb_module module;
    plumb_runtime_info info;
    void *runtime, *model;
    bool opened, loaded;
    /* A runtime may have its thread flush denormals to zero, and then the reference and the
     * comparison would too. So it has modes of its own, which hold only inside its calls. */
    femode_t modes;
} module_host;

/* Loads the module alone, which is small. It stays loaded. */
plumb_error *module_load(const char *path, plumb_module *out);

plumb_error *host_open(module_host *host, const char *module_path, const char *library);
/* Takes the place of any model that it has. */
plumb_error *host_load(module_host *host, const plumb_load_request *request);
void host_close(module_host *host);

plumb_error *host_context_new(const module_host *host, void **context);
void host_context_free(const module_host *host, void *context);

typedef plumb_error *view_sink(void *context, const plumb_view *view);

plumb_error *host_run(const module_host *host, void *context, const plumb_tensors *inputs,
                      view_sink *take, void *sink, double *seconds);
/* The view borrows from the tensor. */
plumb_error *tensor_to_view(const char *name, const plumb_tensor *tensor, plumb_view *out);

#endif
