/* Where errands are run. dispatch.c writes the orders. */
#include <signal.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "debug/dispatch.h"
#include "debug/shipping.h"
#include "engine/memory.h"
#include "engine/naming.h"

struct plumb_site {
    arena pool;
    kept_runtime kept;
    tactic_memory *tactics;
    bool primed;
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
        arena_free(&site->kept.pool);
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
} visit;

static plumb_error *read_order(visit *v, const char *path)
{
    TRY(cluster_file_load(&v->pool, path, &v->order));
    TRY(cluster_file_new(&v->pool, &v->reply));
    TRY(receive_model(&v->order, v->options.shared_dir, &v->model));
    TRY(data_new_in(&v->pool, PLUMB_DATA_INPUTS, &v->inputs));
    TRY(plumb_data_add_series(v->inputs, "inputs"));
    if (v->order.data->series.count > 1)
        TRY(data_extend(v->inputs, &v->order.data->series.items[1]));
    cluster_file_get(&v->order, "timeout", &v->timeout_s, sizeof v->timeout_s);
    return cluster_file_end(&v->order);
}

static plumb_error *run_once(visit *v, arena *pool, const char *spec)
{
    plumb_runner_options options = {sizeof options, true, v->timeout_s, .stop = v->options.stop};
    plumb_runner *runner;
    TRY(runner_open_in(pool, &v->registry, spec, v->model, &options, &runner));
    TRY(plumb_runner_collect(runner, v->inputs, 0, "outputs", v->reply.data));
    cluster_file_put_text(&v->reply, "runtime", runner->runtime);
    cluster_file_put_names(&v->reply, "handed over", names_of(&runner->handed_over));
    cluster_file_put(&v->reply, "capabilities", &runner->capabilities, sizeof runner->capabilities);
    return NULL;
}

/* Those signals come from outside, as when a machine is shut down, unless they come again. */
static bool was_killed(const plumb_error *err)
{
    return err && plumb_error_code(err) == PLUMB_CRASHED &&
           (strstr(plumb_error_message(err), "(signal 9,") ||
            strstr(plumb_error_message(err), "(signal 15,"));
}

static void run_runner(visit *v, const char *spec)
{
    for (int tries = 0; tries < 2 && (!tries || was_killed(v->failure)); tries++) {
        arena pool = {0};
        plumb_error_free(v->failure);
        v->failure = run_once(v, &pool, spec);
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

static plumb_error *build_first(visit *v, const char *spec)
{
    const onnx_graph *graph = v->model->proto->graph;
    name_list nodes = {0}, layers = {0};
    const char *folder, *path;
    TRY(scratch_new(&v->pool, &folder));
    path = arena_printf(&v->pool, "%s/tactics.json", folder);
    TRY(path ? with_key(&v->pool, &spec, "save_tactics", path) : error_no_memory());
    span replay = cluster_file_bytes(&v->order, "replay");
    if (replay.data) {
        const char *given = arena_printf(&v->pool, "%s/replay.json", folder);
        TRY(given ? file_save(given, replay.data, replay.size) : error_no_memory());
        TRY(with_key(&v->pool, &spec, "load_tactics", given));
    }
    run_runner(v, spec);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const onnx_node *node = graph->nodes.items[i];
        const char *name = *node->name || !node->outputs.count ? node->name : *node->outputs.items,
                   *where;
        TRY(tactic_memory_about(v->site->tactics, spec, name, &where));
        if (where) {
            TRY(LIST_ADD(&v->pool, &nodes, name));
            TRY(LIST_ADD(&v->pool, &layers, where));
        }
    }
    cluster_file_put_names(&v->reply, "nodes", names_of(&nodes));
    cluster_file_put_names(&v->reply, "layers", names_of(&layers));
    if (access(path, F_OK) == 0)
        cluster_file_put_file(&v->reply, "tactics", path);
    return NULL;
}

/* Fills the site's memory of tactics. The engine may fail to run, as it did the first time. */
static plumb_error *prime(const visit *v, const char *order, const char *spec)
{
    visit first = {.site = v->site, v->options, v->registry};
    const tactic_replay *known = NULL;
    plumb_error *err = read_order(&first, order);
    if (!err) {
        run_runner(&first, spec);
        err = tactic_memory_recall(v->site->tactics, spec, &known);
    }
    if (known)
        plumb_error_free(first.failure);
    else
        err = error_first(err, first.failure);
    plumb_error_free(cluster_file_end(&first.reply));
    arena_free(&first.pool);
    v->site->primed = !err;
    return plumb_error_wrap(err, "building the engine with the tactics of its first build");
}

static plumb_error *serve_runner(visit *v, const char *spec)
{
    const char *primer = cluster_file_text(&v->order, "primer", &v->pool),
               *tactics = cluster_file_text(&v->order, "tactics", &v->pool);
    runner_spec parsed;
    bool engine;
    TRY(cluster_file_end(&v->order));
    TRY(spec_parse(&v->pool, spec, &parsed));
    TRY(runner_is_engine(&v->pool, parsed.name, &engine));
    if (!v->model)
        return error_invalid("the order has no model");
    if (engine && !(primer && tactics))
        return build_first(v, spec);
    if (engine) {
        primer = arena_printf(&v->pool, "%s/%s", v->options.shared_dir, primer);
        tactics = arena_printf(&v->pool, "%s/%s", v->options.shared_dir, tactics);
        spec_take(&parsed, "save_tactics");
        spec = spec_text(&v->pool, &parsed);
        TRY(primer && tactics && spec ? with_key(&v->pool, &spec, "load_tactics", tactics)
                                      : error_no_memory());
        TRY(v->site->primed ? NULL : prime(v, primer, spec));
    }
    run_runner(v, spec);
    return NULL;
}

static void remove_file(void *path)
{
    unlink(path);
}

/* A path of the order's, or NULL. The file goes when the visit ends. */
static plumb_error *own_path(visit *v, const char *key, const char **out)
{
    *out = cluster_file_text(&v->order, key, &v->pool);
    TRY(cluster_file_end(&v->order));
    return *out ? arena_own(&v->pool, remove_file, (void *)*out) : NULL;
}

plumb_error *check_files_save(const check_subject *subject, const char *candidate,
                              const char *info_path)
{
    if (subject->inputs)
        TRY(plumb_data_save(subject->inputs, subject->inputs_path));
    if (subject->candidate)
        TRY(plumb_model_save(subject->candidate, candidate, NULL));
    return info_path ? file_save(info_path, subject->info, strlen(subject->info)) : NULL;
}

static plumb_error *lay_out_files(visit *v, const char **candidate)
{
    check_subject subject = {.info = cluster_file_text(&v->order, "info", &v->pool)};
    const char *info_path;
    TRY(own_path(v, "candidate", candidate));
    TRY(own_path(v, "inputs", &subject.inputs_path));
    TRY(own_path(v, "info path", &info_path));
    subject.candidate = *candidate ? v->model : NULL;
    subject.inputs = subject.inputs_path ? v->inputs : NULL;
    return check_files_save(&subject, *candidate, subject.info ? info_path : NULL);
}

static plumb_error *run_check(visit *v, plumb_names command, const char *candidate,
                              command_end *end)
{
    bool good = false;
    if (!command.count) {
        TRY(v->options.ask ? v->options.ask(v->options.context, candidate, &good)
                           : error_invalid("the site has no function to ask"));
        *end = (command_end){!good};
        return NULL;
    }
    TRY(command_run(&v->pool, command, v->timeout_s, v->options.stop, end));
    bool killed = !end->timed_out && (end->code == -SIGKILL || end->code == -SIGTERM);
    return killed ? command_run(&v->pool, command, v->timeout_s, v->options.stop, end) : NULL;
}

static plumb_error *serve_check(visit *v)
{
    name_list command = cluster_file_names(&v->order, "command", &v->pool),
              artifacts = cluster_file_names(&v->order, "artifacts", &v->pool);
    const char *candidate;
    command_end end = {0};
    TRY(lay_out_files(v, &candidate));
    if ((v->failure = run_check(v, names_of(&command), candidate, &end)))
        return NULL;
    cluster_file_put(&v->reply, "exit code", &end.code, sizeof end.code);
    cluster_file_put(&v->reply, "timed out", &end.timed_out, sizeof end.timed_out);
    cluster_file_put(&v->reply, "out", end.out.data, end.out.size);
    cluster_file_put(&v->reply, "err", end.err.data, end.err.size);
    for (size_t i = 0; i < artifacts.count; i++) {
        cluster_file_enter(&v->reply, "artifact", i);
        if (access(artifacts.items[i], F_OK) == 0)
            cluster_file_put_file(&v->reply, "bytes", artifacts.items[i]);
        unlink(artifacts.items[i]);
    }
    return NULL;
}

static plumb_error *serve(visit *v, const plumb_site_options *options)
{
    TRY(options_copy(&v->options, sizeof v->options, options));
    if (!v->options.order || !v->options.reply || !v->options.shared_dir)
        return error_invalid("a site needs the paths of an order, its reply and the shared files");
    TRY(read_order(v, v->options.order));
    const char *spec = cluster_file_text(&v->order, "spec", &v->pool);
    TRY(spec ? serve_runner(v, spec) : serve_check(v));
    TRY(error_if_stopped(v->options.stop));
    if (v->failure) {
        plumb_code code = plumb_error_code(v->failure);
        cluster_file_put_text(&v->reply, "failure", plumb_error_message(v->failure));
        cluster_file_put(&v->reply, "failure code", &code, sizeof code);
    }
    return cluster_file_save(&v->reply, v->options.reply);
}

plumb_error *site_run_with(const runner_registry *registry, plumb_site *site,
                           const plumb_site_options *options)
{
    visit v = {.site = site, .registry = *registry};
    v.registry.kept = &site->kept;
    v.registry.tactics = site->tactics;
    plumb_error *err = serve(&v, options);
    err = error_first(err, error_first(cluster_file_end(&v.order), cluster_file_end(&v.reply)));
    plumb_error_free(v.failure);
    arena_free(&v.pool);
    return err;
}
