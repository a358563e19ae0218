/* What callers of the runner `trt` have to know of ONNX Runtime's TensorRT provider. */
#ifndef RUNNER_TENSORRT_H
#define RUNNER_TENSORRT_H

/* The keys of its one profile: the least, the usual and the largest shapes, as x:1x3,y:1x8. */
#define TENSORRT_PROFILE_KEYS \
    "provider.trt_profile_min_shapes", "provider.trt_profile_opt_shapes", \
        "provider.trt_profile_max_shapes"

#endif
