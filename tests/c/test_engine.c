/* Engines through the C API: the caller's buffers, and executions side by side. */
#include <pthread.h>

#include "base/fault.h"
#include "check.h"

enum { MOST = 16, PIXELS = 64, CLASSES = 10, THREADS = 4 };

typedef struct {
    plumb_execution *execution;
    float pixels[MOST * PIXELS], scores[MOST * CLASSES];
    plumb_buffer input, output;
} caller;

static plumb_model *model;

static plumb_engine *build(void)
{
    const plumb_input_shape largest = {NULL, 4, (int64_t[]){MOST, 1, 8, 8}};
    plumb_engine *engine;
    ok(plumb_model_load(DIGITS, NULL, &model));
    plumb_engine_options options = {sizeof options, .threads = 1,
                                    &(plumb_profile){.max = {&largest, 1}}, 1};
    ok(plumb_engine_build(model, &options, &engine));
    return engine;
}

static void start(plumb_engine *engine, uint64_t seed, caller *c)
{
    ok(plumb_execution_new(engine, &c->execution));
    for (size_t i = 0; i < sizeof c->pixels / sizeof *c->pixels; i++)
        c->pixels[i] = (float)(next_random(&seed) % 100) / 100;
    c->output = (plumb_buffer){plumb_model_outputs(model).items[0], PLUMB_FLOAT32, c->scores,
                               sizeof c->scores};
}

static void set_batch(caller *c, int64_t batch)
{
    c->input = (plumb_buffer){plumb_model_inputs(model).items[0],
                              PLUMB_FLOAT32,
                              c->pixels,
                              (size_t)batch * PIXELS * sizeof(float),
                              4,
                              {batch, 1, 8, 8}};
}

static plumb_error *run(caller *c)
{
    return plumb_execution_run_buffers(c->execution, &c->input, 1, &c->output, 1);
}

static void finish(plumb_engine *engine, caller *callers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        plumb_execution_free(callers[i].execution);
    plumb_engine_free(engine);
    plumb_model_free(model);
}

TEST(buffers_get_the_references_answers)
{
    plumb_tensors *inputs, *outputs;
    plumb_context *context;
    plumb_runner *reference;
    plumb_tensor *tensor;
    const float *expected;
    caller c;
    plumb_engine *engine = build();
    start(engine, 1, &c);
    set_batch(&c, 3);
    ok(run(&c));
    assert_true(c.output.rank == 2 && c.output.dims[0] == 3 && c.output.dims[1] == CLASSES);
    ok(plumb_tensor_new(PLUMB_FLOAT32, 4, c.input.dims, c.pixels, &tensor));
    ok(plumb_tensors_new(&inputs));
    ok(plumb_tensors_set(inputs, c.input.name, tensor));
    ok(plumb_runner_open("ref", model, NULL, &reference));
    ok(plumb_context_new(reference, &context));
    ok(plumb_context_run(context, inputs, &outputs));
    ok(plumb_tensor_data(plumb_tensors_at(outputs, 0), (const void **)&expected));
    for (int i = 0; i < 3 * CLASSES; i++)
        assert_float_equal(c.scores[i], expected[i], 1e-4);
    plumb_tensors_free(outputs);
    plumb_tensors_free(inputs);
    plumb_tensor_free(tensor);
    plumb_context_free(context);
    plumb_runner_free(reference);
    finish(engine, &c, 1);
}

TEST(a_run_at_shapes_met_before_allocates_nothing)
{
    caller c;
    plumb_engine *engine = build();
    start(engine, 1, &c);
    for (int round = 0; round < 2; round++) {
        if (round)
            fault_arm(FAULT_ALLOC, 1);
        for (int64_t batch = 1; batch <= MOST; batch += 5) {
            set_batch(&c, batch);
            ok(run(&c));
        }
    }
    assert_false(fault_disarm(FAULT_ALLOC));
    finish(engine, &c, 1);
}

TEST(a_wrong_buffer_is_refused_by_name)
{
    caller c;
    plumb_engine *engine = build();
    start(engine, 1, &c);
    set_batch(&c, 2);
    c.input.size--;
    refused(run(&c), PLUMB_INVALID, "its buffer holds 511 bytes");
    set_batch(&c, 2);
    c.input.dtype = PLUMB_INT32;
    refused(run(&c), PLUMB_INVALID, "it is fed int32");
    set_batch(&c, 2);
    c.input.name = "nobody";
    refused(run(&c), PLUMB_INVALID, "'nobody'");
    refused(plumb_execution_run_buffers(c.execution, NULL, 0, &c.output, 1), PLUMB_INVALID,
            "has no buffer");
    set_batch(&c, MOST + 1);
    refused(run(&c), PLUMB_INVALID, "outside every profile");
    set_batch(&c, 2);
    c.output.size = 79;
    refused(run(&c), PLUMB_INVALID, c.output.name);
    c.output.size = 80;
    c.output.dtype = PLUMB_INT32;
    refused(run(&c), PLUMB_INVALID, "80 bytes of int32, and the output is float32 (2, 10)");
    c.output.dtype = PLUMB_FLOAT32;
    ok(run(&c));
    finish(engine, &c, 1);
}

static void *run_every_batch(void *state)
{
    for (int64_t step = 0; step < (int64_t)10 * MOST; step++) {
        set_batch(state, step % MOST + 1);
        ok(run(state));
    }
    return NULL;
}

TEST(executions_run_side_by_side_on_one_engine)
{
    static caller callers[THREADS + 1];
    pthread_t threads[THREADS];
    plumb_engine *engine = build();
    for (int i = 0; i < THREADS; i++) {
        start(engine, (uint64_t)i, &callers[i]);
        assert_int_equal(pthread_create(&threads[i], NULL, run_every_batch, &callers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        caller *alone = &callers[THREADS];
        plumb_execution_free(alone->execution);
        start(engine, (uint64_t)i, alone);
        set_batch(alone, MOST);
        ok(run(alone));
        assert_memory_equal(alone->scores, callers[i].scores, sizeof alone->scores);
    }
    finish(engine, callers, THREADS + 1);
}

TEST(a_saved_engine_loads_with_its_tactics)
{
    plumb_engine *engine = build(), *loaded;
    size_t count = 0;
    ok(plumb_engine_save(engine, "digits.plumb"));
    ok(plumb_engine_load("digits.plumb", NULL, &loaded));
    for (const plumb_engine_layer *l; (l = plumb_engine_layer_at(engine, 0, count)); count++) {
        const plumb_engine_layer *again = plumb_engine_layer_at(loaded, 0, count);
        assert_string_equal(again->name, l->name);
        assert_true(again->tactic == l->tactic && again->seconds == l->seconds);
    }
    assert_true(count > 2 && !plumb_engine_layer_at(loaded, 1, 0));
    plumb_engine_free(loaded);
    refused(plumb_engine_load(DIGITS, NULL, &loaded), PLUMB_INVALID, "no engine");
    finish(engine, NULL, 0);
}

RUN_TESTS(cmocka_unit_test(buffers_get_the_references_answers),
          cmocka_unit_test(a_run_at_shapes_met_before_allocates_nothing),
          cmocka_unit_test(a_wrong_buffer_is_refused_by_name),
          cmocka_unit_test(executions_run_side_by_side_on_one_engine),
          cmocka_unit_test(a_saved_engine_loads_with_its_tactics))
