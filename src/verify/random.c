#include "verify/random.h"

#include <inttypes.h>
#include <math.h>

void twister_seed(twister *random, uint32_t seed)
{
    for (uint32_t i = 0; i < TWISTER_WORDS; i++) {
        random->words[i] = seed;
        seed = 1812433253U * (seed ^ seed >> 30) + i + 1;
    }
    random->next = TWISTER_WORDS;
}

static uint32_t mix(uint32_t word, uint32_t next, uint32_t far)
{
    uint32_t joined = (word & 0x80000000U) | (next & 0x7fffffffU);
    return far ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0dfU);
}

static void twist(uint32_t *w)
{
    enum { N = TWISTER_WORDS, M = 397 };
    for (int i = 0; i < N - M; i++)
        w[i] = mix(w[i], w[i + 1], w[i + M]);
    for (int i = N - M; i < N - 1; i++)
        w[i] = mix(w[i], w[i + 1], w[i + M - N]);
    w[N - 1] = mix(w[N - 1], w[0], w[M - 1]);
}

static inline uint32_t draw_word(twister *random)
{
    if (random->next == TWISTER_WORDS) {
        twist(random->words);
        random->next = 0;
    }
    uint32_t word = random->words[random->next++];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680U;
    word ^= word << 15 & 0xefc60000U;
    return word ^ word >> 18;
}

static void fill_floats(twister *random, plumb_dtype dtype, size_t count, double low, double high,
                        uint8_t *data)
{
    double scale = high - low, shift = low;
    if (isinf(low) || isinf(high)) {
        scale = isinf(high) ? high : low;
        shift = isinf(low) ? 0 : low;
    }
    for (size_t i = 0; i < count; i++) {
        double upper = draw_word(random) >> 5, lower = draw_word(random) >> 6;
        double value = (upper * 0x1p26 + lower) / 0x1p53 * scale + shift;
        if (dtype == PLUMB_FLOAT32)
            memcpy(data + i * sizeof(float), &(float){(float)value}, sizeof(float));
        else
            element_set(dtype, data, i, value);
    }
}

static void fill_integers(twister *random, plumb_dtype dtype, size_t count, long double low,
                          uint64_t range, uint8_t *data)
{
    uint64_t mask = range ? UINT64_MAX >> __builtin_clzll(range) : 0, word = 0;
    int width = dtype == PLUMB_BOOL ? 1 : MIN(MAX(dtype_of(dtype)->bits, 8), 32), left = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t drawn = 0;
        for (bool again = range > 0; again; again = drawn > range) {
            if (!left) {
                word = draw_word(random);
                left = 32;
            }
            drawn = (range > UINT32_MAX ? word << 32 | draw_word(random) : word) & mask;
            word >>= width;
            left -= width;
        }
        element_set(dtype, data, i, low + drawn);
    }
}

static plumb_error *integers_as_text(arena *pool, const plumb_tensor *numbers, plumb_tensor **out)
{
    plumb_string *strings;
    const void *data;
    TRY(plumb_tensor_data(numbers, &data));
    TRY(ARENA_NEW(pool, strings, numbers->count));
    for (size_t i = 0; i < numbers->count; i++) {
        const char *text = arena_printf(pool, "%" PRId64, ((const int64_t *)data)[i]);
        if (!text)
            return error_no_memory();
        strings[i] = (plumb_string){text, strlen(text)};
    }
    return plumb_tensor_new(PLUMB_STRING, numbers->rank, numbers->dims, strings, out);
}

static plumb_error *random_strings(twister *random, int rank, const int64_t *dims, long double low,
                                   long double high, plumb_tensor **out)
{
    plumb_tensor *numbers;
    arena pool = {0};
    TRY(random_tensor(random, PLUMB_INT64, rank, dims, low, high, &numbers));
    plumb_error *err = integers_as_text(&pool, numbers, out);
    plumb_tensor_free(numbers);
    arena_free(&pool);
    return err;
}

plumb_error *random_tensor(twister *random, plumb_dtype dtype, int rank, const int64_t *dims,
                           long double low, long double high, plumb_tensor **out)
{
    dtype_kind kind = dtype_of(dtype)->kind;
    long double lowest, highest;
    uint8_t *data;
    *out = NULL;
    if (!(low <= high))
        return error_invalid("the range [%Lg,%Lg] is empty; give the lower bound first", low, high);
    if (kind == KIND_STRING)
        return random_strings(random, rank, dims, low, high, out);
    if (dtype_is_integer(dtype)) {
        dtype_limits(dtype, &lowest, &highest);
        if (truncl(low) < lowest || truncl(high) > highest)
            return error_invalid("%s cannot hold the range [%Lg,%Lg]; give this input a range of "
                                 "its own, as --val-range NAME:[LOW,HIGH]",
                                 plumb_dtype_name(dtype), low, high);
    }
    TRY(tensor_alloc(dtype, rank, dims, out, &data));
    size_t count = (*out)->count;
    if (kind == KIND_COMPLEX)
        fill_floats(random, dtype == PLUMB_COMPLEX64 ? PLUMB_FLOAT32 : PLUMB_FLOAT64, 2 * count,
                    (double)low, (double)high, data);
    else if (kind == KIND_FLOAT)
        fill_floats(random, dtype, count, (double)low, (double)high, data);
    else if (kind == KIND_BOOL)
        fill_integers(random, dtype, count, low != 0 && high != 0, (low != 0) != (high != 0), data);
    else
        fill_integers(random, dtype, count, truncl(low), (uint64_t)(truncl(high) - truncl(low)),
                      data);
    return NULL;
}
