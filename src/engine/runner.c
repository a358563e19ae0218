#include "engine/runner.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/writer.h"
#include "engine/plan.h"
#include "engine/tactic_memory.h"

enum { MOST_PROFILES = 64 };

typedef struct {
    plumb_runner *runner;
    plumb_model *model;
    engine_request request;
    const char *spec;
    pthread_mutex_t lock;
    plumb_engine *engine; /* May be NULL until the first inputs come. */
} engine_runner;

typedef struct {
    engine_runner *owner;
    plumb_execution *execution;
} engine_context;

typedef LIST(plumb_input_shape) shape_list;

/* NAME:1x3x224, where the name may hold colons too. */
static plumb_error *parse_shape(arena *pool, const char *text, plumb_input_shape *out)
{
    const char *colon = strrchr(text, ':'), *next = colon ? colon + 1 : text;
    int64_t *dims;
    TRY(ARENA_NEW(pool, dims, PLUMB_MAX_RANK));
    *out =
        (plumb_input_shape){colon ? arena_text(pool, text, (size_t)(colon - text)) : "", 0, dims};
    if (!out->name)
        return error_no_memory();
    out->name = *out->name ? out->name : NULL;
    for (char *end; *next; next = end + (*end == 'x')) {
        int64_t size = strtoll(next, &end, 10);
        if (end == next || (*end && *end != 'x') || out->rank == PLUMB_MAX_RANK)
            return error_invalid("'%s' is no shape; write NAME:1x3x224", text);
        dims[out->rank++] = size;
    }
    return NULL;
}

/* The keys min, opt and max, which from the second profile on have its number after them. */
static plumb_error *take_profiles(arena *pool, runner_spec *spec, plumb_engine_options *out)
{
    shape_list *lists;
    plumb_profile *profiles;
    size_t kept = 0;
    TRY(ARENA_NEW(pool, lists, (size_t)MOST_PROFILES * BOUND_COUNT));
    TRY(ARENA_NEW(pool, profiles, MOST_PROFILES));
    for (size_t i = 0; i < spec->options.count; i++) {
        plumb_option option = spec->options.items[i];
        size_t bound = 0;
        while (bound < BOUND_COUNT && strncmp(option.key, &"minoptmax"[3 * bound], 3) != 0)
            bound++;
        if (bound == BOUND_COUNT || option.key[3 + strspn(option.key + 3, "0123456789")]) {
            spec->options.items[kept++] = option;
            continue;
        }
        size_t profile = strtoul(option.key + 3, NULL, 10);
        if (profile >= MOST_PROFILES)
            return error_invalid("an engine can have up to %d profiles", MOST_PROFILES);
        shape_list *list = &lists[profile * BOUND_COUNT + bound];
        TRY(LIST_ADD(pool, list, (plumb_input_shape){0}));
        TRY(parse_shape(pool, option.value, &list->items[list->count - 1]));
        plumb_shapes *bounds[] = {&profiles[profile].min, &profiles[profile].opt,
                                  &profiles[profile].max};
        *bounds[bound] = (plumb_shapes){list->items, list->count};
        out->profile_count = MAX(out->profile_count, profile + 1);
    }
    spec->options.count = kept;
    out->profiles = profiles;
    return NULL;
}

plumb_error *engine_check_target(const plumb_model *model, const char *path)
{
    if (path && model_uses_file(model, path))
        return error_invalid("saving would replace %s, which holds the model; name another file",
                             path);
    return path ? file_check_writable(path) : NULL;
}

plumb_error *engine_request_read(arena *pool, runner_spec *given, const plumb_model *model,
                                 engine_request *out)
{
    plumb_engine_options *o = &out->options;
    const char *text = spec_text(pool, given);
    int profile = -1, verifies = 0, cached = 0;
    runner_spec spec;
    *out = (engine_request){{sizeof *o}};
    TRY(text ? spec_parse(pool, text, &spec) : error_no_memory());
    o->device = strcmp(spec.name, "engine") == 0 ? NULL : spec.name;
    TRY(spec_take_number(&spec, "threads", 1, &o->threads));
    TRY(spec_take_number(&spec, "profile", 0, &profile));
    TRY(spec_take_number(&spec, "rows", 1, &out->hints.rows));
    TRY(spec_take_number(&spec, "tactic_seed", 0, &out->hints.tactic_seed));
    TRY(spec_take_number(&spec, "verify_tactics", 0, &verifies));
    TRY(spec_take_number(&spec, "must_be_cached", 0, &cached));
    TRY(take_profiles(pool, &spec, o));
    out->hints.profile = (size_t)profile + 1;
    o->verify_tactics = verifies;
    o->must_be_cached = cached;
    o->load_tactics = spec_take(&spec, "load_tactics");
    o->load_timing_cache = spec_take(&spec, "load_timing_cache");
    o->save_timing_cache = spec_take(&spec, "save_timing_cache");
    out->save_tactics = spec_take(&spec, "save_tactics");
    out->save_engine = spec_take(&spec, "save_engine");
    out->tag = spec_take(&spec, "tag");
    o->device_options = spec.options.items;
    o->device_option_count = spec.options.count;
    const char *targets[] = {o->save_timing_cache, out->save_tactics, out->save_engine};
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        TRY(engine_check_target(model, targets[i]));
    if (out->save_engine && path_has_extension(out->save_engine, ".onnx"))
        return error_invalid("an engine is no ONNX file; end its name in .plumb");
    return NULL;
}

plumb_error *engine_find_site(arena *pool, runner_spec *spec, const plumb_model *model,
                              engine_site *out)
{
    engine_request request;
    TRY(engine_request_read(pool, spec, model, &request));
    plumb_engine e = {.options = request.options};
    plumb_error *err = device_open(&e, model->engine);
    if (!err) {
        *out =
            (engine_site){arena_string(pool, e.info.hardware), arena_string(pool, e.info.version),
                          e.info.memory ? arena_string(pool, e.info.memory) : NULL};
        err = out->hardware && out->version && !out->memory == !e.info.memory ? NULL
                                                                              : error_no_memory();
    }
    arena_free(&e.pool);
    return err;
}

const char *engine_title(arena *pool, const plumb_engine *e)
{
    return arena_printf(pool, "Plumb's %s engine, on %s", e->api.title, e->record.version);
}

void engine_announce(const plumb_engine *e, double seconds)
{
    const profile_record *profile = e->record.profiles.items;
    size_t nodes = 0;
    for (size_t i = 0; i < profile->layers.count; i++)
        nodes += profile->layers.items[i].nodes.count;
    observe_log(e->options.observer, PLUMB_LOG_INFO,
                "%s the engine in %.2f s | %zu layer%s for %zu node%s | %zu reorder%s | %zu "
                "tactic%s timed",
                e->source->engine && !e->hints.afresh ? "Loaded" : "Built", seconds,
                profile->layers.count, text_plural(profile->layers.count), nodes,
                text_plural(nodes), profile->reorders, text_plural(profile->reorders), e->timed,
                text_plural(e->timed));
}

static bool has_open_size(const plumb_engine *e)
{
    bool open = false;
    for (size_t i = 0; i < e->inputs.count; i++)
        open |= e->inputs.items[i].is_shape || !value_has_shape(&e->inputs.items[i].declared);
    return open;
}

static plumb_error *build(engine_runner *r, const plumb_tensors *inputs)
{
    engine_request *request = &r->request;
    double start = clock_seconds();
    plumb_engine *built;
    plumb_data *samples = NULL;
    if (inputs) {
        TRY(data_new_in(&r->runner->pool, PLUMB_DATA_INPUTS, &samples));
        TRY(plumb_data_add_iteration(samples, inputs));
    }
    request->hints.samples = samples;
    request->hints.any_shape = request->hints.loose || !r->model->engine;
    plumb_error *err = engine_build(r->model, &request->options, &request->hints, &built);
    /* A model that cannot take that batch may still run these inputs. */
    if (err && inputs && request->hints.rows) {
        build_hints as_given = request->hints;
        as_given.rows = 0;
        plumb_error_free(err);
        err = engine_build(r->model, &request->options, &as_given, &built);
    }
    TRY(err);
    TRY(engine_keep(&r->runner->pool, built));
    if (!(r->runner->runtime = engine_title(&r->runner->pool, built)))
        return error_no_memory();
    built->record.tag = request->tag;
    if (!request->hints.replay)
        engine_announce(built, clock_seconds() - start);
    if (request->save_tactics)
        TRY(plumb_engine_save_tactics(built, request->save_tactics));
    if (request->save_engine && built->any_shape && has_open_size(built))
        observe_log(built->options.observer, PLUMB_LOG_WARNING,
                    "%s takes only the shapes of the first inputs; for others give --min-shapes "
                    "and --max-shapes",
                    request->save_engine);
    if (request->save_engine)
        TRY(plumb_engine_save(built, request->save_engine));
    r->runner->on_reference = engine_nodes_on_reference(built);
    r->engine = built;
    return NULL;
}

static plumb_error *context_new(void *state, void **out)
{
    engine_context *context = *out = memory_zeroed(1, sizeof *context);
    if (!context)
        return error_no_memory();
    context->owner = state;
    return NULL;
}

static void context_free(void *context)
{
    plumb_execution_free(((engine_context *)context)->execution);
    memory_free(context);
}

static plumb_error *run(void *state, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    engine_context *context = state;
    engine_runner *r = context->owner;
    struct tactic_memory *memory = r->runner->tactics;
    plumb_error *err = NULL;
    if (!context->execution) {
        pthread_mutex_lock(&r->lock);
        err = r->engine ? NULL : build(r, inputs);
        pthread_mutex_unlock(&r->lock);
        TRY(err ? err : plumb_execution_new(r->engine, &context->execution));
    }
    err = execution_run(context->execution, inputs, outputs);
    pthread_mutex_lock(&r->engine->other.lock);
    r->runner->handed_over = r->engine->helper.handed_over;
    r->runner->on_reference =
        MAX(r->runner->on_reference, atomic_load(&r->engine->nodes_fallen_back));
    pthread_mutex_unlock(&r->engine->other.lock);
    if (!memory || r->request.hints.replay)
        return err;
    return error_first(
        err, tactic_memory_note(memory, r->spec, r->engine, execution_profile(context->execution)));
}

plumb_error *engine_runner_open(runner_spec *spec, const plumb_model *model, plumb_runner *runner)
{
    static const runner_methods methods = {context_new, context_free, run};
    engine_runner *r;
    if (!model)
        return error_invalid("there is no model to run; name one first, before any flag");
    TRY(ARENA_NEW(&runner->pool, r, 1));
    *r = (engine_runner){runner, .lock = PTHREAD_MUTEX_INITIALIZER};
    runner->methods = &methods;
    runner->state = r;
    runner->capabilities = PLUMB_CAN_RUN_GRAPHS;
    runner->runtime = "Plumb's engine";
    TRY(model_copy_in(&runner->pool, model, &r->model));
    TRY(engine_request_read(&runner->pool, spec, model, &r->request));
    plumb_engine_options *o = &r->request.options;
    const tactic_replay *first = NULL;
    if (!(r->spec = spec_text(&runner->pool, spec)))
        return error_no_memory();
    if (runner->tactics)
        TRY(tactic_memory_recall(runner->tactics, r->spec, &first));
    if (first)
        r->request = (engine_request){
            {sizeof *o, o->device, o->device_options, o->device_option_count, o->threads},
            {first, true}};
    o->observer = first ? NULL : runner->options.observer;
    o->stop = runner->options.stop;
    o->device_outputs = runner->options.device_outputs;
    r->request.hints.isolates = runner->options.isolate;
    /* Tuning or checking may need the first inputs. */
    return first || o->verify_tactics || (!o->profile_count && !model->engine) ? NULL
                                                                               : build(r, NULL);
}
