#include "debug/checker.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/command.h"
#include "base/path.h"
#include "base/writer.h"

static void release_pattern(void *pattern)
{
    pcre2_code_free(pattern);
}

static void release_match(void *match)
{
    pcre2_match_data_free(match);
}

static plumb_error *add_pattern(checker *c, const char *text)
{
    PCRE2_UCHAR message[200];
    PCRE2_SIZE place;
    int code;
    pcre2_code *pattern =
        pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF, &code, &place, NULL);
    if (!pattern) {
        pcre2_get_error_message(code, message, sizeof message);
        return error_invalid("the pattern '%s' is no regular expression: %s, at character %zu",
                             text, message, place);
    }
    TRY(arena_own(&c->s->pool, release_pattern, pattern));
    return LIST_ADD(&c->s->pool, &c->patterns, pattern);
}

/* The length of a path without its extension. */
static int stem_size(const char *path)
{
    const char *name = path_name(path), *dot = strrchr(name, '.');
    return (int)(dot && dot > name ? (size_t)(dot - path) : strlen(path));
}

const char *artifact_stamp(arena *pool)
{
    char stamp[32] = "";
    /* NOLINTNEXTLINE(clang-diagnostic-format-y2k): the form is Polygraphy's. */
    strftime(stamp, sizeof stamp, "%m-%d-%y_%H-%M-%S",
             localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    return arena_string(pool, stamp);
}

/* Lies beside a file that a search writes and removes. If it is there and nobody holds it, that
 * search was killed, and the file is nothing of the user's. */
typedef struct {
    const char *path;
    int fd;
} claim_mark;

static void release_mark(void *object)
{
    const claim_mark *mark = object;
    unlink(mark->path);
    close(mark->fd);
}

/* A search can do without one. */
static plumb_error *leave_mark(arena *pool, claim_mark *mark)
{
    mark->fd = open(mark->path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (mark->fd >= 0 && path_hold(mark->fd, mark->path))
        return arena_own(pool, release_mark, mark);
    if (mark->fd >= 0)
        close(mark->fd);
    return NULL;
}

plumb_error *checker_claim(search *s, const char *path, const char *flag)
{
    char folder[PATH_MAX];
    claim_mark *mark;
    if (!path)
        return NULL;
    path_folder(path, folder);
    TRY(ARENA_NEW(&s->pool, mark, 1));
    if (!(mark->path = arena_printf(&s->pool, "%s/.plumb-%08x-claims-%s", folder,
                                    path_machine_tag(), path_name(path))))
        return error_no_memory();
    if (path_remove_abandoned(mark->path))
        unlink(path);
    if (access(path, F_OK) != 0)
        return leave_mark(&s->pool, mark);
    return error_invalid("%s is there already, and each iteration would replace it; remove it, or "
                         "name another file with %s",
                         path, flag);
}

plumb_error *checker_keep_local(const search *s, const char *path)
{
    if (!s->loop.elsewhere || !path || !strchr(path, '/'))
        return NULL;
    return error_invalid("each check that runs elsewhere has a folder of its own, so give %s as a "
                         "plain file name",
                         path);
}

plumb_error *checker_open(search *s, bool candidates, checker *out)
{
    plumb_debug_check *o = &out->options;
    *out = (checker){s, .stamp = artifact_stamp(&s->pool)};
    TRY(options_copy(o, sizeof *o, s->options.check));
    if (!o->command.count && !o->ask)
        return error_invalid("the search needs a check: a command, or a function that asks");
    o->candidate = o->candidate ? o->candidate : "polygraphy_debug.onnx";
    o->artifacts_dir = o->artifacts_dir ? o->artifacts_dir : "polygraphy_artifacts";
    for (size_t i = 0; i < o->fail_patterns.count; i++)
        TRY(add_pattern(out, o->fail_patterns.items[i]));
    if (!out->stamp || !(out->data = arena_printf(&s->pool, "%s.data", o->candidate)))
        return error_no_memory();
    TRY(checker_claim(s, candidates ? o->candidate : NULL, "--iter-artifact"));
    TRY(checker_claim(s, candidates ? out->data : NULL, "--iter-artifact"));
    TRY(checker_claim(s, o->iteration_info, "--iter-info"));
    TRY(checker_keep_local(s, candidates ? o->candidate : NULL));
    TRY(checker_keep_local(s, o->iteration_info));
    for (size_t i = 0; i < o->artifacts.count; i++)
        TRY(checker_keep_local(s, o->artifacts.items[i]));
    if (!s->loop.path)
        return NULL;
    out->skipping = arena_printf(&s->pool, "%.*s_skip_current%s", stem_size(s->loop.path),
                                 s->loop.path, s->loop.path + stem_size(s->loop.path));
    return out->skipping ? NULL : error_no_memory();
}

static bool is_listed(int code, const int *codes, size_t count)
{
    while (count && codes[count - 1] != code)
        count--;
    return count > 0;
}

static plumb_error *find_pattern(const checker *c, arena *scratch, const command_end *end,
                                 bool *found)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    uint8_t *text;
    TRY(match ? arena_own(scratch, release_match, match) : error_no_memory());
    TRY(ARENA_NEW(scratch, text, end->out.size + end->err.size));
    memcpy(text, end->out.data, end->out.size);
    memcpy(text + end->out.size, end->err.data, end->err.size);
    *found = false;
    for (size_t i = 0; i < c->patterns.count && !*found; i++) {
        int result = pcre2_match(c->patterns.items[i], text, end->out.size + end->err.size, 0, 0,
                                 match, NULL);
        if (result < PCRE2_ERROR_NOMATCH)
            return error_invalid(
                "the pattern '%s' takes too long on what the check printed; simplify it",
                c->options.fail_patterns.items[i]);
        *found = result >= 0;
    }
    return NULL;
}

static plumb_error *read_end(checker *c, arena *scratch, command_end end, trial_outcome *out)
{
    const plumb_debug_check *o = &c->options;
    bool bad = o->fail_code_count ? is_listed(end.code, o->fail_codes, o->fail_code_count)
                                  : end.code || c->patterns.count;
    if (bad && c->patterns.count)
        TRY(find_pattern(c, scratch, &end, &bad));
    bad &= !is_listed(end.code, o->good_codes, o->good_code_count);
    *out = bad ? TRIAL_BAD : TRIAL_GOOD;
    *out = end.timed_out ? TRIAL_HUNG : *out;
    /* Codes past 1 are how most programs say that they could not do their work. */
    bool doubtful = *out == TRIAL_GOOD && (end.code < 0 || end.code > 1) &&
                    !is_listed(end.code, o->good_codes, o->good_code_count);
    if (o->show)
        o->show(o->context, *out == TRIAL_GOOD && !(doubtful && !c->any_doubtful),
                (plumb_string){(const char *)end.out.data, end.out.size},
                (plumb_string){(const char *)end.err.data, end.err.size});
    c->any_doubtful |= doubtful;
    if (doubtful && c->must_run && strcmp(path_name(o->command.items[0]), "plumb") == 0)
        return error_invalid("the check could not run (exit code %d), which is no sign that the "
                             "candidate is good; mend its command line",
                             end.code);
    if (doubtful)
        observe_log(
            c->s->observer, PLUMB_LOG_WARNING,
            "The check has exited with %d, which these flags call good. See that it did run",
            end.code);
    if (*out != TRIAL_BAD || o->fail_code_count || c->patterns.count ||
        !strcmp(c->s->d->command, "repeat"))
        return NULL;
    if (c->any_bad && end.code != c->first_bad_code)
        observe_log(c->s->observer, PLUMB_LOG_WARNING,
                    "The check has exited with %d and with %d, which may be two faults. To follow "
                    "only the first, add --fail-code %d",
                    c->first_bad_code, end.code, c->first_bad_code);
    c->first_bad_code = c->any_bad ? c->first_bad_code : end.code;
    c->any_bad = true;
    return NULL;
}

plumb_error *artifact_path(arena *pool, const char *folder, bool good, const char *name,
                           const char *stamp, const char *label, const char **out)
{
    const char *sorted = arena_printf(pool, "%s/%s", folder, good ? "good" : "bad");
    size_t size = strlen(name);
    while (size > 1 && name[size - 1] == '/')
        size--;
    if (!(name = arena_text(pool, name, size)))
        return error_no_memory();
    name = path_name(name);
    TRY(sorted ? path_make_folders(sorted) : error_no_memory());
    *out = arena_printf(pool, "%s/%.*s_%s%s%s", sorted, stem_size(name), name, stamp, label,
                        name + stem_size(name));
    for (size_t copy = 2; *out && access(*out, F_OK) == 0; copy++)
        *out = arena_printf(pool, "%s/%.*s_%s%s_%zu%s", sorted, stem_size(name), name, stamp, label,
                            copy, name + stem_size(name));
    return *out ? NULL : error_no_memory();
}

static plumb_error *sort_artifact(const checker *c, arena *scratch, const char *path, bool good,
                                  const char *label)
{
    const char *target;
    blob *bytes;
    if (access(path, F_OK) != 0) {
        observe_log(c->s->observer, PLUMB_LOG_WARNING,
                    "The artifact %s is not there after an iteration", path);
        return NULL;
    }
    TRY(artifact_path(scratch, c->options.artifacts_dir, good, path, c->stamp, label, &target));
    if (rename(path, target) == 0)
        return NULL;
    if (errno != EXDEV)
        return error_errno("cannot move %s to %s", path, target);
    TRY(blob_open(path, &bytes));
    TRY(blob_keep(scratch, bytes));
    TRY(file_save(target, bytes->data, bytes->size));
    unlink(path);
    return NULL;
}

static plumb_error *run_check(checker *c, arena *scratch, const check_subject *subject,
                              const char *label, command_end *out)
{
    const plumb_debug_check *o = &c->options;
    bool good = false;
    if (c->s->loop.elsewhere)
        return dispatch_check(c->s->loop.elsewhere, scratch, o, subject, label, out);
    if (o->command.count)
        return plumb_error_wrap(
            command_run(scratch, o->command, o->timeout_s, c->s->options.stop, out), "the check");
    TRY(o->ask(o->context, subject->candidate ? o->candidate : NULL, &good));
    *out = (command_end){!good};
    return NULL;
}

static plumb_error *iterate(checker *c, trial *t, arena *scratch, const check_subject *subject,
                            const char *label)
{
    const plumb_debug_check *o = &c->options;
    replay_entry skipped = t->result;
    command_end end = {0};
    if (!c->s->loop.elsewhere || o->keep_candidate)
        TRY(check_files_save(subject, o->candidate, o->iteration_info));
    skipped.key = t->key;
    skipped.outcome = TRIAL_BAD;
    if (c->skipping && !t->fleeting)
        TRY(replay_save(&c->s->loop.known, &skipped, c->skipping));
    TRY(run_check(c, scratch, subject, label, &end));
    trial_outcome outcome = end.code ? TRIAL_BAD : TRIAL_GOOD;
    if (o->command.count)
        TRY(read_end(c, scratch, end, &outcome));
    t->result.outcome = (int)outcome;
    for (size_t i = 0; i < o->artifacts.count; i++)
        TRY(sort_artifact(c, scratch, o->artifacts.items[i], !t->result.outcome, label));
    return NULL;
}

plumb_error *checker_judge(checker *c, trial *t, arena *scratch, const check_subject *subject,
                           const char *label)
{
    const plumb_debug_check *o = &c->options;
    check_subject given = *subject;
    if (!(given.info = arena_printf(scratch, "{\n    \"iteration\": %zu\n}", t->result.iteration)))
        return error_no_memory();
    if (t->early)
        return dispatch_check(c->s->loop.elsewhere, scratch, o, &given, label, NULL);
    plumb_error *err = iterate(c, t, scratch, &given, label);
    if (given.candidate && !o->keep_candidate) {
        unlink(o->candidate);
        unlink(c->data);
    }
    if (given.inputs && !o->keep_candidate)
        unlink(given.inputs_path);
    if (o->iteration_info)
        unlink(o->iteration_info);
    return err;
}

plumb_error *checker_confirm(checker *c, const trial *t)
{
    trial again = {t->key, t->run, t->subject, true, .result = {.iteration = t->result.iteration}};
    if (!c->options.command.count)
        return NULL;
    TRY(trials_run(&c->s->loop, &again, 1));
    if ((outcome_of(&again) == TRIAL_GOOD) == (outcome_of(t) == TRIAL_GOOD))
        return NULL;
    if (t->recalled)
        return error_invalid("%s has a model as %s that the check calls %s, so it is of another "
                             "search; remove it, or name another file",
                             c->s->options.load_state, trial_outcome_name(outcome_of(t)),
                             trial_outcome_name(outcome_of(&again)));
    return error_invalid("the check called one model %s and then %s, so a search would go astray. "
                         "Make it repeatable, as with fixed inputs; `plumb debug repeat --until "
                         "20` shows how often it fails",
                         trial_outcome_name(outcome_of(t)), trial_outcome_name(outcome_of(&again)));
}
