#include "tune/order.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compare/criteria.h"
#include "measure/form.h"
#include "runner/parcel.h"

#define FORM(type, ...) \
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

static const form file_form =
    FORM(placed_file, FIELD(placed_file, to, AS_TEXT), FIELD(placed_file, text, AS_TEXT_OR_NULL),
         FIELD(placed_file, file, AS_COUNT), FIELD(placed_file, may_link, AS_TRUTH));

static const form rule_form =
    FORM(door_rule, FIELD(door_rule, door, AS_COUNT), FIELD(door_rule, output, AS_TEXT_OR_NULL),
         FIELD(door_rule, setting, AS_INT), FIELD(door_rule, value, AS_NUMBER, .null = INFINITY));

#define DOOR(...) FIELD(stand_door, __VA_ARGS__)

static const form door_form =
    FORM(stand_door, DOOR(model, AS_TEXT), DOOR(streaming, AS_TRUTH),
         DOOR(requests.json_inputs, AS_TRUTH), DOOR(requests.json_outputs, AS_TRUTH),
         DOOR(requests.shared_memory, AS_TRUTH), DOOR(requests.output_region_bytes, AS_COUNT),
         DOOR(plan.kind, AS_CHOICE, CHOICES("closed", "constant", "poisson")),
         DOOR(plan.level, AS_NUMBER), DOOR(plan.seed, AS_INT), DOOR(rows, AS_COUNT),
         DOOR(burst, AS_COUNT));

#define TERM(...) FIELD(plumb_point_options, __VA_ARGS__)

static const form terms_form = FORM(
    plumb_point_options, TERM(least_s, AS_NUMBER), TERM(least_requests, AS_COUNT),
    TERM(max_trials, AS_COUNT), TERM(stability, AS_NUMBER), TERM(percentile, AS_NUMBER),
    TERM(request_count, AS_COUNT), TERM(warm_up_requests, AS_COUNT), TERM(timeout_s, AS_NUMBER));

#define ORDER(...) FIELD(work_order, __VA_ARGS__)

static const form order_form = FORM(
    work_order, ORDER(version, AS_TEXT), ORDER(kind, AS_CHOICE, CHOICES("lone", "probe", "trial")),
    ORDER(files, AS_STRUCTS, &file_form), ORDER(timings, AS_TEXT_OR_NULL),
    ORDER(plan.doors, AS_STRUCTS, &door_form), ORDER(plan.terms, AS_STRUCT, &terms_form),
    ORDER(plan.grpc, AS_TRUTH), ORDER(plan.timeout_s, AS_NUMBER),
    ORDER(plan.monitoring_s, AS_NUMBER), ORDER(plan.gpus, AS_NAMES),
    ORDER(rules, AS_STRUCTS, &rule_form), ORDER(model, AS_TEXT), ORDER(runner, AS_TEXT),
    ORDER(crowd, AS_INT), ORDER(tuned_rows, AS_COUNT), ORDER(most_rows, AS_COUNT),
    ORDER(longest_s, AS_NUMBER));

static const form node_form =
    FORM(node_time, FIELD(node_time, name, AS_TEXT), FIELD(node_time, seconds, AS_NUMBER));

static const form lone_form = FORM(lone_times, FIELD(lone_times, nodes, AS_STRUCTS, &node_form),
                                   FIELD(lone_times, overhead_s, AS_NUMBER));

static const form cost_form =
    FORM(batch_cost, FIELD(batch_cost, rows, AS_COUNT), FIELD(batch_cost, alone_s, AS_NUMBER),
         FIELD(batch_cost, crowded_s, AS_NUMBER));

#define REPLY(...) FIELD(work_reply, __VA_ARGS__)

static const form reply_form =
    FORM(work_reply, REPLY(machine, AS_TEXT), REPLY(software, AS_TEXT),
         REPLY(fault, AS_TEXT_OR_NULL), REPLY(code, AS_INT), REPLY(has_started, AS_TRUTH),
         REPLY(timings, AS_TEXT_OR_NULL), REPLY(point, AS_POINTER, &point_form),
         REPLY(lone, AS_STRUCTS, &lone_form), REPLY(curve.load_s, AS_NUMBER),
         REPLY(curve.costs, AS_STRUCTS, &cost_form), REPLY(answers, AS_TEXT_OR_NULL));

static plumb_error *from_text(arena *pool, const form *shape, const char *text, void *out)
{
    arena scratch = {0};
    json *tree;
    memset(out, 0, shape->size);
    plumb_error *err = json_parse(&scratch, span_of(text ? text : ""), NULL, &tree);
    err = err ? err : form_read_fields(pool, shape->fields, tree, out);
    arena_free(&scratch);
    return err;
}

void order_to_json(const work_order *order, buffer *out)
{
    form_add_object(out, &order_form, order);
}

void reply_to_json(const work_reply *made, buffer *out)
{
    form_add_object(out, &reply_form, made);
}

static bool is_sound(const work_order *order)
{
    bool sound = order->plan.timeout_s > 0 && order->plan.monitoring_s > 0 &&
                 (order->kind == WORK_PROBE ? order->crowd > 0 : order->plan.doors.count > 0);
    for (size_t i = 0; order->kind == WORK_TRIAL && i < order->plan.doors.count; i++) {
        const stand_door *d = &order->plan.doors.items[i];
        sound &=
            d->rows && d->rows <= PLUMB_MAX_BATCH && d->burst <= MOST_IN_FLIGHT &&
            (d->plan.kind == LOAD_CLOSED ? d->plan.level >= 1 && d->plan.level <= MOST_IN_FLIGHT
                                         : d->plan.level > 0 && d->plan.level <= HIGHEST_RATE);
    }
    for (size_t i = 0; i < order->rules.count; i++)
        sound &= order->rules.items[i].door < order->plan.doors.count;
    return sound;
}

plumb_error *order_from_text(arena *pool, const char *text, work_order *out)
{
    TRY(plumb_error_wrap(from_text(pool, &order_form, text, out), "reading the order"));
    if (*out->version && strcmp(out->version, PLUMB_VERSION) != 0)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the search runs Plumb %.20s, and this machine has " PLUMB_VERSION
                               "; install the same version on all",
                               out->version);
    out->plan.terms.size = sizeof out->plan.terms;
    return *out->version && is_sound(out)
               ? NULL
               : error_invalid("the order is damaged; pass it on as the search gave it");
}

plumb_error *reply_from_text(arena *pool, const char *text, work_reply *out)
{
    return plumb_error_wrap(from_text(pool, &reply_form, text, out), "reading a worker's reply");
}

static plumb_error *add_rules_of(arena *pool, work_order *order, size_t door, const char *output)
{
    match_rules rules = criteria_rules(order->plan.doors.items[door].criteria, output);
    for (int setting = 0; setting < SETTING_COUNT; setting++)
        if (rules_have(&rules, (plumb_setting)setting))
            TRY(LIST_ADD(pool, &order->rules,
                         (door_rule){door, output, setting, rules.value[setting]}));
    return NULL;
}

plumb_error *order_add_rules(arena *pool, work_order *order)
{
    for (size_t i = 0; i < order->plan.doors.count; i++) {
        const plumb_criteria *criteria = order->plan.doors.items[i].criteria;
        plumb_names outputs = criteria ? criteria_outputs(criteria) : (plumb_names){0};
        for (size_t k = 0; criteria && k <= outputs.count; k++)
            TRY(add_rules_of(pool, order, i, k ? outputs.items[k - 1] : NULL));
    }
    return NULL;
}

/* A parcel keeps every type and every byte of a string, which NumPy's files do not. Each tensor is
 * named LIST SAMPLE NAME, where a door's lists are its inputs and then its answers. */
static plumb_error *pack_list(arena *pool, parcel *out, size_t number, const tensors_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        const plumb_tensors *sample = list->items[i];
        for (size_t k = 0; k < sample->names.count; k++) {
            const plumb_tensor *t = sample->values.items[k];
            plumb_view view = {arena_printf(pool, "%zu %zu %s", number, i, sample->names.items[k]),
                               t->dtype, t->rank, t->dims};
            TRY(view.name ? plumb_tensor_data(t, &view.data) : error_no_memory());
            parcel_add(out, &view);
        }
    }
    return NULL;
}

plumb_error *order_save_samples(const stand_plan *plan, const char *path)
{
    arena pool = {0};
    parcel packed = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; !err && i < 2 * plan->doors.count; i++) {
        const sample_set *samples = &plan->doors.items[i / 2].samples;
        err = pack_list(&pool, &packed, i, i % 2 ? &samples->outputs : &samples->inputs);
    }
    err = err ? err : parcel_save(&packed, path);
    parcel_free(&packed);
    arena_free(&pool);
    return err;
}

static plumb_error *error_foreign_samples(void)
{
    return error_invalid("the samples are not this order's; give its files in their order");
}

static plumb_error *unpack_tensor(arena *pool, stand_plan *plan, const char *label,
                                  const plumb_tensor *value)
{
    char *rest;
    size_t number = strtoul(label, &rest, 10), index = strtoul(rest, &rest, 10);
    plumb_tensors *sample;
    if (number / 2 >= plan->doors.count || *rest != ' ')
        return error_foreign_samples();
    sample_set *samples = &plan->doors.items[number / 2].samples;
    tensors_list *list = number % 2 ? &samples->outputs : &samples->inputs;
    if (index == list->count) {
        TRY(tensors_new_in(pool, &sample));
        TRY(LIST_ADD(pool, list, sample));
    }
    return index < list->count ? plumb_tensors_set(list->items[index], rest + 1, value)
                               : error_foreign_samples();
}

static plumb_error *restore_criteria(arena *pool, work_order *order, size_t door)
{
    plumb_criteria *criteria;
    TRY(criteria_new_in(pool, &criteria));
    order->plan.doors.items[door].criteria = criteria;
    for (size_t i = 0; i < order->rules.count; i++) {
        const door_rule *r = &order->rules.items[i];
        if (r->door == door)
            TRY(plumb_criteria_set(criteria, r->output, (plumb_setting)r->setting, r->value));
    }
    return NULL;
}

plumb_error *order_restore_doors(arena *pool, work_order *order, const char *path)
{
    plumb_tensors *all;
    TRY(tensors_new_in(pool, &all));
    TRY(plumb_error_wrap(parcel_load(path, all), "reading the samples"));
    for (size_t i = 0; i < all->names.count; i++)
        TRY(unpack_tensor(pool, &order->plan, all->names.items[i], all->values.items[i]));
    for (size_t i = 0; i < order->plan.doors.count; i++) {
        stand_door *d = &order->plan.doors.items[i];
        size_t answers = d->samples.outputs.count;
        if (!d->samples.inputs.count || (answers && answers != d->samples.inputs.count))
            return error_foreign_samples();
        d->requests.size = sizeof d->requests;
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
