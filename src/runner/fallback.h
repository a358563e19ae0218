/* ONNX Runtime, for the single nodes that the reference has no kernel for. */
#ifndef RUNNER_FALLBACK_H
#define RUNNER_FALLBACK_H

#include <pthread.h>

#include "ops/program.h"
#include "runner/runner.h"

typedef struct {
    plumb_runner *owner; /* Is told which nodes were handed over. */
    const op_program *program;
    name_list libraries; /* Of custom operators. */
    pthread_mutex_t lock;
    name_map places; /* Nodes that are alike share a runner. */
    LIST(plumb_runner *) runners;
    bool *noted; /* For each step. */
} fallback;

plumb_error *fallback_open(plumb_runner *owner, const op_program *program, name_list libraries,
                           fallback *out);
/* `cause` says why the reference does not do it. */
plumb_error *fallback_run(fallback *other, op_call *c, const char *cause);

#endif
