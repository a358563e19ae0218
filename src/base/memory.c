#include "base/memory.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/fault.h"

void *memory_alloc(size_t size)
{
    return memory_resize(NULL, size);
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

size_t memory_total(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}
