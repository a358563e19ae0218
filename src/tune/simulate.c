/* Batches leave their queues by the server's rule, and those that run at one time share the cores
 * and the GPU. Reading requests is one more stage, which is why callers that were answered together
 * do not come back together. */
#include "tune/simulate.h"

#include <math.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "measure/interval.h"

enum { LEAST_CLOSED = 240, LEAST_OPEN = 1200, TURNS = 8, MOST_REQUESTS = 100000 };

#define JITTER 0.06      /* A run takes up to this share more or less than its probe. */
#define HANDOVER_S 15e-6 /* Of a batch to its instance and back. */
#define SOON 1e-12

typedef struct request request;

typedef struct job {
    struct job *next;
    request *request;
    size_t visit; /* The last, past the route's, is being read. */
    size_t waits_for;
    double queued_at;
} job;

struct request {
    request *next;
    struct source *from;
    double due;
    size_t left;
    job *jobs;
};

typedef struct source {
    const simulated_load *load;
    double next_due, began, ended;
    size_t skipped, wanted;
    LIST(double) latencies;
    request *spare, *travelling, *last_sent;
} source;

typedef struct {
    simulated_stage model;
    job *first, *last;
    size_t queued_rows;
    int busy;
} station;

typedef struct {
    station *at;
    job *jobs;
    size_t rows;
    double extra_s, luck;
    double left, speed; /* As shares of the whole run. */
} run;

typedef struct {
    arena pool;
    station *stations; /* The last reads requests. */
    size_t station_count;
    source *sources;
    size_t source_count, answered;
    LIST(run) runs;
    double now, cores;
    unsigned short random[3];
} world;

double curve_seconds(const cost_curve *curve, size_t rows, int busy)
{
    const batch_cost *above = curve->costs.items, *last = above + curve->costs.count - 1;
    while (above < last && above->rows < rows)
        above++;
    double alone = above->alone_s, crowded = above->crowded_s;
    if (rows > above->rows) {
        alone *= (double)rows / (double)above->rows;
        crowded *= (double)rows / (double)above->rows;
    } else if (rows < above->rows) {
        double back = (double)(above->rows - rows) / (double)(above->rows - above[-1].rows);
        alone += back * (above[-1].alone_s - alone);
        crowded += back * (above[-1].crowded_s - crowded);
    }
    if (busy >= curve->crowd)
        return curve->on_gpu ? crowded * busy / curve->crowd : crowded;
    return alone + (crowded - alone) * (busy - 1) / (curve->crowd - 1);
}

static void enqueue(world *w, job *j)
{
    const endpoint *e = j->request->from->load->endpoint;
    station *at = &w->stations[j->visit < e->route.count ? e->route.items[j->visit].stage
                                                         : w->station_count - 1];
    j->next = NULL;
    j->queued_at = w->now;
    *(at->first ? &at->last->next : &at->first) = j;
    at->last = j;
    at->queued_rows += j->request->from->load->rows;
}

static plumb_error *arrive(world *w, source *from)
{
    const endpoint *e = from->load->endpoint;
    request *r = from->spare;
    if (r) {
        from->spare = r->next;
    } else {
        TRY(ARENA_NEW(&w->pool, r, 1));
        TRY(ARENA_NEW(&w->pool, r->jobs, e->route.count + 1));
    }
    *r = (request){NULL, from, w->now, e->route.count + 1, r->jobs};
    for (size_t i = 0; i <= e->route.count; i++)
        r->jobs[i] =
            (job){NULL, r, i, i < e->route.count ? MAX(e->route.items[i].after.count, 1) : 0};
    *(from->travelling ? &from->last_sent->next : &from->travelling) = r;
    from->last_sent = r;
    return NULL;
}

static plumb_error *answer(world *w, request *r)
{
    source *from = r->from;
    if (from->skipped) {
        from->skipped--;
        from->began = w->now;
    } else {
        TRY(LIST_ADD(&w->pool, &from->latencies, w->now - r->due));
        from->ended = w->now;
    }
    w->answered++;
    r->next = from->spare;
    from->spare = r;
    return from->load->kind == LOAD_CLOSED ? arrive(w, from) : NULL;
}

static plumb_error *pass_on(world *w, const job *done)
{
    request *r = done->request;
    const endpoint *e = r->from->load->endpoint;
    for (size_t i = 0; i < e->route.count; i++) {
        const visit *v = &e->route.items[i];
        size_t met = !v->after.count && done->visit == e->route.count;
        for (size_t k = 0; k < v->after.count; k++)
            met += v->after.items[k] == done->visit;
        if (met && !(r->jobs[i].waits_for -= met))
            enqueue(w, &r->jobs[i]);
    }
    return --r->left ? NULL : answer(w, r);
}

/* Lowers *next to when a batch that is waiting for more will leave. */
static plumb_error *dispatch(world *w, station *at, double *next)
{
    const plumb_stage_config *c = at->model.config;
    size_t most = (size_t)MAX(c->max_batch_size, 1);
    while (at->first && at->busy < c->instances) {
        double due = at->first->queued_at + c->max_queue_delay_us / 1e6;
        if (at->queued_rows < most && due > w->now + SOON) {
            *next = fmin(*next, due);
            break;
        }
        run batch = {at, .luck = 1 + JITTER * (2 * erand48(w->random) - 1), 1};
        for (job *j, **end = &batch.jobs; (j = at->first); end = &j->next) {
            const simulated_load *load = j->request->from->load;
            if (batch.rows && batch.rows + load->rows > most)
                break;
            at->first = j->next;
            j->next = NULL;
            *end = j;
            batch.rows += load->rows;
            batch.extra_s +=
                at == &w->stations[w->station_count - 1] ? load->reading_s : at->model.extra_s;
        }
        at->queued_rows -= batch.rows;
        at->busy++;
        TRY(LIST_ADD(&w->pool, &w->runs, batch));
    }
    return NULL;
}

static void set_speeds(world *w, double *next)
{
    double threads = 0, on_gpu = 0;
    for (const station *s = w->stations; s < w->stations + w->station_count; s++) {
        const plumb_stage_config *c = s->model.config;
        threads += s->busy * (c->on_gpu ? 1 : MAX(c->threads, 1));
        on_gpu += c->on_gpu && s->busy;
    }
    for (run *r = w->runs.items; r < w->runs.items + w->runs.count; r++) {
        const simulated_stage *m = &r->at->model;
        double model_s = m->curve ? curve_seconds(m->curve, r->rows, r->at->busy) + HANDOVER_S : 0;
        double crowding = fmax(threads / w->cores, 1);
        double whole = model_s * (m->config->on_gpu ? on_gpu : crowding) + r->extra_s * crowding;
        r->speed = 1 / fmax(whole * r->luck, 1e-7);
        *next = fmin(*next, w->now + r->left / r->speed);
    }
}

static plumb_error *advance(world *w, double until)
{
    double passed = until - w->now;
    w->now = until;
    for (size_t i = 0; i < w->runs.count;) {
        run *r = &w->runs.items[i];
        if ((r->left -= passed * r->speed) > (SOON + until * 1e-15) * r->speed) {
            i++;
            continue;
        }
        r->at->busy--;
        for (job *j = r->jobs, *next; j; j = next) {
            next = j->next;
            TRY(pass_on(w, j));
        }
        *r = w->runs.items[--w->runs.count];
    }
    for (source *s = w->sources; s < w->sources + w->source_count; s++) {
        for (request *r; (r = s->travelling) && r->due + s->load->travel_s <= until;
             s->travelling = r->next)
            enqueue(w, &r->jobs[s->load->endpoint->route.count]);
        if (s->next_due > until)
            continue;
        TRY(arrive(w, s));
        s->next_due +=
            (s->load->kind == LOAD_POISSON ? -log1p(-erand48(w->random)) : 1) / s->load->level;
    }
    return NULL;
}

/* Beside a far faster load, a slow one makes do with fewer requests. */
static plumb_error *run_world(world *w)
{
    for (size_t events = 0, wanting = 1;
         wanting && events < 20 * (size_t)MOST_REQUESTS && w->answered < MOST_REQUESTS; events++) {
        double next = INFINITY;
        wanting = 0;
        for (const source *s = w->sources; s < w->sources + w->source_count; s++) {
            next = fmin(next, s->next_due);
            next = s->travelling ? fmin(next, s->travelling->due + s->load->travel_s) : next;
            wanting +=
                s->latencies.count < (w->answered > 8 * s->wanted ? s->wanted / 8 : s->wanted);
        }
        for (size_t i = 0; i < w->station_count; i++)
            TRY(dispatch(w, &w->stations[i], &next));
        set_speeds(w, &next);
        TRY(advance(w, next));
    }
    return NULL;
}

static forecast conclude(const source *s)
{
    double *all = s->latencies.items, sum = 0, early = 0;
    size_t count = s->latencies.count;
    if (count < 2)
        return (forecast){SOON, 1 / SOON, 1 / SOON, 1 / SOON, 1 / SOON, 1 / SOON, true};
    for (size_t i = 0; i < count; i++) {
        sum += all[i];
        early += i < count / 2 ? all[i] : 0;
    }
    /* Little's law has no error at the ends of the run. */
    double mean = sum / (double)count, rate = s->load->level / mean;
    bool overloaded = s->load->kind != LOAD_CLOSED &&
                      (sum - 2 * early) / (double)count > 0.005 * (s->ended - s->began);
    if (s->load->kind != LOAD_CLOSED)
        rate = overloaded ? (double)count / (s->ended - s->began) : s->load->level;
    doubles_sort(all, count);
    return (forecast){rate * (double)s->load->rows,
                      mean,
                      all[count / 2],
                      all[count * 90 / 100],
                      all[count * 95 / 100],
                      all[count * 99 / 100],
                      overloaded};
}

static plumb_error *populate(world *w, const simulated_stage *stages, const simulated_load *loads)
{
    static const plumb_stage_config reading = {.instances = 1, .max_batch_size = 1};
    TRY(ARENA_NEW(&w->pool, w->stations, w->station_count));
    TRY(ARENA_NEW(&w->pool, w->sources, w->source_count));
    for (size_t i = 0; i < w->station_count; i++)
        w->stations[i].model = i + 1 < w->station_count ? stages[i] : (simulated_stage){&reading};
    for (size_t i = 0; i < w->source_count; i++) {
        size_t callers = loads[i].kind == LOAD_CLOSED ? (size_t)loads[i].level : 0;
        w->sources[i] = (source){&loads[i], callers ? INFINITY : 0,
                                 .skipped = callers ? 2 * callers : LEAST_OPEN / 10,
                                 callers ? MAX(TURNS * callers, LEAST_CLOSED) : LEAST_OPEN};
        while (callers--)
            TRY(arrive(w, &w->sources[i]));
    }
    return NULL;
}

plumb_error *simulate(const simulated_stage *stages, size_t stage_count,
                      const simulated_load *loads, size_t load_count, forecast *out)
{
    world w = {.station_count = stage_count + 1,
               .source_count = load_count,
               .cores = parallel_cores(),
               .random = {0x330e, 0xabcd, 0x1234}};
    plumb_error *err = populate(&w, stages, loads);
    err = err ? err : run_world(&w);
    for (size_t i = 0; !err && i < load_count; i++)
        out[i] = conclude(&w.sources[i]);
    arena_free(&w.pool);
    return err;
}
