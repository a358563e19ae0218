/* Opening the stages of a chain, and finding the sizes of its batches. */
#include "pipe/chain.h"

static void close_stage(void *opened)
{
    chain *c = opened;
    c->stage->close(c->state);
}

static plumb_error *open_stage(arena *pool, const chain *first, plumb_pipe *pipe,
                               plumb_stage_setup setup, chain *c)
{
    const plumb_stage *stage = c->stage;
    setup.options = c->options.items;
    setup.option_count = c->options.count;
    setup.first = first ? first->state : NULL;
    setup.min = setup.max = 1;
    c->state = c->built_in ? pipe : stage->context;
    if (stage->open)
        TRY(stage->open(c->state, &setup, &c->state));
    if (stage->open && stage->close)
        TRY(arena_own(pool, close_stage, c));
    c->min = setup.min;
    c->max = MIN(setup.max, PLUMB_MAX_BATCH);
    c->joins_data = stage != IDENTITY_STAGE;
    if (!c->min || c->min > c->max)
        return error_refused("it asks for batches of %zu to %zu, and they can have 1 to %d",
                             setup.min, setup.max, PLUMB_MAX_BATCH);
    return NULL;
}

/* Identity takes batches only to have them counted. */
static size_t batching_stages(const chain *c)
{
    size_t count = c->stage && c->stage != IDENTITY_STAGE && c->max > 1;
    for (size_t i = 0; i < c->parts.count; i++)
        count += batching_stages(c->parts.items[i]);
    return count;
}

plumb_error *chain_open(arena *pool, const chain *plan, const chain *first, plumb_pipe *pipe,
                        const plumb_stage_setup *setup, chain **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    chain *c = *out;
    *c = (chain){plan->filter, plan->stage, .built_in = plan->built_in, plan->options, .min = 1, 1};
    if (c->stage)
        return plumb_error_wrap(open_stage(pool, first, pipe, *setup, c), "stage '%s'",
                                c->stage->name);
    for (size_t i = 0; i < plan->parts.count; i++) {
        chain *part;
        TRY(chain_open(pool, plan->parts.items[i], first ? first->parts.items[i] : NULL, pipe,
                       setup, &part));
        if (batching_stages(part) || (!batching_stages(c) && part->max > c->max)) {
            c->min = part->min;
            c->max = part->max;
            c->joins_data = !i && part->joins_data;
        }
        TRY(LIST_ADD(pool, &c->parts, part));
    }
    if (batching_stages(c) > 1)
        return error_refused("more than one of its stages takes batches; give each a node");
    return NULL;
}
