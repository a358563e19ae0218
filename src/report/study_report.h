/* What `plumb report` does with a study. */
#ifndef REPORT_STUDY_REPORT_H
#define REPORT_STUDY_REPORT_H

#include "measure/study.h"
#include "report/page.h"
#include "tune/params.h"

/* study_edit.c */
/* Takes `other`, even on failure, and adds all that it holds under a label. */
plumb_error *study_absorb(plumb_study *study, plumb_study *other, const char *label);
/* Whether the parameters have a constraint, or the budget is not 0. */
bool study_has_limits(const tune_params *params, double budget_ms);
/* Judges every point again by those, each in the place of any other limit on its figure. The
 * budget is on p99, and wins over the parameters. */
plumb_error *study_apply_limits(plumb_study *study, const tune_params *params, double budget_ms);
/* Drops the points of all other configs, but for the winners, the nearest and the defaults. */
plumb_error *study_keep_configs(plumb_study *study, plumb_names configs);

/* study_gather.c */
/* As plumb_study_gather, but it writes nothing. The caller frees *out, even on failure. */
plumb_error *study_gather(arena *pool, const plumb_gather_options *options, tune_params *params,
                          plumb_study **out);

/* study_table.c */
void study_show_table(const plumb_study *study, page *out);
void study_csv(const plumb_study *study, buffer *out);

/* study_html.c */
plumb_error *study_html(const plumb_study *study, const tune_params *params, buffer *out);

/* study_chart.c */
/* With its legend. It shows the points of one search, or with NULL all of them. */
plumb_error *study_chart(const plumb_study *study, const search_outcome *only,
                         const plot_params *plot, buffer *out);

/* study_breakdown.c */
/* Adds nothing unless a server said where the time went. */
void study_breakdown(const plumb_study *study, buffer *out);

#endif
