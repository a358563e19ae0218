/* Taking a batch through the stages of a chain. */
#include "base/memory.h"
#include "pipe/chain.h"

static void run_alone(const chain *c, plumb_request *request)
{
    plumb_request_fail(request, c->stage->run(c->state, &request, 1));
}

/* After a failure, each request is as it was. */
static plumb_error *run_or_undo(const chain *c, plumb_request *const *requests, size_t count)
{
    plumb_request *before = memory_zeroed(count, sizeof *before);
    plumb_error *err = NULL;
    if (!before)
        return error_no_memory();
    for (size_t i = 0; i < count && !err; i++) {
        before[i].scheduling = requests[i]->scheduling;
        err = request_update(&before[i], requests[i], NULL);
    }
    bool undoes = !err && (err = c->stage->run(c->state, requests, count));
    for (size_t i = 0; i < count; i++) {
        request_clear(undoes ? requests[i] : &before[i]);
        if (undoes)
            *requests[i] = before[i];
    }
    memory_free(before);
    return err;
}

/* If the batch fails, each request is run alone, so that only a bad one fails. */
static void run_together(const chain *c, plumb_request *const *requests, size_t count)
{
    plumb_error *err = requests[0]->scheduling.needs_no_undo
                           ? c->stage->run(c->state, requests, count)
                           : run_or_undo(c, requests, count);
    for (size_t i = 0; err && i < count; i++)
        run_alone(c, requests[i]);
    plumb_error_free(err);
}

static void run_stage(const chain *c, plumb_request *const *requests, size_t count)
{
    for (size_t i = 0; i < count; i++)
        request_reset(requests[i]);
    for (size_t done = 0; done < count; done += c->max) {
        if (MIN(c->max, count - done) == 1)
            run_alone(c, requests[done]);
        else
            run_together(c, requests + done, MIN(c->max, count - done));
    }
    for (size_t i = 0; i < count; i++)
        request_wrap_error(requests[i], "stage", c->stage->name);
}

typedef struct {
    plumb_value *data; /* As it came. */
    bool ended;
} progress;

static void run_parts(const chain *c, plumb_request *const *requests, size_t count, progress *each,
                      plumb_request **chosen)
{
    for (size_t i = 0; i < count; i++)
        each[i].data = plumb_value_retain(plumb_request_get(requests[i], "data"));
    for (size_t p = 0; p < c->parts.count; p++) {
        const chain *part = c->parts.items[p];
        size_t taken = 0;
        for (size_t i = 0; i < count; i++) {
            if (each[i].ended || requests[i]->error)
                continue;
            plumb_filter_choice choice =
                part->filter ? filter_apply(part->filter, requests[i]) : PLUMB_FILTER_RUN;
            each[i].ended = choice != PLUMB_FILTER_RUN && choice != PLUMB_FILTER_SKIP;
            if (choice == PLUMB_FILTER_RUN)
                chosen[taken++] = requests[i];
        }
        if (taken)
            chain_run(part, chosen, taken);
    }
    /* A fallback that comes next must find the data, and not some stage's result. */
    for (size_t i = 0; i < count; i++)
        if (each[i].data)
            plumb_request_fail(requests[i], plumb_request_set(requests[i], "data", each[i].data));
}

void chain_run(const chain *c, plumb_request *const *requests, size_t count)
{
    while (c->parts.count == 1)
        c = c->parts.items[0];
    if (c->stage) {
        run_stage(c, requests, count);
        return;
    }
    progress *each = memory_zeroed(count, sizeof *each + sizeof(plumb_request *));
    if (each)
        run_parts(c, requests, count, each, (plumb_request **)(each + count));
    for (size_t i = 0; !each && i < count; i++)
        plumb_request_fail(requests[i], error_no_memory());
    memory_free(each);
}
