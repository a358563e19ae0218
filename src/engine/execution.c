/* An execution: its plans, what it is fed, and the public calls that run it. */
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"
#include "engine/run.h"
#include "runner/exchange.h"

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
        (*out)->is_kept = true;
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
        TRY(error_first(err, arena_own(&r->x->later, release_stage, s)));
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
                         const int64_t *dims, const void *data,
                         const plumb_device_buffer *on_device)
{
    const engine_input *input = &x->e->inputs.items[place];
    op_value *value = &x->fed[place];
    if (rank < 0 || rank > OP_MAX_RANK)
        return error_invalid("its rank is past the limit of %d", OP_MAX_RANK);
    *value = (op_value){VALUE_TENSOR, .dtype = dtype, rank};
    memcpy(value->dims, dims, (size_t)rank * sizeof *dims);
    TRY(value_check_fed(value, &input->declared));
    x->sources[place].data = data;
    x->sources[place].on_device = on_device;
    if (!input->is_shape)
        return NULL;
    value->count = rank ? (size_t)dims[0] : 1;
    value->i64 = x->sources[place].shape_values;
    for (size_t i = 0; i < value->count; i++)
        value->i64[i] = (int64_t)element_get(dtype, data, i);
    return NULL;
}

static bool is_ours(const plumb_engine *e, const plumb_device_buffer *b)
{
    return b && e->info.memory && strcmp(e->info.memory, b->bytes.memory) == 0;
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
    const plumb_device_buffer *b = plumb_tensor_device_buffer(tensor);
    if (is_ours(x->e, b) && !input->is_shape)
        return feed(x, place, tensor->dtype, tensor->rank, tensor->dims, b->view.data, b);
    TRY(plumb_tensor_data(tensor, &data));
    return feed(x, place, tensor->dtype, tensor->rank, tensor->dims, data, NULL);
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
    TRY(ARENA_NEW(&r->pool, r->results, wanted->count));
    TRY(run_plan(r));
    outputs->seconds = clock_seconds() - start;
    for (size_t i = 0; i < wanted->count; i++) {
        const run_result *result = &r->results[i];
        const char *name = wanted->items[i]->name;
        if (r->e->output_places[wanted->items[i]->index] == i + 1)
            TRY(result->tensor ? plumb_tensors_set(outputs, name, result->tensor)
                               : value_to_tensors(&r->pool, &result->value, name,
                                                  (exchange_form){0}, outputs));
    }
    return NULL;
}

plumb_error *execution_run(plumb_execution *x, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    engine_run r = {.x = x, x->e, x->stream, .tensors = inputs};
    plumb_error *err = run_on_tensors(&r, outputs);
    for (size_t i = 0; r.results && i < x->e->program->main->outputs.count; i++)
        value_release(&r.results[i].value);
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
    const plumb_device_buffer *on_device = b->on_device;
    if (on_device && x->e->inputs.items[place].is_shape)
        return error_invalid("its values decide shapes, so give them in the host's memory");
    b = on_device ? &on_device->view : b;
    if (!input_is_tensor(&x->e->inputs.items[place]) || b->dtype == PLUMB_STRING ||
        b->rank > PLUMB_OPERAND_RANK)
        return error_invalid("a buffer holds numbers of a rank up to %d; use plumb_execution_run",
                             PLUMB_OPERAND_RANK);
    TRY(shape_measure(b->dtype, b->rank, b->dims, &count, &size));
    if (b->size != size || (size && !b->data))
        return error_invalid("its buffer holds %zu bytes, and %zu elements of %s take %zu",
                             b->data ? b->size : 0, count, plumb_dtype_name(b->dtype), size);
    return feed(x, place, b->dtype, b->rank, b->dims, b->data, on_device);
}

static plumb_error *check_buffers(const plumb_engine *e, const plumb_buffer *buffers, size_t count,
                                  bool outputs)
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
        for (size_t k = 0; outputs && k < i; k++)
            if (buffers[k].name && strcmp(buffers[k].name, name) == 0)
                return error_invalid("output '%s' has two buffers", name);
        if (buffers[i].on_device && !is_ours(e, buffers[i].on_device))
            return error_invalid(
                "the buffer for '%s' is in the memory of %s, and the engine uses that of %s", name,
                buffers[i].on_device->bytes.memory, e->info.memory ? e->info.memory : "the host");
    }
    return NULL;
}

/* Kernels use them as they are, and may write an output before they have read all of an input. */
static plumb_error *check_apart(const plumb_buffer *output, const plumb_buffer *others,
                                size_t count)
{
    const plumb_device_buffer *a = output->on_device;
    for (size_t i = 0; a && a->room && i < count; i++) {
        const plumb_device_buffer *b = others[i].on_device;
        if (b && b->room && a->bytes.address < b->bytes.address + b->room &&
            b->bytes.address < a->bytes.address + a->room)
            return error_invalid(
                "the device buffers for '%s' and '%s' overlap; give the output its own",
                others[i].name, output->name);
    }
    return NULL;
}

plumb_error *plumb_execution_run_buffers(plumb_execution *x, const plumb_buffer *inputs,
                                         size_t input_count, plumb_buffer *outputs,
                                         size_t output_count)
{
    engine_run r = {.x = x, x->e, x->stream, .buffers = outputs, output_count};
    TRY(check_buffers(x->e, inputs, input_count, false));
    TRY(check_buffers(x->e, outputs, output_count, true));
    for (size_t i = 0; i < output_count; i++) {
        TRY(check_apart(&outputs[i], inputs, input_count));
        TRY(check_apart(&outputs[i], outputs, i));
    }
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
    TRY(ARENA_NEW(&x->pool, x->sources, e->inputs.count));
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
    (*out)->stop = engine->options.stop;
    (*out)->only_profile = engine->hints.profile;
    plumb_error *err = open_execution(*out);
    if (err) {
        plumb_execution_free(*out);
        *out = NULL;
    }
    return err;
}

void plumb_execution_set_stop(plumb_execution *x, const volatile int *stop)
{
    x->stop = stop;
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
