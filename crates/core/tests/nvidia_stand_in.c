/* Stands in for the CUDA driver, NVTX and NVML. It has two GPUs, which CUDA and NVML number in
 * opposite orders, and appends each profiler call, with its time, to the file STAND_IN_CALLS. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NOT_SUPPORTED = 3, INVALID_CONTEXT = 201 };

static int record(const char *call, const char *argument) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    FILE *file = fopen(getenv("STAND_IN_CALLS"), "a");
    fprintf(file, "%.3f %s%s\n", now.tv_sec * 1e6 + now.tv_nsec / 1e3, call, argument);
    return fclose(file);
}

static int initialized;
static _Thread_local void *current;

int cuInit(unsigned flags) { initialized = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return initialized ? 0 : NOT_INITIALIZED; }
int cuDeviceGetPCIBusId(char *id, int length, int device) { snprintf(id, length, "0000:0%d:00.0", 1 - device); return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &initialized; return 0; }
int cuCtxPushCurrent_v2(void *context) { if (current) return INVALID_VALUE; current = context; return 0; }
int cuCtxPopCurrent_v2(void **context) { *context = current; current = NULL; return 0; }
int cuProfilerStart(void) { return current ? record("start", "") : INVALID_CONTEXT; }
int cuProfilerStop(void) { return current ? record("stop", "") : INVALID_CONTEXT; }

int nvtxRangePushA(const char *name) { return record("push ", name); }
int nvtxRangePop(void) { return record("pop", ""); }

/* A handle is the GPU's index plus one. GPU 0 has no energy counter and is never throttled. */
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
static unsigned readings;
static unsigned long long millijoules;

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned length) { strcpy(version, "580.65.06"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, intptr_t *gpu) { *gpu = id[6] - '0' + 1; return 0; }
int nvmlDeviceGetIndex(intptr_t gpu, unsigned *index) { *index = gpu - 1; return 0; }
int nvmlDeviceGetName(intptr_t gpu, char *name, unsigned length) { strcpy(name, gpu == 1 ? "Small" : "Large"); return 0; }
int nvmlDeviceGetEnforcedPowerLimit(intptr_t gpu, unsigned *milliwatts) { *milliwatts = gpu * 150000; return 0; }
int nvmlDeviceGetMaxClockInfo(intptr_t gpu, int clock, unsigned *mhz) { *mhz = 2000; return 0; }

int nvmlDeviceGetMemoryInfo_v2(intptr_t gpu, struct memory *memory) {
    memory->total = gpu * 8000;
    memory->used = readings == 1 ? 700 : 300;
    return 0;
}

/* Its second reading is throttled by the power cap (4); the others are only idle (1). */
int nvmlDeviceGetClockInfo(intptr_t gpu, int clock, unsigned *mhz) {
    *mhz = clock == 2 ? 9000 : readings == 1 ? 1000 : 2000;
    return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(intptr_t gpu, unsigned long long *reasons) {
    *reasons = readings++ == 1 && gpu == 2 ? 4 : 1;
    return 0;
}

int nvmlDeviceGetTotalEnergyConsumption(intptr_t gpu, unsigned long long *total) {
    *total = millijoules += 50000;
    return gpu == 2 ? 0 : NOT_SUPPORTED;
}
