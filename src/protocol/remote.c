#include "protocol/remote.h"

#include "base/memory.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "protocol/client.h"
#include "protocol/codec.h"
#include "tensor/transform.h"

typedef struct {
    client_options options;
    const server_metadata *server;
    const model_metadata *metadata;
    name_list wanted; /* None for all that it has. */
    plumb_model *model;
} remote_model;

typedef struct {
    arena pool;
    const remote_model *target;
    kserve_client *client;
} remote_context;

static void context_free(void *context)
{
    arena_free(&((remote_context *)context)->pool);
    memory_free(context);
}

static plumb_error *context_new(void *state, void **out)
{
    remote_context *context = *out = memory_zeroed(1, sizeof *context);
    if (!context)
        return error_no_memory();
    context->target = state;
    plumb_error *err = client_open(&context->pool, &context->target->options, &context->client);
    if (err)
        context_free(context);
    return err;
}

static const wire_tensor *find(const wire_list *tensors, const char *name)
{
    for (size_t i = 0; i < tensors->count; i++)
        if (strcmp(tensors->items[i]->name, name) == 0)
            return tensors->items[i];
    return NULL;
}

/* Whether `wanted`, where -1 is any size, is `given` with axes of 1 added or dropped. */
static bool align(const int64_t *given, size_t count, const int64_t *wanted, size_t rank,
                  int64_t *out)
{
    if (count && rank && (*wanted < 0 || *wanted == *given)) {
        *out = *given;
        if (align(given + 1, count - 1, wanted + 1, rank - 1, out + 1))
            return true;
    }
    if (count > rank)
        return *given == 1 && align(given + 1, count - 1, wanted, rank, out);
    if (count < rank && *wanted == 1) {
        *out = 1;
        return align(given, count, wanted + 1, rank - 1, out + 1);
    }
    return !rank;
}

/* A configuration's `reshape` adds or drops axes of 1. Any other difference is left to be seen. */
static plumb_error *fit_rank(arena *pool, const int64_t *dims, size_t rank,
                             const plumb_tensor **tensor)
{
    enum { MOST_AXES = 12 };
    const plumb_tensor *given = *tensor;
    int64_t fitted[MOST_AXES];
    if (rank == (size_t)given->rank || MAX(rank, (size_t)given->rank) > MOST_AXES ||
        !align(given->dims, (size_t)given->rank, dims, rank, fitted))
        return NULL;
    TRY(tensor_reshape(given, (int)rank, fitted, (plumb_tensor **)tensor));
    return tensor_keep(pool, (plumb_tensor *)*tensor);
}

static plumb_error *take_output(arena *pool, const plumb_model *model, const wire_tensor *given,
                                plumb_tensors *outputs)
{
    const onnx_value *declared = model ? model_declaration(model, given->name) : NULL;
    const onnx_tensor_type *type = declared && declared->type ? declared->type->tensor : NULL;
    const plumb_tensor *value = given->value;
    int_list dims = {0};
    if (!value)
        return error_invalid("the reply has no data for '%s'", given->name);
    for (size_t i = 0; type && type->shape && i < type->shape->dims.count; i++)
        TRY(LIST_ADD(pool, &dims, onnx_dim_size(type->shape->dims.items[i])));
    if (type && type->shape)
        TRY(fit_rank(pool, dims.items, dims.count, &value));
    return tensors_take(outputs, given->name, plumb_tensor_retain(value));
}

static plumb_error *infer(arena *pool, const remote_context *context, const plumb_tensors *inputs,
                          plumb_tensors *outputs)
{
    const remote_model *target = context->target;
    const server_address *address = &target->options.address;
    infer_message request = {.model_name = address->model, address->version}, *reply;
    for (size_t i = 0; i < inputs->names.count; i++) {
        const wire_tensor *declared = find(&target->metadata->inputs, inputs->names.items[i]);
        const plumb_tensor *value = inputs->values.items[i];
        if (declared)
            TRY(fit_rank(pool, declared->shape.items, declared->shape.count, &value));
        TRY(wire_tensor_add(pool, &request.inputs, inputs->names.items[i], value));
    }
    for (size_t i = 0; i < target->wanted.count; i++)
        TRY(wire_tensor_add(pool, &request.outputs, target->wanted.items[i], NULL));
    if (!address->grpc)
        TRY(request_choose_form(pool, target->server, target->metadata, &request));
    double start = clock_seconds();
    TRY(client_call(context->client, pool, RPC_INFER, &request, (void **)&reply));
    outputs->seconds = clock_seconds() - start;
    for (size_t i = 0; !target->wanted.count && i < reply->outputs.count; i++)
        TRY(take_output(pool, target->model, reply->outputs.items[i], outputs));
    for (size_t i = 0; i < target->wanted.count; i++) {
        const wire_tensor *given = find(&reply->outputs, target->wanted.items[i]);
        if (!given)
            return error_invalid("the reply lacks the output '%s'", target->wanted.items[i]);
        TRY(take_output(pool, target->model, given, outputs));
    }
    return NULL;
}

static plumb_error *run(void *context, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    arena pool = {0};
    plumb_error *err = infer(&pool, context, inputs, outputs);
    arena_free(&pool);
    return err;
}

/* NAME.onnx, or in a repository NAME/1/model.onnx. */
static const char *name_by_path(arena *pool, const char *path, const char **its_version)
{
    char version[PATH_MAX], folder[PATH_MAX];
    const char *name = path_name(path), *dot = strrchr(name, '.');
    path_folder(path, version);
    path_folder(version, folder);
    const char *number = path_name(version);
    if (*number && !number[strspn(number, "0123456789")] && strcmp(folder, ".") != 0)
        return (*its_version = arena_string(pool, number)) ? arena_string(pool, path_name(folder))
                                                           : NULL;
    return arena_text(pool, name, dot ? (size_t)(dot - name) : strlen(name));
}

static plumb_error *ask_metadata(arena *pool, kserve_client *client, remote_model *target)
{
    const server_address *address = &target->options.address;
    return client_call(client, pool, RPC_METADATA,
                       &(plain_request){.name = address->model, address->version},
                       (void **)&target->metadata);
}

/* A name that was only guessed gives way to that of the server's one model. */
static plumb_error *find_model(plumb_runner *runner, kserve_client *client, remote_model *target)
{
    arena *pool = &runner->pool;
    const char **name = &target->options.address.model;
    const char *version = "";
    bool guessed = !**name;
    name_list served = {0};
    if (guessed &&
        !(*name = name_by_path(pool, target->model ? target->model->path : "model", &version)))
        return error_no_memory();
    plumb_error *err = ask_metadata(pool, client, target);
    for (size_t i = 0; !err && *version && i < target->metadata->versions.count; i++) {
        if (strcmp(target->metadata->versions.items[i], version) == 0) {
            target->options.address.version = version;
            return ask_metadata(pool, client, target);
        }
    }
    if (!err && *version)
        observe_log(runner->options.observer, PLUMB_LOG_WARNING,
                    "The server has no version %s of '%s', so its default one is used", version,
                    *name);
    if (!err ||
        (plumb_error_code(err) != PLUMB_NOT_FOUND && plumb_error_code(err) != PLUMB_INVALID))
        return err;
    plumb_error_free(client_list_models(client, pool, &served));
    if (guessed && served.count == 1) {
        plumb_error_free(err);
        observe_log(runner->options.observer, PLUMB_LOG_INFO,
                    "The server has no model '%s', so its only one is used: '%s'", *name,
                    served.items[0]);
        *name = served.items[0];
        return ask_metadata(pool, client, target);
    }
    buffer text = {0};
    buffer_printf(&text, "%s; end the URL with /v2/models/NAME%s", plumb_error_message(err),
                  served.count ? " for one of " : "");
    text_list(&text, names_of(&served), 8);
    plumb_error_free(err);
    return buffer_to_error(&text, PLUMB_NOT_FOUND);
}

/* An output that the server keeps back must not pass for one that agrees. */
static plumb_error *choose_outputs(arena *pool, remote_model *target)
{
    const wire_list *served = &target->metadata->outputs;
    name_list known = {0};
    if (target->model)
        target->wanted = target->model->output_names;
    for (size_t i = 0; i < served->count; i++)
        TRY(LIST_ADD(pool, &known, served->items[i]->name));
    for (size_t i = 0; served->count && i < target->wanted.count; i++) {
        if (find(served, target->wanted.items[i]))
            continue;
        buffer text = {0};
        buffer_printf(&text, "the server's '%s' has no output '%s', only ", target->metadata->name,
                      target->wanted.items[i]);
        text_list(&text, names_of(&known), 8);
        buffer_puts(&text, "; choose among those with --onnx-outputs");
        return buffer_to_error(&text, PLUMB_INVALID);
    }
    return NULL;
}

static plumb_error *read_keys(runner_spec *spec, plumb_runner *runner, client_options *out)
{
    const char *url = spec_take(spec, "url"), *token_file = spec_take(spec, "token_file");
    if (!url || spec->options.count)
        return error_invalid("write remote:url=URL, and token_file=FILE if the server needs one");
    *out = (client_options){.timeout_s = runner->options.timeout_s, runner->options.stop};
    TRY(token_read(&runner->pool, token_file, &out->token));
    return address_parse(&runner->pool, url, &out->address);
}

plumb_error *remote_runner_open(runner_spec *spec, const plumb_model *model, plumb_runner *runner)
{
    static const runner_methods methods = {context_new, context_free, run};
    arena *pool = &runner->pool;
    const server_metadata *server;
    kserve_client *client;
    remote_model *target;
    if (model && model->origin && !model->is_as_given && !model->engine)
        return error_invalid(
            "a server runs its own copy of the model, which cannot be changed from "
            "here; give another precision to the other runner only");
    TRY(ARENA_NEW(pool, target, 1));
    if (model)
        TRY(model_copy_in(pool, model, &target->model));
    TRY(read_keys(spec, runner, &target->options));
    TRY(client_open(pool, &target->options, &client));
    TRY(client_call(client, pool, RPC_SERVER_METADATA, &(plain_request){0}, (void **)&server));
    target->server = server;
    TRY(find_model(runner, client, target));
    TRY(choose_outputs(pool, target));
    runner->methods = &methods;
    runner->state = target;
    const server_address *address = &target->options.address;
    const name_list *versions = &target->metadata->versions;
    const char *version = *address->version      ? address->version
                          : versions->count == 1 ? versions->items[0]
                                                 : "default";
    runner->runtime =
        arena_printf(pool, "'%s' (version %.20s) on %.80s %.40s at %s", address->model, version,
                     server->name, server->version, address->host);
    return runner->runtime ? NULL : error_no_memory();
}
