/* Matrix products and convolutions on Hopper's tensor cores.
 *
 * One warp has the copy engine fill a ring of stages, each 64 channels of a tile's rows and of its
 * COLUMNS. A team of GROUPS warpgroups multiplies them, with SLABS times 64 rows for each group.
 *
 * With SPLIT, a cluster shares one tile's depth, which keeps the card busy on a small layer. Else
 * a block stays for many tiles, and two TEAMS take turns: one multiplies while the other finishes
 * its tile. */
#include "values.cuh"

constexpr bool BRAIN = same<T, bf16>;
enum {
    GROUP_ROWS = 64 * SLABS,
    ROWS = GROUP_ROWS * GROUPS,
    WORKERS = 128 * GROUPS * TEAMS,
    PIECES = COLUMNS / 8, /* A thread has two columns in two rows of each. */
    STAGE_BYTES = (ROWS + COLUMNS) * 128,
    ROOM_BYTES = ROWS * COLUMNS * (SPLIT ? 4 : 2 * TEAMS),
    MOST_STAGES = 12,
};

struct control {
    barrier full[MOST_STAGES], empty[MOST_STAGES], turns[2], residuals[2];
    lanes<float, 4> terms[GROUPS * TEAMS][COLUMNS / 2]; /* Two scales, and then two biases. */
};

/* Shared memory holds the room for results, the stages, and then the rest. */
struct ring {
    char *stages;
    control *c;
    int count, stage, parity;

    INLINE char *source() const
    {
        return stages + stage * STAGE_BYTES;
    }

    INLINE char *weights() const
    {
        return source() + ROWS * 128;
    }

    INLINE void advance()
    {
        if (++stage == count) {
            stage = 0;
            parity ^= 1;
        }
    }

    INLINE void skip(int steps)
    {
        parity ^= (stage + steps) / count & 1;
        stage = (stage + steps) % count;
    }
};

struct job {
    int first_tile, tiles, stride, across; /* The last counts tiles. */
    int first_step, steps, rank;
};

/* Counts off the channels and taps of a window. */
struct cursor {
    int channel, tap, across, down;

    INLINE cursor(const tile_arguments &p, int step)
        : channel(step % p.steps_a_tap * 64), tap(step / p.steps_a_tap),
          across(tap % p.window_width), down(tap / p.window_width)
    {
    }

    INLINE void advance(const tile_arguments &p)
    {
        if ((channel += 64) < p.steps_a_tap * 64)
            return;
        channel = 0;
        tap++;
        if (++across == p.window_width) {
            across = 0;
            down++;
        }
    }
};

INLINE void produce(const tile_arguments &p, const job &j, ring r)
{
    /* The first tile's weights are on their way before the last kernel has ended. */
    int early = smaller(j.steps, r.count), first_column = j.first_tile % j.across * COLUMNS;
    const cursor start(p, j.first_step);
    cursor at = start;
    map_prefetch(&p.source);
    for (int step = 0; step < (SPLIT ? j.steps : early); step++, at.advance(p)) {
        if (step < early) {
            barrier_expect(&r.c->full[step], STAGE_BYTES);
            box_load(r.weights() + step * STAGE_BYTES, &p.weights, &r.c->full[step], at.channel,
                     at.tap, first_column);
        } else {
            box_prefetch(&p.weights, at.channel, at.tap, first_column);
        }
    }
    for (int tile = j.first_tile; tile < j.tiles; tile += j.stride) {
        int row = tile / j.across * ROWS, column = tile % j.across * COLUMNS;
        int line = row / p.output_width, n = line / p.output_height;
        int x = row % p.output_width * p.strides[0] - p.padding[0];
        int y = line % p.output_height * p.strides[1] - p.padding[1];
        if (early)
            wait_for_previous();
        at = start;
        for (int step = 0; step < j.steps; step++, at.advance(p), r.advance()) {
            barrier *full = &r.c->full[r.stage];
            if (step >= early) {
                barrier_wait(&r.c->empty[r.stage], r.parity ^ 1);
                barrier_expect(full, STAGE_BYTES);
                box_load(r.weights(), &p.weights, full, at.channel, at.tap, column);
            }
            if (p.windowed)
                taps_load(r.source(), &p.source, full, at.channel, x, y, n,
                          at.across * p.dilations[0], at.down * p.dilations[1]);
            else
                box_load(r.source(), &p.source, full, at.channel, 0, row);
        }
        early = 0;
    }
}

typedef float tile_sums[SLABS][PIECES * 4];

/* `next` is told once the last products are under way. It may be null. */
INLINE void multiply(ring &r, int steps, int member, barrier *next, tile_sums &sums)
{
    bool signals = threadIdx.x % 32 == 0;
    barrier *used = nullptr;
    for (int step = 0; step < steps; step++, r.advance()) {
        u64 a = matrix_descriptor(r.source() + member * GROUP_ROWS * 128);
        u64 b = matrix_descriptor(r.weights());
        barrier_wait(&r.c->full[r.stage], r.parity);
        products_begin();
        /* A descriptor counts in 16 bytes. */
        unrolled_for (int i = 0; i < 4 * SLABS; i++)
            group_product(sums[i % SLABS], a + i % SLABS * 512 + i / SLABS * 2, b + i / SLABS * 2,
                          step || i >= SLABS);
        products_commit();
        products_wait<1>();
        if (step && signals)
            barrier_arrive(used);
        used = &r.c->empty[r.stage];
    }
    if (next && signals)
        barrier_arrive(next);
    products_wait<0>();
    if (signals)
        barrier_arrive(used);
    unrolled_for (int i = 0; i < SLABS * PIECES * 4; i++)
        pin(sums[i / (PIECES * 4)][i % (PIECES * 4)]);
}

INLINE lanes<float, 4> terms_at(const tile_arguments &p, int column)
{
    lanes<float, 4> terms = {1, 1, 0, 0};
    unrolled_for (int i = 0; i < 2; i++) {
        if (p.finish.scale && column < p.columns)
            terms.at[i] = p.finish.scale[column + i];
        if (p.finish.bias && column < p.columns)
            terms.at[2 + i] = p.finish.bias[column + i];
    }
    return terms;
}

INLINE u32 finish_pair(const float *sums, const lanes<float, 4> &terms, u32 residual)
{
    float x[2];
    unrolled_for (int i = 0; i < 2; i++) {
        x[i] = sums[i] * terms.at[i] + terms.at[2 + i];
        if constexpr (RESIDUAL)
            x[i] += widen(T{(u16)(residual >> 16 * i)});
    }
    return to_pair<BRAIN>(ACTIVATION(x[0]), ACTIVATION(x[1]));
}

#if SPLIT

/* Each block of the cluster finishes some of the pieces, from partial sums that the others put into
 * its room. They are added in one order, so that runs agree. */
INLINE void consume(const tile_arguments &p, const job &j, ring r)
{
    int thread = threadIdx.x, owned = PIECES / p.split;
    int row = j.first_tile / j.across * ROWS + thread / 32 * 16 + thread % 32 / 4;
    int first = j.first_tile % j.across * COLUMNS;
    int column = first + j.rank * owned * 8 + thread % 4 * 2;
    auto *inbox = (lanes<float, 4> *)shared_memory() + thread;
    i64 offset = ((i64)row * p.columns + column) / 2;
    u32 residuals[PIECES][2] = {};
    tile_sums sums;
    auto is_mine = [&](int piece, int half) {
        return piece < owned && row + half * 8 < p.rows && column + piece * 8 < p.columns;
    };
    if (thread < COLUMNS / 2)
        r.c->terms[0][thread] = terms_at(p, first + thread * 2);
    wait_for_previous();
    unrolled_for (int i = 0; i < 2 * PIECES; i++)
        if (RESIDUAL && is_mine(i / 2, i % 2))
            residuals[i / 2][i % 2] =
                ((const u32 *)p.finish.residual)[offset + i % 2 * 4 * p.columns + i / 2 * 4];
    multiply(r, j.steps, thread / 128, nullptr, sums);
    int shift = __ffs(owned) - 1;
    unrolled_for (int piece = 0; piece < PIECES; piece++)
        cluster_store(inbox + (j.rank * owned + (piece & (owned - 1))) * WORKERS, piece >> shift,
                      &sums[0][piece * 4]);
    cluster_sync();
    unrolled_for (int piece = 0; piece < PIECES; piece++) {
        if (piece >= owned)
            break;
        lanes<float, 4> total = inbox[piece * WORKERS];
        lanes<float, 4> terms = r.c->terms[0][(j.rank * owned + piece) * 4 + thread % 4];
        for (int rank = 1; rank < p.split; rank++) {
            lanes<float, 4> part = inbox[(rank * owned + piece) * WORKERS];
            unrolled_for (int i = 0; i < 4; i++)
                total.at[i] += part.at[i];
        }
        unrolled_for (int half = 0; half < 2; half++)
            if (is_mine(piece, half))
                ((u32 *)p.result)[offset + half * 4 * p.columns + piece * 4] =
                    finish_pair(total.at + half * 2, terms, residuals[piece][half]);
    }
}

#else

/* A group's room holds its rows in chunks of 64 columns, swizzled as the copy engine has them. The
 * residual is loaded into it, and replaced by the result. */
INLINE void consume(const tile_arguments &p, const job &j, ring r)
{
    constexpr int CHUNK_BYTES = GROUP_ROWS * 128;
    int group = threadIdx.x / 128, thread = threadIdx.x % 128, team = group / GROUPS;
    char *room = shared_memory() + group * GROUP_ROWS * COLUMNS * 2;
    char *line = room + (thread / 32 * 16 + thread % 32 / 4) * 128 + thread % 4 * 4;
    r.skip(team * j.steps);
    wait_for_previous();
    for (int tile = j.first_tile + team * j.stride, round = 0; tile < j.tiles;
         tile += TEAMS * j.stride, round++) {
        int row = tile / j.across * ROWS + group % GROUPS * GROUP_ROWS;
        int column = tile % j.across * COLUMNS;
        lanes<float, 4> own_terms = terms_at(p, column + smaller(thread * 2, COLUMNS - 2));
        tile_sums sums;
        if (RESIDUAL && thread == 0) {
            stores_wait();
            barrier_expect(&r.c->residuals[group], GROUP_ROWS * COLUMNS * 2);
            for (int chunk = 0; chunk < COLUMNS / 64; chunk++)
                box_load(room + chunk * CHUNK_BYTES, &p.residual, &r.c->residuals[group],
                         column + chunk * 64, 0, row);
        }
        /* A barrier tells only this phase from the next, so a team must not look further ahead. */
        if (TEAMS > 1)
            barrier_wait(&r.c->turns[team], (round & 1) ^ !team);
        multiply(r, j.steps, group % GROUPS, TEAMS > 1 ? &r.c->turns[!team] : nullptr, sums);
        if (TEAMS > 1)
            r.skip(j.steps);

        if (thread < COLUMNS / 2)
            r.c->terms[group][thread] = own_terms;
        if (thread == 0)
            stores_wait();
        group_sync(group);
        if (RESIDUAL)
            barrier_wait(&r.c->residuals[group], round & 1);
        unrolled_for (int piece = 0; piece < PIECES; piece++) {
            lanes<float, 4> terms = r.c->terms[group][piece * 4 + thread % 4];
            char *place = line + piece / 8 * CHUNK_BYTES + (piece % 8 ^ thread % 32 / 4) * 16;
            unrolled_for (int i = 0; i < 2 * SLABS; i++) {
                u32 *pair = (u32 *)(place + (i / 2 * 64 + i % 2 * 8) * 128);
                *pair =
                    finish_pair(&sums[i / 2][piece * 4 + i % 2 * 2], terms, RESIDUAL ? *pair : 0);
            }
        }
        publish_shared();
        group_sync(group);
        if (thread == 0) {
            for (int chunk = 0; chunk < COLUMNS / 64; chunk++)
                box_store(room + chunk * CHUNK_BYTES, &p.output, column + chunk * 64, 0, row);
            stores_commit();
        }
    }
    if (thread == 0)
        stores_wait();
}

#endif

KERNEL(THREADS, tile_arguments)
{
    char *stages = shared_memory() + ROOM_BYTES;
    ring r = {stages, (control *)(stages + p.stages * STAGE_BYTES), p.stages};
    int across = (p.columns + COLUMNS - 1) / COLUMNS, split = SPLIT ? p.split : 1;
    int rank = blockIdx.x % split, first_step = p.steps * rank / split;
    job j = {(int)blockIdx.x / split,
             across * ((p.rows + ROWS - 1) / ROWS),
             (int)gridDim.x / split,
             across,
             first_step,
             p.steps * (rank + 1) / split - first_step,
             rank};
    let_next_start();
    if (threadIdx.x == WORKERS) {
        map_prefetch(&p.weights);
        for (int i = 0; i < p.stages; i++) {
            barrier_init(&r.c->full[i], 1);
            barrier_init(&r.c->empty[i], 4 * GROUPS);
        }
        for (int i = 0; i < 2; i++) {
            barrier_init(&r.c->turns[i], 4 * GROUPS);
            barrier_init(&r.c->residuals[i], 1);
        }
        publish_shared();
    }
    /* No block may write to another that has not started. */
    if constexpr (SPLIT)
        cluster_sync();
    else
        __syncthreads();
    if (threadIdx.x < WORKERS) {
        consume(p, j, r);
        return;
    }
    if (threadIdx.x == WORKERS)
        produce(p, j, r);
    if constexpr (SPLIT) {
        __syncwarp();
        cluster_sync();
    }
}
