/* Compiling a model, and learning which of its ports is which. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vino.h"

enum { MOST_PROPERTIES = 12 };

typedef struct {
    const char *device;
    const char *words[2 * MOST_PROPERTIES]; /* Keys and values in turn. */
    size_t count;
    char threads[16];
} settings;

/* Leaves a property that is already there as it is. */
static void add_property(settings *chosen, const char *key, const char *value)
{
    for (size_t i = 0; i < chosen->count; i += 2)
        if (strcmp(chosen->words[i], key) == 0)
            return;
    chosen->words[chosen->count++] = key;
    chosen->words[chosen->count++] = value;
}

static plumb_error *read_settings(const vino_runtime *runtime, const plumb_load_request *request,
                                  settings *chosen)
{
    enum { MOST_GIVEN = MOST_PROPERTIES - 4 };
    for (size_t i = request->option_count; i-- > 0;) {
        const char *key = request->options[i].key, *value = request->options[i].value;
        if (strcmp(key, "device") == 0)
            chosen->device = chosen->device ? chosen->device : value;
        else if (strcmp(key, "custom_ops") == 0 && runtime->core_add_extension)
            TRY(OV(runtime, core_add_extension, runtime->core, value));
        else if (isupper((unsigned char)*key) && chosen->count / 2 < MOST_GIVEN)
            add_property(chosen, key, value);
        else
            return runtime->host->error(
                PLUMB_INVALID,
                "there is no key '%s'; use device, custom_ops, threads, library, model, or up to "
                "%d of OpenVINO's properties, in capitals",
                key, MOST_GIVEN);
    }
    chosen->device = chosen->device ? chosen->device : "CPU";
    snprintf(chosen->threads, sizeof chosen->threads, "%d", request->threads);
    /* Left to itself it picks bfloat16 on some CPUs, and quantizes activations. */
    add_property(chosen, "EXECUTION_MODE_HINT", "ACCURACY");
    if (strcmp(chosen->device, "CPU") == 0) {
        add_property(chosen, "INFERENCE_PRECISION_HINT", "f32");
        add_property(chosen, "INFERENCE_NUM_THREADS", chosen->threads);
        /* Each process would pin its threads from core 0 on, so a search would use that one alone.
         */
        add_property(chosen, "ENABLE_CPU_PINNING", "NO");
    }
    return NULL;
}

static plumb_error *add_name(vino_model *model, const char *name)
{
    if (!(model->names[model->name_count] = strdup(name)))
        return host_no_memory(model->runtime->host);
    model->name_count++;
    return NULL;
}

static bool is_among(const char *name, plumb_names names)
{
    bool found = false;
    for (size_t i = 0; i < names.count; i++)
        found |= strcmp(name, names.items[i]) == 0;
    return found;
}

static plumb_error *add_port_by_name(vino_model *model, size_t index, plumb_names inputs)
{
    const vino_runtime *runtime = model->runtime;
    ov_output_const_port_t *port = NULL;
    char *name = NULL;
    TRY(OV(runtime, compiled_model_input_by_index, model->compiled, index, &port));
    plumb_error *err = OV(runtime, port_get_any_name, port, &name);
    if (!err && is_among(name, inputs))
        err = add_name(model, name);
    else if (!err)
        err = runtime->host->error(PLUMB_RUNTIME,
                                   "OpenVINO drops one of the model's inputs and renames another "
                                   "to '%s'; remove the input that no node needs",
                                   name);
    runtime->free(name);
    runtime->output_const_port_free(port);
    return err;
}

/* Tensors go by position, since OpenVINO renames them where it drops a node. An input that is also
 * an output becomes two inputs in a row, and the second is the one that the nodes read. Only where
 * it has dropped an input, such as the second one of CastLike, must the names serve. */
static plumb_error *name_ports(vino_model *model, const plumb_load_request *request)
{
    const vino_runtime *runtime = model->runtime;
    plumb_names inputs = request->inputs, outputs = request->outputs;
    size_t expected = inputs.count, output_count = 0;
    TRY(OV(runtime, compiled_model_inputs_size, model->compiled, &model->input_count));
    TRY(OV(runtime, compiled_model_outputs_size, model->compiled, &output_count));
    for (size_t i = 0; i < inputs.count; i++)
        expected += is_among(inputs.items[i], outputs);
    if (model->input_count > expected || output_count != outputs.count)
        return runtime->host->error(PLUMB_RUNTIME,
                                    "OpenVINO makes %zu inputs and %zu outputs of the model's %zu "
                                    "and %zu; choose other outputs with --onnx-outputs",
                                    model->input_count, output_count, inputs.count, outputs.count);
    for (size_t i = 0; model->input_count == expected && i < inputs.count; i++)
        for (int copy = 0; copy <= is_among(inputs.items[i], outputs); copy++)
            TRY(add_name(model, inputs.items[i]));
    for (size_t i = 0; model->input_count < expected && i < model->input_count; i++)
        TRY(add_port_by_name(model, i, inputs));
    for (size_t i = 0; i < outputs.count; i++)
        TRY(add_name(model, outputs.items[i]));
    model->declared_inputs = inputs.count;
    return NULL;
}

static bool may_have_one_thread(const vino_model *model)
{
    const vino_runtime *runtime = model->runtime;
    char *threads = NULL;
    if (runtime->compiled_model_get_property(model->compiled, "INFERENCE_NUM_THREADS", &threads) !=
        OK)
        return true;
    bool one = strtol(threads, NULL, 10) <= 1;
    runtime->free(threads);
    return one;
}

static plumb_error *compile(vino_model *model, const plumb_load_request *request)
{
    const vino_runtime *runtime = model->runtime;
    settings chosen = {0};
    ov_model_t *graph = NULL;
    TRY(read_settings(runtime, request, &chosen));
    TRY(OV(runtime, core_read_model, runtime->core, request->path, NULL, &graph));
    const char **w = chosen.words; /* The function is variadic, and reads the first `count`. */
    plumb_error *err = OV(runtime, core_compile_model, runtime->core, graph, chosen.device,
                          chosen.count, &model->compiled, w[0], w[1], w[2], w[3], w[4], w[5], w[6],
                          w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15], w[16], w[17],
                          w[18], w[19], w[20], w[21], w[22], w[23]);
    runtime->model_free(graph);
    TRY(err);
    model->must_run_async = may_have_one_thread(model);
    return name_ports(model, request);
}

void vino_unload(void *object)
{
    vino_model *model = object;
    for (size_t i = 0; i < model->name_count; i++)
        free(model->names[i]);
    if (model->compiled)
        model->runtime->compiled_model_free(model->compiled);
    free(model);
}

plumb_error *vino_load(void *object, const plumb_load_request *request, void **out)
{
    const vino_runtime *runtime = object;
    size_t most_names = 2 * request->inputs.count + request->outputs.count;
    vino_model *model = calloc(1, sizeof *model + most_names * sizeof *model->names);
    if (!model)
        return host_no_memory(runtime->host);
    model->runtime = runtime;
    plumb_error *err = compile(model, request);
    if (err)
        vino_unload(model);
    else
        *out = model;
    return err;
}
