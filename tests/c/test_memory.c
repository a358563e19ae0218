/* Arenas when memory is short. */
#include <sys/resource.h>

#include "base/arena.h"
#include "base/cgroup.h"
#include "base/memory.h"
#include "check.h"

/* Under a cgroup's limit the allocation would succeed, so the arena must stop while one does. */
TEST(an_arena_stops_short_of_the_memory_that_is_free)
{
    const size_t mb = 1 << 20, used = kernel_number("/proc/self/status", "VmData:", 0) * 1024;
    struct rlimit cap;
    arena pool = {0};
    size_t taken = 0;
    assert_int_equal(getrlimit(RLIMIT_DATA, &cap), 0);
    cap.rlim_cur = used + 128 * mb;
    assert_int_equal(setrlimit(RLIMIT_DATA, &cap), 0);
    while (arena_array(&pool, 16, mb))
        taken += 16 * mb;
    assert_true(taken >= 64 * mb && taken <= 96 * mb);
    void *more = memory_alloc(24 * mb);
    assert_non_null(more);
    memory_free(more);
    arena_free(&pool);
}

RUN_TESTS(cmocka_unit_test(an_arena_stops_short_of_the_memory_that_is_free))
