/* The flags that say how models and reports are saved. */
#include "base/writer.h"
#include "cli/commands.h"
#include "cli/values.h"
#include "report/report.h"

const flag_group external_data_flags = {
    "The weights of a model that is saved",
    (const flag[]){
        {"--save-external-data|--external-data-path", TAKES_MAYBE_ONE, "NAME",
         "Save its weights beside it."},
        {"--external-data-size-threshold", TAKES_ONE, "BYTES",
         "Smaller ones stay inside. Default: 1024."},
        {"--no-save-all-tensors-to-one-file", TAKES_NONE, NULL, "A file for each."},
        {0},
    },
};

plumb_error *read_external_data(const arguments *args, plumb_save_options *out)
{
    const char *name = args_text(args, "--save-external-data");
    const char *threshold = args_text(args, "--external-data-size-threshold");
    *out = (plumb_save_options){
        sizeof *out, .file_per_weight = args_has(args, "--no-save-all-tensors-to-one-file")};
    if (threshold) {
        TRY(plumb_error_wrap(parse_bytes(threshold, &out->external_min_bytes),
                             "--external-data-size-threshold"));
        out->external_min_bytes = MAX(out->external_min_bytes, 1);
    }
    if (args_has(args, "--save-external-data") || threshold || out->file_per_weight)
        out->external_data = name ? name : "";

    return NULL;
}

plumb_error *list_targets(arguments *args, const char *name,
                          plumb_error *(*check)(const char *path), name_list *out)
{
    for (size_t i = 0; i < args->uses.count; i++) {
        if (!flag_is(args->uses.items[i].flag, name))
            continue;
        const char *path = args->uses.items[i].values.items[0];
        TRY(args_check_target(args, path));
        TRY(check(path));
        TRY(file_check_writable(path));
        TRY(LIST_ADD(&args->pool, out, path));
    }
    return NULL;
}

plumb_error *list_reports(arguments *args, name_list *out)
{
    return list_targets(args, "--save-report", report_check_path, out);
}
