/* The stream's structure, and the functions that its source files share. */
#ifndef EDGESER_STREAM_H
#define EDGESER_STREAM_H

#include "pool.h"

/* Positions are sample indices on the stream's clock. */
typedef struct {
    edgeser_pool pool;
    uint64_t start, end; /* `end` is the end of the last speech hop */
    uint32_t hop_count, pause_hop_count;
    uint32_t max_hops, max_pause_hops;
    edgeser_pre_roll_sample *pre_roll;
    bool is_open, has_pre_roll;
} edgeser_segment;

struct edgeser_stream {
    const edgeser_model *model;
    edgeser_listener *listener;
    void *context;
    void *allocation; /* NULL if the caller owns the memory */
    edgeser_hop_buffers hop;
    const char **emotions;
    float *sorted_probabilities; /* the probability of each of `emotions` */
    uint64_t position;           /* the start of the next hop to run */
    size_t buffered_samples;
    bool has_previous_hop; /* whether hop.audio holds it, after `buffered_samples` */
    bool is_segment_stream;
    edgeser_utterance_counter counter; /* of a hop stream */
    edgeser_segment segment;           /* of a segment stream */
};

/* stream.c. Creates a hop stream in `memory`. */
edgeser_status edgeser_stream_init(const edgeser_model *model, long sample_rate,
                                   edgeser_listener *listener, void *context, void *memory,
                                   size_t memory_bytes, edgeser_stream **stream);
/* Run the model on hop.audio, and advance its state. False if the model fails. */
bool edgeser_run_hop(edgeser_stream *stream);
void edgeser_clear_model_state(edgeser_stream *stream);

/* segments.c. `sample_count` excludes the hop's padding. False if the model fails. */
bool edgeser_process_segment_hop(edgeser_stream *stream, size_t sample_count);
void edgeser_close_segment(edgeser_stream *stream);

/* result.c. Passes hop.probabilities to the listener, or no speech if speech_sample_count is 0. */
void edgeser_emit_result(edgeser_stream *stream, uint64_t start, uint64_t end,
                         uint64_t speech_sample_count);

#endif
