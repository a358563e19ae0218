/* A served model's configuration, as config.pbtxt and as a client's JSON, and a search's YAML. */
#include <unistd.h>

#include "format/protobuf_text.h"
#include "serve/repository.h"
#include "served.h"
#include "tune/model_set.h"

enum { MOST_REPEATS = 4, MOST_VARIANTS = 8 };

#define CONFIG "models/relu/config.pbtxt"

/* A configuration may ask for any number of threads and warm-ups. */
static bool is_cheap(const model_config *config)
{
    bool cheap = true;
    for (size_t i = 0; i < config->model_warmup.count; i++)
        cheap &= config->model_warmup.items[i]->count <= MOST_REPEATS;
    for (size_t i = 0; i < config->instance_group.count; i++)
        cheap &= config->instance_group.items[i]->count <= MOST_REPEATS;
    return cheap;
}

static plumb_error *rewrite(arena *pool, const json *tree, bool from_text, model_config **config,
                            span *out)
{
    buffer text = {0};
    TRY(pb_from_tree(pool, &model_config_schema, tree, from_text, (void **)config));
    pb_add_json(&text, &model_config_schema, *config);
    *out = fuzz_finish(pool, &text);
    return NULL;
}

/* What the server says of a configuration can be sent back to it. */
static plumb_error *load(arena *pool, const json *tree, const entry_list *parameters)
{
    plumb_server *server = server_get(PLUMB_CONTROL_EXPLICIT);
    model_config *config, *again;
    span once, twice;
    json *said;
    TRY(rewrite(pool, tree, !parameters->count, &config, &once));
    MUST(json_parse(pool, once, NULL, &said));
    MUST(rewrite(pool, said, false, &again, &twice));
    EXPECT(spans_equal(once, twice));
    if (!is_cheap(config))
        return NULL;
    TRY(repository_load(server, "relu", parameters));
    MUST(repository_unload(server, "relu", true));
    return NULL;
}

static plumb_error *read_pbtxt(arena *pool, span input)
{
    json *tree;
    TRY(pbtxt_parse(pool, input, &tree));
    repository_make();
    fuzz_save(CONFIG, input);
    return load(pool, tree, &(entry_list){0});
}

static plumb_error *read_json(arena *pool, span input)
{
    const char *text = fuzz_text(pool, input);
    entry_list parameters = {0};
    json *tree;
    TRY(json_parse(pool, span_of(text), NULL, &tree));
    MUST(parameter_add(pool, &parameters, "config", (parameter){.text = text}));
    return load(pool, tree, &parameters);
}

/* Each variant is written as a config.pbtxt later. */
static void check_variants(arena *pool, const model_params_list *models)
{
    for (const model_params *m = models->items; m < models->items + models->count; m++) {
        for (size_t i = 0; i < MIN(m->variants.count, MOST_VARIANTS); i++) {
            buffer text = {0};
            json *again;
            pbtxt_add(&text, m->variants.items[i]);
            MUST(pbtxt_parse(pool, fuzz_finish(pool, &text), &again));
        }
    }
}

static plumb_error *read_params(arena *pool, span input)
{
    model_set_list sets = {0};
    tune_params params;
    TRY(params_read(pool, fuzz_save("analyzer.yaml", input), NULL, 0, &params));
    check_variants(pool, &params.models);
    check_variants(pool, &params.steps);
    repository_make();
    unlink(CONFIG);
    params.path = "models";
    fuzz_went_well(model_sets_read(pool, &params, &sets));
    return NULL;
}

const fuzz_form config_forms[] = {
    {"pbtxt", read_pbtxt}, {"json", read_json}, {"analyzer", read_params}, {0}};
