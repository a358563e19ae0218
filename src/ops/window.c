#include "ops/window.h"

#include "ops/rule.h"
#include "ops/walk.h"

enum { PAD_GIVEN, PAD_SAME_UPPER, PAD_SAME_LOWER };

/* The limit keeps every product of two of them in range. */
static plumb_error *read_list(const op_call *c, const char *name, size_t count, int64_t least,
                              int64_t *out)
{
    op_ints list = op_attribute_ints(c, name);
    if (list.count && list.count != count)
        return error_invalid("'%s' has %zu numbers, and must have %zu", name, list.count, count);
    for (size_t i = 0; i < count; i++) {
        out[i] = list.count ? op_ints_at(&list, i) : least;
        if (out[i] < least || out[i] > INT32_MAX)
            return error_invalid("'%s' holds %" PRId64 "; use %" PRId64 " to 2^31-1", name, out[i],
                                 least);
    }
    return NULL;
}

static plumb_error *read_attributes(op_call *c, int rank, const int64_t *kernel, window *w)
{
    int64_t pads[2 * OP_MAX_RANK] = {0};
    *w = (window){rank};
    TRY(read_list(c, "kernel_shape", (size_t)rank, 1, w->kernel));
    TRY(read_list(c, "strides", (size_t)rank, 1, w->strides));
    TRY(read_list(c, "dilations", (size_t)rank, 1, w->dilations));
    TRY(read_list(c, "pads", 2 * (size_t)rank, 0, pads));
    bool has_kernel = op_attribute_ints(c, "kernel_shape").count > 0;
    if (!kernel && !has_kernel)
        return error_invalid("'kernel_shape' is empty, and must have %d numbers", rank);
    for (int i = 0; i < rank; i++) {
        if (kernel && has_kernel)
            TRY(op_unify("kernel_shape and the weight's sizes", &w->kernel[i], kernel[i]));
        else if (kernel)
            w->kernel[i] = kernel[i];
        if (dim_known(w->kernel[i]) && (w->kernel[i] < 1 || w->kernel[i] > INT32_MAX))
            return error_invalid("the window's size is %" PRId64 "; use 1 to 2^31-1", w->kernel[i]);
        bool given = op_choice(c, "auto_pad") == PAD_GIVEN;
        w->before[i] = given ? pads[i] : 0;
        w->after[i] = given ? pads[rank + i] : 0;
    }
    return NULL;
}

static int64_t extent_of(op_call *c, const window *w, int axis)
{
    return dim_add(c->dims,
                   dim_mul(c->dims, dim_sub(c->dims, w->kernel[axis], 1), w->dilations[axis]), 1);
}

static void share_padding(window *w, int axis, int64_t total, bool more_after)
{
    if (!dim_known(total))
        return;
    w->before[axis] = more_after ? total / 2 : total - total / 2;
    w->after[axis] = total - w->before[axis];
}

static void count_all(op_call *c, window *w)
{
    w->in_count = (size_t)dim_product(c->dims, w->in, w->rank);
    w->out_count = (size_t)dim_product(c->dims, w->out, w->rank);
    w->kernel_count = (size_t)dim_product(c->dims, w->kernel, w->rank);
}

plumb_error *window_read(op_call *c, int rank, const int64_t *in, const int64_t *kernel, window *w)
{
    dim_table *d = c->dims;
    int padding = op_choice(c, "auto_pad");
    TRY(read_attributes(c, rank, kernel, w));
    for (int i = 0; i < rank; i++) {
        int64_t extent = extent_of(c, w, i), stride = w->strides[i];
        w->in[i] = in[i];
        if (padding == PAD_SAME_UPPER || padding == PAD_SAME_LOWER) {
            w->out[i] = dim_div_up(d, in[i], stride);
            int64_t reach = dim_add(d, dim_mul(d, dim_sub(d, w->out[i], 1), stride), extent);
            share_padding(w, i, dim_max(d, dim_sub(d, reach, in[i]), 0), padding == PAD_SAME_UPPER);
            continue;
        }
        int64_t room = dim_sub(d, dim_add(d, in[i], w->before[i] + w->after[i]), extent);
        bool rounds_up = op_int(c, "ceil_mode", 0);
        if (dim_known(room) && room <= (rounds_up ? -stride : -1))
            return error_invalid("the window spans %" PRId64 ", and axis %d only %" PRId64
                                 " with its padding; give a larger input",
                                 extent, i + 2, room + extent);
        w->out[i] = dim_add(d, (rounds_up ? dim_div_up : dim_div)(d, room, stride), 1);
        /* No window starts in the padding at the end. */
        if (rounds_up && extent < stride + w->after[i])
            w->out[i] =
                dim_min(d, w->out[i], dim_div_up(d, dim_add(d, in[i], w->before[i]), stride));
    }
    count_all(c, w);
    return NULL;
}

plumb_error *window_read_transposed(op_call *c, int rank, const int64_t *sizes,
                                    const int64_t *kernel, window *w)
{
    dim_table *d = c->dims;
    int padding = op_choice(c, "auto_pad");
    int64_t extra[OP_MAX_RANK], wanted[OP_MAX_RANK];
    size_t listed = op_attribute_ints(c, "output_shape").count;
    TRY(read_attributes(c, rank, kernel, w));
    TRY(read_list(c, "output_padding", (size_t)rank, 0, extra));
    /* Some exporters list the batch and the channels too. */
    size_t skipped = listed == (size_t)rank + 2 ? 2 : 0;
    TRY(read_list(c, "output_shape", (size_t)rank + skipped, 0, wanted));
    for (int i = 0; i < rank; i++) {
        int64_t full = dim_add(d, dim_mul(d, dim_sub(d, sizes[i], 1), w->strides[i]),
                               dim_add(d, extent_of(c, w, i), extra[i]));
        w->out[i] = sizes[i];
        if (listed || padding == PAD_SAME_UPPER || padding == PAD_SAME_LOWER) {
            w->in[i] = listed ? wanted[skipped + (size_t)i] : dim_mul(d, sizes[i], w->strides[i]);
            share_padding(w, i, dim_max(d, dim_sub(d, full, w->in[i]), 0),
                          padding == PAD_SAME_UPPER);
        } else {
            w->in[i] = dim_sub(d, full, w->before[i] + w->after[i]);
        }
    }
    count_all(c, w);
    return NULL;
}

void window_sources(const window *w, size_t tap, size_t first, size_t count, int64_t *out)
{
    int64_t shift[OP_MAX_RANK], index[OP_MAX_RANK];
    int last = w->rank - 1;
    position_indices(w->rank, w->kernel, tap, shift);
    position_indices(w->rank, w->out, first, index);
    for (int axis = 0; axis <= last; axis++)
        shift[axis] = shift[axis] * w->dilations[axis] - w->before[axis];
    for (const int64_t *end = out + count; out < end;
         index[last] = 0, index_next(last, w->out, index)) {
        int64_t row = 0, width = w->in[last], stride = w->strides[last];
        int64_t run = MIN(w->out[last] - index[last], end - out);
        for (int axis = 0; axis < last && row >= 0; axis++) {
            int64_t at = index[axis] * w->strides[axis] + shift[axis];
            row = at >= 0 && at < w->in[axis] ? row * w->in[axis] + at : -1;
        }
        for (int64_t at = index[last] * stride + shift[last]; run--; at += stride)
            *out++ = row >= 0 && at >= 0 && at < width ? row * width + at : -1;
    }
}

void window_set_shape(op_value *value, int64_t batch, int64_t channels, int rank,
                      const int64_t *sizes)
{
    value->rank = rank + 2;
    value->dims[0] = batch;
    value->dims[1] = channels;
    memcpy(value->dims + 2, sizes, (size_t)rank * sizeof *sizes);
}
