#include "base/memory.h"

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/error.h"
#include "base/fault.h"

void *memory_alloc(size_t size)
{
    return fault_strikes(FAULT_ALLOC) ? NULL : malloc(size ? size : 1);
}

void *memory_zeroed(size_t count, size_t size)
{
    return fault_strikes(FAULT_ALLOC) ? NULL : calloc(count ? count : 1, size ? size : 1);
}

void *memory_resize(void *block, size_t size)
{
    return fault_strikes(FAULT_ALLOC) ? NULL : realloc(block, size ? size : 1);
}

void memory_free(void *block)
{
    free(block);
}

void memory_give_back(void)
{
    /* Where another allocator has taken glibc's place, the first call sets glibc's up, unguarded.
     */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    malloc_trim(0);
    pthread_mutex_unlock(&lock);
}

size_t memory_installed(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t total;

static void find_total(void)
{
    size_t installed = memory_installed(), allowed = cgroup_memory("");
    total = MIN(allowed, installed);
}

size_t memory_total(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_total);
    return total;
}

/* The least of `left` and what a `ulimit` leaves. `label` starts the line that tells the use. */
static size_t left_under(int resource, const char *label, size_t left)
{
    struct rlimit cap;
    if (getrlimit(resource, &cap) != 0 || cap.rlim_cur == RLIM_INFINITY)
        return left;
    size_t used = kernel_number("/proc/self/status", label, 0) * 1024;
    return MIN(cap.rlim_cur > used ? cap.rlim_cur - used : 0, left);
}

size_t memory_available(void)
{
    size_t left = kernel_number("/proc/meminfo", "MemAvailable:", memory_total() / 1024) * 1024;
    size_t allowed = cgroup_memory_left("");
    return left_under(RLIMIT_AS, "VmSize:", left_under(RLIMIT_DATA, "VmData:", MIN(allowed, left)));
}

bool memory_lacks(size_t size)
{
    enum { SMALLEST_CHECKED = 256 << 20 };
    return size >= SMALLEST_CHECKED && size > memory_available();
}

void memory_prefer_huge_pages(void *block, size_t size)
{
    const size_t huge = 2 << 20, skipped = (huge - (uintptr_t)block % huge) % huge;
    if (size >= 2 * huge)
        madvise((char *)block + skipped, (size - skipped) / huge * huge, MADV_HUGEPAGE);
}
