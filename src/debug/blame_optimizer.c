/* Which of ONNX Runtime's optimizations a fault needs. */

#include "base/ascii.h"
#include "debug/blame.h"

static const char *const levels[] = {"none", "basic", "extended", "all"};

/* The runtime has no call that lists them, and passes over a name that it does not know. These are
 * those of releases 1.21 to 1.26 that can change what a model computes. */
static const char *const optimizers[] = {
    "AttentionFusion",
    "Avx2WeightS8ToU8Transformer",
    "BiasDropoutFusion",
    "BiasGeluFusion",
    "BiasSkipLayerNormFusion",
    "BiasSoftmaxFusion",
    "CastChainElimination",
    "CastElimination",
    "ClipQuantRewrite",
    "CommonSubexpressionElimination",
    "ConstantFolding",
    "ConstantSharing",
    "ConvActivationFusion",
    "ConvAddActivationFusion",
    "ConvAddFusion",
    "ConvBNFusion",
    "ConvMulFusion",
    "DQMatMulNBitsFusion",
    "DivMulFusion",
    "DoubleQDQPairsRemover",
    "DynamicQuantizeMatMulFusion",
    "EliminateDropout",
    "EliminateIdentity",
    "EliminateSlice",
    "EmbedLayerNormFusion",
    "ExpandElimination",
    "FastGeluFusion",
    "FuseReluClip",
    "GatherSliceToSplitFusion",
    "GatherToSliceFusion",
    "GeluApproximation",
    "GeluFusion",
    "GeluFusionL1",
    "GeluFusionL2",
    "GemmActivationFusion",
    "GemmSumFusion",
    "GemmTransposeFusion",
    "GroupQueryAttentionFusion",
    "LabelEncoderFusion",
    "LayerNormFusion",
    "LayerNormFusionL1",
    "LayerNormFusionL2",
    "MatMulActivationFusion",
    "MatMulAddFusion",
    "MatMulIntegerToFloatFusion",
    "MatMulNBitsFusion",
    "MatMulScaleFusion",
    "MatMul_BatchNormalization_Fusion",
    "MatmulTransposeFusion",
    "NchwcTransformer",
    "NhwcTransformer",
    "NoopElimination",
    "NotWhereFusion",
    "Pad_Fusion",
    "PreShapeNodeElimination",
    "QDQFinalCleanupTransformer",
    "QDQPropagationTransformer",
    "QDQS8ToU8Transformer",
    "QDQSelectorActionTransformer",
    "QuickGeluFusion",
    "ReluQuantRewrite",
    "ReshapeFusion",
    "SimplifiedLayerNormFusion",
    "SkipLayerNormFusion",
    "SliceConcatToSpaceToDepthFusion",
    "TransposeOptimizer",
    "UnsqueezeElimination",
};

/* Runs the group once for each value of a key. */
static plumb_error *try_each(arena *pool, const group *g, const char *spec, const char *key,
                             plumb_names values, trial **out)
{
    group *groups;
    TRY(ARENA_NEW(pool, groups, values.count));
    TRY(ARENA_NEW(pool, *out, values.count));
    for (size_t i = 0; i < values.count; i++) {
        buffer text = {0};
        buffer_puts(&text, spec);
        spec_text_add(&text, key, values.items[i]);
        groups[i] = *g;
        if (!(groups[i].spec = buffer_finish(&text, pool)))
            return error_no_memory();
        (*out)[i] = group_trial(pool, &groups[i]);
    }
    return trials_run(&g->h->s->loop, *out, values.count);
}

static plumb_error *find_optimizer(arena *pool, const group *g, fault *f)
{
    const hunt *h = g->h;
    runner_spec spec;
    trial *trials;
    size_t own = COUNT_OF(levels) - 1, lowest = 0;
    TRY(spec_parse(pool, h->specs[SUSPECT], &spec));
    if (strcmp(spec.name, "onnxrt") != 0)
        return NULL;
    while (own && spec_get(&spec, "opt") &&
           ascii_strcasecmp(spec_get(&spec, "opt"), levels[own]) != 0)
        own--;
    h->s->loop.task = "Trying ONNX Runtime's optimizations";
    TRY(try_each(pool, g, h->specs[SUSPECT], "opt", (plumb_names){levels, own}, &trials));
    while (lowest < own && outcome_of(&trials[lowest]) != f->outcome)
        lowest++;
    /* With two files, what is wrong without any optimization is most likely the file. */
    f->level = lowest || !has_two_models(h) ? levels[lowest] : NULL;
    if (!lowest || f->outcome == TRIAL_HUNG)
        return NULL;
    const char *at_lowest =
        lowest < own ? ((const group *)trials[lowest].subject)->spec : h->specs[SUSPECT];
    TRY(try_each(pool, g, at_lowest, "optimization.disable_specified_optimizers",
                 (plumb_names){optimizers, COUNT_OF(optimizers)}, &trials));
    for (size_t i = 0; i < COUNT_OF(optimizers); i++)
        if (outcome_of(&trials[i]) == TRIAL_GOOD)
            TRY(LIST_ADD(&h->s->d->pool, &f->optimizers, optimizers[i]));
    return NULL;
}

plumb_error *fault_find_optimizer(const group *g, fault *f)
{
    arena pool = {0};
    plumb_error *err = find_optimizer(&pool, g, f);
    arena_free(&pool);
    return err;
}
