/* `plumb plugin`. */
#include "passes/plugin.h"

#include "base/path.h"
#include "base/text.h"
#include "cli/rewrite.h"

static const flag_group pattern_flags = {
    "Patterns",
    (const flag[]){
        {"--plugin-dir", TAKES_ONE, "DIR", "Holds NAME/pattern.onnx for each plug-in."},
        {"--include", TAKES_SOME, "NAME", "Only these plug-ins,"},
        {"--exclude", TAKES_SOME, "NAME", "or all but these."},
        {0},
    },
};

static const flag_group config_flags = {
    "The matches",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "FILE",
         "Where to save them. Default: config.yaml beside the model."},
        {0},
    },
};

static const flag_group replace_flags = {
    "What to replace; the new model is replaced.onnx beside the old, unless -o says otherwise",
    (const flag[]){
        {"--config", TAKES_ONE, "FILE", "Default: config.yaml beside the model."},
        {"--plugin-dir", TAKES_ONE, "DIR"}, /* The config says all. */
        {0},
    },
};

static plumb_error *given_or_beside(arguments *args, const char *flag_name, const char *name,
                                    const char **out)
{
    char folder[PATH_MAX];
    path_folder(args->operands.items[0], folder);
    *out = args_has(args, flag_name) ? args_text(args, flag_name)
                                     : arena_printf(&args->pool, "%s/%s", folder, name);
    return *out ? NULL : error_no_memory();
}

static void release_plugins(void *plugins)
{
    plumb_plugins_free(plugins);
}

static plumb_error *find_plugins(arguments *args, plumb_plugins **out)
{
    plumb_plugin_options options = {sizeof options, args_text(args, "--plugin-dir"),
                                    args_values(args, "--include"), args_values(args, "--exclude")};
    plumb_model *model;
    TRY(load_model_by_flags(args, args->operands.items[0], &model));
    TRY(plumb_plugins_match(model, &options, out));
    for (size_t i = 0; i < (*out)->list.count; i++) {
        const plugin *each = &(*out)->list.items[i];
        console_printf(TONE_INFO, "%s (%s): %zu instance%s", each->name, each->op,
                       each->instances.count, text_plural(each->instances.count));
    }
    return arena_own(&args->pool, release_plugins, *out);
}

static plumb_error *list(arguments *args, int *exit_code)
{
    (void)exit_code;
    return find_plugins(args, &(plumb_plugins *){0});
}

static plumb_error *match(arguments *args, int *exit_code)
{
    plumb_plugins *plugins;
    const char *path;
    (void)exit_code;
    TRY(given_or_beside(args, "--output", "config.yaml", &path));
    TRY(args_check_target(args, path));
    TRY(find_plugins(args, &plugins));
    TRY(plumb_plugins_save(plugins, path));
    bool any = plugins_instance_count(plugins);
    console_printf(any ? TONE_INFO : TONE_WARNING, "Saved %s%s", path,
                   any ? "" : ", which is empty");
    return NULL;
}

static plumb_error *replace(arguments *args, int *exit_code)
{
    plumb_plugins *plugins;
    const char *config, *target;
    rewrite job;
    (void)exit_code;
    TRY(given_or_beside(args, "--config", "config.yaml", &config));
    TRY(given_or_beside(args, "--output", "replaced.onnx", &target));
    TRY(plumb_plugins_load(config, &plugins));
    TRY(arena_own(&args->pool, release_plugins, plugins));
    if (!plugins->list.count)
        return error_invalid("%s lists no plug-in, so there is nothing to replace", config);
    TRY(rewrite_begin(args, target, &job));
    console_printf(TONE_INFO, "The new model is not verified, since that needs the plug-ins; "
                              "compare the two with `plumb run`");
    return rewrite_end(&job, plumb_plugins_replace(job.original, plugins, &job.rewritten));
}

const command plugin_list_command = {
    "plugin list",
    "MODEL --plugin-dir DIR",
    1,
    1,
    "Count the parts of a model that each plug-in could replace.",
    (const flag_group *const[]){&pattern_flags, &model_flags, &log_flags, NULL},
    "  plumb plugin list model.onnx --plugin-dir plugins\n",
    list,
};

const command plugin_match_command = {
    "plugin match",
    "MODEL --plugin-dir DIR",
    1,
    1,
    "Find those parts, and list them in a config.yaml that you can edit.",
    (const flag_group *const[]){&pattern_flags, &config_flags, &model_flags, &log_flags, NULL},
    "  plumb plugin match model.onnx --plugin-dir plugins -o config.yaml\n",
    match,
};

const command plugin_replace_command = {
    "plugin replace",
    "MODEL",
    1,
    1,
    "Put one node in the place of each part that a config lists.",
    (const flag_group *const[]){&replace_flags, WRITING_GROUPS, NULL},
    "  plumb plugin replace model.onnx --config config.yaml -o replaced.onnx\n",
    replace,
};
