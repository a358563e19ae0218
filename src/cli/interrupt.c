#include "cli/interrupt.h"

#include "cli/console.h"

static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
static struct sigaction before[COUNT_OF(endings)];
volatile sig_atomic_t stopped_by;

void restore_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaction(endings[i], &before[i], NULL);
}

/* A second one ends the program. */
static void note_stop(int number)
{
    stopped_by = number;
    restore_signals();
}

/* Without SA_RESTART, so that a question to the user ends too. */
void catch_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaction(endings[i], NULL, &before[i]);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (before[i].sa_handler != SIG_IGN)
            sigaction(endings[i], &(struct sigaction){.sa_handler = note_stop}, NULL);
}

plumb_error *end_if_stopped(plumb_error *err, int *exit_code)
{
    if (!err || !stopped_by)
        return err;
    if (plumb_error_code(err) == PLUMB_STOPPED)
        plumb_error_free(err);
    else
        console_fail(err);
    console_printf(TONE_WARNING, "Stopped. What had been measured is kept");
    *exit_code = 128 + stopped_by;
    return NULL;
}
