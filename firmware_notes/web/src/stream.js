// Streaming input: validates and resamples chunks, and splits them into hops.

import { SAMPLE_RATE } from "./metadata.js";
import { Resampler, concatenate } from "./resampler.js";

const MIN_SAMPLE_RATE = 4_000;
const MAX_SAMPLE_RATE = 768_000;
const MAX_FLOAT_AMPLITUDE = 32; // Decoders overshoot 1; unscaled 16-bit values overshoot this.

/** @typedef {import("./result.js").Result} Result */

/**
 * Mono audio: floats in -1...1, or 16-bit integers in an Int16Array.
 * @typedef {Float32Array | Float64Array | Int16Array | number[]} Samples
 */

export class Stream {
  #processor;
  #hopSamples;
  #resampler;
  /** @type {Float32Array} */
  #partialHop = new Float32Array(0);
  /** @type {Float32Array} */
  #lastHop = new Float32Array(0);
  /** @type {Promise<unknown>} Serialises overlapping calls. */
  #queue = Promise.resolve();

  /**
   * @param {import("./processors.js").HopProcessor} processor
   * @param {number} hopSamples
   * @param {number} sampleRate
   */
  constructor(processor, hopSamples, sampleRate) {
    const isInRange = sampleRate >= MIN_SAMPLE_RATE && sampleRate <= MAX_SAMPLE_RATE;
    if (!(Number.isInteger(sampleRate) && isInRange)) {
      throw new RangeError(
        `sampleRate is ${sampleRate}; pass an integer from ${MIN_SAMPLE_RATE} to ${MAX_SAMPLE_RATE}`,
      );
    }
    this.#processor = processor;
    this.#hopSamples = hopSamples;
    this.#resampler = new Resampler(sampleRate, SAMPLE_RATE);
  }

  /**
   * Append any number of samples, and resolve to the results that they complete.
   * The samples are copied before this returns. Invalid ones leave the stream unchanged.
   * @param {Samples} samples
   * @returns {Promise<Result[]>}
   */
  async feed(samples) {
    const hops = this.#splitHops(this.#resampler.feed(convertToFloat32(samples)));
    return this.#enqueueTask(() => this.#processHops(hops));
  }

  /**
   * Resolve to the results for the buffered samples, and reset the model state.
   * A hop stream restarts at 0 s. A segment stream closes its segment and keeps its clock.
   * @returns {Promise<Result[]>}
   */
  async flush() {
    const hops = this.#splitHops(this.#resampler.flush());
    const sampleCount = this.#partialHop.length;
    // Pad with the DC offset, because zeros would introduce a step discontinuity.
    const tail = concatenate(this.#lastHop, this.#partialHop).slice(-this.#hopSamples);
    const dcOffset = tail.reduce((sum, sample) => sum + sample, 0) / tail.length;
    const paddedHop = new Float32Array(this.#hopSamples).fill(dcOffset);
    paddedHop.set(this.#partialHop);
    this.#partialHop = this.#lastHop = new Float32Array(0);
    return this.#enqueueTask(async () => [
      ...(await this.#processHops(hops)),
      ...(sampleCount ? await this.#processor.processHop(paddedHop, sampleCount) : []),
      ...this.#processor.finish(),
    ]);
  }

  /** @param {Float32Array} samples */
  #splitHops(samples) {
    let audio = concatenate(this.#partialHop, samples);
    const hops = [];
    for (; audio.length >= this.#hopSamples; audio = audio.subarray(this.#hopSamples)) {
      hops.push((this.#lastHop = audio.subarray(0, this.#hopSamples)));
    }
    this.#partialHop = audio;
    return hops;
  }

  /** @param {Float32Array[]} hops */
  async #processHops(hops) {
    const results = [];
    for (const hop of hops) results.push(...(await this.#processor.processHop(hop, hop.length)));
    return results;
  }

  /** @param {() => Promise<Result[]>} task */
  #enqueueTask(task) {
    const results = this.#queue.then(task);
    this.#queue = results.catch(() => {}); // The caller receives the error.
    return results;
  }
}

/** @param {Samples} samples */
function convertToFloat32(samples) {
  // Unlike instanceof, the tag also identifies arrays from another frame or test sandbox.
  const type = Object.prototype.toString.call(samples).slice(8, -1);
  if (!["Float32Array", "Float64Array", "Int16Array", "Array"].includes(type)) {
    throw new TypeError(`samples has type ${type}; pass a Float32Array or an Int16Array`);
  }
  const floats = samples instanceof Float32Array ? samples : new Float32Array(samples);
  if (type === "Int16Array") return floats.map((sample) => sample / 2 ** 15);
  for (let index = 0; index < floats.length; index++) {
    if (Math.abs(floats[index]) <= MAX_FLOAT_AMPLITUDE) continue;
    throw new RangeError(`samples[${index}] is ${floats[index]}; pass mono floats in -1...1`);
  }
  return floats;
}
