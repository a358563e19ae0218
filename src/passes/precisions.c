/* Which precision each node is to have, by --keep, --layer-precisions and their kin. */
#include <fnmatch.h>

#include "base/ascii.h"
#include "base/text.h"
#include "passes/passes.h"

static bool step_is_named(const op_step *step, const char *pattern)
{
    for (size_t i = 0; i <= step->node->outputs.count; i++) {
        const char *name = i ? step->node->outputs.items[i - 1] : step->node->name;
        if (*name && (strcmp(pattern, name) == 0 || fnmatch(pattern, name, FNM_NOESCAPE) == 0))
            return true;
    }
    return false;
}

static plumb_error *no_such_step(editor *e, const char *word, bool by_op)
{
    name_list names = {0};
    name_map seen = {0};
    for (size_t i = 0; i < e->program->steps.count; i++) {
        const onnx_node *node = e->program->steps.items[i]->node;
        const char *name = by_op ? node->op : step_label(e->program->steps.items[i]);
        if (*name && !map_has(&seen, name))
            TRY(LIST_ADD(&e->pool, &names, name));
        TRY(map_set(&e->pool, &seen, name, i));
    }
    return error_unknown_name(by_op ? "operator in the model" : "node", word, names_of(&names));
}

/* From opset 22, Conv and many more take bfloat16. From 13, each channel can have a scale. From 12,
 * an exponent may stay float32. */
int lowering_opset(const op_program *program, plumb_dtype dtype)
{
    if (dtype != PLUMB_FLOAT16)
        return dtype == PLUMB_BFLOAT16 ? 22 : 13;
    for (size_t i = 0; i < program->steps.count; i++)
        if (step_is(program->steps.items[i], "Pow") && program->steps.items[i]->opset >= 9)
            return 12;
    return 0;
}

plumb_error *kept_steps(editor *e, const plumb_precision_options *options, bool **out)
{
    const step_list *steps = &e->program->steps;
    size_t nodes = options->keep_nodes.count;
    TRY(ARENA_NEW(&e->pool, *out, steps->count));
    if (options->only_nodes.count) {
        TRY(kept_steps(e, &(plumb_precision_options){.keep_nodes = options->only_nodes}, out));
        for (size_t i = 0; i < steps->count; i++)
            (*out)[i] = !(*out)[i];
    }
    for (size_t k = 0; k < nodes + options->keep_ops.count; k++) {
        const char *word =
            k < nodes ? options->keep_nodes.items[k] : options->keep_ops.items[k - nodes];
        bool any = false;
        for (size_t i = 0; i < steps->count; i++)
            if (k < nodes ? step_is_named(steps->items[i], word)
                          : strcmp(steps->items[i]->node->op, word) == 0)
                any = (*out)[i] = true;
        if (!any)
            return no_such_step(e, word, k >= nodes);
    }
    return NULL;
}

static plumb_dtype type_named(const char *name)
{
    static const struct {
        const char *names[2];
        plumb_dtype dtype;
    } types[] = {{{"float32", "fp32"}, PLUMB_FLOAT32},
                 {{"float16", "fp16"}, PLUMB_FLOAT16},
                 {{"bfloat16", "bf16"}, PLUMB_BFLOAT16},
                 {{"int8", "int8"}, PLUMB_INT8}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (ascii_strcasecmp(name, types[i].names[0]) == 0 ||
            ascii_strcasecmp(name, types[i].names[1]) == 0)
            return types[i].dtype;
    return PLUMB_UNDEFINED;
}

plumb_error *precisions_add(arena *pool, const char *word, plumb_dtype usual, precisions *into)
{
    const char *colon = strrchr(word, ':');
    plumb_dtype dtype = colon && colon > word ? type_named(colon + 1) : PLUMB_UNDEFINED;
    if (!dtype)
        return error_invalid("'%s' is no layer precision; write NODE:TYPE, with float32, float16, "
                             "bfloat16 or int8",
                             word);
    if (dtype == PLUMB_INT8 && usual != PLUMB_INT8)
        return error_invalid("'%s' needs a calibration; add --int8", word);
    /* An engine's layer is named by its nodes. */
    for (const char *end; word < colon; word = end + strlen(" + ")) {
        end = strstr(word, " + ") && strstr(word, " + ") < colon ? strstr(word, " + ") : colon;
        const char *node = arena_text(pool, word, (size_t)(end - word));
        TRY(node ? LIST_ADD(pool, dtype == usual ? &into->usual : &into->kept, node)
                 : error_no_memory());
        if (dtype != usual && dtype != PLUMB_FLOAT32)
            TRY(LIST_ADD(pool, &into->halves[dtype == PLUMB_BFLOAT16], node));
        if (end == colon)
            break;
    }
    return NULL;
}

plumb_error *precisions_read(arena *pool, plumb_names words, plumb_precision_options *options,
                             precisions *out)
{
    name_list kept = {0};
    *out = (precisions){0};
    for (size_t i = 0; i < words.count; i++)
        TRY(precisions_add(pool, words.items[i], options->dtype, out));
    if (!options->dtype && options->keep_nodes.count + options->keep_ops.count)
        return error_invalid(
            "nodes are kept only from a lower precision; add --fp16, --bf16 or --int8");
    for (size_t i = 0; i < options->keep_nodes.count; i++)
        TRY(LIST_ADD(pool, &kept, options->keep_nodes.items[i]));
    for (size_t i = 0; options->dtype && i < out->kept.count; i++)
        TRY(LIST_ADD(pool, &kept, out->kept.items[i]));
    options->keep_nodes = names_of(&kept);
    return NULL;
}

static plumb_error *check_nodes(editor *e, const plumb_model *model, const precisions *given)
{
    inference *found;
    bool *kept;
    TRY(program_read(&e->pool, model, &e->program));
    TRY(kept_steps(e, &(plumb_precision_options){.keep_nodes = names_of(&given->usual)}, &kept));
    TRY(kept_steps(e, &(plumb_precision_options){.keep_nodes = names_of(&given->kept)}, &kept));
    TRY(infer_program(&e->pool, e->program, NULL, &found));
    for (size_t i = 0; i < e->program->steps.count; i++) {
        const op_step *step = e->program->steps.items[i];
        const op_slot *slot = kept[i] && step->out.count ? step->out.items[0] : NULL;
        plumb_dtype dtype = slot ? inferred_value(found, slot)->dtype : PLUMB_UNDEFINED;
        if (dtype == PLUMB_FLOAT16 || dtype == PLUMB_BFLOAT16)
            return step_error(error_invalid("it is %s in the model already, and only float32 can "
                                            "be given another type; start from the float32 model",
                                            plumb_dtype_name(dtype)),
                              step);
    }
    return NULL;
}

plumb_error *precisions_check(const plumb_model *model, const precisions *given)
{
    editor e = {0};
    plumb_error *err =
        given->usual.count + given->kept.count ? check_nodes(&e, model, given) : NULL;
    arena_free(&e.pool);
    return plumb_error_wrap(err, "the layer precisions");
}

plumb_error *precisions_apply(arena *pool, const precisions *given, const plumb_observer *observer,
                              const plumb_model **model)
{
    for (int i = 0; i < 2; i++) {
        plumb_precision_options options = {.dtype = i ? PLUMB_BFLOAT16 : PLUMB_FLOAT16,
                                           .observer = observer,
                                           names_of(&given->halves[i])};
        if (!options.only_nodes.count)
            continue;
        TRY(model_to_half(*model, &options, NULL, (plumb_model **)model));
        TRY(model_keep(pool, (plumb_model *)*model));
    }
    return NULL;
}
