/* Matrix products of any types, strides and batch, without tensor cores. A block has 64 by 64 of
 * the output and a thread 4 by 4. Sums are of type V. */
#include "values.cuh"

enum { SIDE = 64, STEP = 16, PITCH = SIDE + 4 };

/* Fills [STEP][PITCH] from SIDE lines. Neighbouring threads go the way that the elements lie. */
template <class Stored>
INLINE void stage(V *to, const Stored *from, i64 across, int lines, i64 along, int depth, int zero)
{
    unrolled_for (int turn = 0; turn < SIDE * STEP / THREADS; turn++) {
        int i = turn * THREADS + threadIdx.x;
        int line = along == 1 ? i / STEP : i % SIDE, k = along == 1 ? i % STEP : i / SIDE;
        to[k * PITCH + line] =
            line < lines && k < depth ? (V)widen(from[line * across + k * along]) - zero : 0;
    }
}

KERNEL(THREADS, product_arguments)
{
    u32 across = (p.columns + SIDE - 1) / SIDE, down = (p.rows + SIDE - 1) / SIDE;
    u32 batch = blockIdx.x / across / down;
    int column = blockIdx.x % across * SIDE, row = blockIdx.x / across % down * SIDE;
    int x = threadIdx.x % 16 * 4, y = threadIdx.x / 16 * 4;
    const T *a = matrix_at<T, AXES>(p.a, p.batch_dims, batch) + row * p.a.row;
    const WEIGHT *b = matrix_at<WEIGHT, AXES>(p.b, p.batch_dims, batch) + column * p.b.column;
    OUTPUT *output = matrix_at<OUTPUT, AXES>(p.output, p.batch_dims, batch);
    V *of_a = (V *)shared_memory(), *of_b = of_a + STEP * PITCH, sums[4][4] = {};
    let_next_start();
    wait_for_previous();
    for (int done = 0; done < p.depth; done += STEP) {
        stage(of_a, a + done * p.a.column, p.a.row, p.rows - row, p.a.column, p.depth - done,
              p.finish.zero_point);
        stage(of_b, b + done * p.b.row, p.b.column, p.columns - column, p.b.row, p.depth - done, 0);
        __syncthreads();
        unrolled_for (int k = 0; k < STEP; k++) {
            auto left = load<V, 4, ADJACENT>(of_a + k * PITCH + y);
            auto right = load<V, 4, ADJACENT>(of_b + k * PITCH + x);
            unrolled_for (int i = 0; i < 16; i++)
                sums[i / 4][i % 4] += left.at[i / 4] * right.at[i % 4];
        }
        __syncthreads();
    }
    unrolled_for (int i = 0; i < 16; i++) {
        int r = row + y + i / 4, c = column + x + i % 4;
        OUTPUT *to = output + r * p.output.row + c * p.output.column;
        if (r < p.rows && c < p.columns)
            *to = finished<OUTPUT>(p.finish, (float)sums[i / 4][i % 4], c,
                                   to - (OUTPUT *)p.output.data);
    }
}
