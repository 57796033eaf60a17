/* The onnxruntime backend: loads a model file, validates it against the contract, and runs it. */
#define _POSIX_C_SOURCE 200809L

#include <locale.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "labels.h"
#include "model.h"

#define MIN_API_VERSION 17
#define FORMAT_VERSION 1
#define MIN_HOP_SAMPLES (EDGESER_SAMPLE_RATE / 100)
#define MAX_HOP_SAMPLES (30L * EDGESER_SAMPLE_RATE)
#define MAX_STATE_FLOATS (1L << 24)

typedef struct {
    edgeser_model base;
    const OrtApi *api;
    OrtEnv *env;
    OrtSession *session;
    OrtMemoryInfo *memory_info;
    OrtAllocator *allocator;
    char *labels_json;
    const char **labels;
} onnx_model;

/* Release `status`, and return whether it indicated success. */
static bool consume_status(const OrtApi *api, OrtStatus *status) {
    if (status) api->ReleaseStatus(status);
    return !status;
}

/* Call onnxruntime through the local `model`; true if the call succeeds. */
#define ORT(call) consume_status(model->api, model->api->call)

static edgeser_status read_file(const char *path, void **bytes, size_t *size) {
    struct stat file_info;
    if (!path || stat(path, &file_info) || !S_ISREG(file_info.st_mode) ||
        file_info.st_size >= INT32_MAX)
        return EDGESER_UNREADABLE_FILE;
    *size = (size_t)file_info.st_size;
    if (!(*bytes = malloc(*size + 1))) return EDGESER_NO_MEMORY;
    FILE *file = fopen(path, "rb");
    bool is_complete = file && fread(*bytes, 1, *size, file) == *size;
    if (file) fclose(file);
    return is_complete ? EDGESER_OK : EDGESER_UNREADABLE_FILE;
}

static edgeser_status open_session(onnx_model *model, const void *bytes, size_t size) {
    /* Recent builds of onnxruntime send telemetry unless this variable is set. */
    setenv("ORT_DISABLE_TELEMETRY", "1", 0);
    OrtSessionOptions *options = NULL;
    edgeser_status status = EDGESER_NO_MEMORY;
    if (ORT(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "edgeser", &model->env)) &&
        ORT(DisableTelemetryEvents(model->env)) &&
        ORT(GetAllocatorWithDefaultOptions(&model->allocator)) &&
        ORT(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &model->memory_info)) &&
        ORT(CreateSessionOptions(&options)) && ORT(SetIntraOpNumThreads(options, 1)) &&
        /* Without this, a graph could load any file under the working directory as weights. */
        ORT(AddSessionConfigEntry(options, "session.model_external_initializers_file_folder_path",
                                  "/dev/null"))) {
        OrtStatus *error =
            model->api->CreateSessionFromArray(model->env, bytes, size, options, &model->session);
        const char *message = error ? model->api->GetErrorMessage(error) : "";
        bool is_newer = strstr(message, "IR version") || strstr(message, "official support");
        status = is_newer ? EDGESER_NEWER_MODEL : EDGESER_DAMAGED_MODEL;
        if (consume_status(model->api, error)) status = EDGESER_OK;
    }
    if (options) model->api->ReleaseSessionOptions(options);
    return status;
}

/* Return a copy of the metadata value of `key`, which the caller frees, or NULL. */
static char *read_metadata_string(const onnx_model *model, const char *key) {
    OrtModelMetadata *metadata;
    char *value, *copy = NULL;
    if (!ORT(SessionGetModelMetadata(model->session, &metadata))) return NULL;
    if (ORT(ModelMetadataLookupCustomMetadataMap(metadata, model->allocator, key, &value)) &&
        value) {
        copy = strdup(value);
        model->allocator->Free(model->allocator, value);
    }
    model->api->ReleaseModelMetadata(metadata);
    return copy;
}

/* Return the metadata value of `key`, or 0 if it is absent or not an unsigned integer. */
static long read_metadata_integer(const onnx_model *model, const char *key) {
    char *text = read_metadata_string(model, key);
    long number = text && !text[strspn(text, "0123456789")] ? strtol(text, NULL, 10) : 0;
    free(text);
    return number;
}

/* Return the metadata value of `key`, `default_value` if it is absent, or 0 if it is no number. */
static double read_metadata_number(const onnx_model *model, const char *key, double default_value) {
    char *text = read_metadata_string(model, key), *end;
    if (!text) return default_value;
    double number = 0;
    /* The application's locale may have a decimal comma. */
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (c_locale) {
        locale_t previous_locale = uselocale(c_locale);
        number = strtod(text, &end);
        if (*end) number = 0;
        uselocale(previous_locale);
        freelocale(c_locale);
    }
    free(text);
    return number;
}

/* Return the length of the input `state`, or -1 unless it exists with one static dimension. */
static int64_t read_state_size(const onnx_model *model) {
    int64_t size = -1;
    for (size_t i = 0; i < 2; i++) {
        char *name;
        if (!ORT(SessionGetInputName(model->session, i, model->allocator, &name))) break;
        OrtTypeInfo *type;
        if (!strcmp(name, "state") && ORT(SessionGetInputTypeInfo(model->session, i, &type))) {
            const OrtTensorTypeAndShapeInfo *shape;
            size_t rank;
            if (!(ORT(CastTypeInfoToTensorInfo(type, &shape)) && shape &&
                  ORT(GetDimensionsCount(shape, &rank)) && rank == 1 &&
                  ORT(GetDimensions(shape, &size, 1))))
                size = -1;
            model->api->ReleaseTypeInfo(type);
        }
        model->allocator->Free(model->allocator, name);
    }
    return size;
}

static edgeser_status read_contract(onnx_model *model) {
    long version = read_metadata_integer(model, "format_version");
    if (!version) return EDGESER_FOREIGN_MODEL;
    if (version > FORMAT_VERSION) return EDGESER_NEWER_MODEL;

    long hop_samples = read_metadata_integer(model, "hop_samples");
    int64_t state_size = read_state_size(model);
    model->labels_json = read_metadata_string(model, "labels");
    if (read_metadata_integer(model, "sample_rate") != EDGESER_SAMPLE_RATE ||
        hop_samples < MIN_HOP_SAMPLES || hop_samples > MAX_HOP_SAMPLES || state_size < 0 ||
        state_size > MAX_STATE_FLOATS || !model->labels_json)
        return EDGESER_BROKEN_MODEL;

    double threshold = read_metadata_number(model, "utterance_threshold", EDGESER_SPEECH_THRESHOLD);
    if (!(threshold >= EDGESER_SPEECH_THRESHOLD && threshold < 1)) return EDGESER_BROKEN_MODEL;
    model->base.utterance_threshold = threshold;

    model->labels = calloc(strlen(model->labels_json) / 4 + 1, sizeof(char *));
    if (!model->labels) return EDGESER_NO_MEMORY;
    size_t label_count = edgeser_parse_labels(model->labels_json, model->labels);
    model->base.info = (edgeser_info){label_count, model->labels, (size_t)hop_samples};
    model->base.state_size = (size_t)state_size;
    return label_count < 2 ? EDGESER_BROKEN_MODEL : EDGESER_OK;
}

edgeser_status edgeser_model_open(const char *path, edgeser_model **model_out) {
    *model_out = NULL;
    const OrtApi *api = OrtGetApiBase()->GetApi(MIN_API_VERSION);
    if (!api) return EDGESER_OLD_RUNTIME;
    onnx_model *model = calloc(1, sizeof *model);
    if (!model) return EDGESER_NO_MEMORY;
    model->api = api;

    void *bytes = NULL;
    size_t size = 0;
    edgeser_status status = read_file(path, &bytes, &size);
    if (!status) status = open_session(model, bytes, size);
    free(bytes);
    if (!status) status = read_contract(model);
    if (status) edgeser_model_close(&model->base);
    else *model_out = &model->base;
    return status;
}

void edgeser_model_close(edgeser_model *base) {
    onnx_model *model = (onnx_model *)base;
    if (!model) return;
    if (model->session) model->api->ReleaseSession(model->session);
    if (model->memory_info) model->api->ReleaseMemoryInfo(model->memory_info);
    if (model->env) model->api->ReleaseEnv(model->env);
    free(model->labels);
    free(model->labels_json);
    free(model);
}

/* The outputs are bound to the stream's buffers, so onnxruntime rejects any other output shape. */
bool edgeser_model_run(const edgeser_model *base, edgeser_hop_buffers *hop) {
    enum { INPUT_COUNT = 2, TENSOR_COUNT = 5 };
    static const char *const names[] = {"audio", "state", "probabilities", "speech", "next_state"};
    static const size_t ranks[] = {1, 1, 2, 1, 1};
    const onnx_model *model = (const onnx_model *)base;
    float *buffers[] = {hop->audio, hop->state, hop->probabilities, &hop->speech, hop->next_state};
    size_t sizes[] = {base->info.hop_samples, base->state_size, base->info.label_count, 1,
                      base->state_size};
    OrtValue *values[TENSOR_COUNT] = {0};

    bool succeeded = true;
    for (size_t i = 0; i < TENSOR_COUNT && succeeded; i++) {
        int64_t shape[] = {1, (int64_t)sizes[i]};
        succeeded = ORT(CreateTensorWithDataAsOrtValue(
            model->memory_info, buffers[i], sizes[i] * sizeof(float), shape + 2 - ranks[i],
            ranks[i], ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &values[i]));
    }
    succeeded = succeeded &&
                ORT(Run(model->session, NULL, names, (const OrtValue *const *)values, INPUT_COUNT,
                        names + INPUT_COUNT, TENSOR_COUNT - INPUT_COUNT, values + INPUT_COUNT));
    for (size_t i = 0; i < TENSOR_COUNT; i++)
        if (values[i]) model->api->ReleaseValue(values[i]);
    return succeeded;
}
