/* New tensors from old ones. The caller owns each result. */
#ifndef TENSOR_TRANSFORM_H
#define TENSOR_TRANSFORM_H

#include "tensor/tensor.h"

/* Shares the elements. The counts must be equal. */
plumb_error *tensor_reshape(const plumb_tensor *tensor, int rank, const int64_t *dims,
                            plumb_tensor **out);
/* Shares the elements from `offset` bytes on, or those of their aligned copy in the host's memory.
 */
plumb_error *tensor_on_host(const plumb_tensor *tensor, size_t offset, int rank,
                            const int64_t *dims, plumb_tensor **out);
/* Axis i of the result is axis order[i] of the tensor. */
plumb_error *tensor_transpose(const plumb_tensor *tensor, const int *order, plumb_tensor **out);
/* Transposes if `dims` are the tensor's in another order, and else reshapes. */
plumb_error *tensor_fit_shape(const plumb_tensor *tensor, int rank, const int64_t *dims,
                              bool *transposed, plumb_tensor **out);
/* Between real types. Rounding a fraction to a floating-point type is allowed; a value that the
 * type cannot hold otherwise is an error. */
plumb_error *tensor_cast(const plumb_tensor *tensor, plumb_dtype dtype, plumb_tensor **out);
/* A complex tensor as real numbers, with a last axis of 2. Any other stays as it is. */
plumb_error *tensor_as_real(const plumb_tensor *tensor, plumb_tensor **out);

#endif
