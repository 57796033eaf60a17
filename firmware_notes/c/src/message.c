#include "edgeser.h"

const char *edgeser_message(edgeser_status status) {
    switch (status) {
    case EDGESER_OK:
        return "no error";
    case EDGESER_NO_MEMORY:
        return "out of memory; close some streams or use a smaller model";
    case EDGESER_OLD_RUNTIME:
        return "onnxruntime is older than 1.17; upgrade it";
    case EDGESER_UNREADABLE_FILE:
        return "cannot read the model; give the path of an .onnx file under 2 GB";
    case EDGESER_DAMAGED_MODEL:
        return "not a complete, self-contained ONNX model; copy or export it again";
    case EDGESER_FOREIGN_MODEL:
        return "not an edgeser model; use a file made by `edgeser train`";
    case EDGESER_NEWER_MODEL:
        return "the model is newer than this library or its onnxruntime; upgrade them";
    case EDGESER_BROKEN_MODEL:
        return "the model violates edgeser's model contract; copy or export it again";
    case EDGESER_BUILT_IN_MODEL:
        return "this build has its model compiled in; pass no model path";
    case EDGESER_WRONG_RATE:
        return "sample_rate must be 16000 Hz; record at that rate, or resample it first";
    case EDGESER_BAD_SAMPLES:
        return "samples are NaN or far outside -1...1; divide them by their full scale";
    case EDGESER_INVALID_PAUSE:
        return "pause_s must be a number of seconds above 0";
    case EDGESER_INVALID_SPEECH_THRESHOLD:
        return "speech_threshold must be above 0 and below 1";
    case EDGESER_INVALID_MAX_SEGMENT:
        return "max_segment_s must be a number of seconds above 0";
    case EDGESER_BUFFER_TOO_SMALL:
        return "memory_bytes is too small; pass at least edgeser_stream_size(model) bytes";
    }
    return "unknown status; pass a value that an edgeser function returned";
}
