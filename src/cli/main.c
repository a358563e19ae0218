#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/mappings.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/reporting.h"

/* Polygraphy's other commands. */
static const struct {
    const char *name, *why;
} refused[] = {
    {"flaky", "is now `plumb debug repeat`"},
    {"template", "is not offered, as Plumb writes no scripts; call it from Python or C"},
    {"multi-device", "is not offered; shard the model before you export it"},
    {"to-json", "is not offered, as Plumb runs no pickles; save the arrays with numpy.savez"},
};

static void print_overview(FILE *stream, const char *group)
{
    fputs("Plumb checks " WHAT_PLUMB_CHECKS ".\n\nCommands:\n", stream);
    for (size_t i = 0; i < command_count; i++)
        if (strncmp(commands[i]->name, group, strlen(group)) == 0)
            fprintf(stream, "  %-27s %.*s\n", commands[i]->name,
                    (int)strcspn(commands[i]->summary, ".") + 1, commands[i]->summary);
    fputs("\nStart with:\n  plumb run model.onnx --onnxrt --openvino\n\n"
          "`plumb COMMAND --help` gives a command's flags and examples; `plumb --version` the "
          "version.\n"
          "Exit code 0: passed. 1: a mismatch or an invalid value was found. 2: could not run.\n",
          stream);
}

static plumb_error *warn_of_repeats(const arguments *args)
{
    bool strict = false; /* Not every command has that flag. */
    for (size_t i = 0; i < args->uses.count; i++)
        strict |= flag_is(args->uses.items[i].flag, "--strict");
    for (size_t i = 0; i < args->uses.count; i++) {
        const flag_use *use = &args->uses.items[i];
        bool replaced = false;
        for (size_t later = i + 1; use->values.count && later < args->uses.count; later++)
            replaced |= args->uses.items[later].flag == use->flag;
        bool lost =
            replaced && use->flag->kind != TAKES_ONE_EACH && use->flag->kind != TAKES_SOME_EACH;
        if (lost && strict)
            return error_invalid("%.*s is repeated, and only the last would count; give it once",
                                 (int)strcspn(use->flag->names, "|"), use->flag->names);
        if (lost)
            console_printf(
                TONE_WARNING, "%.*s %s is not used: of a repeated flag only the last counts%s",
                (int)strcspn(use->flag->names, "|"), use->flag->names, use->values.items[0],
                use->flag->kind == TAKES_SOME ? ", so list all values after one" : "");
    }
    return NULL;
}

static plumb_error *run_chosen(const command *chosen, plumb_names words, arguments *args,
                               int *exit_code)
{
    TRY(command_parse(chosen, words, args));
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
    TRY(warn_of_repeats(args));
    save_trouble(args, "The command was ended before it had a result, or is still running.");
    return chosen->run(args, exit_code);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static plumb_error *unknown_command(arena *pool, plumb_names words, int *exit_code)
{
    const char *typed = words.items[0];
    name_list names = {0};
    bool group = false;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (words_matching(refused[i].name, words))
            return plumb_error_new(PLUMB_UNSUPPORTED, "`%s` %s", refused[i].name, refused[i].why);
    for (size_t i = 0; i < command_count; i++) {
        const char *name = commands[i]->name;
        TRY(LIST_ADD(pool, &names, name));
        group |= strncmp(name, typed, strlen(typed)) == 0 && name[strlen(typed)] == ' ';
    }
    if (group && (words.count == 1 || asks_for_help(words.items[1]))) {
        print_overview(words.count == 1 ? stderr : stdout, typed);
        *exit_code = words.count == 1 ? EXIT_COULD_NOT_RUN : 0;
        return NULL;
    }
    if (group && !(typed = arena_printf(pool, "%s %s", typed, words.items[1])))
        return error_no_memory();
    return error_unknown_name("command", typed, names_of(&names));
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
    const command *chosen = command_take(&words);
    if (chosen)
        return run_chosen(chosen, words, args, exit_code);
    find_reports(words, args);
    return unknown_command(&args->pool, words, exit_code);
}

static void end_on_signal(int number)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-*): it makes only system calls. */
    scratch_remove_all();
    signal(number, SIG_DFL);
    raise(number);
}

/* Reading a mapped file past its new end raises this, deep in a loop that cannot be left. */
static void end_on_cut_file(int number, siginfo_t *fault, void *context)
{
    static atomic_flag entered = ATOMIC_FLAG_INIT;
    (void)context;
    while (atomic_flag_test_and_set(&entered))
        pause();
    const char *path = fault->si_code == BUS_ADRERR ? mappings_blame(fault->si_addr) : NULL;
    if (!path) {
        end_on_signal(number);
        return;
    }
    scratch_remove_all();
    char line[PATH_MAX + 256];
    snprintf(line, sizeof line, "[!] %s %s\n", path, mapping_complaint);
    fputs(line, stderr);
    _exit(EXIT_COULD_NOT_RUN);
}

static void set_signals(void)
{
    const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (signal(endings[i], end_on_signal) == SIG_IGN)
            signal(endings[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A write past `ulimit -f` then fails like any other. */
    signal(SIGCHLD, SIG_DFL); /* If it came ignored, no child's exit code could be had. */
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = end_on_cut_file, .sa_flags = SA_SIGINFO},
              NULL);
}

int main(int argc, char **argv)
{
    plumb_names words = {(const char *const *)argv, (size_t)argc};
    arguments args = {0};
    int exit_code = 0;
    /* Else a socket or a file would take the place of a closed stream, and get what is printed. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    set_signals();
    mappings_watch();
    /* By default an engine's threads spin for milliseconds after each layer, and beside any other
     * busy process each layer then waits out a time slice. OpenMP reads this as it is loaded. */
    if (!getenv("OMP_WAIT_POLICY"))
        setenv("GOMP_SPINCOUNT", "10000", false);
    console_start(words);
    plumb_error *err =
        dispatch((plumb_names){words.items + 1, MAX(words.count, 1) - 1}, &args, &exit_code);
    /* Any other error may be no more than an effect of that. */
    err = error_first(mappings_check(), err);
    mappings_settle();
    if (err || (err = console_close())) {
        save_trouble(&args, plumb_error_message(err));
        console_fail(err);
        exit_code = EXIT_COULD_NOT_RUN;
    }
    arena_free(&args.pool);
    return exit_code;
}
