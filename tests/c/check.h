/* What every C test needs. Each test runs in a process of its own, in an empty folder. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "plumb/plumb.h"

/* A bundle is elsewhere than where it was built. */
#define DIGITS (getenv("DIGITS") ? getenv("DIGITS") : SOURCE_DIR "/examples/digits.onnx")

#define TEST(name) static void name(void **state __attribute__((unused)))

/* The program's argument names the test to run. */
#define RUN_TESTS(...) \
    int main(int argc, char **argv) \
    { \
        const struct CMUnitTest tests[] = {__VA_ARGS__}; \
        if (argc > 1) \
            cmocka_set_test_filter(argv[1]); \
        return cmocka_run_group_tests(tests, NULL, NULL); \
    }

static inline void ok(plumb_error *err)
{
    if (!err)
        return;
    fail_msg("%s", plumb_error_message(err));
    abort();
}

static inline void refused(plumb_error *err, plumb_code code, const char *words)
{
    assert_non_null(err);
    if (plumb_error_code(err) != code || !strstr(plumb_error_message(err), words))
        fail_msg("code %d: %s", plumb_error_code(err), plumb_error_message(err));
    plumb_error_free(err);
}

/* SplitMix64. */
static inline uint64_t next_random(uint64_t *seed)
{
    uint64_t z = *seed += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static inline plumb_tensor *vector_of(plumb_dtype dtype, size_t count, const void *data)
{
    plumb_tensor *tensor;
    ok(plumb_tensor_new(dtype, 1, &(int64_t){(int64_t)count}, data, &tensor));
    return tensor;
}

#endif
