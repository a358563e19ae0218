#include "base/memory.h"

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

size_t memory_total(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

/* The number on the first line that starts with `label`, or `otherwise`. */
static size_t number_in(const char *path, const char *label, size_t otherwise)
{
    char line[128], *end;
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        size_t number = strtoull(line + strlen(label), &end, 10);
        otherwise = end > line + strlen(label) ? number : otherwise;
        break;
    }
    if (file)
        fclose(file);
    return otherwise;
}

size_t memory_available(void)
{
    size_t left = number_in("/proc/meminfo", "MemAvailable:", memory_total() / 1024) * 1024;
    size_t limit = number_in("/sys/fs/cgroup/memory.max", "", SIZE_MAX);
    size_t used = number_in("/sys/fs/cgroup/memory.stat", "anon ", 0);
    size_t allowed = limit > used ? limit - used : 0;
    return allowed < left ? allowed : left;
}

void memory_prefer_huge_pages(void *block, size_t size)
{
    const size_t huge = 2 << 20, skipped = (huge - (uintptr_t)block % huge) % huge;
    if (size >= 2 * huge)
        madvise((char *)block + skipped, (size - skipped) / huge * huge, MADV_HUGEPAGE);
}
