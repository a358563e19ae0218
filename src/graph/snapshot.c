/* A private copy of a model's files. */
#include <unistd.h>

#include "base/path.h"
#include "base/writer.h"
#include "graph/model.h"

static plumb_error *copy_data(arena *pool, const plumb_model *original, const char *folder,
                              name_list *files)
{
    option_list data;
    TRY(model_data_files(pool, original, &data));
    for (size_t i = 0; i < data.count; i++) {
        const char *copy = arena_printf(pool, "%s/%s", folder, data.items[i].key);
        char inner[PATH_MAX];
        TRY(copy ? LIST_ADD(pool, files, data.items[i].value) : error_no_memory());
        path_folder(copy, inner);
        TRY(path_make_folders(inner));
        if (access(copy, F_OK) != 0)
            TRY(file_copy(data.items[i].value, copy));
    }
    return NULL;
}

plumb_error *model_snapshot(arena *pool, const char *path, name_list *files, const char **out)
{
    const plumb_model_options light = {sizeof light, .skip_weights = true};
    const char *folder;
    plumb_model *model;
    bool external = false;
    TRY(LIST_ADD(pool, files, path));
    TRY(scratch_new(pool, &folder));
    if (!(*out = arena_printf(pool, "%s/%s", folder, path_name(path))))
        return error_no_memory();
    plumb_error *err = file_copy(path, *out);
    if (!err)
        err = model_load_in(pool, *out, &light, &model);
    for (size_t i = 0; !err && i < model->tensors.count; i++)
        external |= model->tensors.items[i]->is_external;
    if (!err && !external)
        return NULL;
    /* The original says where its data is, and what is wrong with it by the name that users know.
     */
    TRY(error_first(model_load_in(pool, path, NULL, &model), err));
    return copy_data(pool, model, folder, files);
}
