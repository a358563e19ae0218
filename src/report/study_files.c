/* Loading studies. */
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "base/text_file.h"
#include "report/study_report.h"
#include "tune/store.h"

static plumb_error *read_json(arena *scratch, span text, plumb_study *study)
{
    json *tree;
    TRY(json_parse(scratch, text, NULL, &tree));
    return study_from_json(tree, study);
}

static plumb_error *read_store(arena *scratch, const char *path, plumb_study *study)
{
    const char *text;
    store *s;
    TRY(store_open(scratch, path, false, &s));
    TRY(store_last_report(s, scratch, &text));
    if (!text)
        return error_invalid("%s holds no search yet; run `plumb tune` first", path);
    return plumb_error_wrap(read_json(scratch, span_of(text), study), "reading %s", path);
}

/* A log may start with a bracket too, and is for the other reader. */
static bool is_json_object(span text)
{
    while (text.size && json_is_space(*text.data))
        text = span_from(text, 1);
    return span_starts(text, "{");
}

static plumb_error *read_text(arena *scratch, span text, plumb_study *study)
{
    TRY(text_decode(scratch, &text));
    return is_json_object(text) ? read_json(scratch, text, study) : perf_read(text, study);
}

static plumb_error *read_any(arena *scratch, const char *path, plumb_study *study)
{
    blob *file;
    if (path_is_folder(path)) {
        path = arena_printf(scratch, "%s/" STORE_NAME, path);
        return path ? read_store(scratch, path, study) : error_no_memory();
    }
    /* Another thread's search would lose its lock if we opened and closed the file ourselves. */
    if (strcmp(path_name(path), STORE_NAME) == 0)
        return read_store(scratch, path, study);
    TRY(plumb_error_wrap(blob_open(path, &file), "reading %s", path));
    TRY(blob_keep(scratch, file));
    if (store_is_likely(blob_span(file)))
        return read_store(scratch, path, study);
    return plumb_error_wrap(read_text(scratch, blob_span(file), study), "reading %s", path);
}

plumb_error *plumb_study_load(const char *path, plumb_study **out)
{
    arena scratch = {0};
    TRY(study_new(STUDY_IMPORTED, path, out));
    plumb_error *err = read_any(&scratch, path, *out);
    arena_free(&scratch);
    if (err) {
        plumb_study_free(*out);
        *out = NULL;
    }
    return err;
}
