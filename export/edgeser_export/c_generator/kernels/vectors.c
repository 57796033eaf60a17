/* The dense kernel keeps a tile of TILE_ROWS rows and TILE_VECTORS vectors in registers. Weights
 * are stored as [blocks][depth][BLOCK_WIDTH]. */
#define BLOCK_WIDTH 8
#define TILE_ROWS 3

/* The CPU check needs the compiler's runtime library. Android uses x86-64 mainly in emulators. */
#if defined(__GNUC__) && defined(__x86_64__) && !defined(__ANDROID__)
#define HAS_AVX2_DISPATCH
#endif

#if defined(HAS_AVX2_DISPATCH) || \
    (defined(__clang__) && (defined(__SSE2__) || defined(__ARM_NEON) || defined(__wasm_simd128__)))
typedef float vector __attribute__((vector_size(32)));
typedef int32_t integer_vector __attribute__((vector_size(32)));
typedef float unaligned_vector __attribute__((vector_size(32), aligned(4), may_alias));
typedef int8_t code_vector __attribute__((vector_size(8), aligned(1), may_alias));
#define LANE_COUNT 8
#define TILE_VECTORS 2
#define LOAD_float(p) (*(const unaligned_vector *)(p))
#ifdef __wasm_simd128__
#include <wasm_simd128.h>
/* clang 14 emits scalar code for a sign extension followed by a conversion, but not for a shift. */
#define LOAD_int8_t(p)                                                                     \
    __extension__({                                                                        \
        v128_t c = wasm_i16x8_load8x8(p);                                                  \
        v128_t low = wasm_i16x8_shuffle(c, c, 0, 0, 1, 1, 2, 2, 3, 3) >> 16;               \
        v128_t high = wasm_i16x8_shuffle(c, c, 4, 4, 5, 5, 6, 6, 7, 7) >> 16;              \
        __builtin_convertvector(__builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7), vector); \
    })
#else
/* GCC 12 emits one sign extension for this form, and scalar code for a direct conversion. */
#define LOAD_int8_t(p)                                                             \
    __extension__({                                                                \
        code_vector c = *(const code_vector *)(p);                                 \
        integer_vector codes = {c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]};   \
        __builtin_convertvector(codes, vector);                                    \
    })
#endif
#else
typedef float vector;
#define LANE_COUNT 1
#define TILE_VECTORS 8
#define LOAD_float(p) (*(p))
#define LOAD_int8_t(p) ((float)*(p))
#endif
#define TILE_WIDTH (TILE_VECTORS * LANE_COUNT)

#ifdef __GNUC__
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#else
#define ALWAYS_INLINE inline
#define UNROLL
#endif
