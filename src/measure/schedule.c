#include "measure/schedule.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/text_file.h"

#define LONGEST_GAP_S 3600

double schedule_next_gap(schedule_cursor *at)
{
    const schedule *plan = at->plan;
    if (!at->count) {
        /* Seeds that are near each other would start alike. */
        uint64_t mixed = (plan->seed + UINT64_C(1)) * 0x9e3779b97f4a7c15U >> 16;
        memcpy(at->random, &mixed, sizeof at->random);
    }
    uint64_t index = at->count++;
    if (plan->kind == LOAD_REPLAYED)
        return plan->gaps.items[index % plan->gaps.count];
    if (!index)
        return 0;
    return (plan->kind == LOAD_POISSON ? -log1p(-erand48(at->random)) : 1) / plan->level;
}

plumb_error *schedule_read(arena *pool, const char *path, schedule *out)
{
    name_list lines = {0};
    double total = 0;
    *out = (schedule){LOAD_REPLAYED};
    TRY(plumb_error_wrap(text_read_entries(pool, path, &lines), "reading %s", path));
    for (size_t i = 0; i < lines.count; i++) {
        long double us;
        if (!text_to_number(lines.items[i], &us) || !(us >= 0 && us <= LONGEST_GAP_S * 1e6))
            return error_invalid("%s: gap %zu is '%.40s', and must be microseconds, up to an hour",
                                 path, i + 1, lines.items[i]);
        TRY(LIST_ADD(pool, &out->gaps, (double)us / 1e6));
        total += (double)us / 1e6;
    }
    out->level = total > 0 ? (double)lines.count / total : INFINITY;
    return out->level <= HIGHEST_RATE
               ? NULL
               : error_invalid("%s has no gaps that last; write microseconds, one to a line", path);
}

plumb_error *schedule_of_times(arena *pool, const gap_list *times, schedule *out)
{
    double before = 0;
    *out = (schedule){LOAD_REPLAYED};
    for (size_t i = 0; i < times->count; before = times->items[i++]) {
        double gap = times->items[i] - before;
        if (!(gap >= 0 && gap <= LONGEST_GAP_S))
            return error_invalid(
                "the timestamp of step %zu must be no earlier than the one before, "
                "and within an hour of it",
                i + 1);
        TRY(LIST_ADD(pool, &out->gaps, gap));
    }
    out->level = fmin((double)times->count / fmax(before, 1e-9), HIGHEST_RATE);
    return NULL;
}
