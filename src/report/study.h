/* What `bench` and `tune` show and write of a study. */
#ifndef REPORT_STUDY_H
#define REPORT_STUDY_H

#include "measure/study.h"
#include "report/page.h"
#include "tune/params.h"

/* perf_analyzer's standard output: its start, what it says of each point, and its end. */
void perf_show_settings(const plumb_study *study, page *out);
void perf_show_point(const plumb_study *study, const plumb_point *point, page *out);
void perf_show_summary(const plumb_study *study, page *out);
/* perf_analyzer's CSV, and beside it one for each step of an ensemble. */
plumb_error *perf_save_csv(const plumb_study *study, bool verbose, const char *path);

/* One line of progress. */
void tune_show_point(const plumb_study *study, const plumb_point *point, page *out);
/* `bench_words` end the command that it suggests, each with a space in front. */
void tune_show_outcome(const plumb_study *study, const char *bench_words, page *out);
/* The command that serves the winners. The study must have written some. */
void phrase_serving(buffer *out, const plumb_study *study);
/* Model Analyzer's tables and the page, under export_path if the parameters have one. */
plumb_error *analyzer_export(const plumb_study *study, const tune_params *params);

#endif
