#include "report/inspect.h"

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/values.h"

#define NO_NETWORK \
    "needs TensorRT's own network, which Plumb does not read; drop it to see the ONNX graph"

static const flag_group model_view_flags = {
    "What to show",
    (const flag[]){
        {"--show", TAKES_SOME, "layers|attrs|weights",
         "layers, attrs (of the layers, with their subgraphs), weights."},
        {"--list-unbounded-dds", TAKES_NONE, NULL,
         "Also the lengths of Range and TopK that the data decides."},
        {"--mode|--layer-info", TAKES_ONE, "none|basic|attrs|full", NULL},
        {"--convert-to|--display-as|--combine-tensor-info", REFUSED, NULL, NO_NETWORK},
        {0},
    },
};

static plumb_error *read_model_view(const arguments *args, model_view *view)
{
    plumb_names parts = args_values(args, "--show");
    bool *switches[] = {&view->layers, &view->attributes, &view->weights};
    size_t chosen = 0;
    TRY(flag_choice(args, "--mode", CHOICES("none", "basic", "attrs", "full"), &chosen));
    *view = (model_view){chosen >= 1, chosen >= 2, chosen >= 3};
    for (size_t i = 0; i < parts.count; i++) {
        TRY(plumb_error_wrap(
            parse_choice(parts.items[i], CHOICES("layers", "attrs", "weights"), &chosen),
            "--show"));
        *switches[chosen] = true;
    }
    view->layers |= view->attributes;
    return NULL;
}

static plumb_error *show_model(arguments *args, int *exit_code)
{
    plumb_model *model;
    model_view view;
    (void)exit_code;
    TRY(read_model_view(args, &view));
    TRY(load_model_by_flags(args, args->operands.items[0], &model));
    page out = console_page();
    plumb_error *err = inspect_model(model, &view, &out);
    if (!err && args_has(args, "--list-unbounded-dds"))
        err = inspect_unbounded_sizes(model, &out);
    return page_finish(&out, err);
}

const command inspect_model_command = {
    .name = "inspect model",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show an ONNX model's or a frozen TensorFlow graph's inputs, outputs, weights and "
               "nodes. It needs no runtime, and reads "
               "no weight that it does not show.",
    .groups = (const flag_group *const[]){&model_view_flags, &model_flags, &log_flags, NULL},
    .examples = "  plumb inspect model model.onnx\n"
                "  plumb inspect model model.onnx --show layers attrs\n",
    .run = show_model,
};

static const flag_group data_view_flags = {
    "What to show",
    (const flag[]){
        {"--all|-a", TAKES_NONE, NULL, "Every iteration, and not only the first."},
        {"--show-values|-s", TAKES_NONE, NULL, "The values."},
        {"--histogram", TAKES_NONE, NULL, "A histogram of each tensor."},
        {"--num-items|-n", TAKES_ONE, "N",
         "Values at each end of an axis of a large tensor; -1 for all. Default: 3."},
        {"--line-width", TAKES_ONE, "N",
         "Characters of values to a line; -1 for no limit. Default: 75."},
        {0},
    },
};

static plumb_error *read_limit(const arguments *args, const char *name, size_t *out)
{
    const char *text = args_text(args, name);
    if (!text || strcmp(text, "-1") != 0)
        return flag_count(args, name, 1, INT32_MAX, out);
    *out = SIZE_MAX / 4;
    return NULL;
}

static plumb_error *show_data(arguments *args, int *exit_code)
{
    const char *path = args->operands.items[0];
    data_view view = {args_has(args, "--all"), args_has(args, "--show-values"),
                      args_has(args, "--histogram"), 3, 75};
    plumb_data *data;
    (void)exit_code;
    TRY(read_limit(args, "--num-items", &view.edge_items));
    TRY(read_limit(args, "--line-width", &view.line_width));
    TRY(data_load_in(&args->pool, path, PLUMB_DATA_ANY, &data));
    page out = console_page();
    return page_finish(&out, plumb_error_wrap(inspect_data(data, &view, &out), "reading %s", path));
}

const command inspect_data_command = {
    .name = "inspect data",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show the tensors in saved inputs or results, with their statistics. It reads "
               "Polygraphy's JSON, .npz, .npy, .safetensors, .pb and test_data_set folders.",
    .groups = (const flag_group *const[]){&data_view_flags, &log_flags, NULL},
    .examples = "  plumb inspect data outputs.npz\n"
                "  plumb inspect data inputs.json --all --show-values\n",
    .run = show_data,
};
