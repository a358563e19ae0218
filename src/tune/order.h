/* What passes between a search and another machine: the order for one measurement, and the reply.
 */
#ifndef TUNE_ORDER_H
#define TUNE_ORDER_H

#include "plumb/tune.h"
#include "tune/trial_server.h"

/* In an order's texts it stands for the folder that the other machine makes. These are in that. */
#define ORDER_FOLDER "/plumb-elsewhere"
#define ORDER_REPOSITORY "repository"
#define ORDER_TIMINGS "timings.cache"
#define ORDER_SAMPLES "samples"
#define ORDER_INPUTS "inputs.npz"

typedef struct {
    const char *to;   /* From the folder. */
    const char *text; /* NULL for one of the measurement's files, */
    size_t file;      /* which is this. */
    bool may_link;    /* Nothing writes to it. */
} placed_file;

/* One setting of an endpoint's criteria. */
typedef struct {
    size_t endpoint_index;
    const char *output;
    int setting;
    double value;
} endpoint_rule;

typedef struct {
    const char *version;
    enum { WORK_LONE, WORK_PROBE, WORK_TRIAL } kind;
    LIST(placed_file) files;
    const char *timings; /* The timing cache. May be NULL. */
    /* The endpoints' samples and criteria travel as ORDER_SAMPLES and as rules. A probe has no
     * endpoints.
     */
    load_plan plan;
    LIST(endpoint_rule) rules;
    /* As in a child_request. */
    const char *model, *runner;
    int crowd;
    size_t tuned_rows, most_rows;
    double longest_s;
} work_order;

typedef struct {
    const char *machine, *software;
    const char *fault; /* What speaks against the setting, or NULL. */
    int code;
    bool has_started; /* Its server had. */
    const char *timings;
    plumb_point *point;
    LIST(lone_times) lone;
    cost_curve curve;    /* Only its load_s and its costs. */
    const char *answers; /* A probe's file, in base64. */
} work_reply;

void order_to_json(const work_order *order, buffer *out);
void reply_to_json(const work_reply *made, buffer *out);
/* Neither borrows the text. */
plumb_error *order_from_text(arena *pool, const char *text, work_order *out);
plumb_error *reply_from_text(arena *pool, const char *text, work_reply *out);

/* Lists the criteria of its endpoints as rules. */
plumb_error *order_add_rules(arena *pool, work_order *order);
plumb_error *order_save_samples(const load_plan *plan, const char *path);
/* Gives the endpoints those samples, and the criteria of the rules. */
plumb_error *order_restore_endpoints(arena *pool, work_order *order, const char *path);
/* *out is NULL if there is no such file. */
plumb_error *text_of_file(arena *pool, const char *path, const char **out);

#endif
