/* The runners that modules provide. */
#include "runner/runtime.h"

#include "base/memory.h"
#include "base/parallel.h"
#include "graph/graphdef.h"
#include "graph/light.h"
#include "runner/locate.h"
#include "runner/runner.h"

static void release_host(void *host)
{
    host_close(host);
}

plumb_error *runtime_open(arena *pool, const char *name, const char *library,
                          const plumb_runner_options *options, bool poisoned, runtime **out)
{
    const char *path = NULL;
    TRY(ARENA_NEW(pool, *out, 1));
    runtime *opened = *out;
    TRY(module_locate(pool, name, &path));
    TRY(module_load(path, &opened->module));
    TRY(library_locate(pool, &opened->module, library, &opened->library));
    if (options->isolate && (opened->module.capabilities & PLUMB_CAN_ISOLATE))
        return worker_start(pool, path, opened->library, options, poisoned, &opened->info,
                            &opened->child);
    TRY(arena_own(pool, release_host, &opened->host));
    TRY(host_open(&opened->host, path, opened->library));
    opened->info = opened->host.info;
    return NULL;
}

typedef struct {
    const module_host *host;
    void *context;
} local_context;

static plumb_error *local_context_new(void *host, void **context)
{
    local_context *local = *context = memory_alloc(sizeof *local);
    if (!local)
        return error_no_memory();
    local->host = host;
    plumb_error *err = host_context_new(host, &local->context);
    if (err)
        memory_free(local);
    return err;
}

static void local_context_free(void *context)
{
    local_context *local = context;
    host_context_free(local->host, local->context);
    memory_free(local);
}

static plumb_error *copy_output(void *outputs, const plumb_view *view)
{
    plumb_tensor *tensor;
    TRY(plumb_tensor_new(view->dtype, view->rank, view->dims, view->data, &tensor));
    return tensors_take(outputs, view->name, tensor);
}

static plumb_error *local_run(void *context, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    const local_context *local = context;
    return host_run(local->host, local->context, inputs, copy_output, outputs, &outputs->seconds);
}

static plumb_error *load_model(runtime *opened, const runner_spec *spec, const plumb_model *model,
                               int threads)
{
    arena scratch = {0};
    light_graph light = {0};
    plumb_error *err = NULL;
    if (model->graphdef)
        light.graph = blob_span(model->file.bytes);
    else
        err = model_light_graph(&scratch, model, opened->info.needs_file, &light);
    plumb_load_request request = {
        sizeof request,      light.graph.data,          light.graph.size,           light.data_dir,
        light.path,          plumb_model_inputs(model), plumb_model_outputs(model), threads,
        spec->options.items, spec->options.count,
    };
    if (!err)
        err = opened->child ? worker_load(opened->child, &request)
                            : host_load(&opened->host, &request);
    arena_free(&scratch);
    return err;
}

void kept_runtime_close(kept_runtime *kept)
{
    arena_free(&kept->pool);
    *kept = (kept_runtime){0};
}

static plumb_error *open_or_reuse(plumb_runner *runner, const char *name, const char *library,
                                  bool poisoned, runtime **out)
{
    kept_runtime *kept = runner->kept;
    if (!kept)
        return runtime_open(&runner->pool, name, library, &runner->options, poisoned, out);
    *out = kept->opened;
    if (*out && strcmp(kept->name, name) == 0 && kept->poisoned == poisoned &&
        strcmp(kept->library, library ? library : "") == 0 &&
        (!(*out)->child || worker_reuse((*out)->child, &runner->options)))
        return NULL;
    kept_runtime_close(kept);
    kept->poisoned = poisoned;
    kept->name = arena_string(&kept->pool, name);
    if (!(kept->library = arena_string(&kept->pool, library ? library : "")) || !kept->name)
        return error_no_memory();
    TRY(runtime_open(&kept->pool, name, library, &runner->options, poisoned, out));
    kept->opened = *out;
    return NULL;
}

/* Needs the module alone, so the answer is the same whether its runtime is installed or not. */
static plumb_error *check_format(arena *pool, const char *name, const plumb_model *model)
{
    const char *path = NULL;
    plumb_module module;
    TRY(module_locate(pool, name, &path));
    TRY(module_load(path, &module));
    if (!module.takes_graphdef)
        return model_require_onnx(model);
    if (!model->graphdef)
        return error_invalid("%s runs frozen graphs, and this is an ONNX model; in `plumb run`, "
                             "name the graph with --runner %s:model=graph.pb",
                             module.title, name);
    if (model->graphdef->variable)
        return error_invalid("the graph is not frozen: '%s' is a variable, whose values it lacks; "
                             "freeze it as docs/tensorflow.md shows",
                             model->graphdef->variable);
    if (!model->output_names.count)
        return error_invalid(
            "no tensor of the graph looks like an output; name them with --tf-outputs");
    return NULL;
}

plumb_error *module_runner_open(runner_spec *spec, const plumb_model *model, plumb_runner *runner)
{
    static const runner_methods local = {local_context_new, local_context_free, local_run};
    static const runner_methods isolated = {.run = worker_run};
    int threads = parallel_cores(), poison = 0;
    runtime *opened;
    if (!model)
        return error_invalid("there is no model to run; name one first, before any flag");
    /* A search opens a kept runtime for each of its many trials. */
    if (model->graphdef || !runner->kept || !runner->kept->opened ||
        runner->kept->opened->module.takes_graphdef)
        TRY(check_format(&runner->pool, spec->name, model));
    TRY(spec_take_number(spec, "threads", 1, &threads));
    TRY(spec_take_number(spec, "poison", 0, &poison));
    TRY(open_or_reuse(runner, spec->name, spec_take(spec, "library"), poison, &opened));
    if (poison && !opened->child)
        observe_log(runner->options.observer, PLUMB_LOG_WARNING,
                    "poison=1 does nothing here, since the runtime has no worker process");
    const char *version = opened->info.version ? opened->info.version : "";
    runner->runtime =
        arena_printf(&runner->pool, "%s%s%s", opened->module.title, *version ? " " : "", version);
    if (!runner->runtime)
        return error_no_memory();
    if (opened->info.warning)
        observe_log(runner->options.observer, PLUMB_LOG_WARNING, "%s is not supported: %s",
                    runner->runtime, opened->info.warning);
    if (opened->library)
        observe_log(runner->options.observer, PLUMB_LOG_DETAIL, "%s is %s", runner->runtime,
                    opened->library);
    runner->capabilities = opened->module.capabilities;
    runner->methods = opened->child ? &isolated : &local;
    runner->state = opened->child ? (void *)opened->child : &opened->host;
    return load_model(opened, spec, model, threads);
}

plumb_error *tensorrt_runner_open(runner_spec *spec, const plumb_model *model, plumb_runner *runner)
{
    runner_spec provider = *spec;
    provider.name = "onnxrt";
    TRY(spec_add_default(&runner->pool, &provider, "providers", "Tensorrt"));
    /* Else a model that TensorRT rejects would run on the CPU, and agree with it. */
    TRY(spec_add_default(&runner->pool, &provider, "session.disable_cpu_ep_fallback", "1"));
    plumb_error *err = module_runner_open(&provider, model, runner);
    if (err && plumb_error_code(err) == PLUMB_NOT_INSTALLED) {
        plumb_error *cause = err;
        err = plumb_error_new(PLUMB_NOT_INSTALLED,
                              "%s. --trt needs TensorRT and the onnxruntime-gpu wheel. Without "
                              "TensorRT, use the GPU through --cuda, which is Plumb's own engine",
                              plumb_error_message(cause));
        plumb_error_free(cause);
    }
    return err;
}
