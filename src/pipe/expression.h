/* Backend expressions, such as S[DecodeMat,(or)ResizeMat(resize_h=8)]. */
#ifndef PIPE_EXPRESSION_H
#define PIPE_EXPRESSION_H

#include "pipe/config.h"

typedef struct term term;
struct term {
    const char *name;
    const char *filter; /* May be NULL. */
    option_list options;
    LIST(term *) parts;
};

/* A name without brackets takes its parts from the key NAME::backend, if `options` has that. Each
 * such key that is read is added to `used`. */
plumb_error *expression_parse(arena *pool, const char *text, const option_list *options,
                              name_map *used, term **out);

#endif
