/* Every fast path, judged by the plain one. */
#include <math.h>

#include "check.h"
#include "compare/detail.h"
#include "compare/quantile.h"
#include "format/base64.h"

static float random_float(uint64_t *seed, bool odd)
{
    static const float odd_ones[] = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 1e-45F, -0.0F};
    uint64_t bits = next_random(seed);
    if (odd && bits % 701 == 0)
        return odd_ones[(bits >> 16) % COUNT_OF(odd_ones)];
    return bits % 8 ? ldexpf((float)(bits >> 40) / 0x1p23F - 1, (int)(bits >> 8 & 63) - 40) : 0;
}

static void assert_close(double a, double b, double scale)
{
    if (a != b && !(isnan(a) && isnan(b)) && !(fabs(a - b) <= 1e-11 * scale))
        fail_msg("%.17g is not %.17g", a, b);
}

static void assert_same_sums(const plumb_sums *fast, const plumb_sums *plain)
{
    assert_int_equal(fast->mismatches, plain->mismatches);
    assert_int_equal(fast->non_finite, plain->non_finite);
    assert_close(fast->max_abs, plain->max_abs, 0);
    assert_close(fast->max_rel, plain->max_rel, 0);
    assert_close(fast->mismatch_abs, plain->mismatch_abs, 0);
    assert_close(fast->mismatch_rel, plain->mismatch_rel, 0);
    assert_close(fast->sum_abs, plain->sum_abs, plain->sum_abs);
    assert_close(fast->sum_rel, plain->sum_rel, plain->sum_rel);
    assert_close(fast->sum_aa, plain->sum_aa, plain->sum_aa);
    assert_close(fast->sum_bb, plain->sum_bb, plain->sum_bb);
    assert_close(fast->sum_ab, plain->sum_ab, plain->sum_aa + plain->sum_bb);
    assert_close(fast->sum_squared_abs, plain->sum_squared_abs, plain->sum_squared_abs);
}

static void check_and_free(cpu_level level, tensor_pair pair, plumb_tensor *a, plumb_tensor *b)
{
    plumb_sums fast, plain;
    pair.a = a;
    pair.b = b;
    assert_true(pair_sum(&pair, 0, a->count, diff_kernel_for(level), &fast));
    assert_true(pair_sum(&pair, 0, a->count, NULL, &plain));
    assert_same_sums(&fast, &plain);
    pair.counts_only = true;
    assert_true(pair_sum(&pair, 0, a->count, diff_kernel_for(level), &fast));
    assert_int_equal(fast.mismatches, plain.mismatches);
    assert_int_equal(fast.non_finite, plain.non_finite);
    plumb_tensor_free(a);
    plumb_tensor_free(b);
}

static void check_kernel_once(cpu_level level, size_t count, uint64_t seed)
{
    static const double tolerances[] = {0, 1e-5, 0.1, 1e-50, INFINITY};
    plumb_dtype dtype = seed % 5 ? PLUMB_FLOAT32 : PLUMB_FLOAT16;
    size_t shift = seed % 4;
    tensor_pair pair = {.atol = tolerances[seed % 4], .rtol = tolerances[seed / 4 % 5], seed % 2};
    plumb_tensor *a, *b;
    blob *bytes;
    bool odd = seed % 3 == 0;
    ok(blob_new(8 * count + shift, &bytes));
    uint8_t *x = bytes->data + shift, *y = x + 4 * count;
    for (size_t i = 0; i < count; i++) {
        float value = random_float(&seed, odd), noise = random_float(&seed, odd);
        element_set(dtype, x, i, value);
        element_set(PLUMB_FLOAT32, y, i, i % 3 ? value + noise * 1e-6F : value);
    }
    ok(tensor_view(dtype, 1, &(int64_t){(int64_t)count}, &(tensor_source){bytes, {x, 4 * count}},
                   &a));
    ok(tensor_view(PLUMB_FLOAT32, 1, a->dims, &(tensor_source){bytes, {y, 4 * count}}, &b));
    check_and_free(level, pair, a, b);
    blob_free(bytes);
}

static long double random_wide(plumb_dtype dtype, uint64_t *seed, bool odd)
{
    uint64_t bits = next_random(seed);
    bool rare = odd && bits % 1301 == 0;
    if (dtype == PLUMB_FLOAT64 && rare)
        return bits >> 32 & 1 ? 1e200 : 5e-324;
    if (dtype == PLUMB_FLOAT64 || dtype == PLUMB_FLOAT32)
        return random_float(seed, odd) * (1 + 1e-12);
    return dtype == PLUMB_INT64 && rare ? 0x1p60L : (long double)(bits >> 32 & 3) * 33;
}

/* Of every pair of types, one at least of which does not fit in a float. */
static void check_wide_kernel_once(cpu_level level, size_t count, uint64_t seed)
{
    static const double tolerances[] = {0, 1e-5, 0.1, 1, INFINITY};
    static const plumb_dtype types[] = {PLUMB_FLOAT64, PLUMB_INT64, PLUMB_FLOAT32, PLUMB_UINT8};
    plumb_dtype first = types[seed % 4], second = types[seed / 4 % 4];
    tensor_pair pair = {.atol = tolerances[seed % 5], .rtol = tolerances[seed / 7 % 5], seed % 2};
    plumb_tensor *a, *b;
    blob *bytes;
    bool odd = seed % 3 == 0;
    ok(blob_new(16 * count + 8, &bytes));
    uint8_t *x = bytes->data + seed % 7, *y = x + 8 * count;
    for (size_t i = 0; i < count; i++) {
        long double value = random_wide(first, &seed, odd);
        element_set(first, x, i, value);
        element_set(second, y, i,
                    first != second ? random_wide(second, &seed, odd) : value + (i % 3 == 0));
    }
    ok(tensor_view(first, 1, &(int64_t){(int64_t)count}, &(tensor_source){bytes, {x, 8 * count}},
                   &a));
    ok(tensor_view(second, 1, a->dims, &(tensor_source){bytes, {y, 8 * count}}, &b));
    check_and_free(level, pair, a, b);
    blob_free(bytes);
}

/* One element, within a few steps of where the relative tolerance ends, or past all tolerance. */
static void check_kernel_at_the_edge(cpu_level level, uint64_t seed)
{
    static const float far[] = {NAN, INFINITY, -INFINITY, 3e38F};
    float x[KERNEL_STEP] = {0}, y[KERNEL_STEP] = {0};
    uint64_t bits = next_random(&seed);
    size_t at = bits % KERNEL_STEP;
    tensor_pair pair = {.rtol = ldexp((double)(bits >> 40) / 0x1p24, -(int)(bits >> 4 & 7))};
    y[at] =
        ldexpf(1 + (float)(bits >> 8 & 0xffff) / 0x1p16F, (int)(next_random(&seed) % 277) - 149);
    x[at] = (float)(y[at] * (1 - pair.rtol));
    for (uint64_t steps = next_random(&seed) % 3; steps; steps--)
        x[at] = nextafterf(x[at], bits >> 7 & 1 ? INFINITY : -INFINITY);
    if (next_random(&seed) % 16 == 0) {
        (bits >> 24 & 1 ? x : y)[at] = far[bits >> 25 & 3];
        *(bits >> 27 & 1 ? &pair.atol : &pair.rtol) = INFINITY;
    }
    check_and_free(level, pair, vector_of(PLUMB_FLOAT32, KERNEL_STEP, x),
                   vector_of(PLUMB_FLOAT32, KERNEL_STEP, y));
}

/* Below, at and above a step and a block, at every alignment. */
static void check_kernel(cpu_level level)
{
    static const size_t counts[] = {1,  3,  4,    7,    8,    15,   16,  17,
                                    32, 33, 2047, 2048, 2049, 4096, 9001};
    if (cpu_best_level() < level)
        skip();
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        for (uint64_t seed = 0; seed < 60; seed++) {
            check_kernel_once(level, counts[i], seed);
            check_wide_kernel_once(level, counts[i], seed);
        }
    }
    for (uint64_t seed = 0; seed < 20000; seed++)
        check_kernel_at_the_edge(level, seed);
}

TEST(portable_kernel_matches_the_plain_path)
{
    check_kernel(CPU_PORTABLE);
}

TEST(avx2_kernel_matches_the_plain_path)
{
    check_kernel(CPU_AVX2);
}

TEST(avx512_kernel_matches_the_plain_path)
{
    check_kernel(CPU_AVX512);
}

TEST(one_bad_element_fails_wherever_it_is)
{
    enum { COUNT = 2 * TENSOR_CHUNK + 21 };
    const size_t places[] = {
        0,        15, TENSOR_BLOCK - 1, PAIR_SLICE - 1, PAIR_SLICE, TENSOR_CHUNK - 1, TENSOR_CHUNK,
        COUNT - 1};
    const float values[] = {1e-4F, NAN, -INFINITY};
    static float data[COUNT];
    plumb_tensor *zeros = vector_of(PLUMB_FLOAT32, COUNT, data);
    for (size_t i = 0; i < COUNT_OF(places) * COUNT_OF(values); i++) {
        size_t place = places[i / COUNT_OF(values)];
        plumb_diff diff = {sizeof diff};
        diff_detail detail;
        data[place] = values[i % COUNT_OF(values)];
        plumb_tensor *bad = vector_of(PLUMB_FLOAT32, COUNT, data);
        data[place] = 0;
        ok(plumb_tensor_compare(i % 2 ? bad : zeros, i % 2 ? zeros : bad, NULL, NULL, &diff));
        assert_false(diff.passed);
        assert_int_equal(diff.mismatches, 1);
        ok(pair_detail(&(tensor_pair){bad, zeros, 1e-5, 1e-5}, &detail));
        assert_int_equal(detail.worst, place);
        plumb_tensor_free(bad);
    }
    plumb_tensor_free(zeros);
}

TEST(asking_for_no_figures_changes_no_verdict)
{
    const struct {
        plumb_setting setting;
        double value;
    } stricter[] = {{PLUMB_MIN_COSINE, 0.9}, {PLUMB_MIN_SNR_DB, 10}, {PLUMB_MAX_ULPS, 4}};
    plumb_tensor *a = vector_of(PLUMB_FLOAT32, 2, (float[]){1e-6F, 0}),
                 *b = vector_of(PLUMB_FLOAT32, 2, (float[]){0, 1e-6F});
    for (size_t i = 0; i <= COUNT_OF(stricter); i++) {
        plumb_diff diff = {offsetof(plumb_diff, max_abs_diff)};
        plumb_criteria *criteria;
        ok(plumb_criteria_new(&criteria));
        if (i < COUNT_OF(stricter))
            ok(plumb_criteria_set(criteria, NULL, stricter[i].setting, stricter[i].value));
        ok(plumb_tensor_compare(a, b, criteria, NULL, &diff));
        assert_int_equal(diff.passed, i == COUNT_OF(stricter));
        plumb_criteria_free(criteria);
    }
    plumb_tensor_free(a);
    plumb_tensor_free(b);
}

TEST(histogram_puts_each_error_in_its_decade)
{
    for (int decade = -15; decade < 9; decade++) {
        double low = pow(10, decade), errors[] = {low * 1.001, low * 2, low * 5, low * 9.999};
        plumb_tensor *a = vector_of(PLUMB_FLOAT64, 4, errors),
                     *b = vector_of(PLUMB_FLOAT64, 4, (double[4]){0});
        diff_detail detail;
        ok(pair_detail(&(tensor_pair){a, b}, &detail));
        assert_int_equal(detail.bins[MIN(MAX(decade + 1 - LOWEST_DECADE, 1), ERROR_BINS - 2)], 4);
        plumb_tensor_free(a);
        plumb_tensor_free(b);
    }
}

static bool read_array(const void *values, size_t start, size_t count, double *out)
{
    memcpy(out, (const double *)values + start, count * sizeof *out);
    return true;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

TEST(quantiles_match_a_full_sort)
{
    enum { MOST = TENSOR_CHUNK + 77 };
    static double values[MOST], sorted[MOST];
    const size_t counts[] = {1, 2, 1001, MOST};
    const double levels[] = {0, 0.25, 0.5, 0.99, 1};
    uint64_t seed = 1;
    for (size_t round = 0; round < 4 * COUNT_OF(counts); round++) {
        size_t count = counts[round / 4];
        for (size_t i = 0; i < count; i++) {
            /* Spread out, apart only in the last bits, two values, and all alike. */
            double kinds[] = {random_float(&seed, false),
                              1 + 0x1p-52 * (double)(next_random(&seed) % 9), (double)(i % 2), -7};
            values[i] = sorted[i] = kinds[round % 4];
        }
        qsort(sorted, count, sizeof *sorted, ascending);
        for (size_t i = 0; i < COUNT_OF(levels); i++) {
            double position = levels[i] * (double)(count - 1), found;
            double low = sorted[(size_t)position], high = sorted[(size_t)ceil(position)];
            ok(stream_quantile(&(value_stream){count, read_array, values}, levels[i], &found));
            assert_close(found, low + (high - low) * (position - floor(position)), 0);
        }
    }
}

TEST(avx2_base64_matches_the_portable_one)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint8_t text[4 * 40], fast[3 * 40 + 1], plain[3 * 40 + 1];
    uint64_t seed = 1;
    if (cpu_best_level() < CPU_AVX2)
        skip();
    for (size_t round = 0; round < (size_t)256 * 40; round++) {
        size_t groups = round / 256 + 1;
        uint8_t planted = round % 256;
        for (size_t i = 0; i < sizeof text; i++)
            text[i] = (uint8_t)alphabet[next_random(&seed) % 64];
        text[next_random(&seed) % (4 * groups)] = planted;
        fast[3 * groups] = plain[3 * groups] = 0x55;
        bool valid = planted && strchr(alphabet, planted);
        assert_int_equal(base64_decode_groups(CPU_AVX2, text, groups, fast), valid);
        assert_int_equal(base64_decode_groups(CPU_PORTABLE, text, groups, plain), valid);
        if (valid)
            assert_memory_equal(fast, plain, 3 * groups + 1);
    }
}

TEST(base64_decodes_any_range_but_not_padding)
{
    const char *plain = "any carnal pleas";
    span text = span_of("YW55IGNhcm5hbCBwbGVhcw==");
    uint8_t out[32];
    for (size_t offset = 0; offset < strlen(plain); offset++) {
        for (size_t size = 1; offset + size <= strlen(plain); size++) {
            assert_true(base64_codec.decode(text, offset, size, out));
            assert_memory_equal(out, plain + offset, size);
        }
        assert_false(base64_codec.decode(text, offset, strlen(plain) + 1 - offset, out));
    }
}

RUN_TESTS(cmocka_unit_test(portable_kernel_matches_the_plain_path),
          cmocka_unit_test(avx2_kernel_matches_the_plain_path),
          cmocka_unit_test(avx512_kernel_matches_the_plain_path),
          cmocka_unit_test(one_bad_element_fails_wherever_it_is),
          cmocka_unit_test(asking_for_no_figures_changes_no_verdict),
          cmocka_unit_test(histogram_puts_each_error_in_its_decade),
          cmocka_unit_test(quantiles_match_a_full_sort),
          cmocka_unit_test(avx2_base64_matches_the_portable_one),
          cmocka_unit_test(base64_decodes_any_range_but_not_padding))
