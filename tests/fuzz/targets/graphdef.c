/* TensorFlow's frozen graphs, as far as they go without TensorFlow. */
#include "graph/graphdef.h"
#include "models.h"
#include "plumb/inputs.h"

/* A node may have 65,536 outputs, which only take time. */
enum { MOST_VALUES = 500 };

static plumb_error *read_graph(arena *pool, span input)
{
    const plumb_marks all = {sizeof all, .all = true};
    plumb_model *model, *marked;
    plumb_data *inputs;
    TRY(model_load_in(pool, fuzz_save("graph.pb", input), NULL, &model));
    if (!model->graphdef)
        return error_invalid("it is for another target");
    EXPECT(!fuzz_went_well(model_require_onnx(model)));
    if (model->value_names.count > MOST_VALUES)
        return NULL;
    model_look_at(pool, model);
    if (fuzz_went_well(plumb_inputs_generate(model, NULL, &inputs)))
        plumb_data_free(inputs);
    MUST(model_copy_in(pool, model, &marked));
    fuzz_went_well(plumb_model_mark_outputs(marked, &all));
    return NULL;
}

const fuzz_form graphdef_forms[] = {{"graph", read_graph}, {0}};
