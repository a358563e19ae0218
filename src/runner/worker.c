#include "runner/worker.h"

#include <pthread.h>

#include "base/mappings.h"
#include "base/process.h"
#include "runner/locate.h"
#include "runner/worker_message.h"

struct worker {
    process process;
    plumb_runner_options options;
    pthread_mutex_t turn;
};

/* Lets malloc ask for huge pages. A runtime that keeps every tensor spends a third of its time on
 * page faults without them. */
#define WORKER_TUNING "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
/* malloc does not poison the small blocks that it takes from a thread's cache. */
#define POISON_TUNING "GLIBC_TUNABLES=glibc.malloc.tcache_count=0"

static plumb_error *report_end(worker *child, plumb_code code, const char *task)
{
    buffer text = {0}, printed = {0};
    /* A runtime may have closed the channel and lived on. */
    for (int tries = 0; code == PLUMB_CRASHED && tries < 200 && !process_has_ended(&child->process);
         tries++)
        clock_sleep(0.005);
    process_stop(&child->process);
    TRY(error_if_stopped(child->options.stop));
    TRY(mappings_check());
    if (code == PLUMB_TIMED_OUT) {
        buffer_printf(
            &text, "the runtime was stopped after %g s of %s; raise --timeout if it needs longer",
            child->options.timeout_s, task);
    } else {
        buffer_printf(&text, "the runtime crashed while %s (", task);
        process_describe_end(&child->process, &text);
        buffer_puts(&text, "); try another version of it with library=PATH");
    }
    process_take_output(&child->process, &printed);
    if (printed.size)
        buffer_printf(&text, ". It printed:\n%s", printed.data);
    buffer_free(&printed);
    return buffer_to_error(&text, code);
}

static bool wait_for_reply(worker *child, const char *task)
{
    const double limit = child->options.timeout_s, tick = limit > 0 ? MIN(0.2, limit) : 0.2;
    countdown left = countdown_start(limit);
    while (!process_poll(&child->process, tick)) {
        if (countdown_is_over(&left) || (child->options.stop && *child->options.stop))
            return false;
        observe_progress(child->options.observer, task, 0, 0);
    }
    return true;
}

static plumb_error *ask(worker *child, worker_message_kind kind, worker_message *request,
                        plumb_tensors *reply)
{
    static const char *const tasks[] = {"starting", "loading the model", "running the model"};
    static const char *const titles[] = {"Starting the runtime", "Loading the model", "Running"};
    worker_message_header header = {kind};
    buffer printed = {0};
    if (child->process.ended) {
        worker_message_free(request);
        return plumb_error_new(PLUMB_CRASHED,
                               "the runtime's process has ended; open the runner again");
    }
    TRY(worker_message_send(request, child->process.channel, header));
    if (!wait_for_reply(child, titles[kind]))
        return report_end(child, PLUMB_TIMED_OUT, tasks[kind]);
    plumb_error *err = worker_message_receive(child->process.channel, &header, reply);
    if (err && plumb_error_code(err) == PLUMB_CRASHED) {
        plumb_error_free(err);
        return report_end(child, PLUMB_CRASHED, tasks[kind]);
    }
    TRY(err);
    process_take_output(&child->process, &printed);
    if (printed.size)
        observe_log(child->options.observer, PLUMB_LOG_DETAIL, "The runtime printed:\n%s",
                    printed.data);
    buffer_free(&printed);
    reply->seconds = header.seconds;
    if (header.kind == WORKER_DONE)
        return NULL;
    TRY(mappings_check());
    const char *message = worker_message_text(reply, "message");
    return message ? plumb_error_new(header.code, "%s", message) : error_no_memory();
}

static void release_worker(void *object)
{
    worker *child = object;
    process_free(&child->process);
    pthread_mutex_destroy(&child->turn);
}

plumb_error *worker_start(arena *pool, const char *module_path, const char *library,
                          const plumb_runner_options *options, bool poisoned,
                          plumb_runtime_info *info, worker **out)
{
    const char *argv[2] = {0}, *guard = NULL;
    worker_message request = {0};
    plumb_tensors *reply;
    worker *child;
    TRY(worker_locate(pool, &argv[0]));
    if (poisoned)
        TRY(guard_locate(pool, &guard));
    TRY(ARENA_NEW(pool, child, 1));
    *child = (worker){.options = *options, .turn = PTHREAD_MUTEX_INITIALIZER};
    TRY(arena_own(pool, release_worker, child));
    TRY(process_start(argv, true, poisoned ? POISON_TUNING : WORKER_TUNING, &child->process));
    TRY(tensors_new_in(pool, &reply));
    worker_message_add_text(&request, "module", module_path);
    worker_message_add_text(&request, "library", library);
    worker_message_add_text(&request, "guard", guard);
    TRY(ask(child, WORKER_OPEN, &request, reply));
    *info = (plumb_runtime_info){
        sizeof *info, worker_message_text(reply, "version"), worker_message_text(reply, "devices"),
        worker_message_text(reply, "warning"), worker_message_text(reply, "needs_file") != NULL};
    *out = child;
    return NULL;
}

bool worker_reuse(worker *child, const plumb_runner_options *options)
{
    child->options = *options;
    return !process_has_ended(&child->process);
}

static plumb_error *send_load(arena *pool, worker *child, const plumb_load_request *request)
{
    name_list keys = {0}, values = {0};
    plumb_tensors *reply;
    worker_message sent = {0};
    TRY(tensors_new_in(pool, &reply));
    for (size_t i = 0; i < request->option_count; i++) {
        TRY(LIST_ADD(pool, &keys, request->options[i].key));
        TRY(LIST_ADD(pool, &values, request->options[i].value));
    }
    worker_message_add(&sent,
                       &(plumb_view){"graph", PLUMB_UINT8, 1,
                                     &(int64_t){(int64_t)request->graph_size}, request->graph});
    worker_message_add(&sent, &(plumb_view){"threads", PLUMB_INT32, 0, NULL, &request->threads});
    worker_message_add_text(&sent, "data_dir", request->data_dir);
    worker_message_add_text(&sent, "path", request->path);
    worker_message_add_names(&sent, "inputs", request->inputs);
    worker_message_add_names(&sent, "outputs", request->outputs);
    worker_message_add_names(&sent, "keys", names_of(&keys));
    worker_message_add_names(&sent, "values", names_of(&values));
    return ask(child, WORKER_LOAD, &sent, reply);
}

plumb_error *worker_load(worker *child, const plumb_load_request *request)
{
    arena pool = {0};
    plumb_error *err = send_load(&pool, child, request);
    arena_free(&pool);
    return err;
}

plumb_error *worker_run(void *context, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    worker *child = context;
    worker_message request = {0};
    for (size_t i = 0; i < inputs->names.count && !request.err; i++) {
        plumb_view view;
        request.err = tensor_to_view(inputs->names.items[i], inputs->values.items[i], &view);
        worker_message_add(&request, &view);
    }
    pthread_mutex_lock(&child->turn);
    plumb_error *err = ask(child, WORKER_RUN, &request, outputs);
    pthread_mutex_unlock(&child->turn);
    return err;
}
