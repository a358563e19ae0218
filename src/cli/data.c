#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "graph/model.h"

static const flag_group output_flags = {
    "Saving",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "FILE", "An .npz file, or else Polygraphy's JSON. Required."},
        {0},
    },
};

static const flag_group *const groups[] = {&output_flags, &log_flags, NULL};

static plumb_error *load_operands(arguments *args, plumb_data ***out)
{
    if (!args_has(args, "--output"))
        return error_invalid("name the file to write with -o FILE");
    TRY(ARENA_NEW(&args->pool, *out, args->operands.count));
    for (size_t i = 0; i < args->operands.count; i++) {
        TRY(data_load_in(&args->pool, args->operands.items[i], PLUMB_DATA_ANY, &(*out)[i]));
    }
    return NULL;
}

static plumb_error *save(const arguments *args, const plumb_data *data)
{
    size_t count = plumb_data_iteration_count(data, 0);
    if (!count)
        return error_invalid(
            "there is no iteration to save; `plumb inspect data` shows what a file holds");
    TRY(plumb_data_save(data, args_text(args, "--output")));
    console_printf(TONE_INFO, "Saved %zu iteration%s to %s", count, text_plural(count),
                   args_text(args, "--output"));
    return NULL;
}

static plumb_error *to_input(arguments *args, int *exit_code)
{
    plumb_data **sources = NULL, *merged;
    (void)exit_code;
    TRY(load_operands(args, &sources));
    TRY(plumb_data_to_inputs((const plumb_data *const *)sources, args->operands.count, &merged));
    TRY(data_keep(&args->pool, merged));
    for (size_t i = 0; i < args->operands.count; i++)
        if (plumb_data_iteration_count(sources[i], 0) != plumb_data_iteration_count(merged, 0))
            console_printf(TONE_WARNING, "%s has only %zu of the %zu iterations",
                           args->operands.items[i], plumb_data_iteration_count(sources[i], 0),
                           plumb_data_iteration_count(merged, 0));
    return save(args, merged);
}

const command to_input_command = {
    .name = "data to-input",
    .operands = "FILE...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Merge saved inputs and results into one file of inputs. They are merged iteration "
               "by iteration, and of two tensors with one name the later wins.",
    .groups = groups,
    .examples = "  plumb data to-input inputs.npz layerwise.npz -o combined.npz\n",
    .run = to_input,
};

static plumb_error *convert(arguments *args, int *exit_code)
{
    plumb_data **sources = NULL;
    (void)exit_code;
    TRY(load_operands(args, &sources));
    return save(args, sources[0]);
}

const command convert_data_command = {
    .name = "data convert",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary =
        "Save inputs or results again, in another format. Plain arrays become inputs in JSON.",
    .groups = groups,
    .examples = "  plumb data convert golden.json -o golden.npz\n",
    .run = convert,
};
