/* The `plumb` command of a wheel. pip puts it among the scripts, apart from the package, where the
 * real program lies beside its libraries. A script would take the time of starting Python. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROGRAM "/plumb/bin/plumb"

/* A prefix may have packages for several Pythons. The last one installed wrote this file. */
static void find_program(const char *folder, char out[PATH_MAX])
{
    /* From the scripts' folder: as installed by default, with --user or --prefix; and --target. */
    static const char *const places[] = {"/../lib*/python*/*-packages" PROGRAM, "/.." PROGRAM};
    char pattern[2 * PATH_MAX + 64], *end = pattern;
    time_t newest = 0;
    for (; *folder; *end++ = *folder++)
        if (strchr("*?[\\", *folder))
            *end++ = '\\';
    *out = 0;
    for (size_t i = 0; i < sizeof places / sizeof *places && !*out; i++) {
        glob_t found;
        struct stat about;
        memcpy(end, places[i], strlen(places[i]) + 1);
        if (glob(pattern, 0, NULL, &found) != 0)
            continue;
        for (char **path = found.gl_pathv; *path; path++)
            if (stat(*path, &about) == 0 && about.st_ctime >= newest && realpath(*path, out))
                newest = about.st_ctime;
        globfree(&found);
    }
}

int main(int count, char **arguments)
{
    char folder[PATH_MAX], program[PATH_MAX], python[PATH_MAX + 16];
    (void)count;
    if (!realpath("/proc/self/exe", folder)) {
        perror("[!] cannot find where Plumb is installed: /proc/self/exe");
        return 2;
    }
    *strrchr(folder, '/') = 0;
    find_program(folder, program);
    if (!*program) {
        fprintf(stderr,
                "[!] the package plumb-onnx is not installed beside %s; link to this command "
                "instead of copying it, or run `python -m plumb`\n",
                folder);
        return 2;
    }
    /* Users' scripts run in the environment's Python, whether or not it is active. */
    snprintf(python, sizeof python, "%s/python3", folder);
    if (access(python, X_OK) == 0)
        setenv("PLUMB_PYTHON", python, 0);
    execv(program, arguments);
    fprintf(stderr, "[!] cannot start %s: %m\n", program);
    return 2;
}
