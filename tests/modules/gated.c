/* A runtime that gives its one int64 input back. Each run adds a line with its elements to the file
 * `batches`, and then waits while there is a file `gate`. A negative element fails the run. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "plumb/module.h"

static plumb_error *open_runtime(const plumb_host *host, const char *library,
                                 plumb_runtime_info *info, void **runtime)
{
    (void)library, (void)info;
    *runtime = (void *)host;
    return NULL;
}

static plumb_error *load(void *runtime, const plumb_load_request *request, void **out)
{
    (void)request;
    *out = runtime;
    return NULL;
}

static plumb_error *run(void *context, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    const plumb_host *host = context;
    const int64_t *values = inputs->data;
    plumb_view output = *inputs;
    int64_t size = count == 1;
    bool negative = false;
    FILE *log = fopen("batches", "ae");
    if (!log)
        return host->error(PLUMB_IO, "cannot write the batches");
    for (int axis = 0; axis < inputs->rank; axis++)
        size *= inputs->dims[axis];
    for (int64_t i = 0; i < size; i++) {
        fprintf(log, "%lld ", (long long)values[i]);
        negative |= values[i] < 0;
    }
    fputs("\n", log);
    fclose(log);
    while (access("gate", F_OK) == 0)
        usleep(1000);
    output.name = "y";
    return negative ? host->error(PLUMB_RUNTIME, "an element is negative")
                    : sink->emit(sink, &output);
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "Gated",
        .open = open_runtime,
        .load = load,
        .run = run,
    };
    return &module;
}
