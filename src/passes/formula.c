#include "passes/formula.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/ascii.h"
#include "base/text.h"

enum { MOST_DEPTH = 64, LONGEST_WORD = 256 };

typedef enum {
    OR,
    AND,
    AT_MOST,
    AT_LEAST,
    EQUAL,
    UNEQUAL,
    LESS,
    GREATER,
    PLUS,
    MINUS,
    TIMES,
    OVER
} operation;

/* A higher level binds more tightly. */
static const struct {
    const char *sign;
    int level;
} operations[] = {{"or", 1}, {"and", 2}, {"<=", 3}, {">=", 3}, {"==", 3}, {"!=", 3},
                  {"<", 3},  {">", 3},   {"+", 4},  {"-", 4},  {"*", 5},  {"/", 5}};

typedef struct {
    const char *rest;
    formula_lookup *lookup;
    void *context;
    int depth;
} reader;

static bool is_word_part(char c)
{
    return ascii_isalnum(c) || c == '_' || c == '.';
}

static bool take(reader *r, const char *sign)
{
    size_t size = strlen(sign);
    r->rest += strspn(r->rest, " ");
    bool found = strncmp(r->rest, sign, size) == 0 &&
                 !(is_word_part(sign[size - 1]) && is_word_part(r->rest[size]));
    r->rest += found ? size : 0;
    return found;
}

static double compute(operation how, double a, double b)
{
    switch (how) {
    case OR:
        return a != 0 || b != 0;
    case AND:
        return a != 0 && b != 0;
    case AT_MOST:
        return a <= b;
    case AT_LEAST:
        return a >= b;
    case EQUAL:
        return a == b;
    case UNEQUAL:
        return a != b;
    case LESS:
        return a < b;
    case GREATER:
        return a > b;
    case PLUS:
        return a + b;
    case MINUS:
        return a - b;
    case TIMES:
        return a * b;
    default:
        return a / b;
    }
}

static formula_value apply(operation how, formula_value left, formula_value right)
{
    return (formula_value){compute(how, left.value, right.value),
                           how < PLUS || (how != OVER && left.is_integer && right.is_integer)};
}

static plumb_error *read_level(reader *r, int level, formula_value *out);

static plumb_error *read_word(reader *r, formula_value *out)
{
    char word[LONGEST_WORD];
    bool number = isdigit((unsigned char)*r->rest) || *r->rest == '.';
    long double value;
    size_t size = 0;
    while (is_word_part(r->rest[size]) ||
           (number && (r->rest[size] == '-' || r->rest[size] == '+') &&
            ascii_tolower(r->rest[size - 1]) == 'e'))
        size++;
    snprintf(word, sizeof word, "%.*s", (int)MIN(size, LONGEST_WORD), r->rest);
    if (!size || (number && !text_to_number(word, &value)))
        return error_invalid("a number or a name should come at '%.20s'", r->rest);
    r->rest += size;
    if (!number)
        return r->lookup(r->context, word, out);
    *out = (formula_value){(double)value, !strpbrk(word, ".eE")};
    return NULL;
}

static plumb_error *read_operand(reader *r, formula_value *out)
{
    bool negates = take(r, "-"), to_integer = take(r, "int("),
         to_real = !to_integer && take(r, "float(");
    if (!to_integer && !to_real && !take(r, "(")) {
        TRY(read_word(r, out));
    } else {
        if (++r->depth > MOST_DEPTH)
            return error_invalid("its brackets nest more than %d deep", MOST_DEPTH);
        TRY(read_level(r, 1, out));
        if (!take(r, ")"))
            return error_invalid("a closing bracket should come at '%.20s'", r->rest);
        r->depth--;
    }
    out->value = (to_integer ? trunc(out->value) : out->value) * (negates ? -1 : 1);
    out->is_integer = to_integer || (out->is_integer && !to_real);
    return NULL;
}

static plumb_error *read_level(reader *r, int level, formula_value *out)
{
    formula_value compared = {0};
    bool after_comparison = false;
    TRY(read_operand(r, out));
    for (size_t i = 0; i < COUNT_OF(operations);) {
        formula_value right = {0};
        if (operations[i].level < level || !take(r, operations[i].sign)) {
            i++;
            continue;
        }
        TRY(read_level(r, operations[i].level + 1, &right));
        operation how = (operation)i;
        bool compares = how >= AT_MOST && how <= GREATER;
        /* As in Python, a < b < c is a < b and b < c. */
        *out = compares && after_comparison ? apply(AND, *out, apply(how, compared, right))
                                            : apply(how, *out, right);
        after_comparison = compares;
        compared = right;
        i = 0;
    }
    return NULL;
}

plumb_error *formula_evaluate(const char *text, formula_lookup *lookup, void *context,
                              formula_value *out)
{
    reader r = {text, lookup, context};
    *out = (formula_value){0};
    plumb_error *err = read_level(&r, 1, out);
    if (!err && r.rest[strspn(r.rest, " ")])
        err = error_invalid("an operator should come at '%.20s'", r.rest);
    return plumb_error_wrap(err, "in '%.200s'", text);
}
