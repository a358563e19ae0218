#include "cli/reporting.h"

#include "cli/console.h"

static report_ending ending_of(const arguments *args, int exit_code)
{
    return (report_ending){args->command, args->operands.count ? args->operands.items[0] : NULL,
                           exit_code};
}

plumb_error *save_reports(const arguments *args, name_list paths, report_source source,
                          int exit_code)
{
    report_ending ending = ending_of(args, exit_code);
    source.ending = &ending;
    for (size_t i = 0; i < paths.count; i++) {
        /* A message in it may have lost a part. */
        TRY(buffer_any_failed() ? error_no_memory() : report_save(&source, paths.items[i]));
        console_printf(TONE_INFO, "Saved the report to %s", paths.items[i]);
    }
    return NULL;
}

void save_trouble(const arguments *args, const char *message)
{
    report_ending ending = ending_of(args, EXIT_COULD_NOT_RUN);
    for (size_t i = 0; i < args->uses.count; i++) {
        const flag_use *use = &args->uses.items[i];
        if (strstr(use->flag->names, "--save-report") && report_may_be_stale(use->values.items[0]))
            plumb_error_free(report_save(&(report_source){.trouble = message, .ending = &ending},
                                         use->values.items[0]));
    }
}

void find_reports(plumb_names words, arguments *args)
{
    static const flag only[] = {SAVE_REPORT_FLAG(""), {0}};
    static const flag_group group = {NULL, only};
    static const flag_group *const groups[] = {&group, NULL};
    args->command = "(unknown command)";
    plumb_error_free(args_parse(groups, words, args));
    args->operands.count = 0;
}
