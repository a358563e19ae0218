#include "device.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

plumb_host host;

void host_keep(const plumb_host *given)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!host.size)
        host = *given;
    pthread_mutex_unlock(&lock);
}

plumb_error *no_memory(void)
{
    return host_no_memory(&host);
}

plumb_error *unsuited(void)
{
    return host.error(PLUMB_UNSUPPORTED, "the tactic does not suit these shapes");
}

plumb_tactic *offer(offers *out, int64_t number, plumb_layout in, plumb_layout output,
                    const char *format, ...)
{
    out->count += out->count < PLUMB_MOST_TACTICS;
    plumb_tactic *tactic = &out->items[out->count - 1];
    va_list args;
    *tactic = (plumb_tactic){out->implementation, number, .output = output};
    for (size_t i = 0; i < PLUMB_PROGRAM_INPUTS; i++)
        tactic->inputs[i] = in;
    va_start(args, format);
    vsnprintf(tactic->name, sizeof tactic->name, format, args);
    va_end(args);
    size_t size = strlen(tactic->name);
    snprintf(tactic->name + size, sizeof tactic->name - size, "%s", out->suffix ? out->suffix : "");
    return tactic;
}

bool is_offered(const offers *out, int64_t number)
{
    bool found = false;
    for (size_t i = 0; i < out->count; i++)
        found |=
            out->items[i].implementation == out->implementation && out->items[i].tactic == number;
    return found;
}
