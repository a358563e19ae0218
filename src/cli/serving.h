/* What `serve`, `bench` and `tune` have in common. */
#ifndef CLI_SERVING_H
#define CLI_SERVING_H

#include "cli/args.h"
#include "plumb/bench.h"

extern const flag_group served_runner_flags, lone_flags;

/* Those two groups. */
plumb_error *read_serving(arguments *args, plumb_server_options *out);
/* --atol and --rtol. Leaves *out alone without them. */
plumb_error *read_tolerances(arguments *args, const plumb_criteria **out);
/* Those, and the flags for inputs. */
plumb_error *read_requests(arguments *args, plumb_request_options *out);
/* As list_reports, where a report may be CSV too. */
plumb_error *list_study_reports(arguments *args, name_list *out);
plumb_error *save_study(const arguments *args, const plumb_study *study, name_list paths,
                        bool cut_short);
void raise_descriptor_limit(void);

#endif
