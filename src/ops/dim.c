/* An expression is a polynomial in symbols. A quotient, minimum or maximum that does not simplify
 * becomes a symbol itself, named by its text. */
#include "ops/dim.h"

#include <inttypes.h>
#include <stdio.h>

/* What passes these is unknown. */
enum { MOST_TERMS = 8, MOST_DEGREE = 5, LONGEST_TEXT = 160 };

typedef struct {
    int64_t factor;
    uint32_t symbols[MOST_DEGREE]; /* Entries counted from 1, largest first, and then zeros. */
} term;

/* Terms are in falling order, so a constant comes last. A negative count is unknown. */
typedef struct {
    int count;
    term terms[MOST_TERMS];
} polynomial;

struct dim_entry {
    const char *text;
    bool needs_brackets;
    int64_t capped; /* For min(x, n) with n above 1: x. */
    polynomial sum;
};

static struct dim_entry *entry_of(const dim_table *table, int64_t size)
{
    return table->entries.items[size - DIM_UNKNOWN - 1];
}

static polynomial expand(const dim_table *table, int64_t size)
{
    if (dim_known(size))
        return (polynomial){size != 0, {{size}}};
    return size == DIM_UNKNOWN ? (polynomial){-1} : entry_of(table, size)->sum;
}

static int term_order(const term *a, const term *b)
{
    for (int i = 0; i < MOST_DEGREE; i++)
        if (a->symbols[i] != b->symbols[i])
            return a->symbols[i] > b->symbols[i] ? -1 : 1;
    return 0;
}

static void add_term(polynomial *sum, term added)
{
    int at = 0;
    if (sum->count < 0 || !added.factor)
        return;
    while (at < sum->count && term_order(&sum->terms[at], &added) < 0)
        at++;
    term *place = &sum->terms[at];
    size_t rest = (size_t)(sum->count - at) * sizeof *place;
    bool is_new = at == sum->count || term_order(place, &added) != 0;
    if (is_new ? sum->count == MOST_TERMS
               : __builtin_add_overflow(place->factor, added.factor, &place->factor)) {
        sum->count = -1;
    } else if (is_new) {
        memmove(place + 1, place, rest);
        *place = added;
        sum->count++;
    } else if (!place->factor) {
        memmove(place, place + 1, rest - sizeof *place);
        sum->count--;
    }
}

static bool multiply_terms(const term *a, const term *b, term *out)
{
    int i = 0, k = 0;
    for (int at = 0; at < MOST_DEGREE; at++)
        out->symbols[at] = a->symbols[i] >= b->symbols[k] ? a->symbols[i++] : b->symbols[k++];
    return (i == MOST_DEGREE || !a->symbols[i]) && (k == MOST_DEGREE || !b->symbols[k]) &&
           !__builtin_mul_overflow(a->factor, b->factor, &out->factor);
}

/* sum += a * b */
static void add_product(polynomial *sum, const polynomial *a, const polynomial *b)
{
    if (a->count < 0 || b->count < 0)
        sum->count = -1;
    for (int i = 0; i < a->count; i++) {
        for (int k = 0; k < b->count; k++) {
            term product;
            if (!multiply_terms(&a->terms[i], &b->terms[k], &product))
                sum->count = -1;
            else
                add_term(sum, product);
        }
    }
}

/* With `sum` NULL the text names a symbol. */
static int64_t intern(dim_table *table, const char *text, const polynomial *sum)
{
    size_t place = map_get(&table->places, text);
    if (place != NOT_FOUND)
        return DIM_UNKNOWN + 1 + (int64_t)place;
    struct dim_entry *entry = arena_array(table->pool, 1, sizeof *entry);
    const char *copy = arena_string(table->pool, text);
    place = table->entries.count;
    plumb_error *err =
        entry && copy ? LIST_ADD(table->pool, &table->entries, entry) : error_no_memory();
    if (!err) {
        *entry = (struct dim_entry){copy, strpbrk(text, "+-*/ ") != NULL, DIM_UNKNOWN,
                                    sum ? *sum : (polynomial){1, {{1, {(uint32_t)place + 1}}}}};
        err = map_set(table->pool, &table->places, copy, place);
    }
    table->out_of_memory |= err != NULL;
    plumb_error_free(err);
    return table->out_of_memory ? DIM_UNKNOWN : DIM_UNKNOWN + 1 + (int64_t)place;
}

/* Frees the text. */
static int64_t intern_text(dim_table *table, buffer *text, const polynomial *sum)
{
    table->out_of_memory |= text->failed;
    int64_t size = text->failed || text->size > LONGEST_TEXT
                       ? DIM_UNKNOWN
                       : intern(table, buffer_text(text), sum);
    buffer_free(text);
    return size;
}

static void add_text(buffer *out, const dim_table *table, int64_t size, bool as_factor)
{
    const struct dim_entry *entry = dim_known(size) ? NULL : entry_of(table, size);
    if (!entry)
        buffer_printf(out, "%" PRId64, size);
    else
        buffer_printf(out, as_factor && entry->needs_brackets ? "(%s)" : "%s", entry->text);
}

static int64_t collapse(dim_table *table, const polynomial *sum)
{
    const term *first = sum->terms;
    buffer text = {0};
    if (sum->count <= 0)
        return sum->count ? DIM_UNKNOWN : 0;
    if (!first->symbols[0])
        return dim_known(first->factor) ? first->factor : DIM_UNKNOWN;
    if (sum->count == 1 && first->factor == 1 && !first->symbols[1])
        return DIM_UNKNOWN + first->symbols[0];
    for (const term *t = first; t < first + sum->count; t++) {
        uint64_t size = t->factor < 0 ? -(uint64_t)t->factor : (uint64_t)t->factor;
        const char *between = "";
        if (t > first || t->factor < 0)
            buffer_puts(&text, t->factor < 0 ? "-" : "+");
        if (size != 1 || !t->symbols[0]) {
            buffer_printf(&text, "%" PRIu64, size);
            between = "*";
        }
        for (int i = MOST_DEGREE - 1; i >= 0; i--) {
            if (!t->symbols[i])
                continue;
            buffer_puts(&text, between);
            add_text(&text, table, DIM_UNKNOWN + t->symbols[i], true);
            between = "*";
        }
    }
    return intern_text(table, &text, sum);
}

static int64_t opaque(dim_table *table, const char *function, int64_t a, int64_t b)
{
    bool quotient = strcmp(function, "floor") == 0;
    buffer text = {0};
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN)
        return DIM_UNKNOWN;
    buffer_printf(&text, "%s(", function);
    add_text(&text, table, quotient ? a : MIN(a, b), quotient);
    buffer_puts(&text, quotient ? "/" : ",");
    add_text(&text, table, quotient ? b : MAX(a, b), quotient);
    buffer_puts(&text, ")");
    int64_t size = intern_text(table, &text, NULL);
    if (size != DIM_UNKNOWN)
        entry_of(table, size)->needs_brackets = false;
    return size;
}

int64_t dim_symbol(dim_table *table, const char *name)
{
    return intern(table, name, NULL);
}

int64_t dim_fresh(dim_table *table)
{
    char name[32];
    snprintf(name, sizeof name, "?%zu", table->entries.count);
    return intern(table, name, NULL);
}

static int64_t checked(dim_table *table, bool overflowed, int64_t result)
{
    overflowed |= !dim_known(result);
    table->overflowed |= overflowed;
    return overflowed ? DIM_UNKNOWN : result;
}

/* a + b * c */
static polynomial combine(const dim_table *table, int64_t a, int64_t b, int64_t c)
{
    polynomial sum = expand(table, a), left = expand(table, b), right = expand(table, c);
    add_product(&sum, &left, &right);
    return sum;
}

static int64_t multiply_add(dim_table *table, int64_t a, int64_t b, int64_t c)
{
    int64_t result;
    if (dim_known(a) && dim_known(b) && dim_known(c)) {
        bool overflowed =
            __builtin_mul_overflow(b, c, &result) || __builtin_add_overflow(a, result, &result);
        return checked(table, overflowed, result);
    }
    polynomial sum = combine(table, a, b, c);
    return b == 0 || c == 0 ? a : collapse(table, &sum);
}

int64_t dim_add(dim_table *table, int64_t a, int64_t b)
{
    return multiply_add(table, a, b, 1);
}

int64_t dim_sub(dim_table *table, int64_t a, int64_t b)
{
    return multiply_add(table, a, b, -1);
}

int64_t dim_mul(dim_table *table, int64_t a, int64_t b)
{
    return multiply_add(table, 0, a, b);
}

int64_t dim_product(dim_table *table, const int64_t *sizes, int count)
{
    int64_t product = 1;
    for (int i = 0; i < count; i++)
        product = dim_mul(table, product, sizes[i]);
    return product;
}

static int64_t floor_div(int64_t a, int64_t b)
{
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static bool divide_terms(const term *a, const term *b, term *out)
{
    int k = 0, at = 0;
    *out = (term){a->factor / b->factor};
    for (int i = 0; i < MOST_DEGREE && a->symbols[i]; i++) {
        if (a->symbols[i] == b->symbols[k])
            k++;
        else
            out->symbols[at++] = a->symbols[i];
    }
    return a->factor % b->factor == 0 && (k == MOST_DEGREE || !b->symbols[k]);
}

/* Long division. Leaves the remainder in `a`. */
static polynomial divide(polynomial *a, const polynomial *b)
{
    polynomial quotient = {0};
    term part;
    while (a->count > 0 && quotient.count >= 0 && b->terms[0].factor > 0 &&
           a->terms[0].factor > INT64_MIN && divide_terms(&a->terms[0], &b->terms[0], &part)) {
        add_term(&quotient, part);
        part.factor = -part.factor;
        add_product(a, &(polynomial){1, {part}}, b);
    }
    return quotient;
}

int64_t dim_div(dim_table *table, int64_t a, int64_t b)
{
    if (b == 0 || (a == INT64_MIN && b == -1))
        return checked(table, true, 0);
    if (dim_known(a) && dim_known(b))
        return checked(table, false, floor_div(a, b));
    if (a == DIM_UNKNOWN || !dim_at_least(table, b, 0))
        return DIM_UNKNOWN;
    polynomial rest = expand(table, a), divisor = expand(table, b);
    polynomial quotient = divide(&rest, &divisor);
    int64_t whole = collapse(table, &quotient), left = collapse(table, &rest), taken = 0;
    if (left == 0 || (dim_known(left) && dim_known(b)))
        return dim_add(table, whole, left ? floor_div(left, b) : 0);
    /* Whole multiples come out of the constant, so that what stays inside is never negative. */
    if (dim_known(b) && rest.count > 0 && !rest.terms[rest.count - 1].symbols[0])
        taken = floor_div(rest.terms[rest.count - 1].factor, b);
    left = dim_sub(table, left, dim_mul(table, taken, b));
    if (!dim_at_least(table, left, 0))
        return DIM_UNKNOWN;
    return dim_add(table, dim_add(table, whole, taken), opaque(table, "floor", left, b));
}

int64_t dim_div_up(dim_table *table, int64_t a, int64_t b)
{
    /* The sum below could overflow where the result does not. */
    if (dim_known(a) && b > 0)
        return checked(table, false, a / b + (a % b > 0));
    return dim_div(table, dim_add(table, a, dim_sub(table, b, 1)), b);
}

bool dim_at_least(const dim_table *table, int64_t a, int64_t b)
{
    if (dim_known(a) && dim_known(b))
        return a >= b;
    polynomial difference = combine(table, a, b, -1);
    for (int i = 0; i < difference.count; i++)
        if (difference.terms[i].factor < 0)
            return false;
    return difference.count >= 0;
}

int64_t dim_min(dim_table *table, int64_t a, int64_t b)
{
    if (dim_at_least(table, a, b))
        return b;
    if (dim_at_least(table, b, a))
        return a;
    if (!dim_at_least(table, a, 0) || !dim_at_least(table, b, 0))
        return DIM_UNKNOWN;
    int64_t size = opaque(table, "min", a, b);
    if (size != DIM_UNKNOWN && MAX(a, b) > 1)
        entry_of(table, size)->capped = MIN(a, b);
    return size;
}

int64_t dim_max(dim_table *table, int64_t a, int64_t b)
{
    if (dim_at_least(table, a, b))
        return a;
    if (dim_at_least(table, b, a))
        return b;
    bool is_size = dim_at_least(table, a, 0) || dim_at_least(table, b, 0);
    return is_size ? opaque(table, "max", a, b) : DIM_UNKNOWN;
}

int64_t dim_broadcast(dim_table *table, int64_t a, int64_t b)
{
    if (a == b || b == 1 || (dim_known(a) && a != 1))
        return a;
    if (a == 1 || dim_known(b))
        return b;
    if (a == DIM_UNKNOWN || b == DIM_UNKNOWN)
        return DIM_UNKNOWN;
    /* A table of positions that is cut to the sequence's length fits only if nothing was lost. */
    if (entry_of(table, a)->capped == b)
        return b;
    return entry_of(table, b)->capped == a ? a : opaque(table, "broadcast", a, b);
}

const char *dim_name(const dim_table *table, int64_t size)
{
    if (dim_known(size) || size == DIM_UNKNOWN)
        return NULL;
    const char *text = entry_of(table, size)->text;
    return strchr(text, '?') ? NULL : text;
}

void dims_text(buffer *out, const dim_table *table, int rank, const int64_t *dims)
{
    buffer_puts(out, "(");
    for (int i = 0; i < rank; i++) {
        buffer_puts(out, i ? ", " : "");
        if (dim_known(dims[i]) || dim_name(table, dims[i]))
            add_text(out, table, dims[i], false);
        else
            buffer_puts(out, "?");
    }
    buffer_puts(out, rank == 1 ? ",)" : ")");
}
