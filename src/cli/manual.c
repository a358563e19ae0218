/* `plumb manual`: the man page, from the tables that the help and the parser read. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"

static const char *const exit_codes[][2] = {
    {"0", "It passed."},
    {"1", "It ran, and found a mismatch, an invalid model or an unmet constraint."},
    {"2", "It could not run. The reason is on the standard error stream, after `[!]`."},
    {"128+N", "The signal N stopped it."},
};

static const char *const variables[][2] = {
    {"PLUMB_ONNXRUNTIME, PLUMB_OPENVINO, PLUMB_TENSORFLOW", "The path of that runtime's library."},
    {"PLUMB_RUNTIME_PATH", "The prefixes in which runtimes are looked for, with colons between."},
    {"PLUMB_MODULE_PATH", "More folders of runtime and device modules, with colons between."},
    {"PLUMB_AUTOINSTALL_DEPS", "Any value but 0 installs a missing runtime on first use."},
    {"PLUMB_INSTALL_CMD", "The command that installs it. Default: pip."},
    {"PLUMB_ASK_BEFORE_INSTALL", "Any value makes Plumb ask first."},
    {"PLUMB_THREADS", "How many threads to use. Default: the cores that the process may use."},
    {"PLUMB_SIMD", "`portable` or `avx2` lowers the choice of vector kernels."},
    {"PLUMB_CUDA_PATH", "Where NVIDIA's libraries are looked for first."},
    {"PLUMB_KERNEL_CACHE", "Where compiled GPU kernels are kept."},
    {"PLUMB_PYTHON", "The interpreter for a user's scripts. Default: python3."},
    {"PLUMB_TOKEN", "The bearer token that a server asks for, and that a client sends."},
    {"NO_COLOR", "Any value turns colour off."},
};

/* So that a flag or a quote that is copied from the page works. Text in backticks is bold. */
static void print_text(const char *text, size_t size)
{
    static const char special[] = "\\-'\"^~";
    static const char *const escapes[] = {"\\e", "\\-", "\\(aq", "\\(dq", "\\(ha", "\\(ti"};
    bool bold = false;
    for (size_t i = 0; i < size; i++) {
        const char *found = strchr(special, text[i]);
        if (text[i] == '.' && (!i || text[i - 1] == '\n'))
            fputs("\\&", stdout);
        if (text[i] == '`')
            fputs((bold = !bold) ? "\\fB" : "\\fR", stdout);
        else if (found)
            fputs(escapes[found - special], stdout);
        else
            putchar(text[i]);
    }
}

static void print_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_text(text, strlen(text));
    fputs(after, stdout);
}

static void print_flag(const flag *f)
{
    fputs(".TP\n", stdout);
    for (const char *name = f->names; *name; name += *name == '|') {
        size_t size = strcspn(name, "|");
        fputs(name == f->names ? "\\fB" : ", \\fB", stdout);
        print_text(name, size);
        fputs("\\fR", stdout);
        name += size;
    }
    if (f->kind != TAKES_NONE)
        print_between(flag_value_is_optional(f) ? " [\\fI" : " \\fI", f->value,
                      flag_value_is_optional(f) ? "\\fR]" : "\\fR");
    print_between(flag_takes_several(f) ? "...\n" : "\n", f->help, "\n");
}

static void print_flags(const flag_group *group)
{
    for (const flag *f = group->flags; f->names; f++)
        if (f->help && f->kind != REFUSED)
            print_flag(f);
}

static plumb_error *print_command(arena *pool, const command *shown)
{
    if (shown->prepare)
        TRY(shown->prepare(pool));
    print_between(".SS \"plumb ", shown->name, "\"\n");
    print_between("\\fBplumb ", shown->name, "\\fR ");
    print_between("", shown->operands, *shown->operands ? " [FLAGS]\n" : "[FLAGS]\n");
    print_between(".PP\n", shown->summary, "\n");
    print_between(".PP\n.EX\n", shown->examples, ".EE\n");
    for (const flag_group *const *group = shown->groups; *group && *group != &unlisted_groups;
         group++) {
        if (*group == &log_flags)
            continue;
        if ((*group)->title)
            print_between(".PP\n", (*group)->title, ":\n");
        print_flags(*group);
    }
    return NULL;
}

static void print_terms(const char *title, const char *const terms[][2], size_t count)
{
    printf(".SH \"%s\"\n", title);
    for (size_t i = 0; i < count; i++) {
        print_between(".TP\n\\fB", terms[i][0], "\\fR\n");
        print_between("", terms[i][1], "\n");
    }
}

static plumb_error *manual(arguments *args, int *exit_code)
{
    (void)exit_code;
    /* With no date, so that every build gives the same page. */
    fputs(".TH PLUMB 1 \"\" \"Plumb " PLUMB_VERSION "\" \"User Commands\"\n"
          ".nr HY 0\n.ds AD l\n.nh\n.ad l\n"
          ".SH NAME\nplumb \\- check " WHAT_PLUMB_CHECKS "\n"
          ".SH SYNOPSIS\n\\fBplumb\\fR \\fICOMMAND\\fR [\\fIFILE\\fR...] [\\fIFLAGS\\fR]\n"
          ".br\n\\fBplumb \\-\\-help\\fR | \\fB\\-\\-version\\fR\n",
          stdout);
    print_between(".SH DESCRIPTION\n",
                  "Plumb takes an ONNX model to production, and shows at each step that it still "
                  "computes the same thing. Start with `plumb run model.onnx --onnxrt --openvino`. "
                  "A long flag may be cut to any start that no other has, and its value may follow "
                  "an equals sign. The commands are:",
                  "\n");
    for (size_t i = 0; i < command_count; i++) {
        print_between(".TP\n\\fB", commands[i]->name, "\\fR\n");
        print_text(commands[i]->summary, strcspn(commands[i]->summary, ".") + 1);
        putchar('\n');
    }
    fputs(".SH OPTIONS\nEvery command takes these.\n", stdout);
    print_flags(&log_flags);
    fputs(".SH COMMANDS\n", stdout);
    for (size_t i = 0; i < command_count; i++)
        TRY(print_command(&args->pool, commands[i]));
    print_terms("EXIT STATUS", exit_codes, COUNT_OF(exit_codes));
    print_terms("ENVIRONMENT", variables, COUNT_OF(variables));
    return NULL;
}

const command manual_command = {
    .name = "manual",
    .operands = "",
    .summary = "Print the man page, which has every command and its flags.",
    .groups = (const flag_group *const[]){&unlisted_groups, &log_flags, NULL},
    .examples = "  plumb manual | man -l -\n",
    .run = manual,
};
