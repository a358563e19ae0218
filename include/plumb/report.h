/* Results as text, in the forms that `--save-report` writes. docs/reports.md describes each. */
#ifndef PLUMB_REPORT_H
#define PLUMB_REPORT_H

#include "plumb/check.h"
#include "plumb/debug.h"
#include "plumb/study.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    PLUMB_FORMAT_TEXT, /* What the terminal shows, without colours. */
    PLUMB_FORMAT_JSON,
    PLUMB_FORMAT_HTML, /* A page that stands alone. */
    PLUMB_FORMAT_JUNIT,
    PLUMB_FORMAT_MARKDOWN,
    PLUMB_FORMAT_CSV, /* Only for a study. */
} plumb_format;

/* *out is UTF-8 and ends in a zero byte. The caller frees it with plumb_text_free. */
PLUMB_API plumb_error *plumb_result_render(const plumb_result *result, plumb_format format,
                                           char **out);
PLUMB_API plumb_error *plumb_findings_render(const plumb_findings *findings, plumb_format format,
                                             char **out);
PLUMB_API plumb_error *plumb_diagnosis_render(const plumb_diagnosis *diagnosis, plumb_format format,
                                              char **out);
PLUMB_API plumb_error *plumb_study_render(const plumb_study *study, plumb_format format,
                                          char **out);
PLUMB_API void plumb_text_free(char *text);

#ifdef __cplusplus
}
#endif

#endif
