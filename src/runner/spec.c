#include "runner/spec.h"
#include "base/ascii.h"

#include <stdlib.h>

/* Ends the piece at `text` and unescapes it. Returns the next one, or NULL. */
static char *cut_piece(char *text)
{
    char *to = text;
    for (; *text && *text != ','; text++) {
        text += *text == '\\' && (text[1] == ',' || text[1] == '\\');
        *to++ = *text;
    }
    char *next = *text ? text + 1 : NULL;
    *to = 0;
    return next;
}

plumb_error *spec_parse(arena *pool, const char *text, runner_spec *out)
{
    char *name = arena_string(pool, text);
    if (!name)
        return error_no_memory();
    *out = (runner_spec){name};
    char *piece = strchr(name, ':');
    if (piece)
        *piece++ = 0;
    for (char *c = name; *c; c++)
        *c = (char)ascii_tolower((unsigned char)*c);
    for (char *next; piece && *piece; piece = next) {
        next = cut_piece(piece);
        char *equals = strchr(piece, '=');
        if (!equals || equals == piece)
            return error_invalid(
                "in the runner '%s', '%s' is not key=value; write a comma inside a value as \\,",
                text, piece);
        *equals = 0;
        TRY(LIST_ADD(pool, &out->options, (plumb_option){piece, equals + 1}));
    }
    return NULL;
}

const char *spec_take(runner_spec *spec, const char *key)
{
    const char *value = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < spec->options.count; i++) {
        if (strcmp(spec->options.items[i].key, key) == 0)
            value = spec->options.items[i].value;
        else
            spec->options.items[kept++] = spec->options.items[i];
    }
    spec->options.count = kept;
    return value;
}

plumb_error *spec_take_number(runner_spec *spec, const char *key, int lowest, int *out)
{
    const char *text = spec_take(spec, key);
    char *end;
    if (!text)
        return NULL;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < lowest || value > 4096)
        return error_invalid("%s=%s is not a whole number from %d to 4096", key, text, lowest);
    *out = (int)value;
    return NULL;
}

plumb_error *spec_add_default(arena *pool, runner_spec *spec, const char *key, const char *value)
{
    TRY(LIST_ADD(pool, &spec->options, (plumb_option){0}));
    plumb_option *items = spec->options.items;
    memmove(items + 1, items, (spec->options.count - 1) * sizeof *items);
    items[0] = (plumb_option){key, value};
    return NULL;
}

static void add_escaped(buffer *out, const char *text)
{
    for (; *text; text++)
        buffer_printf(out, "%s%c", *text == ',' || *text == '\\' ? "\\" : "", *text);
}

void spec_text_add(buffer *text, const char *key, const char *value)
{
    buffer_puts(text, strchr(buffer_text(text), ':') ? "," : ":");
    add_escaped(text, key);
    buffer_puts(text, "=");
    add_escaped(text, value);
}

const char *spec_get(const runner_spec *spec, const char *key)
{
    for (size_t i = spec->options.count; i-- > 0;)
        if (strcmp(spec->options.items[i].key, key) == 0)
            return spec->options.items[i].value;
    return NULL;
}

bool spec_says(const runner_spec *spec, const char *key, const char *value)
{
    const char *own = spec_get(spec, key);
    return own && strcmp(own, value) == 0;
}

const char *spec_text(arena *pool, const runner_spec *spec)
{
    buffer text = {0};
    buffer_puts(&text, spec->name);
    for (size_t i = 0; i < spec->options.count; i++)
        spec_text_add(&text, spec->options.items[i].key, spec->options.items[i].value);
    return buffer_finish(&text, pool);
}

void spec_text_add_joined(buffer *spec, const char *key, plumb_names values, const char *separator)
{
    buffer joined = {0};
    for (size_t i = 0; i < values.count; i++)
        buffer_printf(&joined, "%s%s", i ? separator : "", values.items[i]);
    if (values.count)
        spec_text_add(spec, key, buffer_text(&joined));
    spec->failed |= joined.failed;
    buffer_free(&joined);
}

void spec_add_shape(buffer *text, const char *name, int rank, const int64_t *dims)
{
    buffer_printf(text, "%s:", name);
    for (int axis = 0; axis < rank; axis++) {
        buffer_puts(text, axis ? "x" : "");
        buffer_signed(text, dims[axis]);
    }
}

plumb_error *spec_add_number(arena *pool, runner_spec *spec, const char *key, int64_t number)
{
    const char *text = arena_printf(pool, "%lld", (long long)number);
    return text ? spec_add_default(pool, spec, key, text) : error_no_memory();
}

plumb_error *spec_for_one_run(arena *pool, const char *text, const char **out)
{
    runner_spec spec;
    TRY(spec_parse(pool, text, &spec));
    if (strcmp(spec.name, "onnxrt") == 0)
        TRY(spec_add_default(pool, &spec, "session.disable_prepacking", "1"));
    *out = spec_text(pool, &spec);
    return *out ? NULL : error_no_memory();
}

plumb_error *spec_require_any_model(arena *pool, const char *text)
{
    runner_spec spec;
    if (!text)
        return NULL;
    TRY(spec_parse(pool, text, &spec));
    bool is_fixed = strcmp(spec.name, "saved") == 0 || strcmp(spec.name, "remote") == 0;
    if (!is_fixed && !spec_get(&spec, "model"))
        return NULL;
    return error_invalid("%s%s would not run this model, and so cannot check it; name a runtime, "
                         "such as onnxrt, without model=",
                         spec.name, is_fixed ? "" : " with model=");
}
