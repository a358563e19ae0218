/* Matrix products by cuBLASLt. Its matrices lie by columns, so it is asked for the transposed
 * product, with the weights first. */
#include "gpu.h"

enum { MOST_ALGORITHMS = 8, WORKSPACE_BYTES = 32 << 20 };
enum { OF_WEIGHTS, OF_SOURCE, OF_RESIDUAL, OF_SUMS, OF_BIAS, OF_WORKSPACE };

typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weights, source, sums;
    cublasLtMatmulAlgo_t algorithm;
    size_t workspace_size;
    plumb_dtype sum_type;
    unsigned left; /* For add_finishing. */
    bool adds;     /* The residual. */
} problem;

static cudaDataType type_of(plumb_dtype dtype)
{
    static const cudaDataType types[] = {[PLUMB_FLOAT32] = CUDA_R_32F,
                                         [PLUMB_FLOAT16] = CUDA_R_16F,
                                         [PLUMB_BFLOAT16] = CUDA_R_16BF,
                                         [PLUMB_INT8] = CUDA_R_8I,
                                         [PLUMB_UINT8] = CUDA_R_8I,
                                         [PLUMB_INT32] = CUDA_R_32I,
                                         [PLUMB_FLOAT8E4M3FN] = CUDA_R_8F_E4M3,
                                         [PLUMB_FLOAT8E5M2] = CUDA_R_8F_E5M2};
    return types[dtype];
}

/* A `stride` of 0 uses one matrix for the whole batch. */
static bool lay_out(cublasLtMatrixLayoutOpaque_t *out, plumb_dtype dtype, int64_t inner,
                    int64_t outer, int32_t batch, int64_t stride)
{
    return !nv.cublasLtMatrixLayoutInit_internal(out, sizeof *out, type_of(dtype), (uint64_t)inner,
                                                 (uint64_t)outer, inner) &&
           !nv.cublasLtMatrixLayoutSetAttribute(out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                                sizeof batch) &&
           !nv.cublasLtMatrixLayoutSetAttribute(out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                &stride, sizeof stride);
}

static bool set_number(problem *p, cublasLtMatmulDescAttributes_t attribute, int32_t number)
{
    return !nv.cublasLtMatmulDescSetAttribute(&p->operation, attribute, &number, sizeof number);
}

/* Takes what it can do off `left`. Its activations are not used: its ReLU can turn a NaN into 0,
 * and its GELU is an approximation. */
static cublasLtEpilogue_t choose_epilogue(problem *p)
{
    bool bias = p->left & LEFT_BIAS;
    if (p->left & LEFT_SCALE)
        return CUBLASLT_EPILOGUE_DEFAULT;
    p->adds = p->left & LEFT_RESIDUAL;
    p->left &= LEFT_ACTIVATION;
    return bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

static bool describe(const gpu *device, const plumb_layer *layer, problem *p)
{
    const plumb_operand *a = layer->inputs, *b = a + PLUMB_WEIGHTS, *c = &layer->output;
    int64_t rows = c->dims[c->rank - 2], columns = c->dims[c->rank - 1],
            depth = a->dims[a->rank - 1];
    int64_t batch = dims_product(c, 0, c->rank - 2), of_a = dims_product(a, 0, a->rank - 2);
    int64_t of_b = dims_product(b, 0, b->rank - 2);
    bool whole = is_int8(a->dtype), tf32 = device->tf32 && a->dtype == PLUMB_FLOAT32;
    /* Sums that are yet to be scaled could overflow in 16 bits. */
    bool wide = !is_real(a->dtype) || layer->inputs[PLUMB_SCALE].dtype;
    *p = (problem){.sum_type = whole  ? PLUMB_INT32
                               : wide ? PLUMB_FLOAT32
                                      : a->dtype,
                   finishing_of(layer)};
    if ((of_a != 1 && of_a != batch) || (of_b != 1 && of_b != batch) ||
        (batch * rows | columns | depth) > INT32_MAX)
        return false;
    if (of_b == 1) {
        rows *= batch;
        batch = 1;
    }
    cublasComputeType_t computing = tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    /* Constant weights are packed with their depth innermost, which the narrow types need. */
    return !nv.cublasLtMatmulDescInit_internal(&p->operation, sizeof p->operation,
                                               whole ? CUBLAS_COMPUTE_32I : computing,
                                               whole ? CUDA_R_32I : CUDA_R_32F) &&
           set_number(p, CUBLASLT_MATMUL_DESC_TRANSA, b->constant ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           set_number(p, CUBLASLT_MATMUL_DESC_EPILOGUE, choose_epilogue(p)) &&
           lay_out(&p->weights, b->dtype, b->constant ? depth : columns,
                   b->constant ? columns : depth, (int32_t)batch, depth * columns) &&
           lay_out(&p->source, a->dtype, depth, rows, (int32_t)batch,
                   of_a > 1 ? rows * depth : 0) &&
           lay_out(&p->sums, p->sum_type, columns, rows, (int32_t)batch, rows * columns);
}

/* What the address of every matrix in its batch is a multiple of. */
static uint32_t alignment_of(const plumb_operand *operand)
{
    int64_t bytes = operand->dtype && dims_product(operand, 0, operand->rank - 2) > 1
                        ? dims_product(operand, operand->rank - 2, operand->rank) *
                              (int64_t)dtype_size(operand->dtype)
                        : 0;
    return 1U << __builtin_ctzll((uint64_t)(bytes | operand->skew | VECTOR_BYTES));
}

static plumb_error *open_handle(card *c)
{
    pthread_mutex_lock(&c->vendor_lock);
    cublasStatus_t status = c->cublas ? CUBLAS_STATUS_SUCCESS : nv.cublasLtCreate(&c->cublas);
    pthread_mutex_unlock(&c->vendor_lock);
    return status
               ? host.error(status == CUBLAS_STATUS_ALLOC_FAILED ? PLUMB_NO_MEMORY : PLUMB_RUNTIME,
                            "cuBLASLt cannot start on the GPU: %s",
                            nv.cublasLtGetStatusString(status))
               : NULL;
}

/* Its own choices, the best first. Partial sums stay in float32 and are added in one order. */
static int list_algorithms(const gpu *device, const plumb_layer *layer, problem *p,
                           cublasLtMatmulHeuristicResult_t *out)
{
    const plumb_operand *operands[] = {&layer->inputs[PLUMB_WEIGHTS], layer->inputs,
                                       &layer->inputs[PLUMB_RESIDUAL], &layer->output};
    cublasLtMatmulPreferenceOpaque_t wishes;
    int count = 0;
    bool failed =
        nv.cublasLtMatmulPreferenceInit_internal(&wishes, sizeof wishes) ||
        nv.cublasLtMatmulPreferenceSetAttribute(&wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                &(uint64_t){WORKSPACE_BYTES}, sizeof(uint64_t)) ||
        nv.cublasLtMatmulPreferenceSetAttribute(&wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                &(uint32_t){CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
                                                sizeof(uint32_t));
    for (int i = 0; i < (int)COUNT_OF(operands); i++) {
        uint32_t bytes = alignment_of(operands[i]);
        bytes = i == OF_RESIDUAL ? MIN(bytes, alignment_of(&layer->output)) : bytes;
        failed |= nv.cublasLtMatmulPreferenceSetAttribute(
            &wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, &bytes, sizeof bytes);
    }
    failed = failed || nv.cublasLtMatmulAlgoGetHeuristic(
                           device->card->cublas, &p->operation, &p->weights, &p->source, &p->sums,
                           &p->sums, &wishes, MOST_ALGORITHMS, out, &count);
    int usable = 0;
    for (int i = 0; !failed && i < count; i++)
        if (out[i].state == CUBLAS_STATUS_SUCCESS)
            out[usable++] = out[i];
    return usable;
}

static uint32_t setting_of(const cublasLtMatmulAlgo_t *algorithm, int attribute)
{
    size_t size = attribute >= CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID ? 2 : 4;
    uint32_t value = 0;
    nv.cublasLtMatmulAlgoConfigGetAttribute(algorithm, attribute, &value, size, &size);
    return value;
}

static int64_t number_of(const gpu *device, const plumb_layer *layer,
                         const cublasLtMatmulAlgo_t *algorithm)
{
    uint32_t settings[CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID + 2] = {
        device->tf32 && layer->inputs->dtype == PLUMB_FLOAT32};
    for (int i = 0; i <= CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID; i++)
        settings[i + 1] = setting_of(algorithm, i);
    return tactic_number(hash_bytes(0, settings, sizeof settings));
}

static plumb_error *cublas_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    cublasLtMatmulHeuristicResult_t found[MOST_ALGORITHMS];
    problem p;
    if (!device->cublas || layer->kind != PLUMB_LAYER_MATMUL || !describe(device, layer, &p))
        return NULL;
    TRY(open_handle(device->card));
    for (int i = 0, count = list_algorithms(device, layer, &p, found); i < count; i++) {
        const cublasLtMatmulAlgo_t *algorithm = &found[i].algo;
        int64_t number = number_of(device, layer, algorithm);
        if (!is_offered(out, number))
            offer(out, number, PLUMB_LINEAR, PLUMB_LINEAR,
                  "cuBLASLt %u, tile %u, stages %u, split %u",
                  setting_of(algorithm, CUBLASLT_ALGO_CONFIG_ID),
                  setting_of(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID),
                  setting_of(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID),
                  setting_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
    }
    return NULL;
}

static plumb_error *run_product(const step *s, stream *on, void *const *at)
{
    problem p = *(const problem *)s->state;
    const float reals[] = {1, p.adds};
    const int32_t wholes[] = {1, p.adds};
    const char *factors = p.sum_type == PLUMB_INT32 ? (const char *)wholes : (const char *)reals;
    cublasStatus_t status = nv.cublasLtMatmulDescSetAttribute(
        &p.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &at[OF_BIAS], sizeof *at);
    if (!status)
        status = nv.cublasLtMatmul(
            on->device->card->cublas, &p.operation, factors, at[OF_WEIGHTS], &p.weights,
            at[OF_SOURCE], &p.source, factors + 4, at[p.adds ? OF_RESIDUAL : OF_SUMS], &p.sums,
            at[OF_SUMS], &p.sums, &p.algorithm, at[OF_WORKSPACE], p.workspace_size, on->work);
    return status
               ? host.error(PLUMB_RUNTIME, "cuBLASLt fails: %s", nv.cublasLtGetStatusString(status))
               : NULL;
}

/* What a zero point, the first number, adds to each column's sums. */
static plumb_error *add_excess(kernel *k, const packing *what, view from, view to)
{
    const plumb_instruction program[] = {
        {PLUMB_OP_CAST, PLUMB_FLOAT32},
        {PLUMB_OP_AFFINE, PLUMB_FLOAT32, {PLUMB_PROGRAM_INPUTS}, (float)what->numbers[0]}};
    view each = scratch_view(k, PLUMB_INT32, &from.shape, PLUMB_LINEAR);
    TRY(add_map(k, &from, 1, program, COUNT_OF(program), each));
    return add_reduction(k, each, (int64_t[]){1, from.shape.dims[0], from.shape.dims[1]},
                         PLUMB_REDUCE_SUM, to);
}

/* It has no uint8, so that is moved into int8's range. */
static plumb_error *settle_zero_point(kernel *k, const plumb_layer *layer, view *source,
                                      view *excess)
{
    const plumb_instruction program[] = {
        {PLUMB_OP_CAST, PLUMB_FLOAT32},
        {PLUMB_OP_AFFINE, PLUMB_FLOAT32, {PLUMB_PROGRAM_INPUTS}, 1, -128}};
    const plumb_operand *weights = &layer->inputs[PLUMB_WEIGHTS];
    int zero_point = layer->zero_point;
    if (source->shape.dtype == PLUMB_UINT8) {
        view given = *source;
        *source = scratch_view(k, PLUMB_INT8, &given.shape, PLUMB_LINEAR);
        zero_point -= 128;
        TRY(add_map(k, &given, 1, program, COUNT_OF(program), *source));
    }
    packing sums = {
        *weights, {PLUMB_INT32, 1, {weights->dims[1]}, {1}}, .add_steps = add_excess, {zero_point}};
    return zero_point ? store_packed(k, &sums, excess) : NULL;
}

static plumb_error *pack_operands(kernel *k, const plumb_layer *layer, const problem *p,
                                  view *weights, view *bias)
{
    const plumb_operand *terms = &layer->inputs[PLUMB_BIAS];
    const plumb_operand swapped = operand_swapped(&layer->inputs[PLUMB_WEIGHTS]);
    if (terms->dtype && !(p->left & LEFT_BIAS))
        TRY(store_packed(k, &(packing){*terms, operand_as(terms, p->sum_type, PLUMB_LINEAR)},
                         bias));
    if (!swapped.constant)
        return input_view(k, layer, PLUMB_WEIGHTS, weights);
    return store_packed(k, &(packing){swapped, operand_as(&swapped, swapped.dtype, PLUMB_LINEAR)},
                        weights);
}

static plumb_error *cublas_prepare(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic)
{
    cublasLtMatmulHeuristicResult_t found[MOST_ALGORITHMS], *chosen = found;
    view source, weights, residual, bias = {0}, excess = {0}, sums = output_view(layer);
    problem p;
    step *s;
    TRY(open_handle(k->device->card));
    int count = describe(k->device, layer, &p) ? list_algorithms(k->device, layer, &p, found) : 0;
    while (chosen < found + count && number_of(k->device, layer, &chosen->algo) != tactic->tactic)
        chosen++;
    if (chosen == found + count)
        return unsuited();
    p.algorithm = chosen->algo;
    p.workspace_size = chosen->workspaceSize;
    TRY(input_view(k, layer, PLUMB_SOURCE, &source));
    TRY(input_view(k, layer, PLUMB_RESIDUAL, &residual));
    TRY(pack_operands(k, layer, &p, &weights, &bias));
    TRY(settle_zero_point(k, layer, &source, &excess));
    if (p.sum_type != sums.shape.dtype)
        sums = scratch_view(k, p.sum_type, &layer->output, PLUMB_LINEAR);
    TRY(step_new(k, sizeof p, &s));
    memcpy(s->state, &p, sizeof p);
    memcpy(s->places,
           (place[]){weights.at, source.at, residual.at, sums.at, bias.at,
                     scratch_place(k, p.workspace_size)},
           (OF_WORKSPACE + 1) * sizeof(place));
    s->run = run_product;
    return add_finishing(k, layer, p.left, sums, excess);
}

const solver cublas_solver = {101, cublas_offer, cublas_prepare};
