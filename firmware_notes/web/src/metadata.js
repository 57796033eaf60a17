// The model contract's metadata. onnxruntime-web does not expose it, so read the file's protobuf.

export const SAMPLE_RATE = 16_000;
export const SPEECH_THRESHOLD = 0.5;
export const INVALID_FILE_MESSAGE = "The model did not load. Check that the file is complete.";

const FORMAT_VERSION = 1;
const METADATA_PROPS_FIELD = 14; // Field numbers from onnx.proto.
const KEY_FIELD = 1;
const VALUE_FIELD = 2;
const VARINT_WIRE_TYPE = 0;
const LENGTH_DELIMITED_WIRE_TYPE = 2;

/**
 * @typedef {object} ModelInfo
 * @property {string[]} labels
 * @property {number} sampleRate The model's own rate. Streams resample to it.
 * @property {number} hopSamples
 * @property {number} maxHops
 * @property {number} utteranceThreshold An utterance counts if a speech score in it exceeds this.
 */

/**
 * @param {Map<string, string>} metadata
 * @returns {ModelInfo}
 */
export function parseModelInfo(metadata) {
  const version = metadata.get("format_version");
  if (version === undefined) {
    throw new Error("This is not an edgeser model. Make one with edgeser train or export.");
  }
  if (Number(version) > FORMAT_VERSION) {
    throw new Error(
      `This model has a newer format (${version}) than this code (${FORMAT_VERSION}). Update it.`,
    );
  }
  /** @type {(key: string, isValid: (value: any) => boolean, fallback?: string) => any} */
  const parseValue = (key, isValid, fallback = "") => {
    const text = metadata.get(key) ?? fallback;
    try {
      const value = JSON.parse(text);
      if (isValid(value)) return value;
    } catch {}
    throw new Error(`This model has an invalid ${key}, "${text.slice(0, 40)}". Export it again.`);
  };
  const isCount = (/** @type {any} */ value) => Number.isInteger(value) && value > 0;
  return {
    labels: parseValue("labels", isLabelList),
    sampleRate: parseValue("sample_rate", (rate) => rate === SAMPLE_RATE),
    hopSamples: parseValue("hop_samples", isCount),
    maxHops: parseValue("max_hops", isCount),
    utteranceThreshold: parseValue(
      "utterance_threshold",
      (threshold) => threshold >= SPEECH_THRESHOLD && threshold < 1,
      String(SPEECH_THRESHOLD),
    ),
  };
}

/** @param {unknown} labels */
function isLabelList(labels) {
  return (
    Array.isArray(labels) &&
    labels.length >= 2 &&
    labels.length === new Set(labels).size &&
    labels.every((label) => typeof label === "string" && label)
  );
}

/** @param {Uint8Array} bytes An ONNX file. */
export function readOnnxMetadata(bytes) {
  const decoder = new TextDecoder();
  /** @type {Map<string, string>} */
  const metadata = new Map();
  for (const [fieldNumber, entry] of readLengthDelimitedFields(bytes)) {
    if (fieldNumber !== METADATA_PROPS_FIELD) continue;
    const entryFields = new Map(readLengthDelimitedFields(entry));
    const key = decoder.decode(entryFields.get(KEY_FIELD));
    metadata.set(key, decoder.decode(entryFields.get(VALUE_FIELD)));
  }
  return metadata;
}

/**
 * Yield [field number, bytes] for the length-delimited fields of a protobuf message.
 * @param {Uint8Array} bytes
 * @returns {Generator<[number, Uint8Array]>}
 */
function* readLengthDelimitedFields(bytes) {
  let offset = 0;
  const readVarint = () => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = bytes[offset++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  while (offset < bytes.length) {
    const tag = readVarint();
    const value = readVarint();
    if ((tag & 7) === VARINT_WIRE_TYPE) continue;
    // ModelProto holds only varints and length-delimited fields.
    if ((tag & 7) !== LENGTH_DELIMITED_WIRE_TYPE || !(offset + value <= bytes.length)) {
      throw new Error(INVALID_FILE_MESSAGE);
    }
    yield [tag >> 3, bytes.subarray(offset, (offset += value))];
  }
}
