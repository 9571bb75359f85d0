/* Stands in for a card with its driver, NVRTC, cuBLASLt and cuDNN, and computes on the host. It is built
 * against NVIDIA's own headers, so a call with a wrong signature, constant or struct goes wrong here too.
 *
 * Work runs as late as CUDA's rules allow, so a missing wait gives a wrong result. Of the kernels that
 * each library proposes, only the one that ought to be chosen gives the right result. */
#include <cuda.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum type { F32, F16, BF16 };
enum { MOST_SHARED = 227 << 10 };

/* Returns `status` unless the documentation's `rule` is kept. */
#define REQUIRE(rule, status) \
    do { if (!(rule)) { fprintf(stderr, "stand-in: %s wants %s\n", __func__, #rule); return status; } } while (0)

/* The searches for a kernel so far. */
extern int stand_in_searches;

/* Queues `run` on a copy of `data`. It takes `milliseconds` of the card's time. */
void enqueue(CUstream stream, void (*run)(void *), const void *data, size_t bytes, float milliseconds);
int has_context(void);
/* Whether `bytes` at `address` lie within one allocation. */
int is_allocated(const void *address, size_t bytes);
float load(enum type type, const void *array, int64_t index);
void store(enum type type, void *array, int64_t index, float value);
