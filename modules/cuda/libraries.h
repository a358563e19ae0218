/* NVIDIA's libraries, which are loaded when a device is first opened. The module links to none, so
 * it can say what is missing. */
#ifndef CUDA_LIBRARIES_H
#define CUDA_LIBRARIES_H

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>
#ifdef WITH_NVJPEG
#include <nvjpeg.h>
#endif

#include "plumb/device.h"

/* clang-format off */
#define DRIVER_CALLS(X) \
    X(cuInit) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
    X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
    X(cuPointerGetAttributes) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) \
    X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags) \
    X(cuGraphDestroy) X(cuGraphLaunch) X(cuGraphExecDestroy) X(cuEventCreate) X(cuEventDestroy) \
    X(cuEventRecord) X(cuEventSynchronize) X(cuEventElapsedTime) X(cuModuleLoadData) \
    X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled) \
    X(cuTensorMapEncodeIm2col)
#define NVRTC_CALLS(X) \
    X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) \
    X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)
#define CUBLAS_CALLS(X) \
    X(cublasLtCreate) X(cublasLtGetStatusString) X(cublasLtMatmulDescInit_internal) \
    X(cublasLtMatmulDescSetAttribute) X(cublasLtMatrixLayoutInit_internal) \
    X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulPreferenceInit_internal) \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic) \
    X(cublasLtMatmulAlgoConfigGetAttribute) X(cublasLtMatmul)
#define CUDNN_CALLS(X) \
    X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) X(cudnnGetErrorString) \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
#define NVJPEG_CALLS(X) \
    X(nvjpegCreateEx) X(nvjpegJpegStateCreate) X(nvjpegJpegStateDestroy) X(nvjpegGetImageInfo) \
    X(nvjpegDecode)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the second is a declarator. */
#define CALL_MEMBER(name) __typeof__(name) *name;

typedef struct {
    DRIVER_CALLS(CALL_MEMBER)
    NVRTC_CALLS(CALL_MEMBER)
    CUBLAS_CALLS(CALL_MEMBER)
    CUDNN_CALLS(CALL_MEMBER)
#ifdef WITH_NVJPEG
    NVJPEG_CALLS(CALL_MEMBER)
#endif
} nvidia_calls;

extern nvidia_calls nv;

typedef enum { DRIVER, NVRTC, CUBLAS, CUDNN, NVJPEG, LIBRARY_COUNT } library;

/* The caller keeps other threads from loading the same one. */
plumb_error *library_load(library which);
/* Of one that is loaded, as "cuDNN 9.14.0". */
const char *library_title(library which);

#endif
