#include "base/text.h"
#include "report/diagnosis.h"

enum { FEW_FAULTS = 5 };

static void end_if_any(page *out, line_tone tone, size_t indent)
{
    if (out->line.size > indent)
        page_end_line(out, tone);
    buffer_clear(&out->line);
}

static void show_faults(const plumb_diagnosis *d, size_t most, page *out)
{
    for (size_t i = 0; i < MIN(d->faults.count, most); i++) {
        const fault *f = &d->faults.items[i];
        buffer_printf(&out->line, "%s %zu | ", fault_title(f), i + 1);
        phrase_culprits(&out->line, d, i);
        page_end_line(out, fault_fails(f) ? TONE_BAD : TONE_WARNING);
        buffer_puts(&out->line, "    ");
        phrase_finding(&out->line, f);
        page_end_line(out, TONE_PLAIN);
        buffer_puts(&out->line, "    ");
        phrase_optimizer(&out->line, f);
        end_if_any(out, TONE_PLAIN, 4);
        buffer_puts(&out->line, "    ");
        phrase_origin(&out->line, f);
        end_if_any(out, TONE_PLAIN, 4);
    }
    if (d->faults.count > most)
        page_printf(out, fault_fails(&d->faults.items[most]) ? TONE_BAD : TONE_WARNING,
                    "%zu more; -v lists them", d->faults.count - most);
}

static void show_nodes(const plumb_diagnosis *d, size_t most, page *out)
{
    for (size_t i = 0; i < MIN(d->nodes.count, most); i++) {
        const plumb_named_node *node = &d->nodes.items[i];
        buffer_printf(&out->line, "    '%s' (%s)", node->node, node->op);
        if (node->reason)
            buffer_printf(&out->line, " | %s: %s", node->reason, node->detail);
        page_end_line(out, TONE_PLAIN);
    }
    if (d->nodes.count > most)
        page_printf(out, TONE_PLAIN, "    %zu more; -v lists them", d->nodes.count - most);
}

void diagnosis_terminal(const plumb_diagnosis *d, int verbosity, page *out)
{
    line_tone tone = d->passed ? TONE_GOOD : TONE_BAD;
    show_faults(d, verbosity > 0 ? SIZE_MAX : FEW_FAULTS, out);
    buffer_puts(&out->line, d->summary);
    if (d->trials && !diagnosis_is_of(d, "repeat") && !diagnosis_is_of(d, "fuzz"))
        buffer_printf(&out->line, " | %zu trial%s", d->trials, text_plural(d->trials));
    page_end_line(out, d->stopped ? TONE_WARNING : tone);
    if (!diagnosis_names_culprits(d))
        show_nodes(d, verbosity > 0 ? SIZE_MAX : FEW_NODES, out);
    phrase_remedy(&out->line, d);
    end_if_any(out, TONE_INFO, 0);
    for (size_t i = 0; i < d->hints.count; i++)
        page_printf(out, TONE_INFO, "%s", d->hints.items[i]);
    phrase_going_on(&out->line, d);
    end_if_any(out, TONE_WARNING, 0);
    page_unchecked(out, &d->unchecked);
}
