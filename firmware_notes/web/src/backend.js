// The interface to an inference engine, and the choice of one by the model file's format.

import { loadCompiledBackend } from "./compiled-backend.js";
import { loadOnnxBackend } from "./onnx-backend.js";

const WASM_MAGIC = [0x00, 0x61, 0x73, 0x6d];

/**
 * @typedef {object} Outputs
 * @property {number[]} probabilities One per label.
 * @property {number} speechScore
 * @property {Float32Array} nextState
 */

/**
 * A backend keeps no state between calls, so that any number of streams can share it.
 * @typedef {object} Backend
 * @property {import("./metadata.js").ModelInfo} info
 * @property {number} stateSize
 * @property {(hop: Float32Array, state: Float32Array) => Outputs | Promise<Outputs>} runHop
 * @property {() => void | Promise<void>} release
 */

/**
 * @param {Uint8Array} bytes
 * @param {Uint8Array} [onnxruntimeWasm]
 * @returns {Promise<Backend>}
 */
export function loadBackend(bytes, onnxruntimeWasm) {
  const isCompiled = WASM_MAGIC.every((byte, index) => bytes[index] === byte);
  return isCompiled ? loadCompiledBackend(bytes) : loadOnnxBackend(bytes, onnxruntimeWasm);
}
