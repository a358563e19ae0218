/* For each byte on its standard input, runs `plumb` with its arguments in a forked process, which
 * is much faster than a new one. What that prints goes to the file that PRINTED names. Once it and
 * all that it started have ended, a line gives its exit code, or its signal negated. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "injector.h"

enum { PATIENCE_S = 100, MOST_DESCRIPTORS = 64 };

int real_main(int argc, char **argv) __asm__("__real_main");
int serve_forks(int argc, char **argv) __asm__("__wrap_main");
plumb_error *find_worker(arena *pool, const char **out) __asm__("__wrap_worker_locate");

plumb_error *find_worker(arena *pool, const char **out)
{
    *out = arena_string(pool, INJECTED_WORKER);
    return *out ? NULL : error_no_memory();
}

static long open_descriptors(void)
{
    long count = 0;
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void run_once(injection *shared, const char *printed, int argc, char **argv)
{
    if (!freopen("/dev/null", "r", stdin) || !freopen(printed, "w", stdout) ||
        dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
        abort();
    long handles = open_descriptors();
    shared->program = getpid();
    alarm(PATIENCE_S);
    injection_start(shared);
    int code = real_main(argc, argv);
    injected = NULL;
    shared->blocks = blocks_in_use();
    shared->handles = open_descriptors() - handles;
    fflush(NULL);
    _exit(code);
}

int serve_forks(int argc, char **argv)
{
    injection *shared = injection_map();
    const char *printed = getenv("PRINTED");
    char *libraries = getenv("PRELOADED");
    /* Both of these load libraries, which each run would otherwise do again. */
    backtrace((void *[1]){0}, 1);
    for (const char *name; (name = strsep(&libraries, ":"));)
        dlopen(name, RTLD_NOW | RTLD_LOCAL); /* NOLINT(*-optin.taint.*): a test names them. */
    /* Orphans come to this process, so one that lives on is a time-out here. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (char order; printed && read(STDIN_FILENO, &order, 1) == 1; alarm(0)) {
        int status;
        pid_t child = fork();
        if (child == 0)
            run_once(shared, printed, argc, argv);
        if (waitpid(child, &status, 0) != child)
            return 1;
        alarm(PATIENCE_S / 5);
        while (wait(NULL) > 0)
            continue;
        dprintf(STDOUT_FILENO, "%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
    }
    return 0;
}
