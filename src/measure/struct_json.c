#include "measure/struct_json.h"

#include <math.h>

#include "base/text.h"

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "one kind of field serves both");

typedef struct {
    void *items;
    size_t count;
} any_list;

static void add_key(buffer *out, const char *key, const char *suffix)
{
    bool first = out->size && out->data[out->size - 1] == '{';
    buffer_printf(out, "%s\"%s%s\": ", first ? "" : ", ", key, suffix);
}

void schema_add_object(buffer *out, const struct_schema *schema, const void *object)
{
    buffer_puts(out, object ? "{" : "null");
    if (!object)
        return;
    schema_add_fields(out, schema->fields, object);
    if (schema->add_derived)
        schema->add_derived(out, object);
    buffer_puts(out, "}");
}

void schema_add_estimate(buffer *out, const char *key, const plumb_estimate *figure)
{
    add_key(out, key, "");
    json_add_number(out, figure->value);
    add_key(out, key, "_interval");
    if (isnan(figure->low) && isnan(figure->high)) {
        buffer_puts(out, "null");
        return;
    }
    buffer_puts(out, "[");
    json_add_number(out, figure->low);
    buffer_puts(out, ", ");
    json_add_number(out, figure->high);
    buffer_puts(out, "]");
}

static void add_list(buffer *out, const field *f, const void *at)
{
    any_list list;
    memcpy(&list, at, sizeof list);
    if (f->kind == AS_NAMES) {
        json_add_strings(out, (plumb_names){list.items, list.count});
        return;
    }
    buffer_puts(out, "[");
    for (size_t i = 0; i < list.count; i++) {
        buffer_printf(out, "%s%s", i ? "," : "", f->indent ? f->indent : i ? " " : "");
        schema_add_object(out, f->schema,
                          f->kind == AS_POINTERS ? ((void *const *)list.items)[i]
                                                 : (const char *)list.items + i * f->schema->size);
    }
    buffer_puts(out, "]");
}

static void add_value(buffer *out, const field *f, const void *at)
{
    switch (f->kind) {
    case AS_TEXT:
    case AS_TEXT_OR_NULL:
        json_add_string(out, *(const char *const *)at);
        break;
    case AS_NUMBER:
        json_add_number(out, *(const double *)at);
        break;
    case AS_COUNT:
        buffer_integer(out, *(const uint64_t *)at, false);
        break;
    case AS_INT:
        buffer_signed(out, *(const int *)at);
        break;
    case AS_TIME:
        buffer_signed(out, *(const int64_t *)at);
        break;
    case AS_TRUTH:
        buffer_puts(out, *(const bool *)at ? "true" : "false");
        break;
    case AS_CHOICE:
        json_add_string(out, f->choices[*(const unsigned *)at]);
        break;
    case AS_RECORD_TYPE:
        json_add_string(out, (*(const plumb_record_type *const *)at)->tag);
        break;
    case AS_ESTIMATE:
        schema_add_estimate(out, f->key, at);
        break;
    case AS_STRUCT:
        schema_add_object(out, f->schema, at);
        break;
    case AS_POINTER:
        schema_add_object(out, f->schema, *(void *const *)at);
        break;
    default:
        add_list(out, f, at);
    }
}

void schema_add_fields(buffer *out, const field *fields, const void *object)
{
    for (const field *f = fields; f->key; f++) {
        if (f->is_shown && !f->is_shown(object))
            continue;
        if (f->kind != AS_ESTIMATE)
            add_key(out, f->key, "");
        add_value(out, f, (const char *)object + f->offset);
    }
}

/* NULL if it is absent or null. */
static const json *member(const json *object, const char *key, const char *suffix)
{
    size_t size = strlen(key);
    for (const json *item = object ? object->first : NULL; item; item = item->next)
        if (strncmp(item->key, key, size) == 0 && strcmp(item->key + size, suffix) == 0)
            return item->type == JSON_NULL ? NULL : item;
    return NULL;
}

static plumb_error *must_be(bool is, const char *what)
{
    return is ? NULL : error_invalid("it must be %s", what);
}

static plumb_error *read_number(const json *value, double null, double *out)
{
    bool absent = !value || value->type == JSON_NULL;
    /* What is not finite is written as null, so it is read as that too. */
    *out = absent || !isfinite((double)value->number) ? null : (double)value->number;
    return must_be(absent || value->type == JSON_NUMBER, "a number or null");
}

static plumb_error *read_text(arena *pool, const json *value, const char **out)
{
    TRY(must_be(value && value->type == JSON_STRING, "a string"));
    return json_copy_text(pool, value, out);
}

static plumb_error *read_estimate(const json *value, const json *interval, plumb_estimate *out)
{
    out->low = out->high = NAN;
    TRY(read_number(value, NAN, &out->value));
    if (!interval)
        return NULL;
    if (interval->type != JSON_ARRAY || interval->count != 2)
        return error_invalid("its interval must be [low, high]");
    TRY(read_number(interval->first, NAN, &out->low));
    return read_number(interval->first->next, INFINITY, &out->high);
}

static plumb_error *read_choice(const char *const *choices, const json *value, unsigned *out)
{
    unsigned count = 0;
    for (; choices[count]; count++) {
        if (json_is_text(value, choices[count])) {
            *out = count;
            return NULL;
        }
    }
    buffer text = {0};
    buffer_puts(&text, "it must be one of ");
    text_list(&text, (plumb_names){choices, count}, count);
    return buffer_to_error(&text, PLUMB_INVALID);
}

static plumb_error *read_new(arena *pool, const struct_schema *schema, const json *tree, void **out)
{
    if (!(*out = arena_array(pool, 1, schema->size)))
        return error_no_memory();
    return schema_read_fields(pool, schema->fields, tree, *out);
}

static plumb_error *read_item(arena *pool, const field *f, const json *item, void *at)
{
    if (f->kind == AS_NAMES)
        return read_text(pool, item, at);
    return f->kind == AS_POINTERS ? read_new(pool, f->schema, item, at)
                                  : schema_read_fields(pool, f->schema->fields, item, at);
}

static plumb_error *read_list(arena *pool, const field *f, const json *value, void *at)
{
    size_t size = f->kind == AS_STRUCTS ? f->schema->size : sizeof(void *);
    TRY(must_be(value->type == JSON_ARRAY, "a list"));
    any_list list = {arena_array(pool, MAX(value->count, 1), size)};
    if (!list.items)
        return error_no_memory();
    for (const json *item = value->first; item; item = item->next, list.count++)
        TRY(plumb_error_wrap(read_item(pool, f, item, (char *)list.items + list.count * size),
                             "item %zu", list.count));
    memcpy(at, &list, sizeof list);
    return NULL;
}

/* The object starts as zeros, which is what an absent key leaves of most kinds. */
static plumb_error *read_field(arena *pool, const field *f, const json *tree, void *at)
{
    const json *value = member(tree, f->key, "");
    const char *tag = "";
    int64_t whole = 0;
    if (!value && f->is_shown)
        return NULL;
    switch (f->kind) {
    case AS_TEXT:
        *(const char **)at = ""; /* fallthrough */
    case AS_TEXT_OR_NULL:
        return value ? read_text(pool, value, at) : NULL;
    case AS_NUMBER:
        return read_number(value, f->null != 0 ? f->null : NAN, at);
    case AS_COUNT:
        return must_be(!value || json_to_size(value, at), "a count");
    case AS_TIME:
        return must_be(!value || json_to_integer(value, at), "a whole number");
    case AS_INT:
        TRY(must_be(!value || (json_to_integer(value, &whole) && whole == (int)whole),
                    "a whole number"));
        *(int *)at = (int)whole;
        return NULL;
    case AS_TRUTH:
        *(bool *)at = value && value->number != 0;
        return must_be(!value || value->type == JSON_BOOL, "true or false");
    case AS_CHOICE:
        return value ? read_choice(f->choices, value, at) : NULL;
    case AS_RECORD_TYPE:
        TRY(read_text(pool, value, &tag));
        return plumb_record_type_find(tag, at);
    case AS_ESTIMATE:
        return read_estimate(value, member(tree, f->key, "_interval"), at);
    case AS_STRUCT:
        return value ? schema_read_fields(pool, f->schema->fields, value, at) : NULL;
    case AS_POINTER:
        return value ? read_new(pool, f->schema, value, at) : NULL;
    default:
        return value ? read_list(pool, f, value, at) : NULL;
    }
}

plumb_error *schema_read_fields(arena *pool, const field *fields, const json *tree, void *object)
{
    TRY(must_be(tree->type == JSON_OBJECT, "an object"));
    for (const field *f = fields; f->key; f++)
        TRY(plumb_error_wrap(read_field(pool, f, tree, (char *)object + f->offset), "%s", f->key));
    return NULL;
}
