/* `plumb bench` as the C API calls it, its flags, and its export of each request's times. */
#ifndef MEASURE_BENCH_H
#define MEASURE_BENCH_H

#include "measure/workload.h"

/* Options that hold their own parts, to be filled flag by flag. Starts as {0}. */
typedef struct {
    plumb_bench_options options;
    plumb_request_options requests;
    plumb_point_options points;
    plumb_input_options inputs;
    LIST(plumb_input_shape) shapes;
    name_list headers, input_data;
    bool counts_windows;
    size_t window_requests;
} bench_settings;

/* bench_flags.c: perf_analyzer's flags, which Model Analyzer's YAML has too. */
typedef struct {
    const char *names; /* As the command line has them, with bars between. */
    const char *value; /* NULL for a switch. */
    const char *help;
    bool repeats;
    /* NULL if it is refused, and then `help` says why. A switch gets "true", or its YAML value. */
    plumb_error *(*apply)(arena *pool, const char *value, bench_settings *to);
} bench_flag;

/* Ends with {0}. */
extern const bench_flag bench_flags[];

/* The name may lack its dashes. The value is borrowed. */
plumb_error *bench_set_flag(arena *pool, const char *name, const char *value, bench_settings *to);
/* Points its options at its parts. It must not be moved afterwards. */
plumb_error *bench_settings_finish(arena *pool, bench_settings *s);

/* bench.c */
plumb_error *bench_with(const runner_registry *registry, const plumb_bench_options *options,
                        plumb_study **out);

/* trace.c: perf_analyzer's profile export. Starts as {0}. */
typedef struct {
    buffer text;
} trace;

/* `timings` are those of one point. */
plumb_error *trace_add(trace *t, const workload *w, const plumb_point *point,
                       const buffer *timings);
plumb_error *trace_save(trace *t, const target *to, const char *path);

#endif
