/* An ensemble's steps, and the tensors that pass between them. */
#ifndef SERVE_ENSEMBLE_H
#define SERVE_ENSEMBLE_H

#include "serve/model.h"

typedef struct {
    const char *name; /* The model's own. */
    size_t tensor;
} step_link;

typedef LIST(step_link) link_list;

typedef struct {
    const char *model, *version;
    link_list inputs, outputs;
} ensemble_step;

/* The first tensors are the ensemble's inputs, in their order. */
struct ensemble_plan {
    LIST(ensemble_step) steps;
    name_list tensors;
    name_map places;
};

#endif
