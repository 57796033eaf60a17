/* The native methods of edgeser.SegmentStream, which validates ranges and serialises calls. */
#include <jni.h>
#include <stdlib.h>
#include <string.h>

#include "edgeser.h"

enum { BLOCK_SAMPLES = 1024 };

typedef struct {
    edgeser_stream *stream;
    jmethodID add_result;
    /* Valid only during a call from Java. */
    JNIEnv *env;
    jobject java_stream;
} jni_stream;

static const edgeser_model *get_model(void) {
    edgeser_model *model;
    edgeser_model_open(NULL, &model); /* With an exported model, this cannot fail. */
    return model;
}

static void throw_on_error(JNIEnv *env, edgeser_status status) {
    if (!status || (*env)->ExceptionCheck(env)) return;
    const char *class_name = "java/lang/IllegalArgumentException";
    if (status == EDGESER_NO_MEMORY) class_name = "java/lang/OutOfMemoryError";
    if (status == EDGESER_BROKEN_MODEL) class_name = "java/lang/IllegalStateException";
    jclass exception_class = (*env)->FindClass(env, class_name);
    if (exception_class) (*env)->ThrowNew(env, exception_class, edgeser_message(status));
}

static void forward_result(const edgeser_result *result, void *context) {
    jni_stream *handle = context;
    JNIEnv *env = handle->env;
    if ((*env)->ExceptionCheck(env)) return;
    jsize label_count = (jsize)edgeser_model_info(get_model())->label_count;
    jfloatArray probabilities = (*env)->NewFloatArray(env, label_count);
    if (!probabilities) return;
    (*env)->SetFloatArrayRegion(env, probabilities, 0, label_count, result->probabilities);
    (*env)->CallVoidMethod(env, handle->java_stream, handle->add_result, probabilities,
                           (jint)result->emotion_count, (jdouble)result->confidence,
                           result->speech_s, result->start_s, result->end_s);
    (*env)->DeleteLocalRef(env, probabilities);
}

/* Direct results to `java_stream` for the current call, and return the C stream. */
static edgeser_stream *bind_stream(JNIEnv *env, jobject java_stream, jlong address) {
    jni_stream *handle = (jni_stream *)(intptr_t)address;
    handle->env = env;
    handle->java_stream = java_stream;
    return handle->stream;
}

/* Returns bytes, because NewStringUTF expects modified UTF-8. NULL follows the last label. */
JNIEXPORT jbyteArray JNICALL Java_edgeser_SegmentStream_nativeGetLabel(JNIEnv *env, jclass unused,
                                                                       jint index) {
    (void)unused;
    const edgeser_info *info = edgeser_model_info(get_model());
    if ((size_t)index >= info->label_count) return NULL;
    jsize length = (jsize)strlen(info->labels[index]);
    jbyteArray bytes = (*env)->NewByteArray(env, length);
    if (!bytes) return NULL;
    (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte *)info->labels[index]);
    return bytes;
}

JNIEXPORT jlong JNICALL Java_edgeser_SegmentStream_nativeOpen(JNIEnv *env, jclass stream_class,
                                                              jint sample_rate, jdouble pause_s,
                                                              jdouble speech_threshold,
                                                              jdouble max_segment_s) {
    jmethodID add_result = (*env)->GetMethodID(env, stream_class, "addResult", "([FIDDDD)V");
    if (!add_result) return 0;
    edgeser_segment_options options = {pause_s, speech_threshold, max_segment_s};
    jni_stream *handle = malloc(sizeof *handle);
    edgeser_status status = EDGESER_NO_MEMORY;
    if (handle)
        status = edgeser_stream_open_segments(get_model(), sample_rate, &options, forward_result,
                                              handle, &handle->stream);
    if (status) {
        free(handle);
        throw_on_error(env, status);
        return 0;
    }
    handle->add_result = add_result;
    return (jlong)(intptr_t)handle;
}

JNIEXPORT void JNICALL Java_edgeser_SegmentStream_nativeFeed(JNIEnv *env, jobject java_stream,
                                                             jlong address, jshortArray samples,
                                                             jint offset, jint count) {
    edgeser_stream *stream = bind_stream(env, java_stream, address);
    jshort block[BLOCK_SAMPLES];
    while (count > 0 && !(*env)->ExceptionCheck(env)) {
        jint block_length = count < BLOCK_SAMPLES ? count : BLOCK_SAMPLES;
        (*env)->GetShortArrayRegion(env, samples, offset, block_length, block);
        if ((*env)->ExceptionCheck(env)) return;
        throw_on_error(env, edgeser_feed_int16(stream, block, (size_t)block_length));
        offset += block_length;
        count -= block_length;
    }
}

JNIEXPORT void JNICALL Java_edgeser_SegmentStream_nativeFlush(JNIEnv *env, jobject java_stream,
                                                              jlong address) {
    throw_on_error(env, edgeser_flush(bind_stream(env, java_stream, address)));
}

JNIEXPORT void JNICALL Java_edgeser_SegmentStream_nativeClose(JNIEnv *env, jclass unused,
                                                              jlong address) {
    (void)env;
    (void)unused;
    jni_stream *handle = (jni_stream *)(intptr_t)address;
    edgeser_stream_close(handle->stream);
    free(handle);
}
