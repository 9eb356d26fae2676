// A Triton backend that runs 1/model.onnx in ONNX Runtime, with x and y as rows of WIDTH values.
//
// Triton's wheel lacks its own such backend. Neither wheel has headers, so this declares the part
// of each API that it calls. Every function returns an error, or NULL.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CPU_MEMORY = 0, FINAL_RESPONSE = 1, RELEASE_ALL = 1, TRITON_FP32 = 11 };

void *TRITONBACKEND_ModelInstanceModel(void *instance, void **model);
void *TRITONBACKEND_ModelRepository(void *model, int *kind, const char **folder);
void *TRITONBACKEND_ModelInstanceSetState(void *instance, void *state);
void *TRITONBACKEND_ModelInstanceState(void *instance, void **state);
void *TRITONBACKEND_RequestInputByIndex(void *request, uint32_t index, void **input);
void *TRITONBACKEND_InputBuffer(void *input, uint32_t piece, const void **data, uint64_t *bytes,
                                int *memory, int64_t *device);
void *TRITONBACKEND_ResponseNew(void **response, void *request);
void *TRITONBACKEND_ResponseOutput(void *response, void **output, const char *name, int datatype,
                                   const int64_t *shape, uint32_t rank);
void *TRITONBACKEND_OutputBuffer(void *output, void **data, uint64_t bytes, int *memory,
                                 int64_t *device);
void *TRITONBACKEND_ResponseSend(void *response, uint32_t flags, void *error);
void *TRITONBACKEND_RequestRelease(void *request, uint32_t flags);

// ONNX Runtime's API is a table of functions, to which releases only append.
enum {
  CREATE_ENV = 3, CREATE_SESSION = 7, RUN = 9, CREATE_OPTIONS = 10, SET_THREADS = 24,
  CREATE_TENSOR = 49, TENSOR_DATA = 51, CREATE_CPU_INFO = 69, RELEASE_SESSION = 95,
  RELEASE_VALUE = 96,
};
enum { API_VERSION = 1, LOG_WARNINGS = 2, ORT_FLOAT = 1 };
typedef struct { void **(*get_api)(uint32_t version); } ApiBase;
const ApiBase *OrtGetApiBase(void);
#define ORT(index, ...) ((void *(*)(__VA_ARGS__))api[index])

static void **api, *environment, *options, *cpu;

// A server that stops fails the benchmark.
static void must(void *error) {
  if (error) abort();
}

void *TRITONBACKEND_Initialize(void *backend) {
  api = OrtGetApiBase()->get_api(API_VERSION);
  must(ORT(CREATE_ENV, int, char *, void **)(LOG_WARNINGS, "triton", &environment));
  must(ORT(CREATE_OPTIONS, void **)(&options));
  must(ORT(SET_THREADS, void *, int)(options, 1));
  must(ORT(CREATE_CPU_INFO, int, int, void **)(0, 0, &cpu));
  return NULL;
}

void *TRITONBACKEND_ModelInstanceInitialize(void *instance) {
  void *model, *session;
  int kind;
  const char *folder;
  char path[4096];
  must(TRITONBACKEND_ModelInstanceModel(instance, &model));
  must(TRITONBACKEND_ModelRepository(model, &kind, &folder));
  snprintf(path, sizeof path, "%s/1/model.onnx", folder);
  must(ORT(CREATE_SESSION, void *, char *, void *, void **)(environment, path, options, &session));
  return TRITONBACKEND_ModelInstanceSetState(instance, session);
}

void *TRITONBACKEND_ModelInstanceFinalize(void *instance) {
  void *session;
  must(TRITONBACKEND_ModelInstanceState(instance, &session));
  ((void (*)(void *))api[RELEASE_SESSION])(session);
  return NULL;
}

// A row that came as JSON is in one piece.
static void read_row(void *request, float *row) {
  void *input;
  const void *data;
  uint64_t bytes;
  int memory = CPU_MEMORY;
  int64_t device = 0;
  must(TRITONBACKEND_RequestInputByIndex(request, 0, &input));
  must(TRITONBACKEND_InputBuffer(input, 0, &data, &bytes, &memory, &device));
  if (bytes != WIDTH * sizeof *row) abort();
  memcpy(row, data, bytes);
}

static void answer(void *request, const float *row) {
  void *response, *output, *data;
  int memory = CPU_MEMORY;
  int64_t device = 0, shape[] = {1, WIDTH};
  must(TRITONBACKEND_ResponseNew(&response, request));
  must(TRITONBACKEND_ResponseOutput(response, &output, "y", TRITON_FP32, shape, 2));
  must(TRITONBACKEND_OutputBuffer(output, &data, WIDTH * sizeof *row, &memory, &device));
  memcpy(data, row, WIDTH * sizeof *row);
  must(TRITONBACKEND_ResponseSend(response, FINAL_RESPONSE, NULL));
  must(TRITONBACKEND_RequestRelease(request, RELEASE_ALL));
}

void *TRITONBACKEND_ModelInstanceExecute(void *instance, void **requests, uint32_t count) {
  void *session, *x, *y = NULL;
  float rows[count][WIDTH], *results;
  int64_t shape[] = {count, WIDTH};
  char *input = "x", *output = "y";
  must(TRITONBACKEND_ModelInstanceState(instance, &session));
  for (uint32_t at = 0; at < count; at++) read_row(requests[at], rows[at]);
  must(ORT(CREATE_TENSOR, void *, void *, size_t, int64_t *, size_t, int, void **)(
      cpu, rows, sizeof rows, shape, 2, ORT_FLOAT, &x));
  must(ORT(RUN, void *, void *, char **, void **, size_t, char **, size_t, void **)(
      session, NULL, &input, &x, 1, &output, 1, &y));
  must(ORT(TENSOR_DATA, void *, float **)(y, &results));
  for (uint32_t at = 0; at < count; at++) answer(requests[at], results + at * WIDTH);
  ((void (*)(void *))api[RELEASE_VALUE])(x);
  ((void (*)(void *))api[RELEASE_VALUE])(y);
  return NULL;
}
