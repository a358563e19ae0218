/* What the files of the OpenVINO module share. */
#ifndef OPENVINO_VINO_H
#define OPENVINO_VINO_H

#include <openvino/c/openvino.h>

#include "../common/runtime.h"

/* Calls a function of OpenVINO, and evaluates to NULL or an error. */
#define OV(runtime, function, ...) vino_error(runtime, (runtime)->function(__VA_ARGS__))

/* clang-format off */
#define FUNCTIONS(X) \
    X(get_openvino_version) X(version_free) X(get_last_err_msg) X(get_error_info) X(free) \
    X(core_create) X(core_free) X(core_get_available_devices) X(available_devices_free) \
    X(core_read_model) X(model_free) X(core_compile_model) X(compiled_model_free) \
    X(compiled_model_inputs_size) X(compiled_model_outputs_size) \
    X(compiled_model_input_by_index) X(port_get_any_name) X(output_const_port_free) \
    X(compiled_model_get_property) X(compiled_model_create_infer_request) \
    X(infer_request_start_async) X(infer_request_wait) \
    X(infer_request_set_input_tensor_by_index) X(infer_request_infer) X(infer_request_free) \
    X(infer_request_get_output_tensor_by_index) X(tensor_create) X(tensor_free) X(tensor_data) \
    X(tensor_get_size) X(tensor_get_byte_size) X(tensor_get_shape) X(tensor_get_element_type) \
    X(shape_free)
/* clang-format on */

typedef struct {
#define DECLARE(name) __typeof__(ov_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    FUNCTIONS(DECLARE)
    __typeof__(ov_core_add_extension) *core_add_extension; /* NULL in older versions. */
    const plumb_host *host;
    ov_core_t *core;
    char version[64], devices[256];
} vino_runtime;

typedef struct {
    const vino_runtime *runtime;
    ov_compiled_model_t *compiled;
    /* With one thread, its plain inference swallows an error, gives whatever the outputs held, and
     * runs the failed request again in the next, even after it has been freed. */
    bool must_run_async;
    size_t declared_inputs;
    /* The name of each of its inputs, and then of each output. */
    size_t input_count, name_count;
    char *names[];
} vino_model;

typedef struct {
    const vino_model *model;
    ov_infer_request_t *request;
} vino_context;

plumb_error *vino_error(const vino_runtime *runtime, ov_status_e status);

plumb_error *vino_load(void *object, const plumb_load_request *request, void **out);
void vino_unload(void *object);
plumb_error *vino_context_new(void *object, void **out);
void vino_context_free(void *object);
plumb_error *vino_run(void *object, const plumb_view *inputs, size_t count, plumb_sink *sink);

#endif
