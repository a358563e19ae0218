/* Any result in any format. Saving a report and rendering it to text both go through this. */
#ifndef REPORT_RENDER_H
#define REPORT_RENDER_H

#include "base/buffer.h"
#include "format/engine_file.h"
#include "plumb/report.h"
#include "tune/params.h"

/* How a command ends, which JUnit's and Markdown's verdicts then follow. */
typedef struct {
    const char *command;
    const char *subject; /* For a result that does not name its own. May be NULL. */
    int exit_code;
} report_ending;

typedef struct {
    /* One of these is set. */
    const plumb_result *result;
    const plumb_findings *findings;
    const plumb_diagnosis *diagnosis;
    const plumb_study *study;
    const engine_record *engine;
    const char *trouble; /* Why there is no result. It needs an ending. */

    const tune_params *params;   /* A study's page gets its plots too. May be NULL. */
    const report_ending *ending; /* May be NULL. */
} report_source;

/* The formats that it has, as bits. */
unsigned report_formats(const report_source *source);
enum {
    FORMATS_OF_TROUBLE = 1 << PLUMB_FORMAT_JUNIT | 1 << PLUMB_FORMAT_MARKDOWN,
    FORMATS_OF_ENGINE = FORMATS_OF_TROUBLE | 1 << PLUMB_FORMAT_JSON | 1 << PLUMB_FORMAT_TEXT,
    FORMATS_OF_RESULT = FORMATS_OF_ENGINE | 1 << PLUMB_FORMAT_HTML,
    FORMATS_OF_STUDY = FORMATS_OF_RESULT | 1 << PLUMB_FORMAT_CSV,
};

plumb_error *report_render(const report_source *source, plumb_format format, buffer *out);

#endif
