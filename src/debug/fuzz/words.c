/* The words of the recipes' language that are functions: recipes.c lists them. */
#include <math.h>

#include "debug/fuzz/draft.h"

typedef struct {
    draft *d;
    term *x;
    term *in[4]; /* NULL past those that are given. */
} word_use;

static const op_value scalars[SAMPLES];

plumb_error *term_of_integers(draft *d, const int64_t numbers[SAMPLES], term **out)
{
    TRY(term_allocate(d, TERM_LITERAL, PLUMB_INT64, scalars, out));
    for (int s = 0; s < SAMPLES; s++)
        *(*out)->at[s].i64 = numbers[s];
    return NULL;
}

static plumb_error *list_new(draft *d, plumb_dtype dtype, int64_t count, term **out)
{
    op_value shape = {.rank = 1, .dims = {count}};
    return term_allocate(d, TERM_LITERAL, dtype, (op_value[]){shape, shape}, out);
}

plumb_error *term_of_list(draft *d, const term_list *items, term **out)
{
    plumb_dtype dtype = PLUMB_INT64;
    size_t count = 0;
    for (size_t i = 0; i < items->count; i++) {
        const term *item = items->items[i];
        if (!item || item->kind != TERM_LITERAL)
            return error_misfit();
        dtype = item->at->count ? item->at->dtype : dtype;
        count += item->at->count;
    }
    TRY(list_new(d, dtype, (int64_t)count, out));
    for (int s = 0; s < SAMPLES; s++) {
        op_cell *next = (*out)->at[s].cells;
        for (size_t i = 0; i < items->count; i++)
            for (size_t k = 0; k < items->items[i]->at->count; k++)
                *next++ = items->items[i]->at[s].cells[k];
    }
    return NULL;
}

static bool is_integers(const term *t, int rank)
{
    return t && t->kind == TERM_LITERAL && t->at->dtype == PLUMB_INT64 && t->at->rank == rank;
}

plumb_error *term_integer(const term *t, int64_t *out)
{
    *out = is_integers(t, 0) ? *t->at[0].i64 : 0;
    return is_integers(t, 0) && *t->at[1].i64 == *out ? NULL : error_misfit();
}

static plumb_error *read_shapes(const term *list, op_value out[SAMPLES])
{
    if (!is_integers(list, 1) || list->at->count > OP_MAX_RANK)
        return error_misfit();
    for (int s = 0; s < SAMPLES; s++) {
        out[s] = (op_value){.rank = (int)list->at->count};
        for (int axis = 0; axis < out[s].rank; axis++)
            out[s].dims[axis] = list->at[s].i64[axis];
    }
    return NULL;
}

static plumb_error *read_type(const term *given, plumb_dtype otherwise, plumb_dtype *out)
{
    int64_t number = otherwise;
    TRY(given ? term_integer(given, &number) : NULL);
    *out = (plumb_dtype)number;
    return NULL;
}

static plumb_error *word_rank(const word_use *w, term **out)
{
    return term_of_integers(w->d, (int64_t[]){w->in[0]->at->rank, w->in[0]->at->rank}, out);
}

static plumb_error *word_type(const word_use *w, term **out)
{
    return term_of_integers(w->d, (int64_t[]){w->in[0]->at->dtype, w->in[0]->at->dtype}, out);
}

static plumb_error *word_dims(const word_use *w, term **out)
{
    const op_value *of = w->in[0]->at;
    TRY(list_new(w->d, PLUMB_INT64, of->rank, out));
    for (int s = 0; s < SAMPLES; s++)
        for (int axis = 0; axis < of->rank; axis++)
            (*out)->at[s].i64[axis] = of[s].dims[axis];
    return NULL;
}

static plumb_error *item_of(draft *d, const term *list, const term *place, term **out)
{
    int64_t index, count = (int64_t)list->at->count;
    TRY(term_integer(place, &index));
    index += index < 0 ? count : 0;
    if (!is_integers(list, 1) || index < 0 || index >= count)
        return error_misfit();
    return term_of_integers(d, (int64_t[]){list->at[0].i64[index], list->at[1].i64[index]}, out);
}

static plumb_error *word_at(const word_use *w, term **out)
{
    return item_of(w->d, w->in[0], w->in[1], out);
}

static plumb_error *word_dim(const word_use *w, term **out)
{
    TRY(word_dims(w, out));
    return item_of(w->d, *out, w->in[1], out);
}

static plumb_error *word_with(const word_use *w, term **out)
{
    int64_t index;
    TRY(term_integer(w->in[1], &index));
    TRY(word_dims(w, out));
    index += index < 0 ? w->in[0]->at->rank : 0;
    if (!is_integers(w->in[2], 0) || index < 0 || index >= w->in[0]->at->rank)
        return error_misfit();
    for (int s = 0; s < SAMPLES; s++)
        (*out)->at[s].i64[index] = *w->in[2]->at[s].i64;
    return NULL;
}

static plumb_error *word_least(const word_use *w, term **out)
{
    if (!is_integers(w->in[0], 0))
        return error_misfit();
    int64_t least = MIN(*w->in[0]->at[0].i64, *w->in[0]->at[1].i64);
    return term_of_integers(w->d, (int64_t[]){least, least}, out);
}

static plumb_error *word_distinct(const word_use *w, term **out)
{
    int64_t count, limit;
    TRY(term_integer(w->in[0], &count));
    TRY(term_integer(w->in[1], &limit));
    TRY(count <= limit ? list_new(w->d, PLUMB_INT64, count, out) : error_misfit());
    int64_t *numbers = (*out)->at[0].i64;
    for (int64_t i = 0; i < count;) {
        int64_t earlier = 0;
        numbers[i] = (*out)->at[1].i64[i] = (int64_t)draft_draw(w->d, (size_t)limit);
        while (numbers[earlier] != numbers[i])
            earlier++;
        i += earlier == i;
    }
    return NULL;
}

static plumb_error *draw_tensor(const word_use *w, term_kind kind, term **out)
{
    const term *low = w->in[1], *high = w->in[2];
    op_value shapes[SAMPLES];
    plumb_dtype dtype;
    TRY(read_shapes(w->in[0], shapes));
    TRY(read_type(w->in[3], is_integers(low, 0) ? PLUMB_INT64 : w->x->at->dtype, &dtype));
    return term_draw(w->d, kind, dtype, shapes, low ? value_real(low->at, 0) : NAN,
                     high ? value_real(high->at, 0) : NAN, out);
}

static plumb_error *word_weight(const word_use *w, term **out)
{
    return draw_tensor(w, TERM_WEIGHT, out);
}

static plumb_error *word_input(const word_use *w, term **out)
{
    return draw_tensor(w, TERM_INPUT, out);
}

static bool is_like(const term *t, plumb_dtype dtype, const op_value *shapes)
{
    bool like = t->at->dtype == dtype && t->at->rank == shapes->rank;
    for (int s = 0; like && s < SAMPLES; s++)
        like = memcmp(t->at[s].dims, shapes[s].dims, (size_t)shapes->rank * sizeof(int64_t)) == 0;
    return like;
}

static plumb_error *word_data(const word_use *w, term **out)
{
    const term_list *known = &w->d->main.values;
    op_value shapes[SAMPLES];
    plumb_dtype dtype;
    size_t fitting = 0;
    TRY(read_shapes(w->in[0], shapes));
    TRY(read_type(w->in[1], w->x->at->dtype, &dtype));
    *out = NULL;
    for (size_t i = 0; i < known->count; i++)
        if (known->items[i] != w->x && is_like(known->items[i], dtype, shapes) &&
            !draft_draw(w->d, ++fitting))
            *out = known->items[i];
    if (*out && draft_draw(w->d, 6))
        return NULL;
    return term_draw(w->d, TERM_INPUT, dtype, shapes, NAN, NAN, out);
}

static plumb_error *word_as(const word_use *w, term **out)
{
    plumb_dtype dtype;
    TRY(read_type(w->in[1], PLUMB_UNDEFINED, &dtype));
    return term_cast(w->d, w->in[0], dtype, out);
}

static plumb_error *word_shaped(const word_use *w, term **out)
{
    op_value shapes[SAMPLES];
    TRY(read_shapes(w->in[1], shapes));
    TRY(term_allocate(w->d, TERM_WEIGHT, w->in[0]->at->dtype, shapes, out));
    for (int s = 0; s < SAMPLES; s++) {
        if ((*out)->at[s].count != w->in[0]->at[s].count)
            return error_misfit();
        value_read(&w->in[0]->at[s], 0, (*out)->at[s].count, (*out)->at[s].cells);
    }
    return NULL;
}

plumb_error *word_call(draft *d, const char *word, term *x, const term_list *arguments, term **out)
{
    static const struct {
        const char *name;
        plumb_error *(*call)(const word_use *w, term **out);
    } words[] = {
        {"as", word_as},         {"at", word_at},       {"data", word_data},
        {"dim", word_dim},       {"dims", word_dims},   {"distinct", word_distinct},
        {"input", word_input},   {"least", word_least}, {"rank", word_rank},
        {"shaped", word_shaped}, {"type", word_type},   {"weight", word_weight},
        {"with", word_with},
    };
    word_use use = {d, x};
    plumb_dtype dtype;
    for (size_t i = 0; i < MIN(arguments->count, COUNT_OF(use.in)); i++)
        use.in[i] = arguments->items[i];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcmp(words[i].name, word) == 0)
            return use.in[0] ? words[i].call(&use, out) : error_misfit();
    TRY(plumb_dtype_parse(word, &dtype));
    return term_of_integers(d, (int64_t[]){dtype, dtype}, out);
}
