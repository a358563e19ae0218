/* Nodes that only rearrange: their outputs are their input's memory, with other strides. */
#include "engine/plan.h"
#include "ops/rule.h"

static void move_by(placement *p, int64_t elements)
{
    p->at.offset += elements * (dtype_of(p->view.dtype)->bits / 8);
}

static plumb_error *split(stage *s, const op_call *c, placement from)
{
    int axis = op_checked_axis(op_int(c, "axis", 0), from.view.rank);
    for (size_t i = 0; i < c->outputs; i++) {
        const op_slot *part = c->step->out.items[i];
        from.view.dims[axis] = inferred_value(s->found, part)->dims[axis];
        TRY(stage_place(s, part, from.at, &from.view));
        move_by(&from, from.view.dims[axis] * from.view.strides[axis]);
    }
    return NULL;
}

static plumb_error *rearrange(op_call *c, const plumb_operand *from, placement *to)
{
    op_ints order = op_attribute_ints(c, "perm");
    int rank = to->view.rank;
    bool slices = step_is(c->step, "Slice");
    op_cut cut = {{0}};
    if (slices)
        TRY(slice_cut(c, &cut));
    for (int axis = 0; axis < rank; axis++) {
        int64_t *stride = &to->view.strides[axis];
        int old = axis - (rank - from->rank);
        if (slices) {
            *stride = from->strides[axis] * cut.steps[axis];
            move_by(to, from->strides[axis] * cut.starts[axis]);
        } else if (step_is(c->step, "Transpose")) {
            *stride = from->strides[order.count ? op_checked_axis(order.items[axis], rank)
                                                : rank - 1 - axis];
        } else {
            *stride = old >= 0 && from->dims[old] > 1 ? from->strides[old] : 0;
        }
    }
    return NULL;
}

static plumb_error *place_outputs(stage *s, const layer *l, arena *scratch)
{
    const op_step *step = l->root;
    const op_slot *source = step->in.items[0], *output = layer_output(l);
    placement from, to = {.view = operand_of(inferred_value(s->found, output))};
    bool reshapes = !step_is(step, "Split") && !step_is(step, "Slice") &&
                    !step_is(step, "Transpose") && !step_is(step, "Expand");
    op_call c;
    TRY(stage_fetch(s, source, (operand_form){0}, PLUMB_STRIDED, &from));
    if (reshapes && !operand_reshape(&from.view, &to.view)) {
        TRY(stage_fetch(s, source, (operand_form){0}, PLUMB_LINEAR, &from));
        operand_lay_out(&to.view, PLUMB_LINEAR);
    }
    to.at = from.at;
    TRY(frame_call(&s->found->frame, step, scratch, &c));
    if (step_is(step, "Split"))
        return split(s, &c, from);
    if (!reshapes)
        TRY(rearrange(&c, &from.view, &to));
    return stage_place(s, output, to.at, &to.view);
}

plumb_error *stage_view(stage *s, const layer *l)
{
    arena scratch = {0};
    plumb_error *err = place_outputs(s, l, &scratch);
    arena_free(&scratch);
    return err;
}
