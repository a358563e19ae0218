/* cuDNN's engine configurations as tactics, and its plans as steps. */
#include <stdlib.h>

#include "op_graph.h"

enum {
    FIRST_CHOICES = 24,
    MOST_CONFIGURATIONS = 256,
    MOST_KNOBS = 16,
    OF_WORKSPACE = MOST_PLACES - 1
};

typedef struct {
    descriptor configuration;
    int64_t engine, number;
} candidate;

typedef struct {
    descriptor all[MOST_DESCRIPTORS], whole; /* It may refer to any of those. */
    size_t count;
    int64_t workspace_size;
} plan;

typedef struct {
    const plan *plan;
    size_t tensor_count;
    bool has_scalar;
    float scalar;
} plan_state;

static plumb_error *cudnn_error(cudnnStatus_t status)
{
    bool full = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return status ? host.error(full ? PLUMB_NO_MEMORY : PLUMB_RUNTIME, "cuDNN fails: %s%s",
                               nv.cudnnGetErrorString(status),
                               full ? "; the GPU has too little memory" : "")
                  : NULL;
}

static void destroy_all(descriptor *all, size_t count)
{
    while (count)
        nv.cudnnBackendDestroyDescriptor(all[--count]);
}

/* Returns how many it got, or -1. */
static int64_t get(descriptor d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   int64_t most, void *out)
{
    int64_t count = 0;
    return nv.cudnnBackendGetAttribute(d, name, type, most, &count, out) ? -1 : MIN(count, most);
}

/* Replays must agree bit for bit, and no precision is lowered unasked. */
static bool is_acceptable(const op_graph *g, descriptor engine)
{
    cudnnBackendNumericalNote_t notes[32];
    cudnnBackendBehaviorNote_t habits[32];
    int64_t count =
        get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, 32, notes);
    bool fine = count >= 0, keeps_nan = !g->clips;
    for (int64_t i = 0; i < count; i++)
        keeps_nan |= notes[i] == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
    for (int64_t i = 0; i < count; i++)
        fine &= notes[i] != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
                notes[i] != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
                notes[i] != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION &&
                notes[i] != CUDNN_NUMERICAL_NOTE_FFT &&
                (notes[i] != CUDNN_NUMERICAL_NOTE_TENSOR_CORE || g->tensor_cores);
    count = get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, 32, habits);
    for (int64_t i = 0; i < count; i++)
        fine &= habits[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION || g->compiling;
    return fine && keeps_nan && count >= 0;
}

/* Its number comes from the engine and the knobs, in whatever order those are listed. */
static bool examine(op_graph *g, candidate *c)
{
    size_t before = g->count;
    descriptor engine = op_graph_start(g, CUDNN_BACKEND_ENGINE_DESCRIPTOR), knobs[MOST_KNOBS];
    for (size_t i = 0; i < MOST_KNOBS; i++)
        knobs[i] = op_graph_start(g, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
    bool fine = !g->failed &&
                get(c->configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                    (void *)&engine) == 1 &&
                get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &c->engine) == 1 &&
                is_acceptable(g, engine);
    int64_t count = fine ? get(c->configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                               CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_KNOBS, (void *)knobs)
                         : -1;
    uint64_t hash = hash_bytes(0, &c->engine, sizeof c->engine);
    for (int64_t i = 0; i < count; i++) {
        cudnnBackendKnobType_t type = 0;
        int64_t value = 0;
        get(knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type);
        get(knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &value);
        uint64_t one = hash_bytes(0, (int64_t[]){type, value}, 2 * sizeof value);
        hash += hash_bytes(0, &one, sizeof one);
    }
    c->number = tactic_number(hash) / OP_GRAPH_VARIANTS * OP_GRAPH_VARIANTS;
    destroy_all(g->all + before, g->count - before);
    g->count = before;
    return count >= 0;
}

/* Those of a heuristic's first choices that are acceptable, the best first. */
static size_t list_advised(op_graph *g, descriptor graph, cudnnBackendHeurMode_t mode, int64_t most,
                           candidate *out)
{
    descriptor advice = op_graph_start(g, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR),
               all[MOST_CONFIGURATIONS];
    size_t count = 0;
    op_graph_link(g, advice, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    op_graph_set(g, advice, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    op_graph_finish(g, advice);
    for (int64_t i = 0; i < most; i++)
        all[i] = op_graph_start(g, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t found = g->failed ? 0
                              : get(advice, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                    CUDNN_TYPE_BACKEND_DESCRIPTOR, most, (void *)all);
    for (int64_t i = 0; i < found; i++) {
        out[count] = (candidate){all[i]};
        count += examine(g, &out[count]);
    }
    return count;
}

static size_t list_candidates(op_graph *g, candidate *out)
{
    descriptor graph = op_graph_start(g, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    op_graph_set(g, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                 (int64_t)g->operation_count, (const void *)g->operations);
    op_graph_set(g, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
                 (const void *)&g->device->card->cudnn);
    graph = op_graph_finish(g, graph);
    /* Further down the list of a fused graph are engines that drop a NaN, whatever their notes. */
    if (g->tensor_cores || g->operation_count > 1)
        return list_advised(g, graph, CUDNN_HEUR_MODE_A, FIRST_CHOICES, out);
    /* In float32 the first choices are often all TF32, so the rest of the list is needed. */
    size_t count =
        list_advised(g, graph, CUDNN_HEUR_MODE_A, MOST_CONFIGURATIONS - FIRST_CHOICES, out);
    return count ? count : list_advised(g, graph, CUDNN_HEUR_MODE_FALLBACK, FIRST_CHOICES, out);
}

/* On success the caller holds the card's lock. */
static plumb_error *start_planning(card *c)
{
    pthread_mutex_lock(&c->vendor_lock);
    cudnnStatus_t status = c->cudnn ? CUDNN_STATUS_SUCCESS : nv.cudnnCreate(&c->cudnn);
    if (status) {
        c->cudnn = NULL;
        pthread_mutex_unlock(&c->vendor_lock);
    }
    return cudnn_error(status);
}

plumb_error *op_graph_offer(op_graph *g, int variant, size_t most, const plumb_tactic *like,
                            offers *out)
{
    candidate found[MOST_CONFIGURATIONS];
    size_t end = out->count + most, count = 0;
    plumb_error *err = start_planning(g->device->card);
    if (!err) {
        count = list_candidates(g, found);
        pthread_mutex_unlock(&g->device->card->vendor_lock);
    }
    for (size_t i = 0; i < count && out->count < end; i++) {
        int64_t number = found[i].number + variant;
        if (!is_offered(out, number))
            memcpy(offer(out, number, PLUMB_LINEAR, like->output, "cuDNN %d, knobs %04x%s",
                         (int)found[i].engine, (unsigned)(number >> 8 & 0xffff), like->name)
                       ->inputs,
                   like->inputs, sizeof like->inputs);
    }
    destroy_all(g->all, g->count);
    return err;
}

static void release_plan(void *value)
{
    destroy_all(((plan *)value)->all, ((plan *)value)->count);
    free(value);
}

typedef struct {
    op_graph *g;
    int64_t number;
} plan_request;

static plumb_error *make_plan(void *context, void **out)
{
    const plan_request *asked = context;
    candidate found[MOST_CONFIGURATIONS], *chosen = found;
    op_graph *g = asked->g;
    gpu *device = g->device;
    int64_t workspace_size;
    TRY(start_planning(device->card));
    size_t count = list_candidates(g, found);
    while (chosen < found + count && chosen->number != asked->number)
        chosen++;
    g->failed |= chosen == found + count;
    descriptor whole = op_graph_start(g, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    op_graph_set(g, whole, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
                 (const void *)&device->card->cudnn);
    op_graph_link(g, whole, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                  g->failed ? NULL : chosen->configuration);
    op_graph_finish(g, whole);
    pthread_mutex_unlock(&device->card->vendor_lock);
    if (g->failed || get(whole, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                         &workspace_size) != 1)
        return unsuited();
    plan *made = *out = malloc(sizeof *made);
    if (!made)
        return no_memory();
    *made = (plan){.whole = whole, g->count, workspace_size};
    memcpy((void *)made->all, (const void *)g->all, sizeof made->all);
    g->count = 0;
    return NULL;
}

static cudnnStatus_t execute(const plan_state *p, stream *on, descriptor pack,
                             void *const *addresses)
{
    int64_t numbers[MOST_PLACES], count = (int64_t)p->tensor_count;
    const void *pointers[MOST_PLACES];
    cudnnStatus_t status;
    for (int64_t i = 0; i < count; i++) {
        numbers[i] = i + 1;
        pointers[i] = p->has_scalar && !i ? (const void *)&p->scalar : addresses[i];
    }
    if ((status = nv.cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS,
                                              CUDNN_TYPE_INT64, count, numbers)) ||
        (status =
             nv.cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                                         CUDNN_TYPE_VOID_PTR, count, (const void *)pointers)) ||
        (status = nv.cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                                              CUDNN_TYPE_VOID_PTR, 1,
                                              (const void *)&addresses[OF_WORKSPACE])) ||
        (status = nv.cudnnBackendFinalize(pack)))
        return status;
    /* Executions share a plan. Once their launches are recorded they no longer come here. */
    pthread_mutex_lock(&on->device->card->vendor_lock);
    status = nv.cudnnBackendExecute(on->cudnn, p->plan->whole, pack);
    pthread_mutex_unlock(&on->device->card->vendor_lock);
    return status;
}

static plumb_error *run_plan(const step *s, stream *on, void *const *addresses)
{
    cudnnHandle_t handle;
    descriptor pack;
    if (!on->cudnn) {
        TRY(cudnn_error(nv.cudnnCreate(&handle)));
        TRY(cudnn_error(nv.cudnnSetStream(on->cudnn = handle, on->work)));
    }
    TRY(cudnn_error(nv.cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)));
    cudnnStatus_t status = execute((const plan_state *)s->state, on, pack, addresses);
    nv.cudnnBackendDestroyDescriptor(pack);
    return cudnn_error(status);
}

plumb_error *op_graph_add_step(op_graph *g, kernel *k, int64_t tactic, const place *places)
{
    plan_request asked = {g, tactic / OP_GRAPH_VARIANTS * OP_GRAPH_VARIANTS};
    char key[sizeof tactic + OP_GRAPH_KEY_BYTES];
    plan *made = NULL;
    step *added;
    memcpy(key, &tactic, sizeof tactic);
    memcpy(key + sizeof tactic, g->key, g->key_size);
    shared_value wanted = {key, sizeof tactic + g->key_size, make_plan, release_plan, &asked};
    plumb_error *err =
        g->failed ? unsuited() : store_get(&k->device->store, &k->held, &wanted, (void **)&made);
    destroy_all(g->all, g->count);
    TRY(err);
    TRY(step_new(k, sizeof(plan_state), &added));
    *(plan_state *)added->state = (plan_state){made, g->tensor_count, g->has_scalar, g->scalar};
    memcpy(added->places, places, g->tensor_count * sizeof *places);
    added->places[OF_WORKSPACE] = scratch_place(k, (size_t)made->workspace_size);
    added->run = run_plan;
    return NULL;
}
