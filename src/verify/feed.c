#include "verify/feed.h"

#include "base/path.h"
#include "base/text.h"

/* Files of one array each are grouped, as many to an iteration as the model has inputs. */
plumb_error *inputs_load(arena *pool, plumb_names paths, const plumb_model *model, plumb_data **out)
{
    plumb_tensors *open = NULL;
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, out));
    for (size_t i = 0; i < paths.count; i++) {
        plumb_data *file;
        TRY(data_load_in(pool, paths.items[i], PLUMB_DATA_INPUTS, &file));
        const plumb_tensors *first = plumb_data_iteration(file, 0, 0);
        if (!first)
            return error_invalid("%s holds no iteration; save the inputs again", paths.items[i]);
        if (!path_has_extension(paths.items[i], ".npy") &&
            !path_has_extension(paths.items[i], ".pb")) {
            TRY(data_extend(*out, &file->series.items[0]));
            open = NULL;
            continue;
        }
        if (!open || (model && open->names.count >= model->inputs.count) ||
            (first->names.count && plumb_tensors_find(open, first->names.items[0])))
            TRY(data_next_iteration(*out, &open));
        TRY(tensors_merge(open, first));
    }
    return NULL;
}

plumb_error *inputs_fit_in(arena *pool, const plumb_model *model, const plumb_data *given,
                           const plumb_observer *observer, plumb_data **out)
{
    if (!plumb_data_iteration_count(given, 0))
        return error_invalid("the inputs hold no iteration, so nothing can be run");
    TRY(plumb_error_wrap(plumb_inputs_fit(model, given, observer, out), "feeding %s", model->path));
    return data_keep(pool, *out);
}

void inputs_describe(buffer *out, const plumb_data *inputs)
{
    const plumb_tensors *first = plumb_data_iteration(inputs, 0, 0);
    size_t count = first->names.count, iterations = plumb_data_iteration_count(inputs, 0);
    buffer_puts(out, count ? "" : "(none)");
    for (size_t i = 0; i < MIN(count, 3); i++) {
        buffer_printf(out, "%s'%s' ", i ? ", " : "", first->names.items[i]);
        shape_text(out, first->values.items[i]->rank, first->values.items[i]->dims);
    }
    if (count > 3)
        buffer_printf(out, " and %zu more", count - 3);
    buffer_printf(out, ", %zu iteration%s", iterations, text_plural(iterations));
}
