/* From what each graph showed to one diagnosis, in which a fault stands once. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "debug/fuzz/fuzz.h"

static bool is_fed_nothing(const fault *f)
{
    bool empty = false;
    for (size_t i = 0; i < f->inputs->values.count; i++)
        empty |= !f->inputs->values.items[i]->count;
    return empty;
}

static bool is_refusal(const fuzzing *f, const grading *graded, size_t index)
{
    return graded->found->faults.items[index].outcome == TRIAL_REFUSED &&
           f->s->d->tallies.items[graded->tally].runtime;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char *refusal_key(arena *pool, size_t tally, const char *message)
{
    buffer key = {0};
    int depth = 0;
    buffer_printf(&key, "%zu refuses ", tally);
    for (const char *at = message; *at; at++) {
        depth += *at == '[' || *at == '{';
        if (depth <= 0 && ascii_isalpha(*at))
            buffer_add(&key, at, 1);
        depth -= *at == ']' || *at == '}';
    }
    return buffer_finish(&key, pool);
}

/* Faults count as one if they end alike in the same operators, or need the same optimizer. */
static plumb_error *key_of(arena *pool, const grading *graded, size_t index, const char **out)
{
    const plumb_diagnosis *d = graded->found;
    const fault *f = &d->faults.items[index];
    /* A fault that comes and goes seems to need any of them. */
    bool by_optimizer = f->optimizers.count && f->optimizers.count <= 2;
    name_list names = {0};
    buffer key = {0};
    for (size_t i = 0; i < d->nodes.count && !by_optimizer; i++)
        if (d->nodes.items[i].fault == index)
            TRY(LIST_ADD(pool, &names, d->nodes.items[i].op));
    if (by_optimizer)
        TRY(LIST_ADD(pool, &names, f->optimizers.items[0]));
    if (names.count)
        qsort((void *)names.items, names.count, sizeof *names.items, by_name);
    buffer_printf(&key, "%zu %d %d", graded->tally, f->outcome, names.count && is_fed_nothing(f));
    for (size_t i = 0; i < names.count; i++)
        if (!i || strcmp(names.items[i], names.items[i - 1]) != 0)
            buffer_printf(&key, " %s", names.items[i]);
    /* Without nodes there are only the words, up to the first name. */
    if (!names.count)
        buffer_printf(&key, " %.*s", (int)strcspn(f->finding, "'0123456789"), f->finding);
    return (*out = buffer_finish(&key, pool)) ? NULL : error_no_memory();
}

static void add_flag(buffer *text, const char *flag, plumb_names words)
{
    for (size_t i = 0; i < words.count; i++) {
        buffer_printf(text, "%s ", i ? "" : flag);
        text_shell_word(text, words.items[i]);
    }
}

static plumb_error *write_replay(const fuzzing *f, const grading *graded, fuzz_origin *origin)
{
    const plumb_fuzz_options *o = &f->options;
    bool of_runner = graded->tally + 1 < f->runners.count;
    const char *pass = of_runner ? graded->pass : origin->tally->name;
    buffer text = {0};
    buffer_printf(&text, "plumb debug fuzz --seed %" PRIu64 " --graphs 1", origin->seeds.items[0]);
    if (o->nodes)
        buffer_printf(&text, " --nodes %zu", o->nodes);
    add_flag(&text, " --ops", o->ops);
    add_flag(&text, " --exclude-ops", o->exclude_ops);
    add_flag(&text, " --types", o->types);
    add_flag(&text, " --exclude-types", o->exclude_types);
    buffer_printf(&text, " --passes %s", pass ? pass : "none");
    add_flag(&text, " --runner",
             (plumb_names){of_runner ? f->runners.items : &(const char *){"ref"}, 1});
    add_flag(&text, " --runner", (plumb_names){&origin->tally->name, of_runner});
    return (origin->replay = buffer_finish(&text, &f->s->d->pool)) ? NULL : error_no_memory();
}

static plumb_error *add_fault(fuzzing *f, const grading *graded, size_t index, uint64_t seed)
{
    plumb_diagnosis *d = f->s->d;
    const plumb_diagnosis *from = graded->found;
    fault added = from->faults.items[index];
    TRY(ARENA_NEW(&d->pool, added.origin, 1));
    *added.origin =
        (fuzz_origin){&d->tallies.items[graded->tally],
                      is_refusal(f, graded, index) ? GRADE_REFUSED : graded->grade, graded->pass};
    TRY(LIST_ADD(&d->pool, &added.origin->seeds, seed));
    TRY(write_replay(f, graded, added.origin));
    for (size_t i = 0; i < from->nodes.count; i++) {
        plumb_named_node node = from->nodes.items[i];
        node.fault = d->faults.count;
        if (from->nodes.items[i].fault == index)
            TRY(LIST_ADD(&d->pool, &d->nodes, node));
    }
    return LIST_ADD(&d->pool, &d->faults, added);
}

static void release_diagnosis(void *diagnosis)
{
    plumb_diagnosis_free(diagnosis);
}

static plumb_error *note_key(fuzzing *f, const char *key, size_t place)
{
    key = arena_string(&f->s->pool, key);
    return key ? map_set(&f->s->pool, &f->known, key, place) : error_no_memory();
}

static plumb_error *note_seed(fuzzing *f, const char *key, uint64_t seed)
{
    plumb_diagnosis *d = f->s->d;
    fuzz_origin *origin = d->faults.items[map_get(&f->known, key)].origin;
    bool again = origin->seeds.items[origin->seeds.count - 1] == seed;
    return again ? NULL : LIST_ADD(&d->pool, &origin->seeds, seed);
}

static plumb_error *gather_faults(fuzzing *f, examination *e, grading *graded)
{
    plumb_diagnosis *d = f->s->d;
    const grading seen = *graded;
    if (seen.grade == GRADE_UNEXPLAINED)
        observe_log(f->s->observer, PLUMB_LOG_INFO, "Seed %" PRIu64 " is unexplained in %s",
                    e->seed, d->tallies.items[seen.tally].name);
    /* It may have become known since, by a graph that ran beside this one. */
    if (seen.refusal && map_has(&f->known, seen.refusal))
        return note_seed(f, seen.refusal, e->seed);
    for (size_t i = 0; seen.found && i < seen.found->faults.count; i++) {
        const char *key = NULL;
        if (!is_refusal(f, &seen, i))
            TRY(key_of(&e->pool, &seen, i, &key));
        else if (!(key = refusal_key(&e->pool, seen.tally, seen.found->faults.items[i].finding)))
            return error_no_memory();
        if (!map_has(&f->known, key)) {
            bool first = graded->found != NULL;
            graded->found = NULL;
            if (first && seen.grade == GRADE_FAULT)
                observe_log(f->s->observer, PLUMB_LOG_INFO,
                            "Seed %" PRIu64 " shows something new in %s", e->seed,
                            d->tallies.items[seen.tally].name);
            TRY(first ? arena_own(&d->pool, release_diagnosis, seen.found) : NULL);
            TRY(add_fault(f, &seen, i, e->seed));
            TRY(note_key(f, key, d->faults.count - 1));
        }
        TRY(note_seed(f, key, e->seed));
        if (seen.refusal && is_refusal(f, &seen, i) && !map_has(&f->known, seen.refusal))
            TRY(note_key(f, seen.refusal, map_get(&f->known, key)));
    }
    return NULL;
}

plumb_error *fuzz_gather(fuzzing *f, examination *e)
{
    plumb_diagnosis *d = f->s->d;
    for (size_t i = 0; i < e->gradings.count; i++) {
        grading *graded = e->gradings.items[i];
        bool known = graded->refusal && map_has(&f->known, graded->refusal);
        d->tallies.items[graded->tally].models[known ? GRADE_REFUSED : graded->grade]++;
        d->tallies.items[graded->tally].compared += graded->compared;
        TRY(gather_faults(f, e, graded));
    }
    d->graphs++;
    return NULL;
}

static int worse_first(const void *a, const void *b, void *context)
{
    const fault *faults = context;
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    const fuzz_origin *l = faults[left].origin, *r = faults[right].origin;
    if (l->grade != r->grade)
        return l->grade > r->grade ? -1 : 1;
    if (l->seeds.count != r->seeds.count)
        return l->seeds.count > r->seeds.count ? -1 : 1;
    return (left > right) - (left < right);
}

/* Refusals go last, and within a grade the most common first. */
static plumb_error *sort_faults(arena *pool, plumb_diagnosis *d)
{
    size_t count = d->faults.count, *order, *places;
    fault *sorted;
    TRY(ARENA_NEW(pool, order, count));
    TRY(ARENA_NEW(pool, places, count));
    TRY(ARENA_NEW(&d->pool, sorted, count));
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, worse_first, d->faults.items);
    for (size_t i = 0; i < count; i++) {
        sorted[i] = d->faults.items[order[i]];
        places[order[i]] = i;
    }
    for (size_t i = 0; i < d->nodes.count; i++)
        d->nodes.items[i].fault = places[d->nodes.items[i].fault];
    d->faults.items = sorted;
    d->faults.capacity = count;
    return NULL;
}

static plumb_error *hint_at_tally(plumb_diagnosis *d, const fuzz_tally *t)
{
    static const char *const phrases[GRADE_COUNT] = {"agree", "differ only by rounding", "refused",
                                                     "unexplained", "at fault"};
    buffer text = {0};
    buffer_printf(&text, "%s%s | %zu agree", t->runtime ? "" : "The pass ", t->name, *t->models);
    for (int grade = 1; grade < GRADE_COUNT; grade++)
        if (t->models[grade])
            buffer_printf(&text, ", %zu %s", t->models[grade], phrases[grade]);
    const char *hint = buffer_finish(&text, &d->pool);
    return hint ? LIST_ADD(&d->pool, &d->hints, hint) : error_no_memory();
}

/* A runner must have been compared on half of the graphs, and without one some pass must. */
static const fuzz_tally *too_little_compared(const fuzzing *f)
{
    const plumb_diagnosis *d = f->s->d;
    bool by_passes = f->runners.count == 1;
    for (const fuzz_tally *t = d->tallies.items; t < d->tallies.items + d->tallies.count; t++) {
        if (by_passes && t->compared)
            return NULL;
        if (t->runtime && 2 * t->compared < MAX(d->graphs, 1))
            return t;
    }
    return by_passes ? d->tallies.items : NULL;
}

plumb_error *fuzz_conclude(fuzzing *f)
{
    plumb_diagnosis *d = f->s->d;
    const fuzz_tally *lacking = too_little_compared(f);
    size_t found[GRADE_COUNT] = {0};
    buffer text = {0};
    TRY(sort_faults(&f->s->pool, d));
    for (size_t i = 0; i < d->tallies.count; i++)
        TRY(hint_at_tally(d, &d->tallies.items[i]));
    for (size_t i = 0; i < d->faults.count; i++)
        found[d->faults.items[i].origin->grade]++;
    d->verdict = found[GRADE_FAULT]         ? "fault"
                 : found[GRADE_UNEXPLAINED] ? "unexplained"
                 : lacking                  ? "none"
                                            : "sound";
    d->passed = strcmp(d->verdict, "sound") == 0;
    buffer_printf(&text, "%zu graph%s from seed %zu: %zu fault%s", d->graphs,
                  text_plural(d->graphs), f->options.seed, found[GRADE_FAULT],
                  text_plural(found[GRADE_FAULT]));
    if (found[GRADE_UNEXPLAINED])
        buffer_printf(&text, ", %zu unexplained", found[GRADE_UNEXPLAINED]);
    if (found[GRADE_REFUSED])
        buffer_printf(&text, ", %zu refusal%s", found[GRADE_REFUSED],
                      text_plural(found[GRADE_REFUSED]));
    if (lacking)
        buffer_printf(&text,
                      ". %s was compared on only %zu, which is too few to pass; choose the graphs "
                      "with --ops or --types",
                      lacking->name, lacking->compared);
    return (d->summary = buffer_finish(&text, &d->pool)) ? NULL : error_no_memory();
}
