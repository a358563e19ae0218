/* The command line's flags, described by tables and read by Polygraphy's rules. */
#ifndef CLI_ARGS_H
#define CLI_ARGS_H

#include "base/arena.h"

#include "base/buffer.h"

enum { EXIT_COULD_NOT_RUN = 2 };

typedef enum {
    TAKES_NONE,
    TAKES_ONE,
    TAKES_MAYBE_ONE,
    TAKES_ONE_EACH,  /* Every use counts. Of the others, only the last does. */
    TAKES_SOME,      /* Every word up to the next flag, and at least one. */
    TAKES_SOME_EACH, /* The same, and every use counts. */
    TAKES_ANY,       /* Every word up to the next flag, or none. */
    TAKES_REST,      /* Every word that follows, flags too. */
    REFUSED,         /* Known, and not offered. */
} flag_kind;

typedef struct {
    const char *names; /* With bars between. The code asks for a flag by the first. */
    flag_kind kind;
    const char *value; /* For the help, and for completing: see cli/suggest.c. */
    const char *help;  /* NULL hides the flag. For one that is refused, why and what to do. */
} flag;

typedef struct {
    const char *title;
    const flag *flags; /* Ends with {0}. */
} flag_group;

/* In a command's list: the help leaves out the groups after this one. */
extern const flag_group unlisted_groups;

typedef struct {
    const flag *flag;
    plumb_names values;
} flag_use;

typedef struct {
    arena pool;          /* For whatever the command needs until it ends. */
    const char *command; /* Its name. */
    const flag_group *const *groups;
    LIST(flag_use) uses; /* In the order given. */
    name_list operands;
} arguments;

typedef struct {
    const char *name; /* Such as "inspect model". */
    const char *operands;
    size_t least_operands, most_operands;
    const char *summary;
    const flag_group *const *groups; /* Ends with NULL. */
    const char *examples;
    /* Sets *exit_code only if it is not to be 0. */
    plumb_error *(*run)(arguments *args, int *exit_code);
    /* Fills in the flags that come from the library's tables. May be NULL. */
    plumb_error *(*prepare)(arena *pool);
} command;

/* Fills `args`, which starts as {0}. After an error it still holds all that could be read. */
plumb_error *args_parse(const flag_group *const *groups, plumb_names words, arguments *args);

bool flag_is(const flag *candidate, const char *name);
bool flag_is_in(const flag *used, const flag_group *group);
/* Whether the command has the group at all. */
bool args_offers(const arguments *args, const flag_group *group);
size_t args_count(const arguments *args, const char *name);
/* Those of the flag's last use, or none. */
plumb_names args_values(const arguments *args, const char *name);
/* Its last value, or NULL. */
const char *args_text(const arguments *args, const char *name);
/* The first name of a flag of the group that was used, or NULL. */
const char *args_any_of(arguments *args, const flag_group *group);
/* Adds a space, the flag and its values, as a shell and then args_parse will read them back. */
void flag_use_text(buffer *out, const flag_use *use);

/* Refuses a file to be written that the command line also names for something else. */
plumb_error *args_check_target(const arguments *args, const char *path);

static inline bool args_has(const arguments *args, const char *name)
{
    return args_count(args, name) > 0;
}

static inline bool flag_value_is_optional(const flag *f)
{
    return f->kind == TAKES_MAYBE_ONE || f->kind == TAKES_ANY;
}

static inline bool flag_takes_several(const flag *f)
{
    return f->kind >= TAKES_SOME && f->kind <= TAKES_REST;
}

void print_command_help(const command *chosen);

#endif
