/* nvJPEG's calls, by libjpeg-turbo. It is as lenient as the real one may be: it makes up what a
 * damaged file lacks, and says nothing. */
#include <nvjpeg.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include "simulator.h"

enum { MISSING, WORKING, FAILING };

struct nvjpegHandle {
    unsigned flags;
};

/* The stream reads the pixels later, so two threads that share a state spoil each other's. */
struct nvjpegJpegState {
    unsigned char *pixels;
};

typedef struct {
    struct jpeg_decompress_struct image;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} reader;

nvjpegStatus_t nvjpegGetProperty(libraryPropertyType type, int *out)
{
    *out = type == MAJOR_VERSION ? NVJPEG_VER_MAJOR : 99;
    return setting("SIMULATED_NVJPEG", WORKING) == MISSING ? NVJPEG_STATUS_NOT_INITIALIZED
                                                           : NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t *on_device,
                              nvjpegPinnedAllocator_t *pinned, unsigned flags, nvjpegHandle_t *out)
{
    static struct nvjpegHandle only;
    only.flags = flags;
    *out = &only;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t *out)
{
    return (*out = calloc(1, sizeof **out)) ? NVJPEG_STATUS_SUCCESS
                                            : NVJPEG_STATUS_ALLOCATOR_FAILURE;
}

nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t state)
{
    free(state->pixels);
    free(state);
    return NVJPEG_STATUS_SUCCESS;
}

static void give_up(j_common_ptr image)
{
    longjmp(((reader *)image)->escape, 1);
}

static void ignore(j_common_ptr image, int level) {}

static void read_header(reader *r, const unsigned char *file, size_t size)
{
    r->image.err = jpeg_std_error(&r->errors);
    r->errors.error_exit = give_up;
    r->errors.emit_message = ignore;
    jpeg_create_decompress(&r->image);
    jpeg_mem_src(&r->image, file, size);
    jpeg_read_header(&r->image, TRUE);
}

static nvjpegStatus_t finish(reader *r, nvjpegStatus_t status)
{
    jpeg_destroy_decompress(&r->image);
    return status;
}

nvjpegStatus_t nvjpegGetImageInfo(nvjpegHandle_t handle, const unsigned char *file, size_t size,
                                  int *components, nvjpegChromaSubsampling_t *subsampling,
                                  int *widths, int *heights)
{
    reader r;
    if (setjmp(r.escape))
        return finish(&r, NVJPEG_STATUS_BAD_JPEG);
    read_header(&r, file, size);
    *components = r.image.num_components;
    *subsampling = NVJPEG_CSS_UNKNOWN;
    *widths = (int)r.image.image_width;
    *heights = (int)r.image.image_height;
    return finish(&r, NVJPEG_STATUS_SUCCESS);
}

static void read_pixels(j_decompress_ptr image, nvjpegJpegState_t state,
                        nvjpegOutputFormat_t format, const nvjpegImage_t *to, cudaStream_t stream)
{
    size_t planes = format == NVJPEG_OUTPUT_RGB || format == NVJPEG_OUTPUT_BGR ? 3 : 1;
    size_t height = image->image_height, width = image->image_width, length = 3 * width / planes;
    bool bgr = format == NVJPEG_OUTPUT_BGR || format == NVJPEG_OUTPUT_BGRI;
    image->out_color_space = bgr ? JCS_EXT_BGR : JCS_EXT_RGB;
    jpeg_start_decompress(image);
    free(state->pixels);
    unsigned char *next = state->pixels = malloc(3 * width * (height + 1));
    if (!next)
        fail("memory cannot be had");
    JSAMPROW row = next + 3 * width * height;
    for (size_t y = 0; y < height; y++) {
        jpeg_read_scanlines(image, &row, 1);
        for (size_t plane = 0; plane < planes; plane++, next += length) {
            for (size_t i = 0; i < length; i++)
                next[i] = row[i * planes + plane];
            copy_later(stream, to->channel[plane] + y * to->pitch[plane], next, length);
        }
    }
}

nvjpegStatus_t nvjpegDecode(nvjpegHandle_t handle, nvjpegJpegState_t state,
                            const unsigned char *file, size_t size, nvjpegOutputFormat_t format,
                            nvjpegImage_t *to, cudaStream_t stream)
{
    reader r;
    note("nvjpeg", size);
    if (setting("SIMULATED_NVJPEG", WORKING) == FAILING)
        return NVJPEG_STATUS_EXECUTION_FAILED;
    if (setjmp(r.escape))
        return finish(&r, NVJPEG_STATUS_BAD_JPEG);
    read_header(&r, file, size);
    r.image.do_fancy_upsampling = (handle->flags & NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION) != 0;
    read_pixels(&r.image, state, format, to, stream);
    return finish(&r, NVJPEG_STATUS_SUCCESS);
}
