/* The models that are tuned, as stages with a few settings each, and the files that serve them. */
#ifndef TUNE_MODEL_SET_H
#define TUNE_MODEL_SET_H

#include "base/digest.h"
#include "graph/model.h"
#include "plumb/study.h"
#include "runner/runner.h"
#include "tune/params.h"

/* A model that has a queue of its own, or a node of a pipeline. */
typedef struct {
    const char *name;  /* Unique: MODEL, or for a node NODE, or among several models MODEL/NODE. */
    const char *model; /* Its name in the repository, or its pipeline's. */
    const char *node;  /* NULL outside a pipeline. */
    const model_params *params;
    /* NULL if it runs no model, or several. Then only its instances are set. */
    const plumb_model *graph;
    /* Its files leave the runner open: they name no engine file and no precision. */
    bool runner_is_free;
    /* Its inputs have an open first axis, and its configuration does not forbid batches. */
    bool may_batch;
    bool skips_check;  /* Its files say that it is batched without the batch check. */
    int largest_batch; /* What its engine file was built for, and else 0. */
    /* The shapes that its files give the graph's inputs, for one row. -1 where they do not say. */
    const plumb_input_shape *shapes;
    size_t shape_count;
    /* What `plumb serve` does with it as it stands. No field is left 0. */
    plumb_stage_config usual;
    const struct stage_source *source;
} stage;

/* One visit of a request to a stage. It begins when all that it comes after have ended. */
typedef struct {
    size_t stage;
    LIST(size_t) after; /* Earlier visits. */
} visit;

/* A model to which requests are sent. */
typedef struct {
    const char *name;
    const model_params *params;
    const plumb_model *graph; /* If its inputs are this graph's, and else NULL. */
    LIST(visit) route;
} endpoint;

typedef LIST(const struct stored_model *) stored_model_list;

/* The models that one search tunes: one, or several that share the machine. */
typedef struct {
    const char *name; /* The endpoints', with commas between. */
    LIST(stage) stages;
    LIST(endpoint) endpoints;
    digest contents; /* Of every file that serving it reads: models, weights, configurations. */
    stored_model_list models; /* An ensemble comes after its steps. */
} model_set;

typedef LIST(model_set *) model_set_list;

/* One set for each model, or with `together` one for all. The steps of a chosen ensemble are
 * its stages, and are not endpoints unless they are named too. The arena owns them. */
plumb_error *model_sets_read(arena *pool, const tune_params *params, model_set_list *out);

/* An engine file says where it runs, so this needs the graph too. */
bool spec_runs_on_gpu(const runner_spec *spec, const plumb_model *graph);

/* A stage's settings. Where `runner` is not NULL it is a whole spec, less the threads. */
typedef struct {
    plumb_stage_config config;
    const json *variant; /* Of model_config_parameters, which goes in first. May be NULL. */
    bool is_usual;       /* Its files stay as they are. */
} stage_choice;

/* The stage's usual settings with a variant's in their place. */
plumb_error *choice_of_variant(arena *pool, const stage *s, const json *variant, stage_choice *out);

typedef struct {
    const stage_choice *const *choices; /* One for each stage. */
    /* The tensors of one request to each endpoint. A pipeline's `max` is made to hold them. */
    const plumb_tensors *const *samples;
    /* For a trial: links stand for the files, and the batch check, which has been made, is not. */
    bool is_trial;
    const char *timing_cache; /* For the runners that build. May be NULL. */
} deployment;

/* Puts the set's models into a repository for `plumb serve`, beside any others that are there.
 * A model's folder appears whole. One that it did not write is an error, and one of its own that
 * has been changed since is kept under a hidden name.
 */
plumb_error *model_set_write(const model_set *set, const deployment *how, const char *folder);

/* A file in a folder that is to be made. */
typedef struct {
    const char *from; /* Absolute, or NULL for one that holds `text`. */
    const char *to;   /* From that folder. */
    span text;
    bool may_link; /* Serving never writes to it. */
    bool is_cache;
} carried_file;

typedef LIST(carried_file) file_list;

/* What model_set_write would put into an empty folder. */
plumb_error *model_set_list_files(arena *pool, const model_set *set, const deployment *how,
                                  const char *folder, file_list *out);
/* Fails now for the reasons that model_set_write would refuse that folder. */
plumb_error *model_set_check_folder(const model_set *set, const char *folder);
#define TUNED_HEADING "# The settings that `plumb tune` chose"

/* The same settings of one endpoint as a pipeline's YAML, which is to be saved in `folder`. It is
 * left empty for an ensemble. */
plumb_error *model_set_to_yaml(const model_set *set, size_t index, const deployment *how,
                               const char *folder, buffer *out);

#endif
