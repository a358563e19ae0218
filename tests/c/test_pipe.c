/* Pipes, through the shared library. These also run under ThreadSanitizer. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "check.h"

#define SETTINGS(...) \
    .settings = (plumb_pipe_setting[]){__VA_ARGS__}, \
    .setting_count = sizeof((plumb_pipe_setting[]){__VA_ARGS__}) / sizeof(plumb_pipe_setting)

/* cmocka's own checks are for one thread. */
#define SURE(condition) ((condition) ? (void)0 : (print_error("not so: %s\n", #condition), abort()))

enum { THREADS = 8, LISTED = 5, SOFT = 13, HARD = 17, ALONE = 19, HASTY = 23 };

typedef struct {
    atomic_int users;
} negator;

static plumb_error *negator_open(void *context, plumb_stage_setup *setup, void **instance)
{
    (void)context;
    setup->max = strtoul(plumb_stage_option(setup, "width"), NULL, 10);
    *instance = calloc(1, sizeof(negator));
    return NULL;
}

/* Some numbers fail softly, some fail their whole batch, and some only themselves. */
static plumb_error *negator_run(void *instance, plumb_request *const *requests, size_t count)
{
    negator *self = instance;
    plumb_error *err = NULL;
    SURE(self->users++ == 0);
    for (size_t i = 0; i < count && !err; i++) {
        int64_t n = plumb_value_integer(plumb_request_get(requests[i], "data"));
        if (n % HARD == 0)
            err = plumb_error_new(PLUMB_RUNTIME, "hard");
        else if (n % ALONE == 0)
            plumb_request_fail(requests[i], plumb_error_new(PLUMB_INVALID, "alone"));
        else if (n % SOFT != 0)
            err = plumb_request_set(requests[i], "result", plumb_value_of_integer(-n));
    }
    self->users--;
    return err;
}

static const plumb_stage negate = {
    sizeof negate, "Negate",   (const char *const[]){"width", NULL}, NULL, negator_open,
    free,          negator_run};

static plumb_pipe *open_graph(void)
{
    const plumb_stage *stages[] = {&negate};
    plumb_pipe_options options = {
        sizeof options,
        SETTINGS({NULL, "batching_timeout", "0.2"}, {NULL, "queue_size", "24"},
                 {"in", "backend", "Negate"}, {"in", "width", "4&1"}, {"in", "instance_num", "2&1"},
                 {"in", "next", "left,right"}, {"left", "max", "3"}, {"left", "next", "out"},
                 {"right", "next", "left.2"}, {"left.2", "next", "out"},
                 {"out", "map", "left[result:data],left.2[result:twin]"}),
        .stages = stages, .stage_count = 1};
    plumb_pipe *pipe;
    ok(plumb_pipe_open(&options, &pipe));
    return pipe;
}

typedef struct {
    plumb_pipe *pipe;
    int64_t count;
    atomic_int_least64_t next, answered, released, refused;
    atomic_uchar *answers;
} crowd;

static void count_release(void *c)
{
    ((crowd *)c)->released++;
}

static plumb_request *request_for(crowd *c, int64_t n)
{
    plumb_request *request;
    ok(plumb_request_new(&request));
    ok(plumb_request_set(request, "data",
                         plumb_value_attach(plumb_value_of_integer(n), c, count_release)));
    ok(plumb_request_set(request, "result", plumb_value_of_text("old")));
    if (n % HASTY == 0)
        ok(plumb_request_set(request, "deadline_ms", plumb_value_of_real(0.01)));
    return request;
}

static void judge(void *context, plumb_request *request)
{
    crowd *c = context;
    int64_t n = plumb_value_integer(plumb_request_get(request, "data"));
    const plumb_value *result = plumb_request_get(request, "result");
    const plumb_error *err = plumb_request_error(request);
    plumb_code code = err ? plumb_error_code(err) : 0;
    SURE(c->answers[n]++ == 0);
    SURE(!result == (plumb_request_get(request, "error") != NULL));
    if (code == PLUMB_STOPPED)
        c->refused++;
    else if (code == PLUMB_TIMED_OUT)
        SURE(n % HASTY == 0 && !result);
    else if (n % HARD == 0 || n % ALONE == 0)
        SURE(code == (n % HARD ? PLUMB_INVALID : PLUMB_RUNTIME) && !result);
    else if (n % SOFT == 0)
        SURE(!err && !result);
    else
        SURE(!err && plumb_value_integer(result) == -n &&
             plumb_value_integer(plumb_request_get(request, "twin")) == -n);
    plumb_request_free(request);
    c->answered++;
}

static void submit(crowd *c, plumb_request *request)
{
    for (plumb_error *err; (err = plumb_pipe_submit(c->pipe, request, judge, c)); sched_yield()) {
        bool busy = plumb_error_code(err) == PLUMB_BUSY;
        plumb_error_free(err);
        if (!busy) {
            judge(c, request);
            return;
        }
    }
}

/* In turn as one list, one by one, and without waiting. */
static void *send_some(void *argument)
{
    crowd *c = argument;
    plumb_request *requests[LISTED];
    for (int64_t first; (first = atomic_fetch_add(&c->next, LISTED)) < c->count;) {
        int64_t way = first / LISTED % 3;
        for (int i = 0; i < LISTED; i++)
            requests[i] = request_for(c, first + i);
        if (way == 0)
            plumb_error_free(plumb_pipe_call(c->pipe, requests, LISTED));
        for (int i = 0; i < LISTED; i++) {
            if (way == 1)
                plumb_error_free(plumb_pipe_call(c->pipe, &requests[i], 1));
            if (way == 2)
                submit(c, requests[i]);
            else
                judge(c, requests[i]);
        }
    }
    return NULL;
}

/* Closes the pipe once that many are answered, and returns how many it then refused. */
static int64_t send_all(int64_t count, int64_t close_after)
{
    crowd c = {open_graph(), count, .answers = calloc((size_t)count, sizeof *c.answers)};
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, send_some, &c), 0);
    if (close_after < count) {
        while (c.answered < close_after)
            sched_yield();
        ok(plumb_pipe_close(c.pipe));
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    plumb_pipe_free(c.pipe);
    assert_int_equal(c.answered, count);
    assert_int_equal(c.released, count);
    free((void *)c.answers);
    return c.refused;
}

TEST(each_of_a_million_mixed_requests_gets_exactly_its_own_answer)
{
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    const int64_t count = 100000;
#else
    const int64_t count = 1000000;
#endif
    assert_int_equal(send_all(count, count), 0);
}

TEST(closing_with_calls_in_flight_answers_or_refuses_each)
{
    int64_t refusals = 0;
    for (int64_t round = 0; round < 60; round++)
        refusals += send_all(2000, 7 * round);
    assert_true(refusals > 0);
}

typedef struct {
    atomic_bool entered, open;
    atomic_int runs;
} gate;

static plumb_error *gate_run(void *instance, plumb_request *const *requests, size_t count)
{
    gate *g = instance;
    for (g->entered = true; !g->open;)
        sched_yield();
    g->runs += (int)count;
    for (size_t i = 0; i < count; i++)
        PLUMB_TRY(plumb_request_set(requests[i], "result", plumb_value_of_integer(1)));
    return NULL;
}

static bool gate_is_entered(void *g)
{
    return ((gate *)g)->entered;
}

static void note_answer(void *answered, plumb_request *request)
{
    *(atomic_bool *)answered = plumb_request_get(request, "result") != NULL;
}

TEST(a_caller_that_gives_up_can_free_its_requests_at_once)
{
    gate g = {0};
    crowd c = {0};
    atomic_bool answered = false;
    const plumb_stage *stages[] = {
        &(plumb_stage){sizeof(plumb_stage), "Gate", NULL, &g, .run = gate_run}};
    plumb_pipe_options options = {sizeof options,
                                  SETTINGS({NULL, "backend", "Gate"}, {NULL, "queue_size", "2"}),
                                  .stages = stages, .stage_count = 1};
    plumb_request *other = request_for(&c, 1), *requests[LISTED];
    ok(plumb_pipe_open(&options, &c.pipe));
    ok(plumb_pipe_submit(c.pipe, other, note_answer, &answered));
    for (int i = 0; i < LISTED; i++)
        requests[i] = request_for(&c, 2 + i);
    refused(plumb_pipe_call_unless(c.pipe, requests, LISTED, gate_is_entered, &g), PLUMB_STOPPED,
            "5 of 5 requests");
    for (int i = 0; i < LISTED; i++) {
        assert_null(plumb_request_get(requests[i], "result"));
        plumb_request_free(requests[i]);
    }
    g.open = true;
    plumb_pipe_free(c.pipe);
    plumb_request_free(other);
    assert_true(answered);
    assert_int_equal(g.runs, 1);
    assert_int_equal(c.released, LISTED + 1);
}

typedef struct {
    plumb_pipe *pipe;
    atomic_int left;
} relay;

static void submit_again(void *context, plumb_request *request)
{
    relay *r = context;
    SURE(plumb_request_get(request, "result") != NULL);
    plumb_error *errors[] = {plumb_pipe_call(r->pipe, &request, 1), plumb_pipe_close(r->pipe)};
    for (size_t i = 0; i < 2; i++) {
        SURE(errors[i] && strstr(plumb_error_message(errors[i]), "callback"));
        plumb_error_free(errors[i]);
    }
    if (--r->left)
        ok(plumb_pipe_submit(r->pipe, request, submit_again, r));
    else
        plumb_request_free(request);
}

TEST(a_callback_may_submit_and_may_not_wait)
{
    relay r = {open_graph(), 100};
    plumb_request *request;
    ok(plumb_request_new(&request));
    ok(plumb_request_set(request, "data", plumb_value_of_integer(1)));
    ok(plumb_pipe_submit(r.pipe, request, submit_again, &r));
    while (r.left)
        sched_yield();
    ok(plumb_pipe_close(r.pipe));
    uint64_t sizes[8];
    plumb_node_stats stats = {sizeof stats, sizes, 8};
    ok(plumb_pipe_stats(r.pipe, 1, &stats));
    assert_string_equal(stats.node, "left");
    assert_int_equal(stats.requests, 200);
    assert_int_equal(sizes[1] + 2 * sizes[2], 200);
    assert_int_equal(sizes[7], 0);
    refused(plumb_pipe_stats(r.pipe, plumb_pipe_node_count(r.pipe), &stats), PLUMB_NOT_FOUND, "4");
    plumb_pipe_free(r.pipe);
}

static void *classify(void *pipe)
{
    static const float blank[64];
    for (int i = 0; i < 20; i++) {
        plumb_request *request;
        plumb_tensor *image;
        ok(plumb_request_new(&request));
        ok(plumb_tensor_wrap(PLUMB_FLOAT32, 3, (int64_t[]){1, 8, 8}, blank, NULL, NULL, &image));
        ok(plumb_request_set(request, "data", plumb_value_of_tensor(image)));
        plumb_tensor_free(image);
        ok(plumb_pipe_call(pipe, &request, 1));
        const plumb_tensor *scores = plumb_value_tensor(plumb_request_get(request, "result"));
        SURE(plumb_tensor_dims(scores)[0] == 1 && plumb_tensor_count(scores) == 10);
        plumb_request_free(request);
    }
    return NULL;
}

TEST(threads_share_a_model_and_lend_it_their_memory)
{
    plumb_pipe_options options = {sizeof options,
                                  SETTINGS({NULL, "model", DIGITS}, {NULL, "runner", "cpu"},
                                           {NULL, "threads", "1"}, {NULL, "max", "4"},
                                           {NULL, "instance_num", "2"})};
    pthread_t threads[THREADS];
    plumb_pipe *pipe;
    ok(plumb_pipe_open(&options, &pipe));
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, classify, pipe), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    plumb_pipe_free(pipe);
}

RUN_TESTS(cmocka_unit_test(each_of_a_million_mixed_requests_gets_exactly_its_own_answer),
          cmocka_unit_test(closing_with_calls_in_flight_answers_or_refuses_each),
          cmocka_unit_test(a_caller_that_gives_up_can_free_its_requests_at_once),
          cmocka_unit_test(a_callback_may_submit_and_may_not_wait),
          cmocka_unit_test(threads_share_a_model_and_lend_it_their_memory))
