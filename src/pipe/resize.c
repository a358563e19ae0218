/* Bilinear resizing, as each of three libraries does it. */
#include <math.h>

#include "base/memory.h"
#include "pipe/picture.h"

/* A place between two pixels. */
typedef struct {
    size_t low, high;
    float share; /* Of the second. */
} blend;

static blend blend_at(float place, size_t size, bool clamps_share)
{
    float below = floorf(place), last = (float)(size - 1);
    bool outside = clamps_share && (below < 0 || below >= last);
    return (blend){(size_t)fminf(fmaxf(below, 0), last), (size_t)fminf(fmaxf(below + 1, 0), last),
                   outside ? 0 : place - below};
}

static blend centres_aligned(size_t index, size_t from, size_t to, bool across)
{
    double scale = 1 / ((double)to / (double)from);
    return blend_at((float)(((double)index + 0.5) * scale - 0.5), from, across);
}

static blend corners_aligned(size_t index, size_t from, size_t to, bool across)
{
    (void)across;
    return blend_at(to > 1 ? (float)(from - 1) / (float)(to - 1) * (float)index : 0, from, true);
}

typedef blend placer(size_t index, size_t from, size_t to, bool across);

/* For each element of a row, where its two sources are and what they weigh. */
typedef struct {
    uint32_t low, high;
    union {
        float shares[2];
        int32_t weights[2]; /* Out of 2048. */
    };
} column;

static int32_t eleven_bits(float share)
{
    return (int32_t)lrintf(share * 2048);
}

static void blend_row(const picture *from, size_t y, const column *columns, size_t count,
                      bool fixed, void *out)
{
    const uint8_t *bytes = (const uint8_t *)from->data + y * from->pitch;
    const float *floats =
        (const float *)from->data + (from->dtype == PLUMB_UINT8 ? 0 : y * from->pitch);
    const column *c = columns;
    if (fixed)
        for (size_t i = 0; i < count; i++, c++)
            ((int32_t *)out)[i] =
                (bytes[c->low] * c->weights[0] + bytes[c->high] * c->weights[1]) >> 4;
    else if (from->dtype == PLUMB_UINT8)
        for (size_t i = 0; i < count; i++, c++)
            ((float *)out)[i] =
                (float)bytes[c->low] * c->shares[0] + (float)bytes[c->high] * c->shares[1];
    else
        for (size_t i = 0; i < count; i++, c++)
            ((float *)out)[i] = floats[c->low] * c->shares[0] + floats[c->high] * c->shares[1];
}

static void blend_down(const picture *to, size_t y, const void *upper, const void *lower,
                       float share)
{
    size_t count = to->width * to->channels;
    if (to->dtype == PLUMB_UINT8) {
        const int32_t *a = upper, *b = lower,
                      weights[] = {eleven_bits(1 - share), eleven_bits(share)};
        uint8_t *restrict out = (uint8_t *)to->data + y * to->pitch;
        for (size_t i = 0; i < count; i++)
            out[i] = (uint8_t)(((weights[0] * a[i] >> 16) + (weights[1] * b[i] >> 16) + 2) >> 2);
        return;
    }
    const float *a = upper, *b = lower;
    float *restrict out = (float *)to->data + y * to->pitch;
    for (size_t i = 0; i < count; i++)
        out[i] = a[i] * (1 - share) + b[i] * share;
}

static plumb_error *interpolate(const picture *from, const picture *to, placer *place)
{
    size_t channels = to->channels, count = to->width * channels, held[] = {SIZE_MAX, SIZE_MAX};
    bool fixed = to->dtype == PLUMB_UINT8;
    column *columns = memory_zeroed(count, sizeof *columns + 2 * sizeof(float));
    if (!columns)
        return error_no_memory();
    for (size_t x = 0; x < to->width; x++) {
        blend b = place(x, from->width, to->width, true);
        for (size_t c = 0; c < channels; c++) {
            column *at = &columns[x * channels + c];
            *at = (column){(uint32_t)(b.low * channels + c), (uint32_t)(b.high * channels + c),
                           .shares = {1 - b.share, b.share}};
            if (fixed)
                *at = (column){at->low, at->high,
                               .weights = {eleven_bits(1 - b.share), eleven_bits(b.share)}};
        }
    }
    /* The two rows of a blend are neighbours, so an even one and an odd one are kept. */
    char *rows[] = {(char *)(columns + count), (char *)(columns + count) + count * sizeof(float)};
    for (size_t y = 0; y < to->height; y++) {
        blend b = place(y, from->height, to->height, false);
        for (size_t row = b.low; row <= b.high; held[row % 2] = row, row++)
            if (held[row % 2] != row)
                blend_row(from, row, columns, count, fixed, rows[row % 2]);
        blend_down(to, y, rows[b.low % 2], rows[b.high % 2], b.share);
    }
    memory_free(columns);
    return NULL;
}

plumb_error *resize_as_opencv(const picture *from, const picture *to)
{
    return interpolate(from, to, centres_aligned);
}

plumb_error *resize_as_torch(const picture *from, const picture *to)
{
    return interpolate(from, to, corners_aligned);
}

plumb_error *taps_as_torch(arena *pool, size_t from, size_t to, plumb_sampling *out)
{
    plumb_tap *taps;
    TRY(ARENA_NEW(pool, taps, 2 * to));
    for (size_t i = 0; i < to; i++) {
        blend b = corners_aligned(i, from, to, true);
        taps[2 * i] = (plumb_tap){(int32_t)b.low, .share = 1 - b.share};
        taps[2 * i + 1] = (plumb_tap){(int32_t)b.high, .share = b.share};
    }
    *out = (plumb_sampling){to, 2, taps};
    return NULL;
}

enum { WEIGHT_BITS = PLUMB_WEIGHT_BITS, HALF_WEIGHT = 1 << (WEIGHT_BITS - 1) };

typedef struct {
    size_t first, count;
    int32_t *weights;
} window;

/* A triangle as wide as two pixels of whichever image is coarser. */
static plumb_error *make_windows(arena *pool, size_t from, size_t to, window **out)
{
    double scale = (double)from / (double)to, reach = fmax(scale, 1);
    TRY(ARENA_NEW(pool, *out, to));
    for (size_t i = 0; i < to; i++) {
        double centre = ((double)i + 0.5) * scale, sum = 0;
        window *w = &(*out)[i];
        w->first = (size_t)fmax(centre - reach + 0.5, 0);
        w->count = MIN((size_t)(centre + reach + 0.5), from) - w->first;
        TRY(ARENA_NEW(pool, w->weights, w->count));
        for (int pass = 0; pass < 2; pass++) {
            for (size_t k = 0; k < w->count; k++) {
                double height =
                    fmax(1 - fabs(((double)(w->first + k) - centre + 0.5) * (1 / reach)), 0);
                if (pass)
                    w->weights[k] = (int32_t)floor(height / sum * (1 << WEIGHT_BITS) + 0.5);
                else
                    sum += height;
            }
        }
    }
    return NULL;
}

plumb_error *taps_as_pillow(arena *pool, size_t from, size_t to, plumb_sampling *out)
{
    size_t widest = 0;
    plumb_tap *taps;
    window *windows;
    TRY(make_windows(pool, from, to, &windows));
    for (size_t i = 0; i < to; i++)
        widest = MAX(widest, windows[i].count);
    TRY(ARENA_NEW(pool, taps, to * widest));
    for (size_t i = 0; i < to; i++)
        for (size_t k = 0; k < windows[i].count; k++)
            taps[i * widest + k] =
                (plumb_tap){(int32_t)(windows[i].first + k), .weight = windows[i].weights[k]};
    *out = (plumb_sampling){to, widest, taps};
    return NULL;
}

static uint8_t to_byte(int32_t sum)
{
    return (uint8_t)MIN(sum >> WEIGHT_BITS, 255);
}

static inline void average_across(const uint8_t *row, const window *windows, size_t width,
                                  size_t channels, uint8_t *restrict out)
{
    for (const window *w = windows; w < windows + width; w++) {
        int32_t sums[] = {HALF_WEIGHT, HALF_WEIGHT, HALF_WEIGHT, HALF_WEIGHT};
        for (size_t k = 0; k < w->count; k++)
            for (size_t c = 0; c < channels; c++)
                sums[c] += row[(w->first + k) * channels + c] * w->weights[k];
        for (size_t c = 0; c < channels; c++)
            *out++ = to_byte(sums[c]);
    }
}

static plumb_error *narrow(arena *pool, const picture *from, const picture *to)
{
    window *across;
    TRY(make_windows(pool, from->width, to->width, &across));
    for (size_t y = 0; y < from->height; y++) {
        const uint8_t *row = (const uint8_t *)from->data + y * from->pitch;
        uint8_t *out = (uint8_t *)to->data + y * to->pitch;
        if (to->channels == 3)
            average_across(row, across, to->width, 3, out);
        else
            average_across(row, across, to->width, MIN(to->channels, 4), out);
    }
    return NULL;
}

static plumb_error *shorten(arena *pool, const picture *from, const picture *to)
{
    size_t count = to->width * to->channels;
    window *down;
    int32_t *sums;
    TRY(make_windows(pool, from->height, to->height, &down));
    TRY(ARENA_NEW(pool, sums, count));
    for (size_t y = 0; y < to->height; y++) {
        uint8_t *restrict out = (uint8_t *)to->data + y * to->pitch;
        for (size_t i = 0; i < count; i++)
            sums[i] = HALF_WEIGHT;
        for (size_t k = 0; k < down[y].count; k++) {
            const uint8_t *restrict row =
                (const uint8_t *)from->data + (down[y].first + k) * from->pitch;
            int32_t weight = down[y].weights[k];
            for (size_t i = 0; i < count; i++)
                sums[i] += row[i] * weight;
        }
        for (size_t i = 0; i < count; i++)
            out[i] = to_byte(sums[i]);
    }
    return NULL;
}

/* Pillow 13 chooses it like this. */
bool pillow_shortens_first(const picture *from, const picture *to)
{
    int64_t rows_lost = (int64_t)from->height - (int64_t)to->height;
    return rows_lost > 0 && rows_lost > 2 * ((int64_t)from->width - (int64_t)to->width);
}

static plumb_error *average(arena *pool, const picture *from, const picture *to)
{
    bool down_first = pillow_shortens_first(from, to);
    picture half = {PLUMB_UINT8, 1, (down_first ? to : from)->height,
                    (down_first ? from : to)->width, to->channels};
    half.pitch = half.width * half.channels;
    if (!(half.data = arena_array(pool, half.height, half.pitch)))
        return error_no_memory();
    TRY((down_first ? shorten : narrow)(pool, from, &half));
    return (down_first ? narrow : shorten)(pool, &half, to);
}

plumb_error *resize_as_pillow(const picture *from, const picture *to)
{
    arena pool = {0};
    plumb_error *err = average(&pool, from, to);
    arena_free(&pool);
    return err;
}
