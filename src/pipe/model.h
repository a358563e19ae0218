/* The stage that runs a model. */
#ifndef PIPE_MODEL_H
#define PIPE_MODEL_H

#include "engine/runner.h"
#include "pipe/pipe.h"

/* The keys that change what is built, less the range. An engine file cannot honour them. */
#define NODE_PRECISION_KEYS \
    "precision::fp32", "precision::fp16", "precision::output::fp32", "precision::output::fp16"
#define EDITING_KEYS \
    "mean", "std", "precision", NODE_PRECISION_KEYS, "calibrate_input", "calibrate_cache"

/* The checks give open sizes this, and if the model cannot run so, the largest of the range. */
enum { CHECKED_SIZE = 32 };

typedef struct {
    const char *name;
    plumb_dtype dtype;
    int rank;
    int64_t *min, *max;
} model_input;

/* What one instance takes. */
typedef struct {
    model_input *inputs;
    size_t count;
    bool batched;    /* A request is one row of axis 0. Otherwise it is the whole input. */
    size_t min, max; /* Requests in a batch. */
} model_range;

typedef enum { KEEP_OUTPUTS, OUTPUTS_TO_HOST, SOFTMAX, SOFTMAX_TOP } postprocessor;

/* What the instances of a group share. */
typedef struct {
    arena *pool;
    const runner_registry *registry;
    const plumb_stage_setup *setup; /* While it is being opened. */
    const char *cache;              /* May be NULL. */
    const plumb_model *model;
    LIST(model_range) ranges; /* For each instance, and the last for any further ones. */
    postprocessor postprocessor;
    plumb_runner *runner;
    plumb_names input_names;  /* The runner's, which `mean` and `std` change. */
    const char *memory;       /* Such as "cuda:0", or NULL. */
    const volatile int *stop; /* May be NULL. */
} pipe_model;

typedef struct {
    pipe_model *shared;
    const model_range *range;
    plumb_context *context;
    plumb_tensor **joined; /* For each input, the last batch, whose memory the next may use. */
} model_instance;

static inline bool chain_runs_model(const chain *c)
{
    return c && c->stage && c->built_in && c->stage->run == model_stages[0].run;
}

/* NULL for an empty value too. */
static inline const char *pipe_model_option(const pipe_model *s, const char *key)
{
    const char *value = plumb_stage_option(s->setup, key);
    return value && *value ? value : NULL;
}

/* model_range.c */
/* From the keys `min` and `max`, or from an engine file. */
plumb_error *ranges_read(pipe_model *s);
/* The smallest that holds them all. */
plumb_error *ranges_join(const pipe_model *s, model_range *out);
/* For the least batch of a range, or for one row, with the other sizes as near to `size` as it
 * allows. */
plumb_error *range_input_options(arena *pool, const model_range *all, int64_t size, bool one_row,
                                 plumb_input_options *out);

/* model_check.c */
typedef struct {
    arena *pool;
    const runner_registry *registry;
    const plumb_model *model;
    const model_range *range;
    const volatile int *stop; /* May be NULL. */
    const char *inputs;       /* A file, or NULL for random ones. */
    const char *remedy;       /* What the user can do besides mending the model. */
} range_check;

/* *ran is false if the error is that the check could not be made. */
plumb_error *range_check_batch(const range_check *check, bool *ran);
/* Refuses a model whose samples would not get their own answers in a batch. */
plumb_error *ranges_check_batch(const pipe_model *s);
/* In its place where check_batch is `try`: such a model gets batches of 1. No cache saves this. */
void ranges_try_batch(pipe_model *s);

/* model_edit.c */
/* What the keys ask for, or NULL for the model's own. */
plumb_error *pipe_model_precision(const pipe_model *s, const char **out);
/* The model with `mean` and `std` in front, in the precision that the keys ask for. A lowered
 * one that is too far from the original is refused. */
plumb_error *pipe_model_edit(const pipe_model *s, const plumb_model **out);

/* model_runner.c */
typedef struct {
    runner_spec spec;
    bool builds; /* It is one of Plumb's engines. */
    bool may_be_tensorrt;
    engine_site site;
} runner_choice;

/* Loads the model, reads the ranges and opens the runner. */
plumb_error *pipe_model_open(pipe_model *s);
/* The same, but it only says which runner that would be, unless TensorRT is there. */
plumb_error *pipe_model_describe(pipe_model *s, runner_spec *out);

/* model_cache.c */
/* *out is NULL unless there is a cache that is whole, and was built from the same. Without a
 * `choice` the model is not at hand, and only the keys are compared. */
plumb_error *cache_load(const pipe_model *s, const runner_choice *choice, const plumb_model **out);
/* Has the runner save the engine that it builds. */
plumb_error *cache_request(const pipe_model *s, runner_choice *choice);

/* model_sample.c */
typedef struct {
    plumb_tensor *tensor; /* Of the model's rank, and of its type unless `join` can convert it. */
    bool channels_last;   /* And the model takes them first. */
} sample_input;

/* Checks one request's data, and gives each input. The arena owns them. `memory` may be NULL. */
plumb_error *sample_read(arena *pool, const model_range *range, const char *memory,
                         const plumb_value *data, sample_input *out);
/* Whether two can be in one batch. */
bool samples_match(const sample_input *a, const sample_input *b, size_t count);
/* One input of `rows` samples. *out may hold the batch before, and the caller owns it. */
plumb_error *samples_join(const sample_input *const *samples, size_t rows, size_t input,
                          plumb_dtype dtype, plumb_tensor **out);

/* model_device.c */
/* Whether it is in that memory, which may be NULL, and can join a batch of that type there. */
bool sample_stays_on_device(const plumb_tensor *given, bool channels_last, plumb_dtype dtype,
                            const char *memory);
/* As samples_join, for those that stay. Each has any number of rows, and `dims` their sum. */
plumb_error *samples_join_on_device(const sample_input *const *samples, size_t count, size_t input,
                                    plumb_dtype dtype, const int64_t *dims, plumb_tensor **out);

#endif
