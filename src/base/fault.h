/* Every allocation and every write asks here first, so that a test can make any one fail. Only code
 * that is linked with the library's objects can reach this: no flag, variable or export does. */
#ifndef BASE_FAULT_H
#define BASE_FAULT_H

#include <stdatomic.h>
#include <stdbool.h>

typedef enum { FAULT_ALLOC, FAULT_WRITE, FAULT_KINDS } fault_kind;

/* Says whether an operation is to fail. Any thread may call it. */
typedef bool fault_chooser(fault_kind kind);
extern fault_chooser *_Atomic fault_choice;

/* Makes the nth operation of this kind from now fail, once. */
void fault_arm(fault_kind kind, long nth);
/* Returns whether the fault was reached. */
bool fault_disarm(fault_kind kind);

static inline bool fault_strikes(fault_kind kind)
{
    fault_chooser *chooses = atomic_load_explicit(&fault_choice, memory_order_relaxed);
    return chooses && chooses(kind);
}

#endif
