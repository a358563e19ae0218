#include "pipe/catalog.h"

#include "base/text.h"

static plumb_error *swap(void *context, plumb_request *request, plumb_filter_choice *out)
{
    (void)context;
    *out = plumb_request_get(request, "result") ? PLUMB_FILTER_RUN : PLUMB_FILTER_BREAK;
    TRY(request_copy_entry(request, "data", request, "result"));
    plumb_request_remove(request, "result");
    return NULL;
}

static plumb_error *otherwise(void *context, plumb_request *request, plumb_filter_choice *out)
{
    (void)context;
    *out = plumb_request_get(request, "result") ? PLUMB_FILTER_SKIP : PLUMB_FILTER_RUN;
    return NULL;
}

static plumb_error *always(void *choice, plumb_request *request, plumb_filter_choice *out)
{
    (void)request;
    *out = *(plumb_filter_choice *)choice;
    return NULL;
}

#define ALWAYS(name, choice) {0, name, &(plumb_filter_choice){PLUMB_FILTER_##choice}, always}

static const plumb_filter filters[] = {
    {0, "swap", NULL, swap},
    {0, "or", NULL, otherwise},
    ALWAYS("run", RUN),
    ALWAYS("skip", SKIP),
    ALWAYS("serial_skip", SERIAL_SKIP),
    ALWAYS("subgraph_skip", SUBGRAPH_SKIP),
    ALWAYS("break", BREAK),
    ALWAYS("error", ERROR),
};

plumb_filter_choice filter_apply(const plumb_filter *filter, plumb_request *request)
{
    plumb_filter_choice choice = PLUMB_FILTER_ERROR;
    plumb_request_fail(request, filter->decide(filter->context, request, &choice));
    if (!request->error && (unsigned)choice >= PLUMB_FILTER_ERROR)
        request->error = plumb_error_new(PLUMB_RUNTIME, "it says Error");
    if (!request->error)
        return choice;
    request_wrap_error(request, "filter", filter->name);
    return PLUMB_FILTER_BREAK;
}

plumb_error *catalog_read(arena *pool, const plumb_pipe_options *options, catalog *out)
{
    for (size_t i = 0; i < options->stage_count; i++) {
        plumb_stage stage;
        TRY(options_copy(&stage, sizeof stage, options->stages[i]));
        if (!stage.name || !stage.run)
            return error_invalid("stage %zu needs a name and a `run`", i);
        TRY(LIST_ADD(pool, &out->stages, stage));
    }
    for (size_t i = 0; i < options->filter_count; i++) {
        plumb_filter filter;
        TRY(options_copy(&filter, sizeof filter, options->filters[i]));
        if (!filter.name || !filter.decide)
            return error_invalid("filter %zu needs a name and a `decide`", i);
        TRY(LIST_ADD(pool, &out->filters, filter));
    }
    return NULL;
}

static plumb_error *unknown(const char *what, const char *name, const name_list *known)
{
    buffer text = {0};
    buffer_printf(&text, "there is no %s named '%s'; ", what, name);
    if (known->count)
        text_hint(&text, name, names_of(known));
    else
        buffer_puts(&text, "register it before the pipe is made");
    return buffer_to_error(&text, PLUMB_UNSUPPORTED);
}

plumb_error *catalog_stage(arena *pool, const catalog *own, const char *name, bool own_only,
                           const plumb_stage **out, bool *built_in)
{
    static const plumb_stage *const lists[] = {model_stages, plain_stages, image_stages};
    name_list known = {0};
    *built_in = true;
    for (size_t i = 0; i < COUNT_OF(lists) && !own_only; i++) {
        for (*out = lists[i]; (*out)->name; ++*out) {
            if (names_match((*out)->name, name))
                return NULL;
            TRY(LIST_ADD(pool, &known, (*out)->name));
        }
    }
    *built_in = false;
    for (size_t i = 0; i < own->stages.count; i++) {
        if (strcmp((*out = &own->stages.items[i])->name, name) == 0)
            return NULL;
        TRY(LIST_ADD(pool, &known, (*out)->name));
    }
    if (!own_only)
        TRY(LIST_ADD(pool, &known, "Sequential"));
    return unknown("backend", name, &known);
}

plumb_error *catalog_filter(arena *pool, const catalog *own, const char *text,
                            const plumb_filter **out)
{
    static const char prefix[] = "Python[";
    size_t size = strlen(text);
    bool own_only = span_starts(span_of(text), prefix) && text[size - 1] == ']';
    name_list known = {0};
    if (own_only && !(text = arena_text(pool, text + strlen(prefix), size - strlen(prefix) - 1)))
        return error_no_memory();
    for (size_t i = 0; i < COUNT_OF(filters) && !own_only; i++) {
        if (names_match((*out = &filters[i])->name, text))
            return NULL;
        TRY(LIST_ADD(pool, &known, filters[i].name));
    }
    for (size_t i = 0; i < own->filters.count; i++) {
        if (strcmp((*out = &own->filters.items[i])->name, text) == 0)
            return NULL;
        TRY(LIST_ADD(pool, &known, (*out)->name));
    }
    return unknown("filter", text, &known);
}
