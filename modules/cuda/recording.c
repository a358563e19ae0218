/* Launches as CUDA graphs, and timing them. */
#include "gpu.h"

/* A timing runs a kernel for about this long, so that the events' own error does not count. */
#define TIMED_SECONDS 2e-4
enum { MOST_TIMED = 16 };

plumb_error *record_begin(stream *s)
{
    /* Other threads go on allocating meanwhile. */
    CUDA(cuStreamBeginCapture, s->work, CU_STREAM_CAPTURE_MODE_RELAXED);
    return NULL;
}

plumb_error *record_end(stream *s, void **out)
{
    CUgraph graph;
    *out = NULL;
    CUDA(cuStreamEndCapture, s->work, &graph);
    CUresult result = nv.cuGraphInstantiateWithFlags((CUgraphExec *)out, graph, 0);
    nv.cuGraphDestroy(graph);
    return driver_error(result, "cuGraphInstantiate");
}

plumb_error *recording_replay(stream *s, void *recording)
{
    CUDA(cuGraphLaunch, recording, s->work);
    return NULL;
}

void recording_free(void *recording)
{
    if (recording)
        nv.cuGraphExecDestroy(recording);
}

static plumb_error *record_launches(kernel *k, stream *s, const plumb_launch *where, int count)
{
    plumb_error *err = NULL;
    recording_free(k->timed);
    k->timed = NULL;
    k->timed_count = count;
    TRY(record_begin(s));
    for (int i = 0; i < count && !err; i++)
        err = kernel_run(k, s, where);
    return error_first(err, record_end(s, &k->timed));
}

/* The first replay keeps the card busy while the host queues the one that counts. */
static plumb_error *time_replay(const kernel *k, stream *s, CUevent *marks, double *seconds)
{
    float milliseconds;
    for (int i = 0; i < 2; i++) {
        if (!marks[i])
            CUDA(cuEventCreate, &marks[i], CU_EVENT_DEFAULT);
        TRY(recording_replay(s, k->timed));
        CUDA(cuEventRecord, marks[i], s->work);
    }
    TRY(stream_wait(s, NULL));
    CUDA(cuEventElapsedTime, &milliseconds, marks[0], marks[1]);
    *seconds = milliseconds * 1e-3 / k->timed_count;
    return NULL;
}

/* As in a run, each launch follows another in a graph, and can start before that has ended. */
static plumb_error *time_in_graph(kernel *k, stream *s, const plumb_launch *where, CUevent *marks,
                                  double *seconds)
{
    if (!k->timed) {
        TRY(kernel_run(k, s, where));
        TRY(record_launches(k, s, where, 1));
        TRY(time_replay(k, s, marks, seconds));
        if (*seconds * 2 > TIMED_SECONDS)
            return NULL;
        TRY(record_launches(k, s, where, (int)MIN(TIMED_SECONDS / *seconds, MOST_TIMED)));
    }
    return time_replay(k, s, marks, seconds);
}

plumb_error *kernel_time(kernel *k, stream *s, const plumb_launch *where, double *seconds)
{
    CUevent marks[2] = {0};
    plumb_error *err = time_in_graph(k, s, where, marks, seconds);
    for (int i = 0; i < 2 && marks[i]; i++)
        nv.cuEventDestroy(marks[i]);
    return err;
}
