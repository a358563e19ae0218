/* What follows from a program's edges: order, readers, dependence and liveness. */
#include "ops/program.h"

typedef struct {
    size_t next; /* How many of its reads have been visited. */
    enum { UNSEEN, OPEN, PLACED } state;
} visit;

static plumb_error *note_cycle(op_program *program, const op_step *step, const op_slot *slot)
{
    graph_flaw flaw = {FLAW_CYCLE, step,
                       arena_printf(program->pool,
                                    "its output '%s' leads back to its inputs, so the graph has a "
                                    "cycle; export the model again",
                                    slot->name)};
    return flaw.message ? LIST_ADD(program->pool, &program->flaws, flaw) : error_no_memory();
}

/* Depth first, on a stack of its own: a chain can be longer than the call stack is deep. */
static plumb_error *sort_block(op_program *program, op_block *block, visit *visits)
{
    op_step **stack, **sorted;
    size_t height = 0, placed = 0;
    TRY(ARENA_NEW(program->pool, stack, block->steps.count));
    TRY(ARENA_NEW(program->pool, sorted, block->steps.count));
    for (size_t root = 0; root < block->steps.count; root++) {
        if (visits[block->steps.items[root]->index].state == UNSEEN)
            stack[height++] = block->steps.items[root];
        while (height) {
            op_step *step = stack[height - 1];
            visit *top = &visits[step->index];
            top->state = OPEN;
            if (top->next == step_read_count(step)) {
                top->state = PLACED;
                sorted[placed++] = stack[--height];
                continue;
            }
            const op_slot *slot = step_read(step, top->next++);
            op_step *source = slot && slot->block == block ? slot->producer : NULL;
            if (!source)
                continue;
            step->misplaced |= source->place > step->place;
            if (visits[source->index].state == UNSEEN)
                stack[height++] = source;
            else if (visits[source->index].state == OPEN)
                TRY(note_cycle(program, source, slot));
        }
    }
    block->steps.items = sorted;
    block->steps.capacity = block->steps.count;
    return NULL;
}

static bool is_false(const op_slot *slot)
{
    const onnx_tensor *tensor = slot->is_input ? NULL : slot->weight;
    plumb_tensor *value;
    double first = 1;
    if (slot->producer && step_is(slot->producer, "Constant") &&
        onnx_find_attribute(slot->producer->node, "value"))
        tensor = onnx_find_attribute(slot->producer->node, "value")->tensor;
    if (!tensor || tensor->dtype != PLUMB_BOOL)
        return false;
    plumb_error_free(onnx_tensor_value(tensor, &value));
    bool read = value && value->count == 1 && tensor_block_doubles(value, 0, 1, &first);
    plumb_tensor_free(value);
    return read && first == 0;
}

static plumb_error *analyse_block(op_program *program, op_block *block, visit *visits);

static plumb_error *analyse_step(op_program *program, op_step *step, visit *visits)
{
    unsigned depends = 0;
    for (size_t i = 0; i < step_read_count(step); i++) {
        op_slot *slot = step_read(step, i);
        if (!slot)
            continue;
        depends |= slot->depends;
        slot->readers += i < step->in.count;
        if (slot->block == step->block)
            slot->last_reader = step;
    }
    if (step_is(step, "Dropout") &&
        (step->in.count < 3 || !step->in.items[2] || is_false(step->in.items[2])))
        step->flags &= ~(unsigned)OP_RANDOM;
    for (size_t b = 0; b < step->bodies.count; b++) {
        op_block *body = step->bodies.items[b];
        for (size_t i = 0; i < body->inputs.count; i++)
            body->inputs.items[i]->depends = depends;
        TRY(analyse_block(program, body, visits));
        for (size_t i = 0; i < body->steps.count; i++)
            step->flags |= body->steps.items[i]->flags & (OP_RANDOM | OP_QUANTIZES);
    }
    if (step->flags & OP_SHAPE_ONLY)
        depends = depends & (ON_DATA | ON_SHAPES) ? ON_SHAPES : 0;
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i])
            step->out.items[i]->depends = depends | (step->flags & OP_RANDOM ? ON_CHANCE : 0);
    return NULL;
}

static plumb_error *analyse_block(op_program *program, op_block *block, visit *visits)
{
    TRY(sort_block(program, block, visits));
    for (size_t i = 0; i < block->steps.count; i++)
        TRY(analyse_step(program, block->steps.items[i], visits));
    return NULL;
}

plumb_error *program_analyse(op_program *program)
{
    visit *visits;
    TRY(ARENA_NEW(program->pool, visits, program->steps.count));
    for (size_t i = 0; i < program->main->inputs.count; i++) {
        op_slot *input = program->main->inputs.items[i];
        input->depends = input->weight || input->sparse ? 0 : ON_DATA;
    }
    return analyse_block(program, program->main, visits);
}

static bool holds_live_slot(const op_block *block)
{
    for (size_t i = 0; i < block->slots.count; i++)
        if (block->slots.items[i]->live)
            return true;
    for (size_t i = 0; i < block->steps.count; i++)
        for (size_t b = 0; b < block->steps.items[i]->bodies.count; b++)
            if (holds_live_slot(block->steps.items[i]->bodies.items[b]))
                return true;
    return false;
}

static void mark_block(op_block *block, bool with_captured)
{
    for (size_t i = 0; i < block->outputs.count; i++)
        block->outputs.items[i]->live = true;
    for (size_t i = block->steps.count; i-- > 0;) {
        op_step *step = block->steps.items[i];
        for (size_t k = 0; k < step->out.count; k++)
            step->live |= step->block && step->out.items[k] && step->out.items[k]->live;
        for (size_t b = 0; !step->live && b < step->bodies.count; b++)
            step->live = holds_live_slot(step->bodies.items[b]);
        size_t reads = with_captured ? step_read_count(step) : step->in.count;
        for (size_t k = 0; step->live && k < reads; k++)
            if (step_read(step, k))
                step_read(step, k)->live = true;
        for (size_t b = 0; step->live && b < step->bodies.count; b++)
            mark_block(step->bodies.items[b], false);
    }
}

void program_mark_live(op_program *program)
{
    mark_block(program->main, false);
}

void program_mark_given(op_program *program)
{
    mark_block(program->main, true);
}
