/* Strings, and the two operators on them and on images whose libraries Plumb does not carry. */
#include "base/ascii.h"
#include "ops/rows/common.h"

/* A few nodes that each double a string would fill any memory. */
enum { MOST_JOINED_BYTES = 64 << 20 };

static plumb_error *join_reference(op_call *c)
{
    op_value *y = c->out, *second;
    size_t bytes = 0;
    TRY(op_temporary(c, PLUMB_STRING, y->rank, y->dims, &second));
    walk_expand(y, c->in);
    walk_expand(second, &c->in[1]);
    for (size_t i = 0; i < y->count; i++)
        bytes += cell_text(y->cells[i]).size + cell_text(second->cells[i]).size;
    if (bytes > MOST_JOINED_BYTES)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "its strings take %zu bytes, past the limit of %d", bytes,
                               MOST_JOINED_BYTES);
    for (size_t i = 0; i < y->count; i++) {
        plumb_string a = cell_text(y->cells[i]), b = cell_text(second->cells[i]), *both;
        char *text;
        TRY(ARENA_NEW(c->lasting, text, a.size + b.size + 1));
        TRY(ARENA_NEW(c->lasting, both, 1));
        memcpy(text, a.data, a.size);
        memcpy(text + a.size, b.data, b.size);
        *both = (plumb_string){text, a.size + b.size};
        y->cells[i].text = both;
    }
    return NULL;
}

static plumb_error *part_shape(op_call *c)
{
    const op_value *x = c->in;
    TRY(op_set_rank(c->out, (size_t)x->rank + 1));
    memcpy(c->out[0].dims, x->dims, (size_t)x->rank * sizeof *x->dims);
    op_set_shape(&c->out[1], x->rank, x->dims);
    return NULL;
}

/* isspace would follow the host's locale, and could cut a letter of UTF-8 in two. */
static bool is_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Counts the parts, and with `out` stores them. Without a delimiter, any run of spaces is one. */
static plumb_error *split_text(op_call *c, plumb_string text, op_cell *out, int64_t *count)
{
    span delimiter = op_text(c, "delimiter");
    int64_t most = op_int(c, "maxsplit", -1);
    const char *at = text.data, *end = at + text.size;
    for (*count = 0; text.size; at += delimiter.size) {
        while (!delimiter.size && at < end && is_space(*at))
            at++;
        if (!delimiter.size && at == end)
            break;
        const char *stop = *count == most ? end : at;
        while (stop < end &&
               !(delimiter.size ? (size_t)(end - stop) >= delimiter.size &&
                                      memcmp(stop, delimiter.data, delimiter.size) == 0
                                : is_space(*stop)))
            stop++;
        if (out)
            TRY(cell_from_text(c, at, (size_t)(stop - at), &out[*count]));
        ++*count;
        if ((at = stop) == end)
            break;
    }
    return NULL;
}

static plumb_error *part_reference(op_call *c)
{
    op_value *y = c->out;
    int64_t *counts = c->out[1].i64, widest = 0;
    for (size_t i = 0; i < c->in[0].count; i++) {
        TRY(split_text(c, cell_text(c->in[0].cells[i]), NULL, &counts[i]));
        widest = MAX(widest, counts[i]);
    }
    y->dims[y->rank - 1] = widest;
    TRY(value_allocate(y));
    for (size_t i = 0; i < c->in[0].count; i++)
        TRY(split_text(c, cell_text(c->in[0].cells[i]), y->cells + i * (size_t)widest, &counts[i]));
    return NULL;
}

static plumb_error *normalizer_shape(op_call *c)
{
    TRY(op_need_rank(c, 0, 1, 2));
    TRY(op_shape_like_input(c));
    c->out[0].dims[c->out[0].rank - 1] = DIM_UNKNOWN;
    return c->in[0].rank == 2 ? op_need_shape(c, 0, DIMS(1, DIM_UNKNOWN)) : NULL;
}

static bool is_stop_word(const op_call *c, plumb_string text)
{
    const onnx_attribute *words = onnx_find_attribute(c->node, "stopwords");
    int (*compare)(const char *, const char *, size_t) =
        op_int(c, "is_case_sensitive", 0) ? strncmp : ascii_strncasecmp;
    for (size_t i = 0; words && i < words->texts.count; i++)
        if (words->texts.items[i].size == text.size &&
            compare((const char *)words->texts.items[i].data, text.data, text.size) == 0)
            return true;
    return false;
}

static plumb_error *normalizer_reference(op_call *c)
{
    enum { KEEP, LOWER, UPPER };
    int action = op_choice(c, "case_change_action");
    op_value *y = c->out, *kept;
    size_t count = 0;
    TRY(op_temporary(c, PLUMB_STRING, DIMS((int64_t)c->in[0].count), &kept));
    for (size_t i = 0; i < c->in[0].count; i++) {
        plumb_string text = cell_text(c->in[0].cells[i]);
        for (size_t k = 0; k < text.size; k++)
            if ((unsigned char)text.data[k] > 127 &&
                (action != KEEP || !op_int(c, "is_case_sensitive", 0)))
                return plumb_error_new(PLUMB_UNSUPPORTED,
                                       "the reference knows letter case only in ASCII");
        if (is_stop_word(c, text))
            continue;
        TRY(cell_from_text(c, text.data, text.size, &kept->cells[count]));
        char *copy = (char *)kept->cells[count++].text->data;
        for (size_t k = 0; action != KEEP && k < text.size; k++)
            copy[k] =
                (char)(action == LOWER ? ascii_tolower : ascii_toupper)((unsigned char)copy[k]);
    }
    y->dims[y->rank - 1] = (int64_t)MAX(count, 1);
    TRY(value_allocate(y));
    value_read(kept, 0, count, y->cells);
    return NULL;
}

static plumb_error *ngram_shape(op_call *c)
{
    op_ints columns = op_attribute_ints(c, "ngram_indexes");
    int64_t width = 0;
    TRY(op_need_rank(c, 0, 1, 2));
    if (value_is_float(c->in) || op_int(c, "max_skip_count", 0) < 0)
        return error_invalid("it takes strings or integers, and no negative 'max_skip_count'");
    for (size_t i = 0; columns.items && i < columns.count; i++) {
        if (columns.items[i] < 0)
            return error_invalid("'ngram_indexes' must not be negative");
        width = MAX(width, dim_add(c->dims, columns.items[i], 1));
    }
    TRY(op_shape_like_input(c));
    c->out[0].dims[c->out[0].rank - 1] = width;
    return NULL;
}

static bool pool_has(const onnx_attribute *pool, size_t at, op_cell token)
{
    if (pool->type == ATTRIBUTE_INTS)
        return pool->integers.items[at] == token.integer;
    plumb_string text = cell_text(token);
    return pool->texts.items[at].size == text.size &&
           memcmp(pool->texts.items[at].data, text.data, text.size) == 0;
}

/* How often the `n` items from `at` on are in a row of tokens, with equal gaps between them. */
static double occurrences(const op_call *c, const onnx_attribute *pool, size_t at, size_t n,
                          const op_cell *tokens, size_t length)
{
    size_t widest = n == 1 ? 1 : MIN((size_t)op_int(c, "max_skip_count", 0) + 1, length);
    double count = 0;
    for (size_t gap = 1; gap <= widest; gap++) {
        for (size_t first = 0; first + (n - 1) * gap < length; first++) {
            size_t k = 0;
            while (k < n && pool_has(pool, at + k, tokens[first + k * gap]))
                k++;
            count += k == n;
        }
    }
    return count;
}

static plumb_error *ngram_reference(op_call *c)
{
    enum { TF, IDF };
    const op_value *x = c->in;
    const onnx_attribute *pool =
        onnx_find_attribute(c->node, x->dtype == PLUMB_STRING ? "pool_strings" : "pool_int64s");
    const onnx_attribute *weights = onnx_find_attribute(c->node, "weights");
    op_ints starts = op_attribute_ints(c, "ngram_counts"),
            columns = op_attribute_ints(c, "ngram_indexes");
    size_t length = (size_t)x->dims[x->rank - 1], width = (size_t)c->out[0].dims[x->rank - 1],
           gram = 0;
    int mode = op_choice(c, "mode");
    if (!pool || !starts.known || !columns.known)
        return error_invalid("it has no pool for %s", plumb_dtype_name(x->dtype));
    size_t size = x->dtype == PLUMB_STRING ? pool->texts.count : pool->integers.count;
    for (size_t n = 1; n <= starts.count; n++) {
        size_t end = n < starts.count ? MIN((size_t)starts.items[n], size) : size;
        bool counted = (int64_t)n >= op_int(c, "min_gram_length", 1) &&
                       (int64_t)n <= op_int(c, "max_gram_length", 1);
        for (size_t at = MIN((size_t)starts.items[n - 1], end);
             at + n <= end && gram < columns.count; at += n, gram++) {
            size_t column = (size_t)columns.items[gram];
            double weight = mode != TF && weights && column < weights->reals.count
                                ? weights->reals.items[column]
                                : 1;
            for (size_t row = 0; counted && row < c->out[0].count / width; row++) {
                double count = occurrences(c, pool, at, n, x->cells + row * length, length);
                c->out[0].f64[row * width + column] += weight * (mode == IDF ? count > 0 : count);
            }
        }
    }
    return NULL;
}

static plumb_error *image_shape(op_call *c)
{
    op_set_shape(c->out, DIMS(DIM_UNKNOWN, DIM_UNKNOWN, op_choice(c, "pixel_format") == 2 ? 1 : 3));
    return NULL;
}

const op_def text_rows[] = {
    {"ImageDecoder", 20, "u>u", "pixel_format:RGB|BGR|Grayscale", image_shape, NULL, OP_ANY_RANK},
    {"RegexFullMatch", 20, "s>b", "pattern:s", op_shape_like_input},
    {"StringConcat", 20, "ss>s", NULL, op_shape_broadcast, join_reference},
    {"StringNormalizer", 10, "s>s",
     "case_change_action:NONE|LOWER|UPPER is_case_sensitive:i locale:s stopwords:S",
     normalizer_shape, normalizer_reference, OP_ALLOCATES},
    {"StringSplit", 20, "s>sl", "delimiter:s maxsplit:i", part_shape, part_reference, OP_ALLOCATES},
    {"TfIdfVectorizer", 9, "T>f",
     "max_gram_length:i! max_skip_count:i! min_gram_length:i! mode:TF|IDF|TFIDF! ngram_counts:I! "
     "ngram_indexes:I! pool_int64s:I pool_strings:S weights:F",
     ngram_shape, ngram_reference},
    {0},
};
