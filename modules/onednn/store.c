/* Packed weights, each made once and shared by the kernels of every shape and context. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { SMALLEST_MAPPING = 256 << 10, SLAB_SIZE = 256 << 20 };

typedef struct stored {
    struct stored *next;
    size_t references, size, form_size;
    void *bytes;
    plumb_operand constant;
    const void *scale;
    char form[];
} stored;

typedef struct holding {
    struct holding *next;
    stored *entry;
} holding;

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

void store_close(cpu *device)
{
    if (device->slab_size)
        munmap(device->slab, device->slab_size);
    device->slab_size = 0;
}

/* As pages_new. Few weights fill a huge page alone, so they are cut one after another from a large
 * mapping. A run reads all of them, and would else miss the TLB every 4 KB. */
static void *pages_from_slab(cpu *device, size_t size)
{
    if (size < SMALLEST_MAPPING)
        return pages_new(size);
    size = round_up(size, (size_t)sysconf(_SC_PAGESIZE));
    if (size > device->slab_size) {
        store_close(device);
        if (size > SLAB_SIZE || !(device->slab = pages_new(SLAB_SIZE)))
            return pages_new(size);
        device->slab_size = SLAB_SIZE;
    }
    device->slab += size;
    device->slab_size -= size;
    return device->slab - size;
}

static stored **bucket_of(cpu *device, const void *constant)
{
    return &device->store[((uintptr_t)constant * 0x9e3779b97f4a7c15 >> 32) % STORE_BUCKETS];
}

static bool is_wanted(const stored *entry, const packing *wanted)
{
    const plumb_operand *a = &entry->constant, *b = wanted->constant;
    size_t size = (size_t)a->rank * sizeof *a->dims;
    return a->constant == b->constant && a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->dims, b->dims, size) == 0 && memcmp(a->strides, b->strides, size) == 0 &&
           entry->scale == wanted->scale && entry->size == wanted->size &&
           entry->form_size == wanted->form_size &&
           memcmp(entry->form, wanted->form, entry->form_size) == 0;
}

static plumb_error *find_or_pack(kernel *k, const packing *wanted, stored **out)
{
    stored **bucket = bucket_of(k->device, wanted->constant->constant);
    for (*out = *bucket; *out; *out = (*out)->next)
        if (is_wanted(*out, wanted))
            return NULL;
    stored *entry = malloc(sizeof *entry + wanted->form_size);
    void *bytes = pages_from_slab(k->device, wanted->size);
    plumb_error *err = entry && bytes ? wanted->fill(k, wanted->context, bytes) : no_memory();
    if (err || !entry) {
        pages_free(bytes, wanted->size);
        free(entry);
        return err;
    }
    *entry = (stored){*bucket,      0, wanted->size, wanted->form_size, bytes, *wanted->constant,
                      wanted->scale};
    memcpy(entry->form, wanted->form, wanted->form_size);
    *out = *bucket = entry;
    return NULL;
}

plumb_error *store_get(kernel *k, const packing *wanted, const void **out)
{
    holding *held = malloc(sizeof *held);
    stored *entry;
    if (!held)
        return no_memory();
    pthread_mutex_lock(&k->device->lock);
    plumb_error *err = find_or_pack(k, wanted, &entry);
    if (entry) {
        entry->references++;
        *held = (holding){k->held, entry};
        k->held = held;
        *out = entry->bytes;
    } else {
        free(held);
    }
    pthread_mutex_unlock(&k->device->lock);
    return err;
}

void store_release(kernel *k)
{
    pthread_mutex_lock(&k->device->lock);
    for (holding *held; (held = k->held);) {
        stored *entry = held->entry;
        k->held = held->next;
        free(held);
        if (--entry->references)
            continue;
        stored **link = bucket_of(k->device, entry->constant.constant);
        while (*link != entry)
            link = &(*link)->next;
        *link = entry->next;
        pages_free(entry->bytes, entry->size);
        free(entry);
    }
    pthread_mutex_unlock(&k->device->lock);
}

#ifdef __x86_64__
__attribute__((target("clflushopt"))) static void flush(char *bytes, size_t size)
{
    unsigned a = 7, b, c = 0, d;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    for (size_t i = 0; b >> 23 & 1 && i < size; i += CACHE_LINE)
        _mm_clflushopt(bytes + i);
    _mm_mfence();
}
#else
static void flush(char *bytes, size_t size)
{
    (void)bytes;
    (void)size;
}
#endif

void store_flush(const kernel *k)
{
    for (; k; k = k->inner)
        for (const holding *held = k->held; held; held = held->next)
            flush(held->entry->bytes, held->entry->size);
}

static void convert(const void *context, const patch *patches, size_t rows, size_t columns)
{
    const simd *s = context;
    ptrdiff_t size = (ptrdiff_t)dtype_size(patches->dtype);
    for (ptrdiff_t r = 0; r < (ptrdiff_t)rows; r++)
        s->load(patches->dtype, patches[0].first + r * patches[0].row * size, patches[0].column,
                (float *)patches[1].first + r * patches[1].row, columns);
}

static void make_floats(const kernel *k, const plumb_operand *constant, float *out)
{
    plumb_operand dense = *constant;
    walk w;
    dense.dtype = PLUMB_FLOAT32;
    operand_make_linear(&dense);
    walk_plan(constant, 1, &dense, &w);
    walk_run(&w, k->device->threads, (void *[]){(void *)constant->constant, out}, convert,
             k->device->simd);
}

static plumb_error *fill_floats(kernel *k, const void *constant, void *bytes)
{
    make_floats(k, constant, bytes);
    return NULL;
}

plumb_error *store_floats(kernel *k, size_t input, const float **out)
{
    const plumb_operand *constant = &k->inputs[input];
    *out = NULL;
    if (input >= k->layer.input_count || !constant->constant)
        return NULL;
    size_t size = round_up(operand_count(constant), WIDEST_PANEL) * sizeof **out;
    return store_get(k, &(packing){constant, NULL, "floats", 6, size, fill_floats, constant},
                     (const void **)out);
}

plumb_error *weights_as_floats(const kernel *k, bool scaled, float **out)
{
    const plumb_operand *weights = &k->inputs[PLUMB_WEIGHTS], *scale = &k->inputs[PLUMB_SCALE];
    size_t count = operand_count(weights);
    float *floats = *out = pages_new(count * sizeof **out);
    if (!floats)
        return no_memory();
    make_floats(k, weights, floats);
    if (!scaled || !scale->dtype)
        return NULL;
    size_t channels = operand_count(scale);
    /* A deconvolution is given no scale. */
    size_t run = k->layer.kind == PLUMB_LAYER_MATMUL ? 1 : count / channels;
    float *factors = malloc(channels * sizeof *factors);
    if (!factors) {
        pages_free(floats, count * sizeof *floats);
        return no_memory();
    }
    make_floats(k, scale, factors);
    for (size_t at = 0; at < count;)
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t i = 0; i < run; i++)
                floats[at++] *= factors[channel];
    free(factors);
    return NULL;
}
