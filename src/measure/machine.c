/* The machine in words. */
#include <math.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "base/memory.h"
#include "base/nvml.h"
#include "base/parallel.h"
#include "base/text.h"
#include "measure/monitor.h"

/* An Arm CPU has no name there, but a number for its part. */
static void add_cpu(buffer *out)
{
    char line[256], *name = NULL;
    struct utsname system;
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && !name && fgets(line, sizeof line, file))
        if (span_starts(span_of(line), "model name") || span_starts(span_of(line), "CPU part"))
            name = strstr(line, ": ");
    if (file)
        fclose(file);
    if (!name || *line == 'C')
        buffer_printf(out, "%s CPU%s", uname(&system) == 0 ? system.machine : "A", name ? " " : "");
    if (name)
        buffer_add(out, name + 2, strcspn(name + 2, "\n"));
}

plumb_error *machine_describe(arena *pool, const char **out)
{
    buffer text = {0};
    nvml_gpu gpu;
    int cores = parallel_cores();
    add_cpu(&text);
    /* What the kernel keeps for itself differs a little from one boot to the next. */
    buffer_printf(&text, ", %d core%s, %.0f GiB", cores, text_plural((size_t)cores),
                  ceil((double)memory_total() / 0x1p30));
    for (unsigned i = 0; nvml_gpu_at(i, &gpu); i++) {
        char model[NVML_TEXT_SIZE], driver[NVML_TEXT_SIZE];
        nvml_describe(&gpu, model, driver);
        buffer_printf(&text, "; %s, driver %s", *model ? model : "a GPU",
                      *driver ? driver : "unknown");
    }
    return (*out = buffer_finish(&text, pool)) ? NULL : error_no_memory();
}
