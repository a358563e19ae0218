/* Strides and layouts. */
#ifndef ENGINE_OPERAND_H
#define ENGINE_OPERAND_H

#include "ops/value.h"
#include "plumb/device.h"

/* How a layer sees a tensor: with the last two axes swapped, or with axes of size 1 added. */
typedef struct {
    bool swapped;
    int leading, trailing;
} operand_form;

/* The two that GPUs compute with. */
static inline bool dtype_is_float8(plumb_dtype dtype)
{
    return dtype == PLUMB_FLOAT8E4M3FN || dtype == PLUMB_FLOAT8E5M2;
}

/* Whether a device could hold it, given its sizes. */
bool value_suits_device(const op_value *value);
/* The same, and its sizes are known and none is 0. */
bool value_has_elements(const op_value *value);
/* Linear. The value suits a device. */
plumb_operand operand_of(const op_value *value);
size_t operand_count(const plumb_operand *operand);
/* Of a dense one. */
size_t operand_bytes(const plumb_operand *operand);
/* False if the rank grows past the limit. */
bool operand_reform(plumb_operand *operand, operand_form form);

/* Gives it that layout's dense strides. Those that are only for inputs count as linear. */
void operand_lay_out(plumb_operand *operand, plumb_layout layout);
/* Whether its elements lie as the layout asks. */
bool operand_is_in(const plumb_operand *operand, plumb_layout layout);
/* Whether the layout can be had for its rank and channels. */
bool operand_can_be_in(const plumb_operand *operand, plumb_layout layout);
/* The same elements in another shape, if strides can say that. */
bool operand_reshape(const plumb_operand *from, plumb_operand *to);
const char *layout_name(plumb_layout layout);

#endif
