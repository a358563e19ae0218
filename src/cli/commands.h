/* The subcommands, and the flags that several have. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/args.h"
#include "plumb/model.h"

extern const command run_command, inspect_model_command, inspect_data_command, to_input_command,
    convert_data_command, doctor_command, inspect_capability_command, inspect_sparsity_command,
    lint_command, batch_command, sanitize_command, extract_command, insert_command, prune_command,
    strip_command, reconstruct_command, convert_command, plugin_list_command, plugin_match_command,
    plugin_replace_command, blame_command, precision_command, reduce_command, repeat_command,
    build_command, fuzz_command, inspect_engine_command, inspect_tactics_command,
    inspect_differences_command, serve_command, bench_command, tune_command, report_command,
    completion_command, manual_command;

#define WHAT_PLUMB_CHECKS "that an ONNX model gives the same answers wherever it runs"

/* All of them, in the order of the help. The manual and the completions are made from these. */
extern const command *const commands[];
extern const size_t command_count;
/* How many of the words the name takes up, or 0 if they do not start with it. */
size_t words_matching(const char *name, plumb_names words);
/* Takes a command's name off the front of the words. NULL if they start with none. */
const command *command_take(plumb_names *words);
/* As args_parse, with the command's flags. */
plumb_error *command_parse(const command *chosen, plumb_names words, arguments *args);

/* Whether the flags of `convert` ask for an engine, without a runner saying so. */
bool converts_to_engine(const arguments *args);

extern const flag_group model_flags, external_data_flags;
/* Also refuses a model whose type or extension is one that Plumb does not read. `path` may be NULL.
 */
plumb_error *read_model_flags(const arguments *args, const char *path, plumb_model_options *out);

/* Loads a model as all those flags say. The arguments own it. */
plumb_error *load_model_by_flags(arguments *args, const char *path, plumb_model **out);
plumb_error *read_external_data(const arguments *args, plumb_save_options *out);
/* From the values of an outputs flag, which may be `mark all`, and of one that excludes. */
plumb_marks marks_from(plumb_names names, plumb_names exclude);
/* The files that a flag names to be written, which are checked now so that a long run is not lost.
 */
plumb_error *list_targets(arguments *args, const char *name,
                          plumb_error *(*check)(const char *path), name_list *out);
/* Those of --save-report. */
plumb_error *list_reports(arguments *args, name_list *out);

/* Installs the runtime of a runner, if that is missing and the environment allows it. */
plumb_error *autoinstall_runtime(arena *pool, const char *spec);

#endif
