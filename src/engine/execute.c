/* Running plans. An execution keeps those for the shapes that it has met last, and one arena. */
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"
#include "engine/plan.h"
#include "runner/exchange.h"

enum { MOST_PLANS = 32 };

struct plumb_execution {
    arena pool;
    plumb_engine *e;
    void *stream;
    size_t only_profile;      /* One more than it, or 0. */
    stage *plans[MOST_PLANS]; /* The one that was used last comes first. */
    arena memory_pool;
    char *memory;
    size_t memory_size;
    arena later; /* The last run's further stages, whose kernels keep their packed weights. */
    /* For the run at hand, with an item for each of the engine's inputs. */
    op_value *fed;
    const void **data;
    int64_t (*shape_values)[PLUMB_MAX_RANK];
    size_t *input_places; /* For each slot. */
};

typedef struct {
    arena pool;
    plumb_execution *x; /* NULL for a stage of one layer. */
    plumb_engine *e;
    void *stream;
    interpreter machine;          /* Opened when the host first needs it. */
    const plumb_tensors *tensors; /* Either these and `results`, */
    op_value *results;
    plumb_buffer *buffers; /* or these. */
    size_t buffer_count;
} engine_run;

static plumb_error *host_frame(engine_run *r, op_frame **out)
{
    *out = &r->machine.frame;
    return (*out)->values ? NULL : engine_open_interpreter(r->e, &r->pool, &r->machine);
}

static plumb_error *feed_host(engine_run *r, const op_slot *slot, op_value *out)
{
    size_t place = r->x->input_places[slot->index];
    const op_value *fed = &r->x->fed[place];
    plumb_tensor *copy;
    if (r->tensors)
        return value_from_input(&r->pool, r->tensors, slot, out);
    TRY(plumb_tensor_new(fed->dtype, fed->rank, fed->dims, r->x->data[place], &copy));
    TRY(tensor_keep(&r->pool, copy));
    return value_from_tensor(copy, out);
}

/* A value that the plan knows, an input, or what an action has put there. */
static plumb_error *host_value(engine_run *r, const stage *s, const op_slot *slot, op_value **out)
{
    const op_value *known = inferred_value(s->found, slot);
    op_frame *frame;
    TRY(host_frame(r, &frame));
    *out = &frame->values[slot->index];
    if (value_is_constant(*out))
        return NULL;
    if (value_is_constant(known))
        **out = value_retain(known);
    else if (slot->is_input)
        TRY(feed_host(r, slot, *out));
    return NULL;
}

static void *pointer_of(address at)
{
    return at.region ? *at.region->base + at.region->offset + at.offset : NULL;
}

static const void *bytes_of(const plumb_tensor *tensor)
{
    return tensor->source.stored.data + tensor->source.skip;
}

static plumb_error *upload(engine_run *r, const stage *s, const action *a)
{
    const op_value *planned = inferred_value(s->found, a->slot);
    plumb_tensor *tensor = planned->stored;
    op_value *value;
    if (!tensor && a->slot->is_input)
        return r->e->api.upload(r->stream, pointer_of(a->at),
                                r->x->data[r->x->input_places[a->slot->index]], a->size);
    if (!tensor) {
        TRY(host_value(r, s, a->slot, &value));
        TRY(plumb_error_wrap(value_check_fed(value, planned), "'%s' is not as it was inferred",
                             a->slot->name));
        TRY(value_to_tensor(value, value->dtype, &tensor));
        TRY(tensor_keep(&r->pool, tensor));
    }
    return r->e->api.upload(r->stream, pointer_of(a->at), bytes_of(tensor), a->size);
}

static plumb_error *download(engine_run *r, const stage *s, const action *a, op_value *out)
{
    const op_value *type = inferred_value(s->found, a->slot);
    plumb_tensor *tensor;
    uint8_t *data;
    TRY(tensor_alloc(type->dtype, type->rank, type->dims, &tensor, &data));
    plumb_error *err =
        tensor->size ? r->e->api.download(r->stream, data, pointer_of(a->at), tensor->size) : NULL;
    value_release(out);
    if (!err)
        err = value_from_tensor(tensor, out);
    plumb_tensor_free(tensor);
    return err;
}

static plumb_error *run_reference(engine_run *r, const stage *s, const layer *l)
{
    size_t place = r->e->places[l->root->index];
    op_frame *frame;
    op_value *value;
    TRY(host_frame(r, &frame));
    for (size_t i = 0; i < l->steps.count; i++) {
        const op_step *step = l->steps.items[i];
        for (size_t k = 0; k < step_read_count(step); k++)
            if (step_read(step, k))
                TRY(host_value(r, s, step_read(step, k), &value));
        TRY(step_error(interpreter_run_step(&r->machine, step), step));
    }
    for (size_t i = 0; i < l->steps.count; i++) {
        for (size_t k = 0; k < step_read_count(l->steps.items[i]); k++) {
            const op_slot *slot = step_read(l->steps.items[i], k);
            if (slot && r->e->last_use[slot->index] == place + 1)
                value_release(&frame->values[slot->index]);
        }
    }
    return NULL;
}

static plumb_error *fit_buffer(plumb_buffer *b, const op_value *type, size_t *size)
{
    buffer text = {0};
    if (value_suits_device(type) && b->dtype == type->dtype) {
        plumb_operand operand = operand_of(type);
        *size = operand_bytes(&operand);
        b->rank = type->rank;
        memcpy(b->dims, operand.dims, sizeof b->dims);
        if (b->size >= *size && (b->data || !*size))
            return NULL;
    }
    buffer_printf(&text, "the buffer for output '%s' holds %zu bytes of %s, and the output is ",
                  b->name, b->data ? b->size : 0, plumb_dtype_name(b->dtype));
    value_describe(&text, NULL, type);
    return buffer_to_error(&text, PLUMB_INVALID);
}

static plumb_error *fill_buffer(engine_run *r, const stage *s, const action *a, plumb_buffer *b)
{
    op_value *value = inferred_value(s->found, a->slot);
    plumb_tensor *tensor;
    size_t size = 0;
    if (!a->at.region)
        TRY(host_value(r, s, a->slot, &value));
    TRY(fit_buffer(b, value, &size));
    if (!size)
        return NULL;
    if (a->at.region)
        return r->e->api.download(r->stream, b->data, pointer_of(a->at), size);
    TRY(value_to_tensor(value, value->dtype, &tensor));
    memcpy(b->data, bytes_of(tensor), size);
    plumb_tensor_free(tensor);
    return NULL;
}

static plumb_error *give_output(engine_run *r, const stage *s, const action *a)
{
    op_value *value;
    for (size_t i = 0; i < r->buffer_count; i++)
        if (strcmp(r->buffers[i].name, a->slot->name) == 0)
            TRY(fill_buffer(r, s, a, &r->buffers[i]));
    if (!r->results)
        return NULL;
    op_value *result = &r->results[r->e->output_places[a->slot->index] - 1];
    if (a->at.region)
        return download(r, s, a, result);
    TRY(host_value(r, s, a->slot, &value));
    *result = value_retain(value);
    return NULL;
}

static plumb_error *launch(engine_run *r, const action *a)
{
    for (size_t i = 0; i < a->input_count; i++)
        a->pointers[i] = pointer_of(a->inputs[i]);
    plumb_launch where = {a->pointers, pointer_of(a->at), pointer_of(a->scratch)};
    plumb_error *err = r->e->api.launch(r->stream, a->kernel, &where);
    return err && a->l ? step_error(err, a->l->head) : err;
}

static plumb_error *run_stage(engine_run *r, const stage *s)
{
    op_frame *frame;
    for (size_t i = 0; i < s->actions.count; i++) {
        const action *a = &s->actions.items[i];
        TRY(error_if_stopped(r->e->options.stop));
        switch (a->kind) {
        case DO_UPLOAD:
            TRY(upload(r, s, a));
            break;
        case DO_DOWNLOAD:
            TRY(host_frame(r, &frame));
            TRY(download(r, s, a, &frame->values[a->slot->index]));
            break;
        case DO_LAUNCH:
            TRY(launch(r, a));
            break;
        case DO_REFERENCE:
            TRY(run_reference(r, s, a->l));
            break;
        case DO_OUTPUT:
            TRY(give_output(r, s, a));
        }
    }
    return NULL;
}

plumb_error *stage_run_alone(stage *s, const op_slot *output, op_value *out)
{
    engine_run r = {.e = s->e};
    plumb_error *err;
    if (!(err = device_memory(s->e, &r.pool, s->size, &s->memory)) &&
        !(err = device_stream(s->e, &r.pool, &r.stream)) && !(err = run_stage(&r, s)))
        *out = value_retain(&r.machine.frame.values[output->index]);
    arena_free(&r.pool);
    return err;
}

static bool is_plan_for(const plumb_execution *x, const stage *s, size_t profile,
                        const op_value *inputs)
{
    bool same = s->profile == profile;
    for (size_t i = 0; same && i < x->e->inputs.count; i++) {
        const op_value *a = &inputs[i], *b = inferred_value(s->found, x->e->inputs.items[i].slot);
        same = a->rank == b->rank &&
               memcmp(a->dims, b->dims, (size_t)MAX(a->rank, 0) * sizeof *a->dims) == 0 &&
               (!x->e->inputs.items[i].is_shape ||
                memcmp(a->i64, b->i64, a->count * sizeof *a->i64) == 0);
    }
    return same;
}

/* The values of the shape tensors are the execution's, so a new plan gets its own. */
static plumb_error *make_plan(plumb_execution *x, size_t profile, const op_value *inputs,
                              arena *scratch, stage **out)
{
    op_value *own;
    TRY(values_new(scratch, x->e->inputs.count, &own));
    for (size_t i = 0; i < x->e->inputs.count; i++) {
        own[i] = value_type(&inputs[i]);
        if (!x->e->inputs.items[i].is_shape)
            continue;
        TRY(value_allocate(&own[i]));
        memcpy(own[i].i64, inputs[i].i64, own[i].count * sizeof *own[i].i64);
    }
    return stage_first(x->e, profile, own, out);
}

static plumb_error *find_plan(plumb_execution *x, size_t profile, const op_value *inputs,
                              stage **out)
{
    size_t place = 0;
    while (place < MOST_PLANS - 1 && x->plans[place] &&
           !is_plan_for(x, x->plans[place], profile, inputs))
        place++;
    *out = x->plans[place];
    if (!*out || !is_plan_for(x, *out, profile, inputs)) {
        arena scratch = {0};
        *out = NULL;
        plumb_error *err = make_plan(x, profile, inputs, &scratch, out);
        arena_free(&scratch);
        stage_free(err ? *out : x->plans[place]);
        TRY(err);
    }
    memmove(x->plans + 1, x->plans, place * sizeof *x->plans);
    x->plans[0] = *out;
    return NULL;
}

static void release_stage(void *s)
{
    stage_free(s);
}

/* What the reference left on the host decides the next stage. */
static plumb_error *run_later_stages(engine_run *r, stage *s)
{
    while (s->end != SIZE_MAX) {
        plumb_error *err = stage_next(s, &r->machine.frame, &s);
        plumb_error *lost = arena_own(&r->x->later, release_stage, s);
        if (err)
            plumb_error_free(lost);
        TRY(err ? err : lost);
        TRY(device_memory(r->e, &r->pool, s->size, &s->memory));
        TRY(run_stage(r, s));
    }
    return NULL;
}

static plumb_error *run_plan(engine_run *r)
{
    plumb_execution *x = r->x;
    size_t profile;
    stage *s;
    TRY(profile_choose(r->e, x->only_profile, x->fed, &profile));
    TRY(find_plan(x, profile, x->fed, &s));
    if (!x->memory || s->size > x->memory_size) {
        arena_free(&x->memory_pool);
        x->memory = NULL;
        TRY(device_memory(r->e, &x->memory_pool, x->memory_size = s->size, &x->memory));
    }
    s->memory = x->memory;
    TRY(run_stage(r, s));
    if (s->end == SIZE_MAX)
        return NULL;
    arena last_run = x->later;
    x->later = (arena){0};
    plumb_error *err = run_later_stages(r, s);
    arena_free(&last_run);
    return err;
}

static plumb_error *feed(plumb_execution *x, size_t place, plumb_dtype dtype, int rank,
                         const int64_t *dims, const void *data)
{
    const engine_input *input = &x->e->inputs.items[place];
    op_value *value = &x->fed[place];
    if (rank < 0 || rank > OP_MAX_RANK)
        return error_invalid("its rank is past the limit of %d", OP_MAX_RANK);
    *value = (op_value){VALUE_TENSOR, .dtype = dtype, rank};
    memcpy(value->dims, dims, (size_t)rank * sizeof *dims);
    TRY(value_check_fed(value, &input->declared));
    x->data[place] = data;
    if (!input->is_shape)
        return NULL;
    value->count = rank ? (size_t)dims[0] : 1;
    value->i64 = x->shape_values[place];
    for (size_t i = 0; i < value->count; i++)
        value->i64[i] = (int64_t)element_get(dtype, data, i);
    return NULL;
}

static plumb_error *feed_tensor(plumb_execution *x, size_t place, const plumb_tensors *inputs)
{
    const engine_input *input = &x->e->inputs.items[place];
    const plumb_tensor *tensor = plumb_tensors_find(inputs, input->slot->name);
    const void *data;
    x->fed[place] = input->declared;
    if (!input_is_tensor(input))
        return NULL;
    if (!tensor)
        return error_invalid("it is not fed");
    TRY(plumb_tensor_data(tensor, &data));
    return feed(x, place, tensor->dtype, tensor->rank, tensor->dims, data);
}

static plumb_error *refuse_override(const plumb_engine *e, const char *name)
{
    const op_slot *slot = program_find(e->program, name);
    if (!slot || !slot->is_input || e->varies[slot->index])
        return NULL;
    return error_invalid("'%s' is a weight of the model, which an engine packs once, so it cannot "
                         "be fed; remove its initializer to make it an input",
                         name);
}

static plumb_error *run_on_tensors(engine_run *r, plumb_tensors *outputs)
{
    const slot_list *wanted = &r->e->program->main->outputs;
    double start = clock_seconds();
    for (size_t i = 0; i < r->tensors->names.count; i++)
        TRY(refuse_override(r->e, r->tensors->names.items[i]));
    for (size_t i = 0; i < r->e->inputs.count; i++)
        TRY(plumb_error_wrap(feed_tensor(r->x, i, r->tensors), "input '%s'",
                             r->e->inputs.items[i].slot->name));
    TRY(values_new(&r->pool, wanted->count, &r->results));
    TRY(run_plan(r));
    outputs->seconds = clock_seconds() - start;
    for (size_t i = 0; i < wanted->count; i++)
        if (r->e->output_places[wanted->items[i]->index] == i + 1)
            TRY(value_to_tensors(&r->pool, &r->results[i], wanted->items[i]->name,
                                 (exchange_form){0}, outputs));
    return NULL;
}

plumb_error *execution_run(plumb_execution *x, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    engine_run r = {.x = x, x->e, x->stream, .tensors = inputs};
    plumb_error *err = run_on_tensors(&r, outputs);
    arena_free(&r.pool);
    return err;
}

plumb_error *plumb_execution_run(plumb_execution *execution, const plumb_tensors *inputs,
                                 plumb_tensors **out)
{
    TRY(plumb_tensors_new(out));
    plumb_error *err = execution_run(execution, inputs, *out);
    if (err) {
        plumb_tensors_free(*out);
        *out = NULL;
    }
    return err;
}

static plumb_error *feed_buffer(plumb_execution *x, size_t place, const plumb_buffer *b)
{
    size_t count, size;
    if (!b)
        return error_invalid("it has no buffer");
    if (!input_is_tensor(&x->e->inputs.items[place]) || b->dtype == PLUMB_STRING ||
        b->rank > PLUMB_OPERAND_RANK)
        return error_invalid("a buffer holds numbers of a rank up to %d; use plumb_execution_run",
                             PLUMB_OPERAND_RANK);
    TRY(shape_measure(b->dtype, b->rank, b->dims, &count, &size));
    if (b->size != size || (size && !b->data))
        return error_invalid("its buffer holds %zu bytes, and %zu elements of %s take %zu",
                             b->data ? b->size : 0, count, plumb_dtype_name(b->dtype), size);
    return feed(x, place, b->dtype, b->rank, b->dims, b->data);
}

static plumb_error *check_buffer_names(const plumb_engine *e, const plumb_buffer *buffers,
                                       size_t count, bool outputs)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = buffers[i].name ? buffers[i].name : "";
        const op_slot *slot = program_find(e->program, name);
        if (!outputs)
            TRY(refuse_override(e, name));
        if (!slot || !(outputs ? slot->is_output : slot->is_input))
            return error_unknown_name(
                outputs ? "output" : "input", name,
                (outputs ? plumb_model_outputs : plumb_model_inputs)(e->source));
    }
    return NULL;
}

plumb_error *plumb_execution_run_buffers(plumb_execution *x, const plumb_buffer *inputs,
                                         size_t input_count, plumb_buffer *outputs,
                                         size_t output_count)
{
    engine_run r = {.x = x, x->e, x->stream, .buffers = outputs, output_count};
    TRY(check_buffer_names(x->e, inputs, input_count, false));
    TRY(check_buffer_names(x->e, outputs, output_count, true));
    for (size_t i = 0; i < x->e->inputs.count; i++) {
        const char *name = x->e->inputs.items[i].slot->name;
        const plumb_buffer *found = NULL;
        for (size_t k = 0; k < input_count; k++)
            found = strcmp(inputs[k].name, name) == 0 ? &inputs[k] : found;
        TRY(plumb_error_wrap(feed_buffer(x, i, found), "input '%s'", name));
    }
    plumb_error *err = run_plan(&r);
    arena_free(&r.pool);
    return err;
}

plumb_error *execution_prepare(plumb_execution *x)
{
    for (size_t p = 0; p < x->e->record.profiles.count; p++) {
        profile_record *profile = &x->e->record.profiles.items[p];
        op_value *inputs;
        stage *s;
        TRY(profile_values(x->e, &x->pool, p, BOUND_OPT, &inputs));
        TRY(find_plan(x, p, inputs, &s));
        profile->reorders = s->reorders;
        profile->arena_bytes = s->size;
    }
    return NULL;
}

void execution_use_profile(plumb_execution *x, size_t only)
{
    x->only_profile = only;
}

size_t execution_profile(const plumb_execution *x)
{
    return x->plans[0] ? x->plans[0]->profile : 0;
}

static plumb_error *open_execution(plumb_execution *x)
{
    const plumb_engine *e = x->e;
    TRY(ARENA_NEW(&x->pool, x->fed, e->inputs.count));
    TRY(ARENA_NEW(&x->pool, x->data, e->inputs.count));
    TRY(ARENA_NEW(&x->pool, x->shape_values, e->inputs.count));
    TRY(ARENA_NEW(&x->pool, x->input_places, e->program->slots.count));
    for (size_t i = 0; i < e->inputs.count; i++)
        x->input_places[e->inputs.items[i].slot->index] = i;
    return device_stream(e, &x->pool, &x->stream);
}

plumb_error *plumb_execution_new(plumb_engine *engine, plumb_execution **out)
{
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->e = engine;
    (*out)->only_profile = engine->hints.profile;
    plumb_error *err = open_execution(*out);
    if (err) {
        plumb_execution_free(*out);
        *out = NULL;
    }
    return err;
}

void plumb_execution_free(plumb_execution *x)
{
    if (!x)
        return;
    arena_free(&x->later);
    for (size_t i = 0; i < MOST_PLANS; i++)
        stage_free(x->plans[i]);
    arena_free(&x->memory_pool);
    arena_free(&x->pool);
    memory_free(x);
}
