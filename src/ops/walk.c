#include "ops/walk.h"

#include "base/parallel.h"

enum { WORK_A_TASK = 16384 };

typedef struct {
    int rank;
    int64_t dims[OP_MAX_RANK];
    ptrdiff_t strides[WALK_MOST][OP_MAX_RANK];
    size_t sources, count;
    walk_line first;
    line_function *function;
} walk;

void strides_of(int rank, const int64_t *dims, ptrdiff_t *strides)
{
    ptrdiff_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= dims[axis];
    }
}

void broadcast_strides(const op_value *value, int rank, ptrdiff_t *strides)
{
    ptrdiff_t stride = 1;
    for (int axis = rank - 1, own = value->rank - 1; axis >= 0; axis--, own--) {
        int64_t size = own >= 0 ? value->dims[own] : 1;
        strides[axis] = size == 1 ? 0 : stride;
        stride *= size;
    }
}

bool index_next(int rank, const int64_t *dims, int64_t *index)
{
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++index[axis] < dims[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

/* Fewer axes make longer lines. */
static void merge_axes(walk *w)
{
    int rank = 0;
    for (int axis = 0; axis < w->rank; axis++) {
        bool joins = rank > 0;
        if (w->dims[axis] == 1)
            continue;
        for (size_t s = 0; joins && s < w->sources; s++)
            joins = w->strides[s][rank - 1] == w->strides[s][axis] * w->dims[axis];
        rank += !joins;
        w->dims[rank - 1] = w->dims[axis] * (joins ? w->dims[rank - 1] : 1);
        for (size_t s = 0; s < w->sources; s++)
            w->strides[s][rank - 1] = w->strides[s][axis];
    }
    w->rank = MAX(rank, 1);
    w->dims[0] = rank ? w->dims[0] : 1;
}

static void walk_task(void *context, size_t task, int thread)
{
    const walk *w = context;
    size_t at = task * WORK_A_TASK, end = MIN(at + WORK_A_TASK, w->count);
    int last = w->rank - 1;
    int64_t index[OP_MAX_RANK];
    (void)thread;
    position_indices(w->rank, w->dims, at, index);
    while (at < end) {
        walk_line line = w->first;
        line.count = MIN((size_t)(w->dims[last] - index[last]), end - at);
        line.out += at;
        for (size_t s = 0; s < w->sources; s++) {
            ptrdiff_t offset = 0;
            for (int axis = 0; axis <= last; axis++)
                offset += index[axis] * w->strides[s][axis];
            line.in[s] += offset;
            line.step[s] = w->strides[s][last];
        }
        w->function(&line);
        at += line.count;
        index[last] = 0;
        index_next(last, w->dims, index);
    }
}

static void walk_all(walk *w, const int64_t *dims)
{
    w->count = 1;
    for (int axis = 0; axis < w->rank; axis++)
        w->count *= (size_t)(w->dims[axis] = dims[axis]);
    if (!w->count)
        return;
    merge_axes(w);
    parallel_for((w->count + WORK_A_TASK - 1) / WORK_A_TASK, walk_task, w);
}

void walk_broadcast(op_value *out, const op_value *const *sources, size_t count,
                    line_function *function, const void *context)
{
    walk w = {out->rank, .sources = count, .first = {.out = out->cells, .context = context},
              .function = function};
    for (size_t s = 0; s < count; s++) {
        w.first.in[s] = sources[s]->cells;
        broadcast_strides(sources[s], out->rank, w.strides[s]);
    }
    walk_all(&w, out->dims);
}

static void copy_line(const walk_line *line)
{
    const op_cell *in = line->in[0];
    op_cell *out = line->out;
    ptrdiff_t step = line->step[0], count = (ptrdiff_t)line->count;
    if (step == 1)
        memcpy(out, in, line->count * sizeof *out);
    for (ptrdiff_t i = 0; step != 1 && i < count; i++)
        out[i] = in[i * step];
}

void walk_expand(op_value *out, const op_value *source)
{
    walk_broadcast(out, &source, 1, copy_line, NULL);
}

void walk_copy(op_cell *out, int rank, const int64_t *dims, const op_cell *source,
               const ptrdiff_t *strides)
{
    walk w = {rank, .sources = 1, .first = {.out = out, .in = {source}}, .function = copy_line};
    for (int axis = 0; axis < rank; axis++)
        w.strides[0][axis] = strides[axis];
    walk_all(&w, dims);
}

void walk_transpose(op_cell *out, const op_cell *source, int rank, const int64_t *dims,
                    const int *order)
{
    ptrdiff_t own[OP_MAX_RANK], strides[OP_MAX_RANK];
    int64_t sizes[OP_MAX_RANK];
    strides_of(rank, dims, own);
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = dims[order[axis]];
        strides[axis] = own[order[axis]];
    }
    walk_copy(out, rank, sizes, source, strides);
}

void walk_remap(op_value *out, const op_value *source, int64_t *const *maps, op_cell fill)
{
    int64_t index[OP_MAX_RANK] = {0};
    ptrdiff_t strides[OP_MAX_RANK] = {0};
    int last = out->rank - 1;
    op_cell *next = out->cells;
    if (last < 0) {
        *next = source->cells[0];
        return;
    }
    strides_of(source->rank, source->dims, strides);
    do {
        ptrdiff_t start = 0;
        bool inside = true;
        for (int axis = 0; axis < last; axis++) {
            inside &= maps[axis][index[axis]] >= 0;
            start += maps[axis][index[axis]] * strides[axis];
        }
        for (int64_t i = 0; i < out->dims[last]; i++)
            *next++ = inside && maps[last][i] >= 0 ? source->cells[start + maps[last][i]] : fill;
    } while (index_next(last, out->dims, index));
}

typedef struct {
    size_t count, a_task;
    void (*body)(const void *, size_t);
    const void *context;
} indices;

static void each_task(void *context, size_t task, int thread)
{
    const indices *all = context;
    (void)thread;
    for (size_t i = task * all->a_task; i < MIN((task + 1) * all->a_task, all->count); i++)
        all->body(all->context, i);
}

void walk_each(size_t count, size_t cost, void (*body)(const void *context, size_t index),
               const void *context)
{
    indices all = {count, MAX(WORK_A_TASK / MAX(cost, 1), 1), body, context};
    parallel_for((count + all.a_task - 1) / all.a_task, each_task, &all);
}
