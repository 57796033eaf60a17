// Recognition of the microphone's input.

import { formatTime } from "./dom.js";
import { History } from "./history.js";
import { openMicrophone } from "./microphone.js";

const TIMELINE_S = 15;
const RESULT_TIMEOUT_MS = 3000;
const MAX_BACKLOG_S = 10;

export class LiveSession {
  history = new History();
  #abortController = new AbortController();
  #state = "starting"; // Then "running", "suspended" or "stopped".
  #callbacks;
  #model;
  #streamOffsetS; // The time at which the worker's stream started, or undefined without one.
  #backlogS = 0;
  #result;
  #resultTimer;

  constructor(callbacks) {
    this.#callbacks = callbacks;
    openMicrophone({
      signal: this.#abortController.signal,
      onBlock: (block, sampleRate) => this.#processBlock(block, sampleRate),
      onStateChange: (isRunning) => this.#setState(isRunning ? "running" : "suspended"),
      onDisconnect: (error) => this.#handleError(error),
    }).catch((error) => this.#handleError(error));
  }

  get isListening() {
    return this.#state !== "stopped";
  }

  /** The microphone stays open while `model` is undefined, and its input is not recognised. */
  setModel(model) {
    this.#flushStream();
    this.#model = model;
  }

  stop() {
    this.#abortController.abort();
    this.#setState("stopped");
  }

  getView() {
    const { durationS } = this.history;
    const [status, ...placeholder] = {
      starting: ["Opening the microphone", "Starting", "Allow the microphone if the browser asks."],
      running: ["Listening", "No speech", "Say a sentence, then pause."],
      suspended: ["Suspended", "Audio is suspended", "Listening resumes when the system allows."],
      stopped: ["Microphone off", "No speech", "The microphone is off."],
    }[this.#state];
    const result = this.#state === "suspended" ? undefined : this.#result;
    return {
      status,
      placeholder,
      headlineResult: result,
      barResult: result,
      clock: formatTime(durationS),
      range: [durationS - TIMELINE_S, durationS],
    };
  }

  #setState(state) {
    if (state !== "running") this.#flushStream();
    this.#state = state;
    this.#callbacks.onChange();
  }

  #processBlock(block, sampleRate) {
    if (this.#model && this.#state === "running") {
      if (this.#streamOffsetS === undefined) {
        this.#streamOffsetS = this.history.durationS;
        this.#sendRequest("start", sampleRate);
      }
      const blockS = block.length / sampleRate;
      this.#backlogS += blockS;
      this.#sendRequest("feed", block).then(() => (this.#backlogS -= blockS));
    }
    this.history.addAudio(block, sampleRate);
    this.history.discardBefore(this.history.durationS - TIMELINE_S - 1);
    this.#callbacks.onChange();
    if (this.#backlogS > MAX_BACKLOG_S) {
      this.#handleError(new Error("This device is too slow for the model. Choose a smaller one."));
    }
  }

  #flushStream() {
    if (this.#streamOffsetS !== undefined) this.#sendRequest("flush");
    this.#streamOffsetS = undefined;
  }

  async #sendRequest(action, argument) {
    const [{ worker, colours }, offsetS] = [this.#model, this.#streamOffsetS];
    try {
      const response = await worker.sendRequest(action, argument);
      const results = response ? this.history.addResults(response, colours, offsetS) : [];
      const latest = results.findLast(({ speech }) => speech);
      if (latest) this.#showResult(latest);
    } catch (error) {
      this.#handleError(error);
    }
  }

  #showResult(result) {
    this.#result = result;
    clearTimeout(this.#resultTimer);
    if (result) this.#resultTimer = setTimeout(() => this.#showResult(), RESULT_TIMEOUT_MS);
    this.#callbacks.onChange();
  }

  #handleError(error) {
    if (!this.isListening) return;
    this.stop();
    this.#callbacks.onError(error);
  }
}
