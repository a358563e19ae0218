/* Plumb's public C API. docs/c-api.md is the guide.
 *
 * A struct that starts with `size` is filled by the caller: set `size` to its sizeof, so that later
 * releases can add fields. Zero fields mean the default, and so does a NULL pointer to the struct.
 * A struct that the library hands out may grow at its end. Every `_free` accepts NULL. */
#ifndef PLUMB_PLUMB_H
#define PLUMB_PLUMB_H

#include "plumb/bench.h"
#include "plumb/check.h"
#include "plumb/cluster.h"
#include "plumb/compare.h"
#include "plumb/core.h"
#include "plumb/data.h"
#include "plumb/debug.h"
#include "plumb/device_buffer.h"
#include "plumb/engine.h"
#include "plumb/inputs.h"
#include "plumb/inspect.h"
#include "plumb/model.h"
#include "plumb/module.h"
#include "plumb/monitor.h"
#include "plumb/pipe.h"
#include "plumb/plugin.h"
#include "plumb/records.h"
#include "plumb/report.h"
#include "plumb/request.h"
#include "plumb/rewrite.h"
#include "plumb/run.h"
#include "plumb/runner.h"
#include "plumb/serve.h"
#include "plumb/study.h"
#include "plumb/surgeon.h"
#include "plumb/tensor.h"
#include "plumb/tune.h"

#endif
