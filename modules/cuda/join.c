/* Joining a batch by kernels/join.cuh. One launch takes many pieces, where a copy for each would
 * keep the card waiting for the host. */
#include "gpu.h"

enum { BYTES_A_THREAD = 4 * VECTOR_BYTES, MOST_BLOCKS_EACH = 4096 };

static bool is_alike(const plumb_piece *a, const plumb_piece *b)
{
    return a->dtype == b->dtype && a->turned == b->turned;
}

/* Pieces that are alike, from *next on in the batch. It moves that past them. */
static plumb_error *join_alike(stream *s, const plumb_joining *what, const plumb_piece *pieces,
                               size_t count, char **next)
{
    bool copies = pieces->dtype == what->dtype && !pieces->turned;
    int64_t size = (int64_t)dtype_size(what->dtype), most_bytes = 0;
    join_arguments p = {
        .output = *next, (int64_t)what->pixels, pieces->turned ? (int)what->channels : 1};
    text source = {0};
    for (size_t i = 0; i < count; i++) {
        int64_t bytes = (int64_t)pieces[i].count * size;
        p.pieces[i] = pieces[i].data;
        p.starts[i + 1] = p.starts[i] + (copies ? bytes : (int64_t)pieces[i].count);
        most_bytes = MAX(most_bytes, bytes);
        *next += bytes;
    }
    if (!most_bytes)
        return NULL;
    p.blocks_each =
        (int)MIN(parts_of(most_bytes, (int64_t)BYTES_A_THREAD * BLOCK_THREADS), MOST_BLOCKS_EACH);
    text_define(&source, "COPIES", copies);
    if (!copies) {
        text_define_type(&source, "FROM", pieces->dtype);
        text_define_type(&source, "TO", what->dtype);
    }
    return launch_once(s, "join", &source, &p, (int64_t)count * p.blocks_each * BLOCK_THREADS);
}

plumb_error *join_on_card(stream *s, const plumb_joining *what)
{
    char *next = what->batch;
    for (size_t first = 0, count; first < what->count; first += count) {
        const plumb_piece *pieces = what->pieces + first;
        count = 1;
        while (count < MIN(what->count - first, JOINED_PIECES) && is_alike(pieces, pieces + count))
            count++;
        TRY(join_alike(s, what, pieces, count, &next));
    }
    return NULL;
}
