/* `plumb inspect engine`, `tactics` and `diff-tactics`. */
#include "api/inspect.h"
#include "base/path.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/reporting.h"

static const flag_group engine_view_flags = {
    "What to show; -v lists every node of a long layer",
    (const flag[]){
        SAVE_REPORT_FLAG(".json (all of it)"),
        {0},
    },
};

static plumb_error *show_engine(arguments *args, int *exit_code)
{
    const char *path = args->operands.items[0];
    name_list reports = {0};
    const engine_record *record;
    (void)exit_code;
    TRY(list_targets(args, "--save-report", engine_report_check_path, &reports));
    TRY(engine_record_load(&args->pool, path, &record));
    page out = console_page();
    inspect_engine(record, console_verbosity(), &out);
    TRY(page_finish(&out, NULL));
    return save_reports(args, reports, (report_source){.engine = record}, 0);
}

const command inspect_engine_command = {
    .name = "inspect engine",
    .operands = "ENGINE",
    .least_operands = 1,
    .most_operands = 1,
    .summary =
        "Show an engine's profiles and layers. For each layer that is the nodes fused in it, "
        "its tactic, layout and type, and the time that was measured.",
    .groups = (const flag_group *const[]){&engine_view_flags, &log_flags, NULL},
    .examples = "  plumb inspect engine model.plumb\n",
    .run = show_engine,
};

static plumb_error *show_tactics(arguments *args, int *exit_code)
{
    tactic_replay replay;
    (void)exit_code;
    TRY(tactics_load(&args->pool, args->operands.items[0], &replay));
    page out = console_page();
    inspect_tactics(&replay, &out);
    return page_finish(&out, NULL);
}

const command inspect_tactics_command = {
    .name = "inspect tactics",
    .operands = "REPLAY",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show the tactics in a replay file. It may be Plumb's, or one that Polygraphy saved "
               "from a TensorRT build.",
    .groups = (const flag_group *const[]){&log_flags, NULL},
    .examples = "  plumb inspect tactics replay.json\n",
    .run = show_tactics,
};

static const flag_group difference_flags = {
    "The replays; each place is a file, or a folder with all below it",
    (const flag[]){
        {"--dir", TAKES_ONE, "DIR", "Short for --good DIR/good --bad DIR/bad. Default: here."},
        {"--good", TAKES_ONE, "PATH", "Those of good builds."},
        {"--bad", TAKES_ONE, "PATH", "Those of bad ones."},
        {0},
    },
};

static plumb_error *show_differences(arguments *args, int *exit_code)
{
    const char *folder = args_has(args, "--dir") ? args_text(args, "--dir") : ".", *places[2];
    buffer unused = {0};
    (void)exit_code;
    for (int bad = 0; bad < 2; bad++) {
        const char *name = bad ? "--bad" : "--good";
        places[bad] = args_has(args, name) ? args_text(args, name)
                                           : arena_printf(&args->pool, "%s/%s", folder, name + 2);
        if (!places[bad])
            return error_no_memory();
    }
    page out = console_page();
    plumb_error *err =
        show_tactic_differences(&args->pool, places, &console_observer, &out, &unused);
    buffer_free(&unused);
    return page_finish(&out, err);
}

const command inspect_differences_command = {
    .name = "inspect diff-tactics",
    .operands = "",
    .summary = "List the tactics that bad builds have and no good one has. `plumb debug build` "
               "makes such replays.",
    .groups = (const flag_group *const[]){&difference_flags, &log_flags, NULL},
    .examples = "  plumb inspect diff-tactics --dir polygraphy_artifacts\n",
    .run = show_differences,
};
