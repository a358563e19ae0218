#include <stdio.h>
#include <string.h>

#include "cli/args.h"

enum { TEXT_COLUMN = 34, WIDTH = 100 };

static void print_wrapped(const char *text, int column, int indent)
{
    while (*text) {
        int size = (int)strcspn(text, " ");
        if (column > indent && column + size >= WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", size, text);
        text += size + (text[size] == ' ');
    }
    putchar('\n');
}

static void print_flag(const flag *shown)
{
    size_t first = strcspn(shown->names, "|");
    const char *second = shown->names + first + (shown->names[first] == '|');
    int column = printf("  ");
    if (second[0] == '-' && second[1] != '-')
        column += printf("%.2s, ", second);
    column += printf("%.*s", (int)first, shown->names);
    if (shown->kind != TAKES_NONE)
        column += printf(flag_value_is_optional(shown) ? " [%s]%s" : " %s%s", shown->value,
                         flag_takes_several(shown) ? "..." : "");
    if (column >= TEXT_COLUMN - 1)
        column = printf("\n") - 1;
    printf("%*s", TEXT_COLUMN - column, "");
    print_wrapped(shown->help, TEXT_COLUMN, TEXT_COLUMN);
}

void print_command_help(const command *chosen)
{
    printf("Usage: plumb %s %s%s[FLAGS]\n\n", chosen->name, chosen->operands,
           *chosen->operands ? " " : "");
    print_wrapped(chosen->summary, 0, 0);
    printf("\nExamples:\n%s", chosen->examples);
    for (const flag_group *const *group = chosen->groups; *group && *group != &unlisted_groups;
         group++) {
        char title[256];
        if ((*group)->title && snprintf(title, sizeof title, "%s:", (*group)->title) > 0) {
            putchar('\n');
            print_wrapped(title, 0, 0);
        }
        for (const flag *f = (*group)->flags; f->names; f++)
            if (f->help && f->kind != REFUSED)
                print_flag(f);
    }
}
