/* Work on other machines: the trials of a search, and a comparison in shards. Plumb writes each
 * piece as a file, and the caller moves the files, as the Python package does over Ray. They are
 * not for keeping: both ends must have the same release of Plumb. */
#ifndef PLUMB_CLUSTER_H
#define PLUMB_CLUSTER_H

#include "plumb/run.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One run of a runner, or of a check. All three are paths on this machine. */
typedef struct {
    const char *order;
    /* Files that it needs too, such as the weights. A name means the same bytes for as long as the
     * search lasts, so each must travel only once. */
    plumb_names shared;
    const char *reply; /* Where the site's answer must be put. */
} plumb_errand;

typedef struct {
    size_t size;
    /* Has some site run the errand, and waits for that. As many threads as the search has jobs may
     * call it at once. An errand may be run again if its site is lost. An error ends the search,
     * and is never taken for a trial's outcome. */
    plumb_error *(*run)(void *context, const plumb_errand *errand);
    void *context;
} plumb_executor;

/* The other end, which keeps a runtime open between the errands of one search. It runs one errand
 * at a time. */
typedef struct plumb_site plumb_site;

typedef struct {
    size_t size;
    const char *order, *reply;
    const char *shared_dir; /* Holds the errand's shared files, under their own names. */
    /* Answers for a check that has no command. A check's files go into the working directory. */
    plumb_error *(*ask)(void *context, const char *candidate, bool *good);
    void *context;
    const volatile int *stop; /* May be NULL. */
} plumb_site_options;

PLUMB_API plumb_error *plumb_site_new(plumb_site **out);
/* A runtime's refusal, crash or hang is no error here: it goes into the reply. */
PLUMB_API plumb_error *plumb_site_run(plumb_site *site, const plumb_site_options *options);
PLUMB_API void plumb_site_free(plumb_site *site);

/* Writes what a run found on some of the iterations. */
PLUMB_API plumb_error *plumb_shard_save(const plumb_result *result, const char *path);
/* Adds the shard with the next iterations to *whole, which starts as NULL, is the caller's to free,
 * and is of no other use after an error. It becomes the result of one run over all of them, of a
 * model by that name. *enough says that fail_fast has ended that run. */
PLUMB_API plumb_error *plumb_shard_merge(const char *path, const char *model, plumb_result **whole,
                                         bool *enough);

#ifdef __cplusplus
}
#endif

#endif
