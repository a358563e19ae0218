#include <malloc.h>
#include <math.h>

#include "base/process.h"
#include "runner/parcel.h"
#include "runner/worker.h"

enum { TRIM_EVERY = 32 << 20 };

typedef struct {
    module_host host;
    void *context;
    bool has_context;
} server;

static plumb_error *serve_open(server *s, const plumb_tensors *request, parcel *reply)
{
    TRY(host_open(&s->host, parcel_text(request, "module"), parcel_text(request, "library")));
    parcel_add_text(reply, "version", s->host.info.version);
    parcel_add_text(reply, "devices", s->host.info.devices);
    parcel_add_text(reply, "warning", s->host.info.warning);
    parcel_add_text(reply, "needs_file", s->host.info.needs_file ? "yes" : NULL);
    return NULL;
}

static plumb_error *serve_load(server *s, plumb_tensors *request)
{
    const plumb_tensor *graph = plumb_tensors_find(request, "graph");
    plumb_load_request load = {sizeof load, NULL, graph->size, parcel_text(request, "data_dir"),
                               parcel_text(request, "path")};
    name_list inputs, outputs, keys, values;
    plumb_option *options;
    const void *threads;
    TRY(plumb_tensor_data(graph, &load.graph));
    TRY(plumb_tensor_data(plumb_tensors_find(request, "threads"), &threads));
    TRY(parcel_names(request, "inputs", &inputs));
    TRY(parcel_names(request, "outputs", &outputs));
    TRY(parcel_names(request, "keys", &keys));
    TRY(parcel_names(request, "values", &values));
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
    parcel *reply = context;
    uint64_t before = reply->file ? writer_offset(reply->file) : 0;
    parcel_add(reply, view);
    /* The outputs that the runtime has released by now would otherwise be held twice. */
    if (reply->file && writer_offset(reply->file) / TRIM_EVERY > before / TRIM_EVERY)
        malloc_trim(0);
    plumb_error *err = reply->err;
    reply->err = NULL;
    return err;
}

static plumb_error *serve_one(server *s, int channel, plumb_tensors *request, parcel *reply)
{
    parcel_header header;
    double seconds = NAN;
    TRY(parcel_receive(channel, &header, request));
    if (header.kind == PARCEL_OPEN)
        TRY(serve_open(s, request, reply));
    else if (header.kind == PARCEL_LOAD)
        TRY(serve_load(s, request));
    else
        TRY(host_run(&s->host, s->context, request, add_output, reply, &seconds));
    return parcel_send(reply, channel, (parcel_header){PARCEL_DONE, .seconds = seconds});
}

void worker_serve(int channel)
{
    server s = {0};
    for (bool open = true; open;) {
        plumb_tensors *request;
        parcel reply = {0};
        plumb_error *err = plumb_tensors_new(&request), *unsent = NULL;
        if (!err)
            err = serve_one(&s, channel, request, &reply);
        else if (!channel_receive(channel, &(char){0}, 1, NULL)) /* Each reply takes a request. */
            open = false;
        parcel_free(&reply);
        open &= !err || plumb_error_code(err) != PLUMB_CRASHED;
        if (err && open) {
            parcel_add_text(&reply, "message", plumb_error_message(err));
            unsent =
                parcel_send(&reply, channel, (parcel_header){PARCEL_FAILED, plumb_error_code(err)});
        }
        /* To end instead would pass for a crash of the runtime, and so for a fault of the model. */
        if (unsent)
            parcel_send_excuse(channel, unsent);
        plumb_error_free(unsent);
        plumb_error_free(err);
        plumb_tensors_free(request);
    }
}
