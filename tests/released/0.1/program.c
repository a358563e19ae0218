/* A program as it was written for release 0.1, which must never need a change. It goes through each
 * part of the API, and must print program.txt.
 *
 *     program examples/digits.onnx tests/samples/squares.onnx
 */
#include <plumb/plumb.h>
#include <stdio.h>
#include <stdlib.h>

#define NAMES(...) \
    ((plumb_names){(const char *[]){__VA_ARGS__}, \
                   sizeof((const char *[]){__VA_ARGS__}) / sizeof(const char *)})

static const char *const verdicts[] = {"fails", "passes"};

static void must(plumb_error *err)
{
    if (err) {
        puts(plumb_error_message(err));
        exit(2);
    }
}

static plumb_tensors *three_and_minus_four(void)
{
    plumb_tensors *set;
    plumb_tensor *x;
    must(plumb_tensors_new(&set));
    must(plumb_tensor_new(PLUMB_FLOAT32, 1, (int64_t[]){2}, (float[]){3, -4}, &x));
    must(plumb_tensors_set(set, "x", x));
    plumb_tensor_free(x);
    return set;
}

static void show(const char *what, const plumb_tensor *y)
{
    const void *data;
    must(plumb_tensor_data(y, &data));
    printf("%s gives %g and %g\n", what, ((const float *)data)[0], ((const float *)data)[1]);
}

static void compare(const char *digits)
{
    plumb_runner_options isolated = {.size = sizeof isolated, .isolate = true, .timeout_s = 60};
    plumb_run_options options = {
        .size = sizeof options,
        .model = digits,
        .runners = NAMES("onnxrt"),
        .runner_options = &isolated,
        .save_outputs = "golden.npz",
    };
    plumb_result *result;
    must(plumb_run(&options, &result));
    plumb_result_free(result);
    options.save_outputs = NULL;
    options.load_outputs = NAMES("golden.npz");
    must(plumb_run(&options, &result));
    const plumb_tensor_result *tensor = plumb_result_tensor(result, 0);
    printf("%s of %s %s by %g\n", tensor->name, tensor->op, verdicts[tensor->passed],
           tensor->max_abs_diff);
    must(plumb_result_save(result, "report.html"));
    plumb_result_free(result);
}

static void infer(const plumb_model *model, const char *spec, const plumb_tensors *inputs)
{
    plumb_runner *runner;
    plumb_context *context;
    plumb_tensors *outputs;
    must(plumb_runner_open(spec, model, NULL, &runner));
    must(plumb_context_new(runner, &context));
    must(plumb_context_run(context, inputs, &outputs));
    show(spec, plumb_tensors_find(outputs, "y"));
    plumb_tensors_free(outputs);
    plumb_context_free(context);
    plumb_runner_free(runner);
}

static void rewrite_and_blame(const plumb_model *model)
{
    plumb_insert_options insert = {
        .size = sizeof insert,
        .op = "Exp",
        .name = "root",
        .inputs = NAMES("a"),
        .outputs = NAMES("y"),
    };
    plumb_model *changed;
    plumb_result *result;
    must(plumb_model_insert(model, &insert, &changed));
    must(plumb_model_verify(model, changed, NULL, &result));
    printf("the changed model %s\n", verdicts[plumb_result_passed(result)]);
    must(plumb_model_save(changed, "changed.onnx", NULL));
    plumb_result_free(result);
    plumb_model_free(changed);

    plumb_search_options search = {.size = sizeof search,
                                   .runners = NAMES("ref", "ref:model=changed.onnx")};
    plumb_blame_options options = {.size = sizeof options, .search = &search};
    plumb_diagnosis *diagnosis;
    must(plumb_debug_blame(model, &options, &diagnosis));
    const plumb_named_node *culprit;
    for (size_t i = 0; (culprit = plumb_diagnosis_node(diagnosis, i)); i++)
        printf("%s is to blame\n", culprit->node);
    plumb_diagnosis_free(diagnosis);
}

static void lint(const char *path)
{
    plumb_check_options options = {.size = sizeof options, .runner = "ref"};
    plumb_findings *findings;
    must(plumb_check_lint(path, &options, &findings));
    printf("lint %s\n", verdicts[plumb_findings_passed(findings)]);
    plumb_findings_free(findings);
}

static void build(const plumb_model *model)
{
    plumb_engine_options options = {.size = sizeof options, .threads = 1};
    plumb_engine *engine;
    plumb_execution *execution;
    must(plumb_engine_build(model, &options, &engine));
    must(plumb_engine_save(engine, "squares.plumb"));
    plumb_engine_free(engine);
    must(plumb_engine_load("squares.plumb", &options, &engine));
    must(plumb_execution_new(engine, &execution));
    float x[2] = {3, -4}, y[2];
    plumb_buffer in = {"x", PLUMB_FLOAT32, x, sizeof x, 1, {2}};
    plumb_buffer out = {"y", PLUMB_FLOAT32, y, sizeof y};
    must(plumb_execution_run_buffers(execution, &in, 1, &out, 1));
    printf("the engine gives %g and %g\n", y[0], y[1]);
    plumb_execution_free(execution);
    plumb_engine_free(engine);
}

static plumb_error *measure(void *context, plumb_request *const *requests, size_t count)
{
    (void)context;
    for (size_t i = 0; i < count; i++) {
        size_t size = plumb_value_bytes(plumb_request_get(requests[i], "data")).size;
        PLUMB_TRY(plumb_request_set(requests[i], "result", plumb_value_of_integer((int64_t)size)));
    }
    return NULL;
}

static void call_a_pipe(void)
{
    const plumb_stage stage = {.size = sizeof stage, .name = "Length", .run = measure};
    plumb_pipe_options options = {
        .size = sizeof options,
        .settings = &(plumb_pipe_setting){.key = "backend", .value = "Length"},
        .setting_count = 1,
        .stages = (const plumb_stage *[]){&stage},
        .stage_count = 1,
    };
    plumb_pipe *pipe;
    plumb_request *request;
    must(plumb_pipe_open(&options, &pipe));
    must(plumb_request_new(&request));
    must(plumb_request_set(request, "data", plumb_value_of_text("plumb")));
    must(plumb_pipe_call(pipe, &request, 1));
    printf("the pipe gives %d\n", (int)plumb_value_integer(plumb_request_get(request, "result")));
    plumb_request_free(request);
    plumb_pipe_free(pipe);
}

static void serve(const char *path, const plumb_model *model, const plumb_tensors *inputs)
{
    plumb_server_options options = {
        .size = sizeof options,
        .path = path,
        .http = {.port = PLUMB_PORT_ANY},
        .grpc = {.port = PLUMB_PORT_OFF},
        .metrics = {.port = PLUMB_PORT_OFF},
        .runner = "ref",
    };
    plumb_server *server;
    plumb_runner *runner;
    plumb_context *context;
    plumb_tensors *outputs;
    char spec[64];
    must(plumb_server_start(&options, &server));
    snprintf(spec, sizeof spec, "remote:url=127.0.0.1:%d", plumb_server_port(server, PLUMB_HTTP));
    must(plumb_runner_open(spec, model, NULL, &runner));
    must(plumb_context_new(runner, &context));
    must(plumb_context_run(context, inputs, &outputs));
    show("the server", plumb_tensors_at(outputs, 0));
    plumb_tensors_free(outputs);
    plumb_context_free(context);
    plumb_runner_free(runner);
    plumb_server_stop(server);
}

int main(int argc, char **argv)
{
    plumb_model *model;
    if (argc != 3)
        return 2;
    plumb_error *err = plumb_model_load("absent.onnx", NULL, &model);
    printf("an absent file is error %d\n", err ? (int)plumb_error_code(err) : 0);
    plumb_error_free(err);

    plumb_tensors *inputs = three_and_minus_four();
    must(plumb_model_load(argv[2], NULL, &model));
    compare(argv[1]);
    infer(model, "ref", inputs);
    infer(model, "doubling", inputs);
    rewrite_and_blame(model);
    lint(argv[2]);
    build(model);
    call_a_pipe();
    serve(argv[2], model, inputs);
    plumb_tensors_free(inputs);
    plumb_model_free(model);
    return 0;
}
