/* A live server as a runner. docs/runners.md lists the keys. */
#ifndef PROTOCOL_REMOTE_H
#define PROTOCOL_REMOTE_H

#include "runner/runner.h"

runner_opener remote_runner_open;

#endif
