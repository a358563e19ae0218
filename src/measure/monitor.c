#include "measure/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/ascii.h"
#include "base/fork.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/process.h"
#include "base/text.h"
#include "measure/metrics_page.h"
#include "measure/records.h"
#include "protocol/client.h"

enum { PAGE_TIMEOUT_S = 3 };

typedef struct {
    double at_s, used_s;
} cpu_time;

struct plumb_monitor {
    arena pool;
    double interval_s;
    plumb_records *samples;
    int64_t now_ns; /* The time of the sample that is being taken. */
    bool is_first;

    int statm; /* The process's, or -1. Being open, it cannot come to mean another process. */
    clockid_t cpu_clock;
    cpu_time first, latest;
    LIST(nvml_gpu) gpus;
    client_options page;
    kserve_client *client;
    bool skips_cpu, skips_gpus, page_hangs;
    name_list chosen; /* The UUIDs of the page's GPUs that count. None for all. */

    unsigned generation; /* Of the process that has the thread, or 0. */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping, stopped;
    plumb_error *err; /* What ended the thread. */
};

static plumb_error *add(plumb_monitor *m, record_kind kind, double value, const char *device)
{
    plumb_record record = {record_type(kind), value, m->now_ns, device};
    /* A rate tells of the time before its sample, so the first is of what came before the watch. */
    if (!isfinite(value) || (m->is_first && record.type->aggregate == PLUMB_COMBINE_MEAN))
        return NULL;
    return plumb_records_insert(m->samples, &record);
}

static plumb_error *add_gpu(plumb_monitor *m, const gpu_reading *gpu)
{
    double used = gpu->figures[NVML_USED_BYTES], total = gpu->figures[NVML_TOTAL_BYTES];
    TRY(add(m, RECORD_GPU_USED_MEMORY, used / 1e6, gpu->uuid));
    TRY(add(m, RECORD_GPU_FREE_MEMORY, (total - used) / 1e6, gpu->uuid));
    TRY(add(m, RECORD_GPU_TOTAL_MEMORY, total / 1e6, gpu->uuid));
    TRY(add(m, RECORD_GPU_UTILIZATION, round(gpu->figures[NVML_BUSY] * 1e8) / 1e6, gpu->uuid));
    return add(m, RECORD_GPU_POWER, gpu->figures[NVML_WATTS], gpu->uuid);
}

static double percent_between(cpu_time from, cpu_time to)
{
    return 100 * (to.used_s - from.used_s) / (to.at_s - from.at_s);
}

static plumb_error *sample_process(plumb_monitor *m)
{
    char line[128] = "", *second;
    struct timespec used;
    if (pread(m->statm, line, sizeof line - 1, 0) <= 0 || !strtoull(line, &second, 10) ||
        clock_gettime(m->cpu_clock, &used) != 0)
        return NULL;
    double resident = (double)strtoull(second, NULL, 10) * (double)sysconf(_SC_PAGESIZE);
    cpu_time before = m->latest;
    m->latest = (cpu_time){clock_seconds(), (double)used.tv_sec + (double)used.tv_nsec / 1e9};
    m->first = m->is_first ? m->latest : m->first;
    TRY(add(m, RECORD_CPU_USED_RAM, resident / 1e6, NULL));
    TRY(add(m, RECORD_CPU_AVAILABLE_RAM, (double)memory_available() / 1e6, NULL));
    /* The kernel adds up a running thread's time only at its ticks, so a short rest means little.
     */
    bool too_short = m->stopped && before.at_s > m->first.at_s &&
                     m->latest.at_s - before.at_s < m->interval_s / 4;
    return add(m, RECORD_CPU_UTILIZATION, too_short ? NAN : percent_between(before, m->latest),
               NULL);
}

static bool is_among(const char *uuid, const name_list *chosen)
{
    bool found = !chosen->count;
    for (size_t i = 0; i < chosen->count; i++)
        found |= ascii_strcasecmp(uuid, chosen->items[i]) == 0;
    return found;
}

static plumb_error *add_page(plumb_monitor *m, const metrics_page *page)
{
    for (size_t i = 0; i < page->gpus.count && !m->skips_gpus; i++)
        if (is_among(page->gpus.items[i].uuid, &m->chosen))
            TRY(add_gpu(m, &page->gpus.items[i]));
    if (m->skips_cpu)
        return NULL;
    /* The page does not count its cores. The same memory to the byte tells that they are ours, as
     * "localhost" would not through a tunnel. */
    double cores = page->total_bytes == (double)memory_installed()
                       ? (double)sysconf(_SC_NPROCESSORS_ONLN)
                       : NAN;
    TRY(add(m, RECORD_CPU_USED_RAM, page->used_bytes / 1e6, NULL));
    TRY(add(m, RECORD_CPU_AVAILABLE_RAM, (page->total_bytes - page->used_bytes) / 1e6, NULL));
    return add(m, RECORD_CPU_UTILIZATION, page->cpu_busy * 100 * cores, NULL);
}

static plumb_error *fetch_page(plumb_monitor *m, arena *pool, metrics_page *out)
{
    buffer text = {0};
    plumb_error *err = client_get(m->client, pool, &text);
    m->page_hangs = err && plumb_error_code(err) == PLUMB_TIMED_OUT;
    err = err ? err : metrics_page_read(pool, buffer_text(&text), out);
    buffer_free(&text);
    return plumb_error_wrap(err, "reading %s", m->page.address.base);
}

static plumb_error *sample_page(plumb_monitor *m)
{
    arena scratch = {0};
    metrics_page page = {0};
    plumb_error *err = fetch_page(m, &scratch, &page);
    if (!err) {
        err = add_page(m, &page);
    } else if (!error_is_out_of_memory(err)) {
        plumb_error_free(err);
        err = NULL;
    }
    arena_free(&scratch);
    return err;
}

static void note_time(plumb_monitor *m)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    m->now_ns = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static plumb_error *sample(plumb_monitor *m)
{
    note_time(m);
    if (m->client)
        return sample_page(m);
    if (m->statm >= 0)
        TRY(sample_process(m));
    for (size_t i = 0; i < m->gpus.count; i++) {
        gpu_reading gpu = {m->gpus.items[i].uuid};
        for (nvml_figure figure = 0; figure < COUNT_OF(gpu.figures); figure++)
            gpu.figures[figure] = nvml_read(&m->gpus.items[i], figure);
        TRY(add_gpu(m, &gpu));
    }
    return NULL;
}

/* False once it is to stop. */
static bool wait_an_interval(plumb_monitor *m)
{
    double due_s = clock_seconds() + m->interval_s;
    struct timespec due = {(time_t)due_s, (long)(fmod(due_s, 1) * 1e9)};
    pthread_mutex_lock(&m->lock);
    while (!m->stopping && pthread_cond_timedwait(&m->wake, &m->lock, &due) == 0)
        continue;
    bool goes_on = !m->stopping;
    pthread_mutex_unlock(&m->lock);
    return goes_on;
}

static void *watch(void *monitor)
{
    plumb_monitor *m = monitor;
    while (!m->err && wait_an_interval(m))
        m->err = sample(m);
    return NULL;
}

static void end_thread(plumb_monitor *m)
{
    if (m->generation != fork_generation())
        return;
    pthread_mutex_lock(&m->lock);
    m->stopping = true;
    pthread_cond_signal(&m->wake);
    pthread_mutex_unlock(&m->lock);
    pthread_join(m->thread, NULL);
    pthread_cond_destroy(&m->wake);
    m->generation = 0;
}

static plumb_error *start_thread(plumb_monitor *m)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&m->wake, &attributes);
    pthread_condattr_destroy(&attributes);
    if (!thread_start("plumb-monitor", watch, m, &m->thread))
        return plumb_error_new(PLUMB_NO_MEMORY, "cannot start the monitor's thread");
    m->generation = fork_generation();
    return NULL;
}

/* Sets m->chosen to the UUIDs, among those that there are, of the GPUs that are named. */
static plumb_error *choose_gpus(plumb_monitor *m, plumb_names named, plumb_names uuids)
{
    for (size_t n = 0; n < named.count; n++) {
        const char *name = named.items[n];
        size_t i = *name && !name[strspn(name, "0123456789")] ? strtoull(name, NULL, 10) : SIZE_MAX;
        for (size_t other = 0; other < uuids.count; other++)
            i = ascii_strcasecmp(name, uuids.items[other]) == 0 ? other : i;
        if (i >= uuids.count)
            return error_unknown_name("GPU", name, uuids);
        if (n && is_among(uuids.items[i], &m->chosen))
            return error_invalid("the GPU %s is named twice; name each once", name);
        TRY(LIST_ADD(&m->pool, &m->chosen, uuids.items[i]));
    }
    return NULL;
}

static plumb_error *open_gpus(plumb_monitor *m, plumb_names named)
{
    nvml_gpu *all;
    const char *uuids[NVML_MOST_GPUS];
    unsigned count = 0;
    TRY(ARENA_NEW(&m->pool, all, NVML_MOST_GPUS));
    for (; count < NVML_MOST_GPUS && nvml_gpu_at(count, &all[count]); count++)
        uuids[count] = all[count].uuid;
    TRY(choose_gpus(m, named, (plumb_names){uuids, count}));
    for (size_t i = 0; i < count; i++)
        if (is_among(uuids[i], &m->chosen))
            TRY(LIST_ADD(&m->pool, &m->gpus, all[i]));
    return NULL;
}

static plumb_error *open_machine(plumb_monitor *m, const watch_list *watched)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/statm", (int)watched->process);
    if (watched->process && ((m->statm = open(path, O_RDONLY | O_CLOEXEC)) < 0 ||
                             (errno = clock_getcpuclockid(watched->process, &m->cpu_clock))))
        return error_errno("cannot watch process %d", (int)watched->process);
    if (watched->gpus)
        TRY(open_gpus(m, watched->only_gpus));
    return sample(m);
}

static plumb_error *open_page(plumb_monitor *m, const watch_list *watched)
{
    server_address *address = &m->page.address;
    const char *uuids[NVML_MOST_GPUS];
    metrics_page page = {0};
    TRY(address_parse(&m->pool, watched->metrics_url, address));
    if (address->grpc)
        return error_invalid("metrics are not served over gRPC; name a page such as "
                             "localhost:8002/metrics");
    if (!strchr(strstr(address->base, "://") + 3, '/'))
        address->base = arena_printf(&m->pool, "%s/metrics", address->base);
    if (!address->base ||
        (watched->token && !(m->page.token = arena_string(&m->pool, watched->token))))
        return error_no_memory();
    m->page.timeout_s = PAGE_TIMEOUT_S;
    TRY(client_open(&m->pool, &m->page, &m->client));
    note_time(m);
    TRY(fetch_page(m, &m->pool, &page));
    for (size_t i = 0; i < page.gpus.count; i++)
        uuids[i] = page.gpus.items[i].uuid;
    TRY(choose_gpus(m, watched->only_gpus, (plumb_names){uuids, page.gpus.count}));
    return add_page(m, &page);
}

static plumb_error *start(plumb_monitor *m, const watch_list *watched)
{
    m->interval_s = watched->interval_s ? watched->interval_s : 1;
    if (!(m->interval_s >= 0.001 && m->interval_s <= 1e6))
        return error_invalid("a monitor cannot sample every %g s; give from 0.001 to 1000000",
                             m->interval_s);
    TRY(plumb_records_new(&m->samples));
    TRY(watched->metrics_url ? open_page(m, watched) : open_machine(m, watched));
    m->is_first = false;
    return start_thread(m);
}

static plumb_error *monitor_new(const watch_list *watched, bool skips_cpu, bool skips_gpus,
                                plumb_monitor **out)
{
    plumb_monitor *m = *out = memory_alloc(sizeof *m);
    if (!m)
        return error_no_memory();
    *m = (plumb_monitor){.is_first = true,
                         .statm = -1,
                         .skips_cpu = skips_cpu,
                         .skips_gpus = skips_gpus,
                         .lock = PTHREAD_MUTEX_INITIALIZER};
    plumb_error *err = start(m, watched);
    if (err) {
        plumb_monitor_free(m);
        *out = NULL;
    }
    return err;
}

void plumb_monitor_free(plumb_monitor *monitor)
{
    if (!monitor || fork_came_after(monitor->generation))
        return;
    end_thread(monitor);
    if (monitor->statm >= 0)
        close(monitor->statm);
    plumb_error_free(monitor->err);
    plumb_records_free(monitor->samples);
    arena_free(&monitor->pool);
    memory_free(monitor);
}

static plumb_error *stop(plumb_monitor *m)
{
    TRY(error_if_forked(m->generation, "monitor"));
    end_thread(m);
    if (!m->stopped) {
        m->stopped = true;
        m->err = m->err || m->page_hangs ? m->err : sample(m);
    }
    return error_copy(m->err);
}

plumb_error *plumb_monitor_start(const plumb_monitor_options *options, plumb_monitor **out)
{
    plumb_monitor_options o;
    *out = NULL;
    TRY(options_copy(&o, sizeof o, options));
    pid_t watched = o.process ? o.process : getpid();
    return monitor_new(&(watch_list){o.skip_cpu ? 0 : watched, !o.skip_gpus, o.gpus, o.metrics_url,
                                     o.token, o.interval_s},
                       o.skip_cpu, o.skip_gpus, out);
}

plumb_error *plumb_monitor_stop(plumb_monitor *monitor, plumb_records **out)
{
    *out = NULL;
    TRY(stop(monitor));
    return plumb_records_filter(monitor->samples, (plumb_record_types){0}, NULL, 0, out);
}

static void release_monitor(void *monitor)
{
    plumb_monitor_free(monitor);
}

plumb_error *monitor_start(arena *pool, const watch_list *watched, plumb_monitor **out)
{
    TRY(monitor_new(watched, false, false, out));
    return arena_own(pool, release_monitor, *out);
}

static plumb_error *device_of(void *context, const plumb_record *record, plumb_group_key *out)
{
    (void)context;
    out->text = record->device;
    return NULL;
}

static plumb_error *set_usage(const plumb_monitor *m, const plumb_groups *groups, arena *pool,
                              plumb_point *point)
{
    LIST(plumb_record) usage = {0};
    const plumb_group *group;
    for (size_t i = 0; (group = plumb_groups_at(groups, i)); i++) {
        plumb_record record = group->record;
        if (record.device && !(record.device = arena_string(pool, record.device)))
            return error_no_memory();
        /* This is exact, where a mean would weigh a short last interval like the others. */
        if (record.type == record_type(RECORD_CPU_UTILIZATION) && !m->client)
            record.value = percent_between(m->first, m->latest);
        TRY(LIST_ADD(pool, &usage, record));
    }
    point->usage = usage.items;
    point->usage_count = usage.count;
    return NULL;
}

plumb_error *monitor_finish(plumb_monitor *monitor, arena *pool, plumb_point *point)
{
    plumb_groups *groups;
    TRY(stop(monitor));
    TRY(plumb_records_group(monitor->samples, (plumb_record_types){0}, &(plumb_grouper){device_of},
                            NULL, &groups));
    plumb_error *err = set_usage(monitor, groups, pool, point);
    plumb_groups_free(groups);
    return err;
}
