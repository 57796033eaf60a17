/* Runs segment streams in caller-owned memory: segments_check PCM_FILE [MODEL]
 *
 * Each input line is a case: pause_s speech_threshold max_segment_s chunk_size flush_sample...
 * Each output line is a segment: case_index start_s end_s speech_s confidence probability... */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "edgeser.h"

enum { MAX_SAMPLES = 1 << 18 };

static edgeser_model *model;
static int16_t pcm[MAX_SAMPLES];
static size_t case_index;

static void print_segment(const edgeser_result *result, void *context) {
    const bool *is_enabled = context;
    if (!*is_enabled) return;
    assert(result->speech && result->top == result->emotions[0]);
    printf("%zu %.9f %.9f %.9f %.9f", case_index, result->start_s, result->end_s, result->speech_s,
           result->confidence);
    for (size_t i = 0; i < edgeser_model_info(model)->label_count; i++)
        printf(" %.9f", (double)result->probabilities[i]);
    putchar('\n');
}

static void run_case(char *cursor) {
    edgeser_segment_options options;
    options.pause_s = strtod(cursor, &cursor);
    options.speech_threshold = strtod(cursor, &cursor);
    options.max_segment_s = strtod(cursor, &cursor);
    size_t chunk_size = strtoul(cursor, &cursor, 10);

    /* The memory is unaligned, not zeroed, and ends where the sanitizer detects an overflow. */
    size_t size = edgeser_stream_size(model), offset = case_index % 16;
    char *allocation = memset(malloc(offset + size), 0xFF, offset + size);
    bool is_enabled = false;
    edgeser_stream *stream;
    edgeser_status status = edgeser_stream_init_segments(
        model, 16000, &options, print_segment, &is_enabled, allocation + offset, size, &stream);
    if (status) {
        assert(!stream);
        fprintf(stderr, "%s\n", edgeser_message(status));
        _Exit(1);
    }
    /* A reset must discard everything before it. */
    assert(!edgeser_feed_int16(stream, pcm, case_index % 2 * 9000));
    edgeser_reset(stream);
    is_enabled = true;

    for (size_t position = 0, end; (end = strtoul(cursor, &cursor, 10));) {
        for (size_t count; position < end; position += count) {
            count = end - position < chunk_size ? end - position : chunk_size;
            assert(!edgeser_feed_int16(stream, pcm + position, count));
        }
        assert(!edgeser_flush(stream));
    }
    edgeser_stream_close(stream);
    status = edgeser_stream_init_segments(model, 16000, NULL, print_segment, NULL, allocation,
                                          size - 1, &stream);
    assert(status == EDGESER_BUFFER_TOO_SMALL && !stream);
    free(allocation);
}

int main(int argc, char **argv) {
    assert(argc >= 2);
    FILE *file = fopen(argv[1], "rb");
    assert(fread(pcm, sizeof *pcm, MAX_SAMPLES, file) && feof(file) && !fclose(file));
    assert(!edgeser_model_open(argv[2], &model));
    for (char line[1024]; fgets(line, sizeof line, stdin); case_index++) run_case(line);
    edgeser_model_close(model);
    return 0;
}
