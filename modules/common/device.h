/* What the modules of devices share: the host's services, and the list of a layer's tactics. */
#ifndef COMMON_DEVICE_H
#define COMMON_DEVICE_H

#include "module.h"
#include "plumb/device.h"

/* Valid after host_keep, which any thread may call. */
extern plumb_host host;
void host_keep(const plumb_host *given);

__attribute__((returns_nonnull)) plumb_error *no_memory(void);
/* For a tactic that cannot take a layer's shapes. */
__attribute__((returns_nonnull)) plumb_error *unsuited(void);

typedef struct {
    plumb_tactic *items;
    size_t count;
    int64_t implementation; /* Of the solver at hand. */
    const char *suffix;     /* For its tactics' names. May be NULL. */
} offers;

/* A new tactic with every input in one layout. In a full list it takes the last one's place. */
plumb_tactic *offer(offers *out, int64_t number, plumb_layout in, plumb_layout output,
                    const char *format, ...) PLUMB_PRINTF(5);
/* Whether the solver at hand has offered that number already. */
bool is_offered(const offers *out, int64_t number);

#endif
