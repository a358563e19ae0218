/* Between an engine's choices and a tactic replay. */
#include <inttypes.h>

#include "engine/engine.h"
#include "engine/runner.h"

const char *replay_key(arena *pool, const char *name, size_t profile)
{
    return profile ? arena_printf(pool, "%s [profile %zu]", name, profile) : name;
}

void tactic_phrase(buffer *out, const plumb_tactic *tactic)
{
    buffer_printf(out, "'%s', %s (Implementation: %" PRId64 ", Tactic: %" PRId64 ")", tactic->name,
                  layout_name(tactic->output), tactic->implementation, tactic->tactic);
}

/* TensorRT's names, as far as it has any. */
static const char *type_text(plumb_dtype dtype)
{
    static const char *const names[DTYPE_COUNT] = {
        [PLUMB_FLOAT32] = "DataType.FLOAT", [PLUMB_FLOAT16] = "DataType.HALF",
        [PLUMB_BFLOAT16] = "DataType.BF16", [PLUMB_INT8] = "DataType.INT8",
        [PLUMB_UINT8] = "DataType.UINT8",   [PLUMB_INT32] = "DataType.INT32",
        [PLUMB_INT64] = "DataType.INT64",   [PLUMB_BOOL] = "DataType.BOOL",
    };
    return names[dtype] ? names[dtype] : plumb_dtype_name(dtype);
}

static plumb_error *add_tensor(arena *pool, const plumb_operand *operand, plumb_layout layout,
                               tactic_tensors *into)
{
    static const char *const formats[] = {"TensorFormat.LINEAR", "TensorFormat.HWC",
                                          "TensorFormat.CHW8", "TensorFormat.CHW16"};
    tactic_tensor tensor = {formats[layout < COUNT_OF(formats) ? layout : 0],
                            type_text(operand->dtype), true,
                            .vectorized_dim = operand->block > 1 ? 1 : -1, operand->block};
    if (!operand->dtype || operand->constant)
        return NULL;
    for (int axis = 0; axis < operand->rank; axis++)
        TRY(LIST_ADD(pool, &tensor.strides, operand->strides[axis] / operand->block));
    return LIST_ADD(pool, into, tensor);
}

static plumb_error *add_layer(arena *pool, const layer *l, size_t profile, inference *found,
                              tactic_replay *out)
{
    const plumb_tactic *tactic = l->choices[profile].chosen;
    plumb_layer described;
    bool fits;
    if (!tactic)
        return NULL;
    tactic_entry entry = {replay_key(pool, l->name, profile), tactic->implementation,
                          tactic->tactic, tactic->name};
    TRY(entry.layer ? layer_describe(l, &found->frame, pool, &described, &fits)
                    : error_no_memory());
    layer_lay_out(&described, tactic);
    for (size_t i = 0; i < described.input_count; i++)
        TRY(add_tensor(pool, &described.inputs[i], tactic_input(tactic, i), &entry.inputs));
    TRY(add_tensor(pool, &described.output, tactic->output, &entry.outputs));
    return tactics_set(pool, out, &entry);
}

plumb_error *engine_to_replay(const plumb_engine *e, arena *pool, tactic_replay *out)
{
    *out = (tactic_replay){0};
    for (size_t p = 0; p < e->record.profiles.count; p++) {
        inference *found;
        TRY(engine_infer(e, pool, p, BOUND_OPT, &found));
        for (size_t i = 0; i < e->layers.count; i++)
            TRY(add_layer(pool, e->layers.items[i], p, found, out));
    }
    return NULL;
}

plumb_error *plumb_engine_save_tactics(const plumb_engine *engine, const char *path)
{
    arena pool = {0};
    tactic_replay replay;
    TRY(engine_check_target(engine->source, path));
    plumb_error *err = engine_to_replay(engine, &pool, &replay);
    if (!err)
        err = tactics_save(&replay, path);
    arena_free(&pool);
    return err;
}

plumb_error *replay_add_profile(arena *pool, const engine_record *record, size_t profile, size_t as,
                                tactic_replay *into)
{
    const profile_record *saved = &record->profiles.items[profile];
    for (size_t i = 0; i < saved->layers.count; i++) {
        const plumb_engine_layer *l = &saved->layers.items[i];
        const char *name = l->tactic_name ? arena_string(pool, l->name) : NULL;
        tactic_entry entry = {name ? replay_key(pool, name, as) : NULL, l->implementation,
                              l->tactic};
        if (l->tactic_name)
            TRY(entry.layer ? tactics_set(pool, into, &entry) : error_no_memory());
    }
    return NULL;
}

plumb_error *replay_of_record(arena *pool, const engine_record *record, tactic_replay *out)
{
    *out = (tactic_replay){0};
    for (size_t p = 0; p < record->profiles.count; p++)
        TRY(replay_add_profile(pool, record, p, p, out));
    return NULL;
}

static plumb_error *not_offered(const layer_choice *choice, const tactic_entry *entry)
{
    buffer text = {0};
    buffer_printf(&text,
                  "the replay names a tactic that is not offered for the layer '%s': "
                  "(Implementation: %" PRId64 ", Tactic: %" PRId64 "). It is from another machine, "
                  "precision or builder; record it here with --save-tactics. Offered are ",
                  entry->layer, entry->implementation, entry->tactic);
    for (size_t i = 0; i < MIN(choice->count, 3); i++) {
        buffer_puts(&text, i ? "; " : "");
        tactic_phrase(&text, &choice->offered[i]);
    }
    if (choice->count > 3)
        buffer_printf(&text, " and %zu more", choice->count - 3);
    return buffer_to_error(&text, PLUMB_INVALID);
}

/* By the node that a layer's name starts with. */
static plumb_error *index_heads(arena *pool, const tactic_replay *replay, name_map *out)
{
    for (size_t i = replay->entries.count; i-- > 0;) {
        const char *name = replay->entries.items[i].layer, *end = strstr(name, " + ");
        const char *head = end ? arena_text(pool, name, (size_t)(end - name)) : name;
        TRY(head ? map_set(pool, out, head, i) : error_no_memory());
    }
    return NULL;
}

static plumb_error *apply(plumb_engine *e, const tactic_replay *replay, size_t profile, bool strict,
                          arena *pool)
{
    name_map heads = {0};
    if (!strict)
        TRY(index_heads(pool, replay, &heads));
    for (size_t i = 0; i < e->layers.count; i++) {
        layer *l = e->layers.items[i];
        layer_choice *choice = &l->choices[profile];
        const char *key = replay_key(pool, l->name, profile);
        if (!key)
            return error_no_memory();
        const tactic_entry *entry = tactics_find(replay, key);
        if (!entry && map_has(&heads, step_label(l->head)))
            entry = &replay->entries.items[map_get(&heads, step_label(l->head))];
        for (size_t k = 0; entry && k < choice->count; k++)
            if (same_tactic(&choice->offered[k], entry->implementation, entry->tactic))
                choice->chosen = &choice->offered[k];
        if (!strict || choice->chosen || !choice->count)
            continue;
        return entry ? not_offered(choice, entry)
                     : error_invalid("the replay lacks the layer '%s'. It is for another model, or "
                                     "other outputs or profiles; record it with --save-tactics",
                                     key);
    }
    return NULL;
}

plumb_error *replay_apply(plumb_engine *e, const tactic_replay *replay, size_t profile, bool strict)
{
    arena pool = {0};
    plumb_error *err = apply(e, replay, profile, strict, &pool);
    arena_free(&pool);
    return strict ? plumb_error_wrap(err, "%s", e->options.load_tactics) : err;
}
