/* Saving reports. */
#ifndef REPORT_FILES_H
#define REPORT_FILES_H

#include "base/buffer.h"

/* Refuses a name that says neither .json nor .html. */
plumb_error *report_check_path(const char *path);
bool report_is_html(const char *path);
/* Saves the text unless there is an error, which it then returns. Frees the text. */
plumb_error *report_save_text(plumb_error *err, const char *path, buffer *text);

#endif
