/* Going over strided operands, a patch at a time. */
#include <stdlib.h>

#include "cpu.h"

enum { PATCHES_A_TASK = 32, TURNED_COLUMNS = 32 };

void operand_make_linear(plumb_operand *operand)
{
    operand->block = 1;
    for (int axis = 0; axis < operand->rank; axis++)
        operand->strides[axis] = dims_product(operand, axis + 1, operand->rank);
}

ptrdiff_t matrix_offset(const plumb_operand *operand, const plumb_operand *whole, size_t index)
{
    ptrdiff_t offset = 0;
    for (int back = 3; back <= whole->rank; back++) {
        size_t size = (size_t)whole->dims[whole->rank - back];
        offset += (ptrdiff_t)(index % size) * stride_from_end(operand, back);
        index /= size;
    }
    return offset;
}

static void swap_axes(walk *w, int a, int b)
{
    size_t size = w->dims[a];
    w->dims[a] = w->dims[b];
    w->dims[b] = size;
    for (size_t i = 0; i < w->count; i++) {
        ptrdiff_t stride = w->strides[i][a];
        w->strides[i][a] = w->strides[i][b];
        w->strides[i][b] = stride;
    }
}

/* Two axes of size 1 come first, so that there always are rows and columns. With a block, the
 * channels of a group are one more axis at the end. */
static bool list_axes(const plumb_operand *inputs, const plumb_operand *output, walk *w)
{
    int block = output->block, rank = output->rank;
    for (size_t i = 0; i + 1 < w->count; i++) {
        if (inputs[i].block > 1 && block > 1 && inputs[i].block != block)
            return false;
        block = MAX(block, inputs[i].block);
    }
    w->rank = rank + 3;
    w->dims[0] = w->dims[1] = 1;
    w->dims[rank + 2] = (size_t)block;
    for (int axis = 0; axis < rank; axis++)
        w->dims[axis + 2] = (size_t)(output->dims[axis] / (axis == 1 ? block : 1));
    for (size_t i = 0; i < w->count; i++) {
        const plumb_operand *operand = i + 1 < w->count ? &inputs[i] : output;
        ptrdiff_t *strides = w->strides[i];
        w->dtypes[i] = operand->dtype;
        for (int axis = 0; axis < rank; axis++)
            strides[axis + 2] = stride_from_end(operand, rank - axis);
        if (block > 1) {
            strides[rank + 2] = operand->block > 1 ? 1 : strides[3];
            strides[3] *= operand->block > 1 ? 1 : block;
        }
    }
    return true;
}

static void merge_axes(walk *w)
{
    for (int inner = w->rank - 1, outer = inner - 1; outer >= 0; outer--) {
        bool joins = true;
        for (size_t i = 0; i < w->count; i++)
            joins &= w->strides[i][outer] == w->strides[i][inner] * (ptrdiff_t)w->dims[inner];
        if (joins || w->dims[outer] == 1) {
            w->dims[inner] *= w->dims[outer];
            w->dims[outer] = 1;
        } else {
            swap_axes(w, outer, --inner);
        }
    }
}

bool walk_plan(const plumb_operand *inputs, size_t count, const plumb_operand *output, walk *w)
{
    *w = (walk){.count = count + 1};
    if (!list_axes(inputs, output, w))
        return false;
    const ptrdiff_t *order = w->strides[count];
    int last = w->rank - 1;
    for (int i = 1; i <= last; i++)
        for (int k = i; k > 0 && w->dims[k - 1] > 1 && (w->dims[k] == 1 || order[k] > order[k - 1]);
             k--)
            swap_axes(w, k, k - 1);
    merge_axes(w);
    /* Where the first input runs along another axis, a patch is square in those two. */
    bool turned = false;
    for (int axis = 0; axis < last && labs(w->strides[0][last]) > 1 && !turned; axis++)
        if ((turned = w->dims[axis] > 1 && w->strides[0][axis] == 1))
            swap_axes(w, axis, last - 1);
    w->columns = MAX(MIN(w->dims[last], turned ? TURNED_COLUMNS : PATCH_SIZE), 1);
    w->rows = MAX(MIN(w->dims[last - 1], PATCH_SIZE / w->columns), 1);
    w->patches = parts_of(w->dims[last], w->columns) * parts_of(w->dims[last - 1], w->rows);
    for (int axis = 0; axis < last - 1; axis++)
        w->patches *= w->dims[axis];
    return true;
}

static void visit(const walk *w, size_t index, void *const *bases, patch_body *body,
                  const void *context)
{
    patch patches[PLUMB_PROGRAM_INPUTS + 1];
    size_t starts[PLUMB_OPERAND_RANK + 3] = {0};
    int last = w->rank - 1, first = last;
    for (int axis = last; axis >= 0 && index; first = axis--) {
        size_t step = axis == last ? w->columns : axis == last - 1 ? w->rows : 1;
        size_t steps = parts_of(w->dims[axis], step);
        starts[axis] = index % steps * step;
        index /= steps;
    }
    for (size_t i = 0; i < w->count; i++) {
        ptrdiff_t offset = 0;
        for (int axis = first; axis <= last; axis++)
            offset += (ptrdiff_t)starts[axis] * w->strides[i][axis];
        patches[i] = (patch){(char *)bases[i] + offset * (ptrdiff_t)dtype_size(w->dtypes[i]),
                             w->dtypes[i], w->strides[i][last - 1], w->strides[i][last]};
    }
    body(context, patches, MIN(w->rows, w->dims[last - 1] - starts[last - 1]),
         MIN(w->columns, w->dims[last] - starts[last]));
}

void walk_run(const walk *w, int threads, void *const *bases, patch_body *body, const void *context)
{
    if (threads == 1 || w->patches <= PATCHES_A_TASK) {
        for (size_t i = 0; i < w->patches; i++)
            visit(w, i, bases, body, context);
        return;
    }
#pragma omp parallel for schedule(static) num_threads(threads)
    for (size_t i = 0; i < w->patches; i++)
        visit(w, i, bases, body, context);
}

static inline void copy_run(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                            size_t count, const ptrdiff_t size)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
}

void patch_copy(const void *context, const patch *patches, size_t rows, size_t columns)
{
    const patch from = patches[0], to = patches[1];
    ptrdiff_t size = (ptrdiff_t)dtype_size(to.dtype);
    (void)context;
    for (ptrdiff_t r = 0; r < (ptrdiff_t)rows; r++) {
        char *target = to.first + r * to.row * size;
        const char *source = from.first + r * from.row * size;
        if (from.column == 1 && to.column == 1)
            memcpy(target, source, columns * (size_t)size);
        else if (size == 4)
            copy_run(target, to.column, source, from.column, columns, 4);
        else if (size == 2)
            copy_run(target, to.column, source, from.column, columns, 2);
        else
            copy_run(target, to.column, source, from.column, columns, size);
    }
}
