/* What the files of the TensorFlow module share. */
#ifndef TENSORFLOW_FLOW_H
#define TENSORFLOW_FLOW_H

#include "../common/runtime.h"

/* TensorFlow's C API as far as it is used here. It has not changed since 2.5, and declaring it
 * spares a build the download of several hundred megabytes. */
typedef struct TF_Status TF_Status;
typedef struct TF_Graph TF_Graph;
typedef struct TF_Operation TF_Operation;
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Session TF_Session;
typedef struct TF_Tensor TF_Tensor;

typedef struct {
    const void *data;
    size_t length;
    void (*deallocator)(void *data, size_t length);
} TF_Buffer;

typedef struct {
    TF_Operation *operation;
    int index;
} TF_Output;

typedef struct {
    size_t opaque[3];
} TF_TString;

/* clang-format off */
#define FUNCTIONS(X) \
    X(const char *, Version, void) \
    X(TF_Status *, NewStatus, void) \
    X(void, DeleteStatus, TF_Status *) \
    X(int, GetCode, const TF_Status *) \
    X(const char *, Message, const TF_Status *) \
    X(TF_Graph *, NewGraph, void) \
    X(void, DeleteGraph, TF_Graph *) \
    X(TF_ImportGraphDefOptions *, NewImportGraphDefOptions, void) \
    X(void, DeleteImportGraphDefOptions, TF_ImportGraphDefOptions *) \
    X(void, ImportGraphDefOptionsSetValidateColocationConstraints, TF_ImportGraphDefOptions *, \
      unsigned char) \
    X(void, GraphImportGraphDef, TF_Graph *, const TF_Buffer *, const TF_ImportGraphDefOptions *, \
      TF_Status *) \
    X(TF_Operation *, GraphOperationByName, TF_Graph *, const char *) \
    X(int, OperationNumOutputs, TF_Operation *) \
    X(int, OperationOutputType, TF_Output) \
    X(TF_SessionOptions *, NewSessionOptions, void) \
    X(void, DeleteSessionOptions, TF_SessionOptions *) \
    X(void, SetConfig, TF_SessionOptions *, const void *, size_t, TF_Status *) \
    X(TF_Session *, NewSession, TF_Graph *, const TF_SessionOptions *, TF_Status *) \
    X(void, CloseSession, TF_Session *, TF_Status *) \
    X(void, DeleteSession, TF_Session *, TF_Status *) \
    X(void, SessionRun, TF_Session *, const TF_Buffer *, const TF_Output *, TF_Tensor *const *, \
      int, const TF_Output *, TF_Tensor **, int, const TF_Operation *const *, int, TF_Buffer *, \
      TF_Status *) \
    X(TF_Tensor *, AllocateTensor, int, const int64_t *, int, size_t) \
    X(void, DeleteTensor, TF_Tensor *) \
    X(int, TensorType, const TF_Tensor *) \
    X(int, NumDims, const TF_Tensor *) \
    X(int64_t, Dim, const TF_Tensor *, int) \
    X(int64_t, TensorElementCount, const TF_Tensor *) \
    X(void *, TensorData, const TF_Tensor *) \
    X(void, StringInit, TF_TString *) \
    X(void, StringCopy, TF_TString *, const char *, size_t) \
    X(void, StringDealloc, TF_TString *) \
    X(const char *, StringGetDataPointer, const TF_TString *) \
    X(size_t, StringGetSize, const TF_TString *)
/* clang-format on */

typedef struct {
#define DECLARE(result, name, ...) \
    result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
    FUNCTIONS(DECLARE)
    const plumb_host *host;
} flow_runtime;

typedef struct {
    const flow_runtime *runtime;
    TF_Graph *graph;
    TF_Session *session;
    size_t output_count;
    TF_Output *outputs;
    char **output_names;
} flow_model;

/* NULL if the call that filled `status` went well. */
plumb_error *flow_error(const flow_runtime *runtime, const TF_Status *status);
/* The tensor "node:index", or a node's first by its name alone. */
plumb_error *flow_find(const flow_model *model, const char *name, TF_Output *out);

plumb_error *flow_load(void *object, const plumb_load_request *request, void **out);
void flow_unload(void *object);
plumb_error *flow_run(void *object, const plumb_view *inputs, size_t count, plumb_sink *sink);

#endif
