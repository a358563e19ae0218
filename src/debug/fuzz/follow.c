/* Following a recipe: its text is evaluated as it is read. */
#include <assert.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "debug/fuzz/draft.h"

enum { DEEPEST_CALL = 8 };

typedef struct {
    draft *d;
    const char *next;
    term *variables['z' - 'a' + 1];
    int depth;
} reader;

static term **variable(reader *r, char letter)
{
    return &r->variables[letter - 'a'];
}

static bool take(reader *r, char sign)
{
    r->next += strspn(r->next, " ");
    bool there = *r->next == sign;
    r->next += there;
    return there;
}

static void expect(reader *r, char sign)
{
    bool there = take(r, sign);
    assert(there);
    (void)there;
}

/* The first of the signs, or the closing bracket, that is outside all brackets. */
static const char *skip_to(const char *text, const char *signs)
{
    for (int depth = 0; *text && (depth || !(strchr(signs, *text) || strchr(")]}", *text))); text++)
        depth += (strchr("([{", *text) != NULL) - (strchr(")]}", *text) != NULL);
    return text;
}

static size_t word_size(const char *text)
{
    size_t size = 0;
    while (ascii_isalnum(text[size]) || text[size] == '_')
        size++;
    return size;
}

/* Takes "v=", and gives the variable. 0 if that does not come next. */
static char take_assigned(reader *r)
{
    r->next += strspn(r->next, " ");
    if (word_size(r->next) != 1 || r->next[1] != '=')
        return 0;
    r->next += 2;
    return r->next[-2];
}

static plumb_error *read_choice(reader *r, term **out);

static plumb_error *read_sequence(reader *r, term **out)
{
    for (char name; (name = take_assigned(r)); expect(r, ';')) {
        TRY(read_choice(r, out));
        *variable(r, name) = *out;
    }
    return read_choice(r, out);
}

static plumb_error *real_new(draft *d, double number, term **out)
{
    TRY(term_allocate(d, TERM_LITERAL, PLUMB_FLOAT64, (op_value[SAMPLES]){0}, out));
    *(*out)->at[0].f64 = *(*out)->at[1].f64 = number;
    return NULL;
}

static plumb_error *read_number(reader *r, term **out)
{
    size_t size = 1 + strspn(r->next + 1, "0123456789.");
    const char *text = arena_text(r->d->pool, r->next, size);
    long double number = 0;
    r->next += size;
    if (!text || !text_to_number(text, &number))
        return error_no_memory();
    int64_t whole = strtoll(text, NULL, 10);
    return strchr(text, '.') ? real_new(r->d, (double)number, out)
                             : term_of_integers(r->d, (int64_t[]){whole, whole}, out);
}

static plumb_error *read_items(reader *r, char end, term_list *out)
{
    for (term *item; !take(r, end); take(r, ',')) {
        TRY(read_choice(r, &item));
        TRY(LIST_ADD(r->d->pool, out, item));
    }
    return NULL;
}

static plumb_error *read_list(reader *r, term **out)
{
    term_list items = {0};
    int64_t count;
    if (*skip_to(r->next, ":") != ':') {
        TRY(read_items(r, ']', &items));
        return term_of_list(r->d, &items, out);
    }
    TRY(read_choice(r, out));
    TRY(term_integer(*out, &count));
    expect(r, ':');
    for (int64_t i = 0; i < count; i++) {
        reader each = *r;
        TRY(term_of_integers(r->d, (int64_t[]){i, i}, variable(&each, 'i')));
        TRY(read_choice(&each, out));
        TRY(LIST_ADD(r->d->pool, &items, *out));
    }
    r->next = skip_to(r->next, "") + 1;
    return term_of_list(r->d, &items, out);
}

static plumb_error *read_body(reader *r, term **out)
{
    reader inside = *r;
    term_list outputs = {0};
    term *example;
    TRY(draft_enter_body(r->d, out));
    for (char name; (name = take_assigned(&inside)); take(&inside, ',')) {
        TRY(read_choice(&inside, &example));
        TRY(draft_add_body_input(r->d, example, variable(&inside, name)));
    }
    expect(&inside, ':');
    TRY(read_items(&inside, '}', &outputs));
    r->next = inside.next;
    return draft_leave_body(r->d, &outputs);
}

static plumb_error *read_argument(reader *r, argument_list *into)
{
    argument a = {0};
    long since = 0;
    r->next += strspn(r->next, " ");
    size_t size = word_size(r->next);
    if (size && (r->next[size] == '=' || r->next[size] == '@')) {
        if (!(a.name = arena_text(r->d->pool, r->next, size)))
            return error_no_memory();
        since = r->next[size] == '@' ? strtol(r->next + size + 1, NULL, 10) : 0;
        r->next = strchr(r->next, '=') + 1;
    }
    if (r->d->opset < since) {
        r->next = skip_to(r->next, ",");
        return NULL;
    }
    TRY(read_choice(r, &a.value));
    return LIST_ADD(r->d->pool, into, a);
}

static plumb_error *read_node(reader *r, const char *op, term **out)
{
    argument_list arguments = {0};
    for (expect(r, '('); !take(r, ')'); take(r, ','))
        TRY(read_argument(r, &arguments));
    return draft_add_node(r->d, op, &arguments, (*variable(r, 'x'))->at->dtype, out);
}

static plumb_error *follow(reader r, const recipe *chosen, term *x, term **out)
{
    if (!recipe_takes(r.d, chosen, x) || ++r.depth > DEEPEST_CALL)
        return error_misfit();
    r.next = chosen->text;
    *variable(&r, 'x') = x;
    plumb_error *err = read_sequence(&r, out);
    assert(err || !*r.next);
    return err;
}

static plumb_error *read_word(reader *r, term **out)
{
    size_t size = word_size(r->next), named = 0;
    const char *word = arena_text(r->d->pool, r->next, size);
    const recipe *chosen = NULL;
    term_list arguments = {0};
    r->next += size;
    if (!word)
        return error_no_memory();
    if (ascii_isupper(*word))
        return read_node(r, word, out);
    if (take(r, '('))
        TRY(read_items(r, ')', &arguments));
    term *x = arguments.count ? arguments.items[0] : *variable(r, 'x');
    for (const recipe *one = recipes; one->name; one++) {
        if (*one->name != *word || strcmp(one->name, word) != 0)
            continue;
        if (!chosen || (recipe_takes(r->d, one, x) && !draft_draw(r->d, named + 1)))
            chosen = one;
        named += recipe_takes(r->d, one, x);
    }
    chosen = strcmp(word, "any") == 0 ? recipe_draw(r->d) : chosen;
    return chosen ? follow(*r, chosen, x, out)
                  : word_call(r->d, word, *variable(r, 'x'), &arguments, out);
}

static plumb_error *read_term(reader *r, term **out)
{
    *out = NULL;
    if (take(r, '_'))
        return NULL;
    if (take(r, '['))
        return read_list(r, out);
    if (take(r, '{'))
        return read_body(r, out);
    if (take(r, '(')) {
        TRY(read_sequence(r, out));
        expect(r, ')');
        return NULL;
    }
    if (take(r, '\'')) {
        size_t size = strcspn(r->next, "'");
        TRY(term_new(r->d, TERM_TEXT, out));
        (*out)->name = arena_text(r->d->pool, r->next, size);
        r->next += size + 1;
        return (*out)->name ? NULL : error_no_memory();
    }
    if (*r->next == '-' || (*r->next >= '0' && *r->next <= '9'))
        return read_number(r, out);
    if (word_size(r->next) != 1)
        return read_word(r, out);
    *out = *variable(r, *r->next++);
    return NULL;
}

static plumb_error *combine(draft *d, char sign, const term *a, const term *b, term **out)
{
    int64_t results[SAMPLES];
    if (!a || !b || a->kind != TERM_LITERAL || b->kind != TERM_LITERAL || a->at->rank ||
        b->at->rank)
        return error_misfit();
    if (value_is_float(a->at))
        return real_new(d, draft_draw_real(d, *a->at->f64, *b->at->f64), out);
    if (sign == '~') {
        int64_t low = MAX(*a->at[0].i64, *a->at[1].i64), high = MIN(*b->at[0].i64, *b->at[1].i64);
        int64_t drawn = low + (int64_t)draft_draw(d, (size_t)(high - low + 1));
        return low <= high ? term_of_integers(d, (int64_t[]){drawn, drawn}, out) : error_misfit();
    }
    for (int s = 0; s < SAMPLES; s++) {
        int64_t left = *a->at[s].i64, right = *b->at[s].i64;
        if (sign == '/' && !right)
            return error_misfit();
        results[s] = sign == '+'   ? left + right
                     : sign == '-' ? left - right
                     : sign == '*' ? left * right
                                   : left / right;
    }
    return term_of_integers(d, results, out);
}

static plumb_error *read_operation(reader *r, size_t level, term **out)
{
    static const char *const signs[] = {"~", "+-", "*/"};
    if (level == COUNT_OF(signs))
        return read_term(r, out);
    TRY(read_operation(r, level + 1, out));
    while (*r->next && strchr(signs[level], *r->next)) {
        char sign = *r->next++;
        term *right;
        TRY(read_operation(r, level + 1, &right));
        TRY(combine(r->d, sign, *out, right, out));
    }
    return NULL;
}

static plumb_error *read_choice(reader *r, term **out)
{
    const char *end = r->next;
    size_t count = 1;
    for (; *(end = skip_to(end, "|,;:")) == '|'; end++)
        count++;
    for (size_t skipped = count > 1 ? draft_draw(r->d, count) : 0; skipped; skipped--)
        r->next = skip_to(r->next, "|") + 1;
    TRY(read_operation(r, 0, out));
    assert(r->next + strspn(r->next, " ") == skip_to(r->next, "|,;:"));
    r->next = end;
    return NULL;
}

const recipe *recipe_draw(draft *d)
{
    const recipe *r = recipes;
    size_t all = 0;
    for (; r->name; r++)
        all += (size_t)r->odds;
    int left = (int)draft_draw(d, all);
    for (r = recipes; left >= r->odds; r++)
        left -= r->odds;
    return r;
}

bool recipe_takes_type(const draft *d, const recipe *r, plumb_dtype dtype)
{
    static const char letters[DTYPE_COUNT] = {
        [PLUMB_FLOAT32] = 'f', [PLUMB_FLOAT64] = 'd', [PLUMB_FLOAT16] = 'h', [PLUMB_INT64] = 'l',
        [PLUMB_INT32] = 'i',   [PLUMB_INT8] = 'c',    [PLUMB_UINT8] = 'u',   [PLUMB_BOOL] = 'b'};
    const char *letter =
        letters[dtype] ? strchr(r->types ? r->types : "fdhlicub", letters[dtype]) : NULL;
    const char *since = letter ? letter + strcspn(letter, " @") : NULL;
    return letter && (*since != '@' || d->opset >= strtol(since + 1, NULL, 10));
}

bool recipe_takes(const draft *d, const recipe *r, const term *x)
{
    return x && x->at->kind == VALUE_TENSOR && recipe_takes_type(d, r, x->at->dtype) &&
           x->at->rank >= r->least_rank && (!r->most_rank || x->at->rank <= r->most_rank);
}

plumb_error *recipe_follow(draft *d, const recipe *r, term *x)
{
    return follow((reader){d}, r, x, &x);
}
