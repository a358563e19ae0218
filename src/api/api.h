/* The runners that are built in. */
#ifndef API_API_H
#define API_API_H

#include "runner/runner.h"

extern const runner_registry built_in_runners;

#endif
