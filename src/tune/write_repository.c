/* Putting models into a repository. Each folder is made under a hidden name, and then moved in. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/writer.h"
#include "format/protobuf_text.h"
#include "tune/source.h"

/* Says that a folder is ours, and holds a digest that tells whether anything in it has changed. */
#define MARK ".plumb-tune"

enum { DEEPEST = 32 };

typedef struct {
    const stored_model *model;
    const char *folder;
    file_list files;
    int64_t most_rows; /* That an ensemble may send it, or 0 for any. */
} package;

typedef struct {
    arena *pool;
    const model_set *set;
    const deployment *how;
    const char *root;
    LIST(package) packages;
} writing;

/* The server refuses an ensemble that takes more rows than one of its steps. */
static plumb_error *fit_ensemble(writing *w, const model_config *c, package *p, json **tree)
{
    p->most_rows = c->max_batch_size;
    for (size_t i = 0; i < c->ensemble_scheduling->step.count; i++)
        for (const package *step = w->packages.items; step < p; step++)
            if (step->most_rows &&
                strcmp(step->model->name, c->ensemble_scheduling->step.items[i]->model_name) == 0)
                p->most_rows = MIN(p->most_rows, step->most_rows);
    if (p->most_rows == c->max_batch_size)
        return NULL;
    TRY(tree_copy(w->pool, p->model->config, tree));
    return tree_put(w->pool, *tree, "max_batch_size", tree_integer(p->most_rows), NULL);
}

static plumb_error *add_config(writing *w, package *p)
{
    const stored_model *m = p->model;
    const model_version *v = m->versions.items[0];
    const stage_choice *choice = NULL;
    const stage *chosen;
    json *tree = NULL;
    buffer text = {0};
    if (v->served->kind == SERVES_GRAPH)
        choice = choice_for(w->set, w->how, v->stages.items, &chosen);
    if (choice) {
        TRY(config_for_choice(w->pool, chosen, choice, w->how, sample_for(w->set, w->how, m),
                              &tree));
        json_to_integer(tree_member(tree, "max_batch_size"), &p->most_rows);
    } else if (v->served->kind == SERVES_ENSEMBLE) {
        TRY(fit_ensemble(w, v->served->config, p, &tree));
    }
    carried_file file = {NULL, "config.pbtxt", m->config_text};
    if (tree || !file.text.data) {
        pbtxt_add(&text, tree ? tree : m->config);
        const char *written = buffer_finish(&text, w->pool);
        if (!written)
            return error_no_memory();
        file.text = span_of(written);
    }
    return LIST_ADD(w->pool, &p->files, file);
}

/* Of the names, sizes and times of all that is in it. A folder's own time does not count. */
static plumb_error *stamp(arena *pool, const char *folder, int depth, digest *out)
{
    name_list paths = {0};
    TRY(path_glob(pool, folder, "*", &paths));
    TRY(path_glob(pool, folder, ".*", &paths));
    for (size_t i = 0; i < paths.count; i++) {
        const char *name = path_name(paths.items[i]);
        struct stat status;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
            (!depth && strcmp(name, MARK) == 0) || lstat(paths.items[i], &status) != 0)
            continue;
        digest_add_text(out, name);
        if (S_ISDIR(status.st_mode) && depth < DEEPEST) {
            TRY(stamp(pool, paths.items[i], depth + 1, out));
            continue;
        }
        digest_add_number(out, (uint64_t)status.st_size);
        digest_add_number(out, (uint64_t)status.st_mtim.tv_sec);
        digest_add_number(out, (uint64_t)status.st_mtim.tv_nsec);
    }
    return NULL;
}

static plumb_error *stamp_text(arena *pool, const char *folder, const char **out)
{
    digest hash = {0};
    TRY(stamp(pool, folder, 0, &hash));
    return (*out = digest_text(pool, &hash)) ? NULL : error_no_memory();
}

static plumb_error *check_place(arena *pool, const char *folder)
{
    const char *mark = arena_printf(pool, "%s/" MARK, folder);
    struct stat status;
    digest inside = {0};
    if (!mark)
        return error_no_memory();
    if (lstat(folder, &status) != 0)
        return NULL;
    TRY(S_ISDIR(status.st_mode) ? stamp(pool, folder, 0, &inside) : NULL);
    bool is_empty = !inside.halves[0] && !inside.halves[1];
    return S_ISDIR(status.st_mode) && (is_empty || access(mark, F_OK) == 0)
               ? NULL
               : error_invalid("%s is there, and `plumb tune` did not write it; move it away, or "
                               "name another folder for the output",
                               folder);
}

static plumb_error *put_file(arena *pool, const carried_file *file, const char *folder, bool links)
{
    const char *path = arena_printf(pool, "%s/%s", folder, file->to);
    char inner[PATH_MAX];
    struct stat status;
    if (!path)
        return error_no_memory();
    path_folder(path, inner);
    TRY(path_make_folders(inner));
    if (!file->from)
        return file_save(path, file->text.data, file->text.size);
    /* A model may have two names for one file of weights. */
    if (access(path, F_OK) == 0)
        return NULL;
    if (links && file->may_link && symlink(file->from, path) == 0)
        return NULL;
    TRY(file_copy(file->from, path));
    if (stat(file->from, &status) == 0)
        chmod(path, (status.st_mode & 0666) | 0600);
    return NULL;
}

static plumb_error *fill(writing *w, const package *p, const char *folder)
{
    const char *text, *mark = arena_printf(w->pool, "%s/" MARK, folder);
    for (size_t i = 0; i < p->model->versions.count; i++) {
        const char *version = p->model->versions.items[i]->source.version;
        const char *path = arena_printf(w->pool, "%s/%s", folder, version);
        TRY(path ? path_make_folders(path) : error_no_memory());
    }
    for (size_t i = 0; i < p->files.count; i++)
        TRY(put_file(w->pool, &p->files.items[i], folder, w->how->is_trial));
    TRY(stamp_text(w->pool, folder, &text));
    /* A trial's server writes its caches, and nothing there is the user's. */
    text = w->how->is_trial ? "trial" : text;
    return mark ? file_save(mark, text, strlen(text)) : error_no_memory();
}

/* Whether nothing would be lost with it: it is as it was written, and is not what was tuned. */
static plumb_error *is_spare(writing *w, const package *p, bool *out)
{
    const char *mark = arena_printf(w->pool, "%s/" MARK, p->folder), *now;
    char real[PATH_MAX], source[PATH_MAX];
    blob *file;
    TRY(mark ? stamp_text(w->pool, p->folder, &now) : error_no_memory());
    TRY(plumb_error_wrap(blob_open(mark, &file), "%s", mark));
    *out = span_is_word(blob_span(file), now) || span_is_word(blob_span(file), "trial");
    blob_free(file);
    *out &= realpath(p->folder, real) != NULL;
    for (size_t i = 0; *out && i < p->files.count; i++) {
        const carried_file *carried = &p->files.items[i];
        *out = !carried->from || !realpath(carried->from, source) || !path_is_inside(source, real);
    }
    return NULL;
}

/* A server finds one folder or the other there at all times, if the file system can do that. */
static bool exchange(const char *a, const char *b)
{
    return renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0;
}

static plumb_error *move_in(writing *w, const package *p, const char *staged)
{
    const char *old = NULL;
    bool spare;
    if (rename(staged, p->folder) == 0)
        return NULL;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return error_errno("cannot make %s", p->folder);
    TRY(is_spare(w, p, &spare));
    if (spare && exchange(staged, p->folder))
        return NULL;
    for (int number = 1; !old || lstat(old, &(struct stat){0}) == 0; number++)
        if (!(old = arena_printf(w->pool, "%s/.%s.old-%d", w->root, p->model->name, number)))
            return error_no_memory();
    if (rename(p->folder, old) != 0)
        return error_errno("cannot replace %s", p->folder);
    if (rename(staged, p->folder) != 0) {
        plumb_error *err = error_errno("cannot make %s", p->folder);
        return rename(old, p->folder) == 0 ? err
                                           : plumb_error_wrap(err, "what was there is in %s", old);
    }
    if (spare)
        path_remove_folder(old);
    return NULL;
}

static plumb_error *put_package(writing *w, const package *p)
{
    const char *staged = arena_printf(w->pool, "%s/.%s" MARK, w->root, p->model->name);
    if (!staged)
        return error_no_memory();
    /* A run that was killed has left it. */
    path_remove_folder(staged);
    plumb_error *err = fill(w, p, staged);
    err = err ? err : move_in(w, p, staged);
    path_remove_folder(staged);
    return err;
}

static plumb_error *find_places(writing *w, const char *folder)
{
    const stored_model_list *models = &w->set->models;
    TRY(path_absolute(w->pool, folder, &w->root));
    if (access(folder, F_OK) == 0 && !path_is_folder(folder))
        return error_invalid("%s is a file, and a repository is a folder", folder);
    for (size_t i = 0; i < models->count; i++) {
        package p = {models->items[i],
                     arena_printf(w->pool, "%s/%s", w->root, models->items[i]->name)};
        TRY(p.folder ? check_place(w->pool, p.folder) : error_no_memory());
        TRY(LIST_ADD(w->pool, &w->packages, p));
    }
    return NULL;
}

static plumb_error *pack_all(writing *w, const char *folder)
{
    TRY(find_places(w, folder));
    for (size_t i = 0; i < w->packages.count; i++) {
        package *p = &w->packages.items[i];
        plumb_error *err =
            stored_model_files(w->pool, p->model, w->set, w->how, p->folder, &p->files);
        TRY(plumb_error_wrap(err ? err : add_config(w, p), "'%s'", p->model->name));
    }
    return NULL;
}

/* Whatever is wrong with a choice is found before the first folder changes. */
plumb_error *model_set_write(const model_set *set, const deployment *how, const char *folder)
{
    arena pool = {0};
    writing w = {&pool, set, how};
    plumb_error *err = pack_all(&w, folder);
    for (size_t i = 0; !err && i < w.packages.count; i++)
        err = put_package(&w, &w.packages.items[i]);
    arena_free(&pool);
    return err;
}

static plumb_error *list_file(arena *pool, const stored_model *m, carried_file file, file_list *out)
{
    file.to = file.to ? arena_printf(pool, "%s/%s", m->name, file.to) : NULL;
    return file.to ? LIST_ADD(pool, out, file) : error_no_memory();
}

plumb_error *model_set_list_files(arena *pool, const model_set *set, const deployment *how,
                                  const char *folder, file_list *out)
{
    writing w = {pool, set, how};
    *out = (file_list){0};
    TRY(pack_all(&w, folder));
    for (const package *p = w.packages.items; p < w.packages.items + w.packages.count; p++) {
        for (size_t i = 0; i < p->files.count; i++)
            TRY(list_file(pool, p->model, p->files.items[i], out));
        /* A version of an ensemble is an empty folder. */
        for (size_t i = 0; i < p->model->versions.count; i++) {
            const model_version *v = p->model->versions.items[i];
            carried_file keep = {NULL, arena_printf(pool, "%s/.keep", v->source.version)};
            TRY(v->file ? NULL : list_file(pool, p->model, keep, out));
        }
    }
    return NULL;
}

plumb_error *model_set_check_folder(const model_set *set, const char *folder)
{
    arena pool = {0};
    plumb_error *err = find_places(&(writing){&pool, set}, folder);
    arena_free(&pool);
    return err;
}
