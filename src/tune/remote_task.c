/* Having other machines measure. A search asks for one measurement at a time, and may first say
 * which it is likely to want next. Those are made beside it, and wait until they are asked for. So
 * the search takes the same turns with any number of workers. */
#include <assert.h>

#include "format/base64.h"
#include "format/timing_cache.h"
#include "tune/search.h"

struct remote_task {
    work_order order;
    name_list files;
    const char *identity;
    work_reply *reply; /* NULL until it is made. */
};

static plumb_error *add_file(search *s, remote_task *task, const char *to, const char *from,
                             bool may_link)
{
    size_t at = 0;
    TRY(to ? path_absolute(&s->pool, from, &from) : error_no_memory());
    while (at < task->files.count && strcmp(task->files.items[at], from) != 0)
        at++;
    TRY(at < task->files.count ? NULL : LIST_ADD(&s->pool, &task->files, from));
    return LIST_ADD(&s->pool, &task->order.files, (placed_file){to, NULL, at, may_link});
}

static plumb_error *sign(search *s, remote_task *task)
{
    buffer text = {0};
    task->order.version = PLUMB_VERSION;
    order_to_json(&task->order, &text);
    json_add_strings(&text, names_of(&task->files));
    return (task->identity = buffer_finish(&text, &s->pool)) ? NULL : error_no_memory();
}

static plumb_error *add_repository(search *s, remote_task *task, const setting *at, bool is_final)
{
    deployment how;
    file_list files;
    TRY(deployment_of(s, at, !is_final, &how));
    how.timing_cache = ORDER_FOLDER "/" ORDER_TIMINGS;
    TRY(model_set_list_files(&s->pool, s->set, &how, ORDER_FOLDER "/" ORDER_REPOSITORY, &files));
    for (const carried_file *f = files.items; f < files.items + files.count; f++) {
        const char *to = arena_printf(&s->pool, ORDER_REPOSITORY "/%s", f->to);
        const char *text = f->text.size ? arena_text(&s->pool, f->text.data, f->text.size) : "";
        TRY(f->from      ? add_file(s, task, to, f->from, f->may_link)
            : to && text ? LIST_ADD(&s->pool, &task->order.files, (placed_file){to, text})
                         : error_no_memory());
    }
    return NULL;
}

plumb_error *remote_task_of_server(search *s, const setting *at, bool is_final,
                                   const load_plan *plan, remote_task **out)
{
    TRY(ARENA_NEW(&s->pool, *out, 1));
    remote_task *task = *out;
    task->order =
        (work_order){.kind = plan->endpoints.items->rows ? WORK_TRIAL : WORK_LONE, .plan = *plan};
    if (!s->samples_file) {
        const char *path = arena_printf(&s->pool, "%s/" ORDER_SAMPLES, s->scratch);
        TRY(path ? order_save_samples(plan, path) : error_no_memory());
        s->samples_file = path;
    }
    TRY(add_file(s, task, ORDER_SAMPLES, s->samples_file, true));
    TRY(add_repository(s, task, at, is_final));
    TRY(order_add_rules(&s->pool, &task->order));
    return sign(s, task);
}

plumb_error *remote_task_of_probe(search *s, const plumb_model *graph, const child_request *request,
                                  remote_task **out)
{
    option_list data;
    TRY(ARENA_NEW(&s->pool, *out, 1));
    remote_task *task = *out;
    task->order = (work_order){
        .kind = WORK_PROBE,
        .plan = {.timeout_s = s->params->timeout_s, s->params->monitoring_s},
        .model = arena_printf(&s->pool, "model/%s", path_name(graph->path)),
        arena_string(&s->pool, request->runner),
        request->crowd,
        request->tuned_rows,
        request->most_rows,
        request->longest_s,
    };
    TRY(task->order.runner ? add_file(s, task, task->order.model, graph->path, true)
                           : error_no_memory());
    TRY(model_data_files(&s->pool, graph, &data));
    for (size_t i = 0; i < data.count; i++)
        TRY(add_file(s, task, arena_printf(&s->pool, "model/%s", data.items[i].key),
                     data.items[i].value, true));
    TRY(add_file(s, task, ORDER_INPUTS, request->inputs, true));
    return sign(s, task);
}

static remote_task *find_like(const search *s, const remote_task *task)
{
    for (size_t i = 0; i < s->tasks.count; i++)
        if (strcmp(s->tasks.items[i]->identity, task->identity) == 0)
            return s->tasks.items[i];
    return NULL;
}

bool workers_have_room(const search *s)
{
    size_t waiting = 1;
    for (size_t i = 0; i < s->tasks.count; i++)
        waiting += !s->tasks.items[i]->reply;
    return s->workers && waiting < s->workers->count;
}

plumb_error *remote_task_prefetch(search *s, remote_task *task)
{
    return find_like(s, task) ? NULL : LIST_ADD(&s->pool, &s->tasks, task);
}

/* Each machine may have timed other layers. */
static plumb_error *merge_timings(search *s, const char *text)
{
    const char *path = arena_printf(&s->pool, "%s/" ORDER_TIMINGS, s->scratch);
    arena pool = {0};
    timing_cache all = {0};
    TRY(path ? file_save(path, text, strlen(text)) : error_no_memory());
    plumb_error *err = timing_cache_load(&pool, &all, s->timing_cache);
    err = err ? err : timing_cache_load(&pool, &all, path);
    err = err ? err : timing_cache_save(&pool, &all, s->timing_cache);
    arena_free(&pool);
    return err;
}

static bool is_whole(const work_order *order, const work_reply *r)
{
    size_t endpoints = order->plan.endpoints.count;
    if (order->kind == WORK_PROBE && r->curve.costs.count)
        return r->answers;
    return r->fault || (order->kind == WORK_LONE && r->lone.count == endpoints) ||
           (order->kind == WORK_TRIAL && r->point &&
            r->point->part_count == (endpoints > 1 ? endpoints : 0));
}

static plumb_error *take_reply(search *s, remote_task *task, const char *text)
{
    const plumb_machine *kind = s->workers->machine;
    TRY(ARENA_NEW(&s->pool, task->reply, 1));
    const work_reply *r = task->reply;
    TRY(reply_from_text(&s->pool, text, task->reply));
    if (!is_whole(&task->order, r))
        return error_invalid("a worker's reply is not to its measurement; keep them in order");
    if (strcmp(r->machine, kind->description) != 0 || strcmp(r->software, kind->software) != 0)
        return error_invalid("the search is for '%s', and a measurement was made on '%s'%s; only "
                             "like machines are compared, so give it workers of one kind",
                             kind->description, r->machine,
                             strcmp(r->machine, kind->description) == 0
                                 ? " with other builds of Plumb or its runtimes"
                                 : "");
    bool is_new =
        r->timings && (!task->order.timings || strcmp(r->timings, task->order.timings) != 0);
    return is_new ? merge_timings(s, r->timings) : NULL;
}

static plumb_error *dispatch(search *s, arena *pool, remote_task *const *batch, size_t count)
{
    plumb_measurement *measurements;
    const char **replies, *timings;
    TRY(error_if_stopped(s->options->stop));
    TRY(ARENA_NEW(pool, measurements, count));
    TRY(ARENA_NEW(pool, replies, count));
    TRY(text_of_file(pool, s->timing_cache, &timings));
    for (size_t i = 0; i < count; i++) {
        buffer text = {0};
        batch[i]->order.timings = timings;
        order_to_json(&batch[i]->order, &text);
        measurements[i].files = names_of(&batch[i]->files);
        if (!(measurements[i].order = buffer_finish(&text, pool)))
            return error_no_memory();
    }
    observe_progress(s->options->observer, "Measuring", 0, 0);
    TRY(s->workers->measure(s->workers->context, measurements, count, replies));
    for (size_t i = 0; i < count; i++)
        TRY(take_reply(s, batch[i], replies[i]));
    return NULL;
}

/* When a machine goes down, its server may die first and look like a setting that crashes. So a
 * crash counts only if it happens again. */
static plumb_error *make_all(search *s, arena *pool, remote_task *first)
{
    LIST(remote_task *) batch = {0};
    size_t crashed = 0;
    TRY(LIST_ADD(pool, &batch, first));
    for (size_t i = 0; i < s->tasks.count; i++)
        if (!s->tasks.items[i]->reply && s->tasks.items[i] != first)
            TRY(LIST_ADD(pool, &batch, s->tasks.items[i]));
    TRY(dispatch(s, pool, batch.items, batch.count));
    for (size_t i = 0; i < batch.count; i++) {
        const work_reply *r = batch.items[i]->reply;
        if (r->fault ? r->code == PLUMB_CRASHED || r->code == PLUMB_IO
                     : r->point && r->point->errors)
            batch.items[crashed++] = batch.items[i];
    }
    return crashed ? dispatch(s, pool, batch.items, crashed) : NULL;
}

plumb_error *remote_task_finish(search *s, remote_task *task, const work_reply **out,
                                plumb_error **fault)
{
    arena pool = {0};
    size_t kept = 0;
    task = find_like(s, task) ? find_like(s, task) : task;
    plumb_error *err = task->reply ? NULL : make_all(s, &pool, task);
    arena_free(&pool);
    for (size_t i = 0; i < s->tasks.count; i++)
        if (s->tasks.items[i]->reply && s->tasks.items[i] != task)
            s->tasks.items[kept++] = s->tasks.items[i];
    s->tasks.count = kept;
    TRY(err);
    const work_reply *r = *out = task->reply;
    assert(r);
    *fault = r->fault ? plumb_error_new((plumb_code)r->code, "%s", r->fault) : NULL;
    return NULL;
}

plumb_error *reply_save_answers(arena *pool, const work_reply *made, const char *path)
{
    span bytes;
    TRY(base64_decode(pool, span_of(made->answers), &bytes));
    return file_save(path, bytes.data, bytes.size);
}
