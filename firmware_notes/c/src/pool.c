#include "pool.h"

#define FULL_WEIGHT_AFTER_S 2.0
#define UTTERANCE_PAUSE_S 1.0
#define HOP_ROUNDING_TOLERANCE 1e-9
#define MAX_HOP_COUNT 4e9 /* Replaces infinity; over a year of audio. */

static double get_hop_s(const edgeser_info *info) {
    return (double)info->hop_samples / EDGESER_SAMPLE_RATE;
}

/* The casts replace ceil and floor, which would add double-precision libm to a firmware. */
static uint32_t truncate_hop_count(double hop_count) {
    return hop_count < 0 ? 0 : (uint32_t)(hop_count < MAX_HOP_COUNT ? hop_count : MAX_HOP_COUNT);
}

uint32_t edgeser_count_pause_hops(const edgeser_info *info, double pause_s) {
    return truncate_hop_count(pause_s / get_hop_s(info) - HOP_ROUNDING_TOLERANCE) + 1;
}

uint32_t edgeser_count_whole_hops(const edgeser_info *info, double duration_s) {
    return truncate_hop_count(duration_s / get_hop_s(info) + HOP_ROUNDING_TOLERANCE);
}

void edgeser_count_hop(edgeser_utterance_counter *counter, const edgeser_info *info,
                       bool is_speech) {
    if (is_speech) {
        counter->pause_hop_count = 0;
        counter->speech_hop_count++;
    } else if (++counter->pause_hop_count >= edgeser_count_pause_hops(info, UTTERANCE_PAUSE_S)) {
        *counter = (edgeser_utterance_counter){0, 0};
    }
}

static void clear_sum(edgeser_weighted_sum *sum, const edgeser_info *info) {
    for (size_t i = 0; i < info->label_count; i++) sum->values[i] = 0;
    sum->weight = 0;
    sum->sample_count = 0;
}

void edgeser_pool_set_threshold(edgeser_pool *pool, const edgeser_model *model,
                                double speech_threshold) {
    /* The odds of the two thresholds keep their ratio. */
    double product = model->utterance_threshold * speech_threshold;
    double complement = (1 - model->utterance_threshold) * (1 - speech_threshold);
    pool->speech_threshold = speech_threshold;
    pool->utterance_threshold = product / (product + complement);
}

void edgeser_pool_clear(edgeser_pool *pool, const edgeser_info *info) {
    clear_sum(&pool->accepted, info);
    pool->counter = (edgeser_utterance_counter){0, 0};
}

void edgeser_pool_add_hop(edgeser_pool *pool, const edgeser_info *info,
                          const edgeser_hop_buffers *hop, size_t sample_count) {
    bool is_speech = (double)hop->speech > pool->speech_threshold;
    edgeser_count_hop(&pool->counter, info, is_speech);
    if (!is_speech) return;
    edgeser_weighted_sum *pending = &pool->pending, *accepted = &pool->accepted;
    if (pool->counter.speech_hop_count == 1) {
        clear_sum(pending, info);
        pool->is_utterance_accepted = false;
    }
    /* A causal model has little context at an utterance's onset, so early hops weigh less. */
    double weight = pool->counter.speech_hop_count * get_hop_s(info);
    if (weight > FULL_WEIGHT_AFTER_S) weight = FULL_WEIGHT_AFTER_S;
    for (size_t i = 0; i < info->label_count; i++)
        pending->values[i] += weight * (double)hop->probabilities[i];
    pending->weight += weight;
    pending->sample_count += sample_count;

    if ((double)hop->speech > pool->utterance_threshold) pool->is_utterance_accepted = true;
    if (!pool->is_utterance_accepted) return;
    for (size_t i = 0; i < info->label_count; i++) accepted->values[i] += pending->values[i];
    accepted->weight += pending->weight;
    accepted->sample_count += pending->sample_count;
    clear_sum(pending, info);
}
