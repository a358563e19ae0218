/* Which models a server has, and what each has done. */
#ifndef SERVE_REPOSITORY_H
#define SERVE_REPOSITORY_H

#include "base/digest.h"
#include "serve/model.h"

typedef enum {
    FAILED_REJECTED,
    FAILED_CANCELED,
    FAILED_BACKEND,
    FAILED_OTHER,
    FAILURE_KINDS
} failure_kind;

typedef struct {
    duration input, infer, output;
} compute_times;

typedef struct {
    int64_t size;
    compute_times times;
} batch_record;

/* It lasts as long as the server, so that its counts go on over a reload. */
struct version_record {
    int64_t number;
    const char *version;
    /* Under the lock. */
    served_version *current;
    plumb_error *fault; /* Why it is not in service. */
    /* The loop's. */
    arena pool;
    duration success, fail, queue;
    compute_times compute;
    int64_t inferences, executions, last_ms, failures[FAILURE_KINDS];
    LIST(batch_record) batches;
};

typedef struct {
    const char *name;
    LIST(version_record *) versions; /* From the lowest. */
    plumb_error *fault;              /* Of its last load. */
    bool loading;
    atomic_bool is_wanted; /* The server is not ready without it. No client's load makes it so. */
    /* The loader's. */
    digest stamp;     /* Of its folder at that load, */
    digest others;    /* and of the files of its models, wherever those are. */
    bool step_failed; /* So each scan tries it again, since what is wrong is in other files. */
    bool is_step;     /* It was loaded only for an ensemble. */
    bool overridden;  /* A client has sent its configuration. */
} model_entry;

typedef LIST(served_version *) served_version_list;

/* Only the loader changes it, and so reads it without the lock. */
struct repository {
    arena pool;
    pthread_mutex_t lock;
    const char *root; /* NULL for a lone file, which is the one entry. */
    LIST(model_entry *) entries;
    name_map places;
    served_version_list
        on_trial; /* Of one model. The loop reads it only while the loader waits for it. */
};

/* repository.c */
plumb_error *repository_open(plumb_server *server);
void repository_close(plumb_server *server);
/* The caller owns the reference. An empty version is the highest. */
typedef plumb_error *version_finder(plumb_server *server, const char *name, const char *version,
                                    served_version **out);
version_finder repository_find;
/* The same as it would be with the versions that are on trial in service. */
version_finder repository_find_on_trial;
/* With an empty name, all that are in service. The arena owns the references. */
plumb_error *repository_list(plumb_server *server, arena *pool, const char *name,
                             served_version_list *out);
/* Of index_entry. */
plumb_error *repository_index(plumb_server *server, arena *pool, bool only_ready, part_list *out);
bool repository_is_ready(plumb_server *server);
/* Has no batch wait any longer. */
void repository_hurry(plumb_server *server);
/* The names of the models that have a folder. */
plumb_error *repository_folders(const plumb_server *server, arena *pool, name_list *out);

/* These on the loader. */
model_entry *repository_entry(plumb_server *server, const char *name);
bool repository_serves(plumb_server *server, const char *name);
plumb_error *repository_add(plumb_server *server, const char *name, model_entry **out);
/* Puts these in the place of its other versions, all at once, and retains them. With any at all, a
 * version that an ensemble names stays too. */
plumb_error *repository_commit(plumb_server *server, model_entry *entry,
                               served_version_list versions);
/* Whether an ensemble in service has that model as a step, and unless it is NULL that version. */
bool repository_is_step(const plumb_server *server, const char *name, const char *version);
/* Takes the error, which may be NULL. `version` is the one that it concerns, or NULL. */
void repository_note(plumb_server *server, model_entry *entry, bool loading, const char *version,
                     plumb_error *fault);

/* source.c */
enum { DEEPEST_FOLDER = 4, MOST_CONFIG_BYTES = 1 << 20 };

typedef struct {
    digest hash;
    double newest; /* The time of the last change. */
} file_stamp;

/* Sets the source's `config`, and *text, if its folder has a config.pbtxt. */
plumb_error *source_read_config(arena *pool, model_source *source, span *text);
/* Those that its policy chooses. There is at least one. */
plumb_error *source_versions(arena *pool, const model_source *source, const model_config *config,
                             name_list *out);
/* These three on the loader. */
plumb_error *source_locate(plumb_server *server, arena *pool, const char *name, model_source *out,
                           file_stamp *stamp);
/* Of the files that its versions in service were read from. */
plumb_error *source_stamp_models(arena *pool, const model_entry *entry, file_stamp *out);
/* Since its last load, or if it has had none. `is_settling` may be NULL. */
bool source_has_changed(plumb_server *server, const char *name, bool *is_settling);

/* scan.c, on the loader */
typedef enum { SCAN_FIRST, SCAN_ASKED, SCAN_POLL } scan_kind;

/* Loads whatever is due. Only at the start is a model's failure the caller's. */
plumb_error *repository_scan(plumb_server *server, scan_kind kind);

/* load.c, on the loader */
void repository_warn(plumb_server *server, const char *name, const plumb_error *err);
/* A client may give the parameters `config` and `file:PATH`. */
plumb_error *repository_load(plumb_server *server, const char *name, const entry_list *parameters);
plumb_error *repository_unload(plumb_server *server, const char *name, bool with_steps);

#endif
