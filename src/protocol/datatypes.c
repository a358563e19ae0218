/* The protocol's names and numbers for data types. */
#include <string.h>

#include "base/ascii.h"
#include "protocol/messages.h"

/* In the order of config_type_names. */
static const plumb_dtype datatypes[] = {PLUMB_UNDEFINED, PLUMB_BOOL,   PLUMB_UINT8,   PLUMB_UINT16,
                                        PLUMB_UINT32,    PLUMB_UINT64, PLUMB_INT8,    PLUMB_INT16,
                                        PLUMB_INT32,     PLUMB_INT64,  PLUMB_FLOAT16, PLUMB_FLOAT32,
                                        PLUMB_FLOAT64,   PLUMB_STRING, PLUMB_BFLOAT16};

int64_t datatype_number(plumb_dtype dtype)
{
    size_t number = COUNT_OF(datatypes) - 1;
    while (number && datatypes[number] != dtype)
        number--;
    return (int64_t)number;
}

plumb_dtype datatype_of_number(int64_t number)
{
    return datatypes[(uint64_t)number < COUNT_OF(datatypes) ? number : 0];
}

const char *datatype_name(plumb_dtype dtype)
{
    return dtype == PLUMB_STRING ? "BYTES"
                                 : config_type_names[datatype_number(dtype)] + strlen("TYPE_");
}

plumb_dtype datatype_of_name(const char *name)
{
    size_t number = COUNT_OF(datatypes) - 1;
    while (number && ascii_strcasecmp(datatype_name(datatypes[number]), name) != 0)
        number--;
    return datatypes[number];
}
