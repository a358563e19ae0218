#include "debug/cluster/dispatch.h"

#include <unistd.h>

#include "base/path.h"
#include "debug/cluster/shared_weights.h"
#include "debug/search.h"
#include "engine/naming.h"

/* An engine's parts must take the tactics of its first build. So each site builds that once more,
 * from the first order and the tactics that came of it. */
typedef struct {
    const char *spec;
    name_list files;         /* The order, the tactics, and the order's shared files. */
    name_list nodes, layers; /* Each node, and what dispatch_layer_of says of it. */
} first_build;

struct dispatcher {
    plumb_executor executor;
    shared_weights weights; /* Its lock and its arena serve for the rest too. */
    atomic_size_t errands;
    first_build first;
    name_list prefetched; /* Replies that no trial has asked for yet. NULL once one has. */
    name_map prefetched_places;
};

static void release_dispatcher(void *object)
{
    dispatcher *d = object;
    arena_free(&d->weights.pool);
    pthread_mutex_destroy(&d->weights.lock);
}

plumb_error *dispatcher_new(arena *pool, const plumb_executor *executor, dispatcher **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    dispatcher *d = *out;
    d->weights.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    TRY(arena_own(pool, release_dispatcher, d));
    TRY(options_copy(&d->executor, sizeof d->executor, executor));
    if (!d->executor.run)
        return error_invalid("an executor needs a function that runs its errands");
    return scratch_new(&d->weights.pool, &d->weights.folder);
}

static plumb_error *as_io_error(plumb_error *err)
{
    if (!err || error_is_out_of_memory(err) || plumb_error_code(err) == PLUMB_STOPPED)
        return err;
    return plumb_error_wrap(error_recode(err, PLUMB_IO), "a trial could not be run elsewhere");
}

typedef struct {
    dispatcher *d;
    cluster_file order, reply;
    name_list shared;
    const char *order_path, *reply_path;
} errand;

static plumb_error *errand_begin(dispatcher *d, arena *pool, const plumb_model *model,
                                 const plumb_data *inputs, errand *out)
{
    size_t number = d->errands++;
    *out = (errand){d, .order_path = arena_printf(pool, "%s/order-%zu", d->weights.folder, number),
                    arena_printf(pool, "%s/reply-%zu", d->weights.folder, number)};
    if (!out->order_path || !out->reply_path)
        return error_no_memory();
    TRY(cluster_file_new(pool, &out->order));
    if (inputs) {
        TRY(plumb_data_add_series(out->order.data, "inputs"));
        TRY(data_extend(out->order.data, inputs->series.items));
    }
    return model ? order_put_model(&d->weights, model, &out->order, &out->shared) : NULL;
}

static plumb_error *deliver(errand *e)
{
    const plumb_executor *executor = &e->d->executor;
    TRY(cluster_file_save(&e->order, e->order_path));
    return executor->run(executor->context,
                         &(plumb_errand){e->order_path, names_of(&e->shared), e->reply_path});
}

/* *failure is what the runner or the check has failed with at the site. */
static plumb_error *read_reply(errand *e, plumb_error **failure)
{
    plumb_code code = PLUMB_IO;
    TRY(cluster_file_load(e->order.pool, e->reply_path, &e->reply));
    unlink(e->reply_path);
    const char *message = cluster_file_text(&e->reply, "failure", e->order.pool);
    cluster_file_get(&e->reply, "failure code", &code, sizeof code);
    TRY(cluster_file_end(&e->reply));
    *failure = message ? plumb_error_new(code, "%s", message) : NULL;
    return NULL;
}

static plumb_error *refer_to_first_build(errand *e, const char *spec)
{
    const first_build *first = &e->d->first;
    if (!first->spec || strcmp(first->spec, spec) != 0)
        return NULL;
    cluster_file_put_text(&e->order, "first order", path_name(first->files.items[0]));
    cluster_file_put_text(&e->order, "tactics", path_name(first->files.items[1]));
    for (size_t i = 0, own = e->shared.count; i < first->files.count; i++) {
        bool listed = false;
        for (size_t k = 0; k < own; k++)
            listed |= e->shared.items[k] == first->files.items[i];
        if (!listed)
            TRY(LIST_ADD(e->order.pool, &e->shared, first->files.items[i]));
    }
    return NULL;
}

static plumb_error *keep_first_build(errand *e, const char *spec)
{
    arena *pool = &e->d->weights.pool;
    span tactics = cluster_file_bytes(&e->reply, "tactics");
    runner_spec parsed;
    if (!tactics.data || e->d->first.spec)
        return cluster_file_end(&e->reply);
    first_build first = {arena_string(pool, spec),
                         .nodes = cluster_file_names(&e->reply, "nodes", pool),
                         cluster_file_names(&e->reply, "layers", pool)};
    const char *order = arena_string(pool, e->order_path),
               *path = arena_printf(pool, "%s/tactics.json", e->d->weights.folder);
    TRY(cluster_file_end(&e->reply));
    TRY(first.spec && order && path ? file_save(path, tactics.data, tactics.size)
                                    : error_no_memory());
    TRY(spec_parse(pool, spec, &parsed));
    if (spec_get(&parsed, "save_tactics"))
        TRY(file_save(spec_get(&parsed, "save_tactics"), tactics.data, tactics.size));
    TRY(LIST_ADD(pool, &first.files, order));
    TRY(LIST_ADD(pool, &first.files, path));
    for (size_t i = 0; i < e->shared.count; i++)
        TRY(LIST_ADD(pool, &first.files, e->shared.items[i]));
    e->d->first = first;
    e->order_path = NULL;
    return NULL;
}

/* Calls `body` under the dispatcher's lock. */
static plumb_error *locked(errand *e, plumb_error *(*body)(errand *, const char *),
                           const char *text)
{
    pthread_mutex_lock(&e->d->weights.lock);
    plumb_error *err = body(e, text);
    pthread_mutex_unlock(&e->d->weights.lock);
    return err;
}

const char *dispatch_layer_of(const dispatcher *d, const char *node)
{
    for (size_t i = 0; i < MIN(d->first.nodes.count, d->first.layers.count); i++)
        if (strcmp(d->first.nodes.items[i], node) == 0)
            return d->first.layers.items[i];
    return NULL;
}

/* Takes both. `err` is the errand's own, and `failure` the runner's or the check's. */
static plumb_error *errand_end(errand *e, plumb_error *err, plumb_error *failure)
{
    if (e->order_path)
        unlink(e->order_path);
    err = error_first(err, error_first(cluster_file_end(&e->order), cluster_file_end(&e->reply)));
    return error_first(as_io_error(err), failure);
}

/* Of the files that a spec may name, this one decides what there is to find. */
static plumb_error *put_replay(errand *e, const remote_run *run)
{
    runner_spec parsed;
    bool engine;
    TRY(spec_parse(e->order.pool, run->spec, &parsed));
    TRY(runner_is_engine(e->order.pool, parsed.name, &engine));
    if (engine && run->model->engine)
        return error_invalid(
            "the tactics in an engine file do not travel; give the ONNX model, and "
            "the engine's replay with load_tactics=FILE");
    if (spec_get(&parsed, "load_tactics"))
        cluster_file_put_file(&e->order, "replay", spec_get(&parsed, "load_tactics"));
    return cluster_file_end(&e->order);
}

static plumb_error *collect(errand *e, remote_run *run, const char *name, plumb_data *results,
                            plumb_error **failure)
{
    arena *pool = e->order.pool;
    cluster_file_put_text(&e->order, "spec", run->spec);
    cluster_file_put(&e->order, "timeout", &run->timeout_s, sizeof run->timeout_s);
    TRY(put_replay(e, run));
    TRY(locked(e, refer_to_first_build, run->spec));
    TRY(deliver(e));
    TRY(read_reply(e, failure));
    TRY(locked(e, keep_first_build, run->spec));
    if (*failure)
        return NULL;
    run->ran = (plumb_runner){.runtime = cluster_file_text(&e->reply, "runtime", pool),
                              .handed_over = cluster_file_names(&e->reply, "handed over", pool)};
    cluster_file_get(&e->reply, "capabilities", &run->ran.capabilities,
                     sizeof run->ran.capabilities);
    if (!run->ran.runtime || plumb_data_iteration_count(e->reply.data, 1) !=
                                 plumb_data_iteration_count(e->order.data, 1))
        return error_invalid("its reply is that of another errand");
    TRY(plumb_data_add_series(results, name));
    return e->reply.data->series.count > 1 ? data_extend(results, &e->reply.data->series.items[1])
                                           : NULL;
}

plumb_error *dispatch_collect(dispatcher *d, arena *pool, remote_run *run, const plumb_data *inputs,
                              const char *name, plumb_data *results)
{
    plumb_error *failure = NULL;
    errand e;
    plumb_error *err = errand_begin(d, pool, run->model, inputs, &e);
    err = err ? err : collect(&e, run, name, results, &failure);
    return errand_end(&e, err, failure);
}

plumb_error *dispatch_once(dispatcher *d, arena *pool, remote_run *run, const plumb_tensors *inputs,
                           plumb_tensors **out)
{
    plumb_data *fed, *results;
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, &fed));
    TRY(data_new_in(pool, PLUMB_DATA_RESULTS, &results));
    TRY(plumb_data_add_series(fed, "inputs"));
    TRY(plumb_data_add_iteration(fed, inputs));
    TRY(dispatch_collect(d, pool, run, fed, "outputs", results));
    *out = results->series.items[0].iterations.items[0];
    return NULL;
}

static plumb_error *keep_prefetched(errand *e, const char *key)
{
    dispatcher *d = e->d;
    arena *pool = &d->weights.pool;
    const char *path = arena_string(pool, e->reply_path);
    TRY(path && (key = arena_string(pool, key)) ? LIST_ADD(pool, &d->prefetched, path)
                                                : error_no_memory());
    return map_set(pool, &d->prefetched_places, key, d->prefetched.count - 1);
}

static plumb_error *take_prefetched(errand *e, const char *key)
{
    size_t place = map_get(&e->d->prefetched_places, key);
    if (place != NOT_FOUND && e->d->prefetched.items[place]) {
        e->reply_path = e->d->prefetched.items[place];
        e->d->prefetched.items[place] = NULL;
    }
    return NULL;
}

/* Writes the order. Equal checks of equal candidates get equal keys. */
static plumb_error *describe_check(errand *e, const plumb_debug_check *check,
                                   const check_subject *subject, const char *label,
                                   const char **key)
{
    cluster_file *file = &e->order;
    digest hash = {0};
    cluster_file_put_names(file, "command", check->command);
    cluster_file_put(file, "timeout", &check->timeout_s, sizeof check->timeout_s);
    cluster_file_put_text(file, "candidate", subject->candidate ? check->candidate : NULL);
    cluster_file_put_text(file, "inputs", subject->inputs ? subject->inputs_path : NULL);
    cluster_file_put_text(file, "info path", check->iteration_info);
    cluster_file_put_text(file, "info", check->iteration_info ? subject->info : NULL);
    cluster_file_put_names(file, "artifacts", check->artifacts);
    TRY(cluster_file_end(file));
    /* A candidate's inputs follow from its graph. */
    TRY(digest_add_tensors(&hash, file->fields));
    digest_add_text(&hash, subject->candidate ? "" : label);
    return (*key = digest_text(file->pool, &hash)) ? NULL : error_no_memory();
}

static plumb_error *ask_site(errand *e, const plumb_debug_check *check, const char *key,
                             command_end *out, plumb_error **failure)
{
    cluster_file *file = &e->reply;
    const char *own_reply = e->reply_path;
    TRY(locked(e, take_prefetched, key));
    if (e->reply_path == own_reply)
        TRY(deliver(e));
    if (!out)
        return locked(e, keep_prefetched, key);
    TRY(read_reply(e, failure));
    if (*failure)
        return NULL;
    *out = (command_end){.out = cluster_file_bytes(file, "out"), cluster_file_bytes(file, "err")};
    if (!cluster_file_get(file, "exit code", &out->code, sizeof out->code) ||
        !cluster_file_get(file, "timed out", &out->timed_out, sizeof out->timed_out))
        return error_first(cluster_file_end(file),
                           error_invalid("its reply is that of another errand"));
    for (size_t i = 0; i < check->artifacts.count; i++) {
        cluster_file_enter(file, "artifact", i);
        span bytes = cluster_file_bytes(file, "bytes");
        if (bytes.data)
            TRY(file_save(check->artifacts.items[i], bytes.data, bytes.size));
    }
    return NULL;
}

plumb_error *dispatch_check(dispatcher *d, arena *pool, const plumb_debug_check *check,
                            const check_subject *subject, const char *label, command_end *out)
{
    plumb_error *failure = NULL;
    const char *key = NULL;
    errand e;
    plumb_error *err = errand_begin(d, pool, subject->candidate, subject->inputs, &e);
    err = err ? err : describe_check(&e, check, subject, label, &key);
    err = err ? err : ask_site(&e, check, key, out, &failure);
    return errand_end(&e, err, failure);
}
