/* Which outputs of a round go together. */
#include <stdlib.h>

#include "base/text.h"
#include "graph/graphdef.h"
#include "verify/names.h"
#include "verify/round.h"

static plumb_error *add_match(round_state *r, size_t index, const char *partner)
{
    match *added;
    TRY(ARENA_NEW(r->scratch, added, 1));
    const char *name = r->a->names.items[index];
    size_t place = map_get(&r->b->places, partner);
    if (place == NOT_FOUND)
        return error_unknown_name("output", partner, names_of(&r->b->names));
    *added = (match){name, r->b->names.items[place], judge_rank(r->judge, name), r->matches.count};
    return LIST_ADD(r->scratch, &r->matches, added);
}

static void warn_left_out(const round_state *r, const name_list *names, size_t series)
{
    buffer text = {0};
    text_list(&text, names_of(names), 3);
    if (names->count) {
        result_leave_unchecked(r->judge->result, "%s, which only %s has", buffer_text(&text),
                               series_name(r, series));
        observe_log(&r->judge->result->observer, PLUMB_LOG_WARNING,
                    "Not compared, since only %s has %s: %s", series_name(r, series),
                    names->count == 1 ? "it" : "them", buffer_text(&text));
    }
    buffer_free(&text);
}

#define LENGTH ".length"

bool is_length(const plumb_tensors *tensors, const char *name)
{
    const plumb_tensor *tensor = plumb_tensors_find(tensors, name);
    return tensor && tensor->dtype == PLUMB_INT64 && !tensor->rank &&
           strlen(name) > strlen(LENGTH) &&
           strcmp(name + strlen(name) - strlen(LENGTH), LENGTH) == 0;
}

/* What stands in `b` for an output that is a tensor on one side and missing on the other. */
static plumb_error *find_other_form(round_state *r, const char *name, size_t *partner)
{
    bool length = is_length(r->a, name);
    const char *other = length ? arena_text(r->scratch, name, strlen(name) - strlen(LENGTH))
                               : arena_printf(r->scratch, "%s" LENGTH, name);
    if (!other)
        return error_no_memory();
    if (!map_has(&r->b->places, name) && !map_has(&r->a->places, other) &&
        map_has(&r->b->places, other) && length != is_length(r->b, other))
        *partner = map_get(&r->b->places, other);
    return NULL;
}

static plumb_error *find_partners(round_state *r, size_t **out)
{
    plumb_names a = names_of(&r->a->names);
    const judge *j = r->judge;
    bool *exact, names_agree = false;
    TRY(ARENA_NEW(r->scratch, exact, a.count));
    for (size_t i = 0; i < a.count; i++)
        names_agree |= map_get_any_port(&r->b->places, a.items[i]) != NOT_FOUND;
    /* Two versions of a model have inner tensors that the other lacks, and that nothing stands for.
     */
    for (size_t i = 0; i < a.count; i++)
        exact[i] = j->options.exact_names || is_length(r->a, a.items[i]) ||
                   (names_agree && map_has(&j->order.places, a.items[i]) &&
                    !map_has(&j->declared, a.items[i]));
    TRY(names_pair(r->scratch, a, names_of(&r->b->names), exact, out));
    for (size_t i = 0; i < a.count; i++)
        TRY(find_other_form(r, a.items[i], &(*out)[i]));
    return NULL;
}

static plumb_error *match_by_name(round_state *r)
{
    enum { MOST_SHOWN = 4 };
    plumb_names a = names_of(&r->a->names), b = names_of(&r->b->names);
    const plumb_observer *observer = &r->judge->result->observer;
    name_list only_a = {0}, only_b = {0};
    size_t *partners = NULL, inexact = 0;
    TRY(find_partners(r, &partners));
    for (size_t i = 0; i < a.count; i++) {
        if (partners[i] == NOT_FOUND) {
            TRY(LIST_ADD(r->scratch, &only_a, a.items[i]));
            continue;
        }
        TRY(add_match(r, i, b.items[partners[i]]));
        if (!names_equal_but_port(a.items[i], b.items[partners[i]]) && inexact++ < MOST_SHOWN)
            observe_log(observer, PLUMB_LOG_WARNING,
                        "Output '%s' is compared with '%s', as the names differ; --exact-names "
                        "forbids that",
                        a.items[i], b.items[partners[i]]);
    }
    if (inexact > MOST_SHOWN)
        observe_log(observer, PLUMB_LOG_WARNING,
                    "%zu more outputs are compared under other names; -v lists them",
                    inexact - MOST_SHOWN);
    TRY(names_left_over(r->scratch, b, partners, a.count, &only_b));
    if (r->matches.count) {
        warn_left_out(r, &only_a, r->totals->a);
        warn_left_out(r, &only_b, r->totals->b);
    }
    return NULL;
}

static plumb_error *match_by_callback(round_state *r)
{
    const plumb_judge_options *options = &r->judge->options;
    for (size_t i = 0; i < r->a->names.count; i++) {
        plumb_names partners = {0};
        TRY(options->map_output(options->context, r->a->names.items[i], r->b, &partners));
        for (size_t k = 0; k < partners.count; k++)
            TRY(add_match(r, i, partners.items[k]));
        if (!partners.count)
            result_leave_unchecked(r->judge->result, "'%s', which is mapped to no output",
                                   r->a->names.items[i]);
    }
    return NULL;
}

static int in_graph_order(const void *first, const void *second)
{
    const match *a = *(match *const *)first, *b = *(match *const *)second;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

static plumb_error *nothing_compared(const round_state *r)
{
    return error_invalid("%s and %s have no output in common, so nothing can be compared; `plumb "
                         "inspect data` lists what a file holds",
                         series_name(r, r->totals->a), series_name(r, r->totals->b));
}

plumb_error *round_match_outputs(round_state *r)
{
    TRY(r->judge->options.map_output ? match_by_callback(r) : match_by_name(r));
    if (!r->matches.count)
        return nothing_compared(r);
    qsort((void *)r->matches.items, r->matches.count, sizeof(void *), in_graph_order);
    return NULL;
}
