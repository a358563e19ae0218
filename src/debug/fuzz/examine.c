/* One graph: every pass on the reference, and every runner on the graph and on one pass's result.
 * Whatever is past plain rounding goes to `debug blame`. */
#include <inttypes.h>
#include <math.h>

#include "base/memory.h"
#include "debug/fuzz/fuzz.h"
#include "debug/rounding.h"
#include "engine/naming.h"
#include "ops/draw.h"
#include "ops/infer.h"

/* The reference that judges the passes, where a runner's number may stand. */
#define REFERENCE SIZE_MAX

typedef struct {
    const fuzzing *f;
    trial_lane *lane;
    arena *pool;
    uint64_t seed;
    examination *e;
    random_graph graph;
} examiner;

/* One side of a comparison. */
typedef struct {
    size_t runner;
    const plumb_model *model;
    const char *spec;
    bool poisoned;
    plumb_data *outputs;
    const char *runtime;
    size_t on_reference; /* How many nodes an engine has left to it. */
    trial ended;         /* How it failed, if it did. */
} side;

static runner_registry registry_for(const examiner *x, size_t runner)
{
    runner_registry registry = x->lane->registry;
    size_t lane = (size_t)(x->lane - x->f->s->loop.lanes);
    registry.tactics = NULL;
    registry.kept = runner == REFERENCE ? NULL : &x->f->kept[lane * x->f->runners.count + runner];
    return registry;
}

/* Starting threads, or timing tactics, would take longer than all else. Drawn tactics also reach
 * those that never win. */
static plumb_error *write_spec(const examiner *x, side *s)
{
    runner_spec spec;
    bool engine;
    TRY(spec_parse(x->pool, s->runner == REFERENCE ? "ref" : x->f->runners.items[s->runner],
                   &spec));
    TRY(runner_is_engine(x->pool, spec.name, &engine));
    if (strcmp(spec.name, "ref") != 0) {
        TRY(spec_add_number(x->pool, &spec, "threads", 1));
        TRY(engine ? spec_add_number(x->pool, &spec, "tactic_seed", 1 + (int64_t)(x->seed % 4096))
                   : spec_add_number(x->pool, &spec, "poison", 1));
    }
    s->poisoned = spec_says(&spec, "poison", "1");
    return (s->spec = spec_text(x->pool, &spec)) ? NULL : error_no_memory();
}

static plumb_error *run_side(const examiner *x, const plumb_data *inputs, side *s)
{
    runner_registry registry = registry_for(x, s->runner);
    plumb_runner *runner;
    TRY(write_spec(x, s));
    TRY(data_new_in(x->pool, PLUMB_DATA_RESULTS, &s->outputs));
    TRY(runner_open_in(x->pool, &registry, s->spec, s->model, &x->lane->options, &runner));
    if (!(runner->capabilities & PLUMB_CAN_RUN_GRAPHS))
        return error_invalid("it does not compute whatever graph it is given");
    plumb_error *err = plumb_runner_collect(runner, inputs, 0, s->spec, s->outputs);
    s->runtime = runner->runtime;
    s->on_reference = runner->on_reference;
    return err;
}

static plumb_error *try_side(const examiner *x, const plumb_data *inputs, side *s)
{
    plumb_error *err = run_side(x, inputs, s);
    return err ? trial_failed(&s->ended, x->lane, err) : NULL;
}

typedef struct {
    side trusted, suspect;
    plumb_data *inputs;
    plumb_dtype lowered_to;
    grading *graded;
} comparison;

/* Runtimes compute float64 in float32, which would make every node of such a graph a fault. */
static plumb_dtype least_rounding(const examiner *x, const comparison *pair)
{
    const plumb_tensors *values = plumb_data_iteration(x->graph.values, 0, 0);
    for (size_t i = 0; pair->suspect.runner != REFERENCE && i < values->values.count; i++)
        if (values->values.items[i]->dtype == PLUMB_FLOAT64)
            return PLUMB_FLOAT32;
    return PLUMB_UNDEFINED;
}

static plumb_error *is_close(const examiner *x, const comparison *pair, bool *close)
{
    const plumb_data *found = pair->suspect.outputs, *expected = pair->trusted.outputs;
    plumb_dtype assumed = pair->lowered_to ? pair->lowered_to : least_rounding(x, pair);
    *close = true;
    for (size_t s = 0; s < plumb_data_iteration_count(expected, 0); s++) {
        const plumb_tensors *all = plumb_data_iteration(expected, 0, s);
        for (size_t i = 0; i < all->names.count; i++) {
            const plumb_tensor *truth = all->values.items[i];
            const plumb_tensor *value =
                plumb_tensors_find(plumb_data_iteration(found, 0, s), all->names.items[i]);
            deviation error = {INFINITY};
            if (value && value->dtype == truth->dtype)
                TRY(deviation_of(value, truth, truth, (measuring){0}, &error));
            *close &= error.worst <= plain_rounding(coarser_type(truth->dtype, assumed), 1);
            pair->graded->compared |= truth->count > 0;
        }
    }
    return NULL;
}

static void release_grading(void *object)
{
    plumb_diagnosis_free(((grading *)object)->found);
}

static plumb_error *grading_new(const examiner *x, size_t tally, const char *pass, grading **out)
{
    TRY(ARENA_NEW(&x->e->pool, *out, 1));
    **out = (grading){tally, .pass = pass};
    TRY(arena_own(&x->e->pool, release_grading, *out));
    return LIST_ADD(&x->e->pool, &x->e->gradings, *out);
}

/* Where no node can be named, the whole model stands for the fault. */
static plumb_error *add_whole(const comparison *pair, fuzz_grade grade, const char *finding)
{
    plumb_diagnosis *d = memory_zeroed(1, sizeof *d), *blamed = pair->graded->found;
    trial_outcome outcome = outcome_of(&pair->suspect.ended);
    fault f = {outcome ? outcome : TRIAL_BAD};
    plumb_error *err = d ? diagnosis_say(d, &f.finding, "%s", finding) : error_no_memory();
    plumb_diagnosis_free(blamed);
    pair->graded->found = d;
    pair->graded->grade = grade;
    TRY(err);
    TRY(model_copy_in(&d->pool, pair->suspect.model, &f.model));
    TRY(tensors_new_in(&d->pool, &f.inputs));
    TRY(tensors_new_in(&d->pool, &f.expected));
    TRY(tensors_merge(f.inputs, plumb_data_iteration(pair->inputs, 0, 0)));
    TRY(tensors_merge(f.expected, plumb_data_iteration(pair->trusted.outputs, 0, 0)));
    f.atol = f.rtol = plain_rounding(PLUMB_FLOAT32, 1);
    return LIST_ADD(&d->pool, &d->faults, f);
}

static void release_criteria(void *criteria)
{
    plumb_criteria_free(criteria);
}

static plumb_error *call_blame(const examiner *x, const comparison *pair)
{
    runner_registry registry = registry_for(x, pair->suspect.runner);
    plumb_criteria *exact;
    TRY(plumb_criteria_new(&exact));
    TRY(arena_own(x->pool, release_criteria, exact));
    TRY(plumb_criteria_set(exact, NULL, PLUMB_ATOL, 0));
    TRY(plumb_criteria_set(exact, NULL, PLUMB_RTOL, 0));
    const plumb_search_options one = {
        sizeof one,
        {(const char *[]){pair->trusted.spec, pair->suspect.spec}, 2},
        &x->lane->options,
        pair->inputs,
        .judge_options = &(plumb_judge_options){sizeof(plumb_judge_options), exact},
        .jobs = 1,
        x->lane->options.stop};
    return blame_between(
        &registry, pair->trusted.model, pair->suspect.model,
        &(plumb_blame_options){sizeof(plumb_blame_options), &one, least_rounding(x, pair)},
        &pair->graded->found);
}

/* Of what a fault's nodes read and give in the graph itself. */
static plumb_error *least_magnitude(const examiner *x, const plumb_diagnosis *d, size_t index,
                                    double *out)
{
    const fault *f = &d->faults.items[index];
    const plumb_tensors *truth = plumb_data_iteration(x->graph.values, 0, f->iteration);
    const node_list *nodes = &x->graph.model->proto->graph->nodes;
    LIST(const name_list *) lists = {0};
    TRY(LIST_ADD(x->pool, &lists, &f->inputs->names));
    TRY(LIST_ADD(x->pool, &lists, &f->expected->names));
    for (size_t i = 0; i < d->nodes.count; i++)
        for (size_t k = 0; d->nodes.items[i].fault == index && k < nodes->count; k++)
            if (strcmp(nodes->items[k]->name, d->nodes.items[i].node) == 0)
                TRY(LIST_ADD(x->pool, &lists, &nodes->items[k]->outputs));
    *out = INFINITY;
    for (size_t i = 0; i < lists.count; i++) {
        for (size_t k = 0; k < lists.items[i]->count; k++) {
            const plumb_tensor *value = plumb_tensors_find(truth, lists.items[i]->items[k]);
            double least = NAN, most;
            TRY(value ? tensor_magnitudes(value, &least, &most) : NULL);
            *out = fmin(*out, least);
        }
    }
    return NULL;
}

/* Blame names the nodes whose values are too small for the type, and they are no fault of a pass.
 * And among thousands of graphs, some are a little past what it expects of quantizing. */
static plumb_error *excuse_lowering(const examiner *x, plumb_diagnosis *d, plumb_dtype lowered_to)
{
    for (size_t i = 0; i < d->faults.count; i++) {
        double smallest;
        TRY(least_magnitude(x, d, i, &smallest));
        bool slight = d->faults.items[i].excess < 2;
        bool underflows = lowered_to != PLUMB_INT8 &&
                          smallest < (lowered_to == PLUMB_FLOAT16 ? 0x1p-14 : 0x1p-126);
        if (d->faults.items[i].outcome != TRIAL_BAD || !(slight || underflows))
            return NULL;
    }
    d->verdict = d->faults.count ? "rounding" : d->verdict;
    d->faults.count = 0;
    return NULL;
}

static fuzz_grade grade_of(const plumb_diagnosis *d)
{
    bool refused = true;
    for (size_t i = 0; i < d->faults.count; i++)
        refused &= d->faults.items[i].outcome == TRIAL_REFUSED;
    return !d->faults.count ? GRADE_ROUNDING : refused ? GRADE_REFUSED : GRADE_FAULT;
}

/* A race, or a read of a stack that was never written, gives blame nothing to hold on to. */
static plumb_error *repeats_itself(const examiner *x, const comparison *pair, bool *same)
{
    comparison again = {pair->suspect, .inputs = pair->inputs, .graded = &(grading){0}};
    *same = true;
    for (int run = 0; *same && run < 4; run++) {
        again.suspect = (side){pair->suspect.runner, pair->suspect.model};
        TRY(try_side(x, pair->inputs, &again.suspect));
        *same = !outcome_of(&again.suspect.ended);
        TRY(*same ? is_close(x, &again, same) : NULL);
    }
    return NULL;
}

static plumb_error *explain(const examiner *x, const comparison *pair)
{
    trial blaming = {0};
    const trial *ended = &pair->suspect.ended;
    if (outcome_of(ended) == TRIAL_REFUSED) {
        pair->graded->grade = GRADE_REFUSED;
        if (!(pair->graded->refusal =
                  refusal_key(&x->e->pool, pair->graded->tally, ended->result.note)))
            return error_no_memory();
        /* Cutting each one down would take most of the time, and show nothing new. */
        if (map_has(&x->f->known, pair->graded->refusal))
            return NULL;
    }
    plumb_error *err = call_blame(x, pair);
    TRY(err ? trial_failed(&blaming, x->lane, err) : error_if_stopped(x->lane->options.stop));
    plumb_diagnosis *d = pair->graded->found;
    if (d && pair->lowered_to)
        TRY(excuse_lowering(x, d, pair->lowered_to));
    /* A part that is refused does not explain a crash of the whole. */
    fuzz_grade grade = d ? grade_of(d) : GRADE_UNEXPLAINED;
    if (grade == GRADE_FAULT || (grade == GRADE_REFUSED && outcome_of(ended) == TRIAL_REFUSED) ||
        (grade == GRADE_ROUNDING && !outcome_of(ended) && strcmp(d->verdict, "rounding") == 0)) {
        pair->graded->grade = grade;
        return NULL;
    }
    if (outcome_of(ended))
        return add_whole(pair,
                         outcome_of(ended) == TRIAL_REFUSED ? GRADE_REFUSED : GRADE_UNEXPLAINED,
                         ended->result.note);
    bool repeats;
    TRY(repeats_itself(x, pair, &repeats));
    if (!repeats)
        return add_whole(pair, GRADE_FAULT, "two runs on the same inputs give different answers");
    return add_whole(pair, GRADE_UNEXPLAINED, d ? d->summary : blaming.result.note);
}

/* The trusted side has run. */
static plumb_error *compare(const examiner *x, comparison *pair, bool *close)
{
    *close = false;
    TRY(try_side(x, pair->inputs, &pair->suspect));
    return outcome_of(&pair->suspect.ended) ? NULL : is_close(x, pair, close);
}

static plumb_error *save_graph(const examiner *x, const char *pass, const plumb_model *model,
                               const plumb_data *inputs)
{
    const char *folder = x->f->options.save_graphs;
    for (int data = 0; folder && data < 2; data++) {
        const char *path = arena_printf(x->pool, "%s/%" PRIu64 "%s%s.%s", folder, x->seed,
                                        pass ? "-" : "", pass ? pass : "", data ? "npz" : "onnx");
        TRY(!path  ? error_no_memory()
            : data ? plumb_data_save(inputs, path)
                   : plumb_model_save(model, path, NULL));
    }
    return NULL;
}

static plumb_error *apply_pass(const examiner *x, size_t pass, rewritten *after, comparison *pair)
{
    const random_graph *graph = &x->graph;
    TRY(pass_apply(x->pool, pass, graph, x->seed, after));
    if (!after->model)
        return NULL;
    TRY(values_named(x->pool, graph, plumb_model_inputs(after->model), after->samples,
                     &pair->inputs));
    TRY(values_named(x->pool, graph, plumb_model_outputs(after->model), after->samples,
                     &pair->trusted.outputs));
    pair->suspect.model = after->model;
    pair->lowered_to = after->lowered_to;
    return check_declarations(x->pool, graph, after);
}

static bool computes_nothing(void *context, const op_call *c)
{
    (void)context;
    (void)c;
    return false;
}

/* Rounding can change a size that comes from the data, and so make a lowered model fail. What is
 * wrong before any node is computed, such as two types that do not fit, is not of that kind. */
static plumb_error *may_fail_by_rounding(const examiner *x, const rewritten *after, bool *may)
{
    op_program *program;
    inference *found;
    *may = after->lowered_to && x->graph.sized_by_data;
    if (!*may)
        return NULL;
    TRY(program_read(x->pool, after->model, &program));
    *may = !program->flaws.count;
    TRY(infer_program(x->pool, program, &(infer_options){.computes = computes_nothing}, &found));
    for (size_t i = 0; i < program->steps.count; i++)
        *may &= !found->faults[i];
    return NULL;
}

/* `whole` is the reference on the graph itself. Leaves no model unless the pass has done well. */
static plumb_error *examine_pass(const examiner *x, size_t place, const comparison *whole,
                                 rewritten *after)
{
    size_t pass = x->f->passes.items[place];
    comparison pair = {whole->trusted, whole->trusted, whole->inputs};
    trial applied = {0};
    bool close;
    plumb_error *err = apply_pass(x, pass, after, &pair);
    TRY(err ? trial_failed(&applied, x->lane, err) : NULL);
    if (!err && !after->model)
        return NULL;
    TRY(grading_new(x, x->f->runners.count - 1 + place, NULL, &pair.graded));
    if (outcome_of(&applied)) {
        after->model = NULL;
        return add_whole(&pair, GRADE_FAULT, applied.result.note);
    }
    TRY(save_graph(x, pass_name(pass), after->model, pair.inputs));
    TRY(compare(x, &pair, &close));
    bool failed = outcome_of(&pair.suspect.ended), excused = false;
    TRY(failed ? may_fail_by_rounding(x, after, &excused) : NULL);
    if (excused)
        pair.graded->grade = GRADE_ROUNDING;
    else if (failed)
        TRY(add_whole(&pair, GRADE_FAULT, pair.suspect.ended.result.note));
    else if (!close && after->lowered_to)
        TRY(explain(x, &pair));
    else if (!close)
        TRY(add_whole(&pair, GRADE_FAULT, "an output has changed"));
    after->model = pair.graded->grade <= GRADE_ROUNDING ? after->model : NULL;
    return NULL;
}

/* An engine that leaves every node to the reference shows nothing of its own kernels. */
static plumb_error *has_run_a_node(const examiner *x, const side *s, bool *has)
{
    op_program *program;
    size_t nodes = 0;
    *has = true;
    if (!s->on_reference)
        return NULL;
    TRY(program_build(x->pool, s->model, &program));
    program_mark_live(program);
    for (size_t i = 0; i < program->main->steps.count; i++) {
        const op_step *step = program->main->steps.items[i];
        nodes += step->live && step->out.items[0]->depends & ON_DATA;
    }
    *has = nodes > s->on_reference;
    return NULL;
}

/* A runner that is not `sound` is left out, since it would show the same again. */
static plumb_error *examine_runners(const examiner *x, const char *pass, const rewritten *given,
                                    bool *sound)
{
    comparison pair = {{0, given->model}};
    TRY(values_named(x->pool, &x->graph, plumb_model_inputs(given->model), given->samples,
                     &pair.inputs));
    TRY(try_side(x, pair.inputs, &pair.trusted));
    for (size_t i = 1; i < x->f->runners.count && !outcome_of(&pair.trusted.ended); i++) {
        bool close, by_itself;
        if (pass && !sound[i])
            continue;
        pair.suspect = (side){i, given->model};
        TRY(grading_new(x, i - 1, pass, &pair.graded));
        TRY(compare(x, &pair, &close));
        TRY(close ? NULL : explain(x, &pair));
        TRY(has_run_a_node(x, &pair.suspect, &by_itself));
        pair.graded->compared &= !pass && by_itself;
        sound[i] = pair.graded->grade <= GRADE_ROUNDING;
        /* Its fault may have damaged its memory, which a later graph would be blamed for. */
        if (pair.graded->grade > GRADE_REFUSED)
            kept_runtime_close(registry_for(x, i).kept);
    }
    return NULL;
}

static plumb_error *examine(examiner *x)
{
    const fuzzing *f = x->f;
    const random_graph *graph = &x->graph;
    uint64_t stream = x->seed;
    rewritten results[PASS_COUNT];
    size_t chosen = 0, usable = 0;
    bool *sound;
    TRY(graph_generate(x->pool, x->seed, &f->drawing, &x->graph));
    rewritten itself = {graph->model, plumb_data_iteration_count(graph->values, 0)};
    comparison whole = {{REFERENCE, graph->model, "ref"}};
    TRY(values_named(x->pool, graph, plumb_model_inputs(graph->model), itself.samples,
                     &whole.inputs));
    TRY(values_named(x->pool, graph, plumb_model_outputs(graph->model), itself.samples,
                     &whole.trusted.outputs));
    TRY(save_graph(x, NULL, graph->model, whole.inputs));
    for (size_t i = 0; i < f->passes.count; i++) {
        TRY(examine_pass(x, i, &whole, &results[i]));
        chosen = results[i].model && draw_bits(&stream) % ++usable == 0 ? i : chosen;
    }
    if (f->runners.count == 1)
        return NULL;
    TRY(ARENA_NEW(x->pool, sound, f->runners.count));
    TRY(examine_runners(x, NULL, &itself, sound));
    /* That costs as much again, and shows less. */
    return usable && x->seed % 2
               ? examine_runners(x, pass_name(f->passes.items[chosen]), &results[chosen], sound)
               : NULL;
}

plumb_error *examine_graph(trial *t, trial_lane *lane)
{
    examination *e = (examination *)t->subject;
    lane->options.observer = NULL;
    return plumb_error_wrap(examine(&(examiner){e->f, lane, &lane->scratch, e->seed, e}),
                            "seed %" PRIu64, e->seed);
}

static plumb_error *run_control(examiner *x, side *s)
{
    graph_options options = {1, .types = 1 << PLUMB_FLOAT32};
    plumb_data *inputs;
    TRY(map_set(x->pool, &options.ops, "Neg", 0));
    TRY(graph_generate(x->pool, 0, &options, &x->graph));
    TRY(values_named(x->pool, &x->graph, plumb_model_inputs(x->graph.model), 1, &inputs));
    s->model = x->graph.model;
    return run_side(x, inputs, s);
}

plumb_error *examine_runner(fuzzing *f, size_t runner, fuzz_tally *tally)
{
    trial_lane *lane = f->s->loop.lanes;
    side s = {runner};
    lane->options.observer = NULL;
    plumb_error *err = run_control(&(examiner){f, lane, &lane->scratch, f->options.seed}, &s);
    if (!err)
        err = diagnosis_say(f->s->d, &tally->runtime, "%s", s.runtime);
    tally->poisoned = s.poisoned;
    arena_free(&lane->scratch);
    return plumb_error_wrap(err, "%s", f->runners.items[runner]);
}
