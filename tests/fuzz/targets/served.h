/* A server for the targets that need one. It listens nowhere: a client is one end of a socket pair.
 */
#ifndef TESTS_FUZZ_SERVED_H
#define TESTS_FUZZ_SERVED_H

#include "fuzz.h"
#include "serve/server.h"

/* Writes the repository "models", unless it is there. "relu" takes FP32 [-1,3] as x, "pipe" is a
 * pipeline around it, and "echo" gives back any tensor. */
void repository_make(void);
/* The process's one server, on that repository. */
plumb_server *server_get(plumb_model_control control);
/* Sends bytes in pieces of up to that size on a new connection, and gives all that comes back. */
span server_talk(arena *pool, plumb_service service, span bytes, size_t piece);

#endif
