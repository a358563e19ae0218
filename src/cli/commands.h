/* The subcommands, and the flags that several have. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/args.h"
#include "plumb/model.h"

extern const command run_command, inspect_model_command, inspect_data_command, to_input_command,
    convert_data_command, doctor_command;

/* Why a flag is refused. Each follows the flag's name. */
#define NOT_YET "is not in this release of Plumb; "

extern const flag_group model_flags;
/* Also refuses a model whose type or extension says that it is not ONNX. `path` may be NULL. */
plumb_error *read_model_flags(const arguments *args, const char *path, plumb_model_options *out);

/* Installs the runtime of a runner, if that is missing and the environment allows it. */
plumb_error *autoinstall_runtime(arena *pool, const char *spec);

#endif
