#include "measure/study.h"

#include <math.h>

#include "base/memory.h"

plumb_error *study_new(study_kind kind, const char *subject, plumb_study **out)
{
    plumb_study *study = *out = memory_zeroed(1, sizeof *study);
    if (study && (study->subject = arena_string(&study->pool, subject))) {
        study->kind = kind;
        return NULL;
    }
    plumb_study_free(study);
    *out = NULL;
    return error_no_memory();
}

void plumb_study_free(plumb_study *study)
{
    if (study)
        arena_free(&study->pool);
    memory_free(study);
}

plumb_error *point_new(arena *pool, plumb_point **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    plumb_point *p = *out;
    p->model = "";
    p->batch_size = 1;
    p->throughput = p->mean_ms = p->p50_ms = p->p90_ms = p->p95_ms = p->p99_ms = p->percentile_ms =
        (plumb_estimate){NAN, NAN, NAN};
    p->deviation_ms = p->max_ms = p->send_ms = p->wait_ms = p->receive_ms = p->seconds =
        p->warm_up_s = p->generator_cpu_us = p->predicted_throughput = NAN;
    return NULL;
}

static void take_worse(plumb_estimate *worst, plumb_estimate other)
{
    *worst = (plumb_estimate){fmax(worst->value, other.value), fmax(worst->low, other.low),
                              fmax(worst->high, other.high)};
}

static void add_part(plumb_point *whole, const plumb_point *part)
{
    whole->concurrency += part->concurrency;
    whole->request_rate += part->request_rate;
    whole->throughput.value += part->throughput.value;
    whole->throughput.low += part->throughput.low;
    whole->throughput.high += part->throughput.high;
    take_worse(&whole->mean_ms, part->mean_ms);
    take_worse(&whole->p50_ms, part->p50_ms);
    take_worse(&whole->p90_ms, part->p90_ms);
    take_worse(&whole->p95_ms, part->p95_ms);
    take_worse(&whole->p99_ms, part->p99_ms);
    take_worse(&whole->percentile_ms, part->percentile_ms);
    whole->max_ms = fmax(whole->max_ms, part->max_ms);
    whole->seconds = fmax(whole->seconds, part->seconds);
    whole->warm_up_s = fmax(whole->warm_up_s, part->warm_up_s);
    whole->generator_cpu_us = part->generator_cpu_us;
    whole->requests += part->requests;
    whole->errors += part->errors;
    whole->delayed += part->delayed;
    whole->checked += part->checked;
    whole->mismatches += part->mismatches;
    whole->steady &= part->steady;
    whole->overloaded |= part->overloaded;
    whole->generator_limited |= part->generator_limited;
}

plumb_error *point_of_parts(arena *pool, plumb_point *const *parts, size_t count, plumb_point **out)
{
    name_list warnings = {0};
    *out = parts[0];
    if (count == 1)
        return NULL;
    TRY(point_new(pool, out));
    plumb_point *whole = *out;
    whole->throughput = (plumb_estimate){0};
    whole->steady = true;
    whole->batch_size = parts[0]->batch_size;
    whole->parts = (const plumb_point *const *)parts;
    whole->part_count = count;
    for (size_t i = 0; i < count; i++) {
        add_part(whole, parts[i]);
        for (size_t k = 0; k < parts[i]->warnings.count; k++) {
            const char *text =
                arena_printf(pool, "%s: %s", parts[i]->model, parts[i]->warnings.items[k]);
            TRY(text ? LIST_ADD(pool, &warnings, text) : error_no_memory());
        }
    }
    whole->warnings = names_of(&warnings);
    return NULL;
}

plumb_estimate estimate_ratio(plumb_estimate a, plumb_estimate b)
{
    return (plumb_estimate){a.value / b.value, a.low / b.high, a.high / (b.low < 0 ? 0 : b.low)};
}

bool plumb_study_passed(const plumb_study *study)
{
    return study->passed;
}

size_t plumb_study_point_count(const plumb_study *study)
{
    return study->points.count;
}

const plumb_point *plumb_study_point(const plumb_study *study, size_t index)
{
    return index < study->points.count ? study->points.items[index] : NULL;
}

const plumb_point *plumb_study_best(const plumb_study *study, size_t index)
{
    return index < study->searches.count ? study->searches.items[index]->best : NULL;
}

plumb_names plumb_study_warnings(const plumb_study *study)
{
    return names_of(&study->warnings);
}
