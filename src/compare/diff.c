#include "compare/diff.h"

#include <math.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "compare/quantile.h"
#include "compare/summary.h"
#include "tensor/transform.h"

static plumb_error *swap_in(arena *pool, const plumb_tensor **slot, plumb_tensor *tensor)
{
    *slot = tensor;
    return tensor_keep(pool, tensor);
}

static plumb_error *take_top_k(arena *pool, tensor_diff *diff, int *axis)
{
    const plumb_tensor **sides[] = {&diff->pair.b, &diff->pair.a};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        plumb_tensor *indices;
        non_finite_count odd;
        *axis = (int)diff->rules.value[PLUMB_TOP_K_AXIS];
        TRY(tensor_count_non_finite(*sides[i], &odd));
        TRY(tensor_top_k(*sides[i], (size_t)diff->rules.value[PLUMB_TOP_K], axis, &indices));
        diff->ranked_nans += odd.nans;
        diff->candidates[1 - i] = (*sides[i])->dims[*axis];
        TRY(swap_in(pool, sides[i], indices));
    }
    return NULL;
}

static plumb_error *fit_shapes(arena *pool, tensor_diff *diff)
{
    const plumb_tensor *a = diff->pair.a, *b = diff->pair.b;
    plumb_tensor *fitted;
    bool transposed;
    if (tensor_same_shape(a, b) || diff->rules.value[PLUMB_IGNORE_SHAPE] == 0 ||
        a->count != b->count)
        return NULL;
    TRY(tensor_fit_shape(b, a->rank, a->dims, &transposed, &fitted));
    diff->fit = transposed ? FIT_TRANSPOSED : FIT_RESHAPED;
    return swap_in(pool, &diff->pair.b, fitted);
}

static plumb_error *compare_strings(tensor_diff *diff)
{
    const void *a, *b;
    TRY(plumb_tensor_data(diff->pair.a, &a));
    TRY(plumb_tensor_data(diff->pair.b, &b));
    for (size_t i = 0; i < diff->pair.a->count; i++) {
        plumb_string x = ((const plumb_string *)a)[i], y = ((const plumb_string *)b)[i];
        if ((x.size != y.size || memcmp(x.data, y.data, x.size) != 0) &&
            !diff->ranking.mismatches++)
            diff->ranking.first_mismatch = i;
    }
    return NULL;
}

static dtype_kind family_of(const plumb_tensor *tensor)
{
    dtype_kind kind = dtype_of(tensor->dtype)->kind;
    return kind == KIND_STRING || kind == KIND_COMPLEX ? kind : KIND_NONE;
}

static plumb_error *prepare(arena *pool, tensor_diff *diff)
{
    tensor_pair *pair = &diff->pair;
    const double *value = diff->rules.value;
    bool top_k = rules_have(&diff->rules, PLUMB_TOP_K), indices = value[PLUMB_COMPARE_INDICES] != 0;
    plumb_tensor *real;
    int axis = 0;
    TRY(tensor_keep(pool, plumb_tensor_retain(pair->a)));
    TRY(tensor_keep(pool, plumb_tensor_retain(pair->b)));
    if (top_k)
        TRY(take_top_k(pool, diff, &axis));
    TRY(fit_shapes(pool, diff));
    if (!tensor_same_shape(pair->a, pair->b) || family_of(pair->a) != family_of(pair->b)) {
        diff->kind = tensor_same_shape(pair->a, pair->b) ? DIFF_TYPES : DIFF_SHAPES;
        return NULL;
    }
    TRY(tensor_as_real(pair->a, &real));
    TRY(swap_in(pool, &pair->a, real));
    TRY(tensor_as_real(pair->b, &real));
    TRY(swap_in(pool, &pair->b, real));
    diff->figures.count = pair->a->count;
    if (pair->a->dtype == PLUMB_STRING) {
        diff->kind = DIFF_STRINGS;
        TRY(compare_strings(diff));
    } else if (top_k || indices) {
        /* Never by tolerance: a relative one would take class 128001 for class 128000. */
        diff->kind = DIFF_RANKINGS;
        TRY(rankings_compare(pool, pair->a, pair->b, top_k ? axis : pair->a->rank - 1,
                             indices ? (size_t)value[PLUMB_INDEX_TOLERANCE] : 0, top_k,
                             &diff->ranking));
    }
    diff->figures.mismatches = diff->ranking.mismatches;
    diff->figures.passed = diff->kind != DIFF_VALUES && !diff->ranking.mismatches;
    return NULL;
}

plumb_error *diff_prepare(arena *pool, const char *name, const plumb_tensor *a,
                          const plumb_tensor *b, const match_rules *rules, tensor_diff *out)
{
    const double *value = rules->value;
    *out = (tensor_diff){
        .name = name,
        .rules = *rules,
        .pair = {a, b, value[PLUMB_ATOL], value[PLUMB_RTOL], value[PLUMB_INFINITIES_EQUAL] != 0,
                 value[PLUMB_NANS_EQUAL] != 0},
        .figures = {sizeof out->figures, false, 0, 0, 0, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN},
    };
    return plumb_error_wrap(prepare(pool, out), "comparing '%s'", name);
}

bool tensors_hold_ids(const plumb_tensor *a, const plumb_tensor *b)
{
    return dtype_is_integer(a->dtype) && dtype_is_integer(b->dtype) &&
           MIN(dtype_of(a->dtype)->bits, dtype_of(b->dtype)->bits) >= 32;
}

void rules_pin_ids(match_rules *rules, const plumb_tensor *a, const plumb_tensor *b)
{
    if (!tensors_hold_ids(a, b))
        return;
    rules->value[PLUMB_RTOL] = 0;
    rules->value[PLUMB_STAT] = PLUMB_STAT_ELEMWISE;
    rules->given |= 1U << PLUMB_RTOL;
}

bool diff_has_no_choice(const tensor_diff *diff)
{
    return diff->candidates[0] == 1 && diff->candidates[1] == 1;
}

plumb_error *error_no_choice(void)
{
    return error_invalid("top-K has a single value to choose from, so nothing was compared; name "
                         "another axis, as top-K,axis=A");
}

plumb_error *diff_add_detail(arena *pool, tensor_diff *diff)
{
    if (diff->detail || diff->kind != DIFF_VALUES)
        return NULL;
    TRY(ARENA_NEW(pool, diff->detail, 1));
    return pair_detail(&diff->pair, diff->detail);
}

static bool ends_chunk(const tensor_pair *pair, size_t end)
{
    return end % TENSOR_CHUNK == 0 || end == pair->a->count;
}

typedef struct {
    const tensor_pair *pair;
    bool relative;
} error_stream;

static bool read_errors(const void *context, size_t start, size_t count, double *out)
{
    const error_stream *errors = context;
    pair_block block;
    if (!pair_read(errors->pair, start, count, &block))
        return false;
    memcpy(out, errors->relative ? block.rel : block.abs, count * sizeof *out);
    if (ends_chunk(errors->pair, start + count))
        pair_evict_chunk(errors->pair, start / TENSOR_CHUNK);
    return true;
}

static plumb_error *statistic(const tensor_diff *diff, bool relative, double *out)
{
    const plumb_diff *figures = &diff->figures;
    plumb_stat stat = (plumb_stat)diff->rules.value[PLUMB_STAT];
    if (stat == PLUMB_STAT_MEAN)
        *out = relative ? figures->mean_rel_diff : figures->mean_abs_diff;
    else
        *out = relative ? figures->max_rel_diff : figures->max_abs_diff;
    if (stat < PLUMB_STAT_MEDIAN || !(*out > 0))
        return NULL;
    value_stream stream = {figures->count, read_errors, &(error_stream){&diff->pair, relative}};
    return stream_quantile(
        &stream, stat == PLUMB_STAT_MEDIAN ? 0.5 : diff->rules.value[PLUMB_QUANTILE], out);
}

static void fill_figures(const plumb_sums *sums, plumb_diff *out)
{
    double count = (double)MAX(out->count, 1), norms = sqrt(sums->sum_aa) * sqrt(sums->sum_bb);
    out->mismatches = sums->mismatches;
    out->non_finite = sums->non_finite;
    out->max_abs_diff = isnan(sums->sum_abs) ? NAN : sums->max_abs;
    out->max_rel_diff = isnan(sums->sum_rel) ? NAN : sums->max_rel;
    out->mean_abs_diff = sums->sum_abs / count;
    out->mean_rel_diff = sums->sum_rel / count;
    out->passing_atol = isnan(sums->sum_abs) ? NAN : sums->mismatch_abs;
    out->passing_rtol = isnan(sums->sum_rel) ? NAN : sums->mismatch_rel;
    if (out->max_abs_diff == 0) {
        out->cosine = 1;
        out->snr_db = INFINITY;
    } else if (isfinite(norms)) {
        out->cosine = norms > 0 ? fmax(-1, fmin(sums->sum_ab / norms, 1)) : 0;
        out->snr_db = 10 * log10(sums->sum_bb / sums->sum_squared_abs);
    }
}

static plumb_error *give_verdict(arena *pool, const plumb_sums *sums, tensor_diff *diff)
{
    const match_rules *rules = &diff->rules;
    plumb_diff *figures = &diff->figures;
    fill_figures(sums, figures);
    diff->mean_square = sums->sum_bb / (double)MAX(figures->count, 1);
    TRY(statistic(diff, false, &diff->stat_abs));
    TRY(statistic(diff, true, &diff->stat_rel));
    bool outside = figures->mismatches > 0;
    if (rules->value[PLUMB_STAT] != PLUMB_STAT_ELEMWISE) {
        outside = pair_mismatches(&diff->pair, diff->stat_abs, diff->stat_rel);
        figures->passing_atol = diff->stat_abs;
        figures->passing_rtol = diff->stat_rel;
    }
    if (rules_check_tolerance(rules) && outside)
        diff->failed |= FAILED_TOLERANCE;
    if (rules_have(rules, PLUMB_MIN_COSINE) && !(figures->cosine >= rules->value[PLUMB_MIN_COSINE]))
        diff->failed |= FAILED_COSINE;
    if (rules_have(rules, PLUMB_MIN_SNR_DB) && !(figures->snr_db >= rules->value[PLUMB_MIN_SNR_DB]))
        diff->failed |= FAILED_SNR;
    if (rules_have(rules, PLUMB_MAX_ULPS)) {
        TRY(diff_add_detail(pool, diff));
        if (isnan(figures->max_abs_diff) || diff->detail->max_ulps > rules->value[PLUMB_MAX_ULPS])
            diff->failed |= FAILED_ULPS;
    }
    figures->passed = !diff->failed;
    return NULL;
}

typedef struct {
    const tensor_pair *pair;
    size_t start, count;
    bool sound;
    plumb_sums sums;
} scan_task;

typedef struct {
    scan_task *tasks;
    size_t count;
    const plumb_observer *observer;
    const volatile int *stop;
} scan_job;

static void scan(void *context, size_t index, int thread)
{
    const scan_job *job = context;
    scan_task *task = &job->tasks[index];
    if (job->stop && __atomic_load_n(job->stop, __ATOMIC_RELAXED))
        return;
    if (thread == 0)
        observe_progress(job->observer, "Comparing", index, job->count);
    task->sound = pair_sum(task->pair, task->start, task->count, diff_kernel_for(cpu_best_level()),
                           &task->sums);
    if (ends_chunk(task->pair, task->start + task->count))
        pair_evict_chunk(task->pair, task->start / TENSOR_CHUNK);
}

/* Two tensors on one device are not brought here for their sums. */
static plumb_error *judge_where_they_are(arena *pool, tensor_diff *diff)
{
    const tensor_pair *pair = &diff->pair;
    const device_bytes *a = pair->a->on_device, *b = pair->b->on_device;
    plumb_sums sums;
    if (diff->kind != DIFF_VALUES || !a || !b || strcmp(a->memory, b->memory) != 0)
        return NULL;
    plumb_comparison what = {
        sizeof what,    a->address, b->address, pair->a->dtype,         pair->b->dtype,
        pair->a->count, pair->atol, pair->rtol, pair->infinities_equal, pair->nans_equal};
    plumb_error *err = a->methods->compare(a, &what, &sums);
    if (err && plumb_error_code(err) == PLUMB_UNSUPPORTED) {
        plumb_error_free(err);
        return NULL;
    }
    diff->judged = true;
    return err ? err : give_verdict(pool, &sums, diff);
}

static size_t values_to_scan(const tensor_diff *diff)
{
    return diff->kind == DIFF_VALUES && !diff->judged ? diff->pair.a->count : 0;
}

/* A task is a chunk, or a slice if there are too few chunks to keep the threads busy. */
static plumb_error *plan_scan(tensor_diff *const *diffs, size_t count, scan_job *job)
{
    size_t values = 0;
    for (size_t i = 0; i < count; i++)
        values += values_to_scan(diffs[i]);
    bool few = values / TENSOR_CHUNK < 4 * (size_t)parallel_threads();
    size_t step = few ? PAIR_SLICE : TENSOR_CHUNK;
    if (!(job->tasks = memory_zeroed(values / step + count, sizeof *job->tasks)))
        return error_no_memory();
    for (size_t i = 0; i < count; i++)
        for (size_t start = 0, end = values_to_scan(diffs[i]); start < end; start += step)
            job->tasks[job->count++] = (scan_task){&diffs[i]->pair, start, MIN(step, end - start)};
    return NULL;
}

/* Takes this diff's tasks from `next`. They are merged a chunk at a time, whatever their size. */
static plumb_error *conclude(arena *pool, const scan_task **next, tensor_diff *diff)
{
    plumb_sums sums = {0}, chunk = {0};
    for (size_t done = 0; done < values_to_scan(diff);) {
        const scan_task *task = (*next)++;
        if (!task->sound)
            return error_damaged_tensor();
        sums_merge(&chunk, &task->sums);
        done += task->count;
        if (ends_chunk(&diff->pair, done)) {
            sums_merge(&sums, &chunk);
            chunk = (plumb_sums){0};
        }
    }
    return diff->kind == DIFF_VALUES && !diff->judged ? give_verdict(pool, &sums, diff) : NULL;
}

plumb_error *diffs_run(arena *pool, tensor_diff *const *diffs, size_t count,
                       const plumb_observer *observer, const volatile int *stop)
{
    scan_job job = {.observer = observer, .stop = stop};
    plumb_error *err = NULL;
    for (size_t i = 0; i < count; i++)
        TRY(plumb_error_wrap(judge_where_they_are(pool, diffs[i]), "comparing '%s'",
                             diffs[i]->name));
    TRY(plan_scan(diffs, count, &job));
    parallel_for(job.count, scan, &job);
    const scan_task *next = job.tasks;
    for (size_t i = 0; i < count && !err; i++) {
        if ((err = error_if_stopped(stop)))
            break;
        if (diffs[i]->rules.value[PLUMB_STAT] >= PLUMB_STAT_MEDIAN)
            observe_progress(observer, "Finding quantiles", i, count);
        err = plumb_error_wrap(conclude(pool, &next, diffs[i]), "comparing '%s'", diffs[i]->name);
    }
    memory_free(job.tasks);
    return err;
}

static bool is_decided_by_counts(const match_rules *rules)
{
    return rules->value[PLUMB_STAT] == PLUMB_STAT_ELEMWISE &&
           !rules_have(rules, PLUMB_MIN_COSINE) && !rules_have(rules, PLUMB_MIN_SNR_DB) &&
           !rules_have(rules, PLUMB_MAX_ULPS);
}

static plumb_error *compare_by(const plumb_tensor *a, const plumb_tensor *b,
                               const match_rules *rules, const char *name, plumb_diff *out)
{
    arena pool = {0};
    tensor_diff diff, *list = &diff;
    if (out->size <= sizeof out->size)
        return error_invalid("the plumb_diff's `size` is not set; set it to the struct's sizeof");
    plumb_error *err = diff_prepare(&pool, name ? name : "the tensors", a, b, rules, &diff);
    diff.pair.counts_only =
        out->size <= offsetof(plumb_diff, max_abs_diff) && is_decided_by_counts(rules);
    if (!err && diff_has_no_choice(&diff))
        err = error_no_choice();
    if (!err)
        err = diffs_run(&pool, &list, 1, NULL, NULL);
    diff.figures.size = MIN(out->size, sizeof *out);
    diff.figures.passed &= !err;
    memcpy(out, &diff.figures, diff.figures.size);
    arena_free(&pool);
    return err;
}

plumb_error *plumb_tensor_compare(const plumb_tensor *a, const plumb_tensor *b,
                                  const plumb_criteria *criteria, const char *name, plumb_diff *out)
{
    match_rules rules = criteria_rules(criteria, name);
    return compare_by(a, b, &rules, name, out);
}

plumb_error *tensor_compare_strictly(const plumb_tensor *a, const plumb_tensor *b,
                                     const plumb_criteria *criteria, const char *name,
                                     plumb_diff *out)
{
    match_rules rules = criteria_rules(criteria, name);
    rules_pin_ids(&rules, a, b);
    return compare_by(a, b, &rules, name, out);
}
