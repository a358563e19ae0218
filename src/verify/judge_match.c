/* Which outputs of an iteration go together. */
#include <stdlib.h>

#include "base/text.h"
#include "graph/graphdef.h"
#include "verify/judge_iteration.h"
#include "verify/names.h"

static plumb_error *add_match(judged_iteration *it, size_t index, const char *partner)
{
    match *added;
    TRY(ARENA_NEW(it->scratch, added, 1));
    const char *name = it->a->names.items[index];
    size_t place = map_get(&it->b->places, partner);
    if (place == NOT_FOUND)
        return error_unknown_name("output", partner, names_of(&it->b->names));
    *added =
        (match){name, it->b->names.items[place], judge_rank(it->judge, name), it->matches.count};
    return LIST_ADD(it->scratch, &it->matches, added);
}

static void warn_left_out(const judged_iteration *it, const name_list *names, size_t series)
{
    buffer text = {0};
    text_list(&text, names_of(names), 3);
    if (names->count) {
        result_leave_unchecked(it->judge->result, "%s, which only %s has", buffer_text(&text),
                               series_name(it, series));
        observe_log(&it->judge->result->observer, PLUMB_LOG_WARNING,
                    "Not compared, since only %s has %s: %s", series_name(it, series),
                    names->count == 1 ? "it" : "them", buffer_text(&text));
    }
    buffer_free(&text);
}

#define LENGTH ".length"

bool tensor_is_length(const plumb_tensors *tensors, const char *name)
{
    const plumb_tensor *tensor = plumb_tensors_find(tensors, name);
    return tensor && tensor->dtype == PLUMB_INT64 && !tensor->rank &&
           strlen(name) > strlen(LENGTH) &&
           strcmp(name + strlen(name) - strlen(LENGTH), LENGTH) == 0;
}

/* What stands in `b` for an output that is a tensor on one side and missing on the other. */
static plumb_error *find_other_form(judged_iteration *it, const char *name, size_t *partner)
{
    bool length = tensor_is_length(it->a, name);
    const char *other = length ? arena_text(it->scratch, name, strlen(name) - strlen(LENGTH))
                               : arena_printf(it->scratch, "%s" LENGTH, name);
    if (!other)
        return error_no_memory();
    if (!map_has(&it->b->places, name) && !map_has(&it->a->places, other) &&
        map_has(&it->b->places, other) && length != tensor_is_length(it->b, other))
        *partner = map_get(&it->b->places, other);
    return NULL;
}

static plumb_error *find_partners(judged_iteration *it, size_t **out)
{
    plumb_names a = names_of(&it->a->names);
    const judge *j = it->judge;
    bool *exact, names_agree = false;
    TRY(ARENA_NEW(it->scratch, exact, a.count));
    for (size_t i = 0; i < a.count; i++)
        names_agree |= map_get_any_port(&it->b->places, a.items[i]) != NOT_FOUND;
    /* Two versions of a model have inner tensors that the other lacks, and that nothing stands for.
     */
    for (size_t i = 0; i < a.count; i++)
        exact[i] = j->options.exact_names || tensor_is_length(it->a, a.items[i]) ||
                   (names_agree && map_has(&j->order.places, a.items[i]) &&
                    !map_has(&j->declared, a.items[i]));
    TRY(names_pair(it->scratch, a, names_of(&it->b->names), exact, out));
    for (size_t i = 0; i < a.count; i++)
        TRY(find_other_form(it, a.items[i], &(*out)[i]));
    return NULL;
}

static plumb_error *match_by_name(judged_iteration *it)
{
    enum { MOST_SHOWN = 4 };
    plumb_names a = names_of(&it->a->names), b = names_of(&it->b->names);
    const plumb_observer *observer = &it->judge->result->observer;
    name_list only_a = {0}, only_b = {0};
    size_t *partners = NULL, inexact = 0;
    TRY(find_partners(it, &partners));
    for (size_t i = 0; i < a.count; i++) {
        if (partners[i] == NOT_FOUND) {
            TRY(LIST_ADD(it->scratch, &only_a, a.items[i]));
            continue;
        }
        TRY(add_match(it, i, b.items[partners[i]]));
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
    TRY(names_left_over(it->scratch, b, partners, a.count, &only_b));
    if (it->matches.count) {
        warn_left_out(it, &only_a, it->totals->a);
        warn_left_out(it, &only_b, it->totals->b);
    }
    return NULL;
}

static plumb_error *match_by_callback(judged_iteration *it)
{
    const plumb_judge_options *options = &it->judge->options;
    for (size_t i = 0; i < it->a->names.count; i++) {
        plumb_names partners = {0};
        TRY(options->map_output(options->context, it->a->names.items[i], it->b, &partners));
        for (size_t k = 0; k < partners.count; k++)
            TRY(add_match(it, i, partners.items[k]));
        if (!partners.count)
            result_leave_unchecked(it->judge->result, "'%s', which is mapped to no output",
                                   it->a->names.items[i]);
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

static plumb_error *nothing_compared(const judged_iteration *it)
{
    return error_invalid("%s and %s have no output in common, so nothing can be compared; `plumb "
                         "inspect data` lists what a file holds",
                         series_name(it, it->totals->a), series_name(it, it->totals->b));
}

plumb_error *iteration_match_outputs(judged_iteration *it)
{
    TRY(it->judge->options.map_output ? match_by_callback(it) : match_by_name(it));
    if (!it->matches.count)
        return nothing_compared(it);
    qsort((void *)it->matches.items, it->matches.count, sizeof(void *), in_graph_order);
    return NULL;
}
