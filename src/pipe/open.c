/* Opening and closing a pipe. */
#include <math.h>

#include "base/fork.h"
#include "base/memory.h"
#include "base/process.h"
#include "pipe/pipe.h"

plumb_error *pipe_check_process(const plumb_pipe *pipe)
{
    return error_if_forked(pipe->generation, "pipe");
}

static void destroy_condition(void *condition)
{
    pthread_cond_destroy(condition);
}

static plumb_error *open_group(plumb_pipe *pipe, const instance_group *group)
{
    pipe_node *node = group->node;
    plumb_stage_setup setup = {sizeof setup, node->home->name, .instances = group->in_node,
                               .observer = pipe->options.observer};
    const chain *first = NULL;
    for (; setup.instance < group->count; setup.instance++) {
        instance *i;
        TRY(ARENA_NEW(&pipe->pool, i, 1));
        i->node = node;
        TRY(chain_open(&pipe->opened, group->plan, first, pipe, &setup, &i->chain));
        first = first ? first : i->chain;
        TRY(ARENA_NEW(&pipe->pool, i->requests, i->chain->max));
        condition_init(&i->wake);
        TRY(arena_own(&pipe->pool, destroy_condition, &i->wake));
        TRY(LIST_ADD(&pipe->pool, &node->instances, i));
        node->max = MAX(node->max, i->chain->max);
        node->joins_data |= i->chain->joins_data && i->chain->max > 1;
    }
    return NULL;
}

static plumb_error *finish_node(plumb_pipe *pipe, pipe_node *node)
{
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < node->instances.count; i++)
        least = MIN(least, node->instances.items[i]->chain->min);
    if (least > 1)
        return error_refused("no instance takes a batch below %zu, so a lone request would never "
                             "run; add one with min 1, as in min=\"1&%zu\"",
                             least, least);
    if (!options_get(&node->home->config->all, "queue_size"))
        node->queue_size = MAX(node->queue_size, 2 * node->max);
    node->idle = node->instances.count;
    node->stats = (plumb_node_stats){
        .node = node->home->name, .instances = node->instances.count, .max = node->max};
    return ARENA_NEW(&pipe->pool, node->stats.batch_sizes, node->max + 1);
}

/* Every key is checked before the first engine is built. */
static plumb_error *open_pipe(plumb_pipe *pipe, const plumb_pipe_options *options)
{
    group_list groups;
    TRY(pipe_plan(pipe, options, &groups));
    for (size_t i = 0; i < groups.count; i++)
        TRY(error_in_node(open_group(pipe, &groups.items[i]), groups.items[i].node));
    for (size_t i = 0; i < pipe->nodes.count; i++)
        TRY(error_in_node(finish_node(pipe, pipe->nodes.items[i]), pipe->nodes.items[i]));
    return scheduler_start(pipe);
}

plumb_error *pipe_open_with(const runner_registry *registry, const plumb_pipe_options *options,
                            plumb_pipe **out)
{
    plumb_pipe *pipe = *out = memory_alloc(sizeof *pipe);
    if (!pipe)
        return error_no_memory();
    *pipe = (plumb_pipe){.registry = registry,
                         .generation = fork_generation(),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .alarm = INFINITY};
    condition_init(&pipe->tick);
    condition_init(&pipe->quiet);
    plumb_error *err = open_pipe(pipe, options);
    if (err) {
        plumb_pipe_free(pipe);
        *out = NULL;
    }
    return err;
}

plumb_error *plumb_pipe_close(plumb_pipe *pipe)
{
    TRY(pipe_check_process(pipe));
    if (pipe_frame_in(pipe))
        return error_invalid("a pipe cannot be closed from its own stage or callback");
    pthread_mutex_lock(&pipe->lock);
    bool first = pipe->state == PIPE_OPEN;
    if (first) {
        pipe->state = PIPE_DRAINING;
        scheduler_dispatch(pipe, NULL, clock_seconds());
    }
    while (pipe->calls || (!first && pipe->state != PIPE_CLOSED))
        pthread_cond_wait(&pipe->quiet, &pipe->lock);
    if (first) {
        scheduler_stop(pipe);
        pthread_mutex_unlock(&pipe->lock);
        arena_free(&pipe->opened);
        pthread_mutex_lock(&pipe->lock);
        pipe->state = PIPE_CLOSED;
        pthread_cond_broadcast(&pipe->quiet);
    }
    pthread_mutex_unlock(&pipe->lock);
    return NULL;
}

void plumb_pipe_free(plumb_pipe *pipe)
{
    plumb_error *err = pipe ? plumb_pipe_close(pipe) : NULL;
    /* One that cannot be closed is still in use, or is the parent process's. */
    plumb_error_free(err);
    if (!pipe || err)
        return;
    arena_free(&pipe->pool);
    pthread_cond_destroy(&pipe->tick);
    pthread_cond_destroy(&pipe->quiet);
    pthread_mutex_destroy(&pipe->lock);
    memory_free(pipe);
}

size_t plumb_pipe_node_count(const plumb_pipe *pipe)
{
    return pipe->nodes.count;
}

plumb_error *plumb_pipe_stats(plumb_pipe *pipe, size_t node, plumb_node_stats *out)
{
    plumb_node_stats asked;
    TRY(pipe_check_process(pipe));
    TRY(options_copy(&asked, sizeof asked, out));
    if (node >= pipe->nodes.count)
        return plumb_error_new(PLUMB_NOT_FOUND, "the pipe has no node %zu", node);
    pthread_mutex_lock(&pipe->lock);
    plumb_node_stats now = pipe->nodes.items[node]->stats;
    now.queued = pipe->nodes.items[node]->queue.count;
    for (size_t i = 0; asked.batch_sizes && i < asked.batch_size_room; i++)
        asked.batch_sizes[i] = i <= now.max ? now.batch_sizes[i] : 0;
    pthread_mutex_unlock(&pipe->lock);
    now.size = out->size;
    now.batch_sizes = asked.batch_sizes;
    now.batch_size_room = asked.batch_size_room;
    memcpy(out, &now, MIN(now.size, sizeof now));
    return NULL;
}
