/* What the readers of perf_analyzer's two formats share. */
#ifndef MEASURE_PERF_READ_H
#define MEASURE_PERF_READ_H

#include "measure/records.h"
#include "measure/study.h"

typedef struct {
    char *text; /* Trimmed, and not empty. A reader may cut it up. */
    size_t number;
    bool is_open; /* Nothing ends it, so it may have been cut short. */
} perf_line;

typedef LIST(perf_line) perf_lines;

/* The GPU figures, in the order of the CSV's columns. */
enum { GPU_BUSY, GPU_WATTS, GPU_USED_BYTES, GPU_TOTAL_BYTES, GPU_COLUMNS };
extern const char *const perf_gpu_columns[GPU_COLUMNS];

typedef struct {
    const char *name;
    double figures[GPU_COLUMNS]; /* The first in percent. */
} perf_gpu;

/* A point that is being read. */
typedef struct {
    plumb_point *point;
    LIST(plumb_server_times *) server;
    LIST(perf_gpu) gpus;
    name_list warnings;
    bool only_summed_up; /* Only the summary at the end has it. */
} perf_level;

typedef struct {
    plumb_study *study;
    LIST(perf_level *) levels;
} perf_reader;

/* perf_read.c. All that these make is in the study's arena. */
plumb_error *perf_add_level(perf_reader *reader, perf_level **out);
/* With every time NaN. */
plumb_error *perf_add_server(perf_reader *reader, perf_level *level, plumb_server_times **out);
plumb_error *perf_set_gpu(perf_reader *reader, perf_level *level, const char *name, size_t column,
                          double value);
plumb_error *perf_set_load(perf_reader *reader, perf_level *level, bool is_rate, double load);
/* Sets whichever of the point's figures are that percentile and still unknown. */
void perf_set_percentile(const perf_reader *reader, plumb_point *point, double percentile,
                         double ms);
/* Whether the label is "pN latency". */
bool perf_is_percentile(const char *label, double *out);
/* Reads a number that is finite and not negative. Returns what follows its spaces, or NULL. */
const char *perf_number(const char *text, double *out);
char *perf_trim(char *text);

/* perf_read_csv.c */
bool perf_is_csv(const perf_lines *lines);
plumb_error *perf_read_csv(perf_reader *reader, const perf_lines *lines);

/* perf_read_stdout.c */
plumb_error *perf_read_stdout(perf_reader *reader, const perf_lines *lines);

#endif
