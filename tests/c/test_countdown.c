/* Time limits that leave out pauses. */
#include "base/process.h"
#include "check.h"

TEST(a_gap_without_a_look_is_a_pause)
{
    countdown left = countdown_start(0.7);
    clock_sleep(0.8);
    assert_false(countdown_is_over(&left));
}

/* As the reference waits for a node that it has handed to a worker. */
TEST(a_wait_under_another_limit_counts_in_full)
{
    countdown outer = countdown_start(0.7), inner = countdown_start(0.8);
    while (!countdown_is_over(&inner))
        clock_sleep(0.05);
    assert_true(countdown_is_over(&outer));
}

RUN_TESTS(cmocka_unit_test(a_gap_without_a_look_is_a_pause),
          cmocka_unit_test(a_wait_under_another_limit_counts_in_full))
