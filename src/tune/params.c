/* The keys at the top of Model Analyzer's YAML. docs/analyzer.md lists them. */
#include <math.h>
#include <stdlib.h>

#include "base/nvml.h"
#include "base/text.h"
#include "format/yaml.h"
#include "plumb/pipe.h"
#include "tune/params_reader.h"
#include "tune/store.h"

enum { MOST_BYTES = 1 << 20 };

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static plumb_error *read_mode(params_reader *r, const json *value, void *field)
{
    size_t choice;
    if (span_is_word(value->text, "optuna"))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "optuna is not offered; use predict, which needs few measurements "
                               "too, or quick or brute");
    TRY(choice_read(r, value, WORDS("predict", "brute", "quick"), &choice));
    *(search_mode *)field = (search_mode)choice;
    return NULL;
}

static plumb_error *read_protocol(params_reader *r, const json *value, void *field)
{
    size_t choice;
    TRY(choice_read(r, value, WORDS("http", "grpc"), &choice));
    *(bool *)field = choice;
    return NULL;
}

static plumb_error *read_launch_mode(params_reader *r, const json *value, void *field)
{
    static const char *const modes[] = {"local", "docker", "remote", "c_api", NULL};
    static const char *const remedies[] = {
        NULL, "remove the key, and run `plumb tune` inside the container",
        "run `plumb tune` on that machine, or measure its server with `plumb bench -u URL`",
        "remove the key, or measure without a network with `plumb bench MODEL`"};
    size_t choice;
    (void)field;
    TRY(choice_read(r, value, modes, &choice));
    return choice ? plumb_error_new(PLUMB_UNSUPPORTED,
                                    "%s is not offered, since a search starts its own servers; %s",
                                    modes[choice], remedies[choice])
                  : NULL;
}

static plumb_error *read_together(params_reader *r, const json *value, void *field)
{
    r->says_together = true;
    return read_boolean(r, value, field);
}

static plumb_error *read_shorthand(params_reader *r, const json *value, void *field)
{
    shorthand *given = field;
    given->is_setting = r->in_settings;
    return read_positive(r, value, &given->bound);
}

/* The list chooses only what is watched. If others could serve, a limit on a GPU's memory would be
 * judged on an idle one. */
static plumb_error *check_only_those_serve(arena *pool, plumb_names gpus)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    buffer text = {0};
    if (!nvml_gpu_at((unsigned)gpus.count, &(nvml_gpu){0}))
        return NULL;
    for (size_t i = 0; i < gpus.count; i++)
        buffer_printf(&text, "%s%s", i ? "," : "", gpus.items[i]);
    const char *listed = buffer_finish(&text, pool);
    if (!listed)
        return error_no_memory();
    return visible && strcmp(visible, listed) == 0
               ? NULL
               : error_invalid("the machine's other GPUs could serve too, unwatched; run with "
                               "CUDA_VISIBLE_DEVICES=%s, or leave `gpus` out",
                               listed);
}

/* An empty list is no GPU at all. */
static plumb_error *read_gpus(params_reader *r, const json *value, void *field)
{
    name_list names;
    TRY(read_names(r, value, &names));
    r->params.usual.cpu_only = !names.count;
    names.count = names.count == 1 && names_match(names.items[0], "all") ? 0 : names.count;
    *(plumb_names *)field = names_of(&names);
    return names.count ? check_only_those_serve(r->pool, names_of(&names)) : NULL;
}

static plumb_error *read_columns(params_reader *r, const json *value, void *field)
{
    static const char *const settings[] = {
        "model_name",        "batch_size",         "concurrency",        "request_rate",
        "gpu_uuid",          "instance_group",     "max_batch_size",     "satisfies_constraints",
        "model_config_path", "backend_parameters", "dynamic_batch_sizes"};
    name_list names;
    TRY(read_names(r, value, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const plumb_record_type *type;
        size_t at = 0;
        while (at < COUNT_OF(settings) && !keys_match(settings[at], name))
            at++;
        plumb_error *err = at < COUNT_OF(settings) ? NULL : plumb_record_type_find(name, &type);
        plumb_names others = {settings, COUNT_OF(settings)};
        if (err)
            return text_closest(name, others)
                       ? error_first(error_unknown_name("column", name, others), err)
                       : err;
        names.items[i] = at < COUNT_OF(settings) ? settings[at] : type->tag;
    }
    *(plumb_names *)field = names_of(&names);
    return NULL;
}

/* `config` is the address of the name of those that they show. */
static plumb_error *add_plots(params_reader *r, const json *value, void *config)
{
    static const params_key keys[] = {
        ACTS(plot_params, "title", title, read_text),
        ACTS(plot_params, "x_axis", x, read_tag),
        ACTS(plot_params, "y_axis", y, read_tag),
        ACTS(plot_params, "monotonic", monotonic, read_boolean),
        {0},
    };
    TRY(mapping_check(value, "{NAME: {x_axis: perf_latency_p99, y_axis: perf_throughput}}"));
    for (const json *member = value->first; member; member = member->next) {
        plot_params plot = {*(const char **)config, member->key};
        TRY(plumb_error_wrap(keys_apply(r, keys, member, &plot), "%s", member->key));
        if (!plot.x || !plot.y)
            return error_invalid("%s needs an x_axis and a y_axis", member->key);
        TRY(LIST_ADD(r->pool, &r->params.plots, plot));
    }
    return NULL;
}

static plumb_error *read_plots(params_reader *r, const json *value, void *field)
{
    (void)field;
    return add_plots(r, value, (void *)&(const char *){NULL});
}

static plumb_error *read_report_configs(params_reader *r, const json *value, void *field)
{
    static const params_key keys[] = {{"plots", add_plots, .value_kind = VALUE_MAPPING}, {0}};
    name_list names = {0};
    tree_list named;
    TRY(named_read(r, value, &named));
    for (size_t i = 0; i < named.count; i++) {
        const char *name = named.items[i]->key;
        TRY(plumb_error_wrap(keys_apply(r, keys, named.items[i], (void *)&name), "%s", name));
        TRY(LIST_ADD(r->pool, &names, name));
    }
    *(plumb_names *)field = names_of(&names);
    return NULL;
}

#define KEY(name, member, read) ACTS(params_reader, name, member, read)
#define SWITCH(name, member) ACTS_AS(VALUE_BOOLEAN, params_reader, name, member, read_boolean)
#define MAPPING(name, member, read) ACTS_AS(VALUE_MAPPING, params_reader, name, member, read)
#define IGNORED(name, ...) {name, .effect = KEY_IGNORED, .why = __VA_ARGS__}
#define REFUSED(name, ...) {name, .effect = KEY_REFUSED, .why = __VA_ARGS__}

static const char for_optuna[] = "it is for Optuna; remove it, and bound the search with "
                                 "time_limit or the run_config_search keys";
static const char own_ports[] = "a search starts its own servers, on free ports";
static const char own_server[] = "the server is Plumb's own";
static const char own_load[] = "the load comes from Plumb itself";
static const char no_container[] = "no container is started";
static const char fixed_names[] = "the tables have their usual names; move them afterwards";
static const char no_language_models[] = "Plumb does not serve generative models; remove it";

static const params_key keys[] = {
    KEY("model_repository", params.path, read_text),
    KEY("profile_models", params.models, read_models),
    KEY("path", params.path, read_text),
    KEY("output", params.output, read_text),
    KEY("time_limit", params.time_limit_s, read_positive),
    KEY("latency_budget", latency_budget, read_shorthand),
    KEY("min_throughput", min_throughput, read_shorthand),
    MAPPING("objectives", params.usual.goal, read_objectives),
    MAPPING("constraints", params.usual.goal, read_constraints),
    MAPPING("ensemble_composing_models", params.steps, read_models),
    KEY("cpu_only_composing_models", cpu_only_steps, read_names),

    KEY("batch_sizes", params.usual.batch_sizes, read_wholes),
    KEY("concurrency", params.usual.concurrency, read_wholes),
    KEY("request_rate", params.usual.request_rate, read_levels),
    KEY("run_config_search_mode", params.mode, read_mode),
    SWITCH("run_config_search_disable", params.search_disabled),
    KEY("run_config_search_min_concurrency", params.concurrency.least, read_whole),
    KEY("run_config_search_max_concurrency", params.concurrency.most, read_whole),
    KEY("run_config_search_min_model_batch_size", params.batch_size.least, read_whole),
    KEY("run_config_search_max_model_batch_size", params.batch_size.most, read_whole),
    KEY("run_config_search_min_instance_count", params.instances.least, read_whole),
    KEY("run_config_search_max_instance_count", params.instances.most, read_whole),
    KEY("run_config_search_min_request_rate", params.request_rate.least, read_positive),
    KEY("run_config_search_max_request_rate", params.request_rate.most, read_positive),
    KEY("run_config_search_max_binary_search_steps", params.bisections, read_count),
    SWITCH("early_exit_enable", params.early_exit),
    SWITCH("request_rate_search_enable", params.by_rate),
    SWITCH("concurrency_sweep_disable", params.no_final_sweep),
    ACTS_AS(VALUE_BOOLEAN, params_reader, "run_config_profile_models_concurrently_enable",
            params.together, read_together),

    KEY("client_protocol", params.grpc, read_protocol),
    KEY("gpus", params.gpus, read_gpus),
    KEY("monitoring_interval", params.monitoring_s, read_positive),
    KEY("duration_seconds", params.least_s, read_positive),
    KEY("perf_analyzer_timeout", params.timeout_s, read_positive),
    MAPPING("perf_analyzer_flags", params.usual.bench_flags, read_bench_flags),
    {"triton_launch_mode", read_launch_mode},
    {"triton_server_flags", read_server_flags, .value_kind = VALUE_MAPPING},

    KEY("checkpoint_directory", checkpoints, read_text),
    KEY("output_model_repository_path", params.repository, read_text),
    SWITCH("override_output_model_repository", params.overrides_repository),
    KEY("export_path", params.export_path, read_text),
    SWITCH("skip_summary_reports", params.skips_reports),
    KEY("num_configs_per_model", params.top_configs, read_count),
    KEY("inference_output_fields", params.inference_fields, read_columns),
    KEY("gpu_output_fields", params.gpu_fields, read_columns),
    KEY("report_model_configs", params.report_configs, read_report_configs),
    {"plots", read_plots, .value_kind = VALUE_MAPPING},

    REFUSED("min_percentage_of_search_space", for_optuna),
    REFUSED("max_percentage_of_search_space", for_optuna),
    REFUSED("optuna_min_trials", for_optuna),
    REFUSED("optuna_max_trials", for_optuna),
    REFUSED("optuna_early_exit_threshold", for_optuna),
    REFUSED("use_concurrency_formula", for_optuna, VALUE_BOOLEAN),
    REFUSED("bls_composing_models", "Plumb runs no model that calls others from Python; make it an "
                                    "ensemble or a pipeline, whose stages are all searched"),
    REFUSED("triton_server_environment", environment_remedy, VALUE_MAPPING),
    REFUSED("genai_perf_flags", no_language_models, VALUE_MAPPING),
    REFUSED("filename_model_inference", fixed_names),
    REFUSED("filename_model_gpu", fixed_names),

    IGNORED("triton_http_endpoint", own_ports),
    IGNORED("triton_grpc_endpoint", own_ports),
    IGNORED("triton_metrics_url", own_ports),
    IGNORED("triton_server_path", own_server),
    IGNORED("triton_install_path", own_server),
    IGNORED("triton_output_path", own_server),
    IGNORED("client_max_retries", "perf_analyzer_timeout bounds the wait for a server"),
    IGNORED("reload_model_disable", own_server, VALUE_BOOLEAN),
    IGNORED("triton_docker_image", no_container),
    IGNORED("triton_docker_mounts", no_container),
    IGNORED("triton_docker_shm_size", no_container),
    IGNORED("triton_docker_labels", no_container, VALUE_MAPPING),
    IGNORED("triton_docker_args", no_container, VALUE_MAPPING),
    IGNORED("perf_analyzer_path", own_load),
    IGNORED("perf_analyzer_cpu_util", own_load),
    IGNORED("perf_analyzer_max_auto_adjusts", "a point runs until its intervals are tight enough"),
    IGNORED("perf_output", own_load, VALUE_BOOLEAN),
    IGNORED("perf_output_path", own_load),
    IGNORED("collect_cpu_metrics", "the CPU and the memory are always watched", VALUE_BOOLEAN),
    IGNORED("always_report_gpu_metrics", "a GPU is watched if it is used", VALUE_BOOLEAN),
    IGNORED("dcgm_disable", "Plumb does not use DCGM", VALUE_BOOLEAN),
    IGNORED("skip_detailed_reports", "there is one report, which skip_summary_reports leaves out",
            VALUE_BOOLEAN),
    IGNORED("num_top_model_configs", "each model is ranked by itself, by num_configs_per_model"),
    IGNORED("server_output_fields", "the idle server is not measured"),
    IGNORED("filename_server_only", "the idle server is not measured"),
    {0},
};

plumb_error *params_keys(arena *pool, name_list *scalar_keys, name_list *boolean_keys)
{
    *scalar_keys = *boolean_keys = (name_list){0};
    for (const params_key *key = keys; key->name; key++)
        if (key->value_kind != VALUE_MAPPING)
            TRY(LIST_ADD(pool, key->value_kind == VALUE_BOOLEAN ? boolean_keys : scalar_keys,
                         key->name));
    return NULL;
}

static plumb_error *parse_file(arena *pool, const char *path, json **out)
{
    blob *file;
    TRY(blob_open(path, &file));
    plumb_error *err = file->size > MOST_BYTES
                           ? error_invalid("it is past the limit of %d bytes", MOST_BYTES)
                           : yaml_parse(pool, blob_span(file), out);
    blob_free(file);
    return err;
}

static plumb_error *read_file(params_reader *r, const char *path, const plumb_option *settings,
                              size_t count)
{
    json *documents;
    TRY(parse_file(r->pool, path, &documents));
    if (documents->count > 1)
        return error_invalid("it has %zu documents; remove each `---` but the first",
                             documents->count);
    json *top = documents->first;
    if (!top)
        return NULL;
    TRY(mapping_check(top, "{model_repository: models}"));
    for (const json *member = top->first; member; member = member->next) {
        const params_key *key;
        bool replaced = false;
        TRY(key_find(r->pool, keys, member->key, &key));
        for (size_t i = 0; i < count; i++)
            replaced |= keys_match(settings[i].key, key->name) && key->read != read_models;
        if (!replaced)
            TRY(key_apply(r, key, member, r));
    }
    return NULL;
}

static plumb_error *read_setting(params_reader *r, plumb_option setting)
{
    const char *text = arena_string(r->pool, setting.value ? setting.value : "true");
    const params_key *key;
    TRY(text ? key_find(r->pool, keys, setting.key, &key) : error_no_memory());
    json value = tree_string(text);
    return key_apply(r, key, &value, r);
}

static plumb_error *check_range(const char *name, level_range range, double limit)
{
    if (range.most > 0 && range.least > range.most)
        return error_invalid("run_config_search_min_%s is above run_config_search_max_%s", name,
                             name);
    if (MAX(range.least, range.most) > limit)
        return error_invalid("run_config_search_%s_%s can be up to %.0f",
                             range.most > limit ? "max" : "min", name, limit);
    return NULL;
}

/* The loads need no limit here, since their ladders end where the load generator does. */
static plumb_error *check_ranges(const tune_params *params)
{
    TRY(check_range("concurrency", params->concurrency, INFINITY));
    TRY(check_range("request_rate", params->request_rate, INFINITY));
    TRY(check_range("model_batch_size", params->batch_size, PLUMB_MAX_BATCH));
    return check_range("instance_count", params->instances, MOST_INSTANCES);
}

plumb_error *params_read(arena *pool, const char *file, const plumb_option *settings, size_t count,
                         tune_params *out)
{
    params_reader r = {pool,
                       {.bisections = 5,
                        .timeout_s = 600,
                        .monitoring_s = 1,
                        .grpc = file != NULL,
                        .output = "tuned",
                        .export_path = file ? "." : NULL,
                        .top_configs = 3},
                       .checkpoints = "./checkpoints"};
    if (file)
        TRY(plumb_error_wrap(read_file(&r, file, settings, count), "reading %s", file));
    r.in_settings = true;
    for (size_t i = 0; i < count; i++)
        TRY(read_setting(&r, settings[i]));
    TRY(check_ranges(&r.params));
    TRY(models_finish(&r));
    r.params.together = r.says_together ? r.params.together : !r.params.models.count;
    r.params.store = arena_printf(pool, "%s/" STORE_NAME, r.checkpoints);
    *out = r.params;
    return out->store ? NULL : error_no_memory();
}
