/* Failing allocations and writes, and damaged files. Under ASan these also find leaks. */
#include "../injector/sweep.h"
#include "base/fault.h"
#include "base/path.h"
#include "base/writer.h"
#include "check.h"
#include "plumb/debug.h"
#include "report/inspect.h"
#include "report/report.h"

#define SAMPLES SOURCE_DIR "/tests/samples/"
#define CONVNET SOURCE_DIR "/examples/convnet"

static const char *const reports[] = {"report.json", "report.html", "report.xml", "report.md"};

static void discard(void *context, line_tone tone, const char *text, size_t size)
{
    (void)context, (void)tone, (void)text, (void)size;
}

static plumb_error *run_and_report(const plumb_run_options *options)
{
    plumb_result *result;
    page out = {discard};
    plumb_error *err;
    TRY(plumb_run(options, &result));
    assert_false(plumb_result_passed(result));
    if (!(err = result_add_details(result, NULL)))
        err = report_terminal(result, &(terminal_options){2, true, true}, &out);
    err = page_finish(&out, err);
    for (size_t i = 0; i < COUNT_OF(reports) && !err; i++)
        err = plumb_result_save(result, reports[i]);
    plumb_result_free(result);
    return err;
}

static plumb_error *compare_saved(void)
{
    plumb_run_options options = {
        .size = sizeof options,
        .load_outputs = {(const char *[]){SAMPLES "results-1.npz", SAMPLES "results-1.json"}, 2},
        .save_outputs = "outputs.json",
        .judge_options = &(plumb_judge_options){sizeof(plumb_judge_options), .check_nan = true},
    };
    return run_and_report(&options);
}

static plumb_error *run_model(void)
{
    plumb_run_options options = {
        .size = sizeof options,
        .model = DIGITS,
        .marks = &(plumb_marks){sizeof(plumb_marks), .all = true},
        .runners = {(const char *[]){"faulty"}, 1},
        .load_outputs = {(const char *[]){SAMPLES "results-1.npz"}, 1},
        .save_inputs = "inputs.json",
        .save_outputs = "outputs.npz",
        .save_model = "model.onnx",
        .save_options = &(plumb_save_options){sizeof(plumb_save_options), "model.data"},
    };
    return run_and_report(&options);
}

static plumb_error *run_isolated(void)
{
    plumb_run_options options = {
        .size = sizeof options,
        .model = DIGITS,
        .runners = {(const char *[]){"faulty"}, 1},
        .runner_options = &(plumb_runner_options){sizeof(plumb_runner_options), true, 60},
        .load_inputs = {(const char *[]){SOURCE_DIR "/examples/digits_inputs.npz"}, 1},
    };
    plumb_result *result;
    TRY(plumb_run(&options, &result));
    plumb_result_free(result);
    return NULL;
}

static plumb_error *check_and_free(plumb_model *original, plumb_model *rewritten,
                                   plumb_dtype lowered_to)
{
    plumb_result *result = NULL;
    plumb_error *err = plumb_model_verify(
        original, rewritten,
        &(plumb_verify_options){sizeof(plumb_verify_options), "ref", .lowered_to = lowered_to},
        &result);
    if (!err)
        err = plumb_model_save(rewritten, "rewritten.onnx", NULL);
    plumb_result_free(result);
    plumb_model_free(rewritten);
    return err;
}

static plumb_error *rewrite(const char *path)
{
    plumb_model *model, *rewritten;
    TRY(plumb_model_load(path, NULL, &model));
    plumb_error *err = plumb_model_sanitize(
        model, &(plumb_sanitize_options){sizeof(plumb_sanitize_options), .fold_constants = true},
        &rewritten);
    if (!err)
        err = check_and_free(model, rewritten, PLUMB_UNDEFINED);
    if (!err &&
        !(err = plumb_model_lower(
              model, &(plumb_precision_options){sizeof(plumb_precision_options), PLUMB_BFLOAT16},
              &rewritten)))
        plumb_model_free(rewritten);
    plumb_model_free(model);
    return err;
}

static plumb_error *lint(const char *path)
{
    plumb_findings *findings;
    plumb_runner_options brief = {sizeof brief, .timeout_s = 1};
    TRY(plumb_check_lint(
        path,
        &(plumb_check_options){sizeof(plumb_check_options), .runner = "ref:fallback=none", &brief},
        &findings));
    plumb_error *err = plumb_findings_passed(findings)
                           ? NULL
                           : error_invalid("%s", plumb_findings_at(findings, 0)->message);
    plumb_findings_free(findings);
    return err;
}

static plumb_error *rewrite_sample(void)
{
    return rewrite(SAMPLES "subgraph.onnx");
}

static plumb_error *lint_sample(void)
{
    return lint(SAMPLES "subgraph.onnx");
}

static plumb_error *show_model(const char *path)
{
    plumb_model *model;
    plumb_data *inputs = NULL;
    page out = {discard};
    TRY(plumb_model_load(path, NULL, &model));
    plumb_error *err =
        page_finish(&out, inspect_model(model, &(model_view){true, true, true}, &out));
    if (!err && !(err = plumb_model_mark_outputs(model, &(plumb_marks){sizeof(plumb_marks), true})))
        err = plumb_inputs_generate(model, NULL, &inputs);
    plumb_data_free(inputs);
    plumb_model_free(model);
    return err;
}

static plumb_error *show_data(const char *path)
{
    plumb_data *data;
    page out = {discard};
    TRY(plumb_data_load(path, PLUMB_DATA_ANY, &data));
    plumb_error *err =
        page_finish(&out, inspect_data(data, &(data_view){true, true, true, 3, 75}, &out));
    plumb_data_free(data);
    return err;
}

static plumb_error *inspect(void)
{
    TRY(show_model(SAMPLES "subgraph.onnx"));
    return show_data(SAMPLES "results-1.npz");
}

static const char *const pooled[] = {"pool:0", "mean:0"};

static plumb_error *inspect_graph(void)
{
    return show_model(CONVNET ".pb");
}

/* Saved results of other inputs stand in for TensorFlow's. */
static plumb_error *compare_conversion(void)
{
    plumb_run_options options = {
        .size = sizeof options,
        .model = CONVNET ".pb",
        .marks = &(plumb_marks){sizeof(plumb_marks), .names = {pooled, COUNT_OF(pooled)}},
        .runners = {(const char *[]){"saved:file=graph.npz", "ref:model=" CONVNET ".onnx"}, 2},
        .save_graphdef = "copy.pb",
    };
    plumb_result *result;
    TRY(plumb_run(&options, &result));
    assert_false(plumb_result_passed(result));
    plumb_result_free(result);
    return NULL;
}

static void assert_no_temporary_file(void)
{
    arena pool = {0};
    name_list found = {0};
    ok(path_glob(&pool, ".", ".plumb-*", &found));
    assert_int_equal(found.count, 0);
    arena_free(&pool);
}

static sweep swept;
static fault_kind swept_kind;

static bool chooses(fault_kind kind)
{
    return kind == swept_kind && sweep_strikes(&swept);
}

/* Runs the job until it has failed in each place, and returns how often it gave an error. */
static long sweep_over(fault_kind kind, long chain, bool lasts, plumb_error *(*job)(void))
{
    long failures = 0;
    memset(&swept, 0, sizeof swept);
    swept.chain = chain;
    swept.lasts = lasts;
    swept_kind = kind;
    do {
        swept.skip = swept.struck_at;
        swept.passed = swept.struck_at = 0;
        fault_choice = chooses;
        plumb_error *err = job();
        fault_choice = NULL;
        failures += err != NULL;
        if (!swept.struck_at)
            ok(err);
        else if (kind == FAULT_WRITE)
            refused(err, PLUMB_IO, "No space left");
        else if (err)
            refused(err, PLUMB_NO_MEMORY, "out of memory");
    } while (swept.struck_at);
    return failures;
}

#ifdef __SANITIZE_ADDRESS__
enum { CHAIN = 3 };
#else
enum { CHAIN = DEEPEST_STACK };
#endif

/* Each write fails, and each allocation with a new chain. tests/injecting.py has FAULT_SWEEP. */
static void fail_each(fault_kind kind, plumb_error *(*job)(void))
{
    const char *wanted = getenv("FAULT_SWEEP");
    bool all = kind == FAULT_WRITE || (wanted && strcmp(wanted, "all") == 0);
    assert_true(sweep_over(kind, all ? 0 : wanted ? DEEPEST_STACK : CHAIN, false, job) > 2);
    assert_true(sweep_over(kind, all ? 0 : 1, true, job) > 2);
    assert_no_temporary_file();
}

TEST(comparing_saved_results_survives_each_failed_allocation)
{
    fail_each(FAULT_ALLOC, compare_saved);
}

TEST(running_a_model_survives_each_failed_allocation)
{
    fail_each(FAULT_ALLOC, run_model);
}

TEST(an_isolated_run_survives_each_failed_allocation)
{
    fail_each(FAULT_ALLOC, run_isolated);
}

TEST(inspecting_survives_each_failed_allocation)
{
    fail_each(FAULT_ALLOC, inspect);
}

TEST(a_tensorflow_graph_survives_each_failed_allocation)
{
    plumb_run_options options = {
        .size = sizeof options,
        .model = CONVNET ".onnx",
        .marks = &(plumb_marks){sizeof(plumb_marks), .names = {pooled, COUNT_OF(pooled)}},
        .runners = {(const char *[]){"ref"}, 1},
        .input_options =
            &(plumb_input_options){sizeof(plumb_input_options), .has_seed = true, .seed = 7},
        .save_outputs = "graph.npz",
    };
    plumb_result *result;
    ok(plumb_run(&options, &result));
    plumb_result_free(result);
    fail_each(FAULT_ALLOC, inspect_graph);
    fail_each(FAULT_ALLOC, compare_conversion);
}

TEST(rewriting_survives_each_failed_allocation)
{
    fail_each(FAULT_ALLOC, rewrite_sample);
    fail_each(FAULT_ALLOC, lint_sample);
}

static plumb_error *extract_and_convert(void)
{
    plumb_verify_options verifying = {sizeof verifying, "ref"};
    plumb_checking checking = {sizeof checking, &verifying};
    plumb_precision_options half = {sizeof half, PLUMB_FLOAT16};
    plumb_rewritten *part = NULL, *lowered = NULL;
    plumb_model *model;
    TRY(plumb_model_load(SAMPLES "squares.onnx", NULL, &model));
    plumb_error *err = plumb_extract(model, NULL, &checking, &part);
    if (!err)
        err = plumb_convert(part->model,
                            &(plumb_convert_options){sizeof(plumb_convert_options), NULL, &half},
                            &checking, &lowered);
    plumb_rewritten_free(part);
    plumb_rewritten_free(lowered);
    plumb_model_free(model);
    return err;
}

static plumb_error *inspect_and_list(void)
{
    plumb_inspection *shown[2] = {0};
    plumb_plugins *plugins = NULL;
    char *text = NULL;
    plumb_error *err = plumb_inspect_engine_file(SAMPLES "engine-1.plumb", &shown[0]);
    if (!err)
        err = plumb_inspect_tactic_differences(SAMPLES "replay-1.json", SAMPLES "replay-1.json",
                                               NULL, &shown[1]);
    if (!err)
        err = plumb_plugins_from_json(
            "[{\"op\": \"A\", \"instances\": [{\"inputs\": [], \"outputs\": [\"y\"]}]}]", &plugins);
    if (!err)
        err = plumb_plugins_to_json(plugins, &text);
    plumb_text_free(text);
    plumb_plugins_free(plugins);
    plumb_inspection_free(shown[0]);
    plumb_inspection_free(shown[1]);
    return err;
}

TEST(whole_commands_survive_each_failed_allocation)
{
    fail_each(FAULT_ALLOC, extract_and_convert);
    fail_each(FAULT_ALLOC, inspect_and_list);
}

static plumb_error *call_bad(void *context, const char *candidate, bool *good)
{
    (void)context, (void)candidate;
    *good = false;
    return NULL;
}

/* What the next job works on. Each search and each report is a job of its own, since failing every
 * step of a job takes the square of its time. */
static plumb_model *squares;
static plumb_search_options search;
static plumb_diagnosis *found;

static plumb_error *blame_squares(void)
{
    plumb_diagnosis_free(found);
    return plumb_debug_blame(
        squares, &(plumb_blame_options){sizeof(plumb_blame_options), &search, .charts = true},
        &found);
}

static plumb_error *lower_squares(void)
{
    plumb_precision_options half = {sizeof half, PLUMB_FLOAT16};
    plumb_diagnosis_free(found);
    return plumb_debug_precision(
        squares,
        &(plumb_precision_search_options){sizeof(plumb_precision_search_options), &search, &half},
        &found);
}

static plumb_error *reduce_squares(void)
{
    plumb_diagnosis_free(found);
    return plumb_debug_reduce(
        squares, &(plumb_reduce_options){sizeof(plumb_reduce_options), &search}, &found);
}

static plumb_error *save_found(void)
{
    for (size_t i = 0; i < COUNT_OF(reports); i++)
        TRY(plumb_diagnosis_save(found, reports[i]));
    return plumb_diagnosis_save_faults(found, "bug");
}

static plumb_error *(*searcher)(void);

static plumb_error *search_and_save(void)
{
    TRY(searcher());
    return save_found();
}

static void fail_each_in_search(plumb_error *(*job)(void))
{
    searcher = job;
    fail_each(FAULT_ALLOC, job);
    fail_each(FAULT_ALLOC, save_found);
    fail_each(FAULT_WRITE, search_and_save);
}

TEST(searching_survives_each_failed_allocation_and_write)
{
    plumb_input_range large = {NULL, 300, 400};
    plumb_input_options inputs = {sizeof inputs, .ranges = &large, 1};
    const char *runners[] = {"ref", "ref:precision=fp16"};
    plumb_debug_check check = {sizeof check, .ask = call_bad};
    ok(plumb_model_load(SAMPLES "squares.onnx", NULL, &squares));
    search = (plumb_search_options){sizeof search,
                                    {runners, 2},
                                    .input_options = &inputs,
                                    .save_state = "blame.json",
                                    .jobs = 1};
    fail_each_in_search(blame_squares);

    search.runners.count = 1;
    search.load_state = "blame.json";
    search.save_state = "state.json";
    fail_each_in_search(lower_squares);
    search.check = &check;
    fail_each_in_search(reduce_squares);

    search = (plumb_search_options){0};
    plumb_diagnosis_free(found);
    plumb_model_free(squares);
}

static plumb_error *build_and_run(const plumb_model *model)
{
    const plumb_input_shape largest = {"x", 2, (int64_t[]){5, 3}};
    plumb_engine_options options = {sizeof options,
                                    .threads = 1,
                                    &(plumb_profile){.max = {&largest, 1}},
                                    1,
                                    .load_timing_cache = "timing.json",
                                    "timing.json"};
    plumb_result *result = NULL;
    plumb_engine *engine;
    TRY(plumb_engine_build(model, &options, &engine));
    plumb_error *err = plumb_engine_verify(
        engine, model, &(plumb_verify_options){sizeof(plumb_verify_options), "ref"}, &result);
    if (!err && !(err = plumb_engine_save_tactics(engine, "replay.json")))
        err = plumb_engine_save(engine, "model.plumb");
    plumb_result_free(result);
    plumb_engine_free(engine);
    return err;
}

static plumb_error *build_sample(void)
{
    plumb_model *model;
    TRY(plumb_model_load(SAMPLES "engine-1.plumb", NULL, &model));
    plumb_error *err = build_and_run(model);
    plumb_model_free(model);
    return err;
}

TEST(building_survives_each_failed_allocation_and_write)
{
    ok(build_sample());
    fail_each(FAULT_ALLOC, build_sample);
    fail_each(FAULT_WRITE, build_sample);
}

static plumb_error *fill_and_call(plumb_pipe *pipe, plumb_request **requests, size_t count)
{
    static const uint8_t pixels[5 * 7];
    for (size_t i = 0; i < count; i++) {
        plumb_tensor *image;
        TRY(plumb_request_new(&requests[i]));
        TRY(plumb_tensor_wrap(PLUMB_UINT8, 2, (int64_t[]){5, 7}, pixels, NULL, NULL, &image));
        plumb_value *data = plumb_value_of_list(
            (plumb_value *[]){plumb_value_of_tensor(image), plumb_value_of_tensor(image)}, 2);
        plumb_tensor_free(image);
        TRY(plumb_request_set(requests[i], "data", data));
        TRY(plumb_request_set(requests[i], "node_name", plumb_value_of_text("all")));
    }
    TRY(plumb_pipe_call(pipe, requests, count));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(plumb_value_count(plumb_request_get(requests[i], "result")), 2);
    return NULL;
}

static plumb_error *call_pipe(void)
{
    const plumb_pipe_setting settings[] = {
        {"all", "backend", "MapReduce(jump=one)"},
        {"all", "max", "2"},
        {"one", "backend", "S[ResizeMat,PillowResizeMat,Mat2Tensor]"},
        {"one", "resize_h", "9|8|"},
        {"one", "resize_w", "8"},
        {"one", "next", "model"},
        {"model", "map", "[result:data]"},
        {"model", "model", DIGITS},
        {"model", "runner", "ref"},
        {"model", "postprocessor", "SoftmaxMax"},
    };
    plumb_request *requests[2] = {0};
    plumb_pipe *pipe;
    TRY(plumb_pipe_open(
        &(plumb_pipe_options){sizeof(plumb_pipe_options), settings, COUNT_OF(settings)}, &pipe));
    plumb_error *err = fill_and_call(pipe, requests, COUNT_OF(requests));
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        plumb_request_free(requests[i]);
    plumb_pipe_free(pipe);
    return err;
}

TEST(a_pipe_survives_each_failed_allocation)
{
    fail_each(FAULT_ALLOC, call_pipe);
}

TEST(each_failed_write_is_reported)
{
    fail_each(FAULT_WRITE, run_model);
}

TEST(a_failed_save_leaves_the_old_file)
{
    const char *paths[] = {"old.npz", "old.json"};
    plumb_data *data;
    blob *kept;
    ok(plumb_data_load(SAMPLES "results-1.npz", PLUMB_DATA_RESULTS, &data));
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        ok(file_save(paths[i], "old", 3));
        fault_arm(FAULT_WRITE, 1);
        refused(plumb_data_save(data, paths[i]), PLUMB_IO, paths[i]);
        ok(blob_open(paths[i], &kept));
        assert_int_equal(kept->size, 3);
        blob_free(kept);
    }
    assert_no_temporary_file();
    plumb_data_free(data);
}

/* A cut file must be refused if `cuts_fail`. Whatever else happens, nothing may crash. */
static void damage(const char *path, bool cuts_fail, plumb_error *(*show)(const char *))
{
    blob *file;
    uint64_t seed = 1;
    size_t errors = 0;
    ok(blob_open(path, &file));
    for (int round = 0; round < 1500; round++) {
        size_t at = next_random(&seed) % file->size;
        uint8_t before = file->data[at];
        bool cut = round % 4 == 0;
        file->data[at] = (uint8_t)next_random(&seed);
        ok(file_save("damaged", file->data, cut ? at : file->size));
        file->data[at] = before;
        plumb_error *err = show("damaged");
        assert_true(err || !cut || !cuts_fail);
        errors += err != NULL;
        plumb_error_free(err);
    }
    assert_true(errors > 300);
    blob_free(file);
}

TEST(damaged_models_do_no_harm)
{
    damage(SAMPLES "subgraph.onnx", false, rewrite);
    damage(SAMPLES "subgraph.onnx", false, show_model);
    damage(CONVNET ".pb", false, show_model);
}

TEST(damaged_data_files_do_no_harm)
{
    damage(SAMPLES "results-1.npz", true, show_data);
    damage(SAMPLES "results-1.json", true, show_data);
}

RUN_TESTS(cmocka_unit_test(comparing_saved_results_survives_each_failed_allocation),
          cmocka_unit_test(running_a_model_survives_each_failed_allocation),
          cmocka_unit_test(an_isolated_run_survives_each_failed_allocation),
          cmocka_unit_test(inspecting_survives_each_failed_allocation),
          cmocka_unit_test(a_tensorflow_graph_survives_each_failed_allocation),
          cmocka_unit_test(rewriting_survives_each_failed_allocation),
          cmocka_unit_test(whole_commands_survive_each_failed_allocation),
          cmocka_unit_test(searching_survives_each_failed_allocation_and_write),
          cmocka_unit_test(building_survives_each_failed_allocation_and_write),
          cmocka_unit_test(a_pipe_survives_each_failed_allocation),
          cmocka_unit_test(each_failed_write_is_reported),
          cmocka_unit_test(a_failed_save_leaves_the_old_file),
          cmocka_unit_test(damaged_models_do_no_harm),
          cmocka_unit_test(damaged_data_files_do_no_harm))
