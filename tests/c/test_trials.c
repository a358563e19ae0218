/* Which of a search's trials is taken further, on made-up measurements. */
#include <math.h>

#include "check.h"
#include "tune/search.h"

enum { SETTINGS = 3, MOST_TRIALS = 8 };

/* Setting i has two instances with batches of 2^i, so 2, 4 and 8 callers fill them. */
typedef struct {
    search search;
    stage_choice choices[SETTINGS];
    const stage_choice *chosen[SETTINGS];
    setting settings[SETTINGS];
    double levels[MOST_TRIALS];
    plumb_point points[MOST_TRIALS];
    trial trials[MOST_TRIALS], *listed[MOST_TRIALS];
} made_up;

static void begin(made_up *m)
{
    static visit only;
    static double one_row = 1;
    static stage_plan planned;
    static const endpoint model = {.route = {&only, 1}};
    static endpoint_plan plan = {&model, .kind = LOAD_CLOSED, .batch_sizes = {&one_row, 1}};
    *m = (made_up){{.stages = &planned, .endpoints = &plan, .stage_count = 1, .endpoint_count = 1}};
    m->search.trials.items = m->listed;
    for (size_t i = 0; i < SETTINGS; i++) {
        m->choices[i].config = (plumb_stage_config){.instances = 2, .max_batch_size = 1 << i};
        m->chosen[i] = &m->choices[i];
        m->settings[i].choices = &m->chosen[i];
    }
}

static const trial *measure(made_up *m, size_t which, double callers, double rate, bool passed)
{
    size_t i = m->search.trials.count++;
    m->levels[i] = callers;
    m->points[i].standing = (plumb_standing){passed, !passed, log(rate)};
    m->trials[i] = (trial){&m->settings[which], &m->levels[i], &m->points[i]};
    return m->listed[i] = &m->trials[i];
}

TEST(the_nearest_setting_that_was_only_just_filled_gets_more_callers)
{
    made_up m;
    begin(&m);
    measure(&m, 0, 8, 130, true);
    const trial *further = measure(&m, 1, 4, 115, true), *nearer = measure(&m, 2, 8, 125, true);
    assert_ptr_equal(trial_underloaded(&m.search), nearer);
    measure(&m, 2, 16, 140, false);
    assert_ptr_equal(trial_underloaded(&m.search), further);
}

TEST(a_setting_that_more_callers_cannot_put_ahead_gets_none)
{
    const struct {
        double callers, rate;
        bool passed;
    } rivals[] = {{12, 125, true}, {8, 90, true}, {8, 125, false}};
    for (size_t i = 0; i < COUNT_OF(rivals); i++) {
        made_up m;
        begin(&m);
        measure(&m, 0, 2, 130, true);
        measure(&m, 2, rivals[i].callers, rivals[i].rate, rivals[i].passed);
        assert_null(trial_underloaded(&m.search));
    }
}

RUN_TESTS(cmocka_unit_test(the_nearest_setting_that_was_only_just_filled_gets_more_callers),
          cmocka_unit_test(a_setting_that_more_callers_cannot_put_ahead_gets_none))
