/* `plumb inspect capability` and `sparsity`. */
#include "api/api.h"
#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"
#include "report/inspect.h"

static const flag_group capability_flags = {
    "What to save",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "DIR", "For results.txt. Default: polygraphy_capability_dumps."},
        {"--with-partitioning", TAKES_NONE, NULL,
         "Also each run of supported or unsupported nodes, as a model."},
        {0},
    },
};

static plumb_error *save_part(arena *pool, const capability *found, graph_part part,
                              const char *folder, const char **path)
{
    arena scratch = {0};
    plumb_model *model;
    *path = arena_printf(pool, "%s/%ssupported_subgraph-nodes-%zu-%zu.onnx", folder,
                         part.supported ? "" : "un", part.first, part.last);
    plumb_error *err = *path ? capability_cut(&scratch, found, part, &model) : error_no_memory();
    if (!err && model)
        err = plumb_model_save(model, *path, NULL);
    else
        *path = NULL;
    arena_free(&scratch);
    return err;
}

static void add_line(void *context, line_tone tone, const char *text, size_t size)
{
    (void)tone;
    text_printable(context, text, size);
    buffer_puts(context, "\n");
}

static plumb_error *save_results(arguments *args, const capability *found)
{
    const char *folder =
        args_has(args, "--output") ? args_text(args, "--output") : "polygraphy_capability_dumps";
    const char *path = arena_printf(&args->pool, "%s/results.txt", folder), **saved;
    buffer text = {0};
    page file = {add_line, &text}, screen = console_page();
    TRY(path ? path_make_folders(folder) : error_no_memory());
    TRY(ARENA_NEW(&args->pool, saved, found->parts.count));
    for (size_t i = 0; args_has(args, "--with-partitioning") && i < found->parts.count; i++)
        TRY(save_part(&args->pool, found, found->parts.items[i], folder, &saved[i]));
    capability_table(found, saved, &screen);
    TRY(page_finish(&screen, NULL));
    capability_table(found, saved, &file);
    plumb_error *err = page_finish(&file, buffer_error(&text));
    if (!err && !(err = file_save(path, text.data, text.size)))
        console_printf(TONE_INFO, "Saved %s", path);
    buffer_free(&text);
    return err;
}

static plumb_error *show_capability(arguments *args, int *exit_code)
{
    plumb_run_options run = {0};
    plumb_model *model;
    capability found;
    const char *spec;
    size_t refused = 0;
    (void)exit_code;
    TRY(read_runners(args, "onnxrt", &run));
    TRY(the_one_runner(&run, &spec));
    spec = spec ? spec : "onnxrt";
    plumb_runner_options options = *run.runner_options;
    options.observer = &console_observer;
    TRY(load_model_by_flags(args, args->operands.items[0], &model));
    TRY(plumb_error_wrap(
        capability_find(&args->pool, &built_in_runners, spec, model, &options, &found), "%s on %s",
        spec, model->path));
    size_t count = found.program->main->steps.count;
    for (size_t i = 0; i < count; i++)
        refused += found.reasons[i] != NULL;
    if (refused)
        console_printf(TONE_WARNING, "%s does not support %zu of the %zu nodes", spec, refused,
                       count);
    else if (found.refusal)
        console_printf(TONE_WARNING, "%s loads each node alone, and refuses the whole model: %s",
                       spec, found.refusal);
    else
        console_printf(TONE_GOOD, "The graph is fully supported by %s", spec);
    return refused || args_any_of(args, &capability_flags) ? save_results(args, &found) : NULL;
}

const command inspect_capability_command = {
    .name = "inspect capability",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show which nodes a runner does not support, and why. It asks one runner; the "
               "default is --onnxrt.",
    .groups = (const flag_group *const[]){&capability_flags, &runner_flags, &model_flags,
                                          &log_flags, NULL},
    .examples = "  plumb inspect capability model.onnx --openvino --with-partitioning -o parts\n",
    .run = show_capability,
};

static plumb_error *show_sparsity(arguments *args, int *exit_code)
{
    plumb_model *model;
    (void)exit_code;
    TRY(load_model_by_flags(args, args->operands.items[0], &model));
    page out = console_page();
    return page_finish(&out, inspect_sparsity(model, &out));
}

const command inspect_sparsity_command = {
    .name = "inspect sparsity",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show which weights are 2:4 sparse.",
    .groups = (const flag_group *const[]){&model_flags, &log_flags, NULL},
    .examples = "  plumb inspect sparsity model.onnx\n",
    .run = show_sparsity,
};
