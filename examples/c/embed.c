/* Runs a text encoder, such as MiniLM, on sentences of different lengths.
 *
 *   embed MODEL.rvk STATES "101 7592 102" "101 7592 2088 102" ...
 *
 * Each sentence is its token ids. STATES gets every token's hidden state, as raw float32 numbers. */
#include <string.h>

#include "check.h"

enum { MOST_TOKENS = 512, MOST_INPUTS = 3 };

static int64_t parse(const char* text, int64_t* tokens) {
  int64_t length = 0;
  for (char* end; text[strspn(text, " ")]; text = end) {
    if (length == MOST_TOKENS) fail("A sentence has over 512 tokens.");
    tokens[length++] = strtoll(text, &end, 10);
    if (end == text) fail("A sentence is token ids, with spaces between them.");
  }
  return length;
}

int main(int argc, char** argv) {
  if (argc < 4) fail("usage: embed MODEL.rvk STATES SENTENCE...");
  rvk_model* model;
  rvk_device* device;
  rvk_session* session;
  check(rvk_model_open(argv[1], &model));
  const rvk_entry* entry;
  size_t entry_count;
  check(rvk_model_entries(model, &entry, &entry_count));
  if (entry->input_count > MOST_INPUTS || !entry->output_count || entry->outputs[0].dtype != RVK_FLOAT32) {
    fail("The model must take tokens, a mask and token types, and give float32 states.");
  }
  check(rvk_device_open(0, &device));
  check(rvk_session_create(model, device, NULL, &session));
  FILE* file = fopen(argv[2], "wb");
  if (!file) fail("Cannot write the states.");

  static int64_t tokens[MOST_TOKENS], ones[MOST_TOKENS], zeros[MOST_TOKENS];
  for (int i = 0; i < MOST_TOKENS; ++i) ones[i] = 1;
  for (int sentence = 3; sentence < argc; ++sentence) {
    const int64_t shape[] = {1, parse(argv[sentence], tokens)};
    rvk_array inputs[MOST_INPUTS];
    for (size_t i = 0; i < entry->input_count; ++i) {
      const char* name = entry->inputs[i].name;
      const int64_t* data = !strcmp(name, "attention_mask") ? ones : !strcmp(name, "token_type_ids") ? zeros : tokens;
      inputs[i] = (rvk_array){.dtype = RVK_INT64, .rank = 2, .shape = shape, .data = data};
    }
    check(rvk_submit(session, &(rvk_call){.input_count = entry->input_count, .inputs = inputs}));
    /* The device works while this thread does something else. */
    printf("%lld tokens\n", (long long)shape[1]);
    const rvk_array* states;
    check(rvk_wait(session, RVK_FOREVER, &states));
    const size_t count = count_of(states->rank, states->shape);
    if (fwrite(states->data, sizeof(float), count, file) != count) fail("Cannot write the states.");
  }

  if (fclose(file) != 0) fail("Cannot write the states.");
  rvk_session_free(session);
  rvk_device_free(device);
  rvk_model_free(model);
  return 0;
}
