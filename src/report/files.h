/* Saving reports. */
#ifndef REPORT_FILES_H
#define REPORT_FILES_H

#include "report/render.h"

/* By the extension, in any letter case. PLUMB_FORMAT_TEXT if that is no report's. */
plumb_format report_format(const char *path);
/* These refuse a name whose extension is none of those that such a report has. */
plumb_error *report_check_path(const char *path);
plumb_error *study_check_path(const char *path);
plumb_error *engine_report_check_path(const char *path);
/* Whether it is a name for JUnit or Markdown, and holds nothing or an earlier such report. */
bool report_may_be_stale(const char *path);
/* In the format that the extension says. */
plumb_error *report_save(const report_source *source, const char *path);

#endif
