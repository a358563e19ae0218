/* The stages that compute nothing: Identity and its like, and those that call another graph. */
#include "base/memory.h"
#include "pipe/pipe.h"

/* The first number of this instance's `max`. */
static plumb_error *read_max(arena *pool, plumb_stage_setup *setup)
{
    const char *text = plumb_stage_option(setup, "max");
    int64_t max = 1;
    if (!text)
        return NULL;
    TRY(setting_part(pool, text, ';', setup->instance, &text));
    TRY(setting_part(pool, text, ',', 0, &text));
    TRY(setting_part(pool, text, 'x', 0, &text));
    TRY(setting_to_integer("max", text, 1, PLUMB_MAX_BATCH, &max));
    setup->max = (size_t)max;
    return NULL;
}

static plumb_error *identity_open(void *pipe, plumb_stage_setup *setup, void **out)
{
    (void)out;
    return read_max(&((plumb_pipe *)pipe)->pool, setup);
}

static plumb_error *identity_run(void *state, plumb_request *const *requests, size_t count)
{
    (void)state;
    for (size_t i = 0; i < count; i++)
        TRY(request_copy_entry(requests[i], "result", requests[i], "data"));
    return NULL;
}

typedef struct {
    plumb_pipe *pipe;
    const char *root;
    name_list split, merge; /* Empty for Jump. */
} jump;

static plumb_error *jump_open(void *context, plumb_stage_setup *setup, void **out)
{
    plumb_pipe *pipe = context;
    jump *j;
    TRY(ARENA_NEW(&pipe->pool, j, 1));
    *j = (jump){pipe, plumb_stage_option(setup, "jump")};
    *out = j;
    if (!j->root)
        return error_invalid("it needs the key `jump`, which names another root");
    TRY(read_max(&pipe->pool, setup));
    return setup->first ? NULL : graph_add_jump(pipe, setup->node, j->root);
}

static plumb_error *map_reduce_open(void *context, plumb_stage_setup *setup, void **out)
{
    const char *split = plumb_stage_option(setup, "split");
    const char *merge = plumb_stage_option(setup, "merge");
    TRY(jump_open(context, setup, out));
    jump *j = *out;
    TRY(setting_split(&j->pipe->pool, split ? split : "data", ',', &j->split));
    TRY(setting_split(&j->pipe->pool, merge ? merge : "result", ',', &j->merge));
    for (size_t i = 0; i < j->merge.count; i++)
        if (strcmp(j->merge.items[i], "result") == 0)
            return NULL;
    return error_invalid("merge is '%s', and must name result too", merge);
}

/* How many requests it makes of one. */
static plumb_error *count_parts(const jump *j, const plumb_request *request, size_t *out)
{
    *out = 1;
    for (size_t i = 0; i < j->split.count; i++) {
        const plumb_value *list = plumb_request_get(request, j->split.items[i]);
        if (plumb_value_kind_of(list) != PLUMB_VALUE_LIST || (i && plumb_value_count(list) != *out))
            return error_wrong_value(j->split.items[i], list,
                                     i ? "a list as long as the first" : "a list");
        *out = plumb_value_count(list);
    }
    return NULL;
}

static plumb_error *make_part(const jump *j, const plumb_request *whole, size_t index,
                              plumb_request *out)
{
    TRY(request_update(out, whole, NULL));
    out->scheduling.deadline = whole->scheduling.deadline;
    for (size_t i = 0; i < j->split.count; i++) {
        const plumb_value *item =
            plumb_value_at(plumb_request_get(whole, j->split.items[i]), index);
        TRY(plumb_request_set(out, j->split.items[i], plumb_value_retain(item)));
    }
    return plumb_request_set(out, "node_name", plumb_value_of_text(j->root));
}

static plumb_error *merge_key(const char *key, plumb_request *parts, size_t count,
                              plumb_request *whole)
{
    for (size_t i = 0; i < count; i++)
        if (!plumb_request_get(&parts[i], key))
            return plumb_error_new(PLUMB_RUNTIME, "element %zu has no '%s' to merge", i, key);
    plumb_value **items = (plumb_value **)memory_zeroed(count, sizeof *items);
    if (!items)
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        items[i] = plumb_value_retain(plumb_request_get(&parts[i], key));
    plumb_error *err = plumb_request_set(whole, key, plumb_value_of_list(items, count));
    memory_free((void *)items);
    return err;
}

static plumb_error *gather(const jump *j, plumb_request *parts, size_t count, plumb_request *whole)
{
    for (size_t i = 0; i < count; i++) {
        plumb_string cause = request_cause(&parts[i]);
        if (plumb_request_get(&parts[i], "result"))
            continue;
        plumb_error *err =
            plumb_error_new(parts[i].error ? plumb_error_code(parts[i].error) : PLUMB_RUNTIME,
                            "%.*s", (int)cause.size, cause.data);
        err = j->split.count ? plumb_error_wrap(err, "element %zu", i) : err;
        if (parts[i].error)
            return err;
        request_fail_softly(whole, err);
        return NULL;
    }
    for (size_t i = 0; i < j->merge.count; i++)
        TRY(merge_key(j->merge.items[i], parts, count, whole));
    return j->split.count ? NULL : request_update(whole, parts, "node_name");
}

static plumb_error *send_parts(const jump *j, plumb_request *const *requests, size_t count,
                               const size_t *sizes, plumb_request *parts, plumb_request **pointers)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < sizes[i]; k++, total++)
            TRY(make_part(j, requests[i], k, pointers[total] = &parts[total]));
    /* Each part has its own error. */
    plumb_error_free(plumb_pipe_call(j->pipe, pointers, total));
    for (size_t i = 0; i < count; parts += sizes[i++])
        if (!requests[i]->error)
            plumb_request_fail(requests[i], gather(j, parts, sizes[i], requests[i]));
    return NULL;
}

static plumb_error *jump_run(void *state, plumb_request *const *requests, size_t count)
{
    size_t total = 0, *sizes = memory_zeroed(count, sizeof *sizes);
    for (size_t i = 0; sizes && i < count; total += sizes[i++]) {
        plumb_request_fail(requests[i], count_parts(state, requests[i], &sizes[i]));
        sizes[i] *= !requests[i]->error;
    }
    plumb_request *parts = memory_zeroed(total, sizeof *parts + sizeof(plumb_request *));
    plumb_error *err = sizes && parts ? send_parts(state, requests, count, sizes, parts,
                                                   (plumb_request **)(parts + total))
                                      : error_no_memory();
    for (size_t i = 0; parts && i < total; i++)
        request_clear(&parts[i]);
    memory_free(parts);
    memory_free(sizes);
    return err;
}

/* Identity is the first. Every stage has finished with the GPU when it returns, so the two that are
 * to wait for it have nothing to do. */
const plumb_stage plain_stages[] = {
    {0, "Identity", KEYS("max", NULL), .open = identity_open, .run = identity_run},
    {0, "SyncTensor", KEYS(NULL), .run = identity_run},
    {0, "Torch", KEYS(NULL), .run = identity_run},
    {0, "Jump", KEYS("jump", "max", NULL), .open = jump_open, .run = jump_run},
    {0, "MapReduce", KEYS("jump", "split", "merge", "max", NULL), .open = map_reduce_open,
     .run = jump_run},
    {0},
};
