#include <stdlib.h>

#include "base/path.h"
#include "format/data_file.h"
#include "format/json.h"
#include "format/npy.h"
#include "format/zip.h"

#define MANIFEST_START "{\"plumb_npz\": "
enum { FORMAT_VERSION = 1, MOST_EMPTY_ITERATIONS = 1 << 16 };

static const char *const kind_names[] = {"any", "inputs", "results"};

/* Otherwise a member's name starts SERIES/ITERATION/. */
static bool has_plain_names(const plumb_data *data)
{
    return data->series.count == 1 && data->series.items[0].iterations.count == 1;
}

static plumb_error *read_manifest(arena *pool, const zip_archive *archive, plumb_data *data)
{
    json *manifest;
    plumb_tensors *unused;
    size_t version = 0, left = archive->members.count + MOST_EMPTY_ITERATIONS;
    if (!span_starts(archive->comment, MANIFEST_START))
        return data_next_iteration(data, &unused);
    TRY(json_parse(pool, archive->comment, NULL, &manifest));
    if (!json_to_size(json_get(manifest, "plumb_npz", JSON_NUMBER), &version) ||
        version > FORMAT_VERSION)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "a later Plumb wrote it, in format %zu; upgrade to read it",
                               version);
    for (size_t i = 0; i < COUNT_OF(kind_names); i++)
        if (json_is_text(json_get(manifest, "kind", JSON_STRING), kind_names[i]))
            data->kind = (plumb_data_kind)i;
    const json *list = json_get(manifest, "series", JSON_ARRAY);
    for (const json *series = list ? list->first : NULL; series; series = series->next) {
        const json *name = json_get(series, "name", JSON_STRING);
        size_t count;
        if (!name || !json_to_size(json_get(series, "iterations", JSON_NUMBER), &count) ||
            count > left)
            return error_invalid("its list of runners is damaged; save it again");
        const char *text = arena_text(pool, name->text.data, name->text.size);
        TRY(text ? plumb_data_add_series(data, text) : error_no_memory());
        for (left -= count; count; count--)
            TRY(data_next_iteration(data, &unused));
    }
    return NULL;
}

static plumb_error *read_member(arena *pool, const zip_member *member, plumb_data *data)
{
    const char *name = member->name;
    size_t place[2] = {0, 0};
    json *notes = NULL;
    plumb_tensor *tensor;
    for (size_t i = 0; i < 2 && !has_plain_names(data); i++) {
        char *end;
        place[i] = strtoul(name, &end, 10);
        if (*end != '/')
            place[i] = NOT_FOUND;
        name = end + (*end == '/');
    }
    plumb_tensors *tensors = (plumb_tensors *)plumb_data_iteration(data, place[0], place[1]);
    if (!tensors)
        return error_invalid("it belongs to none of the archive's iterations");
    if (!(name = arena_text(pool, name, strlen(name) - (path_has_extension(name, ".npy") ? 4 : 0))))
        return error_no_memory();
    if (span_starts(member->comment, "{"))
        TRY(json_parse(pool, member->comment, NULL, &notes));
    const json *seconds = json_get(notes, "seconds", JSON_NUMBER);
    const json *dtype = json_get(notes, "dtype", JSON_STRING);
    if (seconds)
        tensors->seconds = (double)seconds->number;
    TRY(npy_read(&member->source, &tensor));
    if (dtype)
        TRY(npy_restore_dtype(dtype->text, &tensor));
    return tensors_take(tensors, name, tensor);
}

/* Archivers add an entry for each folder, and that of macOS some files of its own. */
static bool is_clutter(const zip_archive *archive, const char *name)
{
    const char *file = path_name(name);
    bool is_ours = span_starts(archive->comment, MANIFEST_START);
    return !*file || strcmp(file, ".DS_Store") == 0 ||
           (!is_ours && span_starts(span_of(name), "__MACOSX/") &&
            span_starts(span_of(file), "._"));
}

plumb_error *npz_read(arena *pool, blob *file, plumb_data *data)
{
    zip_archive archive;
    TRY(zip_read(pool, file, blob_span(file), &archive));
    TRY(read_manifest(pool, &archive, data));
    for (size_t i = 0; i < archive.members.count; i++) {
        const zip_member *member = &archive.members.items[i];
        if (path_has_extension(member->name, ".pkl"))
            return plumb_error_new(PLUMB_UNSUPPORTED,
                                   "it is a PyTorch file, which Plumb does not run; save the "
                                   "tensors with numpy.savez or safetensors");
        if (!is_clutter(&archive, member->name))
            TRY(plumb_error_wrap(read_member(pool, member, data), "array '%s'", member->name));
    }
    return NULL;
}

static plumb_error *write_member(zip_writer *zip, const buffer *name, const plumb_tensors *tensors,
                                 size_t index)
{
    const plumb_tensor *tensor = tensors->values.items[index];
    bool widened = !dtype_of(tensor->dtype)->numpy;
    buffer notes = {0};
    TRY(buffer_error(name));
    TRY(zip_begin_member(zip, name->data));
    TRY(npy_write(tensor, zip_take, zip));
    if (index == 0 || widened) {
        buffer_puts(&notes, "{\"seconds\": ");
        json_add_number(&notes, tensors->seconds);
        if (widened)
            buffer_printf(&notes, ", \"dtype\": \"%s\"", plumb_dtype_name(tensor->dtype));
        buffer_puts(&notes, "}");
    }
    zip_end_member(zip, buffer_text(&notes));
    plumb_error *err = buffer_error(&notes);
    buffer_free(&notes);
    return err;
}

static plumb_error *write_series(zip_writer *zip, const plumb_data *data, size_t series)
{
    buffer name = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; i < plumb_data_iteration_count(data, series); i++) {
        const plumb_tensors *tensors = plumb_data_iteration(data, series, i);
        for (size_t t = 0; t < tensors->names.count && !err; t++) {
            buffer_clear(&name);
            if (!has_plain_names(data))
                buffer_printf(&name, "%zu/%zu/", series, i);
            buffer_printf(&name, "%s.npy", tensors->names.items[t]);
            err = plumb_error_wrap(write_member(zip, &name, tensors, t), "tensor '%s'",
                                   tensors->names.items[t]);
        }
    }
    buffer_free(&name);
    return err;
}

plumb_error *npz_write(const plumb_data *data, writer *file)
{
    zip_writer zip = {file};
    buffer manifest = {0};
    plumb_error *err = NULL;
    buffer_printf(&manifest, MANIFEST_START "%d, \"kind\": \"%s\", \"series\": [", FORMAT_VERSION,
                  kind_names[data->kind % COUNT_OF(kind_names)]);
    for (size_t s = 0; s < data->series.count && !err; s++) {
        buffer_printf(&manifest, "%s{\"name\": ", s ? ", " : "");
        json_add_string(&manifest, data->series.items[s].name);
        buffer_printf(&manifest, ", \"iterations\": %zu}", plumb_data_iteration_count(data, s));
        err = write_series(&zip, data, s);
    }
    buffer_puts(&manifest, "]}");
    if (!err)
        err = manifest.failed ? error_no_memory() : zip_finish(&zip, manifest.data);
    buffer_free(&manifest);
    zip_writer_free(&zip);
    return err;
}
