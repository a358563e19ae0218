/* C++'s new and delete for a poisoned worker, which loads this before its runtime. A block of no
 * bytes lies where nothing may be read or written. So a kernel that touches an empty tensor crashes
 * there and then, instead of damaging a neighbour. malloc cannot do this: new(0) asks it for one
 * byte. The array, sized and nothrow forms all come to these two. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { REGION_BYTES = 256 << 20, MARGIN = 16 << 20 };

#define NEW_SYMBOL "_Znwm"
#pragma GCC visibility push(default)
void *operator_new(size_t size) __asm__(NEW_SYMBOL);
void operator_delete(void *block) __asm__("_ZdlPv");
#pragma GCC visibility pop

static char *region;
static atomic_size_t next_offset = MARGIN;

__attribute__((constructor)) static void reserve_region(void)
{
    void *pages = mmap(NULL, REGION_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    region = pages == MAP_FAILED ? NULL : pages;
}

/* Only the C++ library can throw bad_alloc. */
static void *new_or_throw(size_t size)
{
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void *(*original)(size_t) = library ? (void *(*)(size_t))dlsym(library, NEW_SYMBOL) : NULL;
    if (!original)
        abort();
    return original(size);
}

void *operator_new(size_t size)
{
    if (!size && region) {
        size_t offset = atomic_fetch_add(&next_offset, _Alignof(max_align_t));
        if (offset < REGION_BYTES - MARGIN)
            return region + offset;
    }
    void *block = malloc(size ? size : 1);
    return block ? block : new_or_throw(size);
}

void operator_delete(void *block)
{
    if (!region || (uintptr_t)block - (uintptr_t)region >= REGION_BYTES)
        free(block);
}
