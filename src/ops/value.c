#include "ops/value.h"

#include <math.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "tensor/transform.h"

enum { CELLS_A_TASK = 32768, LONGEST_SEQUENCE = 1 << 20 };

op_value value_retain(const op_value *value)
{
    blob_retain(value->owner);
    plumb_tensor_retain(value->stored);
    if (value->list)
        value->list->references++;
    return *value;
}

op_value value_type(const op_value *value)
{
    op_value type = {value->kind, value->optional, false, value->dtype, value->rank};
    memcpy(type.dims, value->dims, sizeof type.dims);
    return type;
}

static void list_free(value_items *list)
{
    if (!list || --list->references > 0)
        return;
    list_free(list->holder);
    values_release(list->own, list->used);
    memory_free(list);
}

void value_release(op_value *value)
{
    blob_free(value->owner);
    plumb_tensor_free(value->stored);
    list_free(value->list);
    value->cells = NULL;
    value->owner = NULL;
    value->stored = NULL;
    value->list = NULL;
    value->symbolic = false;
}

void values_release(op_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        value_release(&values[i]);
}

static void release_items(void *list)
{
    values_release(((value_items *)list)->own, ((value_items *)list)->count);
}

plumb_error *values_new(arena *pool, size_t count, op_value **out)
{
    value_items *list = arena_array(pool, 1, sizeof *list + count * sizeof **out);
    if (!list)
        return error_no_memory();
    list->count = count;
    *out = list->own;
    return arena_own(pool, release_items, list);
}

op_value value_unknown(void)
{
    return (op_value){VALUE_UNKNOWN, .rank = -1};
}

op_value value_union(const op_value *a, const op_value *b)
{
    op_value both = value_type(a->kind == VALUE_UNKNOWN || a->kind == VALUE_EMPTY ? b : a);
    both.optional = a->optional || b->optional;
    both.dtype = a->dtype ? a->dtype : b->dtype;
    both.rank = a->rank == b->rank ? a->rank : -1;
    for (int i = 0; i < both.rank; i++)
        both.dims[i] = a->dims[i] == b->dims[i] ? a->dims[i] : DIM_UNKNOWN;
    return both;
}

bool value_has_shape(const op_value *value)
{
    bool known = value->rank >= 0;
    for (int i = 0; i < value->rank; i++)
        known &= dim_known(value->dims[i]);
    return known;
}

bool value_is_constant(const op_value *value)
{
    return !value->symbolic &&
           (value->cells || value->stored || value->list || value->kind == VALUE_EMPTY);
}

bool value_is_float(const op_value *value)
{
    return dtype_of(value->dtype)->kind == KIND_FLOAT;
}

plumb_error *value_allocate(op_value *value)
{
    size_t size;
    TRY(shape_measure(PLUMB_INT64, value->rank, value->dims, &value->count, &size));
    if (dtype_of(value->dtype)->kind == KIND_COMPLEX)
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference has no complex numbers");
    if (memory_lacks(size))
        return plumb_error_new(PLUMB_NO_MEMORY,
                               "a tensor of %zu elements needs %.1f GB, and the machine has %.1f "
                               "GB free; check the shapes that the node is given",
                               value->count, (double)size / 1e9, (double)memory_available() / 1e9);
    TRY(blob_new(size, &value->owner));
    value->cells = (op_cell *)value->owner->data;
    return NULL;
}

plumb_error *value_new_scalar(plumb_dtype dtype, int64_t integer, op_value *out)
{
    *out = (op_value){VALUE_TENSOR, .dtype = dtype};
    TRY(value_allocate(out));
    out->i64[0] = integer;
    return NULL;
}

static plumb_error *sequence_with_room(plumb_dtype dtype, size_t count, size_t room, op_value *out)
{
    *out = (op_value){VALUE_SEQUENCE, .dtype = dtype, .rank = -1};
    if (count > LONGEST_SEQUENCE)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "a sequence of %zu elements is past the limit of %d", count,
                               LONGEST_SEQUENCE);
    value_items *list = out->list = memory_zeroed(1, sizeof *list + room * sizeof *out);
    if (!list)
        return error_no_memory();
    *list = (value_items){1, NULL, count, list->own, NULL, MIN(count, room), room};
    return NULL;
}

plumb_error *value_new_sequence(plumb_dtype dtype, size_t count, op_value *out)
{
    return sequence_with_room(dtype, count, count, out);
}

plumb_error *value_append(const op_value *sequence, const op_value *element, op_value *out)
{
    value_items *old = sequence->list, *holder = old->holder ? old->holder : old;
    size_t count = old->count, used = count;
    TRY(sequence_with_room(element->dtype, count + 1, 0, out));
    if (count < holder->room && atomic_compare_exchange_strong(&holder->used, &used, count + 1)) {
        holder->references++;
        out->list->holder = holder;
        out->list->items = holder->own;
    } else {
        value_release(out);
        TRY(sequence_with_room(element->dtype, count + 1, count + count / 2 + 1, out));
        for (size_t i = 0; i < count; i++)
            out->list->items[i] = value_retain(&old->items[i]);
    }
    out->list->items[count] = value_retain(element);
    return NULL;
}

void value_read(const op_value *value, size_t start, size_t count, op_cell *out)
{
    if (!count)
        return;
    if (value->cells) {
        memcpy(out, value->cells + start, count * sizeof *out);
        return;
    }
    plumb_dtype dtype = value->stored->dtype;
    size_t bits = (size_t)dtype_of(dtype)->bits;
    const uint8_t *bytes = tensor_plain_bytes(value->stored);
    if (dtype == PLUMB_STRING) {
        for (size_t i = 0; i < count; i++)
            out[i].text = (const plumb_string *)bytes + start + i;
    } else if (value_is_float(value) && bits >= 8) {
        elements_to_double(dtype, bytes + start * bits / 8, count, &out->real);
    } else if (value_is_float(value)) {
        for (size_t i = 0; i < count; i++)
            out[i].real = (double)element_get(dtype, bytes, start + i);
    } else if (bits == 64) {
        memcpy(out, bytes + start * sizeof *out, count * sizeof *out);
    } else if (dtype == PLUMB_INT8 || dtype == PLUMB_UINT8) {
        for (size_t i = 0; i < count; i++)
            out[i].integer =
                bytes[start + i] - (dtype == PLUMB_INT8 && bytes[start + i] > 127) * 256;
    } else {
        for (size_t i = 0; i < count; i++)
            out[i].integer = (int64_t)element_get(dtype, bytes, start + i);
    }
}

typedef struct {
    const op_value *value;
    plumb_dtype dtype;
    void *out;
} cell_job;

static void for_cells(const cell_job *job, void (*body)(void *, size_t, int))
{
    parallel_for((job->value->count + CELLS_A_TASK - 1) / CELLS_A_TASK, body, (void *)job);
}

static size_t cells_in(const cell_job *job, size_t task)
{
    return MIN(job->value->count - task * CELLS_A_TASK, CELLS_A_TASK);
}

static void widen_part(void *context, size_t task, int thread)
{
    const cell_job *job = context;
    (void)thread;
    value_read(job->value, task * CELLS_A_TASK, cells_in(job, task),
               (op_cell *)job->out + task * CELLS_A_TASK);
}

plumb_error *value_widen(op_value *value)
{
    op_value stored = *value;
    if (value->cells || !value->stored)
        return NULL;
    TRY(value_allocate(value));
    for_cells(&(cell_job){&stored, .out = value->cells}, widen_part);
    return NULL;
}

static void round_part(void *context, size_t task, int thread)
{
    const cell_job *job = context;
    const dtype_info *type = dtype_of(job->dtype);
    size_t start = task * CELLS_A_TASK, count = cells_in(job, task);
    (void)thread;
    if (type->kind == KIND_FLOAT) {
        doubles_round(job->dtype, job->value->f64 + start, count);
        return;
    }
    uint64_t mask = UINT64_MAX >> (64 - type->bits);
    uint64_t sign = type->kind == KIND_SIGNED ? mask / 2 + 1 : 0;
    for (int64_t *at = job->value->i64 + start, *end = at + count; at < end; at++)
        *at = (int64_t)((((uint64_t)*at & mask) ^ sign) - sign);
}

void value_round(op_value *value)
{
    if (value->cells && dtype_of(value->dtype)->bits < 64 && value->dtype != PLUMB_BOOL)
        for_cells(&(cell_job){value, value->dtype}, round_part);
}

double value_real(const op_value *value, size_t index)
{
    if (value_is_float(value))
        return value->f64[index];
    return value->dtype == PLUMB_UINT64 ? (double)(uint64_t)value->i64[index]
                                        : (double)value->i64[index];
}

int64_t value_integer(const op_value *value, size_t index)
{
    if (!value_is_float(value))
        return value->i64[index];
    double real = value->f64[index];
    if (!(fabs(real) < 0x1p63))
        return real > 0 ? INT64_MAX : INT64_MIN;
    return (int64_t)real;
}

plumb_string cell_text(op_cell cell)
{
    return cell.text && cell.text->size ? *cell.text : (plumb_string){"", 0};
}

static plumb_error *plain_tensor(const plumb_tensor *tensor, plumb_tensor **out)
{
    const void *data;
    if (!tensor->source.codec) {
        *out = plumb_tensor_retain(tensor);
        return NULL;
    }
    TRY(plumb_tensor_data(tensor, &data));
    tensor_source source = {tensor->copy ? tensor->copy : tensor->source.owner,
                            {data, tensor->size}};
    return tensor_view(tensor->dtype, tensor->rank, tensor->dims, &source, out);
}

plumb_error *value_from_tensor(const plumb_tensor *tensor, op_value *out)
{
    *out = (op_value){VALUE_TENSOR, .dtype = tensor->dtype, .rank = -1};
    if (tensor->rank > OP_MAX_RANK)
        return plumb_error_new(PLUMB_UNSUPPORTED, "a rank of %d is past the operators' limit of %d",
                               tensor->rank, OP_MAX_RANK);
    out->rank = tensor->rank;
    out->count = tensor->count;
    memcpy(out->dims, tensor->dims, (size_t)tensor->rank * sizeof *out->dims);
    TRY(plain_tensor(tensor, &out->stored));
    bool widens = tensor->count <= OP_SMALL && dtype_of(tensor->dtype)->kind != KIND_COMPLEX;
    plumb_error *err = widens ? value_widen(out) : NULL;
    if (err)
        value_release(out);
    return err;
}

static void narrow_part(void *context, size_t task, int thread)
{
    const cell_job *job = context;
    size_t start = task * CELLS_A_TASK, count = cells_in(job, task);
    size_t bits = (size_t)dtype_of(job->dtype)->bits;
    uint8_t *bytes = (uint8_t *)job->out + start * bits / 8;
    (void)thread;
    if (value_is_float(job->value)) {
        elements_from_double(job->dtype, job->value->f64 + start, count, bytes);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (bits >= 8)
            memcpy(bytes + i * bits / 8, job->value->i64 + start + i, bits / 8);
        else
            element_set(job->dtype, bytes, i, job->value->i64[start + i]);
    }
}

static plumb_error *strings_to_tensor(const op_value *value, plumb_tensor **out)
{
    plumb_string *strings = memory_zeroed(value->count, sizeof *strings);
    if (!strings)
        return error_no_memory();
    for (size_t i = 0; i < value->count; i++)
        strings[i] = cell_text(value->cells[i]);
    plumb_error *err = plumb_tensor_new(PLUMB_STRING, value->rank, value->dims, strings, out);
    memory_free(strings);
    return err;
}

plumb_error *value_to_tensor(const op_value *value, plumb_dtype dtype, plumb_tensor **out)
{
    uint8_t *data;
    if (value->stored && value->stored->dtype == dtype)
        return tensor_reshape(value->stored, value->rank, value->dims, out);
    op_value wide = value_retain(value);
    plumb_error *err = value_widen(&wide);
    if (!err && dtype == PLUMB_STRING)
        err = strings_to_tensor(&wide, out);
    else if (!err && !(err = tensor_alloc(dtype, value->rank, value->dims, out, &data)))
        for_cells(&(cell_job){&wide, dtype, data}, narrow_part);
    value_release(&wide);
    return err;
}

plumb_error *value_narrow(op_value *value)
{
    plumb_tensor *tensor;
    TRY(value_to_tensor(value, value->dtype, &tensor));
    value_release(value);
    value->stored = tensor;
    return NULL;
}

op_value value_from_type(dim_table *table, const onnx_type *type)
{
    bool in_sequence;
    const onnx_tensor_type *element = onnx_element_type(type, &in_sequence);
    if (!element)
        return value_unknown();
    plumb_dtype dtype = onnx_dtype(element->dtype);
    op_value value = {in_sequence ? VALUE_SEQUENCE : VALUE_TENSOR, type->optional != NULL, false,
                      dtype_of(dtype)->kind ? dtype : PLUMB_UNDEFINED, -1};
    if (element->shape && element->shape->dims.count <= OP_MAX_RANK)
        value.rank = (int)element->shape->dims.count;
    for (int axis = 0; axis < value.rank; axis++) {
        const onnx_dim *dim = element->shape->dims.items[axis];
        if (onnx_dim_size(dim) >= 0)
            value.dims[axis] = onnx_dim_size(dim);
        else if (!table || in_sequence) /* A sequence's elements need not agree. */
            value.dims[axis] = DIM_UNKNOWN;
        else
            value.dims[axis] =
                onnx_dim_symbol(dim) ? dim_symbol(table, dim->symbol) : dim_fresh(table);
    }
    return value;
}

void value_describe(buffer *out, const dim_table *table, const op_value *value)
{
    if (value->kind != VALUE_TENSOR && value->kind != VALUE_SEQUENCE) {
        buffer_puts(out, value->kind == VALUE_UNKNOWN ? "unknown" : "no tensor");
        return;
    }
    buffer_printf(out, "%s%s", value->kind == VALUE_SEQUENCE ? "a sequence of " : "",
                  plumb_dtype_name(value->dtype));
    if (value->rank >= 0) {
        buffer_puts(out, " ");
        dims_text(out, table, value->rank, value->dims);
    }
}
