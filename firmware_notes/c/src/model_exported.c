/* The backend for the output of `edgeser export --format c`. */
#ifndef EDGESER_EXPORTED_HEADER
#define EDGESER_EXPORTED_HEADER "../model/emotion.h"
#endif

#include EDGESER_EXPORTED_HEADER
#include "model.h"

/* Version 0.1.0 generated headers without these macros. */
#ifndef EDGESER_STATE_IN_PLACE
#define EDGESER_STATE_IN_PLACE 0
#endif
#ifndef EDGESER_UTTERANCE_THRESHOLD
#define EDGESER_UTTERANCE_THRESHOLD EDGESER_SPEECH_THRESHOLD
#endif

static edgeser_model compiled_model = {
    .info = {EDGESER_LABEL_COUNT, edgeser_labels, EDGESER_HOP_SAMPLES},
    .state_size = EDGESER_STATE_SIZE,
    .scratch_bytes = sizeof(edgeser_scratch),
    .is_state_in_place = EDGESER_STATE_IN_PLACE,
    .utterance_threshold = EDGESER_UTTERANCE_THRESHOLD,
};

edgeser_status edgeser_model_open(const char *path, edgeser_model **model) {
    *model = path ? NULL : &compiled_model;
    return path ? EDGESER_BUILT_IN_MODEL : EDGESER_OK;
}

void edgeser_model_close(edgeser_model *model) { (void)model; }

bool edgeser_model_run(const edgeser_model *model, edgeser_hop_buffers *hop) {
    (void)model;
    edgeser_step(hop->audio, hop->state, hop->probabilities, &hop->speech, hop->next_state,
                 hop->scratch);
    return true;
}
