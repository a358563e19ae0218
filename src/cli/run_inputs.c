/* From flags to inputs. */

#include <string.h>

#include "cli/run.h"
#include "cli/values.h"

const flag_group input_flags = {
    "Inputs, which are random unless they are loaded",
    (const flag[]){
        {"--val-range", TAKES_SOME, "[NAME:][LOW,HIGH]", "Default: [0,1]."},
        {"--infer-inputs", TAKES_NONE, NULL,
         "Read ranges from the graph: ids span their table, masks are valid, divisors are not 0."},
        {"--seed", TAKES_ONE, "N", "Default: 1."},
        {"--iterations|--iters", TAKES_ONE, "N", "Default: 1."},
        {"--load-inputs|--load-input-data", TAKES_SOME, "FILE",
         "Polygraphy's JSON, .npz, .npy, .safetensors, .pb or test_data_set folders."},
        {"--data-loader-script", TAKES_ONE, "FILE[:FUNCTION]",
         "Python that yields dictionaries of arrays. Default function: load_data."},

        {"--data-loader-func-name", TAKES_ONE, "FUNCTION", NULL},
        {"--data-loader-backend-module", TAKES_ONE, "numpy", NULL},
        {"--int-min", TAKES_ONE, "N", NULL},
        {"--int-max", TAKES_ONE, "N", NULL},
        {"--float-min", TAKES_ONE, "X", NULL},
        {"--float-max", TAKES_ONE, "X", NULL},
        {0},
    },
};

static plumb_error *read_older_range(arguments *args, const char *low, const char *high,
                                     plumb_input_range standard, const plumb_input_range **out)
{
    plumb_input_range *range;
    if (!args_has(args, low) && !args_has(args, high))
        return NULL;
    TRY(ARENA_NEW(&args->pool, range, 1));
    *range = standard;
    *out = range;
    TRY(flag_number(args, low, &range->low));
    return flag_number(args, high, &range->high);
}

static plumb_error *read_generator(arguments *args, plumb_input_options *out)
{
    plumb_names shape_words = args_values(args, "--input-shapes"),
                range_words = args_values(args, "--val-range");
    plumb_input_shape *shapes;
    plumb_input_range *ranges;
    size_t seed = 0;
    /* As in Polygraphy, an engine is fed its profile's smallest shapes. */
    if (!shape_words.count && args_offers(args, &profile_flags) &&
        !args_has(args, "--load-inputs") && !args_has(args, "--data-loader-script"))
        TRY(smallest_shapes(args, &shape_words));
    TRY(ARENA_NEW(&args->pool, shapes, shape_words.count));
    TRY(ARENA_NEW(&args->pool, ranges, range_words.count));
    for (size_t i = 0; i < shape_words.count; i++)
        TRY(plumb_error_wrap(parse_shape(&args->pool, shape_words.items[i], &shapes[i]),
                             "--input-shapes"));
    for (size_t i = 0; i < range_words.count; i++)
        TRY(plumb_error_wrap(parse_range(&args->pool, range_words.items[i], &ranges[i]),
                             "--val-range"));
    TRY(flag_count(args, "--seed", 0, UINT32_MAX, &seed));
    *out = (plumb_input_options){
        sizeof *out,       0,      args_has(args, "--seed"), (uint32_t)seed, shapes,
        shape_words.count, ranges, range_words.count};
    out->infer = args_has(args, "--infer-inputs");
    if (args_offers(args, &builder_flags))
        TRY(flag_count(args, "--optimization-profile", 0, INT32_MAX, &out->profile));
    TRY(flag_count(args, "--iterations", 1, 1000000, &out->iterations));
    TRY(read_older_range(args, "--int-min", "--int-max", (plumb_input_range){NULL, 1, 25},
                         &out->int_range));
    return read_older_range(args, "--float-min", "--float-max", (plumb_input_range){NULL, -1, 1},
                            &out->float_range);
}

plumb_error *read_inputs(arguments *args, plumb_run_options *out)
{
    const char *script = args_text(args, "--data-loader-script"),
               *function = args_text(args, "--data-loader-func-name");
    const char *backend = args_text(args, "--data-loader-backend-module");
    plumb_input_options *options;
    TRY(ARENA_NEW(&args->pool, options, 1));
    TRY(read_generator(args, options));
    out->input_options = options;
    out->load_inputs = args_values(args, "--load-inputs");

    if (backend && strcmp(backend, "numpy") != 0)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "--data-loader-backend-module: Plumb draws only NumPy's values; for "
                               "others use --data-loader-script, which may yield torch tensors");
    if (script && out->load_inputs.count)
        return error_invalid("give either --load-inputs or --data-loader-script, not both");
    if (!script)
        return NULL;
    return script_load_inputs(&args->pool, script, function ? function : "load_data",
                              (plumb_data **)&out->inputs);
}
