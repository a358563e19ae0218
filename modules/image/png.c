/* PNG by libpng. As in OpenCV, alpha and gamma are left out, and 16 bits are cut to their first 8.
 */
#include <png.h>
#include <stdio.h>
#include <string.h>

#include "decoders.h"

typedef struct {
    plumb_image_job *job;
    size_t offset;
} reader;

static void give_up(png_structp png, png_const_charp message)
{
    plumb_image_job *job = png_get_error_ptr(png);
    snprintf(job->cause, sizeof job->cause, "the PNG cannot be decoded: %s", message);
    png_longjmp(png, 1);
}

static void ignore(png_structp png, png_const_charp message)
{
    (void)png;
    (void)message;
}

static void take_bytes(png_structp png, png_bytep to, size_t size)
{
    reader *r = png_get_io_ptr(png);
    if (size > r->job->file_size - r->offset)
        png_error(png, "the file is cut short");
    memcpy(to, (const char *)r->job->file + r->offset, size);
    r->offset += size;
}

static bool read_image(png_structp png, png_infop info, reader *r)
{
    png_set_read_fn(png, r, take_bytes);
    /* Text and colour profiles are not inflated. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    size_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    uint8_t *pixels = r->job->room(r->job->context, height, width);
    if (!pixels)
        return false;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    if (r->job->bgr)
        png_set_bgr(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != 3 * width)
        png_error(png, "its pixels do not make three channels");
    while (passes--)
        for (size_t y = 0; y < height; y++)
            png_read_row(png, pixels + 3 * width * y, NULL);
    png_read_end(png, NULL);
    return true;
}

static bool read_or_escape(png_structp png, png_infop info, reader *r)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    return read_image(png, info, r);
}

bool decode_png(plumb_image_job *job)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, job, give_up, ignore);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    snprintf(job->cause, sizeof job->cause, "out of memory");
    bool done = info && read_or_escape(png, info, &(reader){job});
    png_destroy_read_struct(&png, &info, NULL);
    return done;
}
