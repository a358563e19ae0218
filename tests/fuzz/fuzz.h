/* Fuzz targets. A target is a list of forms, and the first line of an input names one of them. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/buffer.h"
#include "tensor/data.h"

typedef struct {
    const char *name;
    /* Gives the parser's refusal, if it has one, and aborts if a property does not hold. */
    plumb_error *(*read)(arena *pool, span input);
} fuzz_form;

/* Each ends with {0}. */
extern const fuzz_form arguments_forms[], caches_forms[], config_forms[], data_forms[],
    engine_forms[], graphdef_forms[], grpc_forms[], http_forms[], onnx_forms[], pipe_forms[],
    replies_forms[], study_forms[], syntax_forms[];

/* Moves into a folder of its own, which goes when the process ends. NULL for an unknown name. */
const fuzz_form *fuzz_begin(const char *target);
/* Does nothing but clear *is_known if the input names no form. */
plumb_error *fuzz_one(const fuzz_form *forms, span input, bool *is_known);

__attribute__((noreturn)) void fuzz_fail(const char *file, int line, const char *what);
#define EXPECT(holds) ((holds) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #holds))
#define MUST(call) \
    do { \
        plumb_error *failure = (call); \
        if (failure) \
            fuzz_fail(__FILE__, __LINE__, plumb_error_message(failure)); \
    } while (0)

/* Declares the stand-in for a function, and the function itself: see fence.c. */
#define WRAP(name) extern __typeof__(name) __wrap_##name, __real_##name

/* Takes the error, which must have a code and a message, and says whether there was none. */
bool fuzz_went_well(plumb_error *err);

/* A copy with nothing readable after it. */
span fuzz_copy(arena *pool, span bytes);
/* The same of a buffer, which is freed. */
span fuzz_finish(arena *pool, buffer *text);
/* Up to the first zero byte. */
const char *fuzz_text(arena *pool, span bytes);
/* Takes what comes before the separator off the front, and that too. */
span fuzz_take(span *rest, const char *separator);
/* Returns the path. */
const char *fuzz_save(const char *path, span bytes);
span fuzz_load(arena *pool, const char *path);

bool spans_equal(span a, span b);
/* In type, shape and elements. Any NaN equals any other. */
bool tensors_equal(const plumb_tensor *a, const plumb_tensor *b);
/* Aborts unless it is JSON. */
void expect_json(arena *pool, span text);

#endif
