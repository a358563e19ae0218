/* A sound model costs one run on the runtime. Only when something is wrong does the reference run
 * it node by node, going on past each fault, and is the runtime shown each node alone. */
#include "verify/lint.h"

#include <unistd.h>

#include "base/path.h"
#include "runner/exchange.h"
#include "runner/fallback.h"
#include "verify/capability.h"
#include "verify/stopped.h"

typedef struct {
    linter *l;
    const runner_registry *registry;
    const char *spec;
    plumb_data *inputs; /* NULL if there are none to be had. */
    plumb_runner owner; /* Of the runners that stand in for the reference. */
    fallback other;
    bool has_runtime, met_custom_op, failed_on_values;
    const char *refusal; /* The runtime's, of the whole model. */
} lint_run;

static plumb_finding_level level_of_unrun(const linter *l)
{
    return l->options.strict ? PLUMB_FINDING_FAULT : PLUMB_FINDING_WARNING;
}

static plumb_error *get_inputs(lint_run *r)
{
    linter *l = r->l;
    plumb_input_options drawing;
    TRY(options_copy(&drawing, sizeof drawing, l->options.input_options));
    plumb_error *cause = check_inputs(&l->pool, l->model, &l->options, drawing, false, &r->inputs);
    if (!cause || error_ends_check(cause) ||
        (plumb_error_code(cause) != PLUMB_UNSUPPORTED && plumb_findings_passed(l->findings)))
        return cause;
    r->inputs = NULL;
    plumb_error *err = findings_add(l->findings, level_of_unrun(l), BY_RUNNING, NULL,
                                    "the model was not run: %s", plumb_error_message(cause));
    plumb_error_free(cause);
    return err;
}

static plumb_error *run_whole(lint_run *r)
{
    linter *l = r->l;
    arena pool = {0};
    plumb_runner *runner;
    plumb_data *results;
    const char *spec = r->spec;
    runner_spec parsed;
    TRY(spec_parse(&l->pool, spec, &parsed));
    /* A runner that optimizes is loaded just as it would be in production. */
    if (spec_says(&parsed, "opt", "none"))
        TRY(spec_for_one_run(&l->pool, spec, &spec));
    plumb_error *cause =
        runner_open_in(&pool, r->registry, spec, l->model, &r->owner.options, &runner);
    /* Keys and libraries are read before the model, so such a fault is the command's. */
    bool request = cause && plumb_error_code(cause) != PLUMB_RUNTIME &&
                   plumb_error_code(cause) != PLUMB_CRASHED && l->options.runner;
    if (!cause && r->inputs && !(cause = data_new_in(&pool, PLUMB_DATA_RESULTS, &results)))
        cause = plumb_runner_collect(runner, r->inputs, 0, "", results);
    arena_free(&pool);
    if (!cause || error_ends_check(cause) || request)
        return cause;
    r->has_runtime = plumb_error_code(cause) != PLUMB_NOT_INSTALLED;
    r->refusal = arena_string(&l->pool, plumb_error_message(cause));
    plumb_error_free(cause);
    if (!r->refusal)
        return error_no_memory();
    if (!r->has_runtime)
        observe_log(l->options.observer, PLUMB_LOG_WARNING,
                    "ONNX Runtime is not installed, so only the reference ran the model");
    return NULL;
}

static plumb_error *fall_back(void *context, op_call *c, const char *cause)
{
    return fallback_run(&((lint_run *)context)->other, c, cause);
}

/* ONNX Runtime's two ways of saying that it does not know a custom operator. */
static bool says_unknown(const char *message)
{
    return strstr(message, "not a registered function/op") ||
           strstr(message, "No opset import for domain");
}

static bool is_unregistered(const op_step *step, const plumb_error *err)
{
    return !step->fault &&
           (plumb_error_code(err) == PLUMB_NOT_INSTALLED ||
            plumb_error_code(err) == PLUMB_UNSUPPORTED || says_unknown(plumb_error_message(err)));
}

static plumb_error *note_outcome(void *context, const op_step *step, plumb_error *cause)
{
    lint_run *r = context;
    linter *l = r->l;
    node_outcome *outcome = &l->outcomes[step->index];
    bool was_unseen = *outcome == NODE_UNSEEN;
    plumb_error *err = NULL;
    if (error_ends_check(cause))
        return cause;
    *outcome = MAX(*outcome, NODE_PASSED);
    if (cause && is_unregistered(step, cause)) {
        r->met_custom_op = true;
        err =
            findings_add(l->findings, level_of_unrun(l), BY_RUNNING, step,
                         "nothing at hand can run it, so what reads it is checked only by its "
                         "shapes; for an operator of your own, give its library with --custom-ops");
    } else if (cause && (was_unseen || *outcome != NODE_FAILED)) {
        r->failed_on_values = true;
        err = lint_fail(l, BY_RUNNING, step, plumb_error_message(cause));
    }
    plumb_error_free(cause);
    return err;
}

static plumb_error *run_nodes_once(lint_run *r, const plumb_tensors *inputs, arena *pool)
{
    const op_program *program = r->l->program;
    run_options options = {.timeout_s = r->owner.options.timeout_s,
                           .fall_back = fall_back,
                           .outcome = note_outcome,
                           r,
                           r->l->options.observer,
                           .stop = r->owner.options.stop};
    interpreter machine;
    TRY(interpreter_open(pool, program, &options, &machine));
    for (size_t i = 0; i < program->main->slots.count; i++)
        if (program->main->slots.items[i]->producer || program->main->slots.items[i]->is_dangling)
            machine.frame.values[program->main->slots.items[i]->index] = value_unknown();
    TRY(frame_feed(&machine.frame, inputs));
    return interpreter_run(&machine);
}

static plumb_error *run_nodes(lint_run *r)
{
    linter *l = r->l;
    const plumb_tensors *inputs;
    name_list libraries = {0};
    runner_spec spec;
    TRY(spec_parse(&l->pool, r->spec, &spec));
    for (size_t i = 0; i < spec.options.count; i++)
        if (strcmp(spec.options.items[i].key, "custom_ops") == 0)
            TRY(LIST_ADD(&l->pool, &libraries, spec.options.items[i].value));
    TRY(fallback_open(&r->owner, l->program, libraries, &r->other));
    for (size_t i = 0;
         r->inputs && (inputs = plumb_data_iteration(r->inputs, 0, i)) && !(i && r->met_custom_op);
         i++) {
        arena pool = {0};
        plumb_error *err = run_nodes_once(r, inputs, &pool);
        arena_free(&pool);
        /* What stops the whole run is a weight or an input, and has been reported. */
        if (error_ends_check(err) || (err && plumb_findings_passed(l->findings)))
            return err;
        plumb_error_free(err);
    }
    return NULL;
}

static plumb_error *probe_nodes(lint_run *r)
{
    linter *l = r->l;
    prober probe = {&l->pool, r->registry, r->spec, &r->owner.options, l->found};
    for (size_t i = 0; i < l->program->main->steps.count; i++) {
        const op_step *step = l->program->main->steps.items[i];
        const char *reason;
        if (l->outcomes[step->index] != NODE_PASSED || !step->def ||
            !step_has_known_types(l->found, step))
            continue;
        plumb_error *err = probe_step(&probe, step, &reason);
        if (err && plumb_error_code(err) == PLUMB_NOT_INSTALLED) {
            plumb_error_free(err);
            return NULL;
        }
        TRY(err);
        if (reason && !says_unknown(reason))
            TRY(lint_fail(l, BY_RUNNING, step, reason));
    }
    return NULL;
}

/* A node behind a failed one is in neither list of the summary, so its own fault is a warning. */
static plumb_error *add_static_faults(linter *l, bool runtime_accepts)
{
    const step_list *steps = &l->program->main->steps;
    bool *behind;
    TRY(ARENA_NEW(&l->pool, behind, l->program->steps.count));
    for (size_t i = 0; i < steps->count; i++) {
        const op_step *step = steps->items[i];
        const char *fault = l->found->faults[step->index];
        for (size_t k = 0; k < step_read_count(step); k++) {
            const op_step *source = step_read(step, k) ? step_read(step, k)->producer : NULL;
            behind[step->index] |=
                source && (behind[source->index] || l->outcomes[source->index] == NODE_FAILED);
        }
        if (fault && l->outcomes[step->index] != NODE_FAILED)
            TRY(behind[step->index]
                    ? findings_add(l->findings, PLUMB_FINDING_WARNING, BY_RUNNING, step,
                                   "it is behind a fault, and has one of its own: %s", fault)
                    : lint_fail(l, BY_RUNNING, step, fault));
    }
    for (size_t i = 0; i < l->program->steps.count; i++) {
        const op_step *step = l->program->steps.items[i];
        const op_step *owner = step->block->owner;
        /* A branch that these inputs do not take fails on those that do. */
        const char *fault = owner && step_is(owner, "If") && !runtime_accepts && !step->fault
                                ? l->found->faults[i]
                                : step->fault;
        if (owner && fault && l->outcomes[outermost_step(step)->index] != NODE_FAILED)
            TRY(lint_fail(l, BY_RUNNING, step, fault));
    }
    return NULL;
}

static plumb_error *add_refusal(lint_run *r)
{
    const step_list *steps = &r->l->program->main->steps;
    for (size_t i = 0; i < steps->count; i++) {
        const char *name = steps->items[i]->node->name,
                   *at = *name ? strstr(r->refusal, name) : NULL;
        if (at && at > r->refusal && strchr("'(", at[-1]) && at[strlen(name)] &&
            strchr("')", at[strlen(name)]))
            return lint_fail(r->l, BY_RUNNING, steps->items[i], r->refusal);
    }
    return findings_add(r->l->findings, PLUMB_FINDING_FAULT, BY_RUNNING, NULL, "%s", r->refusal);
}

static plumb_error *lint_by_running(lint_run *r)
{
    linter *l = r->l;
    bool sound = plumb_findings_passed(l->findings) && !inference_first_fault(l->found);
    TRY(get_inputs(r));
    if (sound)
        TRY(run_whole(r));
    if (sound && !r->refusal) {
        for (size_t i = 0; i < l->program->main->steps.count; i++)
            if (l->program->main->steps.items[i]->live)
                l->outcomes[l->program->main->steps.items[i]->index] = NODE_PASSED;
        return add_static_faults(l, strncmp(r->spec, "ref", 3) != 0);
    }
    TRY(run_nodes(r));
    if (r->has_runtime)
        TRY(probe_nodes(r));
    TRY(add_static_faults(l, false));
    if (sound && r->inputs && !l->options.inputs && r->failed_on_values)
        observe_log(l->options.observer, PLUMB_LOG_INFO,
                    "The inputs were generated. If the model needs other sizes or values, give "
                    "--input-shapes or --load-inputs");
    bool explained = !plumb_findings_passed(l->findings) ||
                     (r->met_custom_op && r->refusal && says_unknown(r->refusal));
    return r->refusal && r->has_runtime && !explained ? add_refusal(r) : NULL;
}

static plumb_error *summarize(linter *l)
{
    plumb_findings *findings = l->findings;
    name_map listed = {0};
    for (size_t i = 0; i < l->program->main->steps.count; i++) {
        const op_step *step = l->program->main->steps.items[i];
        node_outcome outcome = l->outcomes[step->index];
        const char *name = findings_node_name(findings, step);
        if (!name)
            return error_no_memory();
        if ((outcome == NODE_PASSED || outcome == NODE_FAILED) && !map_has(&listed, name))
            TRY(LIST_ADD(&findings->pool,
                         outcome == NODE_PASSED ? &findings->passing : &findings->failing, name));
        TRY(map_set(&l->pool, &listed, name, i));
    }
    return NULL;
}

static plumb_error *lint(lint_run *r, const char *path, const plumb_model *loaded)
{
    linter *l = r->l;
    if (loaded)
        TRY(model_copy_in(&l->pool, loaded, &l->model));
    plumb_error *cause =
        loaded ? NULL : model_load_in(&l->pool, path, l->options.model_options, &l->model);
    /* External data that cannot be opened is a fault of the model. */
    bool ends = error_ends_check(cause) && plumb_error_code(cause) != PLUMB_IO;
    if (cause && (ends || access(path, R_OK) != 0 || path_is_folder(path)))
        return cause;
    if (cause) {
        plumb_error *err = findings_add(l->findings, PLUMB_FINDING_FAULT, BY_LOADING, NULL, "%s",
                                        plumb_error_message(cause));
        plumb_error_free(cause);
        return err;
    }
    const onnx_graph *graph = l->model->proto->graph;
    if (!graph->nodes.count)
        TRY(findings_add(l->findings, PLUMB_FINDING_WARNING, BY_LOADING, NULL,
                         "the ONNX model has no nodes"));
    if (!graph->nodes.count && !graph->outputs.count)
        return NULL;
    TRY(options_copy(&r->owner.options, sizeof r->owner.options, l->options.runner_options));
    TRY(program_read(&l->pool, l->model, &l->program));
    TRY(ARENA_NEW(&l->pool, l->outcomes, l->program->steps.count));
    TRY(infer_program(&l->pool, l->program, &(infer_options){.use_defaults = true}, &l->found));
    program_mark_live(l->program);
    TRY(lint_graph(l));
    TRY(lint_by_running(r));
    TRY(lint_unused(l));
    return summarize(l);
}

plumb_error *lint_with(const runner_registry *registry, const char *path, const plumb_model *loaded,
                       const plumb_check_options *options, plumb_findings **out)
{
    linter l = {0};
    *out = NULL;
    TRY(options_copy(&l.options, sizeof l.options, options));
    TRY(findings_new("lint", path, out));
    l.findings = *out;
    lint_run r = {&l, registry, l.options.runner ? l.options.runner : "onnxrt:opt=none",
                  .has_runtime = true};
    plumb_error *err = spec_require_any_model(&l.pool, r.spec);
    if (!err)
        err = lint(&r, path, loaded);
    arena_free(&r.owner.pool);
    arena_free(&l.pool);
    return findings_finish(err, out);
}
