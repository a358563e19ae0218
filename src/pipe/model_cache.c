/* The key model::cache: an engine file, which is used only for what it was built from. */
#include <unistd.h>

#include "base/digest.h"
#include "base/path.h"
#include "pipe/model.h"

static const char *const editing_keys[] = {EDITING_KEYS};
static const char *const batching_keys[] = {"min", "max", "max_batch_size", "check_batch"};

static plumb_error *digest_files(arena *pool, digest *hash, const char *path)
{
    name_list files = {0};
    blob *bytes;
    if (path && path_is_folder(path))
        TRY(path_glob(pool, path, "*.[nN][pP][yYzZ]", &files));
    else if (path && access(path, R_OK) == 0)
        TRY(LIST_ADD(pool, &files, path));
    for (size_t i = 0; i < files.count; i++) {
        TRY(blob_open(files.items[i], &bytes));
        digest_take(hash, blob_span(bytes));
        blob_free(bytes);
    }
    return NULL;
}

/* What the engine is built from: the keys, then the machine, then the files. Only the first part
 * can be checked where the model is not at hand. */
static plumb_error *make_tag(const pipe_model *s, const runner_choice *choice, const char **out)
{
    digest keys = {0}, rest = {0};
    for (size_t i = 0; i < COUNT_OF(editing_keys); i++)
        digest_add_text(&keys, pipe_model_option(s, editing_keys[i]));
    /* A cache is not checked again, so it must not outlast a key that spared it the batch check. */
    for (size_t i = 0; i < COUNT_OF(batching_keys); i++)
        digest_add_text(&keys, pipe_model_option(s, batching_keys[i]));
    if (choice) {
        digest_add_text(&rest, spec_text(s->pool, &choice->spec));
        digest_add_number(&rest, setting_is_off(pipe_model_option(s, "verify")));
        TRY(digest_files(s->pool, &rest, pipe_model_option(s, "load_inputs")));
        digest_add_text(&rest, choice->site.hardware);
        digest_add_text(&rest, choice->site.version);
        digest_take(&rest, blob_span(s->model->file.bytes));
        for (size_t i = 0; i < s->model->tensors.count; i++)
            if (s->model->tensors.items[i]->is_external)
                digest_take(&rest, s->model->tensors.items[i]->bytes);
        TRY(digest_files(s->pool, &rest, pipe_model_option(s, "calibrate_input")));
        TRY(digest_files(s->pool, &rest, pipe_model_option(s, "calibrate_cache")));
    }
    const char *parts[] = {digest_text(s->pool, &keys), choice ? digest_text(s->pool, &rest) : ""};
    *out = parts[0] && parts[1] ? arena_printf(s->pool, "%s-%s", parts[0], parts[1]) : NULL;
    return *out ? NULL : error_no_memory();
}

plumb_error *cache_load(const pipe_model *s, const runner_choice *choice, const plumb_model **out)
{
    const char *path = s->cache, *tag;
    plumb_model *cached = NULL;
    *out = NULL;
    if (!path || !path_is_engine(path))
        return NULL;
    TRY(make_tag(s, choice, &tag));
    plumb_error *err = model_load_in(s->pool, path, NULL, &cached);
    bool fresh = !err && cached->engine->tag && span_starts(span_of(cached->engine->tag), tag);
    if (!fresh)
        observe_log(s->setup->observer, PLUMB_LOG_INFO, "The cache %s is stale: %s", path,
                    err ? plumb_error_message(err) : "it has another model, keys or device");
    plumb_error_free(err);
    *out = fresh ? cached : NULL;
    return NULL;
}

plumb_error *cache_request(const pipe_model *s, runner_choice *choice)
{
    const char *path = s->cache, *tag;
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size && !path_is_engine(path)) {
        observe_log(
            s->setup->observer, PLUMB_LOG_WARNING,
            "model::cache is %s, which Plumb did not write, so it is left alone and nothing "
            "is cached; name another file",
            path);
        return NULL;
    }
    /* Made anew, since calibrating may just have written its cache. */
    TRY(make_tag(s, choice, &tag));
    TRY(spec_add_default(s->pool, &choice->spec, "tag", tag));
    return spec_add_default(s->pool, &choice->spec, "save_engine", path);
}
