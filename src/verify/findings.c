#include "verify/findings.h"

#include "base/memory.h"
#include "verify/feed.h"

plumb_error *findings_new(const char *check, const char *model, plumb_findings **out)
{
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->check = check;
    (*out)->model = arena_string(&(*out)->pool, model);
    return findings_finish((*out)->model ? NULL : error_no_memory(), out);
}

plumb_error *findings_finish(plumb_error *err, plumb_findings **findings)
{
    if (err) {
        plumb_findings_free(*findings);
        *findings = NULL;
    }
    return err;
}

void plumb_findings_free(plumb_findings *findings)
{
    if (findings)
        arena_free(&findings->pool);
    memory_free(findings);
}

const char *findings_node_name(plumb_findings *findings, const op_step *step)
{
    if (*step->node->name)
        return arena_string(&findings->pool, step->node->name);
    return arena_printf(&findings->pool, "polygraphy_unnamed_node_%zu", step->place);
}

plumb_error *findings_add(plumb_findings *findings, plumb_finding_level level, const char *source,
                          const op_step *step, const char *format, ...)
{
    plumb_finding finding = {level, source};
    buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    finding.message = buffer_finish(&text, &findings->pool);
    if (step) {
        finding.node = findings_node_name(findings, step);
        finding.op = arena_string(&findings->pool, step->node->op);
    }
    if (!finding.message || (step && (!finding.node || !finding.op)))
        return error_no_memory();
    return LIST_ADD(&findings->pool, &findings->list, finding);
}

bool plumb_findings_passed(const plumb_findings *findings)
{
    for (size_t i = 0; i < findings->list.count; i++)
        if (findings->list.items[i].level == PLUMB_FINDING_FAULT)
            return false;
    return true;
}

const plumb_finding *plumb_findings_at(const plumb_findings *findings, size_t index)
{
    return index < findings->list.count ? &findings->list.items[index] : NULL;
}

plumb_error *check_inputs(arena *pool, const plumb_model *model, const plumb_check_options *options,
                          plumb_input_options drawing, bool varied, plumb_data **out)
{
    const plumb_data *given = options->inputs;
    if (!given && options->load_inputs.count)
        TRY(inputs_load(pool, options->load_inputs, model, (plumb_data **)&given));
    if (given)
        return inputs_fit_in(pool, model, given, options->observer, out);
    drawing.infer = true;
    drawing.observer = options->observer;
    return inputs_generate_in(pool, model, &drawing, varied, out);
}
