/* The threads of a server, and how work passes between them. */
#ifndef SERVE_LOOP_H
#define SERVE_LOOP_H

#include <event2/event.h>
#include <pthread.h>
#include <semaphore.h>

#include "base/library.h"

#define EVENT_FUNCTIONS(X) \
    X(event_base_new) \
    X(event_base_free) X(event_base_loop) X(event_new) X(event_add) X(event_del) X(event_free)

extern struct libevent {
    EVENT_FUNCTIONS(LIBRARY_POINTER)
} libevent;

/* The first member of whatever is handed from thread to thread, so that doing so cannot fail. */
typedef struct task task;
typedef void task_step(task *self);
struct task {
    task *next;
    task_step *step;
};

typedef struct {
    pthread_mutex_t lock;
    task *first, *last;
} task_list;

/* The one thread that touches sockets and counts. Starts as {0}. */
typedef struct {
    struct event_base *base;
    struct event *wake_up;
    int wake_up_fd;
    task_list posted;
    task_step *after_round; /* Is given `owner` after each round of events. */
    task *owner;
    pthread_t thread;
    bool started, stopping;
    bool has_own_tasks; /* It has posted them itself, and so without a wake-up. */
} event_loop;

plumb_error *loop_open(event_loop *loop);
plumb_error *loop_start(event_loop *loop);
/* From any thread. Tasks run in the order in which they come. */
void loop_post(event_loop *loop, task *work, task_step *step);
/* Runs what has been posted, and ends the thread. */
void loop_stop(event_loop *loop);
void loop_free(event_loop *loop);

enum { MOST_QUEUE_THREADS = 8 };

/* Threads for what would hold the loop up. Starts as {0}. */
typedef struct {
    task_list posted;
    pthread_cond_t wake;
    pthread_t threads[MOST_QUEUE_THREADS];
    size_t count;
    bool stopping;
} work_queue;

plumb_error *work_queue_start(work_queue *queue, const char *name, size_t count);
void work_queue_post(work_queue *queue, task *work, task_step *step);
/* Likewise runs what has been posted first. */
void work_queue_stop(work_queue *queue);

/* Goes on through signals. */
void semaphore_wait(sem_t *semaphore);

#endif
