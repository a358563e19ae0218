/* Runners turn named tensors into named tensors. */
#ifndef PLUMB_RUNNER_H
#define PLUMB_RUNNER_H

#include "plumb/data.h"
#include "plumb/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A runtime with a model loaded. Threads may share a runner, each with a context of its own. A
 * child of fork() must open its own. */
typedef struct plumb_runner plumb_runner;
typedef struct plumb_context plumb_context;

typedef enum {
    PLUMB_CAN_RUN_GRAPHS = 1 << 0, /* Computes whatever graph it is given, a cut one too. */
    PLUMB_CAN_ISOLATE = 1 << 1,    /* May live in another process. */
} plumb_capability;

/* What a runner of the caller's own is lent for one inference. */
typedef struct {
    const plumb_tensors *inputs;
    plumb_names outputs;            /* The model's own, whatever is marked. None without a model. */
    const plumb_observer *observer; /* A run keeps the warnings that it is told. May be NULL. */
} plumb_own_call;

/* A function that stands in for a runtime. It needs no model, runs in this process on the thread
 * that asks for the inference, and cannot run a cut graph. */
typedef struct {
    const char *name;    /* As in a spec. It wins over a built-in one. */
    const char *runtime; /* For reports. Default: the name. */
    plumb_error *(*run)(void *context, const plumb_own_call *call, plumb_tensors *outputs);
    void *context; /* Must outlive the runner. */
} plumb_own_runner;

typedef struct {
    size_t size;
    bool isolate;     /* Run in a plumb-worker process, so that a crash or a hang is an error. */
    double timeout_s; /* For each load or inference of an isolated runner. Default: no limit. */
    const plumb_observer *observer; /* Must outlive the runner. */
    /* Once this is not 0, as a signal handler may make it, an isolated runner and the reference
     * give up with PLUMB_STOPPED, and any other does before its next inference. May be NULL. */
    const volatile int *stop;
    bool device_outputs; /* An engine on a GPU leaves its outputs there: see plumb/device_buffer.h.
                          */
    const plumb_own_runner *own_runners; /* More names that a spec may have. */
    size_t own_runner_count;
} plumb_runner_options;

/* `spec` is NAME[:key=value,...], such as "onnxrt:opt=none" or "ref". The model may be freed
 * afterwards. */
PLUMB_API plumb_error *plumb_runner_open(const char *spec, const plumb_model *model,
                                         const plumb_runner_options *options, plumb_runner **out);
/* Free its contexts first. */
PLUMB_API void plumb_runner_free(plumb_runner *runner);
/* Such as "ONNX Runtime 1.26.0". Borrowed. */
PLUMB_API const char *plumb_runner_runtime(const plumb_runner *runner);
PLUMB_API unsigned plumb_runner_capabilities(const plumb_runner *runner);

PLUMB_API plumb_error *plumb_context_new(plumb_runner *runner, plumb_context **out);
PLUMB_API void plumb_context_free(plumb_context *context);
/* One inference. The caller owns *out, which may outlive the runner.
 * A sequence `s` travels as `s[0]`, `s[1]`..., and as an output also has `s.length`. */
PLUMB_API plumb_error *plumb_context_run(plumb_context *context, const plumb_tensors *inputs,
                                         plumb_tensors **out);

/* Runs the first iteration of `inputs` `warm_up` times, then every iteration once, and adds the
 * outputs to `results` as a series called `name`. */
PLUMB_API plumb_error *plumb_runner_collect(plumb_runner *runner, const plumb_data *inputs,
                                            size_t warm_up, const char *name, plumb_data *results);

#ifdef __cplusplus
}
#endif

#endif
