#include "format/base64.h"

#include <pthread.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

enum { NOT_BASE64 = 1 << 24 };

static struct {
    uint32_t shifted[4][256]; /* A character's bits, at each place in a group. */
    char pairs[4096][2];      /* The characters for twelve bits. */
    /* By a character's low four bits: which values of its high four make it valid. */
    uint8_t valid_highs[16];
    /* By its high four bits: what to add to get its value. '/' is moved to the free row 1. */
    uint8_t addends[16];
} tables;

static void fill_tables(void)
{
    for (int place = 0; place < 4; place++)
        for (int c = 0; c < 256; c++)
            tables.shifted[place][c] = NOT_BASE64;
    for (uint32_t value = 0; value < 64; value++) {
        uint8_t c = (uint8_t)alphabet[value];
        for (int place = 0; place < 4; place++)
            tables.shifted[place][c] = value << (18 - 6 * place);
        tables.valid_highs[c & 15] |= (uint8_t)(1 << (c >> 4));
        tables.addends[c == '/' ? 1 : c >> 4] = (uint8_t)(value - c);
    }
    for (int bits = 0; bits < 4096; bits++) {
        tables.pairs[bits][0] = alphabet[bits >> 6];
        tables.pairs[bits][1] = alphabet[bits & 63];
    }
}

static void need_tables(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
}

static bool decode_portable(const uint8_t *text, size_t groups, uint8_t *out)
{
    uint32_t seen = 0;
    for (; groups; groups--, text += 4, out += 3) {
        uint32_t bits = tables.shifted[0][text[0]] | tables.shifted[1][text[1]] |
                        tables.shifted[2][text[2]] | tables.shifted[3][text[3]];
        seen |= bits;
        out[0] = (uint8_t)(bits >> 16);
        out[1] = (uint8_t)(bits >> 8);
        out[2] = (uint8_t)bits;
    }
    return !(seen & NOT_BASE64);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static bool decode_avx2(const uint8_t *text, size_t groups,
                                                        uint8_t *out)
{
    const __m256i valid_highs =
        _mm256_broadcastsi128_si256(_mm_loadu_si128((void *)tables.valid_highs));
    const __m256i addends = _mm256_broadcastsi128_si256(_mm_loadu_si128((void *)tables.addends));
    const __m256i powers =
        _mm256_broadcastsi128_si256(_mm_set_epi64x(0, (long long)0x8040201008040201));
    const __m256i byte_order = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(2, 1, 0, 6, 5, 4, 10, 9, 8, 14, 13, 12, 0, 0, 0, 0));
    const __m256i lane_order = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0);
    __m256i invalid = _mm256_setzero_si256();
    /* A step takes 8 groups and stores 32 bytes, of which 24 count: 11 groups leave it room. */
    for (; groups >= 11; groups -= 8, text += 32, out += 24) {
        __m256i chars = _mm256_loadu_si256((const void *)text);
        __m256i highs = _mm256_srli_epi16(chars, 4) & _mm256_set1_epi8(15);
        __m256i found =
            _mm256_shuffle_epi8(valid_highs, chars) & _mm256_shuffle_epi8(powers, highs);
        invalid |= _mm256_cmpeq_epi8(found, _mm256_setzero_si256());
        __m256i rows = _mm256_add_epi8(highs, _mm256_cmpeq_epi8(chars, _mm256_set1_epi8('/')));
        __m256i sixes = _mm256_add_epi8(chars, _mm256_shuffle_epi8(addends, rows));
        __m256i twelves = _mm256_maddubs_epi16(sixes, _mm256_set1_epi16(1 << 8 | 64));
        __m256i words = _mm256_madd_epi16(twelves, _mm256_set1_epi32(1 << 16 | 4096));
        words = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(words, byte_order), lane_order);
        _mm256_storeu_si256((void *)out, words);
    }
    return _mm256_testz_si256(invalid, invalid) && decode_portable(text, groups, out);
}
#endif

bool base64_decode_groups(cpu_level level, const uint8_t *text, size_t groups, uint8_t *out)
{
    need_tables();
#ifdef __x86_64__
    if (level >= CPU_AVX2)
        return decode_avx2(text, groups, out);
#endif
    (void)level;
    return decode_portable(text, groups, out);
}

/* Part of one group. Only the characters that those bytes need are read, so padding is not. */
static bool decode_part(const uint8_t *group, size_t skip, size_t size, uint8_t *out)
{
    uint8_t text[4] = {'A', 'A', 'A', 'A'}, bytes[3];
    if (!size)
        return true;
    memcpy(text, group, skip + size + 1);
    bool valid = base64_decode_groups(CPU_PORTABLE, text, 1, bytes);
    memcpy(out, bytes + skip, size);
    return valid;
}

static bool decode_range(span text, size_t offset, size_t size, uint8_t *out)
{
    if (offset + size > text.size / 4 * 3)
        return false;
    size_t head = MIN(size, (3 - offset % 3) % 3), groups = (size - head) / 3;
    const uint8_t *body = text.data + (offset + head) / 3 * 4;
    return decode_part(text.data + offset / 3 * 4, offset % 3, head, out) &&
           base64_decode_groups(cpu_best_level(), body, groups, out + head) &&
           decode_part(body + 4 * groups, 0, (size - head) % 3, out + head + 3 * groups);
}

const tensor_codec base64_codec = {.decode = decode_range, .stored_bytes = 4, .plain_bytes = 3};

plumb_error *base64_decode(arena *pool, span text, span *out)
{
    size_t size = text.size / 4 * 3;
    uint8_t *bytes;
    for (size_t i = 1; i <= 2 && size && text.data[text.size - i] == '='; i++)
        size--;
    TRY(ARENA_NEW(pool, bytes, size));
    *out = (span){bytes, size};
    return text.size % 4 || !decode_range(text, 0, size, bytes) ? error_invalid("it is not base64")
                                                                : NULL;
}

static void encode_groups(const uint8_t *bytes, size_t groups, char *out)
{
    for (; groups; groups--, bytes += 3, out += 4) {
        uint32_t bits = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 8 | bytes[2];
        memcpy(out, tables.pairs[bits >> 12], 2);
        memcpy(out + 2, tables.pairs[bits & 4095], 2);
    }
}

void base64_take(void *context, span bytes)
{
    base64_encoder *encoder = context;
    char text[16384];
    need_tables();
    while (bytes.size) {
        size_t groups = encoder->held_size ? 0 : MIN(bytes.size / 3, sizeof text / 4);
        encode_groups(bytes.data, groups, text);
        if (!groups)
            encoder->held[encoder->held_size++] = *bytes.data;
        bytes = span_from(bytes, groups ? 3 * groups : 1);
        if (encoder->held_size == 3) {
            encode_groups(encoder->held, groups = 1, text);
            encoder->held_size = 0;
        }
        writer_add(encoder->file, text, 4 * groups);
    }
}

void base64_finish(base64_encoder *encoder)
{
    char text[4];
    size_t missing = 3 - encoder->held_size;
    if (missing == 3)
        return;
    memset(encoder->held + encoder->held_size, 0, missing);
    encode_groups(encoder->held, 1, text);
    memset(text + 4 - missing, '=', missing);
    writer_add(encoder->file, text, 4);
}
