/* Every instruction that C++ cannot say. The other kernels have no assembly, so that the tests can
 * run them on a CPU with another file in this one's place. */
#pragma once

#define INLINE __device__ __forceinline__
#define KERNEL(threads, type) \
    extern "C" __global__ void __launch_bounds__(threads, 1) NAME(const __grid_constant__ type p)

INLINE char *shared_memory()
{
    extern __shared__ __align__(1024) char dynamic_shared[];
    return dynamic_shared;
}

INLINE unsigned shared_address(const void *pointer)
{
    return (unsigned)__cvta_generic_to_shared(pointer);
}

/* The next kernel may start at once, and load its weights while this one runs. */
INLINE void let_next_start()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Before this, a kernel may touch nothing but constants. Every block must call it, or the next
 * kernel could overtake the one before this. */
INLINE void wait_for_previous()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE float from_half(unsigned short bits)
{
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE unsigned short to_half(float x)
{
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

INLINE unsigned short to_brain(float x)
{
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

template <bool brain> INLINE unsigned to_pair(float low, float high)
{
    unsigned bits;
    if constexpr (brain)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

INLINE float from_e4m3(unsigned char bits)
{
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)bits));
    return from_half((unsigned short)pair);
}

/* It saturates. */
template <bool e5m2> INLINE unsigned char to_float8(float x)
{
    unsigned short pair;
    if constexpr (e5m2)
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    else
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    return (unsigned char)pair;
}

/* These two pass a NaN on. */
INLINE float larger(float a, float b)
{
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float smaller(float a, float b)
{
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

/* These two are off by a unit or two in float32's last place. */
INLINE float quick_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float quick_reciprocal(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float from_lane_xor(float x, int mask)
{
    return __shfl_xor_sync(~0u, x, mask);
}

/* 16 bytes to shared memory, or zeros, in the background. */
INLINE void copy_start(void *to, const void *from, bool present)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? 16 : 0)
                 : "memory");
}

INLINE void copies_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int left> INLINE void copies_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(left) : "memory");
}

/* Four 8 by 8 matrices, of which each lane names one row. */
template <bool transposed> INLINE void load_matrices(unsigned (&out)[4], const void *row)
{
    if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
}

#define WARP_PRODUCT(type) \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 " \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* Adds the product of 16 by 16 and 16 by 8. */
template <bool brain>
INLINE void warp_product(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1)
{
    if constexpr (brain)
        WARP_PRODUCT("bf16");
    else
        WARP_PRODUCT("f16");
}

/* The rest is Hopper's, for tiles.cuh. */
#ifdef SUM_REGISTERS

typedef unsigned long long barrier;

INLINE void barrier_init(barrier *b, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(b)), "r"(arrivals)
                 : "memory");
}

INLINE void barrier_arrive(barrier *b)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(b)) : "memory");
}

/* Arrives, and keeps the phase open until so many bytes have come too. */
INLINE void barrier_expect(barrier *b, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(b)),
                 "r"(bytes)
                 : "memory");
}

/* Until the phase of that parity is over. */
INLINE void barrier_wait(barrier *b, int parity)
{
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(shared_address(b)),
                 "r"(parity)
                 : "memory");
}

/* Shows this thread's writes to shared memory to the copy engine. */
INLINE void publish_shared()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* For the 128 threads of one warpgroup. */
INLINE void group_sync(int group)
{
    asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory");
}

INLINE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

/* To the same place in another block of the cluster. */
INLINE void cluster_store(void *place, int rank, const float *four)
{
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
                 "st.shared::cluster.v4.f32 [there], {%2,%3,%4,%5}; }" ::"r"(shared_address(place)),
                 "r"(rank), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
                 : "memory");
}

INLINE void map_prefetch(const void *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

INLINE void box_load(void *to, const void *map, barrier *b, int x, int y, int z)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3,%4,%5}], [%2];" ::"r"(shared_address(to)),
                 "l"(map), "r"(shared_address(b)), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

/* Into the second-level cache. */
INLINE void box_prefetch(const void *map, int x, int y, int z)
{
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(map), "r"(x),
                 "r"(y), "r"(z)
                 : "memory");
}

/* One tap of consecutive windows, from the one whose corner is at (x, y) of image n. */
INLINE void taps_load(void *to, const void *map, barrier *b, int channel, int x, int y, int n,
                      int across, int down)
{
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(shared_address(to)),
        "l"(map), "r"(shared_address(b)), "r"(channel), "r"(x), "r"(y), "r"(n),
        "h"((unsigned short)across), "h"((unsigned short)down)
        : "memory");
}

INLINE void box_store(const void *from, const void *map, int x, int y, int z)
{
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2,%3,%4}], [%0];" ::"r"(
            shared_address(from)),
        "l"(map), "r"(x), "r"(y), "r"(z)
        : "memory");
}

INLINE void stores_commit()
{
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Until they have read their shared memory. */
INLINE void stores_wait()
{
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/* Rows of 128 swizzled bytes, with 1024 from one group of eight to the next. */
INLINE unsigned long long matrix_descriptor(const void *rows)
{
    return (shared_address(rows) & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

INLINE void products_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/* 64 rows by COLUMNS by 16, in the background. The host spells out the sums' registers. */
INLINE void group_product(float *sums, unsigned long long a, unsigned long long b, bool adds)
{
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " SUM_ADDS ", 0;\n"
                 "wgmma.mma_async.sync.aligned." SUM_SHAPE " {" SUM_REGISTERS "}, " SUM_FACTORS
                 ", adds, 1, 1, 0, 0; }"
                 : SUM_OPERANDS
                 : "l"(a), "l"(b), "r"((int)adds));
}

INLINE void products_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int left> INLINE void products_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(left) : "memory");
}

/* Keeps the compiler from reading a sum before the wait for it. */
INLINE void pin(float &sum)
{
    asm volatile("" : "+f"(sum)::"memory");
}

#endif
