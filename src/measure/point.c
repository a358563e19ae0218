#include "measure/point.h"

#include <inttypes.h>
#include <math.h>

#include "base/process.h"
#include "base/text.h"
#include "measure/interval.h"
#include "protocol/codec.h"

#define COLLECTING_S 0.05
#define DRAINING_S 0.002
#define JUDGING_S 0.2
#define HOPELESS_S 1.0 /* With nothing but failures. */

/* What is kept for one load. */
typedef struct {
    const load *load;
    tally *tally;
    load_progress progress;
    plumb_point *point;
    tally_state state;
    server_counts before, after;
    buffer fault; /* Of the first wrong reply. */
    uint64_t answered;
} load_tracker;

typedef struct {
    arena pool;
    arena *kept;
    const point_request *request;
    const plumb_point_options *options;
    load_tracker *trackers;
    generator *generator;
    double began, ended; /* The second is 0 while requests are being sent. */
    double cpu_s;
} measurement;

plumb_error *point_options_fill(const plumb_point_options *given, plumb_point_options *out)
{
    TRY(options_copy(out, sizeof *out, given));
    out->least_s = out->least_s > 0 ? out->least_s : 2;
    out->max_trials = out->max_trials ? out->max_trials : 10;
    out->stability = out->stability > 0 ? out->stability : 0.1;
    out->timeout_s = out->timeout_s > 0 ? out->timeout_s : 30;
    return out->percentile >= 0 && out->percentile < 100
               ? NULL
               : error_invalid("the percentile must be above 0 and below 100");
}

static plumb_error *decode(arena *pool, const target *to, const reply *answer, plumb_tensors **out)
{
    message_kind kind = {to->streaming ? RPC_STREAM : RPC_INFER, to->via == VIA_GRPC, true};
    void *message;
    blob *body;
    TRY(blob_borrow(buffer_span(&answer->body), NULL, NULL, &body));
    TRY(blob_keep(pool, body));
    TRY(message_read(pool, kind, body, answer->json_size ? answer->json_size : ALL_JSON, &message));
    const infer_message *inner =
        to->streaming ? ((stream_reply *)message)->infer_response : message;
    return inner && (inner->outputs.count || !to->metadata->outputs.count)
               ? outputs_of_reply(pool, inner, out)
               : error_invalid("the reply has no outputs");
}

static plumb_error *check_reply(load_tracker *tracker, const reply *answer)
{
    const workload *work = tracker->load->work;
    plumb_tensors *outputs = answer->outputs;
    buffer fault = {0};
    arena pool = {0};
    plumb_error *err = buffer_error(&answer->body);
    if (!err && !outputs)
        err = decode(&pool, work->to, answer, &outputs);
    if (!err && work->criteria)
        err = expect_compare(outputs, work->requests.outputs.items[answer->step], work->criteria,
                             work->is_flat, &fault);
    if (err && plumb_error_code(err) == PLUMB_INVALID) {
        buffer_puts(&fault, plumb_error_message(err));
        plumb_error_free(err);
        err = NULL;
    }
    tracker->point->checked += work->criteria || fault.size;
    if (fault.size && !tracker->point->mismatches++)
        buffer_printf(&tracker->fault, "for request %zu of the inputs, %s", answer->step + 1,
                      buffer_text(&fault));
    err = error_first(err, buffer_error(&fault));
    buffer_free(&fault);
    arena_free(&pool);
    return err;
}

static plumb_error *check_progress(const measurement *m, const load_tracker *tracker, double now)
{
    const load_progress *progress = &tracker->progress;
    const char *name = tracker->load->work->to->metadata->name;
    if (progress->first_error && !tracker->answered &&
        ((now - m->began > HOPELESS_S && progress->errors > 2 * progress->in_flight) ||
         (progress->has_sent_all && !progress->in_flight)))
        return plumb_error_wrap(error_copy(progress->first_error), "every request to '%s' fails",
                                name);
    if (progress->in_flight && now - progress->waiting_since > m->options->timeout_s)
        return plumb_error_new(
            PLUMB_TIMED_OUT,
            "'%s' has answered nothing for %g s, with %zu request%s out; if it is "
            "only slow, raise --timeout",
            name, m->options->timeout_s, progress->in_flight, text_plural(progress->in_flight));
    return NULL;
}

static plumb_error *gather(measurement *m, size_t index)
{
    load_tracker *tracker = &m->trackers[index];
    TRY(generator_collect(m->generator, index, &tracker->progress));
    const timing *timings = (const timing *)tracker->progress.timings.data;
    size_t count = tracker->progress.timings.size / sizeof *timings;
    if (m->request->trace && !index)
        buffer_take(m->request->trace, buffer_span(&tracker->progress.timings));
    tracker->answered += count;
    for (const timing *t = timings; count && t < timings + count; t++)
        TRY(m->ended && t->done > m->ended ? tally_take_straggler(tracker->tally, t, m->ended)
                                           : tally_take(tracker->tally, t));
    for (size_t i = 0; i < tracker->progress.replies.size / sizeof(reply); i++)
        TRY(check_reply(tracker, (const reply *)tracker->progress.replies.data + i));
    /* The server's counts are to be those of the same requests. */
    if (!m->ended && tally_trim(tracker->tally) && !tracker->load->most_requests)
        TRY(target_count(tracker->load->work->to, &m->pool, &tracker->before));
    return check_progress(m, tracker, clock_seconds());
}

/* *is_over: nothing is out, and nothing more will be sent. */
static plumb_error *gather_all(measurement *m, double pause_s, bool *is_over)
{
    clock_sleep(pause_s);
    TRY(error_if_stopped(m->request->stop));
    *is_over = true;
    for (size_t i = 0; i < m->request->count; i++) {
        TRY(gather(m, i));
        *is_over &= m->trackers[i].progress.has_sent_all && !m->trackers[i].progress.in_flight;
    }
    return NULL;
}

static plumb_error *judge_all(measurement *m, double now, bool *is_settled, bool *has_enough)
{
    *is_settled = *has_enough = true;
    for (load_tracker *tracker = m->trackers; tracker < m->trackers + m->request->count;
         tracker++) {
        TRY(tally_judge(tracker->tally,
                        tracker->progress.in_flight ? now - tracker->progress.oldest_due : 0,
                        &tracker->state));
        *is_settled &= tracker->state != TALLY_ROUGH;
        *has_enough &=
            tally_has_enough(tracker->tally) || tracker->progress.errors > tracker->answered;
    }
    return NULL;
}

static plumb_error *run_load(measurement *m)
{
    const plumb_point_options *o = m->options;
    double next = m->began + o->least_s, limit = m->began + o->least_s * (double)o->max_trials;
    for (bool is_over = false; !is_over;) {
        bool is_settled, has_enough;
        TRY(gather_all(m, COLLECTING_S, &is_over));
        double now = clock_seconds();
        observe_progress(m->request->observer, "Measuring", 0, 0);
        if (o->request_count || now < next)
            continue;
        TRY(judge_all(m, now, &is_settled, &has_enough));
        is_over = is_settled || (now >= limit && has_enough);
        next = fmin(now + JUDGING_S, fmax(limit, now));
    }
    return NULL;
}

/* An overloaded server could take minutes to catch up, so its requests are given up. */
static plumb_error *end_load(measurement *m)
{
    bool is_over = false;
    m->cpu_s = generator_stop_sending(m->generator);
    m->ended = clock_seconds();
    for (load_tracker *tracker = m->trackers; tracker < m->trackers + m->request->count;
         tracker++) {
        TRY(target_count(tracker->load->work->to, &m->pool, &tracker->after));
        is_over |= tracker->state == TALLY_OVERLOADED;
    }
    while (!is_over)
        TRY(gather_all(m, DRAINING_S, &is_over));
    return NULL;
}

static plumb_error *warn(arena *pool, name_list *list, const char *format, ...) PLUMB_PRINTF(3);

static plumb_error *warn(arena *pool, name_list *list, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    plumb_error *err = names_add_vprintf(pool, list, format, args);
    va_end(args);
    return err;
}

static plumb_error *warn_of_roughness(const measurement *m, const plumb_point *p, name_list *out)
{
    double latency = interval_width(m->options->percentile ? p->percentile_ms : p->mean_ms);
    double width = fmax(interval_width(p->throughput), latency);
    if (!isfinite(latency) || width <= m->options->stability)
        return warn(m->kept, out,
                    "It never settled: %" PRIu64
                    " requests in %.1f s are too few to tell; raise --max-trials",
                    p->requests, m->ended - m->began);
    return warn(
        m->kept, out,
        "It never settled: after %.1f s the interval of its %s is %.0f%% wide, and %g%% was "
        "asked for; raise --max-trials or -s, or look for a stall",
        m->ended - m->began, latency == width ? "latency" : "throughput", 100 * width,
        100 * m->options->stability);
}

static plumb_error *judge_generator(const measurement *m, const load_tracker *tracker,
                                    const tally_notes *notes, name_list *out)
{
    plumb_point *p = tracker->point;
    double busy = m->cpu_s / (m->ended - m->began),
           delayed = (double)p->delayed / (double)p->requests;
    bool is_late = delayed > 0.01 && !tracker->progress.was_full;
    p->generator_limited = busy > 0.9 || (is_late && notes->late_ms > 0.1 * p->mean_ms.value);
    if (busy > 0.9)
        return warn(m->kept, out,
                    "The load generator was the limit, being busy %.0f%% of the time, so the "
                    "server may do more",
                    100 * fmin(busy, 1));
    if (is_late)
        return warn(
            m->kept, out,
            "%s%.1f%% of the requests left over 1 ms late, which adds %.2g ms to the mean latency",
            p->generator_limited ? "The load generator was the limit: " : "", 100 * delayed,
            notes->late_ms);
    return tracker->progress.was_full
               ? warn(m->kept, out,
                      "At times %d requests were out, and further ones waited in "
                      "the load generator, which counts as latency",
                      MOST_OUT_AT_A_RATE)
               : NULL;
}

static plumb_error *add_warnings(const measurement *m, const load_tracker *tracker,
                                 const tally_notes *notes)
{
    plumb_point *p = tracker->point;
    name_list list = {0};
    if (p->mismatches)
        TRY(warn(m->kept, &list, "%" PRIu64 " of %" PRIu64 " checked replies are wrong: %s",
                 p->mismatches, p->checked, buffer_text(&tracker->fault)));
    if (p->errors)
        TRY(warn(m->kept, &list,
                 "%" PRIu64 " of %" PRIu64 " requests failed, and are in no figure. The first: %s",
                 p->errors, p->errors + tracker->answered,
                 plumb_error_message(tracker->progress.first_error)));
    if (tracker->progress.resent)
        TRY(warn(m->kept, &list,
                 "%" PRIu64 " requests were sent again, as the server had closed their "
                 "connections; their times run from the first try",
                 tracker->progress.resent));
    if (p->overloaded)
        TRY(warn(m->kept, &list,
                 "It is overloaded: %.4g requests are answered per second, so latency grows for as "
                 "long as the load lasts",
                 p->throughput.value / (double)p->batch_size));
    else if (!p->steady && !m->options->request_count && !m->request->may_be_rough)
        TRY(warn_of_roughness(m, p, &list));
    if (notes->warm_up_max_ms > 3 * p->max_ms && notes->warm_up_max_ms > p->max_ms + 50)
        TRY(warn(m->kept, &list,
                 "The first %.2g s are left out as warm-up, in which a request took %.0f ms",
                 p->warm_up_s, notes->warm_up_max_ms));
    TRY(judge_generator(m, tracker, notes, &list));
    p->warnings = names_of(&list);
    return NULL;
}

static plumb_error *conclude(measurement *m, load_tracker *tracker, uint64_t all_answered)
{
    plumb_point *p = tracker->point;
    tally_notes notes;
    tally_end(tracker->tally, m->ended);
    TRY(tally_finish(tracker->tally, p, &notes));
    if (!p->requests)
        return plumb_error_wrap(tracker->progress.first_error
                                    ? error_copy(tracker->progress.first_error)
                                    : error_invalid("none was answered in time"),
                                "no request to '%s' could be measured", p->model);
    /* In a stream, a reply without its request's id cannot be matched with what was expected. */
    if (tracker->load->work->criteria && !p->checked)
        return error_invalid("no reply of '%s' could be checked, since none has the id of its "
                             "request; drop --streaming",
                             p->model);
    /* What was still out at the end may have changed the verdict. */
    if (tracker->state != TALLY_OVERLOADED)
        TRY(tally_judge(tracker->tally, 0, &tracker->state));
    p->errors = tracker->progress.errors;
    p->steady = tracker->state == TALLY_STEADY;
    p->overloaded = tracker->state == TALLY_OVERLOADED;
    p->generator_cpu_us = m->cpu_s * 1e6 / (double)all_answered;
    plumb_estimate *latencies[] = {&p->mean_ms, &p->p50_ms, &p->p90_ms,
                                   &p->p95_ms,  &p->p99_ms, &p->percentile_ms};
    for (size_t i = 0; p->overloaded && i < COUNT_OF(latencies); i++)
        latencies[i]->high = isnan(latencies[i]->value) ? NAN : INFINITY;
    if (tracker->load->work->to->via == VIA_CALL)
        p->send_ms = p->wait_ms = p->receive_ms = NAN;
    TRY(counts_to_point(m->kept, &tracker->before, &tracker->after, p));
    return add_warnings(m, tracker, &notes);
}

static void release_tracker(void *object)
{
    load_tracker *tracker = object;
    load_progress_free(&tracker->progress);
    buffer_free(&tracker->fault);
}

static plumb_error *begin_tracker(measurement *m, const load *l, load_tracker *tracker)
{
    bool closed = l->plan.kind == LOAD_CLOSED;
    tracker->load = l;
    TRY(arena_own(&m->pool, release_tracker, tracker));
    TRY(point_new(m->kept, &tracker->point));
    plumb_point *p = tracker->point;
    p->concurrency = closed ? (size_t)l->plan.level : 0;
    p->request_rate = closed ? 0 : l->plan.level;
    p->batch_size = l->work->rows;
    if (!(p->model = arena_string(m->kept, l->work->to->metadata->name)))
        return error_no_memory();
    TRY(tally_new(&m->pool,
                  &(tally_setup){m->options, p->concurrency, p->request_rate, p->batch_size,
                                 m->options->request_count ? 0 : l->plan.gaps.count},
                  &tracker->tally));
    return target_count(l->work->to, &m->pool, &tracker->before);
}

static plumb_error *measure(measurement *m, plumb_point **out)
{
    const point_request *r = m->request;
    plumb_monitor *monitor = NULL;
    plumb_point **parts;
    load *loads;
    uint64_t answered = 0;
    TRY(ARENA_NEW(&m->pool, m->trackers, r->count));
    TRY(ARENA_NEW(&m->pool, loads, r->count));
    TRY(ARENA_NEW(m->kept, parts, r->count));
    for (size_t i = 0; i < r->count; i++) {
        loads[i] = r->loads[i];
        loads[i].most_requests = m->options->request_count
                                     ? m->options->request_count + m->options->warm_up_requests
                                     : 0;
        TRY(begin_tracker(m, &loads[i], &m->trackers[i]));
        parts[i] = m->trackers[i].point;
    }
    if (r->watched)
        TRY(monitor_start(&m->pool, r->watched, &monitor));
    TRY(generator_start(&m->pool, loads, r->count, &m->generator));
    m->began = clock_seconds();
    TRY(run_load(m));
    TRY(end_load(m));
    for (size_t i = 0; i < r->count; i++)
        answered += m->trackers[i].answered;
    for (size_t i = 0; i < r->count; i++)
        TRY(conclude(m, &m->trackers[i], answered));
    TRY(point_of_parts(m->kept, parts, r->count, out));
    return monitor ? monitor_finish(monitor, m->kept, *out) : NULL;
}

plumb_error *point_measure(arena *pool, const point_request *request, plumb_point **out)
{
    measurement m = {.kept = pool, request, request->options};
    plumb_error *err = measure(&m, out);
    arena_free(&m.pool);
    return err;
}
