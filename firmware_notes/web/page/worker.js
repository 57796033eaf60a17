// Runs inference off the main thread, so that a slow model does not block the user interface.

import { Recognizer } from "../src/index.js";

let recognizer;
let stream;
let hops = [];

async function createResponse(pendingSegments) {
  const segments = await pendingSegments;
  return { segments, hops: hops.splice(0) };
}

const handlers = {
  async load({ modelBytes, onnxruntimeWasm }) {
    recognizer = await Recognizer.load(modelBytes, { onnxruntimeWasm });
    return recognizer.info;
  },
  start(sampleRate) {
    hops = [];
    stream = recognizer.stream(sampleRate, { unit: "segment", onHop: (hop) => hops.push(hop) });
  },
  feed: (samples) => createResponse(stream.feed(samples)),
  flush: () => createResponse(stream.flush()),
};

let queue = Promise.resolve(); // Serialises requests, so that responses keep their order.
onmessage = ({ data: [action, argument] }) => {
  queue = queue
    .then(() => handlers[action](argument))
    .then(
      (value) => postMessage({ value }),
      (error) => postMessage({ error: error.message ?? String(error) }),
    );
};
