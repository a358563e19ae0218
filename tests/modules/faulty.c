/* A runtime that gives its inputs back as outputs, or misbehaves as `fault=` tells it to. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plumb/module.h"

typedef struct {
    const plumb_host *host;
    char fault[32], output[256];
} faulty_model;

static plumb_error *open_runtime(const plumb_host *host, const char *library,
                                 plumb_runtime_info *info, void **runtime)
{
    (void)library;
    info->version = "0.1";
    info->warning = getenv("FAULTY_WARNING");
    *runtime = (void *)host;
    return NULL;
}

static plumb_error *misbehave(const faulty_model *model, const char *when)
{
    if (strncmp(model->fault, when, strlen(when)) != 0)
        return NULL;
    const char *what = model->fault + strlen(when);
    fputs("faulty's last words\n", stderr);
    if (strcmp(what, "crash") == 0) {
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    if (strcmp(what, "exit") == 0)
        _exit(0);
    while (strcmp(what, "hang") == 0)
        pause();
    return model->host->error(PLUMB_RUNTIME, "it was told to fail");
}

static plumb_error *load(void *runtime, const plumb_load_request *request, void **out)
{
    faulty_model settings = {runtime}, *model;
    if (request->option_count)
        snprintf(settings.fault, sizeof settings.fault, "%s", request->options[0].value);
    snprintf(settings.output, sizeof settings.output, "%s", request->outputs.items[0]);
    plumb_error *err = misbehave(&settings, "load-");
    if (err)
        return err;
    if (!(*out = model = malloc(sizeof *model)))
        return settings.host->error(PLUMB_NO_MEMORY, "out of memory");
    *model = settings;
    return NULL;
}

static plumb_error *run(void *context, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    const faulty_model *model = context;
    plumb_error *err = misbehave(model, "run-");
    if (err || !count || strcmp(model->fault, "mute") == 0)
        return err;
    plumb_view output = inputs[0];
    output.name = model->output;
    return sink->emit(sink, &output);
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "Faulty",
        .capabilities = PLUMB_CAN_RUN_GRAPHS | PLUMB_CAN_ISOLATE,
        .open = open_runtime,
        .load = load,
        .unload = free,
        .run = run,
    };
    return &module;
}
