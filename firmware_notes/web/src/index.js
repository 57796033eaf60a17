export { Recognizer } from "./recognizer.js";

/** @typedef {import("./metadata.js").ModelInfo} ModelInfo */
/** @typedef {import("./recognizer.js").LoadOptions} LoadOptions */
/** @typedef {import("./result.js").Result} Result */
/** @typedef {import("./segmenter.js").SegmentOptions} SegmentOptions */
/** @typedef {import("./stream.js").Samples} Samples */
/** @typedef {import("./stream.js").Stream} Stream */
/** @typedef {import("./recognizer.js").StreamOptions} StreamOptions */
