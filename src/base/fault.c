#include "base/fault.h"

fault_chooser *_Atomic fault_choice;
static atomic_long countdown[FAULT_KINDS];

static bool counts_down(fault_kind kind)
{
    return countdown[kind] > 0 && atomic_fetch_sub(&countdown[kind], 1) == 1;
}

void fault_arm(fault_kind kind, long nth)
{
    countdown[kind] = nth;
    fault_choice = counts_down;
}

bool fault_disarm(fault_kind kind)
{
    return atomic_exchange(&countdown[kind], 0) <= 0;
}
