/* Having other machines measure. A search asks for one measurement at a time, and may first say
 * which it is likely to want next. Those are made beside it, and wait until they are asked for. So
 * the search takes the same turns with any number of workers. */
#include <assert.h>

#include "engine/tune.h"
#include "format/base64.h"
#include "tune/search.h"

struct errand {
    work_order order;
    name_list files;
    const char *identity;
    work_reply *reply; /* NULL until it is made. */
};

static plumb_error *add_file(search *s, errand *e, const char *to, const char *from, bool may_link)
{
    size_t at = 0;
    TRY(to ? path_absolute(&s->pool, from, &from) : error_no_memory());
    while (at < e->files.count && strcmp(e->files.items[at], from) != 0)
        at++;
    TRY(at < e->files.count ? NULL : LIST_ADD(&s->pool, &e->files, from));
    return LIST_ADD(&s->pool, &e->order.files, (placed_file){to, NULL, at, may_link});
}

static plumb_error *sign(search *s, errand *e)
{
    buffer text = {0};
    e->order.version = PLUMB_VERSION;
    order_to_json(&e->order, &text);
    json_add_strings(&text, names_of(&e->files));
    return (e->identity = buffer_finish(&text, &s->pool)) ? NULL : error_no_memory();
}

static plumb_error *add_repository(search *s, errand *e, const setting *at, bool is_final)
{
    deployment how;
    file_list files;
    TRY(deployment_of(s, at, !is_final, &how));
    how.timing_cache = ORDER_FOLDER "/" ORDER_TIMINGS;
    TRY(subject_list_files(&s->pool, s->subject, &how, ORDER_FOLDER "/" ORDER_REPOSITORY, &files));
    for (const carried_file *f = files.items; f < files.items + files.count; f++) {
        const char *to = arena_printf(&s->pool, ORDER_REPOSITORY "/%s", f->to);
        const char *text = f->text.size ? arena_text(&s->pool, f->text.data, f->text.size) : "";
        TRY(f->from      ? add_file(s, e, to, f->from, f->may_link)
            : to && text ? LIST_ADD(&s->pool, &e->order.files, (placed_file){to, text})
                         : error_no_memory());
    }
    return NULL;
}

plumb_error *errand_of_server(search *s, const setting *at, bool is_final, const stand_plan *plan,
                              errand **out)
{
    TRY(ARENA_NEW(&s->pool, *out, 1));
    errand *e = *out;
    e->order =
        (work_order){.kind = plan->doors.items->rows ? WORK_TRIAL : WORK_LONE, .plan = *plan};
    if (!s->samples_file) {
        const char *path = arena_printf(&s->pool, "%s/" ORDER_SAMPLES, s->scratch);
        TRY(path ? order_save_samples(plan, path) : error_no_memory());
        s->samples_file = path;
    }
    TRY(add_file(s, e, ORDER_SAMPLES, s->samples_file, true));
    TRY(add_repository(s, e, at, is_final));
    TRY(order_add_rules(&s->pool, &e->order));
    return sign(s, e);
}

plumb_error *errand_of_probe(search *s, const plumb_model *graph, const child_order *order,
                             errand **out)
{
    option_list data;
    TRY(ARENA_NEW(&s->pool, *out, 1));
    errand *e = *out;
    e->order = (work_order){
        .kind = WORK_PROBE,
        .plan = {.timeout_s = s->brief->timeout_s, s->brief->monitoring_s},
        .model = arena_printf(&s->pool, "model/%s", path_name(graph->path)),
        arena_string(&s->pool, order->runner),
        order->crowd,
        order->tuned_rows,
        order->most_rows,
        order->longest_s,
    };
    TRY(e->order.runner ? add_file(s, e, e->order.model, graph->path, true) : error_no_memory());
    TRY(model_data_files(&s->pool, graph, &data));
    for (size_t i = 0; i < data.count; i++)
        TRY(add_file(s, e, arena_printf(&s->pool, "model/%s", data.items[i].key),
                     data.items[i].value, true));
    TRY(add_file(s, e, ORDER_INPUTS, order->inputs, true));
    return sign(s, e);
}

static errand *find_like(const search *s, const errand *e)
{
    for (size_t i = 0; i < s->errands.count; i++)
        if (strcmp(s->errands.items[i]->identity, e->identity) == 0)
            return s->errands.items[i];
    return NULL;
}

bool errands_have_room(const search *s)
{
    size_t waiting = 1;
    for (size_t i = 0; i < s->errands.count; i++)
        waiting += !s->errands.items[i]->reply;
    return s->workers && waiting < s->workers->count;
}

plumb_error *errand_foresee(search *s, errand *e)
{
    return find_like(s, e) ? NULL : LIST_ADD(&s->pool, &s->errands, e);
}

/* Each machine may have timed other layers. */
static plumb_error *merge_timings(search *s, const char *text)
{
    const char *path = arena_printf(&s->pool, "%s/" ORDER_TIMINGS, s->scratch);
    tuning all = {0};
    TRY(path ? file_save(path, text, strlen(text)) : error_no_memory());
    plumb_error *err = timing_cache_load(&all, s->timing_cache);
    err = err ? err : timing_cache_load(&all, path);
    err = err ? err : timing_cache_save(&all, s->timing_cache);
    arena_free(&all.pool);
    return err;
}

static bool is_whole(const work_order *order, const work_reply *r)
{
    size_t doors = order->plan.doors.count;
    if (order->kind == WORK_PROBE && r->curve.costs.count)
        return r->answers;
    return r->fault || (order->kind == WORK_LONE && r->lone.count == doors) ||
           (order->kind == WORK_TRIAL && r->point &&
            r->point->part_count == (doors > 1 ? doors : 0));
}

static plumb_error *take_reply(search *s, errand *e, const char *text)
{
    const plumb_machine *kind = s->workers->machine;
    TRY(ARENA_NEW(&s->pool, e->reply, 1));
    const work_reply *r = e->reply;
    TRY(reply_from_text(&s->pool, text, e->reply));
    if (!is_whole(&e->order, r))
        return error_invalid("a worker's reply is not to its measurement; keep them in order");
    if (strcmp(r->machine, kind->description) != 0 || strcmp(r->software, kind->software) != 0)
        return error_invalid("the search is for '%s', and a measurement was made on '%s'%s; only "
                             "like machines are compared, so give it workers of one kind",
                             kind->description, r->machine,
                             strcmp(r->machine, kind->description) == 0
                                 ? " with other builds of Plumb or its runtimes"
                                 : "");
    bool is_new = r->timings && (!e->order.timings || strcmp(r->timings, e->order.timings) != 0);
    return is_new ? merge_timings(s, r->timings) : NULL;
}

static plumb_error *dispatch(search *s, arena *pool, errand *const *batch, size_t count)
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
static plumb_error *make_all(search *s, arena *pool, errand *first)
{
    LIST(errand *) batch = {0};
    size_t crashed = 0;
    TRY(LIST_ADD(pool, &batch, first));
    for (size_t i = 0; i < s->errands.count; i++)
        if (!s->errands.items[i]->reply && s->errands.items[i] != first)
            TRY(LIST_ADD(pool, &batch, s->errands.items[i]));
    TRY(dispatch(s, pool, batch.items, batch.count));
    for (size_t i = 0; i < batch.count; i++) {
        const work_reply *r = batch.items[i]->reply;
        if (r->fault ? r->code == PLUMB_CRASHED || r->code == PLUMB_IO
                     : r->point && r->point->errors)
            batch.items[crashed++] = batch.items[i];
    }
    return crashed ? dispatch(s, pool, batch.items, crashed) : NULL;
}

plumb_error *errand_finish(search *s, errand *e, const work_reply **out, plumb_error **fault)
{
    arena pool = {0};
    size_t kept = 0;
    e = find_like(s, e) ? find_like(s, e) : e;
    plumb_error *err = e->reply ? NULL : make_all(s, &pool, e);
    arena_free(&pool);
    for (size_t i = 0; i < s->errands.count; i++)
        if (s->errands.items[i]->reply && s->errands.items[i] != e)
            s->errands.items[kept++] = s->errands.items[i];
    s->errands.count = kept;
    TRY(err);
    const work_reply *r = *out = e->reply;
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
