#include "tune/child.h"

#include "runner/locate.h"

#define GLANCE_S 0.05

static void release_child(void *c)
{
    process_free(&((child *)c)->process);
}

plumb_error *child_start(arena *pool, const child_request *request, double timeout_s,
                         const volatile int *stop, child **out)
{
    const char *argv[] = {NULL, "tune", NULL};
    TRY(worker_locate(pool, &argv[0]));
    TRY(ARENA_NEW(pool, *out, 1));
    child *c = *out;
    *c = (child){.timeout_s = timeout_s, stop};
    TRY(arena_own(pool, release_child, c));
    /* As `plumb serve` has it. */
    TRY(process_start(argv, true, "GOMP_SPINCOUNT=10000", &c->process));
    return channel_send(c->process.channel, request, sizeof *request, -1)
               ? NULL
               : child_explain(c, error_errno("cannot reach %s", argv[0]));
}

plumb_error *child_explain(child *c, plumb_error *err)
{
    buffer text = {0}, said = {0};
    /* Its sockets close a little before it can be waited for. */
    for (int i = 0;
         err && plumb_error_code(err) == PLUMB_IO && i < 20 && !process_has_ended(&c->process); i++)
        clock_sleep(GLANCE_S);
    if (!err || !process_has_ended(&c->process))
        return err;
    plumb_error_free(err);
    /* Ctrl-C reaches it too. */
    TRY(error_if_stopped(c->stop));
    buffer_puts(&text, "its process ended with ");
    process_describe_end(&c->process, &text);
    process_take_output(&c->process, &said);
    if (said.size)
        buffer_printf(&text, ". It said last: %s", buffer_text(&said));
    buffer_free(&said);
    return buffer_to_error(&text, PLUMB_CRASHED);
}

plumb_error *child_await(child *c, child_message *out)
{
    countdown left = countdown_start(c->timeout_s);
    while (!process_poll(&c->process, GLANCE_S)) {
        TRY(error_if_stopped(c->stop));
        if (countdown_is_over(&left))
            return plumb_error_new(PLUMB_TIMED_OUT,
                                   "it did not get ready in %g s; raise --perf-analyzer-timeout",
                                   c->timeout_s);
    }
    if (channel_receive(c->process.channel, out, sizeof *out, NULL) != sizeof *out)
        return child_explain(c, plumb_error_new(PLUMB_IO, "its process does not answer"));
    out->text[sizeof out->text - 1] = 0;
    return out->kind == MESSAGE_FAILED ? plumb_error_new((plumb_code)out->number, "%s", out->text)
                                       : NULL;
}

plumb_error *child_find_costs(const child_request *request, double timeout_s,
                              const volatile int *stop, const plumb_observer *observer, arena *pool,
                              cost_curve *out)
{
    arena running = {0};
    child_message message = {0};
    child *c;
    plumb_error *err = child_start(&running, request, timeout_s, stop, &c);
    while (!err && message.kind != MESSAGE_DONE && !(err = child_await(c, &message))) {
        observe_progress(observer, "Probing", 0, 0);
        if (message.kind == MESSAGE_READY)
            out->load_s = message.seconds[0];
        if (message.kind == MESSAGE_COST)
            err = LIST_ADD(
                pool, &out->costs,
                (batch_cost){(size_t)message.number, message.seconds[0], message.seconds[1]});
    }
    arena_free(&running);
    return err;
}

bool is_fatal(const plumb_error *err)
{
    return err && (plumb_error_code(err) == PLUMB_STOPPED || error_is_out_of_memory(err));
}
