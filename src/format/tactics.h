/* Polygraphy's tactic replay files: for each layer, the algorithm that a build chose. */
#ifndef FORMAT_TACTICS_H
#define FORMAT_TACTICS_H

#include "base/buffer.h"
#include "base/map.h"

/* Older releases leave out what is NULL or 0 here, and newer ones the format. */
typedef struct {
    const char *format, *dtype; /* Such as "TensorFormat.LINEAR" and "DataType.FLOAT". */
    bool has_strides;
    LIST(int64_t) strides;
    int64_t vectorized_dim, components;
} tactic_tensor;

typedef LIST(tactic_tensor) tactic_tensors;

typedef struct {
    const char *layer;
    int64_t implementation, tactic;
    const char *name; /* Only Plumb writes one. May be NULL. */
    tactic_tensors inputs, outputs;
} tactic_entry;

/* Starts as {0}. */
typedef struct {
    LIST(tactic_entry) entries;
    name_map places;
} tactic_replay;

plumb_error *tactics_load(arena *pool, const char *path, tactic_replay *out);
plumb_error *tactics_save(const tactic_replay *replay, const char *path);
/* Takes the place of any entry for that layer, and borrows the texts. */
plumb_error *tactics_set(arena *pool, tactic_replay *replay, const tactic_entry *entry);
/* NULL if it has none. */
const tactic_entry *tactics_find(const tactic_replay *replay, const char *layer);
/* As Polygraphy prints an algorithm. Equal algorithms have equal texts. */
void tactic_describe(buffer *out, const tactic_entry *entry);

#endif
