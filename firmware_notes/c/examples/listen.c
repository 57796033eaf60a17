/* Prints a line of JSON for each hop, or each segment, of the raw PCM on standard input:
 *
 *     arecord -q -t raw -f S16_LE -c 1 -r 16000 | edgeser-listen --segments default.onnx */
#include <stdio.h>
#include <string.h>

#include "edgeser.h"

static void print_json_string(const char *text) {
    putchar('"');
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || strchr("\"\\\x7f", *text)) printf("\\u%04x", *text);
        else putchar(*text);
    }
    putchar('"');
}

static void print_result(const edgeser_result *result, void *model) {
    const edgeser_info *info = edgeser_model_info(model);
    printf("{\"speech\": %s, \"probabilities\": {", result->speech ? "true" : "false");
    for (size_t i = 0; result->speech && i < info->label_count; i++) {
        if (i) printf(", ");
        print_json_string(info->labels[i]);
        printf(": %.7f", (double)result->probabilities[i]);
    }
    printf("}, \"emotions\": [");
    for (size_t i = 0; i < result->emotion_count; i++) {
        if (i) printf(", ");
        print_json_string(result->emotions[i]);
    }
    printf("], \"top\": ");
    if (result->top) print_json_string(result->top);
    else printf("null");
    printf(", \"start_s\": %.15g, \"end_s\": %.15g", result->start_s, result->end_s);
    printf(", \"confidence\": %.7f, \"speech_s\": %.15g}\n", result->confidence, result->speech_s);
    fflush(stdout);
}

/* Returns an error message, or NULL on success. */
static const char *feed_standard_input(edgeser_stream *stream) {
    int16_t chunk[256];
    size_t sample_count = fread(chunk, sizeof *chunk, sizeof chunk / sizeof *chunk, stdin);
    if (!sample_count) return "no audio on standard input; check that the recorder is running";
    /* A WAV file may have any rate or sample type: arecord's own default is 8 kHz, 8 bits. */
    if (sample_count >= 2 && !memcmp(chunk, "RIFF", 4))
        return "the input is WAV, not raw; use arecord -t raw -f S16_LE -c 1 -r 16000";
    edgeser_status status = EDGESER_OK;
    while (sample_count && !status && !ferror(stdout)) {
        status = edgeser_feed_int16(stream, chunk, sample_count);
        sample_count = fread(chunk, sizeof *chunk, sizeof chunk / sizeof *chunk, stdin);
    }
    if (!status) status = edgeser_flush(stream);
    if (ferror(stdout)) return "cannot write the results; check the free space";
    return status ? edgeser_message(status) : NULL;
}

int main(int argc, char **argv) {
    bool use_segments = false;
    const char *model_path = NULL;
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--segments")) use_segments = true;
        else if (argv[i][0] != '-' && !model_path) model_path = argv[i];
        else {
            fputs("usage: arecord -t raw -f S16_LE -c 1 -r 16000 | "
                  "edgeser-listen [--segments] [MODEL]\n", stderr);
            return 2;
        }
    }
    edgeser_model *model;
    edgeser_stream *stream = NULL;
    edgeser_status status = edgeser_model_open(model_path, &model);
    if (!status && use_segments)
        status = edgeser_stream_open_segments(model, 16000, NULL, print_result, model, &stream);
    else if (!status) status = edgeser_stream_open(model, 16000, print_result, model, &stream);
    const char *error = status ? edgeser_message(status) : feed_standard_input(stream);
    if (error) fprintf(stderr, "edgeser: %s\n", error);
    edgeser_stream_close(stream);
    edgeser_model_close(model);
    return error != NULL;
}
