/* The calls of KServe v2, with Triton's extensions. One struct serves for gRPC and for JSON. */
#ifndef PROTOCOL_MESSAGES_H
#define PROTOCOL_MESSAGES_H

#include "plumb/tensor.h"
#include "protocol/model_config.h"

#define GRPC_SERVICE "/inference.GRPCInferenceService/"
#define JSON_SIZE_HEADER "Inference-Header-Content-Length"

enum { GRPC_PREFIX = 5 }; /* A flag for compression, and the size. */

/* A parameter's value. */
typedef struct {
    pb_head head;
    int64_t truth, number, natural; /* A bool, an int64 and a uint64. */
    const char *text;
    span bytes;
} parameter;

/* The elements of a tensor that are not sent raw. */
typedef struct {
    pb_head head;
    span_list booleans, int32s, int64s, uint32s, uint64s, floats, doubles, strings;
} typed_contents;

enum { TENSOR_SHAPE = 3 }; /* The field's number. */

/* Also an output that is asked for, and a tensor in the metadata. */
typedef struct {
    pb_head head;
    const char *name, *datatype;
    int_list shape;
    entry_list parameters;
    typed_contents *contents;
    span data; /* A JSON array. */
    /* Not in the message. */
    const plumb_tensor *value; /* NULL if it is in shared memory. */
    bool as_json;              /* For writing it to HTTP. */
} wire_tensor;

typedef LIST(wire_tensor *) wire_list;

/* A request to infer, or its reply. */
typedef struct {
    pb_head head;
    const char *model_name, *model_version, *id;
    entry_list parameters;
    wire_list inputs, outputs;
    span_list raw;
} infer_message;

typedef struct {
    pb_head head;
    const char *error_message;
    infer_message *infer_response;
} stream_reply;

/* Every other request, and a region of shared memory. */
typedef struct {
    pb_head head;
    const char *name, *version, *key;
    int64_t ready, offset, byte_size;
    entry_list parameters;
} plain_request;

typedef struct {
    pb_head head;
    const char *name, *version;
    name_list extensions;
} server_metadata;

typedef struct {
    pb_head head;
    const char *name, *platform;
    name_list versions;
    wire_list inputs, outputs;
} model_metadata;

typedef struct {
    pb_head head;
    const char *name, *version, *state, *reason;
} index_entry;

typedef struct {
    pb_head head;
    int64_t count, ns;
} duration;

/* The times of all requests, or of the batches of one size, which have only the last three. */
typedef struct {
    pb_head head;
    int64_t batch_size;
    duration *success, *fail, *queue, *cache_hit, *cache_miss;
    duration *compute_input, *compute_infer, *compute_output;
} durations;

typedef struct {
    pb_head head;
    const char *name, *version;
    int64_t last_inference, inference_count, execution_count;
    durations *inference_stats;
    LIST(durations *) batch_stats;
    unread_list memory_usage;
} model_statistics;

/* The replies that hold one message, or one list of them. */
typedef struct {
    pb_head head;
    void *value;
} one_part;

typedef struct {
    pb_head head;
    LIST(void *) values;
} part_list;

typedef enum {
    RPC_INFER,
    RPC_STREAM,
    RPC_LIVE,
    RPC_READY,
    RPC_HEALTH,
    RPC_MODEL_READY,
    RPC_SERVER_METADATA,
    RPC_STATISTICS,
    RPC_METADATA,
    RPC_CONFIG,
    RPC_INDEX,
    RPC_LOAD,
    RPC_UNLOAD,
    RPC_REGIONS,
    RPC_REGISTER,
    RPC_UNREGISTER,
    RPC_CUDA_REGIONS,
    RPC_CUDA_REGISTER,
    RPC_CUDA_UNREGISTER,
    RPC_METRICS,
    RPC_COUNT,
} rpc;

typedef struct {
    const char *grpc; /* Its path. NULL if only HTTP has it. */
    const char *verb; /* NULL if only gRPC has it. */
    /* N stands for a name and V for a version. What is in brackets may be left out. */
    const char *route;
    const pb_schema *request, *reply;
    /* What HTTP's reply holds. */
    enum {
        REPLY_WHOLE,
        REPLY_FIELD,  /* The message's one field. */
        REPLY_VALUES, /* That is a map, of which it lists the values. */
        REPLY_STATUS, /* Nothing, and the status says whether that field is true. */
        REPLY_NONE,
    } form;
} rpc_info;

extern const rpc_info rpcs[RPC_COUNT];

/* NULL if there is none of that name. */
const parameter *parameter_get(const entry_list *parameters, const char *key);
/* Leaves *out alone if there is none. */
plumb_error *parameter_to_size(const entry_list *parameters, const char *key, size_t *out);
/* The value is true, a text, or else a number. */
plumb_error *parameter_add(arena *pool, entry_list *parameters, const char *key, parameter value);

/* datatypes.c */
/* "FP32" and so on, and "INVALID" for a type that the protocol lacks. */
const char *datatype_name(plumb_dtype dtype);
/* Ignores letter case. PLUMB_UNDEFINED for an unknown name. */
plumb_dtype datatype_of_name(const char *name);
/* The same for a configuration's numbers, of which 0 is none. */
int64_t datatype_number(plumb_dtype dtype);
plumb_dtype datatype_of_number(int64_t number);

/* statuses.c */
/* Both accept NULL. */
int http_status_of(const plumb_error *err);
int grpc_status_of(const plumb_error *err);
plumb_code code_of_status(int status, bool grpc);

#endif
