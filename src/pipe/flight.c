/* One request's way through the graph. */
#include <math.h>

#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"
#include "pipe/pipe.h"

plumb_error *error_late(const flight *f)
{
    if (f->deadline < 0)
        return plumb_error_new(PLUMB_STOPPED, "its caller has gone");
    return plumb_error_new(PLUMB_TIMED_OUT, "its deadline passed before it could run; raise "
                                            "deadline_ms, or add instances");
}

static plumb_error *find_entry(plumb_pipe *pipe, const plumb_value *given, position **out)
{
    plumb_string name = plumb_value_bytes(given);
    const position_list *known = given ? &pipe->positions : &pipe->roots;
    buffer text = {0};
    for (size_t i = 0; i < known->count; i++) {
        *out = known->items[i];
        if (given ? strlen((*out)->name) == name.size &&
                        memcmp((*out)->name, name.data, name.size) == 0
                  : known->count == 1)
            return NULL;
    }
    buffer_puts(&text, given ? "there is no node named '" : "the request needs a node_name");
    text_printable(&text, name.data, MIN(name.size, 200));
    buffer_puts(&text, given ? "'; the roots are" : ", since there are several roots:");
    for (size_t i = 0; i < MIN(pipe->roots.count, 16); i++)
        buffer_printf(&text, "%s '%s'", i ? "," : "", pipe->roots.items[i]->name);
    return buffer_to_error(&text, PLUMB_NOT_FOUND);
}

static plumb_error *find_deadline(const position *entry, const plumb_value *given, double *out)
{
    plumb_value_kind kind = plumb_value_kind_of(given);
    double seconds = given ? plumb_value_real(given) / 1000 : entry->node->deadline;
    if (given && ((kind != PLUMB_VALUE_INTEGER && kind != PLUMB_VALUE_REAL) || !(seconds >= 0)))
        return error_wrong_value("deadline_ms", given, "a number that is not negative");
    *out = seconds > 0 ? clock_seconds() + seconds : INFINITY;
    return NULL;
}

static uint64_t mix_shapes(uint64_t hash, const plumb_value *value, bool inner)
{
    const plumb_tensor *tensor = plumb_value_tensor(value);
    for (int axis = -1; tensor && axis < tensor->rank; axis++)
        hash = (hash + 1 + (uint64_t)(axis < 0 ? -2 : tensor->dims[axis])) * 0x9e3779b97f4a7c15U;
    for (size_t i = 0; !inner && i < plumb_value_count(value); i++)
        hash = mix_shapes(hash, plumb_value_at(value, i), true);
    return hash;
}

static void find_group(job *j)
{
    if (j->at->node->joins_data)
        j->group = mix_shapes(0, plumb_request_get(&j->request, "data"), false);
}

plumb_error *flight_new(plumb_pipe *pipe, plumb_request *request, flight **out)
{
    position *entry;
    double deadline = 0;
    request_reset(request);
    if (!plumb_request_get(request, "data"))
        return plumb_error_new(PLUMB_NOT_FOUND, "the request has no 'data'");
    TRY(find_entry(pipe, plumb_request_get(request, "node_name"), &entry));
    TRY(find_deadline(entry, plumb_request_get(request, "deadline_ms"), &deadline));
    if (request->scheduling.deadline > 0)
        deadline = fmin(deadline, request->scheduling.deadline);
    const position_list *route = &entry->route;
    size_t jobs = route->items[route->count - 1]->index + 1 - entry->index;
    flight *f = memory_zeroed(1, sizeof *f + jobs * sizeof(job));
    if (!f)
        return error_no_memory();
    *f = (flight){.request = request, entry, deadline, .left = route->count};
    for (size_t i = 0; i < route->count; i++) {
        position *at = route->items[i];
        job *j = &f->jobs[at->index - entry->index];
        j->flight = f;
        j->at = at;
        j->request.scheduling.deadline = deadline;
        for (size_t k = 0; k < at->next.count; k++)
            f->jobs[at->next.items[k]->index - entry->index].pending++;
    }
    plumb_error *err = request_update(&f->jobs->request, request, NULL);
    if (err) {
        request_clear(&f->jobs->request);
        memory_free(f);
        return err;
    }
    f->jobs->request.scheduling = request->scheduling;
    f->jobs->request.scheduling.deadline = deadline;
    f->jobs->reached = true;
    find_group(f->jobs);
    f->jobs->group += request->scheduling.group;
    *out = f;
    return NULL;
}

/* NULL for a position that is not on its way. */
static job *job_at(flight *f, const position *at)
{
    return f->entry->reaches[at->index] ? &f->jobs[at->index - f->entry->index] : NULL;
}

static plumb_error *copy_pair(job *j, const map_pair *pair)
{
    const job *source = job_at(j->flight, pair->source);
    if (!source)
        return plumb_error_new(PLUMB_RUNTIME,
                               "map reads from '%s', which a request for '%s' does not pass",
                               pair->source->name, j->flight->entry->name);
    if (plumb_request_get(&source->request, pair->from))
        return request_copy_entry(&j->request, pair->to, &source->request, pair->from);
    plumb_string cause = request_cause(&source->request);
    return plumb_error_new(PLUMB_RUNTIME, "map finds no '%s' in '%s'%s%.*s", pair->from,
                           pair->source->name, cause.size ? ": " : "", (int)cause.size, cause.data);
}

static plumb_error *copy_reserved(plumb_request *to, const plumb_request *from)
{
    const char *key;
    for (size_t i = 0; (key = plumb_request_key(from, i)); i++)
        if (*key == '_' || strcmp(key, "context") == 0)
            TRY(request_copy_entry(to, key, from, key));
    return NULL;
}

static plumb_error *fill(job *j, bool maps)
{
    const position *at = j->at;
    for (size_t i = 0; i < at->previous.count; i++) {
        const job *before = job_at(j->flight, at->previous.items[i]);
        if (before)
            TRY(maps ? copy_reserved(&j->request, &before->request)
                     : request_update(&j->request, &before->request, NULL));
    }
    for (size_t i = 0; maps && i < at->map.count; i++)
        TRY(copy_pair(j, &at->map.items[i]));
    if (maps && !plumb_request_get(&j->request, "data"))
        return plumb_error_new(PLUMB_RUNTIME,
                               "map yields no 'data'; add a pair such as result:data");
    return NULL;
}

/* A skip that reaches it from before, or PLUMB_FILTER_RUN. */
static plumb_filter_choice inherited_skip(job *j)
{
    const position_list *previous = &j->at->previous;
    bool hangs = true;
    for (size_t i = 0; i < previous->count; i++) {
        const job *before = job_at(j->flight, previous->items[i]);
        hangs &= !before || before->choice == PLUMB_FILTER_SUBGRAPH_SKIP;
        if (before && before->choice == PLUMB_FILTER_SERIAL_SKIP && previous->count == 1 &&
            before->at->next.count == 1)
            return PLUMB_FILTER_SERIAL_SKIP;
    }
    return hangs ? PLUMB_FILTER_SUBGRAPH_SKIP : PLUMB_FILTER_RUN;
}

static void note_failure(job *j)
{
    job *none = NULL;
    if (j->request.error)
        atomic_compare_exchange_strong(&j->flight->failed, &none, j);
}

static void arrive(job *j)
{
    j->choice = PLUMB_FILTER_BREAK;
    j->reached = !j->flight->failed;
    for (size_t i = 0; i < j->at->previous.count; i++) {
        const job *before = job_at(j->flight, j->at->previous.items[i]);
        j->reached &= !before || before->choice != PLUMB_FILTER_BREAK;
    }
    if (!j->reached)
        return;
    plumb_filter_choice skip = inherited_skip(j);
    plumb_request_fail(&j->request, fill(j, j->at->map.count && skip == PLUMB_FILTER_RUN));
    if (!j->request.error)
        j->choice = skip == PLUMB_FILTER_RUN ? filter_apply(j->at->filter, &j->request) : skip;
    if (j->choice == PLUMB_FILTER_RUN)
        find_group(j);
    if (j->request.error)
        request_wrap_error(&j->request, "node", j->at->name);
}

void flight_advance(job *done, job_list *arrived)
{
    note_failure(done);
    for (size_t i = 0; i < done->at->next.count; i++) {
        job *j = job_at(done->flight, done->at->next.items[i]);
        if (--j->pending)
            continue;
        arrive(j);
        jobs_add(arrived, j);
        if (j->choice != PLUMB_FILTER_RUN)
            flight_advance(j, arrived);
    }
}

void flight_free(flight *f)
{
    for (size_t i = 0; i < f->entry->route.count; i++)
        request_clear(&job_at(f, f->entry->route.items[i])->request);
    memory_free(f);
}

void flight_refuse(flight *f, plumb_error *err)
{
    request_refuse(f->request, err);
    flight_free(f);
}

/* A branch that has left an entry alone must not undo what another has made of it. */
static plumb_error *gather_changes(const flight *f, const job *end, plumb_request *changes)
{
    for (size_t i = 0; i < end->request.count; i++) {
        const request_entry *entry = &end->request.entries[i];
        if (entry->value != plumb_request_get(f->request, entry->key))
            TRY(plumb_request_set(changes, entry->key, plumb_value_retain(entry->value)));
    }
    return NULL;
}

/* From the end of each branch, all of which must have a result. */
static plumb_error *answer(flight *f)
{
    const position_list *route = &f->entry->route;
    const job *wanting = NULL;
    plumb_request changes = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; i < route->count && !err; i++) {
        const job *j = job_at(f, route->items[i]);
        if (!j->reached || (j->choice != PLUMB_FILTER_BREAK && j->at->next.count))
            continue;
        err = route->count == 1 ? request_update(f->request, &j->request, "data")
                                : gather_changes(f, j, &changes);
        wanting = wanting || plumb_request_get(&j->request, "result") ? wanting : j;
    }
    err = err ? err : request_update(f->request, &changes, "data");
    request_clear(&changes);
    TRY(err);
    if (!wanting)
        return NULL;
    plumb_request_remove(f->request, "result");
    if (plumb_request_get(&wanting->request, "error"))
        return request_copy_entry(f->request, "error", &wanting->request, "error");
    request_fail_softly(f->request,
                        error_invalid("node '%s': a filter left it no result", wanting->at->name));
    return NULL;
}

void flight_land(flight *f)
{
    job *failed = f->failed;
    plumb_error *err = failed ? failed->request.error : answer(f);
    f->request->queue_s = f->queue_s;
    if (failed)
        failed->request.error = NULL;
    if (err)
        request_refuse(f->request, err);
    flight_free(f);
}
