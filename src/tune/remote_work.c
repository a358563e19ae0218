/* Making one measurement for a search that runs on another machine. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "format/base64.h"
#include "tune/order.h"

typedef struct {
    arena pool;
    const char *folder;
    work_order order;
    work_reply reply;
    plumb_machine machine;
} remote_work;

static plumb_error *path_of(remote_work *w, const char *name, const char **out)
{
    if (!*name || strstr(name, "/../") || span_starts(span_of(name), "../"))
        return error_invalid("the order has the file '%.200s', which is outside its folder", name);
    return (*out = arena_printf(&w->pool, "%s/%s", w->folder, name)) ? NULL : error_no_memory();
}

static plumb_error *localize(remote_work *w, const char *text, const char **out)
{
    buffer local = {0};
    for (const char *at; (at = strstr(text, ORDER_FOLDER "/")); text = at + strlen(ORDER_FOLDER)) {
        buffer_add(&local, text, (size_t)(at - text));
        buffer_puts(&local, w->folder);
    }
    buffer_puts(&local, text);
    return (*out = buffer_finish(&local, &w->pool)) ? NULL : error_no_memory();
}

/* The links are hard, since a symbolic one to weights is followed only into the model's folder. */
static plumb_error *place(remote_work *w, const placed_file *file, plumb_names given)
{
    char inner[PATH_MAX];
    const char *path = NULL, *text;
    TRY(path_of(w, file->to, &path));
    path_folder(path, inner);
    TRY(path_make_folders(inner));
    if (file->text) {
        TRY(localize(w, file->text, &text));
        return file_save(path, text, strlen(text));
    }
    if (file->file >= given.count)
        return error_invalid("the order needs more than the %zu files that came with it",
                             given.count);
    const char *from = given.items[file->file];
    if (access(path, F_OK) == 0 ||
        (file->may_link && linkat(AT_FDCWD, from, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0))
        return NULL;
    return file_copy(from, path);
}

/* Takes the error, and returns it only if it is no fault of the setting. */
static plumb_error *note_fault(remote_work *w, plumb_error *fault)
{
    if (!fault || is_fatal(fault))
        return fault;
    w->reply.code = (int)plumb_error_code(fault);
    w->reply.fault = arena_string(&w->pool, plumb_error_message(fault));
    plumb_error_free(fault);
    return w->reply.fault ? NULL : error_no_memory();
}

static plumb_error *encode_answers(remote_work *w, const char *path)
{
    base64_encoder encoder = {0};
    const char *encoded = NULL;
    blob *file;
    TRY(path_of(w, "answers.base64", &encoded));
    TRY(blob_open(path, &file));
    TRY(blob_keep(&w->pool, file));
    TRY(writer_open(encoded, &encoder.file));
    base64_take(&encoder, blob_span(file));
    base64_finish(&encoder);
    plumb_error *err = writer_commit(encoder.file);
    writer_free(encoder.file);
    return err ? err : text_of_file(&w->pool, encoded, &w->reply.answers);
}

static plumb_error *run_probe(remote_work *w)
{
    const work_order *o = &w->order;
    child_request request = {CHILD_PROBE, .crowd = o->crowd, o->tuned_rows, o->most_rows,
                             o->longest_s};
    const char *model = NULL, *runner;
    TRY(path_of(w, o->model, &model));
    TRY(localize(w, o->runner, &runner));
    snprintf(request.path, sizeof request.path, "%s", model);
    snprintf(request.inputs, sizeof request.inputs, "%s/" ORDER_INPUTS, w->folder);
    snprintf(request.outputs, sizeof request.outputs, "%s/outputs.npz", w->folder);
    snprintf(request.runner, sizeof request.runner, "%s", runner);
    TRY(note_fault(w, child_find_costs(&request, o->plan.timeout_s, o->plan.stop, NULL, &w->pool,
                                       &w->reply.curve)));
    return w->reply.curve.costs.count ? encode_answers(w, request.outputs) : NULL;
}

static plumb_error *use_server(remote_work *w, arena *running, const char *repository)
{
    const load_plan *plan = &w->order.plan;
    trial_server server;
    TRY(trial_server_open(running, plan, repository, &server));
    w->reply.has_started = true;
    if (w->order.kind == WORK_TRIAL)
        return trial_server_measure(&server, plan, &w->pool, &w->reply.point);
    TRY(child_explain(server.child,
                      trial_server_time_lone(&server, plan, &w->pool, &w->reply.lone.items)));
    w->reply.lone.count = plan->endpoints.count;
    return NULL;
}

static plumb_error *run_server(remote_work *w)
{
    const char *samples = NULL, *repository = NULL;
    arena running = {0};
    TRY(path_of(w, ORDER_SAMPLES, &samples));
    TRY(path_of(w, ORDER_REPOSITORY, &repository));
    TRY(order_restore_endpoints(&w->pool, &w->order, samples));
    plumb_error *fault = use_server(w, &running, repository);
    arena_free(&running);
    return note_fault(w, fault);
}

static plumb_error *make(remote_work *w, const plumb_measurement *given, const volatile int *stop,
                         buffer *out)
{
    const char *timings = NULL;
    TRY(order_from_text(&w->pool, given->order, &w->order));
    w->order.plan.stop = stop;
    TRY(plumb_machine_describe(&w->machine));
    TRY(scratch_new(&w->pool, &w->folder));
    TRY(path_absolute(&w->pool, w->folder, &w->folder));
    TRY(path_of(w, ORDER_TIMINGS, &timings));
    for (size_t i = 0; i < w->order.files.count; i++)
        TRY(place(w, &w->order.files.items[i], given->files));
    if (w->order.timings)
        TRY(file_save(timings, w->order.timings, strlen(w->order.timings)));
    TRY(w->order.kind == WORK_PROBE ? run_probe(w) : run_server(w));
    TRY(text_of_file(&w->pool, timings, &w->reply.timings));
    w->reply.machine = w->machine.description;
    w->reply.software = w->machine.software;
    reply_to_json(&w->reply, out);
    return buffer_error(out);
}

plumb_error *plumb_measurement_make(const plumb_measurement *measurement, const volatile int *stop,
                                    char **out)
{
    remote_work w = {0};
    buffer text = {0};
    plumb_error *err = make(&w, measurement, stop, &text);
    arena_free(&w.pool);
    if (err)
        buffer_free(&text);
    *out = text.data;
    return err;
}
