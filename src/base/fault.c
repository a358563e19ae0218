#include "base/fault.h"

#include <stdatomic.h>

static atomic_long countdown[FAULT_KINDS];

void fault_arm(fault_kind kind, long nth)
{
    countdown[kind] = nth;
}

bool fault_disarm(fault_kind kind)
{
    return atomic_exchange(&countdown[kind], 0) <= 0;
}

bool fault_strikes(fault_kind kind)
{
    return atomic_load_explicit(&countdown[kind], memory_order_relaxed) > 0 &&
           atomic_fetch_sub(&countdown[kind], 1) == 1;
}
