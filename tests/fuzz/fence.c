/* What the library sees of the machine while it is fuzzed. An input can name any file, host or
 * program, so it gets one folder, no network, no other process, no runtime and little memory.
 * The linker sends each call of NAME here, to __wrap_NAME: CMakeLists.txt finds the names. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/process.h"
#include "base/writer.h"
#include "fuzz.h"
#include "protocol/client.h"
#include "runner/locate.h"
#include "serve/server.h"

enum { MEMORY = 2 << 20 };

/* NULL in a build without AddressSanitizer. */
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *start, size_t size);

WRAP(blob_open);
WRAP(writer_open);
WRAP(file_save);
WRAP(arena_array);
WRAP(memory_total);
WRAP(memory_available);
WRAP(memory_lacks);
WRAP(socket);
WRAP(client_open);
WRAP(listener_bind);
WRAP(process_start);
WRAP(module_runner_open);
WRAP(tensorrt_runner_open);
WRAP(device_locate);

static plumb_error *fenced_off(void)
{
    return plumb_error_new(PLUMB_NOT_INSTALLED, "a fuzz target has none");
}

static plumb_error *check_path(const char *path)
{
    const char *home = getenv("TMPDIR");
    size_t size = home ? strlen(home) : 0;
    bool inside = *path != '/' || (home && strncmp(path, home, size) == 0 && path[size] == '/');
    return inside && !strstr(path, "..") ? NULL : plumb_error_new(PLUMB_IO, "it is outside");
}

/* A file that is read has spare room after it, in which an overrun would not be seen. */
plumb_error *__wrap_blob_open(const char *path, blob **out)
{
    *out = NULL;
    TRY(check_path(path));
    TRY(__real_blob_open(path, out));
    if ((*out)->kind == BLOB_HEAP)
        EXPECT(((*out)->data = memory_resize((*out)->data, (*out)->size)));
    return NULL;
}

plumb_error *__wrap_writer_open(const char *path, writer **out)
{
    *out = NULL;
    TRY(check_path(path));
    return __real_writer_open(path, out);
}

plumb_error *__wrap_file_save(const char *path, const void *bytes, size_t size)
{
    TRY(check_path(path));
    return __real_file_save(path, bytes, size);
}

/* So has an arena's block, up to its alignment. */
void *__wrap_arena_array(arena *pool, size_t count, size_t size)
{
    char *block = __real_arena_array(pool, count, size);
    if (block && __asan_poison_memory_region)
        __asan_poison_memory_region(block + count * size, pool->next - block - count * size);
    return block;
}

size_t __wrap_memory_total(void)
{
    return MEMORY;
}

size_t __wrap_memory_available(void)
{
    return MEMORY;
}

bool __wrap_memory_lacks(size_t size)
{
    return size > MEMORY;
}

int __wrap_socket(int domain, int type, int protocol)
{
    errno = EACCES;
    return -1;
}

plumb_error *__wrap_client_open(arena *pool, const client_options *options, kserve_client **out)
{
    return fenced_off();
}

plumb_error *__wrap_listener_bind(listener *l, plumb_listener where)
{
    return NULL;
}

plumb_error *__wrap_process_start(const char *const *argv, bool capture, const char *variable,
                                  process *out)
{
    return fenced_off();
}

plumb_error *__wrap_module_runner_open(runner_spec *spec, const plumb_model *model,
                                       plumb_runner *runner)
{
    return fenced_off();
}

plumb_error *__wrap_tensorrt_runner_open(runner_spec *spec, const plumb_model *model,
                                         plumb_runner *runner)
{
    return fenced_off();
}

plumb_error *__wrap_device_locate(arena *pool, const char *name, const char **out)
{
    *out = strcmp(name, "cpu") == 0 ? BLANK_DEVICE : NULL;
    return NULL;
}
