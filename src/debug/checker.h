/* A trial that the user's command, or the user, judges. */
#ifndef DEBUG_CHECKER_H
#define DEBUG_CHECKER_H

#include "debug/search.h"

typedef struct {
    search *s;
    plumb_debug_check options;
    LIST(void *) patterns; /* Compiled. */
    const char *stamp;     /* When the search began. */
    const char *skipping; /* Where the state is saved with the trial at hand as bad. May be NULL. */
    const char *data;     /* Where the weights of a candidate over 2 GB go. */
    int first_bad_code;
    bool any_bad, any_doubtful;
    bool must_run; /* A good candidate is a result, so Plumb as the check may not just fail to run.
                    */
} checker;

/* Refuses a file that is there, since it would be written and removed. One that a killed search
 * has left is removed instead. Accepts a NULL path. */
plumb_error *checker_claim(search *s, const char *path, const char *flag);
/* Refuses a path that checks on one machine would share, if they run elsewhere. Accepts NULL. */
plumb_error *checker_keep_local(const search *s, const char *path);
/* With `candidates`, refuses to start if a file is in the candidate's place. */
plumb_error *checker_open(search *s, bool candidates, checker *out);
/* One iteration, which sets the trial's outcome. The label goes into the
 * names of the artifacts. */
plumb_error *checker_judge(checker *c, trial *t, arena *scratch, const check_subject *subject,
                           const char *label);
/* Runs a trial once more, and fails if the command gives another answer. */
plumb_error *checker_confirm(checker *c, const trial *t);

/* The time now, as artifacts' names have it. NULL if memory ran out. */
const char *artifact_stamp(arena *pool);
/* FOLDER/good or bad/STEM_STAMPLABEL.EXT, with a number added if that is taken. Makes the folders.
 */
plumb_error *artifact_path(arena *pool, const char *folder, bool good, const char *name,
                           const char *stamp, const char *label, const char **out);

#endif
