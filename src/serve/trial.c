/* What a version must get through before it is put in service: its warm-ups, and the comparison
 * that is saved beside it. Both go the way that requests will. */
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "compare/diff.h"
#include "protocol/values.h"
#include "serve/model.h"
#include "verify/feed.h"
#include "verify/random.h"

typedef struct {
    query query;
    sem_t done;
} waited_query;

static void wake_loader(query *q)
{
    sem_post(&((waited_query *)q)->done);
}

static void start_on_loop(task *self)
{
    query_start((query *)self);
}

static void release_query(void *q)
{
    query_clear(q);
}

static plumb_error *prepare(arena *pool, served_version *s, query **out)
{
    waited_query *w;
    TRY(ARENA_NEW(pool, w, 1));
    TRY(arena_own(pool, release_query, w));
    *out = &w->query;
    (*out)->done = wake_loader;
    (*out)->is_trial = true;
    return query_prepare(*out, pool, served_version_retain(s));
}

static plumb_error *run(query *q)
{
    waited_query *w = (waited_query *)q;
    sem_init(&w->done, 0, 0);
    loop_post(&q->model->server->loop, &q->task, start_on_loop);
    semaphore_wait(&w->done);
    sem_destroy(&w->done);
    return error_copy(q->error);
}

static plumb_error *read_sample_file(arena *pool, const model_source *source, const char *name,
                                     size_t rows, wire_tensor *tensor)
{
    const char *path = arena_printf(pool, "%s/warmup/%s", source->folder, name);
    blob *file, *all;
    if (!is_plain_name(name))
        return error_invalid("input_data_file must name a file in the folder `warmup`");
    TRY(path ? plumb_error_wrap(blob_open(path, &file), "%s", path) : error_no_memory());
    TRY(blob_keep(pool, file));
    TRY(blob_new(file->size * rows, &all));
    TRY(blob_keep(pool, all));
    for (size_t i = 0; file->size && i < rows; i++)
        memcpy(all->data + i * file->size, file->data, file->size);
    return values_from_raw(pool, all, blob_span(all), tensor);
}

static plumb_error *make_sample(arena *pool, const served_version *s, const model_source *source,
                                const config_sample *sample, int64_t rows, const plumb_tensor **out)
{
    plumb_dtype dtype = datatype_of_number(sample->data_type);
    wire_tensor tensor = {.datatype = datatype_name(dtype)};
    twister random;
    if (s->config->max_batch_size)
        TRY(LIST_ADD(pool, &tensor.shape, rows));
    for (size_t i = 0; i < sample->dims.count; i++)
        TRY(LIST_ADD(pool, &tensor.shape, sample->dims.items[i]));
    if (*sample->input_data_file) {
        TRY(read_sample_file(pool, source, sample->input_data_file, (size_t)rows, &tensor));
        *out = tensor.value;
        return NULL;
    }
    twister_seed(&random, 1);
    TRY(random_tensor(&random, dtype, (int)MIN(tensor.shape.count, INT16_MAX), tensor.shape.items,
                      0, sample->random_data != 0, (plumb_tensor **)out));
    return tensor_keep(pool, (plumb_tensor *)*out);
}

static plumb_error *warm_up(arena *pool, served_version *s, const model_source *source,
                            const config_warmup *warmup)
{
    int64_t rows =
        s->config->max_batch_size ? MIN(MAX(warmup->batch_size, 1), PLUMB_MAX_BATCH + 1) : 1;
    query *q;
    TRY(prepare(pool, s, &q));
    for (size_t k = 0; k < warmup->inputs.count; k++) {
        const map_entry *given = warmup->inputs.items[k];
        size_t place;
        TRY(port_find(s, true, given->key, &place));
        TRY(plumb_error_wrap(
            given->message ? make_sample(pool, s, source, given->message, rows, &q->inputs[place])
                           : error_invalid("it has no value"),
            "input '%s'", given->key));
    }
    return run(q);
}

static plumb_error *find_file(arena *pool, const char *prefix, const char *name, const char **out)
{
    static const char *const extensions[] = {"npz", "json", "safetensors"};
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        if (!(*out = arena_printf(pool, "%s%s.%s", prefix, name, extensions[i])))
            return error_no_memory();
        /* A link that leads nowhere is a comparison that cannot be made. */
        if (lstat(*out, &(struct stat){0}) == 0)
            return NULL;
    }
    *out = NULL;
    return NULL;
}

plumb_error *trial_find(arena *pool, const model_source *source, const char **inputs,
                        const char **outputs)
{
    char folder[PATH_MAX];
    path_folder(source->file ? source->file : ".", folder);
    const char *const folders[] = {source->version_folder, source->folder, source->home};
    *inputs = *outputs = NULL;
    /* A version may have outputs of its own for the inputs that all share, and not the reverse. */
    for (size_t i = 0; i < (source->file ? 1 : COUNT_OF(folders)) && !*inputs; i++) {
        const char *prefix = source->file ? arena_printf(pool, "%s/%s.", folder, source->name)
                                          : arena_printf(pool, "%s/", folders[i]);
        TRY(prefix ? find_file(pool, prefix, "inputs", inputs) : error_no_memory());
        TRY(*outputs ? NULL : find_file(pool, prefix, "outputs", outputs));
    }
    return !*inputs == !*outputs
               ? NULL
               : error_invalid("%s has no %s beside it; save both with `plumb run --save-inputs "
                               "--save-outputs`",
                               *inputs ? *inputs : *outputs, *inputs ? "outputs" : "inputs");
}

static plumb_error *read_criteria(arena *pool, const served_version *s, const plumb_criteria **out)
{
    static const char *const keys[] = {"atol", "rtol", "min_cosine"};
    static const plumb_setting settings[] = {PLUMB_ATOL, PLUMB_RTOL, PLUMB_MIN_COSINE};
    plumb_criteria *own = NULL;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *text = config_parameter(s->config, keys[i]);
        long double value;
        if (!text)
            continue;
        if (!text_to_number(text, &value))
            return error_invalid("the parameter %s is '%s', and must be a number", keys[i], text);
        TRY(own ? NULL : criteria_new_in(pool, &own));
        TRY(plumb_criteria_set(own, NULL, settings[i], (double)value));
    }
    *out = own ? own : s->server->options.criteria;
    return NULL;
}

static plumb_error *mismatch(const char *name, const plumb_tensor *ours, const plumb_tensor *saved,
                             const plumb_diff *diff)
{
    buffer text = {0};
    buffer_printf(&text, "the output '%s' ", name);
    if (!tensor_same_shape(ours, saved) || !dtype_is_real(ours->dtype)) {
        buffer_puts(&text, "differs: it is ");
        tensor_describe(&text, ours);
        buffer_puts(&text, ", and was ");
        tensor_describe(&text, saved);
    } else if (diff->non_finite) {
        buffer_printf(&text, "has NaN or an infinity in %zu places, now or as saved",
                      diff->non_finite);
    } else {
        buffer_printf(&text, "is off by up to %.3g, in %zu of %zu elements", diff->max_abs_diff,
                      diff->mismatches, diff->count);
    }
    return buffer_to_error(&text, PLUMB_INVALID);
}

static bool is_kept_back(const served_version *s, const char *name)
{
    bool found = false;
    for (size_t i = 0; s->graph && i < s->graph->output_names.count; i++)
        found |= strcmp(s->graph->output_names.items[i], name) == 0;
    return found && !map_has(&s->outputs.places, name);
}

static plumb_error *compare_once(arena *pool, served_version *s, const plumb_tensors *inputs,
                                 const plumb_tensors *saved, const plumb_criteria *criteria)
{
    size_t place, elements = 0;
    query *q;
    TRY(prepare(pool, s, &q));
    q->has_model_shapes = true;
    for (size_t k = 0; k < inputs->names.count; k++) {
        TRY(port_find(s, true, inputs->names.items[k], &place));
        q->inputs[place] = inputs->values.items[k];
    }
    TRY(run(q));
    for (size_t k = 0; k < saved->names.count; k++) {
        const char *name = saved->names.items[k];
        plumb_diff diff = {sizeof diff};
        if (is_kept_back(s, name))
            continue;
        TRY(port_find(s, false, name, &place));
        TRY(tensor_compare_strictly(q->outputs[place], saved->values.items[k], criteria, name,
                                    &diff));
        if (!diff.passed)
            return mismatch(name, q->outputs[place], saved->values.items[k], &diff);
        elements += saved->values.items[k]->count;
    }
    return elements ? NULL : error_invalid("it holds no element of any output that is served");
}

static plumb_error *tell_match(arena *pool, const served_version *s, const plumb_tensors *saved,
                               const char *path)
{
    name_list left = {0};
    buffer text = {0};
    for (size_t i = 0; i < s->outputs.count; i++)
        if (!plumb_tensors_find(saved, s->outputs.items[i].name))
            TRY(LIST_ADD(pool, &left, s->outputs.items[i].name));
    text_list(&text, names_of(&left), 3);
    observe_log(&s->server->observer, left.count ? PLUMB_LOG_WARNING : PLUMB_LOG_INFO,
                "'%s', version %s, matches %s%s%s", s->name, s->version, path,
                left.count ? ". Not checked, as that file lacks them, are the outputs " : "",
                buffer_text(&text));
    buffer_free(&text);
    return NULL;
}

static plumb_error *compare(arena *pool, served_version *s, const char *inputs_path,
                            const char *outputs_path)
{
    const plumb_criteria *criteria;
    plumb_data *inputs, *saved;
    TRY(read_criteria(pool, s, &criteria));
    TRY(data_load_in(pool, inputs_path, PLUMB_DATA_INPUTS, &inputs));
    TRY(data_load_in(pool, outputs_path, PLUMB_DATA_RESULTS, &saved));
    if (s->graph)
        TRY(inputs_fit_in(pool, s->graph, inputs, &s->server->observer, &inputs));
    size_t count = plumb_data_iteration_count(inputs, 0);
    if (!count || plumb_data_iteration_count(saved, 0) != count)
        return error_invalid("it has %zu iterations, and %s has %zu",
                             plumb_data_iteration_count(saved, 0), inputs_path, count);
    for (size_t k = 0; k < count; k++) {
        arena scratch = {0};
        plumb_error *err = compare_once(&scratch, s, plumb_data_iteration(inputs, 0, k),
                                        plumb_data_iteration(saved, 0, k), criteria);
        arena_free(&scratch);
        TRY(count > 1 ? plumb_error_wrap(err, "iteration %zu", k) : err);
    }
    return tell_match(pool, s, plumb_data_iteration(saved, 0, 0), outputs_path);
}

plumb_error *trial_compare(served_version *s)
{
    arena pool = {0};
    plumb_error *err =
        s->saved_outputs ? compare(&pool, s, s->saved_inputs, s->saved_outputs) : NULL;
    arena_free(&pool);
    return plumb_error_wrap(err, "it fails the comparison with %s", s->saved_outputs);
}

plumb_error *trial_run(served_version *s, const model_source *source)
{
    for (size_t i = 0; i < s->config->model_warmup.count; i++) {
        const config_warmup *warmup = s->config->model_warmup.items[i];
        for (int64_t k = 0; k < MAX(warmup->count, 1) && !s->server->draining; k++) {
            arena pool = {0};
            plumb_error *err = warm_up(&pool, s, source, warmup);
            arena_free(&pool);
            TRY(plumb_error_wrap(err, "the warm-up '%s'", warmup->name));
        }
    }
    return trial_compare(s);
}
