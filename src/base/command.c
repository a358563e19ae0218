#include "base/command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static plumb_error *start(const char *const *argv, const int printed[2], pid_t *out)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    process_attributes_init(&attributes, POSIX_SPAWN_SETPGROUP);
    /* Outside the terminal's group, reading from it would put the command to sleep. */
    if (isatty(STDIN_FILENO))
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, printed[0], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, printed[1], STDERR_FILENO);
    int failure = posix_spawnp(out, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return failure ? error_errno("cannot start '%s'", argv[0]) : NULL;
}

/* SIGKILL gives this process no time to end the command's group. So a shell in that group waits
 * for the end of a pipe, which comes however this process ends. Returns the pipe, or -1. */
static int start_guard(pid_t group, pid_t *out)
{
    static const char *const argv[] = {"sh", "-c", "read line; kill -s KILL 0", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    process_attributes_init(&attributes, POSIX_SPAWN_SETPGROUP);
    posix_spawnattr_setpgroup(&attributes, group);
    int failure = posix_spawn(out, "/bin/sh", &actions, &attributes, (char *const *)argv,
                              (char *const[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    close(ends[0]);
    if (failure)
        close(ends[1]);
    return failure ? -1 : ends[1];
}

/* It is reaped only after the kill, so that its number cannot have gone to another group.
 * Returns whether its exit code could be had. */
static bool wait_for(pid_t pid, double timeout_s, const volatile int *stop, command_end *out)
{
    double began = clock_seconds();
    int status = 0;
    while (!(stop && *stop) && !out->timed_out) {
        siginfo_t ended = {0};
        if ((waitid(P_PID, (id_t)pid, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 &&
             errno != EINTR) ||
            ended.si_pid)
            break;
        double waited = clock_seconds() - began;
        out->timed_out = timeout_s > 0 && waited > timeout_s;
        clock_sleep(MIN(0.0005 + waited / 50, 0.05));
    }
    kill(-pid, SIGKILL);
    bool known = TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid;
    out->code = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    return known;
}

static plumb_error *read_printed(arena *pool, int fd, span *out)
{
    blob *bytes;
    if (lseek(fd, 0, SEEK_END) <= 0)
        return NULL;
    TRY(blob_from_fd(fd, &bytes));
    *out = blob_span(bytes);
    return blob_keep(pool, bytes);
}

static plumb_error *run_into(arena *pool, const char *const *argv, const int printed[2],
                             double timeout_s, const volatile int *stop, command_end *out)
{
    pid_t pid, guard;
    if (printed[0] < 0 || printed[1] < 0)
        return error_errno("cannot start '%s'", argv[0]);
    TRY(start(argv, printed, &pid));
    int lifeline = start_guard(pid, &guard);
    bool known = wait_for(pid, timeout_s, stop, out);
    if (lifeline >= 0) {
        close(lifeline);
        TEMP_FAILURE_RETRY(waitpid(guard, NULL, 0));
    }
    TRY(error_if_stopped(stop));
    if (!known)
        return plumb_error_new(
            PLUMB_IO,
            "the exit code of '%s' is lost, since this program ignores SIGCHLD or "
            "waits for all its children; set that signal to its default",
            argv[0]);
    TRY(read_printed(pool, printed[0], &out->out));
    return read_printed(pool, printed[1], &out->err);
}

plumb_error *command_run(arena *pool, plumb_names words, double timeout_s, const volatile int *stop,
                         command_end *out)
{
    const char **argv;
    *out = (command_end){.out = span_of(""), .err = span_of("")};
    TRY(ARENA_NEW(pool, argv, words.count + 1));
    memcpy((void *)argv, (const void *)words.items, words.count * sizeof *argv);
    const int printed[] = {memfd_create("plumb-out", MFD_CLOEXEC),
                           memfd_create("plumb-err", MFD_CLOEXEC)};
    plumb_error *err = run_into(pool, argv, printed, timeout_s, stop, out);
    for (size_t i = 0; i < COUNT_OF(printed); i++)
        if (printed[i] >= 0)
            close(printed[i]);
    return err;
}
