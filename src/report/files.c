/* Saving reports and pictures. */
#include <ctype.h>
#include <stdio.h>

#include "base/path.h"
#include "base/writer.h"
#include "report/report.h"
#include "report/svg.h"

static plumb_error *format_of(const char *path, bool is_study, plumb_format *out)
{
    static const struct {
        const char *extension;
        plumb_format format;
    } known[] = {{".json", PLUMB_FORMAT_JSON},
                 {".html", PLUMB_FORMAT_HTML},
                 {".htm", PLUMB_FORMAT_HTML},
                 {".csv", PLUMB_FORMAT_CSV}};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        *out = known[i].format;
        if (path_has_extension(path, known[i].extension) && (is_study || *out != PLUMB_FORMAT_CSV))
            return NULL;
    }
    return error_invalid("a report's name must end in %s, and %s does not",
                         is_study ? ".html, .csv or .json" : ".json or .html", path);
}

plumb_error *report_check_path(const char *path)
{
    return format_of(path, false, &(plumb_format){0});
}

plumb_error *study_check_path(const char *path)
{
    return format_of(path, true, &(plumb_format){0});
}

plumb_error *report_save_text(plumb_error *err, const char *path, buffer *text)
{
    if (!err)
        err = text->failed ? error_no_memory() : file_save(path, text->data, text->size);
    buffer_free(text);
    return err;
}

plumb_error *report_save(const report_source *source, const char *path)
{
    buffer text = {0};
    plumb_format format;
    TRY(format_of(path, source->study != NULL, &format));
    return report_save_text(report_render(source, format, &text), path, &text);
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
        if (!isalnum((unsigned char)*c))
            *c = '_';
    snprintf(path, sizeof path, "%s/%04zu-%s-%s.svg", folder, index, name,
             kind == PICTURE_HEATMAP ? "heatmap" : "errors");
    if (kind == PICTURE_HEATMAP) {
        TRY(pair_heatmap(&row->diff->pair, &map));
        svg_heatmap(&text, row->summary.name, &map);
    } else {
        svg_histogram(&text, row->summary.name, row->diff->detail);
    }
    return report_save_text(NULL, path, &text);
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
