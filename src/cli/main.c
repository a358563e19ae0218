#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/reporting.h"

static const command *const commands[] = {
    &run_command,
    &blame_command,
    &precision_command,
    &reduce_command,
    &repeat_command,
    &build_command,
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
};

/* Polygraphy's other commands. */
static const struct {
    const char *name, *why;
} refused[] = {
    {"flaky", "is now `plumb debug repeat`"},
    {"template", "is not offered, as Plumb writes no scripts; call its C API"},
    {"multi-device", "is not offered; shard the model before you export it"},
    {"to-json", "is not offered, as Plumb runs no pickles; save the arrays with numpy.savez"},
};

static void print_overview(FILE *stream, const char *group)
{
    fputs("Plumb checks that an ONNX model gives the same answers wherever it runs.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strncmp(commands[i]->name, group, strlen(group)) == 0)
            fprintf(stream, "  %-26s %.*s\n", commands[i]->name,
                    (int)strcspn(commands[i]->summary, ".") + 1, commands[i]->summary);
    fputs("\nStart with:\n  plumb run model.onnx --onnxrt --openvino\n\n"
          "`plumb COMMAND --help` gives a command's flags and examples; `plumb --version` the "
          "version.\n"
          "Exit code 0: passed. 1: a mismatch or an invalid value was found. 2: could not run.\n",
          stream);
}

/* How many of the words the name takes up, or 0 if they do not start with it. */
static size_t words_matching(const char *name, plumb_names words)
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

static void warn_of_repeats(const arguments *args)
{
    for (size_t i = 0; i < args->uses.count; i++) {
        const flag_use *use = &args->uses.items[i];
        bool replaced = false;
        for (size_t later = i + 1; use->values.count && later < args->uses.count; later++)
            replaced |= args->uses.items[later].flag == use->flag;
        if (replaced && use->flag->kind != TAKES_ONE_EACH && use->flag->kind != TAKES_SOME_EACH)
            console_printf(
                TONE_WARNING, "%.*s %s is not used: of a repeated flag only the last counts%s",
                (int)strcspn(use->flag->names, "|"), use->flag->names, use->values.items[0],
                use->flag->kind == TAKES_SOME ? ", so list all values after one" : "");
    }
}

static plumb_error *run_chosen(const command *chosen, plumb_names words, arguments *args,
                               int *exit_code)
{
    args->command = chosen->name;
    if (chosen->prepare)
        TRY(chosen->prepare(&args->pool));
    TRY(args_parse(chosen->groups, words, args));
    if (args_has(args, "--help")) {
        print_command_help(chosen);
        return NULL;
    }
    if (args->operands.count < chosen->least_operands)
        return error_invalid("a file is missing: plumb %s %s", chosen->name, chosen->operands);
    if (args->operands.count > chosen->most_operands)
        return error_invalid("'%s' is one word too many for plumb %s %s",
                             args->operands.items[chosen->most_operands], chosen->name,
                             chosen->operands);
    TRY(console_configure(args));
    warn_of_repeats(args);
    save_trouble(args, "The command was ended before it had a result, or is still running.");
    return chosen->run(args, exit_code);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static plumb_error *unknown_command(arena *pool, plumb_names words, int *exit_code)
{
    const char *names[COUNT_OF(commands)], *typed = words.items[0];
    bool group = false;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (words_matching(refused[i].name, words))
            return plumb_error_new(PLUMB_UNSUPPORTED, "`%s` %s", refused[i].name, refused[i].why);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        names[i] = commands[i]->name;
        group |= strncmp(names[i], typed, strlen(typed)) == 0 && names[i][strlen(typed)] == ' ';
    }
    if (group && (words.count == 1 || asks_for_help(words.items[1]))) {
        print_overview(words.count == 1 ? stderr : stdout, typed);
        *exit_code = words.count == 1 ? EXIT_COULD_NOT_RUN : 0;
        return NULL;
    }
    if (group && !(typed = arena_printf(pool, "%s %s", typed, words.items[1])))
        return error_no_memory();
    return error_unknown_name("command", typed, (plumb_names){names, COUNT_OF(names)});
}

static plumb_error *dispatch(plumb_names words, arguments *args, int *exit_code)
{
    if (!words.count || asks_for_help(words.items[0])) {
        print_overview(words.count ? stdout : stderr, "");
        *exit_code = words.count ? 0 : EXIT_COULD_NOT_RUN;
        return NULL;
    }
    if (strcmp(words.items[0], "--version") == 0 ||
        (words.count == 1 && strcmp(words.items[0], "-v") == 0)) {
        printf("Plumb %s\n", plumb_version());
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        size_t taken = words_matching(commands[i]->name, words);
        if (taken)
            return run_chosen(commands[i], (plumb_names){words.items + taken, words.count - taken},
                              args, exit_code);
    }
    return unknown_command(&args->pool, words, exit_code);
}

static void end_on_signal(int number)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-*): it makes only system calls. */
    scratch_remove_all();
    signal(number, SIG_DFL);
    raise(number);
}

int main(int argc, char **argv)
{
    const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    plumb_names words = {(const char *const *)argv, (size_t)argc};
    arguments args = {0};
    int exit_code = 0;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (signal(endings[i], end_on_signal) == SIG_IGN)
            signal(endings[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A write past `ulimit -f` then fails like any other. */
    /* By default an engine's threads spin for milliseconds after each layer, and beside any other
     * busy process each layer then waits out a time slice. OpenMP reads this as it is loaded. */
    if (!getenv("OMP_WAIT_POLICY"))
        setenv("GOMP_SPINCOUNT", "10000", false);
    console_start(words);
    plumb_error *err =
        dispatch((plumb_names){words.items + 1, MAX(words.count, 1) - 1}, &args, &exit_code);
    if (err || (err = console_close())) {
        save_trouble(&args, plumb_error_message(err));
        console_fail(err);
        exit_code = EXIT_COULD_NOT_RUN;
    }
    arena_free(&args.pool);
    return exit_code;
}
