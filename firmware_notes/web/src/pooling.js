// Pooling of per-hop outputs into one row. A port of edgeser/summary.py.

import { SAMPLE_RATE } from "./metadata.js";

const FULL_WEIGHT_AFTER_S = 2;
const UTTERANCE_PAUSE_S = 1;

/** @typedef {import("./metadata.js").ModelInfo} ModelInfo */

/** @type {(pauseS: number, hopS: number) => number} */
export const countPauseHops = (pauseS, hopS) => Math.max(1, Math.ceil(pauseS / hopS - 1e-9));

/** Counts the speech hops of the current utterance. A pause of UTTERANCE_PAUSE_S ends it. */
export class UtteranceCounter {
  speechHopCount = 0;
  #pauseHopCount = 0;
  #hopS;

  /** @param {ModelInfo} info */
  constructor({ hopSamples }) {
    this.#hopS = hopSamples / SAMPLE_RATE;
  }

  /**
   * Return the hop's weight: the utterance's speech so far, up to FULL_WEIGHT_AFTER_S.
   * @param {boolean} isSpeech
   */
  addHop(isSpeech) {
    if (isSpeech) {
      this.#pauseHopCount = 0;
      return Math.min(++this.speechHopCount * this.#hopS, FULL_WEIGHT_AFTER_S);
    }
    if (++this.#pauseHopCount >= countPauseHops(UTTERANCE_PAUSE_S, this.#hopS)) {
      this.speechHopCount = 0;
    }
    return 0;
  }
}

class WeightedSum {
  /** @type {number[]} */
  values = [];
  weight = 0;
  sampleCount = 0;

  /** @type {(row: number[], weight: number, sampleCount: number) => void} */
  addRow(row, weight, sampleCount) {
    this.values = row.map((value, index) => (this.values[index] ?? 0) + weight * value);
    this.weight += weight;
    this.sampleCount += sampleCount;
  }

  computeMean() {
    return this.values.map((value) => value / this.weight);
  }
}

/** The weighted mean of the speech hops of utterances that exceed the utterance threshold. */
export class SpeechPool {
  #accepted = new WeightedSum();
  #pending = new WeightedSum(); // Hops of the current utterance that do not count yet.
  #isUtteranceAccepted = false;
  #counter;
  #speechThreshold;
  #utteranceThreshold;

  /**
   * @param {ModelInfo} info
   * @param {number} speechThreshold
   */
  constructor(info, speechThreshold) {
    this.#counter = new UtteranceCounter(info);
    this.#speechThreshold = speechThreshold;
    // The odds of the two thresholds keep their ratio, so one option moves both.
    const product = info.utteranceThreshold * speechThreshold;
    const complement = (1 - info.utteranceThreshold) * (1 - speechThreshold);
    this.#utteranceThreshold = product / (product + complement);
  }

  get speechSampleCount() {
    return this.#accepted.sampleCount;
  }

  /**
   * @param {{probabilities: number[], speechScore: number}} hop
   * @param {number} sampleCount
   */
  addHop({ probabilities, speechScore }, sampleCount) {
    const weight = this.#counter.addHop(speechScore > this.#speechThreshold);
    if (!weight) return;
    if (this.#counter.speechHopCount === 1) {
      this.#pending = new WeightedSum();
      this.#isUtteranceAccepted = false;
    }
    const pending = this.#pending;
    pending.addRow(probabilities, weight, sampleCount);
    this.#isUtteranceAccepted ||= speechScore > this.#utteranceThreshold;
    if (!this.#isUtteranceAccepted) return;
    this.#accepted.addRow(pending.computeMean(), pending.weight, pending.sampleCount);
    this.#pending = new WeightedSum();
  }

  computeMean() {
    return this.#accepted.computeMean();
  }
}
