/* Saving reports. */
#ifndef REPORT_FILES_H
#define REPORT_FILES_H

#include "report/render.h"

/* These refuse a name whose extension is that of no format. Only a study can be CSV. */
plumb_error *report_check_path(const char *path);
plumb_error *study_check_path(const char *path);
/* In the format that the extension says. */
plumb_error *report_save(const report_source *source, const char *path);
/* Saves the text unless there is an error, which it then returns. Frees the text. */
plumb_error *report_save_text(plumb_error *err, const char *path, buffer *text);

#endif
