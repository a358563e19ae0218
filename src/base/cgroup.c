#include "base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = 128 };

static bool find_line(const char *path, const char *label, char line[LONGEST_LINE])
{
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, LONGEST_LINE, file))
        found = strncmp(line, label, strlen(label)) == 0;
    if (file)
        fclose(file);
    return found;
}

/* "max" and -1 are no numbers. */
static size_t number_at(const char *text, size_t otherwise)
{
    char *end;
    long long number = strtoll(text, &end, 10);
    return end > text && number >= 0 ? (size_t)number : otherwise;
}

size_t kernel_number(const char *path, const char *label, size_t otherwise)
{
    char line[LONGEST_LINE];
    return find_line(path, label, line) ? number_at(line + strlen(label), otherwise) : otherwise;
}

typedef struct {
    char path[PATH_MAX + NAME_MAX];
    size_t size;     /* Of the folder's part. */
    bool is_unified; /* Version 2. */
} group;

static const char *file_of(group *g, const char *name)
{
    snprintf(g->path + g->size, sizeof g->path - g->size, "/%s", name);
    return g->path;
}

static size_t cores_of(group *g)
{
    char line[LONGEST_LINE];
    if (!find_line(file_of(g, g->is_unified ? "cpu.max" : "cpu.cfs_quota_us"), "", line))
        return SIZE_MAX;
    size_t quota = number_at(line, 0);
    size_t period = g->is_unified ? number_at(strchrnul(line, ' '), 0)
                                  : kernel_number(file_of(g, "cpu.cfs_period_us"), "", 0);
    return quota && period ? (quota - 1) / period + 1 : SIZE_MAX;
}

static size_t memory_of(group *g)
{
    return kernel_number(file_of(g, g->is_unified ? "memory.max" : "memory.limit_in_bytes"), "",
                         SIZE_MAX);
}

static size_t memory_left_in(group *g)
{
    size_t limit = memory_of(g);
    if (limit == SIZE_MAX)
        return limit;
    size_t used =
        kernel_number(file_of(g, "memory.stat"), g->is_unified ? "anon " : "total_rss ", 0);
    return limit > used ? limit - used : 0;
}

static bool is_listed(const char *word, char *list)
{
    bool found = false;
    while (list && !found)
        found = strcmp(strsep(&list, ","), word) == 0;
    return found;
}

/* A container may be told the host's name for its group, and have only that group mounted. The
 * folders on the way up are then missing, and the last is its own. */
static size_t tightest(const char *root, const char *controller, size_t (*limit_of)(group *))
{
    char line[PATH_MAX];
    size_t least = SIZE_MAX;
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    while (file && fgets(line, sizeof line, file)) {
        /* NUMBER:CONTROLLER,...:PATH */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        group g = {.is_unified = rest && !*controllers};
        if (!rest || !(g.is_unified || is_listed(controller, controllers)))
            continue;
        snprintf(g.path, PATH_MAX, "%s/sys/fs/cgroup/%s", root, g.is_unified ? "" : controller);
        size_t top = strlen(g.path);
        snprintf(g.path + top, PATH_MAX - top, "%s", strsep(&rest, "\n"));
        for (size_t end = g.size = strlen(g.path); g.size >= top; g.size--) {
            size_t limit = g.size == end || g.path[g.size] == '/' ? limit_of(&g) : SIZE_MAX;
            least = limit < least ? limit : least;
        }
    }
    if (file)
        fclose(file);
    return least;
}

size_t cgroup_cores(const char *root)
{
    return tightest(root, "cpu", cores_of);
}

size_t cgroup_memory(const char *root)
{
    return tightest(root, "memory", memory_of);
}

size_t cgroup_memory_left(const char *root)
{
    return tightest(root, "memory", memory_left_in);
}
