/* `plumb completion`. A shell's script knows no command or flag: it asks the program each time. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/suggest.h"
#include "cli/values.h"

static const char bash_script[] =
    "# Completions of plumb for bash.\n"
    "_plumb() {\n"
    "    local words=() lines=() i\n"
    "    # Bash also splits words at = and :, and only the cursor's part of the last one counts.\n"
    "    for ((i = 1; i <= COMP_CWORD; i++)); do\n"
    "        local word=${COMP_WORDS[i]}\n"
    "        ((i == COMP_CWORD)) && [[ $word != [=:] ]] && word=$2\n"
    "        if ((i > 1)) && [[ $word == [=:] || ${COMP_WORDS[i - 1]} == [=:] ]]; then\n"
    "            words[-1]+=$word\n"
    "        else\n"
    "            words+=(\"$word\")\n"
    "        fi\n"
    "    done\n"
    "    mapfile -t lines < <(\"${1/#\\~/$HOME}\" completion --words \"${words[@]}\" 2>/dev/null)\n"
    "    lines=(\"${lines[@]%%$'\\t'*}\")\n"
    "    COMPREPLY=(\"${lines[@]:1}\")\n"
    "    case ${lines[0]-} in\n"
    "    files) compopt -o default ;;\n"
    "    folders) compopt -o dirnames ;;\n"
    "    esac\n"
    "}\n"
    "complete -F _plumb plumb\n";

static const char zsh_script[] =
    "#compdef plumb\n"
    "_plumb() {\n"
    "    local -a lines offered\n"
    "    local found=1\n"
    "    lines=(\"${(@f)$(${~words[1]} completion --words \"${(@Q)words[2,CURRENT-1]}\" \\\n"
    "        \"${(Q)PREFIX}\" 2>/dev/null)}\")\n"
    "    offered=(\"${(@)${(@)lines[2,-1]//:/\\\\:}/$'\\t'/:}\")\n"
    "    compset -P 1 '--*='\n"
    "    ((${#offered})) && _describe plumb offered && found=0\n"
    "    case $lines[1] in\n"
    "    files) _files && found=0 ;;\n"
    "    folders) _files -/ && found=0 ;;\n"
    "    esac\n"
    "    return found\n"
    "}\n"
    "if [[ $zsh_eval_context[-1] == loadautofunc ]]; then\n"
    "    _plumb \"$@\"\n"
    "else\n"
    "    compdef _plumb plumb\n"
    "fi\n";

static const char fish_script[] =
    "# Completions of plumb for fish.\n"
    "function __plumb_complete\n"
    "    set -l words (commandline -opc)\n"
    "    set -l typed (commandline -ct)\n"
    "    set -l program (string replace -r '^~' $HOME -- $words[1])\n"
    "    type -q $program; or return\n"
    "    set -l lines ($program completion --words $words[2..] \"$typed\" 2>/dev/null)\n"
    "    set -l flag (string match -r -- '^--[^=]*=' \"$typed\")\n"
    "    set -l value (string replace -r -- '^--[^=]*=' '' \"$typed\")\n"
    "    set -l offered $lines[2..]\n"
    "    switch \"$lines[1]\"\n"
    "        case files\n"
    "            set -a offered (__fish_complete_path \"$value\")\n"
    "        case folders\n"
    "            set -a offered (__fish_complete_directories \"$value\" '')\n"
    "    end\n"
    "    string join -- \\n \"$flag\"$offered\n"
    "end\n"
    "complete -c plumb -f -a '(__plumb_complete)'\n";

static const flag_group asking_flags = {
    "For the scripts",
    (const flag[]){
        {"--words", TAKES_REST, "WORD",
         "List what the last of these words may become. The first line is none, files or folders."},
        {0},
    },
};

static int first_sentence(const char *text)
{
    const char *end = strstr(text, ". ");
    size_t size = end ? (size_t)(end - text) : strlen(text);
    return (int)(size - (!end && size && strchr(".,", text[size - 1])));
}

static plumb_error *print_suggestions(arguments *args)
{
    static const char *const paths[] = {"none", "folders", "files"};
    suggestions found = {0};
    TRY(suggest(&args->pool, args_values(args, "--words"), &found));
    puts(paths[found.paths]);
    for (size_t i = 0; i < found.words.count; i++) {
        const suggestion *s = &found.words.items[i];
        /* A module's name is a file's, and bash puts a suggestion on the line unquoted. */
        if (s->word[strspn(s->word,
                           "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")])
            continue;
        if (s->help)
            printf("%s\t%.*s\n", s->word, first_sentence(s->help), s->help);
        else
            puts(s->word);
    }
    return NULL;
}

static plumb_error *completion(arguments *args, int *exit_code)
{
    static const char *const scripts[] = {bash_script, zsh_script, fish_script};
    size_t shell;
    (void)exit_code;
    if (args_has(args, "--words"))
        return print_suggestions(args);
    if (!args->operands.count)
        return error_invalid("name a shell: plumb completion bash, zsh or fish");
    TRY(parse_choice(args->operands.items[0], CHOICES("bash", "zsh", "fish"), &shell));
    fputs(scripts[shell], stdout);
    return NULL;
}

const command completion_command = {
    .name = "completion",
    .operands = "bash|zsh|fish",
    .most_operands = 1,
    .summary = "Print the script with which a shell completes commands, flags and their values.",
    .groups = (const flag_group *const[]){&asking_flags, &unlisted_groups, &log_flags, NULL},
    .examples = "  source <(plumb completion bash)    # in ~/.bashrc\n"
                "  source <(plumb completion zsh)     # in ~/.zshrc, after compinit\n"
                "  plumb completion fish > ~/.config/fish/completions/plumb.fish\n",
    .run = completion,
};
