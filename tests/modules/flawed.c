/* A device for the tests: the CPU's, behind pointers that fault if the builder reads through them.
 *
 * Each product of float32 gets one more tactic, "hasty", whose first number is wrong. Its keys:
 *   hasty=slow|fast|none   how long that one seems to take, or that it is not offered
 *   without=TEXT           offers no tactic whose name has that in it
 *   hardware=TEXT          claims to be another machine
 *   reorder=SECONDS        how long a copy seems to take
 * Any other layer seems to take 2 seconds, or 1 in the layout that suits it: channels last if it
 * has an activation, and else linear. So its builds repeat. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "plumb/device.h"

enum { HASTY = 99, MOST_INPUTS = 64 };

static plumb_device real;

typedef struct {
    void *inner;
    char hasty[8], without[32], hardware[32];
    double reorder;
} flawed;

typedef struct {
    const flawed *device;
    void *inner;
    size_t input_count;
    bool hasty, copies, suited;
} kernel;

/* Hides a pointer, and shows a hidden one. */
static void *flip(const void *pointer)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is the point. */
    return pointer ? (void *)((uintptr_t)pointer ^ (uintptr_t)1 << 62) : NULL;
}

static plumb_error *flawed_open(const plumb_host *host, const plumb_device_request *request,
                                plumb_device_info *info, void **out)
{
    flawed *device = *out = calloc(1, sizeof *device);
    if (!device)
        return host->error(PLUMB_NO_MEMORY, "out of memory");
    for (size_t i = 0; i < request->option_count; i++) {
        const plumb_option *option = &request->options[i];
        if (strcmp(option->key, "hasty") == 0)
            strncpy(device->hasty, option->value, sizeof device->hasty - 1);
        if (strcmp(option->key, "without") == 0)
            strncpy(device->without, option->value, sizeof device->without - 1);
        if (strcmp(option->key, "hardware") == 0)
            strncpy(device->hardware, option->value, sizeof device->hardware - 1);
        if (strcmp(option->key, "reorder") == 0)
            device->reorder = strtod(option->value, NULL);
    }
    plumb_error *err = real.open(host, &(plumb_device_request){sizeof *request, request->threads},
                                 info, &device->inner);
    info->hardware = *device->hardware ? device->hardware : info->hardware;
    return err;
}

static void flawed_close(void *state)
{
    real.close(((flawed *)state)->inner);
    free(state);
}

static plumb_error *flawed_tactics(void *state, const plumb_layer *layer, plumb_tactic *out,
                                   size_t *count)
{
    const flawed *device = state;
    size_t kept = 0;
    PLUMB_TRY(real.tactics(device->inner, layer, out, count));
    if (*count && layer->kind <= PLUMB_LAYER_MATMUL && layer->output.dtype == PLUMB_FLOAT32 &&
        strcmp(device->hasty, "none") != 0) {
        out[*count] = (plumb_tactic){HASTY, out->implementation * 1000 + out->tactic, "hasty"};
        memcpy(out[*count].inputs, out->inputs, sizeof out->inputs);
        out[(*count)++].output = out->output;
    }
    for (size_t i = 0; i < *count; i++)
        if (!*device->without || !strstr(out[i].name, device->without))
            out[kept++] = out[i];
    *count = kept;
    return NULL;
}

static plumb_error *flawed_kernel_new(void *state, const plumb_layer *layer,
                                      const plumb_tactic *tactic, void **out, size_t *scratch_size)
{
    const flawed *device = state;
    plumb_tactic inner = *tactic;
    kernel k = {device,
                NULL,
                layer->input_count,
                tactic->implementation == HASTY,
                layer->kind == PLUMB_LAYER_COPY,
                tactic->output == (layer->activation.op ? PLUMB_CHANNELS_LAST : PLUMB_LINEAR)};
    if (k.hasty) {
        inner.implementation = tactic->tactic / 1000;
        inner.tactic = tactic->tactic % 1000;
    }
    PLUMB_TRY(real.kernel_new(device->inner, layer, &inner, &k.inner, scratch_size));
    if (!(*out = malloc(sizeof k)))
        abort();
    memcpy(*out, &k, sizeof k);
    return NULL;
}

static void flawed_kernel_free(void *k)
{
    real.kernel_free(((kernel *)k)->inner);
    free(k);
}

static plumb_error *flawed_memory_new(void *state, size_t size, void **out)
{
    PLUMB_TRY(real.memory_new(((flawed *)state)->inner, size, out));
    memset(*out, 0xff, size); /* NaN, for whoever counts on zeros. */
    *out = flip(*out);
    return NULL;
}

static void flawed_memory_free(void *state, void *memory, size_t size)
{
    real.memory_free(((flawed *)state)->inner, flip(memory), size);
}

static plumb_error *flawed_stream_new(void *state, void **out)
{
    return real.stream_new(((flawed *)state)->inner, out);
}

static plumb_error *flawed_upload(void *stream, void *to, const void *from, size_t size)
{
    return real.upload(stream, flip(to), from, size);
}

static plumb_error *flawed_download(void *stream, void *to, const void *from, size_t size)
{
    return real.download(stream, to, flip(from), size);
}

static plumb_error *flawed_launch(void *stream, void *state, const plumb_launch *where)
{
    const kernel *k = state;
    void *inputs[MOST_INPUTS];
    for (size_t i = 0; i < k->input_count; i++)
        inputs[i] = flip(where->inputs[i]);
    PLUMB_TRY(real.launch(stream, k->inner,
                          &(plumb_launch){inputs, flip(where->output), flip(where->scratch)}));
    if (k->hasty)
        *(float *)flip(where->output) += 3;
    return NULL;
}

static plumb_error *flawed_time(void *stream, void *state, const plumb_launch *where,
                                size_t weight_bytes, double *seconds)
{
    const kernel *k = state;
    (void)weight_bytes;
    *seconds = k->copies ? k->device->reorder : k->suited ? 1 : 2;
    if (k->hasty)
        *seconds = strcmp(k->device->hasty, "fast") == 0 ? 0 : 100;
    return flawed_launch(stream, state, where);
}

const plumb_device *plumb_device_entry(void)
{
    static plumb_device device;
    const plumb_device *(*entry)(void);
    if (device.size)
        return &device;
    void *library = dlopen(CPU_DEVICE, RTLD_NOW);
    if (!library)
        return NULL;
    *(void **)&entry = dlsym(library, "plumb_device_entry");
    real = *entry();
    device =
        (plumb_device){sizeof device,     PLUMB_DEVICE_ABI,   "flawed",          flawed_open,
                       flawed_close,      flawed_tactics,     flawed_kernel_new, flawed_kernel_free,
                       flawed_memory_new, flawed_memory_free, flawed_stream_new, real.stream_free,
                       flawed_upload,     flawed_download,    flawed_launch,     flawed_time};
    return &device;
}
