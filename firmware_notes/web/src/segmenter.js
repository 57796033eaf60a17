// The segment state machine. A port of edgeser/segments.py.
//
// While no segment is open, the model runs only to detect speech. The first speech hop (the
// trigger) zeroes the model state, and the model runs again from one hop earlier (the pre-roll).
// A segment consists of hops of that second run, so its result depends on no audio outside it.

import { SAMPLE_RATE, SPEECH_THRESHOLD } from "./metadata.js";
import { SpeechPool, countPauseHops } from "./pooling.js";
import { ModelRun } from "./processors.js";
import { createResult } from "./result.js";

const MIN_MAX_SEGMENT_HOPS = 2; // The pre-roll and the trigger.

/** @typedef {import("./result.js").Result} Result */

/**
 * @typedef {object} SegmentOptions
 * @property {number} [pauseS] The duration without speech that closes a segment. Default 0.4.
 * @property {number} [speechThreshold] The speech score above which a hop is speech. Default 0.5.
 * @property {number} [maxSegmentS] The duration at which a segment is cut. Default 30.
 * @property {(hop: Result) => void} [onHop] Receives each hop's result, for a live display. The
 *   hop before a segment's first speech is reported twice: outside the segment, then inside it.
 */

/**
 * Positions are sample indices on the stream's clock. `end` is the end of the last speech hop.
 * @typedef {{start: number, trigger: number, end: number, pool: SpeechPool, hopCount: number,
 *   pauseHopCount: number}} OpenSegment
 */

export class Segmenter {
  #backend;
  #threshold;
  #pauseHops;
  #maxHops;
  #onHop;
  #run;
  /** @type {Float32Array | undefined} The previous hop, if it is not speech. */
  #preRoll;
  /** @type {OpenSegment | undefined} */
  #segment;

  /**
   * @param {import("./backend.js").Backend} backend
   * @param {SegmentOptions} options
   */
  constructor(backend, options) {
    const { pauseS = 0.4, speechThreshold = SPEECH_THRESHOLD, maxSegmentS = 30, onHop } = options;
    for (const [name, value] of Object.entries({ pauseS, maxSegmentS })) {
      if (typeof value === "number" && value > 0) continue;
      throw new RangeError(`${name} is ${value}; pass a number of seconds above 0`);
    }
    if (!(typeof speechThreshold === "number" && speechThreshold > 0 && speechThreshold < 1)) {
      throw new RangeError(`speechThreshold is ${speechThreshold}; pass a number between 0 and 1`);
    }
    const hopS = backend.info.hopSamples / SAMPLE_RATE;
    this.#backend = backend;
    this.#threshold = speechThreshold;
    this.#pauseHops = countPauseHops(pauseS, hopS);
    this.#maxHops = Math.max(MIN_MAX_SEGMENT_HOPS, Math.floor(maxSegmentS / hopS + 1e-9));
    this.#onHop = onHop;
    this.#run = new ModelRun(backend, 0, speechThreshold);
  }

  /**
   * @param {Float32Array} hop
   * @param {number} sampleCount
   * @returns {Promise<Result[]>}
   */
  async processHop(hop, sampleCount) {
    const position = this.#run.position;
    const result = await this.#run.runHop(hop, sampleCount);
    if (!this.#segment && result.speech) return this.#openSegment(position, hop, sampleCount);
    this.#preRoll = result.speech ? undefined : hop;
    const segment = this.#segment;
    segment?.pool.addHop(result, sampleCount);
    this.#onHop?.(result);
    if (!segment) return [];
    segment.hopCount++;
    if (result.speech) {
      segment.end = this.#run.position;
      segment.pauseHopCount = 0;
    } else if (position >= segment.trigger) {
      segment.pauseHopCount++; // The pre-roll is not part of a pause.
    }
    const isOpen = segment.pauseHopCount < this.#pauseHops && segment.hopCount < this.#maxHops;
    return isOpen ? [] : this.#closeSegment();
  }

  /** Close the open segment. The clock keeps running, and the next hop has no pre-roll. */
  finish() {
    this.#run = new ModelRun(this.#backend, this.#run.position, this.#threshold);
    this.#preRoll = undefined;
    return this.#closeSegment();
  }

  /** @type {(trigger: number, hop: Float32Array, sampleCount: number) => Promise<Result[]>} */
  async #openSegment(trigger, hop, sampleCount) {
    const preRoll = this.#preRoll;
    const start = trigger - (preRoll?.length ?? 0);
    const pool = new SpeechPool(this.#backend.info, this.#threshold);
    this.#run = new ModelRun(this.#backend, start, this.#threshold);
    this.#segment = { start, trigger, end: start, pool, hopCount: 0, pauseHopCount: 0 };
    if (preRoll) await this.processHop(preRoll, preRoll.length);
    return this.processHop(hop, sampleCount);
  }

  #closeSegment() {
    const segment = this.#segment;
    this.#segment = undefined;
    if (!segment?.pool.speechSampleCount) return [];
    const { start, end, pool } = segment;
    const interval = { start, end, speechSampleCount: pool.speechSampleCount };
    return [createResult(this.#backend.info.labels, pool.computeMean(), interval)];
  }
}
