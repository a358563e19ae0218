/* `plumb` and its worker, from the same objects as the real ones, with faults put under them.
 * tests/injecting.py drives them, and mirrors `injection`. */
#ifndef INJECTOR_INJECTOR_H
#define INJECTOR_INJECTOR_H

#include <limits.h>

#include "sweep.h"

/* In the file that INJECTION names, which the driver, the program and its workers all map. */
typedef struct {
    enum { AT_ALLOCATION, AT_WRITE } place;
    enum { FAIL, KILL, CUT } effect;
    long program;         /* Its process, for the driver and for KILL. */
    long cut_size;        /* CUT leaves so many bytes */
    char cut_path[256];   /* of this file. */
    long blocks, handles; /* The memory and the descriptors that the program left open. */
    sweep sweep;
} injection;

/* NULL until injection_start. */
extern injection *injected;

injection *injection_map(void);
void injection_start(injection *shared);
/* Whether this operation is to fail. */
bool injection_strikes(int place);
long blocks_in_use(void);

#endif
