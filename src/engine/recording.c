/* Replaying a stretch of launches at one go, which on a GPU is a CUDA graph. A recording holds its
 * addresses, so a stage keeps a few for the sets of buffers that it has met last. */
#include "engine/run.h"

enum { LEAST_LAUNCHES = 2, MOST_RECORDINGS = 8 };

typedef struct {
    void **addresses; /* The arena's, and then what each of the stage's bindable regions is bound
                         to. */
    size_t end, used;
    void *handle; /* NULL until those come a second time. */
} recording;

typedef struct recordings {
    const plumb_engine *e;
    size_t uses;
    recording all[MOST_RECORDINGS];
} recordings;

static void forget(const plumb_engine *e, recording *old)
{
    if (old->handle)
        e->api.recording_free(old->handle);
    old->handle = NULL;
}

static void release_recordings(void *object)
{
    recordings *kept = object;
    for (size_t i = 0; i < MOST_RECORDINGS; i++)
        forget(kept->e, &kept->all[i]);
}

static void *address_at(const stage *s, size_t i)
{
    return i ? s->bindable.items[i - 1]->bound : s->memory;
}

static bool is_for(const recording *one, const stage *s, size_t end)
{
    bool same = one->end == end;
    for (size_t i = 0; same && i <= s->bindable.count; i++)
        same = one->addresses[i] == address_at(s, i);
    return same;
}

static plumb_error *open_recordings(stage *s, action *first)
{
    recordings *kept;
    TRY(ARENA_NEW(&s->pool, kept, 1));
    kept->e = s->e;
    TRY(arena_own(&s->pool, release_recordings, kept));
    first->recordings = kept;
    return NULL;
}

/* *out is NULL if these addresses are new. */
static plumb_error *find(stage *s, recordings *kept, size_t end, recording **out)
{
    recording *oldest = kept->all;
    for (*out = kept->all; *out < kept->all + MOST_RECORDINGS; ++*out) {
        if (is_for(*out, s, end)) {
            (*out)->used = ++kept->uses;
            return NULL;
        }
        oldest = (*out)->used < oldest->used ? *out : oldest;
    }
    *out = NULL;
    forget(s->e, oldest);
    if (!oldest->addresses)
        TRY(ARENA_NEW(&s->pool, oldest->addresses, s->bindable.count + 1));
    for (size_t i = 0; i <= s->bindable.count; i++)
        oldest->addresses[i] = address_at(s, i);
    oldest->end = end;
    oldest->used = ++kept->uses;
    return NULL;
}

plumb_error *launch_recorded(const engine_run *r, stage *s, size_t first, size_t end)
{
    const plumb_device *api = &r->e->api;
    action *start = &s->actions.items[first];
    recording *found;
    size_t launches = 0;
    for (size_t i = first; i < end; i++)
        launches += s->actions.items[i].kind == DO_LAUNCH;
    if (!api->replay || !s->is_kept || launches < LEAST_LAUNCHES)
        return launch_all(r, s, first, end);
    if (!start->recordings)
        TRY(open_recordings(s, start));
    TRY(find(s, start->recordings, end, &found));
    if (!found)
        return launch_all(r, s, first, end);
    if (!found->handle) {
        TRY(api->record_begin(r->stream));
        plumb_error *err = launch_all(r, s, first, end);
        if ((err = error_first(err, api->record_end(r->stream, &found->handle))))
            forget(r->e, found);
        TRY(err);
    }
    return api->replay(r->stream, found->handle);
}
