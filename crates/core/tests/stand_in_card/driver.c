/* What CubeCL and our stream need of the driver: memory, streams, events and graphs. */
#include "card.h"
#include <pthread.h>

int stand_in_searches;

struct job { struct job *awaited, *previous; void (*run)(void *); void *data; float cost, ended; int done; };
struct node { void (*run)(void *); void *data; size_t bytes; float cost; };
struct CUgraph_st { struct node *nodes; size_t count; };
struct CUstream_st { struct job *last; struct CUstream_st *next; CUgraph recording; };
struct CUevent_st { struct job *job; unsigned flags; };
struct allocation { char *start; size_t bytes; struct allocation *next; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUstream streams;
static struct allocation *allocations;
static float now;
static int context, recordings;
static _Thread_local CUcontext contexts[8];
static _Thread_local int depth;

#define LOCKED(statement) do { pthread_mutex_lock(&lock); statement; pthread_mutex_unlock(&lock); } while (0)

static struct job *after(struct job *previous, struct job *awaited) {
    struct job *job = calloc(1, sizeof *job);
    job->previous = previous, job->awaited = awaited;
    return job;
}

/* Another stream's work goes first, so it gains nothing from this stream's unless it waited for that. */
static void finish(struct job *job) {
    if (!job || job->done) return;
    finish(job->awaited);
    finish(job->previous);
    if (job->run) job->run(job->data);
    free(job->data);
    job->ended = now += job->cost;
    job->done = 1;
}

void enqueue(CUstream stream, void (*run)(void *), const void *data, size_t bytes, float milliseconds) {
    void *copy = memcpy(malloc(bytes), data, bytes);
    CUgraph graph = stream->recording;
    if (graph) {
        graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof *graph->nodes);
        graph->nodes[graph->count++] = (struct node){run, copy, bytes, milliseconds};
        return;
    }
    struct job *job = after(NULL, NULL);
    job->run = run, job->data = copy, job->cost = milliseconds;
    LOCKED(job->previous = stream->last; stream->last = job);
}

int has_context(void) { return contexts[depth] != NULL; }

int is_allocated(const void *address, size_t bytes) {
    const char *start = address;
    int found = 0;
    LOCKED(for (struct allocation *it = allocations; it; it = it->next)
        found |= it->start <= start && start + bytes <= it->start + it->bytes);
    return found;
}

float load(enum type type, const void *array, int64_t index) {
    if (type == F32) return ((const float *)array)[index];
    if (type == F16) return ((const _Float16 *)array)[index];
    union { uint32_t bits; float value; } wide = {(uint32_t)((const uint16_t *)array)[index] << 16};
    return wide.value;
}

void store(enum type type, void *array, int64_t index, float value) {
    union { float value; uint32_t bits; } wide = {value};
    if (type == F32) ((float *)array)[index] = value;
    if (type == F16) ((_Float16 *)array)[index] = value;
    if (type == BF16) ((uint16_t *)array)[index] = isnan(value) ? 0x7fff : (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;
}

CUresult cuGetErrorName(CUresult error, const char **name) { *name = "an error of the stand-in"; return 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }
CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return 0; }
CUresult cuDeviceGetCount(int *count) { *count = 1; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = 0; return ordinal ? CUDA_ERROR_INVALID_DEVICE : 0; }
CUresult cuDeviceGetName(char *name, int length, CUdevice device) { snprintf(name, length, "Stand-in"); return 0; }
CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { *bytes = 256 << 20; return 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice device) {
    *value = name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
           : name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0
           : name == CU_DEVICE_ATTRIBUTE_WARP_SIZE ? 32
           : name == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? MOST_SHARED : 1024;
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *primary, CUdevice device) { *primary = (CUcontext)&context; return 0; }
CUresult cuCtxSetCurrent(CUcontext next) { contexts[depth] = next; return 0; }
CUresult cuCtxPushCurrent(CUcontext next) { REQUIRE(depth < 7, CUDA_ERROR_INVALID_VALUE); contexts[++depth] = next; return 0; }
CUresult cuCtxPopCurrent(CUcontext *last) { REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT); *last = contexts[depth--]; return 0; }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    REQUIRE(has_context() && flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_CONTEXT);
    *stream = calloc(1, sizeof **stream);
    LOCKED((*stream)->next = streams; streams = *stream);
    return 0;
}

/* A recording may not wait, allocate, or order a stream against the whole context. */
#define UNRECORDED() REQUIRE(!recordings, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    UNRECORDED();
    stream->recording = calloc(1, sizeof *stream->recording), recordings++;
    return 0;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    REQUIRE(stream->recording, CUDA_ERROR_ILLEGAL_STATE);
    *graph = stream->recording, stream->recording = NULL, recordings--;
    return 0;
}

/* It lists none, since CubeCL only looks for allocations. */
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) { *count = 0; return 0; }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) { *made = (CUgraphExec)graph; return 0; }
CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) { return 0; }
CUresult cuGraphDestroy(CUgraph graph) { return 0; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return 0; }

CUresult cuGraphLaunch(CUgraphExec made, CUstream stream) {
    const CUgraph graph = (CUgraph)made;
    for (struct node *it = graph->nodes; it < graph->nodes + graph->count; it++) enqueue(stream, it->run, it->data, it->bytes, it->cost);
    return 0;
}

CUresult cuStreamSynchronize(CUstream stream) { UNRECORDED(); LOCKED(finish(stream->last)); return 0; }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { LOCKED(stream->last = after(stream->last, event->job)); return 0; }

CUresult cuEventCreate(CUevent *event, unsigned flags) { (*event = calloc(1, sizeof **event))->flags = flags; return 0; }
CUresult cuEventDestroy(CUevent event) { free(event); return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { LOCKED(event->job = stream->last = after(stream->last, NULL)); return 0; }
CUresult cuEventSynchronize(CUevent event) { UNRECORDED(); LOCKED(finish(event->job)); return 0; }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    REQUIRE(!((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(start->job->done && end->job->done, CUDA_ERROR_NOT_READY);
    *milliseconds = end->job->ended - start->job->ended;
    return 0;
}

CUresult cuCtxRecordEvent(CUcontext whole, CUevent event) {
    UNRECORDED();
    REQUIRE(whole == (CUcontext)&context, CUDA_ERROR_INVALID_CONTEXT);
    LOCKED(event->job = NULL; for (CUstream it = streams; it; it = it->next) event->job = after(event->job, it->last));
    return 0;
}

CUresult cuCtxWaitEvent(CUcontext whole, CUevent event) {
    UNRECORDED();
    REQUIRE(whole == (CUcontext)&context, CUDA_ERROR_INVALID_CONTEXT);
    LOCKED(for (CUstream it = streams; it; it = it->next) it->last = after(it->last, event->job));
    return 0;
}

/* New memory holds NaNs. Freed memory is kept, and no longer counts as allocated. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    UNRECORDED();
    REQUIRE(has_context() && bytes > 0, CUDA_ERROR_INVALID_VALUE);
    struct allocation *it = malloc(sizeof *it);
    it->start = memset(aligned_alloc(512, (bytes + 511) / 512 * 512), 0xff, bytes), it->bytes = bytes;
    LOCKED(it->next = allocations; allocations = it);
    *address = (CUdeviceptr)it->start;
    return 0;
}

CUresult cuMemFree(CUdeviceptr address) {
    LOCKED(for (struct allocation *it = allocations; it; it = it->next) if (it->start == (char *)address) it->bytes = 0);
    return 0;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) { return cuMemAlloc(address, bytes); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return 0; }
CUresult cuMemAllocHost(void **address, size_t bytes) { UNRECORDED(); *address = aligned_alloc(512, (bytes + 511) / 512 * 512); return 0; }
CUresult cuMemFreeHost(void *address) { return 0; }

struct copy { char *to; const char *from; size_t to_pitch, from_pitch, width, height; };

static void copy_rows(void *data) {
    struct copy *copy = data;
    for (size_t row = 0; row < copy->height; row++)
        memcpy(copy->to + row * copy->to_pitch, copy->from + row * copy->from_pitch, copy->width);
}

static CUresult queue_copy(struct copy copy, CUstream stream) { enqueue(stream, copy_rows, &copy, sizeof copy, 0); return 0; }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return queue_copy((struct copy){(char *)to, from, 0, 0, bytes, 1}, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return queue_copy((struct copy){to, (char *)from, 0, 0, bytes, 1}, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return queue_copy((struct copy){(char *)to, (char *)from, 0, 0, bytes, 1}, stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *it, CUstream stream) {
    char *to = it->dstMemoryType == CU_MEMORYTYPE_HOST ? it->dstHost : (char *)it->dstDevice;
    const char *from = it->srcMemoryType == CU_MEMORYTYPE_HOST ? it->srcHost : (char *)it->srcDevice;
    return queue_copy((struct copy){to, from, it->dstPitch, it->srcPitch, it->WidthInBytes, it->Height}, stream);
}
