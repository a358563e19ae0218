/* What may stand in the place of a word that is being typed. */
#ifndef CLI_SUGGEST_H
#define CLI_SUGGEST_H

#include "cli/args.h"

typedef enum { PATHS_NONE, PATHS_FOLDERS, PATHS_FILES } suggested_paths;

typedef struct {
    const char *word, *help; /* The second may be NULL. */
} suggestion;

typedef struct {
    suggested_paths paths; /* The shell lists these itself. */
    LIST(suggestion) words;
} suggestions;

/* `words` follow `plumb`, and the last is the one that is being typed. For `--flag=VALUE` only
 * values are given. Fills `out`, which starts as {0}. */
plumb_error *suggest(arena *pool, plumb_names words, suggestions *out);

#endif
