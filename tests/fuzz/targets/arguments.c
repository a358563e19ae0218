/* Command lines, up to where a command would start its work, and the grammars of their values. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/precision_flags.h"
#include "cli/run.h"
#include "cli/values.h"
#include "engine/runner.h"
#include "measure/bench.h"
#include "passes/formula.h"
#include "served.h"

static void release_arena(void *pool)
{
    arena_free(pool);
}

static plumb_error *read_flags(arguments *args)
{
    plumb_run_options run = {sizeof run};
    plumb_precision_options lowering;
    precisions layers = {0};
    if (args_offers(args, &lowering_flags))
        TRY(read_lowering(args, &lowering, &layers));
    if (args_offers(args, &runner_flags))
        TRY(read_runners(args, NULL, &run));
    for (size_t i = 0; i < run.runners.count; i++)
        MUST(spec_parse(&args->pool, run.runners.items[i], &(runner_spec){0}));
    if (args_offers(args, &input_flags))
        TRY(read_inputs(args, &run));
    return args_offers(args, &compare_flags) ? read_judging(args, &run) : NULL;
}

/* A word on each line. */
static plumb_error *read_line(arena *pool, span input)
{
    name_list all = {0};
    arguments *args;
    while (input.size)
        MUST(LIST_ADD(pool, &all, fuzz_text(pool, fuzz_take(&input, "\n"))));
    plumb_names words = names_of(&all);
    const command *chosen = command_take(&words);
    if (!chosen)
        return error_invalid("it names no command");
    MUST(ARENA_NEW(pool, args, 1));
    MUST(arena_own(pool, release_arena, &args->pool));
    TRY(command_parse(chosen, words, args));
    return read_flags(args);
}

static plumb_error *look_up(void *context, const char *name, formula_value *out)
{
    *out = (formula_value){(double)strlen(name), strlen(name) % 2};
    return NULL;
}

/* It is accepted if any grammar takes it. */
static plumb_error *read_value(arena *pool, span input)
{
    const char *word = fuzz_text(pool, input);
    plumb_input_shape shape;
    plumb_tensor_spec spec;
    server_address address;
    bool is_shape = fuzz_went_well(parse_shape(pool, word, &shape)),
         is_url = fuzz_went_well(address_parse(pool, word, &address));
    EXPECT(!is_shape || shape.rank <= PLUMB_MAX_RANK);
    /* The load generator finds the path by skipping the host. */
    EXPECT(!is_url || span_starts(span_of(strstr(address.base, "://") + 3), address.host));
    size_t taken = is_shape + is_url;
    taken += fuzz_went_well(parse_spec(pool, word, true, &spec));
    taken += fuzz_went_well(parse_spec(pool, word, false, &spec));
    taken += fuzz_went_well(parse_range(pool, word, &(plumb_input_range){0}));
    taken += fuzz_went_well(parse_bytes(word, &(size_t){0}));
    taken += fuzz_went_well(formula_evaluate(word, look_up, NULL, &(formula_value){0}));
    return taken ? NULL : error_invalid("no grammar takes it");
}

static plumb_error *load_relu(arena *pool, plumb_model **out)
{
    repository_make();
    return model_load_in(pool, "models/relu/1/model.onnx", NULL, out);
}

static plumb_error *read_runner(arena *pool, span input)
{
    runner_spec spec, again;
    engine_request request;
    plumb_model *model;
    TRY(spec_parse(pool, fuzz_text(pool, input), &spec));
    MUST(spec_parse(pool, spec_text(pool, &spec), &again));
    EXPECT(strcmp(spec.name, again.name) == 0 && spec.options.count == again.options.count);
    for (size_t i = 0; i < spec.options.count; i++)
        EXPECT(strcmp(spec.options.items[i].key, again.options.items[i].key) == 0 &&
               strcmp(spec.options.items[i].value, again.options.items[i].value) == 0);
    MUST(load_relu(pool, &model));
    return engine_request_read(pool, &spec, model, &request);
}

/* Lines of NAME VALUE, for perf_analyzer's flags. */
static plumb_error *read_bench(arena *pool, span input)
{
    bench_settings settings = {0};
    while (input.size) {
        span line = fuzz_take(&input, "\n");
        const char *name = fuzz_text(pool, fuzz_take(&line, " "));
        TRY(bench_set_flag(pool, name, fuzz_text(pool, line), &settings));
    }
    return bench_settings_finish(pool, &settings);
}

/* One of --attrs on each line. */
static plumb_error *read_attributes(arena *pool, span input)
{
    const plumb_names ends[] = {CHOICES("x"), CHOICES("y")};
    plumb_model *model, *made;
    name_list words = {0};
    while (input.size)
        MUST(LIST_ADD(pool, &words, fuzz_text(pool, fuzz_take(&input, "\n"))));
    MUST(load_relu(pool, &model));
    const plumb_insert_options options = {sizeof options, "Mine",          "my", NULL, ends[0],
                                          ends[1],        names_of(&words)};
    TRY(plumb_model_insert(model, &options, &made));
    return model_keep(pool, made);
}

const fuzz_form arguments_forms[] = {
    {"line", read_line},   {"value", read_value},           {"runner", read_runner},
    {"bench", read_bench}, {"attributes", read_attributes}, {0}};
