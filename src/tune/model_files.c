/* The files that serving a model reads, and where each goes in a copy of its folder. */
#include <libdeflate.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "tune/source.h"

typedef struct {
    arena *pool;
    const deployment *how;
    const char *folder; /* The model's new one. */
    file_list *files;
    name_map taken;
    /* Of a pipeline. */
    const char *version;
    name_list homes; /* The folders that its files come from. */
    const char *timing_cache;
    bool lacks_model;
} packing;

/* `to` is NULL if memory ran out. */
static plumb_error *add(packing *p, carried_file file)
{
    if (!file.to)
        return error_no_memory();
    if (map_has(&p->taken, file.to))
        return NULL;
    TRY(file.from ? path_absolute(p->pool, file.from, &file.from) : NULL);
    TRY(map_set(p->pool, &p->taken, file.to, 0));
    return LIST_ADD(p->pool, p->files, file);
}

static plumb_error *add_inside(packing *p, const char *from, const char *pattern, const char *to)
{
    name_list paths = {0};
    TRY(from ? path_glob(p->pool, from, pattern, &paths) : error_no_memory());
    for (size_t i = 0; i < paths.count; i++)
        if (!path_is_folder(paths.items[i]))
            TRY(add(p, (carried_file){paths.items[i],
                                      arena_printf(p->pool, "%s/%s", to, path_name(paths.items[i])),
                                      .may_link = true}));
    return NULL;
}

static plumb_error *add_model(packing *p, const plumb_model *model, const char *to)
{
    char folder[PATH_MAX], real[PATH_MAX];
    option_list data;
    TRY(add(p, (carried_file){model->path, to, .may_link = true}));
    TRY(model_data_files(p->pool, model, &data));
    path_folder(to, folder);
    path_folder(model->file.path ? model->file.path : "", real);
    /* A link to weights is followed only into the folder where the model really lies. */
    for (size_t i = 0; i < data.count; i++)
        TRY(add(p, (carried_file){data.items[i].value,
                                  arena_printf(p->pool, "%s/%s", folder, data.items[i].key),
                                  .may_link = path_is_inside(data.items[i].value, real)}));
    return NULL;
}

/* Further groups that name one cache have it with .2 and so on. An empty file is a cache too, and
 * has the server take that place for it. */
static plumb_error *add_cache(packing *p, const char *from, const char *to)
{
    bool exists = access(from, F_OK) == 0;
    TRY(add(p, (carried_file){exists ? from : NULL, to, .is_cache = true}));
    for (int number = 2; exists; number++) {
        const char *next = arena_printf(p->pool, "%s.%d", from, number);
        if (!next)
            return error_no_memory();
        if ((exists = access(next, F_OK) == 0))
            TRY(add(p, (carried_file){next, arena_printf(p->pool, "%s.%d", to, number),
                                      .is_cache = true}));
    }
    return NULL;
}

/* Files that lay together still do, in a folder where none can be taken for the version's own. */
static plumb_error *name_in_version(packing *p, const char *path, const char **out)
{
    char home[PATH_MAX];
    size_t at = 0;
    path_folder(path, home);
    while (at < p->homes.count && strcmp(p->homes.items[at], home) != 0)
        at++;
    if (at == p->homes.count) {
        const char *copy = arena_string(p->pool, home);
        TRY(copy ? LIST_ADD(p->pool, &p->homes, copy) : error_no_memory());
    }
    *out = arena_printf(p->pool, "files/%zu/%s", at + 1, path_name(path));
    return *out ? NULL : error_no_memory();
}

static plumb_error *place_in_version(void *context, const char *key, const char *path,
                                     bool is_beside, const char **out)
{
    packing *p = context;
    bool is_model = strcmp(key, "model") == 0, is_cache = span_starts(span_of(key), "model::");
    char real[PATH_MAX];
    const char *name;
    plumb_model *model;
    TRY(path_absolute(p->pool, path_is_folder(path) && realpath(path, real) ? real : path, &path));
    bool exists = access(*out = path, F_OK) == 0;
    p->lacks_model |= is_model && !exists;
    if ((p->timing_cache && strcmp(path, p->timing_cache) == 0) ||
        (!exists && !strstr(key, "cache")))
        return NULL;
    TRY(name_in_version(p, path, &name));
    const char *to = arena_printf(p->pool, "%s/%s", p->version, name);
    *out = is_beside && (exists || is_cache) ? name
           : to                              ? arena_printf(p->pool, "%s/%s", p->folder, to)
                                             : NULL;
    if (!to || !*out)
        return error_no_memory();
    if (is_cache)
        return add_cache(p, path, to);
    /* A calibration cache that is there is believed, so it gets only its folder. */
    if (!exists)
        return add(p, (carried_file){NULL, arena_printf(p->pool, "%s.keep", to)});
    if (path_is_folder(path))
        return add_inside(p, path, "*.[nN][pP][yYzZ]", to);
    if (!is_model)
        return add(p, (carried_file){path, to, .may_link = !strstr(key, "cache")});
    TRY(model_load_in(p->pool, path, NULL, &model));
    return add_model(p, model, to);
}

static plumb_error *add_pipeline(packing *p, const model_version *v, const model_set *set,
                                 const char *to)
{
    pipe_draft draft;
    buffer text = {0};
    p->version = v->source.version;
    p->homes.count = 0;
    TRY(draft_new(p->pool, v, &draft));
    TRY(set ? draft_choose(&draft, set, p->how, p->folder) : NULL);
    TRY(draft_place_paths(&draft, place_in_version, p));
    draft_to_yaml(&draft, &text);
    const char *yaml = buffer_finish(&text, p->pool);
    return yaml ? add(p, (carried_file){NULL, to, span_of(yaml)}) : error_no_memory();
}

/* A lone model's NAME.inputs.npz is a repository's inputs.npz. */
static const char *name_in_folder(const model_source *source, const char *path)
{
    return source->folder ? path + strlen(source->folder) + 1
                          : path_name(path) + strlen(source->name) + 1;
}

static plumb_error *add_version(packing *p, const model_version *v, const model_set *set)
{
    const served_version *served = v->served;
    const model_source *source = &v->source;
    const char *const saved[] = {served->saved_inputs, served->saved_outputs};
    for (size_t i = 0; i < COUNT_OF(saved); i++)
        if (saved[i])
            TRY(add(p,
                    (carried_file){saved[i], name_in_folder(source, saved[i]), .may_link = true}));
    for (size_t i = 0; source->folder && i < served->config->output.count; i++) {
        const char *labels = served->config->output.items[i]->label_filename;
        const char *path = arena_printf(p->pool, "%s/%s", source->folder, labels ? labels : "");
        if (labels && *labels)
            TRY(add(p, (carried_file){path, path ? labels : NULL, .may_link = true}));
    }
    if (source->folder)
        TRY(add_inside(p, arena_printf(p->pool, "%s/warmup", source->folder), "*", "warmup"));
    if (!v->file)
        return NULL;
    const char *to = source->folder          ? name_in_folder(source, v->file)
                     : v->pipe               ? "1/model.yaml"
                     : served->graph->engine ? "1/model.plumb"
                                             : "1/model.onnx";
    return v->pipe ? add_pipeline(p, v, set, to) : add_model(p, served->graph, to);
}

static plumb_error *pack(packing *p, const stored_model *m, const model_set *set)
{
    *p->files = (file_list){0};
    if (p->how && p->how->timing_cache)
        TRY(path_absolute(p->pool, p->how->timing_cache, &p->timing_cache));
    for (size_t i = 0; i < m->versions.count; i++)
        TRY(add_version(p, m->versions.items[i], set));
    return NULL;
}

plumb_error *stored_model_files(arena *pool, const stored_model *m, const model_set *set,
                                const deployment *how, const char *folder, file_list *out)
{
    return pack(&(packing){pool, how, folder, out}, m, set);
}

/* A checksum of each block is many times as fast as the digest of all bytes. */
static plumb_error *digest_file(digest *hash, const char *path)
{
    enum { BLOCK = 1 << 20 };
    blob *file;
    TRY(plumb_error_wrap(blob_open(path, &file), "%s", path));
    digest_add_number(hash, file->size);
    for (size_t at = 0; at < file->size; at += BLOCK) {
        span block = {file->data + at, MIN(file->size - at, BLOCK)};
        digest_add_number(hash, (uint64_t)libdeflate_crc32(0, block.data, block.size) << 32 |
                                    libdeflate_adler32(1, block.data, block.size));
        blob_evict(file, block);
    }
    blob_free(file);
    return NULL;
}

/* Libraries of operators and replays of tactics change what a runner does. */
static plumb_error *digest_runner_files(arena *pool, digest *hash, const char *text)
{
    runner_spec spec = {0};
    TRY(text ? spec_parse(pool, text, &spec) : NULL);
    for (size_t i = 0; i < spec.options.count; i++) {
        plumb_option option = spec.options.items[i];
        if ((strcmp(option.key, "custom_ops") == 0 || strcmp(option.key, "load_tactics") == 0) &&
            access(option.value, R_OK) == 0)
            TRY(digest_file(hash, option.value));
    }
    return NULL;
}

static plumb_error *digest_model(arena *pool, stored_model *m)
{
    file_list files;
    packing p = {pool, NULL, "", &files};
    TRY(pack(&p, m, NULL));
    digest_add_number(&m->contents, m->config_text.size);
    digest_take(&m->contents, m->config_text);
    for (const carried_file *file = files.items; file < files.items + files.count; file++) {
        /* Serving writes its caches, which must not make it another model. */
        if (file->is_cache && !p.lacks_model)
            continue;
        digest_add_text(&m->contents, file->to);
        digest_take(&m->contents, file->text);
        TRY(file->from ? digest_file(&m->contents, file->from) : NULL);
    }
    for (size_t i = 0; i < m->versions.count; i++) {
        const model_version *v = m->versions.items[i];
        digest_add_number(&m->contents, v->source.folder != NULL);
        for (size_t k = 0; k < v->stages.count; k++)
            TRY(digest_runner_files(pool, &m->contents, v->stages.items[k].usual.runner));
    }
    return NULL;
}

plumb_error *stored_model_digest(stored_model *m)
{
    arena pool = {0};
    plumb_error *err = digest_model(&pool, m);
    arena_free(&pool);
    return err;
}
