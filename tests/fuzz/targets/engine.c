/* Engine files, and building from them or from a model. The device is blank_device.c. */
#include <libdeflate.h>

#include "models.h"
#include "plumb/inspect.h"

/* As docs/files.md has them. */
enum { CHECKSUM_AT = 12, SUMMED_FROM = 16, HEADER_SIZE = 32, ALIGNMENT = 4096 };

static span record_text(arena *pool, const engine_record *record)
{
    buffer text = {0};
    engine_record_json(record, &text);
    return fuzz_finish(pool, &text);
}

static plumb_error *build(arena *pool, const plumb_model *model)
{
    plumb_execution *execution;
    plumb_tensors *outputs;
    plumb_engine *engine;
    plumb_model *again;
    plumb_data *inputs;
    if (!model_is_cheap(pool, model, &inputs))
        return NULL;
    TRY(plumb_engine_build(model, NULL, &engine));
    if (fuzz_went_well(plumb_execution_new(engine, &execution))) {
        if (fuzz_went_well(
                plumb_execution_run(execution, plumb_data_iteration(inputs, 0, 0), &outputs)))
            plumb_tensors_free(outputs);
        plumb_execution_free(execution);
    }
    if (fuzz_went_well(plumb_engine_save(engine, "again.plumb")))
        MUST(model_load_in(pool, "again.plumb", NULL, &again));
    plumb_engine_free(engine);
    return NULL;
}

/* The checksum is put right, or nothing behind it would be reached. */
static plumb_error *read_file(arena *pool, span input)
{
    plumb_inspection *shown;
    plumb_model *model;
    span file = fuzz_copy(pool, input);
    if (file.size >= SUMMED_FROM) {
        uint32_t sum = libdeflate_crc32(0, file.data + SUMMED_FROM, file.size - SUMMED_FROM);
        memcpy((uint8_t *)file.data + CHECKSUM_AT, &sum, sizeof sum);
    }
    TRY(model_load_in(pool, fuzz_save("engine.plumb", file), NULL, &model));
    if (!model->engine)
        return error_invalid("it is for another target");
    expect_json(pool, record_text(pool, model->engine));
    if (fuzz_went_well(plumb_inspect_engine_file("engine.plumb", &shown)))
        plumb_inspection_free(shown);
    return build(pool, model);
}

/* The record and the model with a line between, so that either can change its size. */
static plumb_error *read_parts(arena *pool, span input)
{
    span record = fuzz_take(&input, "\n--\n");
    const uint64_t numbers[] = {ENGINE_FILE_VERSION, record.size, input.size};
    buffer file = {0};
    buffer_puts(&file, ENGINE_MAGIC);
    buffer_add(&file, numbers, sizeof numbers);
    buffer_take(&file, record);
    buffer_repeat(&file, 0, -(HEADER_SIZE + record.size) % ALIGNMENT);
    buffer_take(&file, input);
    return read_file(pool, fuzz_finish(pool, &file));
}

static plumb_error *read_model(arena *pool, span input)
{
    plumb_model *model;
    TRY(plumb_model_load_bytes(input.data, input.size, NULL, &model));
    MUST(model_keep(pool, model));
    return build(pool, model);
}

const fuzz_form engine_forms[] = {
    {"file", read_file}, {"parts", read_parts}, {"model", read_model}, {0}};
