/* What counts as a match. */
#ifndef COMPARE_CRITERIA_H
#define COMPARE_CRITERIA_H

#include "base/map.h"
#include "plumb/compare.h"

enum { SETTING_COUNT = PLUMB_NANS_EQUAL + 1 };

/* The settings that hold for one output. */
typedef struct {
    double value[SETTING_COUNT];
    unsigned given; /* A bit for each setting that is not its default. */
    bool fixed;     /* From rules_exact: no flag changes them. */
} match_rules;

static inline bool rules_have(const match_rules *rules, plumb_setting setting)
{
    return rules->given >> setting & 1;
}

/* Whether the tolerances take part in the verdict. */
bool rules_check_tolerance(const match_rules *rules);
/* Whether cosine, SNR or ULPs do. */
bool rules_have_measure(const match_rules *rules);
match_rules rules_exact(void);
/* New criteria that the arena frees. */
plumb_error *criteria_new_in(arena *pool, plumb_criteria **out);
/* Lets NaN and each infinity equal itself. */
plumb_error *criteria_accept_non_finite(plumb_criteria *criteria);
/* Both pointers may be NULL. A sequence's settings hold for its elements. */
match_rules criteria_rules(const plumb_criteria *criteria, const char *output);
/* The outputs that have settings of their own. */
plumb_names criteria_outputs(const plumb_criteria *criteria);
/* "elemwise" and so on, by plumb_stat. */
plumb_names stat_names(void);

#endif
