/* Tensors, and ordered sets of named tensors. */
#ifndef PLUMB_TENSOR_H
#define PLUMB_TENSOR_H

#include "plumb/core.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PLUMB_MAX_RANK 64

/* The numbers are ONNX's. Types narrower than a byte are packed, lowest bits first. */
typedef enum {
    PLUMB_UNDEFINED = 0,
    PLUMB_FLOAT32,
    PLUMB_UINT8,
    PLUMB_INT8,
    PLUMB_UINT16,
    PLUMB_INT16,
    PLUMB_INT32,
    PLUMB_INT64,
    PLUMB_STRING,
    PLUMB_BOOL,
    PLUMB_FLOAT16,
    PLUMB_FLOAT64,
    PLUMB_UINT32,
    PLUMB_UINT64,
    PLUMB_COMPLEX64,
    PLUMB_COMPLEX128,
    PLUMB_BFLOAT16,
    PLUMB_FLOAT8E4M3FN,
    PLUMB_FLOAT8E4M3FNUZ,
    PLUMB_FLOAT8E5M2,
    PLUMB_FLOAT8E5M2FNUZ,
    PLUMB_UINT4,
    PLUMB_INT4,
    PLUMB_FLOAT4E2M1,
    PLUMB_FLOAT8E8M0,
    PLUMB_UINT2,
    PLUMB_INT2,
} plumb_dtype;

/* An element of a PLUMB_STRING tensor. It need not end in a zero byte. */
typedef struct {
    const char *data;
    size_t size;
} plumb_string;

/* "float32" and so on; "undefined" for a number that is no type. */
PLUMB_API const char *plumb_dtype_name(plumb_dtype dtype);
/* Ignores letter case. The error lists the valid names. */
PLUMB_API plumb_error *plumb_dtype_parse(const char *name, plumb_dtype *out);

/* Row-major and immutable, so any number of threads may read one. Counted by reference. */
typedef struct plumb_tensor plumb_tensor;

/* Copies `data`, and for strings what it points to. The caller owns *out. */
PLUMB_API plumb_error *plumb_tensor_new(plumb_dtype dtype, int rank, const int64_t *dims,
                                        const void *data, plumb_tensor **out);
/* The same for numbers, without a copy. They must not change until `release(owner)` is called, on
 * whichever thread frees the last tensor that shares them, or at once on failure. */
PLUMB_API plumb_error *plumb_tensor_wrap(plumb_dtype dtype, int rank, const int64_t *dims,
                                         const void *data, plumb_release *release, void *owner,
                                         plumb_tensor **out);
/* Returns one more reference, which keeps the tensor alive past whatever lent it. */
PLUMB_API plumb_tensor *plumb_tensor_retain(const plumb_tensor *tensor);
PLUMB_API void plumb_tensor_free(plumb_tensor *tensor);

PLUMB_API plumb_dtype plumb_tensor_dtype(const plumb_tensor *tensor);
PLUMB_API int plumb_tensor_rank(const plumb_tensor *tensor);
PLUMB_API const int64_t *plumb_tensor_dims(const plumb_tensor *tensor);
PLUMB_API size_t plumb_tensor_count(const plumb_tensor *tensor);
/* The elements, aligned for their type and borrowed from the tensor. A tensor that lies in a file
 * encoded or unaligned is copied on first use, which is why this can fail. */
PLUMB_API plumb_error *plumb_tensor_data(const plumb_tensor *tensor, const void **out);

/* The inputs or the outputs of one inference, in the order they were added. */
typedef struct plumb_tensors plumb_tensors;

PLUMB_API plumb_error *plumb_tensors_new(plumb_tensors **out);
PLUMB_API void plumb_tensors_free(plumb_tensors *tensors);
/* Copies the name and retains the tensor. A name that is already there keeps its place and gets
 * the new tensor. */
PLUMB_API plumb_error *plumb_tensors_set(plumb_tensors *tensors, const char *name,
                                         const plumb_tensor *tensor);
PLUMB_API size_t plumb_tensors_count(const plumb_tensors *tensors);
/* These three lend their results, and give NULL where there is no such tensor. */
PLUMB_API const char *plumb_tensors_name(const plumb_tensors *tensors, size_t index);
PLUMB_API const plumb_tensor *plumb_tensors_at(const plumb_tensors *tensors, size_t index);
PLUMB_API const plumb_tensor *plumb_tensors_find(const plumb_tensors *tensors, const char *name);

#ifdef __cplusplus
}
#endif

#endif
