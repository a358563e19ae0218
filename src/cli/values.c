#include "cli/values.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/ascii.h"
#include "base/text.h"

plumb_error *parse_named(arena *pool, const char *word, named_value *out)
{
    const char *colon = strrchr(word, ':');
    *out = (named_value){NULL, colon ? colon + 1 : word};
    if (colon && colon > word && !(out->name = arena_text(pool, word, (size_t)(colon - word))))
        return error_no_memory();
    return NULL;
}

plumb_error *parse_number(const char *text, long double *out)
{
    if (!text_to_number(text, out) || isnan(*out))
        return error_invalid("'%s' is not a number", text);
    return NULL;
}

plumb_error *flag_number(const arguments *args, const char *name, long double *out)
{
    const char *text = args_text(args, name);
    return text ? plumb_error_wrap(parse_number(text, out), "%s", name) : NULL;
}

plumb_error *flag_choice(const arguments *args, const char *name, plumb_names choices, size_t *out)
{
    const char *text = args_text(args, name);
    return text ? plumb_error_wrap(parse_choice(text, choices, out), "%s", name) : NULL;
}

plumb_error *flag_count(const arguments *args, const char *name, size_t least, size_t most,
                        size_t *out)
{
    const char *text = args_text(args, name);
    long double value;
    if (!text)
        return NULL;
    if (!text_to_number(text, &value) || !(value >= least && value <= most) ||
        value != floorl(value))
        return error_invalid("%s takes a whole number from %zu to %zu, not '%s'", name, least, most,
                             text);
    *out = (size_t)value;
    return NULL;
}

plumb_error *parse_bytes(const char *text, size_t *out)
{
    static const char units[] = "KMG";
    char digits[64];
    size_t size = strlen(text);
    const char *unit = size ? strchr(units, ascii_toupper((unsigned char)text[size - 1])) : NULL;
    long double value;
    snprintf(digits, sizeof digits, "%.*s", (int)(size - (unit != NULL)), text);
    if (!text_to_number(digits, &value) || !(value >= 0 && value < 0x1p33 * (unit ? 1 : 0x1p30)))
        return error_invalid("'%s' is not a number of bytes, such as 4096, 16e6 or 64M", text);
    *out = (size_t)(unit ? ldexpl(value, 10 * (int)(unit - units + 1)) : value);
    return NULL;
}

static plumb_error *split(arena *pool, const char *text, size_t size, const char *separator,
                          name_list *out)
{
    char *rest = arena_text(pool, text, size);
    if (!rest)
        return error_no_memory();
    /* Nothing after the last separator is no item, as in Python's [3,]. */
    while (rest && rest[strspn(rest, " ")])
        TRY(LIST_ADD(pool, out, strsep(&rest, separator)));
    return NULL;
}

static bool is_bracketed(const char *text)
{
    size_t size = strlen(text);
    return size >= 2 && text[0] == '[' && text[size - 1] == ']';
}

static bool is_old_shape(const char *text)
{
    return *text && !text[strspn(text, "0123456789x-")];
}

static plumb_error *parse_dims(arena *pool, const name_list *items, plumb_input_shape *out)
{
    int64_t *dims;
    if (items->count > PLUMB_MAX_RANK)
        return error_invalid("a rank of %zu is past the limit of %d", items->count, PLUMB_MAX_RANK);
    TRY(ARENA_NEW(pool, dims, items->count));
    for (size_t i = 0; i < items->count; i++) {
        const char *item = items->items[i] + strspn(items->items[i], " ");
        long double size = -1;
        bool number = text_to_number(item, &size);
        if (number ? size != floorl(size) || fabsl(size) > 0x1p62
                   : !*item || isdigit((unsigned char)*item))
            return error_invalid("'%s' is not a size; write a shape as NAME:[1,3,224,224]", item);
        dims[i] = number ? (int64_t)size : -1;
    }
    out->rank = (int)items->count;
    out->dims = dims;
    return NULL;
}

plumb_error *parse_shape(arena *pool, const char *word, plumb_input_shape *out)
{
    const char *comma = strrchr(word, ',');
    name_list items = {0};
    named_value named;
    TRY(parse_named(pool, word, &named));
    if (is_bracketed(named.value)) {
        TRY(split(pool, named.value + 1, strlen(named.value) - 2, ",", &items));
    } else if (comma && is_old_shape(comma + 1)) {
        if (!(named.name = arena_text(pool, word, (size_t)(comma - word))))
            return error_no_memory();
        TRY(split(pool, comma + 1, strlen(comma + 1), "x", &items));
    } else {
        return error_invalid(
            "'%s' is not a shape; write NAME:[1,3,224,224], with no spaces and no type", word);
    }
    out->name = named.name;
    return parse_dims(pool, &items, out);
}

/* The last field, after a colon or in the older form a comma. NULL if there is none. */
static char *last_field(char *text)
{
    char *end = text + strlen(text);
    bool bracketed = end > text && end[-1] == ']';
    while (end > text && (bracketed ? end[-1] != ':' : !strchr(":,", end[-1])))
        end--;
    return end > text ? end : NULL;
}

static plumb_error *read_spec_shape(arena *pool, const char *field, plumb_tensor_spec *out)
{
    bool bracketed = is_bracketed(field);
    plumb_input_shape shape;
    name_list items = {0};
    TRY(split(pool, field + bracketed, strlen(field) - (bracketed ? 2 : 0), bracketed ? "," : "x",
              &items));
    TRY(parse_dims(pool, &items, &shape));
    for (size_t i = 0; i < items.count; i++) {
        const char *item = items.items[i] + strspn(items.items[i], " '\"");
        items.items[i] =
            *item == '-' || *item == '?' ? NULL : arena_text(pool, item, strcspn(item, "'\""));
    }
    *out = (plumb_tensor_spec){out->name, out->dtype, true, shape.rank, shape.dims, items.items};
    return NULL;
}

plumb_error *parse_spec(arena *pool, const char *word, bool with_shape, plumb_tensor_spec *out)
{
    char *name = arena_string(pool, word), *field = name ? last_field(name) : NULL;
    *out = (plumb_tensor_spec){name};
    if (!name)
        return error_no_memory();
    if (field) {
        plumb_error *err =
            ascii_strcasecmp(field, "auto") == 0 ? NULL : plumb_dtype_parse(field, &out->dtype);
        /* After a shape, only a type can come. */
        if (err && field - name > 1 && field[-2] == ']' && with_shape && !is_bracketed(field))
            return err;
        if (!err)
            field[-1] = 0;
        plumb_error_free(err);
    }
    field = with_shape ? last_field(name) : NULL;
    bool automatic = field && ascii_strcasecmp(field, "auto") == 0;
    if (!field || !(automatic || is_bracketed(field) || (field[-1] == ',' && is_old_shape(field))))
        return NULL;
    field[-1] = 0;
    out->name = *name ? name : NULL;
    return automatic ? NULL : read_spec_shape(pool, field, out);
}

plumb_error *parse_range(arena *pool, const char *word, plumb_input_range *out)
{
    name_list items = {0};
    named_value named;
    TRY(parse_named(pool, word, &named));
    if (is_bracketed(named.value))
        TRY(split(pool, named.value + 1, strlen(named.value) - 2, ",", &items));
    if (items.count != 2)
        return error_invalid(
            "'%s' is not a range; write [LOW,HIGH] or NAME:[LOW,HIGH], with no spaces", word);
    out->name = named.name;
    TRY(parse_number(items.items[0], &out->low));
    return parse_number(items.items[1], &out->high);
}

plumb_error *parse_choice(const char *word, plumb_names choices, size_t *out)
{
    buffer text = {0};
    for (*out = 0; *out < choices.count; ++*out)
        if (ascii_strcasecmp(word, choices.items[*out]) == 0)
            return NULL;
    buffer_printf(&text, "'%s' is not one of ", word);
    for (size_t i = 0; i < choices.count; i++)
        buffer_printf(&text, "%s%s", i ? ", " : "", choices.items[i]);
    return buffer_to_error(&text, PLUMB_INVALID);
}
