#include "fuzz.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "base/writer.h"
#include "format/json.h"

static const struct {
    const char *name;
    const fuzz_form *forms;
} targets[] = {
    {"arguments", arguments_forms}, {"caches", caches_forms},   {"config", config_forms},
    {"data", data_forms},           {"engine", engine_forms},   {"graphdef", graphdef_forms},
    {"grpc", grpc_forms},           {"http", http_forms},       {"onnx", onnx_forms},
    {"pipe", pipe_forms},           {"replies", replies_forms}, {"study", study_forms},
    {"syntax", syntax_forms},
};

static span current;

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, what);
    abort();
}

const fuzz_form *fuzz_begin(const char *target)
{
    static arena home;
    const char *folder;
    size_t i = 0;
    while (i < COUNT_OF(targets) && strcmp(targets[i].name, target) != 0)
        i++;
    if (i == COUNT_OF(targets))
        return NULL;
    MUST(scratch_new(&home, &folder));
    EXPECT(atexit(scratch_remove_all) == 0 && chdir(folder) == 0);
    EXPECT(setenv("TMPDIR", folder, true) == 0 && setenv("PLUMB_THREADS", "1", true) == 0);
    return targets[i].forms;
}

static void check_error(const plumb_error *err)
{
    const char *message = plumb_error_message(err);
    EXPECT(plumb_error_code(err) >= PLUMB_INVALID && plumb_error_code(err) <= PLUMB_TOO_LARGE);
    EXPECT(*message);
    /* That is how glibc prints a text that is missing. */
    if (strstr(message, "(null)") && !memmem(current.data, current.size, "null", strlen("null")))
        fuzz_fail(__FILE__, __LINE__, message);
}

plumb_error *fuzz_one(const fuzz_form *forms, span input, bool *is_known)
{
    span name = fuzz_take(&input, "\n");
    arena pool = {0};
    while (forms->name && !spans_equal(name, span_of(forms->name)))
        forms++;
    if (!(*is_known = forms->name))
        return NULL;
    current = input;
    plumb_error *err = forms->read(&pool, input);
    arena_free(&pool);
    if (err)
        check_error(err);
    return err;
}

bool fuzz_went_well(plumb_error *err)
{
    if (err)
        check_error(err);
    plumb_error_free(err);
    return !err;
}

span fuzz_copy(arena *pool, span bytes)
{
    uint8_t *copy;
    MUST(ARENA_NEW(pool, copy, bytes.size));
    if (bytes.size)
        memcpy(copy, bytes.data, bytes.size);
    return (span){copy, bytes.size};
}

span fuzz_finish(arena *pool, buffer *text)
{
    MUST(buffer_error(text));
    span copy = fuzz_copy(pool, buffer_span(text));
    buffer_free(text);
    return copy;
}

const char *fuzz_text(arena *pool, span bytes)
{
    size_t size = strnlen((const char *)bytes.data, bytes.size);
    char *text;
    MUST(ARENA_NEW(pool, text, size + 1));
    return memcpy(text, bytes.data, size);
}

span fuzz_take(span *rest, const char *separator)
{
    const uint8_t *end = memmem(rest->data, rest->size, separator, strlen(separator));
    span part = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = span_from(*rest, part.size + (end ? strlen(separator) : 0));
    return part;
}

const char *fuzz_save(const char *path, span bytes)
{
    MUST(file_save(path, bytes.data, bytes.size));
    return path;
}

span fuzz_load(arena *pool, const char *path)
{
    blob *file;
    MUST(blob_open(path, &file));
    MUST(blob_keep(pool, file));
    return blob_span(file);
}

bool spans_equal(span a, span b)
{
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

static bool elements_equal(plumb_dtype dtype, const void *a, const void *b, size_t index)
{
    if (dtype == PLUMB_STRING)
        return spans_equal(((const span *)a)[index], ((const span *)b)[index]);
    long double x = element_get(dtype, a, index), y = element_get(dtype, b, index);
    return x == y || (isnan(x) && isnan(y));
}

bool tensors_equal(const plumb_tensor *a, const plumb_tensor *b)
{
    const void *left, *right;
    bool equal = a->dtype == b->dtype && tensor_same_shape(a, b);
    MUST(plumb_tensor_data(a, &left));
    MUST(plumb_tensor_data(b, &right));
    if (equal && dtype_of(a->dtype)->kind == KIND_COMPLEX)
        return spans_equal((span){left, a->size}, (span){right, b->size});
    for (size_t i = 0; equal && i < a->count; i++)
        equal = elements_equal(a->dtype, left, right, i);
    return equal;
}

void expect_json(arena *pool, span text)
{
    json *tree;
    MUST(json_parse(pool, text, NULL, &tree));
}
