/* Prints one tab-separated line for each utterance in the board's audio input. It uses no heap. */
#include MODEL_HEADER

#include "board.h"
#include "edgeser.h"
#include "print.h"

enum { BLOCK_SAMPLES = 512 };

static uint8_t stream_memory[EDGESER_STREAM_BYTES];
static int16_t block[BLOCK_SAMPLES];

static void print_number(double value, const char *suffix) {
    print_fixed_point((uint64_t)(value * 1000 + 0.5), 3, suffix);
}

static void print_header(void) {
    board_write_text("start_s\tend_s\ttop\tconfidence");
    for (int index = 0; index < EDGESER_LABEL_COUNT; index++) {
        board_write_text("\t");
        board_write_text(edgeser_labels[index]);
    }
    board_write_text("\n");
}

static void print_utterance(const edgeser_result *result, void *context) {
    (void)context;
    print_number(result->start_s, "\t");
    print_number(result->end_s, "\t");
    board_write_text(result->top);
    board_write_text("\t");
    print_number(result->confidence, "\t");
    for (int index = 0; index < EDGESER_LABEL_COUNT; index++)
        print_number(result->probabilities[index], index + 1 < EDGESER_LABEL_COUNT ? "\t" : "\n");
}

static edgeser_status recognize_utterances(void) {
    edgeser_model *model;
    edgeser_stream *stream;
    edgeser_status status = edgeser_model_open(NULL, &model);
    if (status) return status;
    status = edgeser_stream_init_segments(model, EDGESER_SAMPLE_RATE, NULL, print_utterance, NULL,
                                          stream_memory, sizeof stream_memory, &stream);
    size_t sample_count;
    while (!status && (sample_count = board_read_audio(block, BLOCK_SAMPLES)))
        status = edgeser_feed_int16(stream, block, sample_count);
    return status ? status : edgeser_flush(stream);
}

int main(void) {
    if (!board_start()) return 1;
    print_header();
    edgeser_status status = recognize_utterances();
    if (status) {
        board_write_text(edgeser_message(status));
        board_write_text("\n");
        return 1;
    }
    board_stop();
    return 0;
}
