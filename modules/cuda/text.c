/* Writing the definitions that make a kernel's source one layer's. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu.h"

void text_add(text *t, const char *format, ...)
{
    char *part = NULL, *grown = NULL;
    va_list args;
    va_start(args, format);
    int size = vasprintf(&part, format, args);
    va_end(args);
    if (size >= 0 && (grown = realloc(t->data, t->size + (size_t)size + 1))) {
        memcpy(grown + t->size, part, (size_t)size + 1);
        t->data = grown;
        t->size += (size_t)size;
    }
    t->failed |= !grown;
    if (size >= 0)
        free(part);
}

void text_define(text *t, const char *name, int64_t value)
{
    text_add(t, "#define %s %lld\n", name, (long long)value);
}

const char *type_name(plumb_dtype dtype)
{
    static const char *const names[] = {
        [PLUMB_FLOAT32] = "f32", [PLUMB_FLOAT16] = "f16",       [PLUMB_BFLOAT16] = "bf16",
        [PLUMB_FLOAT64] = "f64", [PLUMB_FLOAT8E4M3FN] = "e4m3", [PLUMB_FLOAT8E5M2] = "e5m2",
        [PLUMB_BOOL] = "flag",   [PLUMB_INT8] = "i8",           [PLUMB_UINT8] = "u8",
        [PLUMB_INT16] = "i16",   [PLUMB_UINT16] = "u16",        [PLUMB_INT32] = "i32",
        [PLUMB_UINT32] = "u32",  [PLUMB_INT64] = "i64",         [PLUMB_UINT64] = "u64"};
    return (size_t)dtype < COUNT_OF(names) && names[dtype] ? names[dtype] : "";
}

void text_define_type(text *t, const char *name, plumb_dtype dtype)
{
    text_add(t, "#include \"types.cuh\"\ntypedef %s %s;\n", type_name(dtype), name);
}
