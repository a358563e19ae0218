/* Telling whether a JPEG can go to a GPU's decoder. nvJPEG does not promise to notice damage, and
 * some shows only in the Huffman codes, so libjpeg-turbo reads them all. It is spared nearly all
 * the rest of a decoding: it makes one grey pixel of each block. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include "decoders.h"

/* In a smaller image decoders differ on how to spread the colours. */
enum { LEAST_SIDE = 16 };

typedef struct {
    struct jpeg_decompress_struct image;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} checker;

static void give_up(j_common_ptr image)
{
    longjmp(((checker *)image)->escape, 1);
}

static void hear(j_common_ptr image, int level)
{
    if (level < 0)
        give_up(image);
}

/* Grey, or YCbCr as 4:4:4, 4:2:2 or 4:2:0 with nothing that hints at other colours. */
static bool has_usual_colors(j_decompress_ptr image)
{
    bool grey = image->jpeg_color_space == JCS_GRAYSCALE;
    bool usual = grey || (image->jpeg_color_space == JCS_YCbCr &&
                          (!image->saw_Adobe_marker || image->Adobe_transform == 1));
    for (int i = 0; usual && i < image->num_components; i++) {
        const jpeg_component_info *c = &image->comp_info[i];
        usual = c->component_id == i + 1 && c->h_samp_factor <= (grey || i ? 1 : 2) &&
                c->v_samp_factor <= c->h_samp_factor;
    }
    return usual;
}

static bool is_baseline(j_decompress_ptr image)
{
    return image->data_precision == 8 && !image->arith_code && !jpeg_has_multiple_scans(image) &&
           image->Se == DCTSIZE2 - 1;
}

static bool read_through(j_decompress_ptr image, const void *file, size_t file_size,
                         size_t most_pixels)
{
    jpeg_create_decompress(image);
    jpeg_mem_src(image, file, file_size);
    jpeg_read_header(image, TRUE);
    size_t height = image->image_height, width = image->image_width;
    if (height < LEAST_SIDE || width < LEAST_SIDE || height * width > most_pixels ||
        !is_baseline(image) || !has_usual_colors(image))
        return false;
    image->scale_num = 1;
    image->scale_denom = DCTSIZE;
    image->out_color_space = JCS_GRAYSCALE;
    jpeg_start_decompress(image);
    JSAMPARRAY row =
        image->mem->alloc_sarray((j_common_ptr)image, JPOOL_IMAGE, image->output_width, 1);
    while (image->output_scanline < image->output_height)
        jpeg_read_scanlines(image, row, 1);
    jpeg_finish_decompress(image);
    return true;
}

static bool read_or_escape(checker *c, const void *file, size_t file_size, size_t most_pixels)
{
    if (setjmp(c->escape))
        return false;
    return read_through(&c->image, file, file_size, most_pixels);
}

bool vouch_for_jpeg(const void *file, size_t file_size, size_t most_pixels, size_t *height,
                    size_t *width)
{
    checker c = {0};
    c.image.err = jpeg_std_error(&c.errors);
    c.errors.error_exit = give_up;
    c.errors.emit_message = hear;
    bool sound = is_jpeg(file, file_size) && read_or_escape(&c, file, file_size, most_pixels);
    *height = c.image.image_height;
    *width = c.image.image_width;
    jpeg_destroy_decompress(&c.image);
    return sound;
}
