/* Notices when another process writes to a file that this one has mapped. What was read from it is
 * then worth nothing, and only some of the reads get SIGBUS: the others give zeros or new bytes.
 * One such file spoils everything that follows, so this is for a program, and off in a library. */
#ifndef BASE_MAPPINGS_H
#define BASE_MAPPINGS_H

#include <sys/stat.h>

#include "base/blob.h"

typedef struct mapping mapping;

/* From now on, mapped files are noted, and mappings_check fails once one has changed. */
void mappings_watch(void);
/* From now on mappings_check passes, since the outcome is settled. Files are still noted. */
void mappings_settle(void);
/* Comes before anything that would outlast the process, such as a saved file or a verdict. */
plumb_error *mappings_check(void);
/* For the handler of SIGBUS: the file to blame for that address, or NULL. It allocates nothing. */
const char *mappings_blame(const void *address);
/* What follows that file's name in a message. */
extern const char mapping_complaint[];

/* For blob.c. *out is NULL if nothing is watched, which mapping_forget accepts. */
plumb_error *mapping_note(const char *path, const struct stat *status, span bytes, mapping **out);
void mapping_forget(mapping *noted);

#endif
