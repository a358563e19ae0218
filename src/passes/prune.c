/* Making weights 2:4 sparse. */
#include <inttypes.h>

#include "base/text.h"
#include "passes/sparsity.h"
#include "passes/weight_pass.h"

static plumb_error *prune_weight(editor *e, onnx_tensor *weight, int axis)
{
    plumb_tensor *dense, *sparse;
    TRY(onnx_tensor_value(weight, &dense));
    TRY(tensor_keep(&e->pool, dense));
    TRY(tensor_prune(dense, axis, &sparse));
    TRY(tensor_keep(&e->pool, sparse));
    return weight_set(e->model, weight, sparse);
}

static plumb_error *prune(const weight_pass *pass)
{
    editor *e = pass->e;
    size_t pruned = 0;
    for (size_t i = 0; i < e->program->slots.count; i++) {
        onnx_tensor *weight = e->program->slots.items[i]->weight;
        if (pass->axes[i] < 0 || pass->excluded[i])
            continue;
        TRY(error_if_stopped(pass->options.stop));
        if (weight->dims.items[pass->axes[i]] % 4) {
            observe_log(pass->options.observer, PLUMB_LOG_WARNING,
                        "'%s' is not pruned: its axis %d has %" PRId64
                        " elements, which is no multiple of 4",
                        weight->name, pass->axes[i], weight->dims.items[pass->axes[i]]);
            continue;
        }
        TRY(plumb_error_wrap(prune_weight(e, weight, pass->axes[i]), "weight '%s'", weight->name));
        pruned++;
    }
    observe_log(pass->options.observer, pruned ? PLUMB_LOG_INFO : PLUMB_LOG_WARNING,
                "Pruned %zu weight%s%s", pruned, text_plural(pruned),
                pruned ? ". That changes the answers, so the model is for measuring speed until it "
                         "is trained again"
                       : "");
    return NULL;
}

plumb_error *plumb_model_prune(const plumb_model *model, const plumb_weight_options *options,
                               plumb_model **out)
{
    return weight_pass_run(model, prune, options, out);
}
