/* Decoding JPEG by nvJPEG. Threads may share its handle, which is bound to one card, and each
 * stream has a state of its own. */
#include "gpu.h"

#define NVJPEG_CALL(call, ...) TRY(jpeg_error(nv.call(__VA_ARGS__), #call))

static plumb_error *jpeg_error(nvjpegStatus_t status, const char *call)
{
    return status == NVJPEG_STATUS_SUCCESS ? NULL
                                           : host.error(PLUMB_RUNTIME, "%s fails in %s (status %d)",
                                                        library_title(NVJPEG), call, (int)status);
}

static plumb_error *make_handle(card *c)
{
    /* Without the second it repeats each sample of colour, where libjpeg-turbo blends them. */
    unsigned flags = (NVJPEG_FLAGS_BITSTREAM_STRICT) | (NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION);
    nvjpegHandle_t handle;
    TRY(library_load(NVJPEG));
    NVJPEG_CALL(nvjpegCreateEx, NVJPEG_BACKEND_DEFAULT, NULL, NULL, flags, &handle);
    c->nvjpeg = handle;
    return NULL;
}

plumb_error *jpeg_open(card *c, const char **title)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    plumb_error *err = c->nvjpeg ? NULL : make_handle(c);
    pthread_mutex_unlock(&lock);
    *title = library_title(NVJPEG);
    return err;
}

/* nvjpegDecode is not told how much room it has. */
static plumb_error *check_size(nvjpegHandle_t handle, const void *file, size_t size,
                               const plumb_picture *to)
{
    int components, widths[NVJPEG_MAX_COMPONENT], heights[NVJPEG_MAX_COMPONENT];
    nvjpegChromaSubsampling_t subsampling;
    NVJPEG_CALL(nvjpegGetImageInfo, handle, file, size, &components, &subsampling, widths, heights);
    if ((size_t)*widths != to->width || (size_t)*heights != to->height)
        return host.error(PLUMB_RUNTIME, "%s finds %dx%d pixels, and there are %zux%zu",
                          library_title(NVJPEG), *widths, *heights, to->width, to->height);
    return NULL;
}

plumb_error *jpeg_decode(stream *s, const void *file, size_t size, bool bgr,
                         const plumb_picture *to)
{
    static const nvjpegOutputFormat_t formats[2][2] = {{NVJPEG_OUTPUT_RGBI, NVJPEG_OUTPUT_BGRI},
                                                       {NVJPEG_OUTPUT_RGB, NVJPEG_OUTPUT_BGR}};
    nvjpegHandle_t handle = s->device->card->nvjpeg;
    nvjpegJpegState_t state = s->jpeg;
    nvjpegImage_t planes = {0};
    TRY(check_size(handle, file, size, to));
    if (!state)
        NVJPEG_CALL(nvjpegJpegStateCreate, handle, &state);
    s->jpeg = state;
    for (size_t i = 0; i < (to->planar ? to->channels : 1); i++) {
        planes.channel[i] = (unsigned char *)to->data + i * to->height * to->width;
        planes.pitch[i] = to->width * (to->planar ? 1 : to->channels);
    }
    NVJPEG_CALL(nvjpegDecode, handle, state, file, size, formats[to->planar][bgr], &planes,
                s->work);
    return NULL;
}
