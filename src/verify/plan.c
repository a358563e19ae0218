/* What reading the graph adds to a plan. */
#include "verify/plan.h"

#include <math.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "verify/ranges.h"

const char *plan_symbol(const input_plan *plan, int axis)
{
    return plan->declared ? onnx_dim_symbol(plan->declared->dims.items[axis]) : NULL;
}

static input_plan *plans_end(const planner *p)
{
    return p->plans + p->model->inputs.count;
}

static plumb_error *infer_planned(const planner *p, arena *pool, inference **out)
{
    const slot_list *inputs = &p->program->main->inputs;
    const input_plan *plan = p->plans;
    op_value *values;
    TRY(values_new(pool, inputs->count, &values));
    for (size_t i = 0; i < inputs->count && plan < plans_end(p); i++) {
        if (strcmp(inputs->items[i]->name, plan->name) != 0)
            continue;
        if (!plan->in_sequence && plan->rank <= OP_MAX_RANK && dtype_of(plan->dtype)->kind)
            values[i] = (op_value){VALUE_TENSOR, .dtype = plan->dtype, .rank = plan->rank};
        for (int axis = 0; axis < values[i].rank; axis++)
            values[i].dims[axis] = plan->dims[axis] < 0 ? DIM_UNKNOWN : plan->dims[axis];
        plan++;
    }
    return infer_program(pool, p->program, &(infer_options){values, true}, out);
}

/* The size of a first axis and of the others, which with `rising` grows with each new name. */
typedef struct {
    int64_t first, other;
    bool rising;
} guess;

static plumb_error *size_of_symbol(planner *p, name_map *sizes, const char *symbol, int axis,
                                   guess *by, int64_t *out)
{
    size_t bound = map_get(&p->symbol_sizes, symbol);
    bound = bound == NOT_FOUND ? map_get(sizes, symbol) : bound;
    *out = (int64_t)bound;
    if (bound != NOT_FOUND)
        return NULL;
    /* Exporters name a size that is a sum, as in "past_length + 1". */
    char *rest = p->program && strchr(symbol, '+') ? arena_string(&p->pool, symbol) : NULL;
    *out = rest ? 0 : by->first;
    if (!rest && axis)
        *out = by->rising ? by->other++ : by->other;
    while (rest) {
        char *term = strsep(&rest, "+"), *end;
        term += strspn(term, " ");
        term[strcspn(term, " ")] = 0;
        int64_t size = strtoll(term, &end, 10);
        if (*end || end == term)
            TRY(size_of_symbol(p, sizes, term, axis, by, &size));
        *out += MIN(MAX(size, 0), INT32_MAX);
    }
    return map_set(&p->pool, sizes, symbol, (size_t)*out);
}

static plumb_error *apply_guess(planner *p, guess by)
{
    name_map sizes = {0};
    for (input_plan *plan = p->plans; plan < plans_end(p); plan++) {
        for (int axis = 0; axis < plan->rank; axis++) {
            const char *symbol = plan_symbol(plan, axis);
            if (plan->dims[axis] >= 0 && !(plan->guessed >> axis & 1))
                continue;
            if (symbol)
                TRY(size_of_symbol(p, &sizes, symbol, axis, &by, &plan->dims[axis]));
            else
                plan->dims[axis] = axis ? by.other + (by.rising ? axis : 0) : by.first;
            plan->guessed |= (uint64_t)(!symbol || !map_has(&p->symbol_sizes, symbol)) << axis;
        }
    }
    return NULL;
}

static plumb_error *guess_works(const planner *p, bool *out)
{
    arena pool = {0};
    inference *found;
    plumb_error *err = infer_planned(p, &pool, &found);
    *out = !err && !inference_first_fault(found);
    arena_free(&pool);
    return err;
}

plumb_error *plan_close_sizes(planner *p)
{
    static const guess plain[] = {{1, 1}, {1, 32}, {1, 224}};
    static const guess varied[] = {{2, 5, true}, {2, 32}, {1, 5, true}, {1, 32}, {1, 1}, {1, 224}};
    size_t count = p->varied ? COUNT_OF(varied) : COUNT_OF(plain);
    name_list guessed = {0};
    buffer names = {0};
    bool works = false;
    TRY(apply_guess(p, plain[0]));
    for (const input_plan *plan = p->plans; plan < plans_end(p); plan++)
        if (plan->guessed)
            TRY(LIST_ADD(&p->pool, &guessed, plan->name));
    size_t tried = 0;
    for (; guessed.count && p->options.infer && !works && tried < count; tried++) {
        TRY(apply_guess(p, (p->varied ? varied : plain)[tried]));
        TRY(guess_works(p, &works));
    }
    if (tried && !works)
        TRY(apply_guess(p, plain[0]));
    text_list(&names, names_of(&guessed), 3);
    if (guessed.count && !p->varied)
        observe_log(
            p->options.observer, PLUMB_LOG_WARNING,
            "The open dimensions of %s were set to %s; choose real sizes with --input-shapes",
            buffer_text(&names), works && tried > 1 ? "sizes that the model accepts" : "1");
    buffer_free(&names);
    return NULL;
}

static void adopt_range(const planner *p, input_plan *plan, input_range range)
{
    long double lowest, highest, width = dtype_is_integer(plan->dtype) ? 8 : 1;
    plumb_log_level level = p->varied ? PLUMB_LOG_DETAIL : PLUMB_LOG_INFO;
    if (plan->has_own_range || plan->values || !dtype_is_real(plan->dtype) ||
        range.low > range.high)
        return;
    plan->is_mask = range.is_mask;
    if (range.is_mask)
        observe_log(p->options.observer, level,
                    "Input '%s' is a mask, so each row is ones and then zeros", plan->name);
    if (range.is_mask || (isinf(range.high) && range.low <= plan->low))
        return;
    dtype_limits(plan->dtype, &lowest, &highest);
    range.low = range.high >= 0 ? fmax(range.low, 0) : range.low;
    plan->low = fmaxl(isfinite(range.low) ? range.low : range.high - width, lowest);
    plan->high =
        fmaxl(fminl(isfinite(range.high) ? range.high : plan->low + width, highest), lowest);
    plan->low = fminl(plan->low, plan->high);
    observe_log(p->options.observer, level,
                "Input '%s' is drawn from [%.10Lg,%.10Lg], as the graph asks", plan->name,
                plan->low, plan->high);
}

plumb_error *plan_read_ranges(planner *p)
{
    inference *found;
    input_range *ranges;
    TRY(infer_planned(p, &p->pool, &found));
    TRY(ranges_infer(&p->pool, found, &ranges));
    for (input_plan *plan = p->plans; plan < plans_end(p); plan++)
        adopt_range(p, plan, ranges[program_find(p->program, plan->name)->index]);
    return NULL;
}

static input_plan *plan_named(const planner *p, const char *name)
{
    input_plan *plan = p->plans;
    while (strcmp(plan->name, name) != 0)
        plan++;
    return plan;
}

static bool is_carried(const planner *p, const input_plan *plan)
{
    for (size_t i = 0; i < p->carried.count; i++)
        if (strcmp(p->carried.items[i].input, plan->name) == 0)
            return true;
    return false;
}

/* A mask that is as long as the new tokens alone shares the name of that size with them. */
static bool follows_cache(const planner *p, const input_plan *plan, int axis)
{
    const char *symbol = plan_symbol(plan, axis);
    if (!axis || axis != plan->rank - 1 || is_carried(p, plan) ||
        (plan->declared && onnx_dim_size(plan->declared->dims.items[axis]) >= 0))
        return false;
    for (const input_plan *other = p->plans; symbol && other < plans_end(p); other++)
        for (int k = 0; other != plan && !ascii_strcasestr(other->name, "mask") && k < other->rank;
             k++)
            if (plan_symbol(other, k) && strcmp(plan_symbol(other, k), symbol) == 0)
                return false;
    return ascii_strcasestr(plan->name, "mask") ||
           (symbol && (strchr(symbol, '+') || ascii_strcasestr(symbol, "total")));
}

/* Gives the length that the cache has after this iteration, or -1. With `adopt` it takes that on.
 */
static plumb_error *cache_after(planner *p, bool adopt, int64_t *length)
{
    arena pool = {0};
    inference *found;
    plumb_error *err = infer_planned(p, &pool, &found);
    *length = -1;
    for (size_t i = 0; !err && i < p->carried.count; i++) {
        input_plan *plan = plan_named(p, p->carried.items[i].input);
        const op_value *after =
            inferred_value(found, program_find(p->program, p->carried.items[i].output));
        for (int axis = 0; after->rank == plan->rank && axis < plan->rank; axis++) {
            if (after->dims[axis] <= plan->dims[axis])
                continue;
            *length = after->dims[axis];
            plan->dims[axis] = adopt ? *length : plan->dims[axis];
        }
    }
    arena_free(&pool);
    return err;
}

plumb_error *plan_follow_cache(planner *p, bool next)
{
    int64_t length, *was;
    if (next)
        TRY(cache_after(p, true, &length));
    TRY(ARENA_NEW(&p->pool, was, p->model->inputs.count));
    for (input_plan *plan = p->plans; plan < plans_end(p); plan++) {
        int last = plan->rank - 1;
        if (last < 0 || last >= PLUMB_MAX_RANK || !follows_cache(p, plan, last) ||
            !(next || plan->guessed >> last & 1))
            continue;
        was[plan - p->plans] = plan->dims[last];
        plan->dims[last] = -1;
    }
    plumb_error *err = cache_after(p, false, &length);
    for (input_plan *plan = p->plans; plan < plans_end(p); plan++)
        if (plan->rank > 0 && plan->rank <= PLUMB_MAX_RANK && plan->dims[plan->rank - 1] < 0)
            plan->dims[plan->rank - 1] = length >= 0 ? length : was[plan - p->plans];
    return err;
}
