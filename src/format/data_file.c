#include "format/data_file.h"

#include "base/ascii.h"
#include "base/path.h"
#include "base/text_file.h"
#include "format/json.h"
#include "format/npy.h"
#include "format/zip.h"

plumb_error *file_check_content(span bytes)
{
    if (!bytes.size)
        return error_invalid("the file is empty; save or download it again");
    if (span_starts(text_without_mark(bytes), "version https://git-lfs"))
        return error_invalid("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
    if (bytes.size > 14 &&
        (ascii_strncasecmp((const char *)bytes.data, "<!doctype html", 14) == 0 ||
         ascii_strncasecmp((const char *)bytes.data, "<html", 5) == 0))
        return error_invalid("it is a web page; download the raw file that the page links to");
    return NULL;
}

plumb_error *file_check_packing(span bytes)
{
    static const struct {
        const char *name, *magic;
    } packers[] = {
        {"gzip", "\x1f\x8b\x08"},
        {"bzip2", "BZh91AY&SY"},
        {"xz", "\3757zXZ"},
        {"zstd", "\x28\xb5\x2f\xfd"},
    };
    if (bytes.size > 2 && bytes.data[0] == 0x80 && bytes.data[1] >= 2 && bytes.data[1] <= 5)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "it is a Python pickle, which Plumb does not run; export a model to "
                               "ONNX, and save arrays with numpy.savez");
    for (size_t i = 0; i < COUNT_OF(packers); i++)
        if (span_starts(bytes, packers[i].magic))
            return error_invalid("it is compressed with %s; unpack it first", packers[i].name);
    return NULL;
}

static plumb_error *npy_file_read(arena *pool, blob *file, const char *path, plumb_data *data)
{
    plumb_tensors *tensors;
    plumb_tensor *tensor;
    const char *name = path_name(path);
    name = arena_text(pool, name, strlen(name) - (path_has_extension(name, ".npy") ? 4 : 0));
    if (!name)
        return error_no_memory();
    TRY(data_next_iteration(data, &tensors));
    TRY(npy_read(&(tensor_source){file, blob_span(file)}, &tensor));
    return tensors_take(tensors, name, tensor);
}

plumb_error *data_file_read(arena *pool, blob *file, const char *path, plumb_data *data)
{
    span bytes = blob_span(file);
    TRY(file_check_content(bytes));
    if (zip_is_likely(bytes))
        return npz_read(pool, file, data);
    if (span_starts(bytes, NPY_MAGIC))
        return npy_file_read(pool, file, path, data);
    if (safetensors_is_likely(bytes))
        return safetensors_read(pool, file, data);
    if (json_is_likely(bytes))
        return polygraphy_read(pool, file, data);
    TRY(file_check_packing(bytes));
    if (path_has_extension(path, ".onnx"))
        return error_invalid("it is a model, not data; give the model first, before any flag");
    return error_invalid("it is not Polygraphy's JSON, .npz, .npy, .safetensors or a tensor's .pb");
}

plumb_error *plumb_data_save(const plumb_data *data, const char *path)
{
    writer *file;
    plumb_error *err = writer_open(path, &file);
    if (!err)
        err =
            path_has_extension(path, ".npz") ? npz_write(data, file) : polygraphy_write(data, file);
    if (!err)
        err = writer_commit(file);
    writer_free(file);
    return plumb_error_wrap(err, "saving %s", path);
}
