#include "cli/console.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/mappings.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/values.h"

const flag_group log_flags = {
    "Messages",
    (const flag[]){
        {"--help|-h", TAKES_NONE, NULL, "Show the command's flags and examples."},
        {"--verbose|-v", TAKES_NONE, NULL, "Say more; may be repeated."},
        {"--quiet|-q", TAKES_NONE, NULL, "Print only warnings and failures; twice, only failures."},
        {"--silent", TAKES_NONE, NULL, "Print only an error that stops the command."},
        {"--verbosity", TAKES_SOME, "LEVEL", NULL},
        {"--log-format", TAKES_SOME, "timestamp|no-colors",
         "Put the time on each line, or leave out colour."},
        {"--log-file", TAKES_ONE, "FILE", "Print to a file instead."},
        {0},
    },
};

enum { SILENT = -3 };

static struct {
    plumb_names words;
    double started_at, progress_at;
    FILE *file; /* NULL for the standard output. */
    int verbosity;
    bool timestamps, no_colour;
    bool hiding;   /* The last line that had a tone was left out, so what goes on from it is too. */
    bool progress; /* A line of it is on the terminal. */
    bool reserved;
    int failure; /* The errno of the first write that failed, which stdio does not keep. */
} console;

void console_start(plumb_names words)
{
    console.words = words;
    console.started_at = clock_seconds();
}

void console_reserve_output(void)
{
    console.reserved = true;
}

int console_verbosity(void)
{
    return console.verbosity;
}

static plumb_error *read_level(const char *word)
{
    enum { INFO = 4, FINISH = 6 };
    size_t level;
    TRY(parse_choice(word,
                     CHOICES("ultra_verbose", "super_verbose", "extra_verbose", "verbose", "info",
                             "start", "finish", "warning", "error", "critical"),
                     &level));
    console.verbosity = level <= INFO ? INFO - (int)level : MIN(FINISH - (int)level, 0);
    return NULL;
}

plumb_error *console_configure(const arguments *args)
{
    plumb_names styles = args_values(args, "--log-format"),
                levels = args_values(args, "--verbosity");
    const char *path = args_text(args, "--log-file");
    console.verbosity = (int)args_count(args, "--verbose") - (int)args_count(args, "--quiet");
    for (size_t i = 0; i < levels.count; i++)
        TRY(plumb_error_wrap(read_level(levels.items[i]), "--verbosity"));
    if (args_has(args, "--silent"))
        console.verbosity = SILENT;
    for (size_t i = 0; i < styles.count; i++) {
        size_t style;
        TRY(plumb_error_wrap(
            parse_choice(styles.items[i], CHOICES("timestamp", "no-colors", "line-info"), &style),
            "--log-format"));
        console.timestamps |= style == 0;
        console.no_colour |= style == 1;
        if (style == 2)
            console_printf(TONE_WARNING,
                           "--log-format line-info has no effect: messages come from no script");
    }
    if (path)
        TRY(args_check_target(args, path));
    if (path && !(console.file = fopen(path, "we")))
        return error_errno("cannot write the log %s", path);
    return NULL;
}

static bool is_terminal(FILE *stream)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

static void note_failure(FILE *stream)
{
    if (ferror(stream) && !console.failure)
        console.failure = errno ? errno : EIO;
}

static void flush(FILE *stream)
{
    fflush(stream);
    note_failure(stream);
}

static void clear_progress(void)
{
    if (console.progress)
        fputs("\r\033[K", stderr);
    console.progress = false;
}

static const struct {
    const char *colour;
    int verbosity; /* The least at which it is shown. */
} tones[] = {
    [TONE_GOOD] = {"\033[32m"},
    [TONE_WARNING] = {"\033[33m", -1},
    [TONE_BAD] = {"\033[31m", -2},
};

/* A name in a model cannot send the terminal a command, nor start a line that looks like ours. */
static void print_line(FILE *stream, const char *prefix, line_tone tone, const char *text,
                       size_t size)
{
    const char *unwanted = getenv("NO_COLOR"), *colour = tones[tone].colour;
    buffer shown = {0};
    if (colour && (console.no_colour || (unwanted && *unwanted) || !is_terminal(stream)))
        colour = NULL;
    clear_progress();
    line_printable(&shown, tone, text, size);
    fprintf(stream, "%s%s", colour ? colour : "", prefix);
    if (*prefix == '[' && console.timestamps) {
        char clock[16] = "";
        strftime(clock, sizeof clock, "%H:%M:%S",
                 localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
        fprintf(stream, "[%s] ", clock);
    }
    fprintf(stream, "%s%s\n",
            shown.failed ? plumb_error_message(error_no_memory()) : buffer_text(&shown),
            colour ? "\033[0m" : "");
    note_failure(stream);
    buffer_free(&shown);
}

static void print_message(FILE *stream, const char *prefix, line_tone tone, const char *text)
{
    do {
        size_t size = strcspn(text, "\n");
        print_line(stream, prefix, tone, text, size);
        text += size + (text[size] != 0);
        prefix = "    ";
    } while (*text);
    flush(stream);
}

static FILE *output(void)
{
    return console.file ? console.file : console.reserved ? stderr : stdout;
}

static void show_line(void *context, line_tone tone, const char *text, size_t size)
{
    (void)context;
    if (tone == TONE_PLAIN && console.reserved) {
        print_line(stdout, "", tone, text, size);
        flush(stdout);
        return;
    }
    if (tone != TONE_PLAIN)
        console.hiding = console.verbosity < tones[tone].verbosity;
    if (!console.hiding)
        print_line(output(), tone_prefix(tone), tone, text, size);
}

page console_page(void)
{
    return (page){show_line};
}

void console_flush(void)
{
    flush(output());
}

void console_printf(line_tone tone, const char *format, ...)
{
    buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    const char *line = text.failed ? plumb_error_message(error_no_memory()) : buffer_text(&text);
    show_line(NULL, tone, line, strlen(line));
    flush(output());
    buffer_free(&text);
}

static void show_message(void *context, plumb_log_level level, const char *message)
{
    line_tone tone = level == PLUMB_LOG_WARNING ? TONE_WARNING : TONE_INFO;
    bool detail = level == PLUMB_LOG_DETAIL;
    (void)context;
    if (console.verbosity >= tones[tone].verbosity + detail)
        print_message(output(), detail ? "[V] " : tone_prefix(tone), tone, message);
}

/* A terminal gets one line that is redrawn, and a log a new line now and then. */
static void show_progress(void *context, const char *task, size_t done, size_t total)
{
    static int terminal = -1;
    double now = clock_seconds() - console.started_at;
    (void)context;
    if (terminal < 0)
        terminal = is_terminal(stderr);
    if (console.verbosity < 0 || now < 0.5 || now - console.progress_at < (terminal ? 0.1 : 15))
        return;
    console.progress_at = now;
    console.progress = terminal;
    fprintf(stderr, "%s%s", terminal ? "\r\033[K" : "[I] ", task);
    if (total > 1)
        fprintf(stderr, ": %zu of %zu", done, total);
    fprintf(stderr, " (%.0f s)%s", now, terminal ? "" : "\n");
}

const plumb_observer console_observer = {show_message, show_progress};

void console_verdict(bool passed)
{
    buffer line = {0};
    for (size_t i = 0; i < console.words.count; i++) {
        buffer_puts(&line, i ? " " : "");
        text_shell_word(&line, console.words.items[i]);
    }
    flush(output());
    /* With any of these, the command is about to end with an error instead. */
    plumb_error *spoiled = mappings_check();
    if (!spoiled && !buffer_any_failed() && !console.failure) {
        mappings_settle();
        console_printf(passed ? TONE_GOOD : TONE_BAD, "%s | Runtime: %.3fs | Command: %s",
                       passed ? "PASSED" : "FAILED", clock_seconds() - console.started_at,
                       buffer_text(&line));
    }
    plumb_error_free(spoiled);
    buffer_free(&line);
}

void console_fail(plumb_error *err)
{
    flush(stdout);
    print_message(stderr, "[!] ", TONE_BAD, plumb_error_message(err));
    if (console.file)
        print_message(console.file, "[!] ", TONE_PLAIN, plumb_error_message(err));
    plumb_error_free(err);
}

plumb_error *console_close(void)
{
    clear_progress();
    flush(stdout);
    flush(output());
    if (console.file && fclose(console.file) != 0 && !console.failure)
        console.failure = errno;
    console.file = NULL;
    errno = console.failure;
    if (errno)
        return error_errno("cannot print the result");
    return buffer_any_failed() ? error_no_memory() : NULL;
}
