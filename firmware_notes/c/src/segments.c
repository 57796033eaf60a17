/* The segment state machine: a port of edgeser/segments.py.
 *
 * While no segment is open, the model runs only to detect speech. The first speech hop (the
 * trigger) zeroes the model state, and the model runs again from one hop earlier (the pre-roll). */
#include "stream.h"

#define MIN_MAX_SEGMENT_HOPS 2 /* The pre-roll and the trigger. */

#ifdef EDGESER_INT16_AUDIO
static int16_t encode_sample(float sample) {
    float scaled = sample * 32768.0f + (sample < 0 ? -0.5f : 0.5f);
    return (int16_t)(scaled >= INT16_MAX ? INT16_MAX : scaled <= INT16_MIN ? INT16_MIN : scaled);
}

static float decode_sample(int16_t sample) { return sample / 32768.0f; }
#else
static float encode_sample(float sample) { return sample; }
static float decode_sample(float sample) { return sample; }
#endif

static edgeser_status check_options(const edgeser_segment_options *options) {
    /* The negations reject NaN. */
    if (!(options->pause_s > 0)) return EDGESER_INVALID_PAUSE;
    if (!(options->speech_threshold > 0 && options->speech_threshold < 1))
        return EDGESER_INVALID_SPEECH_THRESHOLD;
    return options->max_segment_s > 0 ? EDGESER_OK : EDGESER_INVALID_MAX_SEGMENT;
}

edgeser_status edgeser_stream_init_segments(const edgeser_model *model, long sample_rate,
                                            const edgeser_segment_options *options,
                                            edgeser_listener *listener, void *context, void *memory,
                                            size_t memory_bytes, edgeser_stream **stream) {
    static const edgeser_segment_options default_options = EDGESER_DEFAULT_SEGMENT_OPTIONS;
    if (!options) options = &default_options;
    *stream = NULL;
    edgeser_status status = check_options(options);
    if (status) return status;
    status =
        edgeser_stream_init(model, sample_rate, listener, context, memory, memory_bytes, stream);
    if (status) return status;

    (*stream)->is_segment_stream = true;
    edgeser_segment *segment = &(*stream)->segment;
    edgeser_pool_set_threshold(&segment->pool, model, options->speech_threshold);
    segment->max_pause_hops = edgeser_count_pause_hops(&model->info, options->pause_s);
    segment->max_hops = edgeser_count_whole_hops(&model->info, options->max_segment_s);
    if (segment->max_hops < MIN_MAX_SEGMENT_HOPS) segment->max_hops = MIN_MAX_SEGMENT_HOPS;
    return EDGESER_OK;
}

static bool is_speech_hop(const edgeser_stream *stream) {
    return (double)stream->hop.speech > stream->segment.pool.speech_threshold;
}

/* Exchanging the two buffers avoids a third one for the trigger hop. */
static void swap_audio_and_pre_roll(edgeser_stream *stream) {
    for (size_t i = 0; i < stream->model->info.hop_samples; i++) {
        float sample = decode_sample(stream->segment.pre_roll[i]);
        stream->segment.pre_roll[i] = encode_sample(stream->hop.audio[i]);
        stream->hop.audio[i] = sample;
    }
}

static void add_hop(edgeser_stream *stream, size_t sample_count) {
    edgeser_segment *segment = &stream->segment;
    edgeser_pool_add_hop(&segment->pool, &stream->model->info, &stream->hop, sample_count);
    segment->hop_count++;
    if (is_speech_hop(stream)) segment->end = stream->position;
}

/* Zero the model state, add the pre-roll, and run the trigger hop again. */
static bool open_segment(edgeser_stream *stream) {
    const edgeser_info *info = &stream->model->info;
    edgeser_segment *segment = &stream->segment;
    edgeser_clear_model_state(stream);
    edgeser_pool_clear(&segment->pool, info);
    segment->is_open = true;
    segment->hop_count = segment->pause_hop_count = 0;
    segment->start = stream->position;
    if (segment->has_pre_roll) {
        segment->start -= info->hop_samples;
        swap_audio_and_pre_roll(stream);
        if (!edgeser_run_hop(stream)) return false;
        add_hop(stream, info->hop_samples);
        swap_audio_and_pre_roll(stream);
    }
    return edgeser_run_hop(stream);
}

void edgeser_close_segment(edgeser_stream *stream) {
    edgeser_segment *segment = &stream->segment;
    const edgeser_weighted_sum *sum = &segment->pool.accepted;
    bool has_speech = segment->is_open && sum->sample_count;
    segment->is_open = false;
    if (!has_speech) return;
    for (size_t i = 0; i < stream->model->info.label_count; i++)
        stream->hop.probabilities[i] = (float)(sum->values[i] / sum->weight);
    edgeser_emit_result(stream, segment->start, segment->end, sum->sample_count);
}

bool edgeser_process_segment_hop(edgeser_stream *stream, size_t sample_count) {
    edgeser_segment *segment = &stream->segment;
    if (!edgeser_run_hop(stream)) return false;
    if (!segment->is_open && is_speech_hop(stream) && !open_segment(stream)) return false;
    stream->position += sample_count;
    bool is_speech = is_speech_hop(stream);
    if (segment->is_open) {
        add_hop(stream, sample_count);
        segment->pause_hop_count = is_speech ? 0 : segment->pause_hop_count + 1;
        if (segment->pause_hop_count >= segment->max_pause_hops ||
            segment->hop_count >= segment->max_hops)
            edgeser_close_segment(stream);
    }
    segment->has_pre_roll = !segment->is_open && !is_speech;
    if (segment->has_pre_roll)
        for (size_t i = 0; i < stream->model->info.hop_samples; i++)
            segment->pre_roll[i] = encode_sample(stream->hop.audio[i]);
    return true;
}
