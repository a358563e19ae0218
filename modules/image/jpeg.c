/* JPEG by libjpeg-turbo, with the settings that OpenCV, Pillow and torchvision leave it at. */
#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

#include "decoders.h"

/* Each scan of a progressive file is a pass over the image, and a small file can hold thousands. */
enum { MOST_SCANS = 256, MOST_STRAY_BYTES = 16 };

typedef struct {
    struct jpeg_decompress_struct image;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    plumb_image_job *job;
    jmp_buf escape;
} reader;

static void give_up(j_common_ptr image)
{
    reader *r = (reader *)image;
    char message[JMSG_LENGTH_MAX];
    image->err->format_message(image, message);
    snprintf(r->job->cause, sizeof r->job->cause, "the JPEG cannot be decoded: %s", message);
    longjmp(r->escape, 1);
}

/* The library goes on past damage, and fills what it lacks with grey. */
static void hear(j_common_ptr image, int level)
{
    int code = image->err->msg_code;
    bool harmless =
        code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL ||
        (code == JWRN_EXTRANEOUS_DATA && (!((reader *)image)->image.input_scan_number ||
                                          image->err->msg_parm.i[0] <= MOST_STRAY_BYTES));
    if (level < 0 && !harmless)
        give_up(image);
}

static void count_scans(j_common_ptr image)
{
    reader *r = (reader *)image;
    if (r->image.input_scan_number <= MOST_SCANS)
        return;
    snprintf(r->job->cause, sizeof r->job->cause, "the JPEG has more than %d scans", MOST_SCANS);
    longjmp(r->escape, 1);
}

/* Adobe's files, which are nearly all that have inks, store them inverted. */
static void mix_inks(const JSAMPLE *inks, size_t width, bool bgr, uint8_t *out)
{
    for (size_t x = 0; x < width; x++, inks += 4)
        for (int c = 0; c < 3; c++)
            *out++ = (uint8_t)((inks[bgr ? 2 - c : c] * inks[3] + 127) / 255);
}

static bool read_image(reader *r)
{
    j_decompress_ptr image = &r->image;
    jpeg_create_decompress(image);
    image->progress = &r->progress;
    jpeg_mem_src(image, r->job->file, r->job->file_size);
    jpeg_read_header(image, TRUE);
    size_t width = image->image_width;
    uint8_t *pixels = r->job->room(r->job->context, image->image_height, width);
    if (!pixels)
        return false;
    bool inked = image->num_components == 4;
    image->out_color_space = inked ? JCS_CMYK : r->job->bgr ? JCS_EXT_BGR : JCS_EXT_RGB;
    jpeg_start_decompress(image);
    JSAMPARRAY inks = inked ? image->mem->alloc_sarray((j_common_ptr)image, JPOOL_IMAGE,
                                                       4 * image->image_width, 1)
                            : NULL;
    while (image->output_scanline < image->output_height) {
        JSAMPROW row = pixels + 3 * width * image->output_scanline;
        jpeg_read_scanlines(image, inks ? inks : &row, 1);
        if (inks)
            mix_inks(*inks, width, r->job->bgr, row);
    }
    jpeg_finish_decompress(image);
    return true;
}

static bool read_or_escape(reader *r)
{
    if (setjmp(r->escape))
        return false;
    return read_image(r);
}

bool decode_jpeg(plumb_image_job *job)
{
    reader r = {.progress = {count_scans}, job};
    r.image.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = give_up;
    r.errors.emit_message = hear;
    bool done = read_or_escape(&r);
    jpeg_destroy_decompress(&r.image);
    return done;
}
