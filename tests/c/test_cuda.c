/* Device buffers, and engines on them. DEVICE is "gpu" or "simulated". */
#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "check.h"

enum { BATCH = 4, PIXELS = 64, CLASSES = 10, THREADS = 4 };

static const int64_t images[] = {BATCH, 1, 8, 8}, classes[] = {BATCH, CLASSES};
static plumb_model *model;

static bool is_simulated(void)
{
    const char *device = getenv("DEVICE");
    return device && strcmp(device, "simulated") == 0;
}

static plumb_engine *build(void)
{
    const plumb_input_shape largest = {NULL, 4, images};
    const plumb_option own = {"tactic_sources", "none"};
    plumb_engine *engine;
    ok(plumb_model_load(DIGITS, NULL, &model));
    plumb_engine_options options = {sizeof options,
                                    "cuda",
                                    &own,
                                    is_simulated(),
                                    .profiles = &(plumb_profile){.opt = {&largest, 1}},
                                    1};
    ok(plumb_engine_build(model, &options, &engine));
    return engine;
}

typedef struct {
    plumb_execution *execution;
    float pixels[BATCH * PIXELS], expected[BATCH * CLASSES];
    plumb_buffer input, output;
} caller;

static plumb_buffer on_host(const plumb_device_buffer *like, void *data)
{
    plumb_buffer host = plumb_device_buffer_view(like);
    host.data = data;
    return host;
}

/* What it expects comes from a run on the host's buffers. */
static void start(plumb_engine *engine, uint64_t seed, caller *c)
{
    *c = (caller){.input.name = plumb_model_inputs(model).items[0],
                  .output.name = plumb_model_outputs(model).items[0]};
    for (size_t i = 0; i < sizeof c->pixels / sizeof *c->pixels; i++)
        c->pixels[i] = (float)(next_random(&seed) % 100) / 100;
    ok(plumb_execution_new(engine, &c->execution));
    ok(plumb_device_buffer_new("cuda", PLUMB_FLOAT32, 4, images, &c->input.on_device));
    ok(plumb_device_buffer_new("cuda:0", PLUMB_FLOAT32, 2, classes, &c->output.on_device));
    plumb_buffer in = on_host(c->input.on_device, c->pixels),
                 out = on_host(c->output.on_device, c->expected);
    ok(plumb_device_buffer_upload(c->input.on_device, &in));
    in.name = c->input.name;
    out.name = c->output.name;
    ok(plumb_execution_run_buffers(c->execution, &in, 1, &out, 1));
}

static plumb_error *run(caller *c)
{
    return plumb_execution_run_buffers(c->execution, &c->input, 1, &c->output, 1);
}

static bool has_expected(const caller *c)
{
    float found[BATCH * CLASSES];
    plumb_buffer out = on_host(c->output.on_device, found);
    ok(plumb_device_buffer_download(c->output.on_device, &out));
    return memcmp((const void *)found, (const void *)c->expected, sizeof found) == 0;
}

static void finish(plumb_engine *engine, caller *callers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        plumb_execution_free(callers[i].execution);
        plumb_device_buffer_free(callers[i].input.on_device);
        plumb_device_buffer_free(callers[i].output.on_device);
    }
    plumb_engine_free(engine);
    plumb_model_free(model);
}

static void start_log(void)
{
    remove("log");
    setenv("SIMULATED_LOG", "log", 1);
}

/* Only the simulator keeps one. Each line's first letter tells what it is. */
static void expect_log(const char *letters)
{
    char found[64] = "", line[64];
    FILE *log = fopen("log", "r");
    for (size_t i = 0; log && i + 1 < sizeof found && fgets(line, sizeof line, log); i++)
        found[i] = *line;
    if (log)
        fclose(log);
    if (is_simulated())
        assert_string_equal(found, letters);
}

TEST(a_host_buffer_that_does_not_match_is_refused)
{
    int16_t numbers[] = {1, 2, 3, 4, 5, 6}, back[6] = {0};
    const plumb_buffer right = {NULL, PLUMB_INT16, numbers, sizeof numbers, 2, {2, 3}};
    plumb_buffer wrong[] = {right, right, right, right};
    plumb_device_buffer *buffer;
    ok(plumb_device_buffer_new("cuda", PLUMB_INT16, 2, right.dims, &buffer));
    assert_string_equal(plumb_device_buffer_memory(buffer), "cuda:0");
    ok(plumb_device_buffer_upload(buffer, &right));
    wrong[0].dtype = PLUMB_FLOAT16;
    wrong[1] = (plumb_buffer){NULL, PLUMB_INT16, numbers, sizeof numbers, 2, {3, 2}};
    wrong[2].size -= 2;
    wrong[3].data = NULL;
    for (size_t i = 0; i < 4; i++) {
        refused(plumb_device_buffer_upload(buffer, &wrong[i]), PLUMB_INVALID,
                "the device's buffer is int16 (2, 3) in 12 bytes");
        refused(plumb_device_buffer_download(buffer, &wrong[i]), PLUMB_INVALID, "the host's");
    }
    plumb_buffer out = on_host(buffer, back);
    ok(plumb_device_buffer_download(buffer, &out));
    assert_memory_equal(back, numbers, sizeof back);
    plumb_device_buffer_free(buffer);
    refused(plumb_device_buffer_wrap("cuda", PLUMB_INT16, 2, right.dims, numbers, &buffer),
            PLUMB_INVALID, "not in the memory of cuda:0");
    refused(plumb_device_buffer_new("cuda:63", PLUMB_INT16, 0, NULL, &buffer), PLUMB_INVALID,
            "no GPU 63");
    refused(plumb_device_buffer_new("cuda", PLUMB_STRING, 0, NULL, &buffer), PLUMB_INVALID,
            "real numbers");
    refused(plumb_device_buffer_new("cuda", PLUMB_INT8, 1, &(int64_t){1L << 40}, &buffer),
            PLUMB_NO_MEMORY, "too little memory");
}

TEST(a_large_copy_goes_through_every_pinned_piece)
{
    enum { COUNT = 1500001 };
    uint32_t *numbers = malloc(2 * sizeof *numbers * COUNT);
    plumb_device_buffer *buffer;
    for (uint32_t i = 0; i < COUNT; i++)
        numbers[i] = i;
    ok(plumb_device_buffer_new("cuda", PLUMB_UINT32, 1, &(int64_t){COUNT}, &buffer));
    plumb_buffer in = on_host(buffer, numbers), out = on_host(buffer, numbers + COUNT);
    ok(plumb_device_buffer_upload(buffer, &in));
    ok(plumb_device_buffer_download(buffer, &out));
    assert_memory_equal(in.data, out.data, in.size);
    plumb_device_buffer_free(buffer);
    free(numbers);
}

TEST(a_run_on_device_buffers_is_one_graph_and_no_copy)
{
    plumb_engine *engine = build();
    caller c[2];
    start(engine, 1, &c[0]);
    start(engine, 2, &c[1]);
    plumb_execution *own = c[1].execution;
    c[1].execution = c[0].execution;
    for (int round = 0; round < 6; round++) {
        start_log();
        ok(run(&c[round % 2]));
        if (round >= 2)
            expect_log("g");
        assert_true(has_expected(&c[round % 2]));
    }
    c[1].execution = own;
    finish(engine, c, 2);
}

TEST(memory_that_is_not_aligned_is_copied_and_overlap_is_refused)
{
    plumb_engine *engine = build();
    plumb_device_buffer *block;
    caller c;
    start(engine, 3, &c);
    ok(plumb_device_buffer_new("cuda", PLUMB_FLOAT32, 1, &(int64_t){1000}, &block));
    float *address = plumb_device_buffer_view(block).data;
    plumb_device_buffer_free(c.input.on_device);
    ok(plumb_device_buffer_wrap("cuda", PLUMB_FLOAT32, 4, images, address + 1, &c.input.on_device));
    plumb_buffer in = on_host(c.input.on_device, c.pixels);
    ok(plumb_device_buffer_upload(c.input.on_device, &in));
    for (int at = 256; at <= 257; at++) {
        plumb_device_buffer_free(c.output.on_device);
        ok(plumb_device_buffer_wrap("cuda", PLUMB_FLOAT32, 1, &(int64_t){100}, address + at,
                                    &c.output.on_device));
        if (at == 256)
            refused(run(&c), PLUMB_INVALID, "overlap");
    }
    ok(run(&c));
    assert_memory_equal(plumb_device_buffer_view(c.output.on_device).dims, classes, sizeof classes);
    assert_true(has_expected(&c));
    plumb_device_buffer_free(c.output.on_device);
    ok(plumb_device_buffer_new("cuda", PLUMB_FLOAT32, 1, &(int64_t){39}, &c.output.on_device));
    refused(run(&c), PLUMB_INVALID, "holds 156 bytes of float32");
    plumb_device_buffer_free(block);
    finish(engine, &c, 1);
}

static void *run_often(void *c)
{
    for (int i = 0; i < 10; i++)
        if (run(c) || !has_expected(c))
            return c;
    return NULL;
}

TEST(executions_run_side_by_side)
{
    plumb_engine *engine = build();
    pthread_t threads[THREADS];
    caller c[THREADS];
    void *failed;
    for (size_t i = 0; i < THREADS; i++)
        start(engine, i, &c[i]);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_often, &c[i]), 0);
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    finish(engine, c, THREADS);
}

static plumb_tensor *result_of(const char *spec, const plumb_tensors *inputs, int runs)
{
    plumb_runner_options options = {sizeof options, .device_outputs = true};
    plumb_tensors *outputs = NULL;
    plumb_context *context;
    plumb_runner *runner;
    ok(plumb_runner_open(spec, model, &options, &runner));
    ok(plumb_context_new(runner, &context));
    while (runs--) {
        plumb_tensors_free(outputs);
        start_log();
        ok(plumb_context_run(context, inputs, &outputs));
    }
    plumb_tensor *result = plumb_tensor_retain(plumb_tensors_at(outputs, 0));
    plumb_tensors_free(outputs);
    plumb_context_free(context);
    plumb_runner_free(runner);
    return result;
}

TEST(runners_take_and_give_device_tensors_that_outlive_them)
{
    plumb_engine *engine = build();
    plumb_diff diff = {sizeof diff};
    plumb_tensors *inputs;
    plumb_tensor *input;
    caller c;
    start(engine, 4, &c);
    ok(plumb_device_buffer_tensor(c.input.on_device, &input));
    ok(plumb_tensors_new(&inputs));
    ok(plumb_tensors_set(inputs, c.input.name, input));
    plumb_tensor *ours = result_of(is_simulated() ? "cuda:tactic_sources=none" : "cuda", inputs, 3);
    expect_log("g");
    plumb_tensor *reference = result_of("ref", inputs, 1);
    assert_non_null(plumb_tensor_device_buffer(ours));
    assert_null(plumb_tensor_device_buffer(reference));
    finish(engine, &c, 1);
    ok(plumb_tensor_compare(ours, reference, NULL, NULL, &diff));
    assert_true(diff.max_abs_diff < 1e-4 && diff.count == (size_t)BATCH * CLASSES);
    plumb_tensor_free(ours);
    plumb_tensor_free(reference);
    plumb_tensor_free(input);
    plumb_tensors_free(inputs);
}

static void expect_close(double found, double expected)
{
    if (!(found == expected || (isnan(found) && isnan(expected)) ||
          fabs(found - expected) <= 1e-11 * fabs(expected)))
        fail_msg("%.17g is not %.17g", found, expected);
}

static void compare_both_ways(const plumb_dtype *dtypes, void *const *data, size_t count,
                              const plumb_criteria *criteria)
{
    plumb_diff here = {sizeof here}, there = here;
    plumb_tensor *tensors[2][2];
    for (size_t i = 0; i < 2; i++) {
        plumb_device_buffer *buffer;
        ok(plumb_device_buffer_new("cuda", dtypes[i], 1, &(int64_t){(int64_t)count}, &buffer));
        plumb_buffer host = on_host(buffer, data[i]);
        ok(plumb_device_buffer_upload(buffer, &host));
        ok(plumb_device_buffer_tensor(buffer, &tensors[1][i]));
        plumb_device_buffer_free(buffer);
        tensors[0][i] = vector_of(dtypes[i], count, data[i]);
    }
    ok(plumb_tensor_compare(tensors[0][0], tensors[0][1], criteria, NULL, &here));
    for (int twice = 0; twice < 2; twice++) {
        start_log();
        ok(plumb_tensor_compare(tensors[1][0], tensors[1][1], criteria, NULL, &there));
    }
    expect_log("ld"); /* A launch, and its sums. */
    assert_true(there.passed == here.passed && there.mismatches == here.mismatches &&
                there.non_finite == here.non_finite);
    expect_close(there.max_abs_diff, here.max_abs_diff);
    expect_close(there.max_rel_diff, here.max_rel_diff);
    expect_close(there.mean_abs_diff, here.mean_abs_diff);
    expect_close(there.mean_rel_diff, here.mean_rel_diff);
    expect_close(there.cosine, here.cosine);
    expect_close(there.snr_db, here.snr_db);
    expect_close(there.passing_atol, here.passing_atol);
    expect_close(there.passing_rtol, here.passing_rtol);
    for (size_t i = 0; i < 4; i++)
        plumb_tensor_free(tensors[i / 2][i % 2]);
}

TEST(a_comparison_on_the_device_gives_the_hosts_figures)
{
    enum { COUNT = 5003 };
    static const float odd[][2] = {{1, 1},     {1, 0},   {INFINITY, INFINITY},
                                   {NAN, NAN}, {NAN, 1}, {INFINITY, -INFINITY}};
    static const plumb_dtype pairs[][2] = {{PLUMB_INT64, PLUMB_INT64},
                                           {PLUMB_UINT8, PLUMB_INT16},
                                           {PLUMB_FLOAT16, PLUMB_BFLOAT16},
                                           {PLUMB_INT32, PLUMB_UINT8}};
    static float a[COUNT], b[COUNT];
    plumb_criteria *lenient;
    uint64_t seed = 5;
    ok(plumb_criteria_new(&lenient));
    ok(plumb_criteria_set(lenient, NULL, PLUMB_NANS_EQUAL, 1));
    ok(plumb_criteria_set(lenient, NULL, PLUMB_INFINITIES_EQUAL, 1));
    ok(plumb_criteria_set(lenient, NULL, PLUMB_ATOL, 1e-3));
    for (size_t i = 0; i < COUNT; i++) {
        a[i] = (float)(next_random(&seed) % 2001) / 100 - 10;
        b[i] = a[i] + (float)(next_random(&seed) % 3) * 1e-4F;
    }
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        compare_both_ways(pairs[i], (void *[]){a, b}, COUNT / 2, NULL);
    for (size_t i = 0; i < 2 * sizeof odd / sizeof *odd; i++) {
        a[COUNT - 1] = odd[i / 2][0];
        b[COUNT - 1] = odd[i / 2][1];
        compare_both_ways((plumb_dtype[]){PLUMB_FLOAT32, PLUMB_FLOAT32}, (void *[]){a, b}, COUNT,
                          i % 2 ? lenient : NULL);
    }
    plumb_criteria_free(lenient);
}

RUN_TESTS(cmocka_unit_test(a_host_buffer_that_does_not_match_is_refused),
          cmocka_unit_test(a_large_copy_goes_through_every_pinned_piece),
          cmocka_unit_test(a_run_on_device_buffers_is_one_graph_and_no_copy),
          cmocka_unit_test(memory_that_is_not_aligned_is_copied_and_overlap_is_refused),
          cmocka_unit_test(executions_run_side_by_side),
          cmocka_unit_test(runners_take_and_give_device_tensors_that_outlive_them),
          cmocka_unit_test(a_comparison_on_the_device_gives_the_hosts_figures))
