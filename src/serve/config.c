/* A model's configuration: its defaults, and what of it Plumb cannot honour. */
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "format/protobuf_text.h"
#include "serve/model.h"

enum { LONGEST_NAME = 200, MOST_MICROSECONDS = 2000000000 };

bool is_plain_name(const char *name)
{
    bool plain =
        *name && *name != '.' && strlen(name) <= LONGEST_NAME && utf8_is_valid(span_of(name));
    for (const char *c = name; *c; c++)
        plain &= *c != '/' && *c != '\\' && (uint8_t)*c >= ' ';
    return plain;
}

bool is_pipeline_file(const char *path)
{
    return path_has_extension(path, ".yaml") || path_has_extension(path, ".yml") ||
           path_has_extension(path, ".json") || path_has_extension(path, ".toml");
}

const char *config_parameter(const model_config *config, const char *key)
{
    const one_text *found = NULL;
    for (size_t i = 0; i < config->parameters.count; i++)
        if (strcmp(config->parameters.items[i]->key, key) == 0)
            found = config->parameters.items[i]->message;
    return found ? found->value : NULL;
}

plumb_error *config_of(arena *pool, const model_source *source, model_config **out)
{
    TRY(plumb_error_wrap(pb_from_tree(pool, &model_config_schema,
                                      source->config ? source->config : &(json){JSON_OBJECT},
                                      !source->from_client, (void **)out),
                         source->from_client ? "the parameter `config`" : "config.pbtxt"));
    model_config *config = *out;
    if (!config->version_policy)
        TRY(ARENA_NEW(pool, config->version_policy, 1));
    config_versions *policy = config->version_policy;
    if (!policy->latest && !policy->all && !policy->specific) {
        TRY(ARENA_NEW(pool, policy->latest, 1));
        policy->latest->value = 1;
    }
    return NULL;
}

/* All that is wrong is told at once, since each may take the user a while. */
static void add_fault(buffer *faults, bool is_so, const char *text)
{
    if (is_so)
        buffer_printf(faults, "%s%s", faults->size ? ". Also, " : "", text);
}

static void find_unsupported(const model_config *c, buffer *faults)
{
    bool ragged = c->batch_input.count || c->batch_output.count, shaping = false, odd_group = false;
    for (size_t i = 0; i < c->input.count + c->output.count; i++) {
        const config_port *p =
            i < c->input.count ? c->input.items[i] : c->output.items[i - c->input.count];
        ragged |= p->allow_ragged_batch;
        shaping |= (p->is_shape_tensor && c->max_batch_size) || p->is_non_linear_format_io;
    }
    for (size_t i = 0; i < c->instance_group.count; i++) {
        const config_group *g = c->instance_group.items[i];
        odd_group |= g->passive || g->secondary_devices.count || g->profile.count;
    }
    add_fault(faults, c->sequence_batching,
              "sequence_batching is not offered; make the state an input and an output, and have "
              "the client keep it");
    add_fault(faults, c->model_transaction_policy && c->model_transaction_policy->value,
              "a decoupled model is not offered; each request gets one reply");
    add_fault(faults, ragged,
              "allow_ragged_batch, batch_input and batch_output are not offered; without them, "
              "requests of equal shapes are batched");
    add_fault(faults, shaping,
              "is_non_linear_format_io, and is_shape_tensor in a batch, are for TensorRT's plans; "
              "remove them");
    add_fault(
        faults, odd_group,
        "passive, profile and secondary_devices of an instance_group are not offered; remove them");
    add_fault(faults, c->model_repository_agents,
              "model_repository_agents are not offered; do their work before the load");
    add_fault(
        faults, c->model_operations,
        "model_operations is not offered; give the parameter runner as onnxrt:custom_ops=FILE");
    add_fault(faults, c->cc_model_filenames.count,
              "cc_model_filenames is for TensorRT's plans; one ONNX file serves every GPU");
}

static bool is_sound_queue(const config_queue *q)
{
    return !q || (q->default_timeout_microseconds >= 0 && q->max_queue_size >= 0 &&
                  q->max_queue_size <= PIPE_MOST_QUEUED);
}

static void find_bad_batching(const model_config *c, buffer *faults)
{
    const config_batching *b = c->dynamic_batching;
    add_fault(faults, c->max_batch_size < 0 || c->max_batch_size > PLUMB_MAX_BATCH,
              "max_batch_size must be from 0 to 4096");
    if (!b)
        return;
    bool preferred = true, queues = is_sound_queue(b->default_queue_policy), levels = true;
    for (size_t i = 0; i < b->preferred_batch_size.count; i++)
        preferred &= b->preferred_batch_size.items[i] > 0 &&
                     b->preferred_batch_size.items[i] <= MAX(c->max_batch_size, 1);
    for (size_t i = 0; i < b->priority_queue_policy.count; i++) {
        const config_level *level = b->priority_queue_policy.items[i];
        queues &= is_sound_queue(level->value);
        levels &= level->key > 0 && level->key <= b->priority_levels;
    }
    add_fault(faults, !preferred, "each preferred_batch_size must be from 1 to max_batch_size");
    add_fault(faults, !queues,
              "a queue's timeout cannot be negative, nor its size past 16,777,216");
    add_fault(faults,
              b->max_queue_delay_microseconds < 0 ||
                  b->max_queue_delay_microseconds > MOST_MICROSECONDS,
              "max_queue_delay_microseconds must be from 0 to 2,000,000,000");
    add_fault(faults,
              !levels || b->priority_levels < 0 ||
                  (b->priority_levels && (b->default_priority_level < 1 ||
                                          b->default_priority_level > b->priority_levels)),
              "default_priority_level, and each key of priority_queue_policy, must be from 1 to "
              "priority_levels");
}

static void warn_of_unused(const served_version *s)
{
    static const char *const known[] = {
        "runner", "threads", "intra_op_thread_count", "atol", "rtol", "min_cosine", "check_batch"};
    const model_config *c = s->config;
    name_list unused = {0};
    arena pool = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; i < c->parameters.count && !err; i++) {
        size_t at = 0;
        while (at < COUNT_OF(known) && strcmp(known[at], c->parameters.items[i]->key) != 0)
            at++;
        err = at < COUNT_OF(known) ? NULL : LIST_ADD(&pool, &unused, c->parameters.items[i]->key);
    }
    const char *const fields[] = {
        c->response_cache && c->response_cache->value ? "response_cache" : NULL,
        c->model_metrics ? "model_metrics" : NULL,
        c->ensemble_scheduling && c->ensemble_scheduling->max_inflight_requests
            ? "max_inflight_requests"
            : NULL,
        c->instance_group.count && c->instance_group.items[0]->rate_limiter ? "rate_limiter" : NULL,
    };
    for (size_t i = 0; i < COUNT_OF(fields) && !err; i++)
        err = fields[i] ? LIST_ADD(&pool, &unused, fields[i]) : NULL;
    buffer text = {0};
    text_list(&text, names_of(&unused), 8);
    if (unused.count)
        observe_log(&s->server->observer, PLUMB_LOG_WARNING, "In '%s', these have no effect: %s",
                    s->name, buffer_text(&text));
    buffer_free(&text);
    plumb_error_free(err);
    arena_free(&pool);
}

static bool is_ours(const char *backend)
{
    return !*backend || strcmp(backend, "onnxruntime") == 0 ||
           strcmp(backend, "onnxruntime_onnx") == 0 || span_starts(span_of(backend), "plumb");
}

static plumb_error *find_file(served_version *s, const model_source *source, buffer *faults,
                              const char **out)
{
    model_config *c = s->config;
    const char *foreign = !is_ours(c->platform)  ? c->platform
                          : !is_ours(c->backend) ? c->backend
                                                 : NULL;
    const char *const names[] = {c->default_model_filename, "model.onnx", "model.plumb",
                                 "model.yaml", "model.yml"};
    bool named = *names[0] && !foreign;
    if (*names[0] && !is_plain_name(names[0]))
        return error_invalid("default_model_filename must name a file in the version's folder");
    for (size_t i = !named; i < (named ? 1 : COUNT_OF(names)); i++) {
        if (!(*out = arena_printf(&s->pool, "%s/%s", source->version_folder, names[i])) ||
            (path_is_folder(*out) && !(*out = arena_printf(&s->pool, "%s/model.onnx", *out))))
            return error_no_memory();
        if (access(*out, F_OK) != 0)
            continue;
        if (foreign)
            observe_log(&s->server->observer, PLUMB_LOG_WARNING,
                        "'%s' is configured for %s, which Plumb does not run, so %s is served",
                        s->name, foreign, *out);
        c->default_model_filename = names[i];
        return NULL;
    }
    const char *text =
        foreign
            ? arena_printf(
                  &s->pool, "Plumb does not run the %s '%s'; export the model to %s/model.onnx",
                  foreign == c->platform ? "platform" : "backend", foreign, source->version_folder)
            : arena_printf(&s->pool, "there is no %s/%s", source->version_folder, names[!named]);
    add_fault(faults, true, text ? text : "it has no file");
    return NULL;
}

static void find_missing_labels(served_version *s, const model_source *source, buffer *faults)
{
    for (size_t i = 0; i < s->config->output.count; i++) {
        const char *name = s->config->output.items[i]->label_filename;
        const char *path = *name ? arena_printf(&s->pool, "%s/%s", source->folder, name) : NULL;
        add_fault(faults, *name && !is_plain_name(name),
                  "label_filename must name a file in the model's folder");
        if (path && is_plain_name(name) && access(path, F_OK) != 0) {
            add_fault(faults, true, "there is no ");
            buffer_printf(faults, "%s, which label_filename names", path);
        }
    }
}

static plumb_error *take_lone_options(served_version *s)
{
    const plumb_server_options *o = &s->server->options;
    model_config *c = s->config;
    config_group *group;
    if (o->max_batch_size) {
        c->head.present |= 1U << CONFIG_MAX_BATCH_SIZE;
        c->max_batch_size = MAX(o->max_batch_size, 0);
    }
    if (o->max_batch_size > 1 || o->max_queue_delay_s > 0) {
        TRY(ARENA_NEW(&s->pool, c->dynamic_batching, 1));
        c->dynamic_batching->max_queue_delay_microseconds =
            (int64_t)(MIN(o->max_queue_delay_s, 1e6) * 1e6 + 0.5);
    }
    if (!(group = pb_new(&s->pool, &config_group_schema)))
        return error_no_memory();
    group->count = o->instances;
    group->kind = GROUP_CPU;
    return LIST_ADD(&s->pool, &c->instance_group, group);
}

plumb_error *config_check(served_version *s, const model_source *source, const char **file)
{
    model_config *c = s->config;
    const char *runner = config_parameter(c, "runner");
    bool ensemble = c->ensemble_scheduling || strcmp(c->platform, "ensemble") == 0;
    buffer faults = {0};
    if (*c->name && strcmp(c->name, s->name) != 0)
        return error_invalid("its configuration has the name '%s'; that must be the folder's",
                             c->name);
    c->name = s->name;
    if ((*file = source->file))
        TRY(take_lone_options(s));
    find_unsupported(c, &faults);
    find_bad_batching(c, &faults);
    plumb_error *err = ensemble || source->file ? NULL : find_file(s, source, &faults, file);
    find_missing_labels(s, source, &faults);
    s->kind = ensemble                           ? SERVES_ENSEMBLE
              : *file && is_pipeline_file(*file) ? SERVES_PIPELINE
                                                 : SERVES_GRAPH;
    /* Those can name any file of the machine, to be loaded as a library or overwritten. */
    add_fault(&faults,
              source->from_client &&
                  (s->kind == SERVES_PIPELINE || (runner && strchr(runner, ':'))),
              "a pipeline, and a runner with keys, can come only from the repository");
    if (err || faults.size || faults.failed)
        return error_first(err, buffer_to_error(&faults, PLUMB_INVALID));
    warn_of_unused(s);
    return NULL;
}
