/* Saving reports and pictures. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/ascii.h"
#include "base/path.h"
#include "base/writer.h"
#include "report/ci_report.h"
#include "report/report.h"
#include "report/svg.h"

static const struct {
    const char *extension;
    plumb_format format;
    bool listed;
} extensions[] = {
    {".json", PLUMB_FORMAT_JSON, true},   {".html", PLUMB_FORMAT_HTML, true},
    {".htm", PLUMB_FORMAT_HTML},          {".csv", PLUMB_FORMAT_CSV, true},
    {".xml", PLUMB_FORMAT_JUNIT, true},   {".md", PLUMB_FORMAT_MARKDOWN, true},
    {".markdown", PLUMB_FORMAT_MARKDOWN},
};

plumb_format report_format(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (path_has_extension(path, extensions[i].extension))
            return extensions[i].format;
    return PLUMB_FORMAT_TEXT;
}

static plumb_error *check_extension(const char *path, unsigned formats)
{
    plumb_format format = report_format(path);
    buffer text = {0};
    if (format != PLUMB_FORMAT_TEXT && formats & 1U << format)
        return NULL;
    buffer_puts(&text, "a report's name must end in");
    for (size_t i = 0, count = 0; i < COUNT_OF(extensions); i++) {
        if (!extensions[i].listed || !(formats & 1U << extensions[i].format))
            continue;
        bool last = extensions[i].format == PLUMB_FORMAT_MARKDOWN;
        buffer_printf(&text, "%s %s", last ? " or" : count++ ? "," : "", extensions[i].extension);
    }
    buffer_printf(&text, ", and %s does not", path);
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *report_check_path(const char *path)
{
    return check_extension(path, FORMATS_OF_RESULT);
}

plumb_error *study_check_path(const char *path)
{
    return check_extension(path, FORMATS_OF_STUDY);
}

plumb_error *engine_report_check_path(const char *path)
{
    return check_extension(path, FORMATS_OF_ENGINE);
}

bool report_may_be_stale(const char *path)
{
    struct stat status;
    blob *file = NULL;
    if (!(FORMATS_OF_TROUBLE & 1U << report_format(path)))
        return false;
    if (stat(path, &status) != 0)
        return true;
    if (!S_ISREG(status.st_mode))
        return false;
    plumb_error *err = blob_open(path, &file);
    bool ours = !err && (!status.st_size || span_starts(blob_span(file), JUNIT_START) ||
                         span_starts(blob_span(file), MARKDOWN_START));
    plumb_error_free(err);
    blob_free(file);
    return ours;
}

plumb_error *report_save(const report_source *source, const char *path)
{
    buffer text = {0};
    if (report_formats(source))
        TRY(check_extension(path, report_formats(source)));
    plumb_error *err = report_render(source, report_format(path), &text);
    if (err)
        buffer_free(&text);
    return err ? err : buffer_save(&text, path);
}

plumb_error *plumb_result_save(const plumb_result *result, const char *path)
{
    return report_save(&(report_source){.result = result}, path);
}

plumb_error *plumb_findings_save(const plumb_findings *findings, const char *path)
{
    return report_save(&(report_source){.findings = findings}, path);
}

plumb_error *plumb_diagnosis_save(const plumb_diagnosis *diagnosis, const char *path)
{
    return report_save(&(report_source){.diagnosis = diagnosis}, path);
}

plumb_error *plumb_study_save(const plumb_study *study, const char *path)
{
    return report_save(&(report_source){.study = study}, path);
}

static plumb_error *save_picture(const tensor_row *row, size_t index, picture_kind kind,
                                 const char *folder)
{
    char name[100], path[PATH_MAX + sizeof name + 64];
    diff_heatmap map;
    buffer text = {0};
    /* The number keeps apart names that differ only in what a file name cannot hold. */
    snprintf(name, sizeof name, "%s", row->summary.name);
    for (char *c = name; *c; c++)
        if (!ascii_isalnum(*c))
            *c = '_';
    snprintf(path, sizeof path, "%s/%04zu-%s-%s.svg", folder, index, name,
             kind == PICTURE_HEATMAP ? "heatmap" : "errors");
    if (kind == PICTURE_HEATMAP) {
        TRY(pair_heatmap(&row->diff->pair, &map));
        svg_heatmap(&text, row->summary.name, &map);
    } else {
        svg_histogram(&text, row->summary.name, row->diff->detail);
    }
    return buffer_save(&text, path);
}

plumb_error *report_save_pictures(const plumb_result *result, picture_kind kind, const char *folder)
{
    TRY(path_make_folders(folder));
    for (size_t i = 0; i < result->tensors.count; i++) {
        const tensor_row *row = result->tensors.items[i];
        if (row->diff && row->diff->kind == DIFF_VALUES)
            TRY(save_picture(row, i, kind, folder));
    }
    return NULL;
}
