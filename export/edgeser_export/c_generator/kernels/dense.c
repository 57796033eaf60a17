/* Set tile[row][lane] to the dot products of `row_count` input rows with TILE_WIDTH columns.
 * `next_block` is the offset of the second block of weights, if the tile spans two. */
static ALWAYS_INLINE void multiply_tile_${weight_type}(
    float tile[TILE_ROWS][TILE_WIDTH], const float *input, const ${weight_type} *weights,
    int next_block, int row_count, int input_stride, int depth) {
    vector sums[TILE_ROWS][TILE_VECTORS];
    const vector zero = {0};
    /* The loops have constant bounds, because clang unrolls them before it inlines the function. */
    UNROLL for (int row = 0; row < TILE_ROWS; row++)
        UNROLL for (int i = 0; i < TILE_VECTORS; i++) sums[row][i] = zero;
    for (int k = 0; k < depth; k++, weights += BLOCK_WIDTH) {
        UNROLL for (int i = 0; i < TILE_VECTORS; i++) {
            vector weight = LOAD_${weight_type}(weights + (LANE_COUNT > 1 ? i * next_block : i));
            UNROLL for (int row = 0; row < TILE_ROWS; row++)
                if (row < row_count) sums[row][i] += weight * input[row * input_stride + k];
        }
    }
    UNROLL for (int row = 0; row < TILE_ROWS; row++)
        UNROLL for (int i = 0; i < TILE_VECTORS; i++) {
            vector sum = sums[row][i];
            if (row < row_count) memcpy(&tile[row][i * LANE_COUNT], &sum, sizeof sum);
        }
}

#define DENSE_PARAMETERS \
    float *restrict output, const float *input, const ${weight_type} *weights, \
    const float *scales, const float *bias, int row_count, int input_stride, int depth, int width
#define DENSE_ARGUMENTS output, input, weights, scales, bias, row_count, input_stride, depth, width

static ALWAYS_INLINE void multiply_tiles_${weight_type}(DENSE_PARAMETERS) {
    float tile[TILE_ROWS][TILE_WIDTH];
    for (int column = 0; column < width; column += TILE_WIDTH) {
        const ${weight_type} *block = weights + column * depth;
        int column_count = width - column < TILE_WIDTH ? width - column : TILE_WIDTH;
        int next_block = column_count > BLOCK_WIDTH ? BLOCK_WIDTH * depth : 0;
        for (int row = 0; row < row_count;) {
            const float *rows = input + row * input_stride;
            int tile_rows = row_count - row < TILE_ROWS ? 1 : TILE_ROWS;
            if (tile_rows == 1)
                multiply_tile_${weight_type}(tile, rows, block, next_block, 1, 0, depth);
            else
                multiply_tile_${weight_type}(tile, rows, block, next_block, TILE_ROWS,
                                     input_stride, depth);
            for (int tile_row = 0; tile_row < tile_rows; tile_row++, row++)
                for (int i = 0; i < column_count; i++) {
                    float sum = tile[tile_row][i] * (scales ? scales[column + i] : 1.0f);
                    output[row * width + column + i] = bias ? sum + bias[column + i] : sum;
                }
        }
    }
}

#ifdef HAS_AVX2_DISPATCH
__attribute__((target("avx2"))) static void multiply_avx2_${weight_type}(DENSE_PARAMETERS) {
    multiply_tiles_${weight_type}(DENSE_ARGUMENTS);
}
#endif

/* output [row_count][width] = input [row_count][depth] * weights * scales + bias.
 * `scales` and `bias` have one value per column, and may be NULL. */
static void multiply_${weight_type}(DENSE_PARAMETERS) {
#ifdef HAS_AVX2_DISPATCH
    if (__builtin_cpu_supports("avx2")) {
        multiply_avx2_${weight_type}(DENSE_ARGUMENTS);
        return;
    }
#endif
    multiply_tiles_${weight_type}(DENSE_ARGUMENTS);
}

#undef DENSE_PARAMETERS
#undef DENSE_ARGUMENTS
