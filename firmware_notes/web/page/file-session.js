// Recognition and playback of a recording.

import { formatMegabytes, formatPercentage, formatTime, getElement } from "./dom.js";
import { History, findIndexAt } from "./history.js";

const SAMPLE_RATE = 16_000;
const CHUNK_SAMPLES = 2 * SAMPLE_RATE;
// Browsers decode a whole file in memory, at its own sample rate.
const MAX_FILE_BYTES = 250e6;
const MAX_DURATION_S = 20 * 60;
const RESULT_TIMEOUT_S = 1.5;

export class FileSession {
  history = new History();
  #player = getElement("player");
  #url;
  #name;
  #callbacks;
  #samples;
  #model;
  #analysis; // The running analysis, which stops when this field no longer refers to it.
  #isStopped = false;

  constructor(file, callbacks) {
    this.#name = file.name;
    this.#callbacks = callbacks;
    this.#url = URL.createObjectURL(file);
    this.#decodeFile(file).catch((error) => this.#handleError(error));
  }

  get isPlayable() {
    return this.#samples !== undefined;
  }

  setModel(model) {
    this.#model = model;
    this.#analysis = undefined;
    this.history.clearResults();
    if (model && this.#samples) this.#analyseSamples().catch((error) => this.#handleError(error));
  }

  stop() {
    this.#isStopped = true;
    this.#analysis = this.#samples = undefined;
    this.#player.pause();
    URL.revokeObjectURL(this.#url);
  }

  getView() {
    const { utterances, durationS } = this.history;
    const timeS = this.isPlayable ? this.#player.currentTime : 0;
    const nextIndex = findIndexAt(utterances, timeS);
    // The tolerance covers the player's rounding of a seek to an utterance's start.
    const utterance = [utterances[nextIndex], utterances[nextIndex - 1]].find(
      (candidate) => candidate?.startS <= timeS + 0.01 && timeS < candidate.endS + RESULT_TIMEOUT_S,
    );
    const hop = this.#player.paused ? undefined : this.history.findHopAt(timeS);
    const analysedS = this.#analysis?.offset / SAMPLE_RATE;
    let placeholder = ["No speech", utterances.length ? "" : "This recording has no utterance."];
    let clock = `${formatTime(timeS)} / ${formatTime(durationS)}`;
    if (!this.isPlayable || !this.#model) {
      [placeholder, clock] = [["Decoding", ""], ""];
    } else if (this.#analysis) {
      placeholder = [timeS < analysedS ? "No speech" : "Analysing", ""];
      clock = `Analysing ${formatPercentage(analysedS / durationS)}`;
    }
    return {
      status: this.#name,
      placeholder,
      headlineResult: utterance,
      barResult: utterance && hop?.speech ? hop : utterance,
      clock,
      range: [0, durationS || 1],
    };
  }

  async #decodeFile(file) {
    if (file.size > MAX_FILE_BYTES) {
      const [size, limit] = [file.size, MAX_FILE_BYTES].map(formatMegabytes);
      throw new Error(`${file.name} is ${size}, over the limit of ${limit}. Use edgeser predict.`);
    }
    const throwDecodeError = () => {
      throw new Error(`This browser found no audio in ${file.name}. Try WAV, MP3, M4A or Opus.`);
    };
    const checkDuration = (durationS) => {
      if (!Number.isFinite(durationS) || durationS <= MAX_DURATION_S) return;
      const [duration, limit] = [durationS, MAX_DURATION_S].map(formatTime);
      throw new Error(
        `${file.name} lasts ${duration}, over the limit of ${limit}. Use edgeser predict.`,
      );
    };
    await new Promise((resolve, reject) => {
      Object.assign(this.#player, { onloadedmetadata: resolve, onerror: reject, src: this.#url });
    }).catch(throwDecodeError);
    checkDuration(this.#player.duration); // It is infinite if the container states no duration.
    const audio = await new OfflineAudioContext(1, 1, SAMPLE_RATE)
      .decodeAudioData(await file.arrayBuffer())
      .catch(throwDecodeError);
    checkDuration(audio.duration);
    if (this.#isStopped) return;
    this.#samples = mixToMono(audio);
    this.history.addAudio(this.#samples, SAMPLE_RATE);
    this.setModel(this.#model);
    this.#callbacks.onChange();
  }

  async #analyseSamples() {
    const [{ worker, colours }, samples] = [this.#model, this.#samples];
    const analysis = (this.#analysis = { offset: 0 });
    await worker.sendRequest("start", SAMPLE_RATE);
    while (this.#analysis === analysis) {
      const chunk = samples.slice(analysis.offset, analysis.offset + CHUNK_SAMPLES);
      const response = await worker.sendRequest(chunk.length ? "feed" : "flush", chunk);
      if (this.#analysis !== analysis) return;
      this.history.addResults(response, colours);
      // If the browser refuses autoplay, the Play button starts playback.
      if (!analysis.offset && !this.#player.played.length) this.#player.play().catch(() => {});
      analysis.offset += chunk.length;
      if (!chunk.length) this.#analysis = undefined;
      this.#callbacks.onChange();
    }
  }

  #handleError(error) {
    if (!this.#isStopped) this.#callbacks.onError(error);
  }
}

function mixToMono(audio) {
  const mono = new Float32Array(audio.length);
  for (let channel = 0; channel < audio.numberOfChannels; channel++) {
    const samples = audio.getChannelData(channel);
    for (let index = 0; index < mono.length; index++) {
      mono[index] += samples[index] / audio.numberOfChannels;
    }
  }
  return mono;
}
