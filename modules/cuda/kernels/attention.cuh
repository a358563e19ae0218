/* Attention on tensor cores, with the scores kept in registers. A warp has 16 queries, and the
 * block goes over the keys 64 at a time with a running softmax. Heads are DEPTH deep, and values
 * WIDTH.
 *
 * The keys of a tile are shuffled in shared memory so that a thread's scores are those of 16
 * neighbouring keys. It then reads a mask in whole vectors. */
#include "values.cuh"

constexpr bool BRAIN = same<T, bf16>;
/* Rows are padded by 16 bytes, which spreads eight of them over all the banks. */
enum {
    KEYS = 64,
    QUERIES = THREADS / 2,
    STEPS = (DEPTH + 15) / 16,
    VALUE_STEPS = (WIDTH + 15) / 16,
    PITCH = (STEPS > VALUE_STEPS ? STEPS : VALUE_STEPS) * 16 + 8,
};

template <int rows, int length, bool shuffled>
INLINE void fetch(T *to, const T *from, i64 stride, int present)
{
    constexpr int pieces = (length + 15) / 16 * 2;
    unrolled_for (int first = 0; first < rows * pieces; first += THREADS) {
        int i = first + threadIdx.x, row = i / pieces, at = i % pieces * 8;
        int place = shuffled ? row % 16 / 2 * 8 + row / 16 * 2 + row % 2 : row;
        bool inside = row < present && at < length;
        if (rows * pieces % THREADS == 0 || row < rows)
            copy_start(to + place * PITCH + at, inside ? from + row * stride + at : from, inside);
    }
}

/* What a program reads beside the scores, for a thread's two queries and 16 keys. */
template <class Other, int lying> struct beside {
    const Other *rows[2];
    lanes<Other, 8> values[2][2];

    INLINE beside(const attention_arguments &p, const matrices &all, u32 head, int query)
    {
        const Other *first = matrix_at<Other, AXES>(all, p.batch_dims, head);
        unrolled_for (int half = 0; half < 2; half++)
            rows[half] = first + smaller(query + 8 * half, p.queries - 1) * all.row;
    }

    /* Keys past the end read some other one's. */
    INLINE void fetch(int key, int keys, i64 stride)
    {
        unrolled_for (int i = 0; i < 4; i++) {
            int first = key + i % 2 * 8;
            if constexpr (lying == SCATTERED)
                unrolled_for (int lane = 0; lane < 8; lane++)
                    values[i / 2][i % 2].at[lane] =
                        rows[i / 2][smaller(first + lane, keys - 1) * stride];
            else
                values[i / 2][i % 2] = load<Other, 8, lying>(
                    rows[i / 2] + (lying == ADJACENT ? smaller(first, keys - 8) : 0));
        }
    }
};

#define DECLARE(n, type, lying) beside<type, lying> other##n(p, p.others[n], head, query);
#define FETCH(n, type, lying) other##n.fetch(key, p.keys, p.others[n].column);
#define NAME_LANE(n, type, lying) auto v##n = widen(other##n.values[half][k / 8].at[k % 8]);

INLINE float of_quad(float x, bool largest)
{
    unrolled_for (int mask = 1; mask < 4; mask *= 2)
        x = largest ? fmaxf(x, from_lane_xor(x, mask)) : x + from_lane_xor(x, mask);
    return x;
}

KERNEL(THREADS, attention_arguments)
{
    u32 blocks = (p.queries + QUERIES - 1) / QUERIES, head = blockIdx.x / blocks;
    int first = blockIdx.x % blocks * QUERIES, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int query = first + warp * 16 + lane / 4;
    const T *keys = matrix_at<T, AXES>(p.key, p.batch_dims, head);
    const T *values = matrix_at<T, AXES>(p.value, p.batch_dims, head);
    T *queries = (T *)shared_memory(), *own = queries + warp * 16 * PITCH;
    T *tiles = queries + QUERIES * PITCH;
    float sums[VALUE_STEPS * 2][4] = {}, peaks[] = {-ENDLESS, -ENDLESS}, totals[2] = {};
    unsigned of_query[STEPS][4], b[4];
    auto fetch_tile = [&](int start) {
        T *tile = tiles + start / KEYS % 2 * 2 * KEYS * PITCH;
        if (start < p.keys) {
            fetch<KEYS, DEPTH, true>(tile, keys + start * p.key.row, p.key.row, p.keys - start);
            fetch<KEYS, WIDTH, true>(tile + KEYS * PITCH, values + start * p.value.row, p.value.row,
                                     p.keys - start);
        }
        copies_commit();
    };
    INPUTS(DECLARE)
    let_next_start();
    wait_for_previous();
    fetch<QUERIES, DEPTH, false>(
        queries, matrix_at<T, AXES>(p.query, p.batch_dims, head) + first * p.query.row, p.query.row,
        p.queries - first);
    fetch_tile(0);

    for (int start = 0; start < p.keys; start += KEYS) {
        const T *tile = tiles + start / KEYS % 2 * 2 * KEYS * PITCH;
        int key = start + lane % 4 * 16;
        float scores[KEYS / 8][4] = {};
        if (start)
            __syncthreads();
        fetch_tile(start + KEYS);
        INPUTS(FETCH)
        copies_wait<1>();
        __syncthreads();
        unrolled_for (int step = 0; step < STEPS; step++) {
            if (!start)
                load_matrices<false>(of_query[step],
                                     own + lane % 16 * PITCH + step * 16 + lane / 16 * 8);
            unrolled_for (int j = 0; j < KEYS / 8; j += 2) {
                load_matrices<false>(b, tile + (j * 8 + lane / 16 * 8 + lane % 8) * PITCH +
                                            step * 16 + lane / 8 % 2 * 8);
                warp_product<BRAIN>(scores[j], of_query[step], b[0], b[1]);
                warp_product<BRAIN>(scores[j + 1], of_query[step], b[2], b[3]);
            }
        }

        unrolled_for (int half = 0; half < 2; half++) {
            float peak = peaks[half];
            unrolled_for (int k = 0; k < 16; k++) {
                float &score = scores[k / 2][half * 2 + k % 2], v0 = score;
                INPUTS(NAME_LANE)
                PROGRAM
                score = WHOLE_TILES || key + k < p.keys ? rounded<SCORE>(result) : -ENDLESS;
                peak = fmaxf(peak, score);
            }
            peak = of_quad(peak, true);
            /* While all is masked there is nothing to shift by. */
            float shift = peak == -ENDLESS ? 0 : peak;
            float fading = quick_exp2((peaks[half] - shift) * 1.44269504f);
            peaks[half] = peak;
            totals[half] *= fading;
            unrolled_for (int k = 0; k < 16; k++) {
                float &score = scores[k / 2][half * 2 + k % 2];
                totals[half] += score = quick_exp2((score - shift) * 1.44269504f);
            }
            unrolled_for (int i = 0; i < VALUE_STEPS * 4; i++)
                sums[i / 2][half * 2 + i % 2] *= fading;
        }

        unrolled_for (int j = 0; j < KEYS / 8; j += 2) {
            unsigned weights[4];
            unrolled_for (int i = 0; i < 4; i++)
                weights[i] =
                    to_pair<BRAIN>(scores[j + i / 2][i % 2 * 2], scores[j + i / 2][i % 2 * 2 + 1]);
            unrolled_for (int step = 0; step < VALUE_STEPS; step++) {
                load_matrices<true>(b, tile + (KEYS + j * 8 + lane % 16) * PITCH + step * 16 +
                                           lane / 16 * 8);
                warp_product<BRAIN>(sums[step * 2], weights, b[0], b[1]);
                warp_product<BRAIN>(sums[step * 2 + 1], weights, b[2], b[3]);
            }
        }
    }

    /* By way of the warp's queries, so that the output is written in whole vectors. */
    unrolled_for (int half = 0; half < 2; half++) {
        float scale = 1 / of_quad(totals[half], false);
        unrolled_for (int j = 0; j < WIDTH / 8; j++)
            *(unsigned *)(own + (half * 8 + lane / 4) * PITCH + j * 8 + lane % 4 * 2) =
                to_pair<BRAIN>(sums[j][half * 2] * scale, sums[j][half * 2 + 1] * scale);
    }
    __syncwarp();
    T *output = matrix_at<T, AXES>(p.output, p.batch_dims, head);
    for (int i = lane; i < 2 * WIDTH; i += 32) {
        int row = i / (WIDTH / 8), at = i % (WIDTH / 8) * 8, place = first + warp * 16 + row;
        if (place < p.queries)
            store<ADJACENT>(output + place * p.output.row + at,
                            load<T, 8, ADJACENT>(own + row * PITCH + at));
    }
}
