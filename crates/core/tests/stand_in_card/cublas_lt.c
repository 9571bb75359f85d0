/* cuBLASLt's products, by columns. A sum of REFUSED_LENGTH terms has no kernel. */
#include "card.h"
#include <cublasLt.h>

#define INVALID CUBLAS_STATUS_INVALID_VALUE
#define NEW(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))
/* Sets `field` if `name` is `wanted`, from a value of just its size. */
#define SET(wanted, field) \
    if (name == wanted) { REQUIRE(bytes == sizeof field, INVALID); memcpy(&field, value, bytes); return 0; }

enum { UNUSABLE, SLOW, REFUSING, FAST, BARELY_FASTER, PROPOSALS };
enum { WORKSPACE = 4096, REFUSED_LENGTH = 101 };

struct operation { cublasComputeType_t compute; int32_t transposed[2]; uint32_t epilogue; const void *bias; };
struct layout { enum type type; int64_t rows, columns, pitch, spacing; int32_t batch; };
struct preference { uint64_t workspace; uint32_t reductions, alignments[4]; };
struct product { struct operation operation; struct layout a, b, d; const void *left, *right; void *output; float alpha; };

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    REQUIRE(has_context(), CUBLAS_STATUS_NOT_INITIALIZED);
    *handle = malloc(1);
    return 0;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *made, cublasComputeType_t compute, cudaDataType_t scale) {
    REQUIRE(scale == CUDA_R_32F, INVALID);
    *made = NEW(struct operation, .compute = compute, .epilogue = CUBLASLT_EPILOGUE_DEFAULT);
    return 0;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *made, cudaDataType type, uint64_t rows, uint64_t columns, int64_t pitch) {
    REQUIRE((type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF) && pitch >= rows, INVALID);
    *made = NEW(struct layout, type == CUDA_R_32F ? F32 : type == CUDA_R_16F ? F16 : BF16, rows, columns, pitch, 0, 1);
    return 0;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *made) {
    *made = NEW(struct preference, 0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256});
    return 0;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t it) { free(it); return 0; }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t it) { free(it); return 0; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t it) { free(it); return 0; }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque, cublasLtMatmulDescAttributes_t name, const void *value, size_t bytes) {
    struct operation *it = (void *)opaque;
    SET(CUBLASLT_MATMUL_DESC_TRANSA, it->transposed[0])
    SET(CUBLASLT_MATMUL_DESC_TRANSB, it->transposed[1])
    SET(CUBLASLT_MATMUL_DESC_EPILOGUE, it->epilogue)
    SET(CUBLASLT_MATMUL_DESC_BIAS_POINTER, it->bias)
    return INVALID;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque, cublasLtMatrixLayoutAttribute_t name, const void *value, size_t bytes) {
    struct layout *it = (void *)opaque;
    SET(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, it->batch)
    SET(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, it->spacing)
    return INVALID;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque, cublasLtMatmulPreferenceAttributes_t name, const void *value, size_t bytes) {
    struct preference *it = (void *)opaque;
    SET(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, it->workspace)
    SET(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, it->reductions)
    SET(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, it->alignments[0])
    SET(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, it->alignments[1])
    SET(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, it->alignments[2])
    SET(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, it->alignments[3])
    return INVALID;
}

static int64_t rows_of(const struct layout *it, int transposed) { return transposed == CUBLAS_OP_T ? it->columns : it->rows; }
static int64_t columns_of(const struct layout *it, int transposed) { return transposed == CUBLAS_OP_T ? it->rows : it->columns; }

static int64_t at(const struct layout *it, int transposed, int batch, int64_t row, int64_t column) {
    return batch * it->spacing + (transposed == CUBLAS_OP_T ? row * it->pitch + column : column * it->pitch + row);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque, cublasLtMatrixLayout_t A,
        cublasLtMatrixLayout_t B, cublasLtMatrixLayout_t C, cublasLtMatrixLayout_t D, cublasLtMatmulPreference_t wishes,
        int wanted, cublasLtMatmulHeuristicResult_t proposals[], int *found) {
    const struct operation *operation = (void *)opaque;
    const struct layout *a = (void *)A, *b = (void *)B, *d = (void *)D;
    const struct preference *preference = (void *)wishes;
    const int32_t *transposed = operation->transposed;
    REQUIRE(handle && C == D && wanted >= PROPOSALS && preference->workspace >= WORKSPACE, INVALID);
    REQUIRE(rows_of(a, transposed[0]) == d->rows && columns_of(b, transposed[1]) == d->columns, INVALID);
    REQUIRE(columns_of(a, transposed[0]) == rows_of(b, transposed[1]) && a->batch == d->batch && b->batch == d->batch, INVALID);
    REQUIRE(a->type == b->type && (d->type == a->type || d->type == F32), CUBLAS_STATUS_NOT_SUPPORTED);
    REQUIRE(operation->compute == (a->type == F32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F), CUBLAS_STATUS_NOT_SUPPORTED);
    REQUIRE(d->type == F32 || preference->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLAS_STATUS_NOT_SUPPORTED);
    REQUIRE((operation->epilogue == CUBLASLT_EPILOGUE_DEFAULT) == !operation->bias, INVALID);
    stand_in_searches++;
    *found = rows_of(b, transposed[1]) == REFUSED_LENGTH ? 0 : PROPOSALS;
    for (int index = 0; index < *found; index++) {
        proposals[index] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = index == FAST ? WORKSPACE : 0, .wavesCount = 1};
        proposals[index].state = index == UNUSABLE ? CUBLAS_STATUS_NOT_SUPPORTED : 0;
        proposals[index].algo.data[0] = preference->alignments[0] | preference->alignments[1] | preference->alignments[3];
        proposals[index].algo.data[7] = index;
    }
    return 0;
}

static void multiply(void *data) {
    const struct product *it = data;
    const struct operation *operation = &it->operation;
    for (int batch = 0; batch < it->d.batch; batch++)
        for (int64_t row = 0; row < it->d.rows; row++)
            for (int64_t column = 0; column < it->d.columns; column++) {
                double sum = 0;
                for (int64_t k = 0; k < rows_of(&it->b, operation->transposed[1]); k++)
                    sum += (double)load(it->a.type, it->left, at(&it->a, operation->transposed[0], batch, row, k))
                         * load(it->b.type, it->right, at(&it->b, operation->transposed[1], batch, k, column));
                if (operation->epilogue == CUBLASLT_EPILOGUE_BIAS || operation->epilogue == CUBLASLT_EPILOGUE_RELU_BIAS)
                    sum += load(it->d.type, operation->bias, row);
                if (operation->epilogue == CUBLASLT_EPILOGUE_RELU_BIAS && sum < 0) sum = 0;
                store(it->d.type, it->output, at(&it->d, CUBLAS_OP_N, batch, row, column), it->alpha * sum);
            }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
        cublasLtMatrixLayout_t A, const void *b, cublasLtMatrixLayout_t B, const void *beta, const void *c, cublasLtMatrixLayout_t C,
        void *d, cublasLtMatrixLayout_t D, const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t bytes, cudaStream_t stream) {
    const int choice = algorithm->data[7];
    REQUIRE(has_context() && *(const float *)alpha == 1 && *(const float *)beta == 0 && c == d && C == D, INVALID);
    REQUIRE(((uintptr_t)a | (uintptr_t)b | (uintptr_t)d) % algorithm->data[0] == 0, INVALID);
    REQUIRE(choice != FAST || (bytes >= WORKSPACE && is_allocated(workspace, bytes)), INVALID);
    if (choice == REFUSING) return CUBLAS_STATUS_NOT_SUPPORTED;
    struct product product = {*(struct operation *)operation, *(struct layout *)A, *(struct layout *)B, *(struct layout *)D,
                              a, b, d, choice == FAST ? 1 : NAN};
    const float milliseconds[] = {[SLOW] = 2, [FAST] = 1, [BARELY_FASTER] = 0.995};
    enqueue(stream, multiply, &product, sizeof product, milliseconds[choice]);
    return 0;
}
