/* output [row_count][width] = input * a sparse matrix. Column j has counts[j] entries, which
 * `values` and `indices` list column by column. */
static void multiply_sparse_${index_type}(float *output, const float *input, const float *values,
                                    const ${index_type} *indices, const ${index_type} *counts,
                                    int row_count, int input_stride, int width) {
    for (int row = 0; row < row_count; row++, input += input_stride) {
        const float *value = values;
        const ${index_type} *index = indices;
        for (int column = 0; column < width; column++) {
            const float *end = value + counts[column];
            /* Two sums, so that an addition does not wait for the previous one. */
            float even_sum = counts[column] % 2 ? *value++ * input[*index++] : 0.0f, odd_sum = 0.0f;
            for (; value < end; value += 2, index += 2) {
                even_sum += value[0] * input[index[0]];
                odd_sum += value[1] * input[index[1]];
            }
            *output++ = even_sum + odd_sum;
        }
    }
}
