/* What `plumb inspect` shows, as text and as JSON. */
#include "api/inspect.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "api/api.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "compare/summary.h"
#include "engine/engine.h"
#include "format/json.h"
#include "passes/passes.h"

enum { DEEPEST_FOLDER = 16 };

typedef struct {
    arena pool;
    buffer text, facts;
    page lines;
} inspector;

static void inspector_start(inspector *in)
{
    *in = (inspector){0};
    in->lines = page_into(&in->text);
}

static plumb_error *inspector_finish(inspector *in, plumb_error *err, plumb_inspection **out)
{
    err = page_finish(&in->lines, err);
    if (!err && (in->text.failed || in->facts.failed))
        err = error_no_memory();
    *out = err ? NULL : memory_zeroed(1, sizeof **out + in->text.size + in->facts.size + 2);
    if (*out) {
        char *text = (char *)(*out + 1);
        (*out)->text = memcpy(text, buffer_text(&in->text), in->text.size);
        (*out)->json = memcpy(text + in->text.size + 1, buffer_text(&in->facts), in->facts.size);
    }
    buffer_free(&in->text);
    buffer_free(&in->facts);
    arena_free(&in->pool);
    return err || *out ? err : error_no_memory();
}

void plumb_inspection_free(plumb_inspection *inspection)
{
    memory_free(inspection);
}

/* Starts an item of a list that is open. */
static void add_comma(buffer *facts)
{
    buffer_puts(facts, facts->size && facts->data[facts->size - 1] != '[' ? ", " : "");
}

static plumb_error *list_unbounded_sizes(arena *pool, const plumb_model *model, name_list *out)
{
    op_program *program;
    TRY(program_read(pool, model, &program));
    for (size_t i = 0; i < program->steps.count; i++)
        if (is_unbounded_size(program->steps.items[i], 1))
            TRY(LIST_ADD(pool, out, program->steps.items[i]->in.items[1]->name));
    return NULL;
}

static plumb_error *show_model(inspector *in, const plumb_model *model,
                               const plumb_model_view *given)
{
    plumb_model_view view;
    name_list unbounded = {0};
    TRY(options_copy(&view, sizeof view, given));
    TRY(inspect_model(model,
                      &(model_view){view.layers || view.attributes, view.attributes, view.weights},
                      &in->lines));
    if (view.unbounded_sizes) {
        TRY(inspect_unbounded_sizes(model, &in->lines));
        TRY(list_unbounded_sizes(&in->pool, model, &unbounded));
    }
    buffer_puts(&in->facts, "{\"unbounded_sizes\": ");
    json_add_strings(&in->facts, names_of(&unbounded));
    buffer_puts(&in->facts, "}");
    return NULL;
}

plumb_error *plumb_inspect_model(const plumb_model *model, const plumb_model_view *view,
                                 plumb_inspection **out)
{
    inspector in;
    inspector_start(&in);
    return inspector_finish(&in, show_model(&in, model, view), out);
}

static plumb_error *add_tensor(buffer *facts, const plumb_tensor *tensor)
{
    static const char *const keys[] = {"min", "max", "mean", "std", "median"};
    value_summary s = {0};
    bool real = dtype_is_real(tensor->dtype);
    if (real)
        TRY(tensor_summarise(tensor, &s));
    json_add_member(facts, ", ", "dtype", plumb_dtype_name(tensor->dtype));
    buffer_puts(facts, ", \"shape\": [");
    for (int axis = 0; axis < tensor->rank; axis++)
        buffer_printf(facts, "%s%" PRId64, axis ? ", " : "", tensor->dims[axis]);
    buffer_printf(facts, "], \"non_finite\": %zu", real ? tensor->count - s.finite : 0);
    const double figures[] = {s.min, s.max, s.mean, sqrt(s.variance), s.median};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        buffer_printf(facts, ", \"%s\": ", keys[i]);
        json_add_number(facts, s.finite ? figures[i] : NAN);
    }
    buffer_puts(facts, "}");
    return NULL;
}

static plumb_error *add_series(buffer *facts, const data_series *series, bool named, size_t most)
{
    for (size_t i = 0; i < MIN(series->iterations.count, most); i++) {
        const plumb_tensors *tensors = series->iterations.items[i];
        for (size_t t = 0; t < tensors->names.count; t++) {
            add_comma(facts);
            json_add_member(facts, "{", "series", named ? series->name : NULL);
            buffer_printf(facts, ", \"iteration\": %zu", i);
            json_add_member(facts, ", ", "name", tensors->names.items[t]);
            TRY(add_tensor(facts, tensors->values.items[t]));
        }
    }
    return NULL;
}

static plumb_error *show_data(inspector *in, const plumb_data *data, const plumb_data_view *given)
{
    plumb_data_view v;
    TRY(options_copy(&v, sizeof v, given));
    data_view view = {v.all_iterations, v.values, v.histogram,
                      v.edge_items ? MIN(v.edge_items, SIZE_MAX / 4) : 3,
                      v.line_width ? MIN(v.line_width, SIZE_MAX / 4) : 75};
    TRY(inspect_data(data, &view, &in->lines));
    buffer_puts(&in->facts, "[");
    for (size_t s = 0; s < data->series.count; s++)
        TRY(add_series(&in->facts, &data->series.items[s], data->kind == PLUMB_DATA_RESULTS,
                       view.all_iterations ? SIZE_MAX : 1));
    buffer_puts(&in->facts, "]");
    return NULL;
}

plumb_error *plumb_inspect_data(const plumb_data *data, const plumb_data_view *view,
                                plumb_inspection **out)
{
    inspector in;
    inspector_start(&in);
    return inspector_finish(&in, show_data(&in, data, view), out);
}

plumb_error *engine_record_load(arena *pool, const char *path, const engine_record **out)
{
    plumb_model *model;
    if (!path_is_engine(path) && access(path, R_OK) == 0)
        return error_invalid("%s is not an engine of Plumb's; `plumb convert MODEL --cpu -o "
                             "model.plumb` builds one",
                             path);
    TRY(model_load_in(pool, path, NULL, &model));
    *out = model->engine;
    return NULL;
}

static void show_record(inspector *in, const engine_record *record)
{
    inspect_engine(record, 0, &in->lines);
    engine_record_json(record, &in->facts);
}

const plumb_model *plumb_engine_model(const plumb_engine *engine)
{
    return engine->source;
}

plumb_error *plumb_inspect_engine(const plumb_engine *engine, plumb_inspection **out)
{
    inspector in;
    inspector_start(&in);
    show_record(&in, &engine->record);
    return inspector_finish(&in, NULL, out);
}

plumb_error *plumb_inspect_engine_file(const char *path, plumb_inspection **out)
{
    const engine_record *record = NULL;
    inspector in;
    inspector_start(&in);
    plumb_error *err = engine_record_load(&in.pool, path, &record);
    if (!err)
        show_record(&in, record);
    return inspector_finish(&in, err, out);
}

static void add_tactics(buffer *facts, const tactic_replay *replay)
{
    buffer text = {0};
    buffer_puts(facts, "[");
    for (size_t i = 0; i < replay->entries.count; i++) {
        const tactic_entry *entry = &replay->entries.items[i];
        add_comma(facts);
        json_add_member(facts, "{", "layer", entry->layer);
        buffer_printf(facts, ", \"implementation\": %" PRId64 ", \"tactic\": %" PRId64,
                      entry->implementation, entry->tactic);
        json_add_member(facts, ", ", "name", entry->name);
        tactic_describe(&text, entry);
        json_add_member(facts, ", ", "algorithm", buffer_text(&text));
        buffer_puts(facts, "}");
        facts->failed |= text.failed;
        buffer_clear(&text);
    }
    buffer_puts(facts, "]");
    buffer_free(&text);
}

plumb_error *plumb_inspect_tactics(const char *path, plumb_inspection **out)
{
    tactic_replay replay;
    inspector in;
    inspector_start(&in);
    plumb_error *err = tactics_load(&in.pool, path, &replay);
    if (!err) {
        inspect_tactics(&replay, &in.lines);
        add_tactics(&in.facts, &replay);
    }
    return inspector_finish(&in, err, out);
}

/* In a folder, what is no replay is some other artifact. */
static plumb_error *load_replays(arena *pool, const char *path, int depth,
                                 const plumb_observer *observer, replay_list *out)
{
    name_list files = {0};
    tactic_replay replay;
    if (!path_is_folder(path)) {
        plumb_error *err = tactics_load(pool, path, &replay);
        if (!err || !depth || error_is_out_of_memory(err))
            return err ? err : LIST_ADD(pool, out, replay);
        observe_log(observer, PLUMB_LOG_DETAIL, "Skipped: %s", plumb_error_message(err));
        plumb_error_free(err);
        return NULL;
    }
    if (depth < DEEPEST_FOLDER)
        TRY(path_glob(pool, path, "*", &files));
    for (size_t i = 0; i < files.count; i++)
        TRY(load_replays(pool, files.items[i], depth + 1, observer, out));
    return NULL;
}

plumb_error *show_tactic_differences(arena *pool, const char *const places[2],
                                     const plumb_observer *observer, page *out, buffer *facts)
{
    replay_list sides[2] = {{0}};
    tactic_replay suspects = {0};
    for (int bad = 0; bad < 2; bad++) {
        const char *kind = bad ? "bad" : "good";
        if (access(places[bad], F_OK) == 0)
            TRY(load_replays(pool, places[bad], 0, observer, &sides[bad]));
        if (!sides[bad].count)
            return error_invalid("there is no replay in %s; name where the %s ones are, with --dir "
                                 "or --%s",
                                 places[bad], kind, kind);
        page_printf(out, TONE_INFO, "Loaded %zu %s tactic replay%s", sides[bad].count, kind,
                    text_plural(sides[bad].count));
    }
    TRY(inspect_tactic_differences(pool, sides, out, &suspects));
    add_tactics(facts, &suspects);
    return NULL;
}

plumb_error *plumb_inspect_tactic_differences(const char *good, const char *bad,
                                              const plumb_observer *observer,
                                              plumb_inspection **out)
{
    const char *places[] = {good, bad};
    inspector in;
    inspector_start(&in);
    return inspector_finish(
        &in, show_tactic_differences(&in.pool, places, observer, &in.lines, &in.facts), out);
}

plumb_error *plumb_inspect_sparsity(const plumb_model *model, plumb_inspection **out)
{
    name_list kinds[2] = {{0}};
    inspector in;
    inspector_start(&in);
    plumb_error *err = inspect_sparsity(&in.pool, model, &in.lines, kinds);
    buffer_puts(&in.facts, "{\"dense\": ");
    json_add_strings(&in.facts, names_of(&kinds[0]));
    buffer_puts(&in.facts, ", \"sparse\": ");
    json_add_strings(&in.facts, names_of(&kinds[1]));
    buffer_puts(&in.facts, "}");
    return inspector_finish(&in, err, out);
}

static plumb_error *save_part(arena *pool, const capability *found, graph_part part,
                              const char *folder, const char **path)
{
    arena scratch = {0};
    plumb_model *model;
    *path = arena_printf(pool, "%s/%ssupported_subgraph-nodes-%zu-%zu.onnx", folder,
                         part.supported ? "" : "un", part.first, part.last);
    plumb_error *err = *path ? capability_cut(&scratch, found, part, &model) : error_no_memory();
    if (!err && model)
        err = plumb_model_save(model, *path, NULL);
    else
        *path = NULL;
    arena_free(&scratch);
    return err;
}

static plumb_error *save_capability(arena *pool, const capability *found,
                                    const plumb_capability_options *options, const char **saved)
{
    const char *path = arena_printf(pool, "%s/results.txt", options->folder);
    buffer text = {0};
    page file = page_into(&text);
    TRY(path ? path_make_folders(options->folder) : error_no_memory());
    for (size_t i = 0; options->partitioning && i < found->parts.count; i++)
        TRY(save_part(pool, found, found->parts.items[i], options->folder, &saved[i]));
    capability_table(found, saved, &file);
    plumb_error *err = page_finish(&file, buffer_error(&text));
    if (!err)
        err = file_save(path, text.data, text.size);
    buffer_free(&text);
    return err;
}

static void add_capability(buffer *facts, const capability *found, const char *spec,
                           const char *const *saved)
{
    const step_list *steps = &found->program->main->steps;
    json_add_member(facts, "{", "runner", spec);
    json_add_member(facts, ", ", "refusal", found->refusal);
    buffer_printf(facts, ", \"nodes\": %zu, \"unsupported\": [", steps->count);
    for (size_t i = 0; i < steps->count; i++) {
        if (!found->reasons[i])
            continue;
        add_comma(facts);
        buffer_printf(facts, "{\"index\": %zu", i);
        json_add_member(facts, ", ", "node", steps->items[i]->node->name);
        json_add_member(facts, ", ", "op", steps->items[i]->node->op);
        json_add_member(facts, ", ", "reason", found->reasons[i]);
        buffer_puts(facts, "}");
    }
    buffer_puts(facts, "], \"parts\": [");
    for (size_t i = 0; i < found->parts.count; i++) {
        graph_part part = found->parts.items[i];
        add_comma(facts);
        buffer_printf(facts, "{\"first\": %zu, \"last\": %zu, \"supported\": %s", part.first,
                      part.last, part.supported ? "true" : "false");
        json_add_member(facts, ", ", "file", saved[i]);
        buffer_puts(facts, "}");
    }
    buffer_puts(facts, "]}");
}

plumb_error *show_capability(arena *pool, const plumb_model *model,
                             const plumb_capability_options *given, bool only_if_refused, page *out,
                             buffer *facts)
{
    plumb_capability_options options;
    plumb_runner_options running;
    const char **saved;
    capability found;
    size_t refused = 0;
    TRY(options_copy(&options, sizeof options, given));
    TRY(options_copy(&running, sizeof running, options.runner_options));
    if (options.partitioning && !options.folder)
        return error_invalid("the parts are saved as files; name a folder for them");
    const char *spec = options.runner ? options.runner : "onnxrt";
    TRY(plumb_error_wrap(capability_find(pool, &built_in_runners, spec, model, &running, &found),
                         "%s on %s", spec, model->path));
    TRY(ARENA_NEW(pool, saved, found.parts.count));
    size_t count = found.program->main->steps.count;
    for (size_t i = 0; i < count; i++)
        refused += found.reasons[i] != NULL;
    if (refused) {
        page_printf(out, TONE_WARNING, "%s does not support %zu of the %zu nodes", spec, refused,
                    count);
    } else if (found.refusal) {
        page_printf(out, TONE_WARNING,
                    "%s loads each node alone, and refuses the whole model:", spec);
        page_lines(out, TONE_PLAIN, found.refusal);
    } else {
        page_printf(out, TONE_GOOD, "The graph is fully supported by %s", spec);
    }
    bool saves = options.folder && (refused || !only_if_refused);
    if (saves)
        TRY(save_capability(pool, &found, &options, saved));
    if (saves || refused)
        capability_table(&found, saved, out);
    if (saves)
        page_printf(out, TONE_INFO, "Saved %s/results.txt", options.folder);
    add_capability(facts, &found, spec, saved);
    return NULL;
}

plumb_error *plumb_inspect_capability(const plumb_model *model,
                                      const plumb_capability_options *options,
                                      plumb_inspection **out)
{
    inspector in;
    inspector_start(&in);
    return inspector_finish(
        &in, show_capability(&in.pool, model, options, false, &in.lines, &in.facts), out);
}
