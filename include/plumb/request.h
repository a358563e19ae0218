/* Requests, which travel through a pipe, and the values that they hold. */
#ifndef PLUMB_REQUEST_H
#define PLUMB_REQUEST_H

#include "plumb/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Immutable and counted by reference, so any number of threads may share one. */
typedef struct plumb_value plumb_value;

typedef enum {
    PLUMB_VALUE_NONE, /* The kind of NULL. */
    PLUMB_VALUE_BYTES,
    PLUMB_VALUE_TENSOR,
    PLUMB_VALUE_LIST,
    PLUMB_VALUE_INTEGER,
    PLUMB_VALUE_REAL,
    PLUMB_VALUE_OBJECT, /* Only its maker knows what it is. */
} plumb_value_kind;

/* The caller owns each of these. They give NULL when memory runs out, and whatever takes a value
 * passes that on, so that only the last call needs a check. */
PLUMB_API plumb_value *plumb_value_of_bytes(const void *data, size_t size);
PLUMB_API plumb_value *plumb_value_of_text(const char *text);
/* The same without a copy: the bytes must outlive the value. */
PLUMB_API plumb_value *plumb_value_of_lent_bytes(const void *data, size_t size);
/* Retains the tensor. */
PLUMB_API plumb_value *plumb_value_of_tensor(const plumb_tensor *tensor);
/* Takes the items. */
PLUMB_API plumb_value *plumb_value_of_list(plumb_value *const *items, size_t count);
PLUMB_API plumb_value *plumb_value_of_integer(int64_t number);
PLUMB_API plumb_value *plumb_value_of_real(double number);
/* Takes the object. `release` is called once, on whichever thread frees the value. */
PLUMB_API plumb_value *plumb_value_of_object(void *object, plumb_release *release);
/* The same for a value of another kind that is new, such as the owner of lent bytes. Returns it. */
PLUMB_API plumb_value *plumb_value_attach(plumb_value *value, void *object, plumb_release *release);
PLUMB_API plumb_value *plumb_value_retain(const plumb_value *value);
PLUMB_API void plumb_value_free(plumb_value *value);

/* These accept NULL and any kind, and give zero or NULL for what is not there. They lend. */
PLUMB_API plumb_value_kind plumb_value_kind_of(const plumb_value *value);
PLUMB_API plumb_string plumb_value_bytes(const plumb_value *value);
PLUMB_API const plumb_tensor *plumb_value_tensor(const plumb_value *value);
PLUMB_API size_t plumb_value_count(const plumb_value *list);
PLUMB_API const plumb_value *plumb_value_at(const plumb_value *list, size_t index);
PLUMB_API int64_t plumb_value_integer(const plumb_value *value);
/* Of an integer too. */
PLUMB_API double plumb_value_real(const plumb_value *value);
/* Only an object that was given with this `release`, which thus tells its type. */
PLUMB_API void *plumb_value_object(const plumb_value *value, plumb_release *release);

/* Values by key, in the order they were added. For one thread at a time. docs/pipes.md lists the
 * keys that have a meaning, of which "data" is required and "result" is the answer. */
typedef struct plumb_request plumb_request;

PLUMB_API plumb_error *plumb_request_new(plumb_request **out);
PLUMB_API void plumb_request_free(plumb_request *request);
/* Copies the key, and takes the value even on failure. */
PLUMB_API plumb_error *plumb_request_set(plumb_request *request, const char *key,
                                         plumb_value *value);
PLUMB_API void plumb_request_remove(plumb_request *request, const char *key);
/* These lend, and give NULL where there is no such entry. */
PLUMB_API const plumb_value *plumb_request_get(const plumb_request *request, const char *key);
PLUMB_API const char *plumb_request_key(const plumb_request *request, size_t index);

/* For a stage: fails this request and no other. Takes the error, and with NULL does nothing. */
PLUMB_API void plumb_request_fail(plumb_request *request, plumb_error *err);
/* Why its last call failed. Borrowed. NULL after a soft failure too, which only leaves "error". */
PLUMB_API const plumb_error *plumb_request_error(const plumb_request *request);

#ifdef __cplusplus
}
#endif

#endif
