#include "cli/args.h"

#include <assert.h>

#include "base/path.h"
#include "base/text.h"
#include "runner/spec.h"

typedef struct {
    name_list names;
    LIST(const flag *) flags;
} spellings;

static plumb_error *list_spellings(arguments *args, spellings *out)
{
    for (const flag_group *const *group = args->groups; *group; group++) {
        for (const flag *f = (*group)->flags; f->names; f++) {
            for (const char *rest = f->names; *rest; rest += *rest == '|') {
                const char *name = arena_text(&args->pool, rest, strcspn(rest, "|"));
                if (!name)
                    return error_no_memory();
                TRY(LIST_ADD(&args->pool, &out->names, name));
                TRY(LIST_ADD(&args->pool, &out->flags, f));
                rest += strlen(name);
            }
        }
    }
    return NULL;
}

/* By its whole name, or else by a start that only it has. */
static plumb_error *find_flag(arena *pool, const spellings *all, const char *word, size_t *out)
{
    name_list near = {0}, offered = {0};
    buffer text = {0};
    for (*out = 0; *out < all->names.count; ++*out)
        if (strcmp(all->names.items[*out], word) == 0)
            return NULL;
    for (size_t i = 0; i < all->names.count; i++) {
        if (all->flags.items[i]->kind != REFUSED)
            TRY(LIST_ADD(pool, &offered, all->names.items[i]));
        if (strncmp(all->names.items[i], word, strlen(word)) != 0 ||
            (near.count && all->flags.items[*out] == all->flags.items[i]))
            continue;
        TRY(LIST_ADD(pool, &near, all->names.items[ *out = i]));
    }
    if (near.count == 1)
        return NULL;
    const char *closest = text_closest(word, names_of(&offered));
    if (near.count) {
        buffer_printf(&text, "%s could be ", word);
        text_list(&text, names_of(&near), 6);
        buffer_puts(&text, "; write more of it");
    } else if (closest) {
        buffer_printf(&text, "there is no flag %s; did you mean %s?", word, closest);
    } else {
        buffer_printf(&text, "there is no flag %s; --help lists them", word);
    }
    return buffer_to_error(&text, PLUMB_INVALID);
}

static bool looks_like_flag(const char *word)
{
    long double number;
    return word[0] == '-' && word[1] && !text_to_number(word, &number);
}

/* Takes the flag's values from the front of `rest`. `attached` came in its own word, or is NULL. */
static plumb_error *add_use(arguments *args, const flag *used, const char *name,
                            const char *attached, plumb_names *rest)
{
    name_list values = {0};
    if (used->kind == REFUSED)
        return plumb_error_new(PLUMB_UNSUPPORTED, "%s %s", name, used->help);
    if (attached && used->kind == TAKES_NONE)
        return error_invalid("%s takes no value", name);
    if (attached)
        TRY(LIST_ADD(&args->pool, &values, attached));
    for (; used->kind == TAKES_REST && rest->count; rest->count--)
        TRY(LIST_ADD(&args->pool, &values, *rest->items++));
    bool several = flag_takes_several(used) && used->kind != TAKES_REST;
    size_t most = several ? SIZE_MAX : used->kind != TAKES_NONE;
    for (; !attached && values.count < most && rest->count && !looks_like_flag(*rest->items);
         rest->count--)
        TRY(LIST_ADD(&args->pool, &values, *rest->items++));
    if (!values.count && most && !flag_value_is_optional(used))
        return error_invalid("%s needs a value: %s", name, used->value);
    /* While the operand is still missing, a model at the end of a list is taken for it. */
    if (several && values.count > 1 && !args->operands.count &&
        (path_has_extension(values.items[values.count - 1], ".onnx") ||
         path_has_extension(values.items[values.count - 1], ".plumb")))
        TRY(LIST_ADD(&args->pool, &args->operands, values.items[--values.count]));
    return LIST_ADD(&args->pool, &args->uses, (flag_use){used, names_of(&values)});
}

static plumb_error *parse_long(arguments *args, const spellings *all, const char *word,
                               plumb_names *rest)
{
    const char *equals = strchr(word, '='),
               *name = arena_text(&args->pool, word, strcspn(word, "="));
    size_t found = 0;
    if (!name)
        return error_no_memory();
    TRY(find_flag(&args->pool, all, name, &found));
    return add_use(args, all->flags.items[found], all->names.items[found],
                   equals ? equals + 1 : NULL, rest);
}

/* Such as -vv, or -n5. */
static plumb_error *parse_short(arguments *args, const spellings *all, const char *word,
                                plumb_names *rest)
{
    for (const char *letter = word + 1; *letter; letter++) {
        size_t found = 0;
        while (found < all->names.count &&
               strcmp(all->names.items[found], (char[]){'-', *letter, 0}) != 0)
            found++;
        if (found == all->names.count)
            return error_invalid(word[2] ? "there is no flag %s; long flags start with two dashes"
                                         : "there is no flag %s; --help lists them",
                                 word);
        const flag *used = all->flags.items[found];
        const char *attached = letter[1] ? letter + 1 + (letter[1] == '=') : NULL;
        if (used->kind != TAKES_NONE)
            return add_use(args, used, all->names.items[found], attached, rest);
        TRY(add_use(args, used, all->names.items[found], NULL, rest));
    }
    return NULL;
}

plumb_error *args_parse(const flag_group *const *groups, plumb_names words, arguments *args)
{
    spellings all = {0};
    plumb_error *first = NULL;
    args->groups = groups;
    TRY(list_spellings(args, &all));
    assert(all.flags.items);
    for (bool flags_ended = false; words.count;) {
        const char *word = *words.items++;
        words.count--;
        plumb_error *err = NULL;
        if (flags_ended || !looks_like_flag(word))
            err = LIST_ADD(&args->pool, &args->operands, word);
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else
            err = (word[1] == '-' ? parse_long : parse_short)(args, &all, word, &words);
        first = error_first(first, err);
    }
    return first;
}

bool flag_is(const flag *candidate, const char *name)
{
    return strcspn(candidate->names, "|") == strlen(name) &&
           strncmp(candidate->names, name, strlen(name)) == 0;
}

bool flag_is_in(const flag *used, const flag_group *group)
{
    for (const flag *f = group->flags; f->names; f++)
        if (f == used)
            return true;
    return false;
}

/* A slip in a name would otherwise drop the user's flag without a word. */
static const flag *flag_named(const arguments *args, const char *name)
{
    for (const flag_group *const *group = args->groups; *group; group++)
        for (const flag *f = (*group)->flags; f->names; f++)
            if (flag_is(f, name))
                return f;
    assert(!"the command has no such flag");
    return NULL;
}

const flag_group unlisted_groups = {NULL, (const flag[]){{0}}};

bool args_offers(const arguments *args, const flag_group *group)
{
    for (const flag_group *const *own = args->groups; *own; own++)
        if (*own == group)
            return true;
    return false;
}

size_t args_count(const arguments *args, const char *name)
{
    const flag *wanted = flag_named(args, name);
    size_t count = 0;
    for (size_t i = 0; i < args->uses.count; i++)
        count += args->uses.items[i].flag == wanted;
    return count;
}

plumb_names args_values(const arguments *args, const char *name)
{
    const flag *wanted = flag_named(args, name);
    for (size_t i = args->uses.count; i-- > 0;)
        if (args->uses.items[i].flag == wanted)
            return args->uses.items[i].values;
    return (plumb_names){0};
}

const char *args_text(const arguments *args, const char *name)
{
    plumb_names values = args_values(args, name);
    return values.count ? values.items[values.count - 1] : NULL;
}

const char *args_any_of(arguments *args, const flag_group *group)
{
    for (size_t i = 0; i < args->uses.count; i++) {
        const flag *f = args->uses.items[i].flag;
        if (!flag_is_in(f, group))
            continue;
        const char *name = arena_text(&args->pool, f->names, strcspn(f->names, "|"));
        return name ? name : f->names;
    }
    return NULL;
}

void flag_use_text(buffer *out, const flag_use *use)
{
    buffer_printf(out, " %.*s", (int)strcspn(use->flag->names, "|"), use->flag->names);
    for (size_t i = 0; i < use->values.count; i++) {
        buffer_puts(out, looks_like_flag(use->values.items[i]) ? "=" : " ");
        text_shell_word(out, use->values.items[i]);
    }
}

/* The word may name the file by itself, or as a runner's model. */
static plumb_error *check_word(const char *word, const char *path)
{
    arena pool = {0};
    runner_spec spec = {0};
    plumb_error *err = strstr(word, "model=") ? spec_parse(&pool, word, &spec) : NULL;
    const char *model = spec_get(&spec, "model");
    bool same = path_same_file(path, word) || (model && path_same_file(path, model));
    arena_free(&pool);
    if (error_is_out_of_memory(err))
        return err;
    plumb_error_free(err); /* The word need not be a runner. */
    return same ? error_invalid(
                      "writing would replace %s, which this command also uses; name another file",
                      path)
                : NULL;
}

plumb_error *args_check_target(const arguments *args, const char *path)
{
    for (size_t i = 0; i <= args->uses.count; i++) {
        plumb_names words =
            i < args->uses.count ? args->uses.items[i].values : names_of(&args->operands);
        for (size_t k = 0; k < words.count; k++)
            TRY(words.items[k] == path ? NULL : check_word(words.items[k], path));
    }
    return NULL;
}
