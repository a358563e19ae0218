/* The words that every rendering of a diagnosis shares. */
#include <math.h>

#include "base/text.h"
#include "report/diagnosis.h"
#include "report/phrases.h"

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
