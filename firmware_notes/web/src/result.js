// The result type. A port of edgeser/result.py.

import { SAMPLE_RATE } from "./metadata.js";

const CONFIDENCE_SCALE = 1.0;
const CONFIDENCE_HALF_S = 0.25;

/**
 * @typedef {object} Result
 * @property {boolean} speech
 * @property {number[]} probabilities The expected fraction of listeners who perceive each of
 *   `recognizer.info.labels`. It is meaningful only with `speech`.
 * @property {string[]} emotions The labels above 1 / label count, strongest first.
 * @property {string | null} top
 * @property {number} confidence The estimated probability that `top` is correct.
 * @property {number} speechS The speech behind the result. For a hop: in its utterance so far.
 * @property {number} startS
 * @property {number} endS
 * @property {number} [speechScore] For a hop: the model's `speech` output.
 */

/**
 * Return the result for the samples from `start` to `end`. No speech samples mean no speech.
 * @param {string[]} labels
 * @param {number[]} probabilities
 * @param {{start: number, end: number, speechSampleCount: number}} interval
 * @returns {Result}
 */
export function createResult(labels, probabilities, { start, end, speechSampleCount }) {
  const speech = speechSampleCount > 0;
  const speechS = speechSampleCount / SAMPLE_RATE;
  const chance = 1 / labels.length;
  const ranking = speech ? [...labels.keys()] : [];
  ranking.sort((first, second) => probabilities[second] - probabilities[first]);
  const reliability = (CONFIDENCE_SCALE * speechS) / (speechS + CONFIDENCE_HALF_S);
  return {
    speech,
    probabilities,
    emotions: ranking
      .filter((index) => probabilities[index] > chance)
      .map((index) => labels[index]),
    top: speech ? labels[ranking[0]] : null,
    confidence: speech ? chance + (probabilities[ranking[0]] - chance) * reliability : 0,
    speechS,
    startS: start / SAMPLE_RATE,
    endS: end / SAMPLE_RATE,
  };
}
