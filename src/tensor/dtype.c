#include "tensor/dtype.h"

#include "base/ascii.h"
#include "base/buffer.h"

static const dtype_info table[DTYPE_COUNT] = {
    [PLUMB_UNDEFINED] = {"undefined"},
    [PLUMB_FLOAT32] = {"float32", KIND_FLOAT, 32, "f4", "F32", 23, 127},
    [PLUMB_UINT8] = {"uint8", KIND_UNSIGNED, 8, "u1", "U8"},
    [PLUMB_INT8] = {"int8", KIND_SIGNED, 8, "i1", "I8"},
    [PLUMB_UINT16] = {"uint16", KIND_UNSIGNED, 16, "u2", "U16"},
    [PLUMB_INT16] = {"int16", KIND_SIGNED, 16, "i2", "I16"},
    [PLUMB_INT32] = {"int32", KIND_SIGNED, 32, "i4", "I32"},
    [PLUMB_INT64] = {"int64", KIND_SIGNED, 64, "i8", "I64"},
    [PLUMB_STRING] = {"string", KIND_STRING, 8 * sizeof(plumb_string), "U"},
    [PLUMB_BOOL] = {"bool", KIND_BOOL, 8, "b1", "BOOL"},
    [PLUMB_FLOAT16] = {"float16", KIND_FLOAT, 16, "f2", "F16", 10, 15},
    [PLUMB_FLOAT64] = {"float64", KIND_FLOAT, 64, "f8", "F64", 52, 1023},
    [PLUMB_UINT32] = {"uint32", KIND_UNSIGNED, 32, "u4", "U32"},
    [PLUMB_UINT64] = {"uint64", KIND_UNSIGNED, 64, "u8", "U64"},
    [PLUMB_COMPLEX64] = {"complex64", KIND_COMPLEX, 64, "c8", "C64"},
    [PLUMB_COMPLEX128] = {"complex128", KIND_COMPLEX, 128, "c16"},
    [PLUMB_BFLOAT16] = {"bfloat16", KIND_FLOAT, 16, NULL, "BF16", 7, 127},
    [PLUMB_FLOAT8E4M3FN] = {"float8e4m3fn", KIND_FLOAT, 8, NULL, "F8_E4M3", 3, 7, FLOAT_FN},
    [PLUMB_FLOAT8E4M3FNUZ] = {"float8e4m3fnuz", KIND_FLOAT, 8, NULL, "F8_E4M3FNUZ", 3, 8,
                              FLOAT_FNUZ},
    [PLUMB_FLOAT8E5M2] = {"float8e5m2", KIND_FLOAT, 8, NULL, "F8_E5M2", 2, 15},
    [PLUMB_FLOAT8E5M2FNUZ] = {"float8e5m2fnuz", KIND_FLOAT, 8, NULL, "F8_E5M2FNUZ", 2, 16,
                              FLOAT_FNUZ},
    [PLUMB_UINT4] = {"uint4", KIND_UNSIGNED, 4},
    [PLUMB_INT4] = {"int4", KIND_SIGNED, 4},
    [PLUMB_FLOAT4E2M1] = {"float4e2m1", KIND_FLOAT, 4, NULL, "F4", 1, 1, FLOAT_FINITE},
    [PLUMB_FLOAT8E8M0] = {"float8e8m0", KIND_FLOAT, 8, NULL, "F8_E8M0", 0, 127, FLOAT_POWER},
    [PLUMB_UINT2] = {"uint2", KIND_UNSIGNED, 2},
    [PLUMB_INT2] = {"int2", KIND_SIGNED, 2},
};

const dtype_info *dtype_of(plumb_dtype dtype)
{
    return &table[(unsigned)dtype < DTYPE_COUNT ? dtype : PLUMB_UNDEFINED];
}

const char *plumb_dtype_name(plumb_dtype dtype)
{
    return dtype_of(dtype)->name;
}

plumb_error *plumb_dtype_parse(const char *name, plumb_dtype *out)
{
    const char *wanted = ascii_strcasecmp(name, "float4") == 0 ? "float4e2m1" : name;
    for (int i = 1; i < DTYPE_COUNT; i++) {
        if (ascii_strcasecmp(wanted, table[i].name) == 0) {
            *out = (plumb_dtype)i;
            return NULL;
        }
    }
    buffer valid = {0};
    for (int i = 1; i < DTYPE_COUNT; i++)
        buffer_printf(&valid, "%s%s", i > 1 ? ", " : "", table[i].name);
    plumb_error *err =
        error_invalid("there is no type named '%s'; the types are %s", name, buffer_text(&valid));
    buffer_free(&valid);
    return err;
}

bool dtype_is_real(plumb_dtype dtype)
{
    return dtype_of(dtype)->kind != KIND_STRING && dtype_of(dtype)->kind != KIND_COMPLEX;
}

bool dtype_is_integer(plumb_dtype dtype)
{
    return dtype_of(dtype)->kind == KIND_SIGNED || dtype_of(dtype)->kind == KIND_UNSIGNED;
}

bool dtype_fits_float32(plumb_dtype dtype)
{
    return dtype_of(dtype)->kind == KIND_FLOAT && dtype_of(dtype)->bits <= 32;
}

plumb_dtype dtype_for_numpy(plumb_dtype dtype)
{
    const dtype_info *type = dtype_of(dtype);
    if (type->numpy)
        return dtype;
    if (type->kind == KIND_FLOAT)
        return PLUMB_FLOAT32;
    return type->kind == KIND_SIGNED ? PLUMB_INT8 : PLUMB_UINT8;
}
