/* The outlines of what speaks of a model's nodes: a check, a search, and an engine. */
#include <math.h>

#include "base/text.h"
#include "report/diagnosis.h"
#include "report/findings.h"
#include "report/outline.h"

void outline_findings(const plumb_findings *findings, outline *o)
{
    static const outline_column columns[] = {
        {"Level"}, {"Node", COLUMN_NAME}, {"Operator", COLUMN_NAME}, {"Finding"}, {0}};
    static const char *const levels[] = {"note", "warning", "FAULT"};
    size_t counts[COUNT_OF(levels)] = {0};
    o->command = outline_printf(o, "check %s", findings->check);
    o->subject = findings->model;
    o->verdict = plumb_findings_passed(findings) ? VERDICT_PASSED : VERDICT_FAILED;
    o->columns = columns;
    for (size_t i = 0; i < findings->list.count; i++) {
        const plumb_finding *f = &findings->list.items[i];
        bool is_fault = f->level == PLUMB_FINDING_FAULT;
        counts[f->level]++;
        if (is_fault)
            OUTLINE_ADD(o, cases,
                        (outline_case){f->node ? f->node : "model", VERDICT_FAILED, f->message});
        OUTLINE_ADD(o, rows,
                    (outline_row){is_fault, {levels[f->level], f->node, f->op, f->message}});
    }
    size_t faults = counts[PLUMB_FINDING_FAULT], warnings = counts[PLUMB_FINDING_WARNING];
    o->headline = outline_printf(o, "The check found %zu fault%s and %zu warning%s.", faults,
                                 text_plural(faults), warnings, text_plural(warnings));
}

static void add_fault(const plumb_diagnosis *d, size_t index, outline *o)
{
    const fault *f = &d->faults.items[index];
    outline_case c = {.verdict = fault_fails(f) ? VERDICT_FAILED : VERDICT_NONE};
    phrase_culprits(&o->text, d, index);
    c.name = outline_take(o);
    phrase_finding(&o->text, f);
    c.message = outline_take(o);
    phrase_optimizer(&o->text, f);
    if (f->origin && o->text.size)
        buffer_puts(&o->text, ". ");
    phrase_origin(&o->text, f);
    if (o->text.size) {
        outline_detail(o, NULL, outline_take(o));
        c.details = outline_take(o);
    }
    OUTLINE_ADD(o, cases, c);
}

void outline_diagnosis(const plumb_diagnosis *d, outline *o)
{
    static const outline_column columns[] = {
        {"Node", COLUMN_NAME}, {"Operator", COLUMN_NAME}, {"Why"}, {0}};
    o->command = outline_printf(o, "debug %s", d->command);
    o->subject = d->model;
    o->verdict = d->stopped ? VERDICT_ERROR : d->passed ? VERDICT_PASSED : VERDICT_FAILED;
    o->headline = outline_printf(o, "%s.", d->summary);
    o->columns = columns;
    if (d->specs[0] && d->specs[1] && strcmp(d->specs[0], d->specs[1]) != 0)
        o->runners = outline_printf(o, "%s vs %s", d->specs[0], d->specs[1]);
    for (size_t i = 0; i < d->faults.count; i++)
        add_fault(d, i, o);
    for (size_t i = 0; i < d->nodes.count; i++) {
        const plumb_named_node *node = &d->nodes.items[i];
        const char *why = d->faults.count ? outline_printf(o, "fault %zu", node->fault + 1)
                          : node->reason  ? outline_printf(o, "%s: %s", node->reason, node->detail)
                                          : NULL;
        OUTLINE_ADD(o, rows, (outline_row){false, {node->node, node->op, why}});
    }
    outline_add_warnings(o, names_of(&d->warnings));
    phrase_remedy(&o->text, d);
    if (o->text.size)
        OUTLINE_ADD(o, hints, outline_take(o));
    for (size_t i = 0; i < d->hints.count; i++)
        OUTLINE_ADD(o, hints, d->hints.items[i]);
    phrase_going_on(&o->text, d);
    if (o->text.size)
        OUTLINE_ADD(o, hints, outline_take(o));
}

void outline_engine(const engine_record *record, outline *o)
{
    static const outline_column columns[] = {
        {"Profile", COLUMN_NUMBER}, {"Layer", COLUMN_NAME},      {"Kind"}, {"Type"},
        {"Tactic", COLUMN_NAME},    {"Time, ms", COLUMN_NUMBER}, {0}};
    o->command = "inspect engine";
    o->verdict = VERDICT_NONE;
    o->columns = columns;
    o->headline = outline_printf(
        o,
        "The engine is for the device '%s', and was tuned on %s. Verified when it was built: %s.",
        record->device, record->hardware, record->verified ? record->verified : "no");
    for (size_t p = 0; p < record->profiles.count; p++) {
        for (size_t i = 0; i < record->profiles.items[p].layers.count; i++) {
            const plumb_engine_layer *l = &record->profiles.items[p].layers.items[i];
            const char *time =
                isfinite(l->seconds) ? outline_printf(o, "%.3f", l->seconds * 1e3) : NULL;
            OUTLINE_ADD(o, rows,
                        (outline_row){strcmp(l->kind, "reference") == 0,
                                      {outline_printf(o, "%zu", p), l->name, l->kind,
                                       plumb_dtype_name(l->dtype), l->tactic_name, time}});
        }
    }
}
