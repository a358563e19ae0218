/* What `plumb report` does: saved studies, side by side and judged anew. */
#include <math.h>

#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "report/files.h"
#include "report/study.h"
#include "report/study_report.h"

static plumb_error *load_joined(plumb_names paths, plumb_study **out)
{
    buffer subject = {0};
    for (size_t i = 0; i < paths.count; i++)
        buffer_printf(&subject, "%s%s", i ? ", " : "", paths.items[i]);
    plumb_error *err = buffer_error(&subject);
    if (!err && !(err = study_new(STUDY_IMPORTED, buffer_text(&subject), out)))
        (*out)->passed = true;
    buffer_free(&subject);
    for (size_t i = 0; i < paths.count && !err; i++) {
        plumb_study *one;
        for (size_t k = 0; k < i; k++)
            if (strcmp(paths.items[k], paths.items[i]) == 0)
                return error_invalid("%s is named twice", paths.items[i]);
        if (!(err = plumb_study_load(paths.items[i], &one)))
            err = study_absorb(*out, one, paths.items[i]);
    }
    return err;
}

static plumb_error *load(const plumb_gather_options *o, const tune_params *params,
                         plumb_study **out)
{
    if (!o->paths.count)
        return plumb_error_wrap(plumb_study_load(params->store, out),
                                "no file is named, so the last search of `plumb tune` is read");
    for (size_t i = 0; i < o->setting_count; i++)
        if (strcmp(o->settings[i].key, "checkpoint_directory") == 0)
            return error_invalid("give files or --checkpoint-directory, and not both");
    return o->paths.count == 1 ? plumb_study_load(o->paths.items[0], out)
                               : load_joined(o->paths, out);
}

plumb_error *study_gather(arena *pool, const plumb_gather_options *o, tune_params *params,
                          plumb_study **out)
{
    if (!(o->latency_budget_ms >= 0 && isfinite(o->latency_budget_ms)))
        return error_invalid("a latency budget is milliseconds above 0, and not %g",
                             o->latency_budget_ms);
    TRY(params_read(pool, o->config_file, o->settings, o->setting_count, params));
    for (size_t i = 0; i < params->warnings.count; i++)
        observe_log(o->observer, PLUMB_LOG_WARNING, "%s", params->warnings.items[i]);
    TRY(load(o, params, out));
    if (study_has_limits(params, o->latency_budget_ms))
        TRY(study_apply_limits(*out, params, o->latency_budget_ms));
    return study_keep_configs(*out, params->report_configs);
}

static plumb_error *gather_and_save(arena *pool, const plumb_gather_options *given,
                                    plumb_study **out)
{
    plumb_gather_options options;
    tune_params params;
    TRY(options_copy(&options, sizeof options, given));
    for (size_t i = 0; i < options.outputs.count; i++) {
        TRY(plumb_study_check_path(options.outputs.items[i]));
        for (size_t k = 0; k < options.paths.count; k++)
            if (path_same_file(options.outputs.items[i], options.paths.items[k]))
                return error_invalid("the report would replace %s, which it reads; name another",
                                     options.paths.items[k]);
    }
    TRY(study_gather(pool, &options, &params, out));
    for (size_t i = 0; i < options.outputs.count; i++)
        TRY(report_save(&(report_source){.study = *out, .params = &params},
                        options.outputs.items[i]));
    return analyzer_export(*out, &params);
}

/* Frees both the arena and, after a failure, the study. */
static plumb_error *finish(arena *pool, plumb_error *err, plumb_study **out)
{
    arena_free(pool);
    if (err) {
        plumb_study_free(*out);
        *out = NULL;
    }
    return err;
}

plumb_error *plumb_study_gather(const plumb_gather_options *options, plumb_study **out)
{
    arena pool = {0};
    *out = NULL;
    plumb_error *err = gather_and_save(&pool, options, out);
    return finish(&pool, err, out);
}

plumb_error *plumb_study_parse(const char *text, plumb_study **out)
{
    arena pool = {0};
    json *tree;
    TRY(study_new(STUDY_IMPORTED, "", out));
    plumb_error *err = json_parse(&pool, span_of(text), NULL, &tree);
    return finish(&pool, err ? err : study_from_json(tree, *out), out);
}

plumb_error *plumb_study_check_path(const char *path)
{
    TRY(study_check_path(path));
    return file_check_writable(path);
}

plumb_error *plumb_study_save_perf_csv(const plumb_study *study, bool verbose, const char *path)
{
    return perf_save_csv(study, verbose, path);
}
