/* The driver's calls. Launches are put off until something must wait for their stream, and uploads
 * are done at once, which is the worst order that a real card may take. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "simulator.h"

enum { PAGE = 4096, MOST_ALLOCATIONS = 8192, PROCESSORS = 4 };

/* A launch, or without a function a copy. */
typedef struct {
    grid g;
    void *to;
    const void *from;
    size_t size;
    char argument[1280];
    CUstream stream;
} work;

typedef struct CUgraph_st {
    work *items;
    size_t count;
} queue;

struct CUstream_st {
    queue recorded;
    bool records;
    CUstream awaited;
};

struct CUevent_st {
    CUstream stream;
    bool times;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static queue pending;
static struct {
    char *start;
    size_t size;
} allocations[MOST_ALLOCATIONS];
static size_t allocated;
static _Thread_local int contexts, stopwatches;

void fail(const char *why)
{
    fprintf(stderr, "The simulated GPU fails: %s\n", why);
    abort();
}

void note(const char *what, unsigned long amount)
{
    const char *path = getenv("SIMULATED_LOG");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (file) {
        fprintf(file, "%s %lu\n", what, amount);
        fclose(file);
    }
}

long setting(const char *name, long usual)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : usual;
}

static void append(CUstream stream, const work *w)
{
    if (!contexts)
        fail("no context is current");
    queue *q = stream->records ? &stream->recorded : &pending;
    pthread_mutex_lock(&lock);
    work *grown = realloc(q->items, (q->count + 1) * sizeof *w);
    if (!grown)
        abort();
    (q->items = grown)[q->count] = *w;
    q->items[q->count++].stream = stream;
    pthread_mutex_unlock(&lock);
}

/* Does the work of one stream, or with NULL of all. */
static void drain(CUstream stream)
{
    size_t left = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < pending.count; i++) {
        const work *w = &pending.items[i];
        if (stream && w->stream != stream)
            pending.items[left++] = *w;
        else if (w->g.function)
            run_grid(&w->g, w->argument);
        else
            memcpy(w->to, w->from, w->size);
    }
    pending.count = left;
    pthread_mutex_unlock(&lock);
}

static void *pointer_of(CUdeviceptr address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): here the card's memory is the host's. */
    return (void *)address;
}

/* Its arguments are of no use here, or `effect` is all that it does with them. */
#define TRIVIAL(name, effect, ...) \
    CUresult name(__VA_ARGS__) \
    { \
        (void)(effect); \
        return CUDA_SUCCESS; \
    }

TRIVIAL(cuDriverGetVersion, *out = (int)setting("SIMULATED_DRIVER", CUDA_VERSION), int *out)
TRIVIAL(cuGetErrorString, *out = "simulated", CUresult error, const char **out)
TRIVIAL(cuDeviceGetCount, *out = (int)setting("SIMULATED_GPUS", 1), int *out)
TRIVIAL(cuDeviceGet, *out = ordinal, CUdevice *out, int ordinal)
TRIVIAL(cuDevicePrimaryCtxRetain, *out = (CUcontext)&pending, CUcontext *out, CUdevice device)
TRIVIAL(cuCtxPushCurrent, contexts++, CUcontext context)
TRIVIAL(cuCtxPopCurrent, contexts--, CUcontext *out)
TRIVIAL(cuMemHostAlloc, *out = malloc(size), void **out, size_t size, unsigned flags)
TRIVIAL(cuMemFreeHost, free(memory), void *memory)
TRIVIAL(cuStreamCreate, *out = calloc(1, sizeof **out), CUstream *out, unsigned flags)
TRIVIAL(cuStreamDestroy, free(stream), CUstream stream)
TRIVIAL(cuStreamSynchronize, drain(stream), CUstream stream)
TRIVIAL(cuStreamWaitEvent, stream->awaited = event->stream, CUstream stream, CUevent event,
        unsigned flags)
TRIVIAL(cuStreamBeginCapture, stream->records = true, CUstream stream, CUstreamCaptureMode mode)
TRIVIAL(cuGraphInstantiateWithFlags, *out = (CUgraphExec)graph, CUgraphExec *out, CUgraph graph,
        unsigned long long flags)
TRIVIAL(cuGraphDestroy, 0, CUgraph graph)
TRIVIAL(cuGraphExecDestroy, (free(((queue *)graph)->items), free(graph)), CUgraphExec graph)
TRIVIAL(cuEventRecord, event->stream = stream, CUevent event, CUstream stream)
TRIVIAL(cuEventSynchronize, 0, CUevent event)
TRIVIAL(cuEventElapsedTime, *out = 1, float *out, CUevent start, CUevent end)
TRIVIAL(cuFuncSetAttribute, 0, CUfunction function, CUfunction_attribute attribute, int value)
TRIVIAL(cuModuleGetFunction, *out = dlsym(module, "simulated"), CUfunction *out, CUmodule module,
        const char *name)

CUresult cuInit(unsigned flags)
{
    return setting("SIMULATED_GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetName(char *out, int size, CUdevice device)
{
    const char *name = getenv("SIMULATED_NAME");
    snprintf(out, (size_t)size, "%s", name ? name : "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device)
{
    int capability = (int)setting("SIMULATED_CAPABILITY", 90);
    *out = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? capability / 10
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? capability % 10
           : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? PROCESSORS
                                                                       : SHARED_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *spare, size_t *whole)
{
    *whole = (size_t)setting("SIMULATED_MEMORY", 1L << 32);
    *spare = *whole - allocated;
    return CUDA_SUCCESS;
}

static size_t round_up(size_t size, size_t each)
{
    return (size + each - 1) / each * each;
}

/* It ends at a page that faults. */
CUresult cuMemAlloc(CUdeviceptr *out, size_t size)
{
    size_t room = round_up(size, PAGE), spare, whole, i = 0;
    cuMemGetInfo(&spare, &whole);
    if (size > spare)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *pages =
        mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || !contexts || mprotect(pages + room, PAGE, PROT_NONE) != 0)
        fail("memory cannot be had");
    memset(pages, 0xff, room);
    note("allocate", size);
    pthread_mutex_lock(&lock);
    while (allocations[i].start && i + 1 < MOST_ALLOCATIONS)
        i++;
    *out = (CUdeviceptr)(allocations[i].start = pages + room - round_up(size, 256));
    allocated += allocations[i].size = size;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static size_t allocation_of(CUdeviceptr address)
{
    size_t i = 0;
    while (i < MOST_ALLOCATIONS &&
           address - (CUdeviceptr)allocations[i].start >= allocations[i].size)
        i++;
    return i;
}

CUresult cuMemFree(CUdeviceptr address)
{
    if (!address)
        return CUDA_SUCCESS;
    drain(NULL);
    pthread_mutex_lock(&lock);
    size_t i = allocation_of(address);
    if (i == MOST_ALLOCATIONS)
        fail("what is freed was not allocated");
    munmap(pointer_of(address / PAGE * PAGE), round_up(allocations[i].size, PAGE) + PAGE);
    allocated -= allocations[i].size;
    memset(&allocations[i], 0, sizeof *allocations);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **out,
                                CUdeviceptr address)
{
    *(unsigned *)out[0] = allocation_of(address) < MOST_ALLOCATIONS ? CU_MEMORYTYPE_DEVICE : 0;
    *(int *)out[1] = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    note("upload", size);
    memcpy(pointer_of(to), from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    note("download", size);
    drain(stream->awaited ? stream->awaited : stream);
    memcpy(to, pointer_of(from), size);
    return CUDA_SUCCESS;
}

void copy_later(CUstream stream, void *to, const void *from, size_t size)
{
    append(stream, &(work){.to = to, from, size});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    note("copy", size);
    copy_later(stream, pointer_of(to), pointer_of(from), size);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out)
{
    if (!(*out = malloc(sizeof **out)))
        abort();
    **out = stream->recorded;
    *stream = (struct CUstream_st){0};
    return CUDA_SUCCESS;
}

/* Every time here is the same, so what is timed is not run. */
CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    if (!(*out = calloc(1, sizeof **out)))
        abort();
    stopwatches += (*out)->times = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

TRIVIAL(cuEventDestroy, (stopwatches -= event->times, free(event)), CUevent event)

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream)
{
    const queue *q = (const queue *)graph;
    if (!stopwatches)
        note("graph", q->count);
    for (size_t i = 0; i < q->count && !stopwatches; i++)
        append(stream, &q->items[i]);
    return CUDA_SUCCESS;
}

/* The binary is its size and then a shared object. */
CUresult cuModuleLoadData(CUmodule *out, const void *binary)
{
    char path[32];
    size_t size;
    int fd = memfd_create("kernel", MFD_CLOEXEC);
    memcpy(&size, binary, sizeof size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (fd < 0 || write(fd, (const char *)binary + sizeof size, size) != (ssize_t)size)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return (*out = dlopen(path, RTLD_NOW)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    work w = {{(const simulated_function *)function, config->gridDimX, config->blockDimX,
               config->numAttrs > 1 ? config->attrs[1].value.clusterDim.x : 1,
               config->sharedMemBytes}};
    if (!w.g.blocks || w.g.threads != w.g.function->most_threads || w.g.cluster > MOST_CLUSTER ||
        w.g.blocks % w.g.cluster || w.g.shared_bytes > SHARED_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(w.argument, *arguments, w.g.function->argument_size);
    if (!config->hStream->records)
        note("launch", w.g.blocks);
    append(config->hStream, &w);
    return CUDA_SUCCESS;
}

static CUresult encode(CUtensorMap *out, simulated_map map, unsigned rank, const cuuint64_t *dims,
                       const cuuint64_t *strides)
{
    bool fits = (uintptr_t)out % 64 == 0 && (uintptr_t)map.address % 16 == 0 && map.box[2] <= 256;
    for (unsigned i = 0; i < rank; i++) {
        fits &= (map.dims[i] = (unsigned)dims[i]) > 0;
        fits &= !i || (map.strides[i - 1] = strides[i - 1]) % 16 == 0;
    }
    memcpy(out, &map, sizeof map);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *out, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *dims, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    return encode(out, (simulated_map){address, .box = {box[0], box[1], box[2]}}, rank, dims,
                  strides);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *out, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *dims, const cuuint64_t *strides,
                                 const int *lower, const int *upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    simulated_map map = {address,
                         .box = {channels, 1, pixels},
                         {steps[1], steps[2]},
                         .lower = {lower[0], lower[1]},
                         {upper[0], upper[1]}};
    return encode(out, map, rank, dims, strides);
}

/* Under the vendors' libraries' names, it is one that is too old. */
size_t cudnnGetVersion(void);
size_t cudnnGetVersion(void)
{
    return 90100;
}
