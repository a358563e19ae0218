/* Triton's classification extension: an output's highest scores, as "SCORE:INDEX:LABEL". */
#include <math.h>
#include <stdlib.h>

#include "protocol/values.h"
#include "serve/model.h"

/* The largest first, and NaN last. */
static int by_score(const void *a, const void *b, void *scores)
{
    size_t i = *(const size_t *)a, k = *(const size_t *)b;
    double x = ((const double *)scores)[i], y = ((const double *)scores)[k];
    int order = isnan(x) || isnan(y) ? !!isnan(x) - !!isnan(y) : (x < y) - (x > y);
    return order ? order : (i > k) - (i < k);
}

static const char *class_text(arena *pool, const port *p, plumb_dtype dtype, double score,
                              size_t index)
{
    const char *label = index < p->labels.count ? p->labels.items[index] : "";
    return arena_printf(pool, "%.*f:%zu%s%s", dtype_is_integer(dtype) ? 0 : 6, score, index,
                        *label ? ":" : "", label);
}

plumb_error *classify_output(arena *pool, const served_version *s, const port *p, size_t most,
                             const plumb_tensor **tensor)
{
    const plumb_tensor *given = *tensor;
    bool batched = s->config->max_batch_size && given->rank;
    size_t rows = batched ? (size_t)given->dims[0] : 1, length = given->count / MAX(rows, 1);
    most = MIN(most, length);
    int64_t dims[] = {(int64_t)rows, (int64_t)most};
    size_t *order;
    const uint8_t *elements;
    plumb_string *texts;
    double *scores;
    if (!dtype_is_real(given->dtype) || rows * most > MOST_STRINGS)
        return error_invalid("classification needs numbers, and gives up to %d classes in all",
                             MOST_STRINGS);
    TRY(plumb_tensor_data(given, (const void **)&elements));
    TRY(ARENA_NEW(pool, scores, length));
    TRY(ARENA_NEW(pool, order, length));
    TRY(ARENA_NEW(pool, texts, rows * most));
    for (size_t row = 0; row < rows; row++) {
        elements_to_double(given->dtype, elements + given->size / rows * row, length, scores);
        for (size_t i = 0; i < length; i++)
            order[i] = i;
        qsort_r(order, length, sizeof *order, by_score, scores);
        for (size_t i = 0; i < most; i++) {
            const char *text = class_text(pool, p, given->dtype, scores[order[i]], order[i]);
            if (!text)
                return error_no_memory();
            texts[row * most + i] = (plumb_string){text, strlen(text)};
        }
    }
    TRY(plumb_tensor_new(PLUMB_STRING, 1 + batched, dims + !batched, texts,
                         (plumb_tensor **)tensor));
    return tensor_keep(pool, (plumb_tensor *)*tensor);
}
