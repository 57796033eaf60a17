// Browsers differ in whether, and how well, they resample a microphone, so the page does it.
// The filter is a Kaiser-windowed sinc with the band edges of soxr, which Python uses.

const PASSBAND = 0.913; // A fraction of the lower Nyquist frequency, where the stopband starts.
const ATTENUATION_DB = 80;

export class Resampler {
  #up;
  #down;
  #phases;
  #history = new Float32Array(0);
  #position = 0; // The next output's position in #history, in units of 1/#up input samples.

  /**
   * @param {number} inputRate
   * @param {number} outputRate
   */
  constructor(inputRate, outputRate) {
    const divisor = gcd(inputRate, outputRate);
    this.#up = outputRate / divisor;
    this.#down = inputRate / divisor;
    this.#phases = designPolyphaseFilters(this.#up, Math.min(1, outputRate / inputRate));
    this.#resetState();
  }

  #resetState() {
    // Starting half a filter early keeps output sample 0 at time 0.
    this.#history = new Float32Array(this.#phases[0].length / 2 - 1);
    this.#position = 0;
  }

  /** Return the remaining output samples, as if silence followed, and start a new signal. */
  flush() {
    if (this.#up === this.#down) return new Float32Array(0);
    const output = this.feed(new Float32Array(this.#phases[0].length / 2));
    this.#resetState();
    return output;
  }

  /**
   * Accept any number of `samples`, and return the output samples that can now be computed.
   * @param {Float32Array} samples
   */
  feed(samples) {
    if (this.#up === this.#down) return samples;
    // JavaScript computes in float64, so this saves a conversion at each multiplication.
    const input = new Float64Array(concatenate(this.#history, samples));
    const [up, down, phases] = [this.#up, this.#down, this.#phases];
    const availableLength = (input.length - phases[0].length + 1) * up - this.#position;
    const output = new Float32Array(Math.max(0, Math.ceil(availableLength / down)));
    let position = this.#position;
    for (let index = 0; index < output.length; index++, position += down) {
      output[index] = computeDotProduct(phases[position % up], input, Math.floor(position / up));
    }
    this.#history = new Float32Array(input.subarray(Math.floor(position / up)));
    this.#position = position % up;
    return output;
  }
}

/** @type {(first: Float32Array, second: Float32Array) => Float32Array} */
export function concatenate(first, second) {
  const result = new Float32Array(first.length + second.length);
  result.set(first);
  result.set(second, first.length);
  return result;
}

/**
 * Uses four accumulators, to break the dependency chain between additions.
 * @type {(taps: Float64Array, input: Float64Array, start: number) => number}
 */
function computeDotProduct(taps, input, start) {
  let [a, b, c, d] = [0, 0, 0, 0];
  for (let tap = 0, index = start; tap < taps.length; tap += 4, index += 4) {
    a += taps[tap] * input[index];
    b += taps[tap + 1] * input[index + 1];
    c += taps[tap + 2] * input[index + 2];
    d += taps[tap + 3] * input[index + 3];
  }
  return a + b + c + d;
}

/**
 * Return one filter per fractional delay. `bandwidth` is a fraction of the input's bandwidth.
 * @type {(phaseCount: number, bandwidth: number) => Float64Array[]}
 */
function designPolyphaseFilters(phaseCount, bandwidth) {
  const cutoff = (bandwidth * (1 + PASSBAND)) / 2;
  const transition = Math.PI * bandwidth * (1 - PASSBAND);
  const halfLength = 2 * Math.ceil((ATTENUATION_DB - 8) / (2.285 * transition) / 4);
  const beta = 0.1102 * (ATTENUATION_DB - 8.7);
  const scale = cutoff / besselI0(beta);
  return Array.from({ length: phaseCount }, (_, phase) =>
    Float64Array.from({ length: 2 * halfLength }, (_, tap) => {
      const offset = tap - (halfLength - 1) - phase / phaseCount;
      const angle = Math.PI * cutoff * offset;
      const window = besselI0(beta * Math.sqrt(1 - (offset / halfLength) ** 2));
      return scale * window * (angle === 0 ? 1 : Math.sin(angle) / angle);
    }),
  );
}

/**
 * The modified Bessel function I0, by its power series.
 * @param {number} x
 */
function besselI0(x) {
  let sum = 1;
  for (let k = 1, term = 1; term > 1e-12; k++) sum += term *= (x / (2 * k)) ** 2;
  return sum;
}

/** @type {(a: number, b: number) => number} */
const gcd = (a, b) => (b === 0 ? a : gcd(b, a % b));
