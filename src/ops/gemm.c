#include "ops/gemm.h"

#include "base/cpu.h"
#include "base/parallel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    /* A tile of sums fills the registers of AVX2. */
    TILE_ROWS = 6,
    TILE_COLUMNS = 8,
    /* A task's part of A stays in the second cache, and a strip of B in the first. */
    BLOCK_ROWS = 44 * TILE_ROWS,
    BLOCK_COLUMNS = 32 * TILE_COLUMNS,
    BLOCK_DEPTH = 192,
    LONGEST_LINE = BLOCK_ROWS,
};

typedef double tile[TILE_ROWS][TILE_COLUMNS];
typedef void tile_kernel(size_t depth, const double *a, const double *b, tile out);

static void multiply_portably(size_t depth, const double *a, const double *b, tile out)
{
    tile sums = {0};
    for (size_t k = 0; k < depth; k++, a += TILE_ROWS, b += TILE_COLUMNS)
        for (int i = 0; i < TILE_ROWS; i++)
            for (int j = 0; j < TILE_COLUMNS; j++)
                sums[i][j] += a[i] * b[j];
    memcpy(out, sums, sizeof sums);
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static void multiply_with_avx2(size_t depth, const double *a,
                                                                   const double *b, tile out)
{
    __m256d left[TILE_ROWS], right[TILE_ROWS];
    for (int i = 0; i < TILE_ROWS; i++)
        left[i] = right[i] = _mm256_setzero_pd();
    for (size_t k = 0; k < depth; k++, a += TILE_ROWS, b += TILE_COLUMNS) {
        __m256d first = _mm256_loadu_pd(b), second = _mm256_loadu_pd(b + 4);
        for (int i = 0; i < TILE_ROWS; i++) {
            __m256d factor = _mm256_set1_pd(a[i]);
            left[i] = _mm256_fmadd_pd(factor, first, left[i]);
            right[i] = _mm256_fmadd_pd(factor, second, right[i]);
        }
    }
    for (int i = 0; i < TILE_ROWS; i++) {
        _mm256_storeu_pd(out[i], left[i]);
        _mm256_storeu_pd(out[i] + 4, right[i]);
    }
}
#endif

static void read_line(const matrix *m, size_t batch, size_t row, size_t column, size_t count,
                      double *out)
{
    size_t start = m->start + (m->starts ? (size_t)m->starts[batch] : batch * m->batch_stride);
    if (m->read)
        m->read(m, batch, row, column, count, out);
    else
        value_read(m->value, start + row * m->row_stride + column, count, (op_cell *)out);
}

typedef struct {
    size_t start, count;
} range;

/* Lays `lanes` (rows of A, or columns of B) out in strips of `width`, each a step of the sum at a
 * time. What a last strip lacks stays as it was, and its sums are not used. */
static inline void pack(const matrix *m, bool lanes_are_rows, size_t batch, range lanes,
                        range depth, size_t width, double *out)
{
    double line[LONGEST_LINE + TILE_COLUMNS] = {0};
    for (size_t lane = 0; lanes_are_rows && lane < lanes.count; lane++) {
        double *strip = out + lane / width * width * depth.count + lane % width;
        read_line(m, batch, lanes.start + lane, depth.start, depth.count, line);
        for (size_t k = 0; k < depth.count; k++)
            strip[k * width] = line[k];
    }
    for (size_t k = 0; !lanes_are_rows && k < depth.count; k++) {
        read_line(m, batch, depth.start + k, lanes.start, lanes.count, line);
        for (size_t lane = 0; lane < lanes.count; lane += width)
            memcpy(out + lane * depth.count + k * width, line + lane, width * sizeof *out);
    }
}

typedef struct {
    const gemm_job *job;
    tile_kernel *kernel;
    size_t block_rows, block_columns, row_blocks, column_blocks;
    double *room;
    size_t room_for_a, room_a_thread;
} plan;

static void multiply_block(const plan *p, const double *a, const double *b, size_t depth,
                           range rows, range columns, double *c)
{
    size_t stride = p->job->columns;
    for (size_t j = 0; j < columns.count; j += TILE_COLUMNS) {
        size_t width = MIN(columns.count - j, TILE_COLUMNS);
        for (size_t i = 0; i < rows.count; i += TILE_ROWS) {
            double *corner = c + (rows.start + i) * stride + columns.start + j;
            size_t height = MIN(rows.count - i, TILE_ROWS);
            tile sums;
            for (size_t row = 0; row < height; row++)
                __builtin_prefetch(corner + row * stride + width - 1);
            p->kernel(depth, a + i * depth, b + j * depth, sums);
            for (size_t row = 0; row < height; row++)
                for (size_t column = 0; column < width; column++)
                    corner[row * stride + column] += sums[row][column];
        }
    }
}

static range block_at(size_t index, size_t size, size_t total)
{
    return (range){index * size, MIN(size, total - index * size)};
}

static void run_task(void *context, size_t task, int thread)
{
    const plan *p = context;
    const gemm_job *job = p->job;
    size_t batch = task / (p->row_blocks * p->column_blocks);
    range rows = block_at(task % p->row_blocks, p->block_rows, job->rows);
    range columns =
        block_at(task / p->row_blocks % p->column_blocks, p->block_columns, job->columns);
    double *a = p->room + (size_t)thread * p->room_a_thread, *b = a + p->room_for_a;
    for (size_t k = 0; k * BLOCK_DEPTH < job->depth; k++) {
        range depth = block_at(k, BLOCK_DEPTH, job->depth);
        pack(&job->a, !job->a.transposed, batch, rows, depth, TILE_ROWS, a);
        pack(&job->b, job->b.transposed, batch, columns, depth, TILE_COLUMNS, b);
        multiply_block(p, a, b, depth.count, rows, columns,
                       job->c + batch * job->rows * job->columns);
    }
}

static size_t parts_in(size_t total, size_t size)
{
    return (total + size - 1) / size;
}

/* Blocks of one size, and enough of them that no thread idles through the last one. */
static void choose_blocks(plan *p, size_t threads)
{
    const gemm_job *job = p->job;
    size_t across = parts_in(job->columns, BLOCK_COLUMNS), down = parts_in(job->rows, BLOCK_ROWS);
    bool worth_sharing = (double)job->rows * (double)job->columns * (double)job->depth > 1e6;
    for (size_t tasks; worth_sharing && (tasks = job->batches * across * down) % threads &&
                       tasks < 4 * threads;) {
        if (job->columns / across >= job->rows / down)
            across++;
        else
            down++;
    }
    p->block_rows = parts_in(parts_in(job->rows, down), TILE_ROWS) * TILE_ROWS;
    p->block_columns = parts_in(parts_in(job->columns, across), TILE_COLUMNS) * TILE_COLUMNS;
    p->row_blocks = parts_in(job->rows, p->block_rows);
    p->column_blocks = parts_in(job->columns, p->block_columns);
}

plumb_error *gemm(const gemm_job *job)
{
    size_t threads = (size_t)parallel_threads(), depth = MIN(job->depth, BLOCK_DEPTH);
    plan p = {job, multiply_portably};
    blob *room;
    if (!job->batches || !job->rows || !job->columns || !depth)
        return NULL;
#ifdef __x86_64__
    p.kernel = cpu_best_level() >= CPU_AVX2 ? multiply_with_avx2 : p.kernel;
#endif
    choose_blocks(&p, threads);
    p.room_for_a = parts_in(p.block_rows * depth, 8) * 8;
    p.room_a_thread = p.room_for_a + p.block_columns * depth;
    TRY(blob_new(threads * p.room_a_thread * sizeof(double) + 64, &room));
    p.room = (double *)(room->data + (-(uintptr_t)room->data & 63));
    parallel_for(job->batches * p.row_blocks * p.column_blocks, run_task, &p);
    blob_free(room);
    return NULL;
}
