/* What CubeCL's CUDA source asks of a compiler and a card, in C++ for the host. The tensor cores'
 * instructions follow "Parallel Thread Execution ISA", under `mma.m16n8k16` and `ldmatrix`. */
typedef __SIZE_TYPE__ size_t;
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads)

#pragma GCC visibility push(default)
extern "C" {
extern struct place { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
extern char stand_in_shared[];
void __syncthreads(), __syncwarp();
unsigned stand_in_lane();
const void *stand_in_gather(const void *own, size_t bytes);
float stand_in_load(int type, const void *array, long index) asm("load");
void stand_in_store(int type, void *array, long index, float value) asm("store");
}
#pragma GCC visibility pop

/* Within braces, arguments are worked out from left to right. */
template <class... A> struct Call { Call(void (*kernel)(A...), A... arguments) { kernel(arguments...); } };
template <class... A> void call_with(void (*kernel)(A...), void **values) { Call<A...>{kernel, *(A *)*values++...}; }
template <class... A> const size_t *sizes_of(void (*)(A...)) { static const size_t all[] = {sizeof(A)..., 0}; return all; }
#define EXPORT(kernel) extern "C" { \
    [[gnu::visibility("default")]] const size_t *kernel_sizes = sizes_of(kernel); \
    [[gnu::visibility("default")]] void kernel_call(void **values) { call_with(kernel, values); } }

/* By the types of card.h. */
template <int TYPE> struct Half {
    unsigned short bits;
    Half() = default;
    template <class T> Half(T value) { stand_in_store(TYPE, &bits, 0, float(value)); }
    operator float() const { return stand_in_load(TYPE, &bits, 0); }
};
template <class H> struct alignas(4) Pair { H x, y; };
typedef Half<1> __half;
typedef Half<2> __nv_bfloat16;
typedef Pair<__half> __half2;
typedef Pair<__nv_bfloat16> __nv_bfloat162;

#define OPERATOR(sign) template <class H> Pair<H> operator sign(Pair<H> a, Pair<H> b) { return {a.x sign b.x, a.y sign b.y}; }
OPERATOR(+) OPERATOR(-) OPERATOR(*) OPERATOR(/)
template <class H> Pair<H> operator-(Pair<H> a) { return {-a.x, -a.y}; }

#define FUNCTION(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    template <class H> H h##name(H x) { return name(x); } \
    template <class H> Pair<H> h2##name(Pair<H> it) { return {name(it.x), name(it.y)}; }
FUNCTION(exp) FUNCTION(log) FUNCTION(log1p) FUNCTION(sqrt) FUNCTION(erf) FUNCTION(tanh) FUNCTION(fabs) FUNCTION(floor) FUNCTION(ceil)
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline bool isnan(float x) { return x != x; }
template <class H> bool __hisnan(H x) { return isnan(x); }
template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }
template <class H> H __hmax(H a, H b) { return max(a, b); }
template <class H> H __hfma(H a, H b, H c) { return fma(a, b, c); }
template <class H> Pair<H> __hfma2(Pair<H> a, Pair<H> b, Pair<H> c) { return {fma(a.x, b.x, c.x), fma(a.y, b.y, c.y)}; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline void ptx_ex2_approx_ftz_f32(float &power, float x) { power = __builtin_exp2f(x); }
inline void ptx_max_NaN_f32(float &result, float a, float b) { result = a != a || a > b ? a : b; }

/* Only one thread runs at a time. CubeCL declares a buffer that only atomics touch as constant. */
inline void ptx_atom_relaxed_add_f32(float &old, const float *sum, float term) { old = *sum, *(float *)sum += term; }
template <class V> void ptx_atom_relaxed_add_v4_f32(float &a, float &b, float &c, float &d, const V *sum, float x, float y, float z, float w) {
    a = sum->i_0, b = sum->i_1, c = sum->i_2, d = sum->i_3;
    *(V *)sum = {a + x, b + y, c + z, d + w};
}

const unsigned warpSize = 32;
inline unsigned __activemask() { return ~0u; }
inline unsigned __cvta_generic_to_shared(const void *address) { return (const char *)address - stand_in_shared; }
template <class T> union Offer { T value; char room[32]; };
template <class T> const Offer<T> *of_warp(T own) { return (const Offer<T> *)stand_in_gather(&own, sizeof own); }
template <class T> T __shfl_sync(unsigned, T value, unsigned lane) { return of_warp(value)[lane].value; }
template <class T> T __shfl_xor_sync(unsigned, T value, unsigned mask) { return of_warp(value)[stand_in_lane() ^ mask].value; }

/* Each 8 threads name the rows of one matrix, and each 4 get one row of every matrix, in pairs. */
template <bool TRANSPOSED> void load_matrices(unsigned &a, unsigned &b, unsigned &c, unsigned &d, unsigned address) {
    if (address % 16) __builtin_trap();
    const auto *rows = of_warp(address);
    unsigned *results[] = {&a, &b, &c, &d}, lane = stand_in_lane();
    for (int matrix = 0; matrix < 4; matrix++) {
        auto at = [&](unsigned row, unsigned column) -> unsigned {
            return ((unsigned short *)(stand_in_shared + rows[8 * matrix + (TRANSPOSED ? column : row)].value))[TRANSPOSED ? row : column];
        };
        *results[matrix] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
    /* No thread may overwrite what another has yet to read. */
    __syncwarp();
}
#define ptx_ldmatrix_sync_aligned_m8n8_x4_shared_cta_b16 load_matrices<false>
#define ptx_ldmatrix_sync_aligned_m8n8_x4_trans_shared_cta_b16 load_matrices<true>

template <int TYPE> void multiply_fragments(float &d0, float &d1, float &d2, float &d3, unsigned a0, unsigned a1, unsigned a2,
        unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {
    struct Fragments { unsigned left[4], right[2]; };
    const auto *all = of_warp(Fragments{{a0, a1, a2, a3}, {b0, b1}});
    float sums[] = {c0, c1, c2, c3};
    for (unsigned index = 0, lane = stand_in_lane(); index < 4; index++)
        for (unsigned k = 0, row = lane / 4 + index / 2 * 8, column = lane % 4 * 2 + index % 2; k < 16; k++)
            sums[index] += stand_in_load(TYPE, &all[row % 8 * 4 + k % 8 / 2].value.left[row / 8 + k / 8 * 2], k % 2)
                         * stand_in_load(TYPE, &all[column * 4 + k % 8 / 2].value.right[k / 8], k % 2);
    d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3];
}
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 multiply_fragments<1>
#define ptx_mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 multiply_fragments<2>
