/* The public API, through the shared library. */
#include <math.h>
#include <pthread.h>

#include "check.h"

/* A series of one iteration, whose tensors each hold one float. */
static void add_series(plumb_data *data, size_t count, const char *const *names,
                       const float *values)
{
    plumb_tensors *tensors;
    ok(plumb_tensors_new(&tensors));
    for (size_t i = 0; i < count; i++) {
        plumb_tensor *tensor = vector_of(PLUMB_FLOAT32, 1, &values[i]);
        ok(plumb_tensors_set(tensors, names[i], tensor));
        plumb_tensor_free(tensor);
    }
    ok(plumb_data_add_series(data, "runner"));
    ok(plumb_data_add_iteration(data, tensors));
    plumb_tensors_free(tensors);
}

static plumb_data *results_of_y(size_t count, const float *values)
{
    plumb_data *data;
    ok(plumb_data_new(PLUMB_DATA_RESULTS, &data));
    for (size_t i = 0; i < count; i++)
        add_series(data, 1, (const char *[]){"y"}, &values[i]);
    return data;
}

static bool passes(const plumb_data *data, const plumb_judge_options *options)
{
    plumb_result *result;
    ok(plumb_judge(data, NULL, options, &result));
    bool passed = plumb_result_passed(result);
    plumb_result_free(result);
    return passed;
}

TEST(chosen_pairs_replace_neighbours)
{
    plumb_data *data = results_of_y(3, (float[]){1, 2, 1});
    plumb_judge_options options = {sizeof options, .pairs = &(plumb_pair){0, 2}, .pair_count = 1};
    plumb_result *result;
    assert_false(passes(data, NULL));
    assert_true(passes(data, &options));
    options.pairs = &(plumb_pair){2, 2};
    refused(plumb_judge(data, NULL, &options, &result), PLUMB_INVALID, "two different");
    options.pair_count = 0;
    refused(plumb_judge(data, NULL, &options, &result), PLUMB_INVALID, "nothing to compare");
    plumb_data_free(data);
}

static plumb_error *judge_as_told(void *verdict, const plumb_tensors *a, const plumb_tensors *b,
                                  plumb_verdicts *out)
{
    assert_ptr_not_equal(plumb_tensors_find(a, "y"), plumb_tensors_find(b, "y"));
    return verdict ? plumb_verdicts_add(out, "y", *(bool *)verdict) : NULL;
}

TEST(callers_compare_function_decides)
{
    plumb_data *unequal = results_of_y(2, (float[]){1, 2}),
               *equal = results_of_y(2, (float[]){1, 1});
    plumb_judge_options options = {sizeof options, .compare = judge_as_told,
                                   .context = &(bool){true}};
    plumb_result *result;
    assert_true(passes(unequal, &options));
    options.context = &(bool){false};
    assert_false(passes(equal, &options));
    options.context = NULL;
    refused(plumb_judge(equal, NULL, &options, &result), PLUMB_INVALID, "judged no output");
    plumb_data_free(unequal);
    plumb_data_free(equal);
}

typedef struct {
    float value;
    int calls, stop_after;
    volatile int stop;
} constant_runner;

static plumb_error *give_constant(void *context, const plumb_own_call *call, plumb_tensors *outputs)
{
    constant_runner *own = context;
    plumb_tensor *y = vector_of(PLUMB_FLOAT32, 1, &own->value);
    assert_non_null(plumb_tensors_find(call->inputs, "y"));
    own->stop = ++own->calls == own->stop_after;
    plumb_error *err = plumb_tensors_set(outputs, "y", y);
    plumb_tensor_free(y);
    return err;
}

TEST(callers_own_runners_need_no_model_and_can_be_stopped)
{
    constant_runner a = {1}, b = {1};
    plumb_own_runner own[] = {{"a", NULL, give_constant, &a}, {"B", NULL, give_constant, &b}};
    plumb_runner_options running = {sizeof running, .stop = &b.stop, .own_runners = own, 2};
    plumb_data *inputs = results_of_y(1, (float[]){0});
    plumb_run_options options = {sizeof options, .runners = {(const char *[]){"a", "b"}, 2},
                                 .runner_options = &running, .inputs = inputs, .keep_data = true};
    plumb_result *result;
    for (int unequal = 0; unequal < 2; unequal++) {
        b.value = (float)(1 + unequal);
        ok(plumb_run(&options, &result));
        assert_int_equal(plumb_result_passed(result), !unequal);
        assert_int_equal(plumb_data_series_count(plumb_result_outputs(result)), 2);
        plumb_result_free(result);
    }
    /* After the last inference, and then between two. */
    for (options.warm_up = 0; options.warm_up < 2; options.warm_up++) {
        b = (constant_runner){1, .stop_after = 1};
        refused(plumb_run(&options, &result), PLUMB_STOPPED, "stopped");
        assert_int_equal(b.calls, 1);
    }
    b.stop = 0;
    options.runners.items = (const char *[]){"a:threads=2", "b"};
    refused(plumb_run(&options, &result), PLUMB_INVALID, "no key 'threads'");
    plumb_data_free(inputs);
}

static plumb_error *map_as_told(void *names, const char *name, const plumb_tensors *b,
                                plumb_names *out)
{
    assert_string_equal(name, "y");
    assert_int_equal(plumb_tensors_count(b), 3);
    *out = *(plumb_names *)names;
    return NULL;
}

TEST(one_output_must_match_all_it_is_mapped_to)
{
    const char *names[] = {"p", "q", "r"};
    plumb_names mapped = {names, 2};
    plumb_data *data = results_of_y(1, (float[]){1});
    plumb_judge_options options = {sizeof options, .map_output = map_as_told, .context = &mapped};
    plumb_result *result;
    add_series(data, 3, names, (float[]){1, 1, 5});
    assert_true(passes(data, &options));
    mapped.count = 3;
    assert_false(passes(data, &options));
    mapped.count = 0;
    refused(plumb_judge(data, NULL, &options, &result), PLUMB_INVALID, "nothing can be compared");
    plumb_data_free(data);
}

TEST(compare_gives_figures_and_honours_an_older_struct)
{
    plumb_tensor *a = vector_of(PLUMB_FLOAT32, 2, (float[]){3, 4});
    plumb_tensor *b = vector_of(PLUMB_INT8, 2, (int8_t[]){4, 3});
    plumb_diff diff = {sizeof diff}, older = {offsetof(plumb_diff, cosine), .cosine = 7};
    ok(plumb_tensor_compare(a, b, NULL, NULL, &diff));
    assert_false(diff.passed);
    assert_true(diff.max_abs_diff == 1 && diff.max_rel_diff == 1.0 / 3);
    assert_true(fabs(diff.cosine - 0.96) < 1e-15 && fabs(diff.snr_db - 10 * log10(12.5)) < 1e-12);
    ok(plumb_tensor_compare(a, b, NULL, NULL, &older));
    assert_true(older.mismatches == 2 && older.cosine == 7);
    plumb_tensor_free(a);
    plumb_tensor_free(b);
}

TEST(calls_that_would_check_nothing_are_refused)
{
    plumb_data *data = results_of_y(2, (float[]){NAN, NAN});
    const plumb_tensor *y = plumb_tensors_at(plumb_data_iteration(data, 0, 0), 0);
    plumb_criteria *criteria;
    plumb_result *result;
    plumb_tensor *tensor;
    plumb_diff diff = {0};
    refused(plumb_judge(data, NULL, &(plumb_judge_options){.check_nan = true}, &result),
            PLUMB_INVALID, "`size` is not set");
    refused(plumb_tensor_compare(y, y, NULL, NULL, &diff), PLUMB_INVALID, "`size` is not set");
    refused(plumb_tensor_new(PLUMB_FLOAT32, 0, NULL, NULL, &tensor), PLUMB_INVALID, "needs data");
    ok(plumb_criteria_new(&criteria));
    ok(plumb_criteria_set(criteria, NULL, PLUMB_TOP_K, 1));
    diff.size = sizeof diff;
    refused(plumb_tensor_compare(y, y, criteria, NULL, &diff), PLUMB_INVALID, "single value");
    plumb_criteria_free(criteria);
    plumb_data_free(data);
}

TEST(unknown_type_lists_the_valid_ones)
{
    plumb_dtype dtype;
    ok(plumb_dtype_parse("BFloat16", &dtype));
    assert_int_equal(dtype, PLUMB_BFLOAT16);
    refused(plumb_dtype_parse("float31", &dtype), PLUMB_INVALID, "float32, uint8");
}

typedef struct {
    plumb_runner *runner;
    const plumb_tensors *inputs;
    plumb_tensors *outputs;
    plumb_error *err;
} caller;

static void *call_runner(void *argument)
{
    caller *c = argument;
    plumb_context *context;
    c->err = plumb_context_new(c->runner, &context);
    for (int i = 0; i < 20 && !c->err; i++) {
        plumb_tensors_free(c->outputs);
        c->err = plumb_context_run(context, c->inputs, &c->outputs);
    }
    plumb_context_free(context);
    return NULL;
}

static void check_threads_share(const char *spec, bool isolate)
{
    plumb_model *model;
    plumb_runner *runner;
    plumb_data *inputs, *expected;
    caller callers[3];
    pthread_t threads[3];
    ok(plumb_model_load(DIGITS, NULL, &model));
    ok(plumb_inputs_generate(model, &(plumb_input_options){sizeof(plumb_input_options), 3},
                             &inputs));
    ok(plumb_runner_open(spec, model,
                         &(plumb_runner_options){sizeof(plumb_runner_options), isolate}, &runner));
    plumb_model_free(model);
    ok(plumb_data_new(PLUMB_DATA_RESULTS, &expected));
    ok(plumb_runner_collect(runner, inputs, 1, "alone", expected));
    for (size_t i = 0; i < 3; i++) {
        callers[i] = (caller){runner, plumb_data_iteration(inputs, 0, i)};
        assert_int_equal(pthread_create(&threads[i], NULL, call_runner, &callers[i]), 0);
    }
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    plumb_runner_free(runner);
    for (size_t i = 0; i < 9; i++) {
        plumb_diff diff = {sizeof diff};
        ok(callers[i / 3].err);
        ok(plumb_tensor_compare(plumb_tensors_find(callers[i / 3].outputs, "logits"),
                                plumb_tensors_at(plumb_data_iteration(expected, 0, i % 3), 0), NULL,
                                NULL, &diff));
        assert_int_equal(diff.passed, i / 3 == i % 3);
    }
    for (size_t i = 0; i < 3; i++)
        plumb_tensors_free(callers[i].outputs);
    plumb_data_free(inputs);
    plumb_data_free(expected);
}

TEST(threads_share_a_runner_in_process)
{
    check_threads_share("onnxrt", false);
}

TEST(threads_share_an_isolated_runner)
{
    check_threads_share("openvino", true);
}

TEST(run_lists_tensors_in_graph_order_with_their_nodes)
{
    plumb_run_options options = {
        .size = sizeof options,
        .model = DIGITS,
        .marks = &(plumb_marks){sizeof(plumb_marks),
                                .names = {(const char *[]){"logits", "/MaxPool_output_0"}, 2}},
        .runners = {(const char *[]){"onnxrt:opt=none", "onnxrt:threads=1"}, 2},
    };
    plumb_result *result;
    ok(plumb_run(&options, &result));
    assert_true(plumb_result_passed(result));
    assert_int_equal(plumb_result_tensor_count(result), 2);
    assert_string_equal(plumb_result_tensor(result, 0)->op, "MaxPool");
    assert_string_equal(plumb_result_tensor(result, 1)->node, "/head/Gemm");
    assert_null(plumb_result_tensor(result, 2));
    assert_non_null(strstr(plumb_result_warnings(result).items[0], "open dimensions"));
    plumb_result_free(result);
}

TEST(failed_marking_changes_nothing)
{
    plumb_model *model;
    plumb_marks marks = {sizeof marks,
                         .names = {(const char *[]){"/MaxPool_output_0", "logit"}, 2}};
    ok(plumb_model_load(DIGITS, NULL, &model));
    refused(plumb_model_mark_outputs(model, &marks), PLUMB_INVALID, "did you mean 'logits'");
    assert_int_equal(plumb_model_outputs(model).count, 1);
    assert_string_equal(plumb_model_outputs(model).items[0], "logits");
    plumb_model_free(model);
}

typedef struct {
    int asked;
    volatile int stop;
} patience;

static plumb_error *call_all_bad(void *context, const char *candidate, bool *good)
{
    patience *p = context;
    assert_string_equal(candidate, "candidate.onnx");
    *good = false;
    p->stop = ++p->asked == 3;
    return NULL;
}

TEST(a_stopped_search_gives_its_best_so_far)
{
    patience p = {0};
    plumb_debug_check check = {sizeof check, .ask = call_all_bad, .context = &p,
                               .candidate = "candidate.onnx"};
    plumb_search_options search = {sizeof search, .check = &check, .stop = &p.stop};
    plumb_diagnosis *found;
    plumb_model *model;
    ok(plumb_model_load(DIGITS, NULL, &model));
    ok(plumb_debug_reduce(model, &(plumb_reduce_options){sizeof(plumb_reduce_options), &search},
                          &found));
    plumb_model_free(model);
    assert_true(plumb_diagnosis_stopped(found) && !plumb_diagnosis_passed(found));
    assert_string_equal(plumb_diagnosis_node(found, 5)->op, "MaxPool");
    assert_null(plumb_diagnosis_node(found, 6));
    assert_string_equal(plumb_model_outputs(plumb_diagnosis_model(found)).items[0],
                        "/MaxPool_output_0");
    plumb_diagnosis_free(found);
}

TEST(a_search_gives_its_winner_or_the_nearest)
{
    plumb_option settings[] = {{"duration_seconds", "0.05"},
                               {"run_config_search_disable", "true"},
                               {"concurrency", "2"},
                               {"latency_budget", "5000"}};
    plumb_tune_options options = {sizeof options, DIGITS, NULL, settings, 4};
    plumb_study *study;
    ok(plumb_tune(&options, &study));
    const plumb_point *best = plumb_study_best(study, 0);
    assert_true(plumb_study_passed(study) && best->confirms && best->concurrency == 2);
    assert_string_equal(best->config->name, "digits_config_default");
    plumb_study_free(study);
    settings[3].value = "0.000001";
    ok(plumb_tune(&options, &study));
    assert_true(!plumb_study_passed(study) && !plumb_study_best(study, 0) &&
                plumb_study_point(study, 0)->reused);
    plumb_study_free(study);
    options.lowered_to = PLUMB_INT8;
    refused(plumb_tune(&options, &study), PLUMB_INVALID, "float16 or bfloat16, and not int8");
    options.lowered_to = PLUMB_UNDEFINED;
    options.path = NULL;
    refused(plumb_tune(&options, &study), PLUMB_INVALID, "name a model");
    assert_null(study);
}

RUN_TESTS(cmocka_unit_test(a_search_gives_its_winner_or_the_nearest),
          cmocka_unit_test(a_stopped_search_gives_its_best_so_far),
          cmocka_unit_test(chosen_pairs_replace_neighbours),
          cmocka_unit_test(callers_compare_function_decides),
          cmocka_unit_test(callers_own_runners_need_no_model_and_can_be_stopped),
          cmocka_unit_test(one_output_must_match_all_it_is_mapped_to),
          cmocka_unit_test(compare_gives_figures_and_honours_an_older_struct),
          cmocka_unit_test(calls_that_would_check_nothing_are_refused),
          cmocka_unit_test(unknown_type_lists_the_valid_ones),
          cmocka_unit_test(threads_share_a_runner_in_process),
          cmocka_unit_test(threads_share_an_isolated_runner),
          cmocka_unit_test(run_lists_tensors_in_graph_order_with_their_nodes),
          cmocka_unit_test(failed_marking_changes_nothing))
