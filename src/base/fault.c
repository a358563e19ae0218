#include "base/fault.h"

atomic_long fault_countdown[FAULT_KINDS];

void fault_arm(fault_kind kind, long nth)
{
    fault_countdown[kind] = nth;
}

bool fault_disarm(fault_kind kind)
{
    return atomic_exchange(&fault_countdown[kind], 0) <= 0;
}
