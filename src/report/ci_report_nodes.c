/* The CI reports of what speaks of a model's nodes: a check, a search, and an engine. */
#include <math.h>

#include "base/text.h"
#include "report/ci_report.h"
#include "report/diagnosis.h"
#include "report/findings.h"

void ci_from_findings(const plumb_findings *findings, ci_report *ci)
{
    static const ci_column columns[] = {
        {"Level"}, {"Node", COLUMN_NAME}, {"Operator", COLUMN_NAME}, {"Finding"}, {0}};
    static const char *const levels[] = {"note", "warning", "FAULT"};
    size_t counts[COUNT_OF(levels)] = {0};
    ci->command = ci_printf(ci, "check %s", findings->check);
    ci->subject = findings->model;
    ci->verdict = plumb_findings_passed(findings) ? VERDICT_PASSED : VERDICT_FAILED;
    ci->columns = columns;
    for (size_t i = 0; i < findings->list.count; i++) {
        const plumb_finding *f = &findings->list.items[i];
        bool is_fault = f->level == PLUMB_FINDING_FAULT;
        counts[f->level]++;
        if (is_fault)
            CI_ADD(ci, cases, (ci_case){f->node ? f->node : "model", VERDICT_FAILED, f->message});
        CI_ADD(ci, rows, (ci_row){is_fault, {levels[f->level], f->node, f->op, f->message}});
    }
    size_t faults = counts[PLUMB_FINDING_FAULT], warnings = counts[PLUMB_FINDING_WARNING];
    ci->headline = ci_printf(ci, "The check found %zu fault%s and %zu warning%s.", faults,
                             text_plural(faults), warnings, text_plural(warnings));
}

static void add_fault(const plumb_diagnosis *d, size_t index, ci_report *ci)
{
    const fault *f = &d->faults.items[index];
    ci_case c = {.verdict = fault_fails(f) ? VERDICT_FAILED : VERDICT_NONE};
    phrase_culprits(&ci->text, d, index);
    c.name = ci_take(ci);
    phrase_finding(&ci->text, f);
    c.message = ci_take(ci);
    phrase_optimizer(&ci->text, f);
    if (f->origin && ci->text.size)
        buffer_puts(&ci->text, ". ");
    phrase_origin(&ci->text, f);
    if (ci->text.size) {
        ci_detail(ci, NULL, ci_take(ci));
        c.details = ci_take(ci);
    }
    CI_ADD(ci, cases, c);
}

void ci_from_diagnosis(const plumb_diagnosis *d, ci_report *ci)
{
    static const ci_column columns[] = {
        {"Node", COLUMN_NAME}, {"Operator", COLUMN_NAME}, {"Why"}, {0}};
    ci->command = ci_printf(ci, "debug %s", d->command);
    ci->subject = d->model;
    ci->verdict = d->stopped ? VERDICT_ERROR : d->passed ? VERDICT_PASSED : VERDICT_FAILED;
    ci->headline = ci_printf(ci, "%s.", d->summary);
    ci->columns = columns;
    if (d->specs[0] && d->specs[1] && strcmp(d->specs[0], d->specs[1]) != 0)
        ci->runners = ci_printf(ci, "%s vs %s", d->specs[0], d->specs[1]);
    for (size_t i = 0; i < d->faults.count; i++)
        add_fault(d, i, ci);
    for (size_t i = 0; i < d->nodes.count; i++) {
        const plumb_named_node *node = &d->nodes.items[i];
        const char *why = d->faults.count ? ci_printf(ci, "fault %zu", node->fault + 1)
                          : node->reason  ? ci_printf(ci, "%s: %s", node->reason, node->detail)
                                          : NULL;
        CI_ADD(ci, rows, (ci_row){false, {node->node, node->op, why}});
    }
    ci_add_unchecked(ci, &d->unchecked);
    ci_add_warnings(ci, names_of(&d->warnings));
    phrase_remedy(&ci->text, d);
    if (ci->text.size)
        CI_ADD(ci, hints, ci_take(ci));
    for (size_t i = 0; i < d->hints.count; i++)
        CI_ADD(ci, hints, d->hints.items[i]);
    phrase_going_on(&ci->text, d);
    if (ci->text.size)
        CI_ADD(ci, hints, ci_take(ci));
}

void ci_from_engine(const engine_record *record, ci_report *ci)
{
    static const ci_column columns[] = {
        {"Profile", COLUMN_NUMBER}, {"Layer", COLUMN_NAME},      {"Kind"}, {"Type"},
        {"Tactic", COLUMN_NAME},    {"Time, ms", COLUMN_NUMBER}, {0}};
    ci->command = "inspect engine";
    ci->verdict = VERDICT_NONE;
    ci->columns = columns;
    ci->headline = ci_printf(
        ci,
        "The engine is for the device '%s', and was tuned on %s. Verified when it was built: %s.",
        record->device, record->hardware, record->verified ? record->verified : "no");
    for (size_t p = 0; p < record->profiles.count; p++) {
        for (size_t i = 0; i < record->profiles.items[p].layers.count; i++) {
            const plumb_engine_layer *l = &record->profiles.items[p].layers.items[i];
            const char *time =
                isfinite(l->seconds) ? ci_printf(ci, "%.3f", l->seconds * 1e3) : NULL;
            CI_ADD(ci, rows,
                   (ci_row){strcmp(l->kind, "reference") == 0,
                            {ci_printf(ci, "%zu", p), l->name, l->kind, plumb_dtype_name(l->dtype),
                             l->tactic_name, time}});
        }
    }
}
