/* Protobuf messages as text: the format of .pbtxt files, and JSON. Both go by the names in the
 * tables, and know no floats and no packed fields. */
#ifndef FORMAT_PROTOBUF_TEXT_H
#define FORMAT_PROTOBUF_TEXT_H

#include "format/json.h"
#include "format/protobuf.h"

/* Reads the text format into the tree that JSON is read into. A name may come more than once in an
 * object, and a bare word is a string. */
plumb_error *pbtxt_parse(arena *pool, span text, json **out);
/* Writes such a tree, whose keys must be names of fields. It may hold numbers and booleans too. */
void pbtxt_add(buffer *out, const json *object);

/* The field of that name. Without one it is an error, or in a PB_OPEN message NULL. */
plumb_error *pb_find_field(arena *pool, const pb_schema *schema, const char *key,
                           const pb_field **out);

/* Makes a message of either tree. Letter case and underscores do not count in names, and an integer
 * may be in quotes. A map is an object, or with `from_text` a list of entries. A bytes field takes
 * the text of a string, or of an array that was left unread. */
plumb_error *pb_from_tree(arena *pool, const pb_schema *schema, const json *tree, bool from_text,
                          void **out);

/* Every field but the messages that are absent. */
void pb_add_json(buffer *out, const pb_schema *schema, const void *message);
void pb_add_json_field(buffer *out, const pb_field *field, const void *message);

#endif
