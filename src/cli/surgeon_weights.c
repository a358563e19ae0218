/* `plumb surgeon`: the commands that change weights. */
#include "base/text.h"
#include "base/text_file.h"
#include "cli/rewrite.h"

static const flag_group weight_flags = {
    "Which weights",
    (const flag[]){
        {"--exclude-list", TAKES_ONE, "FILE", "Names of weights to leave alone, one to a line."},
        {0},
    },
};

typedef plumb_error *weight_pass(const plumb_model *, const plumb_weight_options *, plumb_model **);

static plumb_error *change_weights(arguments *args, weight_pass *pass, int *exit_code)
{
    const char *list = args_text(args, "--exclude-list");
    name_list excluded = {0};
    rewrite job;
    (void)exit_code;
    if (list)
        TRY(plumb_error_wrap(text_read_entries(&args->pool, list, &excluded), "reading %s", list));
    TRY(rewrite_begin(args, NULL, &job));
    plumb_weight_options options = {sizeof options, names_of(&excluded), &console_observer};
    return rewrite_end(&job, pass(job.original, &options, &job.rewritten));
}

static plumb_error *prune(arguments *args, int *exit_code)
{
    return change_weights(args, plumb_model_prune, exit_code);
}

static plumb_error *strip(arguments *args, int *exit_code)
{
    return change_weights(args, plumb_model_strip, exit_code);
}

static plumb_error *reconstruct(arguments *args, int *exit_code)
{
    return change_weights(args, plumb_model_reconstruct, exit_code);
}

static const flag_group *const groups[] = {&weight_flags, WRITING_GROUPS, NULL};

const command prune_command = {
    "surgeon prune",
    "MODEL -o FILE",
    1,
    1,
    "Make the weights 2:4 sparse, to measure what that gains. Of every four along the axis that is "
    "summed over, the two smallest become zero.",
    groups,
    "  plumb surgeon prune model.onnx -o sparse.onnx\n",
    prune,
};

const command strip_command = {
    "surgeon weight-strip",
    "MODEL -o FILE",
    1,
    1,
    "Empty the large weights, so that the graph can be shared without them.",
    groups,
    "  plumb surgeon weight-strip model.onnx -o weightless.onnx\n",
    strip,
};

const command reconstruct_command = {
    "surgeon weight-reconstruct",
    "MODEL -o FILE",
    1,
    1,
    "Fill stripped weights with random numbers, so that the model runs again.",
    groups,
    "  plumb surgeon weight-reconstruct weightless.onnx -o runnable.onnx\n",
    reconstruct,
};
