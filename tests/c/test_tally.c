/* The statistics of a load, on made-up requests whose truth is known, and the simulation against
 * queueing theory. No clock is read. */
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "measure/point.h"
#include "tune/simulate.h"

typedef struct {
    arena pool;
    plumb_point_options options;
    tally *tally;
    plumb_point *point;
    tally_state state;
    unsigned short random[3];
    double rate, due, free_at;
    uint64_t issued;
} queue;

static void queue_open(queue *q, size_t concurrency, double rate, unsigned short seed)
{
    *q = (queue){.random = {seed, (unsigned short)(seed * 7919U), 3}, rate, 100};
    ok(point_options_fill(NULL, &q->options));
    ok(tally_new(&q->pool, &(tally_setup){&q->options, concurrency, rate, 1}, &q->tally));
    ok(point_new(&q->pool, &q->point));
}

static double exponential(queue *q, double mean)
{
    return -mean * log1p(-erand48(q->random));
}

/* One server, first come first served. */
static void queue_serve(queue *q, double gap, double service)
{
    q->due += gap;
    q->free_at = fmax(q->free_at, q->due) + service;
    uint64_t behind = (uint64_t)((q->free_at - q->due) * q->rate);
    ok(tally_take(q->tally,
                  &(timing){q->due, q->due, q->due, q->free_at, q->free_at, ++q->issued + behind}));
    if (q->issued % 16 == 0)
        tally_trim(q->tally);
}

static plumb_point queue_close(queue *q)
{
    tally_notes notes;
    ok(tally_judge(q->tally, 0, &q->state));
    ok(tally_finish(q->tally, q->point, &notes));
    plumb_point found = *q->point;
    arena_free(&q->pool);
    return found;
}

static bool covers(plumb_estimate figure, double truth)
{
    return figure.low <= truth && truth <= figure.high;
}

/* The time in an M/M/1 queue is exponential, and one request's is much like the next one's. */
TEST(intervals_cover_the_truth_of_a_busy_queue)
{
    enum { RUNS = 100 };
    const double rate = 700, mean_ms = 1e3 / (1000 - rate);
    int means = 0, medians = 0, tails = 0, rates = 0;
    for (int run = 0; run < RUNS; run++) {
        queue q;
        queue_open(&q, 0, rate, (unsigned short)run);
        for (int i = 0; i < 7000; i++) {
            double gap = exponential(&q, 1 / rate);
            queue_serve(&q, gap, exponential(&q, 1e-3));
        }
        plumb_point p = queue_close(&q);
        means += covers(p.mean_ms, mean_ms);
        medians += covers(p.p50_ms, mean_ms * log(2));
        tails += covers(p.p99_ms, mean_ms * log(100));
        rates += covers(p.throughput, rate);
        assert_true(q.state != TALLY_OVERLOADED && p.mean_ms.high < 2 * p.mean_ms.low);
    }
    print_message("covered: mean %d, p50 %d, p99 %d, throughput %d\n", means, medians, tails,
                  rates);
    assert_true(means >= 90 && medians >= 90 && tails >= 90 && rates >= 90);
}

TEST(a_slow_start_is_left_out_and_an_early_stall_is_not)
{
    queue q;
    queue_open(&q, 0, 100, 1);
    for (int i = 0; i < 300; i++)
        queue_serve(&q, 0.01, i < 60 ? 0.008 : 0.002);
    plumb_point p = queue_close(&q);
    assert_true(p.warm_up_s > 0.59 && p.warm_up_s < 0.7 && p.max_ms < 2.01 &&
                q.state == TALLY_STEADY);
    queue_open(&q, 0, 100, 1);
    for (int i = 0; i < 2000; i++)
        queue_serve(&q, 0.01, i == 25 ? 1 : 0.002);
    p = queue_close(&q);
    assert_true(p.warm_up_s < 0.2 && p.p99_ms.value > 800 && q.state == TALLY_ROUGH);
}

TEST(a_stall_just_after_a_sound_start_is_no_warm_up)
{
    queue q;
    queue_open(&q, 0, 200, 1);
    for (int i = 0; i < 1000; i++)
        queue_serve(&q, 0.005, i == 18 ? 1 : 0.002);
    assert_true(queue_close(&q).p99_ms.value > 900);
}

TEST(a_collapse_lowers_the_throughput_and_is_not_steady)
{
    queue q;
    queue_open(&q, 1, 0, 1);
    for (int i = 0; i < 753; i++)
        queue_serve(&q, q.free_at ? q.free_at - q.due : 0, i < 750 ? 0.002 : 0.6);
    tally_end(q.tally, q.free_at + 0.5);
    plumb_point p = queue_close(&q);
    assert_true(q.state == TALLY_ROUGH && fabs(p.throughput.value - 703 / 3.7) < 1);
}

TEST(a_rate_beyond_the_server_is_an_overload)
{
    queue q;
    queue_open(&q, 0, 110, 1);
    for (int i = 0; i < 250; i++)
        queue_serve(&q, 1 / 110.0, 0.01);
    plumb_point p = queue_close(&q);
    assert_true(q.state == TALLY_OVERLOADED && fabs(p.throughput.value - 100) < 0.5);
}

TEST(batches_that_end_at_once_leave_the_throughput_exact)
{
    queue q;
    queue_open(&q, 32, 0, 1);
    for (int i = 0; i < 32 * 14; i++)
        queue_serve(&q, i % 32 ? 0 : 0.16, i % 32 ? 0 : 0.16);
    plumb_point p = queue_close(&q);
    assert_true(fabs(p.throughput.low - 200) < 1e-6 && q.state == TALLY_STEADY);
    assert_true(fabs(p.p99_ms.value - 160) < 0.2 && p.deviation_ms < 1e-6);
}

TEST(a_tail_from_few_requests_has_no_upper_end)
{
    for (int count = 300; count <= 1500; count += 1200) {
        queue q;
        queue_open(&q, 0, 100, 1);
        for (int i = 0; i < count; i++)
            queue_serve(&q, 0.01, 0.001 + 0.001 * erand48(q.random));
        assert_true((bool)isinf(queue_close(&q).p99_ms.high) == (count == 300));
    }
}

TEST(a_request_that_hangs_at_the_end_counts)
{
    queue q;
    queue_open(&q, 1, 0, 1);
    for (int i = 0; i < 300; i++)
        queue_serve(&q, 0.01, 0.01);
    ok(tally_judge(q.tally, 1, &q.state));
    assert_true(q.state == TALLY_ROUGH);
    double due = q.free_at, done = due + 5;
    ok(tally_take_straggler(q.tally, &(timing){due, due, due, done, done}, due + 1));
    assert_true(fabs(queue_close(&q).max_ms - 5000) < 1e-3);
}

static forecast forecast_of(plumb_stage_config config, load_kind kind, double level)
{
    batch_cost costs[] = {{1, 0.010, 0.010}, {8, 0.024, 0.024}};
    const cost_curve curve = {.crowd = 1, .costs = {costs, 2}};
    const endpoint way = {.route = {&(visit){0}, 1}};
    forecast found;
    ok(simulate(&(simulated_stage){&config, &curve}, 1,
                &(simulated_load){&way, kind, level, 1, 1e-5}, 1, &found));
    return found;
}

TEST(the_simulation_agrees_with_queueing_theory)
{
    const plumb_stage_config plain = {.threads = 1, 1, 1}, waits = {.threads = 1, 1, 8, 2000},
                             eager = {.threads = 1, 1, 8};
    forecast f = forecast_of(plain, LOAD_CLOSED, 4);
    assert_true(fabs(f.throughput - 100) < 2 && fabs(f.mean_s - 0.04) < 0.001);
    /* Pollaczek and Khinchine, at half load. */
    assert_true(fabs(forecast_of(plain, LOAD_POISSON, 50).mean_s - 0.015) < 0.0015);
    assert_true(forecast_of(plain, LOAD_CONSTANT, 110).overloaded);
    assert_false(forecast_of(plain, LOAD_CONSTANT, 90).overloaded);
    /* Without a delay the first caller to come back leaves alone, and the other seven follow. */
    assert_true(fabs(forecast_of(waits, LOAD_CLOSED, 8).throughput - 8 / 0.024) < 10);
    assert_true(fabs(forecast_of(eager, LOAD_CLOSED, 8).throughput - 8 / 0.032) < 10);
}

RUN_TESTS(cmocka_unit_test(intervals_cover_the_truth_of_a_busy_queue),
          cmocka_unit_test(a_slow_start_is_left_out_and_an_early_stall_is_not),
          cmocka_unit_test(a_stall_just_after_a_sound_start_is_no_warm_up),
          cmocka_unit_test(a_collapse_lowers_the_throughput_and_is_not_steady),
          cmocka_unit_test(a_rate_beyond_the_server_is_an_overload),
          cmocka_unit_test(batches_that_end_at_once_leave_the_throughput_exact),
          cmocka_unit_test(a_tail_from_few_requests_has_no_upper_end),
          cmocka_unit_test(a_request_that_hangs_at_the_end_counts),
          cmocka_unit_test(the_simulation_agrees_with_queueing_theory))
