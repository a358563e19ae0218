/* What the targets for models share. */
#ifndef TESTS_FUZZ_MODELS_H
#define TESTS_FUZZ_MODELS_H

#include "fuzz.h"
#include "graph/model.h"

/* Shows it, and reads its weights. */
void model_look_at(arena *pool, const plumb_model *model);
/* Infers it, and runs it on the reference for as long as its tensors are small and its steps few.
 * False if they are not: a model may ask for any amount of work. It gives the inputs. */
bool model_is_cheap(arena *pool, const plumb_model *model, plumb_data **inputs);

#endif
