/* Each thread moves one piece of BYTES bytes, which is the unit of `inner` too. */
#include "values.cuh"

KERNEL(THREADS, gather_arguments)
{
    typedef lanes<u8, BYTES> piece;
    i64 at = (i64)blockIdx.x * THREADS + threadIdx.x, row = at / p.inner;
    let_next_start();
    wait_for_previous();
    if (at >= p.count)
        return;
    i64 index = ((const INDEX *)p.indices)[row % p.index_count];
    if (index < -p.length || index >= p.length) {
        *p.fault = {p.culprit, index, p.length};
        index = 0;
    }
    index += index < 0 ? p.length : 0;
    ((piece *)p.output)[at] =
        ((const piece *)p.input)[(row / p.index_count * p.length + index) * p.inner + at % p.inner];
}
