/* A runtime as it was written for release 0.1, which must never need a change. It answers a model
 * of one input and one output with twice the input. */
#include <plumb/module.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME_BYTES = 64, ELEMENTS = 2 };

static const plumb_host *host;

static plumb_error *start(const plumb_host *given, const char *library, plumb_runtime_info *info,
                          void **runtime)
{
    (void)library;
    host = given;
    info->version = "2.0";
    *runtime = NULL;
    return NULL;
}

static plumb_error *load(void *runtime, const plumb_load_request *request, void **model)
{
    (void)runtime;
    if (request->inputs.count != 1 || request->outputs.count != 1 || !request->graph_size)
        return host->error(PLUMB_UNSUPPORTED, "it takes one input and gives one output");
    if (!(*model = malloc(NAME_BYTES)))
        return host->error(PLUMB_NO_MEMORY, "out of memory");
    snprintf(*model, NAME_BYTES, "%s", request->outputs.items[0]);
    return NULL;
}

static plumb_error *run(void *model, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    if (count != 1 || inputs->dtype != PLUMB_FLOAT32 || inputs->rank != 1 ||
        inputs->dims[0] != ELEMENTS)
        return host->error(PLUMB_UNSUPPORTED, "it takes two floats");
    const float *x = inputs->data, y[ELEMENTS] = {2 * x[0], 2 * x[1]};
    return sink->emit(sink, &(plumb_view){model, PLUMB_FLOAT32, 1, inputs->dims, y});
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "Doubling",
        .capabilities = PLUMB_CAN_RUN_GRAPHS | PLUMB_CAN_ISOLATE,
        .open = start,
        .load = load,
        .unload = free,
        .run = run,
    };
    return &module;
}
