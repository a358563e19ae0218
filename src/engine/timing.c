/* Timing tactics. */
#include <math.h>

#include "base/process.h"
#include "engine/tune.h"

enum { LEAST_ROUNDS = 4, MOST_ROUNDS = 25, NOISE_BLOCK = 4096, NOISE_BYTES = 1 << 20 };

#define SECONDS_A_LAYER 0.2

typedef struct {
    const char *key;
    void *kernel;
    double *seconds;
} candidate;

typedef struct {
    arena pool;
    tuning *t;
    LIST(candidate) candidates;
    size_t scratch_size;
    plumb_launch where;
} contest;

/* Zeros would take paths that real values do not. Integers may be indices, so those are zeros. */
static plumb_error *fill(contest *c, const plumb_operand *operand, char *to)
{
    size_t each = (size_t)dtype_of(operand->dtype)->bits / 8, size = operand_bytes(operand);
    size_t room = MIN(size, NOISE_BYTES), drawn = MIN(room, NOISE_BLOCK * each);
    uint8_t *block;
    TRY(ARENA_NEW(&c->pool, block, room));
    for (size_t i = 0; dtype_of(operand->dtype)->kind == KIND_FLOAT && i < drawn / each; i++)
        element_set(operand->dtype, block, i, (long double)(i * 2654435761U % 1000 + 1) / 1000);
    for (size_t done = drawn; done < room; done += drawn)
        memcpy(block + done, block, MIN(drawn, room - done));
    for (size_t done = 0; done < size; done += room)
        TRY(c->t->e->api.upload(c->t->stream, to + done, block, MIN(room, size - done)));
    return NULL;
}

/* Every layout is dense, so all the tactics can share one set of tensors. */
static plumb_error *set_up_memory(contest *c, const plumb_layer *described)
{
    size_t size = device_aligned(operand_bytes(&described->output)), scratch = size;
    void **inputs;
    char *memory;
    size += device_aligned(c->scratch_size);
    size_t next = size;
    for (size_t i = 0; i < described->input_count; i++)
        size += described->inputs[i].constant
                    ? 0
                    : device_aligned(operand_bytes(&described->inputs[i]));
    TRY(device_memory(c->t->e, &c->pool, size, &memory));
    TRY(ARENA_NEW(&c->pool, inputs, described->input_count));
    c->where = (plumb_launch){inputs, memory, memory + scratch};
    for (size_t i = 0; i < described->input_count; i++) {
        const plumb_operand *operand = &described->inputs[i];
        if (!operand->dtype || operand->constant)
            continue;
        TRY(fill(c, operand, inputs[i] = memory + next));
        next += device_aligned(operand_bytes(operand));
    }
    return NULL;
}

/* The candidates take turns, so that a busy moment is not held against one. Other work only ever
 * adds time, so each one's least counts. Those far behind drop out. */
static plumb_error *race(contest *c)
{
    const plumb_engine *e = c->t->e;
    double start = clock_seconds(), best = INFINITY, seconds;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (round >= LEAST_ROUNDS && clock_seconds() - start > SECONDS_A_LAYER)
            break;
        for (size_t i = 0; i < c->candidates.count; i++) {
            const candidate *one = &c->candidates.items[i];
            if (round > 1 && *one->seconds > best * (round > 2 ? 1.3 : 2))
                continue;
            TRY(error_if_stopped(e->options.stop));
            TRY(e->api.time(c->t->stream, one->kernel, &c->where, e->weight_bytes, &seconds));
            *one->seconds = fmin(*one->seconds, seconds);
            best = fmin(best, seconds);
        }
    }
    return NULL;
}

static plumb_error *enter(contest *c, plumb_layer described, const plumb_tactic *tactic,
                          candidate one)
{
    plumb_operand *inputs;
    size_t scratch_size = 0;
    TRY(ARENA_NEW(&c->pool, inputs, described.input_count));
    described.inputs = memcpy(inputs, described.inputs, described.input_count * sizeof *inputs);
    if (described.kind != PLUMB_LAYER_COPY)
        layer_lay_out(&described, tactic);
    plumb_error *err =
        device_kernel(c->t->e, &c->pool, &described, tactic, &one.kernel, &scratch_size);
    if (err && plumb_error_code(err) == PLUMB_UNSUPPORTED) {
        plumb_error_free(err);
        *one.seconds = INFINITY;
        return NULL;
    }
    TRY(err);
    if (c->t->e->options.must_be_cached)
        return error_invalid("the timing cache lacks its tactic '%s'; build once without "
                             "--error-on-timing-cache-miss, and save the cache",
                             tactic->name);
    c->scratch_size = MAX(c->scratch_size, scratch_size);
    return LIST_ADD(&c->pool, &c->candidates, one);
}

static plumb_error *hold_contest(contest *c, const plumb_layer *described,
                                 const plumb_tactic *tactics, size_t count, double *seconds)
{
    tuning *t = c->t;
    digest machine = {0};
    digest_add_text(&machine, t->e->record.device);
    digest_add_text(&machine, t->e->record.hardware);
    digest_add_text(&machine, t->e->record.version);
    digest_add_number(&machine, t->e->record.threads);
    digest_add_layer(&machine, described);
    for (size_t i = 0; i < count; i++) {
        digest hash = machine;
        digest_add_number(&hash, (uint64_t)tactics[i].implementation);
        digest_add_number(&hash, (uint64_t)tactics[i].tactic);
        candidate one = {digest_text(&c->pool, &hash), NULL, &seconds[i]};
        if (!one.key)
            return error_no_memory();
        if (isnan(seconds[i]) && map_has(&t->cache.places, one.key))
            seconds[i] = t->cache.seconds.items[map_get(&t->cache.places, one.key)];
        else if (isnan(seconds[i]))
            TRY(enter(c, *described, &tactics[i], one));
    }
    if (!c->candidates.count)
        return NULL;
    TRY(set_up_memory(c, described));
    TRY(race(c));
    t->e->timed += c->candidates.count;
    for (size_t i = 0; i < c->candidates.count; i++)
        TRY(timing_cache_add(&t->pool, &t->cache, c->candidates.items[i].key,
                             *c->candidates.items[i].seconds));
    return NULL;
}

plumb_error *time_tactics(tuning *t, const plumb_layer *described, const plumb_tactic *tactics,
                          size_t count, double *seconds)
{
    contest c = {.t = t};
    plumb_error *err = hold_contest(&c, described, tactics, count, seconds);
    arena_free(&c.pool);
    return err;
}

plumb_error *time_reorder(tuning *t, const op_value *value, plumb_layout from, plumb_layout to,
                          double *out)
{
    plumb_operand source = operand_of(value);
    const plumb_tactic *tactics;
    arena scratch = {0};
    size_t count;
    operand_lay_out(&source, from);
    plumb_layer copy = copy_layer(&source, to);
    *out = NAN;
    plumb_error *err = device_tactics(t->e, &scratch, &copy, &tactics, &count);
    if (!err)
        err = time_tactics(t, &copy, tactics, MIN(count, 1), out);
    arena_free(&scratch);
    return err;
}
