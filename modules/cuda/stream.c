/* An execution's streams: one for its kernels, and one for copies, which go through pinned memory a
 * piece at a time. The host fills or empties one piece while the others are on their way. */
#include <stdlib.h>

#include "gpu.h"

enum { PIECES = 4, PIECE_BYTES = 512 << 10, MOST_DOWNLOADS = 32 };

typedef struct {
    CUevent done;
    void *to; /* Where on the host its bytes belong once it is done, if anywhere. */
    size_t size;
} piece;

typedef struct {
    CUevent ready;
    char *to;
    const char *from;
    size_t size;
} download;

typedef struct transfers {
    CUstream copies;
    char *pinned;
    piece pieces[PIECES];
    size_t next, download_count;
    download downloads[MOST_DOWNLOADS];
} transfers;

static plumb_error *open_stream(stream *s)
{
    CUDA(cuStreamCreate, &s->work, CU_STREAM_NON_BLOCKING);
    CUDA(cuStreamCreate, &s->transfers->copies, CU_STREAM_NON_BLOCKING);
    CUDA(cuMemHostAlloc, (void **)&s->transfers->pinned,
         (size_t)PIECES * PIECE_BYTES + sizeof *s->fault, CU_MEMHOSTALLOC_DEVICEMAP);
    s->fault = (bad_index *)(s->transfers->pinned + (size_t)PIECES * PIECE_BYTES);
    s->fault->culprit = NULL;
    for (size_t i = 0; i < PIECES; i++)
        CUDA(cuEventCreate, &s->transfers->pieces[i].done, CU_EVENT_DISABLE_TIMING);
    return NULL;
}

plumb_error *stream_new(gpu *device, stream **out)
{
    stream *s = calloc(1, sizeof *s + sizeof *s->transfers);
    if (!s)
        return no_memory();
    *s = (stream){device, .transfers = (transfers *)(s + 1)};
    plumb_error *err = open_stream(s);
    if (err)
        stream_free(s);
    *out = err ? NULL : s;
    return err;
}

void stream_free(stream *s)
{
    transfers *t = s->transfers;
    CUstream both[] = {s->work, t->copies};
    if (s->cudnn)
        nv.cudnnDestroy(s->cudnn);
    for (size_t i = 0; i < COUNT_OF(both) && both[i]; i++) {
        nv.cuStreamSynchronize(both[i]);
        nv.cuStreamDestroy(both[i]);
    }
#ifdef WITH_NVJPEG
    if (s->jpeg)
        nv.nvjpegJpegStateDestroy(s->jpeg);
#endif
    for (size_t i = 0; i < PIECES && t->pieces[i].done; i++)
        nv.cuEventDestroy(t->pieces[i].done);
    for (size_t i = 0; i < MOST_DOWNLOADS && t->downloads[i].ready; i++)
        nv.cuEventDestroy(t->downloads[i].ready);
    if (t->pinned)
        nv.cuMemFreeHost(t->pinned);
    nv.cuMemFree((CUdeviceptr)s->sums);
    free(s);
}

/* The one that was used longest ago, once its copy is complete. */
static plumb_error *take_piece(transfers *t, piece **out, char **bytes)
{
    piece *p = *out = &t->pieces[t->next % PIECES];
    void *to = p->to;
    size_t size = p->size;
    *bytes = t->pinned + t->next++ % PIECES * PIECE_BYTES;
    *p = (piece){p->done};
    if (size)
        CUDA(cuEventSynchronize, p->done);
    if (to)
        memcpy(to, *bytes, size);
    return NULL;
}

plumb_error *stream_upload(stream *s, void *to, const void *from, size_t size)
{
    transfers *t = s->transfers;
    piece *p = NULL;
    char *bytes;
    for (size_t done = 0; done < size; done += p->size) {
        TRY(take_piece(t, &p, &bytes));
        p->size = MIN(size - done, PIECE_BYTES);
        memcpy(bytes, (const char *)from + done, p->size);
        CUDA(cuMemcpyHtoDAsync, (CUdeviceptr)to + done, bytes, p->size, t->copies);
        CUDA(cuEventRecord, p->done, t->copies);
    }
    if (p)
        CUDA(cuStreamWaitEvent, s->work, p->done, 0);
    return NULL;
}

static plumb_error *start_download(transfers *t, const download *d)
{
    piece *p;
    char *bytes;
    CUDA(cuStreamWaitEvent, t->copies, d->ready, 0);
    for (size_t done = 0; done < d->size; done += p->size) {
        size_t size = MIN(d->size - done, PIECE_BYTES);
        TRY(take_piece(t, &p, &bytes));
        CUDA(cuMemcpyDtoHAsync, bytes, (CUdeviceptr)d->from + done, size, t->copies);
        CUDA(cuEventRecord, p->done, t->copies);
        *p = (piece){p->done, d->to + done, size};
    }
    return NULL;
}

/* After a failure too, nothing is left that would write to the caller's memory later. */
static plumb_error *finish_downloads(transfers *t)
{
    plumb_error *err = NULL;
    for (size_t i = 0; i < t->download_count && !err; i++)
        err = start_download(t, &t->downloads[i]);
    for (size_t i = 0; t->download_count && i < PIECES && !err; i++)
        err = take_piece(t, &(piece *){0}, &(char *){0});
    for (size_t i = 0; i < PIECES; i++)
        t->pieces[i].to = NULL;
    t->download_count = 0;
    return err;
}

/* It is put off, so that the host first queues the launches that it can overlap. */
plumb_error *stream_download(stream *s, void *to, const void *from, size_t size)
{
    transfers *t = s->transfers;
    if (t->download_count == MOST_DOWNLOADS)
        TRY(finish_downloads(t));
    download *d = &t->downloads[t->download_count];
    if (!d->ready)
        CUDA(cuEventCreate, &d->ready, CU_EVENT_DISABLE_TIMING);
    CUDA(cuEventRecord, d->ready, s->work);
    *d = (download){d->ready, to, from, size};
    t->download_count++;
    return NULL;
}

plumb_error *stream_wait(stream *s, void **culprit)
{
    TRY(finish_downloads(s->transfers));
    CUDA(cuStreamSynchronize, s->work);
    const bad_index found = *s->fault;
    if (!found.culprit)
        return NULL;
    if (culprit)
        *culprit = found.culprit;
    s->fault->culprit = NULL;
    return host.error(PLUMB_INVALID, "the index %lld is outside an axis of size %lld", found.index,
                      found.length);
}
