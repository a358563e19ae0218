/* Any result in any format. Saving a report and rendering it to text both go through this. */
#ifndef REPORT_RENDER_H
#define REPORT_RENDER_H

#include "base/buffer.h"
#include "plumb/report.h"
#include "tune/brief.h"

/* One of the first four is set. */
typedef struct {
    const plumb_result *result;
    const plumb_findings *findings;
    const plumb_diagnosis *diagnosis;
    const plumb_study *study;
    const tune_brief *brief; /* A study's page gets its plots too. May be NULL. */
} report_source;

plumb_error *report_render(const report_source *source, plumb_format format, buffer *out);

#endif
