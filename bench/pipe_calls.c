/* Usage: pipe_calls THREADS
 * Prints the seconds that pass for each call of a pipe that does nothing. A call includes making
 * its request, reading the result and freeing it. */
#include <plumb/plumb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 400000, MOST_THREADS = 64 };

static long threads;

static void ok(plumb_error *err)
{
    if (err) {
        fprintf(stderr, "%s\n", plumb_error_message(err));
        exit(2);
    }
}

static void *call_often(void *pipe)
{
    for (long i = 0; i < CALLS / threads; i++) {
        plumb_request *request;
        ok(plumb_request_new(&request));
        ok(plumb_request_set(request, "data", plumb_value_of_integer(i)));
        ok(plumb_pipe_call(pipe, &request, 1));
        if (plumb_value_integer(plumb_request_get(request, "result")) != i)
            ok(plumb_error_new(PLUMB_RUNTIME, "a wrong answer"));
        plumb_request_free(request);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    const plumb_pipe_setting setting = {NULL, "backend", "Identity"};
    pthread_t callers[MOST_THREADS];
    struct timespec start, end;
    plumb_pipe *pipe;
    threads = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (threads < 1 || threads > MOST_THREADS)
        return 2;
    ok(plumb_pipe_open(&(plumb_pipe_options){sizeof(plumb_pipe_options), &setting, 1}, &pipe));
    clock_gettime(CLOCK_MONOTONIC, &start);
    long started = 0;
    while (started < threads && !pthread_create(&callers[started], NULL, call_often, pipe))
        started++;
    for (long i = 0; i < started; i++)
        pthread_join(callers[i], NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    plumb_pipe_free(pipe);
    printf("%g\n",
           ((double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9) /
               CALLS);
    return started == threads ? 0 : 2;
}
