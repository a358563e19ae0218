/* Editing the tree that JSON, YAML and protobuf's text are read into. Letter case and underscores
 * do not count in keys, and every text is borrowed. */
#ifndef FORMAT_TREE_H
#define FORMAT_TREE_H

#include "format/json.h"

typedef LIST(json *) tree_list;

static inline json tree_string(const char *text)
{
    return (json){JSON_STRING, .text = span_of(text)};
}

static inline json tree_word(const char *text)
{
    return (json){JSON_STRING, .text = span_of(text), .bare = true};
}

static inline json tree_integer(int64_t number)
{
    return (json){JSON_NUMBER, .number = (long double)number};
}

/* The first of that name, or NULL. `object` may be NULL or of any type. */
json *tree_member(const json *object, const char *key);
/* The values of a repeated field, whether it comes several times, as a list, or both. */
plumb_error *tree_items(arena *pool, const json *object, const char *key, tree_list *out);
plumb_error *tree_copy(arena *pool, const json *tree, json **out);

/* These two share what is inside the value. `out` may be NULL, and so may the key in an array. */
plumb_error *tree_append(arena *pool, json *parent, const char *key, json value, json **out);
/* In the place of all members of that name, or else at the end. */
plumb_error *tree_put(arena *pool, json *object, const char *key, json value, json **out);
/* A list of those values, in the same way. Without any, the field goes. */
plumb_error *tree_put_items(arena *pool, json *object, const char *key, tree_list items);
/* `object` may be NULL. */
void tree_remove(json *object, const char *key);

#endif
