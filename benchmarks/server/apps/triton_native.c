// A Triton backend that doubles the last OUTPUT_WIDTH values of each request's one row.
//
// The wheel has no headers, so this declares the part of Triton's backend API that it calls.
// Every function returns an error, or NULL.

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct Error Error;
typedef struct Instance Instance;
typedef struct Request Request;
typedef struct Response Response;
typedef struct Input Input;
typedef struct Output Output;

enum { CPU_MEMORY = 0, FINAL_RESPONSE = 1, RELEASE_ALL = 1 };

Error *TRITONBACKEND_RequestInputByIndex(Request *, uint32_t index, Input **);
Error *TRITONBACKEND_InputProperties(Input *, const char **name, int *datatype,
                                     const int64_t **shape, uint32_t *rank, uint64_t *bytes,
                                     uint32_t *pieces);
Error *TRITONBACKEND_InputBuffer(Input *, uint32_t piece, const void **data, uint64_t *bytes,
                                 int *memory, int64_t *device);
Error *TRITONBACKEND_ResponseNew(Response **, Request *);
Error *TRITONBACKEND_ResponseOutput(Response *, Output **, const char *name, int datatype,
                                    const int64_t *shape, uint32_t rank);
Error *TRITONBACKEND_OutputBuffer(Output *, void **data, uint64_t bytes, int *memory,
                                  int64_t *device);
Error *TRITONBACKEND_ResponseSend(Response *, uint32_t flags, Error *);
Error *TRITONBACKEND_RequestRelease(Request *, uint32_t flags);
// The last four of each are when the batch began, its computing began and ended, and it ended.
Error *TRITONBACKEND_ModelInstanceReportStatistics(Instance *, Request *, bool succeeded, uint64_t,
                                                   uint64_t, uint64_t, uint64_t);
Error *TRITONBACKEND_ModelInstanceReportBatchStatistics(Instance *, uint64_t rows, uint64_t,
                                                        uint64_t, uint64_t, uint64_t);

// A server that stops fails the benchmark.
static void must(Error *error) {
  if (error) abort();
}

static uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// An input comes in pieces, which may part in the middle of a value.
static void read_end(Input *input, uint32_t pieces, char *into, uint64_t wanted) {
  while (wanted && pieces) {
    const void *data;
    uint64_t bytes;
    int memory = CPU_MEMORY;
    int64_t device = 0;
    must(TRITONBACKEND_InputBuffer(input, --pieces, &data, &bytes, &memory, &device));
    uint64_t taken = bytes < wanted ? bytes : wanted;
    wanted -= taken;
    memcpy(into + wanted, (const char *)data + bytes - taken, taken);
  }
}

static void answer(Request *request) {
  Input *input;
  int datatype;
  uint32_t pieces;
  float values[OUTPUT_WIDTH];
  must(TRITONBACKEND_RequestInputByIndex(request, 0, &input));
  must(TRITONBACKEND_InputProperties(input, NULL, &datatype, NULL, NULL, NULL, &pieces));
  read_end(input, pieces, (char *)values, sizeof values);
  for (int at = 0; at < OUTPUT_WIDTH; at++) values[at] *= 2;

  Response *response;
  Output *output;
  void *data;
  int memory = CPU_MEMORY;
  int64_t device = 0, shape[] = {1, OUTPUT_WIDTH};
  must(TRITONBACKEND_ResponseNew(&response, request));
  must(TRITONBACKEND_ResponseOutput(response, &output, "y", datatype, shape, 2));
  must(TRITONBACKEND_OutputBuffer(output, &data, sizeof values, &memory, &device));
  memcpy(data, values, sizeof values);
  must(TRITONBACKEND_ResponseSend(response, FINAL_RESPONSE, NULL));
}

Error *TRITONBACKEND_ModelInstanceExecute(Instance *instance, Request **requests, uint32_t count) {
  uint64_t began = nanoseconds();
  for (uint32_t at = 0; at < count; at++) answer(requests[at]);
  uint64_t ended = nanoseconds();
  for (uint32_t at = 0; at < count; at++) {
    must(TRITONBACKEND_ModelInstanceReportStatistics(instance, requests[at], true, began, began,
                                                     ended, ended));
    must(TRITONBACKEND_RequestRelease(requests[at], RELEASE_ALL));
  }
  must(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance, count, began, began, ended, ended));
  return NULL;
}
