/* The server through the public API, with the remote runner as its client. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

enum { CALLERS = 4, CALLS = 150, LARGE = 20000, RELOADS = 12 };

static plumb_error *negate(void *context, plumb_request *const *requests, size_t count)
{
    (void)context;
    for (size_t i = 0; i < count; i++) {
        const plumb_tensor *data = plumb_value_tensor(plumb_request_get(requests[i], "data"));
        size_t size = plumb_tensor_count(data);
        const int64_t *values;
        ok(plumb_tensor_data(data, (const void **)&values));
        int64_t *negated = malloc(size * sizeof *negated);
        for (size_t k = 0; k < size; k++)
            negated[k] = -values[k];
        plumb_tensor *result = vector_of(PLUMB_INT64, size, negated);
        ok(plumb_request_set(requests[i], "result", plumb_value_of_tensor(result)));
        plumb_tensor_free(result);
        free(negated);
    }
    return NULL;
}

static void write_text(const char *path, const char *text)
{
    FILE *file = fopen("next", "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
    assert_int_equal(rename("next", path), 0);
}

static void count_loads(void *loads, plumb_log_level level, const char *message)
{
    (void)level;
    *(atomic_int *)loads += strncmp(message, "Loaded 'inner'", strlen("Loaded 'inner'")) == 0;
}

typedef struct {
    char spec[128];
    int64_t first;
    const atomic_bool *over;
    size_t wrong;
} caller;

/* Every tenth request is large enough to be read and written by the helpers. */
static void *call_often(void *argument)
{
    caller *c = argument;
    int64_t *values = calloc(LARGE, sizeof *values);
    plumb_runner *runner;
    plumb_context *context;
    ok(plumb_runner_open(c->spec, NULL, NULL, &runner));
    ok(plumb_context_new(runner, &context));
    for (int64_t i = 0; i < CALLS || !*c->over; i++) {
        plumb_tensors *inputs, *outputs;
        const int64_t *answer;
        values[0] = c->first + i;
        plumb_tensor *x = vector_of(PLUMB_INT64, i % 10 ? 1 : LARGE, values);
        ok(plumb_tensors_new(&inputs));
        ok(plumb_tensors_set(inputs, "x", x));
        ok(plumb_context_run(context, inputs, &outputs));
        ok(plumb_tensor_data(plumb_tensors_find(outputs, "y"), (const void **)&answer));
        c->wrong += *answer != -values[0];
        plumb_tensors_free(outputs);
        plumb_tensors_free(inputs);
        plumb_tensor_free(x);
    }
    plumb_context_free(context);
    plumb_runner_free(runner);
    free(values);
    return NULL;
}

static void write_repository(void)
{
    static const char *const folders[] = {"models", "models/inner", "models/inner/1",
                                          "models/outer"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);
    write_text("models/inner/1/model.yaml", "{backend: negate, instance_num: 2}");
    write_text("models/outer/config.pbtxt",
               "platform: 'ensemble' input {name: 'x' data_type: TYPE_INT64 dims: -1}"
               "output {name: 'y' data_type: TYPE_INT64 dims: -1}"
               "ensemble_scheduling {step {model_name: 'inner' input_map {key: 'data' value: 'x'}"
               "output_map {key: 'result' value: 'y'}}}");
}

TEST(callers_get_their_own_answers_through_reloads)
{
    const plumb_stage stage = {sizeof stage, "negate", .run = negate};
    atomic_int loads = 0;
    atomic_bool over = false;
    const plumb_server_options options = {
        sizeof options,
        "models",
        {NULL, PLUMB_PORT_ANY},
        {NULL, PLUMB_PORT_ANY},
        {NULL, PLUMB_PORT_OFF},
        .pipes = &(plumb_pipe_options){sizeof(plumb_pipe_options),
                                       .stages = &(const plumb_stage *){&stage}, 1},
        .observer = &(plumb_observer){count_loads, NULL, &loads}};
    plumb_server *server;
    pthread_t threads[CALLERS];
    caller callers[CALLERS];
    write_repository();
    ok(plumb_server_start(&options, &server));
    assert_int_equal(plumb_server_port(server, PLUMB_METRICS), 0);
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (caller){.first = (int64_t)i << 32, &over};
        snprintf(callers[i].spec, sizeof callers[i].spec,
                 "remote:url=%s://127.0.0.1:%d/v2/models/outer", i % 2 ? "grpc" : "http",
                 plumb_server_port(server, i % 2 ? PLUMB_GRPC : PLUMB_HTTP));
        assert_int_equal(pthread_create(&threads[i], NULL, call_often, &callers[i]), 0);
    }
    for (int i = 1; i <= RELOADS; i++) {
        write_text("models/inner/1/model.yaml",
                   i % 2 ? "backend: negate" : "{backend: negate, instance_num: 2}");
        plumb_server_reload(server);
        while (loads == i)
            usleep(2000);
    }
    over = true;
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].wrong, 0);
    }
    plumb_server_stop(server);
}

TEST(a_server_that_cannot_start_leaves_nothing)
{
    plumb_server_options options = {sizeof options,         "missing.onnx",
                                    {NULL, PLUMB_PORT_ANY}, {NULL, PLUMB_PORT_OFF},
                                    {NULL, PLUMB_PORT_OFF}, .runner = "ref"};
    plumb_server *first, *second;
    refused(plumb_server_start(&options, &first), PLUMB_IO, "missing.onnx");
    assert_null(first);
    options.path = DIGITS;
    ok(plumb_server_start(&options, &first));
    options.http.port = plumb_server_port(first, PLUMB_HTTP);
    refused(plumb_server_start(&options, &second), PLUMB_IO, "is in use");
    plumb_server_stop(first);
    ok(plumb_server_start(&options, &second));
    plumb_server_stop(second);
}

TEST(a_pipeline_is_measured_in_process_and_over_each_protocol)
{
    const plumb_stage stage = {sizeof stage, "negate", .run = negate};
    const plumb_pipe_options pipes = {sizeof pipes, .stages = &(const plumb_stage *){&stage}, 1};
    plumb_tensor *numbers = vector_of(PLUMB_INT64, 2, (int64_t[]){3, 4});
    plumb_tensors *sample;
    plumb_data *inputs;
    ok(plumb_tensors_new(&sample));
    ok(plumb_tensors_set(sample, "data", numbers));
    ok(plumb_data_new(PLUMB_DATA_INPUTS, &inputs));
    ok(plumb_data_add_iteration(inputs, sample));
    write_text("negate.yaml", "backend: negate\ninstance_num: 2\n");
    for (int way = 0; way < 3; way++) {
        plumb_study *study;
        ok(plumb_bench(
            &(plumb_bench_options){
                sizeof(plumb_bench_options), .path = "negate.yaml",
                &(plumb_server_options){sizeof(plumb_server_options), .pipes = &pipes}, way == 1,
                way == 2, .concurrency = {2, 8, 6}, .check = "alone",
                .requests = &(plumb_request_options){sizeof(plumb_request_options), inputs},
                .points =
                    &(plumb_point_options){sizeof(plumb_point_options), .request_count = 200}},
            &study));
        const plumb_point *last = plumb_study_point(study, 1);
        assert_true(plumb_study_passed(study) && plumb_study_point_count(study) == 2);
        assert_true(last->concurrency == 8 && last->requests == 200 && last->checked == 200);
        plumb_study_free(study);
    }
    plumb_data_free(inputs);
    plumb_tensors_free(sample);
    plumb_tensor_free(numbers);
}

RUN_TESTS(cmocka_unit_test(a_pipeline_is_measured_in_process_and_over_each_protocol),
          cmocka_unit_test(callers_get_their_own_answers_through_reloads),
          cmocka_unit_test(a_server_that_cannot_start_leaves_nothing))
