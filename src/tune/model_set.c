/* Reading what is to be tuned, and the route that a request takes through it. */
#include "base/path.h"
#include "base/text.h"
#include "serve/ensemble.h"
#include "tune/source.h"

/* Ensembles and jumps that nest can make a short file stand for a vast route. */
enum { MOST_VISITS = 4096 };

typedef LIST(size_t) visit_set;

typedef struct {
    arena *pool;
    const tune_params *params;
    plumb_server *server; /* It never starts. */
    name_list names;      /* Of all that there are. */
    stored_model_list read;
    model_set *set;
    endpoint *endpoint;
} reader;

static bool is_among(plumb_names names, const char *name)
{
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return true;
    return false;
}

static plumb_error *read_config(reader *r, const char *name, model_source *source, span *text,
                                model_config **out)
{
    if (!is_among(names_of(&r->names), name))
        return error_unknown_name("model", name, names_of(&r->names));
    if (!is_plain_name(name))
        return error_invalid("'%s' cannot name a model; " PLAIN_NAME_RULE, name);
    TRY(source_locate(r->server, r->pool, name, source, &(file_stamp){0}));
    TRY(source->folder ? source_read_config(r->pool, source, text) : NULL);
    return config_of(r->pool, source, out);
}

/* What stands for a missing config.pbtxt. A lone model runs on the CPU even where there is a GPU.
 */
static plumb_error *make_config(arena *pool, const model_source *source, const json **out)
{
    bool is_graph = source->file && !is_pipeline_file(source->file);
    json *tree, *group;
    TRY(ARENA_NEW(pool, tree, 1));
    *tree = (json){JSON_OBJECT};
    *out = tree;
    TRY(tree_append(pool, tree, "name", tree_string(source->name), NULL));
    if (is_graph && !path_is_engine(source->file))
        TRY(tree_append(pool, tree, "platform", tree_string("onnxruntime_onnx"), NULL));
    if (!is_graph)
        return NULL;
    TRY(tree_append(pool, tree, "instance_group", (json){JSON_OBJECT}, &group));
    return tree_append(pool, group, "kind", tree_word("KIND_CPU"), NULL);
}

static plumb_error *read_version(reader *r, stored_model *m, model_source source,
                                 const char *version)
{
    model_version *v;
    served_version *s;
    TRY(ARENA_NEW(r->pool, v, 1));
    source.version = version;
    if (source.folder &&
        !(source.version_folder = arena_printf(r->pool, "%s/%s", source.folder, version)))
        return error_no_memory();
    *v = (model_version){m, source};
    TRY(version_describe(r->pool, r->server, v, m->config, &s, &v->file));
    v->served = s;
    TRY(trial_find(r->pool, &source, &s->saved_inputs, &s->saved_outputs));
    if (s->kind != SERVES_ENSEMBLE)
        TRY(s->kind == SERVES_GRAPH ? graph_read(r->pool, v) : pipeline_read(r->pool, v));
    return LIST_ADD(r->pool, &m->versions, v);
}

static plumb_error *read_model(reader *r, stored_model *m)
{
    model_source source;
    model_config *config;
    name_list versions;
    TRY(read_config(r, m->name, &source, &m->config_text, &config));
    m->config = source.config;
    TRY(m->config ? NULL : make_config(r->pool, &source, &m->config));
    TRY(source_versions(r->pool, &source, config, &versions));
    for (size_t i = 0; i < versions.count; i++)
        TRY(read_version(r, m, source, versions.items[i]));
    return stored_model_digest(m);
}

static plumb_error *find_model(reader *r, const char *name, const stored_model **out)
{
    stored_model *m;
    for (size_t i = 0; i < r->read.count; i++)
        if (strcmp((*out = r->read.items[i])->name, name) == 0)
            return NULL;
    TRY(ARENA_NEW(r->pool, m, 1));
    m->name = name;
    *out = m;
    TRY(read_model(r, m));
    return LIST_ADD(r->pool, &r->read, m);
}

/* An empty version is the highest. */
static plumb_error *find_version(const stored_model *m, const char *version,
                                 const model_version **out)
{
    *out = NULL;
    for (size_t i = 0; i < m->versions.count; i++) {
        const char *own = m->versions.items[i]->source.version;
        if (*version ? strcmp(own, version) == 0
                     : !*out || strverscmp(own, (*out)->source.version) > 0)
            *out = m->versions.items[i];
    }
    return *out ? NULL : error_invalid("its version_policy leaves out version %s", version);
}

/* The versions of a model share its configuration, and so its stage. */
static bool is_same_stage(const stage *a, const stage *b)
{
    const stage_source *x = a->source, *y = b->source;
    return x == y || (!x->node && !y->node && x->version->model == y->version->model);
}

/* A node that the parameters do not name has its pipeline's keys, and the variants if it runs a
 * model.
 */
static plumb_error *find_params(reader *r, stage *s)
{
    const char *names[] = {s->node ? arena_printf(r->pool, "%s/%s", s->model, s->node) : s->model,
                           s->node, s->model};
    model_params *copy;
    size_t i = 0;
    TRY(names[0] ? ARENA_NEW(r->pool, copy, 1) : error_no_memory());
    while (i < COUNT_OF(names) - 1 && !(names[i] && params_of(r->params, names[i])->name))
        i++;
    *copy = *params_of(r->params, names[i]);
    copy->cpu_only |= r->endpoint->params->cpu_only;
    if (s->node && !s->graph && i == COUNT_OF(names) - 1)
        copy->variants.count = 0;
    s->params = copy;
    s->name = names[0];
    return NULL;
}

static plumb_error *add_visit(reader *r, const stage *read, visit_set after, visit_set *ends)
{
    model_set *set = r->set;
    visit next = {0, {after.items, after.count, after.count}};
    while (next.stage < set->stages.count && !is_same_stage(&set->stages.items[next.stage], read))
        next.stage++;
    if (next.stage == set->stages.count) {
        TRY(LIST_ADD(r->pool, &set->stages, *read));
        TRY(find_params(r, &set->stages.items[next.stage]));
    }
    if (r->endpoint->route.count == MOST_VISITS)
        return error_invalid("a request passes more than %d stages", MOST_VISITS);
    *ends = (visit_set){0};
    TRY(LIST_ADD(r->pool, ends, r->endpoint->route.count));
    return LIST_ADD(r->pool, &r->endpoint->route, next);
}

static plumb_error *add_all(arena *pool, visit_set *set, visit_set more)
{
    for (size_t i = 0; i < more.count; i++) {
        size_t at = 0;
        while (at < set->count && set->items[at] != more.items[i])
            at++;
        if (at == set->count)
            TRY(LIST_ADD(pool, set, more.items[i]));
    }
    return NULL;
}

static const stage *stage_at(const model_version *v, const position *at)
{
    const stage *s = v->stages.items;
    while (s->source->node != at->node)
        s++;
    return s;
}

/* Each of these takes the visits that it comes after, and gives those with which it ends. */
static plumb_error *visit_graph_of(reader *r, const model_version *v, const position *root,
                                   visit_set before, visit_set *ends)
{
    visit_set *done;
    *ends = (visit_set){0};
    TRY(ARENA_NEW(r->pool, done, v->pipe->positions.count));
    for (size_t i = 0; i < root->route.count; i++) {
        const position *at = root->route.items[i];
        visit_set after = {0}, *own = &done[at->index];
        TRY(at == root ? add_all(r->pool, &after, before) : NULL);
        for (size_t k = 0; k < at->previous.count; k++)
            TRY(add_all(r->pool, &after, done[at->previous.items[k]->index]));
        TRY(add_visit(r, stage_at(v, at), after, own));
        for (size_t k = 0; k < at->node->jumps.count; k++)
            TRY(visit_graph_of(r, v, at->node->jumps.items[k], *own, own));
        TRY(at->next.count ? NULL : add_all(r->pool, ends, *own));
    }
    return NULL;
}

static plumb_error *visit_model(reader *r, const char *name, const char *version, size_t depth,
                                visit_set before, visit_set *ends);

/* The server has checked that every step comes to run. */
static plumb_error *visit_steps(reader *r, const served_version *s, size_t depth, visit_set before,
                                visit_set *ends)
{
    const struct ensemble_plan *plan = s->ensemble;
    visit_set *makers; /* For each tensor. Only the inputs' may be empty once they are made. */
    bool *ran;
    TRY(ARENA_NEW(r->pool, makers, plan->tensors.count));
    TRY(ARENA_NEW(r->pool, ran, plan->steps.count));
    for (size_t left = plan->steps.count, i = 0; left; i = (i + 1) % plan->steps.count) {
        const ensemble_step *step = &plan->steps.items[i];
        const step_link *links = step->inputs.items;
        visit_set after = {0}, own;
        bool ready = !ran[i];
        for (size_t k = 0; k < step->inputs.count; k++)
            ready &= links[k].tensor < s->inputs.count || makers[links[k].tensor].count;
        if (!ready)
            continue;
        for (size_t k = 0; k < step->inputs.count; k++)
            TRY(add_all(r->pool, &after,
                        links[k].tensor < s->inputs.count ? before : makers[links[k].tensor]));
        TRY(visit_model(r, step->model, step->version, depth + 1, after, &own));
        for (size_t k = 0; k < step->outputs.count; k++)
            makers[step->outputs.items[k].tensor] = own;
        ran[i] = true;
        left--;
    }
    for (size_t i = 0; i < s->outputs.count; i++)
        TRY(add_all(r->pool, ends, makers[map_get(&plan->places, s->outputs.items[i].name)]));
    return NULL;
}

static plumb_error *visit_model(reader *r, const char *name, const char *version, size_t depth,
                                visit_set before, visit_set *ends)
{
    const stored_model *m;
    const model_version *v;
    *ends = (visit_set){0};
    if (depth > DEEPEST_ENSEMBLE)
        return error_invalid("'%s' is a step of itself, or ensembles are nested more than %d deep",
                             name, DEEPEST_ENSEMBLE);
    plumb_error *err = find_model(r, name, &m);
    if (err || (err = find_version(m, version, &v)))
        return plumb_error_wrap(err, "reading '%.200s'", name);
    if (!v->file && params_of(r->params, name)->variants.count)
        return error_invalid("the ensemble '%s' has no settings of its own; give "
                             "model_config_parameters to its steps, in ensemble_composing_models",
                             name);
    TRY(v->pipe   ? visit_graph_of(r, v, v->entry, before, ends)
        : v->file ? add_visit(r, v->stages.items, before, ends)
                  : visit_steps(r, v->served, depth, before, ends));
    stored_model_list *models = &r->set->models;
    for (size_t i = 0; i < models->count; i++)
        if (models->items[i] == m)
            return NULL;
    return LIST_ADD(r->pool, models, m);
}

static plumb_error *add_endpoint(reader *r, const char *name)
{
    model_set *set = r->set;
    const stored_model *m;
    const model_version *v;
    TRY(LIST_ADD(r->pool, &set->endpoints, (endpoint){name, params_of(r->params, name)}));
    endpoint *added = r->endpoint = &set->endpoints.items[set->endpoints.count - 1];
    TRY(visit_model(r, name, "", 0, (visit_set){0}, &(visit_set){0}));
    TRY(find_model(r, name, &m));
    TRY(find_version(m, "", &v));
    const served_version *served = v->served;
    if (v->pipe && !served->config->input.count && stage_takes_request(stage_at(v, v->entry)))
        added->graph = stage_at(v, v->entry)->graph;
    if (!v->pipe)
        added->graph = served->graph;
    for (size_t i = 0; !v->pipe && i < served->inputs.count; i++)
        added->graph = served->inputs.items[i].reshaped ? NULL : added->graph;
    set->name = set->name ? arena_printf(r->pool, "%s,%s", set->name, name) : name;
    return set->name ? NULL : error_no_memory();
}

static plumb_error *read_set(reader *r, plumb_names names, model_set_list *out)
{
    TRY(ARENA_NEW(r->pool, r->set, 1));
    model_set *set = r->set;
    for (size_t i = 0; i < names.count; i++)
        TRY(add_endpoint(r, names.items[i]));
    for (size_t i = 0; i < set->stages.count; i++) {
        stage *one = &set->stages.items[i];
        one->usual.name = one->name = one->node && set->models.count == 1 ? one->node : one->name;
    }
    for (size_t i = 0; i < set->models.count; i++) {
        digest_add_text(&set->contents, set->models.items[i]->name);
        digest_take(&set->contents,
                    (span){(const uint8_t *)&set->models.items[i]->contents, sizeof(digest)});
    }
    return LIST_ADD(r->pool, out, set);
}

/* Every model that is no step of an ensemble. */
static plumb_error *list_outermost(reader *r, name_list *out)
{
    name_list steps = {0};
    for (size_t i = 0; i < r->names.count; i++) {
        model_config *config;
        plumb_error *err =
            read_config(r, r->names.items[i], &(model_source){0}, &(span){0}, &config);
        if (err)
            return plumb_error_wrap(err, "reading '%.200s'", r->names.items[i]);
        const config_ensemble *ensemble = config->ensemble_scheduling;
        for (size_t k = 0; ensemble && k < ensemble->step.count; k++)
            TRY(LIST_ADD(r->pool, &steps, ensemble->step.items[k]->model_name));
    }
    for (size_t i = 0; i < r->names.count; i++)
        if (!is_among(names_of(&steps), r->names.items[i]))
            TRY(LIST_ADD(r->pool, out, r->names.items[i]));
    /* Ensembles that are each other's steps are then told so. */
    *out = out->count ? *out : r->names;
    return NULL;
}

/* A slip in a step's name must not leave that step's keys unread. */
static plumb_error *check_steps(reader *r, const model_set_list *all)
{
    name_list known = {0};
    for (size_t i = 0; i < all->count; i++) {
        for (size_t k = 0; k < all->items[i]->stages.count; k++) {
            const stage *s = &all->items[i]->stages.items[k];
            const char *whole = arena_printf(r->pool, "%s/%s", s->model, s->node ? s->node : "");
            if (!is_among(names_of(&known), s->model))
                TRY(LIST_ADD(r->pool, &known, s->model));
            TRY(s->node ? LIST_ADD(r->pool, &known, s->node) : NULL);
            TRY(!whole ? error_no_memory() : s->node ? LIST_ADD(r->pool, &known, whole) : NULL);
        }
    }
    for (size_t i = 0; i < r->params->steps.count; i++)
        if (!is_among(names_of(&known), r->params->steps.items[i].name))
            return plumb_error_wrap(error_unknown_name("step or node",
                                                       r->params->steps.items[i].name,
                                                       names_of(&known)),
                                    "among the composing models");
    return NULL;
}

static void release_server(void *object)
{
    plumb_server *server = object;
    repository_close(server);
    arena_free(&server->pool);
}

static plumb_error *list_models(reader *r)
{
    if (!r->params->path)
        return error_invalid("name a model, a pipeline or a repository, or give model_repository");
    TRY(ARENA_NEW(r->pool, r->server, 1));
    TRY(arena_own(r->pool, release_server, r->server));
    if (!(r->server->options.path = arena_string(r->pool, r->params->path)))
        return error_no_memory();
    TRY(repository_open(r->server));
    const struct repository *opened = r->server->repository;
    TRY(opened->root ? repository_folders(r->server, r->pool, &r->names)
                     : LIST_ADD(r->pool, &r->names, opened->entries.items[0]->name));
    return r->names.count
               ? NULL
               : error_invalid("%s has no model; each has a folder, as in NAME/1/model.onnx",
                               r->params->path);
}

plumb_error *model_sets_read(arena *pool, const tune_params *params, model_set_list *out)
{
    reader r = {pool, params};
    name_list chosen = {0};
    *out = (model_set_list){0};
    TRY(list_models(&r));
    for (size_t i = 0; i < params->models.count; i++)
        TRY(LIST_ADD(pool, &chosen, params->models.items[i].name));
    TRY(chosen.count ? NULL : list_outermost(&r, &chosen));
    size_t size = params->together ? chosen.count : 1;
    for (size_t i = 0; i < chosen.count; i += size)
        TRY(read_set(&r, (plumb_names){chosen.items + i, size}, out));
    return check_steps(&r, out);
}

plumb_error *choice_of_variant(arena *pool, const stage *s, const json *variant, stage_choice *out)
{
    json *tree;
    served_version *served;
    *out = (stage_choice){s->usual, variant};
    plumb_error *err = !variant  ? NULL
                       : s->node ? node_vary(pool, s, variant, &out->config)
                                 : graph_vary(pool, s, variant, &tree, &served, &out->config);
    out->config.name = s->name;
    if (!err && s->largest_batch && out->config.max_batch_size > s->largest_batch)
        err = error_invalid("its engine was built for batches of up to %d", s->largest_batch);
    return plumb_error_wrap(err, "'%s'", s->name);
}

const stage_choice *choice_for(const model_set *set, const deployment *how, const stage *read,
                               const stage **chosen)
{
    for (size_t i = 0; set && i < set->stages.count; i++)
        if (is_same_stage(*chosen = &set->stages.items[i], read))
            return how->choices[i]->is_usual ? NULL : how->choices[i];
    return NULL;
}

plumb_error *choice_complete(const stage *s, const stage_choice *choice,
                             const plumb_stage_config *base, plumb_stage_config *out)
{
    *out = choice->config;
    out->threads = out->threads ? out->threads : base->threads;
    out->instances = out->instances ? out->instances : base->instances;
    out->max_batch_size = out->max_batch_size ? out->max_batch_size : base->max_batch_size;
    int most = s->largest_batch ? s->largest_batch : PLUMB_MAX_BATCH;
    if (out->instances < 1 || out->instances > MOST_INSTANCES)
        return error_invalid("it can have from 1 to %d instances", MOST_INSTANCES);
    if (s->graph && (out->max_batch_size < 1 || out->max_batch_size > most))
        return error_invalid("its max_batch_size can be from 1 to %d", most);
    return NULL;
}
