/* Triton's ModelConfig, which a config.pbtxt holds. */
#ifndef PROTOCOL_MODEL_CONFIG_H
#define PROTOCOL_MODEL_CONFIG_H

#include "format/protobuf.h"

/* An entry of a map whose keys are text. Its schema says which value it has. */
typedef struct {
    pb_head head;
    const char *key;
    union {
        const char *text;
        void *message;
    };
} map_entry;

typedef LIST(map_entry *) entry_list;

#define MAP_OF(kind, ...) \
    {sizeof(map_entry), \
     PB_FIELDS(PB_ONE(map_entry, 1, PB_STRING, key, NULL, "key"), \
               PB_ONE(map_entry, 2, kind, text, __VA_ARGS__, "value")), \
     PB_ENTRY}

/* Fields that have their members' names. */
#define NAMED(type, number, kind, member) PB_ONE(type, number, kind, member, NULL, #member)
#define NAMED_LIST(type, number, kind, member) PB_MANY(type, number, kind, member, NULL, #member)
#define NAMED_ENUM(type, number, member, labels) \
    PB_ONE(type, number, PB_INT, member, NULL, #member, labels)
#define NAMED_BOOL(type, number, member) NAMED_ENUM(type, number, member, pb_booleans)
#define PART(type, number, member, schema) \
    PB_ONE(type, number, PB_MESSAGE, member, &(schema), #member)
#define PARTS(type, number, member, schema) \
    PB_MANY(type, number, PB_MESSAGE, member, &(schema), #member)

/* The messages that have one field. */
typedef struct {
    pb_head head;
    int64_t value;
} one_number;

typedef struct {
    pb_head head;
    int_list values;
} number_list;

typedef struct {
    pb_head head;
    const char *value;
} one_text;

/* Of those whose fields are not read. */
typedef LIST(pb_head *) unread_list;

/* An input or an output. */
typedef struct {
    pb_head head;
    const char *name, *label_filename; /* The second is NULL in an input. */
    int64_t data_type, format;
    int_list dims;
    number_list *reshape;
    int64_t is_shape_tensor, allow_ragged_batch, optional, is_non_linear_format_io;
    bool any_rank; /* Not in the message: `dims` is only a stand-in. */
} config_port;

typedef LIST(config_port *) port_list;

typedef struct {
    pb_head head;
    one_number *latest;
    pb_head *all;
    number_list *specific;
} config_versions;

enum { GROUP_AUTO, GROUP_GPU, GROUP_CPU, GROUP_MODEL };

typedef struct {
    pb_head head;
    const char *name, *host_policy;
    int64_t count, kind, passive;
    int_list gpus;
    name_list profile;
    pb_head *rate_limiter;
    unread_list secondary_devices;
} config_group;

enum { TIMEOUT_REJECT, TIMEOUT_DELAY };

typedef struct {
    pb_head head;
    int64_t timeout_action, default_timeout_microseconds, allow_timeout_override, max_queue_size;
} config_queue;

typedef struct {
    pb_head head;
    int64_t key;
    config_queue *value;
} config_level;

typedef struct {
    pb_head head;
    int_list preferred_batch_size;
    int64_t max_queue_delay_microseconds, preserve_ordering;
    int64_t priority_levels, default_priority_level;
    config_queue *default_queue_policy;
    LIST(config_level *) priority_queue_policy;
} config_batching;

typedef struct {
    pb_head head;
    const char *model_name, *model_namespace;
    int64_t model_version;
    entry_list input_map, output_map; /* From the model's names to the ensemble's. */
} config_step;

typedef struct {
    pb_head head;
    LIST(config_step *) step;
    int64_t max_inflight_requests;
} config_ensemble;

typedef struct {
    pb_head head;
    int64_t data_type, zero_data, random_data;
    int_list dims;
    const char *input_data_file;
} config_sample;

typedef struct {
    pb_head head;
    const char *name;
    int64_t batch_size, count;
    entry_list inputs; /* Of config_sample. */
} config_warmup;

typedef struct {
    pb_head head;
    const char *name;
    entry_list parameters;
} config_accelerator;

typedef LIST(config_accelerator *) accelerator_list;

typedef struct {
    pb_head head;
    accelerator_list gpu_execution_accelerator, cpu_execution_accelerator;
} config_accelerators;

typedef struct {
    pb_head head;
    one_number *graph, *cuda;
    config_accelerators *execution_accelerators;
} config_optimization;

typedef struct {
    pb_head head;
    const char *name, *platform, *backend, *runtime, *default_model_filename;
    int64_t max_batch_size;
    config_versions *version_policy;
    port_list input, output;
    LIST(config_group *) instance_group;
    config_batching *dynamic_batching;
    config_ensemble *ensemble_scheduling;
    config_optimization *optimization;
    LIST(config_warmup *) model_warmup;
    entry_list cc_model_filenames, metric_tags; /* Of text. */
    entry_list parameters;                      /* Of one_text. */
    one_number *model_transaction_policy, *response_cache;
    pb_head *sequence_batching, *model_operations, *model_repository_agents, *model_metrics;
    unread_list batch_input, batch_output;
} model_config;

enum { CONFIG_MAX_BATCH_SIZE = 4, STEP_MODEL_VERSION = 2 }; /* The numbers of those fields. */

extern const pb_schema model_config_schema, config_group_schema;
/* By their numbers, and then NULL. */
extern const char *const config_type_names[];

#endif
