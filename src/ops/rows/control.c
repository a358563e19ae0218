/* Operators with graphs inside. */
#include "base/memory.h"
#include "ops/program.h"
#include "ops/rows/common.h"

/* Each level of loops multiplies the passes of inference, so deep ones get a single pass. */
enum { MOST_PASSES = 3, DEEPEST_REFINED = 4 };
enum { MOST_TRIPS = INT32_MAX };

static const onnx_graph *graph_in(const op_call *c, const char *name)
{
    return onnx_find_attribute(c->node, name)->graph;
}

static plumb_error *check_body(const op_call *c, const char *name, size_t inputs, size_t outputs)
{
    const onnx_graph *body = graph_in(c, name);
    if (body->inputs.count != inputs || body->outputs.count != outputs)
        return error_invalid("'%s' has %zu inputs and %zu outputs, and must have %zu and %zu", name,
                             body->inputs.count, body->outputs.count, inputs, outputs);
    return NULL;
}

static plumb_error *read_truth(const op_value *value, bool *out)
{
    if (value->kind != VALUE_TENSOR || value->dtype != PLUMB_BOOL || !value->cells ||
        value->count != 1)
        return error_invalid("a condition must be one bool");
    *out = *value->i64;
    return NULL;
}

static plumb_error *if_reference(op_call *c)
{
    bool truth = false;
    TRY(check_body(c, "then_branch", 0, c->outputs));
    TRY(check_body(c, "else_branch", 0, c->outputs));
    TRY(read_truth(c->in, &truth));
    return c->enter(c, truth ? "then_branch" : "else_branch", NULL, c->out);
}

static plumb_error *if_shape(op_call *c)
{
    op_value *first, *second;
    if (value_is_constant(c->in))
        return if_reference(c);
    TRY(check_body(c, "then_branch", 0, c->outputs));
    TRY(check_body(c, "else_branch", 0, c->outputs));
    TRY(values_new(c->scratch, c->outputs, &first));
    TRY(values_new(c->scratch, c->outputs, &second));
    TRY(c->enter(c, "then_branch", NULL, first));
    TRY(c->enter(c, "else_branch", NULL, second));
    for (size_t i = 0; i < c->outputs; i++) {
        if (first[i].dtype && second[i].dtype && first[i].dtype != second[i].dtype)
            return error_invalid("its branches give %s and %s for output %zu; add a Cast",
                                 plumb_dtype_name(first[i].dtype),
                                 plumb_dtype_name(second[i].dtype), i);
        c->out[i] = value_union(&first[i], &second[i]);
    }
    return NULL;
}

/* What Loop and Scan share. The body's inputs hold `carried` values from `first_in` on, and its
 * outputs the same from `first_out` on, followed by those that are gathered. */
typedef struct {
    op_call *c;
    size_t first_in, first_out, carried, gathered;
    op_value *in, *out;
    LIST(op_value) *history; /* Of each gathered output. */
} iteration;

static void release_history(void *context)
{
    const iteration *it = context;
    for (size_t i = 0; i < it->gathered; i++)
        values_release(it->history[i].items, it->history[i].count);
}

static plumb_error *iteration_new(op_call *c, size_t inputs, iteration shape, iteration **out)
{
    if (c->outputs < shape.carried)
        return error_invalid("it carries %zu values, and has only %zu outputs", shape.carried,
                             c->outputs);
    shape.c = c;
    shape.gathered = c->outputs - shape.carried;
    TRY(check_body(c, "body", inputs, shape.first_out + c->outputs));
    TRY(values_new(c->scratch, inputs, &shape.in));
    TRY(values_new(c->scratch, shape.first_out + c->outputs, &shape.out));
    TRY(ARENA_NEW(c->scratch, shape.history, shape.gathered));
    TRY(ARENA_NEW(c->scratch, *out, 1));
    **out = shape;
    return arena_own(c->scratch, release_history, *out);
}

static void replace(op_value *place, op_value value)
{
    value_release(place);
    *place = value;
}

static plumb_error *iterate(iteration *it)
{
    const op_value *results = it->out + it->first_out;
    TRY(it->c->enter(it->c, "body", it->in, it->out));
    for (size_t i = 0; i < it->carried; i++)
        replace(&it->in[it->first_in + i], value_retain(&results[i]));
    for (size_t i = 0; i < it->gathered; i++) {
        /* A loop that never ends would otherwise take the machine's memory with it. */
        if ((it->history[i].count + 1) % 65536 == 0 && memory_available() < memory_total() / 8)
            return plumb_error_new(
                PLUMB_NO_MEMORY,
                "%zu iterations have used up the memory; check the loop's condition",
                it->history[i].count);
        TRY(LIST_ADD(it->c->scratch, &it->history[i], results[it->carried + i]));
        value_retain(&results[it->carried + i]);
    }
    return NULL;
}

/* Infers the body until the carried shapes hold for every iteration. */
static plumb_error *settle(iteration *it)
{
    op_value *carried = it->in + it->first_in;
    bool changed = true;
    for (size_t i = 0; i < it->carried; i++)
        replace(&carried[i], value_type(&carried[i]));
    for (int pass = it->c->depth > DEEPEST_REFINED ? MOST_PASSES : 0; changed; pass++) {
        for (size_t i = 0; pass >= MOST_PASSES && i < it->carried; i++)
            carried[i].rank = -1;
        TRY(it->c->enter(it->c, "body", it->in, it->out));
        changed = false;
        for (size_t i = 0; i < it->carried; i++) {
            op_value both = value_union(&carried[i], &it->out[it->first_out + i]);
            changed |= both.rank != carried[i].rank ||
                       memcmp(both.dims, carried[i].dims,
                              (size_t)MAX(both.rank, 0) * sizeof *both.dims) != 0;
            it->c->out[i] = carried[i] = both;
        }
    }
    return NULL;
}

static int64_t listed(const op_call *c, const char *name, size_t index)
{
    op_ints list = op_attribute_ints(c, name);
    return list.items && index < list.count ? list.items[index] : 0;
}

static plumb_error *gathered_shapes(const iteration *it, int64_t count)
{
    int axis;
    for (size_t i = 0; i < it->gathered; i++) {
        op_value *out = &it->c->out[it->carried + i];
        *out = value_type(&it->out[it->first_out + it->carried + i]);
        if (out->rank >= 0)
            TRY(insert_axis(out, listed(it->c, "scan_output_axes", i), count, &axis));
    }
    return NULL;
}

/* Without an iteration, only the body's declaration says what the output would have been. */
static plumb_error *gather_nothing(const iteration *it, size_t index, op_value *out)
{
    const onnx_graph *body = graph_in(it->c, "body");
    op_value type =
        value_from_type(NULL, body->outputs.items[it->first_out + it->carried + index]->type);
    int axis;
    *out = (op_value){VALUE_TENSOR, .dtype = type.dtype ? type.dtype : PLUMB_FLOAT32,
                      .rank = MAX(type.rank, 0)};
    for (int i = 0; i < out->rank; i++)
        out->dims[i] = MAX(type.dims[i], 0);
    TRY(insert_axis(out, listed(it->c, "scan_output_axes", index), 0, &axis));
    return value_allocate(out);
}

static plumb_error *finish(const iteration *it, op_value *out)
{
    for (size_t i = 0; i < it->carried; i++)
        out[i] = value_retain(&it->in[it->first_in + i]);
    for (size_t i = 0; i < it->gathered; i++) {
        op_value *parts = it->history[i].items;
        size_t count = it->history[i].count;
        for (size_t k = 0; listed(it->c, "scan_output_directions", i) && k < count / 2; k++) {
            op_value kept = parts[k];
            parts[k] = parts[count - 1 - k];
            parts[count - 1 - k] = kept;
        }
        TRY(count ? join_values(parts, count, listed(it->c, "scan_output_axes", i), true,
                                &out[it->carried + i])
                  : gather_nothing(it, i, &out[it->carried + i]));
    }
    return NULL;
}

/* Whether the body only hands on the condition that it is given. */
static bool never_stops(const op_call *c)
{
    const op_block *body = step_body(c->step, "body");
    const op_slot *going = body->outputs.items[0];
    /* Lint looks at graphs that have cycles, too. */
    for (size_t i = 0;
         i < body->steps.count && going->producer && step_is(going->producer, "Identity"); i++)
        going = going->producer->in.items[0];
    return going == body->inputs.items[1];
}

static plumb_error *check_trips(const op_call *c)
{
    const op_value *going = &c->in[1];
    bool starts = !op_given(c, 1) || (going->cells && going->count == 1 && *going->i64);
    int64_t most;
    TRY(op_scalar(c, 0, INT64_MAX, &most));
    if (most <= MOST_TRIPS || !starts || !never_stops(c))
        return NULL;
    return error_invalid("its condition never changes, so it would run past the limit of %d "
                         "iterations; give it a lower trip count",
                         MOST_TRIPS);
}

static plumb_error *loop_new(op_call *c, iteration **out)
{
    size_t inputs = MAX(c->inputs, 2);
    TRY(iteration_new(c, inputs, (iteration){.first_in = 2, 1, inputs - 2}, out));
    for (size_t i = 2; i < inputs; i++)
        (*out)->in[i] = value_retain(&c->in[i]);
    return check_trips(c);
}

static plumb_error *loop_shape(op_call *c)
{
    iteration *it;
    TRY(loop_new(c, &it));
    it->in[0] = (op_value){VALUE_TENSOR, .dtype = PLUMB_INT64};
    it->in[1] = (op_value){VALUE_TENSOR, .dtype = PLUMB_BOOL};
    TRY(settle(it));
    return gathered_shapes(it, DIM_UNKNOWN);
}

static plumb_error *loop_reference(op_call *c)
{
    bool going = true;
    int64_t most;
    iteration *it;
    TRY(loop_new(c, &it));
    TRY(op_scalar(c, 0, INT64_MAX, &most));
    if (op_given(c, 1))
        TRY(read_truth(&c->in[1], &going));
    TRY(value_new_scalar(PLUMB_BOOL, 1, &it->in[1]));
    for (int64_t i = 0; i < most && going; i++) {
        value_release(it->in);
        TRY(value_new_scalar(PLUMB_INT64, i, it->in));
        TRY(plumb_error_wrap(iterate(it), "iteration %" PRId64, i));
        TRY(read_truth(it->out, &going));
    }
    return finish(it, c->out);
}

/* `in` are the carried values, and then those that are scanned. */
static plumb_error *scan_new(op_call *c, const op_value *in, size_t inputs, int **axes,
                             int64_t *steps, iteration **out)
{
    size_t scanned = (size_t)op_int(c, "num_scan_inputs", 0);
    *steps = DIM_UNKNOWN;
    if (scanned < 1 || scanned > inputs)
        return error_invalid("'num_scan_inputs' must be from 1 to %zu", inputs);
    TRY(iteration_new(c, inputs, (iteration){.carried = inputs - scanned}, out));
    TRY(ARENA_NEW(c->scratch, *axes, inputs));
    for (size_t i = 0; i < inputs; i++) {
        bool carried = i < inputs - scanned;
        (*out)->in[i] = carried ? value_retain(&in[i]) : value_type(&in[i]);
        if (carried || in[i].rank < 0)
            continue;
        if (in[i].kind != VALUE_TENSOR)
            return error_invalid("only tensors can be scanned");
        TRY(op_axis(listed(c, "scan_input_axes", i - (inputs - scanned)), in[i].rank, &(*axes)[i]));
        TRY(op_unify("the lengths of the scanned inputs", steps, in[i].dims[(*axes)[i]]));
        drop_axis(&(*out)->in[i], (*axes)[i]);
    }
    return NULL;
}

static plumb_error *scan_shape_of(op_call *c, const op_value *in, size_t inputs)
{
    iteration *it;
    int64_t steps;
    int *axes;
    TRY(scan_new(c, in, inputs, &axes, &steps, &it));
    TRY(settle(it));
    return gathered_shapes(it, steps);
}

static plumb_error *scan(op_call *c, const op_value *in, size_t inputs, op_value *out)
{
    const char *directions = c->opset < 9 ? "directions" : "scan_input_directions";
    iteration *it;
    int64_t steps;
    int *axes;
    TRY(scan_new(c, in, inputs, &axes, &steps, &it));
    for (int64_t step = 0; step < steps; step++) {
        for (size_t i = it->carried; i < inputs; i++) {
            value_release(&it->in[i]);
            TRY(value_allocate(&it->in[i]));
            take_range(&in[i], axes[i],
                       (size_t)(listed(c, directions, i - it->carried) ? steps - 1 - step : step),
                       1, it->in[i].cells);
        }
        TRY(plumb_error_wrap(iterate(it), "iteration %" PRId64, step));
    }
    return finish(it, out);
}

static plumb_error *scan_shape(op_call *c)
{
    return scan_shape_of(c, c->in, c->inputs);
}

static plumb_error *scan_reference(op_call *c)
{
    return scan(c, c->in, c->inputs, c->out);
}

/* In opset 8 every value has a batch in front. Gives the types of one sample. */
static plumb_error *sample_types(op_call *c, int64_t *batch, op_value **out)
{
    *batch = DIM_UNKNOWN;
    if (op_given(c, 0))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the reference has no sequence lengths for opset 8's Scan");
    TRY(values_new(c->scratch, c->inputs, out));
    for (size_t i = 1; i < c->inputs; i++) {
        op_value *sample = &(*out)[i - 1];
        if (c->in[i].kind != VALUE_TENSOR || c->in[i].rank < 1)
            return error_invalid("input %zu must be a tensor with a batch axis", i);
        TRY(op_unify("the batches of its inputs", batch, c->in[i].dims[0]));
        *sample = value_type(&c->in[i]);
        drop_axis(sample, 0);
    }
    return NULL;
}

static plumb_error *batched_scan_shape(op_call *c)
{
    op_value *in;
    int64_t batch;
    int axis;
    TRY(sample_types(c, &batch, &in));
    TRY(scan_shape_of(c, in, c->inputs - 1));
    for (size_t i = 0; i < c->outputs; i++)
        if (c->out[i].rank >= 0)
            TRY(insert_axis(&c->out[i], 0, batch, &axis));
    return NULL;
}

static plumb_error *batched_scan_reference(op_call *c)
{
    op_value *in, *results, *column;
    int64_t batch;
    TRY(sample_types(c, &batch, &in));
    if (batch < 1 || batch > INT32_MAX)
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference cannot scan an empty batch");
    TRY(values_new(c->scratch, (size_t)batch * c->outputs, &results));
    TRY(ARENA_NEW(c->scratch, column, (size_t)batch));
    for (size_t b = 0; b < (size_t)batch; b++) {
        for (size_t i = 0; i + 1 < c->inputs; i++) {
            value_release(&in[i]);
            TRY(value_allocate(&in[i]));
            take_range(&c->in[i + 1], 0, b, 1, in[i].cells);
        }
        TRY(scan(c, in, c->inputs - 1, results + b * c->outputs));
    }
    for (size_t i = 0; i < c->outputs; i++) {
        for (size_t b = 0; b < (size_t)batch; b++)
            column[b] = results[b * c->outputs + i];
        TRY(join_values(column, (size_t)batch, 0, true, &c->out[i]));
    }
    return NULL;
}

static plumb_error *map_shape(op_call *c)
{
    iteration *it;
    TRY(iteration_new(c, c->inputs, (iteration){0}, &it));
    for (size_t i = 0; i < c->inputs; i++) {
        it->in[i] = value_type(&c->in[i]);
        it->in[i].kind = VALUE_TENSOR;
    }
    TRY(settle(it));
    for (size_t i = 0; i < c->outputs; i++) {
        op_value *out = &c->out[i];
        *out = value_type(&it->out[i]);
        out->kind = VALUE_SEQUENCE;
        /* A size that the body has only a symbol for may differ from element to element. */
        for (int axis = 0; axis < out->rank; axis++)
            out->dims[axis] = dim_known(out->dims[axis]) ? out->dims[axis] : DIM_UNKNOWN;
    }
    return NULL;
}

static plumb_error *map_reference(op_call *c)
{
    size_t count = c->in[0].list->count;
    iteration *it;
    TRY(iteration_new(c, c->inputs, (iteration){0}, &it));
    for (size_t k = 0; k < count; k++) {
        for (size_t i = 0; i < c->inputs; i++) {
            const value_items *list = c->in[i].kind == VALUE_SEQUENCE ? c->in[i].list : NULL;
            if (list && list->count != count)
                return error_invalid("its sequences have %zu and %zu elements", count, list->count);
            replace(&it->in[i], value_retain(list ? &list->items[k] : &c->in[i]));
        }
        TRY(plumb_error_wrap(iterate(it), "element %zu", k));
    }
    for (size_t i = 0; i < c->outputs; i++) {
        TRY(value_new_sequence(it->out[i].dtype, count, &c->out[i]));
        for (size_t k = 0; k < count; k++) {
            if (it->history[i].items[k].kind != VALUE_TENSOR)
                return error_invalid("its body must give tensors");
            c->out[i].list->items[k] = value_retain(&it->history[i].items[k]);
        }
    }
    return NULL;
}

enum { CONTROL = OP_WHOLE | OP_ANY_RANK };

const op_def control_rows[] = {
    {"If", 1, "b>_*", "else_branch:g! then_branch:g!", if_shape, if_reference, CONTROL},
    {"Loop", 1, "l?b?_?*>_*", "body:g!", loop_shape, loop_reference, CONTROL},
    {"Scan", 8, "l?_*>_*", "body:g! directions:I num_scan_inputs:i!", batched_scan_shape,
     batched_scan_reference, OP_WHOLE},
    {"Scan", 9, "_*>_*",
     "body:g! num_scan_inputs:i! scan_input_axes:I scan_input_directions:I scan_output_axes:I "
     "scan_output_directions:I",
     scan_shape, scan_reference, CONTROL},
    {"SequenceMap", 17, "S_?*>_*", "body:g!", map_shape, map_reference, CONTROL},
    {0},
};
