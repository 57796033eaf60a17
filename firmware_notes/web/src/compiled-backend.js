// Runs a model that compile_model.py compiled to WebAssembly. It needs no other engine.

import { INVALID_FILE_MESSAGE, parseModelInfo } from "./metadata.js";

const METADATA_SECTION = "edgeser";

/**
 * @param {Uint8Array} bytes
 * @returns {Promise<import("./backend.js").Backend>}
 */
export async function loadCompiledBackend(bytes) {
  const module = await WebAssembly.compile(bytes.slice()).catch((cause) => {
    throw new Error(`${INVALID_FILE_MESSAGE} (${cause.message})`, { cause });
  });
  const [section] = WebAssembly.Module.customSections(module, METADATA_SECTION);
  const metadata = section ? JSON.parse(new TextDecoder().decode(section)) : {};
  const info = parseModelInfo(new Map(Object.entries(metadata)));
  const stateSize = Number(metadata.state_size);
  /** @type {Record<string, any>} */
  const exports = (await WebAssembly.instantiate(module)).exports;
  /** @type {(name: string, length: number) => Float32Array} */
  const getArray = (name, length) =>
    new Float32Array(exports.memory.buffer, exports[`${name}_buffer`].value, length);
  const buffers = {
    audio: getArray("audio", info.hopSamples),
    state: getArray("state", stateSize),
    probabilities: getArray("probabilities", info.labels.length),
    speech: getArray("speech", 1),
  };
  return {
    info,
    stateSize,
    runHop(hop, state) {
      buffers.audio.set(hop);
      buffers.state.set(state);
      exports.run_hop();
      return {
        probabilities: [...buffers.probabilities],
        speechScore: buffers.speech[0],
        nextState: buffers.state.slice(),
      };
    },
    release() {}, // The garbage collector frees the instance.
  };
}
