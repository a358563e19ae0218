#include "engine/operand.h"

bool value_suits_device(const op_value *value)
{
    return value->kind == VALUE_TENSOR && !value->optional && value->rank >= 0 &&
           value->rank <= PLUMB_OPERAND_RANK && dtype_is_real(value->dtype) &&
           dtype_of(value->dtype)->bits >= 8;
}

bool value_has_elements(const op_value *value)
{
    bool has = value_suits_device(value) && value_has_shape(value);
    for (int axis = 0; has && axis < value->rank; axis++)
        has = value->dims[axis] > 0;
    return has;
}

plumb_operand operand_of(const op_value *value)
{
    plumb_operand operand = {value->dtype, value->rank};
    memcpy(operand.dims, value->dims, (size_t)value->rank * sizeof *operand.dims);
    operand_lay_out(&operand, PLUMB_LINEAR);
    return operand;
}

size_t operand_count(const plumb_operand *operand)
{
    size_t count = 1;
    for (int axis = 0; axis < operand->rank; axis++)
        count *= (size_t)operand->dims[axis];
    return count;
}

size_t operand_bytes(const plumb_operand *operand)
{
    return operand_count(operand) * (size_t)(dtype_of(operand->dtype)->bits / 8);
}

bool operand_reform(plumb_operand *operand, operand_form form)
{
    const plumb_operand was = *operand;
    if (was.rank + form.leading + form.trailing > PLUMB_OPERAND_RANK)
        return false;
    operand->rank += form.leading + form.trailing;
    for (int axis = 0; axis < operand->rank; axis++) {
        int from = axis - form.leading;
        if (form.swapped && from >= was.rank - 2)
            from = 2 * was.rank - 3 - from;
        bool kept = from >= 0 && from < was.rank;
        operand->dims[axis] = kept ? was.dims[from] : 1;
        operand->strides[axis] = kept ? was.strides[from] : 1;
    }
    return true;
}

static int block_of(plumb_layout layout)
{
    return layout == PLUMB_BLOCKED_8 ? 8 : layout == PLUMB_BLOCKED_16 ? 16 : 1;
}

bool operand_can_be_in(const plumb_operand *operand, plumb_layout layout)
{
    return layout == PLUMB_LINEAR || layout >= PLUMB_ROWS ||
           (operand->rank >= 3 && operand->dims[1] % block_of(layout) == 0);
}

void operand_lay_out(plumb_operand *operand, plumb_layout layout)
{
    int rank = operand->rank;
    int64_t stride = operand->block = block_of(layout);
    for (int place = rank - 1; place >= 0; place--) {
        int axis = place;
        if (layout == PLUMB_CHANNELS_LAST && place)
            axis = place == rank - 1 ? 1 : place + 1;
        if (layout == PLUMB_HEADS_INSIDE && (place == 1 || place == 2))
            axis = 3 - place;
        operand->strides[axis] = stride;
        stride *= MAX(operand->dims[axis] / (axis == 1 ? operand->block : 1), 1);
    }
}

bool operand_is_in(const plumb_operand *operand, plumb_layout layout)
{
    plumb_operand dense = *operand;
    operand_lay_out(&dense, layout);
    bool same = dense.block == operand->block;
    int first = layout == PLUMB_ROWS ? MAX(dense.rank - 1, 0) : 0;
    for (int axis = first; layout != PLUMB_STRIDED && axis < dense.rank; axis++)
        same &= dense.dims[axis] == 1 || dense.strides[axis] == operand->strides[axis];
    return same;
}

/* From the back, each run of old axes that lie densely within each other is dealt out anew. */
bool operand_reshape(const plumb_operand *from, plumb_operand *to)
{
    int old = from->rank;
    int64_t left = 1, stride = 1; /* Of the run at hand. */
    to->block = 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        while (left % to->dims[axis]) {
            if (from->dims[--old] == 1)
                continue;
            if (left > 1 && from->strides[old] != stride * left)
                return false;
            stride = left > 1 ? stride : from->strides[old];
            left *= from->dims[old];
        }
        to->strides[axis] = stride;
        stride *= to->dims[axis];
        left /= to->dims[axis];
    }
    return from->block == 1;
}

const char *layout_name(plumb_layout layout)
{
    static const char *const names[] = {"linear", "channels last", "blocked by 8", "blocked by 16",
                                        "heads inside"};
    return names[layout < PLUMB_ROWS ? layout : PLUMB_LINEAR];
}
