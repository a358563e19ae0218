/* What inference on the graph says of the inputs: sizes that it accepts, their ranges, and how a
 * carried cache grows. */
#include "verify/generate.h"

#include <math.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "verify/ranges.h"

const char *input_symbol(const generated_input *input, int axis)
{
    return input->declared ? onnx_dim_symbol(input->declared->dims.items[axis]) : NULL;
}

static generated_input *inputs_end(const generator *g)
{
    return g->inputs + g->model->inputs.count;
}

static plumb_error *infer_with_inputs(const generator *g, arena *pool, inference **out)
{
    const slot_list *inputs = &g->program->main->inputs;
    const generated_input *input = g->inputs;
    op_value *values;
    TRY(values_new(pool, inputs->count, &values));
    for (size_t i = 0; i < inputs->count && input < inputs_end(g); i++) {
        if (strcmp(inputs->items[i]->name, input->name) != 0)
            continue;
        if (!input->in_sequence && input->rank <= OP_MAX_RANK && dtype_of(input->dtype)->kind)
            values[i] = (op_value){VALUE_TENSOR, .dtype = input->dtype, .rank = input->rank};
        for (int axis = 0; axis < values[i].rank; axis++)
            values[i].dims[axis] = input->dims[axis] < 0 ? DIM_UNKNOWN : input->dims[axis];
        input++;
    }
    return infer_program(pool, g->program, &(infer_options){values, true}, out);
}

/* The size of a first axis and of the others, which with `rising` grows with each new name. */
typedef struct {
    int64_t first, other;
    bool rising;
} guess;

static plumb_error *size_of_symbol(generator *g, name_map *sizes, const char *symbol, int axis,
                                   guess *by, int64_t *out)
{
    size_t bound = map_get(&g->symbol_sizes, symbol);
    bound = bound == NOT_FOUND ? map_get(sizes, symbol) : bound;
    *out = (int64_t)bound;
    if (bound != NOT_FOUND)
        return NULL;
    /* Exporters name a size that is a sum, as in "past_length + 1". */
    char *rest = g->program && strchr(symbol, '+') ? arena_string(&g->pool, symbol) : NULL;
    *out = rest ? 0 : by->first;
    if (!rest && axis)
        *out = by->rising ? by->other++ : by->other;
    while (rest) {
        char *term = strsep(&rest, "+"), *end;
        term += strspn(term, " ");
        term[strcspn(term, " ")] = 0;
        int64_t size = strtoll(term, &end, 10);
        if (*end || end == term)
            TRY(size_of_symbol(g, sizes, term, axis, by, &size));
        *out += MIN(MAX(size, 0), INT32_MAX);
    }
    return map_set(&g->pool, sizes, symbol, (size_t)*out);
}

static plumb_error *apply_guess(generator *g, guess by)
{
    name_map sizes = {0};
    for (generated_input *input = g->inputs; input < inputs_end(g); input++) {
        for (int axis = 0; axis < input->rank; axis++) {
            const char *symbol = input_symbol(input, axis);
            if (input->dims[axis] >= 0 && !(input->guessed >> axis & 1))
                continue;
            if (symbol)
                TRY(size_of_symbol(g, &sizes, symbol, axis, &by, &input->dims[axis]));
            else
                input->dims[axis] = axis ? by.other + (by.rising ? axis : 0) : by.first;
            input->guessed |= (uint64_t)(!symbol || !map_has(&g->symbol_sizes, symbol)) << axis;
        }
    }
    return NULL;
}

static plumb_error *guess_works(const generator *g, bool *out)
{
    arena pool = {0};
    inference *found;
    plumb_error *err = infer_with_inputs(g, &pool, &found);
    *out = !err && !inference_first_fault(found);
    arena_free(&pool);
    return err;
}

plumb_error *generator_close_sizes(generator *g)
{
    static const guess plain[] = {{1, 1}, {1, 32}, {1, 224}};
    static const guess varied[] = {{2, 5, true}, {2, 32}, {1, 5, true}, {1, 32}, {1, 1}, {1, 224}};
    size_t count = g->varied ? COUNT_OF(varied) : COUNT_OF(plain);
    name_list guessed = {0};
    buffer names = {0};
    bool works = false;
    TRY(apply_guess(g, plain[0]));
    for (const generated_input *input = g->inputs; input < inputs_end(g); input++)
        if (input->guessed)
            TRY(LIST_ADD(&g->pool, &guessed, input->name));
    size_t tried = 0;
    for (; guessed.count && g->options.infer && !works && tried < count; tried++) {
        TRY(apply_guess(g, (g->varied ? varied : plain)[tried]));
        TRY(guess_works(g, &works));
    }
    if (tried && !works)
        TRY(apply_guess(g, plain[0]));
    text_list(&names, names_of(&guessed), 3);
    if (guessed.count && !g->varied)
        observe_log(
            g->options.observer, PLUMB_LOG_WARNING,
            "The open dimensions of %s were set to %s; choose real sizes with --input-shapes",
            buffer_text(&names), works && tried > 1 ? "sizes that the model accepts" : "1");
    buffer_free(&names);
    return NULL;
}

static void adopt_range(const generator *g, generated_input *input, input_range range)
{
    long double lowest, highest, width = dtype_is_integer(input->dtype) ? 8 : 1;
    plumb_log_level level = g->varied ? PLUMB_LOG_DETAIL : PLUMB_LOG_INFO;
    if (input->has_own_range || input->values || !dtype_is_real(input->dtype) ||
        range.low > range.high)
        return;
    input->is_mask = range.is_mask;
    if (range.is_mask)
        observe_log(g->options.observer, level,
                    "Input '%s' is a mask, so each row is ones and then zeros", input->name);
    if (range.is_mask || (isinf(range.high) && range.low <= input->low))
        return;
    dtype_limits(input->dtype, &lowest, &highest);
    range.low = range.high >= 0 ? fmax(range.low, 0) : range.low;
    input->low = fmaxl(isfinite(range.low) ? range.low : range.high - width, lowest);
    input->high =
        fmaxl(fminl(isfinite(range.high) ? range.high : input->low + width, highest), lowest);
    input->low = fminl(input->low, input->high);
    observe_log(g->options.observer, level,
                "Input '%s' is drawn from [%.10Lg,%.10Lg], as the graph asks", input->name,
                input->low, input->high);
}

plumb_error *generator_read_ranges(generator *g)
{
    inference *found;
    input_range *ranges;
    TRY(infer_with_inputs(g, &g->pool, &found));
    TRY(ranges_infer(&g->pool, found, &ranges));
    for (generated_input *input = g->inputs; input < inputs_end(g); input++)
        adopt_range(g, input, ranges[program_find(g->program, input->name)->index]);
    return NULL;
}

static generated_input *input_named(const generator *g, const char *name)
{
    generated_input *input = g->inputs;
    while (strcmp(input->name, name) != 0)
        input++;
    return input;
}

static bool is_carried(const generator *g, const generated_input *input)
{
    for (size_t i = 0; i < g->carried.count; i++)
        if (strcmp(g->carried.items[i].input, input->name) == 0)
            return true;
    return false;
}

/* A mask that is as long as the new tokens alone shares the name of that size with them. */
static bool follows_cache(const generator *g, const generated_input *input, int axis)
{
    const char *symbol = input_symbol(input, axis);
    if (!axis || axis != input->rank - 1 || is_carried(g, input) ||
        (input->declared && onnx_dim_size(input->declared->dims.items[axis]) >= 0))
        return false;
    for (const generated_input *other = g->inputs; symbol && other < inputs_end(g); other++)
        for (int k = 0; other != input && !ascii_strcasestr(other->name, "mask") && k < other->rank;
             k++)
            if (input_symbol(other, k) && strcmp(input_symbol(other, k), symbol) == 0)
                return false;
    return ascii_strcasestr(input->name, "mask") ||
           (symbol && (strchr(symbol, '+') || ascii_strcasestr(symbol, "total")));
}

/* Gives the length that the cache has after this iteration, or -1. With `adopt` it takes that on.
 */
static plumb_error *cache_after(generator *g, bool adopt, int64_t *length)
{
    arena pool = {0};
    inference *found;
    plumb_error *err = infer_with_inputs(g, &pool, &found);
    *length = -1;
    for (size_t i = 0; !err && i < g->carried.count; i++) {
        generated_input *input = input_named(g, g->carried.items[i].input);
        const op_value *after =
            inferred_value(found, program_find(g->program, g->carried.items[i].output));
        for (int axis = 0; after->rank == input->rank && axis < input->rank; axis++) {
            if (after->dims[axis] <= input->dims[axis])
                continue;
            *length = after->dims[axis];
            input->dims[axis] = adopt ? *length : input->dims[axis];
        }
    }
    arena_free(&pool);
    return err;
}

plumb_error *generator_follow_cache(generator *g, bool next)
{
    int64_t length, *was;
    if (next)
        TRY(cache_after(g, true, &length));
    TRY(ARENA_NEW(&g->pool, was, g->model->inputs.count));
    for (generated_input *input = g->inputs; input < inputs_end(g); input++) {
        int last = input->rank - 1;
        if (last < 0 || last >= PLUMB_MAX_RANK || !follows_cache(g, input, last) ||
            !(next || input->guessed >> last & 1))
            continue;
        was[input - g->inputs] = input->dims[last];
        input->dims[last] = -1;
    }
    plumb_error *err = cache_after(g, false, &length);
    for (generated_input *input = g->inputs; input < inputs_end(g); input++)
        if (input->rank > 0 && input->rank <= PLUMB_MAX_RANK && input->dims[input->rank - 1] < 0)
            input->dims[input->rank - 1] = length >= 0 ? length : was[input - g->inputs];
    return err;
}
