// Consumers of a stream's hops that carry the model state. A port of edgeser/processors.py.

import { SPEECH_THRESHOLD } from "./metadata.js";
import { SpeechPool, UtteranceCounter } from "./pooling.js";
import { createResult } from "./result.js";

/** @typedef {import("./backend.js").Backend} Backend */
/** @typedef {import("./result.js").Result} Result */

/**
 * @typedef {object} HopProcessor
 * @property {(hop: Float32Array, sampleCount: number) => Promise<Result[]>} processHop
 *   The samples of `hop` after `sampleCount` are padding.
 * @property {() => Result[]} finish Returns the remaining results, and resets the model state.
 */

/** One pass of a model over consecutive hops, from a zero state. */
export class ModelRun {
  #backend;
  #speechThreshold;
  #counter;
  /** @type {Float32Array} */
  #state;

  /**
   * @param {Backend} backend
   * @param {number} position The start of the next hop, as a sample index on the stream's clock.
   */
  constructor(backend, position = 0, speechThreshold = SPEECH_THRESHOLD) {
    this.position = position;
    this.#backend = backend;
    this.#speechThreshold = speechThreshold;
    this.#counter = new UtteranceCounter(backend.info);
    this.#state = new Float32Array(backend.stateSize);
  }

  /**
   * @param {Float32Array} hop
   * @param {number} sampleCount
   */
  async runHop(hop, sampleCount) {
    const { probabilities, speechScore, nextState } = await this.#backend.runHop(hop, this.#state);
    this.#state = nextState;
    const start = this.position;
    this.position += sampleCount;
    const speechSampleCount = this.#counter.addHop(speechScore > this.#speechThreshold)
      ? (this.#counter.speechHopCount - 1) * hop.length + sampleCount
      : 0;
    const interval = { start, end: this.position, speechSampleCount };
    return { ...createResult(this.#backend.info.labels, probabilities, interval), speechScore };
  }
}

/**
 * Return a processor that gives one result per hop.
 * @param {Backend} backend
 * @returns {HopProcessor}
 */
export function createTimelineProcessor(backend) {
  let run = new ModelRun(backend);
  return {
    processHop: async (hop, sampleCount) => [await run.runHop(hop, sampleCount)],
    finish() {
      run = new ModelRun(backend);
      return [];
    },
  };
}

/**
 * Return a processor for one recording, whose `finish` gives one result for all of it.
 * @param {Backend} backend
 * @returns {HopProcessor}
 */
export function createPoolingProcessor(backend) {
  const run = new ModelRun(backend);
  const pool = new SpeechPool(backend.info, SPEECH_THRESHOLD);
  return {
    async processHop(hop, sampleCount) {
      pool.addHop(await run.runHop(hop, sampleCount), sampleCount);
      return [];
    },
    finish() {
      const interval = { start: 0, end: run.position, speechSampleCount: pool.speechSampleCount };
      return [createResult(backend.info.labels, pool.computeMean(), interval)];
    },
  };
}
