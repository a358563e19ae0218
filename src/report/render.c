#include "report/render.h"

#include "base/memory.h"
#include "base/text.h"
#include "report/ci_report.h"
#include "report/diagnosis.h"
#include "report/findings.h"
#include "report/inspect.h"
#include "report/report.h"
#include "report/study.h"
#include "report/study_report.h"

/* The terminal shows these as they come up, before the result. */
static void show_warnings(plumb_names warnings, page *out)
{
    for (size_t i = 0; i < warnings.count; i++)
        page_lines(out, TONE_WARNING, warnings.items[i]);
}

static void show_verdict(bool passed, const char *subject, page *out)
{
    page_printf(out, passed ? TONE_GOOD : TONE_BAD, "%s%s%s", passed ? "PASSED" : "FAILED",
                subject && *subject ? " | " : "", subject ? subject : "");
}

static void show_study(const plumb_study *study, page *out)
{
    if (study->kind == STUDY_BENCH) {
        perf_show_settings(study, out);
        for (size_t i = 0; i < study->points.count; i++) {
            perf_show_point(study, study->points.items[i], out);
            show_warnings(study->points.items[i]->warnings, out);
        }
        perf_show_summary(study, out);
    } else {
        study_show_table(study, out);
    }
    tune_show_outcome(study, "", out);
}

static plumb_error *show(const report_source *source, page *out)
{
    if (source->result) {
        show_warnings(names_of(&source->result->warnings), out);
        TRY(report_terminal(source->result, &(terminal_options){0}, out));
        show_verdict(source->result->passed, source->result->model, out);
    } else if (source->findings) {
        findings_terminal(source->findings, 0, out);
        show_verdict(plumb_findings_passed(source->findings), source->findings->model, out);
    } else if (source->diagnosis) {
        show_warnings(names_of(&source->diagnosis->warnings), out);
        diagnosis_terminal(source->diagnosis, 0, out);
        show_verdict(source->diagnosis->passed, source->diagnosis->model, out);
    } else if (source->study) {
        show_study(source->study, out);
        show_verdict(source->study->passed, source->study->subject, out);
    } else if (source->engine) {
        inspect_engine(source->engine, 0, out);
    }
    return NULL;
}

static plumb_error *render_text(const report_source *source, buffer *out)
{
    page lines = page_into(out);
    return page_finish(&lines, show(source, &lines));
}

static void render_json(const report_source *source, buffer *out)
{
    if (source->result)
        report_json(source->result, out);
    else if (source->findings)
        findings_json(source->findings, true, out);
    else if (source->diagnosis)
        diagnosis_json(source->diagnosis, out);
    else if (source->study)
        study_to_json(source->study, out);
    else
        engine_record_json(source->engine, out);
}

static plumb_error *render_html(const report_source *source, buffer *out)
{
    if (source->result)
        return report_html(source->result, out);
    if (source->study)
        return study_html(source->study, source->params, out);
    if (source->findings)
        findings_html(source->findings, out);
    else
        diagnosis_html(source->diagnosis, out);
    return NULL;
}

static plumb_error *render_for_ci(const report_source *source, plumb_format format, buffer *out)
{
    ci_report ci = {0};
    plumb_error *err = ci_report_build(source, &ci);
    if (!err && format == PLUMB_FORMAT_MARKDOWN)
        ci_markdown(&ci, out);
    else if (!err && !(err = render_text(source, &ci.text)))
        err = ci_junit(&ci, ci_take(&ci), out);
    ci_report_free(&ci);
    return err;
}

static plumb_error *render_as(const report_source *source, plumb_format format, buffer *out)
{
    switch (format) {
    case PLUMB_FORMAT_TEXT:
        return render_text(source, out);
    case PLUMB_FORMAT_JSON:
        render_json(source, out);
        return NULL;
    case PLUMB_FORMAT_HTML:
        return render_html(source, out);
    case PLUMB_FORMAT_CSV:
        study_csv(source->study, out);
        return NULL;
    default:
        return render_for_ci(source, format, out);
    }
}

unsigned report_formats(const report_source *source)
{
    if (source->result || source->findings || source->diagnosis)
        return FORMATS_OF_RESULT;
    if (source->study)
        return FORMATS_OF_STUDY;
    if (source->engine)
        return FORMATS_OF_ENGINE;
    return source->trouble ? FORMATS_OF_TROUBLE : 0;
}

plumb_error *report_render(const report_source *source, plumb_format format, buffer *out)
{
    if (!report_formats(source))
        return error_invalid("there is nothing to report on: the result is NULL");
    if ((unsigned)format > PLUMB_FORMAT_CSV)
        return error_invalid("%d is not one of the formats in plumb_format", (int)format);
    if (!(report_formats(source) & 1U << format))
        return error_invalid("this kind of result does not have that format; ask for JSON");
    plumb_error *err = render_as(source, format, out);
    return err ? err : buffer_error(out);
}

static plumb_error *render_for_caller(const report_source *source, plumb_format format, char **out)
{
    buffer text = {0};
    plumb_error *err = report_render(source, format, &text);
    if (err)
        buffer_free(&text);
    *out = text.data;
    return err;
}

plumb_error *plumb_result_render(const plumb_result *result, plumb_format format, char **out)
{
    return render_for_caller(&(report_source){.result = result}, format, out);
}

plumb_error *plumb_findings_render(const plumb_findings *findings, plumb_format format, char **out)
{
    return render_for_caller(&(report_source){.findings = findings}, format, out);
}

plumb_error *plumb_diagnosis_render(const plumb_diagnosis *diagnosis, plumb_format format,
                                    char **out)
{
    return render_for_caller(&(report_source){.diagnosis = diagnosis}, format, out);
}

plumb_error *plumb_study_render(const plumb_study *study, plumb_format format, char **out)
{
    return render_for_caller(&(report_source){.study = study}, format, out);
}

void plumb_text_free(char *text)
{
    memory_free(text);
}
