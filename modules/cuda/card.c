/* Finding a GPU, its context and its memory. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu.h"

enum { MOST_CARDS = 64, LEAST_CAPABILITY = 80 };

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static card cards[MOST_CARDS];

static plumb_error *count_cards(int ordinal)
{
    int count = 0;
    CUresult result = nv.cuInit(0);
    if (result != CUDA_ERROR_NO_DEVICE) {
        TRY(driver_error(result, "cuInit"));
        CUDA(cuDeviceGetCount, &count);
    }
    if (!count)
        return host.error(PLUMB_NOT_INSTALLED,
                          "the NVIDIA driver finds no GPU%s; check with nvidia-smi, or use --cpu",
                          getenv("CUDA_VISIBLE_DEVICES") ? " in CUDA_VISIBLE_DEVICES" : "");
    if (ordinal >= MIN(count, MOST_CARDS))
        return host.error(PLUMB_INVALID, "there is no GPU %d; the numbers here are 0 to %d",
                          ordinal, MIN(count, MOST_CARDS) - 1);
    return NULL;
}

static plumb_error *describe(card *c, int ordinal)
{
    char name[96];
    int major, minor;
    CUdevice device;
    CUDA(cuDeviceGet, &device, ordinal);
    CUDA(cuDeviceGetName, name, sizeof name, device);
    CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    *c = (card){ordinal, major * 10 + minor, .vendor_lock = PTHREAD_MUTEX_INITIALIZER};
    if (c->capability < LEAST_CAPABILITY)
        return host.error(PLUMB_NOT_INSTALLED,
                          "the %s has compute capability %d.%d, and 8.0 is needed; use --cpu, or "
                          "--onnxrt --providers cuda",
                          name, major, minor);
    CUDA(cuDeviceGetAttribute, &c->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    CUDA(cuDeviceGetAttribute, &c->most_shared_bytes,
         CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
    snprintf(c->hardware, sizeof c->hardware, "%s (compute capability %d.%d, %d multiprocessors)",
             name, major, minor, c->processors);
    snprintf(c->memory, sizeof c->memory, "cuda:%d", ordinal);
    /* The context that CUDA's runtime has too, so that PyTorch's addresses hold here. */
    CUDA(cuDevicePrimaryCtxRetain, &c->context, device);
    return NULL;
}

static plumb_error *open_card(gpu *device, int ordinal)
{
    const bool used[] = {true, true, device->cublas, device->cudnn};
    TRY(library_load(DRIVER));
    TRY(count_cards(ordinal));
    device->card = &cards[ordinal];
    for (library which = NVRTC; which < COUNT_OF(used); which++) {
        size_t size = strlen(device->version);
        if (!used[which])
            continue;
        TRY(library_load(which));
        snprintf(device->version + size, sizeof device->version - size, "%s%s", size ? ", " : "",
                 library_title(which));
    }
    return device->card->context ? NULL : describe(device->card, ordinal);
}

plumb_error *card_open(gpu *device, int ordinal)
{
    pthread_mutex_lock(&opening);
    plumb_error *err = open_card(device, ordinal);
    pthread_mutex_unlock(&opening);
    return err;
}

plumb_error *card_enter(const card *c)
{
    CUDA(cuCtxPushCurrent, c->context);
    return NULL;
}

plumb_error *card_leave(plumb_error *err)
{
    nv.cuCtxPopCurrent(&(CUcontext){0});
    return err;
}

plumb_error *card_allocate(size_t size, void **out)
{
    size_t spare = 0, whole = 0;
    CUresult result = nv.cuMemAlloc((CUdeviceptr *)out, size);
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return driver_error(result, "cuMemAlloc");
    nv.cuMemGetInfo(&spare, &whole);
    return host.error(
        PLUMB_NO_MEMORY,
        "the GPU has too little memory: %.0f MB more are needed, and %.0f of its %.0f "
        "MB are free; use smaller shapes or --fp16, or end what else runs on it",
        (double)size / 1e6, (double)spare / 1e6, (double)whole / 1e6);
}

plumb_error *card_check_memory(const card *c, const void *memory, size_t size)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    /* A framework may have mapped it in several parts, so both ends are asked about. */
    for (size_t end = 0; end < 2; end++) {
        unsigned type = 0;
        int ordinal = -1;
        CUDA(cuPointerGetAttributes, COUNT_OF(asked), asked, (void *[]){&type, &ordinal},
             (CUdeviceptr)memory + end * (size - 1));
        if (type != CU_MEMORYTYPE_DEVICE || ordinal != c->ordinal)
            return host.error(PLUMB_INVALID, "the %zu bytes at %p are not in the memory of %s",
                              size, memory, c->memory);
    }
    return NULL;
}
