/* cuDNN's backend interface, for graphs of one convolution on channels-last tensors. */
#include "card.h"
#include <cudnn_graph.h>

#define BAD CUDNN_STATUS_BAD_PARAM
#define OF(descriptor, name) attribute(descriptor, CUDNN_ATTR_##name)

enum { IMPRECISE, UNSUPPORTED, SLOW, GREEDY, FAST, PROPOSALS };
enum { WORKSPACE = 8192 };

struct cudnnContext { cudaStream_t stream; };

struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    union { int64_t integers[4]; int choice; float real; void *addresses[4]; struct descriptor *part; };
};

struct descriptor {
    cudnnBackendDescriptorType_t kind;
    int is_final, count, proposal;
    struct attribute attributes[8];
    /* Of an engine's configuration. */
    struct descriptor *operation;
};

struct tensor { enum type type; int64_t sizes[4], strides[4]; void *values; };
struct pass { struct tensor tensors[3]; int written; int64_t strides[2], paddings[2]; float alpha; };

/* Each pass's alpha, beta and convolution, then its maps, filters and output; and which of those it writes. */
#define PASS(kind, name, x, w, y, written) \
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, written, \
     {name##_ALPHA, name##_BETA, name##_CONV_DESC, name##_##x, name##_##w, name##_##y}}
static const struct form { cudnnBackendDescriptorType_t kind; int written; cudnnBackendAttributeName_t names[6]; } forms[] = {
    PASS(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD, X, W, Y, 2),
    PASS(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY, 0),
    PASS(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY, 1),
};

/* An attribute that was never set ends the process. */
static const struct attribute *attribute(const struct descriptor *it, cudnnBackendAttributeName_t name) {
    for (int index = 0; index < it->count; index++)
        if (it->attributes[index].name == name) return &it->attributes[index];
    fprintf(stderr, "stand-in: descriptor of kind %d lacks attribute %d\n", it->kind, name);
    abort();
}

static cudnnBackendAttributeType_t type_of(cudnnBackendAttributeName_t name) {
    for (int form = 0; form < 3; form++)
        for (int index = 0; index < 6; index++)
            if (forms[form].names[index] == name) return index < 2 ? CUDNN_TYPE_FLOAT : CUDNN_TYPE_BACKEND_DESCRIPTOR;
    switch (name) {
    case CUDNN_ATTR_TENSOR_DATA_TYPE: case CUDNN_ATTR_CONVOLUTION_COMP_TYPE: return CUDNN_TYPE_DATA_TYPE;
    case CUDNN_ATTR_CONVOLUTION_CONV_MODE: return CUDNN_TYPE_CONVOLUTION_MODE;
    case CUDNN_ATTR_ENGINEHEUR_MODE: return CUDNN_TYPE_HEUR_MODE;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE: return CUDNN_TYPE_NUMERICAL_NOTE;
    case CUDNN_ATTR_OPERATIONGRAPH_HANDLE: case CUDNN_ATTR_EXECUTION_PLAN_HANDLE: return CUDNN_TYPE_HANDLE;
    case CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS: case CUDNN_ATTR_VARIANT_PACK_WORKSPACE: return CUDNN_TYPE_VOID_PTR;
    case CUDNN_ATTR_OPERATIONGRAPH_OPS: case CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH: case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    case CUDNN_ATTR_ENGINECFG_ENGINE: case CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG: return CUDNN_TYPE_BACKEND_DESCRIPTOR;
    default: return CUDNN_TYPE_INT64;
    }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    REQUIRE(has_context(), CUDNN_STATUS_NOT_INITIALIZED);
    *handle = calloc(1, sizeof **handle);
    return 0;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { handle->stream = stream; return 0; }

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t *made) {
    struct descriptor *it = *made = calloc(1, sizeof *it);
    it->kind = kind;
    return 0;
}

/* It is wiped, so that any later use of it fails. */
cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t it) { memset(it, 0, sizeof(struct descriptor)); return 0; }

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque, cudnnBackendAttributeName_t name,
        cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    struct descriptor *it = opaque;
    REQUIRE(!it->is_final && type == type_of(name) && count <= 4, BAD);
    int is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    struct attribute *next = &it->attributes[it->count++];
    *next = (struct attribute){name, type, count};
    memcpy(next->integers, values, count * (is_wide ? 8 : 4));
    REQUIRE(type != CUDNN_TYPE_BACKEND_DESCRIPTOR || next->part->is_final, BAD);
    return 0;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    struct descriptor *it = opaque;
    if (it->kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
        const struct descriptor *graph = OF(it, ENGINEHEUR_OPERATION_GRAPH)->part;
        REQUIRE(graph->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR && OF(graph, OPERATIONGRAPH_HANDLE)->addresses[0], BAD);
        it->operation = OF(graph, OPERATIONGRAPH_OPS)->part;
        stand_in_searches++;
    }
    if (it->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        REQUIRE(OF(it, EXECUTION_PLAN_HANDLE)->addresses[0], BAD);
        it->proposal = OF(it, EXECUTION_PLAN_ENGINE_CONFIG)->part->proposal;
        if (it->proposal == UNSUPPORTED) return CUDNN_STATUS_NOT_SUPPORTED;
    }
    it->is_final = 1;
    return 0;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const opaque, cudnnBackendAttributeName_t name,
        cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
    const struct descriptor *it = opaque;
    struct descriptor **parts = values;
    REQUIRE(it->is_final && type == type_of(name), BAD);
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        /* The gradient of the filters has only fallback engines. */
        int is_fallback = it->operation->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
        *count = OF(it, ENGINEHEUR_MODE)->choice == (is_fallback ? CUDNN_HEUR_MODE_FALLBACK : CUDNN_HEUR_MODE_A) ? PROPOSALS : 0;
        for (int index = 0; index < room && index < *count; index++) {
            REQUIRE(parts[index]->kind == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, BAD);
            parts[index]->is_final = 1, parts[index]->proposal = index, parts[index]->operation = it->operation;
        }
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
        REQUIRE(parts[0]->kind == CUDNN_BACKEND_ENGINE_DESCRIPTOR, BAD);
        parts[0]->is_final = 1, parts[0]->proposal = it->proposal;
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        cudnnBackendNumericalNote_t *notes = values;
        REQUIRE(room >= 2, BAD);
        notes[0] = CUDNN_NUMERICAL_NOTE_TENSOR_CORE, notes[1] = CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
        *count = it->proposal == IMPRECISE ? 2 : 1;
    } else {
        REQUIRE(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && it->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, BAD);
        *(int64_t *)values = it->proposal == GREEDY ? 1ll << 40 : it->proposal == FAST ? WORKSPACE : 0;
    }
    return 0;
}

static int64_t at(const struct tensor *it, int64_t n, int64_t c, int64_t h, int64_t w) {
    return n * it->strides[0] + c * it->strides[1] + h * it->strides[2] + w * it->strides[3];
}

#define EACH(index, count) for (int64_t index = 0; index < (count); index++)

/* The three passes share their terms, and differ in the tensor that takes the sums. */
static void convolve(void *data) {
    const struct pass *it = data;
    const struct tensor *x = &it->tensors[0], *w = &it->tensors[1], *y = &it->tensors[2], *written = &it->tensors[it->written];
    const int64_t length = written->sizes[0] * written->strides[0];
    double *sums = calloc(length, sizeof *sums);
    EACH(n, y->sizes[0]) EACH(k, y->sizes[1]) EACH(p, y->sizes[2]) EACH(q, y->sizes[3])
    EACH(c, w->sizes[1]) EACH(r, w->sizes[2]) EACH(s, w->sizes[3]) {
        int64_t row = p * it->strides[0] + r - it->paddings[0], column = q * it->strides[1] + s - it->paddings[1];
        if (row < 0 || row >= x->sizes[2] || column < 0 || column >= x->sizes[3]) continue;
        int64_t places[] = {at(x, n, c, row, column), at(w, k, c, r, s), at(y, n, k, p, q)};
        double term = 1;
        EACH(index, 3) if (index != it->written) term *= load(x->type, it->tensors[index].values, places[index]);
        sums[places[it->written]] += term;
    }
    EACH(index, length) store(written->type, written->values, index, it->alpha * sums[index]);
    free(sums);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque, cudnnBackendDescriptor_t arguments) {
    const struct descriptor *plan = opaque, *pack = arguments, *operation = OF(plan, EXECUTION_PLAN_ENGINE_CONFIG)->part->operation;
    REQUIRE(has_context() && plan->is_final && pack->is_final && pack->kind == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, BAD);
    REQUIRE(plan->proposal != FAST || is_allocated(OF(pack, VARIANT_PACK_WORKSPACE)->addresses[0], WORKSPACE), BAD);
    const struct form *form = NULL;
    EACH(index, 3) if (forms[index].kind == operation->kind) form = &forms[index];
    REQUIRE(form && attribute(operation, form->names[0])->real == 1 && attribute(operation, form->names[1])->real == 0, BAD);
    struct pass pass = {.written = form->written, .alpha = plan->proposal == FAST ? 1 : NAN};
    EACH(index, 3) {
        const struct descriptor *described = attribute(operation, form->names[3 + index])->part;
        struct tensor *it = &pass.tensors[index];
        const int type = OF(described, TENSOR_DATA_TYPE)->choice;
        REQUIRE(described->kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR && OF(described, TENSOR_DIMENSIONS)->count == 4, BAD);
        REQUIRE(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16, BAD);
        it->type = type == CUDNN_DATA_FLOAT ? F32 : type == CUDNN_DATA_HALF ? F16 : BF16;
        memcpy(it->sizes, OF(described, TENSOR_DIMENSIONS)->integers, sizeof it->sizes);
        memcpy(it->strides, OF(described, TENSOR_STRIDES)->integers, sizeof it->strides);
        EACH(id, OF(pack, VARIANT_PACK_UNIQUE_IDS)->count)
            if (OF(pack, VARIANT_PACK_UNIQUE_IDS)->integers[id] == OF(described, TENSOR_UNIQUE_ID)->integers[0])
                it->values = OF(pack, VARIANT_PACK_DATA_POINTERS)->addresses[id];
        REQUIRE(it->values && (uintptr_t)it->values % OF(described, TENSOR_BYTE_ALIGNMENT)->integers[0] == 0, BAD);
        REQUIRE(it->strides[1] == 1 && it->type == pass.tensors[0].type, CUDNN_STATUS_NOT_SUPPORTED);
    }
    const struct descriptor *windows = attribute(operation, form->names[2])->part;
    const struct tensor *x = &pass.tensors[0], *w = &pass.tensors[1], *y = &pass.tensors[2];
    REQUIRE(windows->kind == CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR && OF(windows, CONVOLUTION_SPATIAL_DIMS)->integers[0] == 2, BAD);
    REQUIRE(OF(windows, CONVOLUTION_CONV_MODE)->choice == CUDNN_CROSS_CORRELATION && OF(windows, CONVOLUTION_COMP_TYPE)->choice == CUDNN_DATA_FLOAT, BAD);
    REQUIRE(y->sizes[0] == x->sizes[0] && y->sizes[1] == w->sizes[0] && w->sizes[1] == x->sizes[1], BAD);
    EACH(axis, 2) {
        pass.strides[axis] = OF(windows, CONVOLUTION_FILTER_STRIDES)->integers[axis];
        pass.paddings[axis] = OF(windows, CONVOLUTION_PRE_PADDINGS)->integers[axis];
        int64_t padded = pass.paddings[axis] + x->sizes[2 + axis] + OF(windows, CONVOLUTION_POST_PADDINGS)->integers[axis];
        REQUIRE(OF(windows, CONVOLUTION_DILATIONS)->integers[axis] == 1, BAD);
        REQUIRE(y->sizes[2 + axis] == (padded - w->sizes[2 + axis]) / pass.strides[axis] + 1, BAD);
    }
    enqueue(handle->stream, convolve, &pass, sizeof pass, plan->proposal == SLOW ? 2 : plan->proposal == FAST ? 1 : 0);
    return 0;
}
