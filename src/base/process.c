#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"

static double seconds_by(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double clock_seconds(void)
{
    return seconds_by(CLOCK_MONOTONIC);
}

void clock_sleep(double seconds)
{
    usleep((useconds_t)(seconds * 1e6));
}

#define LONGEST_WAIT 0.5

/* This thread's clock, on which a longer gap between two looks is taken for a pause. */
static double seconds_awake(void)
{
    static _Thread_local double awake, looked_at;
    double gap = clock_seconds() - looked_at;
    looked_at += gap;
    return awake += MIN(gap, LONGEST_WAIT);
}

countdown countdown_start(double limit)
{
    return limit > 0 ? (countdown){limit, 0, seconds_awake(), seconds_by(CLOCK_THREAD_CPUTIME_ID)}
                     : (countdown){0};
}

bool countdown_is_over(countdown *c)
{
    if (c->limit <= 0)
        return false;
    double gap = seconds_awake() - c->looked_at;
    c->looked_at += gap;
    c->spent += gap;
    /* What looked like a pause may have been one long computation. */
    if (gap > LONGEST_WAIT / 2) {
        double computed = seconds_by(CLOCK_THREAD_CPUTIME_ID) - c->computed_before;
        c->spent = MAX(c->spent, computed);
    }
    return c->spent >= c->limit;
}

static const char **environment_with(const char *variable)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    const char **all = (const char **)memory_zeroed(count + 2, sizeof *all);
    if (!all)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        all[i] = environ[i];
        if (variable && strncmp(all[i], variable, strcspn(variable, "=") + 1) == 0)
            variable = NULL;
    }
    all[count] = variable;
    return all;
}

void process_attributes_init(posix_spawnattr_t *attributes, short flags)
{
    sigset_t none, ignored;
    sigemptyset(&none);
    sigemptyset(&ignored); /* By Python and by a server, for their own sake. */
    sigaddset(&ignored, SIGPIPE);
    sigaddset(&ignored, SIGXFSZ);
    posix_spawnattr_init(attributes);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setsigdefault(attributes, &ignored);
    posix_spawnattr_setflags(attributes,
                             (short)(flags | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));
}

static plumb_error *spawn(const char *const *argv, const char *variable, int channel, process *out)
{
    const char **environment = environment_with(variable);
    if (!environment)
        return error_no_memory();
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    process_attributes_init(&attributes, 0);
    posix_spawn_file_actions_init(&actions);
    if (out->output >= 0) {
        posix_spawn_file_actions_adddup2(&actions, out->output, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&actions, out->output, STDERR_FILENO);
    }
    posix_spawn_file_actions_adddup2(&actions, channel, PROCESS_CHANNEL_FD);
    int failure = posix_spawnp(&out->pid, argv[0], &actions, &attributes, (char *const *)argv,
                               (char *const *)environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    memory_free((void *)environment);
    out->ended = failure != 0;
    errno = failure;
    return failure ? error_errno("cannot start %s", argv[0]) : NULL;
}

plumb_error *process_start(const char *const *argv, bool capture, const char *variable,
                           process *out)
{
    int ends[2];
    *out = (process){0};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_errno("cannot start %s", argv[0]);
    *out = (process){.channel = ends[0], .output = -1, .started = true, .ended = true};
    if (capture && (out->output = memfd_create("plumb-output", MFD_CLOEXEC)) >= 0)
        fcntl(out->output, F_SETFL, O_APPEND);
    plumb_error *err = spawn(argv, variable, ends[1], out);
    close(ends[1]);
    if (err)
        process_free(out);
    return err;
}

static void reap(process *child, int flags)
{
    while (!child->ended) {
        pid_t pid = waitpid(child->pid, &child->status, flags);
        if (pid == 0)
            return;
        child->ended = pid > 0 || errno != EINTR;
    }
}

bool process_has_ended(process *child)
{
    reap(child, WNOHANG);
    return child->ended;
}

bool process_poll(process *child, double seconds)
{
    struct pollfd watch = {.fd = child->channel, .events = POLLIN};
    if (poll(&watch, 1, (int)(seconds * 1000) + 1) > 0)
        return true;
    /* A process that the child started may keep the socket open after the child has died. */
    if (process_has_ended(child))
        shutdown(child->channel, SHUT_RD);
    return child->ended;
}

bool process_wait(process *child)
{
    reap(child, 0);
    return WIFEXITED(child->status) && WEXITSTATUS(child->status) == 0;
}

void process_stop(process *child)
{
    if (!child->ended)
        kill(child->pid, SIGKILL);
    reap(child, 0);
}

void process_describe_end(const process *child, buffer *out)
{
    if (!WIFSIGNALED(child->status))
        buffer_printf(out, "exit code %d", WEXITSTATUS(child->status));
    else if (WTERMSIG(child->status) == SIGKILL)
        buffer_puts(out, "signal 9, Killed: memory may have run out");
    else
        buffer_printf(out, "signal %d, %s", WTERMSIG(child->status),
                      strsignal(WTERMSIG(child->status)));
}

void process_take_output(process *child, buffer *out)
{
    char tail[1500];
    off_t size = child->output < 0 ? 0 : lseek(child->output, 0, SEEK_END);
    off_t start = MAX(size - (off_t)sizeof tail, 0);
    ssize_t end = size > 0 ? pread(child->output, tail, sizeof tail, start) : 0;
    if (end <= 0 || ftruncate(child->output, 0) != 0)
        return;
    while (end > 0 && tail[end - 1] == '\n')
        end--;
    const char *cut = start > 0 ? memchr(tail, '\n', (size_t)end) : NULL;
    const char *first = cut ? cut + 1 : tail;
    buffer_add(out, first, (size_t)(tail + end - first));
}

void process_free(process *child)
{
    if (!child->started)
        return;
    process_stop(child);
    close(child->channel);
    if (child->output >= 0)
        close(child->output);
    *child = (process){0};
}

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} fd_message;

bool channel_send(int channel, const void *bytes, size_t size, int fd)
{
    fd_message control;
    struct iovec part = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd >= 0) {
        memset(&control, 0, sizeof control);
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.room + CMSG_LEN(0), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &message, MSG_NOSIGNAL)) == (ssize_t)size;
}

size_t channel_receive(int channel, void *bytes, size_t capacity, int *fd)
{
    fd_message control;
    struct iovec part = {bytes, capacity};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd) {
        *fd = -1;
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC));
    if (fd && size > 0 && message.msg_controllen >= CMSG_LEN(sizeof *fd))
        memcpy(fd, control.room + CMSG_LEN(0), sizeof *fd);
    return size > 0 ? (size_t)size : 0;
}
