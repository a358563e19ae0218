/* The inspections that do more than render, on a page of the caller's. */
#ifndef API_INSPECT_H
#define API_INSPECT_H

#include "plumb/inspect.h"
#include "report/inspect.h"

/* The arena owns *out. */
plumb_error *engine_record_load(arena *pool, const char *path, const engine_record **out);
/* `places` are those of the good and of the bad replays. Both of these write their JSON to `facts`.
 */
plumb_error *show_tactic_differences(arena *pool, const char *const places[2],
                                     const plumb_observer *observer, page *out, buffer *facts);
/* With `only_if_refused`, nothing is saved of a model whose nodes are all supported. */
plumb_error *show_capability(arena *pool, const plumb_model *model,
                             const plumb_capability_options *options, bool only_if_refused,
                             page *out, buffer *facts);

#endif
