#include "serve/loop.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/parallel.h"

struct libevent libevent;
static _Thread_local const event_loop *running;

static plumb_error *error_no_thread(void)
{
    return plumb_error_new(PLUMB_NO_MEMORY, "no more threads can be started");
}

/* True if the queue was empty. */
static bool tasks_add(task_list *queue, task *work, task_step *step)
{
    *work = (task){NULL, step};
    pthread_mutex_lock(&queue->lock);
    bool first = !queue->first;
    *(first ? &queue->first : &queue->last->next) = work;
    queue->last = work;
    pthread_mutex_unlock(&queue->lock);
    return first;
}

static void run_posted(task_list *posted)
{
    pthread_mutex_lock(&posted->lock);
    task *next = posted->first;
    posted->first = NULL;
    pthread_mutex_unlock(&posted->lock);
    for (task *work; (work = next);) {
        next = work->next;
        work->step(work);
    }
}

static void on_wake_up(evutil_socket_t fd, short what, void *posted)
{
    (void)what;
    eventfd_read(fd, &(eventfd_t){0});
    run_posted(posted);
}

plumb_error *loop_open(event_loop *loop)
{
    static const char *const names[] = {EVENT_FUNCTIONS(LIBRARY_NAME) NULL};
    TRY(library_bind("libevent_core-2.1.so.7", "libevent 2.1", names, &libevent));
    pthread_mutex_init(&loop->posted.lock, NULL);
    if (!(loop->base = libevent.event_base_new()) ||
        (loop->wake_up_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        !(loop->wake_up = libevent.event_new(loop->base, loop->wake_up_fd, EV_READ | EV_PERSIST,
                                             on_wake_up, &loop->posted)) ||
        libevent.event_add(loop->wake_up, NULL) != 0)
        return error_errno("cannot make an event loop");
    return NULL;
}

static void *run_loop(void *argument)
{
    event_loop *loop = argument;
    running = loop;
    while (!loop->stopping) {
        if (loop->has_own_tasks) {
            loop->has_own_tasks = false;
            run_posted(&loop->posted);
        } else {
            libevent.event_base_loop(loop->base, EVLOOP_ONCE);
        }
        loop->after_round(loop->owner);
    }
    return NULL;
}

plumb_error *loop_start(event_loop *loop)
{
    loop->started = thread_start("plumb-net", run_loop, loop, &loop->thread);
    return loop->started ? NULL : error_no_thread();
}

void loop_post(event_loop *loop, task *work, task_step *step)
{
    bool first = tasks_add(&loop->posted, work, step);
    if (running == loop)
        loop->has_own_tasks = true;
    else if (first)
        eventfd_write(loop->wake_up_fd, 1);
}

typedef struct {
    task task;
    event_loop *loop;
} loop_end;

static void end_loop(task *self)
{
    ((loop_end *)self)->loop->stopping = true;
}

void loop_stop(event_loop *loop)
{
    loop_end end = {.loop = loop};
    if (!loop->started)
        return;
    loop_post(loop, &end.task, end_loop);
    pthread_join(loop->thread, NULL);
    loop->posted.last = NULL;
}

void loop_free(event_loop *loop)
{
    if (loop->wake_up)
        libevent.event_free(loop->wake_up);
    if (loop->base && loop->wake_up_fd >= 0)
        close(loop->wake_up_fd);
    if (loop->base)
        libevent.event_base_free(loop->base);
}

static void *run_work_queue(void *argument)
{
    work_queue *queue = argument;
    pthread_mutex_lock(&queue->posted.lock);
    while (queue->posted.first || !queue->stopping) {
        task *work = queue->posted.first;
        if (!work) {
            pthread_cond_wait(&queue->wake, &queue->posted.lock);
            continue;
        }
        queue->posted.first = work->next;
        pthread_mutex_unlock(&queue->posted.lock);
        work->step(work);
        pthread_mutex_lock(&queue->posted.lock);
    }
    pthread_mutex_unlock(&queue->posted.lock);
    return NULL;
}

plumb_error *work_queue_start(work_queue *queue, const char *name, size_t count)
{
    pthread_mutex_init(&queue->posted.lock, NULL);
    pthread_cond_init(&queue->wake, NULL);
    for (; queue->count < MIN(count, MOST_QUEUE_THREADS); queue->count++)
        if (!thread_start(name, run_work_queue, queue, &queue->threads[queue->count]))
            return error_no_thread();
    return NULL;
}

void work_queue_post(work_queue *queue, task *work, task_step *step)
{
    tasks_add(&queue->posted, work, step);
    pthread_cond_signal(&queue->wake);
}

void work_queue_stop(work_queue *queue)
{
    if (!queue->count)
        return;
    pthread_mutex_lock(&queue->posted.lock);
    queue->stopping = true;
    pthread_cond_broadcast(&queue->wake);
    pthread_mutex_unlock(&queue->posted.lock);
    while (queue->count)
        pthread_join(queue->threads[--queue->count], NULL);
}

void semaphore_wait(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}
