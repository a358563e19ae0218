/* The kernel's files as each kind of host lays them out, in a folder of the test's. */
#include "base/cgroup.h"
#include "base/path.h"
#include "base/writer.h"
#include "check.h"

#define MOUNT "sys/fs/cgroup/"

static void put(const char *path, const char *text)
{
    char folder[PATH_MAX];
    path_folder(path, folder);
    ok(path_make_folders(folder));
    ok(file_save(path, text, strlen(text)));
}

static void expect(size_t cores, size_t memory, size_t left)
{
    assert_int_equal(cgroup_cores("."), cores);
    assert_int_equal(cgroup_memory("."), memory);
    assert_int_equal(cgroup_memory_left("."), left);
}

TEST(the_tightest_group_above_a_service_counts)
{
    expect(SIZE_MAX, SIZE_MAX, SIZE_MAX);
    put("proc/self/cgroup", "0::/work.slice/a:b.service\n");
    put(MOUNT "work.slice/a:b.service/cpu.max", "max 100000\n");
    put(MOUNT "work.slice/a:b.service/memory.max", "max\n");
    put(MOUNT "other.slice/cpu.max", "1000 100000\n");
    expect(SIZE_MAX, SIZE_MAX, SIZE_MAX);
    put(MOUNT "work.slice/a:b.service/cpu.max", "250000 100000\n");
    put(MOUNT "work.slice/a:b.service/memory.max", "5000\n");
    put(MOUNT "work.slice/a:b.service/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\n");
    expect(3, 5000, 4000);
    put(MOUNT "work.slice/cpu.max", "100000 50000\n");
    put(MOUNT "work.slice/memory.max", "9000\n");
    put(MOUNT "work.slice/memory.stat", "anon 8500\n");
    expect(2, 5000, 500);
}

TEST(a_container_has_its_group_at_the_top)
{
    put("proc/self/cgroup", "0::/\n");
    put(MOUNT "cpu.max", "50000 100000\n");
    put(MOUNT "memory.max", "5000\n");
    put(MOUNT "memory.stat", "anon 6000\n");
    expect(1, 5000, 0);
}

TEST(version_1_has_a_tree_for_each_controller)
{
    put("proc/self/cgroup", "5:cpuset:/pinned\n4:memory:/job/7\n3:cpuacct,cpu:/docker/3f\n0::/\n");
    put(MOUNT "cpu/pinned/cpu.cfs_quota_us", "1000\n");
    put(MOUNT "cpu/pinned/cpu.cfs_period_us", "100000\n");
    put(MOUNT "cpu/cpu.cfs_quota_us", "-1\n");
    put(MOUNT "cpu/cpu.cfs_period_us", "100000\n");
    put(MOUNT "memory/memory.limit_in_bytes", "9223372036854771712\n");
    put(MOUNT "memory/job/memory.limit_in_bytes", "5000\n");
    put(MOUNT "memory/job/memory.stat", "rss 0\ntotal_rss 1000\n");
    expect(SIZE_MAX, 5000, 4000);
    put(MOUNT "cpu/cpu.cfs_quota_us", "400000\n");
    expect(4, 5000, 4000);
}

RUN_TESTS(cmocka_unit_test(the_tightest_group_above_a_service_counts),
          cmocka_unit_test(a_container_has_its_group_at_the_top),
          cmocka_unit_test(version_1_has_a_tree_for_each_controller))
