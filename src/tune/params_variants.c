/* model_config_parameters: any field of a config.pbtxt, with the lists in it multiplied out. */
#include <ctype.h>

#include "base/ascii.h"
#include "base/text.h"
#include "format/protobuf_text.h"
#include "protocol/model_config.h"
#include "tune/params_reader.h"

/* Few variants may still be vast ones. */
enum { MOST_VALUES = 1 << 20 };

typedef struct {
    params_reader *reader;
    size_t values;
} sweep;

/* What may stand in one place. They share what is inside them. */
typedef LIST(json) alternatives;

static plumb_error *too_many(void)
{
    return error_invalid("its lists multiply to more than %d variants; shorten them, or leave the "
                         "batch size and the instances to the search",
                         MOST_VARIANTS);
}

static plumb_error *add(sweep *s, alternatives *out, json value)
{
    if (++s->values > MOST_VALUES)
        return error_invalid("its variants hold more than %d values", MOST_VALUES);
    return out->count == MOST_VARIANTS ? too_many() : LIST_ADD(s->reader->pool, out, value);
}

/* An object or an array in the making. */
typedef struct {
    json_type type;
    LIST(alternatives) places;
    name_list keys;
    size_t count;
} product;

static plumb_error *add_place(sweep *s, product *p, const char *key, alternatives place)
{
    if (!place.count)
        return error_invalid("%s is an empty list, which leaves nothing to try", key ? key : "it");
    if ((p->count *= place.count) > MOST_VARIANTS)
        return too_many();
    TRY(LIST_ADD(s->reader->pool, &p->keys, key));
    return LIST_ADD(s->reader->pool, &p->places, place);
}

/* The last place changes fastest. */
static plumb_error *multiply(sweep *s, const product *p, alternatives *out)
{
    for (size_t index = 0; index < p->count; index++) {
        json whole = {p->type, .count = p->places.count}, *members;
        s->values += whole.count;
        TRY(ARENA_NEW(s->reader->pool, members, whole.count));
        for (size_t i = whole.count, rest = index; i-- > 0; rest /= p->places.items[i].count) {
            members[i] = p->places.items[i].items[rest % p->places.items[i].count];
            members[i].key = p->keys.items[i];
            members[i].next = whole.first;
            whole.first = &members[i];
        }
        TRY(add(s, out, whole));
    }
    return NULL;
}

/* In all of these a NULL field or schema stands for one that Plumb does not read. */
static plumb_error *expand_field(sweep *s, const pb_field *field, const json *value,
                                 alternatives *out);

static bool is_made_of(const char *text, bool (*is_letter)(int))
{
    bool is = is_letter((unsigned char)*text);
    for (; *text; text++)
        is &= is_letter((unsigned char)*text) || isdigit((unsigned char)*text) || *text == '_';
    return is;
}

static plumb_error *expand_message(sweep *s, const pb_schema *schema, const json *value,
                                   alternatives *out)
{
    product p = {JSON_OBJECT, .count = 1};
    TRY(mapping_check(value, "{field: value}"));
    for (const json *member = value->first; member; member = member->next) {
        const pb_field *field = NULL;
        alternatives place = {0};
        if (schema)
            TRY(pb_find_field(s->reader->pool, schema, member->key, &field));
        if (!is_made_of(member->key, ascii_isalpha))
            return error_invalid("'%.80s' is not the name of a field", member->key);
        TRY(plumb_error_wrap(expand_field(s, field, member, &place), "%s", member->key));
        TRY(add_place(s, &p, field ? field->name : member->key, place));
    }
    return multiply(s, &p, out);
}

static plumb_error *expand_scalar(sweep *s, const pb_field *field, const json *value,
                                  alternatives *out)
{
    const char *text;
    bool truth;
    TRY(read_text(s->reader, value, (void *)&text));
    if (field && field->type == PB_STRING)
        return add(s, out, tree_string(text));
    if (field && field->labels == pb_booleans) {
        TRY(read_boolean(s->reader, value, &truth));
        return add(s, out, tree_word(pb_booleans[truth]));
    }
    for (size_t i = 0; field && field->labels && field->labels[i]; i++)
        if (names_match(field->labels[i], text))
            return add(s, out, tree_word(field->labels[i]));
    if (value->type != JSON_STRING)
        return add(s, out, *value);
    return add(s, out, is_made_of(text, ascii_isupper) ? tree_word(text) : tree_string(text));
}

static plumb_error *expand_value(sweep *s, const pb_field *field, const json *value,
                                 alternatives *out)
{
    level_list numbers;
    if (field ? field->schema != NULL : value->type == JSON_OBJECT)
        return expand_message(s, field ? field->schema : NULL, value, out);
    if (!field || field->type != PB_INT || field->labels || value->type == JSON_NUMBER)
        return expand_scalar(s, field, value, out);
    TRY(numbers_read(s->reader, value, &numbers));
    for (size_t i = 0; i < numbers.count; i++)
        TRY(add(s, out, (json){JSON_NUMBER, .number = numbers.items[i]}));
    return NULL;
}

/* A mapping in YAML is a list of keys and values in protobuf's text. */
static plumb_error *expand_map(sweep *s, const pb_field *field, const json *value,
                               alternatives *out)
{
    const pb_field *parts = field->schema->fields;
    product p = {JSON_ARRAY, .count = 1};
    TRY(mapping_check(value, "{key: value}"));
    for (const json *member = value->first; member; member = member->next) {
        product entry = {JSON_OBJECT, .count = 1};
        alternatives keys = {0}, values = {0}, entries = {0};
        json key = tree_string(member->key);
        TRY(expand_value(s, &parts[0], &key, &keys));
        TRY(plumb_error_wrap(expand_field(s, &parts[1], member, &values), "%s", member->key));
        TRY(add_place(s, &entry, "key", keys));
        TRY(add_place(s, &entry, "value", values));
        TRY(multiply(s, &entry, &entries));
        TRY(add_place(s, &p, NULL, entries));
    }
    return multiply(s, &p, out);
}

static plumb_error *expand_list(sweep *s, const pb_field *field, const json *value,
                                alternatives *out)
{
    product p = {JSON_ARRAY, .count = 1};
    bool listed = value->type == JSON_ARRAY;
    if (!listed && field && field->type == PB_INT) {
        alternatives numbers = {0};
        TRY(expand_value(s, field, value, &numbers));
        for (size_t i = 0; i < numbers.count; i++)
            TRY(add_place(s, &p, NULL, (alternatives){&numbers.items[i], 1}));
        return multiply(s, &p, out);
    }
    for (const json *item = listed ? value->first : value; item;
         item = listed ? item->next : NULL) {
        alternatives place = {0};
        TRY(expand_value(s, field, item, &place));
        TRY(add_place(s, &p, NULL, place));
    }
    return multiply(s, &p, out);
}

static plumb_error *expand_one(sweep *s, const pb_field *field, const json *value,
                               alternatives *out)
{
    if (field && field->schema && field->schema->kind == PB_ENTRY)
        return expand_map(s, field, value, out);
    return (field ? field->repeated : value->type == JSON_ARRAY)
               ? expand_list(s, field, value, out)
               : expand_value(s, field, value, out);
}

/* A list in the place of a value is swept, so a field that is a list needs a list of lists. */
static plumb_error *expand_field(sweep *s, const pb_field *field, const json *value,
                                 alternatives *out)
{
    bool is_list = field ? field->repeated && !(field->schema && field->schema->kind == PB_ENTRY)
                         : value->first && value->first->type == JSON_OBJECT;
    if (value->type != JSON_ARRAY ||
        (is_list && !(value->first && value->first->type == JSON_ARRAY)))
        return expand_one(s, field, value, out);
    for (const json *item = value->first; item; item = item->next)
        TRY(expand_one(s, field, item, out));
    return NULL;
}

plumb_error *read_variants(params_reader *r, const json *value, void *field)
{
    static const char *const fixed[] = {"name", "version_policy", "default_model_filename",
                                        "ensemble_scheduling"};
    model_params *model = field;
    alternatives all = {0};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (tree_member(value, fixed[i]))
            return error_invalid("%s says which model it is, and cannot be varied; set it in the "
                                 "config.pbtxt",
                                 fixed[i]);
    TRY(expand_message(&(sweep){r}, &model_config_schema, value, &all));
    for (size_t i = 0; value->first && i < all.count; i++) {
        arena scratch = {0};
        void *config;
        plumb_error *err =
            pb_from_tree(&scratch, &model_config_schema, &all.items[i], true, &config);
        arena_free(&scratch);
        TRY(err);
        TRY(LIST_ADD(r->pool, &model->variants, &all.items[i]));
    }
    return NULL;
}
