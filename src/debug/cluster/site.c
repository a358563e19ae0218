#include "debug/cluster/site.h"

#include <signal.h>
#include <unistd.h>

#include "base/command.h"
#include "base/memory.h"
#include "base/path.h"
#include "debug/check_files.h"
#include "debug/cluster/shared_weights.h"
#include "engine/naming.h"
#include "engine/tactic_memory.h"

struct plumb_site {
    arena pool;
    kept_runtime kept;
    tactic_memory *tactics;
    bool has_first_build;
};

plumb_error *plumb_site_new(plumb_site **out)
{
    *out = memory_zeroed(1, sizeof **out);
    plumb_error *err =
        *out ? tactic_memory_new(&(*out)->pool, &(*out)->tactics) : error_no_memory();
    if (err) {
        plumb_site_free(*out);
        *out = NULL;
    }
    return err;
}

void plumb_site_free(plumb_site *site)
{
    if (site) {
        kept_runtime_close(&site->kept);
        arena_free(&site->pool);
    }
    memory_free(site);
}

typedef struct {
    arena pool;
    plumb_site *site;
    plumb_site_options options;
    runner_registry registry;
    cluster_file order, reply;
    plumb_model *model;
    plumb_data *inputs;
    double timeout_s;
    plumb_error *failure; /* The runner's or the check's own, which is an answer. */
} errand;

static plumb_error *read_order(errand *e, const char *path)
{
    TRY(cluster_file_load(&e->pool, path, &e->order));
    TRY(cluster_file_new(&e->pool, &e->reply));
    TRY(order_get_model(&e->order, e->options.shared_dir, &e->model));
    TRY(data_new_in(&e->pool, PLUMB_DATA_INPUTS, &e->inputs));
    TRY(plumb_data_add_series(e->inputs, "inputs"));
    if (e->order.data->series.count > 1)
        TRY(data_extend(e->inputs, &e->order.data->series.items[1]));
    cluster_file_get(&e->order, "timeout", &e->timeout_s, sizeof e->timeout_s);
    return cluster_file_end(&e->order);
}

static plumb_error *run_once(errand *e, arena *pool, const char *spec)
{
    plumb_runner_options options = {sizeof options, true, e->timeout_s, .stop = e->options.stop};
    plumb_runner *runner;
    TRY(runner_open_in(pool, &e->registry, spec, e->model, &options, &runner));
    TRY(plumb_runner_collect(runner, e->inputs, 0, "outputs", e->reply.data));
    cluster_file_put_text(&e->reply, "runtime", runner->runtime);
    cluster_file_put_names(&e->reply, "handed over", names_of(&runner->handed_over));
    cluster_file_put(&e->reply, "capabilities", &runner->capabilities, sizeof runner->capabilities);
    return NULL;
}

/* Those signals come from outside, as when a machine is shut down, unless they come again. */
static bool was_killed(const plumb_error *err)
{
    return err && plumb_error_code(err) == PLUMB_CRASHED &&
           (strstr(plumb_error_message(err), "(signal 9,") ||
            strstr(plumb_error_message(err), "(signal 15,"));
}

/* Sets the errand's `failure`. */
static void run_runner(errand *e, const char *spec)
{
    for (int tries = 0; tries < 2 && (!tries || was_killed(e->failure)); tries++) {
        arena pool = {0};
        plumb_error_free(e->failure);
        e->failure = run_once(e, &pool, spec);
        arena_free(&pool);
    }
}

static plumb_error *with_key(arena *pool, const char **spec, const char *key, const char *value)
{
    buffer text = {0};
    buffer_puts(&text, *spec);
    spec_text_add(&text, key, value);
    return (*spec = buffer_finish(&text, pool)) ? NULL : error_no_memory();
}

/* The search's first engine. Its tactics go into the reply, for all the sites. */
static plumb_error *build_first(errand *e, const char *spec)
{
    const onnx_graph *graph = e->model->proto->graph;
    name_list nodes = {0}, layers = {0};
    const char *folder, *path;
    TRY(scratch_new(&e->pool, &folder));
    path = arena_printf(&e->pool, "%s/tactics.json", folder);
    TRY(path ? with_key(&e->pool, &spec, "save_tactics", path) : error_no_memory());
    span replay = cluster_file_bytes(&e->order, "replay");
    if (replay.data) {
        const char *given = arena_printf(&e->pool, "%s/replay.json", folder);
        TRY(given ? file_save(given, replay.data, replay.size) : error_no_memory());
        TRY(with_key(&e->pool, &spec, "load_tactics", given));
    }
    run_runner(e, spec);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const onnx_node *node = graph->nodes.items[i];
        const char *name = *node->name || !node->outputs.count ? node->name : *node->outputs.items,
                   *where;
        TRY(tactic_memory_about(e->site->tactics, spec, name, &where));
        if (where) {
            TRY(LIST_ADD(&e->pool, &nodes, name));
            TRY(LIST_ADD(&e->pool, &layers, where));
        }
    }
    cluster_file_put_names(&e->reply, "nodes", names_of(&nodes));
    cluster_file_put_names(&e->reply, "layers", names_of(&layers));
    if (access(path, F_OK) == 0)
        cluster_file_put_file(&e->reply, "tactics", path);
    return NULL;
}

/* Fills the site's memory of tactics. The engine may fail to run, as it did the first time. */
static plumb_error *repeat_first_build(const errand *e, const char *order, const char *spec)
{
    errand first = {.site = e->site, e->options, e->registry};
    const tactic_replay *known = NULL;
    plumb_error *err = read_order(&first, order);
    if (!err) {
        run_runner(&first, spec);
        err = tactic_memory_recall(e->site->tactics, spec, &known);
    }
    if (known)
        plumb_error_free(first.failure);
    else
        err = error_first(err, first.failure);
    plumb_error_free(cluster_file_end(&first.reply));
    arena_free(&first.pool);
    e->site->has_first_build = !err;
    return plumb_error_wrap(err, "building the engine with the tactics of its first build");
}

static plumb_error *serve_runner(errand *e, const char *spec)
{
    const char *first_order = cluster_file_text(&e->order, "first order", &e->pool),
               *tactics = cluster_file_text(&e->order, "tactics", &e->pool);
    runner_spec parsed;
    bool engine;
    TRY(cluster_file_end(&e->order));
    TRY(spec_parse(&e->pool, spec, &parsed));
    TRY(runner_is_engine(&e->pool, parsed.name, &engine));
    if (!e->model)
        return error_invalid("the order has no model");
    if (engine && !(first_order && tactics))
        return build_first(e, spec);
    if (engine) {
        first_order = arena_printf(&e->pool, "%s/%s", e->options.shared_dir, first_order);
        tactics = arena_printf(&e->pool, "%s/%s", e->options.shared_dir, tactics);
        spec_take(&parsed, "save_tactics");
        spec = spec_text(&e->pool, &parsed);
        TRY(first_order && tactics && spec ? with_key(&e->pool, &spec, "load_tactics", tactics)
                                           : error_no_memory());
        TRY(e->site->has_first_build ? NULL : repeat_first_build(e, first_order, spec));
    }
    run_runner(e, spec);
    return NULL;
}

static void remove_file(void *path)
{
    unlink(path);
}

/* A path of the order's, or NULL. The file goes when the errand ends. */
static plumb_error *own_path(errand *e, const char *key, const char **out)
{
    *out = cluster_file_text(&e->order, key, &e->pool);
    TRY(cluster_file_end(&e->order));
    return *out ? arena_own(&e->pool, remove_file, (void *)*out) : NULL;
}

static plumb_error *lay_out_files(errand *e, const char **candidate)
{
    check_subject subject = {.info = cluster_file_text(&e->order, "info", &e->pool)};
    const char *info_path;
    TRY(own_path(e, "candidate", candidate));
    TRY(own_path(e, "inputs", &subject.inputs_path));
    TRY(own_path(e, "info path", &info_path));
    subject.candidate = *candidate ? e->model : NULL;
    subject.inputs = subject.inputs_path ? e->inputs : NULL;
    return check_files_save(&subject, *candidate, subject.info ? info_path : NULL);
}

static plumb_error *run_check(errand *e, plumb_names command, const char *candidate,
                              command_end *end)
{
    bool good = false;
    if (!command.count) {
        TRY(e->options.ask ? e->options.ask(e->options.context, candidate, &good)
                           : error_invalid("the site has no function to ask"));
        *end = (command_end){!good};
        return NULL;
    }
    TRY(command_run(&e->pool, command, e->timeout_s, e->options.stop, end));
    bool killed = !end->timed_out && (end->code == -SIGKILL || end->code == -SIGTERM);
    return killed ? command_run(&e->pool, command, e->timeout_s, e->options.stop, end) : NULL;
}

static plumb_error *serve_check(errand *e)
{
    name_list command = cluster_file_names(&e->order, "command", &e->pool),
              artifacts = cluster_file_names(&e->order, "artifacts", &e->pool);
    const char *candidate;
    command_end end = {0};
    TRY(lay_out_files(e, &candidate));
    if ((e->failure = run_check(e, names_of(&command), candidate, &end)))
        return NULL;
    cluster_file_put(&e->reply, "exit code", &end.code, sizeof end.code);
    cluster_file_put(&e->reply, "timed out", &end.timed_out, sizeof end.timed_out);
    cluster_file_put(&e->reply, "out", end.out.data, end.out.size);
    cluster_file_put(&e->reply, "err", end.err.data, end.err.size);
    for (size_t i = 0; i < artifacts.count; i++) {
        cluster_file_enter(&e->reply, "artifact", i);
        if (access(artifacts.items[i], F_OK) == 0)
            cluster_file_put_file(&e->reply, "bytes", artifacts.items[i]);
        unlink(artifacts.items[i]);
    }
    return NULL;
}

static plumb_error *serve(errand *e, const plumb_site_options *options)
{
    TRY(options_copy(&e->options, sizeof e->options, options));
    if (!e->options.order || !e->options.reply || !e->options.shared_dir)
        return error_invalid("a site needs the paths of an order, its reply and the shared files");
    TRY(read_order(e, e->options.order));
    const char *spec = cluster_file_text(&e->order, "spec", &e->pool);
    TRY(spec ? serve_runner(e, spec) : serve_check(e));
    TRY(error_if_stopped(e->options.stop));
    if (e->failure) {
        plumb_code code = plumb_error_code(e->failure);
        cluster_file_put_text(&e->reply, "failure", plumb_error_message(e->failure));
        cluster_file_put(&e->reply, "failure code", &code, sizeof code);
    }
    return cluster_file_save(&e->reply, e->options.reply);
}

plumb_error *site_run_with(const runner_registry *registry, plumb_site *site,
                           const plumb_site_options *options)
{
    errand e = {.site = site, .registry = *registry};
    e.registry.kept = &site->kept;
    e.registry.tactics = site->tactics;
    plumb_error *err = serve(&e, options);
    err = error_first(err, error_first(cluster_file_end(&e.order), cluster_file_end(&e.reply)));
    plumb_error_free(e.failure);
    arena_free(&e.pool);
    return err;
}
