/* A runtime that gives its one float32 input back as `y`, after sleeping for `us` and `row_us` for
 * each row. From so many rows on, `wrong_from` adds 1 to each element, `dies_from` ends the process
 * as a lack of memory does, and `hangs_from` never returns. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plumb/module.h"

enum { US, ROW_US, WRONG_FROM, DIES_FROM, HANGS_FROM, KEYS };
enum { MOST_ELEMENTS = 4096 };

typedef struct {
    const plumb_host *host;
    long values[KEYS];
} paced_model;

static plumb_error *open_runtime(const plumb_host *host, const char *library,
                                 plumb_runtime_info *info, void **runtime)
{
    (void)library, (void)info;
    *runtime = (void *)host;
    return NULL;
}

static plumb_error *load(void *runtime, const plumb_load_request *request, void **out)
{
    static const char *const keys[KEYS] = {"us", "row_us", "wrong_from", "dies_from", "hangs_from"};
    const plumb_host *host = runtime;
    paced_model *model = *out = calloc(1, sizeof *model);
    if (!model)
        return host->error(PLUMB_NO_MEMORY, "no memory");
    model->host = host;
    for (size_t i = 0; i < request->option_count; i++)
        for (size_t k = 0; k < KEYS; k++)
            if (strcmp(request->options[i].key, keys[k]) == 0)
                model->values[k] = strtol(request->options[i].value, NULL, 10);
    return NULL;
}

static plumb_error *run(void *context, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    const paced_model *model = context;
    float values[MOST_ELEMENTS];
    bool reached[KEYS];
    if (count != 1 || inputs->rank != 2 || inputs->dims[0] * inputs->dims[1] > MOST_ELEMENTS)
        return model->host->error(PLUMB_RUNTIME, "it takes one small matrix");
    for (size_t k = 0; k < KEYS; k++)
        reached[k] = model->values[k] && inputs->dims[0] >= model->values[k];
    if (reached[DIES_FROM])
        raise(SIGKILL);
    while (reached[HANGS_FROM])
        pause();
    for (int64_t i = 0; i < inputs->dims[0] * inputs->dims[1]; i++)
        values[i] = ((const float *)inputs->data)[i] + (float)reached[WRONG_FROM];
    usleep((useconds_t)(model->values[US] + model->values[ROW_US] * inputs->dims[0]));
    return sink->emit(sink, &(plumb_view){"y", PLUMB_FLOAT32, 2, inputs->dims, values});
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "Paced",
        .open = open_runtime,
        .load = load,
        .unload = free,
        .run = run,
    };
    return &module;
}
