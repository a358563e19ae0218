/* A thread writes 8 channels of one folded pixel. Channels past the block's, and the padding, are
 * zero. */
#include "values.cuh"

KERNEL(THREADS, fold_arguments)
{
    u32 piece = blockIdx.x * THREADS + threadIdx.x, pixel = piece / (CHANNELS / 8);
    int first = piece % (CHANNELS / 8) * 8;
    int x = pixel % p.width * ACROSS - p.padding[1];
    int y = pixel / p.width % p.height * DOWN - p.padding[0];
    const T *input = (const T *)p.input.data + pixel / p.width / p.height * p.input.strides[0];
    lanes<T, 8> values;
    let_next_start();
    wait_for_previous();
    if (piece >= p.count)
        return;
    unrolled_for (int lane = 0; lane < 8; lane++) {
        int within = (first + lane) / DEPTH, c = (first + lane) % DEPTH;
        u32 h = y + within / ACROSS, w = x + within % ACROSS;
        values.at[lane] =
            within < ACROSS * DOWN && h < p.input.dims[3] && w < p.input.dims[4]
                ? input[c * p.input.strides[1] + h * p.input.strides[3] + w * p.input.strides[4]]
                : T{};
    }
    ((lanes<T, 8> *)p.output)[piece] = values;
}
