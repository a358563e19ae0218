/* A check takes most failures for answers. */
#ifndef VERIFY_STOPPED_H
#define VERIFY_STOPPED_H

#include "base/error.h"

/* Whether it says nothing of the model, and must end the check. Accepts NULL. */
static inline bool error_ends_check(const plumb_error *err)
{
    return err && (error_is_out_of_memory(err) || plumb_error_code(err) == PLUMB_STOPPED ||
                   plumb_error_code(err) == PLUMB_IO);
}

#endif
