/* The CUDA device: cuDNN's engines, cuBLASLt's algorithms, and our own kernels where they have none
 * or ours may win. */
#include <stdlib.h>

#include "gpu.h"

/* A layer that was not timed takes its first tactic, so the vendors' own choices lead. Their
 * attention does not, since it takes a second to compile. */
static const solver *const solvers[] = {&cublas_solver,    &cudnn_convolution_solver,
                                        &tiles_solver,     &product_solver,
                                        &attention_solver, &cudnn_attention_solver,
                                        &map_solver,       &lines_solver,
                                        &window_solver,    &gather_solver};

plumb_error *error_first(plumb_error *first, plumb_error *later)
{
    if (first)
        host.error_free(later);
    return first ? first : later;
}

plumb_error *driver_error(CUresult result, const char *call)
{
    const char *cause = NULL;
    if (result == CUDA_SUCCESS)
        return NULL;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return host.error(PLUMB_NO_MEMORY,
                          "the GPU has too little memory for %s; end what else runs on it", call);
    nv.cuGetErrorString(result, &cause);
    return host.error(PLUMB_RUNTIME, "the NVIDIA driver fails in %s: %s (error %d)", call,
                      cause ? cause : "it gives no cause", (int)result);
}

static void gpu_stream_free(void *s)
{
    plumb_error *err = s ? card_enter(((stream *)s)->device->card) : NULL;
    if (s && !err) {
        stream_free(s);
        card_leave(NULL);
    }
    host.error_free(err);
}

static void gpu_close(void *state)
{
    gpu *device = state;
    gpu_stream_free(device->packing);
    pthread_mutex_destroy(&device->store.lock);
    free(device);
}

static plumb_error *gpu_open(const plumb_host *given, const plumb_device_request *request,
                             plumb_device_info *info, void **out)
{
    plumb_error *err = NULL;
    int ordinal = 0;
    host_keep(given);
    gpu *device = calloc(1, sizeof *device);
    if (!device)
        return no_memory();
    pthread_mutex_init(&device->store.lock, NULL);
    if ((err = options_read(device, request, &ordinal)) || (err = card_open(device, ordinal))) {
        gpu_close(device);
        return err;
    }
    *info = (plumb_device_info){sizeof *info,
                                device->card->hardware,
                                device->version,
                                device->card->memory,
                                device->kept,
                                COUNT_OF(device->kept),
                                .float8 = device->card->capability >= 89,
                                .tf32 = device->tf32,
                                .card_bound = true};
    *out = device;
    return NULL;
}

static plumb_error *gpu_tactics(void *state, const plumb_layer *layer, plumb_tactic *out,
                                size_t *count)
{
    gpu *device = state;
    offers list = {out};
    plumb_error *err = NULL;
    TRY(card_enter(device->card));
    for (size_t i = 0; i < COUNT_OF(solvers) && !err && layer_is_computable(device, layer); i++) {
        list.implementation = solvers[i]->implementation;
        err = solvers[i]->offer(device, layer, &list);
    }
    *count = list.count;
    return card_leave(err);
}

static void gpu_kernel_free(void *state)
{
    kernel *k = state;
    plumb_error *err = card_enter(k->device->card);
    kernel_clear(k);
    host.error_free(err ? err : card_leave(NULL));
    free(k);
}

static plumb_error *gpu_kernel_new(void *state, const plumb_layer *layer,
                                   const plumb_tactic *tactic, void **out, size_t *scratch_size)
{
    size_t i = 0;
    while (i < COUNT_OF(solvers) && solvers[i]->implementation != tactic->implementation)
        i++;
    if (i == COUNT_OF(solvers))
        return unsuited();
    kernel *k = calloc(1, sizeof *k);
    if (!k)
        return no_memory();
    k->device = state;
    plumb_error *err = card_enter(k->device->card);
    if (err || (err = card_leave(solvers[i]->prepare(k, layer, tactic)))) {
        gpu_kernel_free(k);
        return err;
    }
    *scratch_size = k->scratch_size;
    *out = k;
    return NULL;
}

/* Each of the calls below does its work in the card's context. */
#define ON_CARD(of, call) \
    TRY(card_enter(((gpu *)(of))->card)); \
    return card_leave(call)
#define ON_STREAM(s, call) ON_CARD(((stream *)(s))->device, call)

static plumb_error *gpu_memory_new(void *device, size_t size, void **out)
{
    ON_CARD(device, card_allocate(size, out));
}

static plumb_error *free_memory(void *device, void *memory)
{
    ON_CARD(device, driver_error(nv.cuMemFree((CUdeviceptr)memory), "cuMemFree"));
}

static void gpu_memory_free(void *device, void *memory, size_t size)
{
    (void)size;
    host.error_free(free_memory(device, memory));
}

static plumb_error *gpu_check_memory(void *device, const void *memory, size_t size)
{
    ON_CARD(device, card_check_memory(((gpu *)device)->card, memory, size));
}

static plumb_error *gpu_stream_new(void *device, void **out)
{
    ON_CARD(device, stream_new(device, (stream **)out));
}

static plumb_error *gpu_upload(void *s, void *to, const void *from, size_t size)
{
    ON_STREAM(s, stream_upload(s, to, from, size));
}

static plumb_error *gpu_download(void *s, void *to, const void *from, size_t size)
{
    ON_STREAM(s, stream_download(s, to, from, size));
}

static plumb_error *gpu_copy(void *s, void *to, const void *from, size_t size)
{
    ON_STREAM(s, driver_error(nv.cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, size,
                                                   ((stream *)s)->work),
                              "cuMemcpyDtoDAsync"));
}

static plumb_error *gpu_wait(void *s, void **culprit)
{
    ON_STREAM(s, stream_wait(s, culprit));
}

static plumb_error *gpu_launch(void *s, void *k, const plumb_launch *where)
{
    ON_STREAM(s, kernel_run(k, s, where));
}

static plumb_error *gpu_time(void *s, void *k, const plumb_launch *where, size_t weight_bytes,
                             double *seconds)
{
    (void)weight_bytes;
    ON_STREAM(s, kernel_time(k, s, where, seconds));
}

static plumb_error *gpu_record_begin(void *s)
{
    ON_STREAM(s, record_begin(s));
}

static plumb_error *gpu_record_end(void *s, void **out)
{
    ON_STREAM(s, record_end(s, out));
}

static plumb_error *gpu_replay(void *s, void *recording)
{
    ON_STREAM(s, recording_replay(s, recording));
}

static plumb_error *gpu_compare(void *s, const plumb_comparison *what, plumb_sums *out)
{
    ON_STREAM(s, compare_on_card(s, what, out));
}

static plumb_error *gpu_wait_for_others(void *device)
{
    ON_CARD(device, driver_error(nv.cuStreamSynchronize(CU_STREAM_LEGACY), "cuStreamSynchronize"));
}

static plumb_error *gpu_join(void *s, const plumb_joining *what)
{
    ON_STREAM(s, join_on_card(s, what));
}

static plumb_error *gpu_redraw(void *s, const plumb_redrawing *what)
{
    ON_STREAM(s, redraw_on_card(s, what));
}

#ifdef WITH_NVJPEG
static plumb_error *gpu_jpeg_open(void *device, const char **title)
{
    ON_CARD(device, jpeg_open(((gpu *)device)->card, title));
}

static plumb_error *gpu_jpeg_decode(void *s, const void *file, size_t size, bool bgr,
                                    const plumb_picture *to)
{
    ON_STREAM(s, jpeg_decode(s, file, size, bgr, to));
}
#endif

const plumb_device *plumb_device_entry(void)
{
    static const plumb_device device = {
        sizeof device,  PLUMB_DEVICE_ABI, "CUDA",          gpu_open,         gpu_close,
        gpu_tactics,    gpu_kernel_new,   gpu_kernel_free, gpu_memory_new,   gpu_memory_free,
        gpu_stream_new, gpu_stream_free,  gpu_upload,      gpu_download,     gpu_launch,
        gpu_time,       gpu_wait,         gpu_copy,        gpu_check_memory, gpu_record_begin,
        gpu_record_end, gpu_replay,       recording_free,  gpu_compare,      gpu_wait_for_others,
        gpu_join,       gpu_redraw,
#ifdef WITH_NVJPEG
        gpu_jpeg_open,  gpu_jpeg_decode,
#endif
    };
    return &device;
}
