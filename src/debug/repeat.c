/* `debug repeat`: one check, again and again. */
#include <math.h>

#include "base/text.h"
#include "debug/checker.h"

enum { MOST_ITERATIONS = 100000 };

static plumb_error *run_check(trial *t, trial_lane *lane)
{
    return checker_judge((checker *)t->subject, t, &lane->scratch, &(check_subject){0}, t->key);
}

static trial iteration_trial(checker *check, size_t iteration)
{
    return (trial){arena_printf(&check->s->d->pool, "_N%zu", iteration), run_check, check,
                   .result = {.plain = true, .iteration = iteration}};
}

static plumb_error *foresee(checker *check, size_t first, size_t count)
{
    trial *trials;
    TRY(ARENA_NEW(&check->s->pool, trials, count));
    for (size_t i = 0; i < count; i++)
        trials[i] = iteration_trial(check, first + i);
    return trials_foresee(&check->s->loop, trials, count);
}

static plumb_error *repeat(search *s, const plumb_model *model, const void *context)
{
    const plumb_repeat_options *options = context;
    size_t most = options->iterations ? options->iterations : MOST_ITERATIONS, done = 0, bad = 0;
    plumb_diagnosis *d = s->d;
    checker check;
    (void)model;
    if (most > MOST_ITERATIONS)
        return error_invalid("%zu iterations are past the limit of %d", most, MOST_ITERATIONS);
    TRY(checker_open(s, false, &check));
    for (bool met = false; done < most && !met; done++) {
        trial t = iteration_trial(&check, done);
        size_t sight = trials_foresight(&s->loop);
        if (sight && done % sight == 0)
            TRY(foresee(&check, done, MIN(sight, most - done)));
        TRY(trials_run(&s->loop, &t, 1));
        TRY(LIST_ADD(&d->pool, &d->log, (trial_row){t.key, 0, outcome_of(&t), NAN}));
        observe_log(s->observer, PLUMB_LOG_INFO, "Iteration %zu | %s%s", done,
                    trial_outcome_name(outcome_of(&t)), t.recalled ? ", from the replay" : "");
        bad += outcome_of(&t) != TRIAL_GOOD;
        TRY(diagnosis_say(d, &d->summary, "%zu iteration%s: %zu good, %zu bad", done + 1,
                          text_plural(done + 1), done + 1 - bad, bad));
        met = outcome_of(&t) == TRIAL_GOOD ? options->until_good : options->until_bad;
    }
    d->passed = !(options->fail_if_bad && bad);
    d->verdict = "found";
    return NULL;
}

plumb_error *repeat_with(const runner_registry *registry, const plumb_repeat_options *options,
                         plumb_diagnosis **out)
{
    plumb_repeat_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return search_run(registry, "repeat", ours.search, repeat, NULL, &ours, out);
}
