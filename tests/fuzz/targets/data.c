/* Inputs and results: .npy, .npz, safetensors, Polygraphy's JSON and ONNX's tensors. A ZIP member's
 * checksum is only looked at when its elements are, so it keeps no input from the parsers. */
#include "base/text.h"
#include "fuzz.h"
#include "graph/model.h"
#include "plumb/inspect.h"

enum { MOST_ELEMENTS = 4096 };

static plumb_error *read_elements(const plumb_tensors *tensors, size_t *count)
{
    for (size_t i = 0; i < tensors->values.count; i++) {
        const void *elements;
        TRY(tensor_verify(tensors->values.items[i]));
        TRY(plumb_tensor_data(tensors->values.items[i], &elements));
        *count += tensors->values.items[i]->count;
    }
    return NULL;
}

static void expect_same(const plumb_tensors *a, const plumb_tensors *b)
{
    EXPECT(b && a->names.count == b->names.count);
    for (size_t i = 0; i < a->names.count; i++) {
        const char *name = a->names.items[i];
        EXPECT(!utf8_is_valid(span_of(name)) || strcmp(name, b->names.items[i]) == 0);
        EXPECT(tensors_equal(a->values.items[i], b->values.items[i]));
    }
}

static void check_saving(arena *pool, const plumb_data *data, const char *path)
{
    const plumb_tensors *tensors;
    plumb_data *again;
    if (!fuzz_went_well(plumb_data_save(data, path)))
        return;
    MUST(data_load_in(pool, path, PLUMB_DATA_ANY, &again));
    for (size_t s = 0; s < data->series.count; s++)
        for (size_t i = 0; (tensors = plumb_data_iteration(data, s, i)); i++)
            expect_same(tensors, plumb_data_iteration(again, s, i));
}

static plumb_error *read_as(arena *pool, const char *path, span input)
{
    const plumb_data_view view = {sizeof view, true, true, true};
    const plumb_tensors *tensors;
    plumb_inspection *shown;
    plumb_data *data;
    size_t count = 0;
    TRY(data_load_in(pool, fuzz_save(path, input), PLUMB_DATA_ANY, &data));
    for (size_t s = 0; s < data->series.count; s++)
        for (size_t i = 0; (tensors = plumb_data_iteration(data, s, i)); i++)
            TRY(read_elements(tensors, &count));
    if (count > MOST_ELEMENTS)
        return NULL;
    MUST(plumb_inspect_data(data, &view, &shown));
    expect_json(pool, span_of(shown->json));
    plumb_inspection_free(shown);
    check_saving(pool, data, "again.npz");
    check_saving(pool, data, "again.json");
    return NULL;
}

static plumb_error *read_any(arena *pool, span input)
{
    return read_as(pool, "data", input);
}

static plumb_error *read_proto(arena *pool, span input)
{
    return read_as(pool, "data.pb", input);
}

const fuzz_form data_forms[] = {{"any", read_any}, {"pb", read_proto}, {0}};
