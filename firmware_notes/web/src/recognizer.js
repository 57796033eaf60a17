// The public entry point: loads a model, and creates streams that share it.

import { loadBackend } from "./backend.js";
import { downloadFile } from "./download.js";
import { createPoolingProcessor, createTimelineProcessor } from "./processors.js";
import { Segmenter } from "./segmenter.js";
import { Stream } from "./stream.js";

const SEGMENT_OPTION_NAMES = ["pauseS", "speechThreshold", "maxSegmentS", "onHop"];

/** @typedef {import("./result.js").Result} Result */
/** @typedef {import("./segmenter.js").SegmentOptions} SegmentOptions */
/** @typedef {import("./stream.js").Samples} Samples */
/** @typedef {{unit?: "hop"} | ({unit: "segment"} & SegmentOptions)} StreamOptions */

/**
 * `onnxruntimeWasm` replaces onnxruntime-web's own download of its .wasm file.
 * @typedef {import("./download.js").DownloadOptions & {onnxruntimeWasm?: Uint8Array}} LoadOptions
 */

export class Recognizer {
  #backend;

  /**
   * Load an .onnx model or a compiled .wasm model. The default is the packaged `default`.
   * @param {string | URL | Uint8Array | ArrayBuffer} [model] A URL, a path in Node, or the bytes.
   * @param {LoadOptions} [options]
   */
  static async load(model = new URL("./models/default.wasm", import.meta.url), options = {}) {
    const isLocation = typeof model === "string" || model instanceof URL;
    const bytes = new Uint8Array(isLocation ? await readLocation(model, options) : model);
    return new Recognizer(await loadBackend(bytes, options.onnxruntimeWasm));
  }

  /**
   * @private
   * @param {import("./backend.js").Backend} backend
   */
  constructor(backend) {
    this.#backend = backend;
    /** @readonly */
    this.info = backend.info;
  }

  /**
   * Start a stream that gives one result per hop, or with `unit: "segment"` one per utterance.
   * @param {number} sampleRate
   * @param {StreamOptions} [options]
   */
  stream(sampleRate, { unit = "hop", ...options } = {}) {
    if (unit !== "hop" && unit !== "segment") {
      throw new RangeError(`unit is ${unit}; pass "hop" or "segment"`);
    }
    const validNames = unit === "segment" ? SEGMENT_OPTION_NAMES : [];
    const invalidName = Object.keys(options).find((name) => !validNames.includes(name));
    if (invalidName) {
      throw new TypeError(
        `${invalidName} is not an option of unit "${unit}"; ` +
          `unit "segment" has ${SEGMENT_OPTION_NAMES.join(", ")}`,
      );
    }
    const processor =
      unit === "hop"
        ? createTimelineProcessor(this.#backend)
        : new Segmenter(this.#backend, options);
    return new Stream(processor, this.info.hopSamples, sampleRate);
  }

  /**
   * Resolve to one result for a whole recording: the weighted mean of its speech hops.
   * @param {Samples} samples
   * @param {number} sampleRate
   */
  async predict(samples, sampleRate) {
    const processor = createPoolingProcessor(this.#backend);
    const stream = new Stream(processor, this.info.hopSamples, sampleRate);
    return (await processRecording(stream, samples))[0];
  }

  /**
   * Resolve to one result per utterance of a recording.
   * @param {Samples} samples
   * @param {number} sampleRate
   * @param {SegmentOptions} [options]
   */
  async segments(samples, sampleRate, options) {
    return processRecording(this.stream(sampleRate, { ...options, unit: "segment" }), samples);
  }

  /** Free the model's memory. Its streams must not be used afterwards. */
  async release() {
    await this.#backend.release();
  }
}

/** @type {(stream: Stream, samples: Samples) => Promise<Result[]>} */
async function processRecording(stream, samples) {
  if (samples?.length === 0) throw new RangeError("samples is empty; pass at least one sample");
  return [...(await stream.feed(samples)), ...(await stream.flush())];
}

/** @type {(location: string | URL, options: LoadOptions) => Promise<Uint8Array>} */
async function readLocation(location, options) {
  // An import of node:fs would break the browser builds of bundlers.
  const fs = /** @type {any} */ (globalThis).process?.getBuiltinModule?.("node:fs/promises");
  if (fs && !/^(https?|data|blob):/i.test(String(location))) {
    return fs.readFile(/^file:/i.test(String(location)) ? new URL(location) : location);
  }
  return (await downloadFile(location, options)).bytes;
}
