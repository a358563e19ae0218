#include "debug/watch.h"

#include "runner/exchange.h"
#include "runner/fallback.h"

typedef struct {
    plumb_runner owner;
    fallback other;
    interpreter machine;
    watcher *watch;
    void *context;
} watched;

static plumb_error *fall_back(void *context, op_call *c, const char *cause)
{
    return fallback_run(&((watched *)context)->other, c, cause);
}

static plumb_error *around(void *context, op_call *c, bool after)
{
    watched *w = context;
    return w->watch(w->context, &w->machine.frame, c, after);
}

static plumb_error *run(watched *w, const op_program *program, const plumb_tensors *inputs,
                        plumb_tensors *outputs)
{
    const plumb_runner_options *given = &w->owner.options;
    run_options options = {.unrounded = outputs != NULL,
                           .timeout_s = given->timeout_s,
                           .fall_back = fall_back,
                           .context = w,
                           given->observer,
                           around,
                           given->stop};
    TRY(fallback_open(&w->owner, program, (name_list){0}, &w->other));
    TRY(interpreter_open(&w->owner.pool, program, &options, &w->machine));
    TRY(frame_feed(&w->machine.frame, inputs));
    TRY(interpreter_run(&w->machine));
    for (size_t i = 0; outputs && i < program->main->outputs.count; i++) {
        const op_slot *slot = program->main->outputs.items[i];
        TRY(value_to_tensors(&w->owner.pool, &w->machine.frame.values[slot->index], slot->name,
                             (exchange_form){true}, outputs));
    }
    return NULL;
}

plumb_error *run_watched(const op_program *program, const plumb_tensors *inputs,
                         const plumb_runner_options *options, watcher *watch, void *context,
                         plumb_tensors *outputs)
{
    watched w = {{.options = *options}, .watch = watch, context};
    plumb_error *err = run(&w, program, inputs, outputs);
    arena_free(&w.owner.pool);
    return err;
}
