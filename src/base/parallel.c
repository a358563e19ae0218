#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/cgroup.h"
#include "base/error.h"

enum { MOST_CPUS = 8192 };

typedef struct {
    void (*body)(void *, size_t, int);
    void *context;
    size_t count;
    atomic_size_t next;
} loop;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t wake, idle;
    loop *open;      /* The loop that helpers may still join. */
    unsigned serial; /* Of that loop, so that no helper joins one twice. */
    bool busy;
    int started, numbered, working;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .wake = PTHREAD_COND_INITIALIZER,
          .idle = PTHREAD_COND_INITIALIZER};

static int cores;

static void before_fork(void)
{
    pthread_mutex_lock(&pool.lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&pool.lock);
}

/* A forked child has none of the helpers. */
static void in_child(void)
{
    pool.wake = pool.idle = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool.open = NULL;
    pool.busy = false;
    pool.started = pool.numbered = pool.working = 0;
    pthread_mutex_unlock(&pool.lock);
}

static void set_up(void)
{
    /* The kernel refuses a set that is smaller than its own. */
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    bool known = sched_getaffinity(0, sizeof allowed, allowed) == 0;
    size_t count = known ? (size_t)CPU_COUNT_S(sizeof allowed, allowed) : 1,
           quota = cgroup_cores("");
    const char *chosen = getenv("PLUMB_THREADS");
    long wanted = chosen ? strtol(chosen, NULL, 10) : 0;
    cores =
        (int)(wanted > 0 ? MIN((size_t)wanted, CPU_SETSIZE) : MIN(MIN(count, quota), CPU_SETSIZE));
    pthread_atfork(before_fork, in_parent, in_child);
}

static int own_cores(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return cores;
}

static _Thread_local int assumed_cores;

int parallel_cores(void)
{
    return assumed_cores ? assumed_cores : own_cores();
}

void parallel_assume_cores(int count)
{
    assumed_cores = count;
}

int parallel_threads(void)
{
    return MIN(own_cores(), PARALLEL_MAX_THREADS);
}

static void work_on(loop *job, int thread)
{
    for (size_t index; (index = job->next++) < job->count;)
        job->body(job->context, index, thread);
}

static void *helper(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&pool.lock);
    int thread = ++pool.numbered;
    for (unsigned joined = pool.serial - 1;;) {
        while (!pool.open || pool.serial == joined)
            pthread_cond_wait(&pool.wake, &pool.lock);
        loop *job = pool.open;
        joined = pool.serial;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        work_on(job, thread);
        pthread_mutex_lock(&pool.lock);
        if (--pool.working == 0)
            pthread_cond_signal(&pool.idle);
    }
    return NULL;
}

bool thread_start(const char *name, void *(*body)(void *), void *argument, pthread_t *out)
{
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(out, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_setname_np(*out, name);
    return started;
}

/* If a thread cannot be started, the others do its share. */
static void start_helpers(int wanted)
{
    for (pthread_t id; pool.started < wanted && thread_start("plumb-pool", helper, NULL, &id);) {
        pthread_detach(id);
        pool.started++;
    }
}

static bool pool_offer(loop *job)
{
    int threads = (int)MIN((size_t)parallel_threads(), job->count);
    if (threads < 2)
        return false;
    pthread_mutex_lock(&pool.lock);
    bool taken = !pool.busy;
    if (taken) {
        pool.busy = true;
        pool.open = job;
        pool.serial++;
        start_helpers(threads - 1);
        pthread_cond_broadcast(&pool.wake);
    }
    pthread_mutex_unlock(&pool.lock);
    return taken;
}

void parallel_for(size_t count, void (*body)(void *context, size_t index, int thread),
                  void *context)
{
    loop job = {.body = body, .context = context, .count = count};
    bool shared = pool_offer(&job);
    work_on(&job, 0);
    if (!shared)
        return;
    pthread_mutex_lock(&pool.lock);
    pool.open = NULL;
    while (pool.working > 0)
        pthread_cond_wait(&pool.idle, &pool.lock);
    pool.busy = false;
    pthread_mutex_unlock(&pool.lock);
}
