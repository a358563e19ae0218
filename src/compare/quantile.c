/* A radix selection. Each pass counts the next bits of the values that can still hold the rank,
 * until these are few enough to gather or all equal: two passes, as a rule. */
#include "compare/quantile.h"

#include <math.h>

#include "base/parallel.h"

enum { DIGIT_BITS = 16, DIGITS = 1 << DIGIT_BITS, MOST_GATHERED = 1 << 17 };

#define SIGN ((uint64_t)1 << 63)

/* Keys order as their values do. */
static uint64_t key_of(double value)
{
    uint64_t bits = load_le(&value, sizeof value);
    return bits & SIGN ? ~bits : bits | SIGN;
}

static double value_of(uint64_t key)
{
    double value;
    memcpy(&value, &(uint64_t){key & SIGN ? key ^ SIGN : ~key}, sizeof value);
    return value;
}

typedef struct {
    size_t *digits;
    uint64_t least, greatest; /* Of the candidates. */
    uint64_t above;           /* The least key past them. */
} tally;

typedef struct {
    const value_stream *stream;
    uint64_t low, high; /* The candidates' keys lie from one to the other. */
    int shift;          /* Of the digit being counted. */
    size_t candidates, rank;
    uint64_t *gathered; /* Set for the last pass. */
    atomic_size_t gathered_count;
    atomic_bool damaged;
    tally tallies[PARALLEL_MAX_THREADS];
} search;

static void scan_chunk(void *context, size_t chunk, int thread)
{
    search *s = context;
    tally t = s->tallies[thread];
    double values[TENSOR_BLOCK];
    const uint64_t low = s->low, high = s->high;
    size_t end = MIN((chunk + 1) * TENSOR_CHUNK, s->stream->count);
    for (size_t start = chunk * TENSOR_CHUNK; start < end && !s->damaged; start += TENSOR_BLOCK) {
        size_t count = MIN(TENSOR_BLOCK, end - start);
        if (!s->stream->read(s->stream->context, start, count, values)) {
            s->damaged = true;
            break;
        }
        for (size_t i = 0; i < count; i++) {
            uint64_t key = key_of(values[i]), past = key > high ? key : UINT64_MAX;
            t.above = MIN(t.above, past);
            if (key - low > high - low)
                continue;
            t.least = MIN(t.least, key);
            t.greatest = MAX(t.greatest, key);
            if (s->gathered)
                s->gathered[s->gathered_count++ % s->candidates] = key;
            else
                t.digits[(key >> s->shift) % DIGITS]++;
        }
    }
    s->tallies[thread] = t;
}

static plumb_error *run_pass(arena *pool, search *s, tally *total)
{
    int threads = chunks_in(s->stream->count) > 1 ? parallel_threads() : 1;
    if (s->candidates <= MOST_GATHERED)
        TRY(ARENA_NEW(pool, s->gathered, s->candidates));
    for (int i = 0; i < threads; i++) {
        s->tallies[i] = (tally){NULL, UINT64_MAX, 0, UINT64_MAX};
        if (!s->gathered)
            TRY(ARENA_NEW(pool, s->tallies[i].digits, DIGITS));
    }
    parallel_for(chunks_in(s->stream->count), scan_chunk, s);
    *total = s->tallies[0];
    for (int i = 1; i < threads; i++) {
        total->least = MIN(total->least, s->tallies[i].least);
        total->greatest = MAX(total->greatest, s->tallies[i].greatest);
        total->above = MIN(total->above, s->tallies[i].above);
        for (size_t digit = 0; !s->gathered && digit < DIGITS; digit++)
            total->digits[digit] += s->tallies[i].digits[digit];
    }
    return s->damaged ? error_damaged_tensor() : NULL;
}

/* Hoare's selection. Afterwards no key past `rank` is smaller than the one there. */
static void select_in_place(uint64_t *keys, ptrdiff_t count, ptrdiff_t rank)
{
    uint64_t random = 1;
    for (ptrdiff_t left = 0, right = count - 1; left < right;) {
        random = random * 6364136223846793005U + 1;
        uint64_t pivot = keys[left + (ptrdiff_t)((random >> 33) % (uint64_t)(right - left + 1))];
        ptrdiff_t i = left, j = right;
        while (i <= j) {
            while (keys[i] < pivot)
                i++;
            while (keys[j] > pivot)
                j--;
            if (i <= j) {
                uint64_t swapped = keys[i];
                keys[i++] = keys[j];
                keys[j--] = swapped;
            }
        }
        if (rank <= j)
            right = j;
        else
            left = rank >= i ? i : right;
    }
}

/* Finds the keys at the rank and at the next one. */
static plumb_error *find_keys(arena *pool, search *s, uint64_t keys[2])
{
    tally total;
    for (s->shift = 64 - DIGIT_BITS;; s->shift = MAX(s->shift - DIGIT_BITS, 0)) {
        TRY(run_pass(pool, s, &total));
        if (s->gathered || total.least == total.greatest)
            break;
        size_t digit = 0;
        for (; digit < DIGITS - 1 && s->rank >= total.digits[digit]; digit++)
            s->rank -= total.digits[digit];
        s->candidates = total.digits[digit];
        if (s->rank >= s->candidates)
            return error_damaged_tensor(); /* The file changed between two passes. */
        s->low += (uint64_t)digit << s->shift;
        s->high = s->low + (((uint64_t)1 << s->shift) - 1);
    }
    keys[0] = total.least;
    keys[1] = s->rank + 1 < s->candidates ? total.greatest : total.above;
    if (s->gathered) {
        select_in_place(s->gathered, (ptrdiff_t)s->candidates, (ptrdiff_t)s->rank);
        keys[0] = s->gathered[s->rank];
        for (size_t i = s->rank + 1; i < s->candidates; i++)
            keys[1] = MIN(keys[1], s->gathered[i]);
    }
    return NULL;
}

plumb_error *stream_quantile(const value_stream *stream, double q, double *out)
{
    double position = q * (double)(stream->count - 1), fraction = position - floor(position);
    search s = {stream, 0, UINT64_MAX, .candidates = stream->count, .rank = (size_t)position};
    arena pool = {0};
    uint64_t keys[2] = {0};
    plumb_error *err = find_keys(&pool, &s, keys);
    arena_free(&pool);
    double low = value_of(keys[0]), high = value_of(keys[1]);
    *out = fraction == 0 || isinf(low) ? low : low + (high - low) * fraction;
    return err;
}
