/* A Stockham FFT. Complex arrays are interleaved. cosines[k] is cos(2 pi k / size) for k up to
 * 1.25 size, so exp(-2 pi i k / size) is cosines[k] + i cosines[k + size / 4]. */
typedef struct {
    float real, imaginary;
} complex_number;

static inline complex_number load_complex(const float *array, int index) {
    return (complex_number){array[2 * index], array[2 * index + 1]};
}

static inline void store_complex(float *array, int index, complex_number value) {
    array[2 * index] = value.real;
    array[2 * index + 1] = value.imaginary;
}

static inline complex_number add_complex(complex_number a, complex_number b) {
    return (complex_number){a.real + b.real, a.imaginary + b.imaginary};
}

static inline complex_number subtract_complex(complex_number a, complex_number b) {
    return (complex_number){a.real - b.real, a.imaginary - b.imaginary};
}

static inline complex_number multiply_complex(complex_number a, complex_number b) {
    return (complex_number){a.real * b.real - a.imaginary * b.imaginary,
                            a.real * b.imaginary + a.imaginary * b.real};
}

static inline complex_number get_twiddle(const float *cosines, int size, int index) {
    return (complex_number){cosines[index], cosines[index + size / 4]};
}

/* Split `stride` interleaved transforms into 4 times as many. */
static void run_radix_4_pass(float *restrict output, const float *restrict input,
                             const float *cosines, int size, int stride) {
    int quarter = size / 8;
    for (int start = 0; start < quarter; start += stride) {
        complex_number twiddle_1 = get_twiddle(cosines, size, 2 * start);
        complex_number twiddle_2 = get_twiddle(cosines, size, 4 * start);
        complex_number twiddle_3 = get_twiddle(cosines, size, 6 * start);
        for (int i = start; i < start + stride; i++) {
            complex_number a = load_complex(input, i), b = load_complex(input, i + quarter);
            complex_number c = load_complex(input, i + 2 * quarter);
            complex_number d = load_complex(input, i + 3 * quarter);
            complex_number even_sum = add_complex(a, c), even_difference = subtract_complex(a, c);
            complex_number odd_sum = add_complex(b, d);
            complex_number rotated = {b.imaginary - d.imaginary, d.real - b.real};
            int target = 3 * start + i;
            store_complex(output, target, add_complex(even_sum, odd_sum));
            store_complex(output, target + stride,
                          multiply_complex(add_complex(even_difference, rotated), twiddle_1));
            store_complex(output, target + 2 * stride,
                          multiply_complex(subtract_complex(even_sum, odd_sum), twiddle_2));
            store_complex(output, target + 3 * stride,
                          multiply_complex(subtract_complex(even_difference, rotated), twiddle_3));
        }
    }
}

/* Return one bin of the half-size transform, from what the radix-4 passes left of it. */
static inline complex_number finish_bin(const float *partial, const float *cosines, int size,
                                        int stride, int bin) {
    int offset = bin & (stride - 1), step = 2 * (bin - offset), angle = 0;
    complex_number sum = load_complex(partial, offset);
    for (int i = offset + stride; i < size / 2; i += stride) {
        angle += angle + step < size ? step : step - size;
        complex_number twiddle = get_twiddle(cosines, size, angle);
        sum = add_complex(sum, multiply_complex(load_complex(partial, i), twiddle));
    }
    return sum;
}

/* Set power[i] to the squared magnitude of DFT bin bins[i] of `frame`, whose `size` is a multiple
 * of 4. `workspace` holds 2 * size floats. */
static void compute_power_spectrum(float *power, float *workspace, const float *frame,
                                   const float *cosines, const int32_t *bins, int bin_count,
                                   int size) {
    /* The even and odd samples are the real and imaginary parts of a half-size transform. */
    const float *partial = frame;
    int half = size / 2, stride = 1;
    for (; half / stride % 4 == 0; stride *= 4) {
        float *output = partial == workspace ? workspace + size : workspace;
        run_radix_4_pass(output, partial, cosines, size, stride);
        partial = output;
    }
    for (int i = 0; i < bin_count; i++) {
        int bin = (int)bins[i];
        complex_number a = finish_bin(partial, cosines, size, stride, bin < half ? bin : 0);
        complex_number b = finish_bin(partial, cosines, size, stride, bin ? half - bin : 0);
        complex_number even = {a.real + b.real, a.imaginary - b.imaginary};
        complex_number odd = {a.imaginary + b.imaginary, b.real - a.real};
        complex_number sum =
            add_complex(even, multiply_complex(odd, get_twiddle(cosines, size, bin)));
        power[i] = 0.25f * (sum.real * sum.real + sum.imaginary * sum.imaginary);
    }
}
