#include "report/outline.h"

#include "base/text.h"

const char *outline_take(outline *o)
{
    const char *text = buffer_finish(&o->text, &o->pool);
    o->failed |= !text;
    return text ? text : "";
}

const char *outline_printf(outline *o, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buffer_vprintf(&o->text, format, args);
    va_end(args);
    return outline_take(o);
}

void outline_detail(outline *o, const char *label, const char *text)
{
    if (label)
        buffer_printf(&o->text, "%-12s ", label);
    text_printable(&o->text, text, strlen(text));
    buffer_puts(&o->text, "\n");
}

void outline_note(outline *o, plumb_error *err)
{
    o->failed |= err != NULL;
    plumb_error_free(err);
}

void outline_add_warnings(outline *o, plumb_names warnings)
{
    for (size_t i = 0; i < warnings.count; i++)
        OUTLINE_ADD(o, warnings, warnings.items[i]);
}

static void outline_trouble(const char *message, outline *o)
{
    o->verdict = VERDICT_ERROR;
    o->headline = outline_printf(o, "%.*s", (int)strcspn(message, "\n"), message);
    for (const char *rest = message + strcspn(message, "\n"); *rest;) {
        size_t size = strcspn(++rest, "\n");
        text_printable(&o->text, rest, size);
        buffer_puts(&o->text, "\n");
        rest += size;
    }
    OUTLINE_ADD(o, cases, (outline_case){"verdict", VERDICT_ERROR, o->headline, outline_take(o)});
}

/* A command may end with 0 on what has not passed, such as a rewrite that nothing could verify. */
static void follow_exit_code(const report_ending *ending, outline *o)
{
    o->command = ending->command;
    o->subject = o->subject ? o->subject : ending->subject;
    if (ending->exit_code)
        o->verdict = ending->exit_code == 1 ? VERDICT_FAILED : VERDICT_ERROR;
    else if (o->verdict != VERDICT_PASSED)
        o->verdict = VERDICT_NONE;
}

/* CI goes by the cases alone, so they must add up to the verdict. */
static void settle_cases(outline *o)
{
    bool carried = false;
    for (size_t i = 0; i < o->cases.count; i++) {
        outline_case *c = &o->cases.items[i];
        if (c->verdict == VERDICT_FAILED && o->verdict != VERDICT_FAILED)
            c->verdict = o->verdict == VERDICT_ERROR ? VERDICT_ERROR : VERDICT_NONE;
        carried |= c->verdict == o->verdict;
    }
    if (!carried)
        OUTLINE_ADD(o, cases, (outline_case){"verdict", o->verdict, o->headline});
}

plumb_error *outline_build(const report_source *source, outline *out)
{
    if (source->result)
        TRY(outline_result(source->result, out));
    else if (source->findings)
        outline_findings(source->findings, out);
    else if (source->diagnosis)
        outline_diagnosis(source->diagnosis, out);
    else if (source->study)
        outline_study(source->study, out);
    else if (source->engine)
        outline_engine(source->engine, out);
    else
        outline_trouble(source->trouble, out);
    if (source->ending)
        follow_exit_code(source->ending, out);
    if (out->subject && !*out->subject)
        out->subject = NULL;
    settle_cases(out);
    return out->failed ? error_no_memory() : NULL;
}

void outline_free(outline *o)
{
    buffer_free(&o->text);
    arena_free(&o->pool);
}
