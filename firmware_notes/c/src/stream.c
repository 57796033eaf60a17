/* Buffers audio into hops, and carries the model's state from one hop to the next. */
#include "stream.h"

#include <math.h>
#include <string.h>

/* Float audio may exceed full scale, but 30 dB over it indicates unscaled integer samples. */
#define MAX_ABS_SAMPLE 32.0f
#define ALIGNMENT 16

/* A compile-time assertion: the overhead covers the structure and three alignment gaps. */
typedef char assert_overhead_is_sufficient
    [sizeof(edgeser_stream) + 3 * ALIGNMENT <= EDGESER_STREAM_OVERHEAD_BYTES ? 1 : -1];

const edgeser_info *edgeser_model_info(const edgeser_model *model) { return &model->info; }

size_t edgeser_stream_size(const edgeser_model *model) {
    size_t state_floats = model->state_size * (model->is_state_in_place ? 1 : 2);
    return EDGESER_COUNT_STREAM_BYTES(model->info.hop_samples, model->info.label_count,
                                      state_floats, model->scratch_bytes);
}

/* Return *cursor, and advance it by `size` bytes. */
static void *allocate(unsigned char **cursor, size_t size) {
    *cursor += size;
    return *cursor - size;
}

static void *allocate_aligned(unsigned char **cursor, size_t size) {
    *cursor += -(uintptr_t)*cursor % ALIGNMENT;
    return allocate(cursor, size);
}

/* The arrays are in descending order of element size, so each is aligned. */
static void allocate_buffers(edgeser_stream *stream, unsigned char *cursor) {
    const edgeser_model *model = stream->model;
    size_t label_count = model->info.label_count, hop_samples = model->info.hop_samples;
    size_t state_bytes = model->state_size * sizeof(float);
    edgeser_hop_buffers *hop = &stream->hop;
    hop->scratch = allocate_aligned(&cursor, model->scratch_bytes);
    stream->segment.pool.accepted.values = allocate_aligned(&cursor, label_count * sizeof(double));
    stream->segment.pool.pending.values = allocate(&cursor, label_count * sizeof(double));
    stream->emotions = allocate(&cursor, label_count * sizeof(char *));
    stream->sorted_probabilities = allocate(&cursor, label_count * sizeof(float));
    hop->probabilities = allocate(&cursor, label_count * sizeof(float));
    hop->state = allocate(&cursor, state_bytes);
    hop->next_state = model->is_state_in_place ? hop->state : allocate(&cursor, state_bytes);
    hop->audio = allocate(&cursor, hop_samples * sizeof(float));
    stream->segment.pre_roll = allocate(&cursor, hop_samples * sizeof(edgeser_pre_roll_sample));
}

edgeser_status edgeser_stream_init(const edgeser_model *model, long sample_rate,
                                   edgeser_listener *listener, void *context, void *memory,
                                   size_t memory_bytes, edgeser_stream **stream_out) {
    *stream_out = NULL;
    if (sample_rate != EDGESER_SAMPLE_RATE) return EDGESER_WRONG_RATE;
    if (!memory || memory_bytes < edgeser_stream_size(model)) return EDGESER_BUFFER_TOO_SMALL;
    unsigned char *cursor = memory;
    edgeser_stream *stream = allocate_aligned(&cursor, sizeof *stream);
    *stream = (edgeser_stream){.model = model, .listener = listener, .context = context};
    allocate_buffers(stream, cursor);
    edgeser_clear_model_state(stream);
    *stream_out = stream;
    return EDGESER_OK;
}

void edgeser_clear_model_state(edgeser_stream *stream) {
    memset(stream->hop.state, 0, stream->model->state_size * sizeof(float));
}

void edgeser_reset(edgeser_stream *stream) {
    edgeser_clear_model_state(stream);
    stream->position = stream->buffered_samples = 0;
    stream->counter = (edgeser_utterance_counter){0, 0};
    stream->has_previous_hop = stream->segment.is_open = stream->segment.has_pre_roll = false;
}

bool edgeser_run_hop(edgeser_stream *stream) {
    edgeser_hop_buffers *hop = &stream->hop;
    if (!edgeser_model_run(stream->model, hop)) return false;
    float *previous_state = hop->state;
    hop->state = hop->next_state;
    hop->next_state = previous_state;

    float sum = hop->speech;
    for (size_t i = 0; i < stream->model->info.label_count; i++) sum += hop->probabilities[i];
    return isfinite(sum);
}

static bool process_timeline_hop(edgeser_stream *stream, size_t sample_count) {
    if (!edgeser_run_hop(stream)) return false;
    const edgeser_info *info = &stream->model->info;
    bool is_speech = (double)stream->hop.speech > EDGESER_SPEECH_THRESHOLD;
    uint64_t prior_speech_samples = (uint64_t)stream->counter.speech_hop_count * info->hop_samples;
    edgeser_count_hop(&stream->counter, info, is_speech);
    stream->position += sample_count;
    edgeser_emit_result(stream, stream->position - sample_count, stream->position,
                        is_speech ? prior_speech_samples + sample_count : 0);
    return true;
}

static edgeser_status process_buffer(edgeser_stream *stream) {
    size_t sample_count = stream->buffered_samples;
    stream->buffered_samples = 0;
    stream->has_previous_hop = true;
    bool succeeded = stream->is_segment_stream ? edgeser_process_segment_hop(stream, sample_count)
                                               : process_timeline_hop(stream, sample_count);
    if (!succeeded) edgeser_reset(stream);
    return succeeded ? EDGESER_OK : EDGESER_BROKEN_MODEL;
}

static edgeser_status push_sample(edgeser_stream *stream, float sample) {
    stream->hop.audio[stream->buffered_samples++] = sample;
    bool is_full = stream->buffered_samples == stream->model->info.hop_samples;
    return is_full ? process_buffer(stream) : EDGESER_OK;
}

edgeser_status edgeser_feed_int16(edgeser_stream *stream, const int16_t *samples, size_t count) {
    edgeser_status status = EDGESER_OK;
    for (size_t i = 0; i < count && !status; i++)
        status = push_sample(stream, samples[i] / 32768.0f);
    return status;
}

edgeser_status edgeser_feed_float(edgeser_stream *stream, const float *samples, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(samples[i]) <= MAX_ABS_SAMPLE)) return EDGESER_BAD_SAMPLES;
    edgeser_status status = EDGESER_OK;
    for (size_t i = 0; i < count && !status; i++) status = push_sample(stream, samples[i]);
    return status;
}

/* Pad with the mean of the last hop_samples samples, which the buffer still holds. Zero padding
 * after a DC offset would add a step discontinuity. */
static void pad_partial_hop(edgeser_stream *stream) {
    size_t hop_samples = stream->model->info.hop_samples;
    size_t valid_samples = stream->has_previous_hop ? hop_samples : stream->buffered_samples;
    float *audio = stream->hop.audio;
    double sum = 0;
    for (size_t i = 0; i < valid_samples; i++) sum += (double)audio[i];
    float mean = (float)(sum / (double)valid_samples);
    for (size_t i = stream->buffered_samples; i < hop_samples; i++) audio[i] = mean;
}

edgeser_status edgeser_flush(edgeser_stream *stream) {
    edgeser_status status = EDGESER_OK;
    if (stream->buffered_samples) {
        pad_partial_hop(stream);
        status = process_buffer(stream);
    }
    edgeser_close_segment(stream);
    uint64_t position = stream->position;
    edgeser_reset(stream);
    if (stream->is_segment_stream) stream->position = position;
    return status;
}
