/* Engines as runners: `--runner DEVICE[:key=value,...]`. docs/engines.md lists the keys. */
#ifndef ENGINE_RUNNER_H
#define ENGINE_RUNNER_H

#include "engine/engine.h"
#include "plumb/rewrite.h"

/* What a spec asks of a build. */
typedef struct {
    plumb_engine_options options;
    build_hints hints;
    const char *save_engine, *save_tactics, *tag;
} engine_request;

/* That a build of the model may write the file. Accepts NULL. */
plumb_error *engine_check_target(const plumb_model *model, const char *path);
/* Takes all of the spec's keys; those that the builder does not know are the device's. The request
 * borrows from the arena. */
plumb_error *engine_request_read(arena *pool, runner_spec *spec, const plumb_model *model,
                                 engine_request *out);

/* Where an engine would run. */
typedef struct {
    const char *hardware, *version;
    const char *memory; /* NULL for the host's. */
} engine_site;

/* Opens the spec's device, and builds nothing. The texts are in the arena. */
plumb_error *engine_find_site(arena *pool, runner_spec *spec, const plumb_model *model,
                              engine_site *out);

runner_opener engine_runner_open;
/* "Plumb's CPU engine, on oneDNN 3.1.0". NULL if memory ran out. */
const char *engine_title(arena *pool, const plumb_engine *e);
/* One line on what a build has made. */
void engine_announce(const plumb_engine *e, double seconds);

/* Inputs at each corner of each profile, and then the user's. */
typedef struct {
    plumb_engine *e;
    plumb_data *inputs;
    LIST(size_t) profiles; /* For each iteration, one more than the one to use, or 0 for any. */
    plumb_execution *execution;
    size_t next;
} engine_tour;

/* `drawing` and `given` may be NULL. An engine that takes any shape has no corners. */
plumb_error *tour_plan(arena *pool, plumb_engine *e, const plumb_input_options *drawing,
                       const plumb_data *given, engine_tour *out);
/* For those inputs only, in their order. It owns nothing. */
plumb_runner tour_runner(engine_tour *tour);

/* Those that the device has no kernel for, and that the reference therefore cannot check. */
size_t engine_nodes_on_reference(const plumb_engine *e);
plumb_error *engine_verify_with(const runner_registry *registry, plumb_engine *e,
                                const plumb_model *original, const plumb_verify_options *options,
                                plumb_result **out);

#endif
