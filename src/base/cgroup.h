/* The limits that a container, systemd or a batch scheduler sets, by cgroups of either version. The
 * tightest counts, of the process's own group and those above it. SIZE_MAX stands for none.
 *
 * `root` goes before /proc and /sys, and is "" but in tests. */
#ifndef BASE_CGROUP_H
#define BASE_CGROUP_H

#include <stddef.h>

size_t cgroup_cores(const char *root); /* Rounded up. */
size_t cgroup_memory(const char *root);
/* The same less what the group uses and cannot drop. */
size_t cgroup_memory_left(const char *root);

/* The number after `label`, on the first line of a kernel's file that starts with that. */
size_t kernel_number(const char *path, const char *label, size_t otherwise);

#endif
