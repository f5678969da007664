/* How these examples end on a failure. An application would hand the message to its own caller. */
#include <rvk.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char* message) {
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void check(rvk_status status) {
  if (status != RVK_OK) fail(rvk_error_message());
}

static inline size_t count_of(size_t rank, const int64_t* shape) {
  size_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) count *= (size_t)shape[axis];
  return count;
}
