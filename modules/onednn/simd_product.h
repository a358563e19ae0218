/* Matrix products, and Winograd's transforms around them. A tile of the result, TILE_ROWS by
 * VECTORS vectors, stays in registers for the whole depth. */
#include "simd_convert.h"
#include "simd_rows.h"

enum { PANEL = LANES * VECTORS };

/* Left to itself, the compiler moves the sums from register to register, and spills some. */
#if LANES > 4
#define ADD_PRODUCT(sum, a, b) \
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define ADD_PAIRS(sum, a, b) \
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" \
                     : "+v"(sum), "=&v"(spare) \
                     : "v"(a), "v"(b))
#else
#define ADD_PAIRS(sum, a, b) __builtin_trap()
#define ADD_PRODUCT(sum, a, b) ((sum) += (a) * (b))
#endif

typedef struct {
    const float *a, *residual, *row_factors;
    float *c;
    const char *ahead; /* Moves through the next panel, `step` bytes at a time. */
    size_t step;
} tile_place;

INLINE void tile_step(const int rows, const bool pairs, vector sums[TILE_ROWS][VECTORS],
                      const float *upper, const float *lower, ptrdiff_t stride, const float *b)
{
    vector across[VECTORS];
    UNROLLED for (ptrdiff_t v = 0; v < VECTORS; v++) across[v] = get(b + v * LANES);
    UNROLLED for (ptrdiff_t r = 0; r < rows; r++)
    {
        vector x = all(r < 3 ? upper[r * stride] : lower[(r - 3) * stride]);
        UNROLLED for (int v = 0; v < VECTORS; v++)
        {
            __attribute__((unused)) vector spare;
            if (pairs)
                ADD_PAIRS(sums[r][v], x, across[v]);
            else
                ADD_PRODUCT(sums[r][v], x, across[v]);
        }
    }
}

/* For the last panel, which may be narrow. */
static void finish_narrow(const panel_product *p, const tile_place *at, int rows, const float *sums,
                          bool rectifies)
{
    const float *bias = p->end ? p->end->bias : NULL;
    for (ptrdiff_t r = 0; r < rows; r++) {
        for (size_t i = 0; i < p->columns; i += LANES) {
            float *c = at->c + r * p->c_stride + i;
            size_t left = p->columns - i;
            vector x = get(sums + r * PANEL + i);
            x = p->adds ? x + get_some(c, left, 0) : x;
            x = at->row_factors ? x * at->row_factors[r] : x;
            x = bias ? x + get(bias + i) : x;
            x = at->residual ? x + get_some(at->residual + r * p->c_stride + i, left, 0) : x;
            put_some(c, rectifies ? at_least(x, all(0)) : x, left);
        }
    }
}

#define EACH_SUM(statement) \
    UNROLLED for (ptrdiff_t r = 0; r < rows; r++) UNROLLED for (ptrdiff_t v = 0; v < VECTORS; v++) \
        statement

INLINE void tile(const int rows, const bool pairs, const panel_product *p, tile_place *at,
                 bool rectifies)
{
    const ptrdiff_t a_stride = p->a_stride, c_stride = p->c_stride;
    const float *upper = at->a, *lower = rows > 3 ? upper + 3 * a_stride : upper, *b = p->b;
    const float *residual = at->residual;
    const char *ahead = at->ahead;
    const size_t step = at->step;
    float *c = at->c;
    vector sums[TILE_ROWS][VECTORS];
    EACH_SUM(sums[r][v] = all(0));
    EACH_SUM(if (v * LANES % 16 == 0) __builtin_prefetch(c + r * c_stride + v * LANES));
    if (residual)
        EACH_SUM(if (v * LANES % 16 == 0) __builtin_prefetch(residual + r * c_stride + v * LANES));
    for (const float *end = b + p->depth / 4 * 4 * PANEL; b != end; b += (ptrdiff_t)4 * PANEL) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += step;
        UNROLLED for (ptrdiff_t k = 0; k < 4; k++)
            tile_step(rows, pairs, sums, upper + k, lower + k, a_stride, b + k * PANEL);
        upper += 4;
        lower += 4;
    }
    for (size_t k = 0; k < p->depth % 4; k++)
        tile_step(rows, pairs, sums, upper + k, lower + k, a_stride, b + k * PANEL);
    at->ahead = ahead;
    if (pairs)
        EACH_SUM(sums[r][v] = __builtin_convertvector((mask)sums[r][v], vector) *
                              get(p->pair_scale + v * LANES));
    if (p->columns < PANEL) {
        float spilled[TILE_ROWS * PANEL];
        EACH_SUM(put(spilled + r * PANEL + v * LANES, sums[r][v]));
        finish_narrow(p, at, rows, spilled, rectifies);
        return;
    }
    if (p->adds)
        EACH_SUM(sums[r][v] += get(c + r * c_stride + v * LANES));
    if (at->row_factors)
        EACH_SUM(sums[r][v] *= at->row_factors[r]);
    if (p->end && p->end->bias)
        EACH_SUM(sums[r][v] += get(p->end->bias + v * LANES));
    if (residual)
        EACH_SUM(sums[r][v] += get(residual + r * c_stride + v * LANES));
    if (rectifies)
        EACH_SUM(sums[r][v] = at_least(sums[r][v], all(0)));
    EACH_SUM(put(c + r * c_stride + v * LANES, sums[r][v]));
}

#define TILE_OF(rows) \
    static void tile_##rows(const panel_product *p, tile_place *at, bool rectifies) \
    { \
        tile(rows, false, p, at, rectifies); \
    } \
    static void pairs_##rows(const panel_product *p, tile_place *at, bool rectifies) \
    { \
        tile(rows, true, p, at, rectifies); \
    }

TILE_OF(1)
TILE_OF(2)
TILE_OF(3)
TILE_OF(4)
TILE_OF(5)
TILE_OF(6)

static void gelu_tile(float *c, size_t rows, ptrdiff_t stride)
{
    for (ptrdiff_t done = 0; done < (ptrdiff_t)rows * VECTORS; done += 4) {
        float *first = c + done / VECTORS * stride;
        vector x[4];
        EACH_OF(4) x[i] = get(first + i / VECTORS * stride + (ptrdiff_t)(i % VECTORS) * LANES);
        gelus(4, x);
        EACH_OF(4) put(first + i / VECTORS * stride + (ptrdiff_t)(i % VECTORS) * LANES, x[i]);
    }
}

static void product(const panel_product *p)
{
    static void (*const tiles[2][TILE_ROWS])(const panel_product *, tile_place *, bool) = {
        {tile_1, tile_2, tile_3, tile_4, tile_5, tile_6},
        {pairs_1, pairs_2, pairs_3, pairs_4, pairs_5, pairs_6}};
    plumb_op op = p->end ? p->end->activation->op : PLUMB_OP_NONE;
    size_t count = (p->rows + TILE_ROWS - 1) / TILE_ROWS, step = 4 * sizeof(float[PANEL]) / count;
    tile_place at = {.ahead = (const char *)p->next, step < 64 ? step : 64};
    for (size_t row = 0, rows; row < p->rows; row += rows) {
        size_t left = p->rows - row;
        /* A tile of few rows waits for its own sums, so the last two share what is left. */
        rows = left > TILE_ROWS ? (left < 10 ? (left + 1) / 2 : TILE_ROWS) : left;
        at.a = p->a + (ptrdiff_t)row * p->a_stride;
        at.c = p->c + (ptrdiff_t)row * p->c_stride;
        if (p->end && p->end->residual)
            at.residual = p->end->residual + (ptrdiff_t)row * p->c_stride;
        if (p->end && p->end->row_factors)
            at.row_factors = p->end->row_factors + row;
        tiles[p->pair_scale != NULL][rows - 1](p, &at, op == PLUMB_OP_RELU);
        if (op == PLUMB_OP_GELU && p->columns == PANEL && rows * VECTORS % 4 == 0)
            gelu_tile(at.c, rows, p->c_stride);
        else if (op != PLUMB_OP_NONE && op != PLUMB_OP_RELU)
            map_rows(p->end->activation, at.c, at.c, rows, p->c_stride, p->columns);
    }
}

/* Four columns of B, which lie along the depth, become four rows of four. */
INLINE void turn(const char *from, ptrdiff_t across, float *to)
{
    quad in[4];
    EACH_OF(4) memcpy(&in[i], from + i * across * (ptrdiff_t)sizeof *to, sizeof(quad));
    quad low[] = {{in[0][0], in[1][0], in[0][1], in[1][1]},
                  {in[2][0], in[3][0], in[2][1], in[3][1]}};
    quad high[] = {{in[0][2], in[1][2], in[0][3], in[1][3]},
                   {in[2][2], in[3][2], in[2][3], in[3][3]}};
    quad out[] = {{low[0][0], low[0][1], low[1][0], low[1][1]},
                  {low[0][2], low[0][3], low[1][2], low[1][3]},
                  {high[0][0], high[0][1], high[1][0], high[1][1]},
                  {high[0][2], high[0][3], high[1][2], high[1][3]}};
    EACH_OF(4) memcpy(to + (ptrdiff_t)i * PANEL, &out[i], sizeof(quad));
}

static void pack(plumb_dtype dtype, const void *b, ptrdiff_t down, ptrdiff_t across, size_t depth,
                 size_t columns, float *out)
{
    const ptrdiff_t size = dtype == PLUMB_FLOAT32 ? 4
                           : dtype == PLUMB_INT8  ? 1
                                                  : 2,
                    rows = (ptrdiff_t)depth;
    for (size_t first = 0; first < columns; first += PANEL, out += depth * PANEL) {
        const char *from = (const char *)b + (ptrdiff_t)first * across * size;
        size_t count = columns - first < PANEL ? columns - first : PANEL;
        bool plain = dtype == PLUMB_FLOAT32 && count == PANEL;
        ptrdiff_t k = 0;
        for (; plain && across == 1 && k < rows; k++)
            memcpy(out + k * PANEL, from + k * down * size, sizeof(float[PANEL]));
        for (; plain && down == 1 && k + 4 <= rows; k += 4)
            for (ptrdiff_t i = 0; i < PANEL; i += 4)
                turn(from + (k + i * across) * size, across, out + k * PANEL + i);
        for (; k < rows; k++) {
            memset(out + k * PANEL, 0, sizeof(float[PANEL]));
            load(dtype, from + k * down * size, across, out + k * PANEL, count);
        }
    }
}

#define A WINOGRAD_A
#define B WINOGRAD_B

INLINE void line_in(const int edge, const vector *d, vector *r)
{
    if (edge == 4) {
        r[0] = d[0] - d[2];
        r[1] = d[1] + d[2];
        r[2] = d[2] - d[1];
        r[3] = d[3] - d[1];
        return;
    }
    if (edge == 5) {
        r[0] = d[0] - d[2];
        r[1] = d[2];
        r[2] = d[4] - d[2];
        r[3] = d[1];
        r[4] = d[3];
        return;
    }
    vector even_a = d[4] - B * B * d[2], odd_a = d[3] - B * B * d[1];
    vector even_b = d[4] - A * A * d[2], odd_b = d[3] - A * A * d[1];
    r[0] = A * A * B * B * d[0] + (d[4] - (A * A + B * B) * d[2]);
    r[1] = even_a + A * odd_a;
    r[2] = even_a - A * odd_a;
    r[3] = even_b + B * odd_b;
    r[4] = even_b - B * odd_b;
    r[5] = A * A * B * B * d[1] + (d[5] - (A * A + B * B) * d[3]);
}

INLINE void line_out(const int edge, const vector *m, vector *y)
{
    if (edge == 5) {
        y[0] = m[0] + m[1] + m[3];
        y[1] = m[2] + m[1] + m[4];
        return;
    }
    vector sum_a = m[1] + m[2], gap_a = m[1] - m[2];
    if (edge == 4) {
        y[0] = m[0] + sum_a;
        y[1] = gap_a + m[3];
        return;
    }
    vector sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    y[0] = m[0] + sum_a + sum_b;
    y[1] = A * gap_a + B * gap_b;
    y[2] = A * A * sum_a + B * B * sum_b;
    y[3] = A * A * A * gap_a + (B * B * B * gap_b + m[5]);
}

INLINE void square_in_of(const int edge, const square *s, const float *first, float *points)
{
    const float *pixels[6][6];
    size_t masks[6][6];
    static const float nothing[LANES];
    for (int y = 0; y < edge; y++) {
        for (int x = 0; x < edge; x++) {
            bool inside = y >= s->top && y < s->bottom && x >= s->left && x < s->right;
            pixels[y][x] =
                inside ? first + (y - s->top) * s->row + (x - s->left) * s->column : nothing;
            masks[y][x] = inside ? SIZE_MAX : 0;
        }
    }
    const ptrdiff_t point_stride = s->point_stride;
    for (size_t c = 0; c < s->channels; c += LANES) {
        vector half[6][6], line[6], done[6];
        for (int y = 0; y < edge; y++) {
            UNROLLED for (int x = 0; x < edge; x++) line[x] = get(pixels[y][x] + (c & masks[y][x]));
            line_in(edge, line, half[y]);
        }
        for (int x = 0; x < edge; x++) {
            UNROLLED for (int y = 0; y < edge; y++) line[y] = half[y][x];
            line_in(edge, line, done);
            UNROLLED for (int y = 0; y < edge; y++)
                put(points + (y * edge + x) * point_stride + c, done[y]);
        }
    }
}

INLINE void square_out_of(const int edge, const square *s, const float *points, const epilogue *end,
                          float *first)
{
    const int tile = edge == 6 ? 4 : 2;
    const square at = *s;
    const float *residual = end->residual;
    plumb_op op = end->activation->op;
    for (size_t c = 0; c < at.channels; c += LANES) {
        vector half[6][4], line[6], done[4], bias = end->bias ? get(end->bias + c) : all(0);
        for (int x = 0; x < edge; x++) {
            UNROLLED for (int y = 0; y < edge; y++) line[y] =
                get(points + (y * edge + x) * at.point_stride + c);
            line_out(edge, line, half[x]);
        }
        UNROLLED for (int y = 0; y < tile; y++)
        {
            if (y >= at.bottom)
                break;
            UNROLLED for (int x = 0; x < edge; x++) line[x] = half[x][y];
            line_out(edge, line, done);
            UNROLLED for (int x = 0; x < tile; x++)
            {
                ptrdiff_t place = y * at.row + x * at.column + (ptrdiff_t)c;
                if (x >= at.right)
                    break;
                vector z = residual ? done[x] + bias + get(residual + place) : done[x] + bias;
                put(first + place, op == PLUMB_OP_RELU ? at_least(z, all(0)) : z);
            }
        }
    }
    for (int y = 0; op != PLUMB_OP_NONE && op != PLUMB_OP_RELU && y < at.bottom; y++)
        map_rows(end->activation, first + y * at.row, first + y * at.row, (size_t)at.right,
                 at.column, at.channels);
}

static void square_in(const square *s, const float *first, float *points)
{
    if (s->edge == 6)
        square_in_of(6, s, first, points);
    else if (s->edge == 5)
        square_in_of(5, s, first, points);
    else
        square_in_of(4, s, first, points);
}

static void square_out(const square *s, const float *points, const epilogue *end, float *first)
{
    if (s->edge == 6)
        square_out_of(6, s, points, end, first);
    else if (s->edge == 5)
        square_out_of(5, s, points, end, first);
    else
        square_out_of(4, s, points, end, first);
}
