/* The small files that one command writes for another. Once written, each is written the same. */
#include <unistd.h>

#include "base/text.h"
#include "format/calibration.h"
#include "format/replay.h"
#include "format/tactics.h"
#include "format/timing_cache.h"
#include "fuzz.h"
#include "plumb/inspect.h"
#include "plumb/plugin.h"
#include "plumb/report.h"
#include "runner/worker_message.h"
#include "tune/order.h"

typedef plumb_error *copier(arena *pool, const char *from, const char *to);

/* Bytes that are no UTF-8 become one character, which can make two names the same. */
static plumb_error *check_copies(arena *pool, span input, copier *copy)
{
    TRY(copy(pool, fuzz_save("given", input), "once"));
    MUST(copy(pool, "once", "twice"));
    EXPECT(!utf8_is_valid(input) || spans_equal(fuzz_load(pool, "once"), fuzz_load(pool, "twice")));
    return NULL;
}

static plumb_error *copy_tactics(arena *pool, const char *from, const char *to)
{
    plumb_inspection *shown;
    tactic_replay tactics;
    TRY(tactics_load(pool, from, &tactics));
    MUST(plumb_inspect_tactics(from, &shown));
    expect_json(pool, span_of(shown->json));
    plumb_inspection_free(shown);
    return tactics_save(&tactics, to);
}

static plumb_error *copy_timings(arena *pool, const char *from, const char *to)
{
    timing_cache cache = {0};
    unlink(to); /* Saving would keep what it holds. */
    TRY(timing_cache_load(pool, &cache, from));
    return timing_cache_save(pool, &cache, to);
}

static plumb_error *copy_search(arena *pool, const char *from, const char *to)
{
    replay state = {0};
    TRY(replay_load(pool, from, &state));
    return replay_save(&state, NULL, to);
}

static plumb_error *copy_calibration(arena *pool, const char *from, const char *to)
{
    calibration_cache cache;
    name_list names = {0};
    TRY(calibration_read(pool, from, &cache));
    for (size_t i = 0; i < cache.scales.count; i++)
        MUST(LIST_ADD(pool, &names, arena_printf(pool, "t:%zu", i)));
    return calibration_write(to, "max", names_of(&names), cache.scales.items);
}

static plumb_error *copy_plugins(arena *pool, const char *from, const char *to)
{
    plumb_plugins *plugins, *again;
    char *text;
    TRY(plumb_plugins_load(from, &plugins));
    MUST(plumb_plugins_to_json(plugins, &text));
    expect_json(pool, span_of(text));
    MUST(plumb_plugins_from_json(text, &again));
    plumb_error *err = plumb_plugins_save(plugins, to);
    plumb_text_free(text);
    plumb_plugins_free(again);
    plumb_plugins_free(plugins);
    return err;
}

static plumb_error *copy_order(arena *pool, const char *from, const char *to)
{
    buffer text = {0};
    work_order order;
    TRY(order_from_text(pool, fuzz_text(pool, fuzz_load(pool, from)), &order));
    order_to_json(&order, &text);
    fuzz_save(to, fuzz_finish(pool, &text));
    return NULL;
}

static plumb_error *copy_reply(arena *pool, const char *from, const char *to)
{
    buffer text = {0};
    work_reply made;
    TRY(reply_from_text(pool, fuzz_text(pool, fuzz_load(pool, from)), &made));
    reply_to_json(&made, &text);
    fuzz_save(to, fuzz_finish(pool, &text));
    return NULL;
}

static plumb_error *copy_message(arena *pool, const char *from, const char *to)
{
    worker_message sent = {0};
    plumb_tensors *tensors;
    plumb_view view;
    MUST(tensors_new_in(pool, &tensors));
    TRY(worker_message_load(from, tensors));
    for (size_t i = 0; i < tensors->names.count; i++) {
        MUST(tensor_to_view(tensors->names.items[i], tensors->values.items[i], &view));
        worker_message_add(&sent, &view);
    }
    return worker_message_save(&sent, to);
}

#define KINDS(X) \
    X(tactics) X(timings) X(search) X(calibration) X(plugins) X(order) X(reply) X(message)
#define DEFINE(kind) \
    static plumb_error *read_##kind(arena *pool, span input) \
    { \
        return check_copies(pool, input, copy_##kind); \
    }
#define ROW(kind) {#kind, read_##kind},

KINDS(DEFINE)

const fuzz_form caches_forms[] = {KINDS(ROW){0}};
