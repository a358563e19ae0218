/* Model Analyzer's configuration. */
#include <math.h>
#include <stdio.h>

#include "base/fault.h"
#include "base/path.h"
#include "base/writer.h"
#include "check.h"
#include "format/protobuf_text.h"
#include "tune/params.h"

#define SHARED SOURCE_DIR "/../shared/data/triton/analyzer_yaml/"
#define SETTINGS(...) \
    (plumb_option[]){__VA_ARGS__}, sizeof((plumb_option[]){__VA_ARGS__}) / sizeof(plumb_option)
#define assert_levels(list, ...) \
    do { \
        const double wanted[] = {__VA_ARGS__}; \
        assert_int_equal((list).count, COUNT_OF(wanted)); \
        assert_memory_equal((list).items, wanted, sizeof wanted); \
    } while (0)

static arena pool;
static tune_params b;

static plumb_error *read_with(const char *text, const plumb_option *settings, size_t count)
{
    arena_free(&pool);
    ok(file_save("analyzer.yaml", text, strlen(text)));
    return params_read(&pool, "analyzer.yaml", settings, count, &b);
}

static plumb_error *read_text(const char *text)
{
    return read_with(text, NULL, 0);
}

/* On one line, with single spaces. */
static const char *variant(const model_params *model, size_t index)
{
    buffer text = {0};
    size_t size = 0;
    pbtxt_add(&text, model->variants.items[index]);
    for (size_t i = 0; i < text.size; i++)
        if (!json_is_space((uint8_t)text.data[i]) || text.data[size - 1] != ' ')
            text.data[size++] = (char)(text.data[i] == '\n' ? ' ' : text.data[i]);
    text.data[text.size = size - 1] = 0;
    return buffer_finish(&text, &pool);
}

/* NaN if there is none. */
static double bound(const char *model, const char *tag, bool is_max)
{
    const plumb_goal *goal = &params_of(&b, model)->goal;
    for (size_t i = 0; i < goal->constraint_count; i++)
        if (strcmp(goal->constraints[i].tag, tag) == 0)
            return is_max ? goal->constraints[i].max : goal->constraints[i].min;
    return NAN;
}

TEST(a_file_changes_the_defaults_to_model_analyzers)
{
    ok(params_read(&pool, NULL, SETTINGS({"path", "m.onnx"}, {"time-limit", "30"}), &b));
    assert_true(b.together && !b.grpc && !b.export_path && b.mode == SEARCH_PREDICT);
    assert_true(b.time_limit_s == 30 && b.timeout_s == 600 && b.bisections == 5);
    assert_string_equal(b.store, "./checkpoints/measurements.db");
    assert_string_equal(b.output, "tuned");
    assert_string_equal(b.usual.goal.objectives->tag, "perf_throughput");
    ok(read_text("\xef\xbb\xbfModel_Repository: r\r\nprofile_models: a, b\r\n"
                 "checkpoint_directory: c\r\nearly_exit_enable: yes\r\ngpus: []\r\n"));
    assert_true(!b.together && b.grpc && b.early_exit && params_of(&b, "b")->cpu_only);
    assert_string_equal(b.path, "r");
    assert_string_equal(b.export_path, ".");
    assert_string_equal(b.store, "c/measurements.db");
    assert_string_equal(b.models.items[1].name, "b");
    assert_ptr_equal(params_of(&b, "other"), &b.usual);
}

TEST(numbers_come_as_text_lists_and_ranges)
{
    ok(read_text("concurrency: 8, 2,2\nbatch_sizes: [4, '1']\n"
                 "profile_models: [a, {b: {parameters: {concurrency: {start: 1, stop: 3}}}}]"));
    assert_levels(params_of(&b, "a")->concurrency, 2, 8);
    assert_levels(params_of(&b, "b")->concurrency, 1, 2, 3);
    assert_levels(params_of(&b, "b")->batch_sizes, 1, 4);
    ok(read_text("request_rate: {start: 0.1, stop: 0.3, step: 0.1}"));
    assert_levels(b.usual.request_rate, 0.1, 0.2, 0.3);
    assert_true(b.by_rate);
}

TEST(a_budget_on_the_command_line_holds_for_every_model)
{
    static const char text[] = "latency_budget: 20\nmin_throughput: 5\n"
                               "constraints: {perf_latency: {max: 30}, cpu_used_ram: {max: 9}}\n"
                               "profile_models:\n  a: &own {constraints: {perf_latency_p99: {max: "
                               "50}}}\n  b:\n  c: {<<: *own, weighting: 2}";
    ok(read_text(text));
    assert_true(bound("a", "perf_latency_p99", true) == 50 && isnan(bound("a", "cpu_used_ram", 1)));
    assert_true(bound("b", "perf_latency_p99", true) == 20 && bound("b", "cpu_used_ram", 1) == 9);
    assert_true(bound("c", "perf_latency_p99", true) == 50 &&
                bound("c", "perf_throughput", 0) == 5);
    ok(read_with(text, SETTINGS({"latency_budget", "40"}, {"profile_models", "c,b"})));
    assert_int_equal(b.models.count, 2);
    assert_true(params_of(&b, "c")->goal.weighting == 2);
    for (const char *const *name = (const char *[]){"b", "c", "other", NULL}; *name; name++)
        assert_true(bound(*name, "perf_latency_p99", true) == 40);
}

TEST(sweeps_multiply_and_lists_stay_lists)
{
    ok(read_text("profile_models:\n m:\n  model_config_parameters:\n"
                 "   dynamic_batching: {preferred_batch_size: [2, 4]}\n"
                 "   parameters: {threads: {string_value: [1, 'a\"b']}}\n"
                 "   optimization: {priority: [PRIORITY_MAX, PRIORITY_MIN]}\n"
                 "   instance_group: {kind: kind_cpu, count: {start: 1, stop: 3}}"));
    assert_int_equal(b.models.items->variants.count, 12);
    assert_string_equal(
        variant(b.models.items, 8),
        "dynamic_batching { preferred_batch_size: [ 2, 4 ] } parameters [ { key: "
        "\"threads\" value { string_value: \"a\\\"b\" } } ] optimization { priority: "
        "PRIORITY_MAX } instance_group [ { kind: KIND_CPU count: 3 } ]");
    ok(read_text("profile_models: {m: {model_config_parameters: {dynamic_batching: "
                 "[null, {preferred_batch_size: [[1], [2, 4]]}]}}}"));
    assert_int_equal(b.models.items->variants.count, 3);
    assert_string_equal(variant(b.models.items, 0), "dynamic_batching { }");
    assert_string_equal(variant(b.models.items, 1),
                        "dynamic_batching { preferred_batch_size: [ 1 ] }");
}

#define SWEEP(text) "profile_models: {m: {model_config_parameters: {" text "}}}"

TEST(what_is_wrong_is_named_with_its_remedy)
{
    static const char *const invalid[][2] = {
        {"latency_budgt: 3", "did you mean 'latency_budget'"},
        {"profile_models: {m: {objective: [x]}}", "m: there is no key named 'objective'"},
        {"objectives: [perf_thruput]", "perf_throughput"},
        {"constraints: {perf_latency_p99: 5}", "{max: ...}"},
        {"constraints: {perf_latency_p99: {}}", "needs a min or a max"},
        {"latency_budget:", "has no value"},
        {"latency_budget: nan", "is not a number"},
        {"latency_budget: 0", "above 0"},
        {"concurrency: 1.5", "whole number"},
        {"concurrency: {start: 1, stop: 1e18}", "up to 4096"},
        {"concurrency: {stop: 4}", "needs a start"},
        {"concurrency: 1\nrequest_rate: 5", "by concurrency or by request rate"},
        {"concurrency: 1\nConcurrency: 5", "given twice"},
        {"profile_models: a,a", "twice"},
        {"run_config_search_min_concurrency: 9\nrun_config_search_max_concurrency: 8", "is above"},
        {"run_config_search_max_instance_count: 1000000", "max_instance_count can be up to 1024"},
        {"run_config_search_min_model_batch_size: 5000", "min_model_batch_size can be up to 4096"},
        {"ensemble_composing_models: {a: {constraints: {perf_latency_p99: {max: 1}}}}",
         "give its constraints to the model"},
        {"ensemble_composing_models: {a: {parameters: {concurrency: 2}}}", "give its parameters"},
        {"inference_output_fields: model_nam", "'model_name'"},
        {"- a", "must be a mapping"},
        {"path: a\n---\npath: b", "2 documents"},
        {SWEEP("max_bach_size: 1"), "did you mean 'max_batch_size'"},
        {SWEEP("max_batch_size: []"), "nothing to try"},
        {SWEEP("instance_group: [{kind: KIND_TPU}]"), "KIND_TPU"},
        {SWEEP("optimization: {'a } b': 1}"), "not the name of a field"},
        {SWEEP("max_batch_size: {start: 1, stop: 4000}, dynamic_batching: "
               "{max_queue_delay_microseconds: {start: 1, stop: 4000}}"),
         "more than 4096 variants"},
    };
    static const char *const unsupported[][2] = {
        {"run_config_search_mode: Optuna", "use predict"},
        {"optuna_max_trials: 5", "time_limit"},
        {"triton_launch_mode: remote", "plumb bench -u"},
        {"bls_composing_models: a", "ensemble or a pipeline"},
        {"profile_models: {m: {triton_server_flags: {rate-limit: off}}}", "rate-limit"},
        {"triton_server_environment: {A: b}", "set the variables there"},
    };
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        refused(read_text(invalid[i][0]), PLUMB_INVALID, invalid[i][1]);
    for (size_t i = 0; i < COUNT_OF(unsupported); i++)
        refused(read_text(unsupported[i][0]), PLUMB_UNSUPPORTED, unsupported[i][1]);
    ok(read_with(unsupported[0][0], SETTINGS({"run-config-search-mode", "quick"})));
    assert_int_equal(b.mode, SEARCH_QUICK);
}

TEST(keys_for_tritons_own_workings_get_a_warning)
{
    ok(read_text("triton_http_endpoint: localhost:8000\ntriton_server_flags: {log_verbose: 1}\n"
                 "triton_launch_mode: local\nuse_concurrency_formula: false\nperf_output: false"));
    assert_int_equal(b.warnings.count, 2);
    assert_non_null(strstr(b.warnings.items[0], "triton_http_endpoint has no effect"));
    assert_non_null(strstr(b.warnings.items[1], "log-verbose has no effect"));
}

TEST(every_key_is_in_the_manual)
{
    name_list lists[2];
    blob *file;
    ok(params_keys(&pool, &lists[0], &lists[1]));
    ok(blob_open(SOURCE_DIR "/docs/analyzer.md", &file));
    const char *manual = arena_text(&pool, file->data, file->size);
    blob_free(file);
    assert_true(lists[0].count > 40 && lists[1].count > 10);
    for (size_t l = 0; l < COUNT_OF(lists); l++) {
        for (size_t i = 0; i < lists[l].count; i++) {
            const char *key = lists[l].items[i];
            bool is_limit = span_starts(span_of(key), "run_config_search_min_") ||
                            span_starts(span_of(key), "run_config_search_max_");
            if (!strstr(manual, key + (is_limit ? strlen("run_config_search_min_") : 0)))
                fail_msg("%s", key);
        }
    }
}

static plumb_error *read_sample(const char *name)
{
    return params_read(&pool, arena_printf(&pool, SHARED "%s.yaml", name), NULL, 0, &b);
}

TEST(model_analyzers_own_samples_read)
{
    if (!path_is_folder(SHARED))
        skip();
    ok(read_sample("brute_limits"));
    assert_true(b.instances.most == 3 && b.batch_size.least == 16 && b.batch_size.most == 0);
    assert_true(b.concurrency.least == 8 && b.concurrency.most == 256);
    ok(read_sample("quick_limits"));
    assert_true(b.mode == SEARCH_QUICK && b.instances.most == 4);
    ok(read_sample("constraints_per_model"));
    assert_true(bound("model_1", "gpu_used_memory", true) == 200);
    assert_true(bound("model_2", "perf_latency_p99", true) == 50);
    ok(read_sample("ensemble_ranges"));
    assert_int_equal(params_of(&b, "add")->variants.count, 3);
    assert_int_equal(params_of(&b, "sub")->variants.count, 2);
    ok(read_sample("list_of_lists"));
    assert_int_equal(b.models.items->variants.count, 2);
    assert_non_null(strstr(variant(b.models.items, 1), "[ { kind: KIND_CPU count: 1 } ]"));
    assert_levels(b.models.items->concurrency, 2, 10, 18, 26, 34, 42, 50, 58);
    assert_levels(b.models.items->batch_sizes, 1, 2, 3);
    assert_string_equal(b.models.items->bench_flags.items->value, "95");
    ok(read_sample("manual_sweep"));
    assert_true(b.search_disabled && b.models.items->variants.count == 8);
    ok(read_sample("multi_model_weights"));
    assert_true(b.together && b.models.items[0].goal.weighting == 3);
    assert_string_equal(b.models.items[0].goal.objectives->tag, "perf_latency_p99");
    ok(read_sample("report_plots"));
    assert_true(b.report_configs.count == 2 && b.plots.count == 2);
    assert_true(b.plots.items[0].monotonic && !b.plots.items[1].monotonic);
    assert_string_equal(b.plots.items[1].config, "model_config_0");
    assert_string_equal(b.plots.items[1].y->tag, "gpu_used_memory");
    ok(read_sample("shape_flags"));
    assert_int_equal(b.models.items->bench_flags.count, 2);
    assert_string_equal(b.models.items->bench_flags.items[1].value, "INPUT1:1024,1024");
    refused(read_sample("optuna"), PLUMB_UNSUPPORTED, "optuna is not offered");
}

TEST(reading_survives_each_failed_allocation)
{
    ok(read_text("plots: {p: {x_axis: perf_latency_p99, y_axis: perf_throughput}}\n"
                 "perf_output: true\n" SWEEP("max_batch_size: {start: 1, stop: 20}")));
    for (long nth = 1, struck = true; struck; nth++) {
        arena_free(&pool);
        fault_arm(FAULT_ALLOC, nth);
        plumb_error *err =
            params_read(&pool, "analyzer.yaml", SETTINGS({"concurrency", "1,2"}), &b);
        struck = fault_disarm(FAULT_ALLOC);
        if (err)
            refused(err, PLUMB_NO_MEMORY, "out of memory");
        else
            assert_int_equal(b.models.items->variants.count, 20);
    }
}

RUN_TESTS(cmocka_unit_test(a_file_changes_the_defaults_to_model_analyzers),
          cmocka_unit_test(numbers_come_as_text_lists_and_ranges),
          cmocka_unit_test(a_budget_on_the_command_line_holds_for_every_model),
          cmocka_unit_test(sweeps_multiply_and_lists_stay_lists),
          cmocka_unit_test(what_is_wrong_is_named_with_its_remedy),
          cmocka_unit_test(keys_for_tritons_own_workings_get_a_warning),
          cmocka_unit_test(every_key_is_in_the_manual),
          cmocka_unit_test(model_analyzers_own_samples_read),
          cmocka_unit_test(reading_survives_each_failed_allocation))
