#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu.h"

/* The headers' macros give a call its current name, such as cuMemAlloc_v2. */
#define QUOTED(name) #name
#define CALL_ROW(name) {QUOTED(name), offsetof(nvidia_calls, name)},

#define BY_PIP "run `pip install \"plumb-onnx[cuda]\"`"

enum { CUDA_MAJOR = CUDA_VERSION / 1000 };

typedef struct {
    const char *name;
    size_t offset;
} call;

nvidia_calls nv;

static const struct {
    const char *name, *file;
    int soname;
    int least; /* As `version_of` counts. */
    const call *calls;
    const char *remedy;
} libraries[] = {
    {"the NVIDIA driver", "libcuda.so", 1, CUDA_MAJOR * 10000,
     (const call[]){DRIVER_CALLS(CALL_ROW){0}}, "install a current one, or use --cpu"},
    /* Before 12.4 it lacks the option -minimal. */
    {"NVRTC", "libnvrtc.so", CUDA_MAJOR, MAX(CUDA_MAJOR * 10000, 120400),
     (const call[]){NVRTC_CALLS(CALL_ROW){0}},
     BY_PIP ", install the CUDA toolkit, or set PLUMB_CUDA_PATH to its folder"},
    {"cuBLASLt", "libcublasLt.so", CUBLAS_VER_MAJOR, CUBLAS_VER_MAJOR * 10000,
     (const call[]){CUBLAS_CALLS(CALL_ROW){0}},
     BY_PIP ", install the CUDA toolkit, set PLUMB_CUDA_PATH to its folder, or "
            "do without by --tactic-sources"},
    {"cuDNN", "libcudnn.so", 9, 91000, (const call[]){CUDNN_CALLS(CALL_ROW){0}},
     BY_PIP ", install NVIDIA's package, set PLUMB_CUDA_PATH to its folder, or do without by "
            "--tactic-sources"},
#ifdef WITH_NVJPEG
    {"nvJPEG", "libnvjpeg.so", NVJPEG_VER_MAJOR, NVJPEG_VER_MAJOR * 10000,
     (const call[]){NVJPEG_CALLS(CALL_ROW){0}},
     BY_PIP ", install the CUDA toolkit, or set PLUMB_CUDA_PATH to its folder"},
#endif
};

static char titles[LIBRARY_COUNT][48];

static void *open_matching(const char *folder, size_t size, const char *within, const char *file)
{
    char pattern[3 * PATH_MAX], *end = pattern;
    glob_t found;
    void *handle = NULL;
    for (size_t i = 0; i < size && i < PATH_MAX; *end++ = folder[i++])
        if (strchr("*?[\\", folder[i]))
            *end++ = '\\';
    snprintf(end, PATH_MAX, "/%s%s", within, file);
    if (size && glob(pattern, 0, NULL, &found) == 0) {
        handle = dlopen(found.gl_pathv[0], RTLD_NOW | RTLD_LOCAL);
        globfree(&found);
    }
    return handle;
}

/* `folders` has colons between them, and may be NULL. */
static void *open_under(const char *folders, const char *file)
{
    static const char *const places[] = {"", "lib*/", "nvidia/*/lib/",
                                         "lib*/python3*/*-packages/nvidia/*/lib/"};
    void *handle = NULL;
    for (size_t size; folders && *folders && !handle; folders += size + (folders[size] == ':')) {
        size = strcspn(folders, ":");
        for (size_t i = 0; i < COUNT_OF(places) && !handle; i++)
            handle = open_matching(folders, size, places[i], file);
    }
    return handle;
}

/* If pip installed Plumb, this module is in SITE/plumb/lib/plumb/devices, and NVIDIA's wheels are
 * in SITE. */
static void *open_from_wheel(const char *file)
{
    char path[PATH_MAX];
    Dl_info self;
    const char *name = dladdr(titles, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!name)
        return NULL;
    int size = (int)(name - self.dli_fname);
    snprintf(path, sizeof path, "%.*s/../../../_native.abi3.so", size, self.dli_fname);
    return access(path, F_OK) == 0
               ? open_matching(self.dli_fname, (size_t)size, "../../../../nvidia/*/lib/", file)
               : NULL;
}

static void *open_library(const char *file)
{
    const char *others[] = {getenv("VIRTUAL_ENV"), getenv("CONDA_PREFIX"), getenv("CUDA_HOME"),
                            "/usr/local/cuda"};
    void *handle = open_under(getenv("PLUMB_CUDA_PATH"), file);
    handle = handle ? handle : open_from_wheel(file);
    handle = handle ? handle : dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; i < COUNT_OF(others) && !handle; i++)
        handle = open_under(others[i], file);
    return handle;
}

/* 10000 for each major number and 100 for each minor one. 0 if it does not say. */
static int version_of(library which, void *handle)
{
    static const char *const names[] = {"cuDriverGetVersion", "nvrtcVersion", "cublasLtGetVersion",
                                        "cudnnGetVersion", "nvjpegGetProperty"};
    union {
        void *symbol;
        CUresult (*driver)(int *);
        nvrtcResult (*nvrtc)(int *, int *);
        unsigned (*nvjpeg)(libraryPropertyType, int *);
        size_t (*other)(void);
    } ask = {dlsym(handle, names[which])};
    int major = 0, minor = 0;
    if (!ask.symbol)
        return 0;
    if (which == DRIVER)
        return ask.driver(&major) ? 0 : major / 1000 * 10000 + major % 1000 * 10;
    if (which == NVRTC)
        return ask.nvrtc(&major, &minor) ? 0 : major * 10000 + minor * 100;
    if (which == NVJPEG)
        return ask.nvjpeg(MAJOR_VERSION, &major) || ask.nvjpeg(MINOR_VERSION, &minor)
                   ? 0
                   : major * 10000 + minor * 100;
    return (int)ask.other();
}

/* NVRTC loads this part by name when it first compiles, and that of NVIDIA's wheel does not look
 * beside itself. */
static void open_builtins(void *nvrtc, int version)
{
    char file[48];
    Dl_info found;
    const char *name =
        dladdr(dlsym(nvrtc, "nvrtcVersion"), &found) ? strrchr(found.dli_fname, '/') : NULL;
    snprintf(file, sizeof file, "libnvrtc-builtins.so.%d.%d", version / 10000, version / 100 % 100);
    if (name)
        open_matching(found.dli_fname, (size_t)(name - found.dli_fname), "", file);
}

plumb_error *library_load(library which)
{
    const char *name = libraries[which].name, *remedy = libraries[which].remedy;
    char file[32];
    if (*titles[which])
        return NULL;
    snprintf(file, sizeof file, "%s.%d", libraries[which].file, libraries[which].soname);
    void *handle = open_library(file);
    int version = handle ? version_of(which, handle) : 0, least = libraries[which].least;
    if (!version)
        return host.error(PLUMB_NOT_INSTALLED, "%s is not installed, as no %s can be loaded; %s",
                          name, file, remedy);
    if (version < least)
        return host.error(PLUMB_NOT_INSTALLED,
                          "%s is too old: it is %s %d.%d, and %d.%d is needed; %s", name,
                          which == DRIVER ? "for CUDA" : "version", version / 10000,
                          version / 100 % 100, least / 10000, least / 100 % 100, remedy);
    for (const call *c = libraries[which].calls; c->name; c++) {
        void *symbol = dlsym(handle, c->name);
        if (!symbol)
            return host.error(PLUMB_NOT_INSTALLED, "%s is too old, as it lacks %s; %s", name,
                              c->name, remedy);
        memcpy((char *)&nv + c->offset, &symbol, sizeof symbol);
    }
    if (which == NVRTC)
        open_builtins(handle, version);
    int size = snprintf(titles[which], sizeof titles[which], "%s %d.%d",
                        which == DRIVER ? "CUDA" : name, version / 10000, version / 100 % 100);
    if (which == CUBLAS || which == CUDNN)
        snprintf(titles[which] + size, sizeof titles[which] - (size_t)size, ".%d", version % 100);
    return NULL;
}

const char *library_title(library which)
{
    return titles[which];
}
