#include "compare/criteria.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/port.h"
#include "plumb/tensor.h"

struct plumb_criteria {
    arena pool;
    match_rules defaults;
    name_list outputs;
    LIST(match_rules) rules;
    name_map places;
};

static const struct {
    const char *what;
    double standard, lowest, highest;
    bool whole;
} settings[SETTING_COUNT] = {
    [PLUMB_ATOL] = {"an absolute tolerance", 1e-5, 0, INFINITY},
    [PLUMB_RTOL] = {"a relative tolerance", 1e-5, 0, INFINITY},
    [PLUMB_STAT] = {"a statistic", PLUMB_STAT_ELEMWISE, 0, PLUMB_STAT_QUANTILE, true},
    [PLUMB_QUANTILE] = {"a quantile", 0.99, 0, 1},
    [PLUMB_MIN_COSINE] = {"a cosine", 0, -1, 1},
    [PLUMB_MIN_SNR_DB] = {"a signal-to-noise ratio", 0, -1000, INFINITY},
    [PLUMB_MAX_ULPS] = {"a distance in ULPs", 0, 0, INFINITY},
    [PLUMB_TOP_K] = {"K", 0, 1, 0x1p48, true},
    [PLUMB_TOP_K_AXIS] = {"an axis", -1, -PLUMB_MAX_RANK, PLUMB_MAX_RANK, true},
    [PLUMB_COMPARE_INDICES] = {"a switch", 0, 0, 1, true},
    [PLUMB_INDEX_TOLERANCE] = {"an index tolerance", 0, 0, 0x1p48, true},
    [PLUMB_INFINITIES_EQUAL] = {"a switch", 0, 0, 1, true},
    [PLUMB_IGNORE_SHAPE] = {"a switch", 0, 0, 1, true},
    [PLUMB_NANS_EQUAL] = {"a switch", 0, 0, 1, true},
};

plumb_names stat_names(void)
{
    static const char *const names[] = {"elemwise", "max", "mean", "median", "quantile"};
    return (plumb_names){names, COUNT_OF(names)};
}

plumb_error *plumb_criteria_new(plumb_criteria **out)
{
    return (*out = memory_zeroed(1, sizeof **out)) ? NULL : error_no_memory();
}

void plumb_criteria_free(plumb_criteria *criteria)
{
    if (criteria)
        arena_free(&criteria->pool);
    memory_free(criteria);
}

static void release_criteria(void *criteria)
{
    plumb_criteria_free(criteria);
}

plumb_error *criteria_new_in(arena *pool, plumb_criteria **out)
{
    TRY(plumb_criteria_new(out));
    return arena_own(pool, release_criteria, *out);
}

plumb_error *criteria_accept_non_finite(plumb_criteria *criteria)
{
    TRY(plumb_criteria_set(criteria, NULL, PLUMB_NANS_EQUAL, 1));
    return plumb_criteria_set(criteria, NULL, PLUMB_INFINITIES_EQUAL, 1);
}

static plumb_error *add_output(plumb_criteria *criteria, const char *output)
{
    arena *pool = &criteria->pool;
    const char *copy = arena_string(pool, output);
    if (!copy)
        return error_no_memory();
    TRY(LIST_ADD(pool, &criteria->rules, (match_rules){0}));
    TRY(LIST_ADD(pool, &criteria->outputs, copy));
    return map_set(pool, &criteria->places, copy, criteria->rules.count - 1);
}

plumb_error *plumb_criteria_set(plumb_criteria *criteria, const char *output, plumb_setting setting,
                                double value)
{
    if ((unsigned)setting >= SETTING_COUNT)
        return plumb_error_new(PLUMB_UNSUPPORTED, "this release has no setting %d", setting);
    if (!(value >= settings[setting].lowest && value <= settings[setting].highest) ||
        (settings[setting].whole && value != floor(value)))
        return error_invalid("%s must be a %snumber from %g to %g, not %g", settings[setting].what,
                             settings[setting].whole ? "whole " : "", settings[setting].lowest,
                             settings[setting].highest, value);
    match_rules *rules = &criteria->defaults;
    if (output) {
        if (!map_has(&criteria->places, output))
            TRY(add_output(criteria, output));
        rules = &criteria->rules.items[map_get(&criteria->places, output)];
    }
    rules->value[setting] = value;
    rules->given |= 1U << setting;
    return NULL;
}

static void overlay(match_rules *rules, const match_rules *top)
{
    for (int i = 0; i < SETTING_COUNT; i++)
        if (rules_have(top, (plumb_setting)i))
            rules->value[i] = top->value[i];
    rules->given |= top->given;
}

match_rules criteria_rules(const plumb_criteria *criteria, const char *output)
{
    match_rules rules = {0};
    const char *bracket = output ? strrchr(output, '[') : NULL;
    for (int i = 0; i < SETTING_COUNT; i++)
        rules.value[i] = settings[i].standard;
    if (criteria)
        overlay(&rules, &criteria->defaults);
    for (size_t i = 0; criteria && bracket && i < criteria->outputs.count; i++) {
        const char *sequence = criteria->outputs.items[i];
        if (strlen(sequence) == (size_t)(bracket - output) &&
            strncmp(sequence, output, strlen(sequence)) == 0)
            overlay(&rules, &criteria->rules.items[i]);
    }
    size_t own = criteria && output ? map_get_any_port(&criteria->places, output) : NOT_FOUND;
    if (own != NOT_FOUND)
        overlay(&rules, &criteria->rules.items[own]);
    return rules;
}

plumb_names criteria_outputs(const plumb_criteria *criteria)
{
    return criteria ? names_of(&criteria->outputs) : (plumb_names){0};
}

match_rules rules_exact(void)
{
    match_rules rules = criteria_rules(NULL, NULL);
    rules.value[PLUMB_ATOL] = rules.value[PLUMB_RTOL] = 0;
    rules.fixed = true;
    return rules;
}

bool rules_check_tolerance(const match_rules *rules)
{
    unsigned tolerances = 1U << PLUMB_ATOL | 1U << PLUMB_RTOL | 1U << PLUMB_STAT;
    return (rules->given & tolerances) || !rules_have_measure(rules);
}

bool rules_have_measure(const match_rules *rules)
{
    return rules->given & (1U << PLUMB_MIN_COSINE | 1U << PLUMB_MIN_SNR_DB | 1U << PLUMB_MAX_ULPS);
}
