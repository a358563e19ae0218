/* TensorFlow's frozen graphs, as far as they go without TensorFlow. */
#include "graph/graphdef_proto.h"
#include "models.h"

enum { MOST_OUTPUTS = 40 };

WRAP(tf_link);

/* A node may have 65,536 outputs, on which fuzzing would spend all its time. */
plumb_error *__wrap_tf_link(arena *pool, const tf_graph *graph, tf_links **out, size_t **order)
{
    TRY(__real_tf_link(pool, graph, out, order));
    for (size_t i = 0; i < graph->nodes.count; i++)
        if ((*out)[i].output_count > MOST_OUTPUTS)
            return error_invalid("it has too many outputs to be fuzzed");
    return NULL;
}

static plumb_error *read_graph(arena *pool, span input)
{
    const plumb_marks all = {sizeof all, .all = true};
    plumb_model *model, *marked;
    TRY(model_load_in(pool, fuzz_save("graph.pb", input), NULL, &model));
    if (!model->graphdef)
        return error_invalid("it is for another target");
    EXPECT(!fuzz_went_well(model_require_onnx(model)));
    model_look_at(pool, model);
    MUST(model_copy_in(pool, model, &marked));
    fuzz_went_well(plumb_model_mark_outputs(marked, &all));
    return NULL;
}

const fuzz_form graphdef_forms[] = {{"graph", read_graph}, {0}};
