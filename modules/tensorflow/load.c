/* From a GraphDef to a session. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "flow.h"

typedef struct {
    bool unoptimized, xla;
} settings;

static plumb_error *read_choice(const plumb_host *host, const plumb_option *option, const char *no,
                                const char *yes, bool *out)
{
    *out = strcasecmp(option->value, yes) == 0;
    if (!*out && strcasecmp(option->value, no) != 0)
        return host->error(PLUMB_INVALID, "%s=%s is neither %s nor %s", option->key, option->value,
                           no, yes);
    return NULL;
}

static plumb_error *read_settings(const plumb_host *host, const plumb_load_request *request,
                                  settings *out)
{
    for (size_t i = 0; i < request->option_count; i++) {
        const plumb_option *option = &request->options[i];
        if (strcmp(option->key, "opt") == 0)
            TRY(read_choice(host, option, "all", "none", &out->unoptimized));
        else if (strcmp(option->key, "xla") == 0)
            TRY(read_choice(host, option, "0", "1", &out->xla));
        else
            return host->error(
                PLUMB_INVALID,
                "TensorFlow has no key '%s'; its keys are model, library, threads, opt and xla",
                option->key);
    }
    if (out->unoptimized && out->xla)
        return host->error(PLUMB_INVALID, "XLA is an optimizer; give opt=none or xla=1, not both");
    return NULL;
}

typedef struct {
    uint8_t bytes[96];
    size_t size;
} config_proto;

/* Protobuf merges messages that are joined, so each setting is a piece of its own. */
#define ADD(config, piece) \
    (memcpy((config)->bytes + (config)->size, piece, sizeof(piece) - 1), \
     (config)->size += sizeof(piece) - 1)
#define MINUS_ONE "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"

static config_proto session_config(int threads, settings chosen)
{
    config_proto config = {0};
    /* device_count {"GPU": 0}. A GPU would round float32 products to TF32. */
    ADD(&config, "\x0a\x07\x0a\x03GPU\x10\x00");
    /* allow_soft_placement, for the nodes that name the GPU that they were trained on. */
    ADD(&config, "\x38\x01");
    /* inter_op_parallelism_threads: the caller takes the nodes in turn, so that there is one pool.
     */
    ADD(&config, "\x28" MINUS_ONE);
    /* intra_op_parallelism_threads */
    ADD(&config, "\x10");
    for (unsigned rest = (unsigned)threads; rest; rest >>= 7)
        config.bytes[config.size++] = (uint8_t)((rest & 127) | (rest > 127 ? 128 : 0));
    if (chosen.unoptimized) {
        /* graph_options.optimizer_options.opt_level: L0 */
        ADD(&config, "\x52\x0d\x1a\x0b\x18" MINUS_ONE);
        /* graph_options.rewrite_options.disable_meta_optimizer */
        ADD(&config, "\x52\x05\x52\x03\x98\x01\x01");
    }
    /* graph_options.optimizer_options: global_jit_level ON_1, and cpu_global_jit */
    if (chosen.xla)
        ADD(&config, "\x52\x06\x1a\x04\x28\x01\x38\x01");
    return config;
}

plumb_error *flow_find(const flow_model *model, const char *name, TF_Output *out)
{
    const flow_runtime *runtime = model->runtime;
    const char *colon = strrchr(name, ':');
    char *node = strndup(name, colon ? (size_t)(colon - name) : strlen(name)), *end = NULL;
    if (!node)
        return host_no_memory(runtime->host);
    long index = colon ? strtol(colon + 1, &end, 10) : 0;
    TF_Operation *operation = runtime->GraphOperationByName(model->graph, node);
    free(node);
    if (!operation || (end && *end) || index < 0 ||
        index >= runtime->OperationNumOutputs(operation))
        return runtime->host->error(
            PLUMB_INVALID, "the graph has no tensor '%s'; name the outputs with --tf-outputs",
            name);
    *out = (TF_Output){operation, (int)index};
    return NULL;
}

static plumb_error *import_graph(flow_model *model, const plumb_load_request *request,
                                 TF_Status *status)
{
    const flow_runtime *runtime = model->runtime;
    TF_ImportGraphDefOptions *options = runtime->NewImportGraphDefOptions();
    /* Freezing leaves nodes that ask to lie beside variables which are gone. */
    runtime->ImportGraphDefOptionsSetValidateColocationConstraints(options, false);
    model->graph = runtime->NewGraph();
    runtime->GraphImportGraphDef(model->graph, &(TF_Buffer){request->graph, request->graph_size},
                                 options, status);
    runtime->DeleteImportGraphDefOptions(options);
    return flow_error(runtime, status);
}

static plumb_error *find_outputs(flow_model *model, plumb_names names)
{
    model->outputs = calloc(names.count + 1, sizeof *model->outputs);
    model->output_names = calloc(names.count + 1, sizeof *model->output_names);
    if (!model->outputs || !model->output_names)
        return host_no_memory(model->runtime->host);
    for (size_t i = 0; i < names.count; i++) {
        TRY(flow_find(model, names.items[i], &model->outputs[i]));
        if (!(model->output_names[model->output_count++] = strdup(names.items[i])))
            return host_no_memory(model->runtime->host);
    }
    return NULL;
}

static plumb_error *open_session(flow_model *model, config_proto config, TF_Status *status)
{
    const flow_runtime *runtime = model->runtime;
    TF_SessionOptions *options = runtime->NewSessionOptions();
    runtime->SetConfig(options, config.bytes, config.size, status);
    if (!runtime->GetCode(status))
        model->session = runtime->NewSession(model->graph, options, status);
    runtime->DeleteSessionOptions(options);
    return flow_error(runtime, status);
}

plumb_error *flow_load(void *object, const plumb_load_request *request, void **out)
{
    const flow_runtime *runtime = object;
    settings chosen = {0};
    TRY(read_settings(runtime->host, request, &chosen));
    flow_model *model = calloc(1, sizeof *model);
    if (!model)
        return host_no_memory(runtime->host);
    model->runtime = runtime;
    TF_Status *status = runtime->NewStatus();
    plumb_error *err = import_graph(model, request, status);
    if (!err)
        err = find_outputs(model, request->outputs);
    if (!err)
        err = open_session(model, session_config(request->threads, chosen), status);
    runtime->DeleteStatus(status);
    if (err)
        flow_unload(model);
    else
        *out = model;
    return err;
}

void flow_unload(void *object)
{
    flow_model *model = object;
    const flow_runtime *runtime = model->runtime;
    if (model->session) {
        TF_Status *status = runtime->NewStatus();
        runtime->CloseSession(model->session, status);
        runtime->DeleteSession(model->session, status);
        runtime->DeleteStatus(status);
    }
    runtime->DeleteGraph(model->graph);
    for (size_t i = 0; i < model->output_count; i++)
        free(model->output_names[i]);
    free(model->output_names);
    free(model->outputs);
    free(model);
}
