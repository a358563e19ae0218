/* plumb-worker: holds one runtime, or one trial of `tune`, for the process that started it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "api/api.h"
#include "runner/worker.h"
#include "tune/child.h"

/* A runtime that hangs must not outlive a parent that was killed. */
static void *watch_parent(void *unused)
{
    (void)unused;
    struct pollfd channel = {.fd = PROCESS_CHANNEL_FD, .events = POLLRDHUP};
    TEMP_FAILURE_RETRY(poll(&channel, 1, -1));
    _exit(0);
}

int main(int argc, char **argv)
{
    pthread_t watcher;
    if (fcntl(PROCESS_CHANNEL_FD, F_SETFD, FD_CLOEXEC) != 0) {
        fputs("plumb-worker is started by plumb; see `plumb --help`\n", stderr);
        return 2;
    }
    signal(SIGXFSZ, SIG_IGN); /* `ulimit -f` holds for shared memory too. */
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stdout, NULL, _IOLBF, 0);
    pthread_create(&watcher, NULL, watch_parent, NULL);
    if (argc > 1 && strcmp(argv[1], "tune") == 0) {
        child_work(&built_in_runners, PROCESS_CHANNEL_FD);
        _exit(0);
    }
    /* Ctrl-C is the parent's to act on: one at a Python prompt must not end the runners it has
     * open. */
    signal(SIGINT, SIG_IGN);
    /* Tensors reuse the heap, and do not fault in new pages each. worker_serve gives it back. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    worker_serve(PROCESS_CHANNEL_FD);
    _exit(0); /* The runtime is still open, and its destructors are no concern of ours. */
}
