/* NVRTC's calls, by the machine's C++ compiler. */
#include <dlfcn.h>
#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "simulator.h"

enum { MOST_HEADERS = 32, LARGEST_RESULT = 4 << 20 };

struct _nvrtcProgram {
    const char *source, *texts[MOST_HEADERS], *names[MOST_HEADERS];
    int header_count;
    char folder[32];
    size_t size;
    char result[LARGEST_RESULT]; /* The binary, or the log. */
};

nvrtcResult nvrtcVersion(int *major, int *minor)
{
    *major = CUDA_MAJOR;
    *minor = 99;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result)
{
    return "simulated";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *out, const char *source, const char *name, int count,
                               const char *const *texts, const char *const *names)
{
    if (count > MOST_HEADERS || !(*out = calloc(1, sizeof **out)))
        return NVRTC_ERROR_OUT_OF_MEMORY;
    (*out)->source = source;
    (*out)->header_count = count;
    memcpy((void *)(*out)->texts, (const void *)texts, (size_t)count * sizeof *texts);
    memcpy((void *)(*out)->names, (const void *)names, (size_t)count * sizeof *names);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    free(*program);
    return NVRTC_SUCCESS;
}

#define REAL(name) ((__typeof__(&(name)))dlsym(library, #name))

static nvrtcResult ask_real_one(nvrtcProgram p, void *library, int count,
                                const char *const *options)
{
    nvrtcProgram real;
    if (!library)
        fail("SIMULATED_NVRTC cannot be loaded");
    REAL(nvrtcCreateProgram)(&real, p->source, "kernel", p->header_count, p->texts, p->names);
    nvrtcResult result = REAL(nvrtcCompileProgram)(real, count, options);
    REAL(nvrtcGetProgramLogSize)(real, &p->size);
    REAL(nvrtcGetProgramLog)(real, p->result);
    REAL(nvrtcDestroyProgram)(&real);
    return result;
}

/* With `text` it writes the file. Else it reads it into `into` if that is given, and removes it. */
static size_t use_file(nvrtcProgram p, const char *name, const char *text, char *into)
{
    char path[96];
    size_t size = 0;
    snprintf(path, sizeof path, "%s/%s", p->folder, name);
    FILE *file = text || into ? fopen(path, text ? "we" : "re") : NULL;
    if (file) {
        size = text ? (size_t)fputs(text, file) : fread(into, 1, LARGEST_RESULT - 16, file);
        fclose(file);
    }
    if (!text)
        unlink(path);
    return size;
}

static int run_compiler(const char *folder)
{
    char *line[] = {"c++",
                    "-std=c++17",
                    "-O1",
                    "-w",
                    "-shared",
                    "-fPIC",
                    "-nostdlib",
                    "-fno-exceptions",
                    "-fno-threadsafe-statics",
                    "-fno-strict-aliasing",
                    "-fvisibility=hidden",
                    "-mf16c",
                    "-fsanitize=alignment",
                    "-fsanitize-undefined-trap-on-error",
                    "-I",
                    SIMULATOR_DIR,
                    "main.cpp",
                    "-lm",
                    "-lgcc",
                    "-o",
                    "binary",
                    NULL};
    posix_spawn_file_actions_t actions;
    int status = 1;
    pid_t child;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, folder);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, 0600);
    if (posix_spawnp(&child, *line, &actions, NULL, line, environ) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram p, int count, const char *const *options)
{
    const char *real = getenv("SIMULATED_NVRTC");
    note("compile", 1);
    /* By name alone, as the real one does. */
    if (!dlopen(BUILTINS, RTLD_NOW | RTLD_LOCAL))
        return NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
    if (real && ask_real_one(p, dlopen(real, RTLD_NOW | RTLD_LOCAL), count, options))
        return NVRTC_ERROR_COMPILATION;
    if (!mkdtemp(strcpy(p->folder, "/tmp/simulated-XXXXXX")))
        return NVRTC_ERROR_INTERNAL_ERROR;
    use_file(p, "main.cpp", p->source, NULL);
    for (int i = 0; i < p->header_count; i++)
        if (strcmp(p->names[i], "hardware.cuh") != 0)
            use_file(p, p->names[i], p->texts[i], NULL);
    int status = run_compiler(p->folder);
    p->size = use_file(p, "log", NULL, p->result);
    p->result[p->size++] = 0;
    if (!status) {
        size_t size = use_file(p, "binary", NULL, p->result + sizeof size);
        memcpy(p->result, &size, sizeof size);
        p->size = size + sizeof size;
    }
    for (int i = 0; i <= p->header_count; i++)
        use_file(p, i ? p->names[i - 1] : "main.cpp", NULL, NULL);
    rmdir(p->folder);
    return status ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t *out)
{
    *out = p->size;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char *out)
{
    memcpy(out, p->result, p->size);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t *out)
{
    return nvrtcGetCUBINSize(p, out);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char *out)
{
    return nvrtcGetCUBIN(p, out);
}
