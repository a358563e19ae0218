#include <dlfcn.h>
#include <malloc.h>
#include <math.h>

#include "base/process.h"
#include "runner/worker.h"
#include "runner/worker_message.h"

enum { TRIM_EVERY = 32 << 20 };

typedef struct {
    module_host host;
    void *context;
    bool has_context;
} server;

static plumb_error *poison_memory(const char *guard)
{
    /* The low byte's complement fills each new block, and 0xff is NaN in every float type but some
     * of 8 bits or fewer. A finite pattern would vanish in a product with zero. */
    mallopt(M_PERTURB, 0x100);
    if (!dlopen(guard, RTLD_NOW | RTLD_GLOBAL))
        return plumb_error_new(PLUMB_NOT_INSTALLED, "%s; install Plumb again", dlerror());
    return NULL;
}

static plumb_error *serve_open(server *s, const plumb_tensors *request, worker_message *reply)
{
    const char *guard = worker_message_text(request, "guard");
    if (guard)
        TRY(poison_memory(guard));
    TRY(host_open(&s->host, worker_message_text(request, "module"),
                  worker_message_text(request, "library")));
    worker_message_add_text(reply, "version", s->host.info.version);
    worker_message_add_text(reply, "devices", s->host.info.devices);
    worker_message_add_text(reply, "warning", s->host.info.warning);
    worker_message_add_text(reply, "needs_file", s->host.info.needs_file ? "yes" : NULL);
    return NULL;
}

static plumb_error *serve_load(server *s, plumb_tensors *request)
{
    const plumb_tensor *graph = plumb_tensors_find(request, "graph");
    plumb_load_request load = {sizeof load, NULL, graph->size,
                               worker_message_text(request, "data_dir"),
                               worker_message_text(request, "path")};
    name_list inputs, outputs, keys, values;
    plumb_option *options;
    const void *threads;
    TRY(plumb_tensor_data(graph, &load.graph));
    TRY(plumb_tensor_data(plumb_tensors_find(request, "threads"), &threads));
    TRY(worker_message_names(request, "inputs", &inputs));
    TRY(worker_message_names(request, "outputs", &outputs));
    TRY(worker_message_names(request, "keys", &keys));
    TRY(worker_message_names(request, "values", &values));
    TRY(ARENA_NEW(&request->pool, options, keys.count));
    for (size_t i = 0; i < keys.count; i++)
        options[i] = (plumb_option){keys.items[i], values.items[i]};
    load.inputs = names_of(&inputs);
    load.outputs = names_of(&outputs);
    load.threads = *(const int32_t *)threads;
    load.options = options;
    load.option_count = keys.count;
    if (s->has_context)
        host_context_free(&s->host, s->context);
    s->has_context = false;
    TRY(host_load(&s->host, &load));
    TRY(host_context_new(&s->host, &s->context));
    s->has_context = true;
    return NULL;
}

static plumb_error *add_output(void *context, const plumb_view *view)
{
    worker_message *reply = context;
    uint64_t before = reply->file ? writer_offset(reply->file) : 0;
    worker_message_add(reply, view);
    /* The outputs that the runtime has released by now would otherwise be held twice. */
    if (reply->file && writer_offset(reply->file) / TRIM_EVERY > before / TRIM_EVERY)
        malloc_trim(0);
    plumb_error *err = reply->err;
    reply->err = NULL;
    return err;
}

static plumb_error *serve_one(server *s, int channel, plumb_tensors *request, worker_message *reply)
{
    worker_message_header header;
    double seconds = NAN;
    TRY(worker_message_receive(channel, &header, request));
    if (header.kind == WORKER_OPEN)
        TRY(serve_open(s, request, reply));
    else if (header.kind == WORKER_LOAD)
        TRY(serve_load(s, request));
    else
        TRY(host_run(&s->host, s->context, request, add_output, reply, &seconds));
    return worker_message_send(reply, channel,
                               (worker_message_header){WORKER_DONE, .seconds = seconds});
}

void worker_serve(int channel)
{
    server s = {0};
    for (bool open = true; open;) {
        plumb_tensors *request;
        worker_message reply = {0};
        plumb_error *err = plumb_tensors_new(&request), *unsent = NULL;
        if (!err)
            err = serve_one(&s, channel, request, &reply);
        else if (!channel_receive(channel, &(char){0}, 1, NULL)) /* Each reply takes a request. */
            open = false;
        worker_message_free(&reply);
        open &= !err || plumb_error_code(err) != PLUMB_CRASHED;
        if (err && open) {
            worker_message_add_text(&reply, "message", plumb_error_message(err));
            unsent = worker_message_send(
                &reply, channel, (worker_message_header){WORKER_FAILED, plumb_error_code(err)});
        }
        /* To end instead would pass for a crash of the runtime, and so for a fault of the model. */
        if (unsent)
            worker_message_send_error(channel, unsent);
        plumb_error_free(unsent);
        plumb_error_free(err);
        plumb_tensors_free(request);
    }
}
