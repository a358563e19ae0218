#include "tune/order.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compare/criteria.h"
#include "measure/struct_json.h"
#include "runner/worker_message.h"

#define SCHEMA(type, ...) \
    { \
        sizeof(type), (const field[]) \
        { \
            __VA_ARGS__, {0} \
        } \
    }
#define CHOICES(...) \
    .choices = (const char *const[]) \
    { \
        __VA_ARGS__, NULL \
    }

static const struct_schema file_schema =
    SCHEMA(placed_file, FIELD(placed_file, to, AS_TEXT), FIELD(placed_file, text, AS_TEXT_OR_NULL),
           FIELD(placed_file, file, AS_COUNT), FIELD(placed_file, may_link, AS_TRUTH));

static const struct_schema rule_schema =
    SCHEMA(endpoint_rule, FIELD(endpoint_rule, endpoint_index, AS_COUNT),
           FIELD(endpoint_rule, output, AS_TEXT_OR_NULL), FIELD(endpoint_rule, setting, AS_INT),
           FIELD(endpoint_rule, value, AS_NUMBER, .null = INFINITY));

#define ENDPOINT(...) FIELD(endpoint_load, __VA_ARGS__)

static const struct_schema endpoint_schema = SCHEMA(
    endpoint_load, ENDPOINT(model, AS_TEXT), ENDPOINT(streaming, AS_TRUTH),
    ENDPOINT(requests.json_inputs, AS_TRUTH), ENDPOINT(requests.json_outputs, AS_TRUTH),
    ENDPOINT(requests.shared_memory, AS_TRUTH), ENDPOINT(requests.output_region_bytes, AS_COUNT),
    ENDPOINT(plan.kind, AS_CHOICE, CHOICES("closed", "constant", "poisson")),
    ENDPOINT(plan.level, AS_NUMBER), ENDPOINT(plan.seed, AS_INT), ENDPOINT(rows, AS_COUNT),
    ENDPOINT(burst, AS_COUNT));

#define OPTION(...) FIELD(plumb_point_options, __VA_ARGS__)

static const struct_schema point_options_schema =
    SCHEMA(plumb_point_options, OPTION(least_s, AS_NUMBER), OPTION(least_requests, AS_COUNT),
           OPTION(max_trials, AS_COUNT), OPTION(stability, AS_NUMBER),
           OPTION(percentile, AS_NUMBER), OPTION(request_count, AS_COUNT),
           OPTION(warm_up_requests, AS_COUNT), OPTION(timeout_s, AS_NUMBER));

#define ORDER(...) FIELD(work_order, __VA_ARGS__)

static const struct_schema order_schema = SCHEMA(
    work_order, ORDER(version, AS_TEXT), ORDER(kind, AS_CHOICE, CHOICES("lone", "probe", "trial")),
    ORDER(files, AS_STRUCTS, &file_schema), ORDER(timings, AS_TEXT_OR_NULL),
    ORDER(plan.endpoints, AS_STRUCTS, &endpoint_schema),
    ORDER(plan.point_options, AS_STRUCT, &point_options_schema), ORDER(plan.grpc, AS_TRUTH),
    ORDER(plan.timeout_s, AS_NUMBER), ORDER(plan.monitoring_s, AS_NUMBER),
    ORDER(plan.gpus, AS_NAMES), ORDER(rules, AS_STRUCTS, &rule_schema), ORDER(model, AS_TEXT),
    ORDER(runner, AS_TEXT), ORDER(crowd, AS_INT), ORDER(tuned_rows, AS_COUNT),
    ORDER(most_rows, AS_COUNT), ORDER(longest_s, AS_NUMBER));

static const struct_schema node_schema =
    SCHEMA(node_time, FIELD(node_time, name, AS_TEXT), FIELD(node_time, seconds, AS_NUMBER));

static const struct_schema lone_schema =
    SCHEMA(lone_times, FIELD(lone_times, nodes, AS_STRUCTS, &node_schema),
           FIELD(lone_times, overhead_s, AS_NUMBER));

static const struct_schema cost_schema =
    SCHEMA(batch_cost, FIELD(batch_cost, rows, AS_COUNT), FIELD(batch_cost, alone_s, AS_NUMBER),
           FIELD(batch_cost, crowded_s, AS_NUMBER));

#define REPLY(...) FIELD(work_reply, __VA_ARGS__)

static const struct_schema reply_schema =
    SCHEMA(work_reply, REPLY(machine, AS_TEXT), REPLY(software, AS_TEXT),
           REPLY(fault, AS_TEXT_OR_NULL), REPLY(code, AS_INT), REPLY(has_started, AS_TRUTH),
           REPLY(timings, AS_TEXT_OR_NULL), REPLY(point, AS_POINTER, &point_schema),
           REPLY(lone, AS_STRUCTS, &lone_schema), REPLY(curve.load_s, AS_NUMBER),
           REPLY(curve.costs, AS_STRUCTS, &cost_schema), REPLY(answers, AS_TEXT_OR_NULL));

static plumb_error *from_text(arena *pool, const struct_schema *schema, const char *text, void *out)
{
    arena scratch = {0};
    json *tree;
    memset(out, 0, schema->size);
    plumb_error *err = json_parse(&scratch, span_of(text ? text : ""), NULL, &tree);
    err = err ? err : schema_read_fields(pool, schema->fields, tree, out);
    arena_free(&scratch);
    return err;
}

void order_to_json(const work_order *order, buffer *out)
{
    schema_add_object(out, &order_schema, order);
}

void reply_to_json(const work_reply *made, buffer *out)
{
    schema_add_object(out, &reply_schema, made);
}

static bool is_sound(const work_order *order)
{
    bool sound = order->plan.timeout_s > 0 && order->plan.monitoring_s > 0 &&
                 (order->kind == WORK_PROBE ? order->crowd > 0 : order->plan.endpoints.count > 0);
    for (size_t i = 0; order->kind == WORK_TRIAL && i < order->plan.endpoints.count; i++) {
        const endpoint_load *ep = &order->plan.endpoints.items[i];
        sound &=
            ep->rows && ep->rows <= PLUMB_MAX_BATCH && ep->burst <= MOST_IN_FLIGHT &&
            (ep->plan.kind == LOAD_CLOSED ? ep->plan.level >= 1 && ep->plan.level <= MOST_IN_FLIGHT
                                          : ep->plan.level > 0 && ep->plan.level <= HIGHEST_RATE);
    }
    for (size_t i = 0; i < order->rules.count; i++)
        sound &= order->rules.items[i].endpoint_index < order->plan.endpoints.count;
    return sound;
}

plumb_error *order_from_text(arena *pool, const char *text, work_order *out)
{
    TRY(plumb_error_wrap(from_text(pool, &order_schema, text, out), "reading the order"));
    if (*out->version && strcmp(out->version, PLUMB_VERSION) != 0)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the search runs Plumb %.20s, and this machine has " PLUMB_VERSION
                               "; install the same version on all",
                               out->version);
    out->plan.point_options.size = sizeof out->plan.point_options;
    return *out->version && is_sound(out)
               ? NULL
               : error_invalid("the order is damaged; pass it on as the search gave it");
}

plumb_error *reply_from_text(arena *pool, const char *text, work_reply *out)
{
    return plumb_error_wrap(from_text(pool, &reply_schema, text, out), "reading a worker's reply");
}

static plumb_error *add_rules_of(arena *pool, work_order *order, size_t endpoint_index,
                                 const char *output)
{
    match_rules rules =
        criteria_rules(order->plan.endpoints.items[endpoint_index].criteria, output);
    for (int setting = 0; setting < SETTING_COUNT; setting++)
        if (rules_have(&rules, (plumb_setting)setting))
            TRY(LIST_ADD(pool, &order->rules,
                         (endpoint_rule){endpoint_index, output, setting, rules.value[setting]}));
    return NULL;
}

plumb_error *order_add_rules(arena *pool, work_order *order)
{
    for (size_t i = 0; i < order->plan.endpoints.count; i++) {
        const plumb_criteria *criteria = order->plan.endpoints.items[i].criteria;
        plumb_names outputs = criteria ? criteria_outputs(criteria) : (plumb_names){0};
        for (size_t k = 0; criteria && k <= outputs.count; k++)
            TRY(add_rules_of(pool, order, i, k ? outputs.items[k - 1] : NULL));
    }
    return NULL;
}

/* A message keeps every type and every byte of a string, which NumPy's files do not. Each tensor is
 * named LIST SAMPLE NAME, where an endpoint's lists are its inputs and then its answers. */
static plumb_error *pack_list(arena *pool, worker_message *out, size_t number,
                              const tensors_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        const plumb_tensors *sample = list->items[i];
        for (size_t k = 0; k < sample->names.count; k++) {
            const plumb_tensor *t = sample->values.items[k];
            plumb_view view = {arena_printf(pool, "%zu %zu %s", number, i, sample->names.items[k]),
                               t->dtype, t->rank, t->dims};
            TRY(view.name ? plumb_tensor_data(t, &view.data) : error_no_memory());
            worker_message_add(out, &view);
        }
    }
    return NULL;
}

plumb_error *order_save_samples(const load_plan *plan, const char *path)
{
    arena pool = {0};
    worker_message packed = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; !err && i < 2 * plan->endpoints.count; i++) {
        const sample_set *samples = &plan->endpoints.items[i / 2].samples;
        err = pack_list(&pool, &packed, i, i % 2 ? &samples->outputs : &samples->inputs);
    }
    err = err ? err : worker_message_save(&packed, path);
    worker_message_free(&packed);
    arena_free(&pool);
    return err;
}

static plumb_error *error_foreign_samples(void)
{
    return error_invalid("the samples are not this order's; give its files in their order");
}

static plumb_error *unpack_tensor(arena *pool, load_plan *plan, const char *label,
                                  const plumb_tensor *value)
{
    char *rest;
    size_t number = strtoul(label, &rest, 10), index = strtoul(rest, &rest, 10);
    plumb_tensors *sample;
    if (number / 2 >= plan->endpoints.count || *rest != ' ')
        return error_foreign_samples();
    sample_set *samples = &plan->endpoints.items[number / 2].samples;
    tensors_list *list = number % 2 ? &samples->outputs : &samples->inputs;
    if (index == list->count) {
        TRY(tensors_new_in(pool, &sample));
        TRY(LIST_ADD(pool, list, sample));
    }
    return index < list->count ? plumb_tensors_set(list->items[index], rest + 1, value)
                               : error_foreign_samples();
}

static plumb_error *restore_criteria(arena *pool, work_order *order, size_t endpoint_index)
{
    plumb_criteria *criteria;
    TRY(criteria_new_in(pool, &criteria));
    order->plan.endpoints.items[endpoint_index].criteria = criteria;
    for (size_t i = 0; i < order->rules.count; i++) {
        const endpoint_rule *r = &order->rules.items[i];
        if (r->endpoint_index == endpoint_index)
            TRY(plumb_criteria_set(criteria, r->output, (plumb_setting)r->setting, r->value));
    }
    return NULL;
}

plumb_error *order_restore_endpoints(arena *pool, work_order *order, const char *path)
{
    plumb_tensors *all;
    TRY(tensors_new_in(pool, &all));
    TRY(plumb_error_wrap(worker_message_load(path, all), "reading the samples"));
    for (size_t i = 0; i < all->names.count; i++)
        TRY(unpack_tensor(pool, &order->plan, all->names.items[i], all->values.items[i]));
    for (size_t i = 0; i < order->plan.endpoints.count; i++) {
        endpoint_load *ep = &order->plan.endpoints.items[i];
        size_t answers = ep->samples.outputs.count;
        if (!ep->samples.inputs.count || (answers && answers != ep->samples.inputs.count))
            return error_foreign_samples();
        ep->requests.size = sizeof ep->requests;
        TRY(answers ? restore_criteria(pool, order, i) : NULL);
    }
    return NULL;
}

plumb_error *text_of_file(arena *pool, const char *path, const char **out)
{
    blob *file;
    *out = NULL;
    if (access(path, F_OK) != 0)
        return NULL;
    TRY(plumb_error_wrap(blob_open(path, &file), "%s", path));
    *out = arena_text(pool, file->data, file->size);
    blob_free(file);
    return *out ? NULL : error_no_memory();
}
