#include "format/json.h"
#include "report/diagnosis.h"
#include "report/report.h"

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
    add_texts(out, ",\n ", "unchecked", &d->unchecked);
    if (diagnosis_is_of(d, "precision")) {
        buffer_puts(out, ",\n \"kept\": [");
        for (size_t i = 0; i < d->nodes.count; i++) {
            buffer_puts(out, i ? ", " : "");
            json_add_string(out, d->nodes.items[i].node);
        }
        buffer_puts(out, "]");
    }
    if (diagnosis_is_of(d, "fuzz"))
        add_tallies(d, out);
    if (diagnosis_names_culprits(d))
        add_faults(d, out);
    else
        add_nodes(d, "nodes", out);
    add_log(d, out);
    buffer_puts(out, "}\n");
}
