/* NVRTC and the driver's launches. A kernel's CUDA source is compiled for the host, with device.h, and
 * each of a block's threads is a coroutine. A warp runs as far ahead as the barriers allow, and shared
 * memory starts as NaNs, so a missing barrier or store gives a wrong result. */
#define _GNU_SOURCE
#include "card.h"
#include <dlfcn.h>
#include <libgen.h>
#include <nvrtc.h>
#include <ucontext.h>
#include <unistd.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK = 256 << 10, MOST_ARGUMENTS = 256 };

/* A program's "PTX" is its source. */
nvrtcResult nvrtcCreateProgram(nvrtcProgram *made, const char *source, const char *name, int count,
        const char *const *headers, const char *const *names) { *made = (nvrtcProgram)strdup(source); return 0; }
nvrtcResult nvrtcCompileProgram(nvrtcProgram it, int count, const char *const *options) { return 0; }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram it, size_t *bytes) { *bytes = strlen((char *)it) + 1; return 0; }
nvrtcResult nvrtcGetPTX(nvrtcProgram it, char *text) { strcpy(text, (char *)it); return 0; }
CUresult cuModuleLoadData(CUmodule *made, const void *text) { *made = (CUmodule)strdup(text); return 0; }

struct CUfunc_st { const char *name; const size_t *sizes; void (*call)(void **); int most_shared; };

/* A kernel that needs more than device.h has is refused. The reason is in a `.log` beside this library. */
CUresult cuModuleGetFunction(CUfunction *made, CUmodule module, const char *name) {
    uint64_t hash = 0;
    for (const char *it = (char *)module; *it; it++) hash = (hash ^ *it) * 0x100000001b3;
    Dl_info self;
    dladdr(enqueue, &self);
    char *folder = dirname(strdup(self.dli_fname)), *stem, *path, *command;
    asprintf(&stem, "%.80s-%016lx", name, hash);
    asprintf(&path, "%s/%s.so", folder, stem);
    if (access(path, F_OK)) {
        asprintf(&command, "cd '%s' && k=%s && sed -E -f device.sed >$k.cc && c++ -shared -fPIC -w -pipe -fvisibility=hidden "
                 "-fno-exceptions -nostdinc -nostdlib -include device.h $k.cc libcuda.so.1 -lm -o $k.so 2>$k.log", folder, stem);
        FILE *source = popen(command, "w");
        fprintf(source, "%s\nEXPORT(%s)\n", (char *)module, name);
        pclose(source);
    }
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return CUDA_ERROR_NOT_FOUND;
    *made = malloc(sizeof **made);
    **made = (struct CUfunc_st){strdup(name), *(size_t **)dlsym(library, "kernel_sizes"), dlsym(library, "kernel_call"), 48 << 10};
    return 0;
}

CUresult cuFuncSetAttribute(CUfunction it, CUfunction_attribute name, int value) {
    REQUIRE(name == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= MOST_SHARED, CUDA_ERROR_INVALID_VALUE);
    it->most_shared = value;
    return 0;
}

struct place { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
_Alignas(128) char stand_in_shared[MOST_SHARED];

struct launch { CUfunction kernel; struct place grid, block; size_t shared, offsets[MOST_ARGUMENTS]; char arguments[4096]; };

enum state { READY, AT_WARP, AT_BLOCK, ENDED };
static struct thread { ucontext_t context; char *stack; enum state state; int side; } threads[MOST_THREADS], *running;
static ucontext_t scheduler;
static CUfunction kernel;
static void *arguments[MOST_ARGUMENTS];

static void pause_as(enum state state) { running->state = state; swapcontext(&running->context, &scheduler); }
static void begin(void) { kernel->call(arguments); pause_as(ENDED); }
void __syncthreads(void) { pause_as(AT_BLOCK); }
void __syncwarp(void) { pause_as(AT_WARP); }
unsigned stand_in_lane(void) { return (running - threads) % WARP; }

/* Gives 32 bytes of each thread of the warp. The two sides take turns, so one barrier is enough. */
const void *stand_in_gather(const void *own, size_t bytes) {
    static _Alignas(8) char offered[2][WARP][32];
    const int side = running->side ^= 1;
    memcpy(offered[side][stand_in_lane()], own, bytes);
    __syncwarp();
    return offered[side];
}

static struct place place_of(unsigned index, struct place size) {
    return (struct place){index % size.x, index / size.x % size.y, index / size.x / size.y};
}

/* Runs the warp's threads until all are at the block's barrier or have ended, and tells whether any is left. */
static int run_warp(struct thread *first, struct thread *end) {
    for (;;) {
        int states = 0;
        for (running = first; running < end; running++) {
            threadIdx = place_of(running - threads, blockDim);
            if (running->state != ENDED) swapcontext(&scheduler, &running->context);
            states |= 1 << running->state;
        }
        if (!(states & 1 << AT_WARP)) return states & 1 << AT_BLOCK;
        if (states & 1 << AT_BLOCK) fprintf(stderr, "stand-in: a warp of %s is at two barriers\n", kernel->name), abort();
    }
}

static void run_grid(void *data) {
    struct launch *it = data;
    kernel = it->kernel, gridDim = it->grid, blockDim = it->block;
    for (int index = 0; kernel->sizes[index]; index++) arguments[index] = it->arguments + it->offsets[index];
    struct thread *end = threads + blockDim.x * blockDim.y * blockDim.z;
    for (unsigned block = 0; block < gridDim.x * gridDim.y * gridDim.z; block++) {
        blockIdx = place_of(block, gridDim);
        memset(stand_in_shared, 0xff, it->shared);
        for (struct thread *thread = threads; thread < end; thread++) {
            if (!thread->stack) thread->stack = malloc(STACK), getcontext(&thread->context);
            thread->context.uc_stack = (stack_t){.ss_sp = thread->stack, .ss_size = STACK};
            makecontext(&thread->context, begin, 0);
            thread->state = READY, thread->side = 0;
        }
        for (int is_left = 1; is_left;) {
            is_left = 0;
            for (struct thread *first = threads; first < end; first += WARP) is_left |= run_warp(first, first + WARP < end ? first + WARP : end);
        }
    }
}

CUresult cuLaunchKernel(CUfunction function, unsigned across, unsigned down, unsigned deep, unsigned x, unsigned y, unsigned z,
        unsigned shared, CUstream stream, void **values, void **extra) {
    REQUIRE(has_context() && across * down * deep > 0 && x * y * z <= MOST_THREADS && shared <= function->most_shared, CUDA_ERROR_INVALID_VALUE);
    struct launch launch = {function, {across, down, deep}, {x, y, z}, shared};
    for (size_t index = 0, used = 0, size; (size = function->sizes[index]); index++, used += (size + 7) / 8 * 8) {
        REQUIRE(index < MOST_ARGUMENTS && used + size <= sizeof launch.arguments, CUDA_ERROR_INVALID_VALUE);
        memcpy(launch.arguments + (launch.offsets[index] = used), values[index], size);
    }
    enqueue(stream, run_grid, &launch, sizeof launch, 0.01);
    return 0;
}

/* Burn then passes over its kernels that need one. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *sizes,
        const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave,
        CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) { return CUDA_ERROR_NOT_SUPPORTED; }
