/* A diagnosis on the terminal, and as JSON. */
#include "report/diagnosis.h"

#include <math.h>

#include "base/text.h"
#include "format/json.h"
#include "report/phrases.h"
#include "report/report.h"

enum { FEW_FAULTS = 5, FEW_NODES = 12 };

static bool is_command(const plumb_diagnosis *d, const char *command)
{
    return strcmp(d->command, command) == 0;
}

static bool names_culprits(const plumb_diagnosis *d)
{
    return is_command(d, "blame") || is_command(d, "fuzz");
}

void phrase_culprits(buffer *out, const plumb_diagnosis *d, size_t index)
{
    const fuzz_origin *origin = d->faults.items[index].origin;
    size_t count = 0, listed = 0;
    for (size_t i = 0; i < d->nodes.count; i++)
        count += d->nodes.items[i].fault == index;
    if (!count)
        buffer_puts(out, "the whole graph");
    for (size_t i = 0; i < d->nodes.count && listed < FEW_NODES; i++) {
        const plumb_named_node *node = &d->nodes.items[i];
        if (node->fault != index)
            continue;
        if (listed++)
            buffer_puts(out, listed == count ? " with " : ", ");
        buffer_printf(out, "'%s' (%s)", node->node, node->op);
    }
    if (listed < count)
        buffer_printf(out, " and %zu more", count - listed);
    if (d->faults.items[index].inside)
        buffer_printf(out, ", in %s", d->faults.items[index].inside);
    if (origin)
        buffer_printf(out, ", %s %s%s%s", origin->tally->runtime ? "on" : "in the pass",
                      origin->tally->name, origin->pass ? " after the pass " : "",
                      origin->pass ? origin->pass : "");
}

void phrase_origin(buffer *out, const fault *f)
{
    if (f->origin)
        buffer_printf(out, "In %zu graph%s. To see it again: %s", f->origin->seeds.count,
                      text_plural(f->origin->seeds.count), f->origin->replay);
}

const char *fault_title(const fault *f)
{
    fuzz_grade grade = f->origin ? f->origin->grade : GRADE_FAULT;
    return grade == GRADE_FAULT ? "Fault" : grade == GRADE_REFUSED ? "Refusal" : "Unexplained";
}

void phrase_finding(buffer *out, const fault *f)
{
    /* The whole of a random graph is fed its own inputs. */
    if (!f->around.count) {
        buffer_printf(out, "%.*s", (int)strcspn(f->finding, "\n"), f->finding);
        return;
    }
    buffer_printf(out, "%s the trusted runner's values", f->outcome == TRIAL_BAD ? "Fed" : "On");
    if (f->iteration)
        buffer_printf(out, " of iteration %zu", f->iteration);
    buffer_printf(out, "%s %.*s", f->outcome == TRIAL_REFUSED ? " it fails:" : ",",
                  (int)strcspn(f->finding, "\n"), f->finding);
}

void phrase_optimizer(buffer *out, const fault *f)
{
    if (!f->level)
        return;
    if (strcmp(f->level, "none") == 0) {
        buffer_puts(out,
                    "It is there without ONNX Runtime's optimizer too, so it lies in a kernel");
        return;
    }
    buffer_printf(out, "It comes in at ONNX Runtime's optimization level '%s'", f->level);
    for (size_t i = 0; i < f->optimizers.count; i++)
        buffer_printf(out, "%s%s", i ? " or " : ", and goes without ", f->optimizers.items[i]);
    if (f->optimizers.count)
        buffer_printf(out, ": try the key optimization.disable_specified_optimizers=%s",
                      f->optimizers.items[0]);
}

void phrase_remedy(buffer *out, const plumb_diagnosis *d)
{
    if (strcmp(d->verdict, "rounding") != 0 || !(isfinite(d->passing_atol) || d->passing_rtol < 1))
        return;
    buffer_puts(out, "It would pass with ");
    phrase_tolerances(out, d->passing_atol, d->passing_rtol);
}

void phrase_going_on(buffer *out, const plumb_diagnosis *d)
{
    if (!d->stopped || !d->state)
        return;
    buffer_puts(out, "To go on from here, add --state ");
    text_shell_word(out, d->state);
}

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
    if (d->trials && !is_command(d, "repeat") && !is_command(d, "fuzz"))
        buffer_printf(&out->line, " | %zu trial%s", d->trials, text_plural(d->trials));
    page_end_line(out, d->stopped ? TONE_WARNING : tone);
    if (!names_culprits(d))
        show_nodes(d, verbosity > 0 ? SIZE_MAX : FEW_NODES, out);
    phrase_remedy(&out->line, d);
    end_if_any(out, TONE_INFO, 0);
    for (size_t i = 0; i < d->hints.count; i++)
        page_printf(out, TONE_INFO, "%s", d->hints.items[i]);
    phrase_going_on(&out->line, d);
    end_if_any(out, TONE_WARNING, 0);
}

static void add_number(buffer *out, const char *key, double number)
{
    buffer_printf(out, ", \"%s\": ", key);
    json_add_number(out, number);
}

static void add_texts(buffer *out, const char *before, const char *key, const name_list *texts)
{
    buffer_printf(out, "%s\"%s\": ", before, key);
    json_add_strings(out, names_of(texts));
}

static void add_nodes(const plumb_diagnosis *d, const char *key, buffer *out)
{
    buffer_printf(out, ",\n \"%s\": [", key);
    for (size_t i = 0; i < d->nodes.count; i++) {
        const plumb_named_node *node = &d->nodes.items[i];
        json_add_member(out, i ? ",\n  {" : "\n  {", "node", node->node);
        json_add_member(out, ", ", "op", node->op);
        if (d->faults.count)
            add_number(out, "fault", (double)node->fault);
        if (node->reason) {
            json_add_member(out, ", ", "reason", node->reason);
            json_add_member(out, ", ", "detail", node->detail);
        }
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static const char *const grades[GRADE_COUNT] = {"agreed", "rounding", "refused", "unexplained",
                                                "fault"};

static void add_origin(const fuzz_origin *origin, buffer *out)
{
    json_add_member(out, ",\n   ", "kind", grades[origin->grade]);
    json_add_member(out, ", ", "suspect", origin->tally->name);
    json_add_member(out, ", ", "after_pass", origin->pass);
    json_add_member(out, ", ", "replay", origin->replay);
    buffer_puts(out, ", \"seeds\": [");
    for (size_t i = 0; i < origin->seeds.count; i++) {
        buffer_puts(out, i ? ", " : "");
        buffer_integer(out, origin->seeds.items[i], false);
    }
    buffer_puts(out, "]");
}

static void add_tallies(const plumb_diagnosis *d, buffer *out)
{
    buffer_printf(out, ",\n \"graphs\": %zu, \"suspects\": [", d->graphs);
    for (size_t i = 0; i < d->tallies.count; i++) {
        const fuzz_tally *t = &d->tallies.items[i];
        json_add_member(out, i ? ",\n  {" : "\n  {", "name", t->name);
        json_add_member(out, ", ", "runtime", t->runtime);
        add_number(out, "compared", (double)t->compared);
        for (int grade = 0; grade < GRADE_COUNT; grade++)
            add_number(out, grades[grade], (double)t->models[grade]);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void add_faults(const plumb_diagnosis *d, buffer *out)
{
    add_nodes(d, "culprits", out);
    buffer_puts(out, ",\n \"faults\": [");
    for (size_t i = 0; i < d->faults.count; i++) {
        const fault *f = &d->faults.items[i];
        json_add_member(out, i ? ",\n  {" : "\n  {", "outcome", trial_outcome_name(f->outcome));
        json_add_member(out, ", ", "finding", f->finding);
        json_add_member(out, ", ", "inside", f->inside);
        add_number(out, "iteration", (double)f->iteration);
        json_add_member(out, ", ", "optimization_level", f->level);
        add_texts(out, ", ", "optimizers", &f->optimizers);
        if (f->origin)
            add_origin(f->origin, out);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void add_log(const plumb_diagnosis *d, buffer *out)
{
    buffer_puts(out, ",\n \"log\": [");
    for (size_t i = 0; i < d->log.count; i++) {
        json_add_member(out, i ? ",\n  {" : "\n  {", "key", d->log.items[i].key);
        add_number(out, "nodes", (double)d->log.items[i].nodes);
        json_add_member(out, ", ", "outcome", trial_outcome_name(d->log.items[i].outcome));
        add_number(out, "passing_atol", d->log.items[i].atol);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

void diagnosis_json(const plumb_diagnosis *d, buffer *out)
{
    buffer_printf(out, "{\"version\": %d, \"passed\": %s, \"stopped\": %s", REPORT_VERSION,
                  d->passed ? "true" : "false", d->stopped ? "true" : "false");
    json_add_member(out, ", ", "plumb", PLUMB_VERSION);
    json_add_member(out, ", ", "search", d->command);
    json_add_member(out, ", ", "model", *d->model ? d->model : NULL);
    json_add_member(out, ",\n ", "verdict", d->verdict);
    json_add_member(out, ", ", "summary", d->summary);
    buffer_printf(out, ", \"trials\": %zu", d->trials);
    add_number(out, "passing_atol", d->passing_atol);
    add_number(out, "passing_rtol", d->passing_rtol);
    buffer_puts(out, ",\n \"runners\": [");
    for (int side = 0, listed = 0; side < 2; side++) {
        if (!d->specs[side])
            continue;
        json_add_member(out, listed++ ? ", {" : "{", "spec", d->specs[side]);
        json_add_member(out, ", ", "runtime", d->runtimes[side]);
        buffer_puts(out, "}");
    }
    add_texts(out, "],\n ", "warnings", &d->warnings);
    if (is_command(d, "precision")) {
        buffer_puts(out, ",\n \"kept\": [");
        for (size_t i = 0; i < d->nodes.count; i++) {
            buffer_puts(out, i ? ", " : "");
            json_add_string(out, d->nodes.items[i].node);
        }
        buffer_puts(out, "]");
    }
    if (is_command(d, "fuzz"))
        add_tallies(d, out);
    if (names_culprits(d))
        add_faults(d, out);
    else
        add_nodes(d, "nodes", out);
    add_log(d, out);
    buffer_puts(out, "}\n");
}
