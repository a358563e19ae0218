/* The files that the user's check reads, on this machine or at a site. */
#ifndef DEBUG_CHECK_FILES_H
#define DEBUG_CHECK_FILES_H

#include "plumb/plumb.h"

/* What a check is given. The first two may be NULL. */
typedef struct {
    const plumb_model *candidate;
    const plumb_data *inputs;
    const char *inputs_path;
    const char *info; /* What goes into its file about the iteration. The checker writes it. */
} check_subject;

/* Writes the files that a check reads. `info_path` may be NULL. */
plumb_error *check_files_save(const check_subject *subject, const char *candidate,
                              const char *info_path);

#endif
