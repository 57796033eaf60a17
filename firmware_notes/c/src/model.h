/* The interface between a stream and a model backend: onnxruntime or exported C. */
#ifndef EDGESER_MODEL_INTERNAL_H
#define EDGESER_MODEL_INTERNAL_H

#include "edgeser.h"

#define EDGESER_SPEECH_THRESHOLD 0.5

struct edgeser_model {
    edgeser_info info;
    size_t state_size;
    size_t scratch_bytes;
    bool is_state_in_place; /* whether `next_state` may be the same buffer as `state` */
    double utterance_threshold;
};

/* The tensors of the model contract for one hop, and the stream's scratch buffer. */
typedef struct {
    float *audio, *state, *probabilities, *next_state;
    float speech;
    void *scratch;
} edgeser_hop_buffers;

bool edgeser_model_run(const edgeser_model *model, edgeser_hop_buffers *hop);

#endif
