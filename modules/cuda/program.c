/* A layer's program as a kernel's source. */
#include "gpu.h"

static bool is_held(const gpu *device, plumb_dtype dtype)
{
    return !dtype || (*type_name(dtype) && dtype != PLUMB_FLOAT64 &&
                      (!is_float8(dtype) || device->card->capability >= 89));
}

/* ONNX says whether a Cast to float8 saturates, and a program does not. */
static bool suits_type(const plumb_instruction *program, size_t at, plumb_dtype read)
{
    plumb_op op = program[at].op;
    if (is_float8(program[at].dtype))
        return op == PLUMB_OP_CAST && at && program[at - 1].op == PLUMB_OP_CLIP;
    return is_real(read) ||
           (op <= PLUMB_OP_ABS && op != PLUMB_OP_DIV && op != PLUMB_OP_POW && op != PLUMB_OP_PRELU);
}

bool layer_is_computable(const gpu *device, const plumb_layer *layer)
{
    plumb_dtype types[PLUMB_PROGRAM_INPUTS + PLUMB_PROGRAM_SIZE] = {0};
    bool fits = is_held(device, layer->output.dtype);
    /* These only move bytes. */
    if (layer->kind >= PLUMB_LAYER_GATHER)
        return true;
    for (size_t i = 0; i < layer->input_count; i++)
        fits &= is_held(device, types[i] = layer->inputs[i].dtype);
    for (size_t i = 0; i < layer->program_size; i++)
        fits &= is_held(device, types[PLUMB_PROGRAM_INPUTS + i] = layer->program[i].dtype) &&
                suits_type(layer->program, i, types[layer->program[i].reads[0]]);
    return fits;
}

/* X, Y and Z are the values that it reads, and A and B its two numbers. */
static const char *const formulas[] = {
    [PLUMB_OP_NONE] = "X",
    [PLUMB_OP_CAST] = "X",
    [PLUMB_OP_WHERE] = "X ? Y : Z",
    [PLUMB_OP_ADD] = "plus(X, Y)",
    [PLUMB_OP_SUB] = "minus(X, Y)",
    [PLUMB_OP_MUL] = "times(X, Y)",
    [PLUMB_OP_DIV] = "X / Y",
    [PLUMB_OP_POW] = "powf(X, Y)",
    [PLUMB_OP_MIN] = "smaller(X, Y)",
    [PLUMB_OP_MAX] = "larger(X, Y)",
    [PLUMB_OP_PRELU] = "X < 0 ? X * Y : X",
    [PLUMB_OP_EQUAL] = "X == Y",
    [PLUMB_OP_LESS] = "X < Y",
    [PLUMB_OP_LESS_OR_EQUAL] = "X <= Y",
    [PLUMB_OP_AND] = "X && Y",
    [PLUMB_OP_OR] = "X || Y",
    [PLUMB_OP_XOR] = "X != Y",
    [PLUMB_OP_NOT] = "!X",
    [PLUMB_OP_NEG] = "negated(X)",
    [PLUMB_OP_ABS] = "magnitude(X)",
    [PLUMB_OP_AFFINE] = "A * X + B",
    [PLUMB_OP_EXP] = "expf(X)",
    [PLUMB_OP_LOG] = "logf(X)",
    [PLUMB_OP_SQRT] = "sqrtf(X)",
    [PLUMB_OP_RECIPROCAL] = "1 / X",
    [PLUMB_OP_SIN] = "sinf(X)",
    [PLUMB_OP_COS] = "cosf(X)",
    [PLUMB_OP_ERF] = "erff(X)",
    [PLUMB_OP_FLOOR] = "floorf(X)",
    [PLUMB_OP_CEIL] = "ceilf(X)",
    [PLUMB_OP_ROUND] = "rintf(X)",
    [PLUMB_OP_IS_NAN] = "X != X",
    [PLUMB_OP_ELU] = "X < 0 ? A * expm1f(X) : X",
    [PLUMB_OP_SOFTPLUS] = "softplus(X)",
    [PLUMB_OP_RELU] = "larger(X, 0.f)",
    [PLUMB_OP_LEAKY_RELU] = "X < 0 ? A * X : X",
    [PLUMB_OP_CLIP] = "clip(X, A, B)",
    [PLUMB_OP_SIGMOID] = "sigmoid(X)",
    [PLUMB_OP_TANH] = "tanhf(X)",
    [PLUMB_OP_GELU] = "gelu(X)",
    [PLUMB_OP_GELU_TANH] = "gelu_by_tanh(X)",
    [PLUMB_OP_SWISH] = "X * sigmoid(A * X)",
    [PLUMB_OP_HARD_SIGMOID] = "clip(A * X + B, 0, 1)",
    [PLUMB_OP_HARD_SWISH] = "X * clip(X / 6 + 0.5f, 0, 1)",
};

static const char *const quick_formulas[COUNT_OF(formulas)] = {
    [PLUMB_OP_GELU] = "quick_gelu(X)",
    [PLUMB_OP_GELU_TANH] = "X * quick_sigmoid(1.59576912f * (X + 0.044715f * X * X * X))",
    [PLUMB_OP_SIGMOID] = "quick_sigmoid(X)",
    [PLUMB_OP_SWISH] = "X * quick_sigmoid(A * X)",
};

/* With `x` NULL, the values are those that the instruction names. */
static void add_formula(text *t, const plumb_instruction *what, const char *x, bool quick)
{
    const char *formula = formulas[what->op];
    if (quick && quick_formulas[what->op])
        formula = quick_formulas[what->op];
    /* No float16 is so large or small that its reciprocal leaves float32's range. */
    if (quick && what->op == PLUMB_OP_DIV && what->dtype == PLUMB_FLOAT16)
        formula = "X * quick_reciprocal(Y)";
    for (; *formula; formula++) {
        uint32_t bits;
        memcpy(&bits, *formula == 'A' ? &what->alpha : &what->beta, sizeof bits);
        if (*formula == 'A' || *formula == 'B')
            text_add(t, "__int_as_float(0x%x)", bits);
        else if (*formula < 'X' || *formula > 'Z')
            text_add(t, "%c", *formula);
        else if (x)
            text_add(t, "%s", x);
        else
            text_add(t, "v%d", what->reads[*formula - 'X']);
    }
}

void text_define_program(text *t, const plumb_instruction *program, size_t size, bool quick)
{
    text_add(t, "#define PROGRAM");
    for (size_t i = 0; i + 1 < size; i++) {
        text_add(t, " auto v%zu = rounded<%s>(", PLUMB_PROGRAM_INPUTS + i,
                 type_name(program[i].dtype));
        add_formula(t, &program[i], NULL, quick && is_16_bits(program[i].dtype));
        text_add(t, ");");
    }
    /* Whoever stores it rounds it. */
    const plumb_instruction *last = size ? &program[size - 1] : &(plumb_instruction){0};
    text_add(t, " auto result = ");
    add_formula(t, last, NULL, quick && is_16_bits(last->dtype));
    text_add(t, ";\n");
}

void text_define_activation(text *t, const plumb_instruction *activation, bool quick)
{
    text_add(t, "#define ACTIVATION(x) (");
    add_formula(t, activation, "x", quick);
    text_add(t, ")\n");
}
