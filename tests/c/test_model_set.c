/* Reading what is to be tuned, and serving what is written of it. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fault.h"
#include "base/parallel.h"
#include "base/path.h"
#include "base/writer.h"
#include "check.h"
#include "serve/repository.h"
#include "tune/model_set.h"

#define SAMPLES SOURCE_DIR "/tests/samples/"
#define SHAPE(...) (int)COUNT_OF(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})

static arena pool;
static tune_params params;
static model_set_list sets;
static model_set *s;
static stage_choice choices[8];
static const plumb_tensors *samples[2];
static deployment how = {
    (const stage_choice *[]){choices, choices + 1, choices + 2, choices + 3, choices + 4}, samples};
static plumb_server *server;

static void write_text(const char *path, const char *text)
{
    char folder[PATH_MAX];
    path_folder(path, folder);
    ok(path_make_folders(folder));
    ok(file_save(path, text, strlen(text)));
}

static const char *text_of(const char *path)
{
    blob *file;
    ok(blob_open(path, &file));
    const char *text = arena_text(&pool, file->data, file->size);
    blob_free(file);
    return text;
}

static void assert_holds(const char *path, const char *words)
{
    if (!strstr(text_of(path), words))
        fail_msg("no '%s' in:\n%s", words, text_of(path));
}

static void put_file(const char *from, const char *to)
{
    write_text(to, "");
    unlink(to);
    ok(file_copy(from, to));
}

/* y = |x|, of [N, L]. */
static void put_open_model(const char *path)
{
    plumb_model *model;
    write_text(path, "");
    ok(model_load_in(&pool, SAMPLES "squares.onnx", NULL, &model));
    const onnx_graph *graph = model->proto->graph;
    onnx_shape *shapes[] = {graph->inputs.items[0]->type->tensor->shape,
                            graph->outputs.items[0]->type->tensor->shape};
    static onnx_dim dims[] = {{.symbol = "N"}, {.symbol = "L"}};
    for (size_t i = 0; i < 4; i++) {
        shapes[i / 2]->dims.count = i % 2;
        ok(LIST_ADD(&pool, &shapes[i / 2]->dims, &dims[i % 2]));
    }
    ok(plumb_model_save(model, path, NULL));
}

/* Every stage starts as it is. */
static plumb_error *read_params(const char *text)
{
    write_text("analyzer.yaml", text);
    ok(params_read(&pool, "analyzer.yaml", NULL, 0, &params));
    TRY(model_sets_read(&pool, &params, &sets));
    s = sets.items[0];
    for (size_t i = 0; i < s->stages.count; i++)
        choices[i] = (stage_choice){s->stages.items[i].usual, .is_usual = true};
    return NULL;
}

static void choose(size_t index, const char *runner, int instances, int batch, int delay_us)
{
    choices[index] = (stage_choice){{NULL, runner, 3, instances, batch, delay_us}};
}

static plumb_tensors *zeros(const char *name, int rank, const int64_t *dims)
{
    static const float elements[4096];
    plumb_tensors *tensors;
    plumb_tensor *tensor;
    ok(plumb_tensor_new(PLUMB_FLOAT32, rank, dims, elements, &tensor));
    ok(tensors_new_in(&pool, &tensors));
    ok(tensors_take(tensors, name, tensor));
    return tensors;
}

static void stop_server(void)
{
    if (server)
        plumb_server_stop(server);
    server = NULL;
}

static const served_version *served(const char *name)
{
    served_version *found;
    ok(repository_find(server, name, "", &found));
    served_version_release(found);
    return found;
}

/* From another working directory. */
static void serve(const char *path)
{
    plumb_server_options options = {sizeof options,
                                    NULL,
                                    {NULL, PLUMB_PORT_ANY},
                                    {NULL, PLUMB_PORT_OFF},
                                    {NULL, PLUMB_PORT_OFF}};
    stop_server();
    ok(path_absolute(&pool, path, &options.path));
    ok(path_make_folders("elsewhere"));
    assert_int_equal(chdir("elsewhere"), 0);
    ok(plumb_server_start(&options, &server));
    assert_int_equal(chdir(".."), 0);
}

static void serve_written(void)
{
    ok(model_set_write(s, &how, "out"));
    serve("out");
}

static void serve_yaml(void)
{
    buffer text = {0};
    ok(model_set_to_yaml(s, 0, &how, "out", &text));
    write_text("out/p.yaml", buffer_finish(&text, &pool));
    serve("out/p.yaml");
}

static plumb_error *ask(const char *model, const plumb_tensors *inputs)
{
    plumb_runner *runner;
    plumb_context *context;
    plumb_tensors *outputs = NULL;
    ok(plumb_runner_open(arena_printf(&pool, "remote:url=127.0.0.1:%d/v2/models/%s",
                                      plumb_server_port(server, PLUMB_HTTP), model),
                         NULL, NULL, &runner));
    ok(plumb_context_new(runner, &context));
    plumb_error *err = plumb_context_run(context, inputs, &outputs);
    plumb_tensors_free(outputs);
    plumb_context_free(context);
    plumb_runner_free(runner);
    return err;
}

static void assert_not_answered(const char *model, const plumb_tensors *inputs, const char *words)
{
    plumb_error *err = ask(model, inputs);
    refused(err, err ? plumb_error_code(err) : PLUMB_INVALID, words);
}

static void assert_node(const pipe_node *node, size_t instances, size_t most, int delay_us)
{
    assert_int_equal(node->instances.count, instances);
    assert_int_equal(node->max, most);
    assert_int_equal((int)(node->delay * 1e6 + 0.5), delay_us);
}

/* Such as "a b<0 c<0,1": each visit's stage, and the visits that it comes after. */
static void assert_route(const char *wanted)
{
    buffer text = {0};
    for (size_t i = 0; i < s->endpoints.items->route.count; i++) {
        const visit *v = &s->endpoints.items->route.items[i];
        buffer_printf(&text, "%s%s", i ? " " : "", s->stages.items[v->stage].name);
        for (size_t k = 0; k < v->after.count; k++)
            buffer_printf(&text, "%c%zu", k ? ',' : '<', v->after.items[k]);
    }
    assert_string_equal(buffer_finish(&text, &pool), wanted);
}

TEST(a_lone_model_is_served_with_the_chosen_settings)
{
    plumb_model *model;
    ok(model_load_in(&pool, DIGITS, NULL, &model));
    ok(path_make_folders("in"));
    ok(plumb_model_save(model, "in/m.onnx",
                        &(plumb_save_options){sizeof(plumb_save_options), "weights"}));
    ok(read_params("path: in/m.onnx"));
    const stage *only = s->stages.items;
    assert_string_equal(only->usual.runner, "onnxrt:arena=1");
    assert_true(only->may_batch && only->runner_is_free && s->endpoints.items->graph);
    assert_true(only->usual.threads == parallel_cores() && only->usual.max_batch_size == 8);
    serve_written();
    assert_true(served("m")->derived && served("m")->batches);

    choose(0, "onnxrt:opt=basic", 2, 4, 1500);
    how.is_trial = true;
    serve_written();
    assert_node(served("m")->pipe->nodes.items[0], 2, 4, 1500);
    assert_string_equal(config_parameter(served("m")->config, "runner"), "onnxrt:opt=basic");
    assert_string_equal(config_parameter(served("m")->config, "intra_op_thread_count"), "3");
    assert_string_equal(config_parameter(served("m")->config, "check_batch"), "0");
    assert_int_equal(readlink("out/m/1/model.onnx", (char[1]){0}, 1), 1);

    how.is_trial = false;
    serve_yaml();
    assert_node(served("p")->pipe->nodes.items[0], 2, 4, 1500);
    assert_holds("out/p.yaml", "runner: \"onnxrt:arena=1,opt=basic\"\nthreads: 3\n");
    choose(0, "ref", 1, 1, 0);
    ok(model_set_write(s, &how, "out"));
    path_remove_folder("in");
    serve("out");
    assert_null(config_parameter(served("m")->config, "check_batch"));
    assert_true(port_takes(served("m")->inputs.items, SHAPE(1, 1, 8, 8)));
    assert_int_equal(served("m")->inputs.items->dims.items[0], -1);
    assert_holds("out/m/config.pbtxt", "data_type: TYPE_FP32\n    dims: [ 10 ]");
    stop_server();
}

TEST(the_saved_comparison_goes_along)
{
    const plumb_run_options options = {
        sizeof options, .model = "m.onnx", .runners = {(const char *[]){"ref"}, 1},
        .save_inputs = "m.inputs.npz", .save_outputs = "m.outputs.json"};
    plumb_result *result;
    put_file(DIGITS, "m.onnx");
    ok(plumb_run(&options, &result));
    plumb_result_free(result);
    ok(read_params("path: m.onnx"));
    choose(0, "ref", 1, 2, 0);
    how.is_trial = true;
    serve_written();
    assert_string_equal(path_name(served("m")->saved_outputs), "outputs.json");
    stop_server();
}

TEST(every_other_field_of_a_configuration_stays)
{
    put_file(DIGITS, "r/m/2/model.onnx");
    write_text("r/m/1/model.onnx", "not served");
    write_text("r/m/labels", "zero\n");
    write_text("r/m/warmup/x", arena_printf(&pool, "%256s", ""));
    write_text("r/m/config.pbtxt",
               "# mine\nmax_batch_size: 16 output {name: 'logits' label_filename: 'labels'}"
               "optimization {priority: PRIORITY_MAX input_pinned_memory {enable: true}}"
               "dynamic_batching {preferred_batch_size: [2, 8] preferred_batch_size: 16}"
               "instance_group {name: 'g' kind: KIND_CPU count: 2}"
               "parameters {key: 'runner' value {string_value: 'ref'}}"
               "parameters {key: 'threads' value {string_value: '5'}}"
               "metric_tags {key: 'k' value: 'a\"\\n\\\\ TYPE'}"
               "model_warmup {batch_size: 16 inputs {key: 'images' value {data_type: TYPE_FP32 "
               "dims: [1, 8, 8] input_data_file: 'x'}}}");
    ok(read_params("path: r\nprofile_models: {m: {model_config_parameters: {max_batch_size: [2, 4],"
                   "dynamic_batching: {preferred_batch_size: [4], max_queue_delay_microseconds: 7},"
                   "parameters: {intra_op_thread_count: {string_value: 6}}}}}"));
    const stage *only = s->stages.items;
    assert_true(only->usual.threads == 5 && only->usual.instances == 2);
    ok(model_set_write(s, &how, "out"));
    assert_string_equal(text_of("out/m/config.pbtxt"), text_of("r/m/config.pbtxt"));

    choose(0, "ref", 1, 8, 0);
    serve_written();
    const model_config *c = served("m")->config;
    assert_string_equal(served("m")->version, "2");
    assert_string_equal(served("m")->outputs.items->labels.items[0], "zero");
    assert_string_equal(c->metric_tags.items[0]->text, "a\"\n\\ TYPE");
    assert_string_equal(c->instance_group.items[0]->name, "g");
    assert_holds("out/m/config.pbtxt", "preferred_batch_size: [ 2, 8 ]");
    assert_holds("out/m/config.pbtxt", "priority: PRIORITY_MAX\n  input_pinned_memory {");

    refused(choice_of_variant(&pool, only, only->params->variants.items[0], choices), PLUMB_INVALID,
            "preferred_batch_size");
    ok(choice_of_variant(&pool, only, only->params->variants.items[1], choices));
    assert_int_equal(choices->config.threads, 6);
    serve_written();
    assert_node(served("m")->pipe->nodes.items[0], 2, 4, 7);
    stop_server();

    choices->config.on_gpu = true;
    choices->config.runner = "engine:gpu=1";
    how.timing_cache = "timings";
    ok(model_set_write(s, &how, "out"));
    assert_holds("out/m/config.pbtxt", "kind: KIND_GPU\n    count: 2\n    gpus: [ 1 ]");
    assert_holds("out/m/config.pbtxt", "engine:gpu=1,load_timing_cache=/");
}

TEST(a_pipeline_of_a_model_holds_the_samples_sizes)
{
    put_open_model("m.onnx");
    ok(read_params("path: m.onnx"));
    assert_int_equal(s->stages.items->shapes->dims[1], -1);
    choose(0, "ref:precision=fp16", 1, 4, 0);
    refused(model_set_to_yaml(s, 0, &how, ".", &(buffer){0}), PLUMB_INVALID, "no sample says");
    samples[0] = zeros("x", SHAPE(1, 6));
    serve_yaml();
    assert_holds("out/p.yaml", "precision: fp16\n");
    assert_holds("out/p.yaml", "max: \"4x6\" # A request with larger");
    ok(ask("p", zeros("x", SHAPE(1, 5))));
    assert_not_answered("p", zeros("x", SHAPE(1, 7)), "1 to 6");

    /* Its first axis turns out to be no batch. */
    samples[0] = zeros("x", SHAPE(3, 6));
    choose(0, "ref", 1, 1, 0);
    serve_yaml();
    ok(ask("p", samples[0]));
    serve_written();
    ok(ask("m", samples[0]));
    stop_server();
}

TEST(a_model_that_mixes_its_rows_is_served_but_never_batched)
{
    plumb_model *model;
    put_open_model("open.onnx");
    ok(model_load_in(&pool, "open.onnx", NULL, &model));
    const onnx_graph *graph = model->proto->graph;
    graph->inputs.items[0]->type->tensor->shape->dims.count = 1;
    graph->outputs.items[0]->type->tensor->shape->dims.count = 1;
    graph->nodes.items[1]->op = "Softmax";
    ok(plumb_model_save(model, "m.onnx", NULL));
    ok(read_params("path: m.onnx"));
    serve_yaml();
    assert_node(served("p")->pipe->nodes.items[0], 1, 1, 0);
    choose(0, "ref", 1, 4, 0);
    how.is_trial = true;
    serve_yaml();
    assert_node(served("p")->pipe->nodes.items[0], 1, 4, 0);
    stop_server();
    how.is_trial = false;
    ok(model_set_write(s, &how, "out"));
    refused(plumb_server_start(&(plumb_server_options){sizeof(plumb_server_options),
                                                       "out",
                                                       {NULL, PLUMB_PORT_ANY},
                                                       {NULL, PLUMB_PORT_OFF},
                                                       {NULL, PLUMB_PORT_OFF}},
                               &server),
            PLUMB_INVALID, "cannot be batched");
}

TEST(a_model_without_a_batch_is_served_both_ways)
{
    ok(read_params("path: " SAMPLES "squares.onnx"));
    assert_false(s->stages.items->may_batch);
    choose(0, "ref", 2, 2, 0);
    refused(model_set_write(s, &how, "out"), PLUMB_INVALID, "no axis for a batch");
    assert_false(path_is_folder("out"));
    choose(0, "ref", 2, 1, 0);
    serve_written();
    ok(ask("squares", zeros("x", SHAPE(2))));
    serve_yaml();
    ok(ask("p", zeros("x", SHAPE(2))));
    stop_server();
}

TEST(an_engine_file_keeps_its_runner_and_its_range)
{
    ok(read_params("path: " SAMPLES "engine-1.plumb"));
    const stage *only = s->stages.items;
    assert_true(!only->runner_is_free && only->largest_batch > 2);
    choose(0, only->usual.runner, 1, only->largest_batch + 1, 0);
    refused(model_set_write(s, &how, "out"), PLUMB_INVALID, "max_batch_size can be from 1 to");
    choose(0, only->usual.runner, 1, 2, 0);
    serve_written();
    assert_node(served("engine-1")->pipe->nodes.items[0], 1, 2, 0);
    serve_yaml();
    assert_node(served("p")->pipe->nodes.items[0], 1, 2, 0);
    stop_server();
}

static const char pipeline[] =
    "batching_timeout: 5\n"
    "first: {backend: 'S[Model(max=2x4, runner=ref), Identity]', model: m.onnx, next: 'call,rec'}\n"
    "call: {backend: Jump, jump: inner, next: join, max: '1&2'}\n"
    "rec: {model: m.onnx, max: 1x9, 'model::cache': in/m.plumb, next: rec.2, queue_size: 77}\n"
    "rec.2: {next: join}\n"
    "join: {map: 'call[result:data]'}\n"
    "inner: {}\n";

TEST(a_pipelines_nodes_are_stages)
{
    put_open_model("in/m.onnx");
    write_text("in/q.yaml", pipeline);
    write_text("in/m.plumb", "");
    ok(read_params("path: in/q.yaml\nensemble_composing_models:\n"
                   "  rec: {model_config_parameters: {max_batch_size: 4, optimization: [{}]}}\n"
                   "  join: {model_config_parameters: {instance_group: [{count: 3}]}}"));
    assert_route("first call<0 inner<1 rec<0 rec<3 join<2,4");
    const stage *all = s->stages.items;
    assert_true(s->endpoints.items->graph == all[0].graph);
    assert_true(all[0].usual.max_batch_size == 2 && all[1].usual.instances == 2 && !all[1].graph);
    assert_string_equal(all[0].usual.runner, "ref");
    refused(choice_of_variant(&pool, &all[3], all[3].params->variants.items[0], &choices[5]),
            PLUMB_INVALID, "has no optimization");
    how.is_trial = true;
    serve_written();
    assert_string_equal(text_of("in/m.plumb"), "");
    assert_true(path_is_engine("out/q/1/files/1/m.plumb"));

    samples[0] = zeros("x", SHAPE(1, 6));
    choose(0, "ref", 2, 3, 250);
    choose(1, NULL, 3, 1, 0);
    choose(3, "ref", 1, 2, 0);
    ok(choice_of_variant(&pool, &all[4], all[4].params->variants.items[0], &choices[4]));
    for (int form = 0; form < 3; form++) {
        const char *name = form == 1 ? "p" : "q";
        how.is_trial = !form;
        if (form == 1) {
            serve_yaml();
        } else {
            ok(model_set_write(s, &how, "out"));
            assert_int_equal(!strstr(text_of("out/q/1/model.yaml"), "check_batch: 0"), form > 0);
            path_remove_folder(form ? "in" : "");
            serve("out");
        }
        pipe_node **nodes = served(name)->pipe->nodes.items;
        assert_node(nodes[0], 2, 3, 250);
        assert_true(nodes[1]->instances.count == 3 && nodes[1]->timeout == 0.005);
        assert_true(nodes[2]->queue_size == 77 && nodes[3]->instances.count == 3);
        ok(ask(name, samples[0]));
    }
    stop_server();
}

#define PORTS \
    "platform: 'ensemble' max_batch_size: 8 input {name: 'x' data_type: TYPE_FP32 dims: -1}" \
    "output {name: 'y' data_type: TYPE_FP32 dims: -1}"
#define STEP(model, from, to) \
    "step {model_name: '" model "' input_map {key: 'x' value: '" from \
    "'} output_map {key: 'y' value: '" to "'}}"

static void put_ensembles(void)
{
    put_open_model("r/a/1/model.onnx");
    put_open_model("r/b/1/model.onnx");
    write_text("r/a/config.pbtxt", "parameters {key: 'runner' value {string_value: 'ref'}}");
    write_text("r/b/config.pbtxt", text_of("r/a/config.pbtxt"));
    write_text("r/inner/config.pbtxt",
               PORTS "ensemble_scheduling {" STEP("b", "t", "y") STEP("a", "x", "t") "}");
    write_text("r/outer/config.pbtxt",
               PORTS "ensemble_scheduling {" STEP("a", "x", "t") STEP("inner", "t", "y") "}");
}

TEST(an_ensemble_takes_no_more_rows_than_its_steps)
{
    put_ensembles();
    ok(read_params("path: r"));
    assert_true(sets.count == 1 && s->endpoints.count == 1 && !s->endpoints.items->graph);
    assert_route("a a<0 b<1");
    choose(1, "ref", 1, 2, 0);
    serve_written();
    assert_int_equal(served("outer")->config->max_batch_size, 2);
    ok(ask("outer", zeros("x", SHAPE(2, 3))));
    stop_server();
    buffer text = {0};
    ok(model_set_to_yaml(s, 0, &how, ".", &text));
    assert_int_equal(text.size, 0);

    ok(read_params("path: r\nprofile_models: a,inner"));
    assert_int_equal(sets.count, 2);
    ok(read_params("path: r\nprofile_models: a,inner\n"
                   "run_config_profile_models_concurrently_enable: true"));
    assert_string_equal(s->name, "a,inner");
    assert_int_equal(s->stages.count, 2);
    refused(read_params("path: r\nprofile_models: outter"), PLUMB_INVALID, "did you mean 'outer'");
    refused(read_params("path: r\ncpu_only_composing_models: c"), PLUMB_INVALID, "no step or node");
    refused(read_params("path: r/a"), PLUMB_INVALID, "the folder above");
    write_text("r/inner/config.pbtxt", PORTS "ensemble_scheduling {" STEP("outer", "x", "y") "}");
    refused(read_params("path: r\nprofile_models: outer"), PLUMB_INVALID, "a step of itself");
}

static const char *contents(const char *text)
{
    ok(read_params(text));
    return digest_text(&pool, &s->contents);
}

TEST(a_changed_weight_is_another_subject_and_a_written_cache_is_not)
{
    plumb_model *model;
    ok(model_load_in(&pool, DIGITS, NULL, &model));
    ok(plumb_model_save(model, "m.onnx", &(plumb_save_options){sizeof(plumb_save_options), "w"}));
    write_text("p.yaml", "{model: m.onnx, 'model::cache': m.plumb}");
    const char *lone = contents("path: m.onnx"), *piped = contents("path: p.yaml");
    write_text("m.plumb", "built");
    assert_string_equal(contents("path: ./p.yaml"), piped);
    FILE *weights = fopen("w", "r+");
    assert_non_null(weights);
    fputs("other", weights);
    fclose(weights);
    assert_string_not_equal(contents("path: m.onnx"), lone);
    assert_string_not_equal(contents("path: p.yaml"), piped);
}

TEST(no_file_of_the_users_is_lost)
{
    put_ensembles();
    ok(read_params("path: r\nprofile_models: a"));
    refused(model_set_check_folder(s, "r"), PLUMB_INVALID, "did not write it");
    refused(model_set_write(s, &how, "r"), PLUMB_INVALID, "did not write it");
    ok(model_set_write(s, &how, "out"));
    ok(model_set_write(s, &how, "out"));
    assert_false(path_is_folder("out/.a.old-1"));
    write_text("out/a/1/.notes", "mine");
    ok(model_set_write(s, &how, "out"));
    assert_string_equal(text_of("out/.a.old-1/1/.notes"), "mine");
    ok(read_params("path: out"));
    choose(0, "ref", 2, 2, 0);
    ok(model_set_write(s, &how, "out"));
    assert_string_equal(text_of("out/.a.old-2/config.pbtxt"), text_of("r/a/config.pbtxt"));

    choose(0, "ref", 3, 2, 0);
    fault_arm(FAULT_WRITE, 1);
    refused(model_set_write(s, &how, "out"), PLUMB_IO, "No space left");
    assert_holds("out/a/config.pbtxt", "count: 2");
}

static plumb_error *read_and_write(arena *own)
{
    buffer text = {0};
    TRY(model_sets_read(own, &params, &sets));
    TRY(model_set_write(sets.items[0], &how, "out"));
    plumb_error *err = model_set_to_yaml(sets.items[0], 0, &how, ".", &text);
    buffer_free(&text);
    return err;
}

TEST(a_model_set_survives_failed_allocations)
{
    put_open_model("r/a/1/model.onnx");
    write_text("r/p/1/model.yaml", "backend: Model(model=r/a/1/model.onnx, max=1x2, runner=ref)");
    write_text("r/a/config.pbtxt", "instance_group {kind: KIND_CPU}");
    ok(read_params("path: r"));
    samples[0] = zeros("x", SHAPE(1, 2));
    choose(0, "ref", 1, 2, 0);
    choose(1, "ref", 1, 2, 0);
    how.is_trial = true;
    for (long nth = 1, struck = true; struck; nth += 13) {
        arena own = {0};
        fault_arm(FAULT_ALLOC, nth);
        plumb_error *err = read_and_write(&own);
        struck = fault_disarm(FAULT_ALLOC);
        arena_free(&own);
        if (err)
            refused(err, PLUMB_NO_MEMORY, "out of memory");
    }
    assert_holds("out/p/1/model.yaml", "max: \"2x2\"");
}

RUN_TESTS(cmocka_unit_test(a_lone_model_is_served_with_the_chosen_settings),
          cmocka_unit_test(the_saved_comparison_goes_along),
          cmocka_unit_test(every_other_field_of_a_configuration_stays),
          cmocka_unit_test(a_pipeline_of_a_model_holds_the_samples_sizes),
          cmocka_unit_test(a_model_that_mixes_its_rows_is_served_but_never_batched),
          cmocka_unit_test(a_model_without_a_batch_is_served_both_ways),
          cmocka_unit_test(an_engine_file_keeps_its_runner_and_its_range),
          cmocka_unit_test(a_pipelines_nodes_are_stages),
          cmocka_unit_test(an_ensemble_takes_no_more_rows_than_its_steps),
          cmocka_unit_test(a_changed_weight_is_another_subject_and_a_written_cache_is_not),
          cmocka_unit_test(no_file_of_the_users_is_lost),
          cmocka_unit_test(a_model_set_survives_failed_allocations))
