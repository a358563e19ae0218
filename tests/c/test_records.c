/* Records, goals, perf_analyzer's text, monitors and the store. tests/test_records.py has more. */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/fault.h"
#include "base/library.h"
#include "base/path.h"
#include "base/process.h"
#include "base/writer.h"
#include "check.h"
#include "measure/goal.h"
#include "measure/metrics_page.h"
#include "measure/monitor.h"
#include "measure/records.h"
#include "measure/study.h"
#include "tune/store.h"

#define THROUGHPUT record_type(RECORD_THROUGHPUT)
#define P99 record_type(RECORD_LATENCY_P99)
#define ALL ((plumb_record_types){0})
#define assert_near(found, expected) assert_true(fabs((found) - (expected)) < 1e-9)

static const char sweep[] =
    "*** Measurement Settings ***\n"
    "  Batch size: 4\n"
    "  Minimum number of samples in each window: 70\n"
    "  Latency limit: 25 msec\n"
    "  Request Rate limit: 300 requests per seconds\n"
    "  Using poisson distribution on request generation\n"
    "  Stabilizing using p97latency and throughput\n"
    "\n"
    "Request Rate: 100.5 inference requests per second\n"
    "  Pass [1] throughput: 7 infer/sec. p97 latency: 7 usec\n"
    "  Client: \n"
    "    Request count: 1234\n"
    "    [WARNING] Perf Analyzer was not able to keep up with the desired request rate.\n"
    "    Throughput: 1e+06 infer/sec\n"
    "    Response Throughput: 5 infer/sec\n"
    "    p50 latency: 1500 usec\n"
    "    p97 latency: 2700 usec\n"
    "    p99 latency: 2900 usec\n"
    "    Avg gRPC time: 1400 usec (marshal 10 usec + response wait 1370 usec + unmarshal 20 usec)\n"
    "    95% intervals: rate 1 to 2/s, 99th percentile 2 to 3 ms\n"
    "  Server: \n"
    "    Inference count: 40\n"
    "    Execution count: 9\n"
    "    Successful request count: 10\n"
    "    Avg request latency: 900 usec (overhead 30 usec + queue 70 usec + compute 800 usec)\n"
    "\n"
    "  Composing models: \n"
    "  idle, version: \n"
    "      Request count: 0\n"
    "  a,b, version: 2\n"
    "      Inference count: 41\n"
    "      Avg request latency: 880 usec (overhead 10 usec + queue 70 usec + compute input 50 usec"
    " + compute infer 700 usec + compute output 50 usec)\n"
    "  Server Prometheus Metrics: \n"
    "    Avg GPU Utilization:\n"
    "      GPU-a : 12.5%\n"
    "    Max GPU Memory Usage:\n"
    "      GPU-a : 3000000 bytes\n"
    "    Total GPU Memory:\n"
    "      GPU-a : 8000000 bytes\n"
    "Request Rate: 300 inference requests per second\n"
    "  Client: \n"
    "    Throughput: 1200 infer/sec\n"
    "Failed to obtain stable measurement within 10 measurement windows\n"
    "Inferences/Second vs. Client p97 Batch Latency\n"
    "Request Rate: 100.50, throughput: 1e+06 infer/sec, latency 2700 usec\n"
    "Request Rate: 200, throughput: 800 infer/sec, latency 3000 usec\n"
    "Request Rate: 300, throughput: 1200 infer/sec, latency 4000 usec\n";

static const char table[] =
    "Concurrency,Inferences/Second,Client Send,Client Recv,p99 latency,Max GPU Memory Usage\n"
    "8,512.5,11,250,31000,GPU-a:2000000;GPU-b:3000000;\n";

static plumb_study *study_of(const char *text)
{
    plumb_study *study;
    ok(study_new(STUDY_IMPORTED, "text", &study));
    ok(perf_read(span_of(text), study));
    return study;
}

static double figure_of(const plumb_point *point, record_kind kind)
{
    return point_figure(point, 0, record_type(kind)).value;
}

TEST(output_gives_the_method_and_every_level)
{
    plumb_study *study = study_of(sweep);
    const study_method *m = &study->method;
    assert_true(m->via == VIA_GRPC && m->load == LOAD_POISSON && m->is_ensemble);
    assert_true(m->batch_size == 4 && m->least_requests == 70 && m->percentile == 97);
    assert_true(m->latency_limit_ms == 25 && m->last_level == 300);
    assert_int_equal(study->points.count, 3);
    const plumb_point *first = study->points.items[0], *between = study->points.items[1],
                      *last = study->points.items[2];
    assert_true(first->request_rate == 100.5 && first->batch_size == 4 && first->requests == 1234);
    assert_true(first->throughput.value == 1e6 && first->percentile_ms.value == 2.7);
    assert_true(first->send_ms == 0.01 && first->wait_ms == 1.37 && first->receive_ms == 0.02);
    assert_true(isnan(first->mean_ms.value) && isnan(first->p90_ms.value) &&
                isnan(first->p99_ms.high));
    assert_true(first->generator_limited && first->steady && first->warnings.count == 1);
    assert_true(between->request_rate == 200 && between->percentile_ms.value == 3);
    assert_true(last->percentile_ms.value == 4 && !last->steady && !study->passed);
    plumb_study_free(study);
}

TEST(output_gives_an_ensembles_models_and_the_gpus)
{
    plumb_study *study = study_of(sweep);
    const plumb_point *point = study->points.items[0];
    assert_int_equal(point->server_count, 3);
    const plumb_server_times *whole = point->server[0], *step = point->server[2];
    assert_true(whole->inferences == 40 && whole->executions == 9 && whole->requests == 10);
    assert_true(whole->total_ms == 0.9 && whole->queue_ms == 0.07 && whole->infer_ms == 0.7);
    assert_true(isnan(point->server[1]->total_ms) && step->inferences == 41);
    assert_string_equal(step->name, "a,b");
    assert_string_equal(step->version, "2");
    assert_true(figure_of(point, RECORD_GPU_UTILIZATION) == 12.5);
    assert_true(figure_of(point, RECORD_GPU_FREE_MEMORY) == 5);
    assert_true(isnan(figure_of(point, RECORD_GPU_POWER)));
    plumb_study_free(study);
}

static bool has_value(const plumb_records *records, const plumb_record *record)
{
    size_t count;
    const plumb_record *list = plumb_records_get(records, record->type, &count);
    while (count && list[count - 1].value != record->value)
        count--;
    return count;
}

static void cut_everywhere(const char *text)
{
    plumb_records *whole, *part;
    size_t accepted = 0;
    ok(plumb_records_parse(text, strlen(text), &whole));
    for (size_t size = 0, count; size < strlen(text); size++) {
        plumb_error *err = plumb_records_parse(text, size, &part);
        const plumb_record_type *type;
        assert_true(!err || (!part && !accepted));
        accepted += !err;
        for (size_t t = 0; part && (type = plumb_records_type(part, t)); t++)
            for (const plumb_record *r = plumb_records_get(part, type, &count); count--; r++)
                assert_true(has_value(whole, r));
        plumb_error_free(err);
        plumb_records_free(part);
    }
    assert_true(accepted > 20);
    plumb_records_free(whole);
}

TEST(text_that_is_cut_anywhere_gives_no_wrong_figure)
{
    cut_everywhere(sweep);
    cut_everywhere(table);
}

TEST(damaged_text_is_read_or_refused)
{
    uint64_t seed = 1;
    size_t refusals = 0;
    for (int round = 0; round < 2000; round++) {
        char text[sizeof sweep];
        plumb_records *records;
        size_t size = (size_t)snprintf(text, sizeof text, "%s", round % 2 ? sweep : table);
        for (int i = 0; i < 4; i++)
            text[next_random(&seed) % size] = "\n\r:;,\"(+ -9e"[next_random(&seed) % 12];
        plumb_error *err = plumb_records_parse(text, size, &records);
        assert_true(err ? plumb_error_code(err) == PLUMB_INVALID : records != NULL);
        refusals += err != NULL;
        plumb_error_free(err);
        plumb_records_free(records);
    }
    assert_true(refusals > 100 && refusals < 1900);
}

static plumb_error *by_device(void *context, const plumb_record *record, plumb_group_key *out)
{
    out->number = record->time_ns;
    out->text = record->device ? memcpy(context, record->device, 2) : NULL;
    return NULL;
}

TEST(groups_ascend_by_number_and_then_text)
{
    const plumb_record given[] = {
        {P99, 1, 7, "b"}, {P99, 2, 7, "a"}, {P99, 3, 7}, {P99, 4, -1, "b"}, {P99, 5, 7, "a"}};
    const double expected[] = {4, 3, 5, 1};
    plumb_records *records;
    plumb_groups *groups;
    ok(plumb_records_new(&records));
    for (size_t i = 0; i < COUNT_OF(given); i++)
        ok(plumb_records_insert(records, &given[i]));
    refused(plumb_records_insert(records, &(plumb_record){0}), PLUMB_INVALID, "no type");
    refused(plumb_records_insert(records, &(plumb_record){P99, NAN}), PLUMB_INVALID, "NaN");
    ok(plumb_records_group(records, ALL, &(plumb_grouper){by_device, (char[3]){0}}, NULL, &groups));
    plumb_records_free(records);
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(plumb_groups_at(groups, i)->record.value == expected[i]);
    assert_string_equal(plumb_groups_at(groups, 2)->key.text, "a");
    assert_string_equal(plumb_groups_at(groups, 3)->record.device, "b");
    assert_int_equal(plumb_groups_at(groups, 2)->count, 2);
    assert_null(plumb_groups_at(groups, 4));
    plumb_groups_free(groups);
    assert_true(plumb_record_scale(&given[1], 1.5).value == 3);
}

static plumb_standing standing_of(const plumb_point *point, plumb_constraint constraint)
{
    plumb_standing standing;
    plumb_goal goal = {sizeof goal, .constraints = &constraint, 1};
    ok(goals_judge(&goal, 1, point_figure, point, &standing));
    return standing;
}

TEST(a_constraint_holds_only_if_the_whole_interval_does)
{
    plumb_point point = {.throughput = {100, 90, 110}, .p99_ms = {8, 7, 12}, .max_ms = 20};
    assert_true(standing_of(&point, (plumb_constraint){"perf_latency", 0, 12}).passed);
    assert_near(standing_of(&point, (plumb_constraint){"perf_latency", 0, 10}).miss, 0.2);
    assert_near(standing_of(&point, (plumb_constraint){"perf_throughput", 100, INFINITY}).miss,
                0.1);
    assert_near(standing_of(&point, (plumb_constraint){"perf_throughput", 0, 0}).miss, 110);
    point.p99_ms.high = INFINITY;
    assert_near(standing_of(&point, (plumb_constraint){"perf_latency", 0, 10}).miss, 1);
    point.max_ms = NAN;
    assert_false(standing_of(&point, (plumb_constraint){"perf_latency", 0, 1e9}).passed);
}

TEST(each_part_of_a_point_is_judged_by_its_own_goal)
{
    const plumb_record_type *memory = record_type(RECORD_GPU_USED_MEMORY);
    const plumb_point a = {.throughput = {100}, .p99_ms = {NAN}}, b = {.p99_ms = {4}};
    const plumb_record usage[] = {{memory, 30, 0, "x"}, {memory, 50, 0, "y"}};
    const plumb_point whole = {.usage = usage, 2, .parts = (const plumb_point *[]){&a, &b}, 2};
    const plumb_goal goals[] = {
        {sizeof *goals, .constraints = &(plumb_constraint){"gpu_used_memory", 0, 40}, 1, 3},
        {sizeof *goals, &(plumb_objective){"perf_latency_p99", 5}, 1}};
    plumb_standing standing;
    ok(goals_judge(goals, 2, point_figure, &whole, &standing));
    assert_near(standing.score, 0.75 * log(100) - 0.25 * log(4));
    assert_near(standing.miss, 1);
    refused(goals_judge((plumb_goal[]){goals[1], goals[1]}, 2, point_figure, &whole, &standing),
            PLUMB_NOT_FOUND, "model 1 of 2: perf_latency_p99 was not measured");
    assert_false(standing.passed);
}

TEST(the_order_of_measurements_is_total_and_transitive)
{
    enum { COUNT = 90 };
    static const double values[] = {0, 0, 1e-300, 1e-3, 1, 1, 10, 200, 800, 1e308, -1};
    const plumb_objective objectives[] = {{"perf_throughput", 2}, {"perf_latency_p99", 1}};
    const plumb_goal goal = {sizeof goal, objectives, 2,
                             &(plumb_constraint){"perf_latency_p99", -5, 10}, 1};
    plumb_standing all[COUNT] = {{false, NAN, 1}, {true, 0, NAN}};
    double figures[COUNT][2];
    uint64_t seed = 7;
    for (size_t i = 2; i < COUNT; i++) {
        plumb_records *records;
        ok(plumb_records_new(&records));
        for (size_t k = 0; k < 2; k++) {
            figures[i][k] = values[next_random(&seed) % COUNT_OF(values)];
            ok(plumb_records_insert(records, &(plumb_record){k ? P99 : THROUGHPUT, figures[i][k]}));
        }
        ok(plumb_records_judge(&(const plumb_records *){records}, &(const plumb_goal *){&goal}, 1,
                               &all[i]));
        assert_true(isfinite(all[i].score));
        plumb_records_free(records);
    }
    for (size_t a = 0; a < COUNT; a++) {
        for (size_t b = 0; b < COUNT; b++) {
            int order = plumb_standing_compare(&all[a], &all[b]);
            assert_int_equal(order, -plumb_standing_compare(&all[b], &all[a]));
            if (a >= 2 && b >= 2 && figures[a][0] >= figures[b][0] &&
                figures[a][1] <= figures[b][1])
                assert_true(order >= (figures[a][0] > figures[b][0] + 1e-6));
            for (size_t c = 0; c < COUNT && order >= 0; c++)
                if (plumb_standing_compare(&all[b], &all[c]) >= 0)
                    assert_true(plumb_standing_compare(&all[a], &all[c]) >= order);
        }
    }
}

TEST(a_page_gives_its_gauges_whatever_else_it_has)
{
    arena pool = {0};
    metrics_page page;
    ok(metrics_page_read(&pool,
                         "# HELP nv_gpu_utilization 5\r\n"
                         "nv_gpu_utilization{note=\"a\\\"} 9\",gpu_uuid=\"A\",} 0.5 1700000000\r\n"
                         "nv_gpu_utilization_peak{gpu_uuid=\"A\"} 1\n"
                         "nv_gpu_power_usage{gpu_uuid=\"A\"} NaN\n"
                         "nv_gpu_memory_used_bytes{gpu_uuid=\"B\"} 2e9\n"
                         "nv_cpu_utilization\n7\n"
                         "nv_gpu_power_usage{gpu_uuid=\"cut",
                         &page));
    assert_int_equal(page.gpus.count, 2);
    assert_true(page.gpus.items[0].figures[NVML_BUSY] == 0.5);
    assert_true(isnan(page.gpus.items[0].figures[NVML_WATTS]) && isnan(page.cpu_busy));
    assert_true(page.gpus.items[1].figures[NVML_USED_BYTES] == 2e9);
    arena_free(&pool);
}

static double cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

TEST(a_monitor_sets_a_points_usage_and_does_not_wait_out_its_interval)
{
    arena pool = {0};
    plumb_monitor *monitor;
    plumb_point point = {0};
    const char *machine;
    double start_s = clock_seconds();
    ok(monitor_start(&pool, &(watch_list){getpid(), .interval_s = 1000}, &monitor));
    for (double until = cpu_seconds() + 0.03; cpu_seconds() < until;)
        continue;
    ok(monitor_finish(monitor, &pool, &point));
    double percent = figure_of(&point, RECORD_CPU_UTILIZATION);
    assert_int_equal(point.usage_count, 3);
    assert_true(percent >= 100 * 0.03 / (clock_seconds() - start_s) && percent < 120);
    assert_true(figure_of(&point, RECORD_CPU_USED_RAM) > 0.5);
    ok(machine_describe(&pool, &machine));
    assert_true(strstr(machine, " core") && strstr(machine, " GiB"));
    arena_free(&pool);
}

static const store_key key = {"model", "settings", "machine"};

static void assert_stored(const char *path, const store_key *which, const char *expected)
{
    arena pool = {0};
    store *s;
    const char *text;
    ok(store_open(&pool, path, false, &s));
    ok(which ? store_get(s, &pool, which, &text) : store_last_report(s, &pool, &text));
    assert_string_equal(text ? text : "nothing", expected);
    arena_free(&pool);
}

static plumb_error *put(const char *path, const store_key *which, const char *text)
{
    arena pool = {0};
    store *s;
    plumb_error *err = store_open(&pool, path, true, &s);
    err = err ? err : store_put(s, which, text);
    arena_free(&pool);
    return err;
}

TEST(a_store_keeps_the_last_text_of_each_key_in_one_file)
{
    const char *path = "a/b/it's ?#%.db";
    arena pool = {0};
    name_list files = {0};
    store *s;
    refused(store_open(&pool, path, false, &s), PLUMB_IO, "No such file");
    ok(store_open(&pool, path, true, &s));
    assert_stored(path, NULL, "nothing");
    ok(store_put(s, &key, "old"));
    ok(store_put(s, &key, "'new'"));
    fault_arm(FAULT_WRITE, 1);
    refused(store_put(s, &key, "lost"), PLUMB_IO, "writing to the store");
    assert_stored(path, &key, "'new'");
    assert_stored(path, &(store_key){"other", "settings", "machine"}, "nothing");
    assert_stored(path, &(store_key){"model", "other", "machine"}, "nothing");
    assert_stored(path, &(store_key){"model", "settings", "other"}, "nothing");
    ok(store_put_report(s, "x", "1"));
    ok(store_put_report(s, "y", "2"));
    ok(store_put_report(s, "x", "3"));
    assert_stored(path, NULL, "3");
    ok(path_glob(&pool, "a/b", "*", &files));
    assert_int_equal(files.count, 1);
    ok(put(":memory:", &key, "on disk"));
    assert_stored(":memory:", &key, "on disk");
    ok(file_save("empty", "", 0));
    assert_stored("empty", &key, "nothing");
    arena_free(&pool);
}

TEST(a_store_of_the_first_version_is_read)
{
    ok(file_copy(SOURCE_DIR "/tests/samples/store-1.db", "old.db"));
    assert_stored("old.db", &key, "{\"point\":1}");
    assert_stored("old.db", NULL, "{\"report\":1}");
}

TEST(a_later_foreign_or_damaged_store_is_refused_and_left_alone)
{
    const struct {
        size_t at, cut;
        plumb_code code;
        const char *words;
    } cases[] = {{63, 0, PLUMB_UNSUPPORTED, "format version 3"},
                 {68, 0, PLUMB_INVALID, "not a store of Plumb's"},
                 {0, 0, PLUMB_INVALID, "not a store of Plumb's"},
                 {4096, 0, PLUMB_INVALID, "damaged"},
                 {80, 8192, PLUMB_INVALID, "damaged"}};
    blob *sound, *after;
    ok(put("sound.db", &key, "text"));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ok(blob_open("sound.db", &sound));
        sound->data[cases[i].at] ^= 2;
        ok(file_save("bad.db", sound->data, sound->size - cases[i].cut));
        refused(put("bad.db", &key, "more"), cases[i].code, cases[i].words);
        ok(blob_open("bad.db", &after));
        assert_int_equal(after->size, sound->size - cases[i].cut);
        assert_memory_equal(after->data, sound->data, after->size);
        blob_free(sound);
        blob_free(after);
    }
    refused(put(".", &key, "more"), PLUMB_INVALID, "not a plain file");
}

/* A process loses all its locks on a file when it closes any descriptor of it. */
TEST(opening_a_store_keeps_the_locks_of_other_threads)
{
    static const char *const names[] = {"sqlite3_open", "sqlite3_exec", "sqlite3_close", NULL};
    static struct {
        int (*open)(const char *path, void **db);
        int (*exec)(void *db, const char *text, void *callback, void *context, char **message);
        int (*close)(void *db);
    } sql;
    void *held;
    plumb_study *study;
    struct flock lock = {.l_type = F_WRLCK};
    ok(library_bind("libsqlite3.so.0", "SQLite", names, &sql));
    ok(put(STORE_NAME, &key, "text"));
    assert_int_equal(sql.open(STORE_NAME, &held), 0);
    assert_int_equal(sql.exec(held, "BEGIN IMMEDIATE", NULL, NULL, NULL), 0);
    assert_stored(STORE_NAME, &key, "text");
    refused(plumb_study_load(STORE_NAME, &study), PLUMB_INVALID, "holds no search yet");
    int fd = open(STORE_NAME, O_RDONLY);
    assert_int_equal(fcntl(fd, F_OFD_GETLK, &lock), 0);
    assert_int_not_equal(lock.l_type, F_UNLCK);
    close(fd);
    assert_int_equal(sql.close(held), 0);
}

/* Puts one key after another for ever, and tells of each that is done. */
static pid_t start_writer(const char *name, int *done)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child) {
        close(ends[1]);
        *done = ends[0];
        return child;
    }
    close(ends[0]);
    for (char number[2] = "0";; ++*number)
        if (put("shared.db", &(store_key){name, number, ""}, number) ||
            write(ends[1], number, 1) != 1)
            _exit(1);
}

TEST(a_store_outlasts_two_writers_that_are_killed)
{
    const char *names[] = {"first", "second"};
    int done[2], status;
    char seen[2][4];
    const pid_t writers[] = {start_writer(names[0], &done[0]), start_writer(names[1], &done[1])};
    for (size_t w = 0; w < 2; w++) {
        for (size_t i = 0; i < sizeof *seen; i++)
            assert_int_equal(read(done[w], &seen[w][i], 1), 1);
        clock_sleep(0.001);
        kill(writers[w], SIGKILL);
        assert_true(waitpid(writers[w], &status, 0) > 0 && WIFSIGNALED(status));
    }
    for (size_t w = 0; w < 2; w++)
        for (char number[2] = "0"; *number <= seen[w][3]; ++*number)
            assert_stored("shared.db", &(store_key){names[w], number, ""}, number);
    ok(put("shared.db", &key, "after"));
    assert_int_not_equal(access("shared.db-journal", F_OK), 0);
}

static plumb_error *query_all(const plumb_records *records)
{
    plumb_records *found;
    plumb_groups *groups;
    plumb_standing standing;
    TRY(plumb_records_filter(records, ALL, NULL, 0, &found));
    plumb_records_free(found);
    TRY(plumb_records_aggregate(records, ALL, NULL, &found));
    plumb_records_free(found);
    TRY(plumb_records_group(records, ALL, &(plumb_grouper){by_device, (char[3]){0}}, NULL,
                            &groups));
    plumb_groups_free(groups);
    return plumb_records_judge(&records, NULL, 1, &standing);
}

static plumb_error *use_everything(arena *pool)
{
    plumb_records *records;
    plumb_monitor *monitor;
    plumb_point point = {0};
    store *s;
    const char *text;
    TRY(plumb_records_parse(sweep, strlen(sweep), &records));
    plumb_records_free(records);
    TRY(plumb_records_parse(table, strlen(table), &records));
    plumb_error *err = query_all(records);
    plumb_records_free(records);
    TRY(err);
    TRY(monitor_start(pool, &(watch_list){getpid(), .interval_s = 1000}, &monitor));
    TRY(monitor_finish(monitor, pool, &point));
    TRY(plumb_point_records(&point, &records));
    plumb_records_free(records);
    TRY(machine_describe(pool, &text));
    TRY(store_open(pool, "store.db", true, &s));
    TRY(store_get(s, pool, &key, &text));
    assert_string_equal(text, "kept");
    return NULL;
}

TEST(records_survive_each_failed_allocation)
{
    long nth = 0;
    ok(put("store.db", &key, "kept"));
    for (bool struck = true; struck;) {
        arena pool = {0};
        fault_arm(FAULT_ALLOC, ++nth);
        plumb_error *err = use_everything(&pool);
        struck = fault_disarm(FAULT_ALLOC);
        arena_free(&pool);
        if (struck)
            refused(err, PLUMB_NO_MEMORY, "out of memory");
        else
            ok(err);
    }
    assert_true(nth > 100);
}

RUN_TESTS(cmocka_unit_test(output_gives_the_method_and_every_level),
          cmocka_unit_test(output_gives_an_ensembles_models_and_the_gpus),
          cmocka_unit_test(text_that_is_cut_anywhere_gives_no_wrong_figure),
          cmocka_unit_test(damaged_text_is_read_or_refused),
          cmocka_unit_test(groups_ascend_by_number_and_then_text),
          cmocka_unit_test(a_constraint_holds_only_if_the_whole_interval_does),
          cmocka_unit_test(each_part_of_a_point_is_judged_by_its_own_goal),
          cmocka_unit_test(the_order_of_measurements_is_total_and_transitive),
          cmocka_unit_test(a_page_gives_its_gauges_whatever_else_it_has),
          cmocka_unit_test(a_monitor_sets_a_points_usage_and_does_not_wait_out_its_interval),
          cmocka_unit_test(a_store_keeps_the_last_text_of_each_key_in_one_file),
          cmocka_unit_test(a_store_of_the_first_version_is_read),
          cmocka_unit_test(a_later_foreign_or_damaged_store_is_refused_and_left_alone),
          cmocka_unit_test(opening_a_store_keeps_the_locks_of_other_threads),
          cmocka_unit_test(a_store_outlasts_two_writers_that_are_killed),
          cmocka_unit_test(records_survive_each_failed_allocation))
