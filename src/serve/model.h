/* One version of a model in service, and one query of it. */
#ifndef SERVE_MODEL_H
#define SERVE_MODEL_H

#include "format/json.h"
#include "pipe/pipe.h"
#include "pipe/placement.h"
#include "serve/server.h"

enum { DEEPEST_ENSEMBLE = 16 };

typedef struct version_record version_record;

/* An input or an output as clients see it, with the batch's axis if there is one. */
typedef struct {
    const char *name;
    plumb_dtype dtype; /* PLUMB_UNDEFINED for any. */
    int_list dims;     /* -1 for any size. */
    bool any_rank, optional, reshaped;
    int_list inner; /* The model's own shape, if it is reshaped. */
    name_list labels;
} port;

typedef struct {
    port *items;
    size_t count;
    name_map places;
} port_set;

typedef enum { SERVES_GRAPH, SERVES_PIPELINE, SERVES_ENSEMBLE } served_kind;

/* Counted by reference, and not changed once it is in service. */
typedef struct served_version {
    task task;
    arena pool;
    atomic_size_t references;
    plumb_server *server;
    const char *name, *version;
    served_kind kind;
    model_config *config; /* With all that was derived filled in. */
    port_set inputs, outputs;
    /* No configuration names its ports. Their shapes are only what its file declares, and it is
     * left to the model to refuse any. A request that does not fit into a batch runs alone. */
    bool derived;
    bool is_checked;       /* The batch check has been made, or is turned off. */
    atomic_bool batches;   /* It is known not to mix the rows of a batch. */
    bool takes_fixed_time; /* No request can make a run take much longer than the others. */
    plumb_model *graph;
    const char *saved_inputs, *saved_outputs; /* The files of its comparison, or NULL. */
    name_list files;                          /* Of its models and their weights. */
    plumb_pipe *pipe;
    const position *entry; /* Where a pipeline's requests start. */
    struct ensemble_plan *ensemble;
    version_record *record; /* NULL until it is in service. */
    /* The loop's. */
    size_t oversized; /* Queries in flight that fit into no batch. */
    bool is_queried;  /* In this round. */
    struct served_version *next_queried;
} served_version;

served_version *served_version_retain(served_version *s);
/* The last reference has a helper free it. Accepts NULL. */
void served_version_release(served_version *s);
/* Hands the caller's reference to the arena. */
plumb_error *served_version_keep(arena *pool, served_version *s);

/* Where a version's files are. */
typedef struct {
    const char *name, *version;
    const char *folder, *version_folder; /* NULL for a lone file. */
    const char *home;   /* In the repository, even if a client has sent the files. */
    const char *file;   /* Only for a lone file. */
    const json *config; /* May be NULL. */
    bool from_client;   /* That is JSON, which came over the network. */
} model_source;

/* model.c, on the loader. The caller owns *out, also after a failure. */
plumb_error *served_version_open(plumb_server *server, const model_source *source,
                                 served_version **out);
/* Gives the file to load, which is a private copy as long as `scratch` lasts. */
plumb_error *served_version_copy_model(served_version *s, arena *scratch, const char *path,
                                       const char **out);
/* Opens its pipe, which it frees. */
plumb_error *served_version_open_pipe(served_version *s, plumb_pipe_options options);

/* batch_check.c, on the loader */
/* Finds out whether it may be batched, unless that would hold up the server's start. */
plumb_error *batch_check_on_load(served_version *s, const model_source *source);
/* Has the loader do that, if its load has not. */
void batch_check_later(served_version *s);

/* config.c */
plumb_error *config_of(arena *pool, const model_source *source, model_config **out);
/* Refuses what Plumb cannot honour, and finds the file to serve. That is NULL for an ensemble. */
plumb_error *config_check(served_version *s, const model_source *source, const char **file);
/* NULL if there is none. */
const char *config_parameter(const model_config *config, const char *key);
#define PLAIN_NAME_RULE \
    "use up to 200 bytes of UTF-8, with no slash, backslash or control character, and no dot in " \
    "front"
bool is_plain_name(const char *name);
bool is_pipeline_file(const char *path);

/* ports.c */
/* Fills in the inputs, outputs and max_batch_size that the configuration leaves out, and checks the
 * rest against the graph. */
plumb_error *ports_from_graph(served_version *s);
/* The max_batch_size of a model whose configuration says nothing. 0 if it has no axis for that. */
int64_t usual_batch(const plumb_model *graph);
/* Makes the ports of a configuration that is complete. */
plumb_error *ports_make(served_version *s, const char *folder);
plumb_error *port_declare(arena *pool, port_list *list, const onnx_value *value);
bool port_takes(const port *p, int rank, const int64_t *dims);
/* The same port with the model's own shape. */
port port_inside(const port *p);
/* To the model's own shape or from it. The caller owns *out. */
plumb_error *port_reshape(const port *p, bool inward, const plumb_tensor *tensor,
                          plumb_tensor **out);
/* Such as FP32 [-1,4]. */
void port_describe(buffer *out, plumb_dtype dtype, size_t rank, const int64_t *dims);
/* Sets *out, or names those that there are. */
plumb_error *port_find(const served_version *s, bool input, const char *name, size_t *out);

typedef struct query query;

/* Starts as {0}. */
struct query {
    task task;
    /* query_prepare sets these, and the caller then fills in the inputs. */
    arena *pool;
    served_version *model;
    const plumb_tensor **inputs; /* By port, and borrowed. */
    /* The caller sets these. */
    size_t priority, timeout_us;
    double deadline; /* By clock_seconds. Each of the three is 0 for none. */
    bool is_trial;   /* It waits for no batch, and its steps are the versions that are on trial. */
    bool has_model_shapes; /* Its tensors skip any `reshape`, and have any number of rows. */
    size_t depth;          /* Among ensembles. */
    /* Called on the loop, perhaps before query_start returns. */
    void (*done)(query *self);
    void *context;

    plumb_error *error;
    plumb_tensor **outputs; /* By port. */
    bool in_flight, submitted;
    bool fits_batch; /* Its inputs have the same rows, and those fit into a batch. */
    size_t rows;
    size_t batch_rows; /* In the first of each batch, and else 0. */
    double started, queue_s, input_s, infer_s, output_s;
    plumb_request request;
    struct ensemble_run *run;
};

/* query.c, on the loop. The first takes the reference. */
plumb_error *query_prepare(query *q, arena *pool, served_version *model);
/* One that has an error already is only counted. */
void query_start(query *q);
/* Lets the queries of a round leave. Those that came together thus share a batch and a wake-up. */
void queries_dispatch(plumb_server *server);
/* Ends it early if it is still waiting. It is done as usual. */
void query_cancel(query *q);
void query_finish(query *q);
/* Of one that is not in flight. */
void query_clear(query *q);
/* On any thread. Takes the tensor, and checks it against its port. */
plumb_error *query_set_output(query *q, size_t output, plumb_tensor *tensor);

__attribute__((returns_nonnull)) plumb_error *error_queue_full(const served_version *s);
__attribute__((returns_nonnull)) plumb_error *error_withdrawn(void);

/* instances.c */
/* Fills in the instance groups, with their GPUs. Gives the instances in all, and each one's
 * threads. */
plumb_error *instances_settle(served_version *s, int64_t *instances, int64_t *threads);
/* The runner of those on one GPU, less the threads and the shapes that the server adds. */
plumb_error *instances_spec(served_version *s, int64_t gpu, runner_spec *spec, bool *builds);
/* Opens the runners, and the pipe that batches onto them. */
plumb_error *instances_open(served_version *s);

/* batch.c: the `run` of that pipe's stage. */
typedef struct {
    const served_version *model;
    plumb_context *context;
} batch_runner;

plumb_error *batch_run(void *runner, plumb_request *const *requests, size_t count);
/* Makes a query's request to the pipe. */
plumb_error *batch_prepare(query *q);

/* classify.c. Replaces the tensor by its `most` best classes for each row. The arena owns those. */
plumb_error *classify_output(arena *pool, const served_version *s, const port *p, size_t most,
                             const plumb_tensor **tensor);

/* pipeline.c */
/* The keys that name files, and then NULL. */
extern const char *const pipeline_path_keys[];
/* What lies beside the pipeline's file is meant, wherever the server was started. NULL if memory
 * ran out. */
const char *pipeline_find_path(arena *pool, const char *file, const char *given);
/* The root that no jump names. */
plumb_error *pipeline_find_entry(const plumb_pipe *pipe, const position **out);
/* The first stage or the last, or NULL. What only synchronises is passed over. */
const chain *chain_end(const chain *c, bool first);
plumb_error *pipeline_check_form(const model_config *c);
/* Private copies of its models go when `scratch` is freed. */
plumb_error *pipeline_open(served_version *s, arena *scratch, const char *file);
plumb_error *pipeline_prepare(query *q);
plumb_error *pipeline_take_result(query *q);

/* ensemble_plan.c and ensemble.c */
/* These two check all that needs no other model, before and after the ports are made. */
plumb_error *ensemble_check_form(served_version *s);
plumb_error *ensemble_plan(served_version *s);
/* Checks it against the models of its steps, which are in service or on trial. */
plumb_error *ensemble_check_steps(const served_version *s);
/* These two take a version of any kind. A NULL version is any. */
bool ensemble_has_step(const served_version *s, const char *name, const char *version);
bool ensemble_is_ready(const served_version *s);
/* Whether it would be, with the versions that are on trial in service. */
bool ensemble_is_ready_on_trial(const served_version *s);
plumb_error *ensemble_start(query *q);
void ensemble_cancel(query *q);

/* trial.c, on the loader */
/* Finds the saved comparison. Both are NULL if there is none. */
plumb_error *trial_find(arena *pool, const model_source *source, const char **inputs,
                        const char **outputs);
/* Runs the warm-ups of the configuration, and the saved comparison. */
plumb_error *trial_run(served_version *s, const model_source *source);
/* Only the second. */
plumb_error *trial_compare(served_version *s);

#endif
