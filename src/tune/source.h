/* What a model_set was read from. It is read by the server's own code, which opens nothing here. */
#ifndef TUNE_SOURCE_H
#define TUNE_SOURCE_H

#include "format/tree.h"
#include "pipe/model.h"
#include "serve/repository.h"
#include "tune/model_set.h"

typedef struct stored_model stored_model;
typedef struct model_version model_version;

/* What a stage was read from. */
typedef struct stage_source {
    const model_version *version;
    /* The rest is for a node. */
    const pipe_node *node;
    size_t groups;
    const chain *model; /* NULL unless it runs one model, whose settings can be changed. */
    bool is_first;      /* No other stage of the node comes before that. */
    model_range range;
    const char *precision; /* NULL for the model's own. */
} stage_source;

/* One version of a model. */
struct model_version {
    const stored_model *model;
    model_source source;
    served_version *served;
    const char *file; /* NULL for an ensemble. */
    plumb_pipe *pipe; /* A pipeline's, which is only planned. */
    const position *entry;
    LIST(stage) stages; /* One, or one for each node. `name` and `params` are not set. */
};

/* A model of a repository, or a lone file. */
struct stored_model {
    const char *name;
    span config_text; /* Its `data` is NULL without a config.pbtxt. */
    const json *config;
    LIST(model_version *) versions; /* Those that are served. */
    digest contents;
};

/* For arena_own, where one arena is to be freed with another. */
static inline void release_arena(void *pool)
{
    arena_free(pool);
}

/* model_set.c */
/* NULL if that is no stage of the set, or its files are to stay as they are. */
const stage_choice *choice_for(const model_set *set, const deployment *how, const stage *read,
                               const stage **chosen);
/* A choice's settings, with those of `base` where it leaves them 0. */
plumb_error *choice_complete(const stage *s, const stage_choice *choice,
                             const plumb_stage_config *base, plumb_stage_config *out);

/* read_model.c */
/* What the server makes of a version with that configuration. It sets *file as config_check does.
 */
plumb_error *version_describe(arena *pool, plumb_server *server, const model_version *v,
                              const json *tree, served_version **out, const char **file);
/* Takes the threads out of a spec, and gives the rest and where it runs. */
plumb_error *settings_of_spec(arena *pool, runner_spec spec, const plumb_model *graph,
                              plumb_stage_config *out);
/* The spec for a stage whose settings change. The files that it names are found from anywhere. */
plumb_error *spec_for_deployment(arena *pool, const char *text, const deployment *how,
                                 runner_spec *out, bool *builds);
plumb_error *graph_read(arena *pool, model_version *v);
/* The configuration with a variant in it, which may be NULL, and what the server makes of that. */
plumb_error *graph_vary(arena *pool, const stage *s, const json *variant, json **tree,
                        served_version **served, plumb_stage_config *settings);

/* write_config.c */
plumb_error *config_merge(arena *pool, json *tree, const json *variant);
/* Leaves nothing in a configuration that needs a larger batch. `read` is what it held. */
plumb_error *config_fit_batch(arena *pool, json *tree, const model_config *read, int64_t most);
/* The configuration of a model whose settings change. `sample` may be NULL. */
plumb_error *config_for_choice(arena *pool, const stage *s, const stage_choice *choice,
                               const deployment *how, const plumb_tensors *sample, json **out);
/* Whether a sample, which may be NULL, has other than one row. */
bool sample_has_rows(const plumb_tensors *sample);

/* read_pipeline.c */
plumb_error *pipeline_read(arena *pool, model_version *v);
plumb_error *node_vary(arena *pool, const stage *s, const json *variant, plumb_stage_config *out);
/* Whether its first stage is a model, which gets the request's tensors as they are. */
bool stage_takes_request(const stage *s);

/* pipeline_draft.c */
/* Gives what is to stand for a file. With `is_beside` the server looks beside the pipeline for it.
 */
typedef plumb_error *path_placer(void *context, const char *key, const char *path, bool is_beside,
                                 const char **out);

/* A pipeline's keys as they are being changed. */
typedef struct {
    arena *pool;
    const model_version *version; /* NULL for one that is made of a model. */
    pipe_config config;
    const char **notes; /* For each node, a comment on its `max`, or NULL. */
} pipe_draft;

plumb_error *draft_new(arena *pool, const model_version *v, pipe_draft *out);
/* Sets a key for all of a node, or with NULL takes it away, wherever it was given. */
plumb_error *draft_set(pipe_draft *d, size_t node, const char *key, const char *value);
plumb_error *draft_place_paths(pipe_draft *d, path_placer *place, void *context);
void draft_to_yaml(const pipe_draft *d, buffer *out);

/* write_pipeline.c */
/* Puts the choices into a pipeline's keys. A cache that they make stale gets a name in `folder`. */
plumb_error *draft_choose(pipe_draft *d, const model_set *set, const deployment *how,
                          const char *folder);
/* NULL unless requests are sent to that model, and there is one. */
const plumb_tensors *sample_for(const model_set *set, const deployment *how, const stored_model *m);

/* model_files.c */
/* All but the config.pbtxt that goes into `folder`, which is to be its own and is absolute. */
plumb_error *stored_model_files(arena *pool, const stored_model *m, const model_set *set,
                                const deployment *how, const char *folder, file_list *out);
plumb_error *stored_model_digest(stored_model *m);

#endif
