/* Runs an image classifier, such as ResNet-50, and prints the best class.
 *
 *   classify MODEL.rvk PIXELS [LOGITS]
 *
 * Both files hold raw float32 numbers, as NumPy's `tofile` writes them. */
#include "check.h"

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4) fail("usage: classify MODEL.rvk PIXELS [LOGITS]");
  rvk_model* model;
  check(rvk_model_open(argv[1], &model));
  const rvk_entry* entry;
  size_t entry_count;
  check(rvk_model_entries(model, &entry, &entry_count));
  if (entry->input_count != 1 || entry->output_count != 1 || entry->outputs[0].dtype != RVK_FLOAT32) {
    fail("The model must take one image and give float32 logits.");
  }
  const rvk_port* image = &entry->inputs[0];
  for (size_t axis = 0; axis < image->rank; ++axis) {
    if (image->shape[axis] < 0) fail("The image's shape is open. Compile the model with --shape.");
  }

  const size_t count = count_of(image->rank, image->shape);
  float* pixels = malloc(count * sizeof(float));
  FILE* file = fopen(argv[2], "rb");
  if (!pixels || !file || fread(pixels, sizeof(float), count, file) != count || fgetc(file) != EOF) {
    fail("Cannot read as many pixels as the model takes.");
  }
  fclose(file);

  rvk_device* device;
  rvk_session* session;
  check(rvk_device_open(0, &device));
  check(rvk_session_create(model, device, NULL, &session));
  const rvk_array input = {.dtype = RVK_FLOAT32, .rank = image->rank, .shape = image->shape, .data = pixels};
  const rvk_array* output;
  check(rvk_run(session, &(rvk_call){.input_count = 1, .inputs = &input}, &output));

  const float* logits = output->data;
  const size_t classes = count_of(output->rank, output->shape);
  size_t best = 0;
  for (size_t i = 1; i < classes; ++i) best = logits[i] > logits[best] ? i : best;
  printf("class %zu\n", best);
  if (argc == 4) {
    file = fopen(argv[3], "wb");
    if (!file || fwrite(logits, sizeof(float), classes, file) != classes || fclose(file) != 0) {
      fail("Cannot write the logits.");
    }
  }

  free(pixels);
  rvk_session_free(session);
  rvk_device_free(device);
  rvk_model_free(model);
  return 0;
}
