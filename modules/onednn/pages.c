/* Memory for weights and tensors. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { SMALLEST_MAPPING = 256 << 10, SLAB_SIZE = 256 << 20 };

/* The heap would keep what the tactics that lost had packed. */
void *pages_new(size_t size)
{
    if (size < SMALLEST_MAPPING) {
        size = round_up(size + 1, PLUMB_DEVICE_ALIGNMENT);
        void *bytes = aligned_alloc(PLUMB_DEVICE_ALIGNMENT, size);
        return bytes ? memset(bytes, 0, size) : NULL;
    }
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_HUGEPAGE);
    return pages;
}

void pages_free(void *pages, size_t size)
{
    if (size < SMALLEST_MAPPING)
        free(pages);
    else if (pages)
        munmap(pages, size);
}

void slab_free(slab *s)
{
    if (s->size)
        munmap(s->next, s->size);
    s->size = 0;
}

/* Few weights fill a huge page alone, so they are cut one after another from a large
 * mapping. A run reads all of them, and would else miss the TLB every 4 KB. */
void *slab_take(slab *s, size_t size)
{
    if (size < SMALLEST_MAPPING)
        return pages_new(size);
    size = round_up(size, (size_t)sysconf(_SC_PAGESIZE));
    if (size > s->size) {
        slab_free(s);
        if (size > SLAB_SIZE || !(s->next = pages_new(SLAB_SIZE)))
            return pages_new(size);
        s->size = SLAB_SIZE;
    }
    s->next += size;
    s->size -= size;
    return s->next - size;
}

#ifdef __x86_64__
__attribute__((target("clflushopt"))) void pages_flush(char *pages, size_t size)
{
    unsigned a = 7, b, c = 0, d;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    for (size_t i = 0; b >> 23 & 1 && i < size; i += CACHE_LINE)
        _mm_clflushopt(pages + i);
    _mm_mfence();
}
#else
void pages_flush(char *pages, size_t size)
{
    (void)pages;
    (void)size;
}
#endif
