/* The life of an engine: built or loaded, described, saved and freed. */
#include <math.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "engine/plan.h"
#include "graph/weight_plan.h"
#include "passes/edit.h"

static bool is_listed(const layer *l)
{
    return l->role == ROLE_DEVICE || l->role == ROLE_REFERENCE;
}

static plumb_error *describe_layer(plumb_engine *e, const layer *l, const layer_choice *choice,
                                   plumb_engine_layer *out)
{
    const plumb_tactic *tactic = choice->chosen;
    name_list nodes = {0};
    for (size_t i = 0; i < l->steps.count; i++)
        TRY(LIST_ADD(&e->pool, &nodes, step_label(l->steps.items[i])));
    *out = (plumb_engine_layer){
        l->name,          choice->declined ? "reference" : layer_kind_name(l),
        names_of(&nodes), .layout = layout_name(tactic ? tactic->output : PLUMB_LINEAR),
        l->dtype,         tactic ? choice->seconds[tactic - choice->offered] : NAN};
    if (tactic) {
        out->tactic_name = tactic->name;
        out->implementation = tactic->implementation;
        out->tactic = tactic->tactic;
    }
    return NULL;
}

plumb_error *engine_settle(plumb_engine *e)
{
    plumb_execution *before = e->keeper;
    for (size_t p = 0; p < e->record.profiles.count; p++) {
        profile_record *profile = &e->record.profiles.items[p];
        profile->layers.count = 0;
        for (size_t i = 0; i < e->layers.count; i++) {
            const layer *l = e->layers.items[i];
            if (!is_listed(l))
                continue;
            TRY(LIST_ADD(&e->pool, &profile->layers, (plumb_engine_layer){0}));
            TRY(describe_layer(e, l, &l->choices[p],
                               &profile->layers.items[profile->layers.count - 1]));
        }
    }
    /* The old plans go afterwards, so that what both have packed stays. */
    plumb_error *err = plumb_execution_new(e, &e->keeper);
    if (!err)
        err = execution_prepare(e->keeper);
    plumb_execution_free(before);
    return err;
}

static plumb_error *warn_of_reference(plumb_engine *e)
{
    const profile_record *profile = e->record.profiles.items;
    name_list nodes = {0};
    buffer text = {0};
    for (size_t i = 0; i < profile->layers.count; i++) {
        const plumb_engine_layer *l = &profile->layers.items[i];
        for (size_t k = 0; strcmp(l->kind, "reference") == 0 && k < l->nodes.count; k++)
            TRY(LIST_ADD(&e->pool, &nodes, l->nodes.items[k]));
    }
    text_list(&text, names_of(&nodes), 5);
    if (nodes.count)
        observe_log(
            e->options.observer, PLUMB_LOG_WARNING,
            "%zu node%s no fast kernel, and run%s on the reference, so --ref does not check "
            "%s: %s",
            nodes.count, nodes.count == 1 ? " has" : "s have", nodes.count == 1 ? "s" : "",
            nodes.count == 1 ? "it" : "them", buffer_text(&text));
    buffer_free(&text);
    return NULL;
}

static plumb_error *inline_functions(editor *edit, const void *unused)
{
    (void)unused;
    return editor_inline_functions(edit);
}

static plumb_error *read_model(plumb_engine *e, const plumb_model *model)
{
    plumb_model *flat;
    TRY(model_copy_in(&e->pool, model, &e->source));
    flat = e->source;
    if (model->proto->functions.count) {
        TRY(edit_copy(e->source, inline_functions, NULL, &flat));
        TRY(model_keep(&e->pool, flat));
    }
    TRY(program_build(&e->pool, flat, &e->program));
    program_mark_given(e->program);
    e->helper.options = (plumb_runner_options){sizeof e->helper.options, e->hints.isolates,
                                               .observer = e->options.observer, e->options.stop};
    TRY(fallback_open(&e->helper, e->program, (name_list){0}, &e->other));
    return engine_read_graph(e);
}

static plumb_error *build(plumb_engine *e, const plumb_model *model)
{
    TRY(device_open(e, model->engine));
    TRY(read_model(e, model));
    TRY(profiles_resolve(e));
    /* A profile that the model cannot run is refused before anything is timed. */
    for (size_t i = 0; !e->any_shape && i < e->record.profiles.count * BOUND_COUNT; i++) {
        arena scratch = {0};
        plumb_error *err =
            engine_infer(e, &scratch, i / BOUND_COUNT, (int)(i % BOUND_COUNT), &(inference *){0});
        arena_free(&scratch);
        TRY(err);
    }
    TRY(engine_lower(e));
    TRY(engine_tune(e));
    TRY(engine_settle(e));
    return warn_of_reference(e);
}

plumb_error *engine_build(const plumb_model *model, const plumb_engine_options *options,
                          const build_hints *hints, plumb_engine **out)
{
    plumb_engine *e = *out = memory_zeroed(1, sizeof **out);
    if (!e)
        return error_no_memory();
    e->hints = hints ? *hints : (build_hints){0};
    plumb_error *err = options_copy(&e->options, sizeof e->options, options);
    if (!err)
        err = build(e, model);
    if (err) {
        plumb_engine_free(e);
        *out = NULL;
    }
    return err;
}

plumb_error *plumb_engine_build(const plumb_model *model, const plumb_engine_options *options,
                                plumb_engine **out)
{
    return plumb_error_wrap(engine_build(model, options, NULL, out), "building from %s",
                            model->path);
}

static bool same_tactics(const profile_record *a, const profile_record *b)
{
    bool same = a->layers.count == b->layers.count;
    for (size_t i = 0; same && i < a->layers.count; i++)
        same = a->layers.items[i].implementation == b->layers.items[i].implementation &&
               a->layers.items[i].tactic == b->layers.items[i].tactic;
    return same;
}

/* What was verified when a file was built holds only for the same kernels on the same machine. */
static bool is_as_saved(const plumb_engine *e, const engine_record *saved)
{
    const engine_record *now = &e->record;
    bool same = !e->options.device_option_count && !e->options.profile_count &&
                strcmp(now->plumb, saved->plumb) == 0 && strcmp(now->device, saved->device) == 0 &&
                strcmp(now->hardware, saved->hardware) == 0 &&
                strcmp(now->version, saved->version) == 0 &&
                now->profiles.count == saved->profiles.count;
    for (size_t p = 0; same && p < now->profiles.count; p++)
        same = same_tactics(&now->profiles.items[p], &saved->profiles.items[p]);
    return same;
}

plumb_error *plumb_engine_load(const char *path, const plumb_engine_options *options,
                               plumb_engine **out)
{
    plumb_model *model;
    *out = NULL;
    TRY(plumb_model_load(path, NULL, &model));
    plumb_error *err = model->engine
                           ? engine_build(model, options, NULL, out)
                           : error_invalid("it is a model, and no engine; build one from it");
    plumb_model_free(model);
    if (*out && is_as_saved(*out, (*out)->source->engine))
        (*out)->record.verified = (*out)->source->engine->verified;
    return plumb_error_wrap(err, "loading %s", path);
}

void plumb_engine_free(plumb_engine *engine)
{
    if (!engine)
        return;
    plumb_execution_free(engine->keeper);
    arena_free(&engine->helper.pool);
    arena_free(&engine->pool);
    memory_free(engine);
}

static void release_engine(void *engine)
{
    plumb_engine_free(engine);
}

plumb_error *engine_keep(arena *pool, plumb_engine *e)
{
    return arena_own(pool, release_engine, e);
}

static uint64_t encode_model(const void *plan, byte_sink *take, void *sink)
{
    return weight_plan_encode(plan, take, sink);
}

plumb_error *plumb_engine_save(const plumb_engine *engine, const char *path)
{
    arena pool = {0};
    weight_plan weights;
    if (model_uses_file(engine->source, path) && !engine->source->engine)
        return error_invalid("%s is part of the model; save the engine to another file", path);
    if (path_has_extension(path, ".onnx"))
        return error_invalid("an engine is no ONNX file; end its name in .plumb");
    plumb_error *err = weight_plan_new(&pool, engine->source, &weights);
    if (!err)
        err = engine_file_write(path, &engine->record, encode_model, &weights);
    arena_free(&pool);
    return err;
}

const plumb_engine_layer *plumb_engine_layer_at(const plumb_engine *engine, size_t profile,
                                                size_t index)
{
    const engine_record *record = &engine->record;
    if (profile >= record->profiles.count || index >= record->profiles.items[profile].layers.count)
        return NULL;
    return &record->profiles.items[profile].layers.items[index];
}

plumb_names plumb_engine_wrong_tactics(const plumb_engine *engine)
{
    return names_of(&engine->wrong_tactics);
}
