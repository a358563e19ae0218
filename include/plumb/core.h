/* Errors, logging and the version. */
#ifndef PLUMB_CORE_H
#define PLUMB_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLUMB_VERSION "0.1.0"
#define PLUMB_API __attribute__((visibility("default")))
#define PLUMB_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* The version of the library in use, which may be later than PLUMB_VERSION. */
PLUMB_API const char *plumb_version(void);

/* A call that can fail returns NULL on success, or an error that the caller frees. */
typedef struct plumb_error plumb_error;

typedef enum {
    PLUMB_INVALID = 1, /* Bad input. */
    PLUMB_UNSUPPORTED,
    PLUMB_IO,
    PLUMB_NO_MEMORY,
    PLUMB_NOT_INSTALLED, /* A runtime or a module is missing. */
    PLUMB_RUNTIME,       /* A runtime or a user's script reported a failure. */
    PLUMB_CRASHED,       /* A worker process died. */
    PLUMB_TIMED_OUT,
    PLUMB_STOPPED,   /* The caller asked for that. */
    PLUMB_NOT_FOUND, /* A request lacks its data, or names no node or model. */
    PLUMB_BUSY,      /* A queue is full. */
    PLUMB_EXISTS,    /* The name is taken. */
    PLUMB_DENIED,    /* A server's token is missing or wrong. */
    PLUMB_TOO_LARGE, /* A message is past a limit. */
} plumb_code;

/* Returns an error from the calling function. Only for functions with nothing to clean up. */
#define PLUMB_TRY(call) \
    do { \
        plumb_error *plumb_try_error = (call); \
        if (plumb_try_error) \
            return plumb_try_error; \
    } while (0)

/* For callbacks that need to fail. Never returns NULL. */
PLUMB_API __attribute__((returns_nonnull)) plumb_error *plumb_error_new(plumb_code code,
                                                                        const char *format, ...)
    PLUMB_PRINTF(2);
/* Takes err and returns it with context put in front. NULL stays NULL. */
PLUMB_API plumb_error *plumb_error_wrap(plumb_error *err, const char *format, ...) PLUMB_PRINTF(2);
PLUMB_API plumb_code plumb_error_code(const plumb_error *err);
/* Context, then cause. Borrowed. */
PLUMB_API const char *plumb_error_message(const plumb_error *err);
PLUMB_API void plumb_error_free(plumb_error *err);

typedef enum { PLUMB_LOG_DETAIL, PLUMB_LOG_INFO, PLUMB_LOG_WARNING } plumb_log_level;

/* The library never prints: it tells an observer, on the calling thread. Either function may be
 * NULL. `total` is 0 when the amount of work is not known. */
typedef struct {
    void (*log)(void *context, plumb_log_level level, const char *message);
    void (*progress)(void *context, const char *task, size_t done, size_t total);
    void *context;
} plumb_observer;

/* Gives back something that was lent. */
typedef void plumb_release(void *object);

/* A borrowed list of strings. */
typedef struct {
    const char *const *items;
    size_t count;
} plumb_names;

#ifdef __cplusplus
}
#endif

#endif
