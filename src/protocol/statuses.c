/* Errors as the statuses of HTTP and gRPC, and back. */
#include "protocol/messages.h"

/* The first row that fits counts, and the last is for all the rest. */
static const struct {
    plumb_code code;
    int http, grpc;
} statuses[] = {
    {PLUMB_INVALID, 400, 3},   {PLUMB_NOT_FOUND, 404, 5},    {PLUMB_EXISTS, 400, 6},
    {PLUMB_TOO_LARGE, 400, 8}, {PLUMB_UNSUPPORTED, 501, 12}, {PLUMB_DENIED, 401, 16},
    {PLUMB_BUSY, 503, 14},     {PLUMB_NO_MEMORY, 503, 14},   {PLUMB_TIMED_OUT, 503, 4},
    {PLUMB_STOPPED, 400, 1},   {PLUMB_RUNTIME, 500, 13},
};

static size_t row_of(const plumb_error *err)
{
    size_t row = 0;
    while (row + 1 < COUNT_OF(statuses) && statuses[row].code != plumb_error_code(err))
        row++;
    return row;
}

int http_status_of(const plumb_error *err)
{
    return err ? statuses[row_of(err)].http : 200;
}

int grpc_status_of(const plumb_error *err)
{
    return err ? statuses[row_of(err)].grpc : 0;
}

plumb_code code_of_status(int status, bool grpc)
{
    size_t row = 0;
    while (row + 1 < COUNT_OF(statuses) &&
           (grpc ? statuses[row].grpc : statuses[row].http) != status)
        row++;
    return statuses[row].code;
}
