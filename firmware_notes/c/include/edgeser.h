/* Streaming speech emotion recognition on 16 kHz mono PCM.
 *
 * A stream returns one result per hop, or one per segment (an utterance). Threads may share a
 * model; use each stream from one thread at a time. A stream's memory is one block of fixed size.
 * Pointers must not be NULL, except where a comment allows it. */
#ifndef EDGESER_H
#define EDGESER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

#define EDGESER_SAMPLE_RATE 16000

typedef enum {
    EDGESER_OK,
    EDGESER_NO_MEMORY,
    EDGESER_OLD_RUNTIME,
    EDGESER_UNREADABLE_FILE,
    EDGESER_DAMAGED_MODEL,
    EDGESER_FOREIGN_MODEL,
    EDGESER_NEWER_MODEL,
    EDGESER_BROKEN_MODEL,
    EDGESER_BUILT_IN_MODEL,
    EDGESER_WRONG_RATE,
    EDGESER_BAD_SAMPLES,
    EDGESER_INVALID_PAUSE,
    EDGESER_INVALID_SPEECH_THRESHOLD,
    EDGESER_INVALID_MAX_SEGMENT,
    EDGESER_BUFFER_TOO_SMALL
} edgeser_status;

/* Return a static, one-line description of `status` with the cause and the fix. */
const char *edgeser_message(edgeser_status status);

typedef struct edgeser_model edgeser_model;
typedef struct edgeser_stream edgeser_stream;

typedef struct {
    size_t label_count;
    const char *const *labels; /* UTF-8 */
    size_t hop_samples;
} edgeser_info;

/* The prediction for one hop or segment. A segment always has speech. In a hop without speech,
 * the pointers are NULL, and emotion_count, confidence and speech_s are 0. */
typedef struct {
    bool speech;
    const float *probabilities;  /* per label: the expected fraction of listeners' votes */
    const char *const *emotions; /* labels above 1 / label_count, most probable first */
    size_t emotion_count;
    const char *top;
    double start_s, end_s;
    double confidence; /* the estimated probability that `top` is correct */
    double speech_s;   /* the speech in the segment; for a hop, in its utterance so far */
} edgeser_result;

typedef struct {
    double pause_s;          /* the duration without speech that ends a segment; above 0 */
    double speech_threshold; /* the score above which a hop is speech; between 0 and 1 */
    double max_segment_s;    /* the length at which a segment is cut; above 0, or INFINITY */
} edgeser_segment_options;

#define EDGESER_DEFAULT_SEGMENT_OPTIONS {0.4, 0.5, 30.0}

/* The result callback. `result` is valid only during the call, which must not use its stream. */
typedef void edgeser_listener(const edgeser_result *result, void *context);

/* Load a model file. If the library was built with an exported C model, `path` must be NULL.
 * On failure *model is NULL. */
edgeser_status edgeser_model_open(const char *path, edgeser_model **model);
const edgeser_info *edgeser_model_info(const edgeser_model *model);
/* Close its streams first. NULL is allowed. */
void edgeser_model_close(edgeser_model *model);

/* Open a stream with one result per hop. `sample_rate` is the rate of the input audio, and must
 * be 16000. `listener` receives `context`, which may be NULL. On failure *stream is NULL. */
edgeser_status edgeser_stream_open(const edgeser_model *model, long sample_rate,
                                   edgeser_listener *listener, void *context,
                                   edgeser_stream **stream);
/* The same, with one result per segment. NULL `options` selects the defaults. */
edgeser_status edgeser_stream_open_segments(const edgeser_model *model, long sample_rate,
                                            const edgeser_segment_options *options,
                                            edgeser_listener *listener, void *context,
                                            edgeser_stream **stream);
/* The same, without the heap. `memory` needs no alignment, must outlive the stream, and must have
 * at least edgeser_stream_size(model) bytes. Closing such a stream is optional. */
edgeser_status edgeser_stream_init_segments(const edgeser_model *model, long sample_rate,
                                            const edgeser_segment_options *options,
                                            edgeser_listener *listener, void *context, void *memory,
                                            size_t memory_bytes, edgeser_stream **stream);
size_t edgeser_stream_size(const edgeser_model *model);

/* Feed any number of samples; the listener is called for each hop or segment that they complete.
 * EDGESER_BAD_SAMPLES leaves the stream unchanged. Any other failure resets it. */
edgeser_status edgeser_feed_int16(edgeser_stream *stream, const int16_t *samples, size_t count);
edgeser_status edgeser_feed_float(edgeser_stream *stream, const float *samples, size_t count);
/* Process the buffered partial hop, if any, and clear the model state. A hop stream restarts its
 * timestamps at zero. A segment stream ends its segment, and its timestamps continue. */
edgeser_status edgeser_flush(edgeser_stream *stream);
/* Discard the model state, buffered audio and unfinished segment; restart timestamps at zero. */
void edgeser_reset(edgeser_stream *stream);
/* NULL is allowed. */
void edgeser_stream_close(edgeser_stream *stream);

/* A segment stream stores the previous hop. With EDGESER_INT16_AUDIO it takes half the memory,
 * and float input is rounded and clipped to int16 in the first two hops of each segment. */
#ifdef EDGESER_INT16_AUDIO
typedef int16_t edgeser_pre_roll_sample;
#else
typedef float edgeser_pre_roll_sample;
#endif

/* edgeser_stream_size as a constant, where an exported model's header is included too. */
#define EDGESER_STREAM_BYTES                                                                 \
    EDGESER_COUNT_STREAM_BYTES(EDGESER_HOP_SAMPLES, EDGESER_LABEL_COUNT,                     \
                               EDGESER_STATE_SIZE * (EDGESER_STATE_IN_PLACE ? 1 : 2),        \
                               sizeof(edgeser_scratch))

/* Internal. */
#define EDGESER_STREAM_OVERHEAD_BYTES 320
#define EDGESER_COUNT_STREAM_BYTES(hop_samples, label_count, state_floats, scratch_bytes)    \
    (EDGESER_STREAM_OVERHEAD_BYTES + (scratch_bytes) + (state_floats) * sizeof(float) +      \
     (hop_samples) * (sizeof(float) + sizeof(edgeser_pre_roll_sample)) +                     \
     (label_count) * (2 * sizeof(double) + sizeof(char *) + 2 * sizeof(float)))

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif
#endif
