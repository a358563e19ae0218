/* The ABI for runtime modules. A module is a shared object NAME.so that exports
 * plumb_module_entry, and is then `--runner NAME`. It does not link to libplumb: what it needs
 * comes in plumb_host. Structs only grow at their ends. docs/modules.md is the guide. */
#ifndef PLUMB_MODULE_H
#define PLUMB_MODULE_H

#include "plumb/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PLUMB_MODULE_ABI 1

typedef struct {
    size_t size;
    plumb_error *(*error)(plumb_code code, const char *format, ...)PLUMB_PRINTF(2);
    void (*error_free)(plumb_error *err);
} plumb_host;

/* A borrowed tensor. `data` is aligned for the type; for strings it is plumb_string elements. */
typedef struct {
    const char *name;
    plumb_dtype dtype;
    int rank;
    const int64_t *dims;
    const void *data;
} plumb_view;

typedef struct {
    const char *key, *value;
} plumb_option;

/* Filled by `open`. The strings must last until `close`. */
typedef struct {
    size_t size;
    const char *version;
    const char *devices; /* For people to read. May be NULL. */
    const char *warning; /* Why this version is not supported, or NULL. */
    bool needs_file;     /* The runtime cannot take a graph as bytes beside a data folder. */
} plumb_runtime_info;

/* Borrowed for the time of `load`. */
typedef struct {
    size_t size;
    /* A serialised ModelProto whose large weights are external data under `data_dir`... */
    const void *graph;
    size_t graph_size;
    const char *data_dir;
    /* ...or, for a runtime that needs a file, the same with its data beside it. The files are
     * removed after `load`: map or read them by then. */
    const char *path;
    plumb_names inputs, outputs; /* The graph's, in its order. Initializers are no inputs. */
    int threads;
    /* The user's keys, less those that Plumb reads itself. Refuse any that mean nothing here. */
    const plumb_option *options;
    size_t option_count;
} plumb_load_request;

typedef struct plumb_sink plumb_sink;
struct plumb_sink {
    size_t size;
    /* Takes a copy of one output. Hand an error from it back to the host. */
    plumb_error *(*emit)(plumb_sink *sink, const plumb_view *output);
};

typedef struct {
    size_t size;
    uint32_t abi;          /* PLUMB_MODULE_ABI. */
    const char *title;     /* "ONNX Runtime". */
    unsigned capabilities; /* Of plumb_capability. */

    /* How the host finds the runtime's library. All NULL for a module that needs none. */
    const char *library_variable; /* An environment variable that holds its path. */
    const char *library_name;     /* Its file name, up to and including ".so". */
    const char *wheel_dir;        /* Its folder inside site-packages. */
    const char *wheel;            /* What `pip install` should be given. */

    plumb_error *(*open)(const plumb_host *host, const char *library, plumb_runtime_info *info,
                         void **runtime);
    void (*close)(void *runtime);
    plumb_error *(*load)(void *runtime, const plumb_load_request *request, void **model);
    void (*unload)(void *model);
    /* Both may be NULL if `run` is safe on several threads; it is then given the model. */
    plumb_error *(*context_new)(void *model, void **context);
    void (*context_free)(void *context);
    /* Computes, and only then emits every output in order: the time up to the first one is
     * reported as the inference time. */
    plumb_error *(*run)(void *context, const plumb_view *inputs, size_t input_count,
                        plumb_sink *sink);

    const char *wheel_library_name; /* If the wheel's library has another file name. */
    /* `load` is given a TensorFlow GraphDef in `graph`, and never an ONNX model. */
    bool takes_graphdef;
} plumb_module;

PLUMB_API const plumb_module *plumb_module_entry(void);

#ifdef __cplusplus
}
#endif

#endif
