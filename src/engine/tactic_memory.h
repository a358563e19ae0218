/* A search builds an engine for each part that it tries. Those take the tactics of the first build
 * by the same spec, so that they show its faults, and nothing is timed again. Threads may share
 * one memory. */
#ifndef ENGINE_TACTIC_MEMORY_H
#define ENGINE_TACTIC_MEMORY_H

#include "engine/engine.h"

typedef struct tactic_memory tactic_memory;

plumb_error *tactic_memory_new(arena *pool, tactic_memory **out);
/* Keeps the tactics of one profile, unless it has some for that spec. */
plumb_error *tactic_memory_note(tactic_memory *m, const char *spec, const plumb_engine *e,
                                size_t profile);
/* *out is NULL if it has none. */
plumb_error *tactic_memory_recall(tactic_memory *m, const char *spec, const tactic_replay **out);
/* "the layer 'NAME', with the tactic ...", or NULL if no layer with a tactic has the node. */
plumb_error *tactic_memory_about(tactic_memory *m, const char *spec, const char *node,
                                 const char **out);

#endif
