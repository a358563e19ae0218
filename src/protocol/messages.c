/* The numbers are those of Triton's grpc_service.proto. */
#include "protocol/messages.h"

#include "base/error.h"

/* The sender may be newer than these tables. */
#define OPEN(type, ...) {sizeof(type), PB_FIELDS(__VA_ARGS__), PB_OPEN}
#define ONLY(type, field) (&(const pb_schema)OPEN(type, field))
#define TRUTH(name) ONLY(one_number, PB_ONE(one_number, 1, PB_INT, value, NULL, name, pb_booleans))
#define LISTED(schema, name) \
    ONLY(part_list, PB_MANY(part_list, 1, PB_MESSAGE, values, &(schema), name))

enum { PARAMETER_NUMBER = 2, PARAMETER_NATURAL = 5, ONLY_IN_JSON = 63 };

/* clang-format off */
static const pb_schema nothing = {sizeof(plain_request), (const pb_field[]){{0}}, PB_OPEN};

#define CHOICE(...) {sizeof(parameter), PB_FIELDS( \
    PB_ONE(parameter, 1, PB_INT, truth, NULL, NULL, pb_booleans), \
    PB_ONE(parameter, PARAMETER_NUMBER, PB_INT, number, NULL), \
    PB_ONE(parameter, 3, PB_STRING, text, NULL), __VA_ARGS__), PB_CHOICE}

static const pb_schema infer_choice = CHOICE(PB_ONE(parameter, PARAMETER_NATURAL, PB_INT, natural, NULL));
static const pb_schema load_choice = CHOICE(PB_ONE(parameter, 4, PB_BYTES, bytes, NULL));
static const pb_schema infer_parameters = MAP_OF(PB_MESSAGE, &infer_choice);
static const pb_schema load_parameters = MAP_OF(PB_MESSAGE, &load_choice);

static const pb_schema contents = PB_SCHEMA(typed_contents,
    PB_MANY(typed_contents, 1, PB_PACKED_VARINT, booleans, NULL),
    PB_MANY(typed_contents, 2, PB_PACKED_VARINT, int32s, NULL),
    PB_MANY(typed_contents, 3, PB_PACKED_VARINT, int64s, NULL),
    PB_MANY(typed_contents, 4, PB_PACKED_VARINT, uint32s, NULL),
    PB_MANY(typed_contents, 5, PB_PACKED_VARINT, uint64s, NULL),
    PB_MANY(typed_contents, 6, PB_PACKED_32, floats, NULL),
    PB_MANY(typed_contents, 7, PB_PACKED_64, doubles, NULL),
    PB_MANY(typed_contents, 8, PB_BYTES, strings, NULL));

#define DECLARATION \
    NAMED(wire_tensor, 1, PB_STRING, name), \
    NAMED(wire_tensor, 2, PB_STRING, datatype), \
    NAMED_LIST(wire_tensor, TENSOR_SHAPE, PB_INT, shape)

static const pb_schema declared = OPEN(wire_tensor, DECLARATION);

static const pb_schema tensor = OPEN(wire_tensor, DECLARATION,
    PARTS(wire_tensor, 4, parameters, infer_parameters),
    PB_ONE(wire_tensor, 5, PB_MESSAGE, contents, &contents),
    NAMED(wire_tensor, ONLY_IN_JSON, PB_BYTES, data));

static const pb_schema wanted = OPEN(wire_tensor,
    NAMED(wire_tensor, 1, PB_STRING, name),
    PARTS(wire_tensor, 2, parameters, infer_parameters));

#define INFER(...) OPEN(infer_message, \
    NAMED(infer_message, 1, PB_STRING, model_name), \
    NAMED(infer_message, 2, PB_STRING, model_version), \
    NAMED(infer_message, 3, PB_STRING, id), \
    PARTS(infer_message, 4, parameters, infer_parameters), __VA_ARGS__)

static const pb_schema infer_request = INFER(
    PARTS(infer_message, 5, inputs, tensor),
    PARTS(infer_message, 6, outputs, wanted),
    PB_MANY(infer_message, 7, PB_BYTES, raw, NULL));

static const pb_schema infer_reply = INFER(
    PARTS(infer_message, 5, outputs, tensor),
    PB_MANY(infer_message, 6, PB_BYTES, raw, NULL));

static const pb_schema streamed = OPEN(stream_reply,
    NAMED(stream_reply, 1, PB_STRING, error_message),
    PART(stream_reply, 2, infer_response, infer_reply));

static const pb_schema named = OPEN(plain_request,
    NAMED(plain_request, 1, PB_STRING, name),
    NAMED(plain_request, 2, PB_STRING, version));

static const pb_schema index_request = OPEN(plain_request,
    NAMED_BOOL(plain_request, 2, ready));

static const pb_schema load_request = OPEN(plain_request,
    PB_ONE(plain_request, 2, PB_STRING, name, NULL),
    PARTS(plain_request, 3, parameters, load_parameters));

static const pb_schema region = OPEN(plain_request,
    NAMED(plain_request, 1, PB_STRING, name),
    NAMED(plain_request, 2, PB_STRING, key),
    NAMED(plain_request, 3, PB_INT, offset),
    NAMED(plain_request, 4, PB_INT, byte_size));

static const pb_schema regions = MAP_OF(PB_MESSAGE, &region);

static const pb_schema server = OPEN(server_metadata,
    NAMED(server_metadata, 1, PB_STRING, name),
    NAMED(server_metadata, 2, PB_STRING, version),
    NAMED_LIST(server_metadata, 3, PB_STRING, extensions));

static const pb_schema metadata = OPEN(model_metadata,
    NAMED(model_metadata, 1, PB_STRING, name),
    NAMED_LIST(model_metadata, 2, PB_STRING, versions),
    NAMED(model_metadata, 3, PB_STRING, platform),
    PARTS(model_metadata, 4, inputs, declared),
    PARTS(model_metadata, 5, outputs, declared));

static const pb_schema indexed = OPEN(index_entry,
    NAMED(index_entry, 1, PB_STRING, name),
    NAMED(index_entry, 2, PB_STRING, version),
    NAMED(index_entry, 3, PB_STRING, state),
    NAMED(index_entry, 4, PB_STRING, reason));

static const pb_schema timed = OPEN(duration,
    NAMED(duration, 1, PB_INT, count),
    NAMED(duration, 2, PB_INT, ns));

static const pb_schema of_requests = OPEN(durations,
    PART(durations, 1, success, timed),
    PART(durations, 2, fail, timed),
    PART(durations, 3, queue, timed),
    PART(durations, 4, compute_input, timed),
    PART(durations, 5, compute_infer, timed),
    PART(durations, 6, compute_output, timed),
    PART(durations, 7, cache_hit, timed),
    PART(durations, 8, cache_miss, timed));

static const pb_schema of_batches = OPEN(durations,
    NAMED(durations, 1, PB_INT, batch_size),
    PART(durations, 2, compute_input, timed),
    PART(durations, 3, compute_infer, timed),
    PART(durations, 4, compute_output, timed));

static const pb_schema statistics = OPEN(model_statistics,
    NAMED(model_statistics, 1, PB_STRING, name),
    NAMED(model_statistics, 2, PB_STRING, version),
    NAMED(model_statistics, 3, PB_INT, last_inference),
    NAMED(model_statistics, 4, PB_INT, inference_count),
    NAMED(model_statistics, 5, PB_INT, execution_count),
    PART(model_statistics, 6, inference_stats, of_requests),
    PARTS(model_statistics, 7, batch_stats, of_batches),
    PARTS(model_statistics, 8, memory_usage, nothing));

#define MODEL "/v2/models/N[/versions/V]"
#define SYSTEM "/v2/systemsharedmemory"
#define CUDA "/v2/cudasharedmemory"

const rpc_info rpcs[RPC_COUNT] = {
    [RPC_INFER] = {GRPC_SERVICE "ModelInfer", "POST", MODEL "/infer", &infer_request, &infer_reply},
    [RPC_STREAM] = {GRPC_SERVICE "ModelStreamInfer", NULL, NULL, &infer_request, &streamed},
    [RPC_LIVE] = {GRPC_SERVICE "ServerLive", "GET", "/v2/health/live",
                  &nothing, TRUTH("live"), REPLY_STATUS},
    [RPC_READY] = {GRPC_SERVICE "ServerReady", "GET", "/v2/health/ready",
                   &nothing, TRUTH("ready"), REPLY_STATUS},
    [RPC_HEALTH] = {"/grpc.health.v1.Health/Check", NULL, NULL, &nothing, TRUTH("status")},
    [RPC_MODEL_READY] = {GRPC_SERVICE "ModelReady", "GET", MODEL "/ready",
                         &named, TRUTH("ready"), REPLY_STATUS},
    [RPC_SERVER_METADATA] = {GRPC_SERVICE "ServerMetadata", "GET", "/v2", &nothing, &server},
    [RPC_STATISTICS] = {GRPC_SERVICE "ModelStatistics", "GET", "/v2/models[/N][/versions/V]/stats",
                        &named, LISTED(statistics, "model_stats")},
    [RPC_METADATA] = {GRPC_SERVICE "ModelMetadata", "GET", MODEL, &named, &metadata},
    [RPC_CONFIG] = {GRPC_SERVICE "ModelConfig", "GET", MODEL "/config", &named,
                    ONLY(one_part, PB_ONE(one_part, 1, PB_MESSAGE, value, &model_config_schema, "config")),
                    REPLY_FIELD},
    [RPC_INDEX] = {GRPC_SERVICE "RepositoryIndex", "POST", "/v2/repository/index",
                   &index_request, LISTED(indexed, "models"), REPLY_FIELD},
    [RPC_LOAD] = {GRPC_SERVICE "RepositoryModelLoad", "POST", "/v2/repository/models/N/load",
                  &load_request, &nothing, REPLY_NONE},
    [RPC_UNLOAD] = {GRPC_SERVICE "RepositoryModelUnload", "POST", "/v2/repository/models/N/unload",
                    &load_request, &nothing, REPLY_NONE},
    [RPC_REGIONS] = {GRPC_SERVICE "SystemSharedMemoryStatus", "GET", SYSTEM "[/region/N]/status",
                     &named, LISTED(regions, "regions"), REPLY_VALUES},
    [RPC_REGISTER] = {GRPC_SERVICE "SystemSharedMemoryRegister", "POST", SYSTEM "/region/N/register",
                      &region, &nothing, REPLY_NONE},
    [RPC_UNREGISTER] = {GRPC_SERVICE "SystemSharedMemoryUnregister", "POST",
                        SYSTEM "[/region/N]/unregister", &named, &nothing, REPLY_NONE},
    [RPC_CUDA_REGIONS] = {GRPC_SERVICE "CudaSharedMemoryStatus", "GET", CUDA "[/region/N]/status",
                          &named, LISTED(regions, "regions"), REPLY_VALUES},
    [RPC_CUDA_REGISTER] = {GRPC_SERVICE "CudaSharedMemoryRegister", "POST", CUDA "/region/N/register",
                           &nothing, &nothing, REPLY_NONE},
    [RPC_CUDA_UNREGISTER] = {GRPC_SERVICE "CudaSharedMemoryUnregister", "POST",
                             CUDA "[/region/N]/unregister", &named, &nothing, REPLY_NONE},
    [RPC_METRICS] = {NULL, "GET", "/metrics", &nothing, &nothing, REPLY_NONE},
};
/* clang-format on */

const parameter *parameter_get(const entry_list *parameters, const char *key)
{
    for (size_t i = parameters->count; i-- > 0;)
        if (strcmp(parameters->items[i]->key, key) == 0)
            return parameters->items[i]->message;
    return NULL;
}

plumb_error *parameter_to_size(const entry_list *parameters, const char *key, size_t *out)
{
    const parameter *given = parameter_get(parameters, key);
    if (!given)
        return NULL;
    if (!pb_has(&given->head, PARAMETER_NATURAL) &&
        (!pb_has(&given->head, PARAMETER_NUMBER) || given->number < 0))
        return error_invalid("the parameter %s must be a whole number that is not negative", key);
    *out = (size_t)(given->number | given->natural);
    return NULL;
}

plumb_error *parameter_add(arena *pool, entry_list *parameters, const char *key, parameter value)
{
    struct {
        map_entry entry;
        parameter value;
    } *both;
    TRY(ARENA_NEW(pool, both, 1));
    both->value = value;
    if (!value.truth && !value.text)
        both->value.head.present = 1U << PARAMETER_NUMBER;
    both->entry = (map_entry){.key = key, .message = &both->value};
    return LIST_ADD(pool, parameters, &both->entry);
}
