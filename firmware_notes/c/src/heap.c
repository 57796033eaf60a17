/* Streams on the heap. A program that calls none of these functions links no allocator. */
#include <stdlib.h>

#include "stream.h"

/* Give `memory` to the new stream, or free it if `status` is a failure. */
static edgeser_status transfer_allocation(edgeser_status status, void *memory,
                                          edgeser_stream *stream) {
    if (!memory) return EDGESER_NO_MEMORY;
    if (status) free(memory);
    else stream->allocation = memory;
    return status;
}

edgeser_status edgeser_stream_open(const edgeser_model *model, long sample_rate,
                                   edgeser_listener *listener, void *context,
                                   edgeser_stream **stream) {
    size_t size = edgeser_stream_size(model);
    void *memory = malloc(size);
    edgeser_status status =
        edgeser_stream_init(model, sample_rate, listener, context, memory, size, stream);
    return transfer_allocation(status, memory, *stream);
}

edgeser_status edgeser_stream_open_segments(const edgeser_model *model, long sample_rate,
                                            const edgeser_segment_options *options,
                                            edgeser_listener *listener, void *context,
                                            edgeser_stream **stream) {
    size_t size = edgeser_stream_size(model);
    void *memory = malloc(size);
    edgeser_status status = edgeser_stream_init_segments(model, sample_rate, options, listener,
                                                         context, memory, size, stream);
    return transfer_allocation(status, memory, *stream);
}

void edgeser_stream_close(edgeser_stream *stream) {
    if (stream) free(stream->allocation);
}
