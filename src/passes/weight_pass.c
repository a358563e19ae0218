#include "passes/weight_pass.h"

#include "base/text.h"
#include "passes/sparsity.h"

static plumb_error *find_excluded(editor *e, const plumb_weight_options *options, bool **out)
{
    const slot_list *slots = &e->program->slots;
    name_map listed = {0}, present = {0};
    name_list weights = {0};
    TRY(ARENA_NEW(&e->pool, *out, slots->count));
    for (size_t i = 0; i < options->exclude.count; i++)
        TRY(map_set(&e->pool, &listed, options->exclude.items[i], i));
    for (size_t i = 0; i < slots->count; i++) {
        if (!slots->items[i]->weight)
            continue;
        (*out)[i] = map_has(&listed, slots->items[i]->name);
        TRY(map_set(&e->pool, &present, slots->items[i]->name, i));
        TRY(LIST_ADD(&e->pool, &weights, slots->items[i]->name));
    }
    for (size_t i = 0; i < options->exclude.count; i++)
        if (!map_has(&present, options->exclude.items[i]))
            return error_unknown_name("weight", options->exclude.items[i], names_of(&weights));
    return NULL;
}

typedef struct {
    weight_pass_body *body;
    plumb_weight_options options;
} request;

static plumb_error *set_up_and_run(editor *e, const void *context)
{
    const request *asked = context;
    weight_pass pass = {e, asked->options};
    TRY(find_excluded(e, &pass.options, &pass.excluded));
    TRY(sparsity_axes(&e->pool, e->program, &pass.axes));
    return asked->body(&pass);
}

plumb_error *weight_pass_run(const plumb_model *model, weight_pass_body *body,
                             const plumb_weight_options *options, plumb_model **out)
{
    request asked = {body};
    *out = NULL;
    TRY(options_copy(&asked.options, sizeof asked.options, options));
    return edit_copy(model, set_up_and_run, &asked, out);
}
