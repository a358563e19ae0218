/* What the files of `run` share. run.c takes the steps in order. */
#ifndef VERIFY_RUN_JOB_H
#define VERIFY_RUN_JOB_H

#include "verify/carry.h"
#include "verify/result.h"

typedef struct {
    const char *text;       /* Its spec as given. */
    runner_spec spec;       /* Without model=. */
    const char *label;      /* The name of its series. */
    bool is_own;            /* It is a function of the caller's. */
    plumb_model *model;     /* NULL only for such a one. */
    plumb_dtype lowered_to; /* By the run's `precision`, which spares a model=. */
    /* Known once it has run. */
    const char *runtime;
    name_list handed_over;
    size_t on_reference;
} job_runner;

typedef struct {
    const char *path; /* NULL for results that were in no file. */
    size_t index;     /* Among the series of that file. */
} saved_origin;

typedef struct {
    arena pool;
    const runner_registry *registry;
    plumb_run_options options;
    plumb_judge_options judging;
    plumb_marks marks;
    plumb_input_options drawing;
    plumb_runner_options running;
    plumb_result *result;
    const plumb_observer *observer;

    LIST(job_runner) runners;
    plumb_model *model;             /* The one that names the nodes. */
    plumb_model *graph, *converted; /* The runners' first of TensorFlow's, and of ONNX. */
    plumb_data *saved;
    LIST(saved_origin) origins; /* For each series of those that were loaded. */

    carry_list carried;
    const plumb_data *given; /* The inputs before they were fitted. NULL if they were generated. */
    plumb_data *inputs;
    const plumb_data *fed; /* With what was carried in them. NULL if nothing was. */

    plumb_data *results; /* The runners' series, and then the saved ones. */
    plumb_data *judged;  /* The same, laid out as TensorFlow's if any are. */
} run_job;

/* The first of that name, or NULL. */
const job_runner *job_find_runner(const run_job *j, const char *name);
plumb_error *data_add_all_series(plumb_data *into, const plumb_data *from);

/* run_load.c */

/* Lists the runners, each with its model loaded and marked. */
plumb_error *job_load_runners(run_job *j);
plumb_error *job_load_saved(run_job *j);

/* run_feed.c */

plumb_error *job_prepare_inputs(run_job *j);
/* Adds a series to `results`, and notes in the entry what computed it. */
plumb_error *job_run_runner(run_job *j, job_runner *entry, plumb_data *results);

/* run_save.c */

/* Refuses now what could not be saved afterwards. */
plumb_error *job_check_targets(const run_job *j);
/* All but the inputs, which are saved before anything can crash. */
plumb_error *job_save(run_job *j);
/* Gives the result its inputs and outputs. */
plumb_error *job_keep_data(run_job *j);

/* run_notes.c, for a result that has been judged */

/* Adds what the choice of runners and files leaves unchecked. */
void job_note_unchecked(const run_job *j);
plumb_error *job_add_hints(run_job *j);

#endif
