#include "cli/debug.h"

#include <stdio.h>
#include <unistd.h>

#include "base/ascii.h"
#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "cli/interrupt.h"
#include "cli/reporting.h"
#include "cli/values.h"
#include "report/diagnosis.h"

const flag_group search_flags = {
    "The search",
    (const flag[]){
        {"--state", TAKES_ONE, "FILE",
         "Keep the trials here as they end, and go on from those that it holds."},
        {"--load-debug-replay", TAKES_ONE, "FILE", "Only the second of those,"},
        {"--save-debug-replay", TAKES_ONE, "FILE",
         "or only the first. With a check, the default is polygraphy_debug_replay.json."},
        {"--jobs|-j", TAKES_ONE, "N",
         "How many trials may run at once. Default: one for each core."},
        SAVE_REPORT_FLAG(".json, .html"),
        {0},
    },
};

const flag_group check_command_flags = {
    "The check",
    (const flag[]){
        {"--check|--check-inference", TAKES_REST, "COMMAND",
         "All that follows, run without a shell. Any exit code but 0 is bad."},
        {"--fail-code|--fail-returncode", TAKES_SOME, "N", "Only these exit codes are bad."},
        {"--ignore-fail-code|--ignore-fail-returncode", TAKES_SOME, "N", "These never are."},
        {"--fail-regex", TAKES_SOME, "PATTERN", "Bad is where it prints one of these."},
        {"--check-timeout", TAKES_ONE, "SECONDS",
         "A check that takes longer is stopped, and is bad."},
        {"--show-output", TAKES_NONE, NULL, "Show what it prints even when it is good,"},
        {"--hide-fail-output", TAKES_NONE, NULL, "or not even when it is bad."},
        {"--artifacts", TAKES_SOME, "FILE", "Move these after each iteration,"},
        {"--art-dir|--artifacts-dir", TAKES_ONE, "DIR",
         "into DIR/good or DIR/bad. Default: polygraphy_artifacts."},
        {"--iter-info|--iteration-info", TAKES_ONE, "FILE", "Tell it the iteration's number here."},
        {0},
    },
};

const flag_group candidate_flags = {
    "What the check is given",
    (const flag[]){
        {"--iter-artifact|--intermediate-artifact", TAKES_ONE, "FILE",
         "Where each candidate is put. Default: polygraphy_debug.onnx."},
        {"--no-remove-intermediate", TAKES_NONE, NULL, "Leave the last one there."},
        {0},
    },
};

static plumb_error *ask_user(void *context, const char *candidate, bool *good)
{
    char line[256];
    (void)context;
    for (;;) {
        if (candidate)
            fprintf(stderr, "The candidate is in %s. ", candidate);
        fputs("Did it [p]ass or [f]ail? ", stderr);
        if (!fgets(line, sizeof line, stdin)) {
            fputc('\n', stderr);
            TRY(error_if_stopped(&stopped_by));
            return error_invalid("there is no answer on the standard input; give one for each "
                                 "iteration, or a command with --check");
        }
        char first = line[strspn(line, " \t")];
        *good = first == 'p' || first == 'P';
        if (*good || first == 'f' || first == 'F')
            return NULL;
    }
}

static void show_output(void *context, bool good, plumb_string out, plumb_string err)
{
    const arguments *args = context;
    page lines = console_page();
    if (good ? !args_has(args, "--show-output") : args_has(args, "--hide-fail-output"))
        return;
    if (out.size || err.size)
        page_printf(&lines, TONE_INFO, "The check printed:");
    for (int stream = 0; stream < 2; stream++) {
        for (plumb_string rest = stream ? err : out; rest.size;) {
            const char *end = memchr(rest.data, '\n', rest.size);
            size_t size = end ? (size_t)(end - rest.data) : rest.size;
            buffer_puts(&lines.line, "    | ");
            buffer_add(&lines.line, rest.data, size - (size && rest.data[size - 1] == '\r'));
            page_end_line(&lines, TONE_PLAIN);
            rest =
                (plumb_string){rest.data + size + (end != NULL), rest.size - size - (end != NULL)};
        }
    }
    plumb_error_free(page_finish(&lines, NULL));
}

static plumb_error *read_codes(arguments *args, const char *name, const int **out, size_t *count)
{
    plumb_names words = args_values(args, name);
    int *codes;
    TRY(ARENA_NEW(&args->pool, codes, words.count));
    for (size_t i = 0; i < words.count; i++) {
        long double code;
        if (!text_to_number(words.items[i], &code) || !(code >= -64 && code <= 255) ||
            code != (int)code)
            return error_invalid(
                "%s takes exit codes up to 255, or a signal's number negated, not '%s'", name,
                words.items[i]);
        codes[i] = (int)code;
    }
    *out = codes;
    *count = words.count;
    return NULL;
}

static plumb_error *read_check(debugging *job)
{
    arguments *args = job->args;
    plumb_debug_check *check = &job->check;
    long double seconds = 0;
    if (args_has(args, "--fail-code") && args_has(args, "--ignore-fail-code"))
        return error_invalid("give --fail-code or --ignore-fail-code, not both");
    if (args_has(args, "--show-output") && args_has(args, "--hide-fail-output"))
        return error_invalid("give --show-output or --hide-fail-output, not both");
    TRY(flag_number(args, "--check-timeout", &seconds));
    if (seconds < 0)
        return error_invalid("--check-timeout cannot be negative; 0 means no limit");
    *check = (plumb_debug_check){sizeof *check,
                                 args_values(args, "--check"),
                                 .fail_patterns = args_values(args, "--fail-regex"),
                                 .timeout_s = (double)seconds,
                                 ask_user,
                                 show_output,
                                 args,

                                 .iteration_info = args_text(args, "--iter-info"),
                                 args_values(args, "--artifacts"),
                                 args_text(args, "--art-dir")};
    if (args_offers(args, &candidate_flags)) {
        check->candidate = args_text(args, "--iter-artifact");
        check->keep_candidate = args_has(args, "--no-remove-intermediate");
    }
    job->search.check = check;
    TRY(read_codes(args, "--fail-code", &check->fail_codes, &check->fail_code_count));
    return read_codes(args, "--ignore-fail-code", &check->good_codes, &check->good_code_count);
}

static plumb_error *read_state(debugging *job, bool checked)
{
    const arguments *args = job->args;
    const char *both = args_text(args, "--state"),
               *save = both ? both : args_text(args, "--save-debug-replay");
    if (both && (args_has(args, "--load-debug-replay") || args_has(args, "--save-debug-replay")))
        return error_invalid(
            "--state both loads and saves; drop it, or the flags for a debug replay");
    job->search.load_state =
        both && access(both, F_OK) == 0 ? both : args_text(args, "--load-debug-replay");
    job->search.save_state = save ? save : "polygraphy_debug_replay.json";
    job->search.save_only_if_stopped = !save && !checked;
    if (save && !(job->search.load_state && path_same_file(save, job->search.load_state)))
        TRY(args_check_target(args, save));
    return NULL;
}

static plumb_error *read_model(debugging *job)
{
    arguments *args = job->args;
    plumb_search_options *search = &job->search;
    plumb_run_options run = {0};
    TRY(read_runners(args, args_offers(args, &compare_flags) ? NULL : "onnxrt:opt=none", &run));
    TRY(read_inputs(args, &run));
    if (args_offers(args, &compare_flags))
        TRY(read_judging(args, &run));
    if (args_offers(args, &external_data_flags))
        TRY(read_external_data(args, &job->saving));
    for (size_t i = 0; i < run.runners.count; i++)
        TRY(autoinstall_runtime(&args->pool, run.runners.items[i]));
    *search =
        (plumb_search_options){sizeof *search,  run.runners,       run.runner_options, run.inputs,
                               run.load_inputs, run.input_options, run.judge_options};
    return load_model_by_flags(args, args->operands.items[0], &job->model);
}

plumb_error *debug_begin(arguments *args, bool checked, debugging *out)
{
    size_t jobs = 0;
    *out = (debugging){args, .search = {sizeof out->search}, .saving = {sizeof out->saving}};
    TRY(list_reports(args, &out->reports));
    if (args->operands.count)
        TRY(read_model(out));
    if (checked)
        TRY(read_check(out));
    if (args_offers(args, &search_flags))
        TRY(read_state(out, checked));
    TRY(flag_count(args, "--jobs", 1, 4096, &jobs));
    out->search.jobs = (int)jobs;
    out->search.observer = &console_observer;
    out->search.stop = &stopped_by;
    catch_signals();
    return NULL;
}

plumb_error *debug_check_target(const debugging *job, const char *path)
{
    char folder[PATH_MAX];
    if (!path)
        return NULL;
    TRY(args_check_target(job->args, path));
    TRY(check_model_name(path));
    path_folder(path, folder);
    TRY(path_make_folders(folder));
    return file_check_writable(path);
}

plumb_error *debug_check_folder(const arguments *args, const char *folder)
{
    static const char *const names[] = {"model.onnx", "inputs.npz", "expected.npz"};
    char path[PATH_MAX + 16];
    if (!*folder || (access(folder, F_OK) == 0 && !path_is_folder(folder)))
        return error_invalid("-o takes a folder for the bug report, and '%s' is none", folder);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        snprintf(path, sizeof path, "%s/%s", folder, names[i]);
        TRY(args_check_target(args, path));
    }
    return NULL;
}

static void release_diagnosis(void *diagnosis)
{
    plumb_diagnosis_free(diagnosis);
}

plumb_error *debug_show(debugging *job, plumb_error *err)
{
    page out = console_page();
    restore_signals();
    TRY(job->model ? plumb_error_wrap(err, "%s", job->model->path) : err);
    TRY(arena_own(&job->args->pool, release_diagnosis, job->found));
    diagnosis_terminal(job->found, console_verbosity(), &out);
    return page_finish(&out, NULL);
}

plumb_error *debug_save_model(const debugging *job, const plumb_model *model, const char *path)
{
    if (!model || !path)
        return NULL;
    TRY(plumb_model_save(model, path, &job->saving));
    console_printf(TONE_INFO, "Saved %s", path);
    return NULL;
}

plumb_error *debug_save_faults(const debugging *job, const char *folder)
{
    if (folder && job->found->faults.count) {
        TRY(plumb_diagnosis_save_faults(job->found, folder));
        console_printf(TONE_INFO, "Saved the bug report to %s", folder);
    } else if (job->found->faults.count) {
        console_printf(TONE_INFO, "-o DIR writes a bug report that stands alone");
    }
    return NULL;
}

plumb_error *debug_end(debugging *job, int *exit_code)
{
    /* As a shell reports a signal. */
    *exit_code = job->found->stopped ? 128 + stopped_by : !job->found->passed;
    TRY(save_reports(job->args, job->reports, (report_source){.diagnosis = job->found},
                     *exit_code));
    console_verdict(job->found->passed);
    return NULL;
}

plumb_error *debug_read_until(const arguments *args, size_t *iterations, bool *good, bool *bad)
{
    const char *until = args_text(args, "--until");
    *good = until && ascii_strcasecmp(until, "good") == 0;
    *bad = until && ascii_strcasecmp(until, "bad") == 0;
    if (!until || *good || *bad)
        return NULL;
    TRY(plumb_error_wrap(flag_count(args, "--until", 0, 100000, iterations),
                         "--until takes good, bad or a number"));
    *iterations = MAX(*iterations, 1);
    return NULL;
}
