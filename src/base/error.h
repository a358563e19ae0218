/* Making errors, and telling an observer. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "plumb/core.h"

#define TRY PLUMB_TRY

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define error_invalid(...) plumb_error_new(PLUMB_INVALID, __VA_ARGS__)

/* Needs no memory itself. */
__attribute__((returns_nonnull)) plumb_error *error_no_memory(void);
/* Whether an allocation failed, as against a size that was refused before any. Accepts NULL. */
bool error_is_out_of_memory(const plumb_error *err);
/* The text, then what errno says. */
__attribute__((returns_nonnull)) plumb_error *error_errno(const char *format, ...) PLUMB_PRINTF(1);

/* Takes both. Either may be NULL. */
static inline plumb_error *error_first(plumb_error *first, plumb_error *later)
{
    if (first)
        plumb_error_free(later);
    return first ? first : later;
}

/* Both accept NULL. The second takes the error. */
plumb_error *error_copy(const plumb_error *err);
plumb_error *error_recode(plumb_error *err, plumb_code code);

/* PLUMB_STOPPED if the flag is set, and else NULL. Accepts NULL. */
plumb_error *error_if_stopped(const volatile int *stop);

/* Both accept a NULL observer. A message is cut at 2 KB. */
void observe_log(const plumb_observer *observer, plumb_log_level level, const char *format, ...)
    PLUMB_PRINTF(3);
void observe_progress(const plumb_observer *observer, const char *task, size_t done, size_t total);

/* Copies a caller's sized struct, which may be NULL or from another release, into ours. */
__attribute__((warn_unused_result)) plumb_error *options_copy(void *ours, size_t our_size,
                                                              const void *theirs);

#endif
