/* Every allocation and every write asks here first, so that a test can make any one fail. */
#ifndef BASE_FAULT_H
#define BASE_FAULT_H

#include <stdatomic.h>
#include <stdbool.h>

typedef enum { FAULT_ALLOC, FAULT_WRITE, FAULT_KINDS } fault_kind;

/* Makes the nth operation of this kind from now fail, once. */
void fault_arm(fault_kind kind, long nth);
/* Returns whether the fault was reached. */
bool fault_disarm(fault_kind kind);

extern atomic_long fault_countdown[FAULT_KINDS];

static inline bool fault_strikes(fault_kind kind)
{
    return atomic_load_explicit(&fault_countdown[kind], memory_order_relaxed) > 0 &&
           atomic_fetch_sub(&fault_countdown[kind], 1) == 1;
}

#endif
