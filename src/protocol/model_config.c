/* The numbers are those of Triton's model_config.proto. */
#include "protocol/model_config.h"

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

const char *const config_type_names[] = {"TYPE_INVALID", "TYPE_BOOL",   "TYPE_UINT8", "TYPE_UINT16",
                                         "TYPE_UINT32",  "TYPE_UINT64", "TYPE_INT8",  "TYPE_INT16",
                                         "TYPE_INT32",   "TYPE_INT64",  "TYPE_FP16",  "TYPE_FP32",
                                         "TYPE_FP64",    "TYPE_STRING", "TYPE_BF16",  NULL};

/* clang-format off */
static const pb_schema unread = {sizeof(pb_head), (const pb_field[]){{0}}, PB_OPEN};
static const pb_schema texts = MAP_OF(PB_STRING, NULL);

static const pb_schema reshape = PB_SCHEMA(number_list,
    PB_MANY(number_list, 1, PB_INT, values, NULL, "shape"));

static const pb_schema input = PB_SCHEMA(config_port,
    NAMED(config_port, 1, PB_STRING, name),
    NAMED_ENUM(config_port, 2, data_type, config_type_names),
    NAMED_ENUM(config_port, 3, format, LABELS("FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW")),
    NAMED_LIST(config_port, 4, PB_INT, dims),
    PART(config_port, 5, reshape, reshape),
    NAMED_BOOL(config_port, 6, is_shape_tensor),
    NAMED_BOOL(config_port, 7, allow_ragged_batch),
    NAMED_BOOL(config_port, 8, optional),
    NAMED_BOOL(config_port, 9, is_non_linear_format_io));

static const pb_schema output = PB_SCHEMA(config_port,
    NAMED(config_port, 1, PB_STRING, name),
    NAMED_ENUM(config_port, 2, data_type, config_type_names),
    NAMED_LIST(config_port, 3, PB_INT, dims),
    NAMED(config_port, 4, PB_STRING, label_filename),
    PART(config_port, 5, reshape, reshape),
    NAMED_BOOL(config_port, 6, is_shape_tensor),
    NAMED_BOOL(config_port, 7, is_non_linear_format_io));

static const pb_schema latest = PB_SCHEMA(one_number,
    PB_ONE(one_number, 1, PB_INT, value, NULL, "num_versions"));

static const pb_schema specific = PB_SCHEMA(number_list,
    PB_MANY(number_list, 1, PB_INT, values, NULL, "versions"));

static const pb_schema versions = PB_SCHEMA(config_versions,
    PART(config_versions, 1, latest, latest),
    PART(config_versions, 2, all, unread),
    PART(config_versions, 3, specific, specific));

const pb_schema config_group_schema = PB_SCHEMA(config_group,
    NAMED(config_group, 1, PB_STRING, name),
    NAMED(config_group, 2, PB_INT, count),
    NAMED_LIST(config_group, 3, PB_INT, gpus),
    NAMED_ENUM(config_group, 4, kind, LABELS("KIND_AUTO", "KIND_GPU", "KIND_CPU", "KIND_MODEL")),
    NAMED_LIST(config_group, 5, PB_STRING, profile),
    PART(config_group, 6, rate_limiter, unread),
    NAMED_BOOL(config_group, 7, passive),
    PARTS(config_group, 8, secondary_devices, unread),
    NAMED(config_group, 9, PB_STRING, host_policy));

static const pb_schema queue = PB_SCHEMA(config_queue,
    NAMED_ENUM(config_queue, 1, timeout_action, LABELS("REJECT", "DELAY")),
    NAMED(config_queue, 2, PB_INT, default_timeout_microseconds),
    NAMED_BOOL(config_queue, 3, allow_timeout_override),
    NAMED(config_queue, 4, PB_INT, max_queue_size));

static const pb_schema levels = {sizeof(config_level), PB_FIELDS(
    NAMED(config_level, 1, PB_INT, key),
    PART(config_level, 2, value, queue)), PB_ENTRY};

static const pb_schema batching = PB_SCHEMA(config_batching,
    NAMED_LIST(config_batching, 1, PB_INT, preferred_batch_size),
    NAMED(config_batching, 2, PB_INT, max_queue_delay_microseconds),
    NAMED_BOOL(config_batching, 3, preserve_ordering),
    NAMED(config_batching, 4, PB_INT, priority_levels),
    NAMED(config_batching, 5, PB_INT, default_priority_level),
    PART(config_batching, 6, default_queue_policy, queue),
    PARTS(config_batching, 7, priority_queue_policy, levels));

static const pb_schema step = PB_SCHEMA(config_step,
    NAMED(config_step, 1, PB_STRING, model_name),
    NAMED(config_step, STEP_MODEL_VERSION, PB_INT, model_version),
    PARTS(config_step, 3, input_map, texts),
    PARTS(config_step, 4, output_map, texts),
    NAMED(config_step, 5, PB_STRING, model_namespace));

static const pb_schema ensemble = PB_SCHEMA(config_ensemble,
    PARTS(config_ensemble, 1, step, step),
    NAMED(config_ensemble, 2, PB_INT, max_inflight_requests));

static const pb_schema sample = PB_SCHEMA(config_sample,
    NAMED_ENUM(config_sample, 1, data_type, config_type_names),
    NAMED_LIST(config_sample, 2, PB_INT, dims),
    NAMED_BOOL(config_sample, 3, zero_data),
    NAMED_BOOL(config_sample, 4, random_data),
    NAMED(config_sample, 5, PB_STRING, input_data_file));

static const pb_schema samples = MAP_OF(PB_MESSAGE, &sample);

static const pb_schema warmup = PB_SCHEMA(config_warmup,
    NAMED(config_warmup, 1, PB_STRING, name),
    NAMED(config_warmup, 2, PB_INT, batch_size),
    PARTS(config_warmup, 3, inputs, samples),
    NAMED(config_warmup, 4, PB_INT, count));

static const pb_schema accelerator = PB_SCHEMA(config_accelerator,
    NAMED(config_accelerator, 1, PB_STRING, name),
    PARTS(config_accelerator, 2, parameters, texts));

static const pb_schema accelerators = PB_SCHEMA(config_accelerators,
    PARTS(config_accelerators, 1, gpu_execution_accelerator, accelerator),
    PARTS(config_accelerators, 2, cpu_execution_accelerator, accelerator));

static const pb_schema graph = PB_SCHEMA(one_number,
    PB_ONE(one_number, 1, PB_INT, value, NULL, "level"));

static const pb_schema cuda = {sizeof(one_number), PB_FIELDS(
    PB_ONE(one_number, 1, PB_INT, value, NULL, "graphs", pb_booleans)), PB_OPEN};

static const pb_schema optimization = {sizeof(config_optimization), PB_FIELDS(
    PART(config_optimization, 1, graph, graph),
    PART(config_optimization, 3, cuda, cuda),
    PART(config_optimization, 4, execution_accelerators, accelerators)), PB_OPEN};

static const pb_schema parameter = PB_SCHEMA(one_text,
    PB_ONE(one_text, 1, PB_STRING, value, NULL, "string_value"));

static const pb_schema parameters = MAP_OF(PB_MESSAGE, &parameter);

static const pb_schema transactions = PB_SCHEMA(one_number,
    PB_ONE(one_number, 1, PB_INT, value, NULL, "decoupled", pb_booleans));

static const pb_schema cache = PB_SCHEMA(one_number,
    PB_ONE(one_number, 1, PB_INT, value, NULL, "enable", pb_booleans));

const pb_schema model_config_schema = PB_SCHEMA(model_config,
    NAMED(model_config, 1, PB_STRING, name),
    NAMED(model_config, 2, PB_STRING, platform),
    NAMED(model_config, 17, PB_STRING, backend),
    NAMED(model_config, 25, PB_STRING, runtime),
    PART(model_config, 3, version_policy, versions),
    NAMED(model_config, CONFIG_MAX_BATCH_SIZE, PB_INT, max_batch_size),
    PARTS(model_config, 5, input, input),
    PARTS(model_config, 6, output, output),
    PARTS(model_config, 20, batch_input, unread),
    PARTS(model_config, 21, batch_output, unread),
    PART(model_config, 12, optimization, optimization),
    PART(model_config, 11, dynamic_batching, batching),
    PART(model_config, 13, sequence_batching, unread),
    PART(model_config, 15, ensemble_scheduling, ensemble),
    PARTS(model_config, 7, instance_group, config_group_schema),
    NAMED(model_config, 8, PB_STRING, default_model_filename),
    PARTS(model_config, 9, cc_model_filenames, texts),
    PARTS(model_config, 10, metric_tags, texts),
    PARTS(model_config, 14, parameters, parameters),
    PARTS(model_config, 16, model_warmup, warmup),
    PART(model_config, 18, model_operations, unread),
    PART(model_config, 19, model_transaction_policy, transactions),
    PART(model_config, 23, model_repository_agents, unread),
    PART(model_config, 24, response_cache, cache),
    PART(model_config, 26, model_metrics, unread));
/* clang-format on */
