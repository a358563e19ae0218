#include "format/calibration.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/text_file.h"
#include "base/writer.h"

static plumb_error *read_heading(const char *line, calibration_cache *out)
{
    const char *last = strrchr(line, '-');
    bool ours = strncmp(line, "PLUMB-", strlen("PLUMB-")) == 0;
    if (!last || (!ours && strncmp(line, "TRT-", strlen("TRT-")) != 0))
        return error_invalid(
            "it is not a calibration cache; name another file, or one that is not there yet");
    if (ours && strtol(line + strlen("PLUMB-"), NULL, 10) > CALIBRATION_VERSION)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "a later release of Plumb wrote it; upgrade, or remove it");
    out->method = last + 1;
    return NULL;
}

static plumb_error *read_entry(arena *pool, char *line, calibration_cache *out)
{
    char *colon = strrchr(line, ':'), *end = NULL;
    unsigned long bits = colon ? strtoul(colon + 1, &end, 16) : 0;
    float scale;
    memcpy(&scale, &(uint32_t){(uint32_t)bits}, sizeof scale);
    /* A decimal number, such as 12 or 1e3, would be the bits of a subnormal one. */
    if (!colon || *end || bits > INT32_MAX || !isnormal(scale))
        return error_invalid("it is not a name, a colon and the hexadecimal bits of a scale; "
                             "remove the file to calibrate again");
    *colon = 0;
    TRY(map_set(pool, &out->places, line, out->scales.count));
    return LIST_ADD(pool, &out->scales, scale);
}

plumb_error *calibration_read(arena *pool, const char *path, calibration_cache *out)
{
    name_list lines = {0};
    *out = (calibration_cache){0};
    TRY(text_read_entries(pool, path, &lines));
    TRY(read_heading(lines.count ? lines.items[0] : "", out));
    for (size_t i = 1; i < lines.count; i++)
        TRY(plumb_error_wrap(read_entry(pool, (char *)lines.items[i], out), "entry %zu", i));
    return NULL;
}

plumb_error *calibration_write(const char *path, const char *method, plumb_names names,
                               const float *scales)
{
    buffer text = {0};
    for (size_t i = 0; i < names.count; i++)
        if (strpbrk(names.items[i], "\r\n"))
            return error_invalid(
                "a tensor's name holds a line break, which a calibration cache cannot");
    buffer_printf(&text, "PLUMB-%d-%s\n", CALIBRATION_VERSION, method);
    for (size_t i = 0; i < names.count; i++)
        buffer_printf(&text, "%s: %08x\n", names.items[i],
                      (unsigned)load_le(&scales[i], sizeof *scales));
    return buffer_save(&text, path);
}
