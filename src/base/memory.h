/* The heap. These return NULL on failure, and never for a size of zero. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

void *memory_alloc(size_t size); /* Not cleared. */
void *memory_zeroed(size_t count, size_t size);
void *memory_resize(void *block, size_t size);
void memory_free(void *block);
/* For a block that will be filled: a large one then costs fewer page faults and TLB misses. */
void memory_prefer_huge_pages(void *block, size_t size);
/* Returns to the system what has been freed, which the allocator would keep. */
void memory_give_back(void);
/* The machine's physical memory, in bytes. */
size_t memory_installed(void);
/* The same, or the limit of this process's cgroup if that is less. */
size_t memory_total(void);
/* What this process could still get: the least that the kernel, its cgroup and `ulimit` leave. */
size_t memory_available(void);
/* Whether so many bytes are more than that. The kernel would grant them, and then kill the process
 * that fills them. Asking takes some time, so a small size is taken to fit. */
bool memory_lacks(size_t size);

#endif
