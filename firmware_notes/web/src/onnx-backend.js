// Runs any .onnx model, on onnxruntime-web. The dependency is optional, so it loads on first use.

import { INVALID_FILE_MESSAGE, parseModelInfo, readOnnxMetadata } from "./metadata.js";

async function importOnnxruntime() {
  try {
    return await import("onnxruntime-web/wasm");
  } catch (cause) {
    throw new Error("An .onnx model needs onnxruntime-web, which did not load. Install it.", {
      cause,
    });
  }
}

/**
 * @param {Uint8Array} bytes
 * @param {Uint8Array} [onnxruntimeWasm]
 * @returns {Promise<import("./backend.js").Backend>}
 */
export async function loadOnnxBackend(bytes, onnxruntimeWasm) {
  const info = parseModelInfo(readOnnxMetadata(bytes));
  const ort = await importOnnxruntime();
  ort.env.wasm.numThreads = 1; // More threads need cross-origin isolation and use more power.
  if (onnxruntimeWasm) ort.env.wasm.wasmBinary = onnxruntimeWasm;
  const session = await ort.InferenceSession.create(bytes).catch((cause) => {
    const isEngineError = cause.message.startsWith("no available backend");
    const message = isEngineError ? "onnxruntime-web did not start." : INVALID_FILE_MESSAGE;
    throw new Error(`${message} (${cause.message})`, { cause });
  });
  const stateInput = session.inputMetadata.find(({ name }) => name === "state");
  const stateSize = stateInput?.isTensor && stateInput.shape[0];
  if (typeof stateSize !== "number") {
    await session.release();
    throw new Error("The model has no state input of a fixed size. Export it again.");
  }
  return {
    info,
    stateSize,
    async runHop(hop, state) {
      const inputs = { audio: new ort.Tensor(hop), state: new ort.Tensor(state) };
      const outputs = await session.run(inputs);
      const [probabilities, speech, nextState] = ["probabilities", "speech", "next_state"].map(
        (name) => /** @type {Float32Array} */ (outputs[name].data),
      );
      return { probabilities: [...probabilities], speechScore: speech[0], nextState };
    },
    release: () => session.release(),
  };
}
