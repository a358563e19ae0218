/* The requests of each endpoint, the loads that may be put on it, and what the default answers. */
#include <math.h>

#include "base/text.h"
#include "tune/search.h"

enum { MOST_CONCURRENCY = 1024, MOST_SAMPLES = 64 };

#define RATE_STEP 1.0905077326652577 /* Eight to a doubling. */

static plumb_error *note_bench_words(search *s, const option_list *flags)
{
    buffer words = {0};
    buffer_puts(&words, s->params->grpc ? " -i grpc" : "");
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

static plumb_error *read_flags(search *s, endpoint_plan *ep)
{
    const option_list *own = &ep->endpoint->params->bench_flags;
    bench_settings *to = &ep->settings;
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
        o->trace || o->model || o->version || o->metrics_url || (o->grpc && !s->params->grpc) ||
        (o->http && s->params->grpc))
        return plumb_error_new(
            PLUMB_UNSUPPORTED,
            "the search starts the server and chooses the load itself, so perf_analyzer_flags "
            "cannot name a server, a model, a protocol, a schedule, a latency threshold or an "
            "export; use client_protocol and latency_budget, or `plumb bench`");
    TRY(note_bench_words(s, own));
    return o->streaming && !s->params->grpc ? error_invalid("streaming needs client_protocol grpc")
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

static plumb_error *add_ladder(search *s, endpoint_plan *ep)
{
    bool closed = ep->kind == LOAD_CLOSED, is_wide = s->params->mode == SEARCH_PREDICT;
    level_range range = closed ? s->params->concurrency : s->params->request_rate;
    double least = range.least ? range.least : closed || is_wide ? 1 : 16;
    double most = range.most ? range.most : closed ? MOST_CONCURRENCY : is_wide ? 1 << 20 : 8192;
    most = fmin(most, closed ? MOST_IN_FLIGHT : HIGHEST_RATE);
    least = fmin(least, most);
    while (least < most) {
        TRY(LIST_ADD(&s->pool, &ep->levels, least));
        least = closed ? next_concurrency(least) : ceil(least * RATE_STEP);
    }
    return LIST_ADD(&s->pool, &ep->levels, most);
}

static plumb_error *plan_endpoint(search *s, endpoint_plan *ep)
{
    const model_params *params = ep->endpoint->params;
    const plumb_bench_options *o = &ep->settings.options;
    TRY(read_flags(s, ep));
    bool by_rate =
        s->params->by_rate || params->request_rate.count || o->request_rate.start || o->poisson;
    if (by_rate && (params->concurrency.count || o->concurrency.start))
        return error_invalid("give either a concurrency or a request rate, not both");
    ep->kind = !by_rate ? LOAD_CLOSED : o->poisson ? LOAD_POISSON : LOAD_CONSTANT;
    TRY(add_sweep(&s->pool, by_rate ? o->request_rate : o->concurrency, &ep->levels));
    ep->levels = ep->levels.count ? ep->levels
                 : by_rate        ? params->request_rate
                                  : params->concurrency;
    if (!(ep->lists_levels = ep->levels.count))
        TRY(add_ladder(s, ep));
    double lowest = ep->levels.items[0], highest = ep->levels.items[ep->levels.count - 1];
    if (!by_rate && highest > MOST_IN_FLIGHT)
        return error_invalid("a concurrency can be up to %d", MOST_IN_FLIGHT);
    if (by_rate && (lowest < LOWEST_RATE || highest > HIGHEST_RATE))
        return error_invalid("a request rate can be from %g to %.0f", LOWEST_RATE, HIGHEST_RATE);
    if (!o->batch_size && params->batch_sizes.count)
        ep->batch_sizes = params->batch_sizes;
    return ep->batch_sizes.count
               ? NULL
               : LIST_ADD(&s->pool, &ep->batch_sizes, (double)MAX(o->batch_size, 1));
}

plumb_error *endpoints_plan(search *s)
{
    TRY(ARENA_NEW(&s->pool, s->endpoints, s->endpoint_count));
    for (size_t i = 0; i < s->endpoint_count; i++) {
        s->endpoints[i].endpoint = &s->set->endpoints.items[i];
        TRY(plan_endpoint(s, &s->endpoints[i]));
    }
    s->study->method.load = s->endpoints->kind;
    s->study->method.batch_size = (size_t)s->endpoints->batch_sizes.items[0];
    return NULL;
}

size_t endpoint_rows(const endpoint_plan *ep, const setting *at)
{
    return (size_t)ep->batch_sizes.items[MIN(at->batch_index, ep->batch_sizes.count - 1)];
}

double endpoint_fill(const endpoint_plan *ep, const setting *at)
{
    double places = 1;
    for (size_t i = 0; i < ep->endpoint->route.count; i++) {
        const plumb_stage_config *c = &at->choices[ep->endpoint->route.items[i].stage]->config;
        places = fmax(places, c->instances *
                                  ceil(MAX(c->max_batch_size, 1) / (double)endpoint_rows(ep, at)));
    }
    return places;
}

bool endpoints_can_idle(const search *s, const setting *at, const double *levels)
{
    for (size_t i = 0; i < s->endpoint_count; i++)
        if (s->endpoints[i].kind == LOAD_CLOSED &&
            levels[i] < 1.5 * endpoint_fill(&s->endpoints[i], at))
            return true;
    return false;
}

double endpoints_budget_s(const search *s)
{
    double budget_ms = INFINITY;
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const plumb_goal *goal = &s->outcome->goals.items[i];
        for (size_t k = 0; k < goal->constraint_count; k++)
            if (span_starts(span_of(goal->constraints[k].tag), "perf_latency"))
                budget_ms = fmin(budget_ms, goal->constraints[k].max);
    }
    return budget_ms / 1e3;
}

/* A shape that is given for all the models is meant for those that have such an input. */
static plumb_error *drop_foreign_shapes(search *s, const running_setting *r, size_t index)
{
    plumb_input_options *options = &s->endpoints[index].settings.inputs;
    LIST(plumb_input_shape) kept = {0};
    for (size_t i = 0; i < options->shape_count; i++) {
        bool is_known = s->params->models.count > s->endpoint_count ||
                        (!s->params->together && !s->params->models.count);
        for (size_t k = 0; k < s->endpoint_count; k++)
            is_known |= shape_is_known(&r->server.targets[k], &options->shapes[i]);
        if (!is_known || shape_is_known(&r->server.targets[index], &options->shapes[i]))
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

static plumb_error *learn_answers(search *s, const running_setting *r, size_t index)
{
    endpoint_plan *ep = &s->endpoints[index];
    const target *to = &r->server.targets[index];
    const plumb_criteria *criteria;
    sample_set *samples = &ep->samples;
    TRY(drop_foreign_shapes(s, r, index));
    TRY(samples_make(&(sample_source){&s->pool, to, &ep->settings.requests, ep->endpoint->graph,
                                      s->options->observer},
                     samples));
    TRY(find_envelope(&s->pool, &samples->inputs, &ep->envelope));
    thin_out(s, samples);
    tensors_list given = samples->outputs;
    TRY(samples_explain(&ep->settings.requests, expect_of_server(&s->pool, to, samples)));
    ep->bytes = bytes_of(samples->inputs.items[0]) + bytes_of(samples->outputs.items[0]);
    plumb_error *err = expect_criteria(&s->pool, &samples->outputs, ep->endpoint->graph,
                                       PLUMB_UNDEFINED, &criteria);
    for (size_t i = 0; !err && given.count && i < samples->inputs.count; i++) {
        buffer fault = {0};
        TRY(expect_compare(samples->outputs.items[i], given.items[i],
                           ep->settings.requests.criteria ? ep->settings.requests.criteria
                                                          : criteria,
                           true, &fault));
        if (fault.size)
            return plumb_error_wrap(buffer_to_error(&fault, PLUMB_INVALID),
                                    "against validation_data, in step %zu", i + 1);
    }
    if (!err || plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return err;
    samples->outputs.count = 0;
    for (size_t i = 0; i < ep->endpoint->route.count; i++)
        s->stages[ep->endpoint->route.items[i].stage].is_unverifiable = true;
    return search_reject(s,
                         arena_printf(&s->pool,
                                      "Other runners for %s, and the check of its replies",
                                      ep->endpoint->name),
                         err);
}

static bool is_node_of(const node_time *node, const stage *own)
{
    size_t size = strlen(own->model);
    return strncmp(node->name, own->model, size) == 0 && node->name[size] == '/' &&
           strcmp(node->name + size + 1, own->node ? own->node : "") == 0;
}

/* Its files may declare batches that it never forms. */
static plumb_error *learn_batches(search *s, const running_setting *r)
{
    node_times nodes;
    TRY(trial_server_node_times(&r->server, &s->pool, &nodes));
    for (stage_plan *plan = s->stages; plan < s->stages + s->stage_count; plan++) {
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

static void note_times(search *s, endpoint_plan *ep, const lone_times *times)
{
    ep->overhead_s = times->overhead_s;
    for (size_t i = 0; i < s->stage_count; i++) {
        double visits = 0, seconds = 0;
        for (size_t k = 0; k < ep->endpoint->route.count; k++)
            visits += ep->endpoint->route.items[k].stage == i;
        for (size_t k = 0; k < times->nodes.count; k++)
            if (is_node_of(&times->nodes.items[k], s->stages[i].stage))
                seconds += times->nodes.items[k].seconds;
        s->stages[i].lone_s = visits > 0 ? seconds / visits : s->stages[i].lone_s;
    }
}

static plumb_error *time_remotely(search *s, const load_plan *plan, lone_times **out)
{
    const work_reply *made;
    plumb_error *fault;
    remote_task *task;
    TRY(remote_task_of_server(s, s->settings.items[0], false, plan, &task));
    TRY(remote_task_finish(s, task, &made, &fault));
    *out = made->lone.items;
    return plumb_error_wrap(fault, "on a worker");
}

/* What a lone request takes in each stage on its way, and outside them all. */
static plumb_error *learn_times(search *s)
{
    const trial_server *server = &s->usual.server;
    lone_times *times = NULL;
    load_plan plan;
    TRY(serving_plan(s, &plan));
    TRY(s->workers ? time_remotely(s, &plan, &times)
                   : child_explain(server->child,
                                   trial_server_time_lone(server, &plan, &s->pool, &times)));
    for (size_t i = 0; i < s->endpoint_count; i++)
        note_times(s, &s->endpoints[i], &times[i]);
    return NULL;
}

/* The search is to take the same turns when it is run again, so these are kept too. */
static plumb_error *recall_times(search *s)
{
    digest hash = s->request_digest;
    store_key key = s->key;
    const char *text;
    buffer list = {0};
    json *tree = NULL;
    digest_add_text(&hash, "lone");
    TRY((key.settings = digest_text(&s->pool, &hash)) ? store_get(s->store, &s->pool, &key, &text)
                                                      : error_no_memory());
    if (text)
        plumb_error_free(json_parse(&s->pool, span_of(text), NULL, &tree));
    const json *kept =
        tree && tree->count == s->stage_count + s->endpoint_count ? tree->first : NULL;
    bool is_kept = kept;
    TRY(is_kept ? NULL : learn_times(s));
    for (size_t i = 0; i < s->stage_count + s->endpoint_count; i++) {
        double *seconds = i < s->stage_count ? &s->stages[i].lone_s
                                             : &s->endpoints[i - s->stage_count].overhead_s;
        *seconds = kept ? (double)kept->number : *seconds;
        kept = kept ? kept->next : NULL;
        buffer_puts(&list, i ? "," : "[");
        json_add_number(&list, *seconds);
    }
    buffer_puts(&list, "]");
    text = buffer_finish(&list, &s->pool);
    return !text ? error_no_memory() : is_kept ? NULL : store_put(s->store, &key, text);
}

static plumb_error *learn(search *s, const running_setting *r)
{
    for (size_t i = 0; i < s->endpoint_count; i++)
        TRY(plumb_error_wrap(learn_answers(s, r, i), "'%s'", s->endpoints[i].endpoint->name));
    TRY(keys_of_requests(s));
    return learn_batches(s, r);
}

plumb_error *endpoints_open(search *s)
{
    running_setting *r;
    observe_log(s->options->observer, PLUMB_LOG_INFO, "Serving %s as it stands", s->set->name);
    TRY(serving_start(s, s->settings.items[0], false, &r));
    TRY(child_explain(r->server.child, learn(s, r)));
    if (s->workers)
        serving_stop(r);
    TRY(recall_times(s));
    serving_rest(s);
    return NULL;
}
