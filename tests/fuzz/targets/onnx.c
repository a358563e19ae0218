/* A stranger's model, and all that it meets without a runtime. */
#include "models.h"
#include "plumb/check.h"
#include "plumb/rewrite.h"

static plumb_error *encode(arena *pool, const plumb_model *model, span *out)
{
    uint8_t *bytes;
    TRY(plumb_model_save_bytes(model, NULL, 0, &out->size));
    MUST(ARENA_NEW(pool, bytes, out->size));
    MUST(plumb_model_save_bytes(model, bytes, out->size, &out->size));
    out->data = bytes;
    return NULL;
}

static void check_saving(arena *pool, const plumb_model *model)
{
    plumb_model *again;
    span once, twice;
    if (!fuzz_went_well(encode(pool, model, &once)))
        return;
    MUST(plumb_model_load_bytes(once.data, once.size, NULL, &again));
    MUST(model_keep(pool, again));
    MUST(encode(pool, again, &twice));
    EXPECT(spans_equal(once, twice));
}

static plumb_error *load(arena *pool, span input, plumb_model **out)
{
    static bool has_weights;
    if (!has_weights)
        has_weights = fuzz_save("weights", span_of("Here are 32 bytes of raw weights"));
    return model_load_in(pool, fuzz_save("model.onnx", input), NULL, out);
}

static plumb_error *read_model(arena *pool, span input)
{
    plumb_model *model;
    plumb_data *inputs;
    TRY(load(pool, input, &model));
    model_look_at(pool, model);
    if (model->graphdef)
        return NULL;
    check_saving(pool, model);
    model_is_cheap(pool, model, &inputs);
    return NULL;
}

static plumb_error *rewrite_model(arena *pool, span input)
{
    const plumb_sanitize_options folding = {sizeof folding, .fold_constants = true};
    const plumb_precision_options halving = {sizeof halving, PLUMB_FLOAT16};
    plumb_model *model, *made;
    plumb_findings *findings;
    plumb_data *inputs;
    TRY(load(pool, input, &model));
    if (!model_is_cheap(pool, model, &inputs))
        return NULL;
    const plumb_check_options checking = {sizeof checking, .runner = "ref", .inputs = inputs};
    if (fuzz_went_well(plumb_check_lint_model(model, &checking, &findings)))
        plumb_findings_free(findings);
    for (int pass = 0; pass < 2; pass++) {
        if (!fuzz_went_well(pass ? plumb_model_lower(model, &halving, &made)
                                 : plumb_model_sanitize(model, &folding, &made)))
            continue;
        MUST(model_keep(pool, made));
        check_saving(pool, made);
    }
    return NULL;
}

const fuzz_form onnx_forms[] = {{"read", read_model}, {"rewrite", rewrite_model}, {0}};
