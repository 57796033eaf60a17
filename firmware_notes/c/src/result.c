/* Builds results from probabilities: a port of edgeser/result.py. */
#include "stream.h"

#define CONFIDENCE_SCALE 1.0
#define CONFIDENCE_HALF_S 0.25

static void rank_emotions(edgeser_stream *stream, edgeser_result *result) {
    const edgeser_info *info = &stream->model->info;
    for (size_t label_index = 0; label_index < info->label_count; label_index++) {
        float probability = stream->hop.probabilities[label_index];
        size_t rank = label_index;
        for (; rank > 0 && stream->sorted_probabilities[rank - 1] < probability; rank--) {
            stream->sorted_probabilities[rank] = stream->sorted_probabilities[rank - 1];
            stream->emotions[rank] = stream->emotions[rank - 1];
        }
        stream->sorted_probabilities[rank] = probability;
        stream->emotions[rank] = info->labels[label_index];
        result->emotion_count += (double)probability > 1.0 / (double)info->label_count;
    }
    result->probabilities = stream->hop.probabilities;
    result->emotions = stream->emotions;
    result->top = stream->emotions[0];
}

static double estimate_confidence(double top_probability, size_t label_count, double speech_s) {
    double chance = 1.0 / (double)label_count;
    double reliability = CONFIDENCE_SCALE * speech_s / (speech_s + CONFIDENCE_HALF_S);
    return chance + (top_probability - chance) * reliability;
}

void edgeser_emit_result(edgeser_stream *stream, uint64_t start, uint64_t end,
                         uint64_t speech_sample_count) {
    edgeser_result result = {
        .speech = speech_sample_count > 0,
        .start_s = (double)start / EDGESER_SAMPLE_RATE,
        .end_s = (double)end / EDGESER_SAMPLE_RATE,
        .speech_s = (double)speech_sample_count / EDGESER_SAMPLE_RATE,
    };
    if (result.speech) {
        rank_emotions(stream, &result);
        result.confidence = estimate_confidence((double)stream->sorted_probabilities[0],
                                                stream->model->info.label_count, result.speech_s);
    }
    stream->listener(&result, stream->context);
}
