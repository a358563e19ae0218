/* JPEG and PNG, told apart by their first bytes. */
#include <stdio.h>
#include <string.h>

#include "decoders.h"

bool is_jpeg(const void *file, size_t file_size)
{
    return file_size >= 3 && memcmp(file, "\xff\xd8\xff", 3) == 0;
}

static bool decode(plumb_image_job *job)
{
    if (is_jpeg(job->file, job->file_size))
        return decode_jpeg(job);
    if (job->file_size >= 4 && memcmp(job->file, "\x89PNG", 4) == 0)
        return decode_png(job);
    snprintf(job->cause, sizeof job->cause,
             "the data, of %zu bytes, is no JPEG or PNG image; send the file's bytes",
             job->file_size);
    return false;
}

const plumb_image_decoder *plumb_image_entry(void)
{
    static const plumb_image_decoder decoder = {sizeof decoder, decode, vouch_for_jpeg};
    return &decoder;
}
