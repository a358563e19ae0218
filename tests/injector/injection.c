#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fault.h"
#include "injector.h"

injection *injected;
static atomic_long blocks;

injection *injection_map(void)
{
    const char *path = getenv("INJECTION");
    int fd = path ? open(path, O_RDWR) : -1;
    void *shared = mmap(NULL, sizeof(injection), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    close(fd);
    return shared;
}

bool injection_strikes(int place)
{
    if (!injected || (int)injected->place != place || !sweep_strikes(&injected->sweep))
        return false;
    if (injected->effect == KILL)
        kill((pid_t)injected->program, SIGKILL);
    if (injected->effect == CUT && truncate(injected->cut_path, injected->cut_size) != 0)
        abort();
    return injected->effect == FAIL;
}

/* Writes fail further down, in system_calls.c. */
static bool chooses(fault_kind kind)
{
    return kind == FAULT_ALLOC && injection_strikes(AT_ALLOCATION);
}

void injection_start(injection *shared)
{
    injected = shared;
    fault_choice = chooses;
}

/* Counting blocks finds a leak in any build, and far sooner than LeakSanitizer's search. */
void *real_alloc(size_t size) __asm__("__real_memory_alloc");
void *real_zeroed(size_t count, size_t size) __asm__("__real_memory_zeroed");
void *real_resize(void *block, size_t size) __asm__("__real_memory_resize");
void real_free(void *block) __asm__("__real_memory_free");
void *counted_alloc(size_t size) __asm__("__wrap_memory_alloc");
void *counted_zeroed(size_t count, size_t size) __asm__("__wrap_memory_zeroed");
void *counted_resize(void *block, size_t size) __asm__("__wrap_memory_resize");
void counted_free(void *block) __asm__("__wrap_memory_free");

static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

void *counted_alloc(size_t size)
{
    return counted(real_alloc(size));
}

void *counted_zeroed(size_t count, size_t size)
{
    return counted(real_zeroed(count, size));
}

void *counted_resize(void *block, size_t size)
{
    return block ? real_resize(block, size) : counted(real_resize(NULL, size));
}

void counted_free(void *block)
{
    blocks -= block != NULL;
    real_free(block);
}

long blocks_in_use(void)
{
    return blocks;
}
