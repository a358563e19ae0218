/* The line is read by the parser that will run it, so the two agree on what each word is. */
#include "cli/suggest.h"

#include "api/api.h"
#include "base/ascii.h"
#include "cli/commands.h"
#include "compare/criteria.h"
#include "runner/locate.h"

typedef struct {
    arena *pool;
    const char *typed;
    suggestions *out;
} completing;

static bool starts_with(const char *text, size_t size, const char *start)
{
    return size >= strlen(start) && strncmp(text, start, strlen(start)) == 0;
}

static plumb_error *offer(completing *c, const char *word, size_t size, const char *help)
{
    if (!starts_with(word, size, c->typed))
        return NULL;
    if (!(word = arena_text(c->pool, word, size)))
        return error_no_memory();
    for (size_t i = 0; i < c->out->words.count; i++)
        if (strcmp(c->out->words.items[i].word, word) == 0)
            return NULL;
    return LIST_ADD(c->pool, &c->out->words, (suggestion){word, help});
}

static plumb_error *offer_names(completing *c, plumb_names names)
{
    for (size_t i = 0; i < names.count; i++)
        TRY(offer(c, names.items[i], strlen(names.items[i]), NULL));
    return NULL;
}

static plumb_error *offer_runners(completing *c, bool built_in)
{
    name_list names = {0};
    for (size_t i = 0; built_in && i < built_in_runners.count; i++)
        TRY(LIST_ADD(c->pool, &names, built_in_runners.kinds[i].name));
    TRY(modules_list(c->pool, &names));
    TRY(devices_list(c->pool, &names));
    return offer_names(c, names_of(&names));
}

static bool holds_any(const char *text, size_t size, const char *const *words)
{
    while (*words && !memmem(text, size, *words, strlen(*words)))
        words++;
    return *words;
}

/* A value's text in the help says what it is. It has alternatives between bars: a word in lower
 * case stands for itself, and one in capitals for a kind of thing. */
static plumb_error *offer_values(completing *c, const char *kinds, bool is_operand)
{
    static const char *const folders[] = {"DIR", "FOLDER", "REPOSITORY", NULL};
    static const char *const files[] = {"FILE",   "PATH",   "LIBRARY", "MODEL",
                                        "ENGINE", "REPLAY", "COMMAND", NULL};
    for (const char *kind = kinds; *kind && *kind != ' '; kind += *kind == '|') {
        size_t size = strcspn(kind, "| ");
        if (holds_any(kind, size, files))
            c->out->paths = PATHS_FILES;
        else if (holds_any(kind, size, folders))
            c->out->paths = MAX(c->out->paths, PATHS_FOLDERS);
        else if (holds_any(kind, size, (const char *[]){"RUNNER", "NAME[:KEY=", NULL}))
            TRY(offer_runners(c, !is_operand));
        else if (holds_any(kind, size, (const char *[]){"STAT", NULL}))
            TRY(offer_names(c, stat_names()));
        else if (ascii_islower(*kind) && !memchr(kind, ':', size))
            TRY(offer(c, kind, size, NULL));
        kind += size;
    }
    return NULL;
}

/* A flag's other spellings come up only when no usual one fits. */
static plumb_error *offer_flags(completing *c, const command *chosen, bool other_spellings)
{
    for (const flag_group *const *group = chosen->groups; *group; group++) {
        for (const flag *f = (*group)->flags; f->names; f++) {
            for (const char *name = f->names; *name && f->kind != REFUSED; name += *name == '|') {
                size_t size = strcspn(name, "|");
                if (name == f->names || other_spellings)
                    TRY(offer(c, name, size, f->help));
                name += size;
            }
        }
    }
    return c->out->words.count || other_spellings ? NULL : offer_flags(c, chosen, true);
}

/* `group` is the first word of a name of two, or NULL. */
static plumb_error *offer_commands(completing *c, const char *group)
{
    if (!group && *c->typed == '-')
        return offer_names(c, (plumb_names){(const char *[]){"--help", "--version"}, 2});
    for (size_t i = 0; i < command_count; i++) {
        const char *name = commands[i]->name;
        size_t first = strcspn(name, " ");
        if (!group)
            TRY(offer(c, name, first, name[first] ? NULL : commands[i]->summary));
        else if (name[first] && strlen(group) == first && starts_with(name, first, group))
            TRY(offer(c, name + first + 1, strlen(name + first + 1), commands[i]->summary));
    }
    return NULL;
}

static plumb_error *offer_arguments(completing *c, const command *chosen, const arguments *args)
{
    const flag_use *last = args->uses.count ? &args->uses.items[args->uses.count - 1] : NULL;
    const char *value =
        last && last->values.count ? last->values.items[last->values.count - 1] : NULL;
    const char *equals = *c->typed == '-' ? strchr(c->typed, '=') : NULL;
    bool is_operand =
        args->operands.count && args->operands.items[args->operands.count - 1] == c->typed;
    /* A lone dash is a value to the parser, and here the start of a flag. */
    if (value && last->flag->kind != TAKES_REST && strcmp(c->typed, "-") == 0)
        value = NULL;
    if (value && (value == c->typed || (equals && value == equals + 1))) {
        c->typed = value;
        TRY(offer_values(c, last->flag->value ? last->flag->value : "", false));
        /* A list of values may end in the model. */
        if (last->values.count > 1 && !args->operands.count && !c->out->words.count)
            return offer_values(c, chosen->operands, true);
        return NULL;
    }
    if (is_operand && *c->typed != '-' && args->operands.count <= chosen->most_operands)
        return offer_values(c, chosen->operands, true);
    return offer_flags(c, chosen, false);
}

plumb_error *suggest(arena *pool, plumb_names words, suggestions *out)
{
    completing c = {pool, words.count ? words.items[words.count - 1] : "", out};
    plumb_names before = {words.items, MAX(words.count, 1) - 1};
    const command *chosen = command_take(&before);
    if (!chosen)
        return before.count > 1 ? NULL : offer_commands(&c, before.count ? before.items[0] : NULL);
    arguments args = {0};
    before.count++;
    /* A line that is being typed is seldom right yet. */
    plumb_error_free(command_parse(chosen, before, &args));
    plumb_error *err = offer_arguments(&c, chosen, &args);
    arena_free(&args.pool);
    return err;
}
