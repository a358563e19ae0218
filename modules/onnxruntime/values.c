/* Between ONNX Runtime's values and Plumb's views. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ort.h"

/* Its numbers are ONNX's, but for the last three, which it added in another order. */
static const plumb_dtype late_types[] = {PLUMB_UINT2, PLUMB_INT2, PLUMB_FLOAT8E8M0};
enum { FIRST_LATE_TYPE = PLUMB_FLOAT4E2M1 + 1, LATE_TYPES = 3 };

static ONNXTensorElementDataType type_to_ort(plumb_dtype dtype)
{
    for (int i = 0; i < LATE_TYPES; i++)
        if (late_types[i] == dtype)
            return (ONNXTensorElementDataType)(FIRST_LATE_TYPE + i);
    return (ONNXTensorElementDataType)dtype;
}

static plumb_dtype type_from_ort(ONNXTensorElementDataType type)
{
    unsigned late = (unsigned)type - FIRST_LATE_TYPE;
    return late < LATE_TYPES ? late_types[late] : (plumb_dtype)type;
}

/* Version 1.26 reports the late types by its own numbers, yet makes tensors by ONNX's. */
static bool creates_by_onnx_numbers(const ort_runtime *runtime)
{
    OrtValue *probe = NULL;
    OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    OrtStatus *status = runtime->api->CreateTensorAsOrtValue(
        runtime->allocator, NULL, 0, (ONNXTensorElementDataType)PLUMB_UINT2, &probe);
    if (!status && !(status = runtime->api->GetTensorTypeAndShape(probe, &info)))
        status = runtime->api->GetTensorElementType(info, &type);
    runtime->api->ReleaseStatus(status);
    runtime->api->ReleaseTensorTypeAndShapeInfo(info);
    runtime->api->ReleaseValue(probe);
    return type_from_ort(type) == PLUMB_UINT2;
}

plumb_error *ort_value_new(const ort_runtime *runtime, const plumb_view *view, OrtValue **out)
{
    const plumb_string *strings = view->data;
    size_t count = view_count(view);
    ONNXTensorElementDataType type = type_to_ort(view->dtype);
    if ((int)view->dtype >= FIRST_LATE_TYPE && creates_by_onnx_numbers(runtime))
        type = (ONNXTensorElementDataType)view->dtype;
    /* The size is only checked to be enough, and no element is wider than 16 bytes. */
    if (view->dtype != PLUMB_STRING)
        return ORT(runtime, CreateTensorWithDataAsOrtValue, runtime->memory, (void *)view->data,
                   16 * count, view->dims, (size_t)view->rank, type, out);
    TRY(ORT(runtime, CreateTensorAsOrtValue, runtime->allocator, view->dims, (size_t)view->rank,
            ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, out));
    for (size_t i = 0; i < count; i++) {
        char *room;
        TRY(ORT(runtime, GetResizedStringTensorElementBuffer, *out, i, strings[i].size, &room));
        memcpy(room, strings[i].data, strings[i].size);
    }
    return NULL;
}

static plumb_error *emit_strings(const ort_runtime *runtime, OrtValue *value, size_t count,
                                 plumb_view *view, plumb_sink *sink)
{
    size_t size = 0;
    TRY(ORT(runtime, GetStringTensorDataLength, value, &size));
    char *text = malloc(size + 1);
    size_t *starts = calloc(count + 1, sizeof *starts);
    plumb_string *strings = calloc(count + 1, sizeof *strings);
    plumb_error *err;
    if (!text || !starts || !strings) {
        err = host_no_memory(runtime->host);
    } else if (!(err = ORT(runtime, GetStringTensorContent, value, text, size, starts, count))) {
        starts[count] = size;
        for (size_t i = 0; i < count; i++)
            strings[i] = (plumb_string){text + starts[i], starts[i + 1] - starts[i]};
        view->data = strings;
        err = sink->emit(sink, view);
        view->data = NULL;
    }
    free(text);
    free(starts);
    free(strings);
    return err;
}

static plumb_error *emit_tensor(const ort_runtime *runtime, const char *name, OrtValue *value,
                                const OrtTensorTypeAndShapeInfo *info, plumb_sink *sink)
{
    ONNXTensorElementDataType type;
    int64_t dims[PLUMB_MAX_RANK];
    size_t rank, count;
    void *data;
    TRY(ORT(runtime, GetTensorElementType, info, &type));
    TRY(ORT(runtime, GetDimensionsCount, info, &rank));
    TRY(ORT(runtime, GetTensorShapeElementCount, info, &count));
    if (rank > PLUMB_MAX_RANK)
        return rank_error(runtime->host, name, rank);
    TRY(ORT(runtime, GetDimensions, info, dims, rank));
    plumb_view view = {name, type_from_ort(type), (int)rank, dims};
    if (view.dtype == PLUMB_STRING)
        return emit_strings(runtime, value, count, &view, sink);
    TRY(ORT(runtime, GetTensorMutableData, value, &data));
    view.data = data;
    return sink->emit(sink, &view);
}

/* A map's two parts are its keys and its values. A missing optional is a sequence of none. */
static plumb_error *emit_parts(const ort_runtime *runtime, const char *name, OrtValue *value,
                               bool is_map, size_t count, plumb_sink *sink)
{
    size_t room = strlen(name) + 32;
    char *part_name = malloc(room);
    plumb_error *err = NULL;
    if (!part_name)
        return host_no_memory(runtime->host);
    for (size_t i = 0; i < count && !err; i++) {
        OrtValue *part = NULL;
        if (is_map)
            snprintf(part_name, room, "%s.%s", name, i ? "values" : "keys");
        else
            snprintf(part_name, room, "%s[%zu]", name, i);
        if (!(err = ORT(runtime, GetValue, value, (int)i, runtime->allocator, &part)))
            err = ort_value_emit(runtime, part_name, part, sink);
        runtime->api->ReleaseValue(part);
    }
    snprintf(part_name, room, "%s.length", name);
    if (!err && !is_map)
        err = sink->emit(
            sink, &(plumb_view){part_name, PLUMB_INT64, 0, NULL, &(int64_t){(int64_t)count}});
    free(part_name);
    return err;
}

plumb_error *ort_value_emit(const ort_runtime *runtime, const char *name, OrtValue *value,
                            plumb_sink *sink)
{
    OrtTensorTypeAndShapeInfo *info;
    ONNXType type;
    size_t count;
    int present = 0;
    if (value)
        TRY(ORT(runtime, HasValue, value, &present));
    if (!present)
        return emit_parts(runtime, name, value, false, 0, sink);
    TRY(ORT(runtime, GetValueType, value, &type));
    if (type == ONNX_TYPE_SEQUENCE || type == ONNX_TYPE_MAP) {
        TRY(ORT(runtime, GetValueCount, value, &count));
        return emit_parts(runtime, name, value, type == ONNX_TYPE_MAP, count, sink);
    }
    if (type != ONNX_TYPE_TENSOR)
        return runtime->host->error(PLUMB_UNSUPPORTED,
                                    "'%s' is sparse or opaque, and cannot be an output; leave it "
                                    "out with --onnx-exclude-outputs",
                                    name);
    TRY(ORT(runtime, GetTensorTypeAndShape, value, &info));
    plumb_error *err = emit_tensor(runtime, name, value, info, sink);
    runtime->api->ReleaseTensorTypeAndShapeInfo(info);
    return err;
}
