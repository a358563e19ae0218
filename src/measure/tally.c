/* Requests are gathered in slices of equal count, each with a histogram. One that is long overdue
 * ends early. When there are too many slices, neighbours merge. In a closed loop a slice holds a
 * whole number of turns of every caller, so it does not matter that a batch's replies come all at
 * once. */
#include "measure/tally.h"

#include <hdr/hdr_histogram.h>
#include <math.h>

#include "base/library.h"
#include "measure/interval.h"

#define FUNCTIONS(X) \
    X(hdr_init) \
    X(hdr_close) \
    X(hdr_record_value) \
    X(hdr_add) \
    X(hdr_value_at_percentile) \
    X(hdr_lowest_equivalent_value) X(hdr_iter_recorded_init) X(hdr_iter_next)

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} hdr;

enum {
    MOST_SLICES = 64,
    LEAST_SLICES = 8,
    LEAST_REQUESTS = 20,
    OPENING_GROUP = 4,
    QUANTILES = 5,
    P90 = 1,
    DIGITS = 3
};

#define TICK_MS 1e-5 /* The histograms' unit. */
#define LONGEST_MS 3.6e6
/* Never measured: connections are being made, and callers fall into step. */
#define OPENING_S 0.1
#define SLICE_S 0.025
#define OVERDUE 4 /* A slice ends when it has taken this many times as long as the others. */
#define SLOW 1.1  /* A start that is this much slower than the rest is warm-up. */
#define DELAYED_S 1e-3

typedef struct {
    double count, seconds, issued; /* The last two are between the slice's ends. */
    double sum_ms, squares;        /* The second is of the distances from the mean. */
    double max_ms, late_ms, send_ms, receive_ms, delayed;
    double lowest_ms; /* Of the means of the slices that have merged into it. */
    struct hdr_histogram *latencies;
} slice;

struct tally {
    tally_setup setup;
    double began, last_done; /* The second is where the open slice starts. */
    uint64_t last_issued, opening_count;
    double slice_size;             /* 0 during the opening. */
    slice slices[MOST_SLICES + 1]; /* The last in use is open. */
    size_t closed;
    double first_slice_s; /* What one should take, by the opening. */
    double warm_up_s, warm_up_max_ms;
    double group_ms,
        opening_ms; /* The second is the lowest mean of a few requests of the opening. */
    bool has_moved;
};

static void release_tally(void *object)
{
    tally *t = object;
    for (size_t i = 0; i <= t->closed; i++)
        hdr.hdr_close(t->slices[i].latencies);
}

plumb_error *tally_new(arena *pool, const tally_setup *setup, tally **out)
{
    static const char *const names[] = {FUNCTIONS(LIBRARY_NAME) NULL};
    TRY(library_bind("libhdr_histogram.so.6", "HdrHistogram_c", names, &hdr));
    TRY(ARENA_NEW(pool, *out, 1));
    (*out)->setup = *setup;
    return arena_own(pool, release_tally, *out);
}

static plumb_error *histogram_new(struct hdr_histogram **out)
{
    return hdr.hdr_init(1, (int64_t)(LONGEST_MS / TICK_MS), DIGITS, out) ? error_no_memory() : NULL;
}

static double mean_of(const slice *s)
{
    return s->sum_ms / s->count;
}

/* All but the histogram. */
static void slice_add(slice *to, const slice *from)
{
    to->seconds += from->seconds;
    if (!from->count)
        return;
    double apart = to->count ? mean_of(from) - mean_of(to) : 0;
    to->squares +=
        from->squares + apart * apart * to->count * from->count / (to->count + from->count);
    to->lowest_ms = to->count ? fmin(to->lowest_ms, from->lowest_ms) : from->lowest_ms;
    to->max_ms = fmax(to->max_ms, from->max_ms);
    to->count += from->count;
    to->issued += from->issued;
    to->sum_ms += from->sum_ms;
    to->late_ms += from->late_ms;
    to->send_ms += from->send_ms;
    to->receive_ms += from->receive_ms;
    to->delayed += from->delayed;
}

static plumb_error *record(slice *s, const timing *r)
{
    double ms = (r->done - r->due) * 1e3;
    if (!s->latencies)
        TRY(histogram_new(&s->latencies));
    hdr.hdr_record_value(s->latencies, (int64_t)(MIN(MAX(ms, 0), LONGEST_MS) / TICK_MS));
    slice_add(s, &(slice){1, .sum_ms = ms, .max_ms = ms, (r->sent - r->due) * 1e3,
                          (r->written - r->sent) * 1e3, (r->done - r->answered) * 1e3,
                          r->sent - r->due > DELAYED_S});
    return NULL;
}

static void merge_neighbours(tally *t)
{
    for (size_t i = 0; i < MOST_SLICES; i += 2) {
        slice merged = t->slices[i];
        slice_add(&merged, &t->slices[i + 1]);
        hdr.hdr_add(merged.latencies, t->slices[i + 1].latencies);
        hdr.hdr_close(t->slices[i + 1].latencies);
        t->slices[i] = t->slices[i + 1] = (slice){0};
        t->slices[i / 2] = merged;
    }
    t->closed = MOST_SLICES / 2;
    t->slice_size *= 2;
}

static void close_slice(tally *t, const timing *last)
{
    slice *s = &t->slices[t->closed++];
    s->seconds = last->done - t->last_done;
    s->issued = (double)(last->issued - t->last_issued);
    s->lowest_ms = mean_of(s);
    t->last_done = last->done;
    t->last_issued = last->issued;
    if (t->closed == MOST_SLICES)
        merge_neighbours(t);
}

static void start_slices(tally *t, double size, double at, uint64_t issued)
{
    double turn = (double)MAX(MAX(t->setup.concurrency, t->setup.replayed), 1);
    t->slice_size = turn * fmax(round(size / turn), 1);
    t->last_done = at;
    t->last_issued = issued;
    t->warm_up_s = fmax(at - t->began, 0);
    t->first_slice_s =
        t->opening_count ? t->warm_up_s / (double)t->opening_count * t->slice_size : INFINITY;
    t->has_moved = true;
}

static void add_to_opening(tally *t, const timing *r)
{
    const plumb_point_options *o = t->setup.options;
    double elapsed = r->done - t->began;
    double ms = (r->done - r->due) * 1e3;
    t->warm_up_max_ms = fmax(t->warm_up_max_ms, ms);
    t->group_ms += ms / OPENING_GROUP;
    if (++t->opening_count < OPENING_GROUP) {
        t->opening_ms = t->opening_count > 1 ? fmin(t->opening_ms, ms) : ms;
    } else if (t->opening_count % OPENING_GROUP == 0) {
        t->opening_ms =
            t->opening_count > OPENING_GROUP ? fmin(t->opening_ms, t->group_ms) : t->group_ms;
        t->group_ms = 0;
    }
    if (t->opening_count < o->warm_up_requests)
        return;
    if (o->request_count)
        start_slices(t, (double)o->request_count / MOST_SLICES, r->done, r->issued);
    else if (t->opening_count >= t->setup.concurrency && elapsed >= OPENING_S)
        start_slices(t, (double)t->opening_count / elapsed * SLICE_S, r->done, r->issued);
}

static bool is_overdue(const tally *t, double now)
{
    double seconds = 0, count = 0;
    if (t->setup.options->request_count || now - t->last_done < OVERDUE * SLICE_S)
        return false;
    for (size_t i = 0; i < t->closed; i++) {
        seconds += t->slices[i].seconds;
        count++;
    }
    return now - t->last_done > OVERDUE * (count ? seconds / count : t->first_slice_s);
}

void tally_end(tally *t, double ended)
{
    if (t->slice_size && is_overdue(t, ended))
        t->slices[t->closed].seconds = ended - t->last_done;
}

plumb_error *tally_take(tally *t, const timing *request)
{
    const plumb_point_options *o = t->setup.options;
    t->began = t->began ? t->began : request->due;
    if (!t->slice_size && o->request_count && !o->warm_up_requests)
        start_slices(t, (double)o->request_count / MOST_SLICES,
                     t->began - (t->setup.rate ? 1 / t->setup.rate : 0), 0);
    if (!t->slice_size) {
        add_to_opening(t, request);
        return NULL;
    }
    slice *open = &t->slices[t->closed];
    TRY(record(open, request));
    if (o->request_count)
        open->seconds = request->done - t->last_done;
    if (open->count >= t->slice_size || is_overdue(t, request->done))
        close_slice(t, request);
    return NULL;
}

static slice total_of(const tally *t)
{
    slice all = {0};
    for (size_t i = 0; i <= t->closed; i++)
        slice_add(&all, &t->slices[i]);
    return all;
}

plumb_error *tally_take_straggler(tally *t, const timing *request, double ended)
{
    double longest_ms = 0;
    for (size_t i = 0; i < t->closed; i++)
        longest_ms = fmax(longest_ms, t->slices[i].max_ms);
    return (ended - request->due) * 1e3 > longest_ms ? record(&t->slices[t->closed], request)
                                                     : NULL;
}

bool tally_has_enough(const tally *t)
{
    return t->closed >= 3 && total_of(t).count >= (double)t->setup.options->least_requests;
}

/* Only what has been slow from the very start is warm-up. A rule that minimised the variance, as
 * the usual ones do, would take an early stall for it. */
static size_t count_slow_start(const tally *t)
{
    double later[MOST_SLICES];
    size_t half = t->closed / 2, count = 0;
    for (size_t i = half; i < t->closed; i++)
        later[i - half] = mean_of(&t->slices[i]);
    doubles_sort(later, t->closed - half);
    double usual_high = later[(t->closed - half) * 3 / 4];
    while (count < half && t->opening_ms > SLOW * usual_high &&
           t->slices[count].lowest_ms > SLOW * usual_high)
        count++;
    /* The next holds the end of it. */
    return count && count < half ? count + 1 : count;
}

bool tally_trim(tally *t)
{
    size_t count =
        t->closed < LEAST_SLICES || t->setup.options->request_count ? 0 : count_slow_start(t);
    bool moved = t->has_moved || count;
    for (size_t i = 0; i < count; i++) {
        t->warm_up_s += t->slices[i].seconds;
        t->warm_up_max_ms = fmax(t->warm_up_max_ms, t->slices[i].max_ms);
        hdr.hdr_close(t->slices[i].latencies);
    }
    for (size_t i = 0; count && i <= t->closed; i++)
        t->slices[i] = i + count <= t->closed ? t->slices[i + count] : (slice){0};
    t->closed -= count;
    t->has_moved = false;
    return moved;
}

/* The slices as a few long runs. The open one has no end, so it counts only for latency. */
typedef struct {
    size_t count;
    double requests[MOST_BATCHES], sums_ms[MOST_BATCHES];
    double rows[MOST_BATCHES], seconds[MOST_BATCHES], issued[MOST_BATCHES];
} batches;

static size_t batch_of(const tally *t, const batches *b, size_t index)
{
    return index < t->closed ? index * b->count / t->closed : b->count - 1;
}

static batches gather(const tally *t)
{
    batches b = {MAX(MIN(t->closed, MOST_BATCHES), 1)};
    for (size_t i = 0; i <= t->closed; i++) {
        const slice *s = &t->slices[i];
        size_t k = batch_of(t, &b, i);
        b.requests[k] += s->count;
        b.sums_ms[k] += s->sum_ms;
        b.rows[k] += s->seconds > 0 || i < t->closed ? s->count * (double)t->setup.rows : 0;
        b.seconds[k] += s->seconds;
        b.issued[k] += s->issued;
    }
    return b;
}

/* How many requests chance sends in a second is no property of the server. So where they left on
 * time, and it gives the tighter interval, time is told by the requests that were sent. */
static plumb_estimate throughput_of(const tally *t, const batches *b)
{
    plumb_estimate by_clock = interval_of_ratio(b->rows, b->seconds, b->count);
    double nominal[MOST_BATCHES];
    if (t->setup.concurrency || t->setup.replayed || t->setup.options->request_count)
        return by_clock;
    for (size_t k = 0; k < b->count; k++)
        nominal[k] = b->issued[k] / t->setup.rate;
    plumb_estimate by_requests = interval_of_ratio(b->rows, nominal, b->count);
    slice all = total_of(t);
    /* Within a thousandth of the whole. */
    bool on_time = all.late_ms / all.count < all.seconds && !t->slices[t->closed].seconds;
    return on_time && interval_width(by_requests) < interval_width(by_clock) ? by_requests
                                                                             : by_clock;
}

static void count_beyond(struct hdr_histogram *latencies, const int64_t *bounds, size_t batch,
                         double beyond[][MOST_BATCHES])
{
    struct hdr_iter at;
    for (hdr.hdr_iter_recorded_init(&at, latencies); hdr.hdr_iter_next(&at);)
        for (size_t q = 0; q < QUANTILES; q++)
            beyond[q][batch] += at.value > bounds[q] ? (double)at.count : 0;
}

static plumb_error *find_quantiles(const tally *t, const batches *b, plumb_point *out)
{
    const double percents[QUANTILES] = {50, 90, 95, 99, t->setup.options->percentile};
    plumb_estimate *figures[QUANTILES] = {&out->p50_ms, &out->p90_ms, &out->p95_ms, &out->p99_ms,
                                          &out->percentile_ms};
    double beyond[QUANTILES][MOST_BATCHES] = {0}, longest_ms = total_of(t).max_ms;
    int64_t values[QUANTILES];
    struct hdr_histogram *all;
    TRY(histogram_new(&all));
    for (size_t i = 0; i <= t->closed && t->slices[i].count; i++)
        hdr.hdr_add(all, t->slices[i].latencies);
    for (size_t q = 0; q < QUANTILES; q++)
        values[q] = hdr.hdr_value_at_percentile(all, percents[q]);
    for (size_t i = 0; i <= t->closed && t->slices[i].count; i++)
        count_beyond(t->slices[i].latencies, values, batch_of(t, b, i), beyond);
    for (size_t q = 0; q < QUANTILES && percents[q]; q++) {
        double clustering =
            interval_clustering(percents[q] / 100, beyond[q], b->requests, b->count);
        /* A tail that happens to hold no cluster is too short, and cannot show that itself. */
        if (percents[q] > percents[P90])
            clustering = fmax(clustering, interval_clustering(percents[P90] / 100, beyond[P90],
                                                              b->requests, b->count));
        plumb_estimate rank =
            interval_of_rank(percents[q] / 100, (double)all->total_count, clustering);
        int64_t low = hdr.hdr_value_at_percentile(all, 100 * rank.low),
                high = hdr.hdr_value_at_percentile(all, 100 * fmin(rank.high, 1));
        *figures[q] = (plumb_estimate){fmin((double)values[q] * TICK_MS, longest_ms),
                                       (double)hdr.hdr_lowest_equivalent_value(all, low) * TICK_MS,
                                       isinf(rank.high) ? INFINITY : (double)high * TICK_MS};
    }
    hdr.hdr_close(all);
    return NULL;
}

/* A queue that is fed faster than it is served makes each batch wait longer than the one before. */
static bool is_overloaded(const tally *t, const batches *b)
{
    size_t falls = 0, last = b->count - 1;
    for (size_t k = 1; k < b->count; k++)
        falls += b->sums_ms[k] / b->requests[k] <= b->sums_ms[k - 1] / b->requests[k - 1];
    double growth_s = (b->sums_ms[last] / b->requests[last] - b->sums_ms[0] / b->requests[0]) / 1e3;
    return !t->setup.concurrency && falls <= 1 && growth_s > 0.03 * total_of(t).seconds;
}

plumb_error *tally_judge(tally *t, double oldest_s, tally_state *out)
{
    const plumb_point_options *o = t->setup.options;
    *out = TALLY_ROUGH;
    if (t->closed < LEAST_SLICES)
        return NULL;
    batches b = gather(t);
    slice all = total_of(t);
    plumb_point found = {.percentile_ms = interval_of_ratio(b.sums_ms, b.requests, b.count)};
    if (!(interval_width(throughput_of(t, &b)) <= o->stability))
        return NULL;
    if (is_overloaded(t, &b)) {
        *out = TALLY_OVERLOADED;
        return NULL;
    }
    if (oldest_s * 1e3 > 2 * all.max_ms + 1 ||
        all.count < (double)MAX(o->least_requests, LEAST_REQUESTS))
        return NULL;
    if (o->percentile)
        TRY(find_quantiles(t, &b, &found));
    *out = interval_width(found.percentile_ms) <= o->stability ? TALLY_STEADY : TALLY_ROUGH;
    return NULL;
}

plumb_error *tally_finish(tally *t, plumb_point *out, tally_notes *notes)
{
    batches b = gather(t);
    slice all = total_of(t);
    *notes = (tally_notes){all.count ? all.late_ms / all.count : 0, t->warm_up_max_ms};
    out->requests = (uint64_t)all.count;
    out->delayed = (uint64_t)all.delayed;
    out->seconds = all.seconds;
    out->warm_up_s = t->warm_up_s;
    if (!all.count)
        return NULL;
    out->throughput = throughput_of(t, &b);
    out->mean_ms = interval_of_ratio(b.sums_ms, b.requests, b.count);
    out->deviation_ms = sqrt(all.squares / fmax(all.count - 1, 1));
    out->max_ms = all.max_ms;
    out->send_ms = all.send_ms / all.count;
    out->receive_ms = all.receive_ms / all.count;
    out->wait_ms = fmax(mean_of(&all) - notes->late_ms - out->send_ms - out->receive_ms, 0);
    return find_quantiles(t, &b, out);
}
