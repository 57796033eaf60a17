static float compute_sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

/* Faster than tanhf, with an absolute error near 1e-7. */
static float compute_tanh(float x) { return 2.0f * compute_sigmoid(2.0f * x) - 1.0f; }

/* `gates` is [4][size]: the input, output, forget and cell gates, before their activations. */
static void update_lstm(float *hidden, float *next_cell, const float *gates, const float *cell,
                        int size) {
    for (int i = 0; i < size; i++)
        next_cell[i] = compute_sigmoid(gates[2 * size + i]) * cell[i] +
                       compute_sigmoid(gates[i]) * compute_tanh(gates[3 * size + i]);
    for (int i = 0; i < size; i++)
        hidden[i] = compute_sigmoid(gates[size + i]) * compute_tanh(next_cell[i]);
}
