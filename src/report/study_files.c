/* Loading and saving studies. */
#include "base/path.h"
#include "base/text.h"
#include "report/files.h"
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
    TRY(json_recode(scratch, &text));
    return is_json_object(text) ? read_json(scratch, text, study) : perf_read(text, study);
}

static plumb_error *read_any(arena *scratch, const char *path, plumb_study *study)
{
    blob *file;
    if (path_is_folder(path)) {
        path = arena_printf(scratch, "%s/measurements.db", path);
        return path ? read_store(scratch, path, study) : error_no_memory();
    }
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

plumb_error *study_check_path(const char *path)
{
    if (report_is_html(path) || path_has_extension(path, ".json") ||
        path_has_extension(path, ".csv"))
        return NULL;
    return error_invalid("a report's name must end in .html, .csv or .json, and %s does not", path);
}

plumb_error *study_save(const plumb_study *study, const tune_brief *brief, const char *path)
{
    buffer text = {0};
    plumb_error *err = NULL;
    TRY(study_check_path(path));
    void *locale = text_locale_enter();
    if (report_is_html(path))
        err = study_html(study, brief, &text);
    else if (path_has_extension(path, ".csv"))
        study_csv(study, &text);
    else
        study_to_json(study, &text);
    text_locale_leave(locale);
    return report_save_text(err, path, &text);
}

plumb_error *plumb_study_save(const plumb_study *study, const char *path)
{
    return study_save(study, NULL, path);
}
