#include "report/findings.h"

#include "base/text.h"
#include "format/json.h"
#include "report/report.h"

enum { FEW_WARNINGS = 12 };

static const char *const levels[] = {"info", "warning", "exception"};

void findings_terminal(const plumb_findings *findings, int verbosity, page *out)
{
    static const line_tone tones[] = {TONE_GOOD, TONE_WARNING, TONE_BAD};
    size_t counts[COUNT_OF(levels)] = {0};
    for (size_t i = 0; i < findings->list.count; i++) {
        const plumb_finding *finding = &findings->list.items[i];
        if (++counts[finding->level] > FEW_WARNINGS && finding->level == PLUMB_FINDING_WARNING &&
            verbosity < 1)
            continue;
        if (finding->node)
            buffer_printf(&out->line, "Node '%s' (%s) | ", finding->node, finding->op);
        else
            buffer_puts(&out->line, "Model | ");
        page_printf(out, tones[finding->level], "%s", finding->message);
    }
    size_t faults = counts[PLUMB_FINDING_FAULT], warnings = counts[PLUMB_FINDING_WARNING];
    buffer_printf(&out->line, "%zu fault%s, %zu warning%s%s", faults, text_plural(faults), warnings,
                  text_plural(warnings),
                  warnings > FEW_WARNINGS && verbosity < 1 ? " (-v lists them all)" : "");
    if (strcmp(findings->check, "lint") == 0)
        buffer_printf(&out->line, " | Nodes: %zu pass, %zu fail", findings->passing.count,
                      findings->failing.count);
    page_end_line(out, faults ? TONE_BAD : TONE_INFO);
}

static void add_entry(buffer *out, const plumb_finding *finding, bool versioned)
{
    json_add_member(out, "\n  {", "level", levels[finding->level]);
    json_add_member(out, ", ", "source", finding->source);
    json_add_member(out, ", ", "message", finding->message);
    if (finding->node) {
        buffer_puts(out, ", \"nodes\": ");
        json_add_strings(out, (plumb_names){&finding->node, 1});
    }
    if (finding->node && versioned)
        json_add_member(out, ", ", "op", finding->op);
    buffer_puts(out, "}");
}

void findings_json(const plumb_findings *findings, bool versioned, buffer *out)
{
    bool lint = strcmp(findings->check, "lint") == 0;
    buffer_puts(out, "{");
    if (versioned) {
        buffer_printf(out, "\"version\": %d, \"passed\": %s", REPORT_VERSION,
                      plumb_findings_passed(findings) ? "true" : "false");
        json_add_member(out, ", ", "plumb", PLUMB_VERSION);
        json_add_member(out, ", ", "check", findings->check);
        json_add_member(out, ", ", "model", findings->model);
        buffer_puts(out, ",\n ");
    }
    if (lint) {
        buffer_puts(out, "\"summary\": {\"passing\": ");
        json_add_strings(out, names_of(&findings->passing));
        buffer_puts(out, ",\n  \"failing\": ");
        json_add_strings(out, names_of(&findings->failing));
        buffer_puts(out, "},\n ");
    }
    buffer_puts(out, lint ? "\"lint_entries\": [" : "\"findings\": [");
    for (size_t i = 0; i < findings->list.count; i++) {
        buffer_puts(out, i ? "," : "");
        add_entry(out, &findings->list.items[i], versioned);
    }
    buffer_puts(out, "]}\n");
}

void findings_html(const plumb_findings *findings, buffer *out)
{
    static const char *const labels[] = {"<td>note", "<td>warning", "<td class='failed'>fault"};
    html_begin(out, plumb_findings_passed(findings), findings->model);
    buffer_printf(out, "<p>The %s check of ", findings->check);
    markup_text(out, findings->model);
    buffer_puts(out, findings->list.count
                         ? ".</p><table><tr><th>Level<th>Node<th>Operator<th>Finding</tr>\n"
                         : " found nothing.</p>");
    for (size_t i = 0; i < findings->list.count; i++) {
        const plumb_finding *finding = &findings->list.items[i];
        buffer_printf(out, "<tr>%s<td class='name'>", labels[finding->level]);
        markup_text(out, finding->node ? finding->node : "");
        buffer_puts(out, "<td>");
        markup_text(out, finding->op ? finding->op : "");
        buffer_puts(out, "<td class='name'>");
        markup_text(out, finding->message);
        buffer_puts(out, "</tr>\n");
    }
    buffer_puts(out, findings->list.count ? "</table>" : "");
    html_end(out);
}
