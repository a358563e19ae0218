/* Looking into a model, and models in memory. */
#include "check.h"
#include "passes/lone.h"

/* y = Relu(x), with x float32 (n, 3, ?) and the node's metadata k: v. onnx.helper wrote it. */
static const char relu[] =
    "\x08\x0a\x3a\x3c\x0a\x14\x0a\x01\x78\x12\x01\x79\x22\x04\x52\x65\x6c\x75\x4a\x06\x0a\x01"
    "\x6b\x12\x01\x76\x12\x01\x67\x5a\x16\x0a\x01\x78\x12\x11\x0a\x0f\x08\x01\x12\x0b\x0a\x03"
    "\x12\x01\x6e\x0a\x02\x08\x03\x0a\x00\x62\x09\x0a\x01\x79\x12\x04\x0a\x02\x08\x01\x42\x04"
    "\x0a\x00\x10\x11";

static plumb_model *load_relu(void)
{
    plumb_model *model;
    ok(plumb_model_load_bytes(relu, sizeof relu - 1, NULL, &model));
    return model;
}

TEST(outline_shows_the_graph_and_outlives_the_model)
{
    plumb_model *model = load_relu();
    plumb_outline *outline;
    ok(plumb_model_outline(model, &outline));
    plumb_model_free(model);
    assert_int_equal(outline->input_count, 1);
    const plumb_declaration *x = outline->inputs;
    assert_int_equal(x->dtype, PLUMB_FLOAT32);
    assert_int_equal(x->rank, 3);
    assert_memory_equal(x->dims, ((int64_t[]){-1, 3, -1}), 3 * sizeof *x->dims);
    assert_string_equal(x->symbols[0], "n");
    assert_null(x->symbols[2]);
    assert_string_equal(outline->outputs->name, "y");
    assert_false(outline->outputs->has_shape);
    assert_int_equal(outline->node_count, 1);
    assert_string_equal(outline->nodes->op, "Relu");
    assert_string_equal(outline->nodes->inputs.items[0], "x");
    assert_int_equal(outline->nodes->metadata.keys.count, 1);
    assert_string_equal(outline->nodes->metadata.keys.items[0], "k");
    assert_string_equal(outline->nodes->metadata.values.items[0], "v");
    assert_int_equal(outline->opsets->version, 17);
    assert_string_equal(outline->producer, "");
    plumb_outline_free(outline);
}

TEST(bytes_come_back_as_they_were_loaded)
{
    plumb_model *model = load_relu();
    char saved[sizeof relu - 1];
    size_t size;
    ok(plumb_model_save_bytes(model, NULL, 0, &size));
    assert_int_equal(size, sizeof saved);
    refused(plumb_model_save_bytes(model, saved, size - 1, &size), PLUMB_INVALID, "room for");
    ok(plumb_model_save_bytes(model, saved, sizeof saved, &size));
    assert_memory_equal(saved, relu, sizeof saved);
    plumb_model_free(model);
    refused(plumb_model_load_bytes(relu, 20, NULL, &model), PLUMB_INVALID, "cut short");
    refused(plumb_model_load_bytes(NULL, 0, NULL, &model), PLUMB_INVALID, "empty");
    assert_null(model);
}

TEST(marking_a_copy_leaves_the_original)
{
    plumb_model *model, *copy;
    ok(plumb_model_load(DIGITS, NULL, &model));
    size_t count = plumb_model_outputs(model).count;
    ok(plumb_model_copy(model, &copy));
    ok(plumb_model_mark_outputs(copy, &(plumb_marks){sizeof(plumb_marks), .all = true}));
    assert_int_equal(plumb_model_outputs(model).count, count);
    plumb_model_free(model);
    assert_true(plumb_model_outputs(copy).count > count);
    assert_string_equal(plumb_model_name(copy), DIGITS);
    plumb_model_free(copy);
}

static const char *key_with_weight(arena *pool, const op_program *program, size_t count,
                                   double first)
{
    op_value *weight;
    plumb_model *lone;
    const char *key;
    ok(values_new(pool, 1, &weight));
    *weight = (op_value){VALUE_TENSOR, .dtype = PLUMB_FLOAT32, 1, {(int64_t)count}};
    ok(value_allocate(weight));
    weight->f64[0] = first;
    ok(lone_model(pool, program, program->steps.items[0], weight, false, true, &lone));
    ok(lone_key(pool, lone, &key));
    return key;
}

/* Otherwise `inspect capability` and lint have a runtime load each layer of a deep model. */
TEST(nodes_that_differ_only_in_large_weights_have_one_key)
{
    plumb_model *model = load_relu();
    op_program *program;
    arena pool = {0};
    ok(program_build(&pool, model, &program));
    assert_string_equal(key_with_weight(&pool, program, 1000, 1),
                        key_with_weight(&pool, program, 1000, 2));
    assert_string_not_equal(key_with_weight(&pool, program, 1000, 1),
                            key_with_weight(&pool, program, 1001, 1));
    assert_string_not_equal(key_with_weight(&pool, program, 4, 1),
                            key_with_weight(&pool, program, 4, 2));
    arena_free(&pool);
    plumb_model_free(model);
}

RUN_TESTS(cmocka_unit_test(nodes_that_differ_only_in_large_weights_have_one_key),
          cmocka_unit_test(outline_shows_the_graph_and_outlives_the_model),
          cmocka_unit_test(bytes_come_back_as_they_were_loaded),
          cmocka_unit_test(marking_a_copy_leaves_the_original))
