/* What a runner supports of a model, which weights are sparse, and which sizes have no bound. */
#include "report/inspect.h"

#include "passes/passes.h"
#include "passes/sparsity.h"

void capability_table(const capability *found, const char *const *saved, page *out)
{
    const step_list *steps = &found->program->main->steps;
    int op_width = (int)strlen("Operator"), name_width = (int)strlen("Node");
    for (size_t i = 0; i < steps->count; i++) {
        op_width = found->reasons[i]
                       ? MAX(op_width, (int)MIN(strlen(steps->items[i]->node->op), 40))
                       : op_width;
        name_width = found->reasons[i]
                         ? MAX(name_width, (int)MIN(strlen(steps->items[i]->node->name), 60))
                         : name_width;
    }
    page_printf(out, TONE_PLAIN, "%-*s | Index | %-*s | Reason", op_width, "Operator", name_width,
                "Node");
    for (size_t i = 0; i < steps->count; i++) {
        const char *reason = found->reasons[i];
        if (reason)
            page_printf(out, TONE_PLAIN, "%-*s | %5zu | %-*s | %.*s", op_width,
                        steps->items[i]->node->op, i, name_width, steps->items[i]->node->name,
                        (int)strcspn(reason, "\n"), reason);
    }
    for (size_t i = 0; saved && i < found->parts.count; i++)
        if (saved[i])
            page_printf(out, TONE_PLAIN, "Nodes %zu to %zu are in %s", found->parts.items[i].first,
                        found->parts.items[i].last, saved[i]);
}

plumb_error *inspect_sparsity(arena *pool, const plumb_model *model, page *out, name_list kinds[2])
{
    op_program *program;
    int *axes;
    TRY(program_read(pool, model, &program));
    TRY(sparsity_axes(pool, program, &axes));
    for (size_t i = 0; i < program->slots.count; i++) {
        const op_slot *slot = program->slots.items[i];
        bool sparse = axes[i] >= 0 && span_starts(slot->weight->doc, "TRT_WEIGHTLESS/SPARSE");
        if (axes[i] < 0)
            continue;
        if (!span_starts(slot->weight->doc, "TRT_WEIGHTLESS"))
            TRY(weight_is_sparse(slot->weight, axes[i], &sparse));
        page_printf(out, TONE_INFO, "Found %ssparse tensor: %s", sparse ? "" : "non-", slot->name);
        TRY(LIST_ADD(pool, &kinds[sparse], slot->name));
    }
    page_printf(out, TONE_INFO, "2:4 sparse: %zu of the %zu weights that could be", kinds[1].count,
                kinds[0].count + kinds[1].count);
    return NULL;
}

plumb_error *inspect_unbounded_sizes(const plumb_model *model, page *out)
{
    op_program *program;
    arena pool = {0};
    size_t count = 0;
    plumb_error *err = program_read(&pool, model, &program);
    for (size_t i = 0; !err && i < program->steps.count; i++) {
        const op_step *step = program->steps.items[i];
        if (!is_unbounded_size(step, 1))
            continue;
        buffer_printf(&out->line, "Found unbounded DDS: '%s', the length of ",
                      step->in.items[1]->name);
        step_describe(&out->line, step);
        page_end_line(out, TONE_INFO);
        count++;
    }
    if (!err && !count)
        page_printf(out, TONE_INFO,
                    "No length of a Range or TopK depends on the data without a bound");
    arena_free(&pool);
    return err;
}
