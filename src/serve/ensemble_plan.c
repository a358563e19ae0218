/* Checking an ensemble before it is served. */
#include "serve/ensemble.h"
#include "serve/repository.h"

enum { MOST_STEPS = 1024, MOST_NESTED_STEPS = 4096 };

plumb_error *ensemble_check_form(served_version *s)
{
    const model_config *c = s->config;
    const char *extra = *c->backend               ? "backend"
                        : c->instance_group.count ? "instance_group"
                        : c->optimization         ? "optimization"
                        : c->model_warmup.count   ? "model_warmup"
                        : c->dynamic_batching     ? "dynamic_batching"
                                                  : NULL;
    if (strcmp(c->platform, "ensemble") != 0)
        return error_invalid("ensemble_scheduling needs the platform \"ensemble\"");
    if (extra)
        return error_invalid("an ensemble has no %s; that belongs to the models of its steps",
                             extra);
    if (!c->ensemble_scheduling || !c->ensemble_scheduling->step.count)
        return error_invalid("an ensemble needs ensemble_scheduling with at least one step");
    return c->ensemble_scheduling->step.count > MOST_STEPS
               ? error_invalid("an ensemble can have up to %d steps", MOST_STEPS)
               : NULL;
}

static plumb_error *add_tensor(served_version *s, const char *name)
{
    struct ensemble_plan *plan = s->ensemble;
    if (map_has(&plan->places, name))
        return error_invalid("the tensor '%s' is made twice, or is an input too", name);
    TRY(map_set(&s->pool, &plan->places, name, plan->tensors.count));
    return LIST_ADD(&s->pool, &plan->tensors, name);
}

static plumb_error *add_links(served_version *s, const entry_list *map, link_list *out)
{
    for (size_t i = 0; i < map->count; i++) {
        const map_entry *pair = map->items[i];
        size_t tensor = map_get(&s->ensemble->places, pair->text);
        if (tensor == NOT_FOUND)
            return error_invalid(
                "it takes '%s', which is no input of the ensemble and which no step "
                "makes; in a map the key is the model's name, and the value the "
                "ensemble's",
                pair->text);
        for (size_t k = 0; k < i; k++)
            if (strcmp(out->items[k].name, pair->key) == 0)
                return error_invalid("it maps '%s' twice", pair->key);
        TRY(LIST_ADD(&s->pool, out, (step_link){pair->key, tensor}));
    }
    return NULL;
}

static plumb_error *declare_step(served_version *s, const config_step *given)
{
    const char *lacking = !*given->model_name        ? "model_name"
                          : !given->input_map.count  ? "input_map"
                          : !given->output_map.count ? "output_map"
                                                     : NULL;
    if (lacking)
        return error_invalid("it has no %s", lacking);
    for (size_t i = 0; i < given->output_map.count; i++)
        TRY(add_tensor(s, given->output_map.items[i]->text));
    return NULL;
}

static plumb_error *link_step(served_version *s, const config_step *given)
{
    bool latest = given->model_version < 0 || !pb_has(&given->head, STEP_MODEL_VERSION);
    ensemble_step step = {given->model_name,
                          latest ? ""
                                 : arena_printf(&s->pool, "%lld", (long long)given->model_version)};
    TRY(add_links(s, &given->input_map, &step.inputs));
    TRY(add_links(s, &given->output_map, &step.outputs));
    return step.version ? LIST_ADD(&s->pool, &s->ensemble->steps, step) : error_no_memory();
}

static plumb_error *check_flow(served_version *s)
{
    const struct ensemble_plan *plan = s->ensemble;
    bool *made, *used, *ran;
    TRY(ARENA_NEW(&s->pool, made, plan->tensors.count));
    TRY(ARENA_NEW(&s->pool, used, plan->tensors.count));
    TRY(ARENA_NEW(&s->pool, ran, plan->steps.count));
    memset(made, true, s->inputs.count);
    for (bool more = true; more;) {
        more = false;
        for (size_t i = 0; i < plan->steps.count; i++) {
            const ensemble_step *step = &plan->steps.items[i];
            bool ready = !ran[i];
            for (size_t k = 0; k < step->inputs.count; k++) {
                used[step->inputs.items[k].tensor] = true;
                ready &= made[step->inputs.items[k].tensor];
            }
            for (size_t k = 0; ready && k < step->outputs.count; k++)
                more = ran[i] = made[step->outputs.items[k].tensor] = true;
        }
    }
    for (size_t i = 0; i < plan->steps.count; i++)
        if (!ran[i])
            return error_invalid(
                "step %zu could never run, since the steps wait for each other in a cycle", i);
    for (size_t i = 0; i < s->inputs.count; i++)
        if (!used[i])
            return error_invalid("no step takes the input '%s'", s->inputs.items[i].name);
    for (size_t i = 0; i < s->outputs.count; i++) {
        size_t tensor = map_get(&plan->places, s->outputs.items[i].name);
        if (tensor == NOT_FOUND || tensor < s->inputs.count)
            return error_invalid("no step makes the output '%s'", s->outputs.items[i].name);
    }
    return NULL;
}

plumb_error *ensemble_plan(served_version *s)
{
    const config_ensemble *given = s->config->ensemble_scheduling;
    TRY(ARENA_NEW(&s->pool, s->ensemble, 1));
    for (size_t i = 0; i < s->inputs.count; i++)
        TRY(add_tensor(s, s->inputs.items[i].name));
    for (size_t i = 0; i < given->step.count; i++)
        TRY(plumb_error_wrap(declare_step(s, given->step.items[i]), "step %zu", i));
    for (size_t i = 0; i < given->step.count; i++)
        TRY(plumb_error_wrap(link_step(s, given->step.items[i]), "step %zu", i));
    return check_flow(s);
}

/* What one model, or the ensemble, says that a tensor is. */
typedef struct {
    const served_version *model;
    port port;
} claim;

static plumb_error *agree(const char *tensor, claim *known, const served_version *model, port p)
{
    if (model->derived && model->kind == SERVES_PIPELINE)
        return NULL;
    if (!known->model || known->port.any_rank)
        *known = (claim){model, p};
    if ((!p.dtype || !known->port.dtype || p.dtype == known->port.dtype) &&
        port_takes(&p, (int)known->port.dims.count, known->port.dims.items))
        return NULL;
    buffer text = {0};
    buffer_printf(&text, "the tensor '%s' is ", tensor);
    port_describe(&text, known->port.dtype, known->port.dims.count, known->port.dims.items);
    buffer_printf(&text, " in '%s', and ", known->model->name);
    port_describe(&text, p.dtype, p.dims.count, p.dims.items);
    buffer_printf(&text, " in '%s'", model->name);
    return buffer_to_error(&text, PLUMB_INVALID);
}

static plumb_error *check_step(arena *pool, const served_version *s, const ensemble_step *step,
                               claim *claims)
{
    int64_t most = s->config->max_batch_size;
    served_version *model;
    bool *fed;
    TRY(repository_find_on_trial(s->server, step->model, step->version, &model));
    TRY(served_version_keep(pool, model));
    if (!model->derived && model->config->max_batch_size && model->config->max_batch_size < most)
        return error_invalid("'%s' has a max_batch_size of %lld, below the ensemble's %lld",
                             model->name, (long long)model->config->max_batch_size,
                             (long long)most);
    TRY(ARENA_NEW(pool, fed, model->inputs.count));
    for (size_t i = 0; i < step->inputs.count + step->outputs.count; i++) {
        bool input = i < step->inputs.count;
        step_link link =
            input ? step->inputs.items[i] : step->outputs.items[i - step->inputs.count];
        size_t place;
        TRY(port_find(model, input, link.name, &place));
        TRY(agree(s->ensemble->tensors.items[link.tensor], &claims[link.tensor], model,
                  (input ? &model->inputs : &model->outputs)->items[place]));
        if (input)
            fed[place] = true;
    }
    for (size_t i = 0; i < model->inputs.count; i++)
        if (!fed[i] && !model->inputs.items[i].optional)
            return error_invalid("its input_map lacks '%s', which '%s' needs",
                                 model->inputs.items[i].name, model->name);
    return NULL;
}

static plumb_error *check_steps(arena *pool, const served_version *s)
{
    const struct ensemble_plan *plan = s->ensemble;
    claim *claims;
    TRY(ARENA_NEW(pool, claims, plan->tensors.count));
    for (size_t i = 0; i < s->inputs.count + s->outputs.count; i++) {
        port p = port_inside(i < s->inputs.count ? &s->inputs.items[i]
                                                 : &s->outputs.items[i - s->inputs.count]);
        claims[map_get(&plan->places, p.name)] = (claim){s, p};
    }
    for (size_t i = 0; i < plan->steps.count; i++)
        TRY(plumb_error_wrap(check_step(pool, s, &plan->steps.items[i], claims), "step %zu", i));
    return NULL;
}

/* Ensembles that each use the next several times stand for more steps than could ever run. */
static plumb_error *count_steps(const served_version *s, size_t depth, size_t *count)
{
    plumb_error *err = NULL;
    for (size_t i = 0;
         !err && s->ensemble && depth <= DEEPEST_ENSEMBLE && i < s->ensemble->steps.count; i++) {
        const ensemble_step *step = &s->ensemble->steps.items[i];
        served_version *model;
        if (++*count > MOST_NESTED_STEPS)
            return error_invalid("with the ensembles inside it, it is past the limit of %d steps",
                                 MOST_NESTED_STEPS);
        plumb_error_free(repository_find(s->server, step->model, step->version, &model));
        err = model ? count_steps(model, depth + 1, count) : NULL;
        served_version_release(model);
    }
    return err;
}

plumb_error *ensemble_check_steps(const served_version *s)
{
    arena pool = {0};
    TRY(count_steps(s, 0, &(size_t){0}));
    plumb_error *err = check_steps(&pool, s);
    arena_free(&pool);
    return err;
}

static bool has_all_steps(const served_version *s, version_finder *find, size_t depth)
{
    bool ready = depth <= DEEPEST_ENSEMBLE;
    for (size_t i = 0; ready && s->ensemble && i < s->ensemble->steps.count; i++) {
        const ensemble_step *step = &s->ensemble->steps.items[i];
        served_version *model;
        plumb_error_free(find(s->server, step->model, step->version, &model));
        ready = model && has_all_steps(model, find, depth + 1);
        served_version_release(model);
    }
    return ready;
}

bool ensemble_is_ready(const served_version *s)
{
    return has_all_steps(s, repository_find, 0);
}

bool ensemble_is_ready_on_trial(const served_version *s)
{
    return has_all_steps(s, repository_find_on_trial, 0);
}

bool ensemble_has_step(const served_version *s, const char *name, const char *version)
{
    bool found = false;
    for (size_t i = 0; s->ensemble && i < s->ensemble->steps.count; i++) {
        const ensemble_step *step = &s->ensemble->steps.items[i];
        found |=
            strcmp(step->model, name) == 0 && (!version || strcmp(step->version, version) == 0);
    }
    return found;
}
