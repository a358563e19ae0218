/* Where a plan keeps its values, and the copies that get them where a layer needs them. */
#include "engine/plan.h"

plumb_error *stage_add(stage *s, action what)
{
    return LIST_ADD(&s->pool, &s->actions, what);
}

plumb_error *stage_allocate(stage *s, size_t size, address *out)
{
    *out = (address){0};
    if (size > SIZE_MAX >> 16)
        return plumb_error_new(PLUMB_NO_MEMORY, "a tensor of %.3g bytes fits in no memory",
                               (double)size);
    TRY(ARENA_NEW(&s->pool, out->region, 1));
    *out->region = (region){device_aligned(size), s->actions.count, s->actions.count,
                            .base = &s->memory, size};
    return LIST_ADD(&s->pool, &s->regions, out->region);
}

void stage_touch(stage *s, address at)
{
    if (at.region && at.region->base == &s->memory)
        at.region->last = MAX(at.region->last, s->actions.count);
}

plumb_error *stage_place(stage *s, const op_slot *slot, address at, const plumb_operand *view)
{
    placement **end = &s->slots[slot->index].placed;
    while (*end)
        end = &(*end)->next;
    TRY(ARENA_NEW(&s->pool, *end, 1));
    **end = (placement){at, *view};
    return NULL;
}

plumb_error *stage_launch(stage *s, const layer *l, const plumb_layer *described,
                          const plumb_tactic *tactic, address *inputs, address *output)
{
    action launch = {DO_LAUNCH, l, .inputs = inputs, .input_count = described->input_count};
    size_t scratch_size = 0;
    TRY(device_kernel(s->e, &s->pool, described, tactic, &launch.kernel, &scratch_size));
    TRY(ARENA_NEW(&s->pool, launch.pointers, launch.input_count));
    TRY(stage_allocate(s, operand_bytes(&described->output), &launch.at));
    TRY(stage_allocate(s, scratch_size, &launch.scratch));
    for (size_t i = 0; i < launch.input_count; i++)
        stage_touch(s, inputs[i]);
    *output = launch.at;
    return stage_add(s, launch);
}

static plumb_error *upload(stage *s, const op_slot *slot)
{
    op_value *value = inferred_value(s->found, slot);
    plumb_operand view = operand_of(value);
    action up = {DO_UPLOAD, .slot = slot, .size = operand_bytes(&view)};
    if (value->cells && !value->stored)
        TRY(value_to_tensor(value, value->dtype, &value->stored));
    /* A device that works beside the host may write it at any time, and is spared what cannot
     * change. */
    bool apart = s->e->api.wait;
    up.once = apart && value->stored;
    TRY(stage_allocate(s, up.once ? 0 : up.size, &up.at));
    up.at.region->uploaded = true;
    up.at.region->first = apart ? 0 : up.at.region->first;
    if (up.once)
        TRY(device_memory(s->e, &s->pool, up.size, &up.at.region->bound));
    else
        TRY(LIST_ADD(&s->pool, &s->bindable, up.at.region));
    TRY(stage_add(s, up));
    return stage_place(s, slot, up.at, &view);
}

static plumb_error *copy(stage *s, placement from, plumb_layout layout, placement *out)
{
    from.view.skew = skew_of(from.at);
    plumb_layer described = copy_layer(&from.view, layout);
    const plumb_tactic *tactics;
    address *source;
    size_t count;
    TRY(device_tactics(s->e, &s->pool, &described, &tactics, &count));
    if (!count)
        return plumb_error_new(PLUMB_RUNTIME, "the device cannot copy a tensor");
    TRY(ARENA_NEW(&s->pool, source, 1));
    *source = from.at;
    *out = (placement){.view = described.output};
    s->reorders++;
    return stage_launch(s, NULL, &described, tactics, source, &out->at);
}

plumb_error *stage_fetch(stage *s, const op_slot *slot, operand_form form, plumb_layout layout,
                         placement *out)
{
    bool reformed = form.swapped || form.leading || form.trailing;
    placement **placed = &s->slots[slot->index].placed, first;
    if (!*placed)
        TRY(upload(s, slot));
    if (reformed) {
        TRY(stage_fetch(s, slot, (operand_form){0}, PLUMB_STRIDED, &first));
        operand_reform(&first.view, form);
        first.next = NULL;
    } else {
        first = **placed;
    }
    for (const placement *p = &first; p; p = p->next) {
        if (!operand_is_in(&p->view, layout))
            continue;
        *out = *p;
        /* The strides of axes of size 1 may be anything. */
        if (layout < PLUMB_ROWS)
            operand_lay_out(&out->view, layout);
        return NULL;
    }
    TRY(copy(s, first, layout, out));
    return reformed ? NULL : stage_place(s, slot, out->at, &out->view);
}

plumb_error *stage_give(stage *s, const op_slot *slot, address at)
{
    stage_touch(s, at);
    /* Such a device may read it until the stage ends. */
    if (at.region && at.region->base == &s->memory && s->e->api.wait) {
        at.region->last = SIZE_MAX;
        TRY(LIST_ADD(&s->pool, &s->bindable, at.region));
    }
    return stage_add(s, (action){DO_OUTPUT, .slot = slot, at});
}

plumb_error *stage_bring_to_host(stage *s, const op_slot *slot)
{
    whereabouts *where = &s->slots[slot->index];
    placement linear;
    if (where->on_host || !where->placed || slot->is_input ||
        value_is_constant(inferred_value(s->found, slot)))
        return NULL;
    TRY(stage_fetch(s, slot, (operand_form){0}, PLUMB_LINEAR, &linear));
    stage_touch(s, linear.at);
    where->on_host = true;
    return stage_add(
        s, (action){DO_DOWNLOAD, .slot = slot, linear.at, .size = operand_bytes(&linear.view)});
}

/* Regions come in the order of their first use, but for those that are in use from the start. Each
 * takes the lowest gap that holds it, so that memory which was just in use, and is still in a
 * cache, is used again. */
plumb_error *stage_lay_out(stage *s)
{
    /* Each region is fitted among all that are live. Past this many, their room is given up. */
    enum { MOST_LIVE = 2048 };
    region **live; /* By offset. */
    size_t count = 0, lowest = 0;
    TRY(ARENA_NEW(&s->pool, live, s->regions.count));
    for (size_t r = 0; r < 2 * s->regions.count; r++) {
        region *next = s->regions.items[r % s->regions.count];
        size_t kept = 0, place = 0;
        if (!next->size || (next->first == 0) != (r < s->regions.count))
            continue;
        if (count == MOST_LIVE) {
            lowest = s->size;
            count = 0;
        }
        next->offset = lowest;
        for (size_t i = 0; i < count; i++)
            if (live[i]->last >= next->first)
                live[kept++] = live[i];
        for (; place < kept && live[place]->offset < next->offset + next->size; place++)
            next->offset = live[place]->offset + live[place]->size;
        memmove(live + place + 1, live + place, (kept - place) * sizeof *live);
        live[place] = next;
        count = kept + 1;
        s->size = MAX(s->size, next->offset + next->size);
    }
    return NULL;
}
