/* The CPU device: oneDNN's primitives, and our own kernels where it has none or they may win. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "cpu.h"

/* A tactic that computes narrower types in float32 has this added to its implementation. */
enum { WIDENED = 100 };

static const solver *const solvers[] = {&product_solver, &attention_solver, &chain_solver,
                                        &rows_solver,    &move_solver,      &onednn_solver,
                                        &winograd_solver};

static const simd *best_simd(void)
{
#ifdef __x86_64__
    const char *given = getenv("PLUMB_SIMD"), *limit = given ? given : "";
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        strcasecmp(limit, "portable") == 0)
        return &simd_portable;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512bw");
    return wide && strcasecmp(limit, "avx2") != 0 ? &simd_avx512 : &simd_avx2;
#else
    return &simd_portable;
#endif
}

static void describe(cpu *device)
{
    char line[128], *name = NULL;
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && !name && fgets(line, sizeof line, file))
        name = strncmp(line, "model name", 10) == 0 ? strstr(line, ": ") : NULL;
    if (file)
        fclose(file);
    name = name ? name + 2 : "A CPU";
    snprintf(device->hardware, sizeof device->hardware, "%.*s (%s, features %x)",
             (int)MIN(strcspn(name, "\n"), 80), name, device->simd->name,
             (unsigned)dnnl_get_effective_cpu_isa());
    snprintf(device->version, sizeof device->version, "oneDNN %d.%d.%d", dnnl_version()->major,
             dnnl_version()->minor, dnnl_version()->patch);
}

static void cpu_close(void *state)
{
    cpu *device = state;
    if (device->engine)
        dnnl_engine_destroy(device->engine);
    slab_free(&device->weights);
    pthread_mutex_destroy(&device->store.lock);
    free(device);
}

static plumb_error *cpu_open(const plumb_host *given, const plumb_device_request *request,
                             plumb_device_info *info, void **out)
{
    host_keep(given);
    if (request->option_count)
        return host.error(PLUMB_INVALID, "it has no key '%s'; docs/engines.md lists the keys",
                          request->options[0].key);
    cpu *device = calloc(1, sizeof *device);
    if (!device)
        return no_memory();
    device->threads = team_size(request->threads);
    device->simd = best_simd();
    pthread_mutex_init(&device->store.lock, NULL);
    if (dnnl_engine_create(&device->engine, dnnl_cpu, 0) != dnnl_success) {
        cpu_close(device);
        return host.error(PLUMB_RUNTIME, "oneDNN cannot open the CPU");
    }
    describe(device);
    info->hardware = device->hardware;
    info->version = device->version;
    *out = device;
    return NULL;
}

size_t image_layouts(const cpu *device, const plumb_operand *image, plumb_layout *out)
{
    int64_t block = device->simd->lanes == 16 ? 16 : 8;
    out[0] = PLUMB_LINEAR;
    out[1] = PLUMB_CHANNELS_LAST;
    out[2] = block == 16 ? PLUMB_BLOCKED_16 : PLUMB_BLOCKED_8;
    if (image->rank < 3 || image->rank > 2 + PLUMB_WINDOW_RANK)
        return 1;
    return image->dims[1] % block ? 2 : 3;
}

static plumb_error *cpu_tactics(void *state, const plumb_layer *layer, plumb_tactic *out,
                                size_t *count)
{
    const cpu *device = state;
    plumb_operand inputs[PLUMB_PROGRAM_INPUTS];
    plumb_layer wide;
    offers list = {out};
    bool narrow = layer_widen(layer, inputs, &wide), plain = layer_is_float32(layer);
    team_settings callers;
    TRY(team_enter(device, &callers));
    for (size_t i = 0; i < COUNT_OF(solvers); i++) {
        list.implementation = solvers[i]->implementation;
        list.suffix = NULL;
        if (plain || solvers[i]->any_type)
            solvers[i]->offer(device, layer, &list);
        list.implementation += WIDENED;
        list.suffix = ", in float32";
        if (narrow)
            solvers[i]->offer(device, &wide, &list);
    }
    *count = list.count;
    return team_leave(callers, NULL);
}

plumb_error *kernel_state(kernel *k, size_t size)
{
    return (k->state = calloc(1, size)) ? NULL : no_memory();
}

void kernel_free(kernel *k)
{
    if (!k)
        return;
    if (k->state && k->solver->release)
        k->solver->release(k);
    kernel_free(k->inner);
    store_release(&k->device->store, &k->held);
    free(k->state);
    free(k);
}

plumb_error *kernel_new(cpu *device, const plumb_layer *layer, const plumb_tactic *tactic,
                        bool widening, kernel **out)
{
    const solver *chosen = widening ? &widening_solver : NULL;
    for (size_t i = 0; i < COUNT_OF(solvers) && !chosen; i++)
        chosen = solvers[i]->implementation == tactic->implementation % WIDENED ? solvers[i] : NULL;
    if (!chosen)
        return unsuited();
    kernel *k = *out = calloc(1, sizeof *k + layer->input_count * sizeof *k->inputs);
    if (!k)
        return no_memory();
    *k = (kernel){device, chosen, *layer, *tactic};
    k->layer.inputs = memcpy(k->inputs, layer->inputs, layer->input_count * sizeof *k->inputs);
    k->layer.program = k->program;
    for (size_t i = 0; i < layer->program_size; i++)
        k->program[i] = layer->program[i];
    plumb_error *err = chosen->prepare(k);
    if (err) {
        kernel_free(k);
        *out = NULL;
    }
    return err;
}

static plumb_error *cpu_kernel_new(void *state, const plumb_layer *layer,
                                   const plumb_tactic *tactic, void **out, size_t *scratch_size)
{
    cpu *device = state;
    kernel *k = NULL;
    team_settings callers;
    TRY(team_enter(device, &callers));
    plumb_error *err = kernel_new(device, layer, tactic, tactic->implementation >= WIDENED, &k);
    *scratch_size = k ? k->scratch_size : 0;
    *out = k;
    return team_leave(callers, err);
}

static void cpu_kernel_free(void *k)
{
    kernel_free(k);
}

static plumb_error *cpu_memory_new(void *device, size_t size, void **out)
{
    (void)device;
    if (size > (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE))
        return host.error(PLUMB_NO_MEMORY, "%.1f GB are needed, which is more than the machine has",
                          (double)size / 1e9);
    return (*out = pages_new(size)) ? NULL : no_memory();
}

static void cpu_memory_free(void *device, void *memory, size_t size)
{
    (void)device;
    pages_free(memory, size);
}

static plumb_error *cpu_stream_new(void *state, void **out)
{
    const cpu *device = state;
    dnnl_status_t status =
        dnnl_stream_create((dnnl_stream_t *)out, device->engine, dnnl_stream_default_flags);
    return status == dnnl_success ? NULL : no_memory();
}

static void cpu_stream_free(void *stream)
{
    dnnl_stream_destroy(stream);
}

static plumb_error *cpu_copy(void *stream, void *to, const void *from, size_t size)
{
    (void)stream;
    memcpy(to, from, size);
    return NULL;
}

static plumb_error *cpu_launch(void *stream, void *state, const plumb_launch *where)
{
    kernel *k = state;
    team_settings callers;
    TRY(team_enter(k->device, &callers));
    return team_leave(callers, k->solver->run(k, stream, where));
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static plumb_error *cpu_time(void *stream, void *state, const plumb_launch *where,
                             size_t weight_bytes, double *seconds)
{
    /* Else a tactic with larger packed weights would seem to get them for nothing. */
    if (weight_bytes > (size_t)MAX(sysconf(_SC_LEVEL3_CACHE_SIZE), 8 << 20))
        kernel_flush(state);
    double start = now();
    plumb_error *err = cpu_launch(stream, state, where);
    *seconds = now() - start;
    return err;
}

const plumb_device *plumb_device_entry(void)
{
    static const plumb_device device = {
        sizeof device,  PLUMB_DEVICE_ABI, "CPU",          cpu_open,
        cpu_close,      cpu_tactics,      cpu_kernel_new, cpu_kernel_free,
        cpu_memory_new, cpu_memory_free,  cpu_stream_new, cpu_stream_free,
        cpu_copy,       cpu_copy,         cpu_launch,     cpu_time,
    };
    return &device;
}
