/* The device's keys, which docs/cuda.md lists. */
#include <stdlib.h>
#include <strings.h>

#include "gpu.h"

static plumb_error *read_sources(gpu *device, const char *list)
{
    device->cublas = device->cudnn = false;
    for (size_t size; *list; list += size + (list[size] == '+')) {
        size = strcspn(list, "+");
        bool cudnn = size == 5 && strncasecmp(list, "cudnn", size) == 0;
        bool cublas = (size == 6 || size == 9) && strncasecmp(list, "cublas_lt", size) == 0;
        if (!cudnn && !cublas && (size != 4 || strncasecmp(list, "none", size) != 0))
            return host.error(PLUMB_INVALID,
                              "'%.*s' is no source of tactics; there are cudnn, cublas_lt and none",
                              (int)size, list);
        device->cublas |= cublas;
        device->cudnn |= cudnn;
    }
    return NULL;
}

static plumb_error *read_option(gpu *device, plumb_option option, int *ordinal)
{
    bool tf32 = strcmp(option.key, "tf32") == 0;
    char *end;
    long number = strtol(option.value, &end, 10);
    if (strcmp(option.key, "tactic_sources") == 0)
        return read_sources(device, option.value);
    if (!tf32 && strcmp(option.key, "gpu") != 0)
        return host.error(PLUMB_INVALID, "it has no key '%s'; docs/cuda.md lists the keys",
                          option.key);
    if (*end || end == option.value || number < 0 || number > (tf32 ? 1 : INT32_MAX))
        return host.error(PLUMB_INVALID, "%s must be %s, and is '%s'", option.key,
                          tf32 ? "0 or 1" : "a GPU's number", option.value);
    if (tf32)
        device->tf32 = number;
    else
        *ordinal = (int)number;
    return NULL;
}

plumb_error *options_read(gpu *device, const plumb_device_request *request, int *ordinal)
{
    static const char *const sources[] = {"none", "cublas_lt", "cudnn", "cublas_lt+cudnn"};
    const char *number = request->memory ? strchr(request->memory, ':') : NULL;
    device->cublas = device->cudnn = !request->memory;
    if (number)
        TRY(read_option(device, (plumb_option){"gpu", number + 1}, ordinal));
    for (size_t i = 0; i < request->option_count; i++)
        TRY(read_option(device, request->options[i], ordinal));
    device->kept[0] = (plumb_option){"tf32", device->tf32 ? "1" : "0"};
    device->kept[1] = (plumb_option){"tactic_sources", sources[device->cublas + 2 * device->cudnn]};
    return NULL;
}
