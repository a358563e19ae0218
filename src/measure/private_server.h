/* A server that is started only to be measured. */
#ifndef MEASURE_PRIVATE_SERVER_H
#define MEASURE_PRIVATE_SERVER_H

#include "measure/target.h"

/* Has a server listen on a free port of this machine, for whoever has the token that it makes. */
plumb_error *server_keep_private(arena *pool, bool grpc, plumb_server_options *options);
plumb_error *target_of_port(arena *pool, int port, const char *token, bool grpc, target *out);
/* Returns when its models are as they will stay: the batch check may come after the start. */
void server_settle(plumb_server *server);

#endif
