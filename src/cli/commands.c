#include "cli/commands.h"

#include <string.h>

const command *const commands[] = {
    &run_command,
    &blame_command,
    &precision_command,
    &reduce_command,
    &repeat_command,
    &build_command,
    &fuzz_command,
    &inspect_model_command,
    &inspect_data_command,
    &inspect_engine_command,
    &inspect_tactics_command,
    &inspect_differences_command,
    &inspect_capability_command,
    &inspect_sparsity_command,
    &lint_command,
    &batch_command,
    &sanitize_command,
    &extract_command,
    &insert_command,
    &prune_command,
    &strip_command,
    &reconstruct_command,
    &convert_command,
    &serve_command,
    &bench_command,
    &tune_command,
    &report_command,
    &plugin_list_command,
    &plugin_match_command,
    &plugin_replace_command,
    &to_input_command,
    &convert_data_command,
    &doctor_command,
    &completion_command,
    &manual_command,
};

const size_t command_count = COUNT_OF(commands);

size_t words_matching(const char *name, plumb_names words)
{
    size_t first = strcspn(name, " ");
    if (strcmp(name, "debug precision") == 0 && strcmp(words.items[0], "precision") == 0)
        return 1; /* Its older name. */
    if (strcmp(name, "inspect diff-tactics") == 0 && words.count > 1 &&
        strcmp(words.items[0], "debug") == 0 && strcmp(words.items[1], "diff-tactics") == 0)
        return 2; /* Likewise. */
    if (strlen(words.items[0]) != first || strncmp(name, words.items[0], first) != 0)
        return 0;
    if (!name[first])
        return 1;
    if (words.count < 2)
        return 0;
    bool older = strcmp(name, "inspect data") == 0 && strcmp(words.items[1], "results") == 0;
    return older || strcmp(name + first + 1, words.items[1]) == 0 ? 2 : 0;
}

const command *command_take(plumb_names *words)
{
    for (size_t i = 0; words->count && i < command_count; i++) {
        size_t taken = words_matching(commands[i]->name, *words);
        if (taken) {
            *words = (plumb_names){words->items + taken, words->count - taken};
            return commands[i];
        }
    }
    return NULL;
}

plumb_error *command_parse(const command *chosen, plumb_names words, arguments *args)
{
    args->command = chosen->name;
    if (chosen->prepare)
        TRY(chosen->prepare(&args->pool));
    return args_parse(chosen->groups, words, args);
}
