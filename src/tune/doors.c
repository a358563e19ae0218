/* The requests of each entrance, the loads that may be put on it, and what the default answers. */
#include <math.h>

#include "base/text.h"
#include "tune/search.h"

enum { MOST_CONCURRENCY = 1024, MOST_SAMPLES = 64 };

#define RATE_STEP 1.0905077326652577 /* Eight to a doubling. */

static plumb_error *note_bench_words(search *s, const option_list *flags)
{
    buffer words = {0};
    buffer_puts(&words, s->brief->grpc ? " -i grpc" : "");
    for (const plumb_option *f = flags->items; flags->count && f < flags->items + flags->count;
         f++) {
        if (strcmp(f->value, "false") == 0 || strstr(f->key, "-range"))
            continue;
        buffer_printf(&words, " %s%s", f->key[1] ? "--" : "-", f->key);
        if (strcmp(f->value, "true") != 0) {
            buffer_puts(&words, *f->value == '-' ? "=" : " ");
            text_shell_word(&words, f->value);
        }
    }
    const char *text = buffer_finish(&words, &s->study->pool);
    return text ? LIST_ADD(&s->study->pool, &s->outcome->bench_words, text) : error_no_memory();
}

static plumb_error *read_flags(search *s, door *d)
{
    const option_list *own = &d->entrance->brief->bench_flags;
    bench_settings *to = &d->settings;
    TRY(options_copy(&to->requests, sizeof to->requests, s->options->requests));
    TRY(options_copy(&to->inputs, sizeof to->inputs, to->requests.input_options));
    for (size_t i = 0; i < own->count + s->options->bench_flag_count; i++) {
        plumb_option flag =
            i < own->count ? own->items[i] : s->options->bench_flags[i - own->count];
        TRY(plumb_error_wrap(bench_set_flag(&s->pool, flag.key, flag.value, to),
                             i < own->count ? "perf_analyzer_flags" : "the load"));
    }
    TRY(bench_settings_finish(&s->pool, to));
    const plumb_bench_options *o = &to->options;
    if (o->intervals || o->fixed_schedule || o->binary_search || o->latency_limit_ms || o->url ||
        o->trace || o->model || o->version || o->metrics_url || (o->grpc && !s->brief->grpc) ||
        (o->http && s->brief->grpc))
        return plumb_error_new(
            PLUMB_UNSUPPORTED,
            "the search starts the server and chooses the load itself, so perf_analyzer_flags "
            "cannot name a server, a model, a protocol, a schedule, a latency threshold or an "
            "export; use client_protocol and latency_budget, or `plumb bench`");
    TRY(note_bench_words(s, own));
    return o->streaming && !s->brief->grpc ? error_invalid("streaming needs client_protocol grpc")
                                           : NULL;
}

static plumb_error *add_sweep(arena *pool, plumb_sweep sweep, level_list *out)
{
    double end = sweep.end ? sweep.end : sweep.start, step = sweep.step ? sweep.step : 1;
    if (end < sweep.start)
        return error_invalid("a range in perf_analyzer_flags must rise");
    if ((end - sweep.start) / step > MOST_CONCURRENCY)
        return error_invalid("a range in perf_analyzer_flags can have up to %d levels",
                             MOST_CONCURRENCY);
    for (size_t i = 0; sweep.start && sweep.start + (double)i * step <= end; i++)
        TRY(LIST_ADD(pool, out, sweep.start + (double)i * step));
    return NULL;
}

/* 1, 2, 3, 4, 5, 6, 8, 10, 12, 16 and so on hold the multiples of most batches. */
static double next_concurrency(double level)
{
    double power = exp2(floor(log2(level))), share = level / power;
    return ceil(power * (share < 1.25 ? 1.25 : share < 1.5 ? 1.5 : 2));
}

static plumb_error *add_ladder(search *s, door *d)
{
    bool closed = d->kind == LOAD_CLOSED, is_wide = s->brief->mode == SEARCH_PREDICT;
    level_range range = closed ? s->brief->concurrency : s->brief->request_rate;
    double least = range.least ? range.least : closed || is_wide ? 1 : 16;
    double most = range.most ? range.most : closed ? MOST_CONCURRENCY : is_wide ? 1 << 20 : 8192;
    most = fmin(most, closed ? MOST_IN_FLIGHT : HIGHEST_RATE);
    least = fmin(least, most);
    while (least < most) {
        TRY(LIST_ADD(&s->pool, &d->levels, least));
        least = closed ? next_concurrency(least) : ceil(least * RATE_STEP);
    }
    return LIST_ADD(&s->pool, &d->levels, most);
}

static plumb_error *plan_door(search *s, door *d)
{
    const model_brief *brief = d->entrance->brief;
    const plumb_bench_options *o = &d->settings.options;
    TRY(read_flags(s, d));
    bool by_rate =
        s->brief->by_rate || brief->request_rate.count || o->request_rate.start || o->poisson;
    if (by_rate && (brief->concurrency.count || o->concurrency.start))
        return error_invalid("give either a concurrency or a request rate, not both");
    d->kind = !by_rate ? LOAD_CLOSED : o->poisson ? LOAD_POISSON : LOAD_CONSTANT;
    TRY(add_sweep(&s->pool, by_rate ? o->request_rate : o->concurrency, &d->levels));
    d->levels = d->levels.count ? d->levels : by_rate ? brief->request_rate : brief->concurrency;
    if (!(d->lists_levels = d->levels.count))
        TRY(add_ladder(s, d));
    double lowest = d->levels.items[0], highest = d->levels.items[d->levels.count - 1];
    if (!by_rate && highest > MOST_IN_FLIGHT)
        return error_invalid("a concurrency can be up to %d", MOST_IN_FLIGHT);
    if (by_rate && (lowest < LOWEST_RATE || highest > HIGHEST_RATE))
        return error_invalid("a request rate can be from %g to %.0f", LOWEST_RATE, HIGHEST_RATE);
    if (!o->batch_size && brief->batch_sizes.count)
        d->batch_sizes = brief->batch_sizes;
    return d->batch_sizes.count
               ? NULL
               : LIST_ADD(&s->pool, &d->batch_sizes, (double)MAX(o->batch_size, 1));
}

plumb_error *doors_plan(search *s)
{
    TRY(ARENA_NEW(&s->pool, s->doors, s->door_count));
    for (size_t i = 0; i < s->door_count; i++) {
        s->doors[i].entrance = &s->subject->entrances.items[i];
        TRY(plan_door(s, &s->doors[i]));
    }
    s->study->method.load = s->doors->kind;
    s->study->method.batch_size = (size_t)s->doors->batch_sizes.items[0];
    return NULL;
}

size_t door_rows(const door *d, const setting *at)
{
    return (size_t)d->batch_sizes.items[MIN(at->batch_index, d->batch_sizes.count - 1)];
}

double door_fill(const door *d, const setting *at)
{
    double places = 1;
    for (size_t i = 0; i < d->entrance->route.count; i++) {
        const plumb_stage_config *c = &at->choices[d->entrance->route.items[i].stage]->config;
        places =
            fmax(places, c->instances * ceil(MAX(c->max_batch_size, 1) / (double)door_rows(d, at)));
    }
    return places;
}

double doors_budget_s(const search *s)
{
    double budget_ms = INFINITY;
    for (size_t i = 0; i < s->door_count; i++) {
        const plumb_goal *goal = &s->outcome->goals.items[i];
        for (size_t k = 0; k < goal->constraint_count; k++)
            if (span_starts(span_of(goal->constraints[k].tag), "perf_latency"))
                budget_ms = fmin(budget_ms, goal->constraints[k].max);
    }
    return budget_ms / 1e3;
}

/* A shape that is given for all the models is meant for those that have such an input. */
static plumb_error *drop_foreign_shapes(search *s, const running *r, size_t index)
{
    plumb_input_options *options = &s->doors[index].settings.inputs;
    LIST(plumb_input_shape) kept = {0};
    for (size_t i = 0; i < options->shape_count; i++) {
        bool is_known = s->brief->models.count > s->door_count ||
                        (!s->brief->together && !s->brief->models.count);
        for (size_t k = 0; k < s->door_count; k++)
            is_known |= shape_is_known(&r->stand.targets[k], &options->shapes[i]);
        if (!is_known || shape_is_known(&r->stand.targets[index], &options->shapes[i]))
            TRY(LIST_ADD(&s->pool, &kept, options->shapes[i]));
    }
    options->shapes = kept.items;
    options->shape_count = kept.count;
    return NULL;
}

static double bytes_of(const plumb_tensors *tensors)
{
    double sum = 0;
    for (size_t i = 0; i < tensors->values.count; i++)
        sum += (double)tensors->values.items[i]->size;
    return sum;
}

static plumb_error *find_envelope(arena *pool, const tensors_list *samples,
                                  const plumb_tensors **out)
{
    plumb_tensors *largest;
    TRY(tensors_new_in(pool, &largest));
    *out = largest;
    for (size_t i = 0; i < samples->count; i++) {
        for (size_t k = 0; k < samples->items[i]->names.count; k++) {
            const char *name = samples->items[i]->names.items[k];
            const plumb_tensor *own = samples->items[i]->values.items[k],
                               *known = plumb_tensors_find(largest, name);
            plumb_tensor *wider = NULL;
            int64_t dims[PLUMB_MAX_RANK];
            bool grows = false;
            for (int axis = 0; known && known->rank == own->rank && axis < own->rank; axis++) {
                dims[axis] = MAX(own->dims[axis], known->dims[axis]);
                grows |= dims[axis] > known->dims[axis];
            }
            if (grows)
                TRY(tensor_alloc(own->dtype, own->rank, dims, &wider, &(uint8_t *){NULL}));
            plumb_error *err =
                grows || !known ? plumb_tensors_set(largest, name, grows ? wider : own) : NULL;
            plumb_tensor_free(wider);
            TRY(err);
        }
    }
    return NULL;
}

/* The default must answer each, one at a time. */
static void thin_out(const search *s, sample_set *samples)
{
    size_t count = samples->inputs.count;
    if (count <= MOST_SAMPLES)
        return;
    observe_log(s->options->observer, PLUMB_LOG_INFO,
                "Of the %zu samples, %d that are evenly spread are sent", count, MOST_SAMPLES);
    tensors_list *lists[] = {&samples->inputs, &samples->outputs};
    for (size_t k = 0; k < COUNT_OF(lists) && lists[k]->count; k++) {
        for (size_t i = 0; i < MOST_SAMPLES; i++)
            lists[k]->items[i] = lists[k]->items[i * (count - 1) / (MOST_SAMPLES - 1)];
        lists[k]->count = MOST_SAMPLES;
    }
}

static plumb_error *learn_answers(search *s, const running *r, size_t index)
{
    door *d = &s->doors[index];
    const target *to = &r->stand.targets[index];
    const plumb_criteria *criteria;
    sample_set *samples = &d->samples;
    TRY(drop_foreign_shapes(s, r, index));
    TRY(samples_make(&(sample_source){&s->pool, to, &d->settings.requests, d->entrance->graph,
                                      s->options->observer},
                     samples));
    TRY(find_envelope(&s->pool, &samples->inputs, &d->envelope));
    thin_out(s, samples);
    tensors_list given = samples->outputs;
    TRY(samples_explain(&d->settings.requests, expect_of_server(&s->pool, to, samples)));
    d->bytes = bytes_of(samples->inputs.items[0]) + bytes_of(samples->outputs.items[0]);
    plumb_error *err = expect_criteria(&s->pool, &samples->outputs, d->entrance->graph,
                                       PLUMB_UNDEFINED, &criteria);
    for (size_t i = 0; !err && given.count && i < samples->inputs.count; i++) {
        buffer fault = {0};
        TRY(expect_compare(samples->outputs.items[i], given.items[i],
                           d->settings.requests.criteria ? d->settings.requests.criteria : criteria,
                           true, &fault));
        if (fault.size)
            return plumb_error_wrap(buffer_to_error(&fault, PLUMB_INVALID),
                                    "against validation_data, in step %zu", i + 1);
    }
    if (!err || plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return err;
    samples->outputs.count = 0;
    for (size_t i = 0; i < d->entrance->route.count; i++)
        s->stages[d->entrance->route.items[i].stage].is_unverifiable = true;
    return search_reject(s,
                         arena_printf(&s->pool,
                                      "Other runners for %s, and the check of its replies",
                                      d->entrance->name),
                         err);
}

static bool is_node_of(const node_time *node, const stage *own)
{
    size_t size = strlen(own->model);
    return strncmp(node->name, own->model, size) == 0 && node->name[size] == '/' &&
           strcmp(node->name + size + 1, own->node ? own->node : "") == 0;
}

/* Its files may declare batches that it never forms. */
static plumb_error *learn_batches(search *s, const running *r)
{
    node_times nodes;
    TRY(stand_nodes(&r->stand, &s->pool, &nodes));
    for (station_plan *plan = s->stages; plan < s->stages + s->stage_count; plan++) {
        plumb_stage_config *usual = &plan->choices.items[0]->config;
        for (size_t i = 0; i < nodes.count; i++) {
            if (!is_node_of(&nodes.items[i], plan->stage))
                continue;
            plan->fails_batch_check |= !nodes.items[i].most_rows;
            usual->max_batch_size = MIN(usual->max_batch_size, MAX(nodes.items[i].most_rows, 1));
        }
    }
    return NULL;
}

static void note_times(search *s, door *d, const lone_times *times)
{
    d->overhead_s = times->overhead_s;
    for (size_t i = 0; i < s->stage_count; i++) {
        double visits = 0, seconds = 0;
        for (size_t k = 0; k < d->entrance->route.count; k++)
            visits += d->entrance->route.items[k].stage == i;
        for (size_t k = 0; k < times->nodes.count; k++)
            if (is_node_of(&times->nodes.items[k], s->stages[i].stage))
                seconds += times->nodes.items[k].seconds;
        s->stages[i].lone_s = visits > 0 ? seconds / visits : s->stages[i].lone_s;
    }
}

static plumb_error *time_elsewhere(search *s, const stand_plan *plan, lone_times **out)
{
    const work_reply *made;
    plumb_error *fault;
    errand *e;
    TRY(errand_of_server(s, s->settings.items[0], false, plan, &e));
    TRY(errand_finish(s, e, &made, &fault));
    *out = made->lone.items;
    return plumb_error_wrap(fault, "on a worker");
}

/* What a lone request takes in each stage on its way, and outside them all. */
static plumb_error *learn_times(search *s)
{
    const stand *on = &s->usual.stand;
    lone_times *times = NULL;
    stand_plan plan;
    TRY(serving_plan(s, &plan));
    TRY(s->workers ? time_elsewhere(s, &plan, &times)
                   : child_explain(on->child, stand_time_lone(on, &plan, &s->pool, &times)));
    for (size_t i = 0; i < s->door_count; i++)
        note_times(s, &s->doors[i], &times[i]);
    return NULL;
}

/* The search is to take the same turns when it is run again, so these are kept too. */
static plumb_error *recall_times(search *s)
{
    digest hash = s->terms;
    store_key key = s->key;
    const char *text;
    buffer list = {0};
    json *tree = NULL;
    digest_add_text(&hash, "lone");
    TRY((key.settings = digest_text(&s->pool, &hash)) ? store_get(s->store, &s->pool, &key, &text)
                                                      : error_no_memory());
    if (text)
        plumb_error_free(json_parse(&s->pool, span_of(text), NULL, &tree));
    const json *kept = tree && tree->count == s->stage_count + s->door_count ? tree->first : NULL;
    bool is_kept = kept;
    TRY(is_kept ? NULL : learn_times(s));
    for (size_t i = 0; i < s->stage_count + s->door_count; i++) {
        double *seconds =
            i < s->stage_count ? &s->stages[i].lone_s : &s->doors[i - s->stage_count].overhead_s;
        *seconds = kept ? (double)kept->number : *seconds;
        kept = kept ? kept->next : NULL;
        buffer_puts(&list, i ? "," : "[");
        json_add_number(&list, *seconds);
    }
    buffer_puts(&list, "]");
    text = buffer_finish(&list, &s->pool);
    return !text ? error_no_memory() : is_kept ? NULL : store_put(s->store, &key, text);
}

static plumb_error *learn(search *s, const running *r)
{
    for (size_t i = 0; i < s->door_count; i++)
        TRY(plumb_error_wrap(learn_answers(s, r, i), "'%s'", s->doors[i].entrance->name));
    TRY(keys_of_requests(s));
    return learn_batches(s, r);
}

plumb_error *doors_open(search *s)
{
    running *r;
    observe_log(s->options->observer, PLUMB_LOG_INFO, "Serving %s as it stands", s->subject->name);
    TRY(serving_start(s, s->settings.items[0], false, &r));
    TRY(child_explain(r->stand.child, learn(s, r)));
    if (s->workers)
        serving_stop(r);
    TRY(recall_times(s));
    serving_rest(s);
    return NULL;
}
