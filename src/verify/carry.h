/* Feeding one iteration's outputs to the next. */
#ifndef VERIFY_CARRY_H
#define VERIFY_CARRY_H

#include "runner/runner.h"

typedef struct {
    const char *output, *input;
} carry_pair;

typedef LIST(carry_pair) carry_list;

/* Each word is OUTPUT:INPUT. What a `*` matches in the output stands for the `*` in the input. */
plumb_error *carry_resolve(arena *pool, const plumb_model *model, plumb_names words,
                           carry_list *out);
/* Gives the later iterations any carried input that only the first has. The arena owns *out. */
plumb_error *carry_fill_in(arena *pool, const carry_list *pairs, const plumb_data *given,
                           plumb_data **out);
/* As plumb_runner_collect. `fed` gets the inputs as they really were, and may be NULL. */
plumb_error *carry_collect(plumb_runner *runner, const carry_list *pairs, const plumb_data *inputs,
                           const char *name, plumb_data *results, plumb_data *fed);

#endif
