#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/text.h"

struct plumb_error {
    plumb_code code;
    char *message;
};

static char no_memory_text[] = "out of memory";
static plumb_error no_memory = {PLUMB_NO_MEMORY, no_memory_text};

plumb_error *error_no_memory(void)
{
    return &no_memory;
}

static plumb_error *error_from(plumb_code code, const char *cause, const char *format, va_list args)
{
    buffer text = {0};
    buffer_vprintf(&text, format, args);
    if (cause)
        buffer_printf(&text, ": %s", cause);
    plumb_error *err = text.failed ? NULL : memory_alloc(sizeof *err);
    if (!err) {
        buffer_free(&text);
        return &no_memory;
    }
    *err = (plumb_error){code, text.data};
    return err;
}

plumb_error *plumb_error_new(plumb_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    plumb_error *err = error_from(code, NULL, format, args);
    va_end(args);
    return err;
}

plumb_error *error_errno(const char *format, ...)
{
    plumb_code code = errno == ENOMEM ? PLUMB_NO_MEMORY : PLUMB_IO;
    char room[128];
    const char *cause = strerror_r(errno, room, sizeof room);
    va_list args;
    va_start(args, format);
    plumb_error *err = error_from(code, cause, format, args);
    va_end(args);
    return err;
}

plumb_error *plumb_error_wrap(plumb_error *err, const char *format, ...)
{
    if (!err)
        return NULL;
    va_list args;
    va_start(args, format);
    plumb_error *wrapped = error_from(err->code, err->message, format, args);
    va_end(args);
    /* If memory ran out, that is the error. A cause without its place could end up in a finding. */
    plumb_error_free(err);
    return wrapped;
}

plumb_code plumb_error_code(const plumb_error *err)
{
    return err->code;
}

const char *plumb_error_message(const plumb_error *err)
{
    return err->message;
}

void plumb_error_free(plumb_error *err)
{
    if (!err || err == &no_memory)
        return;
    memory_free(err->message);
    memory_free(err);
}

void observe_log(const plumb_observer *observer, plumb_log_level level, const char *format, ...)
{
    if (!observer || !observer->log)
        return;
    char message[2048];
    va_list args;
    va_start(args, format);
    text_format(message, sizeof message, format, args);
    va_end(args);
    observer->log(observer->context, level, message);
}

void observe_progress(const plumb_observer *observer, const char *task, size_t done, size_t total)
{
    if (observer && observer->progress)
        observer->progress(observer->context, task, done, total);
}

plumb_error *options_copy(void *ours, size_t our_size, const void *theirs)
{
    size_t size = theirs ? *(const size_t *)theirs : 0;
    memset(ours, 0, our_size);
    if (theirs && size <= sizeof size)
        return error_invalid("a struct's `size` is not set; set it to the struct's sizeof");
    if (theirs)
        memcpy(ours, theirs, MIN(our_size, size));
    *(size_t *)ours = our_size;
    return NULL;
}

bool error_is_out_of_memory(const plumb_error *err)
{
    return err && plumb_error_code(err) == PLUMB_NO_MEMORY &&
           strstr(plumb_error_message(err), plumb_error_message(error_no_memory()));
}

plumb_error *error_if_stopped(const volatile int *stop)
{
    return stop && __atomic_load_n(stop, __ATOMIC_RELAXED)
               ? plumb_error_new(PLUMB_STOPPED, "it was stopped")
               : NULL;
}

plumb_error *error_copy(const plumb_error *err)
{
    return err ? plumb_error_new(plumb_error_code(err), "%s", plumb_error_message(err)) : NULL;
}

plumb_error *error_recode(plumb_error *err, plumb_code code)
{
    plumb_error *other = err ? plumb_error_new(code, "%s", plumb_error_message(err)) : NULL;
    plumb_error_free(err);
    return other;
}
