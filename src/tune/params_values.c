/* The kinds of value that the keys have, and going through a table of keys. */
#include <math.h>

#include "base/ascii.h"
#include "base/text.h"
#include "measure/interval.h"
#include "pipe/config.h"
#include "tune/params_reader.h"

enum { MOST_KEYS = 1024, LARGEST_WHOLE = 1000000000 };

bool keys_match(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, "-_");
        b += strspn(b, "-_");
        if (!*a || ascii_tolower((unsigned char)*a) != ascii_tolower((unsigned char)*b))
            return !*a && !*b;
    }
}

plumb_error *key_find(arena *pool, const params_key *table, const char *name,
                      const params_key **out)
{
    name_list known = {0};
    for (*out = table; (*out)->name; ++*out)
        if (keys_match((*out)->name, name))
            return NULL;
    for (; table->name; table++)
        TRY(LIST_ADD(pool, &known, table->name));
    return error_unknown_name("key", name, names_of(&known));
}

plumb_error *params_warn(params_reader *r, const char *key, const char *why)
{
    name_list *warnings = &r->params.warnings;
    const char *text = arena_printf(r->pool, "%s has no effect: %s", key, why);
    for (size_t i = 0; text && i < warnings->count; i++)
        if (strcmp(warnings->items[i], text) == 0)
            return NULL;
    return text ? LIST_ADD(r->pool, warnings, text) : error_no_memory();
}

plumb_error *key_apply(params_reader *r, const params_key *key, const json *value, void *target)
{
    bool asks = value->first || value->text.size;
    if (value->type == JSON_NULL)
        return key->value_kind == VALUE_MAPPING || !key->read
                   ? NULL
                   : error_invalid("%s has no value; give it one, or remove it", key->name);
    if (key->read)
        return plumb_error_wrap(key->read(r, value, (char *)target + key->offset), "%s", key->name);
    if (key->value_kind == VALUE_BOOLEAN)
        TRY(plumb_error_wrap(read_boolean(r, value, &asks), "%s", key->name));
    if (!asks)
        return NULL;
    return key->effect == KEY_IGNORED
               ? params_warn(r, key->name, key->why)
               : plumb_error_new(PLUMB_UNSUPPORTED, "%s is not offered: %s", key->name, key->why);
}

plumb_error *mapping_check(const json *value, const char *example)
{
    if (value->type != JSON_OBJECT && value->type != JSON_NULL)
        return error_invalid("it must be a mapping, such as %s", example);
    if (value->count > MOST_KEYS)
        return error_invalid("it can have up to %d keys", MOST_KEYS);
    for (const json *member = value->first; member; member = member->next)
        for (const json *later = member->next; later; later = later->next)
            if (keys_match(member->key, later->key))
                return error_invalid("%s is given twice; remove one", member->key);
    return NULL;
}

plumb_error *keys_apply(params_reader *r, const params_key *table, const json *mapping,
                        void *target)
{
    const char *example = arena_printf(r->pool, "{%s: ...}", table->name);
    TRY(example ? mapping_check(mapping, example) : error_no_memory());
    for (const json *member = mapping->first; member; member = member->next) {
        const params_key *key;
        TRY(key_find(r->pool, table, member->key, &key));
        TRY(key_apply(r, key, member, target));
    }
    return NULL;
}

plumb_error *read_text(params_reader *r, const json *value, void *field)
{
    (void)r;
    *(const char **)field = value->text.size ? (const char *)value->text.data : "";
    if (value->type == JSON_ARRAY || value->type == JSON_OBJECT)
        return error_invalid("it must be one value, and not a list or a mapping");
    return value->text.size ? NULL : error_invalid("it is empty");
}

plumb_error *choice_read(params_reader *r, const json *value, const char *const *words, size_t *out)
{
    const char *text;
    TRY(read_text(r, value, (void *)&text));
    for (*out = 0; words[*out]; ++*out)
        if (keys_match(words[*out], text))
            return NULL;
    return error_unknown_name("value", text, (plumb_names){words, *out});
}

/* Model Analyzer reads YAML 1.1, which has all of these. */
plumb_error *read_boolean(params_reader *r, const json *value, void *field)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    size_t choice;
    TRY(choice_read(r, value, words, &choice));
    *(bool *)field = choice % 2;
    return NULL;
}

plumb_error *read_number(params_reader *r, const json *value, void *field)
{
    const char *text;
    long double number;
    TRY(read_text(r, value, (void *)&text));
    if (!text_to_number(text, &number) || !(fabsl(number) < 1e300))
        return error_invalid("'%.80s' is not a number", text);
    *(double *)field = (double)number;
    return NULL;
}

static plumb_error *check_positive(double number)
{
    return number > 0 ? NULL : error_invalid("it must be above 0");
}

static plumb_error *check_whole(double number, int least)
{
    return number >= least && number <= LARGEST_WHOLE && number == trunc(number)
               ? NULL
               : error_invalid("it must be a whole number from %d to %d", least, LARGEST_WHOLE);
}

plumb_error *read_positive(params_reader *r, const json *value, void *field)
{
    TRY(read_number(r, value, field));
    return check_positive(*(double *)field);
}

plumb_error *read_whole(params_reader *r, const json *value, void *field)
{
    TRY(read_number(r, value, field));
    return check_whole(*(double *)field, 1);
}

plumb_error *read_count(params_reader *r, const json *value, void *field)
{
    double number;
    TRY(read_number(r, value, &number));
    TRY(check_whole(number, 0));
    *(size_t *)field = (size_t)number;
    return NULL;
}

plumb_error *read_tag(params_reader *r, const json *value, void *field)
{
    const char *tag;
    TRY(read_text(r, value, (void *)&tag));
    return plumb_record_type_find(tag, field);
}

plumb_error *read_names(params_reader *r, const json *value, void *field)
{
    name_list *names = field;
    const char *text;
    *names = (name_list){0};
    if (value->type != JSON_ARRAY) {
        TRY(read_text(r, value, (void *)&text));
        TRY(setting_split(r->pool, text, ',', names));
    }
    for (const json *item = value->first; item; item = item->next) {
        TRY(read_text(r, item, (void *)&text));
        TRY(LIST_ADD(r->pool, names, text));
    }
    for (size_t i = 0; i < names->count; i++)
        if (!*names->items[i])
            return error_invalid("it has a comma too many");
    return names->count > MOST_LEVELS ? error_invalid("it can list up to %d", MOST_LEVELS) : NULL;
}

static plumb_error *add_named(params_reader *r, const json *value, tree_list *out)
{
    name_list names = {0};
    json *members;
    if (value->type != JSON_OBJECT)
        TRY(read_names(r, value, &names));
    TRY(ARENA_NEW(r->pool, members, names.count));
    for (size_t i = 0; i < names.count; i++) {
        members[i].key = names.items[i];
        TRY(LIST_ADD(r->pool, out, &members[i]));
    }
    for (json *member = names.count ? NULL : value->first; member; member = member->next)
        TRY(LIST_ADD(r->pool, out, member));
    return out->count > MOST_KEYS ? error_invalid("it can name up to %d", MOST_KEYS) : NULL;
}

plumb_error *named_read(params_reader *r, const json *value, tree_list *out)
{
    *out = (tree_list){0};
    if (value->type != JSON_ARRAY)
        TRY(add_named(r, value, out));
    else
        for (const json *item = value->first; item; item = item->next)
            TRY(add_named(r, item, out));
    for (size_t i = 0; i < out->count; i++)
        for (size_t k = 0; k < i; k++)
            if (strcmp(out->items[i]->key, out->items[k]->key) == 0)
                return error_invalid("it names '%s' twice", out->items[i]->key);
    return NULL;
}

typedef struct {
    double start, stop, step;
} number_range;

static plumb_error *read_range(params_reader *r, const json *value, level_list *out)
{
    static const params_key keys[] = {
        ACTS(number_range, "start", start, read_number),
        ACTS(number_range, "stop", stop, read_number),
        ACTS(number_range, "step", step, read_positive),
        {0},
    };
    number_range range = {NAN, NAN, 1};
    TRY(keys_apply(r, keys, value, &range));
    if (!(range.start <= range.stop))
        return error_invalid("a range needs a start, and a stop that is no lower");
    /* A step such as 0.1 must still reach the stop. */
    double steps = floor((range.stop - range.start) / range.step + 1e-9);
    if (steps >= MOST_LEVELS)
        return error_invalid("a range can have up to %d numbers; take a larger step", MOST_LEVELS);
    for (int i = 0; i <= (int)steps; i++)
        TRY(LIST_ADD(r->pool, out, fmin(range.start + i * range.step, range.stop)));
    return NULL;
}

plumb_error *numbers_read(params_reader *r, const json *value, level_list *out)
{
    name_list words;
    *out = (level_list){0};
    if (value->type == JSON_OBJECT)
        return read_range(r, value, out);
    TRY(read_names(r, value, &words));
    for (size_t i = 0; i < words.count; i++) {
        json word = tree_string(words.items[i]);
        double number;
        TRY(read_number(r, &word, &number));
        TRY(LIST_ADD(r->pool, out, number));
    }
    return NULL;
}

plumb_error *read_levels(params_reader *r, const json *value, void *field)
{
    level_list *levels = field;
    size_t kept = 0;
    TRY(numbers_read(r, value, levels));
    if (levels->count)
        doubles_sort(levels->items, levels->count);
    for (size_t i = 0; i < levels->count; i++)
        if (!kept || levels->items[i] != levels->items[kept - 1])
            levels->items[kept++] = levels->items[i];
    levels->count = kept;
    return kept ? check_positive(levels->items[0]) : NULL;
}

plumb_error *read_wholes(params_reader *r, const json *value, void *field)
{
    const level_list *levels = field;
    TRY(read_levels(r, value, field));
    for (size_t i = 0; i < levels->count; i++)
        TRY(check_whole(levels->items[i], 1));
    return NULL;
}
