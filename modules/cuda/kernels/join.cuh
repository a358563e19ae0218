/* Pieces from anywhere become one batch. Each has as many blocks, which stride over it. With COPIES
 * they are moved as bytes, and else converted from FROM to TO. */
#include "values.cuh"

template <class T> INLINE void copy(const char *from, char *to, i64 bytes, i64 first, i64 step)
{
#pragma unroll 4
    for (i64 i = first; i < bytes / (i64)sizeof(T); i += step)
        ((T *)to)[i] = ((const T *)from)[i];
}

KERNEL(THREADS, join_arguments)
{
    int piece = blockIdx.x / p.blocks_each;
    i64 first = (i64)(blockIdx.x % p.blocks_each) * THREADS + threadIdx.x;
    i64 step = (i64)p.blocks_each * THREADS, count = p.starts[piece + 1] - p.starts[piece];
    wait_for_previous();
#if COPIES
    const char *from = p.pieces[piece];
    char *to = p.output + p.starts[piece];
    u64 skew = (u64)from | (u64)to | (u64)count;
    if (skew % 16 == 0)
        copy<lanes<u32, 4>>(from, to, count, first, step);
    else if (skew % 4 == 0)
        copy<u32>(from, to, count, first, step);
    else
        copy<u8>(from, to, count, first, step);
#else
    const FROM *from = (const FROM *)p.pieces[piece];
    TO *to = (TO *)p.output + p.starts[piece];
    for (i64 pixel = first; pixel * p.channels < count; pixel += step) {
        i64 at = p.channels == 1 ? pixel : pixel + pixel / p.pixels * p.pixels * (p.channels - 1);
        for (int c = 0; c < p.channels; c++)
            to[at + c * p.pixels] = narrow<TO>((float)from[pixel * p.channels + c]);
    }
#endif
}
