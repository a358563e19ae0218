/* Errands and shards, with the sites in this process. What one process finds is the judge. */
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fault.h"
#include "base/path.h"
#include "base/writer.h"
#include "check.h"

enum { JOBS = 3 };

/* It sees only copies of the shared files, in a folder of its own. */
typedef struct {
    pthread_mutex_t lock;
    plumb_site *site;
    size_t errands, copied_bytes, lost_at;
} post;

static plumb_error *is_small(void *context, const char *candidate, bool *good)
{
    struct stat status;
    (void)context;
    *good = stat(candidate, &status) == 0 && status.st_size < 4096;
    return NULL;
}

static plumb_error *deliver(post *p, const plumb_errand *errand)
{
    if (++p->errands == p->lost_at)
        return plumb_error_new(PLUMB_CRASHED, "the machine is gone");
    for (size_t i = 0; i < errand->shared.count; i++) {
        char copy[PATH_MAX];
        struct stat status;
        snprintf(copy, sizeof copy, "site/%s", path_name(errand->shared.items[i]));
        if (access(copy, F_OK) == 0 || stat(errand->shared.items[i], &status) != 0)
            continue;
        TRY(file_copy(errand->shared.items[i], copy));
        p->copied_bytes += (size_t)status.st_size;
    }
    return plumb_site_run(p->site, &(plumb_site_options){sizeof(plumb_site_options), errand->order,
                                                         errand->reply, "site", is_small});
}

static plumb_error *run_errand(void *context, const plumb_errand *errand)
{
    post *p = context;
    pthread_mutex_lock(&p->lock);
    plumb_error *err = deliver(p, errand);
    pthread_mutex_unlock(&p->lock);
    return err;
}

typedef plumb_error *searching(const plumb_model *model, plumb_search_options search,
                               plumb_diagnosis **out);

static plumb_error *blame(const plumb_model *model, plumb_search_options search,
                          plumb_diagnosis **out)
{
    search.runners = (plumb_names){(const char *[]){"ref", "ref:precision=fp16"}, 2};
    return plumb_debug_blame(
        model, &(plumb_blame_options){sizeof(plumb_blame_options), &search, .charts = true}, out);
}

static plumb_error *precision(const plumb_model *model, plumb_search_options search,
                              plumb_diagnosis **out)
{
    plumb_precision_options half = {sizeof half, PLUMB_FLOAT16};
    plumb_precision_search_options options = {sizeof options, &search, &half};
    return plumb_debug_precision(model, &options, out);
}

static plumb_error *reduce(const plumb_model *model, plumb_search_options search,
                           plumb_diagnosis **out)
{
    search.runners = (plumb_names){(const char *[]){"ref"}, 1};
    search.check = &(plumb_debug_check){sizeof(plumb_debug_check), .ask = is_small};
    plumb_reduce_options options = {sizeof options, &search, .candidate_inputs = "inputs.npz"};
    return plumb_debug_reduce(model, &options, out);
}

/* Here if `p` is NULL. */
static plumb_error *search_with(searching *run, const char *path, post *p, int jobs, char **report)
{
    plumb_input_range large = {NULL, 30000, 40000};
    plumb_input_options drawing = {sizeof drawing, .ranges = &large, 1};
    plumb_executor executor = {sizeof executor, run_errand, p};
    plumb_search_options search = {sizeof search, .input_options = &drawing, .jobs = jobs,
                                   .executor = p ? &executor : NULL};
    plumb_diagnosis *found = NULL;
    plumb_model *model = NULL;
    *report = NULL;
    path_remove_folder("site");
    mkdir("site", 0700);
    plumb_error *err = plumb_model_load(path, NULL, &model);
    err = err || !p ? err : plumb_site_new(&p->site);
    err = err ? err : run(model, search, &found);
    err = err ? err : plumb_diagnosis_render(found, PLUMB_FORMAT_JSON, report);
    plumb_site_free(p ? p->site : NULL);
    plumb_diagnosis_free(found);
    plumb_model_free(model);
    return err;
}

static void assert_as_here(searching *run, int jobs, size_t least_errands)
{
    post p = {PTHREAD_MUTEX_INITIALIZER};
    char *here, *elsewhere;
    struct stat model;
    const char *path = DIGITS;
    assert_non_null(path);
    ok(search_with(run, path, NULL, 1, &here));
    ok(search_with(run, path, &p, jobs, &elsewhere));
    assert_string_equal(here, elsewhere);
    assert_true(p.errands >= least_errands);
    /* At most the weights as they are, and once more in float16. */
    assert_int_equal(stat(path, &model), 0);
    assert_uint_in_range(p.copied_bytes, 1024, (size_t)model.st_size * 3 / 2);
    plumb_text_free(here);
    plumb_text_free(elsewhere);
}

TEST(searches_find_the_same_elsewhere_and_send_each_weight_once)
{
    assert_as_here(blame, 1, 3);
    assert_as_here(precision, 1, 3);
    assert_as_here(reduce, JOBS, 3);
}

TEST(a_lost_errand_is_no_verdict)
{
    searching *const searches[] = {blame, precision, reduce};
    for (size_t i = 0; i < 2 * COUNT_OF(searches); i++) {
        post p = {PTHREAD_MUTEX_INITIALIZER, .lost_at = 1 + i % 2};
        char *report;
        refused(search_with(searches[i / 2], DIGITS, &p, JOBS, &report), PLUMB_IO,
                "the machine is gone");
    }
}

TEST(a_failed_allocation_or_write_at_either_end_is_no_verdict)
{
    const char *path = SOURCE_DIR "/tests/samples/squares.onnx";
    char *expected, *report;
    ok(search_with(precision, path, NULL, 1, &expected));
    for (fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        size_t failures = 0;
        for (long nth = 1, struck = true; struck; nth += kind == FAULT_ALLOC ? 7 : 1) {
            post p = {PTHREAD_MUTEX_INITIALIZER};
            fault_arm(kind, nth);
            plumb_error *err = search_with(precision, path, &p, 1, &report);
            struck = fault_disarm(kind);
            failures += err != NULL;
            if (!err)
                assert_string_equal(report, expected);
            plumb_error_free(err);
            plumb_text_free(report);
        }
        assert_true(failures > 2);
    }
    plumb_text_free(expected);
}

static plumb_error *run_on(const plumb_data *all, size_t first, size_t end,
                           const plumb_judge_options *judging, plumb_result **out)
{
    plumb_data *some;
    *out = NULL;
    TRY(plumb_data_new(PLUMB_DATA_INPUTS, &some));
    plumb_error *err = plumb_data_add_series(some, "inputs");
    for (size_t i = first; i < end && !err; i++)
        err = plumb_data_add_iteration(some, plumb_data_iteration(all, 0, i));
    plumb_run_options options = {
        sizeof options, DIGITS,
        .runners = {(const char *[]){"ref:precision=bf16", "ref:precision=fp16"}, 2},
        .inputs = some, .judge_options = judging};
    err = err ? err : plumb_run(&options, out);
    plumb_data_free(some);
    return err;
}

TEST(shards_merge_into_the_result_of_one_run)
{
    plumb_judge_options judging = {sizeof judging, .check_nan = true};
    plumb_result *whole, *merged = NULL, *shard;
    plumb_model *model;
    plumb_data *inputs;
    bool enough;
    ok(plumb_model_load(DIGITS, NULL, &model));
    ok(plumb_inputs_generate(model, &(plumb_input_options){sizeof(plumb_input_options), 6},
                             &inputs));
    ok(run_on(inputs, 0, 6, &judging, &whole));
    for (size_t first = 0; first < 6; first += 2) {
        ok(run_on(inputs, first, first + 2, &judging, &shard));
        ok(plumb_shard_save(shard, "shard"));
        plumb_result_free(shard);
        ok(plumb_shard_merge("shard", DIGITS, &merged, &enough));
        assert_false(enough);
    }
    const plumb_tensor_result *a = plumb_result_tensor(whole, 0),
                              *b = plumb_result_tensor(merged, 0);
    assert_false(plumb_result_passed(whole) || plumb_result_passed(merged));
    assert_true(a->max_abs_diff == b->max_abs_diff && a->max_rel_diff == b->max_rel_diff);
    assert_string_equal(a->op, b->op);
    ok(plumb_result_save(merged, "merged.html"));
    ok(plumb_data_save(inputs, "inputs.npz"));
    refused(plumb_shard_merge("inputs.npz", DIGITS, &merged, &enough), PLUMB_INVALID,
            "is no message from Plumb");
    plumb_result_free(whole);
    plumb_result_free(merged);
    plumb_data_free(inputs);
    plumb_model_free(model);
}

/* The second shard passes only as a part of the whole. */
TEST(strict_holds_for_a_shard_that_the_pass_rate_excuses)
{
    plumb_judge_options judging = {sizeof judging, .min_pass_rate = 0.5, .strict = true};
    plumb_result *merged = NULL, *shard;
    bool enough;
    for (int late = 0; late < 2; late++) {
        plumb_data *results;
        ok(plumb_data_new(PLUMB_DATA_RESULTS, &results));
        for (int side = 0; side < 2; side++) {
            float values[] = {1, late && side ? 3 : 2};
            plumb_tensors *outputs;
            plumb_tensor *tensor;
            ok(plumb_tensor_new(PLUMB_FLOAT32, 1, (int64_t[]){2}, values, &tensor));
            ok(plumb_tensors_new(&outputs));
            ok(plumb_tensors_set(outputs, "y", tensor));
            if (late && side)
                ok(plumb_tensors_set(outputs, "z", tensor));
            ok(plumb_data_add_series(results, side ? "b" : "a"));
            ok(plumb_data_add_iteration(results, outputs));
            plumb_tensors_free(outputs);
            plumb_tensor_free(tensor);
        }
        ok(plumb_judge(results, NULL, &judging, &shard));
        ok(plumb_shard_save(shard, "shard"));
        plumb_result_free(shard);
        plumb_data_free(results);
        if (!late)
            ok(plumb_shard_merge("shard", NULL, &merged, &enough));
    }
    refused(plumb_shard_merge("shard", NULL, &merged, &enough), PLUMB_INVALID, "which only b has");
    plumb_result_free(merged);
}

RUN_TESTS(cmocka_unit_test(searches_find_the_same_elsewhere_and_send_each_weight_once),
          cmocka_unit_test(a_lost_errand_is_no_verdict),
          cmocka_unit_test(a_failed_allocation_or_write_at_either_end_is_no_verdict),
          cmocka_unit_test(shards_merge_into_the_result_of_one_run),
          cmocka_unit_test(strict_holds_for_a_shard_that_the_pass_rate_excuses))
