/* A study as JSON, both ways, from one table for each struct. docs/reports.md lists the keys. */
#include <math.h>

#include "format/report_version.h"
#include "measure/struct_json.h"
#include "measure/study.h"

static const struct_schema server_schema = {
    sizeof(plumb_server_times),
    (const field[]){
        FIELD(plumb_server_times, name, AS_TEXT),
        FIELD(plumb_server_times, version, AS_TEXT),
        FIELD(plumb_server_times, inferences, AS_COUNT),
        FIELD(plumb_server_times, executions, AS_COUNT),
        FIELD(plumb_server_times, requests, AS_COUNT),
        FIELD(plumb_server_times, total_ms, AS_NUMBER),
        FIELD(plumb_server_times, queue_ms, AS_NUMBER),
        FIELD(plumb_server_times, input_ms, AS_NUMBER),
        FIELD(plumb_server_times, infer_ms, AS_NUMBER),
        FIELD(plumb_server_times, output_ms, AS_NUMBER),
        {0},
    },
};

static const struct_schema record_schema = {
    sizeof(plumb_record),
    (const field[]){
        FIELD_AS("tag", plumb_record, type, AS_RECORD_TYPE),
        FIELD(plumb_record, value, AS_NUMBER),
        FIELD(plumb_record, time_ns, AS_TIME),
        FIELD(plumb_record, device, AS_TEXT_OR_NULL),
        {0},
    },
};

static const struct_schema stage_schema = {
    sizeof(plumb_stage_config),
    (const field[]){
        FIELD(plumb_stage_config, name, AS_TEXT),
        FIELD(plumb_stage_config, runner, AS_TEXT_OR_NULL),
        FIELD(plumb_stage_config, threads, AS_INT),
        FIELD(plumb_stage_config, instances, AS_INT),
        FIELD(plumb_stage_config, max_batch_size, AS_INT),
        FIELD(plumb_stage_config, max_queue_delay_us, AS_INT),
        FIELD(plumb_stage_config, on_gpu, AS_TRUTH),
        {0},
    },
};

static void add_only_stage(buffer *out, const void *config)
{
    const plumb_config *c = config;
    if (c->stage_count == 1)
        schema_add_fields(out, stage_schema.fields + 1, c->stages[0]);
}

static const struct_schema config_schema = {
    sizeof(plumb_config),
    (const field[]){
        FIELD(plumb_config, name, AS_TEXT),
        FIELD(plumb_config, stages, AS_POINTERS, &stage_schema),
        {0},
    },
    add_only_stage,
};

static const struct_schema standing_schema = {
    sizeof(plumb_standing),
    (const field[]){
        FIELD(plumb_standing, passed, AS_TRUTH),
        FIELD(plumb_standing, miss, AS_NUMBER, .null = INFINITY),
        FIELD(plumb_standing, score, AS_NUMBER, .null = -INFINITY),
        {0},
    },
};

static bool has_rate(const void *point)
{
    return ((const plumb_point *)point)->request_rate > 0;
}

static bool has_concurrency(const void *point)
{
    return ((const plumb_point *)point)->concurrency || !has_rate(point);
}

static bool has_machine(const void *point)
{
    return ((const plumb_point *)point)->machine;
}

static bool is_judged(const void *point)
{
    const plumb_point *p = point;
    return p->config || p->standing.passed || p->standing.miss != 0 || p->standing.score != 0;
}

#define POINT(...) FIELD(plumb_point, __VA_ARGS__)

const struct_schema point_schema = {
    sizeof(plumb_point),
    (const field[]){
        POINT(model, AS_TEXT),
        POINT(concurrency, AS_COUNT, .is_shown = has_concurrency),
        POINT(request_rate, AS_NUMBER, .is_shown = has_rate),
        POINT(batch_size, AS_COUNT),
        POINT(throughput, AS_ESTIMATE),
        POINT(mean_ms, AS_ESTIMATE),
        POINT(p50_ms, AS_ESTIMATE),
        POINT(p90_ms, AS_ESTIMATE),
        POINT(p95_ms, AS_ESTIMATE),
        POINT(p99_ms, AS_ESTIMATE),
        POINT(percentile_ms, AS_ESTIMATE),
        POINT(deviation_ms, AS_NUMBER),
        POINT(max_ms, AS_NUMBER),
        POINT(send_ms, AS_NUMBER),
        POINT(wait_ms, AS_NUMBER),
        POINT(receive_ms, AS_NUMBER),
        POINT(seconds, AS_NUMBER),
        POINT(warm_up_s, AS_NUMBER),
        POINT(generator_cpu_us, AS_NUMBER),
        POINT(requests, AS_COUNT),
        POINT(errors, AS_COUNT),
        POINT(delayed, AS_COUNT),
        POINT(checked, AS_COUNT),
        POINT(mismatches, AS_COUNT),
        POINT(steady, AS_TRUTH),
        POINT(overloaded, AS_TRUTH),
        POINT(generator_limited, AS_TRUTH),
        POINT(warnings, AS_NAMES),
        POINT(server, AS_POINTERS, &server_schema),
        POINT(usage, AS_STRUCTS, &record_schema),
        POINT(config, AS_POINTER, &config_schema),
        POINT(parts, AS_POINTERS, &point_schema),
        POINT(failure, AS_TEXT_OR_NULL),
        POINT(standing, AS_STRUCT, &standing_schema, .is_shown = is_judged),
        POINT(predicted_throughput, AS_NUMBER),
        POINT(reused, AS_TRUTH),
        POINT(confirms, AS_TRUTH),
        POINT(machine, AS_TEXT_OR_NULL, .is_shown = has_machine),
        {0},
    },
};

static const struct_schema method_schema = {
    sizeof(study_method),
    (const field[]){
        FIELD(study_method, via, AS_CHOICE,
              .choices = (const char *const[]){"http", "grpc", "call", NULL}),
        FIELD(study_method, load, AS_CHOICE,
              .choices = (const char *const[]){"closed", "constant", "poisson", "replayed", NULL}),
        FIELD(study_method, batch_size, AS_COUNT),
        FIELD(study_method, percentile, AS_NUMBER),
        FIELD(study_method, least_s, AS_NUMBER),
        FIELD(study_method, least_requests, AS_COUNT),
        FIELD(study_method, request_count, AS_COUNT),
        FIELD(study_method, latency_limit_ms, AS_NUMBER),
        FIELD(study_method, last_level, AS_NUMBER, .null = INFINITY),
        FIELD(study_method, binary_search, AS_TRUTH),
        FIELD(study_method, streaming, AS_TRUTH),
        FIELD(study_method, is_ensemble, AS_TRUTH),
        FIELD(study_method, asynchronous, AS_TRUTH),
        FIELD(study_method, collects_metrics, AS_TRUTH),
        {0},
    },
};

static const struct_schema objective_schema = {
    sizeof(plumb_objective),
    (const field[]){
        FIELD(plumb_objective, tag, AS_TEXT),
        FIELD(plumb_objective, weight, AS_NUMBER),
        {0},
    },
};

static const struct_schema constraint_schema = {
    sizeof(plumb_constraint),
    (const field[]){
        FIELD(plumb_constraint, tag, AS_TEXT),
        FIELD(plumb_constraint, min, AS_NUMBER, .null = -INFINITY),
        FIELD(plumb_constraint, max, AS_NUMBER, .null = INFINITY),
        {0},
    },
};

static bool has_weighting(const void *goal)
{
    return ((const plumb_goal *)goal)->weighting != 0;
}

static const struct_schema goal_schema = {
    sizeof(plumb_goal),
    (const field[]){
        FIELD(plumb_goal, objectives, AS_STRUCTS, &objective_schema),
        FIELD(plumb_goal, constraints, AS_STRUCTS, &constraint_schema),
        FIELD(plumb_goal, weighting, AS_NUMBER, .is_shown = has_weighting),
        {0},
    },
};

static const field search_fields[] = {
    FIELD(search_outcome, name, AS_TEXT),
    FIELD(search_outcome, goals, AS_STRUCTS, &goal_schema),
    {0},
};

/* Each is written out for the reader, and read back by its place among the points. */
static const struct {
    const char *key, *index_key;
    size_t offset;
} chosen_points[] = {
    {"best", "best_index", offsetof(search_outcome, best)},
    {"default", "default_index", offsetof(search_outcome, baseline)},
    {"nearest", "nearest_index", offsetof(search_outcome, nearest)},
};

static const struct_schema rejection_schema = {
    sizeof(rejection),
    (const field[]){FIELD(rejection, what, AS_TEXT), FIELD(rejection, why, AS_TEXT), {0}},
};

#define STUDY(...) FIELD(plumb_study, __VA_ARGS__)

static const field study_fields[] = {
    FIELD_AS("command", plumb_study, kind, AS_CHOICE,
             .choices = (const char *const[]){"bench", "tune", "report", NULL}),
    STUDY(passed, AS_TRUTH),
    STUDY(subject, AS_TEXT),
    STUDY(machine, AS_TEXT_OR_NULL),
    STUDY(seconds, AS_NUMBER),
    STUDY(method, AS_STRUCT, &method_schema),
    STUDY(warnings, AS_NAMES),
    STUDY(points, AS_POINTERS, &point_schema, .indent = "\n  "),
    {0},
};

static const field tune_fields[] = {
    STUDY(mode, AS_TEXT_OR_NULL),
    STUDY(unfinished, AS_TRUTH),
    STUDY(probes, AS_COUNT),
    STUDY(predictions, AS_COUNT),
    STUDY(rejected, AS_STRUCTS, &rejection_schema),
    STUDY(written, AS_NAMES),
    {0},
};

void point_to_json(const plumb_point *point, buffer *out)
{
    schema_add_object(out, &point_schema, point);
}

plumb_error *plumb_point_json(const plumb_point *point, char **out)
{
    buffer text = {0};
    point_to_json(point, &text);
    plumb_error *err = buffer_error(&text);
    if (err)
        buffer_free(&text);
    *out = text.data;
    return err;
}

static const plumb_point *chosen_point(const search_outcome *search, size_t which)
{
    return *(const plumb_point *const *)((const char *)search + chosen_points[which].offset);
}

static void add_outcome(buffer *out, const search_outcome *search)
{
    plumb_estimate gain = {NAN, NAN, NAN};
    for (size_t i = 0; i < COUNT_OF(chosen_points); i++) {
        buffer_printf(out, ",\n \"%s\": ", chosen_points[i].key);
        point_to_json(chosen_point(search, i), out);
    }
    if (search->best && search->baseline)
        gain = estimate_ratio(search->best->throughput, search->baseline->throughput);
    schema_add_estimate(out, "gain", &gain);
}

static void add_search(buffer *out, const plumb_study *study, const search_outcome *search)
{
    buffer_puts(out, "\n {");
    schema_add_fields(out, search_fields, search);
    for (size_t i = 0; i < COUNT_OF(chosen_points); i++) {
        double index = NAN;
        for (size_t k = 0; k < study->points.count; k++)
            index = study->points.items[k] == chosen_point(search, i) ? (double)k : index;
        buffer_printf(out, ", \"%s\": ", chosen_points[i].index_key);
        json_add_number(out, index);
    }
    add_outcome(out, search);
    buffer_puts(out, "}");
}

void study_to_json(const plumb_study *study, buffer *out)
{
    buffer_printf(out, "{\"version\": %d, \"plumb\": \"" PLUMB_VERSION "\"", REPORT_VERSION);
    schema_add_fields(out, study_fields, study);
    if (study->kind != STUDY_BENCH || study->searches.count) {
        schema_add_fields(out, tune_fields, study);
        add_outcome(out, study->searches.count ? study->searches.items[0] : &(search_outcome){0});
        buffer_puts(out, ",\n \"searches\": [");
        for (size_t i = 0; i < study->searches.count; i++) {
            buffer_puts(out, i ? "," : "");
            add_search(out, study, study->searches.items[i]);
        }
        buffer_puts(out, "]");
    }
    buffer_puts(out, "}\n");
}

plumb_error *point_from_json(arena *pool, const json *tree, plumb_point **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    return schema_read_fields(pool, point_schema.fields, tree, *out);
}

static plumb_error *read_search(const json *tree, plumb_study *study)
{
    search_outcome *search;
    TRY(ARENA_NEW(&study->pool, search, 1));
    TRY(schema_read_fields(&study->pool, search_fields, tree, search));
    for (size_t i = 0; i < search->goals.count; i++)
        search->goals.items[i].size = sizeof(plumb_goal);
    for (size_t i = 0; i < COUNT_OF(chosen_points); i++) {
        const json *value = json_get(tree, chosen_points[i].index_key, JSON_NUMBER);
        size_t index;
        if (!value)
            continue;
        if (!json_to_size(value, &index) || index >= study->points.count)
            return error_invalid("%s must be the place of a point", chosen_points[i].index_key);
        *(const plumb_point **)((char *)search + chosen_points[i].offset) =
            study->points.items[index];
    }
    return LIST_ADD(&study->pool, &study->searches, search);
}

plumb_error *study_from_json(const json *tree, plumb_study *out)
{
    const json *searches = json_get(tree, "searches", JSON_ARRAY);
    size_t version;
    if (!json_to_size(json_get(tree, "version", JSON_NUMBER), &version))
        return error_invalid("it is JSON, but no report of Plumb's; `plumb bench` and `plumb tune` "
                             "write one with --save-report FILE.json");
    if (version > REPORT_VERSION)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "it is a report of version %zu, and this release reads up to %d; "
                               "upgrade Plumb",
                               version, REPORT_VERSION);
    if (!json_get(tree, "command", JSON_STRING) || !json_get(tree, "points", JSON_ARRAY))
        return error_invalid(
            "it has no points, so it is no report of `plumb bench` or `plumb tune`");
    TRY(schema_read_fields(&out->pool, study_fields, tree, out));
    TRY(schema_read_fields(&out->pool, tune_fields, tree, out));
    for (const json *item = searches ? searches->first : NULL; item; item = item->next)
        TRY(plumb_error_wrap(read_search(item, out), "searches"));
    return NULL;
}
