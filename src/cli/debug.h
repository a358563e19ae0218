/* What the `debug` commands share: flags, Ctrl-C, and showing what was found. */
#ifndef CLI_DEBUG_H
#define CLI_DEBUG_H

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"
#include "plumb/debug.h"

extern const flag_group search_flags, check_command_flags, candidate_flags;

typedef struct {
    arguments *args;
    plumb_model *model; /* NULL for `repeat` and `fuzz`. */
    plumb_search_options search;
    plumb_debug_check check;
    plumb_save_options saving;
    name_list reports;
    plumb_diagnosis *found;
} debugging;

/* Reads the flags and loads the model. With `checked`, a check or the user judges. From here on,
 * Ctrl-C stops the search and not the program. */
plumb_error *debug_begin(arguments *args, bool checked, debugging *out);
plumb_error *debug_read_until(const arguments *args, size_t *iterations, bool *good, bool *bad);
/* Refuses now a file that could not be written after the search. Accepts NULL. */
plumb_error *debug_check_target(const debugging *job, const char *path);
/* The same for the folder of a bug report. */
plumb_error *debug_check_folder(const arguments *args, const char *folder);
/* Takes the outcome of the call that set `found`, and prints that. */
plumb_error *debug_show(debugging *job, plumb_error *err);
/* Both may be NULL. */
plumb_error *debug_save_model(const debugging *job, const plumb_model *model, const char *path);
/* Without a folder, it only says that one can be given. */
plumb_error *debug_save_faults(const debugging *job, const char *folder);
/* Saves the reports, and prints the last line. */
plumb_error *debug_end(debugging *job, int *exit_code);

/* Adds to a failed run's hints the `debug blame` that would search for its cause. */
plumb_error *suggest_blame(arguments *args, const plumb_run_options *options, plumb_result *result);

#endif
