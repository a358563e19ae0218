/* Shared memory that clients have registered. It is read and written as a file and never mapped,
 * since a client that then shrank it would crash the server. */
#ifndef SERVE_REGIONS_H
#define SERVE_REGIONS_H

#include "serve/server.h"

/* Some bytes of a region. They stay usable until the arena is freed, on any thread. */
typedef struct {
    const struct region *region; /* NULL for none. */
    size_t offset, size;
} shared_place;

/* These four on the loop. An empty name is all of them. */
plumb_error *regions_add(plumb_server *server, const plain_request *request);
void regions_remove(plumb_server *server, const char *name);
/* Of map_entry. */
plumb_error *regions_list(const plumb_server *server, arena *pool, const char *name,
                          part_list *out);
/* What a tensor's parameters name. */
plumb_error *shared_place_find(plumb_server *server, arena *pool, const entry_list *parameters,
                               shared_place *out);

/* The caller owns *out. */
plumb_error *shared_place_read(const shared_place *place, blob **out);
plumb_error *shared_place_write(const shared_place *place, span bytes);

#endif
