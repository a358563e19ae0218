#include "ops/work.h"

#include <math.h>

/* Multiplications and bytes of text are this much cheaper than an element, which gets allocated
 * and rounded. An element of a sequence is this much dearer. */
enum { CHEAPER = 16, DEARER = 32 };

/* Parts of the names of the operators whose every output may depend on all of the input. */
static const char *const quadratic[] = {"Conv", "Pool", "Einsum",    "DFT", "STFT", "Det",   "RNN",
                                        "GRU",  "LSTM", "Attention", "LRN", "Roi",  "NonMax"};

/* An empty tensor counts by its other axes, which a kernel may still walk. */
static double elements_in(const op_value *value)
{
    double count = 1;
    if (value->kind == VALUE_SEQUENCE)
        return value->list ? (double)value->list->count : 1;
    for (int axis = 0; axis < value->rank; axis++)
        count *= dim_known(value->dims[axis]) ? (double)MAX(value->dims[axis], 1) : 1;
    return count;
}

static double longest_text(const op_value *value)
{
    size_t longest = 0;
    for (size_t i = 0; value->dtype == PLUMB_STRING && value->cells && i < value->count; i++)
        longest = MAX(longest, cell_text(value->cells[i]).size);
    return (double)longest;
}

double op_work(const op_call *c)
{
    const char *name = c->def->name;
    double read = 0, written = 0, text = 0;
    if (c->def->flags & (OP_SHAPE_ONLY | OP_VIEW))
        return 0;
    for (size_t i = 0; i < c->outputs; i++)
        written += elements_in(&c->out[i]);
    for (size_t i = 0; i < c->inputs; i++) {
        bool picked_from = c->def->flags & OP_MOVES && i < 32 && c->def->stored >> i & 1;
        read += picked_from ? 0 : elements_in(&c->in[i]);
        text += longest_text(&c->in[i]);
    }
    double both = read + written;
    if (strcmp(name, "SplitToSequence") == 0)
        return both * DEARER;
    if (strncmp(name, "String", 6) == 0)
        return both * (1 + text / CHEAPER);
    /* A box alone may ask for a million samples in each bin. */
    if (strcmp(name, "RoiAlign") == 0)
        return both + written * 0x1p20;
    if (strcmp(name, "Conv") == 0)
        return both + written * elements_in(&c->in[1]) / (double)MAX(c->in[1].dims[0], 1) / CHEAPER;
    /* The three matrices have each of the three sizes twice. */
    if (strstr(name, "MatMul") || strcmp(name, "Gemm") == 0 ||
        (strcmp(name, "Einsum") == 0 && c->inputs <= 2))
        return both + sqrt(read / 2 * read / 2 * written) / CHEAPER;
    for (size_t i = 0; i < COUNT_OF(quadratic); i++)
        if (strstr(name, quadratic[i]))
            return both + both * both / CHEAPER;
    return both;
}
