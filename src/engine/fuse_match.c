/* Finding the nodes that exporters write for one function. */
#include <assert.h>
#include <ctype.h>
#include <math.h>

#include "base/ascii.h"
#include "base/text.h"
#include "engine/fuse.h"

/* Where the next argument starts, or the bracket that ends the list. */
static const char *after(const char *pattern)
{
    for (int depth = 0; depth || (*pattern != ',' && *pattern != ')'); pattern++)
        depth += (*pattern == '(') - (*pattern == ')');
    return pattern + (*pattern == ',');
}

/* No further off than the type's own rounding: a constant that was changed must show. */
static bool is_near(const lowering *w, const op_slot *slot, const char *pattern)
{
    char digits[24] = "";
    long double wanted = 0;
    double value;
    memcpy(digits, pattern, MIN(strcspn(pattern, ",)"), sizeof digits - 1));
    text_to_number(digits, &wanted);
    const dtype_info *type = dtype_of(type_of(w, slot)->dtype);
    return scalar_of(w, slot, &value) &&
           fabsl(value - wanted) <=
               (type->kind == KIND_FLOAT ? ldexpl(wanted, -type->mantissa_bits) : 0);
}

static bool match_step(const lowering *w, const char *pattern, op_step *step, matching *m);

static bool match_value(const lowering *w, const char *pattern, op_slot *slot, matching *m)
{
    if (!slot)
        return false;
    if (isdigit((unsigned char)*pattern))
        return is_near(w, slot, pattern);
    if (ascii_isupper(*pattern))
        return slot->producer && match_step(w, pattern, slot->producer, m);
    assert(*pattern >= 'a' && *pattern <= 'z');
    op_slot **bound = &m->slots[*pattern - 'a'];
    *bound = *bound ? *bound : slot;
    return *bound == slot;
}

static bool match_step(const lowering *w, const char *pattern, op_step *step, matching *m)
{
    size_t size = strcspn(pattern, "("), place = 0;
    if (!step_is_free(w, step) || strncmp(step->def->name, pattern, size) != 0 ||
        step->def->name[size])
        return false;
    const char *first = pattern + size + 1, *second = after(first);
    for (size_t turn = 0; turn < (step->flags & OP_COMMUTES ? 2 : 1); turn++) {
        matching tried = *m;
        if (!match_value(w, first, step_input(step, turn), &tried) ||
            (*second != ')' && !match_value(w, second, step_input(step, !turn), &tried)))
            continue;
        *m = tried;
        while (place < m->count && m->steps[place] != step)
            place++;
        m->count += place == m->count;
        m->steps[place] = step;
        return true;
    }
    return false;
}

bool fuse_match(const lowering *w, const char *pattern, op_step *root, matching *out)
{
    *out = (matching){0};
    if (!match_step(w, pattern, root, out))
        return false;
    step_list steps = {out->steps, out->count};
    for (size_t i = 0; i < out->count; i++) {
        const op_slot *between = out->steps[i]->out.items[0];
        if (out->steps[i] != root && reads_by(&steps, between) != w->uses[between->index])
            return false;
    }
    /* A constant of a higher rank would change the shape. */
    return same_shape(w, out->slots['x' - 'a'], root->out.items[0]);
}
