/* YAML, read by libfyaml into the tree that JSON is read into. */
#ifndef FORMAT_YAML_H
#define FORMAT_YAML_H

#include "format/json.h"

/* Gives an array of the documents. Every scalar keeps its text, which ends in a zero byte; one in
 * quotes is a JSON_STRING whatever it holds. Aliases and `<<` are resolved. */
plumb_error *yaml_parse(arena *pool, span text, json **out);
/* In quotes, unless it reads back as the same string without. Only UTF-8 makes valid YAML. */
void yaml_add_string(buffer *out, const char *text);

#endif
