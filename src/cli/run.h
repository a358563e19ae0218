/* The parts of `plumb run`: each turns its flags into options. */
#ifndef CLI_RUN_H
#define CLI_RUN_H

#include "cli/builder_flags.h"
#include "plumb/run.h"

extern const flag_group runner_flags, input_flags, compare_flags, refused_run_flags;

/* `usual` is the runner that flags such as --providers are for when none is named. May be NULL. */
plumb_error *read_runners(arguments *args, const char *usual, plumb_run_options *out);
/* For a command that takes no more than one. NULL if none is named. */
plumb_error *the_one_runner(const plumb_run_options *options, const char **out);
plumb_error *read_inputs(arguments *args, plumb_run_options *out);
plumb_error *read_judging(arguments *args, plumb_run_options *out);

/* A user's Python, named FILE[:FUNCTION], in a process of its own. `function` is the default. */
plumb_error *script_load_inputs(arena *pool, const char *name, const char *function,
                                plumb_data **out);
plumb_error *script_start_comparing(arena *pool, const char *name, plumb_judge_options *options);

/* Whether `--SPEC` is short for `--runner SPEC`. */
bool runner_has_flag(const char *spec);

#endif
