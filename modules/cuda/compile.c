/* From a kernel's source to a function: by what the process has loaded, by the cache on disk, or by
 * NVRTC. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu.h"

static const struct {
    const char *name, *text;
} sources[] = {
#include "kernel_sources.inc"
};

typedef struct compiled {
    struct compiled *next;
    uint64_t hash;
    CUfunction function;
    char *source;
} compiled;

static plumb_error *compiler_error(nvrtcProgram program, nvrtcResult result, const char *name)
{
    size_t size = 0;
    char *log = nv.nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS ? malloc(size) : NULL;
    bool said = log && nv.nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS;
    plumb_error *err =
        host.error(PLUMB_RUNTIME, "%s cannot compile the kernel '%s' (%s): %.800s",
                   library_title(NVRTC), name, nv.nvrtcGetErrorString(result), said ? log : "");
    free(log);
    return err;
}

static plumb_error *translate(const card *c, const char *name, const text *source, binary *out)
{
    const char *names[COUNT_OF(sources)], *texts[COUNT_OF(sources)];
    char target[32];
    nvrtcProgram program = NULL;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        names[i] = sources[i].name;
        texts[i] = sources[i].text;
    }
    snprintf(target, sizeof target, "-arch=sm_%d%s", c->capability, c->capability == 90 ? "a" : "");
    /* The others spare it reading headers that no kernel needs. */
    const char *options[] = {target, "-std=c++17", "-minimal", "-no-source-include"};
    nvrtcResult result =
        nv.nvrtcCreateProgram(&program, source->data, name, COUNT_OF(sources), texts, names);
    if (!result && !(result = nv.nvrtcCompileProgram(program, COUNT_OF(options), options)) &&
        !(result = nv.nvrtcGetCUBINSize(program, &out->size)))
        result = (out->data = malloc(out->size)) ? nv.nvrtcGetCUBIN(program, out->data)
                                                 : NVRTC_ERROR_OUT_OF_MEMORY;
    plumb_error *err = result ? compiler_error(program, result, name) : NULL;
    nv.nvrtcDestroyProgram(&program);
    return err;
}

static plumb_error *load(const card *c, const char *name, binary code, CUfunction *out)
{
    char symbol[48];
    CUmodule module;

    snprintf(symbol, sizeof symbol, "plumb_%s", name);
    CUDA(cuModuleLoadData, &module, code.data);
    CUDA(cuModuleGetFunction, out, module, symbol);
    CUDA(cuFuncSetAttribute, *out, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
         c->most_shared_bytes);
    return NULL;
}

/* Takes the source if it keeps it. */
static plumb_error *find_or_make(card *c, const char *name, text *source, CUfunction *out)
{
    compiled made = {c->compiled, hash_bytes(0, source->data, source->size), NULL, source->data};
    char path[PATH_MAX];
    binary code = {0};
    for (const compiled *known = c->compiled; known; known = known->next) {
        if (known->hash == made.hash && strcmp(known->source, source->data) == 0) {
            *out = known->function;
            return NULL;
        }
    }
    bool cached = cache_path(made.hash, path), found = cached && cache_read(path, source, &code);
    plumb_error *err = found ? NULL : translate(c, name, source, &code);
    if (!err && cached && !found)
        cache_write(path, source, code);
    err = err ? err : load(c, name, code, out);
    free(code.data);
    compiled *kept = err ? NULL : malloc(sizeof *kept);
    if (!kept)
        return err ? err : no_memory();
    made.function = *out;
    *(c->compiled = kept) = made;
    source->data = NULL;
    return NULL;
}

plumb_error *compile(card *c, const char *name, text *definitions, CUfunction *out)
{
    static uint64_t of_sources;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    for (size_t i = of_sources ? COUNT_OF(sources) : 0; i < COUNT_OF(sources); i++)
        of_sources = hash_bytes(of_sources, sources[i].text, strlen(sources[i].text));
    /* The last line is all else that the binary depends on. */
    text_add(definitions, "#define NAME plumb_%s\n#include \"%s.cuh\"\n// %s, %d, %llx\n", name,
             name, library_title(NVRTC), c->capability, (unsigned long long)of_sources);
    plumb_error *err = definitions->failed ? no_memory() : find_or_make(c, name, definitions, out);
    pthread_mutex_unlock(&lock);
    free(definitions->data);
    *definitions = (text){0};
    return err;
}
