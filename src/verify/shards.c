/* A result that is put together from those of consecutive shards. Each rule here is the judge's,
 * for many iterations at a time. */
#include <math.h>
#include <stdlib.h>

#include "plumb/cluster.h"
#include "verify/cluster_file.h"
#include "verify/result.h"

/* Structs travel as their bytes, and whatever they point to beside them. */
static void put_row(cluster_file *file, const tensor_row *row, size_t series)
{
    cluster_file_put(file, "row", row, sizeof *row);
    cluster_file_put_text(file, "name", row->summary.name);
    cluster_file_put_text(file, "node", row->summary.node);
    cluster_file_put_text(file, "op", row->summary.op);
    cluster_file_put_text(file, "partner", row->partner);
    if (row->diff) {
        cluster_file_put(file, "diff", row->diff, sizeof *row->diff);
        cluster_file_put_tensor(file, "a", row->diff->pair.a);
        cluster_file_put_tensor(file, "b", row->diff->pair.b);
        if (row->diff->detail)
            cluster_file_put(file, "detail", row->diff->detail, sizeof *row->diff->detail);
    }
    if (row->invalid) {
        cluster_file_put(file, "invalid", row->invalid, sizeof *row->invalid);
        cluster_file_put_tensor(file, "invalid tensor", row->invalid->tensor);
    }
    if (row->distances)
        cluster_file_put(file, "distances", row->distances, series * sizeof *row->distances);
}

static plumb_error *save_shard(arena *pool, const plumb_result *result, const char *path)
{
    cluster_file file;
    TRY(cluster_file_new(pool, &file));
    cluster_file_put(&file, "result", result, sizeof *result);
    cluster_file_put_names(&file, "warnings", names_of(&result->warnings));
    cluster_file_put_names(&file, "hints", names_of(&result->hints));
    cluster_file_put_names(&file, "unchecked", names_of(&result->unchecked));
    for (size_t i = 0; i < result->series.count; i++) {
        const series_row *series = &result->series.items[i];
        cluster_file_enter(&file, "series", i);
        cluster_file_put(&file, "row", series, sizeof *series);
        cluster_file_put_text(&file, "name", series->name);
        cluster_file_put_text(&file, "runtime", series->runtime);
        cluster_file_put_names(&file, "handed over", names_of(&series->handed_over));
    }
    for (size_t i = 0; i < result->pairs.count; i++) {
        cluster_file_enter(&file, "pair", i);
        cluster_file_put(&file, "row", &result->pairs.items[i], sizeof(pair_row));
    }
    for (size_t i = 0; i < result->tensors.count; i++) {
        cluster_file_enter(&file, "tensor", i);
        put_row(&file, result->tensors.items[i], result->series.count);
    }
    return cluster_file_save(&file, path);
}

plumb_error *plumb_shard_save(const plumb_result *result, const char *path)
{
    arena pool = {0};
    plumb_error *err = save_shard(&pool, result, path);
    arena_free(&pool);
    return err;
}

typedef struct {
    arena pool;
    cluster_file file;
    plumb_result *whole;
    plumb_result shard; /* Only its numbers and flags are of use. */
    size_t before;      /* The iterations of the shards so far, */
    double share;       /* and this one's share of all with it. */
    name_map rows;
} merging;

static plumb_error *not_a_shard(merging *m)
{
    TRY(cluster_file_end(&m->file));
    return error_invalid("it is no shard of this run");
}

static plumb_error *add_once(arena *pool, name_list *list, const char *text)
{
    if (names_contain(names_of(list), text))
        return NULL;
    return (text = arena_string(pool, text)) ? LIST_ADD(pool, list, text) : error_no_memory();
}

static double mean_with(const merging *m, double so_far, double own)
{
    return m->before ? so_far * (1 - m->share) + own * m->share : own;
}

static plumb_error *merge_series(merging *m, size_t index)
{
    plumb_result *whole = m->whole;
    series_row own;
    cluster_file_enter(&m->file, "series", index);
    const char *name = cluster_file_text(&m->file, "name", m->before ? &m->pool : &whole->pool),
               *runtime =
                   cluster_file_text(&m->file, "runtime", m->before ? &m->pool : &whole->pool);
    name_list handed_over = cluster_file_names(&m->file, "handed over", &m->pool);
    if (!cluster_file_get(&m->file, "row", &own, sizeof own) || !name || !own.iterations)
        return not_a_shard(m);
    if (!m->before)
        TRY(LIST_ADD(&whole->pool, &whole->series, (series_row){name, runtime, 0, own.outputs}));
    series_row *all = &whole->series.items[index];
    if (runtime && all->runtime && strcmp(runtime, all->runtime) != 0)
        observe_log(&whole->observer, PLUMB_LOG_WARNING, "%s is %s in some shards and %s in others",
                    all->name, all->runtime, runtime);
    all->iterations += own.iterations;
    m->share = (double)own.iterations / (double)all->iterations;
    all->seconds = mean_with(m, all->seconds, own.seconds);
    for (size_t i = 0; i < handed_over.count; i++)
        TRY(add_once(&whole->pool, &all->handed_over, handed_over.items[i]));
    return NULL;
}

static plumb_error *merge_pair(merging *m, size_t index)
{
    plumb_result *whole = m->whole;
    pair_row own;
    cluster_file_enter(&m->file, "pair", index);
    if (!cluster_file_get(&m->file, "row", &own, sizeof own) ||
        MAX(own.a, own.b) >= whole->series.count)
        return not_a_shard(m);
    if (index == whole->pairs.count)
        TRY(LIST_ADD(&whole->pool, &whole->pairs, (pair_row){own.a, own.b}));
    pair_row *all = &whole->pairs.items[index];
    all->iterations += own.iterations;
    all->passed_iterations += own.passed_iterations;
    all->samples += own.samples;
    all->passed_samples += own.passed_samples;
    all->inexcusable |= own.inexcusable;
    all->passed = pair_passes(all, whole->min_pass_rate);
    return NULL;
}

static plumb_error *keep_tensor(merging *m, const char *key, const plumb_tensor **out)
{
    *out = cluster_file_tensor(&m->file, key);
    return *out ? tensor_keep(&m->whole->pool, plumb_tensor_retain(*out)) : not_a_shard(m);
}

static plumb_error *take_comparison(merging *m, const tensor_row *own, tensor_row *all)
{
    arena *pool = &m->whole->pool;
    all->pair = own->pair;
    all->iteration = m->before + own->iteration;
    all->partner = cluster_file_text(&m->file, "partner", pool);
    if (!own->diff)
        return NULL;
    TRY(ARENA_NEW(pool, all->diff, 1));
    tensor_diff *diff = all->diff;
    if (!cluster_file_get(&m->file, "diff", diff, sizeof *diff))
        return not_a_shard(m);
    diff->name = all->summary.name;
    diff->ranking.row_failed = NULL;
    if (diff->detail) {
        TRY(ARENA_NEW(pool, diff->detail, 1));
        cluster_file_get(&m->file, "detail", diff->detail, sizeof *diff->detail);
    }
    TRY(keep_tensor(m, "a", &diff->pair.a));
    return keep_tensor(m, "b", &diff->pair.b);
}

/* The judge takes one pair after another, and shows the first failure or else the largest error. */
static bool is_more_telling(const tensor_row *own, const tensor_row *all)
{
    if (!all->comparisons || !own->comparisons)
        return own->comparisons;
    if (own->failures || all->failures)
        return own->failures && (!all->failures || own->pair < all->pair);
    if (!own->diff)
        return true;
    return own->summary.max_abs_diff > all->summary.max_abs_diff ||
           (own->summary.max_abs_diff == all->summary.max_abs_diff && own->pair < all->pair);
}

static plumb_error *merge_invalid(merging *m, tensor_row *all)
{
    invalid_place place, *kept;
    if (!cluster_file_get(&m->file, "invalid", &place, sizeof place) ||
        (all->invalid && all->invalid->series <= place.series))
        return NULL;
    place.iteration += m->before;
    TRY(keep_tensor(m, "invalid tensor", &place.tensor));
    TRY(ARENA_NEW(&m->whole->pool, kept, 1));
    *kept = place;
    all->invalid = kept;
    return NULL;
}

static plumb_error *merge_distances(merging *m, tensor_row *all)
{
    size_t count = m->whole->series.count;
    double *own;
    TRY(ARENA_NEW(&m->pool, own, count));
    if (!cluster_file_get(&m->file, "distances", own, count * sizeof *own))
        all->distances = NULL;
    else if (!m->before)
        TRY(ARENA_NEW(&m->whole->pool, all->distances, count));
    for (size_t i = 0; all->distances && i < count; i++)
        all->distances[i] = mean_with(m, all->distances[i], own[i]);
    return NULL;
}

static plumb_error *add_row(merging *m, const tensor_row *own)
{
    arena *pool = &m->whole->pool;
    tensor_row *row;
    TRY(ARENA_NEW(pool, row, 1));
    *row = (tensor_row){{cluster_file_text(&m->file, "name", pool),
                         cluster_file_text(&m->file, "node", pool),
                         cluster_file_text(&m->file, "op", pool), true, NAN, NAN},
                        own->order | (m->before ? UINT32_MAX : 0),
                        own->node_index,
                        own->depth};
    return row->summary.name ? LIST_ADD(pool, &m->whole->tensors, row) : not_a_shard(m);
}

static plumb_error *merge_row(merging *m, size_t index)
{
    plumb_result *whole = m->whole;
    tensor_row own;
    cluster_file_enter(&m->file, "tensor", index);
    const char *name = cluster_file_text(&m->file, "name", &m->pool);
    if (!cluster_file_get(&m->file, "row", &own, sizeof own) || !name)
        return not_a_shard(m);
    size_t place = map_get(&m->rows, name);
    if (place == NOT_FOUND) {
        place = whole->tensors.count;
        TRY(add_row(m, &own));
    }
    tensor_row *all = whole->tensors.items[place];
    plumb_tensor_result *summary = &all->summary;
    if (is_more_telling(&own, all))
        TRY(take_comparison(m, &own, all));
    if (own.comparisons) {
        summary->max_abs_diff =
            worse(all->comparisons ? summary->max_abs_diff : 0, own.summary.max_abs_diff);
        summary->max_rel_diff =
            worse(all->comparisons ? summary->max_rel_diff : 0, own.summary.max_rel_diff);
    }
    all->comparisons += own.comparisons;
    all->failures += own.failures;
    TRY(merge_invalid(m, all));
    return merge_distances(m, all);
}

/* Such a warning says that the inputs test nothing, which holds only if it does in every shard. */
static bool is_about_all_inputs(const char *warning)
{
    return strstr(warning, "so these inputs test little") ||
           strstr(warning, "Every output is empty") || strstr(warning, ON_THESE_INPUTS);
}

/* A warning that counts a mask's rows counts those of one shard, and the first such will do. */
static bool repeats_a_count(const plumb_result *whole, const char *warning)
{
    const char *count = strstr(warning, "' is all zero in ");
    for (size_t i = 0; count && i < whole->warnings.count; i++)
        if (strncmp(whole->warnings.items[i], warning, (size_t)(count - warning) + 8) == 0)
            return true;
    return false;
}

static void drop_disproved(name_list *so_far, const name_list *own)
{
    size_t kept = 0;
    for (size_t i = 0; i < so_far->count; i++)
        if (!is_about_all_inputs(so_far->items[i]) ||
            names_contain(names_of(own), so_far->items[i]))
            so_far->items[kept++] = so_far->items[i];
    so_far->count = kept;
}

static plumb_error *merge_texts(merging *m)
{
    plumb_result *whole = m->whole;
    name_list warnings = cluster_file_names(&m->file, "warnings", &m->pool),
              hints = cluster_file_names(&m->file, "hints", &m->pool);
    name_list unchecked = cluster_file_names(&m->file, "unchecked", &m->pool);
    drop_disproved(&whole->warnings, &warnings);
    drop_disproved(&whole->unchecked, &unchecked);
    for (size_t i = 0; i < unchecked.count; i++)
        if (!(m->before && is_about_all_inputs(unchecked.items[i])))
            result_leave_unchecked(whole, "%s", unchecked.items[i]);
    for (size_t i = 0; i < warnings.count; i++)
        if (!(m->before && is_about_all_inputs(warnings.items[i])) &&
            !repeats_a_count(whole, warnings.items[i]))
            observe_log(&whole->observer, PLUMB_LOG_WARNING, "%s", warnings.items[i]);
    /* The hints for a run that passes are none for one that fails. */
    if (whole->passed && !m->shard.passed && m->before)
        whole->hints.count = 0;
    for (size_t i = 0; i < hints.count && (!m->before || !m->shard.passed || whole->passed); i++)
        TRY(add_once(&whole->pool, &whole->hints, hints.items[i]));
    return NULL;
}

static void conclude(plumb_result *whole, const plumb_result *shard)
{
    whole->stopped_early = shard->stopped_early;
    whole->checked_nan = shard->checked_nan;
    whole->checked_inf = shard->checked_inf;
    whole->passing_atol = worse(whole->passing_atol, shard->passing_atol);
    whole->passing_rtol = worse(whole->passing_rtol, shard->passing_rtol);
    whole->passed = true;
    for (size_t i = 0; i < whole->pairs.count; i++)
        whole->passed &= whole->pairs.items[i].passed;
    size_t kept = 0;
    for (size_t i = 0; i < whole->tensors.count; i++) {
        tensor_row *row = whole->tensors.items[i];
        row->invalid = whole->stopped_early ? NULL : row->invalid;
        row->summary.passed = !row->failures && !row->invalid;
        whole->passed &= !row->invalid;
        /* A run that stops early validates nothing, and so lists only what it compared. */
        if (row->comparisons || !whole->stopped_early)
            whole->tensors.items[kept++] = row;
    }
    whole->tensors.count = kept;
    result_sort_tensors(whole);
    /* Each shard has looked closer at its own first mismatch, and one run only at that of all. */
    const tensor_row *first = result_first_mismatch(whole);
    for (size_t i = 0; i < whole->tensors.count; i++) {
        tensor_row *row = whole->tensors.items[i];
        if (row != first && row->diff && !rules_have(&row->diff->rules, PLUMB_MAX_ULPS))
            row->diff->detail = NULL;
    }
}

static plumb_error *merge(merging *m, const char *path, const char *model)
{
    plumb_result *whole = m->whole, *shard = &m->shard;
    TRY(cluster_file_load(&m->pool, path, &m->file));
    m->before = whole->series.count ? whole->series.items[0].iterations : 0;
    if (!cluster_file_get(&m->file, "result", shard, sizeof *shard) || whole->stopped_early ||
        (m->before && (shard->series.count != whole->series.count ||
                       shard->min_pass_rate != whole->min_pass_rate)))
        return not_a_shard(m);
    if (model && !whole->model && !(whole->model = arena_string(&whole->pool, model)))
        return error_no_memory();
    whole->min_pass_rate = shard->min_pass_rate;
    /* A shard that fails by itself has not been held to this, and a pass rate may excuse it. */
    whole->strict = shard->strict;
    TRY(merge_texts(m));
    for (size_t i = 0; i < shard->series.count; i++)
        TRY(merge_series(m, i));
    for (size_t i = 0; i < shard->pairs.count; i++)
        TRY(merge_pair(m, i));
    for (size_t i = 0; i < whole->tensors.count; i++)
        TRY(map_set(&m->pool, &m->rows, whole->tensors.items[i]->summary.name, i));
    for (size_t i = 0; i < shard->tensors.count; i++)
        TRY(merge_row(m, i));
    conclude(whole, shard);
    return result_check_complete(whole);
}

plumb_error *plumb_shard_merge(const char *path, const char *model, plumb_result **whole,
                               bool *enough)
{
    *enough = false;
    if (!*whole)
        TRY(result_new(NULL, whole));
    merging m = {.whole = *whole};
    plumb_error *err = merge(&m, path, model);
    err = error_first(cluster_file_end(&m.file), err);
    arena_free(&m.pool);
    m.whole->passed &= !err;
    *enough = m.whole->stopped_early;
    return plumb_error_wrap(err, "merging %s", path);
}
