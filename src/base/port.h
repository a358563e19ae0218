/* "x" and "x:0" are one tensor to TensorFlow, and converters write either. */
#ifndef BASE_PORT_H
#define BASE_PORT_H

#include "base/map.h"

bool names_equal_but_port(const char *a, const char *b);
/* map_get, for the name as it is and then in its other spelling. */
size_t map_get_any_port(const name_map *map, const char *name);

#endif
