/* NumPy's .npy format. */
#ifndef FORMAT_NPY_H
#define FORMAT_NPY_H

#include "tensor/tensor.h"

#define NPY_MAGIC "\x93NUMPY"

/* The size of the whole .npy file that `source` starts, by its header. 0 if that is not valid. */
size_t npy_measure(const tensor_source *source);
/* A view where the layout allows it, and else a converted copy. The caller owns *out. */
plumb_error *npy_read(const tensor_source *source, plumb_tensor **out);
/* A type that NumPy lacks is widened, as dtype_for_numpy says. */
plumb_error *npy_write(const plumb_tensor *tensor, byte_sink *take, void *context);
/* Undoes the widening, in place, given the name of the true type. */
plumb_error *npy_restore_dtype(span name, plumb_tensor **tensor);

#endif
