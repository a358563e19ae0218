#include "compare/ranking.h"

#include <math.h>

#include "base/memory.h"

/* The elements along one axis, for each choice of the other indices. */
typedef struct {
    size_t rows, length, stride;
} row_layout;

static row_layout rows_along(const plumb_tensor *tensor, int axis)
{
    row_layout layout = {1, 1, 1};
    for (int i = 0; i < tensor->rank; i++) {
        *(i == axis ? &layout.length : &layout.rows) *= (size_t)tensor->dims[i];
        layout.stride *= i > axis ? (size_t)tensor->dims[i] : 1;
    }
    if (!layout.length)
        layout.rows = 0;
    return layout;
}

static size_t position_in(row_layout layout, size_t row, size_t index)
{
    return (row / layout.stride * layout.length + index) * layout.stride + row % layout.stride;
}

typedef struct {
    long double value;
    size_t index;
} entry;

static bool ranks_lower(const entry *a, const entry *b)
{
    if (a->value == b->value || (isnan(a->value) && isnan(b->value)))
        return a->index > b->index;
    return a->value < b->value || isnan(a->value);
}

/* The heap has its lowest entry on top. */
static void sift_down(entry *heap, size_t count, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && ranks_lower(&heap[child + 1], &heap[child]);
        if (!ranks_lower(&heap[child], &heap[at]))
            return;
        entry swapped = heap[at];
        heap[at] = heap[child];
        heap[child] = swapped;
    }
}

static void rank_row(plumb_dtype dtype, const uint8_t *values, row_layout from, size_t row,
                     entry *heap, row_layout to, uint8_t *indices)
{
    size_t k = to.length, first = position_in(from, row, 0);
    for (size_t i = 0; i < k; i++)
        heap[i] = (entry){element_get(dtype, values, first + i * from.stride), i};
    for (size_t i = k / 2; i-- > 0;)
        sift_down(heap, k, i);
    for (size_t i = k; i < from.length; i++) {
        entry next = {element_get(dtype, values, first + i * from.stride), i};
        if (ranks_lower(&heap[0], &next)) {
            heap[0] = next;
            sift_down(heap, k, 0);
        }
    }
    while (k--) {
        bool unranked = k == 0 && isnan(heap[0].value);
        element_set(PLUMB_INT64, indices, position_in(to, row, k),
                    unranked ? NO_RANKING : (int64_t)heap[0].index);
        heap[0] = heap[k];
        sift_down(heap, k, 0);
    }
}

plumb_error *tensor_top_k(const plumb_tensor *tensor, size_t k, int *axis, plumb_tensor **out)
{
    int64_t dims[PLUMB_MAX_RANK];
    const void *values;
    uint8_t *indices;
    *out = NULL;
    if (!dtype_is_real(tensor->dtype))
        return error_invalid("%s values have no order; name the outputs for top-K, as NAME:top-K",
                             plumb_dtype_name(tensor->dtype));
    if (*axis < -tensor->rank || *axis >= tensor->rank)
        return error_invalid("a tensor of rank %d has no axis %d; name the outputs and the axis "
                             "for top-K, as NAME:top-K,axis=A",
                             tensor->rank, *axis);
    *axis += *axis < 0 ? tensor->rank : 0;
    row_layout from = rows_along(tensor, *axis), to = from;
    to.length = MIN(k, from.length);
    memcpy(dims, tensor->dims, (size_t)tensor->rank * sizeof *dims);
    dims[*axis] = (int64_t)to.length;
    TRY(plumb_tensor_data(tensor, &values));
    entry *heap = memory_zeroed(from.rows ? to.length : 0, sizeof *heap);
    if (!heap)
        return error_no_memory();
    plumb_error *err = tensor_alloc(PLUMB_INT64, tensor->rank, dims, out, &indices);
    for (size_t row = 0; row < from.rows && !err; row++)
        rank_row(tensor->dtype, values, from, row, heap, to, indices);
    memory_free(heap);
    return err;
}

static bool stands_near(long double value, plumb_dtype dtype, const uint8_t *b, row_layout layout,
                        size_t row, size_t index, size_t tolerance)
{
    if (value == element_get(dtype, b, position_in(layout, row, index)))
        return true;
    for (size_t i = 0; tolerance && i < MIN(layout.length, index + tolerance + 1); i++)
        if (value == element_get(dtype, b, position_in(layout, row, i)))
            return i + tolerance >= index;
    return false;
}

plumb_error *rankings_compare(arena *pool, const plumb_tensor *a, const plumb_tensor *b, int axis,
                              size_t tolerance, bool from_top_k, ranking_diff *out)
{
    const void *from_a, *from_b;
    row_layout layout = rows_along(a, axis);
    if (layout.rows && tolerance >= layout.length)
        return error_invalid(
            "an index tolerance of %zu leaves nothing to compare in rows of %zu; lower it",
            tolerance, layout.length);
    *out = (ranking_diff){layout.rows};
    TRY(ARENA_NEW(pool, out->row_failed, layout.rows));
    TRY(plumb_tensor_data(a, &from_a));
    TRY(plumb_tensor_data(b, &from_b));
    for (size_t row = 0; row < layout.rows; row++) {
        for (size_t i = 0; i < layout.length - tolerance; i++) {
            size_t position = position_in(layout, row, i);
            long double value = element_get(a->dtype, from_a, position);
            bool unranked = from_top_k && (value == NO_RANKING ||
                                           element_get(b->dtype, from_b, position) == NO_RANKING);
            if (!unranked && stands_near(value, b->dtype, from_b, layout, row, i, tolerance))
                continue;
            out->row_failed[row] = true;
            if (!out->mismatches++)
                out->first_mismatch = position;
        }
    }
    return NULL;
}
