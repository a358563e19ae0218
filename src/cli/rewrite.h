/* What the commands that write a model share: loading, verifying and saving. */
#ifndef CLI_REWRITE_H
#define CLI_REWRITE_H

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"
#include "plumb/surgeon.h"

extern const flag_group target_flags, verify_flags;

/* For a command's list of groups. The help shows only the first of those for verifying. */
#define WRITING_GROUPS &target_flags, &external_data_flags, &model_flags, &log_flags
#define VERIFYING_GROUPS \
    &verify_flags, &unlisted_groups, &runner_flags, &input_flags, &compare_flags

typedef struct {
    arguments *args;
    plumb_model *original, *rewritten;
    const char *target;
    plumb_save_options saving;
    plumb_checking checking;
    plumb_verify_options verifying;
    name_list reports;
    const char *builder; /* The spec of the engine to build from the new model, or NULL. */
} rewrite;

/* Reads the flags and loads the model. `target` is for a command whose -o may be left out. */
plumb_error *rewrite_begin(arguments *args, const char *target, rewrite *out);
/* Takes the outcome of the call that set `rewritten`. Saves it, and prints the last line. */
plumb_error *rewrite_end(rewrite *job, plumb_error *err);
/* The same for a rewrite that was checked, which it takes. It shows how that went. */
plumb_error *rewrite_end_checked(rewrite *job, plumb_rewritten *made, int *exit_code);

#endif
