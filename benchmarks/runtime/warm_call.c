/* Prints the seconds of warm calls of a model of float32[4], each beside those of a bare submit and wait. */
#include <rvk.h>
#include <stdio.h>
#include <stdlib.h>

double now(void), bare_call(void);

int main(int argc, char** argv) {
  rvk_model* model;
  rvk_device* device;
  rvk_session* session;
  const rvk_array* output;
  const rvk_array input = {.dtype = RVK_FLOAT32, .rank = 1, .shape = (int64_t[]){4}, .data = (float[]){1, 2, 3, 4}};
  if (argc != 3 || rvk_model_open(argv[1], &model) || rvk_device_open(0, &device) ||
      rvk_session_create(model, device, NULL, &session)) {
    return fputs(rvk_error_message(), stderr), 1;
  }
  const int count = atoi(argv[2]);
  double(*seconds)[2] = calloc(count, sizeof(*seconds));
  for (int i = 0; i < count; ++i) {
    const double start = now();
    if (rvk_run(session, &(rvk_call){.input_count = 1, .inputs = &input}, &output)) return 1;
    if (((const float*)output->data)[3] != -4) return 1;
    seconds[i][0] = now() - start;
    seconds[i][1] = bare_call();
  }
  for (int i = 0; i < count; ++i) printf("%.9f %.9f\n", seconds[i][0], seconds[i][1]);
  return 0;
}
