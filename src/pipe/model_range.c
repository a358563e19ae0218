/* The shapes that a pipe's model takes. */
#include <inttypes.h>

#include "pipe/model.h"

static plumb_error *declare_input(arena *pool, const onnx_value *value, model_input *out)
{
    const onnx_tensor_type *type = value->type ? value->type->tensor : NULL;
    if (!type)
        return error_refused("the input '%s' is no tensor, and a pipe feeds only those",
                             value->name);
    *out = (model_input){value->name, onnx_dtype(type->dtype),
                         type->shape ? (int)MIN(type->shape->dims.count, PLUMB_MAX_RANK) : -1};
    TRY(ARENA_NEW(pool, out->min, PLUMB_MAX_RANK));
    TRY(ARENA_NEW(pool, out->max, PLUMB_MAX_RANK));
    for (int axis = 0; axis < PLUMB_MAX_RANK; axis++)
        out->min[axis] = out->max[axis] =
            axis < out->rank ? onnx_dim_size(type->shape->dims.items[axis]) : -1;
    return NULL;
}

static plumb_error *declare_range(const pipe_model *s, model_range *out)
{
    *out = (model_range){.count = s->model->inputs.count, .min = 1, 1};
    if (!out->count)
        return error_refused("the model has no input");
    TRY(ARENA_NEW(s->pool, out->inputs, out->count));
    for (size_t i = 0; i < out->count; i++)
        TRY(declare_input(s->pool, s->model->inputs.items[i], &out->inputs[i]));
    return NULL;
}

/* Puts sizes such as 4x3x224 over the declared ones. */
static plumb_error *read_sizes(arena *pool, const char *key, const char *text, model_input *input,
                               int64_t most_rows, int64_t *sizes)
{
    name_list parts;
    TRY(setting_split(pool, text, strchr(text, 'X') ? 'X' : 'x', &parts));
    if (input->rank < 0)
        input->rank = (int)MIN(parts.count, PLUMB_MAX_RANK);
    if (parts.count > (size_t)input->rank && strcmp(text, "1") != 0)
        return error_invalid("%s is '%s', and the input '%s' has only %d axes", key, text,
                             input->name, input->rank);
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t size = sizes[axis];
        if ((size_t)axis < parts.count)
            TRY(setting_to_integer(key, parts.items[axis], 1, axis ? INT32_MAX : most_rows, &size));
        if (sizes[axis] >= 0 && size != sizes[axis])
            return error_invalid("%s is '%s', and axis %d of the input '%s' is fixed at %" PRId64
                                 "; open it with `plumb surgeon sanitize --override-input-shapes`",
                                 key, text, axis, input->name, sizes[axis]);
        if (size < 0)
            return error_invalid("%s is '%s', which leaves axis %d of the input '%s' open; give "
                                 "its sizes too, as in max=\"4x128\"",
                                 key, text, axis, input->name);
        sizes[axis] = size;
    }
    return NULL;
}

static plumb_error *split_key(const pipe_model *s, const char *key, size_t index, name_list *out)
{
    const char *text = pipe_model_option(s, key);
    *out = (name_list){0};
    if (!text)
        return NULL;
    TRY(setting_part(s->pool, text, ';', index, &text));
    TRY(setting_split(s->pool, text, ',', out));
    if (out->count > s->model->inputs.count)
        return error_invalid("%s lists %zu shapes, and the model has %zu inputs", key, out->count,
                             s->model->inputs.count);
    return NULL;
}

static plumb_error *bound_input(arena *pool, const name_list *min, const name_list *max,
                                size_t index, int64_t most_rows, model_input *input)
{
    if (max->count || input->rank <= 0 || input->max[0] < 0) {
        TRY(read_sizes(pool, "max", max->count ? max->items[MIN(index, max->count - 1)] : "1",
                       input, most_rows, input->max));
    } else {
        const char *fixed = arena_printf(pool, "%" PRId64, input->max[0]);
        TRY(fixed ? read_sizes(pool, "max", fixed, input, most_rows, input->max)
                  : error_no_memory());
    }
    if (min->count)
        TRY(read_sizes(pool, "min", min->items[MIN(index, min->count - 1)], input, most_rows,
                       input->min));
    for (int axis = 0; axis < input->rank; axis++) {
        input->min[axis] = input->min[axis] < 0 ? 1 : input->min[axis];
        if (input->min[axis] > input->max[axis])
            return error_refused("min is %" PRId64 " and max is %" PRId64 " on axis %d of the "
                                 "input '%s'; min must not be larger",
                                 input->min[axis], input->max[axis], axis, input->name);
    }
    return NULL;
}

/* Axis 0 is the batch if all inputs agree on it. A fixed one is that only if the user says so. */
static plumb_error *find_batch(model_range *range, bool asked)
{
    const model_input *first = range->inputs;
    bool alike = true;
    for (const model_input *input = first; input < first + range->count; input++) {
        alike &=
            input->rank > 0 && input->min[0] == first->min[0] && input->max[0] == first->max[0];
        if (input->rank > 0 && input->max[0] > 1 && asked && dtype_of(input->dtype)->bits < 8)
            return error_invalid("the input '%s' is %s, whose rows cannot be joined; set max to 1",
                                 input->name, plumb_dtype_name(input->dtype));
    }
    range->batched = alike && (asked || first->min[0] < first->max[0] || first->max[0] == 1);
    if (range->batched) {
        range->min = (size_t)MAX(first->min[0], 1);
        range->max = (size_t)first->max[0];
    }
    for (size_t i = 0; asked && !alike && i < range->count; i++)
        if (first[i].rank > 0 && first[i].min[0] < first[i].max[0])
            return error_invalid("a request is one row of each input, so min and max must give "
                                 "axis 0 of all of them the same sizes");
    return NULL;
}

/* `limit` is the key max_batch_size. */
static plumb_error *settle_batch(model_range *range, bool asked, int64_t limit)
{
    TRY(limit ? find_batch(range, asked) : NULL);
    if (limit && range->min > (size_t)limit)
        return error_invalid("max_batch_size is %" PRId64 ", and the least batch is %zu", limit,
                             range->min);
    range->max = limit ? MIN(range->max, (size_t)limit) : 1;
    return NULL;
}

static void widen(model_input *input, const int64_t *min, const int64_t *max, bool first)
{
    for (int axis = 0; axis < input->rank; axis++) {
        input->min[axis] = first ? min[axis] : MIN(input->min[axis], min[axis]);
        input->max[axis] = first ? max[axis] : MAX(input->max[axis], max[axis]);
    }
}

static plumb_error *read_engine_range(pipe_model *s, int64_t limit)
{
    const engine_record *record = s->model->engine;
    model_range range;
    TRY(declare_range(s, &range));
    for (size_t p = 0; p < record->profiles.count; p++) {
        for (size_t i = 0; i < MIN(range.count, record->profiles.items[p].inputs.count); i++) {
            const input_bounds *bounds = &record->profiles.items[p].inputs.items[i];
            if (bounds->values || bounds->count < 0 || bounds->count > PLUMB_MAX_RANK)
                continue;
            range.inputs[i].rank = bounds->count;
            widen(&range.inputs[i], bounds->sizes[BOUND_MIN], bounds->sizes[BOUND_MAX], !p);
        }
    }
    TRY(settle_batch(&range, pipe_model_option(s, "max"), limit));
    return LIST_ADD(s->pool, &s->ranges, range);
}

static size_t instances_named(const char *text)
{
    size_t count = 1;
    for (; text && *text; text++)
        count += *text == ';';
    return count;
}

plumb_error *ranges_read(pipe_model *s)
{
    size_t count = MAX(instances_named(pipe_model_option(s, "min")),
                       instances_named(pipe_model_option(s, "max")));
    int64_t limit = PLUMB_MAX_BATCH;
    TRY(setting_to_integer("max_batch_size", pipe_model_option(s, "max_batch_size"), 0,
                           PLUMB_MAX_BATCH, &limit));
    if (s->model->engine)
        return read_engine_range(s, limit);
    if (count > s->setup->instances)
        return error_invalid("min or max has ranges for %zu instances, and instance_num is %zu",
                             count, s->setup->instances);
    for (size_t index = 0; index < count; index++) {
        name_list min, max;
        model_range range;
        TRY(declare_range(s, &range));
        TRY(split_key(s, "min", index, &min));
        TRY(split_key(s, "max", index, &max));
        for (size_t i = 0; i < range.count; i++)
            TRY(bound_input(s->pool, &min, &max, i, limit ? PLUMB_MAX_BATCH : INT32_MAX,
                            &range.inputs[i]));
        TRY(settle_batch(&range, max.count, limit));
        TRY(LIST_ADD(s->pool, &s->ranges, range));
    }
    return NULL;
}

plumb_error *ranges_join(const pipe_model *s, model_range *out)
{
    TRY(declare_range(s, out));
    for (size_t r = 0; r < s->ranges.count; r++) {
        const model_range *range = &s->ranges.items[r];
        out->max = MAX(out->max, range->max);
        out->batched |= range->batched;
        for (size_t i = 0; i < out->count; i++) {
            out->inputs[i].rank = range->inputs[i].rank;
            widen(&out->inputs[i], range->inputs[i].min, range->inputs[i].max, !r);
        }
    }
    return NULL;
}

plumb_error *range_input_options(arena *pool, const model_range *all, int64_t size, bool one_row,
                                 plumb_input_options *out)
{
    plumb_input_shape *shapes;
    TRY(ARENA_NEW(pool, shapes, all->count));
    for (size_t i = 0; i < all->count; i++) {
        const model_input *input = &all->inputs[i];
        int64_t *dims;
        TRY(ARENA_NEW(pool, dims, (size_t)input->rank));
        for (int axis = 0; axis < input->rank; axis++)
            dims[axis] = !axis && one_row
                             ? 1
                             : MIN(MAX(axis ? size : 1, input->min[axis]), input->max[axis]);
        shapes[i] = (plumb_input_shape){input->name, input->rank, dims};
    }
    *out = (plumb_input_options){sizeof *out, .shapes = shapes, all->count, .infer = true};
    return NULL;
}
