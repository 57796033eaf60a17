// The results and signal levels of one session, ordered by time.

const LEVEL_FRAME_S = 0.02;
const MIN_FULL_SCALE_RMS = 0.02; // Stops the waveform's normalisation from magnifying silence.
const MAX_LIVE_UTTERANCE_COUNT = 200;

/** Return the index of the first of `intervals` that ends after `timeS`, or their count. */
export function findIndexAt(intervals, timeS) {
  let [low, high] = [0, intervals.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (intervals[middle].endS > timeS) high = middle;
    else low = middle + 1;
  }
  return low;
}

export class History {
  hops = [];
  utterances = [];
  durationS = 0;
  #levels = [];
  #fullScaleRms = MIN_FULL_SCALE_RMS;

  addAudio(samples, sampleRate) {
    const frameLength = Math.ceil(LEVEL_FRAME_S * sampleRate);
    const frameCount = Math.max(1, Math.round(samples.length / frameLength));
    for (let index = 0; index < frameCount; index++) {
      const getOffset = (frameIndex) => Math.floor((frameIndex * samples.length) / frameCount);
      const frame = samples.subarray(getOffset(index), getOffset(index + 1));
      let energy = 0;
      for (const sample of frame) energy += sample * sample;
      const rms = Math.sqrt(energy / frame.length);
      this.durationS += frame.length / sampleRate;
      this.#fullScaleRms = Math.max(this.#fullScaleRms, rms);
      this.#levels.push({ endS: this.durationS, rms });
    }
  }

  /** Add a response of the worker, whose stream started at `offsetS`. Return the added results. */
  addResults({ hops, segments }, colours, offsetS = 0) {
    const convertResult = (result, isUtterance) => {
      const [startS, endS] = [result.startS + offsetS, result.endS + offsetS];
      return { ...result, startS, endS, colours, isUtterance };
    };
    const newHops = hops.map((hop) => convertResult(hop, false));
    const newUtterances = segments.map((segment) => convertResult(segment, true));
    for (const hop of newHops) {
      // The start of a segment runs twice, and its second results replace the first.
      this.hops.splice(findIndexAt(this.hops, hop.startS), Infinity, hop);
    }
    this.utterances.push(...newUtterances);
    return [...newHops, ...newUtterances];
  }

  clearResults() {
    this.hops = [];
    this.utterances = [];
  }

  /** Bound the memory of a live session. */
  discardBefore(timeS) {
    for (const intervals of [this.hops, this.#levels]) {
      intervals.splice(0, findIndexAt(intervals, timeS));
    }
    this.utterances.splice(0, this.utterances.length - MAX_LIVE_UTTERANCE_COUNT);
  }

  findHopAt(timeS) {
    const hop = this.hops[findIndexAt(this.hops, timeS)];
    return hop?.startS <= timeS ? hop : undefined;
  }

  /** Return the highest level from `startS` to `endS`, in 0...1 on a square-root scale. */
  getLevel(startS, endS) {
    if (endS <= 0) return 0;
    const [first, last] = [startS, endS].map((timeS) => findIndexAt(this.#levels, timeS));
    const peakRms = Math.max(0, ...this.#levels.slice(first, last + 1).map(({ rms }) => rms));
    return Math.sqrt(peakRms / this.#fullScaleRms);
  }
}
