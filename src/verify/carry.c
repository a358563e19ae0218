#include "verify/carry.h"

#include "base/text.h"
#include "tensor/transform.h"

enum { MOST_STARS = 4 };

static bool matches(const char *pattern, const char *name, span *parts)
{
    size_t plain = strcspn(pattern, "*");
    if (strncmp(pattern, name, plain) != 0)
        return false;
    if (!pattern[plain])
        return !name[plain];
    for (size_t size = 0; size <= strlen(name + plain); size++) {
        *parts = (span){(const uint8_t *)name + plain, size};
        if (matches(pattern + plain + 1, name + plain + size, parts + 1))
            return true;
    }
    return false;
}

static size_t stars_in(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == '*';
    return count;
}

static const char *filled_in(arena *pool, const char *pattern, const span *parts)
{
    buffer text = {0};
    for (; *pattern; pattern++) {
        span piece = *pattern == '*' ? *parts++ : (span){(const uint8_t *)pattern, 1};
        buffer_add(&text, piece.data, piece.size);
    }
    return buffer_finish(&text, pool);
}

/* *missing is the first input that an output stands for and the model lacks. */
static plumb_error *pair_up(arena *pool, const plumb_model *model, const char *from, const char *to,
                            carry_list *out, const char **missing)
{
    plumb_names outputs = plumb_model_outputs(model), inputs = plumb_model_inputs(model);
    span parts[MOST_STARS] = {0};
    if (stars_in(from) != stars_in(to) || stars_in(from) > MOST_STARS)
        return NULL;
    for (size_t i = 0; i < outputs.count; i++) {
        if (!matches(from, outputs.items[i], parts))
            continue;
        const char *input = filled_in(pool, to, parts);
        if (!input)
            return error_no_memory();
        if (names_contain(inputs, input))
            TRY(LIST_ADD(pool, out, (carry_pair){outputs.items[i], input}));
        else if (!*missing)
            *missing = input;
    }
    return NULL;
}

/* Names may hold colons, so each is tried as the one between. */
static plumb_error *resolve_word(arena *pool, const plumb_model *model, const char *word,
                                 carry_list *out)
{
    size_t before = out->count;
    const char *missing = NULL;
    for (const char *colon = word; out->count == before && (colon = strchr(colon, ':')); colon++) {
        const char *from = arena_text(pool, word, (size_t)(colon - word));
        TRY(from ? pair_up(pool, model, from, colon + 1, out, &missing) : error_no_memory());
    }
    if (out->count > before)
        return NULL;
    if (missing)
        return error_unknown_name("input", missing, plumb_model_inputs(model));
    buffer text = {0};
    buffer_printf(&text,
                  "'%s' pairs no output with an input; write OUTPUT:INPUT, with as many * in each. "
                  "The outputs are ",
                  word);
    text_list(&text, plumb_model_outputs(model), 6);
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *carry_resolve(arena *pool, const plumb_model *model, plumb_names words,
                           carry_list *out)
{
    name_map fed = {0};
    *out = (carry_list){0};
    for (size_t i = 0; i < words.count; i++)
        TRY(plumb_error_wrap(resolve_word(pool, model, words.items[i], out), "--carry"));
    for (size_t i = 0; i < out->count; i++) {
        if (map_has(&fed, out->items[i].input))
            return error_invalid("--carry feeds the input '%s' from two outputs; keep one",
                                 out->items[i].input);
        TRY(map_set(pool, &fed, out->items[i].input, i));
    }
    return NULL;
}

plumb_error *carry_fill_in(arena *pool, const carry_list *pairs, const plumb_data *given,
                           plumb_data **out)
{
    const plumb_tensors *first = plumb_data_iteration(given, 0, 0), *own;
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, out));
    for (size_t i = 0; (own = plumb_data_iteration(given, 0, i)); i++) {
        plumb_tensors *tensors;
        TRY(data_next_iteration(*out, &tensors));
        TRY(tensors_merge(tensors, own));
        for (const carry_pair *pair = pairs->items; pair < pairs->items + pairs->count; pair++)
            if (!plumb_tensors_find(own, pair->input) && plumb_tensors_find(first, pair->input))
                TRY(plumb_tensors_set(tensors, pair->input,
                                      plumb_tensors_find(first, pair->input)));
    }
    return NULL;
}

static plumb_error *carry_over(const carry_pair *pair, const plumb_tensors *before,
                               plumb_tensors *feed)
{
    const plumb_tensor *value = plumb_tensors_find(before, pair->output),
                       *old = plumb_tensors_find(feed, pair->input);
    plumb_tensor *cast;
    if (!value || !old)
        return error_invalid("'%s' and '%s' must be tensors to be carried", pair->output,
                             pair->input);
    /* The unrounded reference gives float64. */
    TRY(tensor_cast(value, old->dtype, &cast));
    plumb_error *err = plumb_tensors_set(feed, pair->input, cast);
    plumb_tensor_free(cast);
    return err;
}

static plumb_error *run_step(plumb_context *context, const carry_list *pairs,
                             const plumb_tensors *given, plumb_data *results, plumb_data *fed)
{
    const data_series *series = &results->series.items[results->series.count - 1];
    plumb_tensors *feed, *outputs = NULL;
    TRY(data_next_iteration(fed, &feed));
    TRY(tensors_merge(feed, given));
    for (size_t i = 0; series->iterations.count && i < pairs->count; i++)
        TRY(carry_over(&pairs->items[i], series->iterations.items[series->iterations.count - 1],
                       feed));
    plumb_error *err = plumb_context_run(context, feed, &outputs);
    if (!err)
        err = plumb_data_add_iteration(results, outputs);
    plumb_tensors_free(outputs);
    return err;
}

plumb_error *carry_collect(plumb_runner *runner, const carry_list *pairs, const plumb_data *inputs,
                           const char *name, plumb_data *results, plumb_data *fed)
{
    size_t count = plumb_data_iteration_count(inputs, 0);
    plumb_context *context = NULL;
    arena pool = {0};
    plumb_error *err = fed ? NULL : data_new_in(&pool, PLUMB_DATA_INPUTS, &fed);
    if (!err && !(err = plumb_context_new(runner, &context)))
        err = plumb_data_add_series(results, name);
    for (size_t i = 0; i < count && !err; i++) {
        observe_progress(runner->options.observer, "Running", i, count);
        err = plumb_error_wrap(
            run_step(context, pairs, plumb_data_iteration(inputs, 0, i), results, fed),
            "iteration %zu", i);
    }
    plumb_context_free(context);
    arena_free(&pool);
    return err;
}
