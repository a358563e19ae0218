#include "report/ci_report.h"

#include "base/text.h"
#include "verify/result.h"

const char *ci_take(ci_report *ci)
{
    const char *text = buffer_finish(&ci->text, &ci->pool);
    ci->failed |= !text;
    return text ? text : "";
}

const char *ci_printf(ci_report *ci, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buffer_vprintf(&ci->text, format, args);
    va_end(args);
    return ci_take(ci);
}

void ci_detail(ci_report *ci, const char *label, const char *text)
{
    if (label)
        buffer_printf(&ci->text, "%-12s ", label);
    text_printable(&ci->text, text, strlen(text));
    buffer_puts(&ci->text, "\n");
}

void ci_note(ci_report *ci, plumb_error *err)
{
    ci->failed |= err != NULL;
    plumb_error_free(err);
}

void ci_add_unchecked(ci_report *ci, const name_list *phrases)
{
    if (!phrases->count)
        return;
    buffer_printf(&ci->text, "%s Not checked: ", ci->headline);
    unchecked_tell(phrases, &ci->text);
    buffer_puts(&ci->text, ".");
    ci->headline = ci_take(ci);
    for (size_t i = 0; i < phrases->count; i++)
        CI_ADD(ci, cases, (ci_case){"not checked", VERDICT_NONE, phrases->items[i]});
}

void ci_add_warnings(ci_report *ci, plumb_names warnings)
{
    for (size_t i = 0; i < warnings.count; i++)
        CI_ADD(ci, warnings, warnings.items[i]);
}

static void ci_from_trouble(const char *message, ci_report *ci)
{
    ci->verdict = VERDICT_ERROR;
    ci->headline = ci_printf(ci, "%.*s", (int)strcspn(message, "\n"), message);
    for (const char *rest = message + strcspn(message, "\n"); *rest;) {
        size_t size = strcspn(++rest, "\n");
        text_printable(&ci->text, rest, size);
        buffer_puts(&ci->text, "\n");
        rest += size;
    }
    CI_ADD(ci, cases, (ci_case){"verdict", VERDICT_ERROR, ci->headline, ci_take(ci)});
}

/* A command may end with 0 on what has not passed, such as a rewrite that nothing could verify. */
static void follow_exit_code(const report_ending *ending, ci_report *ci)
{
    ci->command = ending->command;
    ci->subject = ci->subject ? ci->subject : ending->subject;
    if (ending->exit_code)
        ci->verdict = ending->exit_code == 1 ? VERDICT_FAILED : VERDICT_ERROR;
    else if (ci->verdict != VERDICT_PASSED)
        ci->verdict = VERDICT_NONE;
}

/* CI goes by the cases alone, so they must add up to the verdict. */
static void settle_cases(ci_report *ci)
{
    bool carried = false;
    for (size_t i = 0; i < ci->cases.count; i++) {
        ci_case *c = &ci->cases.items[i];
        if (c->verdict == VERDICT_FAILED && ci->verdict != VERDICT_FAILED)
            c->verdict = ci->verdict == VERDICT_ERROR ? VERDICT_ERROR : VERDICT_NONE;
        carried |= c->verdict == ci->verdict;
    }
    if (!carried)
        CI_ADD(ci, cases, (ci_case){"verdict", ci->verdict, ci->headline});
}

plumb_error *ci_report_build(const report_source *source, ci_report *out)
{
    if (source->result)
        TRY(ci_from_result(source->result, out));
    else if (source->findings)
        ci_from_findings(source->findings, out);
    else if (source->diagnosis)
        ci_from_diagnosis(source->diagnosis, out);
    else if (source->study)
        ci_from_study(source->study, out);
    else if (source->engine)
        ci_from_engine(source->engine, out);
    else
        ci_from_trouble(source->trouble, out);
    if (source->ending)
        follow_exit_code(source->ending, out);
    if (out->subject && !*out->subject)
        out->subject = NULL;
    settle_cases(out);
    return out->failed ? error_no_memory() : NULL;
}

void ci_report_free(ci_report *ci)
{
    buffer_free(&ci->text);
    arena_free(&ci->pool);
}
