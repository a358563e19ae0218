/* JPEG and PNG, told apart by their first bytes. */
#include <stdio.h>
#include <string.h>

#include "decoders.h"

static bool decode(plumb_image_job *job)
{
    if (job->file_size >= 3 && memcmp(job->file, "\xff\xd8\xff", 3) == 0)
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
    static const plumb_image_decoder decoder = {sizeof decoder, decode};
    return &decoder;
}
