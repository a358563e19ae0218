/* Takes the place of modules/cuda/kernels/hardware.cuh, by the PTX manual's account of each
 * instruction. What is in the background there is done at once here. */
#pragma once

#include "simulator.h"

static const simulated_thread *now;

#define INLINE inline
#define KERNEL(threads, type) \
    static void NAME(const type &p); \
    static void enter(const simulated_thread *thread, const void *argument) \
    { \
        type aligned; \
        now = thread; \
        __builtin_memcpy(&aligned, argument, sizeof aligned); \
        NAME(aligned); \
    } \
    __attribute__((visibility("default"))) simulated_function simulated = {enter, sizeof(type), \
                                                                           threads}; \
    static void NAME(const type &p)

struct position {
    unsigned x;
};

#define threadIdx (position{now->thread})
#define blockIdx (position{now->block})
#define gridDim (position{now->blocks})
#define BLOCK (now->cluster[now->rank])

extern "C" {
float fabsf(float), expf(float), exp2f(float), expm1f(float), logf(float), log1pf(float),
    sqrtf(float), sinf(float), cosf(float), tanhf(float), erff(float), erfcf(float), floorf(float),
    ceilf(float), rintf(float), powf(float, float), fmaxf(float, float), ldexpf(float, int);
double fabs(double), nextafter(double, double);
}

#define __int_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __ffs __builtin_ffs

INLINE double __ull2double_ru(unsigned long long x)
{
    return (long double)(double)x < x ? nextafter((double)x, 1e30) : (double)x;
}

INLINE void meet(meeting &m, unsigned count)
{
    unsigned round = m.round;
    if (++m.arrived == count)
        m = {0, round + 1};
    for (int moved = 1; m.round == round; moved = 0)
        now->yield(moved);
}

INLINE void __syncthreads()
{
    meet(BLOCK.all, now->threads);
}
INLINE void __syncwarp()
{
    meet(BLOCK.warps[now->thread / 32], 32);
}
INLINE void group_sync(int group)
{
    meet(BLOCK.groups[group], 128);
}
INLINE void cluster_sync()
{
    meet(*now->of_cluster, now->threads * now->cluster_size);
}
INLINE char *shared_memory()
{
    return BLOCK.shared;
}
INLINE void let_next_start() {}
INLINE void wait_for_previous() {}

/* Each lane gives something, and `read` sees what the whole warp gave. */
template <class Given, class F> INLINE void exchange(const Given &given, F read)
{
    __builtin_memcpy(BLOCK.exchanged[now->thread], &given, sizeof given);
    __syncwarp();
    read([](int lane) { return *(const Given *)BLOCK.exchanged[now->thread / 32 * 32 + lane]; });
    __syncwarp();
}

INLINE float from_lane_xor(float x, int mask)
{
    exchange(x, [&](auto of) { x = of(now->thread % 32 ^ mask); });
    return x;
}

INLINE float from_half(unsigned short bits)
{
    return __builtin_bit_cast(_Float16, bits);
}
INLINE unsigned short to_half(float x)
{
    return __builtin_bit_cast(unsigned short, (_Float16)x);
}

INLINE unsigned short to_brain(float x)
{
    unsigned bits = __builtin_bit_cast(unsigned, x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <bool brain> INLINE float from_16_bits(unsigned short bits)
{
    return brain ? __int_as_float(bits << 16) : from_half(bits);
}

template <bool brain> INLINE unsigned to_pair(float low, float high)
{
    return brain ? to_brain(low) | to_brain(high) << 16 : to_half(low) | to_half(high) << 16;
}

INLINE float from_e4m3(unsigned char bits)
{
    return (bits & 127) == 127 ? __builtin_nanf("")
                               : from_half((bits & 128) << 8 | (bits & 127) << 7) * 256;
}

template <bool e5m2> INLINE unsigned char to_float8(float x)
{
    auto value = [](int bits) { return e5m2 ? from_half(bits << 8) : from_e4m3(bits); };
    int bits = 0;
    for (float middle; bits < (e5m2 ? 123 : 126); bits++)
        if (fabsf(x) < (middle = (value(bits) + value(bits + 1)) / 2) ||
            (fabsf(x) == middle && bits % 2 == 0))
            break;
    return x != x ? 127 : bits | (__builtin_signbit(x) ? 128 : 0);
}

INLINE float larger(float a, float b)
{
    return a != a || a > b ? a : b;
}
INLINE float smaller(float a, float b)
{
    return a != a || a < b ? a : b;
}
INLINE float quick_exp2(float x)
{
    return exp2f(x);
}
INLINE float quick_reciprocal(float x)
{
    return 1 / x;
}

struct alignas(16) sixteen_bytes {
    unsigned short at[8];
};

INLINE void copy_start(void *to, const void *from, bool present)
{
    *(sixteen_bytes *)to = present ? *(const sixteen_bytes *)from : sixteen_bytes{};
}

INLINE void copies_commit() {}
template <int left> INLINE void copies_wait() {}

template <bool transposed> INLINE void load_matrices(unsigned (&out)[4], const void *row)
{
    int line = now->thread % 32 / 4, pair = now->thread % 4 * 2;
    exchange((const sixteen_bytes *)row, [&](auto of) {
        for (int m = 0; m < 4; m++)
            out[m] = transposed ? of(m * 8 + pair)->at[line] | of(m * 8 + pair + 1)->at[line] << 16
                                : of(m * 8 + line)->at[pair] | of(m * 8 + line)->at[pair + 1] << 16;
    });
}

template <bool brain>
INLINE void warp_product(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1)
{
    struct fragments {
        unsigned at[6];
    };
    exchange(fragments{a[0], a[1], a[2], a[3], b0, b1}, [&](auto of) {
        for (int i = 0; i < 4; i++)
            for (int k = 0; k < 16; k++)
                sums[i] += from_16_bits<brain>(
                               of(now->thread % 32 / 4 * 4 + k % 8 / 2).at[i / 2 + k / 8 * 2] >>
                               k % 2 * 16) *
                           from_16_bits<brain>(
                               of((now->thread % 4 * 2 + i % 2) * 4 + k % 8 / 2).at[4 + k / 8] >>
                               k % 2 * 16);
    });
}

#ifdef SUM_REGISTERS

struct barrier {
    int bytes;
    unsigned char arrivals, left, parity;
};

INLINE void barrier_init(barrier *b, int arrivals)
{
    *b = {0, (unsigned char)arrivals, (unsigned char)arrivals};
}

INLINE void barrier_count(barrier *b, int arrivals, int bytes)
{
    if (b->left < arrivals)
        __builtin_trap();
    b->left -= arrivals;
    if (!(b->bytes += bytes) && !b->left)
        *b = {0, b->arrivals, b->arrivals, (unsigned char)!b->parity};
}

/* A warp's products are all done before one of its lanes says so. */
INLINE void barrier_arrive(barrier *b)
{
    barrier_count(b, 1, 0);
}
INLINE void barrier_expect(barrier *b, int bytes)
{
    barrier_count(b, 1, bytes);
}
template <int left> INLINE void products_wait()
{
    __syncwarp();
}

INLINE void barrier_wait(barrier *b, int parity)
{
    for (int moved = 1; b->parity == parity; moved = 0)
        now->yield(moved);
}

INLINE void cluster_store(void *place, int rank, const float *four)
{
    __builtin_memcpy(now->cluster[rank].shared + ((char *)place - BLOCK.shared), four, 16);
}

INLINE unsigned short &swizzled(const void *rows, int row, int column)
{
    unsigned at = (const char *)rows - BLOCK.shared + row * 128 + column * 2;
    return *(unsigned short *)(BLOCK.shared + (at ^ (at >> 7 & 7) << 4));
}

/* Null outside the tensor. */
INLINE unsigned short *element(const simulated_map &m, unsigned x, unsigned y, unsigned z,
                               unsigned w)
{
    if (x >= m.dims[0] || y >= m.dims[1] || z >= m.dims[2] || (w && w >= m.dims[3]))
        return nullptr;
    return (unsigned short *)(m.address + y * m.strides[0] + z * m.strides[1] + w * m.strides[2]) +
           x;
}

INLINE void box_load(void *to, const void *map, barrier *b, int x, int y, int z)
{
    const simulated_map &m = *(const simulated_map *)map;
    for (int i = 0; i < m.box[2] * 64; i++) {
        unsigned short *from = element(m, x + i % 64, y, z + i / 64, 0);
        swizzled(to, i / 64, i % 64) = from ? *from : 0;
    }
    barrier_count(b, 0, -128 * m.box[2]);
}

INLINE void taps_load(void *to, const void *map, barrier *b, int channel, int x, int y, int n,
                      int across, int down)
{
    const simulated_map &m = *(const simulated_map *)map;
    for (int row = 0; row < m.box[2]; row++) {
        for (int i = 0; i < 64; i++) {
            unsigned short *from = element(m, channel + i, x + across, y + down, n);
            swizzled(to, row, i) = from ? *from : 0;
        }
        if ((x += m.steps[0]) < (int)m.dims[1] + m.upper[0])
            continue;
        x = m.lower[0];
        if ((y += m.steps[1]) >= (int)m.dims[2] + m.upper[1]) {
            y = m.lower[1];
            n++;
        }
    }
    barrier_count(b, 0, -128 * m.box[2]);
}

INLINE void box_store(const void *from, const void *map, int x, int y, int z)
{
    const simulated_map &m = *(const simulated_map *)map;
    for (int i = 0; i < m.box[2] * 64; i++)
        if (unsigned short *to = element(m, x + i % 64, y, z + i / 64, 0))
            *to = swizzled(from, i / 64, i % 64);
}

INLINE unsigned long long matrix_descriptor(const void *rows)
{
    return ((const char *)rows - BLOCK.shared) >> 4;
}

INLINE void group_product(float *sums, unsigned long long a, unsigned long long b, bool adds)
{
    constexpr bool brain = SUM_SHAPE[sizeof SUM_SHAPE - 5] == 'b';
    int row = now->thread % 128 / 32 * 16 + now->thread % 32 / 4, column = now->thread % 4 * 2;
    for (int i = 0; i < COLUMNS / 2; i++) {
        sums[i] = adds ? sums[i] : 0;
        for (int half = 0; half < 16; half += 8) {
            auto *x = &swizzled(BLOCK.shared + a * 16, row + i / 2 % 2 * 8, half);
            auto *y = &swizzled(BLOCK.shared + b * 16, column + i / 4 * 8 + i % 2, half);
            for (int k = 0; k < 8; k++)
                sums[i] += from_16_bits<brain>(x[k]) * from_16_bits<brain>(y[k]);
        }
    }
}

INLINE void publish_shared() {}
INLINE void map_prefetch(const void *) {}
INLINE void box_prefetch(const void *, int, int, int) {}
INLINE void stores_commit() {}
INLINE void stores_wait() {}
INLINE void products_begin() {}
INLINE void products_commit() {}
INLINE void pin(float &) {}

#endif
