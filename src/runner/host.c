#include "runner/host.h"

#include <dlfcn.h>
#include <math.h>

#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"

plumb_error *module_load(const char *path, plumb_module *out)
{
    const plumb_module *(*entry)(void) = NULL;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return plumb_error_new(PLUMB_NOT_INSTALLED, "cannot load a module: %s", dlerror());
    *(void **)&entry = dlsym(handle, "plumb_module_entry");
    TRY(options_copy(out, sizeof *out, entry ? entry() : NULL));
    if (out->abi != PLUMB_MODULE_ABI || !out->title || !out->open || !out->load || !out->run)
        return plumb_error_new(
            PLUMB_UNSUPPORTED,
            "%s is not a module of ABI %d; build it against this release's plumb/module.h", path,
            PLUMB_MODULE_ABI);
    return NULL;
}

/* Returns those that the thread had. */
static femode_t swap_modes(const femode_t *modes)
{
    femode_t before;
    fegetmode(&before);
    fesetmode(modes);
    return before;
}

plumb_error *host_open(module_host *host, const char *module_path, const char *library)
{
    static const plumb_host services = {sizeof services, plumb_error_new, plumb_error_free};
    TRY(module_load(module_path, &host->module));
    host->info = (plumb_runtime_info){sizeof host->info};
    femode_t callers = swap_modes(FE_DFL_MODE);
    plumb_error *err = host->module.open(&services, library, &host->info, &host->runtime);
    host->modes = swap_modes(&callers);
    TRY(err);
    host->opened = true;
    if (!host->info.version)
        host->info.version = "";
    return NULL;
}

static void unload(module_host *host)
{
    if (host->loaded && host->module.unload)
        host->module.unload(host->model);
    host->loaded = false;
}

plumb_error *host_load(module_host *host, const plumb_load_request *request)
{
    unload(host);
    femode_t callers = swap_modes(&host->modes);
    /* A module reads its keys with the C library, and so may a runtime its model's numbers. */
    void *locale = text_locale_enter();
    plumb_error *err = host->module.load(host->runtime, request, &host->model);
    text_locale_leave(locale);
    host->modes = swap_modes(&callers);
    host->loaded = !err;
    return err;
}

void host_close(module_host *host)
{
    unload(host);
    if (host->opened && host->module.close)
        host->module.close(host->runtime);
    host->opened = false;
}

plumb_error *host_context_new(const module_host *host, void **context)
{
    *context = host->model;
    return host->module.context_new ? host->module.context_new(host->model, context) : NULL;
}

void host_context_free(const module_host *host, void *context)
{
    if (host->module.context_new && host->module.context_free)
        host->module.context_free(context);
}

plumb_error *tensor_to_view(const char *name, const plumb_tensor *tensor, plumb_view *out)
{
    *out = (plumb_view){name, tensor->dtype, tensor->rank, tensor->dims};
    return plumb_error_wrap(plumb_tensor_data(tensor, &out->data), "tensor '%s'", name);
}

typedef struct {
    plumb_sink sink;
    view_sink *take;
    void *context;
    double first_output_at;
} timed_sink;

static plumb_error *emit(plumb_sink *sink, const plumb_view *output)
{
    timed_sink *timed = (timed_sink *)sink;
    if (isnan(timed->first_output_at))
        timed->first_output_at = clock_seconds();
    return plumb_error_wrap(timed->take(timed->context, output), "output '%s'", output->name);
}

plumb_error *host_run(const module_host *host, void *context, const plumb_tensors *inputs,
                      view_sink *take, void *sink, double *seconds)
{
    size_t count = inputs->names.count;
    timed_sink timed = {{sizeof timed.sink, emit}, take, sink, NAN};
    plumb_view *views = memory_zeroed(count, sizeof *views);
    plumb_error *err = views ? NULL : error_no_memory();
    for (size_t i = 0; i < count && !err; i++)
        err = tensor_to_view(inputs->names.items[i], inputs->values.items[i], &views[i]);
    double start = clock_seconds();
    femode_t callers = swap_modes(&host->modes);
    if (!err)
        err = host->module.run(context, views, count, &timed.sink);
    fesetmode(&callers);
    *seconds = timed.first_output_at - start;
    memory_free(views);
    return err;
}
