/* Usage: measure time|memory COMMAND...
 * Prints the command's exit code, its seconds and its peak memory in bytes.
 *
 * Memory is that of the whole process tree: resident anonymous and file pages, sampled every
 * millisecond, plus the machine's growth in shared memory, which no process need have mapped.
 * Sampling takes a core, so time is measured in runs of its own. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"

static void read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY);
    ssize_t size = fd < 0 ? 0 : read(fd, text, capacity - 1);
    text[MAX(size, 0)] = 0;
    if (fd >= 0)
        close(fd);
}

static long kilobytes(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    return found ? strtol(found + strlen(key), NULL, 10) : 0;
}

static long shared_kilobytes(void)
{
    char text[4096];
    read_text("/proc/meminfo", text, sizeof text);
    return kilobytes(text, "\nShmem:");
}

static long tree_kilobytes(long pid)
{
    char path[64], text[4096], *rest = text;
    snprintf(path, sizeof path, "/proc/%ld/status", pid);
    read_text(path, text, sizeof text);
    long total = kilobytes(text, "RssAnon:") + kilobytes(text, "RssFile:");
    snprintf(path, sizeof path, "/proc/%ld/task/%ld/children", pid, pid);
    read_text(path, text, sizeof text);
    for (long child; (child = strtol(rest, &rest, 10)) > 0;)
        total += tree_kilobytes(child);
    return total;
}

int main(int argc, char **argv)
{
    if (argc < 3 || access("/proc/thread-self/children", R_OK) != 0) {
        fputs("usage: measure time|memory COMMAND..., on a kernel that lists children\n", stderr);
        return 2;
    }
    bool sampling = strcmp(argv[1], "memory") == 0;
    long shared_before = shared_kilobytes(), peak = 0;
    double start = clock_seconds();
    struct rusage usage = {0};
    int status = 0;
    pid_t pid = fork();
    if (pid == 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    while (wait4(pid, &status, sampling ? WNOHANG : 0, &usage) == 0) {
        long shared = shared_kilobytes() - shared_before,
             now = tree_kilobytes(pid) + MAX(shared, 0);
        peak = MAX(peak, now);
        clock_sleep(0.001);
    }
    printf("%d %.6f %ld\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1, clock_seconds() - start,
           MAX(peak, usage.ru_maxrss) * 1024);
    return 0;
}
