/* Saving reports and pictures. */
#include <ctype.h>
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "report/diagnosis.h"
#include "report/findings.h"
#include "report/report.h"
#include "report/svg.h"

bool report_is_html(const char *path)
{
    return path_has_extension(path, ".html") || path_has_extension(path, ".htm");
}

plumb_error *report_check_path(const char *path)
{
    if (report_is_html(path) || path_has_extension(path, ".json"))
        return NULL;
    return error_invalid("a report's name must end in .json or .html, and %s does not", path);
}

plumb_error *report_save_text(plumb_error *err, const char *path, buffer *text)
{
    if (!err)
        err = text->failed ? error_no_memory() : file_save(path, text->data, text->size);
    buffer_free(text);
    return err;
}

plumb_error *plumb_findings_save(const plumb_findings *findings, const char *path)
{
    buffer text = {0};
    TRY(report_check_path(path));
    if (report_is_html(path))
        findings_html(findings, &text);
    else
        findings_json(findings, true, &text);
    return report_save_text(NULL, path, &text);
}

plumb_error *plumb_diagnosis_save(const plumb_diagnosis *diagnosis, const char *path)
{
    buffer text = {0};
    TRY(report_check_path(path));
    void *locale = text_locale_enter();
    (report_is_html(path) ? diagnosis_html : diagnosis_json)(diagnosis, &text);
    text_locale_leave(locale);
    return report_save_text(NULL, path, &text);
}

plumb_error *plumb_result_save(const plumb_result *result, const char *path)
{
    buffer text = {0};
    plumb_error *err = NULL;
    TRY(report_check_path(path));
    void *locale = text_locale_enter();
    if (report_is_html(path))
        err = report_html(result, &text);
    else
        report_json(result, &text);
    text_locale_leave(locale);
    return report_save_text(err, path, &text);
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
