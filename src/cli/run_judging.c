/* From flags to what counts as a match. */
#include <string.h>

#include "base/ascii.h"
#include "cli/run.h"
#include "cli/values.h"
#include "compare/criteria.h"

const flag_group compare_flags = {
    "Comparing; an element passes if it meets either tolerance",
    (const flag[]){
        {"--atol|--abs-tol", TAKES_SOME, "[NAME:]X", "Absolute tolerance. Default: 1e-5."},
        {"--rtol|--rel-tol", TAKES_SOME, "[NAME:]X",
         "Tolerance relative to the later runner's value. Default: 1e-5."},
        {"--check-error-stat", TAKES_SOME, "[NAME:]STAT",
         "What the tolerances apply to: elemwise (default), max, mean, median or quantile."},
        {"--error-quantile", TAKES_SOME, "[NAME:]Q", "Default: 0.99."},
        {"--min-cosine", TAKES_SOME, "[NAME:]X", "Judge by cosine similarity instead,"},
        {"--min-snr", TAKES_SOME, "[NAME:]DB", "by signal-to-noise ratio,"},
        {"--max-ulps", TAKES_SOME, "[NAME:]N",
         "or by units in the last place. Tolerances that are given hold too."},
        {"--postprocess|--postprocess-func", TAKES_SOME, "[NAME:]top-K[,axis=A]",
         "Compare the indices of the K largest values."},
        {"--top-k", TAKES_SOME, "[NAME:]K", NULL},
        {"--compare|--compare-func", TAKES_ONE, "simple|indices",
         "With indices, outputs are rankings,"},
        {"--index-tolerance", TAKES_SOME, "[NAME:]N", "whose entries may be N places apart."},
        {"--min-pass-rate", TAKES_ONE, "SHARE",
         "Pass if this share (0.99 or 99%) of the iterations match, or with top-K of the rows."},
        {"--compare-func-script", TAKES_ONE, "FILE[:FUNCTION]",
         "Python that judges instead. Default function: compare_outputs."},
        {"--infinities-compare-equal", TAKES_NONE, NULL, "Let an infinity equal itself."},
        {"--nans-compare-equal", TAKES_NONE, NULL, "Let NaN equal NaN."},
        {"--no-shape-check|--no-strict-shape-checking", TAKES_NONE, NULL,
         "Transpose or reshape outputs to fit."},
        {"--exact-names", TAKES_NONE, NULL,
         "Never pair outputs by part of a name, or by position."},
        {"--strict", TAKES_NONE, NULL,
         "Give no pass that leaves anything unchecked, and no relative tolerance to ids."},
        {"--fail-fast", TAKES_NONE, NULL, "Stop at the first mismatch."},
        {"--validate", TAKES_NONE, NULL, "Fail on any NaN or infinity, even with one runner."},
        {"--check-nan", TAKES_NONE, NULL, "Fail on any NaN, and allow infinities."},
        {"--check-inf", TAKES_NONE, NULL, "Fail on any infinity."},
        {0},
    },
};

typedef struct {
    arena *pool;
    plumb_criteria *criteria; /* NULL until a flag needs it. */
} criteria_builder;

static plumb_error *set(criteria_builder *b, const char *output, plumb_setting setting,
                        long double value)
{
    if (!b->criteria)
        TRY(criteria_new_in(b->pool, &b->criteria));
    return plumb_criteria_set(b->criteria, output, setting, (double)value);
}

static plumb_error *set_number(criteria_builder *b, const char *output, plumb_setting setting,
                               const char *text)
{
    long double value;
    TRY(parse_number(text, &value));
    return set(b, output, setting, value);
}

static plumb_error *set_statistic(criteria_builder *b, const char *output, plumb_setting setting,
                                  const char *text)
{
    size_t stat;
    TRY(parse_choice(text, stat_names(), &stat));
    return set(b, output, setting, stat);
}

static plumb_error *set_top_k(criteria_builder *b, const char *output, plumb_setting setting,
                              const char *text)
{
    const char *axis = strstr(text, ",axis=");
    if (ascii_strncasecmp(text, "top-", 4) != 0)
        return error_invalid("'%s' is not top-K or top-K,axis=A", text);
    const char *k =
        arena_text(b->pool, text + 4, axis ? (size_t)(axis - text - 4) : strlen(text + 4));
    TRY(k ? set_number(b, output, setting, k) : error_no_memory());
    return set_number(b, output, PLUMB_TOP_K_AXIS, axis ? axis + strlen(",axis=") : "-1");
}

static const struct {
    const char *flag;
    plumb_setting setting;
    plumb_error *(*set)(criteria_builder *b, const char *output, plumb_setting setting,
                        const char *text);
} per_output[] = {
    {"--atol", PLUMB_ATOL, set_number},
    {"--rtol", PLUMB_RTOL, set_number},
    {"--check-error-stat", PLUMB_STAT, set_statistic},
    {"--error-quantile", PLUMB_QUANTILE, set_number},
    {"--min-cosine", PLUMB_MIN_COSINE, set_number},
    {"--min-snr", PLUMB_MIN_SNR_DB, set_number},
    {"--max-ulps", PLUMB_MAX_ULPS, set_number},
    {"--top-k", PLUMB_TOP_K, set_number},
    {"--postprocess", PLUMB_TOP_K, set_top_k},
    {"--index-tolerance", PLUMB_INDEX_TOLERANCE, set_number},
};

static plumb_error *read_criteria(arguments *args, criteria_builder *b)
{
    size_t indices = 0;
    for (size_t i = 0; i < COUNT_OF(per_output); i++) {
        plumb_names words = args_values(args, per_output[i].flag);
        for (size_t k = 0; k < words.count; k++) {
            named_value named;
            TRY(parse_named(b->pool, words.items[k], &named));
            TRY(plumb_error_wrap(
                per_output[i].set(b, named.name, per_output[i].setting, named.value), "%s",
                per_output[i].flag));
        }
    }
    TRY(flag_choice(args, "--compare", CHOICES("simple", "indices"), &indices));
    if (args_has(args, "--compare"))
        TRY(set(b, NULL, PLUMB_COMPARE_INDICES, indices));
    if (args_has(args, "--index-tolerance") && !indices)
        return error_invalid("--index-tolerance applies only with --compare indices; add that");
    if (args_has(args, "--infinities-compare-equal"))
        TRY(set(b, NULL, PLUMB_INFINITIES_EQUAL, 1));
    if (args_has(args, "--nans-compare-equal"))
        TRY(set(b, NULL, PLUMB_NANS_EQUAL, 1));
    return args_has(args, "--no-shape-check") ? set(b, NULL, PLUMB_IGNORE_SHAPE, 1) : NULL;
}

static plumb_error *read_pass_rate(arguments *args, double *out)
{
    const char *text = args_text(args, "--min-pass-rate");
    long double rate = 0;
    if (!text)
        return NULL;
    bool percent = *text && text[strlen(text) - 1] == '%';
    /* Moving the point in the text rounds once, so 99.9% is the same double as 999 of 1000. */
    const char *share =
        percent ? arena_printf(&args->pool, "%.*se-2", (int)strlen(text) - 1, text) : text;
    if (!share)
        return error_no_memory();
    plumb_error_free(parse_number(share, &rate));
    if (!(rate > 0 && rate <= 1))
        return error_invalid(
            "--min-pass-rate takes a share above 0 and up to 1, such as 0.99 or 99%%, not '%s'",
            text);
    *out = (double)rate;
    return NULL;
}

plumb_error *read_judging(arguments *args, plumb_run_options *out)
{
    const char *script = args_text(args, "--compare-func-script");
    criteria_builder b = {&args->pool};
    plumb_judge_options *options;
    TRY(read_criteria(args, &b));
    TRY(ARENA_NEW(&args->pool, options, 1));
    *options = (plumb_judge_options){
        .size = sizeof *options,
        .criteria = b.criteria,
        .check_nan = args_has(args, "--validate") || args_has(args, "--check-nan"),
        .check_inf = args_has(args, "--validate") || args_has(args, "--check-inf"),
        .fail_fast = args_has(args, "--fail-fast"),
        .exact_names = args_has(args, "--exact-names"),
        .strict = args_has(args, "--strict"),
    };
    out->judge_options = options;
    TRY(read_pass_rate(args, &options->min_pass_rate));
    if (script && b.criteria)
        return error_invalid(
            "--compare-func-script judges alone; drop the tolerances and other criteria");
    return script ? script_start_comparing(&args->pool, script, options) : NULL;
}
