/* perf_analyzer's profile export: the times of every request, as JSON. */
#include <inttypes.h>
#include <math.h>
#include <time.h>

#include "base/process.h"
#include "base/writer.h"
#include "measure/bench.h"
#include "measure/tally.h"

/* As in perf_analyzer, a tensor is shown by its first element. */
static plumb_error *add_first_elements(buffer *out, const plumb_tensors *tensors)
{
    buffer_puts(out, "{");
    for (size_t i = 0; i < tensors->names.count; i++) {
        const plumb_tensor *value = tensors->values.items[i];
        const void *data;
        TRY(plumb_tensor_data(value, &data));
        buffer_puts(out, i ? "," : "");
        json_add_string(out, tensors->names.items[i]);
        buffer_puts(out, ":");
        const plumb_string *text = value->count && value->dtype == PLUMB_STRING ? data : NULL;
        if (text)
            json_add_bytes(out, (span){(const uint8_t *)text->data, MIN(text->size, 256)});
        else
            json_add_number(out, value->count && dtype_is_real(value->dtype)
                                     ? (double)element_get(value->dtype, data, 0)
                                     : NAN);
    }
    buffer_puts(out, "}");
    return NULL;
}

plumb_error *trace_add(trace *t, const workload *w, const plumb_point *point, const buffer *timings)
{
    const timing *all = (const timing *)timings->data;
    size_t count = timings->size / sizeof *all;
    buffer *out = &t->text;
    struct timespec wall;
    double began = INFINITY;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t shift = wall.tv_sec * 1000000000 + wall.tv_nsec - (int64_t)(clock_seconds() * 1e9);
    TRY(buffer_error(timings));
    buffer_printf(out, "%s{\"experiment\":{\"mode\":\"%s\",\"value\":",
                  out->size ? "," : "{\"experiments\":[",
                  point->concurrency ? "concurrency" : "request_rate");
    json_add_number(out, point->concurrency ? (double)point->concurrency : point->request_rate);
    buffer_puts(out, "},\"requests\":[");
    for (size_t i = 0; i < count; i++) {
        began = fmin(began, all[i].due);
        buffer_printf(out, "%s{\"timestamp\":%" PRId64 ",\"request_inputs\":", i ? ",\n" : "",
                      shift + (int64_t)(all[i].due * 1e9));
        TRY(add_first_elements(out, w->requests.inputs.items[all[i].step]));
        buffer_printf(out, ",\"response_timestamps\":[%" PRId64 "],\"response_outputs\":[{}]}",
                      shift + (int64_t)(all[i].done * 1e9));
    }
    began += point->warm_up_s;
    buffer_printf(out, "],\"window_boundaries\":[%" PRId64 ",%" PRId64 "]}",
                  shift + (int64_t)(began * 1e9),
                  shift + (int64_t)((began + point->seconds) * 1e9));
    return buffer_error(out);
}

plumb_error *trace_save(trace *t, const target *to, const char *path)
{
    buffer_printf(&t->text,
                  "],\"version\":\"" PLUMB_VERSION
                  "\",\"service_kind\":\"%s\",\"endpoint\":\"\"}\n",
                  to->via == VIA_CALL ? "triton_c_api" : "triton");
    TRY(buffer_error(&t->text));
    return file_save(path, t->text.data, t->text.size);
}
