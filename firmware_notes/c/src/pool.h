/* Pooling of hops into one result in constant memory: a port of edgeser/summary.py. */
#ifndef EDGESER_POOL_H
#define EDGESER_POOL_H

#include "model.h"

/* Counts the speech hops of the current utterance. */
typedef struct {
    uint32_t speech_hop_count, pause_hop_count;
} edgeser_utterance_counter;

typedef struct {
    double *values; /* one per label */
    double weight;
    uint64_t sample_count;
} edgeser_weighted_sum;

/* An utterance is pending until one of its speech scores exceeds `utterance_threshold`. */
typedef struct {
    double speech_threshold, utterance_threshold;
    edgeser_weighted_sum accepted, pending;
    edgeser_utterance_counter counter;
    bool is_utterance_accepted;
} edgeser_pool;

/* Return the number of hops that cover `pause_s`, at least 1. */
uint32_t edgeser_count_pause_hops(const edgeser_info *info, double pause_s);
/* Return the number of whole hops in `duration_s`. */
uint32_t edgeser_count_whole_hops(const edgeser_info *info, double duration_s);

void edgeser_count_hop(edgeser_utterance_counter *counter, const edgeser_info *info,
                       bool is_speech);

void edgeser_pool_set_threshold(edgeser_pool *pool, const edgeser_model *model,
                                double speech_threshold);
void edgeser_pool_clear(edgeser_pool *pool, const edgeser_info *info);
/* `sample_count` excludes the hop's padding. */
void edgeser_pool_add_hop(edgeser_pool *pool, const edgeser_info *info,
                          const edgeser_hop_buffers *hop, size_t sample_count);

#endif
