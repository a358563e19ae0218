/* Raising the opset. A node whose row stays the same, or only widens, needs no change. */
#include "passes/passes.h"

typedef struct {
    editor *e;
    const inference *found;
    op_step *step;
    int opset;
} upgrade;

/* Attributes that became inputs in an opset. */
static const struct {
    const char *op, *attribute; /* "Reduce" stands for all of that name. */
    int opset;
    size_t input;
} moved[] = {
    {"Slice", "starts", 10, 1},   {"Slice", "ends", 10, 2},     {"Slice", "axes", 10, 3},
    {"TopK", "k", 10, 1},         {"Clip", "min", 11, 1},       {"Clip", "max", 11, 2},
    {"Pad", "pads", 11, 1},       {"Pad", "value", 11, 2},      {"Dropout", "ratio", 12, 1},
    {"Squeeze", "axes", 13, 1},   {"Unsqueeze", "axes", 13, 1}, {"Split", "split", 13, 1},
    {"ReduceSum", "axes", 13, 1}, {"Reduce", "axes", 18, 1},    {"DFT", "axis", 20, 2},
};

static bool crosses(const upgrade *u, const char *op, int opset)
{
    const char *own = u->step->node->op;
    bool named =
        strcmp(own, op) == 0 || (strcmp(op, "Reduce") == 0 && strncmp(own, op, strlen(op)) == 0);
    return named && u->step->opset < opset && opset <= u->opset;
}

static const op_value *first_input(const upgrade *u)
{
    return inferred_value(u->found, u->step->in.items[0]);
}

static plumb_error *move_to_input(const upgrade *u, const char *name, size_t input)
{
    op_step *step = u->step;
    const onnx_attribute *from = onnx_find_attribute(step->node, name);
    plumb_tensor *tensor;
    op_slot *slot;
    if (!from)
        return NULL;
    if (from->type == ATTRIBUTE_FLOAT) {
        plumb_dtype dtype = first_input(u)->dtype ? first_input(u)->dtype : PLUMB_FLOAT32;
        TRY(editor_numbers(u->e, step, "_setting", dtype, 0, &(double){from->real}, 1, &slot));
    } else {
        bool reals = from->type == ATTRIBUTE_FLOATS, one = from->type == ATTRIBUTE_INT;
        size_t count = reals ? from->reals.count : from->integers.count;
        const void *list = reals ? (const void *)from->reals.items : from->integers.items;
        TRY(plumb_tensor_new(reals ? PLUMB_FLOAT32 : PLUMB_INT64, strcmp(name, "axis") != 0,
                             &(int64_t){one ? 1 : (int64_t)count}, one ? &from->integer : list,
                             &tensor));
        TRY(tensor_keep(&u->e->pool, tensor));
        TRY(editor_slot(u->e, step->block, step->node->outputs.items[0], "_setting", &slot));
        TRY(editor_set_weight(u->e, slot, tensor));
    }
    node_unset(step->node, name);
    return editor_set_input(u->e, step, input, slot);
}

static bool is_old_softmax(const upgrade *u)
{
    return crosses(u, "Softmax", 13) || crosses(u, "LogSoftmax", 13) || crosses(u, "Hardmax", 13);
}

static int64_t old_softmax_axis(const upgrade *u)
{
    const onnx_attribute *given = onnx_find_attribute(u->step->node, "axis");
    return given ? given->integer : 1;
}

/* The older form runs over all the axes from the given one on. */
static bool needs_flattening(const upgrade *u)
{
    int64_t axis = old_softmax_axis(u);
    return axis != -1 && axis + 1 != first_input(u)->rank && u->step->out.items[0];
}

static plumb_error *flatten_around(const upgrade *u)
{
    op_step *step = u->step, *flatten, *reshape;
    int64_t axis = old_softmax_axis(u);
    bool needed = needs_flattening(u);
    op_slot *x = step->in.items[0], *y = step->out.items[0], *parts[2];
    TRY(node_set_int(u->e->model, step->node, "axis", -1));
    if (!needed)
        return NULL;
    TRY(editor_slot(u->e, step->block, x->name, "_flat", &step->in.items[0]));
    TRY(editor_step(u->e, step->block, "Flatten", &x, 1, step->in.items[0], &flatten));
    TRY(node_set_int(u->e->model, flatten->node, "axis", axis));
    TRY(editor_slot(u->e, step->block, y->name, "_flat", &parts[0]));
    TRY(editor_slot(u->e, step->block, x->name, "_shape", &parts[1]));
    step->out.items[0] = parts[0];
    TRY(editor_step(u->e, step->block, "Shape", &x, 1, parts[1], NULL));
    TRY(editor_step(u->e, step->block, "Reshape", parts, 2, y, &reshape));
    return node_set_int(u->e->model, reshape->node, "allowzero", 1);
}

static plumb_error *to_newer_resize(const upgrade *u)
{
    op_step *step = u->step;
    const op_value *scales =
        step->in.count > 1 ? inferred_value(u->found, step->in.items[1]) : NULL;
    const onnx_attribute *mode = onnx_find_attribute(step->node, "mode");
    bool nearest = !mode || span_starts(mode->text, "nearest"), shrinks = false, grows = false;
    op_slot *region;
    /* The older form rounds up along an axis that shrinks, and down along one that grows. */
    for (size_t i = 0; nearest && scales && scales->cells && i < scales->count; i++) {
        shrinks |= value_real(scales, i) < 1;
        grows |= value_real(scales, i) > 1;
    }
    if (shrinks && grows)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "it shrinks one axis and grows another, which has no form from "
                               "opset 11 on; export the model at that opset");
    TRY(move_to_input(u, "scales", 1));
    TRY(editor_numbers(u->e, step, "_region", PLUMB_FLOAT32, 1, NULL, 0, &region));
    TRY(editor_set_input(u->e, step, 2, step->in.items[1]));
    step->in.items[1] = region;
    step->node->op = "Resize";
    TRY(node_set_text(u->e->model, step->node, "coordinate_transformation_mode", "asymmetric"));
    return node_set_text(u->e->model, step->node, "nearest_mode", shrinks ? "ceil" : "floor");
}

static plumb_error *upgrade_step(const upgrade *u)
{
    plumb_model *model = u->e->model;
    onnx_node *node = u->step->node;
    onnx_attribute *mode = onnx_find_attribute(node, "mode");
    if (!u->step->def || crosses(u, "Scan", 9) || crosses(u, "GroupNormalization", 21))
        return plumb_error_new(
            PLUMB_UNSUPPORTED,
            "Plumb cannot bring it from opset %d to %d; export the model at that opset",
            u->step->opset, u->opset);
    if (crosses(u, "DFT", 20) && !onnx_find_attribute(node, "axis"))
        TRY(node_set_int(model, node, "axis", 1));
    for (size_t i = 0; i < COUNT_OF(moved); i++)
        if (crosses(u, moved[i].op, moved[i].opset))
            TRY(move_to_input(u, moved[i].attribute, moved[i].input));
    if (is_old_softmax(u))
        return flatten_around(u);
    if (crosses(u, "Resize", 11) || crosses(u, "Upsample", 11))
        return to_newer_resize(u);
    if (crosses(u, "Split", 18) && (u->step->in.count < 2 || !u->step->in.items[1]))
        return node_set_int(model, node, "num_outputs", (int64_t)u->step->out.count);
    if (crosses(u, "RoiAlign", 16))
        return node_set_text(model, node, "coordinate_transformation_mode", "output_half_pixel");
    if (crosses(u, "GridSample", 20) && mode && span_starts(mode->text, "bi"))
        mode->text = span_from(mode->text, 2);
    if (crosses(u, "BatchNormalization", 9))
        node_unset(node, "spatial");
    if (crosses(u, "Scatter", 11))
        node->op = "ScatterElements";
    return NULL;
}

/* Listed as inputs under a later IR version, weights would become overridable. */
static void unlist_weights(op_block *main)
{
    size_t kept = 0;
    for (size_t i = 0; i < main->inputs.count; i++) {
        op_slot *slot = main->inputs.items[i];
        slot->is_input = !slot->weight;
        if (slot->is_input)
            main->inputs.items[kept++] = slot;
    }
    main->inputs.count = kept;
}

plumb_error *raise_opset(editor *e, int opset)
{
    onnx_model *proto = e->model->proto;
    inference *found;
    TRY(editor_inline_functions(e));
    if (onnx_opset_version(&proto->opsets, "") >= opset)
        return NULL;
    TRY(infer_program(&e->pool, e->program, NULL, &found));
    /* Only from opset 14 on can Reshape be given a size of 0. */
    for (size_t i = 0; opset == 13 && i < e->program->steps.count; i++) {
        upgrade u = {e, found, e->program->steps.items[i], opset};
        opset += u.step->def && is_old_softmax(&u) && needs_flattening(&u);
    }
    for (size_t i = 0; i < e->program->steps.count; i++) {
        op_step *step = e->program->steps.items[i];
        if (!*onnx_domain(step->node->domain))
            TRY(step_error(upgrade_step(&(upgrade){e, found, step, opset}), step));
    }
    if (proto->ir_version < 4)
        unlist_weights(e->program->main);
    proto->ir_version = MAX(proto->ir_version, opset > 20 ? 10 : 7);
    TRY(model_set_opset(e->model, "", opset));
    return editor_commit(e, false);
}
