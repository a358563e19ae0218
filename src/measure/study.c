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
