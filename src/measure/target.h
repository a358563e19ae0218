/* A model on a server, and the calls around a load: what it takes, and what the server counted. */
#ifndef MEASURE_TARGET_H
#define MEASURE_TARGET_H

#include "measure/study.h"
#include "plumb/serve.h"
#include "protocol/client.h"

typedef struct {
    client_options client_options; /* The caller sets these five. */
    load_path via;
    bool streaming;
    plumb_server *server; /* For VIA_CALL, which uses the network only around the load. */

    bool *is_stuck; /* Likewise. It is set if a run does not end, and then nothing may be freed. */

    kserve_client *client;
    const server_metadata *about; /* NULL if the server does not tell. */
    const model_metadata *metadata;
    const model_config *config; /* NULL if the server does not tell. */
    size_t max_batch_size;      /* 0 if its inputs have no axis for the batch. */
    name_list models;           /* Itself, and then the steps of an ensemble, however deep. */
} target;

/* Asks the server about the model that the address names, or if it names none its only one. */
plumb_error *target_open(arena *pool, target *t);
/* Sends one request, and waits. The arena owns the outputs. */
plumb_error *target_infer(const target *t, arena *pool, const plumb_tensors *inputs,
                          plumb_tensors **out);
/* The tensors of a reply. The arena owns them. */
plumb_error *outputs_of_reply(arena *pool, const infer_message *reply, plumb_tensors **out);

/* Totals for each model, in the place of means. None if the server keeps no statistics. */
typedef LIST(plumb_server_times) server_counts;

plumb_error *target_count(const target *t, arena *pool, server_counts *out);
/* Gives the point what has happened between two counts. */
plumb_error *counts_to_point(arena *pool, const server_counts *before, const server_counts *after,
                             plumb_point *out);

#endif
