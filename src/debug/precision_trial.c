/* One candidate of the precision search: making it, running it and judging it. */
#include <math.h>

#include "base/text.h"
#include "compare/criteria.h"
#include "debug/precision.h"
#include "passes/passes.h"
#include "verify/calibrate.h"
#include "verify/rewrite.h"

static plumb_error *note_layer(void *context, const op_step *step, bool *kept)
{
    mixer *m = context;
    plumb_diagnosis *d = m->s->d;
    layer l = {0};
    /* Int8 is lowered in full, so that every scale is calibrated in one pass. */
    *kept = m->lowering.dtype != PLUMB_INT8;
    if (map_has(&m->layers.places, step->out.items[0]->name))
        return NULL;
    TRY(diagnosis_say(d, &l.id, "%s", step->out.items[0]->name));
    TRY(diagnosis_say(d, &l.node, "%s", step_label(step)));
    TRY(diagnosis_say(d, &l.op, "%s", step->node->op));
    TRY(map_set(&m->s->pool, &m->layers.places, l.id, m->layers.list.count));
    return LIST_ADD(&m->s->pool, &m->layers.list, l);
}

static plumb_error *calibrate_all(void *context, const plumb_model *model, plumb_names tensors,
                                  float *scales)
{
    mixer *m = context;
    arena *pool = &m->s->pool;
    TRY(calibrate_with(m->s->registry, model, &m->lowering, tensors, scales));
    for (size_t i = 0; i < tensors.count; i++) {
        const char *name = arena_string(pool, tensors.items[i]);
        TRY(name ? map_set(pool, &m->calibrated, name, i) : error_no_memory());
        TRY(LIST_ADD(pool, &m->scales, scales[i]));
        digest_take(&m->identity, (span){(const uint8_t *)&scales[i], sizeof *scales});
    }
    return NULL;
}

static plumb_error *recall_scales(void *context, const plumb_model *model, plumb_names tensors,
                                  float *scales)
{
    const mixer *m = context;
    (void)model;
    for (size_t i = 0; i < tensors.count; i++)
        scales[i] = m->scales.items[map_get(&m->calibrated, tensors.items[i])];
    return NULL;
}

static plumb_error *is_kept(void *context, const op_step *step, bool *kept)
{
    const mix *x = context;
    size_t place = map_get(&x->m->layers.places, step->out.items[0]->name);
    *kept = place != NOT_FOUND && x->kept[place];
    return NULL;
}

static plumb_error *is_not_kept(void *context, const op_step *step, bool *kept)
{
    TRY(is_kept(context, step, kept));
    *kept = !*kept;
    return NULL;
}

plumb_error *mix_build(arena *pool, const mix *x, const plumb_observer *observer, plumb_model **out)
{
    plumb_precision_options options = x->m->lowering;
    step_choice choice = {is_kept, (void *)x};
    options.observer = observer;
    TRY(options.dtype == PLUMB_INT8
            ? model_to_int8(x->m->model, &(quantizing){&options, recall_scales, x->m, &choice}, out)
            : model_to_half(x->m->model, &options, &choice, out));
    TRY(model_keep(pool, *out));
    if (!x->m->options.keep_in_float16 || !x->count)
        return NULL;
    TRY(model_to_half(*out, &(plumb_precision_options){.dtype = PLUMB_FLOAT16},
                      &(step_choice){is_not_kept, (void *)x}, out));
    return model_keep(pool, *out);
}

static plumb_error *raise_for(editor *e, const void *dtype)
{
    TRY(raise_opset(e, lowering_opset(e->program, *(const plumb_dtype *)dtype)));
    TRY(editor_name_apart(e)); /* Layers go by the names of their outputs. */
    return editor_commit(e, true);
}

static plumb_error *find_layers(mixer *m)
{
    plumb_precision_options quiet = m->lowering;
    step_choice choice = {note_layer, m};
    plumb_model *lowered;
    quiet.observer = NULL;
    TRY(quiet.dtype == PLUMB_INT8
            ? model_to_int8(m->model, &(quantizing){&quiet, calibrate_all, m, &choice}, &lowered)
            : model_to_half(m->model, &quiet, &choice, &lowered));
    plumb_model_free(lowered);
    if (!m->layers.list.count)
        return error_invalid(
            "no node of the model can be lowered to %s, so there is nothing to search",
            plumb_dtype_name(quiet.dtype));
    return NULL;
}

static plumb_error *get_expected(mixer *m, const plumb_model *original)
{
    search *s = m->s;
    plumb_names files = m->options.load_outputs, runners = s->options.runners;
    if (!files.count)
        return plumb_error_wrap(search_collect(s, 0, runners.count ? runners.items[0] : "ref",
                                               original, m->inputs, &m->expected),
                                "the trusted runner cannot run the model");
    if (runners.count > 1)
        return error_invalid("with saved outputs, name only the runner for the candidates");
    TRY(data_new_in(&s->pool, PLUMB_DATA_RESULTS, &m->expected));
    TRY(plumb_data_add_series(m->expected, files.items[0]));
    for (size_t i = 0; i < files.count; i++) {
        plumb_data *saved;
        TRY(data_load_in(&s->pool, files.items[i], PLUMB_DATA_RESULTS, &saved));
        if (saved->series.count != 1)
            return error_invalid("%s holds the results of %zu runners; save those of one",
                                 files.items[i], saved->series.count);
        TRY(data_extend(m->expected, saved->series.items));
    }
    if (plumb_data_iteration_count(m->expected, 0) != plumb_data_iteration_count(m->inputs, 0))
        return error_invalid("there are %zu iterations of inputs and %zu of saved outputs; give "
                             "the inputs that those came from",
                             plumb_data_iteration_count(m->inputs, 0),
                             plumb_data_iteration_count(m->expected, 0));
    return NULL;
}

static plumb_error *choose_usual_criteria(mixer *m)
{
    double snr_db = usual_snr(m->lowering.dtype);
    const plumb_tensors *outputs;
    plumb_criteria *usual;
    TRY(criteria_new_in(&m->s->pool, &usual));
    TRY(plumb_criteria_set(usual, NULL, PLUMB_MIN_SNR_DB, snr_db));
    TRY(plumb_criteria_set(usual, NULL, PLUMB_INFINITIES_EQUAL, 1));
    for (size_t i = 0; (outputs = plumb_data_iteration(m->expected, 0, i)); i++) {
        for (size_t k = 0; k < outputs->names.count; k++) {
            const char *name = outputs->names.items[k];
            const plumb_tensor *tensor = outputs->values.items[k];
            if (model_declaration(m->model, name))
                TRY(criteria_by_snr(usual, name, tensor, snr_db));
            if (!m->judging.strict && tensors_hold_ids(tensor, tensor))
                observe_log(m->s->observer, PLUMB_LOG_WARNING,
                            "The integers of '%s' need only be near; if they are ids or labels, "
                            "add --strict",
                            name);
        }
    }
    m->judging.criteria = usual;
    observe_log(m->s->observer, PLUMB_LOG_INFO,
                "No tolerance is given, so each output needs a signal-to-noise ratio of %g dB",
                snr_db);
    return NULL;
}

static plumb_error *choose_judge(mixer *m, const plumb_model *original)
{
    search *s = m->s;
    plumb_names runners = s->options.runners;
    runner_spec spec;
    if (runners.count > 2)
        return error_invalid("the search takes at most two runners: one for the original, and one "
                             "for the candidates");
    m->spec = runners.count ? runners.items[runners.count - 1] : "ref";
    TRY(spec_parse(&s->pool, m->spec, &spec));
    if (spec_get(&spec, "model") || spec_get(&spec, "precision"))
        return error_invalid(
            "the last runner is given each candidate, so it takes neither model= nor precision=");
    TRY(spec_require_any_model(&s->pool, m->spec));
    TRY(options_copy(&m->judging, sizeof m->judging, s->options.judge_options));
    bool hides = spec_widens_float16(&spec) && m->lowering.dtype == PLUMB_FLOAT16;
    if (hides && m->judging.strict)
        return error_invalid("--strict gives no pass while this is not checked: " HIDDEN_OVERFLOW);
    if (hides) {
        result_leave_unchecked(s->notes, HIDDEN_OVERFLOW);
        observe_log(s->observer, PLUMB_LOG_WARNING,
                    "ONNX Runtime's CPU provider computes float16 in float32 and can hide an "
                    "overflow; --ref does not");
    }
    TRY(get_expected(m, original));
    return m->judging.criteria || m->judging.compare ? NULL : choose_usual_criteria(m);
}

/* All that a trial's outcome depends on. Nothing tells one function of a caller's from another. */
static plumb_error *add_identity(mixer *m)
{
    const plumb_judge_options *j = &m->judging;
    const plumb_debug_check *check = &m->check.options;
    const plumb_data *data[] = {m->inputs, m->expected};
    const plumb_names lists[] = {check->command, check->fail_patterns, m->lowering.keep_nodes,
                                 m->lowering.keep_ops, m->s->options.runners};
    plumb_names outputs = criteria_outputs(j->criteria);
    digest *hash = &m->identity;
    digest_add_model(hash, m->model);
    digest_add_text(hash, m->s->d->runtimes[1]);
    for (size_t k = 0; k < COUNT_OF(data); k++)
        for (size_t i = 0; data[k] && i < plumb_data_iteration_count(data[k], 0); i++)
            TRY(digest_add_tensors(hash, plumb_data_iteration(data[k], 0, i)));
    for (size_t k = 0; k < COUNT_OF(lists); k++)
        for (size_t i = 0; i <= lists[k].count; i++)
            digest_add_text(hash, i < lists[k].count ? lists[k].items[i] : "");
    for (size_t i = 0; i <= outputs.count; i++) {
        match_rules rules = criteria_rules(j->criteria, i ? outputs.items[i - 1] : NULL);
        digest_add_text(hash, i ? outputs.items[i - 1] : "");
        digest_take(hash, (span){(const uint8_t *)rules.value, sizeof rules.value});
        digest_add_number(hash, rules.given);
    }
    const double settings[] = {m->lowering.dtype, m->options.keep_in_float16, j->check_nan,
                               j->check_inf,      j->min_pass_rate,           j->compare != NULL,
                               j->strict};
    digest_take(hash, (span){(const uint8_t *)settings, sizeof settings});
    digest_take(hash,
                (span){(const uint8_t *)check->fail_codes, check->fail_code_count * sizeof(int)});
    digest_add_text(hash, "");
    digest_take(hash,
                (span){(const uint8_t *)check->good_codes, check->good_code_count * sizeof(int)});
    return NULL;
}

/* If float32 itself fails on the candidates' runner, so would every trial. */
static plumb_error *check_float32(mixer *m, const plumb_model *original)
{
    plumb_diagnosis *d = m->s->d;
    plumb_judge_options judging = m->judging;
    plumb_data *found = m->expected;
    plumb_result *result;
    d->specs[1] = d->specs[0];
    d->runtimes[1] = d->runtimes[0];
    if (!d->specs[0] || m->s->loop.elsewhere || strcmp(d->specs[0], m->spec) != 0)
        TRY(plumb_error_wrap(search_collect(m->s, 1, m->spec, original, m->inputs, &found),
                             "%s cannot run the model even in float32", m->spec));
    judging.observer = m->s->observer;
    TRY(search_judge(&m->s->pool, &judging, found, m->expected, &result));
    m->hopeless = !result->passed;
    search_leave_unchecked(m->s, result);
    return NULL;
}

plumb_error *mixer_open(mixer *m, const plumb_model *model)
{
    search *s = m->s;
    plumb_precision_options *lowering = &m->lowering;
    TRY(options_copy(lowering, sizeof *lowering, m->options.lowering));
    if (lowering->dtype != PLUMB_FLOAT16 && lowering->dtype != PLUMB_BFLOAT16 &&
        lowering->dtype != PLUMB_INT8)
        return error_invalid("say which precision to search for: --fp16, --bf16 or --int8");
    if (m->options.keep_in_float16 && lowering->dtype != PLUMB_INT8)
        return error_invalid("nodes can be kept in float16 only from int8");
    if (s->options.check && (s->options.runners.count || m->options.load_outputs.count))
        return error_invalid(
            "a check judges the candidates alone; drop the runners and saved outputs");
    if (s->options.check)
        TRY(checker_open(s, true, &m->check));
    m->check.must_run = true;
    TRY(search_inputs(s, model, true, &m->inputs));
    if (!s->options.inputs && !s->options.load_inputs.count)
        observe_log(s->observer, PLUMB_LOG_WARNING,
                    "The inputs are random, and real ones may overflow where these do not; give "
                    "those with --load-inputs");
    lowering->inputs = lowering->inputs ? lowering->inputs : m->inputs;
    lowering->runner_options = &s->running;
    lowering->observer = s->observer;
    TRY(edit_copy(model, raise_for, &lowering->dtype, &m->model));
    TRY(model_keep(&s->pool, m->model));
    if (!s->options.check) {
        TRY(choose_judge(m, model));
        TRY(check_float32(m, model));
    }
    TRY(find_layers(m));
    return (m->stamp = artifact_stamp(&s->pool)) ? add_identity(m) : error_no_memory();
}

static plumb_error *compare_candidate(const mixer *m, trial *t, trial_lane *lane,
                                      const plumb_model *model)
{
    plumb_judge_options judging = m->judging;
    plumb_result *result;
    plumb_data *found;
    double largest = 0;
    TRY(data_new_in(&lane->scratch, PLUMB_DATA_RESULTS, &found));
    plumb_error *err = lane_collect(lane, m->spec, model, m->inputs, "candidate", found);
    if (err)
        return trial_failed(t, lane, err);
    judging.observer = NULL;
    TRY(search_judge(&lane->scratch, &judging, found, m->expected, &result));
    for (size_t i = 0; i < result->tensors.count; i++) {
        double distance = result->tensors.items[i]->summary.max_abs_diff;
        largest = isnan(distance) || distance > largest ? distance : largest;
    }
    t->result.outcome = result->passed ? TRIAL_GOOD : TRIAL_BAD;
    return LIST_ADD(&lane->scratch, &t->result.figures, largest);
}

static plumb_error *run_mix(trial *t, trial_lane *lane)
{
    const mix *x = t->subject;
    mixer *m = x->m;
    const char *label = arena_printf(&lane->scratch, "_N%zu", t->result.iteration), *path;
    plumb_model *model;
    TRY(label ? mix_build(&lane->scratch, x, NULL, &model) : error_no_memory());
    TRY(m->spec ? compare_candidate(m, t, lane, model)
                : checker_judge(&m->check, t, &lane->scratch, &(check_subject){model}, label));
    if (!m->options.save_trials || t->fleeting || t->early)
        return NULL;
    TRY(artifact_path(&lane->scratch, m->options.save_trials, !t->result.outcome, "trial.onnx",
                      m->stamp, label, &path));
    return plumb_model_save(model, path, NULL);
}

static const char *mix_key(const mix *x)
{
    digest hash = x->m->identity;
    digest_take(&hash, (span){(const uint8_t *)x->kept, x->m->layers.list.count});
    return digest_text(&x->m->s->d->pool, &hash);
}

size_t mixer_lanes(const mixer *m)
{
    return m->spec && !m->judging.compare ? m->s->loop.lane_count : 1;
}

plumb_error *mixes_foresee(mix *mixes, size_t count)
{
    search *s = mixes->m->s;
    trial *trials;
    TRY(ARENA_NEW(&s->pool, trials, count));
    for (size_t i = 0; i < count; i++)
        trials[i] = (trial){mix_key(&mixes[i]), run_mix, &mixes[i],
                            .result = {.iteration = s->d->log.count + i}};
    return trials_foresee(&s->loop, trials, count);
}

static plumb_error *log_trial(const mix *x)
{
    plumb_diagnosis *d = x->m->s->d;
    const trial *t = &x->t;
    trial_row row = {t->key, x->count, outcome_of(t),
                     t->result.figures.count ? t->result.figures.items[0] : NAN};
    buffer text = {0};
    if (isfinite(row.atol)) {
        buffer_puts(&text, " | --atol ");
        text_rounded_up(&text, row.atol);
        buffer_puts(&text, " would pass it");
    } else if (t->result.figures.count) {
        buffer_puts(&text, " | NaN or infinite, so no tolerance would pass it");
    } else if (t->result.note) {
        buffer_printf(&text, " | %s", t->result.note);
    }
    observe_log(x->m->s->observer, PLUMB_LOG_INFO, "Trial %zu | %zu node%s kept | %s%s%s",
                d->log.count, x->count, text_plural(x->count), trial_outcome_name(row.outcome),
                t->recalled ? ", from the state" : "", buffer_text(&text));
    buffer_free(&text);
    return LIST_ADD(&d->pool, &d->log, row);
}

plumb_error *mixes_try(mix *mixes, size_t count, bool numbered)
{
    mixer *m = mixes->m;
    search *s = m->s;
    size_t next = s->d->log.count;
    trial *trials;
    bool *fresh;
    TRY(ARENA_NEW(&s->pool, trials, count));
    TRY(ARENA_NEW(&s->pool, fresh, count));
    numbered &= !m->spec;
    for (size_t i = 0; i < count; i++) {
        const char *key = numbered ? arena_printf(&s->d->pool, "_N%zu", next) : mix_key(&mixes[i]);
        trials[i] = (trial){
            key, run_mix, &mixes[i],
            .result = {.plain = numbered, .iteration = next, numbered ? 0 : mixes[i].count}};
        next += fresh[i] = key && !map_has(&s->loop.asked, key);
    }
    TRY(trials_run(&s->loop, trials, count));
    for (size_t i = 0; i < count; i++) {
        mixes[i].t = trials[i];
        if (fresh[i])
            TRY(log_trial(&mixes[i]));
    }
    return !m->spec && s->d->log.count == 1 && *fresh && !trials->recalled
               ? checker_confirm(&m->check, trials)
               : NULL;
}
